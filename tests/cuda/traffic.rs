//! Memory-bound operators move few bytes beyond those that they must, in whole sectors, and with no
//! bank conflicts.

use optask::ops::SwiGlu;
use optask::prelude::*;

use crate::support::{both_ways, counted, ids, on_gpu, tensor, tensors};

const MOST: f64 = 1.15;

fn bytes(tensors: &[Tensor]) -> u64 {
    tensors.iter().map(|tensor| (tensor.elements() * tensor.dtype().size()) as u64).sum()
}

/// Computes `results`, for which each of `inputs` must be read.
#[track_caller]
fn assert_lean(what: &str, inputs: &[Tensor], results: &[Tensor]) {
    let names = [
        "read_bytes",
        "write_bytes",
        "read_sectors",
        "read_ideal_sectors",
        "write_sectors",
        "write_ideal_sectors",
        "bank_conflicts",
        "local_bytes",
    ];
    let [read, written, read_sectors, read_ideal, write_sectors, write_ideal, conflicts, local] =
        counted(names, || optask::eval(results).unwrap());
    let needed = [bytes(inputs), bytes(results)];
    println!("{what}: read {read} and wrote {written}, for {needed:?}");
    assert!(read >= needed[0] && written >= needed[1], "{what}: the counters missed something");
    assert!(read as f64 <= MOST * needed[0] as f64, "{what}: read {read} for {}", needed[0]);
    // A loss is 4 bytes, and a few statistics of each row come with it.
    let allowed = MOST * needed[1].max(needed[0] / 1000) as f64;
    assert!(written as f64 <= allowed, "{what}: wrote {written} for {}", needed[1]);
    assert_eq!([read_sectors, write_sectors], [read_ideal, write_ideal], "{what}: sectors");
    assert_eq!([conflicts, local], [0, 0], "{what}: bank conflicts and local memory");
}

/// The forward runs first and by itself, so that the backward is counted alone.
#[track_caller]
fn assert_lean_both_ways(
    what: &str,
    shapes: &[&[usize]],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) {
    for dtype in [DType::F32, DType::BF16] {
        on_gpu(|| {
            let inputs = tensors(dtype, shapes)?;
            let output = function(&inputs)?;
            assert_lean(&format!("{what} in {dtype}"), &inputs, std::slice::from_ref(&output));

            let gradient = tensor(output.dtype(), output.shape(), 9)?;
            let computed = |inputs: &[Tensor]| function(inputs).and_then(|y| y.eval().map(|()| y));
            let results = both_ways(&inputs, computed, |_| Ok(gradient.clone()))?;
            let read = [inputs, vec![gradient]].concat();
            assert_lean(&format!("the backward of {what} in {dtype}"), &read, &results[1..]);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs sim/run"]
fn rms_norm_reads_each_row_once() {
    assert_lean_both_ways("RmsNorm", &[&[2048, 512], &[512]], |x| x[0].rms_norm(&x[1]));
}

#[test]
#[ignore = "needs sim/run"]
fn swiglu_is_one_pass() {
    assert_lean_both_ways("SwiGlu", &[&[2048, 512][..]; 2], |x| SwiGlu::new(&x[0], &x[1]).apply());
}

#[test]
#[ignore = "needs sim/run"]
fn cross_entropy_reads_its_logits_once() {
    let loss = |x: &[Tensor]| x[0].cross_entropy(&ids(&x[0].shape()[..1], x[0].shape()[1])?);
    assert_lean_both_ways("CrossEntropy", &[&[132, 8192]], loss);
    // The backward of so few rows spreads its last pass over all multiprocessors, and reads them again.
    on_gpu(|| {
        // A row fits only if its length is a constant, as a model's is.
        let x = [Param::new(tensor(DType::F32, &[16, 50304], 0)?)?.value()];
        assert_lean("CrossEntropy of long rows", &x, &[loss(&x)?]);
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn transposes_gathers_and_sums_along_either_axis_are_coalesced() {
    on_gpu(|| {
        let x = [tensor(DType::F32, &[512, 1024], 0)?];
        assert_lean("a transpose", &x, &[x[0].permute(&[1, 0])?]);
        assert_lean("a softmax", &x, &[x[0].softmax(-1)?]);
        assert_lean("a sum of rows", &x, &[x[0].sum_over(&[1])?]);
        assert_lean("a total", &x, &[x[0].sum()?]);
        let all: Vec<i64> = (0..512).rev().collect();
        assert_lean("a gather", &x, &[Tensor::from_slice(&all, &[512])?.embedding(&x[0])?]);

        // Partial results make this one write more than its result.
        let names = ["read_bytes", "read_sectors", "read_ideal_sectors", "bank_conflicts"];
        let [read, sectors, ideal, conflicts] =
            counted(names, || x[0].sum_over(&[0]).unwrap().eval().unwrap());
        assert!(read as f64 <= MOST * bytes(&x) as f64 && sectors == ideal && conflicts == 0);
        Ok(())
    });
}
