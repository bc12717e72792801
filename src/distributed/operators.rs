//! FlexFlow's four parallel operators. On one process, each gives its input back.
//!
//! In a closure of `DataParallel` all work is a rank's own, and the gradients are added at the end. There,
//! nothing is left for `Repartition` and `Replicate` to add, and the other two replicate what they give.

use super::World;
use crate::__private::ranks::{Parallel, Parts, SplitBatch, apply_parallel, item};
use crate::prelude::*;

/// Keeps this rank's part along `axis` of a tensor that is the same on all ranks.
///
/// The parts are those of [`World::share`]. No data moves. Its gradient is [`Combine`].
#[op_task(compose)]
pub struct Repartition {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axis to cut.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Repartition {
    fn compose(&self) -> Result<Tensor> {
        let (world, axis) = (World::current()?, self.x.axis(self.axis)?);
        if SplitBatch::current().is_some() {
            return self.x.slice(self.axis, world.share(self.x.shape()[axis]));
        }
        let extent = |rank| world.share_of(rank, self.x.shape()[axis]).len();
        let parts = Parts { extents: (0..world.size()).map(extent).collect(), rank: world.rank() };
        along(&self.x, axis, Parallel::Repartition(parts))
    }
}

/// Joins the parts that the ranks hold along `axis`, and gives each rank the whole.
///
/// The parts may have any extents, which the ranks tell each other when it is applied. Its gradient is
/// [`Repartition`] into those same parts.
#[op_task(compose)]
pub struct Combine {
    #[input(any)]
    x: Tensor,
    #[output(any)]
    y: Tensor,
    /// The axis along which the parts lie.
    #[arg(default = 0)]
    axis: i64,
}

impl Compose for Combine {
    fn compose(&self) -> Result<Tensor> {
        let (world, axis) = (World::current()?, self.x.axis(self.axis)?);
        let mut shape = Vec::from_iter(self.x.shape().iter().map(usize::to_string));
        shape[axis] = "_".to_owned();
        let what = format!("a part of {}[{}]", self.x.dtype(), shape.join(", "));
        let own = Ok(self.x.shape()[axis] as u64);
        let extents = world.gather(item(&what, "Combine"), own)?;
        let extents = extents.into_iter().map(|extent| extent as usize).collect();
        for_its_readers(along(
            &self.x,
            axis,
            Parallel::Combine(Parts { extents, rank: world.rank() }),
        )?)
    }
}

/// Hands a tensor that is the same on all ranks to work that differs between them.
///
/// The values stay as they are, and no data moves. Its gradient is [`Reduction`].
#[op_task(compose)]
pub struct Replicate {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
}

impl Compose for Replicate {
    fn compose(&self) -> Result<Tensor> {
        if SplitBatch::current().is_some() {
            Ok(self.x.clone())
        } else {
            replicate("Replicate", &self.x)
        }
    }
}

/// Adds the tensors of all ranks, and gives each rank the sum.
///
/// 16-bit floats are added in f32, and bools are counted in i64. Its gradient is [`Replicate`].
#[op_task(compose)]
pub struct Reduction {
    #[input([..], any)]
    x: Tensor,
    #[output([..], any)]
    y: Tensor,
}

impl Compose for Reduction {
    fn compose(&self) -> Result<Tensor> {
        for_its_readers(reduce_one("Reduction", &self.x)?)
    }
}

/// Replicates `whole` if it will be read by work on a rank's own rows.
fn for_its_readers(whole: Tensor) -> Result<Tensor> {
    if SplitBatch::current().is_some() { replicate("Replicate", &whole) } else { Ok(whole) }
}

/// Applies an operation on the first axis to another.
#[track_caller]
fn along(x: &Tensor, axis: usize, parallel: Parallel) -> Result<Tensor> {
    let axis = axis as i64;
    apply_parallel("a parallel operator", parallel, &[x.move_axis(axis, 0)?])?[0].move_axis(0, axis)
}

/// The gradient of a 16-bit `x` is added in f32.
#[track_caller]
pub(super) fn replicate(function: &'static str, x: &Tensor) -> Result<Tensor> {
    World::current()?;
    let wide = if x.dtype().is_float() { x.cast(x.dtype().precision())? } else { x.clone() };
    apply_parallel(function, Parallel::Replicate, &[wide])?[0].cast(x.dtype())
}

#[track_caller]
pub(super) fn reduce_one(function: &'static str, x: &Tensor) -> Result<Tensor> {
    Ok(reduce(function, std::slice::from_ref(x), 0)?.swap_remove(0))
}

/// Adds each of `tensors` over the ranks, in one collective. `turn` orders those that are ready at once.
#[track_caller]
pub(super) fn reduce(
    function: &'static str,
    tensors: &[Tensor],
    turn: usize,
) -> Result<Vec<Tensor>> {
    let mut sums = Vec::new();
    for x in tensors {
        sums.push(x.cast(if x.dtype().is_float() { x.dtype().precision() } else { DType::I64 })?);
    }
    World::current()?;
    sums = apply_parallel(function, Parallel::Reduction { turn }, &sums)?;
    for (sum, x) in sums.iter_mut().zip(tensors).filter(|(_, x)| x.dtype() != DType::Bool) {
        *sum = sum.cast(x.dtype())?;
    }
    Ok(sums)
}

/// Gives every rank each of `tensors` as rank `root` has it.
#[track_caller]
pub(super) fn broadcast(
    function: &'static str,
    tensors: &[Tensor],
    root: usize,
) -> Result<Vec<Tensor>> {
    apply_parallel(function, Parallel::Broadcast { roots: vec![root; tensors.len()] }, tensors)
}

/// `x` if `is_kept`, and else zeros that still depend on it, so that all ranks have the same collectives
/// behind them. A product with zero would let a NaN through.
#[track_caller]
pub(super) fn kept_if(is_kept: bool, x: &Tensor) -> Result<Tensor> {
    if is_kept {
        return Ok(x.clone());
    }
    x.device().scope(|| Tensor::full(&[], false))?.if_else(x, &x.zeros_like()?)
}
