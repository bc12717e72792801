//! PTX that Triton compiled (see `tests/triton/generate.py`), against plain arithmetic.

use half::{bf16, f16};
use optask_sim::{Fault, FaultKind, Launch, TensorMap};

use crate::direct::Argument::{self, Input, Mapped, Output, Scalar};
use crate::direct::{Finished, run, shape};
use crate::gpu::scrambled;

macro_rules! ptx {
    ($name:literal) => {
        include_str!(concat!("../triton/", $name, ".ptx"))
    };
}

fn launch(
    ptx: &str,
    name: &str,
    blocks: u32,
    mut arguments: Vec<Argument>,
) -> Result<Finished, Fault> {
    let shared = ptx.lines().find_map(|line| line.strip_prefix("// shared bytes: ")).unwrap();
    // Triton appends two scratch pointers, which these kernels do not use.
    arguments.extend([Scalar(vec![0; 8]), Scalar(vec![0; 8])]);
    run(
        ptx,
        name,
        Launch { shared_bytes: shared.parse().unwrap(), ..shape(blocks, 128) },
        arguments,
    )
}

/// Multiples of 1/8 within ±2. Every format holds them, and f32 holds their dot products.
fn values(seed: usize, count: usize) -> Vec<f32> {
    (0..count).map(|index| (scrambled(seed << 16 | index) % 33) as f32 / 8.0 - 2.0).collect()
}

fn encoded<const SIZE: usize>(values: &[f32], encode: fn(f32) -> [u8; SIZE]) -> Vec<u8> {
    values.iter().copied().flat_map(encode).collect()
}

fn as_f16(value: f32) -> [u8; 2] {
    f16::from_f32(value).to_le_bytes()
}

fn as_bf16(value: f32) -> [u8; 2] {
    bf16::from_f32(value).to_le_bytes()
}

fn integer(value: usize) -> Argument {
    Scalar((value as i32).to_le_bytes().to_vec())
}

fn product(a: &[f32], b: &[f32], depth: usize) -> Vec<f32> {
    let width = b.len() / depth;
    let row = |a: &[f32]| {
        (0..width).map(|j| (0..depth).map(|k| a[k] * b[k * width + j]).sum()).collect::<Vec<_>>()
    };
    a.chunks(depth).flat_map(row).collect()
}

fn transposed(values: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| values[column..].iter().step_by(width).copied()).collect()
}

fn softmax(values: &[f32], width: usize) -> Vec<f32> {
    let row = |row: &[f32]| {
        let total: f64 = row.iter().map(|x| f64::from(*x).exp()).sum();
        row.iter().map(|x| (f64::from(*x).exp() / total) as f32).collect::<Vec<_>>()
    };
    values.chunks(width).flat_map(row).collect()
}

fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance,
            "element {index}: {actual}, not {expected}"
        );
    }
}

#[test]
fn masked_softmax() {
    let x = values(0, 3 * 208);
    let arguments = vec![Output(4 * x.len()), Input(encoded(&x, f32::to_le_bytes)), integer(208)];
    let mut finished = launch(ptx!("softmax"), "softmax", 3, arguments).unwrap();
    assert_close(&finished.words(f32::from_le_bytes), &softmax(&x, 208), 1e-8);
}

#[test]
fn running_sum() {
    let x: Vec<i32> = (0..256).map(|index| scrambled(index) as i16 as i32).collect();
    let arguments = vec![Output(1024), Input(x.iter().flat_map(|x| x.to_le_bytes()).collect())];
    let mut finished = launch(ptx!("running_sum"), "running_sum", 1, arguments).unwrap();
    let expected: Vec<i32> = (1..=256).map(|count| x[..count].iter().sum()).collect();
    assert_eq!(finished.words(i32::from_le_bytes), expected);
}

#[test]
fn swizzled_transpose() {
    let x: Vec<f32> = (0..1024_i16).map(f32::from).collect();
    let arguments = vec![Output(2048), Input(encoded(&x, as_f16))];
    let mut finished = launch(ptx!("transpose"), "transpose", 1, arguments).unwrap();
    assert_eq!(finished.output(), encoded(&transposed(&x, 32), as_f16));
    assert_eq!(finished.counters.bank_conflicts, 0);
}

/// Not a multiple of the tile, so the last step is masked.
const DEPTH: usize = 112;

fn matmul<const IN: usize, const OUT: usize>(
    ptx: &str,
    factor: fn(f32) -> [u8; IN],
    result: fn(f32) -> [u8; OUT],
) -> Result<Finished, Fault> {
    let (a, b) = (values(1, 32 * DEPTH), values(2, DEPTH * 32));
    let arguments = vec![
        Output(1024 * OUT),
        Input(encoded(&a, factor)),
        Input(encoded(&b, factor)),
        integer(DEPTH),
    ];
    let mut finished = launch(ptx, "matmul", 1, arguments)?;
    assert_eq!(finished.output(), encoded(&product(&a, &b, DEPTH), result));
    Ok(finished)
}

#[test]
fn pipelined_f16_product() {
    let counters = matmul(ptx!("matmul_f16"), as_f16, f32::to_le_bytes).unwrap().counters;
    assert_eq!(counters.mma, 32 * 32 * 128 / (16 * 8 * 16));
    assert_eq!(counters.read.bytes, 2 * 32 * DEPTH as u64 * 2);
}

#[test]
fn bf16_product() {
    matmul(ptx!("matmul_bf16"), as_bf16, as_bf16).unwrap();
}

#[test]
fn tf32_product() {
    matmul(ptx!("matmul_tf32"), f32::to_le_bytes, f32::to_le_bytes).unwrap();
}

#[test]
fn attention() {
    let [q, k, v] = [3, 4, 5].map(|seed| values(seed, 32 * 16));
    let mut arguments = vec![Output(4 * 32 * 16)];
    arguments.extend([&q, &k, &v].map(|matrix| Input(encoded(matrix, as_f16))));
    let mut finished = launch(ptx!("attention"), "attention", 1, arguments).unwrap();
    let expected = product(&softmax(&product(&q, &transposed(&k, 16), 16), 32), &v, 32);
    // The weights sum to 1 and are rounded to 11 bits, and no value exceeds 2.
    assert_close(&finished.words(f32::from_le_bytes), &expected, 2.0 / 2048.0);
}

#[test]
fn a_pipeline_without_its_barriers_or_waits_is_caught() {
    for (removed, kind) in
        [("bar.sync", FaultKind::Race), ("cp.async.wait_group", FaultKind::Uninitialised)]
    {
        let lines = ptx!("matmul_f16").lines().filter(|line| !line.starts_with(removed));
        let broken = lines.collect::<Vec<_>>().join("\n");
        let fault = matmul(&broken, as_f16, f32::to_le_bytes).err().unwrap();
        assert_eq!(fault.kind, kind, "{fault}");
    }
}

fn wide_matmul<const IN: usize>(ptx: &str, factor: fn(f32) -> [u8; IN]) -> Result<Finished, Fault> {
    let (a, b) = (values(1, 64 * DEPTH), values(2, DEPTH * 32));
    let arguments = vec![
        Output(64 * 32 * 4),
        Input(encoded(&a, factor)),
        Input(encoded(&b, factor)),
        integer(DEPTH),
    ];
    let mut finished = launch(ptx, "wide_matmul", 1, arguments)?;
    assert_eq!(finished.words(f32::from_le_bytes), product(&a, &b, DEPTH));
    Ok(finished)
}

#[test]
fn products_of_a_warpgroup() {
    let counters = wide_matmul(ptx!("wgmma_f16"), as_f16).unwrap().counters;
    assert_eq!(counters.mma, 64 * 32 * DEPTH as u64 / (16 * 8 * 16));
    wide_matmul(ptx!("wgmma_tf32"), f32::to_le_bytes).unwrap();
}

fn wide_attention(ptx: &str) -> Result<Finished, Fault> {
    let [q, k, v] = [(3, 64), (4, 16), (5, 16)].map(|(seed, rows)| values(seed, rows * 32));
    let mut arguments = vec![Output(4 * 64 * 32)];
    arguments.extend([&q, &k, &v].map(|matrix| Input(encoded(matrix, as_f16))));
    let mut finished = launch(ptx, "wide_attention", 1, arguments)?;
    let expected = product(&softmax(&product(&q, &transposed(&k, 32), 32), 16), &v, 16);
    assert_close(&finished.words(f32::from_le_bytes), &expected, 2.0 / 2048.0);
    Ok(finished)
}

#[test]
fn attention_of_a_warpgroup() {
    wide_attention(ptx!("wgmma_attention")).unwrap();
}

/// No extent fills its boxes, and the rows of the left operand end within a chunk of 16 bytes.
fn bulk_matmul(ptx: &str) -> Result<Finished, Fault> {
    const DEPTH: usize = 150;
    let (a, b) = (values(6, DEPTH * 64), values(7, DEPTH * 120));
    // Triton follows each map with its extents and strides, which the kernel does not use.
    let mapped = |buffer, [columns, rows]: [u64; 2], stride: u64, height| {
        let map = TensorMap {
            address: 0,
            element_bytes: 2,
            extents: vec![columns, rows],
            strides: vec![2 * stride],
            box_extents: vec![64, height],
            swizzle_bytes: 128,
        };
        [Mapped(Box::new(buffer), map)]
            .into_iter()
            .chain([4, 4, 8, 8].map(|it| Scalar(vec![0; it])))
    };
    let arguments = mapped(Output(63 * 120 * 2), [120, 63], 120, 64)
        .chain(mapped(Input(encoded(&a, as_bf16)), [61, DEPTH as u64], 64, 32))
        .chain(mapped(Input(encoded(&b, as_bf16)), [120, DEPTH as u64], 120, 32))
        .chain([integer(DEPTH)]);
    let mut finished = launch(ptx, "bulk_matmul", 1, arguments.collect())?;
    let mut expected = product(&transposed(&a, 64)[..61 * DEPTH], &b, DEPTH);
    expected.resize(63 * 120, 0.0);
    assert_eq!(finished.output(), encoded(&expected, as_bf16));
    Ok(finished)
}

#[test]
fn a_product_through_the_bulk_copy_engine() {
    let counters = bulk_matmul(ptx!("bulk_bf16")).unwrap().counters;
    assert_eq!((counters.read.bytes, counters.written.bytes), (150 * (61 + 120) * 2, 63 * 120 * 2));
}

#[test]
fn hopper_without_a_fence_a_wait_or_a_barrier_is_caught() {
    use FaultKind::{Endless, Race, Unawaited, Unfenced, Uninitialised, UnsupportedPtx};
    type Run = fn(&str) -> Result<Finished, Fault>;
    let pipelined: (&str, Run) = (ptx!("wgmma_f16"), |ptx| wide_matmul(ptx, as_f16));
    let attention: (&str, Run) = (ptx!("wgmma_attention"), wide_attention);
    let bulk: (&str, Run) = (ptx!("bulk_bf16"), bulk_matmul);
    let cases = [
        (pipelined, "fence.proxy.async.shared::cta;", "", Unfenced),
        (pipelined, "wgmma.fence.sync.aligned;", "", Unfenced),
        (pipelined, "wgmma.wait_group.sync.aligned 0;", "", Unawaited),
        (pipelined, "wgmma.commit_group.sync.aligned;", "", Unawaited),
        (pipelined, "sm_90a", "sm_90", UnsupportedPtx),
        (attention, "fence.proxy.async.shared::cta;", "", Unfenced),
        (attention, "wgmma.wait_group.sync.aligned 0;", "", Unawaited),
        (attention, "bar.sync 0;", "", Uninitialised),
        (pipelined, "%r99, 11;\nbar.sync 0;", "%r99, 11;", Race),
        (
            bulk,
            "mbarrier.try_wait.parity.shared::cta.b64 complete, [%r36], %r127",
            "mov.pred complete, 1",
            Unawaited,
        ),
        (bulk, "wgmma.wait_group.sync.aligned 1;", "wgmma.wait_group.sync.aligned 2;", Unawaited),
        (bulk, "[%r7], 4096", "[%r7], 8192", Endless),
        (bulk, "fence.proxy.async.shared::cta;", "", Unfenced),
        (bulk, "cp.async.bulk.wait_group 0;", "", Unawaited),
    ];
    for ((ptx, run), old, new, kind) in cases {
        let fault = run(&ptx.replace(old, new)).err().unwrap_or_else(|| panic!("{old} is missed"));
        assert_eq!(fault.kind, kind, "{old}: {fault}");
    }
}
