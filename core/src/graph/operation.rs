//! An operator at particular shapes, types and static arguments.
//!
//! Making one checks the call and lowers the body. That happens once: afterwards an application
//! costs a look-up, and an operation's id stands for all that shapes its code.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::divisor::Divisor;
use super::linearized::Linearized;
use super::recipe::{Change, Instance, constants};
use super::spread::Followed;
use super::{Looped, Origin, Parallel, Region};
use crate::base::{Error, Lazy, Result, Shape, Site, TensorType, lock_process};
use crate::capture::unrecorded;
use crate::index::{
    ArrayId, Form, Formula, GradientRequest, Operand, Primitive, TangentRequest, differentiate,
};
use crate::task::binding::{Bindings, ValueId};
use crate::task::definition::{ArgumentValue, Definition, Role};
use crate::task::native::{NativeTask, Settings};
use crate::task::resolve::{Resolved, resolve};

/// The cache is emptied when it reaches this many operations. Those in use live on.
const CAPACITY: usize = 1 << 12;

pub struct Operation {
    pub(super) id: u64,
    pub name: &'static str,
    /// How many times the operator was differentiated to give this.
    pub order: usize,
    pub formula: Formula,
    pub instance: Instance,
    pub results: Vec<TensorType>,
    /// For each operand, whether it gets a gradient.
    pub trainable_operands: Vec<bool>,
    /// For each result, whether it passes one.
    pub trainable_results: Vec<bool>,
    /// The checked call, if this is an operator's forward.
    pub call: Option<Resolved>,
    /// What that call binds to its forward and backward tasks.
    pub bindings: Option<Bindings>,
    /// Whether one of its results is a list in one tensor, of which the user gets only the members.
    pub(super) gives_list: bool,
    /// The hand-written task that computes the results, in place of the formula's statements.
    pub native: Option<NativeTask>,
    /// The loop or checkpoint that does so.
    pub region: Option<Region>,
    /// The parts that are applied in its place, if its formula needs a loop.
    pub looped: Option<Looped>,
    pub primitive: Option<Primitive>,
    /// How it spreads its operands over the ranks, or brings them together.
    pub parallel: Option<Parallel>,
    /// Whether its last operand is a random key.
    pub(super) draws: bool,
    pub(super) divisor: OnceLock<Option<Divisor>>,
    pub(super) followed: Mutex<Vec<Followed>>,
    /// For each result, the operands that its gradient reaches.
    pub(super) reaches: OnceLock<Vec<Vec<bool>>>,
    backwards: Mutex<FxHashMap<GradientRequest, Arc<Derived>>>,
    pub(super) linearizations: Mutex<FxHashMap<TangentRequest, Option<Arc<Linearized>>>>,
}

/// A backward, and where each of its operands comes from.
pub struct Derived {
    pub operation: Arc<Operation>,
    pub operands: Vec<Operand>,
    /// The forward's temporaries that it would rather not compute again.
    pub(super) worth_keeping: OnceLock<Vec<ArrayId>>,
}

impl Derived {
    pub(super) fn new(operation: Arc<Operation>, operands: Vec<Operand>) -> Self {
        Self { operation, operands, worth_keeping: OnceLock::new() }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// An operator by its address, and the words of its call.
    Operator(usize, SmallVec<[u64; 32]>),
    /// Also has the shapes that the operator computed, and its arguments of the author's own types.
    Native(usize, SmallVec<[u64; 32]>, Vec<Vec<Shape>>, Settings),
    Primitive(Primitive, SmallVec<[TensorType; 1]>),
    /// With its name and order.
    Region(&'static str, usize, Region),
    Traced(&'static str, Region),
    /// With its order, and the types of its operands.
    Parallel(Parallel, usize, SmallVec<[TensorType; 1]>),
    /// An operation by its id, with some temporaries as results or, if they are given, as operands.
    Residuals(u64, Vec<ArrayId>, bool),
}

impl Operation {
    pub(super) fn new(
        name: &'static str,
        order: usize,
        formula: Formula,
        instance: Instance,
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let floats = |arrays: &[_]| {
            arrays.iter().map(|&array| formula.type_of(array).dtype.is_float()).collect()
        };
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            name,
            order,
            results: formula.outputs.iter().map(|&array| formula.type_of(array)).collect(),
            trainable_operands: floats(&formula.inputs),
            trainable_results: floats(&formula.outputs),
            formula,
            instance,
            call: None,
            bindings: None,
            gives_list: false,
            native: None,
            region: None,
            looped: None,
            primitive: None,
            parallel: None,
            draws: false,
            divisor: OnceLock::new(),
            followed: Mutex::default(),
            reaches: OnceLock::new(),
            backwards: Mutex::default(),
            linearizations: Mutex::default(),
        }
    }

    /// An operation whose `formula` is what `change` makes of this one's.
    pub(super) fn changed(&self, formula: Formula, change: Change) -> Self {
        Self::new(self.name, self.order, formula, self.instance.changed(change, None))
    }

    pub(super) fn with_task(self, task: NativeTask) -> Self {
        Self { native: Some(task), ..self }
    }

    /// Makes this the forward of `call`. Only what the backward binding names can have a gradient.
    pub(super) fn bound(mut self, of: &Definition, call: Resolved, bindings: Bindings) -> Self {
        self.draws = of.tensors.iter().any(|slot| slot.role == Role::Random);
        for (operand, trainable) in self.trainable_operands.iter_mut().enumerate() {
            *trainable &= bindings.backward.binds(ValueId::OperandGradient(operand));
        }
        for (result, trainable) in self.trainable_results.iter_mut().enumerate() {
            *trainable &= bindings.backward.binds(ValueId::ResultGradient(result));
        }
        Self { call: Some(call), bindings: Some(bindings), ..self }
    }

    pub(super) fn cached(key: Key, make: impl FnOnce() -> Result<Self>) -> Result<Arc<Self>> {
        static CACHE: Lazy<Mutex<FxHashMap<Key, Arc<Operation>>>> = Lazy::new(Mutex::default);
        if let Some(operation) = lock_process(&CACHE).get(&key) {
            return Ok(operation.clone());
        }
        let operation = Arc::new(make()?);
        let mut cache = lock_process(&CACHE);
        if cache.len() >= CAPACITY {
            cache.clear();
        }
        Ok(cache.entry(key).or_insert(operation).clone())
    }

    pub fn primitive<'a>(
        primitive: Primitive,
        inputs: impl Iterator<Item = &'a TensorType> + Clone,
    ) -> Result<Arc<Self>> {
        Self::cached(Key::Primitive(primitive.clone(), inputs.clone().cloned().collect()), || {
            let instance =
                Instance::of_primitive(primitive.clone(), &Vec::from_iter(inputs.cloned()));
            let mut operation = Self::new(primitive.name(), 0, instance.formula(), instance);
            if primitive == Primitive::Detach {
                operation.trainable_operands[0] = false;
            }
            Ok(Self { primitive: Some(primitive), ..operation })
        })
    }

    /// The forward of `definition`. `tensors` has the tensors given to each of its slots.
    pub fn forward<T>(
        definition: &'static Definition,
        tensors: &[&[T]],
        type_of: impl Fn(&T) -> &TensorType,
        arguments: &[ArgumentValue],
        site: Site,
    ) -> Result<Arc<Self>> {
        let words = call_words(definition, tensors, &type_of, arguments);
        Self::cached(Key::Operator(std::ptr::from_ref(definition).addr(), words), || {
            let types: Vec<Vec<_>> =
                tensors.iter().map(|slot| slot.iter().map(&type_of).cloned().collect()).collect();
            let call = resolve(definition, &types, arguments, site)?;
            let slots = definition.tensors.iter().enumerate();
            let counts = slots.map(|(at, slot)| usize::from(call.joined(at, slot).is_some()));
            let bindings = Bindings::of_call(definition, counts)?;
            let (form, sizes) = Form::of(definition, &call, arguments);
            let (exprs, extents) = constants(&sizes);
            let formula = form.lower(exprs, &extents, site)?;
            let instance = Instance::of_operator(form, sizes, &formula);
            let gives_list =
                definition.tensors.iter().any(|slot| slot.is_list() && !slot.is_operand());
            let operation =
                Self::new(definition.name, 0, formula, instance).bound(definition, call, bindings);
            Self { gives_list, ..operation }
                .with_loop()
                .map_err(|why| Error::invalid_at(definition.name, why, site))
        })
    }

    /// Whether its formula only declares its operands and results, so that nothing fuses with it.
    pub fn is_opaque(&self) -> bool {
        self.native.is_some() || self.region.is_some() || self.collective().is_some()
    }

    /// Whether it replaces a window of its first operand.
    pub fn is_update(&self) -> bool {
        matches!(self.primitive, Some(Primitive::DynamicUpdate { .. }))
    }

    /// Whether it only repeats its operand, or one number, over a larger shape.
    pub(super) fn only_spreads(&self) -> bool {
        use Primitive::{Broadcast, Fill, Ones, Zeros};
        matches!(self.primitive, Some(Broadcast(_) | Fill(_) | Ones(_) | Zeros(_)))
    }

    /// Whether it passes `test`, or has a body in which some operation does.
    pub(super) fn is_or_runs(&self, test: &impl Fn(&Self) -> bool) -> bool {
        let mut body = self.region.iter().flat_map(|region| &region.body.steps);
        test(self) || body.any(|step| step.operation.is_or_runs(test))
    }

    /// The operator's name, with a prime for each time it was differentiated.
    pub fn label(&self) -> String {
        format!("{}{}", self.name, "'".repeat(self.order))
    }

    /// The backward of the application that `origin` made.
    pub fn backward(&self, request: &GradientRequest, origin: Origin) -> Result<Arc<Derived>> {
        if let Some(derived) = lock_process(&self.backwards).get(request) {
            return Ok(derived.clone());
        }
        let derived = match (&self.native, &self.region) {
            (Some(task), _) => self
                .native_backward(task, request)
                .map_err(|why| Error::invalid_at(self.name, why, origin.site))?,
            (_, Some(region)) => unrecorded(|| region.backward(self, request, origin))?,
            (None, None) => match &self.parallel {
                Some(parallel) => self.parallel_backward(parallel, request)?,
                None => self.derive(request),
            },
        };
        let mut backwards = lock_process(&self.backwards);
        Ok(backwards.entry(request.clone()).or_insert(Arc::new(derived)).clone())
    }

    fn derive(&self, request: &GradientRequest) -> Derived {
        let backward = differentiate(&self.formula, &self.trainable_results, request);
        let change = Change::Backward {
            trainable: self.trainable_results.clone(),
            request: request.clone(),
            operands: backward.operands.clone(),
        };
        let operation = self.derivative(backward.formula, change, &backward.operands);
        let operation = Arc::new(Self { order: self.order + 1, ..operation });
        Derived::new(operation, backward.operands)
    }

    /// What gets no gradient from this operation gets none from its derivatives.
    pub(super) fn derivative(
        &self,
        formula: Formula,
        change: Change,
        operands: &[Operand],
    ) -> Self {
        let mut operation = self.changed(formula, change);
        for (trainable, operand) in operation.trainable_operands.iter_mut().zip(operands) {
            if let Operand::Input(position) = *operand {
                *trainable = self.trainable_operands[position];
            }
        }
        operation
    }
}

/// The shapes, types and static arguments of a call.
pub fn call_words<T>(
    definition: &Definition,
    tensors: &[&[T]],
    type_of: impl Fn(&T) -> &TensorType,
    arguments: &[ArgumentValue],
) -> SmallVec<[u64; 32]> {
    let mut words = SmallVec::new();
    for slot in tensors {
        words.push(slot.len() as u64);
        for ty in slot.iter().map(&type_of) {
            words.push((ty.shape.len() as u64) << 8 | ty.dtype as u64);
            ty.shape.iter().for_each(|&extent| words.push(extent as u64));
        }
    }
    for (argument, values) in definition.arguments.iter().zip(arguments) {
        words.push(values.len() as u64);
        if !argument.dynamic {
            words.extend(values.iter().map(|value| value.int() as u64));
        }
    }
    words
}

impl PartialEq for Operation {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Operation {}

impl Hash for Operation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
