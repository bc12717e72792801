//! The processor time and memory that a first evaluation takes, at a usual size and at ten times that.
//!
//! Each is measured in a process of its own, on the CPU, with an empty kernel cache. It needs Linux.

#[allow(dead_code)]
#[path = "loops/gpt.rs"]
mod gpt;

use std::fs;
use std::process::Command;

use optask::optim::AdamW;
use optask::prelude::*;

type Workload = fn(usize) -> Result<()>;

/// Their tensors are small, so that nearly all of the work is compiling.
const WORKLOADS: [(&str, usize, Workload); 6] = [
    ("layers of a GPT step", 12, gpt_step),
    ("parameters of an AdamW step", 200, many_parameters),
    ("unrolled steps of a recurrent net", 100, unrolled),
    ("operations in a chain", 10_000, chain),
    ("tensors in a stack, with its gradient", 100, stack),
    ("statements in a body, with its gradient", 50, long_body),
];

fn gpt_step(layers: usize) -> Result<()> {
    gpt::Training::new(gpt::Size { layers, ..gpt::TINY })?.step().map(drop)
}

fn many_parameters(count: usize) -> Result<()> {
    let params = (0..count).map(|_| Param::new(Tensor::new([1f32; 8])?));
    let loss = |params: &Vec<Param>| {
        let add = |total: Tensor, param: &Param| total + param.value().tanh()?.sum()?;
        params.iter().try_fold(Tensor::new(0f32)?, add)
    };
    AdamW::new(0.1).clip_norm(1.0).step(&mut params.collect::<Result<Vec<_>>>()?, loss).map(drop)
}

fn unrolled(steps: usize) -> Result<()> {
    let (start, weight) = (Tensor::new([[1f32; 8]; 4])?, Tensor::new([[0.1f32; 8]; 8])?);
    let run = |w: &Tensor| (0..steps).try_fold(start.clone(), |h, _| h.matmul(w)?.tanh())?.sum();
    value_and_grad(&weight, run)?.1.eval()
}

fn chain(length: usize) -> Result<()> {
    let one = Tensor::new([1f32; 8])?;
    (0..length).try_fold(one.clone(), |x, _| x + &one)?.eval()
}

fn stack(count: usize) -> Result<()> {
    let rows = (0..count).map(|_| Tensor::new([1f32; 8])).collect::<Result<Vec<_>>>()?;
    let (loss, gradients) = value_and_grad(&rows, |rows| Tensor::stack(rows, 0)?.tanh()?.sum())?;
    optask::eval(gradients.iter().chain([&loss]))
}

/// Defines an operator that has ten copies of its statements for each token in brackets.
macro_rules! repeating {
    ($name:ident, [], $($statements:tt)*) => {
        #[op_task(forward { let t[i] = x[i]; $($statements)* y[i] = t[i]; })]
        struct $name {
            #[input([N])]
            x: Tensor,
            #[output([N])]
            y: Tensor,
        }
    };
    ($name:ident, [$once:tt $($more:tt)*], $($s:tt)*) => {
        repeating!($name, [$($more)*], $($s)* $($s)* $($s)* $($s)* $($s)* $($s)* $($s)* $($s)* $($s)* $($s)*);
    };
}

macro_rules! bodies {
    ($($statements:tt)*) => {
        repeating!(Usual, [1], $($statements)*);
        repeating!(Long, [1 2], $($statements)*);
    };
}

bodies! {
    let t[i] = tanh(t[i]) + x[i];
    let m = mean(|k| t[k]);
    let t[i] = t[i] - m;
    let t[i] = t[i] * x[i];
    let t[i] = max(t[i], 0.5 * t[i]);
}

fn long_body(statements: usize) -> Result<()> {
    let apply =
        |x: &Tensor| if statements > 50 { Long::new(x).apply() } else { Usual::new(x).apply() };
    value_and_grad(&Tensor::new([1f32; 8])?, |x| apply(x)?.sum())?.1.eval()
}

/// The seconds of this process and of the C compilers that it has run, and its own peak in megabytes.
fn cost() -> String {
    let [stat, status] =
        ["stat", "status"].map(|file| fs::read_to_string(format!("/proc/self/{file}")).unwrap());
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks = Vec::from_iter(fields.skip(11).take(4).map(|field| field.parse::<f64>().unwrap()));
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    let megabytes = peak.unwrap().parse::<f64>().unwrap() / 1e3;
    let [own, compilers] = [0, 2].map(|at| (ticks[at] + ticks[at + 1]) / 100.0);
    format!("{own:7.2} s, {compilers:7.2} s in cc, {megabytes:5.0} MB")
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().filter_map(|word| word.parse::<usize>().ok()));
    if let [workload, size] = arguments[..] {
        let (name, _, run) = WORKLOADS[workload];
        Device::Cpu.scope(|| run(size))?;
        println!("{size:7} {name:40} {}", cost());
        return Ok(());
    }
    for (workload, (_, usual, _)) in WORKLOADS.into_iter().enumerate() {
        for size in [usual, 10 * usual] {
            let cache = tempfile::tempdir().unwrap();
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([workload, size].map(|number| number.to_string()));
            assert!(command.env("OPTASK_CACHE_DIR", cache.path()).status().unwrap().success());
        }
    }
    Ok(())
}
