//! Lazy values, and the applications that will compute them.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use smallvec::SmallVec;

use super::watch::Watchers;
use super::{Operation, Reported};
use crate::base::{Data, Device, Result, Scalar, Site, TensorId, TensorType, lock};
use crate::capture::DryRun;
use crate::index::Primitive;

/// Whom to blame when an application fails.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin {
    pub operator: &'static str,
    pub site: Site,
}

/// A tensor's identity. Its contents are fixed, though they may not have been computed yet.
pub struct Value {
    pub id: TensorId,
    pub ty: TensorType,
    pub device: Device,
    /// A copy of its data if it was made as a launch parameter, which can be read without the lock.
    pub(super) scalar: Option<Scalar>,
    state: Mutex<State>,
}

/// At least one of `data` and `source` is present.
#[derive(Default)]
pub(super) struct State {
    pub data: Option<Data>,
    /// The application that gives it, and which of its results it is.
    pub source: Option<(Arc<Application>, usize)>,
    /// The gradient calls from whose variables it descends.
    pub watchers: Watchers,
    /// Whether it outlives many programs, as a parameter does, and so is never recomputed in one.
    pub lasting: bool,
}

pub struct Application {
    pub operation: Arc<Operation>,
    pub operands: SmallVec<[Arc<Value>; 4]>,
    pub origin: Origin,
    results: OnceLock<SmallVec<[Weak<Value>; 4]>>,
}

impl Value {
    fn new(ty: TensorType, device: Device, state: State) -> Arc<Self> {
        let scalar = if let Some(Data::Scalar(scalar)) = state.data { Some(scalar) } else { None };
        Arc::new(Self { id: TensorId::fresh(), ty, device, scalar, state: Mutex::new(state) })
    }

    #[track_caller]
    pub fn computed(ty: TensorType, device: Device, data: Data) -> Arc<Self> {
        let value = Self::new(ty, device, State { data: Some(data), ..State::default() });
        value.report_given(std::panic::Location::caller());
        value
    }

    /// A launch parameter.
    pub fn scalar(value: Scalar, device: Device) -> Arc<Self> {
        Self::computed(TensorType::new(value.kind().dtype(), &[]), device, Data::Scalar(value))
    }

    /// A value of type `ty` whose every element is `value`.
    pub fn filled(
        ty: TensorType,
        value: Scalar,
        device: Device,
        origin: Origin,
    ) -> Result<Arc<Self>> {
        Self::primitive(
            Primitive::Fill(ty),
            [Self::scalar(value, device)].into_iter().collect(),
            origin,
        )
    }

    /// The result of a primitive that has no operands.
    pub fn made(primitive: Primitive, device: Device, origin: Origin) -> Result<Arc<Self>> {
        let operation = Operation::primitive(primitive, [].into_iter())?;
        Ok(Application::apply(operation, SmallVec::new(), device, origin).swap_remove(0))
    }

    pub fn zeros(ty: TensorType, device: Device, origin: Origin) -> Result<Arc<Self>> {
        Self::made(Primitive::Zeros(ty), device, origin)
    }

    pub fn primitive(
        primitive: Primitive,
        operands: SmallVec<[Arc<Self>; 4]>,
        origin: Origin,
    ) -> Result<Arc<Self>> {
        let operation =
            Operation::primitive(primitive, operands.iter().map(|operand| &operand.ty))?;
        let device = operands[0].device;
        Ok(Application::apply(operation, operands, device, origin).swap_remove(0))
    }

    /// The same contents under a new identity, through which gradients flow to this value.
    pub fn alias(self: &Arc<Self>, origin: Origin) -> Result<Arc<Self>> {
        let alias = Self::primitive(
            Primitive::Cast(self.ty.dtype),
            [self.clone()].into_iter().collect(),
            origin,
        )?;
        if let Some(data) = self.contents() {
            alias.fulfil(data);
        }
        Ok(alias)
    }

    /// The same contents under a new identity, which no gradient call sees.
    pub fn detached(self: &Arc<Self>, origin: Origin) -> Result<Arc<Self>> {
        if let Some(data) = self.contents() {
            return Ok(Self::computed(self.ty.clone(), self.device, data));
        }
        let copy =
            Self::primitive(Primitive::Detach, [self.clone()].into_iter().collect(), origin)?;
        copy.state().watchers = Watchers::default();
        Ok(copy)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn data(&self) -> Option<Data> {
        self.state().data.clone()
    }

    /// Its data, unless it only stands for something else.
    fn contents(&self) -> Option<Data> {
        self.data().filter(|data| !matches!(data, Data::Absent))
    }

    pub(super) fn is_scalar(&self) -> bool {
        matches!(self.state().data, Some(Data::Scalar(_)))
    }

    /// The application that is to compute it, and which of its results it is.
    pub(super) fn pending_source(&self) -> Option<(Arc<Application>, usize)> {
        let state = self.state();
        state.source.clone().filter(|_| state.data.is_none())
    }

    pub fn is_pending(&self) -> bool {
        self.state().data.is_none()
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.state().data, Some(Data::Buffer(_)))
    }

    /// Whether it only stands for something else.
    pub fn is_absent(&self) -> bool {
        matches!(self.state().data, Some(Data::Absent))
    }

    pub fn is_watched(&self) -> bool {
        self.state().watchers.any_running()
    }

    pub fn make_lasting(&self) {
        self.state().lasting = true;
    }

    /// Stores the computed contents, and drops the history unless a gradient call still needs it.
    pub fn fulfil(self: &Arc<Self>, data: Data) {
        let mut state = self.state();
        // Another thread may have been first, and someone may be reading its copy.
        let unused = match state.data.as_ref().is_none_or(Data::is_phantom) {
            true => state.data.replace(data),
            false => Some(data),
        };
        let history = if state.watchers.remember(self) { None } else { state.source.take() };
        // A buffer that is freed takes the lock of a capture, whose holder may wait for this value.
        drop(state);
        drop((history, unused));
        self.report();
    }

    /// Makes it seem computed until `dry_run` ends. It keeps its history, to be computed for real.
    pub fn pretend(self: &Arc<Self>, phantom: Data, dry_run: &DryRun) {
        self.state().data.get_or_insert_with(|| phantom.clone());
        self.report();
        let value = Arc::downgrade(self);
        dry_run.at_end(move || {
            let phantom =
                value.upgrade().map(|value| value.state().data.take_if(|data| data.is_phantom()));
            drop(phantom);
        });
    }
}

impl Application {
    /// Records an application, and returns its results.
    pub fn apply(
        operation: Arc<Operation>,
        operands: SmallVec<[Arc<Value>; 4]>,
        device: Device,
        origin: Origin,
    ) -> SmallVec<[Arc<Value>; 2]> {
        let application = Arc::new(Self { operation, operands, origin, results: OnceLock::new() });
        let watchers = application.watchers();
        let count = application.operation.results.len();
        let results: SmallVec<_> = (0..count)
            .map(|result| application.new_result(result, device, watchers.clone()))
            .collect();
        application.results.get_or_init(|| results.iter().map(Arc::downgrade).collect());
        let Self { operation, operands, .. } = &*application;
        // A region's forward is reported as it is traced, with its body inside it.
        if operation.region.is_none() || operation.order > 0 {
            let own = Origin { operator: operation.name, ..origin };
            Reported::enter(own, operation.order, operands.iter()).leave(results.iter());
        }
        results
    }

    fn watchers(&self) -> Watchers {
        let mut watchers = Watchers::default();
        let tensors = self.operands.iter().filter(|operand| operand.scalar.is_none());
        tensors.for_each(|operand| watchers.include(&operand.state().watchers));
        watchers
    }

    fn new_result(
        self: &Arc<Self>,
        result: usize,
        device: Device,
        watchers: Watchers,
    ) -> Arc<Value> {
        let state = State { source: Some((self.clone(), result)), watchers, ..State::default() };
        Value::new(self.operation.results[result].clone(), device, state)
    }

    /// The results that someone still holds, each with its position.
    pub fn live_results(&self) -> impl Iterator<Item = (usize, Arc<Value>)> {
        let results = self.results.get().into_iter().flatten().enumerate();
        results.filter_map(|(position, result)| Some((position, result.upgrade()?)))
    }

    /// One result, made anew if it has been dropped.
    pub fn result(self: &Arc<Self>, result: usize, device: Device) -> Arc<Value> {
        let live = self.results.get().and_then(|results| results[result].upgrade());
        live.unwrap_or_else(|| self.new_result(result, device, self.watchers()))
    }
}

/// Unlinks the history in a loop, because a long chain would overflow the stack by recursion.
impl Drop for Application {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.operands);
        while let Some(operand) = orphans.pop() {
            let source =
                Arc::into_inner(operand).and_then(|value| value.state.into_inner().ok()?.source);
            if let Some(mut application) =
                source.and_then(|(application, _)| Arc::into_inner(application))
            {
                orphans.append(&mut application.operands);
            }
        }
    }
}
