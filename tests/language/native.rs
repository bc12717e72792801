use std::sync::Mutex;

use optask::Operator;
use optask::compilations;
use optask::optim::AdamW;
use optask::prelude::*;
use optask::tasks::TaskKind;

use crate::{failure, on_devices, vector, weighted};

/// The median of each row.
#[op_task(native, require(D >= 1))]
pub struct Median {
    #[input([.., D])]
    x: Tensor,
    #[output([..])]
    y: Tensor,
}

impl Native for Median {
    fn forward_scratch(&self) -> usize {
        self.x.shape()[self.x.rank() - 1] * size_of::<f32>()
    }

    fn forward(mut task: MedianForward<'_>) -> Result<()> {
        let mut sorted = task.scratch.allocate::<f32>(task.x.shape()[task.x.shape().len() - 1])?;
        let sorted = sorted.as_mut_slice::<f32>()?;
        for (n, row) in task.x.rows::<f32>()?.enumerate() {
            sorted.copy_from_slice(row);
            sorted.sort_by(f32::total_cmp);
            task.y.set(n, sorted[sorted.len() / 2])?;
        }
        Ok(())
    }
}

#[test]
fn a_native_task_runs_between_kernels() {
    on_devices(|| {
        let x = Tensor::from_slice(&[3f32, 1.0, 2.0, 9.0, 7.0, 8.0], &[2, 3])?;
        let doubled = (&x + &x)?;
        let y = Median::new(&doubled.permute(&[1, 0])?).apply()?;
        let z = (&Median::new(&(&doubled * &y)?).apply()? + &Tensor::ones(&[2])?)?;
        assert_eq!(z.to_vec::<f32>()?, [65.0, 257.0]);
        Ok(())
    });
}

#[test]
fn differentiating_without_a_backward_is_an_error() {
    on_devices(|| {
        let message = failure(value_and_grad(&vector(&[1.0])?, |x| Median::new(x).apply()));
        assert!(message.starts_with("Median: it is native and has no backward task"), "{message}");
        let (_, gradient) =
            value_and_grad(&vector(&[3.0])?, |x| (x * &Median::new(&x.detach()?).apply()?)?.sum())?;
        assert_eq!(gradient.to_vec::<f32>()?, [3.0]);
        Ok(())
    });
}

/// `y` is `scale` times the sum of the `xs` that `chosen` picks, plus `bias`; `twice` is `2 * y`.
#[op_task(native)]
struct Pick {
    #[input([L, N])]
    xs: Vec<Tensor>,
    #[input([L], bool)]
    chosen: Tensor,
    #[weight([N])]
    bias: Option<Tensor>,
    #[output([N])]
    y: Tensor,
    #[output([N])]
    twice: Tensor,
    #[arg(default = 1.0)]
    scale: f32,
}

impl Native for Pick {
    fn forward(mut task: PickForward<'_>) -> Result<()> {
        let mut total = match task.bias {
            Some(bias) => bias.floats()?.into_owned(),
            None => vec![0.0; task.y.elements()],
        };
        for (x, _) in
            task.xs.iter().zip(task.chosen.as_slice::<bool>()?).filter(|(_, chosen)| **chosen)
        {
            total
                .iter_mut()
                .zip(x.floats()?.iter())
                .for_each(|(total, x)| *total += task.scale * x);
        }
        task.y.set_from(0, &total)?;
        task.twice.set_from(0, &Vec::from_iter(total.iter().map(|y| 2.0 * y)))
    }
}

impl NativeBackward for Pick {
    fn backward(mut task: PickBackward<'_>) -> Result<()> {
        let (y, twice) = (task.y.grad.floats()?, task.twice.grad.floats()?);
        for (n, gradient) in
            y.iter().zip(twice.iter()).map(|(y, twice)| y + 2.0 * twice).enumerate()
        {
            for (x, &chosen) in task.xs.iter_mut().zip(task.chosen.as_slice::<bool>()?) {
                x.grad.add(n, if chosen { task.scale * gradient } else { 0.0 })?;
            }
            if let Some(bias) = &mut task.bias {
                bias.grad.add(n, gradient)?;
            }
        }
        Ok(())
    }
}

#[test]
fn gradients_follow_the_binding_and_never_alias() {
    on_devices(|| {
        let chosen = Tensor::from_slice(&[true, true, false, true], &[4])?;
        let (constant, variables) =
            (vector(&[5.0, 5.0])?, [vector(&[1.0, 2.0])?, vector(&[0.5, 0.5])?]);
        let (loss, [x, bias]) = value_and_grad(&variables, |[x, bias]| {
            let (_, twice) =
                Pick::new([&constant, x, bias, x], &chosen).bias(bias).scale(3.0).apply()?;
            weighted(&twice, &[1.0, 10.0])
        })?;
        assert_eq!(loss.item::<f32>()?, 43.0 + 550.0);
        assert_eq!(
            (x.to_vec::<f32>()?, bias.to_vec::<f32>()?),
            (vec![12.0, 120.0], vec![2.0, 20.0])
        );

        let (_, x) = value_and_grad(&constant, |x| Pick::new([x; 4], &chosen).apply()?.0.sum())?;
        assert_eq!(x.to_vec::<f32>()?, [3.0, 3.0]);
        Ok(())
    });
}

#[test]
fn a_float_argument_compiles_nothing_and_never_goes_stale() {
    on_devices(|| {
        let (x, chosen) = (vector(&[2.0])?, Tensor::from_slice(&[true], &[1])?);
        let scaled = |scale| Pick::new([&x], &chosen).scale(scale).apply()?.0.item::<f32>();
        assert_eq!(scaled(3.0)?, 6.0);
        let compiled = compilations().programs_on_this_thread;
        assert_eq!((scaled(4.0)?, compilations().programs_on_this_thread), (8.0, compiled));
        Ok(())
    });
}

#[test]
fn a_native_backward_cannot_be_differentiated() {
    on_devices(|| {
        let chosen = Tensor::from_slice(&[true], &[1])?;
        let slope = |x: &Tensor| value_and_grad(x, |x| Pick::new([x], &chosen).apply()?.0.sum());
        let message = failure(value_and_grad(&vector(&[1.0])?, |x| slope(x)?.1.sum()));
        assert_eq!(
            message,
            "Pick: its backward is a native task, so it cannot be differentiated twice"
        );
        Ok(())
    });
}

#[derive(Clone, PartialEq)]
enum Layout {
    Row,
    Columns(usize),
}

struct Squares(Vec<i64>);

static INITIALISED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

#[op_task(native)]
struct LookUp {
    #[input([N], int)]
    ids: Tensor,
    #[output(i32)]
    y: Tensor,
    #[arg]
    layout: Layout,
    #[state]
    table: Squares,
}

impl NativeInit<Squares> for LookUp {
    fn init(device: Device) -> Result<Squares> {
        INITIALISED.lock().unwrap().push(device);
        Ok(Squares((0..10).map(|n| n * n).collect()))
    }
}

impl NativeShapes for LookUp {
    fn shapes(&self) -> Result<Vec<usize>> {
        match self.layout {
            Layout::Row => Ok(vec![self.ids.elements()]),
            Layout::Columns(0) => Err(optask::Error::message("there must be a column")),
            Layout::Columns(_) => Ok(vec![self.ids.elements(), 3]),
        }
    }
}

impl Native for LookUp {
    fn forward(mut task: LookUpForward<'_>) -> Result<()> {
        for (n, &id) in task.ids.integers()?.iter().enumerate() {
            let at = if let Layout::Columns(column) = task.layout { 3 * n + column } else { n };
            task.y.set(at, task.table.0[id as usize])?;
        }
        Ok(())
    }
}

#[test]
fn state_is_made_once_for_each_device_and_settings_tell_calls_apart() {
    on_devices(|| {
        let ids = Tensor::from_slice(&[3u8, 2], &[2])?;
        let look_up = |layout| LookUp::new(&ids, layout).apply()?.to_vec::<i32>();
        assert_eq!(look_up(Layout::Row)?, [9, 4]);
        assert_eq!(look_up(Layout::Columns(1))?, [0, 9, 0, 0, 4, 0]);
        assert_eq!(look_up(Layout::Columns(2))?, [0, 0, 9, 0, 0, 4]);
        assert_eq!(failure(look_up(Layout::Columns(0))), "LookUp: there must be a column");
        assert_eq!(
            failure(look_up(Layout::Columns(3))),
            "LookUp: element 6 is out of range for `y`, which is i32[2, 3]"
        );
        assert_eq!(
            INITIALISED.lock().unwrap().iter().filter(|&&device| device == ids.device()).count(),
            1
        );
        Ok(())
    });
    assert_eq!(LookUp::signature(TaskKind::Init).unwrap().to_string(), "init -> Squares");
}

#[test]
fn a_panicking_task_fails_the_step_and_changes_nothing() {
    on_devices(|| {
        let (mut weight, mut optimizer) = (Param::new(vector(&[1.0])?)?, AdamW::new(0.1));
        let mut step = |weight: &mut Param, id: i64| {
            let square = LookUp::new(&Tensor::from_slice(&[id], &[1])?, Layout::Row).apply()?;
            optimizer
                .step(weight, |weight| (&weight.value() * &square.cast(DType::F32)?)?.sum())
                .map(drop)
        };
        assert!(
            failure(step(&mut weight, 10))
                .starts_with("LookUp: its task panicked: index out of bounds")
        );
        assert_eq!(weight.value().item::<f32>()?, 1.0);
        step(&mut weight, 2)?;
        assert!(weight.value().item::<f32>()? < 1.0);
        Ok(())
    });
}

#[test]
fn a_task_that_misreads_a_type_is_an_error() {
    on_devices(|| {
        let x = vector(&[1.0])?.cast(DType::F16)?;
        assert_eq!(failure(Median::new(&x).apply()?.eval()), "Median: `x` holds f16, not f32");
        Ok(())
    });
}

#[test]
fn tasks_in_rust_and_in_cuda_give_the_same() {
    on_devices(|| {
        let x = Tensor::from_slice(&[1f32, 5.0, 5.0, 9.0, 2.0, 4.0], &[2, 3])?;
        let peak = |x: &Tensor| crate::peak::Peak::new(x).apply();
        let (total, dx) = value_and_grad(&x, |x| weighted(&peak(x)?.0, &[1.0, 2.0])? + x.sum()?)?;
        assert_eq!((total.item::<f32>()?, peak(&x)?.1.to_vec::<i64>()?), (49.0, vec![1, 0]));
        assert_eq!(dx.to_vec::<f32>()?, [1.0, 2.0, 1.0, 3.0, 1.0, 1.0]);
        Ok(())
    });
}
