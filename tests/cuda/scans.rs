//! Teams of threads share the steps of a recurrence, or the points of each step.

use optask::ops::LinearRecurrence;
use optask::prelude::*;
use optask_gallery::state_space::SelectiveScan;

use crate::rows::request_bytes;
use crate::support::{agree, assert_close, both_ways, counted, on_gpu, tensor, tensors};

fn recur(x: &[Tensor]) -> Result<Tensor> {
    LinearRecurrence::new(&x[0], &x[1]).apply()
}

#[test]
#[ignore = "needs sim/run"]
fn a_scan_along_rows_moves_whole_vectors_once() {
    for shape in [[67, 1000], [128, 520]] {
        agree(Device::Cpu, DType::BF16, &[&shape[..]; 2], recur);
    }
    on_gpu(|| {
        let x = tensors(DType::BF16, &[&[128, 1024][..]; 2])?;
        assert_eq!(request_bytes(&[recur(&x)?]), [512; 2]);
        let results = both_ways(&x, recur, |y| tensor(y.dtype(), y.shape(), 9))?;
        let names = ["launches", "read_bytes", "write_bytes", "local_bytes"];
        let [launches, read, written, local] = counted(names, || optask::eval(&results).unwrap());
        assert_eq!([launches, written, local], [1, 3 * 128 * 1024 * 2, 0]);
        // Both directions read the factors.
        assert!(read < 9 * 128 * 1024, "{read}");
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn running_sums_are_coalesced_along_either_axis() {
    for axis in [0, 1] {
        agree(Device::Cpu, DType::F32, &[&[200, 392]], |x| x[0].cumsum(axis));
        on_gpu(|| {
            let y = tensor(DType::F32, &[256, 512], 0)?.cumsum(axis)?;
            let counts = counted(["read_sectors", "write_sectors"], || y.eval().unwrap());
            assert_eq!(counts, [256 * 512 * 4 / 32; 2]);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs sim/run"]
fn a_scan_passes_on_what_single_steps_would() {
    const STEPS: usize = 301;
    let (mut a, mut b) = ([[0.9f32; STEPS]; 4], [[1.0f32; STEPS]; 4]);
    // Regrouped, these would give NaN: infinity times the zero that a run starts from, or times a product that has
    // left the range of f64.
    (a[0][40], b[1][3]) = (f32::INFINITY, f32::NEG_INFINITY);
    a[1][8..].fill(1e-44);
    // The product of a run leaves the range of f32, and the state does not.
    a[2][16..20].copy_from_slice(&[1e30, 1e30, 1e-30, 1e-30]);
    b[2][..18].fill(1e-30);
    b[3][200] = f32::NAN;
    let actual = on_gpu(|| recur(&[Tensor::new(a)?, Tensor::new(b)?])?.to_vec::<f32>());
    for (row, actual) in actual.chunks(STEPS).enumerate() {
        let step = |state: &mut f64, at: usize| {
            *state = f64::from(a[row][at]) * *state + f64::from(b[row][at]);
            Some(*state as f32)
        };
        for (at, expected) in (0..STEPS).scan(0.0, step).enumerate() {
            assert_close(
                &format!("step {at} of row {row}"),
                &[actual[at]],
                &[expected],
                DType::F32,
            );
        }
    }
}

/// A neuron that adds up its input, and starts again once it has fired.
#[op_task(forward { y[n, t] = if y[n, t - 1].or(0.0) > 900.0 { 0.0 } else { y[n, t - 1].or(0.0) + x[n, t] }; })]
struct Fires {
    #[input([N, T])]
    x: Tensor,
    #[output([N, T])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn steps_that_cannot_be_regrouped_read_vectors_and_keep_their_residue() {
    const SHAPE: [usize; 2] = [8, 10_000];
    let run = || Fires::new(&Tensor::from_slice(&vec![0.0999f32; 80_000], &SHAPE)?).apply();
    let y = on_gpu(run);
    // So few rows get a block each, in which one thread works.
    assert_eq!(request_bytes(std::slice::from_ref(&y)), [16; 2]);
    let expected = Device::Reference.scope(|| run()?.to_vec::<f32>()).unwrap();
    assert_close("y", &y.to_vec::<f32>().unwrap(), &expected, DType::F32);
}

#[op_task(forward {
    y[t, n, s] = tanh(x[t, n, s] + 0.5 * y[t - 1, n, s - 1].or(0.0) - 0.25 * y[t - 1, n, s + 1].or(0.0));
})]
struct Spread {
    #[input([T, N, S])]
    x: Tensor,
    #[output([T, N, S])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn threads_share_the_points_of_one_step() {
    let spread = |x: &[Tensor]| Spread::new(&x[0]).apply();
    agree(Device::Reference, DType::F32, &[&[20, 3, 121]], spread);
    let [read, written] =
        on_gpu(|| Ok(request_bytes(&[spread(&tensors(DType::F32, &[&[20, 3, 121]])?)?])));
    assert!(read > 100 && written > 100, "{read}, {written}");
}

#[op_task(forward {
    y[t, n, s] = x[t, n, s] + 0.5 * y[t - 1, n, s - 1].or(0.0) + 0.25 * tanh(y[t - 2, n, s - 2].or(0.0));
})]
struct Echo {
    #[input([T, N, S])]
    x: Tensor,
    #[output([T, N, S])]
    y: Tensor,
}

#[test]
#[ignore = "needs sim/run"]
fn the_steps_of_a_lattice_read_each_other_in_shared_memory() {
    let echo = |x: &[Tensor]| Echo::new(&x[0]).apply();
    for shape in [[289, 2, 7], [257, 2, 5]] {
        agree(Device::Reference, DType::F32, &[&shape], echo);
    }
    let y = on_gpu(|| echo(&tensors(DType::F32, &[&[289, 2, 7]])?));
    let [read] = counted(["read_bytes"], || y.eval().unwrap());
    assert!(read < 5 * y.elements() as u64, "{read}");
}

#[test]
#[ignore = "needs sim/run"]
fn a_bf16_recurrence_keeps_only_its_result_for_its_backward() {
    on_gpu(|| {
        let x = [tensor(DType::BF16, &[1024, 64], 0)?, tensor(DType::BF16, &[1024, 64], 1)?];
        let (y, _pullback) =
            optask::vjp(&x.to_vec(), |x| optask::ops::LinearRecurrence::new(&x[0], &x[1]).apply())?;
        assert_eq!(counted(["write_bytes"], || y.eval().unwrap()), [1024 * 64 * 2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs sim/run"]
fn a_sum_of_states_over_several_tiles_keeps_the_layout_of_its_result() {
    let gradient = || {
        let (wide, narrow) = ([255, 1, 125], [255, 1, 16]);
        let x = tensors(DType::F32, &[&wide, &wide, &[125, 16], &narrow, &narrow])?;
        let (delta, a) = (x[1].abs()?, (&x[2] - 1.0)?);
        let scan = |c: &[Tensor]| SelectiveScan::new(&x[0], &delta, &a, &x[3], &c[0]).apply();
        Ok(both_ways(&x[4..], scan, |y| tensor(DType::F32, y.shape(), 9))?.remove(1))
    };
    let found = on_gpu(gradient);
    let [requests, conflicts] =
        counted(["shared_requests", "bank_conflicts"], || found.eval().unwrap());
    println!("{conflicts} conflicts in {requests} requests");
    assert!(conflicts < requests / 2, "{conflicts} conflicts in {requests} requests");
    let expected = Device::Cpu.scope(|| gradient()?.to_vec()).unwrap();
    assert_close("the gradient", &found.to_vec().unwrap(), &expected, DType::F32);
}
