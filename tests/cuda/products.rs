//! Which products go to cuBLAS, and which to the tensor cores.

use optask::ops::Conv2d;
use optask::prelude::*;

use crate::support::{agree, counted, hide, on_gpu, optask, output_of, tensors};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

#[test]
#[ignore = "needs sim/run"]
fn plain_products_go_to_cublas_in_every_layout() {
    for dtype in FLOATS {
        let check = |shapes: &[&[usize]], function: &dyn Fn(&[Tensor]) -> Result<Tensor>| {
            let [calls] =
                counted(["cublas_calls"], || _ = agree(Device::Reference, dtype, shapes, function));
            // Three for both ways, and one for the forward alone.
            assert_eq!(calls, 4, "{dtype} {shapes:?}");
        };
        check(&[&[5, 9], &[9, 7]], &|x| x[0].matmul(&x[1]));
        check(&[&[2, 3, 9, 5], &[2, 3, 7, 9]], &|x| {
            x[0].permute(&[0, 1, 3, 2])?.matmul(&x[1].permute(&[0, 1, 3, 2])?)
        });
        check(&[&[2, 5, 9], &[7, 9], &[7]], &|x| x[0].linear(&x[1], Some(&x[2]))?.gelu());
        check(&[&[6, 20], &[7, 9]], &|x| x[0].slice(1, 3..12)?.linear(&x[1], None));
    }
}

#[test]
#[ignore = "needs sim/run"]
fn without_cublas_products_are_generated() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut check = optask("check --device cuda Linear Matmul");
    output_of(hide(&mut check, "libcublas.so.13").env("OPTASK_SIM_COUNTERS", log.path()));
    let launches = std::fs::read_to_string(log.path()).unwrap();
    let mut launches =
        launches.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert!(launches.any(|launch| launch["mma"].as_u64().unwrap() > 0));
}

/// No strides describe a flipped operand, so these products are generated.
#[test]
#[ignore = "needs sim/run"]
fn only_16_bit_products_use_the_tensor_cores() {
    for dtype in FLOATS {
        for [rows, depth, columns] in [[5, 9, 19], [70, 130, 40], [32, 2500, 16]] {
            let [calls, mma] = counted(["cublas_calls", "mma"], || {
                agree(Device::Cpu, dtype, &[&[rows, depth], &[depth, columns]], |x| {
                    x[0].flip(&[0])?.matmul(&x[1].flip(&[0])?)? * 0.75
                });
            });
            assert!(
                calls < 3 && (mma > 0) == (dtype != DType::F32),
                "{dtype}: {calls} calls, {mma} mma"
            );
        }
    }
}

#[test]
#[ignore = "needs sim/run"]
fn convolutions_are_right_in_tiles_of_every_size() {
    let convolve = |x: &[Tensor]| Conv2d::new(&x[0], &x[1]).bias(&x[2]).pad([1, 1]).apply();
    for dtype in [DType::F32, DType::BF16] {
        agree(Device::Cpu, dtype, &[&[3, 5, 21, 17], &[20, 5, 3, 3], &[20]], convolve);
        // There are enough pixels for the largest tile.
        agree(Device::Cpu, dtype, &[&[5, 1, 60, 60], &[128, 1, 3, 3], &[128]], convolve);
    }
}

#[test]
#[ignore = "needs sim/run"]
fn the_library_adds_a_bias_before_it_rounds() {
    let shapes: &[&[usize]] = &[&[2, 5, 16], &[24, 16], &[24]];
    let linear = |x: &[Tensor]| x[0].linear(&x[1], Some(&x[2]));
    for dtype in FLOATS {
        agree(Device::Reference, dtype, shapes, linear);
        agree(Device::Reference, dtype, shapes, |x| {
            x[0].linear(&x[1], Some(&x[2].tanh()?))?.gelu()
        });
        let y = on_gpu(|| linear(&tensors(dtype, shapes)?));
        assert_eq!(counted(["launches", "cublas_calls"], || y.eval().unwrap()), [0, 1], "{dtype}");
    }
    // 256 + 1 is no bf16, so rounding first would give 0.
    let y = on_gpu(|| {
        let filled = |shape: &[usize], first: f32, second: f32| {
            let line = [first, second, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0].map(optask::bf16::from_f32);
            Tensor::from_slice(&line.repeat(shape.iter().product::<usize>() / 8), shape)
        };
        let (x, w) = (filled(&[8, 8], 256.0, 1.0)?, filled(&[8, 8], 1.0, 1.0)?);
        linear(&[x, w, filled(&[8], -256.0, 0.0)?])?.cast(DType::F32)?.to_vec::<f32>()
    });
    assert_eq!(y[0], 1.0);
}

#[test]
#[ignore = "needs sim/run"]
fn a_large_operand_that_strides_cannot_describe_is_copied_for_the_library() {
    for dtype in [DType::F32, DType::BF16] {
        let [mma] = counted(["mma"], || {
            agree(Device::Cpu, dtype, &[&[2, 16, 64, 8], &[130, 128]], |x| {
                x[0].move_axis(1, 2)?.reshape(&[2, 64, 128])?.linear(&x[1], None)
            });
        });
        assert_eq!(mma, 0, "{dtype}");
    }
}

/// Its channels are parameters' extents, and so constants.
fn convolution(x: &[Tensor], stride: usize) -> Result<Tensor> {
    let widths = Param::new(x[1].zeros_like()?)?.value();
    Conv2d::new(&x[0], &(&x[1] + widths)?).pad([1, 1]).stride([stride; 2]).apply()
}

#[test]
#[ignore = "needs sim/run"]
fn a_large_convolution_fetches_whole_vectors_of_channels() {
    let shapes: &[&[usize]] = &[&[2, 72, 19, 21], &[128, 72, 3, 3]];
    let [requests, mma] = counted(["read_requests", "mma"], || {
        agree(Device::Cpu, DType::BF16, shapes, |x| convolution(x, 1));
    });
    // A patch of 64 x 64 takes 32 instructions for each 16 of its depth. Its operands are 8 requests of whole
    // vectors, or 64 of single elements.
    assert!(requests < mma * 3 / 4, "{requests} requests for {mma} mma");
}

#[test]
#[ignore = "needs sim/run"]
fn odd_rows_are_padded_for_the_library_or_left_to_a_generated_product() {
    let shapes: &[&[usize]] = &[&[136, 192], &[131, 192]];
    let [calls] = counted(["cublas_calls"], || {
        agree(Device::Cpu, DType::BF16, shapes, |x| {
            x[0].linear(&(&x[1] + Param::new(x[1].zeros_like()?)?.value())?, None)
        });
    });
    // Those of the two gradients.
    assert_eq!(calls, 2);
}

#[test]
#[ignore = "needs sim/run"]
fn a_large_product_is_padded_to_whole_vectors_and_its_padding_reaches_nothing() {
    // The outputs, and then the inputs too, are odd. The flip reads the result backwards.
    let layer = |x: &[Tensor]| x[0].linear(&x[1], Some(&x[2]))?.flip(&[1])?.tanh();
    for inputs in [264, 259] {
        let [calls, mma] = counted(["cublas_calls", "mma"], || {
            agree(Device::Cpu, DType::BF16, &[&[258, inputs], &[261, inputs], &[261]], |x| {
                layer(&[(&x[0] * 0.125)?, x[1].clone(), x[2].clone()])
            });
        });
        assert_eq!([calls, mma], [4, 0]);
    }
    // A row of infinities times the padding is NaN.
    let sums = on_gpu(|| {
        let [x, w] = [(258, f32::INFINITY), (261, 1.0)].map(|(rows, it)| {
            Tensor::from_slice(&vec![optask::bf16::from_f32(it); rows * 264], &[rows, 264])
        });
        x?.linear(&w?, None)?.sum_over(&[1])?.cast(DType::F32)?.to_vec::<f32>()
    });
    assert_eq!(sums, [f32::INFINITY; 258]);
    let (_, seen) = optask::profile::dry_run_on(optask::profile::Architecture::H100, || {
        let x = tensors(DType::BF16, &[&[512, 256], &[1001, 256]])?;
        x[0].linear(&x[1], None)?.eval()
    })
    .unwrap();
    let launches = seen.estimates().unwrap().launches;
    let product = launches.iter().find(|it| it.estimate.function == "cuBLAS").unwrap();
    assert_eq!(product.estimate.written_bytes, 512 * 1008 * 2);
}

#[test]
#[ignore = "needs sim/run"]
fn a_linear_layer_with_no_bias_is_one_call() {
    on_gpu(|| {
        let x = tensors(DType::BF16, &[&[5, 20], &[7, 20]])?;
        let counts = counted(["cublas_calls", "launches"], || {
            x[0].linear(&x[1], None).unwrap().eval().unwrap()
        });
        assert_eq!(counts, [1, 0]);
        Ok(())
    });
}
