//! One program serves all sizes of a class, with every kind of plan.

use std::process::Command;

use optask::nn::Linear;
use optask::ops::{Attention, Conv2d, LinearRecurrence};
use optask::optim::AdamW;
use optask::prelude::*;

use crate::attention::causal;
use crate::support::{
    CUDA, agree, assert_close, counted, counter, ids, on_gpu, outcomes, output_of, programs,
    tensor, tensors,
};
use crate::sweeps::assert_is_swept;

/// Checks `function` on each list of shapes, of which only the first may compile anything. The source of its
/// kernels must have each of `signs`, which show the kind of plan.
#[track_caller]
fn one_program<const N: usize, const RANK: usize>(
    (oracle, dtype): (Device, DType),
    signs: &[&str],
    calls: impl IntoIterator<Item = [[usize; RANK]; N]>,
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) {
    for (call, shapes) in calls.into_iter().enumerate() {
        // A 0 pads a shape of a lower rank.
        let shapes = shapes.each_ref().map(|it| it.split(|&extent| extent == 0).next().unwrap());
        let (compiled, capture) =
            optask::profile::capture(|| Ok(agree(oracle, dtype, &shapes, &function))).unwrap();
        assert!(call == 0 || compiled == 0, "{compiled} more programs for {dtype} {shapes:?}");
        let kernels = capture.records().kernels.iter().filter(|kernel| kernel.device == CUDA);
        let source = String::from_iter(kernels.map(|kernel| kernel.source()));
        for sign in signs {
            assert!(source.contains(sign), "no `{sign}` for {dtype} {shapes:?}");
        }
    }
}

const F32: (Device, DType) = (Device::Reference, DType::F32);
const BF16: (Device, DType) = (Device::Reference, DType::BF16);
/// For sizes at which the interpreter would take minutes.
const LARGE_F32: (Device, DType) = (Device::Cpu, DType::F32);
const LARGE_F16: (Device, DType) = (Device::Cpu, DType::F16);

#[test]
#[ignore = "needs sim/run"]
fn maps_transposes_and_sums_along_either_axis() {
    let shapes = [[65, 129], [128, 256], [96, 191], [127, 192]];
    one_program(F32, &[], shapes.map(|it| [it]), |x| x[0].permute(&[1, 0])?.exp());
    one_program(BF16, &[], shapes.map(|it| [it]), |x| x[0].softmax(-1)?.sum_over(&[0]));
    let norms = [9, 16, 12].map(|rows| [[rows, 21 - rows, 24], [24, 0, 0], [24, 0, 0]]);
    one_program(F32, &[], norms, |x| x[0].layer_norm(&x[1], &x[2]));
}

#[test]
#[ignore = "needs sim/run"]
fn sums_that_run_over_several_tiles_and_blocks() {
    let norms = [16385, 32768, 20000].map(|rows| [[rows, 96], [96, 0]]);
    one_program(LARGE_F32, &["step_", "_combine0("], norms, |x| x[0].rms_norm(&x[1]));
}

#[test]
#[ignore = "needs sim/run"]
fn a_constant_width_keeps_its_vectors_and_memory_traffic_follows_the_true_length() {
    for rows in [257, 400, 512] {
        let y = on_gpu(|| {
            let bias = Param::new(tensor(DType::F32, &[256], 1)?)?;
            tensor(DType::F32, &[rows, 256], 0)? + bias.value()
        });
        let [requests, written] = counted(["write_requests", "write_bytes"], || y.eval().unwrap());
        // Each thread of a warp stores 16 bytes.
        assert_eq!([requests * 32 * 16, written], [rows as u64 * 256 * 4; 2]);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn tiles_in_global_memory() {
    // The rows of the first two fit the blocks that are launched, and those of the last do not.
    for (call, shape) in [[257, 32769], [264, 33001], [290, 32900]].into_iter().enumerate() {
        let run = || {
            let x = tensor(DType::F32, &shape, 0)?;
            (x.softmax(-1)? * (&x + 2.0)?)?.sum_over(&[1])?.to_vec::<f32>()
        };
        let before = programs();
        let (actual, capture) = on_gpu(|| optask::profile::capture(run));
        assert!(call == 0 || programs() == before);
        assert!(capture.records().kernels.iter().any(|it| it.source().contains("round_")));
        assert_close("means", &actual, &Device::Cpu.scope(run).unwrap(), DType::F32);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn scatters_and_recurrences() {
    let edges = [[257, 33, 17], [512, 64, 32], [300, 50, 24]];
    let tables = edges.map(|[count, rows, width]| [[rows, width], [count, width]]);
    let scatter = |x: &[Tensor]| x[0].scatter_add(0, &ids(x[1].shape(), x[0].shape()[0])?, &x[1]);
    // These are sorted. Many values for a few bins are added in place.
    one_program(F32, &[], tables, scatter);
    let crowded =
        [[8193, 17], [16384, 32], [9000, 24]].map(|[count, rows]| [[rows, 1], [count, 1]]);
    one_program(F32, &["_fill(", "_clear("], crowded, scatter);
    one_program(F32, &[], tables, |x| {
        x[0].index_select(0, &ids(&x[1].shape()[..1], x[0].shape()[0])?)? * &x[1]
    });
    let sequences = edges.map(|[steps, rows, _]| [[rows, steps]; 2]);
    one_program(F32, &[], sequences, |x| LinearRecurrence::new(&x[0], &x[1]).apply()?.cumsum(0));
}

#[test]
#[ignore = "needs sim/run"]
fn library_calls() {
    let sizes = [[9, 17, 33, 16], [16, 32, 64, 9], [12, 20, 47, 11]];
    let batched = sizes.map(|[batch, m, k, n]| [[batch, m, k], [batch, n, k]]);
    let last_two = sizes.map(|[batch, m, k, n]| [[batch, m, k], [2, n, k]]);
    let biased = sizes.map(|[batch, m, ..]| [[batch, m, 16], [24, 16, 0], [24, 0, 0]]);
    for kind in [F32, BF16] {
        let [calls] = counted(["cublas_calls"], || {
            // The start of the left operand moves with the sizes.
            one_program(kind, &[], last_two, |x| {
                let batch = x[0].shape()[0];
                x[0].slice(0, batch - 2..batch)?.matmul(&x[1].transpose(1, 2)?)
            });
            one_program(kind, &[], biased, |x| x[0].linear(&x[1], Some(&x[2])));
            one_program(kind, &[], batched, |x| Averaged::new(&x[0], &x[1]).apply());
        });
        // Three for both ways, and one for the forward alone.
        assert_eq!(calls, 4 * 3 * sizes.len() as u64);
    }
    let heads = [65, 128, 100].map(|length| [[2, 16, length, 8], [130, 128, 0, 0]]);
    one_program(LARGE_F32, &["_pack0("], heads, |x| {
        x[0].move_axis(1, 2)?.flatten(2)?.linear(&x[1], None)
    });
}

/// Its scale depends on a size.
#[op_task(forward { y[b, i, j] = sum(|k| x[b, i, k] * w[b, j, k] * rsqrt(float(K))); })]
struct Averaged {
    #[input([B, M, K])]
    x: Tensor,
    #[input([B, N, K])]
    w: Tensor,
    #[output([B, M, N])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn generated_products() {
    // No strides describe a flipped operand.
    let flipped = |x: &[Tensor]| x[0].flip(&[0])?.matmul(&x[1].flip(&[0])?);
    let deep = [[33, 1025, 16], [64, 2047, 5], [49, 1281, 9]].map(|[m, k, n]| [[m, k], [k, n]]);
    one_program(LARGE_F32, &["_combine0("], deep, flipped);
    one_program(LARGE_F16, &["mma"], deep, flipped);
    let images = [[5, 17, 16], [7, 32, 9], [6, 20, 11]];
    let images = images.map(|[batch, height, width]| [[batch, 3, height, width], [8, 3, 3, 3]]);
    for kind in [F32, BF16] {
        one_program(kind, &[], images, |x| Conv2d::new(&x[0], &x[1]).pad([1, 1]).apply());
    }
}

#[test]
#[ignore = "needs sim/run"]
fn passes_with_a_running_maximum() {
    let sizes = [[65, 129, 9], [128, 256, 16], [70, 192, 12], [97, 193, 13]];
    let calls = sizes.map(|[queries, keys, width]| {
        [[1, 2, queries, width], [1, 2, keys, width], [1, 2, keys, width]]
    });
    one_program(LARGE_F32, &["_pass0("], calls, causal);
}

#[test]
#[ignore = "needs sim/run"]
fn sweeps_over_any_lengths_batch_heads_and_width() {
    let shapes = |[batch, heads, queries, keys, width]: [usize; 5]| {
        [queries, keys, keys].map(|length| [batch, heads, length, width])
    };
    for lengths in [[[65, 129, 5], [127, 193, 8]], [[128, 192, 16], [80, 256, 9]]] {
        let lengths = lengths.map(|[queries, keys, width]| shapes([1, 2, queries, keys, width]));
        one_program(LARGE_F16, &["_sweep(", "_again("], lengths, causal);
    }
    let batches = [[5, 5], [6, 7], [8, 6]].map(|[batch, heads]| shapes([batch, heads, 17, 40, 5]));
    one_program(LARGE_F16, &["_sweep(", "_again("], batches, causal);
    // Heads share their keys, so a sweep of the backward goes through several, and blocks share it.
    let grouped = [[5, 513], [8, 640], [6, 1024]];
    let grouped = grouped.map(|[heads, rows]| [[1, heads, rows, 8], [1, 1, 77, 8], [1, 1, 77, 8]]);
    one_program(LARGE_F16, &["_sweep(", "_combine0("], grouped, |x| {
        Attention::new(&x[0], &x[1], &x[2]).apply()
    });
}

/// The keys and values of 128 heads fill the cache, so the other 7 follow them.
#[test]
#[ignore = "needs sim/run"]
fn the_last_cohort_of_a_sweep_takes_what_is_left() {
    let run = || {
        let keys = &[15, 9, 1025, 16][..];
        let y = causal(&tensors(DType::F16, &[&[15, 9, 130, 16], keys, keys])?)?;
        assert_is_swept(&y);
        y.cast(DType::F32)?.to_vec::<f32>()
    };
    assert_close("y", &on_gpu(run), &Device::Cpu.scope(run).unwrap(), DType::F16);
}

#[test]
#[ignore = "needs sim/run"]
fn a_sweep_that_meets_an_infinity_runs_again() {
    let calls = [129, 256, 200].map(|length| [[1, 5, length, 8]; 3]);
    one_program(LARGE_F16, &["_again("], calls, |x| {
        // The last block is the only one to see it.
        let mut odd = vec![optask::f16::ZERO; x[2].elements()];
        odd[x[2].elements() - 1] = optask::f16::INFINITY;
        let v = (&x[2] + Tensor::from_slice(&odd, x[2].shape())?)?;
        causal(&[x[0].clone(), x[1].clone(), v])
    });
}

#[test]
#[ignore = "needs sim/run"]
fn the_bits_of_a_call_do_not_depend_on_the_lengths_before_it() {
    let at = |rows: usize| {
        on_gpu(|| outcomes(DType::F32, &[&[rows, 40], &[40]], |x| x[0].rms_norm(&x[1])?.softmax(0)))
    };
    let first = at(700);
    assert!([1024, 513, 90].into_iter().all(|other| at(other) != first && at(700) == first));
}

#[derive(Module)]
struct Model {
    layers: Vec<Linear>,
}

impl Model {
    fn new() -> Result<Self> {
        let layer = |seed| {
            let layer = Linear::new(8, 8)?;
            for (_, param) in layer.parameters() {
                param.set(tensor(DType::F32, param.value().shape(), seed)?)?;
            }
            Ok(layer)
        };
        Ok(Self { layers: vec![layer(0)?, layer(1)?] })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x)?.tanh())? * x)?.sum()
    }
}

#[test]
#[ignore = "needs sim/run"]
fn each_length_of_a_training_step_is_replayed() {
    const ROUNDS: usize = 12;
    let train = || {
        let (mut model, mut optimizer, mut losses) = (Model::new()?, AdamW::new(0.01), Vec::new());
        let batches = [33, 64, 50].map(|rows| tensor(DType::F32, &[rows, 8], 2));
        let (mut graphs, mut warm) = ([0; 3], 0);
        for round in 0..ROUNDS {
            for (x, graphs) in batches.iter().zip(&mut graphs) {
                let (x, before) = (x.clone()?, counter("graph_launches"));
                losses.push(optimizer.step(&mut model, |model| model.forward(&x))?.item::<f32>()?);
                *graphs += counter("graph_launches") - before;
                // The first step makes the optimizer's state, so the second may be another program.
                warm = if losses.len() == 2 && round == 0 { programs() } else { warm };
            }
        }
        Ok((losses, graphs, programs() - warm))
    };
    let (losses, graphs, compiled) = on_gpu(train);
    assert_close("losses", &losses, &Device::Reference.scope(train).unwrap().0, DType::F32);
    assert_eq!(compiled, 0);
    // Tests on other threads take memory too, and an arena at a new address is not replayed at once.
    assert!(graphs.iter().all(|&count| count > ROUNDS as u64 / 2), "{graphs:?}");
}

/// It counts what the whole process holds, so it has one to itself.
#[test]
#[ignore = "needs sim/run"]
fn a_stream_of_lengths_holds_no_more_as_it_goes_on() {
    const ALONE: &str = "OPTASK_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let name = std::thread::current().name().unwrap().to_owned();
        let report = output_of(command.args(["--ignored", "--exact", &name]).env(ALONE, "1"));
        return assert!(report.contains("1 passed"), "{report}");
    }
    on_gpu(|| {
        let model = Model::new()?;
        let stream = |lengths: std::ops::RangeInclusive<usize>| {
            for rows in lengths.rev() {
                let (x, before) = (tensor(DType::F32, &[rows, 8], 0)?, counter("graph_launches"));
                (0..2).try_for_each(|_| model.forward(&x)?.eval())?;
                assert_eq!(counter("graph_launches"), before + 1);
            }
            Ok::<_, optask::Error>((counter("live_handles"), CUDA.memory_usage()?, programs()))
        };
        // The first part is more than the cache of programs keeps.
        let (full, later) = (stream(701..=1024)?, stream(513..=700)?);
        assert_eq!((later.0, later.2), (full.0, full.2));
        assert!(later.1.bytes <= full.1.bytes + (1 << 20), "{full:?} {later:?}");
        Ok(())
    });
}
