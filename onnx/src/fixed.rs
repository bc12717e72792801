//! Lets kernels know the extents that a file has fixed. Those of any other input would be launch parameters.

use optask::{Result, Tensor};
use optask_macros::op_task;

use crate::{Extent, Port};

/// `input`, which fits `port`.
pub fn with_fixed_extents(input: &Tensor, port: &Port) -> Result<Tensor> {
    let mut extents = (0..).zip(port.shape.iter().flatten());
    extents.try_fold(input.clone(), |x, (axis, extent)| match *extent {
        Extent::Fixed(extent @ 2..) => {
            let like = Tensor::full(&[extent], false)?;
            Fixed::new(&x.move_axis(axis, -1)?, &like).apply()?.move_axis(-1, axis)
        }
        _ => Ok(x),
    })
}

/// The width of a weight is a constant.
#[op_task(unregistered, forward { y[.., d] = x[.., d]; })]
struct Fixed {
    #[input([.., D], any)]
    x: Tensor,
    #[weight([D], bool)]
    like: Tensor,
    #[output([.., D], any)]
    y: Tensor,
}
