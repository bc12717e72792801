//! Programs that once failed, as small as they would go.

use optask::prelude::*;

#[op_task(forward { y[i, j, k] = 1.0 + tanh(y[i, j, k + 1].or(x[0, 0])); })]
struct StartsFromAnInput {
    #[input([C, B])]
    x: Tensor,
    #[output([C, 2, B])]
    y: Tensor,
}

/// NVRTC merges the two reads, and must not then take `y` for memory that never changes.
#[test]
#[ignore = "needs a GPU, or the simulator"]
fn a_choice_between_an_input_and_a_fresh_result_reads_the_fresh_result() -> Result<()> {
    let case = optask::testing::Case::new().shape("x", [3, 2]);
    Device::Cuda(0).scope(|| optask::testing::check_op_with::<StartsFromAnInput>([case]).map(drop))
}
