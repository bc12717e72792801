//! Rows of any length are moved in vectors, and folds round their own results.

use optask::prelude::*;

use crate::support::{agree, both_ways, counted, ids, on_gpu, programs, tensor};

/// The mean bytes of a warp's reads, and of its writes. Whole vectors make 512.
pub fn request_bytes(results: &[Tensor]) -> [u64; 2] {
    let names = ["read_bytes", "read_requests", "write_bytes", "write_requests"];
    let [read, reads, written, writes] = counted(names, || optask::eval(results).unwrap());
    [read / reads, written / writes]
}

#[test]
#[ignore = "needs sim/run"]
fn large_inputs_with_rows_of_whole_vectors_have_a_class_of_their_own() {
    on_gpu(|| {
        let run = |shape: [usize; 2]| {
            let (x, before) = (tensor(DType::BF16, &shape, 0)?, programs());
            let bytes = request_bytes(&[x.tanh()?]);
            Ok::<_, optask::Error>((programs() - before, bytes[0] >= 480 && bytes[1] >= 480))
        };
        assert_eq!(run([1024, 64])?, (1, true));
        assert_eq!(run([601, 56])?.0, 0);
        assert_eq!([run([1024, 63])?.0, run([600, 34])?.0], [1, 0]);
        assert_eq!([run([64, 64])?.0, run([64, 63])?.0], [1, 0]);
        Ok(())
    });
    for width in [40, 64] {
        agree(Device::Cpu, DType::BF16, &[&[600, width]], |x| x[0].softmax(-1)?.sum_over(&[0]));
    }
}

#[test]
#[ignore = "needs sim/run"]
fn rows_of_odd_length_are_peeled() {
    let loss = |x: &[Tensor]| x[0].cross_entropy(&ids(&x[0].shape()[..1], x[0].shape()[1])?);
    for width in [4097, 8191] {
        agree(Device::Cpu, DType::BF16, &[&[133, width]], loss);
    }
    // The last tile of a row has fewer elements than its head would.
    agree(Device::Cpu, DType::F32, &[&[9, 1025], &[9, 1]], |x| (&x[0] * &x[1])?.exp());
    agree(Device::Cpu, DType::F32, &[&[300, 515]], |x| x[0].softmax(-1)? * x[0].sum()?);
    on_gpu(|| {
        let x = [tensor(DType::BF16, &[133, 8191], 0)?];
        let one = Tensor::ones(&[])?.cast(DType::BF16)?;
        one.eval()?;
        let [read, written] = request_bytes(&both_ways(&x, loss, |_| Ok(one.clone()))?);
        // One element for each thread would make 64. Each warp also reads its row's target.
        assert!(read > 200 && written > 400, "{read}, {written}");
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn the_gradient_of_a_16_bit_table_is_written_once() {
    // Two ids are so frequent that their rows are summed in pieces.
    let id = |at: i64| [at * 37 % 20_000, 5, 19_999, 5][at as usize % 4];
    let ids = Vec::from_iter((0..1100).map(id));
    let lookup = |x: &[Tensor]| Tensor::from_slice(&ids, &[ids.len()])?.embedding(&x[0]);
    agree(Device::Cpu, DType::F32, &[&[20_000, 64]], lookup);
    on_gpu(|| {
        let gradient = |y: &Tensor| tensor(y.dtype(), y.shape(), 1);
        let results = both_ways(&[tensor(DType::BF16, &[20_000, 64], 0)?], lookup, gradient)?;
        let [written] = counted(["write_bytes"], || results[1].eval().unwrap());
        assert!(written < 20_000 * 64 * 3, "{written}");
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn the_launch_that_combines_partial_sums_rounds_them() {
    on_gpu(|| {
        let ones = Tensor::ones(&[1 << 17, 16])?.cast(DType::BF16)?;
        ones.eval()?;
        let sums = ones.sum_over(&[0])?;
        assert_eq!(counted(["launches"], || sums.eval().unwrap()), [2]);
        assert_eq!(sums.cast(DType::F32)?.to_vec::<f32>()?, [131072.0; 16]);
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn rows_stay_in_registers_and_their_columns_are_summed_there() {
    // The norm measures from the first element of a sum that it computes itself.
    let block = |x: &[Tensor]| (&x[0] + x[0].tanh()?)?.layer_norm(&x[1], &x[2]);
    // Rows of a few lanes, of a warp and of several; the last vector, the last tile and the last block are not full.
    for (dtype, rows, width) in [
        (DType::F32, 2203, 20),
        (DType::BF16, 1101, 264),
        (DType::F32, 7, 2052),
        (DType::F16, 45, 33),
    ] {
        agree(Device::Cpu, dtype, &[&[rows, width], &[width], &[width]], block);
    }
    agree(Device::Cpu, DType::F32, &[&[3, 701, 136]], |x| {
        x[0].max_over(&[0, 1])? + x[0].sum_over(&[0, 1])?
    });
    // Here a block goes along the batch, and the rows of its tile stay apart.
    agree(Device::Cpu, DType::F32, &[&[64, 16, 256]], |x| x[0].sum_over(&[0]));
    agree(Device::Cpu, DType::F32, &[&[64, 16, 256], &[16, 256]], |x| x[0].softmax(-1)? * &x[1]);
    on_gpu(|| {
        let gain = Param::new(tensor(DType::BF16, &[768], 1)?)?.value();
        let y = tensor(DType::BF16, &[1100, 768], 0)?.layer_norm(&gain, &gain)?;
        // A block of eight rows waits only for its copy of the gain.
        assert_eq!(counted(["barriers"], || y.eval().unwrap()), [1100u64.div_ceil(8)]);
        let y = tensor(DType::BF16, &[1100, 768], 0)?.softmax(-1)?;
        assert_eq!(counted(["barriers", "shared_requests"], || y.eval().unwrap()), [0, 0]);
        Ok(())
    });
}
