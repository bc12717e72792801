//! Searches for a call that an operator accepts, and for data on which its result means something.

use std::ops::Range;

use super::case::Contents;
use super::draw::{Dice, Draw, Outline, Plan};
use super::{Case, show_call, values, without_location};
use crate::__private::{
    Arithmetic, Oracle, Registration, Rounding, Scalar, TensorType, from_scalars, to_scalars,
};
use crate::named::{Call, Named, slot_of, tensors_of};
use crate::{DType, Error, Result, Tensor};

/// How many outlines are drawn within the plan, and how many in all.
const PATIENCE: usize = 150;
const ATTEMPTS: usize = 1500;

/// How many accepted outlines are compared, to choose the largest.
const SHORTLIST: usize = 4;

/// How many accepted outlines are filled with data before the search settles for what it has.
const MOST_FILLED: usize = 24;

/// Where floats are drawn from, until the outputs are numbers.
const FLOAT_RANGES: [Range<f64>; 4] = [-2.0..2.0, 0.25..2.0, 0.1..0.9, 1.25..3.0];

/// A call with its data, its pending results, and what they should be.
pub(super) struct Trial<'a> {
    pub case: &'a Case,
    pub call: Call,
    /// The elements of the call's tensors.
    pub inputs: Vec<Vec<Scalar>>,
    pub outputs: Named,
    /// The gradient that each output was given.
    pub seeds: Named,
    pub gradients: Named,
    pub has_backward: bool,
    /// Whether it runs a native task.
    pub is_native: bool,
    pub has_narrow_floats: bool,
    /// The outputs, then the gradients, by the reference interpreter.
    pub expected: Vec<Vec<Scalar>>,
}

/// A call of the sort that `plan` asks for. To find no plain one is an error.
pub(super) fn find<'a>(
    operator: &'static Registration,
    case: &'a Case,
    plan: &Plan,
) -> Result<Option<Trial<'a>>> {
    case.check_names(operator.definition)?;
    let dice = Dice(plan.name.bytes().map(u64::from).sum());
    let (attempts, refusal, gives_nan) = Default::default();
    let mut search = Search { operator, case, plan, dice, attempts, refusal, gives_nan };
    let (mut fallback, mut filled) = (None, 0);
    while search.attempts < ATTEMPTS && filled < MOST_FILLED {
        for outline in search.shortlist()? {
            filled += 1;
            match search.fill(&outline)? {
                Some((trial, true)) => return Ok(Some(trial)),
                Some((trial, false)) => fallback = fallback.or(Some(trial)),
                None => {}
            }
        }
    }
    if fallback.is_none() && plan.is_plain() {
        return Err(Error::message(format!(
            "{}: found no call to check; describe one with `optask::check_cases!`. The last try was {}",
            operator.unique_name(),
            search.refusal
        )));
    }
    Ok(fallback)
}

struct Search<'a, 'p> {
    operator: &'static Registration,
    case: &'a Case,
    plan: &'p Plan,
    dice: Dice,
    attempts: usize,
    /// The latest call that was no good, and why.
    refusal: String,
    /// Whether some data for the latest outline gave NaN.
    gives_nan: bool,
}

/// A vector of integers that rises evenly from 0 to `end`.
#[derive(Clone, Copy)]
struct Offsets<'a> {
    name: &'a str,
    end: usize,
}

impl Offsets<'_> {
    fn tensor(self, ty: &TensorType) -> Result<Tensor> {
        let ranges = ty.elements() - 1;
        from_scalars(
            ty.clone(),
            (0..=ranges).map(|at| Scalar::Int((at * self.end / ranges) as i64)),
        )
    }
}

/// What integers are tried below. They may be ids into any axis, so the widest range that passes is found from above.
fn limits(outline: &Outline) -> Vec<usize> {
    let types = || outline.tensors.iter().map(|(_, ty)| ty);
    let mut limits: Vec<_> = types().flat_map(|ty| ty.shape.iter().copied()).collect();
    limits.extend([1, 2, 3]);
    limits.retain(|&limit| limit > 0);
    limits.sort_unstable_by_key(|&limit| std::cmp::Reverse(limit));
    limits.dedup();
    if types().all(|ty| ty.dtype.is_float()) {
        limits.truncate(1);
    }
    limits
}

impl<'a> Search<'a, '_> {
    /// Notes why the operator refused a call. Any other error ends the search.
    fn accepted<T>(&mut self, call: &Call, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error @ (Error::Shape { .. } | Error::Invalid { .. } | Error::Message { .. })) => {
                self.refusal = format!("{}: {}", show_call(call), without_location(&error));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Some outlines that `apply` accepts, largest first.
    fn shortlist(&mut self) -> Result<Vec<Outline>> {
        let mut found = Vec::new();
        while found.len() < SHORTLIST && self.attempts < ATTEMPTS {
            self.attempts += 1;
            let Self { operator, case, plan, attempts, .. } = *self;
            let (definition, desperate) = (operator.definition, attempts > PATIENCE);
            let mut draw = Draw { definition, case, plan, dice: &mut self.dice, desperate };
            let Some(outline) = draw.outline() else { continue };
            // The limit gives way, for an operator that takes only large tensors.
            let limit = plan.work << (attempts / PATIENCE);
            let sizes = || outline.tensors.iter().map(|(_, ty)| ty.elements());
            if case.shapes.is_empty() && sizes().sum::<usize>() > limit {
                continue;
            }
            let zeros = |(name, ty): &(String, TensorType)| {
                Ok((name.clone(), Tensor::zeros(&ty.shape)?.cast(ty.dtype)?))
            };
            let tensors = outline.tensors.iter().map(zeros).collect::<Result<_>>()?;
            let call = Call { operator, tensors, arguments: outline.arguments.clone() };
            let Some(outputs) = self.accepted(&call, call.apply())? else { continue };
            let work = Oracle::new(&[], &tensors_of(&outputs))?.work();
            let mut tensors = call.tensors.iter().chain(&outputs);
            let is_empty = tensors.any(|(_, tensor)| tensor.elements() == 0);
            if is_empty == plan.is_empty() && work <= limit || !case.shapes.is_empty() {
                found.push((work, outline));
            }
            if attempts == PATIENCE && !found.is_empty() {
                break;
            }
        }
        found.sort_by_key(|(work, _)| std::cmp::Reverse(*work));
        Ok(found.into_iter().map(|(_, outline)| outline).collect())
    }

    /// Finds data for an outline, and tells whether its results are finite and within reach of its arithmetic.
    fn fill(&mut self, outline: &Outline) -> Result<Option<(Trial<'a>, bool)>> {
        self.gives_nan = false;
        let found = self.fill_with(outline, None)?;
        if found.is_some() || !self.gives_nan {
            return Ok(found);
        }
        // Random offsets leave most ranges empty, and a mean or a softmax over those is NaN.
        for (name, ty) in &outline.tensors {
            let &[count @ (2..)] = &ty.shape[..] else { continue };
            if !matches!(ty.dtype, DType::I32 | DType::I64) || self.given(name).is_some() {
                continue;
            }
            for end in limits(outline).into_iter().filter(|&end| end >= count) {
                if let found @ Some(_) = self.fill_with(outline, Some(Offsets { name, end }))? {
                    return Ok(found);
                }
            }
        }
        Ok(None)
    }

    fn fill_with(
        &mut self,
        outline: &Outline,
        offsets: Option<Offsets<'_>>,
    ) -> Result<Option<(Trial<'a>, bool)>> {
        let mut ranges = FLOAT_RANGES.iter().peekable();
        let mut limits = limits(outline).into_iter().peekable();
        while let (Some(&floats), Some(&limit)) = (ranges.peek(), limits.peek()) {
            let mut tensors = Named::new();
            for (name, ty) in &outline.tensors {
                let tensor = match offsets.filter(|it| it.name == name) {
                    Some(offsets) => offsets.tensor(ty)?,
                    None => self.tensor(name, ty, floats, limit)?,
                };
                tensors.push((name.clone(), tensor));
            }
            let call =
                Call { operator: self.operator, tensors, arguments: outline.arguments.clone() };
            let outcome = self.trial(call.clone());
            let Some((trial, oracle)) = self.accepted(&call, outcome)? else {
                limits.next();
                continue;
            };
            let outputs = || trial.expected[..trial.outputs.len()].iter().flatten();
            if !self.plan.is_empty() && outputs().any(|value| value.float().is_nan()) {
                self.refusal = format!("{}: it gives NaN", show_call(&call));
                self.gives_nan = true;
                ranges.next();
                continue;
            }
            let rounded = &mut Arithmetic { rounding: Rounding::Everywhere, ..Default::default() };
            let is_tame = oracle
                .run(&trial.inputs, rounded)
                .is_ok_and(|rounded| values::is_tame(&trial, &rounded, &trial.expected));
            let is_finite =
                self.plan.is_empty() || outputs().all(|value| value.float().is_finite());
            return Ok(Some((trial, is_tame && is_finite)));
        }
        Ok(None)
    }

    fn given(&self, name: &str) -> Option<&'a Contents> {
        self.case.contents.get(name).or(self.case.contents.get(slot_of(name)))
    }

    fn tensor(
        &mut self,
        name: &str,
        ty: &TensorType,
        floats: &Range<f64>,
        limit: usize,
    ) -> Result<Tensor> {
        let range = match self.given(name) {
            Some(Contents::Repeated(values)) => {
                let values = values.iter().cycle().take(ty.elements());
                return from_scalars(ty.clone(), values.map(|&value| Scalar::Float(value)));
            }
            Some(Contents::Uniform(range)) => range.clone(),
            None if ty.dtype.is_float() => floats.clone(),
            None if ty.dtype == DType::Bool => 0.0..2.0,
            None => 0.0..limit as f64,
        };
        uniform(ty.clone(), range, &mut self.dice)
    }

    fn trial(&mut self, call: Call) -> Result<(Trial<'a>, Oracle)> {
        let mut seeds = Named::new();
        let differentiated = call.differentiate(|name, output| {
            let seed = random_like(output, &mut self.dice)?;
            seeds.push((name.to_owned(), seed.clone()));
            Ok(Some(seed))
        });
        let has_backward = differentiated.is_ok();
        let (outputs, gradients) = differentiated.or_else(|error| {
            let outputs = call.apply()?;
            let is_excused = Oracle::new(&[], &tensors_of(&outputs))?.lacks_backward();
            if is_excused { Ok((outputs, Named::new())) } else { Err(error) }
        })?;
        let operands = tensors_of(&call.tensors);
        let inputs = operands.iter().map(to_scalars).collect::<Result<Vec<_>>>()?;
        let oracle =
            Oracle::new(&operands, &[tensors_of(&outputs), tensors_of(&gradients)].concat())?;
        let expected = oracle.run(&inputs, &mut Arithmetic::default())?;
        Ok((
            Trial {
                case: self.case,
                call,
                inputs,
                outputs,
                seeds,
                gradients,
                has_backward,
                is_native: oracle.is_native(),
                has_narrow_floats: oracle.has_narrow_floats(),
                expected,
            },
            oracle,
        ))
    }
}

fn uniform(ty: TensorType, range: Range<f64>, dice: &mut Dice) -> Result<Tensor> {
    let (count, whole) = (ty.elements(), !ty.dtype.is_float());
    let values = (0..count).map(|_| range.start + (range.end - range.start) * dice.unit());
    from_scalars(ty, values.map(|value| Scalar::Float(if whole { value.floor() } else { value })))
}

/// A gradient for `output`.
pub(super) fn random_like(output: &Tensor, dice: &mut Dice) -> Result<Tensor> {
    uniform(TensorType::new(output.dtype(), output.shape()), -1.0..1.0, dice)
}
