//! What an estimate counts from the IR is what the simulator counts while it runs the PTX.

use optask::ops::{Attention, Conv2d};
use optask::prelude::*;
use optask::profile::{Architecture, Estimate, capture, dry_run_on};
use serde_json::Value;

use crate::support::{
    CUDA, both_ways, counted, hide, ids, on_gpu, optask, output_of, tensor, tensors,
};

/// The operations of one `mma`, of 16 x 8 sums of 16 terms.
const MMA: u64 = 2 * 16 * 8 * 16;

/// `pending` makes the inputs, and gives results that are not yet computed. Returns the counts.
#[track_caller]
fn assert_counted(
    what: &str,
    tolerance: f64,
    pending: impl Fn() -> Result<Vec<Tensor>>,
) -> [u64; 6] {
    let names = [
        "read_bytes",
        "write_bytes",
        "read_sectors",
        "write_sectors",
        "mma",
        "barriers",
        "launches",
    ];
    let results = on_gpu(&pending);
    let [read, written, read_sectors, write_sectors, mma, barriers, launches] =
        counted(names, || optask::eval(&results).unwrap());
    let expected = [read, written, read_sectors + write_sectors, mma * MMA, barriers, launches];

    let gpu = Architecture::of(CUDA).unwrap().unwrap();
    let rehearse = || pending().and_then(|results| capture(|| optask::eval(&results)));
    let (((), seen), _) = dry_run_on(gpu, rehearse).unwrap();
    let estimates = seen.estimates().unwrap();
    let total = |of: fn(&Estimate) -> u64| {
        let kernels = estimates.launches.iter().filter(|it| it.estimate.occupancy.is_some());
        kernels.map(|it| it.count as u64 * of(it.estimate)).sum()
    };
    let actual: [u64; 6] = [
        total(|it| it.read_bytes),
        total(|it| it.written_bytes),
        total(|it| it.sectors),
        total(|it| it.product_operations),
        total(|it| it.barriers),
        total(|_| 1),
    ];
    let is_close =
        |(&own, &real): (&u64, &u64)| own.abs_diff(real) as f64 <= tolerance * real as f64;
    assert!(
        actual.iter().zip(&expected).all(is_close),
        "{what}: {actual:?} estimated, {expected:?} counted\n{estimates}"
    );
    assert!(estimates.has_registers() && estimates.time() > estimates.roofline(), "{estimates}");
    expected
}

/// Here every trip of every block is followed.
#[test]
#[ignore = "needs sim/run"]
fn small_launches_are_counted_exactly() {
    let gradient = |y: &Tensor| tensor(y.dtype(), y.shape(), 9);
    assert_counted("a norm", 0.0, || {
        let inputs = tensors(DType::BF16, &[&[37, 96], &[96], &[96]])?;
        both_ways(&inputs, |x| x[0].layer_norm(&x[1], &x[2]), gradient)
    });
    assert_counted("every third of odd rows", 0.0, || {
        Ok(vec![tensor(DType::F32, &[45, 67, 3], 0)?.at((.., .., 1))?.exp()?])
    });
    assert_counted("a running sum", 0.0, || Ok(vec![tensor(DType::F32, &[9, 40], 0)?.cumsum(-1)?]));
    let [.., products, _, _] = assert_counted("a convolution", 0.0, || {
        let x = tensors(DType::BF16, &[&[2, 64, 9, 9], &[64, 64, 3, 3]])?;
        Ok(vec![Conv2d::new(&x[0], &x[1]).pad([1, 1]).apply()?])
    });
    assert!(products >= 2 * 2 * 81 * 64 * 64 * 9);
}

#[test]
#[ignore = "needs sim/run"]
fn a_sample_of_blocks_and_trips_stands_for_all() {
    assert_counted("a long total", 0.02, || {
        Ok(vec![tensor(DType::F32, &[700, 1001], 0)?.sum_over(&[0])?])
    });
    assert_counted("a look-up", 0.02, || {
        Ok(vec![ids(&[3000], 500)?.embedding(&tensor(DType::F32, &[500, 128], 0)?)?])
    });
    let [.., products, _, _] = assert_counted("causal attention", 0.05, || {
        let x = tensors(DType::BF16, &[&[1, 2, 512, 32][..]; 3])?;
        Ok(vec![Attention::new(&x[0], &x[1], &x[2]).causal(true).apply()?])
    });
    // The mask hides nearly half of the tiles.
    assert!(products < 4 * 2 * 512 * 512 * 32 * 7 / 10, "{products}");
}

#[test]
#[ignore = "needs sim/run"]
fn reports_need_no_gpu_and_say_what_they_lack() {
    let line = "profile Relu --shape x=f32[4096,4096] --device cuda --forward";
    let json = output_of(hide(optask(line).arg("--json"), "libcuda.so"));
    let profile: Value = serde_json::from_str(&json).unwrap();
    let registers = profile["forward"][0]["occupancy"]["registers"].as_u64();
    assert!(
        profile["estimated"] == true && registers.is_some_and(|it| (8..64).contains(&it)),
        "{json}"
    );

    let (_, step) =
        dry_run_on(Architecture::A100, || Tensor::randn(&[64, 64])?.relu()?.eval()).unwrap();
    let page = tempfile::NamedTempFile::new().unwrap();
    step.save_html(&page).unwrap();
    assert!(std::fs::read_to_string(&page).unwrap().contains("<h2>Estimated times</h2>"));

    let text = output_of(optask(line).env("LD_LIBRARY_PATH", ""));
    assert!(text.contains("Nothing was run") && text.contains("No NVRTC"), "{text}");
}
