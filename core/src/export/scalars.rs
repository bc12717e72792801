//! Finds how a launch parameter follows from the sizes and the arguments of a call.

use super::interface::Point;
use crate::base::{Kind, Scalar, mix_bits};
use crate::index::{Expr, Exprs};
use crate::sizes::Fitter;
use crate::tensor::traced::SEED;

/// No trace draws more keys than this.
const MOST_KEYS: u64 = 1 << 12;

/// How far a float may be from its rule, for having been worked out in f32.
const TOLERANCE: f64 = 4e-7;

const POWERS: [f64; 5] = [1.0, -1.0, 0.5, -0.5, 2.0];

#[derive(Clone, PartialEq)]
pub enum Rule {
    Constant(Scalar),
    Number(usize),
    /// The random key that is drawn after so many others.
    Key(u64),
    Size(Expr),
    /// A power of two near a root of a size: `1 << (bits(size - less) + more) / root`.
    Bits {
        size: Expr,
        less: i64,
        more: i64,
        root: i64,
    },
    /// An integer argument, plus a size.
    Shifted(usize, Expr),
    /// `(scale * product + shift)` to the power of 1 or -1, where each factor of the product has a power of its own.
    Real {
        factors: Vec<(Self, f64)>,
        scale: f64,
        shift: f64,
        is_inverse: bool,
    },
}

impl Rule {
    /// The rule that gives each of `values` at the same one of `points`, which are the calls of `fitter`.
    pub fn fit(values: &[Scalar], points: &[Point], fitter: &mut Fitter) -> Option<Self> {
        let numbers = 0..points[0].numbers.len();
        let varies = |&at: &usize| points.iter().any(|it| it.numbers[at] != points[0].numbers[at]);
        if values.iter().all(|&it| it == values[0]) {
            let is_key = |&draw: &u64| values[0] == Scalar::Int(mix_bits(SEED, draw) as i64);
            return Some((0..MOST_KEYS).find(is_key).map_or(Self::Constant(values[0]), Self::Key));
        }
        let numbers = Vec::from_iter(numbers.filter(varies));
        let fits = |rule: &Self, exprs: &Exprs| {
            points.iter().zip(values).all(|(at, &it)| rule.gives(it, exprs, at))
        };
        if let Some(rule) =
            numbers.iter().map(|&at| Self::Number(at)).find(|it| fits(it, &fitter.exprs))
        {
            return Some(rule);
        }
        if values.iter().all(|it| it.kind() == Kind::Int || it.float().fract() == 0.0) {
            let integers = Vec::from_iter(values.iter().map(|it| it.int()));
            let mut shifts =
                numbers.iter().filter(|&&at| points[0].numbers[at].kind() == Kind::Int);
            let found = fitter.fit(&integers).map(Self::Size).or_else(|| {
                shifts.find_map(|&at| {
                    let rest = integers
                        .iter()
                        .zip(points)
                        .map(|(it, point)| it.wrapping_sub(point.numbers[at].int()));
                    Some(Self::Shifted(at, fitter.fit_plainly(&Vec::from_iter(rest))?))
                })
            });
            if found.is_some() || values[0].kind() == Kind::Int {
                return found;
            }
        }
        let sizes = fitter.known().iter().take(12).map(|it| Self::Size(it.0));
        let bases = Vec::from_iter(numbers.iter().map(|&at| Self::Number(at)).chain(sizes));
        let single = Vec::from_iter(
            POWERS.iter().flat_map(|&power| bases.iter().map(move |it| (it.clone(), power))),
        );
        let pairs = single.iter().enumerate().flat_map(|(at, a)| {
            single[..at].iter().filter(|b| b.0 != a.0).map(move |b| vec![b.clone(), a.clone()])
        });
        let steps = fitter.known().iter().flat_map(|it| {
            let ways =
                [[1, 0, 1], [1, 0, 2], [1, 1, 2], [0, 0, 1], [0, 0, 2], [0, 1, 2]].into_iter();
            ways.flat_map(|[less, more, root]| {
                [1.0, -1.0].map(|power| vec![(Self::Bits { size: it.0, less, more, root }, power)])
            })
        });
        let mut products = single.iter().map(|it| vec![it.clone()]).chain(pairs).chain(steps);
        products.find_map(|factors| {
            let own = Vec::from_iter(points.iter().map(|at| product(&factors, &fitter.exprs, at)));
            let mut lines = [false, true].into_iter().flat_map(|is_inverse| {
                let wanted = Vec::from_iter(
                    values.iter().map(|it| it.float().powi(if is_inverse { -1 } else { 1 })),
                );
                lines_through(&own, &wanted).map(move |line| (line, is_inverse))
            });
            lines.find_map(|((scale, shift), is_inverse)| {
                let rule = Self::Real { factors: factors.clone(), scale, shift, is_inverse };
                fits(&rule, &fitter.exprs).then_some(rule)
            })
        })
    }

    fn value(&self, exprs: &Exprs, point: &Point) -> Scalar {
        match *self {
            Self::Constant(value) => value,
            Self::Number(at) => point.numbers[at],
            Self::Key(draw) => Scalar::Int(mix_bits(SEED, draw) as i64),
            Self::Size(size) => exprs.scalar(size, &point.sizes),
            Self::Bits { size, less, more, root } => {
                let bits =
                    i64::BITS - (exprs.evaluate(size, &point.sizes) - less).max(0).leading_zeros();
                Scalar::Float(2f64.powi(((i64::from(bits) + more) / root) as i32))
            }
            Self::Shifted(at, size) => Scalar::Int(
                point.numbers[at].int().wrapping_add(exprs.evaluate(size, &point.sizes)),
            ),
            Self::Real { ref factors, scale, shift, is_inverse } => {
                let value = scale * product(factors, exprs, point) + shift;
                Scalar::Float(if is_inverse { value.recip() } else { value })
            }
        }
    }

    /// Whether it comes to `value` at `point`.
    pub fn gives(&self, value: Scalar, exprs: &Exprs, point: &Point) -> bool {
        let own = self.value(exprs, point);
        let Scalar::Float(value) = value else { return own == value };
        let (own, slack) =
            (own.float(), if let Self::Real { shift, .. } = self { shift.abs() } else { 0.0 });
        own as f32 == value as f32
            || own.is_nan() && value.is_nan()
            || (own - value).abs() <= TOLERANCE * (value.abs() + slack.min(16.0 * value.abs()))
    }
}

fn product(factors: &[(Rule, f64)], exprs: &Exprs, point: &Point) -> f64 {
    factors.iter().map(|(base, power)| base.value(exprs, point).float().powf(*power)).product()
}

/// Scales and shifts that may take `own` to `wanted`. An author writes numbers of few digits, so those come first.
fn lines_through(own: &[f64], wanted: &[f64]) -> impl Iterator<Item = (f64, f64)> + use<> {
    let last = own.len() - 1;
    let (ratio, slope) = (wanted[0] / own[0], (wanted[last] - wanted[0]) / (own[last] - own[0]));
    let rounded = |value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    let shift = rounded(wanted[0] - rounded(slope) * own[0]);
    let lines = [(rounded(ratio), 0.0), (ratio, 0.0), (rounded(slope), shift)];
    // A shift that dwarfs the values would only cancel, and its slack would let anything pass.
    let largest = wanted.iter().fold(0.0, |most, it| it.abs().max(most));
    lines
        .into_iter()
        .filter(move |(scale, shift)| scale.is_finite() && shift.abs() <= 16.0 * largest)
}
