//! At the sizes of real models, no standard kernel spills registers.
#![allow(unsafe_code)]

use std::ffi::CString;

use cudarc::nvrtc::result as nvrtc;
use optask::__private::emit::NVRTC_FLAGS;
use optask::__private::{Architecture, Stage, TensorType, placeholder, render, render_for};
use optask::ops::{Attention, BatchNorm, Conv2d, MaxPool2d, Rope, SwiGlu};
use optask::prelude::*;

use crate::support::{both_ways, tensor};

/// `log` is what `ptxas -v` has said of at least one kernel.
#[track_caller]
pub fn assert_no_spills(what: &str, log: &str) {
    let clean = log.matches(" 0 bytes spill stores, 0 bytes spill loads").count();
    assert!(clean > 0 && clean == log.matches("bytes spill stores").count(), "{what}:\n{log}");
    // That is how it says that each `wgmma` waits for the one before.
    assert!(!log.contains("Performance Loss"), "{what}:\n{log}");
}

fn compile(source: &str, architecture: &str) -> String {
    let source = CString::new(source).unwrap();
    let program = nvrtc::create_program(&source, None).unwrap();
    let flags = [NVRTC_FLAGS, &[architecture, "--ptxas-options=-v"]].concat();
    // SAFETY: the program and its source live until the end.
    unsafe {
        let outcome = nvrtc::compile_program(program, &flags);
        let log = nvrtc::get_program_log(program).unwrap();
        let log: String = log.into_iter().map(|byte| char::from(byte.to_ne_bytes()[0])).collect();
        nvrtc::destroy_program(program).unwrap();
        assert!(outcome.is_ok(), "{log}");
        log
    }
}

fn stand_in(dtype: DType, shape: &[usize]) -> Tensor {
    placeholder(TensorType::new(dtype, shape))
}

/// Returns the source for each GPU.
fn check_stage(what: &str, results: &[Tensor], stage: Stage) -> [String; 2] {
    [Architecture::A100, Architecture::H100].map(|gpu| {
        let source = Device::Reference.scope(|| render_for(results, stage, gpu)).unwrap();
        assert_no_spills(&format!("{what} for {gpu}"), &compile(&source, &format!("-arch={gpu}")));
        source
    })
}

fn check(what: &str, shapes: &[&[usize]], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    for dtype in [DType::F32, DType::BF16] {
        let inputs: Vec<_> = shapes.iter().map(|shape| stand_in(dtype, shape)).collect();
        let gradient = |output: &Tensor| Ok(stand_in(output.dtype(), output.shape()));
        let results = Device::Reference.scope(|| both_ways(&inputs, &function, gradient)).unwrap();
        // A model's widths are constants and its lengths are not, so it lies between the two.
        for stage in [Stage::Cuda, Stage::OpenCuda] {
            check_stage(&format!("{what} in {dtype} as {stage:?}"), &results, stage);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn memory_bound_kernels_spill_nothing() {
    let (rows, row, images) = (&[8192, 4096][..], &[4096][..], &[64, 64, 56, 56][..]);
    let ids = stand_in(DType::I64, &[8192]);
    check("RmsNorm", &[rows, row], |x| x[0].rms_norm(&x[1]));
    check("LayerNorm", &[rows, row, row], |x| x[0].layer_norm(&x[1], &x[2]));
    check("Softmax", &[rows], |x| x[0].softmax(-1));
    check("SwiGlu", &[rows, rows], |x| SwiGlu::new(&x[0], &x[1]).apply());
    check("Gelu and Dropout", &[rows], |x| x[0].gelu()?.dropout(0.1));
    check("CrossEntropy", &[&[8192, 50304]], |x| x[0].cross_entropy(&ids));
    check("Embedding", &[&[50304, 768]], |x| ids.embedding(&x[0]));
    check("Rope", &[&[8, 12, 1024, 64]], |x| Rope::new(&x[0]).apply());
    check("MaxPool2d", &[images], |x| MaxPool2d::new(&x[0], [3, 3], [2, 2]).apply());
    check("BatchNorm", &[images, &[64], &[64]], |x| {
        let running = stand_in(x[0].dtype(), &[64]);
        Ok(BatchNorm::new(&x[0], &x[1], &x[2], &running, &running).apply()?.0)
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn products_spill_nothing() {
    check("Linear", &[&[8192, 768], &[3072, 768], &[3072]], |x| {
        x[0].linear(&x[1], Some(&x[2]))?.gelu()
    });
    check("Conv2d", &[&[64, 128, 28, 28], &[128, 128, 3, 3]], |x| {
        Conv2d::new(&x[0], &x[1]).pad([1, 1]).apply()
    });
    for width in [64, 128] {
        check("Attention", &[&[8, 12, 2048, width][..]; 3], |x| {
            Attention::new(&x[0], &x[1], &x[2]).causal(true).apply()
        });
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn attention_with_dropout_spills_nothing() {
    let results = Device::Reference.scope(|| {
        let x = [(); 4].map(|()| stand_in(DType::BF16, &[8, 12, 1024, 64]));
        let attend =
            |x: &[Tensor]| Attention::new(&x[0], &x[1], &x[2]).causal(true).dropout(0.1).apply();
        both_ways(&x[..3], attend, |_| Ok(x[3].clone()))
    });
    check_stage("Attention with dropout", &results.unwrap(), Stage::OpenCuda);
}

/// Parameters make the width of a head a constant, so the sweep reads its operands where they are.
#[test]
#[ignore = "needs NVRTC"]
fn the_attention_of_a_model_spills_nothing_and_copies_nothing() {
    for width in [64, 128] {
        let result = Device::Reference.scope(|| {
            let project = |x: &Tensor| {
                x.linear(&Param::new(tensor(DType::BF16, &[768, 768], 0)?)?.value(), None)
            };
            let x = stand_in(DType::BF16, &[8, 2048, 768]);
            let [q, k, v] = [(); 3]
                .map(|()| project(&x)?.reshape(&[8, 2048, 768 / width, width])?.move_axis(2, 1));
            let y = Attention::new(&q?, &k?, &v?).causal(true).apply()?;
            project(&y.move_axis(1, 2)?.reshape(x.shape())?)
        });
        let sources =
            check_stage(&format!("heads of {width}"), &[result.unwrap()], Stage::OpenCuda);
        for (source, is_hopper) in sources.iter().zip([false, true]) {
            assert!(source.contains("_sweep(") && !source.contains("_pack0("), "heads of {width}");
            assert_eq!(
                ["wgmma.mma_async", "cp.async.bulk"].map(|it| source.contains(it)),
                [is_hopper; 2]
            );
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn ptx_is_shown_on_request() {
    let x = stand_in(DType::F32, &[4096]);
    let ptx = Device::Reference.scope(|| render(&[x.relu()?], Stage::Ptx)).unwrap();
    assert!(ptx.contains(".entry kernel_0(") && ptx.contains("ld.global.nc.v4"), "{ptx}");
}
