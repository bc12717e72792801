//! Prints a tensor's elements as NumPy does.

use std::fmt;

use super::Tensor;
use crate::base::{DType, Scalar, strides};

/// A tensor with more elements shows only the ends of its long axes.
const MOST_ELEMENTS: usize = 1000;
/// How many positions each of those ends has.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const DEFAULT_PRECISION: usize = 8;

/// Computes the tensor, and shows it as NumPy's `print` would. A precision, as in `{:.3}`, limits
/// the digits after the point. If computing fails, it shows the error.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = Layout::new(self.shape());
        let (dtype, size) = (self.dtype(), self.dtype().size());
        let shown = self.read(|bytes| {
            let element = |at: &usize| dtype.read(&bytes[at * size..][..size]);
            Vec::from_iter(layout.offsets().iter().map(element))
        });
        match shown {
            Err(error) => write!(f, "<{self:?} failed: {error}>"),
            Ok(shown) if shown.is_empty() => f.write_str("[]"),
            Ok(shown) => {
                let words = words(&shown, dtype, f.precision().unwrap_or(DEFAULT_PRECISION));
                match self.rank() {
                    0 if words[0].ends_with('.') => write!(f, "{}0", words[0]),
                    0 => f.write_str(&words[0].trim_start().replace(".e", "e")),
                    _ => f.write_str(&layout.nest(0, &mut words.into_iter())),
                }
            }
        }
    }
}

/// Which elements are shown, and where the brackets go.
struct Layout<'a> {
    shape: &'a [usize],
    summarised: bool,
}

impl<'a> Layout<'a> {
    fn new(shape: &'a [usize]) -> Self {
        Self { shape, summarised: shape.iter().product::<usize>() > MOST_ELEMENTS }
    }

    /// The positions along `axis`, with `None` for those left out.
    fn positions(&self, axis: usize) -> Vec<Option<usize>> {
        let extent = self.shape[axis];
        if !self.summarised || extent <= 2 * EDGE {
            return (0..extent).map(Some).collect();
        }
        (0..EDGE).map(Some).chain([None]).chain((extent - EDGE..extent).map(Some)).collect()
    }

    fn offsets(&self) -> Vec<usize> {
        if self.shape.contains(&0) {
            return Vec::new();
        }
        strides(self.shape).iter().enumerate().fold(vec![0], |outer, (axis, stride)| {
            let positions = self.positions(axis);
            let inner = |start| positions.iter().flatten().map(move |at| start + at * stride);
            outer.into_iter().flat_map(inner).collect()
        })
    }

    /// The text of one block of the axes from `axis` on, which starts in column `axis`.
    fn nest(&self, axis: usize, words: &mut impl Iterator<Item = String>) -> String {
        let inner_axes = self.shape.len() - axis - 1;
        let items = self.positions(axis).into_iter().map(|position| match position {
            None => "...".to_owned(),
            Some(_) if inner_axes == 0 => words.next().unwrap_or_default(),
            Some(_) => self.nest(axis + 1, words),
        });
        let items: Vec<_> = items.collect();
        let indent = " ".repeat(axis + 1);
        if inner_axes > 0 {
            return format!("[{}]", items.join(&("\n".repeat(inner_axes) + &indent)));
        }
        // Every line leaves room for the opening and closing brackets.
        let room = LINE_WIDTH.saturating_sub(2 * self.shape.len());
        let mut lines: Vec<String> = Vec::new();
        for item in items {
            match lines.last_mut() {
                Some(line) if line.len() + 1 + item.len() <= room => *line += &format!(" {item}"),
                Some(line) => {
                    line.truncate(line.trim_end().len());
                    lines.push(item);
                }
                None => lines.push(item),
            }
        }
        format!("[{}]", lines.join(&format!("\n{indent}")))
    }
}

/// The text of each value, all of one width.
fn words(values: &[Scalar], dtype: DType, precision: usize) -> Vec<String> {
    let floats = Vec::from_iter(values.iter().map(|value| value.float()));
    let notation = Notation::of(&floats, dtype, precision);
    let words = Vec::from_iter(values.iter().map(|&value| match value {
        Scalar::Bool(truth) => if truth { " True" } else { "False" }.to_owned(),
        Scalar::Int(number) => number.to_string(),
        Scalar::Float(number) => notation.show(number),
    }));
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.into_iter().map(|word| format!("{word:>width$}")).collect()
}

/// How the floats of one tensor are written, so that their points line up.
struct Notation {
    dtype: DType,
    scientific: bool,
    /// The most digits after the point.
    decimals: usize,
}

impl Notation {
    fn of(values: &[f64], dtype: DType, precision: usize) -> Self {
        let sizes = values.iter().map(|x| x.abs()).filter(|size| size.is_finite() && *size > 0.0);
        let least = sizes.clone().fold(f64::INFINITY, f64::min);
        let most = sizes.clone().fold(0.0, f64::max);
        let scientific = most >= 1e6 || (least as f32) < 1e-4 || most / least > 1e3;
        let widest = Self { dtype, scientific, decimals: precision };
        Self { decimals: sizes.map(|size| widest.needed(size)).max().unwrap_or(0), ..widest }
    }

    fn digits(&self, value: f64, decimals: usize) -> String {
        if self.scientific { format!("{value:.decimals$e}") } else { format!("{value:.decimals$}") }
    }

    /// The fewest decimals that say as much about `value` as the most that are allowed.
    fn needed(&self, value: f64) -> usize {
        let read_back = |decimals| {
            let number = self.digits(value, decimals).parse().unwrap_or(f64::NAN);
            Scalar::Float(number).round_to(self.dtype).float()
        };
        let best = read_back(self.decimals);
        (0..self.decimals).find(|&fewer| read_back(fewer) == best).unwrap_or(self.decimals)
    }

    fn show(&self, value: f64) -> String {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        let decimals = if self.scientific { self.decimals } else { self.needed(value) };
        let (text, point) = (self.digits(value, decimals), if decimals == 0 { "." } else { "" });
        match text.split_once('e') {
            Some((mantissa, exponent)) => {
                format!("{mantissa}{point}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
            }
            None => format!("{text}{point}{}", " ".repeat(self.decimals - decimals)),
        }
    }
}
