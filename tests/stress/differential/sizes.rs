//! Runs one program at many sizes, several of them in one class, so that what was compiled at one serves another.

use fastrand::Rng;
use optask::{Result, compilations};

use super::draw::{EXTENTS, work};
use super::expressions::pick;
use super::judge::{Verdict, judge_plainly, under_its_plans};
use super::program::{Program, Value};

/// Sizes up to this are constants, each with a program of its own.
const LARGEST_SMALL: usize = 4;

/// The [`work`] that a run may have however small the drawn one is.
const USUAL_WORK: f64 = 1e5;

/// Unoptimised, the reference interpreter takes seconds over a run with more.
const MOST_WORK: f64 = if cfg!(debug_assertions) { 1.5e5 } else { f64::INFINITY };

/// How a run went that found no fault.
#[derive(Clone, Copy, Debug)]
pub enum Run {
    First,
    /// It is like an earlier one, and compiled nothing.
    Reused,
    Recompiled,
    /// It is invalid or sensitive.
    Excused,
}

/// Gives the program at the first sizes at which it has a fault, if there are any.
pub fn judge_at_other_sizes(
    program: &Program,
    seed: u64,
    tell: impl Fn(Run),
) -> Result<Option<(Program, (Verdict, String))>> {
    under_its_plans(program, || {
        for class in classes(program, &mut Rng::with_seed(seed)) {
            for (position, program) in class.into_iter().enumerate() {
                let before = compilations().programs_on_this_thread;
                tell(match judge_plainly(&program) {
                    fault @ (Verdict::Fault(_), _) => return Ok(Some((program, fault))),
                    (Verdict::Agrees, _) if position == 0 => Run::First,
                    (Verdict::Agrees, _) if compilations().programs_on_this_thread == before => {
                        Run::Reused
                    }
                    (Verdict::Agrees, _) => Run::Recompiled,
                    _ => Run::Excused,
                });
            }
        }
        Ok(None)
    })
}

/// The program in its own class, in another, and with a small extent. One in three also has only constant extents.
fn classes(program: &Program, rng: &mut Rng) -> Vec<Vec<Program>> {
    let used = Vec::from_iter(program.values.iter().flat_map(Value::extents));
    let free = Vec::from_iter((0..4).filter(|it| program.named[*it] && used.contains(it)));
    if free.is_empty() {
        return Vec::new();
    }
    let mut other = program.clone();
    free.iter().for_each(|&extent| other.extents[extent] = pick(rng, &EXTENTS[6..]));
    while work(&other) > USUAL_WORK && free.iter().any(|&extent| other.extents[extent] > 1) {
        let extent = &mut other.extents[pick(rng, &free)];
        *extent = extent.div_ceil(2);
    }
    let small = [0, 1].map(|size| {
        let mut small = other.clone();
        small.extents[pick(rng, &free)] = size;
        small
    });
    let mut classes =
        Vec::from_iter([program, &other].into_iter().chain(&small).map(|it| alike(it, &free, rng)));
    if rng.usize(..3) == 0 && work(program) <= MOST_WORK {
        classes.push(vec![Program { named: [false; 4], ..program.clone() }]);
    }
    classes
}

/// `program` with its `free` extents at the low edge of their classes, at the high edge, and at edges between.
fn alike(program: &Program, free: &[usize], rng: &mut Rng) -> Vec<Program> {
    let (budget, mut all) = (USUAL_WORK.max(work(program)), Vec::<Program>::new());
    for turn in 0..5 {
        let (mut next, mut free) = (program.clone(), free.to_vec());
        rng.shuffle(&mut free);
        for extent in free.into_iter().filter(|&it| program.extents[it] > LARGEST_SMALL) {
            let high = program.extents[extent].next_power_of_two();
            let (low, unit) = (high / 2 + 1, pick(rng, &[1, 4, 6, 8, 16, 32, 64]));
            let edge = rng.usize(low..=high) / unit * unit + rng.usize(..3);
            next.extents[extent] = match turn {
                0 => low,
                1 => high,
                _ if (low..=high).contains(&edge.saturating_sub(1)) => edge - 1,
                _ => rng.usize(low..=high),
            };
            if work(&next) > 2.0 * budget {
                next.extents[extent] = program.extents[extent];
            }
        }
        if work(&next) <= MOST_WORK && !all.contains(&next) {
            all.push(next);
        }
    }
    rng.shuffle(&mut all);
    all
}
