//! Runs one program every way, and says where the ways part.

use std::panic::{UnwindSafe, catch_unwind};

use fastrand::Rng;
use optask::__private::middle::{Planning, with_planning};
use optask::__private::{
    Arithmetic, Kind, Oracle, Rounding, Scalar, TensorType, from_scalars, seeded_gradients,
    to_scalars,
};
use optask::{DType, Device, Error, Result, Tensor, jvp};

use super::draw::{MOST_WORK, work};
use super::expressions::pick;
use super::program::{Program, Source, kind_of};
use super::{apply, meaning};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Agrees,
    /// It reads out of range or the like, as it may when an extent is 0.
    Invalid,
    /// Rounding alone moves its results too far for any device to be blamed.
    Sensitive,
    /// It is a test for devices only.
    Skipped,
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Panic,
    Refused,
    /// It cannot be compiled or launched.
    Failed,
    /// The reference interpreter differs from the plain meaning.
    Lowering,
    /// Its gradient differs from finite differences of the meaning.
    Gradient,
    /// Its tangent is not the transpose of its gradient.
    Tangent,
    /// The device differs from the reference interpreter.
    Device,
}

type Elements = Vec<Vec<Scalar>>;

/// The verdict on `program` on the current device, and what was seen if it is a fault.
pub fn judge(program: &Program) -> (Verdict, String) {
    outcome(program, || compare_all(program))
}

/// The same by one comparison of the device, under whatever plans are in force.
pub fn judge_plainly(program: &Program) -> (Verdict, String) {
    outcome(program, || compare(program, &inputs(program)?, None, Rigour::Device))
}

/// Runs `body` under the program's random plans, if it has any.
pub fn under_its_plans<T>(program: &Program, body: impl FnOnce() -> Result<T>) -> Result<T> {
    match program.plans {
        Some(seed) => Ok(with_planning(Planning::Random(seed), body)?.0),
        None => body(),
    }
}

fn outcome(
    program: &Program,
    comparison: impl FnOnce() -> Result<(Verdict, String)> + UnwindSafe,
) -> (Verdict, String) {
    match catch_unwind(comparison) {
        Ok(Ok(outcome)) => outcome,
        // Some mistakes are refused even where an empty axis keeps them from happening.
        Ok(Err(Error::Invalid { .. })) if program.extents.contains(&0) => {
            (Verdict::Invalid, String::new())
        }
        Ok(Err(error @ Error::Invalid { .. })) => {
            (Verdict::Fault(Fault::Refused), error.to_string())
        }
        Ok(Err(error)) => (Verdict::Fault(Fault::Failed), error.to_string()),
        Err(_) => (Verdict::Fault(Fault::Panic), "it panics".to_owned()),
    }
}

/// How the elements of one input are changed, for another run of the same kernels.
#[derive(Clone, Copy, Debug)]
enum Twist {
    /// One becomes this, which must spread exactly as far as it should.
    One(f64),
    /// All are multiplied by this.
    Scaled(f64),
}

/// What a comparison checks.
#[derive(Clone, Copy, PartialEq)]
enum Rigour {
    Device,
    /// The reference interpreter too, which takes longer.
    All,
}

pub fn inputs(program: &Program) -> Result<Vec<Tensor>> {
    let inputs = program.values.iter().filter_map(|value| match value.source {
        Source::Input { seed } => Some(random(value.dtype, &program.shape(&value.axes), seed)),
        _ => None,
    });
    inputs.collect()
}

fn compare_all(program: &Program) -> Result<(Verdict, String)> {
    let inputs = inputs(program)?;
    // The runs under random plans have the plain inputs, or a NaN. The cost model's plans get the others.
    let compare = |inputs: &[Tensor], twist: Option<Twist>| {
        if twist.is_none_or(|twist| matches!(twist, Twist::One(x) if x.is_nan())) {
            let rigour = if is_large(program) { Rigour::Device } else { Rigour::All };
            under_its_plans(program, || compare(program, inputs, twist, rigour))
        } else {
            compare(program, inputs, twist, Rigour::Device)
        }
    };
    let plain = compare(&inputs, None)?;
    let has_floats = |&at: &usize| inputs[at].dtype().is_float() && inputs[at].elements() > 0;
    let floats = Vec::from_iter((0..inputs.len()).filter(has_floats));
    if plain.0 != Verdict::Agrees || floats.is_empty() {
        return Ok(plain);
    }
    let mut rng = Rng::with_seed(program.extents.iter().sum::<usize>() as u64);
    let edge = pick(&mut rng, &[f64::INFINITY, f64::NEG_INFINITY, 0.0]);
    let mut twists = vec![Twist::One(f64::NAN), Twist::One(edge)];
    // f16 has no room for these, and a product may round its operands to it.
    if program.values.iter().all(|value| value.dtype != DType::F16) {
        twists.push(Twist::Scaled(pick(&mut rng, &[1e36, 1e20, 1e-20, 1e-36])));
    }
    if is_large(program) {
        twists = vec![pick(&mut rng, &twists)];
    }
    for twist in twists {
        let (mut inputs, at) = (inputs.clone(), pick(&mut rng, &floats));
        let mut elements = to_scalars(&inputs[at])?;
        match twist {
            Twist::One(value) => {
                elements[rng.usize(..inputs[at].elements())] = Scalar::Float(value)
            }
            Twist::Scaled(by) => {
                elements.iter_mut().for_each(|x| *x = Scalar::Float(x.float() * by))
            }
        }
        inputs[at] =
            from_scalars(TensorType::new(inputs[at].dtype(), inputs[at].shape()), elements)?;
        if let (Verdict::Fault(fault), seen) = compare(&inputs, Some(twist))? {
            return Ok((Verdict::Fault(fault), format!("with {twist:?} in input {at}, {seen}")));
        }
    }
    Ok(plain)
}

/// Whether it is there for its size, which only the device has time for.
fn is_large(program: &Program) -> bool {
    work(program) > MOST_WORK
}

fn compare(
    program: &Program,
    inputs: &[Tensor],
    twist: Option<Twist>,
    rigour: Rigour,
) -> Result<(Verdict, String)> {
    let elements = inputs.iter().map(to_scalars).collect::<Result<Elements>>()?;
    // Only the meaning tells whether an empty axis is read.
    let is_interpreted = rigour == Rigour::All || twist.is_none() && program.extents.contains(&0);
    let meant = is_interpreted.then(|| meant_results(program, &elements));
    let is_on_device = Device::current()? != Device::Reference;
    match meant {
        Some(None) => return Ok((Verdict::Invalid, String::new())),
        None if !is_on_device => return Ok((Verdict::Skipped, String::new())),
        _ => {}
    }
    let (pending, weights) = both_ways(program, inputs, true)?;
    let oracle = Oracle::new(inputs, &pending)?;
    let run = |rounding| oracle.run(&elements, &mut Arithmetic { rounding, ..Default::default() });
    let expected = run(Rounding::Stores)?;
    let blame = |fault, seen| {
        let moved = difference(&run(Rounding::Everywhere)?, &expected, tolerance(program) / 8.0);
        Ok((if moved.is_some() { Verdict::Sensitive } else { Verdict::Fault(fault) }, seen))
    };

    if let Some(meant) = meant.flatten() {
        let exact = run(Rounding::Never)?;
        if let Some(seen) = difference(&exact, &meant, 1e-7) {
            return blame(Fault::Lowering, seen);
        }
        if twist.is_none() && program.differentiated {
            let (gradients, tangents) = exact[meant.len()..].split_at(inputs.len());
            if let Some(seen) = wrong_slope(program, &elements, &weights, gradients) {
                return blame(Fault::Gradient, seen);
            }
            // A result that is not finite may have any tangent.
            if meant.iter().flatten().all(|value| value.float().is_finite())
                && let Some(seen) = wrong_tangent(program, inputs, &weights, gradients, tangents)?
            {
                return blame(Fault::Tangent, seen);
            }
        }
    }
    if !is_on_device {
        return Ok((Verdict::Agrees, String::new()));
    }

    let computed = if program.fused { pending } else { both_ways(program, inputs, false)?.0 };
    optask::eval(&computed)?;
    let computed = computed.iter().map(to_scalars).collect::<Result<Elements>>()?;
    match difference(&computed, &expected, tolerance(program)) {
        Some(seen) => blame(Fault::Device, seen),
        None => Ok((Verdict::Agrees, String::new())),
    }
}

fn random(dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut rng = Rng::with_seed(seed);
    let element = |_| match kind_of(dtype) {
        Kind::Float => Scalar::Float(3.0 * rng.f64() - 1.5),
        Kind::Int => Scalar::Int(rng.i64(-3..20)),
        Kind::Bool => Scalar::Bool(rng.bool()),
    };
    from_scalars(TensorType::new(dtype, shape), (0..shape.iter().product::<usize>()).map(element))
}

fn meant_results(program: &Program, inputs: &Elements) -> Option<Elements> {
    let values = meaning::evaluate(program, inputs)?;
    Some(program.results.iter().map(|&result| values[result].clone()).collect())
}

/// The position and the tangent of each input that has one.
fn directions(program: &Program, inputs: &[Tensor]) -> Result<(Vec<usize>, Vec<Tensor>)> {
    let moves =
        |&at: &usize| inputs[at].dtype().is_float() && program.tangents >> (at % 8) & 1 == 1;
    let draw =
        |at: usize| Ok((at, random(inputs[at].dtype(), inputs[at].shape(), 6000 + at as u64)?));
    (0..inputs.len()).filter(moves).map(draw).collect()
}

/// The results, then any gradient for each input, and then any tangent for each result. Also the weight of each
/// result in the gradients.
fn both_ways(program: &Program, inputs: &[Tensor], fused: bool) -> Result<(Vec<Tensor>, Elements)> {
    if !program.differentiated {
        return Ok((apply::results(program, inputs, fused)?, Vec::new()));
    }
    let ((mut all, weights), (moving, directions)) =
        (with_gradients(program, inputs, fused)?, directions(program, inputs)?);
    if !moving.is_empty() {
        let variables = Vec::from_iter(moving.iter().map(|&at| inputs[at].clone()));
        let (_, tangents) = jvp(&variables, &directions, |variables| {
            let mut inputs = inputs.to_vec();
            moving.iter().zip(variables).for_each(|(&at, own)| inputs[at] = own.clone());
            apply::results(program, &inputs, fused)
        })?;
        all.extend(tangents);
    }
    Ok((all, weights))
}

fn with_gradients(
    program: &Program,
    inputs: &[Tensor],
    fused: bool,
) -> Result<(Vec<Tensor>, Elements)> {
    let (mut results, mut weights) = (Vec::new(), Vec::new());
    let gradients = seeded_gradients(inputs, |inputs| {
        results = apply::results(program, inputs, fused)?;
        let mut seeds = Vec::new();
        for (seed, result) in (5000..).zip(&results) {
            let weight = random(result.dtype(), result.shape(), seed)?;
            weights.push(if result.dtype().is_float() { to_scalars(&weight)? } else { Vec::new() });
            seeds.extend(result.dtype().is_float().then(|| (result.clone(), weight)));
        }
        Ok(seeds)
    })?;
    for (gradient, input) in gradients.into_iter().zip(inputs) {
        results.push(gradient.map_or_else(|| input.zeros_like(), Ok)?);
    }
    Ok((results, weights))
}

/// That of the coarsest float type in the program.
fn tolerance(program: &Program) -> f64 {
    let has = |dtype| program.values.iter().any(|value| value.dtype == dtype);
    match () {
        () if has(DType::BF16) => 3e-2,
        () if has(DType::F16) => 4e-3,
        () if has(DType::F64) && !has(DType::F32) => 1e-11,
        () => 2e-5,
    }
}

/// The first element of `expected` that `actual` misses, relative to it plus the typical one.
fn difference(actual: &[Vec<Scalar>], expected: &[Vec<Scalar>], tolerance: f64) -> Option<String> {
    actual.iter().zip(expected).enumerate().find_map(|(result, (actual, expected))| {
        let finite = expected.iter().map(|value| value.float()).filter(|value| value.is_finite());
        let typical =
            (finite.map(|value| value * value).sum::<f64>() / expected.len() as f64).sqrt();
        // Where all terms cancel, what is left is the rounding of terms near 1.
        let typical = if typical < 1e-9 { 1.0 } else { typical };
        let at = actual.iter().zip(expected).position(|pair| match pair {
            (&Scalar::Float(a), &Scalar::Float(e)) => {
                let close = e.is_finite() && (a - e).abs() <= tolerance * (e.abs() + typical);
                !(close || a == e || a.is_nan() && e.is_nan())
            }
            (a, e) => a != e,
        })?;
        Some(format!("element {at} of result {result} is {:?}, not {:?}", actual[at], expected[at]))
    })
}

fn dot(a: &[Scalar], b: &[Scalar]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a.float() * b.float()).sum()
}

/// Compares the weighted tangents with the gradients along the same directions.
fn wrong_tangent(
    program: &Program,
    inputs: &[Tensor],
    weights: &Elements,
    gradients: &[Vec<Scalar>],
    tangents: &[Vec<Scalar>],
) -> Result<Option<String>> {
    let ((moving, directions), mut expected, mut size) = (directions(program, inputs)?, 0.0, 1.0);
    for (at, direction) in moving.into_iter().zip(&directions) {
        expected += dot(&gradients[at], &to_scalars(direction)?);
        size += dot(&gradients[at], &gradients[at]).sqrt();
    }
    let claimed: f64 =
        tangents.iter().zip(weights).map(|(tangent, weight)| dot(tangent, weight)).sum();
    let agrees = !expected.is_finite() || (claimed - expected).abs() <= 1e-7 * size;
    Ok((!agrees).then(|| format!("the tangents give a slope of {claimed}, not {expected}")))
}

/// Compares each gradient with the slope of the meaning along a random direction.
fn wrong_slope(
    program: &Program,
    inputs: &Elements,
    weights: &Elements,
    gradients: &[Vec<Scalar>],
) -> Option<String> {
    const STEP: f64 = 1e-7;
    let mut rng = Rng::with_seed(1);
    let centre = meant_results(program, inputs)?;
    gradients.iter().enumerate().find_map(|(input, gradient)| {
        gradient.first().filter(|first| first.kind() == Kind::Float)?;
        let direction =
            Vec::from_iter(gradient.iter().map(|_| Scalar::Float(2.0 * rng.f64() - 1.0)));
        let slope = |step: f64| {
            let mut moved = inputs.clone();
            for (value, share) in moved[input].iter_mut().zip(&direction) {
                *value = Scalar::Float(value.float() + step * share.float());
            }
            let results = meant_results(program, &moved)?;
            let changes =
                results.iter().zip(&centre).zip(weights).flat_map(|((new, old), weights)| {
                    let elements = new.iter().zip(old).zip(weights);
                    elements
                        .map(|((new, old), weight)| (new.float() - old.float()) * weight.float())
                });
            Some(changes.sum::<f64>() / step)
        };
        let (ahead, behind, claimed) = (slope(STEP)?, slope(-STEP)?, dot(gradient, &direction));
        // At a kink, anything between the two slopes is right.
        let allowed = 1e-4 * (1.0 + dot(gradient, gradient).sqrt()) + (ahead - behind).abs();
        let measured = (ahead + behind) / 2.0;
        let agrees = !measured.is_finite() || (claimed - measured).abs() <= allowed;
        (!agrees).then(|| format!("the slope for input {input} is {claimed}, not {measured}"))
    })
}
