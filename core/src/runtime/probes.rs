//! Small problems on which a [feature](Feature) of a GPU is compared with the plainest plan.
//!
//! Their ends are ragged, and some are long enough to go round every stage of a pipeline.

use super::compile::{Built, build};
use super::settings::unobserved;
use crate::base::{DType, Error, Result, side_by_side};
use crate::index::Formula;
use crate::plan::{
    Feature, Features, Gpu, Guide, Kernel, Machine, Plan, Schedule, SharedAxis, schedule,
};
use DType::{BF16, F16, F32};

/// A formula, and the words of a choice that its plan takes if there is one.
struct Problem(String, &'static [&'static str]);

/// One launch of several blocks.
const ROWS: &str = "input a: f32[6, 7, 200];
    let top: f32[6, 7] |i: 6, j: 7, k: 200| max a[i, j, k];
    output y: f32[6, 7, 200] |i: 6, j: 7, k: 200| define a[i, j, k] - top[i, j];";

fn problems(feature: Feature) -> Vec<Problem> {
    let along = || product(BF16, [136, 136, 328], ["i, k", "j, k"], false);
    let across = || product(F16, [72, 56, 200], ["k, i", "k, j"], false);
    let single = |has_bias| product(F32, [40, 24, 72], ["i, k", "k, j"], has_bias);
    // Between them, keys and values have each width of swizzle, in one panel and in several.
    let deep = |words| Problem(attention(BF16, [136, 200, 128, 32]), words);
    let long = |words| Problem(attention(F16, [40, 648, 32, 48]), words);
    let wide = |words| Problem(attention(BF16, [72, 136, 48, 128]), words);
    match feature {
        Feature::AsyncCopies => vec![single(false)],
        Feature::WarpProducts => vec![along(), across()],
        Feature::GroupProducts => vec![
            along(),
            across(),
            product(BF16, [64, 64, 32], ["i, k", "k, j"], false),
            product(BF16, [64, 32, 16], ["i, k", "k, j"], false),
        ],
        Feature::WarpSweeps => vec![deep(&["held"]), long(&["reloaded"])],
        Feature::GroupSweeps => vec![
            deep(&["reloaded", "groups 2"]),
            long(&["held", "groups 1"]),
            wide(&["reloaded", "groups 1"]),
            Problem(gradients([136, 200, 32]), &["groups 2"]),
        ],
        Feature::Library => vec![single(false), across()],
        Feature::LibraryBias => {
            vec![single(true), product(BF16, [40, 24, 72], ["i, k", "j, k"], true)]
        }
        Feature::SharedLaunches | Feature::Replay => vec![Problem(ROWS.to_owned(), &[])],
    }
}

/// `orders` has the indices of each operand.
fn product(dtype: DType, [i, j, k]: [usize; 3], orders: [&str; 2], has_bias: bool) -> Problem {
    let [a, b] = orders;
    let [a_shape, b_shape] = orders.map(|order| {
        order.replace('i', &i.to_string()).replace('j', &j.to_string()).replace('k', &k.to_string())
    });
    let (input, term) = match has_bias {
        true => (format!("input bias: {dtype}[{j}];"), "+ bias[j]"),
        false => Default::default(),
    };
    let formula = format!(
        "input a: {dtype}[{a_shape}]; input b: {dtype}[{b_shape}]; {input}
         let z: f32[{i}, {j}] |i: {i}, j: {j}, k: {k}| sum a[{a}] * b[{b}];
         output y: {dtype}[{i}, {j}] |i: {i}, j: {j}| define {dtype}(z[i, j] {term});"
    );
    Problem(formula, &[])
}

fn attention(dtype: DType, [i, j, d, e]: [usize; 4]) -> String {
    format!(
        "input q: {dtype}[2, {i}, {d}]; input k: {dtype}[2, {j}, {d}]; input v: {dtype}[2, {j}, {e}];
         let s: f32[2, {i}, {j}] |h: 2, i: {i}, j: {j}, d: {d}| sum q[h, i, d] * k[h, j, d];
         let top: f32[2, {i}] |h: 2, i: {i}, j: {j}| max s[h, i, j];
         let p: f32[2, {i}, {j}] |h: 2, i: {i}, j: {j}| define exp(s[h, i, j] - top[h, i]);
         output y: f32[2, {i}, {e}] |h: 2, i: {i}, e: {e}, j: {j}| sum p[h, i, j] * v[h, j, e];"
    )
}

/// Like attention's backward: it weighs between products that are under way, under a mask, and by values of each column.
fn gradients([i, j, d]: [usize; 3]) -> String {
    let (scores, points) = (format!("f32[2, {i}, {j}]"), format!("h: 2, i: {i}, j: {j}"));
    let result = format!("f32[2, {i}, {d}] |h: 2, i: {i}, e: {d}, j: {j}|");
    format!(
        "input k: bf16[2, {i}, {d}]; input v: bf16[2, {i}, {d}]; input top: f32[2, {j}];
         input q: bf16[2, {j}, {d}]; input g: bf16[2, {j}, {d}];
         let s: {scores} |{points}, d: {d}| sum k[h, i, d] * q[h, j, d];
         let t: {scores} |{points}, d: {d}| sum v[h, i, d] * g[h, j, d];
         let p: {scores} |{points}| define if i <= j {{ exp(s[h, i, j] * 0.125 - top[h, j]) }} else {{ 0.0 }};
         let w: {scores} |{points}| define if i <= j {{ p[h, i, j] * t[h, i, j] }} else {{ 0.0 }};
         output a: {result} sum p[h, i, j] * g[h, j, e];
         output b: {result} sum w[h, i, j] * q[h, j, e];"
    )
}

impl Problem {
    /// Its statements share their first two axes.
    fn kernel(&self) -> Result<Kernel> {
        let formula: Formula = self.0.parse().map_err(Error::Internal)?;
        let first = &formula.domain(&formula.statements[0])[..2];
        Ok(Kernel {
            shared: SharedAxis::all_of(first, formula.statements.len()),
            rounds_to: Some(formula.arrays[formula.inputs[0]].dtype).filter(|&it| it != F32),
            in_place: Vec::new(),
            formula,
        })
    }

    fn wants(&self, option: &str) -> bool {
        self.1.iter().all(|word| option.contains(word))
    }

    fn schedule(&self, kernel: &Kernel, machine: Machine) -> Result<Schedule> {
        let usual = schedule(kernel, machine, &Guide::Model)?;
        let wanted = usual.plan.0.iter().zip(&usual.offers).find_map(|((name, own), offer)| {
            let mut options = [own].into_iter().chain(&offer.others);
            let option = options.find(|it| self.wants(it))?;
            Some((name.clone(), option.clone()))
        });
        match wanted.filter(|choice| !usual.plan.0.contains(choice)) {
            Some(choice) => schedule(kernel, machine, &Guide::Given(Plan(vec![choice]))),
            None => Ok(usual),
        }
    }
}

pub struct Probe {
    pub kernel: Kernel,
    /// Its code is its source.
    pub featured: Built<String>,
    machine: Machine,
}

fn with_source(schedule: &Schedule, machine: Machine) -> Result<Built<String>> {
    build(schedule, machine, |_, source| Ok(source.to_owned()))
}

impl Probe {
    /// Those in which `machine` would use `feature`, with none that comes later.
    pub fn all(feature: Feature, machine: Machine) -> Result<Vec<Self>> {
        let Machine::Cuda(gpu) = machine else { return Ok(Vec::new()) };
        // A small problem then gets the plan of one that fills the GPU.
        let machine = Machine::Cuda(Gpu { multiprocessors: 1, ..gpu }).avoiding(
            Features::ALL.iter().filter(|&it| it > feature || feature.only_sends()).collect(),
        );
        let probe = |problem: Problem| {
            let kernel = problem.kernel()?;
            let schedule = problem.schedule(&kernel, machine)?;
            let featured = with_source(&schedule, machine)?;
            debug_assert!(
                !featured.lowered.features.contains(feature)
                    || schedule.plan.0.iter().any(|(_, value)| problem.wants(value)),
                "no choice has {:?}",
                problem.1
            );
            Ok(Self { kernel, featured, machine })
        };
        let all = side_by_side(problems(feature).into_iter(), None, |it| unobserved(|| probe(it)));
        let mut all = all.into_iter().collect::<Result<Vec<_>>>()?;
        all.retain(|probe| {
            feature.only_sends() || probe.featured.lowered.features.contains(feature)
        });
        Ok(all)
    }

    /// The same problem with no feature at all.
    pub fn plain(&self) -> Result<Built<String>> {
        let machine = self.machine.avoiding(Features::ALL);
        unobserved(|| with_source(&schedule(&self.kernel, machine, &Guide::Model)?, machine))
    }
}
