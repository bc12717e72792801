//! Nothing that a user names becomes code in a kernel.
#![allow(non_snake_case, non_camel_case_types)]

use optask::prelude::*;

/// */ #error a comment became code /*
#[op_task(require(NULL >= 0, "\"); #error a message became code"), forward {
    let void[threadIdx] = float[threadIdx] * __global__ + größe[threadIdx] + x_V0[threadIdx];
    let 大 = sum(|goto| void[goto] * INLINE[args[goto]]);
    let exp_f32[block] = exp(void[block] - void[block]);
    kernel[block] = void[block] * exp_f32[block];
    linux[] = 大;
})]
struct main {
    #[input([NULL])]
    float: Tensor,
    #[input([NULL])]
    größe: Tensor,
    #[input([NULL])]
    x_V0: Tensor,
    #[input([NULL], int)]
    args: Tensor,
    #[weight([NULL])]
    INLINE: Tensor,
    #[output([NULL])]
    kernel: Tensor,
    #[output([])]
    linux: Tensor,
    #[arg]
    __global__: f32,
}

#[test]
fn keywords_macros_and_generated_names_are_ordinary_names() -> Result<()> {
    let x = Tensor::from_slice(&[1f32, 2.0], &[2])?;
    let swapped = Tensor::from_slice(&[1, 0], &[2])?;
    let ((total, each), gradient) = value_and_grad(&x, |weight| {
        let (each, total) = main::new(&x, &x, &x, &swapped, weight, 3.0).apply()?;
        Ok((total, each))
    })?;
    assert_eq!((each.to_vec::<f32>()?, total.item::<f32>()?), (vec![5.0, 10.0], 20.0));
    assert_eq!(gradient.to_vec::<f32>()?, [10.0, 5.0]);
    Ok(())
}
