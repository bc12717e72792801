//! Reductions over chosen axes.

use crate::prelude::*;

/// Which axes of a tensor a reduction folds.
///
/// A shape has only one `..`, so the formulas below name three kept axes and fold the rest.
struct Folding {
    /// The kept axes, then the folded ones.
    order: Vec<i64>,
    /// The shape in that order, with the kept axes merged or padded to three.
    arranged: Vec<usize>,
    result: Vec<usize>,
}

const KEPT_AXES: usize = 3;

/// More folded axes than this are merged, so that the padded shape is within the limit on rank.
const MOST_FOLDED_AXES: usize = 8;

impl Folding {
    fn new(x: &Tensor, axes: Option<&[i64]>, keep: bool) -> Result<Self> {
        let axes = axes.unwrap_or_default();
        let mut is_folded = vec![axes.is_empty(); x.rank()];
        for &axis in axes {
            let position = x.axis(axis)?;
            if std::mem::replace(&mut is_folded[position], true) {
                let message = format!("the axes {axes:?} name axis {position} twice");
                return Err(Error::invalid("reduction", message));
            }
        }
        let (folded, kept): (Vec<_>, Vec<_>) = (0..x.rank()).partition(|&axis| is_folded[axis]);
        let extent = |&axis: &usize| x.shape()[axis];

        let (merged, separate) = kept.split_at(kept.len().saturating_sub(KEPT_AXES - 1));
        let mut arranged = vec![1; KEPT_AXES - separate.len()];
        arranged[0] = merged.iter().map(extent).product();
        arranged.extend(separate.iter().chain(&folded).map(extent));
        let surplus = arranged.split_off(arranged.len().min(KEPT_AXES + MOST_FOLDED_AXES));
        *arranged.last_mut().expect("it has the kept axes") *= surplus.iter().product::<usize>();

        let result = (0..x.rank()).filter_map(|axis| match is_folded[axis] {
            true => keep.then_some(1),
            false => Some(extent(&axis)),
        });
        let order = kept.iter().chain(&folded).map(|&axis| axis as i64).collect();
        Ok(Self { order, arranged, result: result.collect() })
    }

    /// How many elements go into each result.
    fn count(&self) -> usize {
        self.arranged[KEPT_AXES..].iter().product()
    }

    fn apply(&self, x: &Tensor, fold: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        fold(&x.permute(&self.order)?.reshape(&self.arranged)?)?.reshape(&self.result)
    }
}

/// Integers and truth values as i64, so that their sums and products have room.
fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { Ok(x.clone()) } else { x.cast(DType::I64) }
}

/// Finds an extreme of truth values as one of bytes.
fn ordered(x: &Tensor, extreme: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match x.dtype() {
        DType::Bool => extreme(&x.cast(DType::U8)?)?.cast(DType::Bool),
        _ => extreme(x),
    }
}

/// The sum over some axes. Integers and truth values give i64.
#[op_task(compose)]
pub struct Sum {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
}

impl Compose for Sum {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        folding.apply(&widened(&self.x)?, |x| FoldSum::new(x).apply())
    }
}

/// The sum over all but the first three axes: the formula of `Sum`.
#[op_task(forward { y[a, b, c] = sum(|..| x[a, b, c, ..]); })]
struct FoldSum {
    #[input([A, B, C, ..], any)]
    x: Tensor,
    #[output([A, B, C], any)]
    y: Tensor,
}

/// The mean over some axes.
#[op_task(compose)]
pub struct Mean {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
}

impl Compose for Mean {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        folding.apply(&self.x, |x| FoldMean::new(x).apply())
    }
}

/// The mean over all but the first three axes: the formula of `Mean`.
#[op_task(forward { y[a, b, c] = mean(|..| x[a, b, c, ..]); })]
struct FoldMean {
    #[input([A, B, C, ..])]
    x: Tensor,
    #[output([A, B, C])]
    y: Tensor,
}

/// The product over some axes. Integers and truth values give i64.
#[op_task(compose)]
pub struct Prod {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
}

impl Compose for Prod {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        folding.apply(&widened(&self.x)?, |x| FoldProd::new(x).apply())
    }
}

/// The product over all but the first three axes: the formula of `Prod`.
#[op_task(forward { y[a, b, c] = prod(|..| x[a, b, c, ..]); })]
struct FoldProd {
    #[input([A, B, C, ..], any)]
    x: Tensor,
    #[output([A, B, C], any)]
    y: Tensor,
}

/// The largest element over some axes. Ties share the gradient.
#[op_task(compose)]
pub struct Max {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
}

impl Compose for Max {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        folding.apply(&self.x, |x| ordered(x, |x| FoldMax::new(x).apply()))
    }
}

/// The largest element over all but the first three axes: the formula of `Max`.
#[op_task(forward { y[a, b, c] = max(|..| x[a, b, c, ..]); })]
struct FoldMax {
    #[input([A, B, C, ..], any)]
    x: Tensor,
    #[output([A, B, C], any)]
    y: Tensor,
}

/// The smallest element over some axes. Ties share the gradient.
#[op_task(compose)]
pub struct Min {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
}

impl Compose for Min {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        folding.apply(&self.x, |x| ordered(x, |x| FoldMin::new(x).apply()))
    }
}

/// The smallest element over all but the first three axes: the formula of `Min`.
#[op_task(forward { y[a, b, c] = min(|..| x[a, b, c, ..]); })]
struct FoldMin {
    #[input([A, B, C, ..], any)]
    x: Tensor,
    #[output([A, B, C], any)]
    y: Tensor,
}

/// `ln(sum(exp(x)))` over some axes, without overflow.
#[op_task(compose)]
pub struct LogSumExp {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
}

impl Compose for LogSumExp {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        folding.apply(&self.x, |x| FoldLogSumExp::new(x).apply())
    }
}

/// `ln(sum(exp(x)))` over all but the first three axes: the formula of `LogSumExp`.
#[op_task(forward { y[a, b, c] = logsumexp(|..| x[a, b, c, ..]); })]
struct FoldLogSumExp {
    #[input([A, B, C, ..])]
    x: Tensor,
    #[output([A, B, C])]
    y: Tensor,
}

/// The variance over some axes.
#[op_task(compose)]
pub struct Variance {
    #[input]
    x: Tensor,
    #[output]
    y: Tensor,
    /// The axes to fold. With none, it folds all of them.
    #[arg]
    axes: Option<Vec<i64>>,
    /// Whether folded axes stay, with extent 1.
    #[arg(default = false)]
    keep: bool,
    /// What is taken from the count before dividing by it: 1 for a sample, 0 for a population.
    #[arg(default = 1)]
    correction: usize,
}

impl Compose for Variance {
    fn compose(&self) -> Result<Tensor> {
        let folding = Folding::new(&self.x, self.axes.as_deref(), self.keep)?;
        let divisor = folding.count().saturating_sub(self.correction);
        folding
            .apply(&self.x, |x| FoldVariance::new(x, divisor, shrink_for_squares(divisor)).apply())
    }
}

/// The variance over all but the first three axes: the formula of `Variance`.
#[op_task(forward {
    let centre[a, b, c] = mean(|..| x[a, b, c, ..]);
    y[a, b, c] = sum(|..| powi((x[a, b, c, ..] - centre[a, b, c]) * shrink, 2))
        / (float(divisor) * shrink * shrink);
})]
struct FoldVariance {
    #[input([A, B, C, ..])]
    x: Tensor,
    #[output([A, B, C])]
    y: Tensor,
    /// What the sum of squares is divided by.
    #[arg(dynamic)]
    divisor: usize,
    #[arg]
    shrink: f64,
}

/// A power of two, and so an exact factor, that makes a sum of squares no larger than its quotient by
/// `divisor`. The sum then overflows only if the result does.
pub(crate) fn shrink_for_squares(divisor: usize) -> f64 {
    1.0 / (1u64 << divisor.next_power_of_two().ilog2().div_ceil(2)) as f64
}

/// Where the largest element along one axis is, as i64. The first wins a tie, and NaN is the largest.
#[op_task(compose)]
pub struct ArgMax {
    #[input(any)]
    x: Tensor,
    #[output(i64)]
    y: Tensor,
    /// The axis to search, which the result does not have.
    #[arg(default = -1)]
    axis: i64,
}

impl Compose for ArgMax {
    fn compose(&self) -> Result<Tensor> {
        RowArgMax::new(&widened(&self.x)?.move_axis(self.axis, -1)?).apply()
    }
}

/// Where the largest element of each row is: the formula of `ArgMax`.
#[op_task(forward { y[..] = argmax(|n| x[.., n]); })]
struct RowArgMax {
    #[input([.., N], any)]
    x: Tensor,
    #[output([..], int)]
    y: Tensor,
}
