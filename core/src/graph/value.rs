//! Lazy values, and the applications that will compute them.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use smallvec::SmallVec;

use super::census::{current_call, register};
use super::residuals::Residue;
use super::spread::Mark;
use super::watch::{Watchers, any_call_runs};
use super::{Backlog, Lineage, Operation, Reported, Version};
use crate::base::{
    DType, Data, Device, NoFork, ProcessGuard, Result, Scalar, Site, TensorId, TensorType, Thread,
    lock_process,
};
use crate::capture::{self, DryRun};
use crate::index::Primitive;
use crate::ranks::job_of_several;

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
    /// Set if it is the value of a parameter, which outlives many programs and is recomputed in none.
    pub version: OnceLock<Version>,
    /// Whether the work behind it had grown too long when it was made.
    pub is_overdue: bool,
    state: Mutex<State>,
}

/// What a value holds at present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// Nothing yet: an application will compute it.
    Pending,
    Computed,
    /// A launch parameter.
    Scalar,
    /// Nothing ever: it only stands for something else.
    Absent,
    /// Nothing any more: a program failed while it was overwriting the buffer.
    Lost,
}

/// Whether a program has taken a value's buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Claim {
    #[default]
    Free,
    /// It may be overwriting it, after which nothing will lead to the value.
    Taken(Thread),
    Lost,
}

/// At least one of `data` and `source` is present, unless the value is only [awaited](Value::awaited).
#[derive(Default)]
pub(super) struct State {
    pub data: Option<Data>,
    /// The application that gives it, and which of its results it is.
    pub source: Option<(Arc<Application>, usize)>,
    /// The gradient calls from whose variables it descends.
    pub watchers: Watchers,
    /// The pending work behind it.
    pub backlog: Backlog,
    /// The parameters behind it, once it is computed.
    pub lineage: Option<Arc<Lineage>>,
    /// Where a parameter last gave it out, if it has been [succeeded](Value::renewed) since.
    pub read_at: Option<Site>,
    pub claim: Claim,
    /// How it lies across the ranks of a job.
    pub mark: Option<Arc<Mark>>,
}

impl State {
    /// Adds the work behind it to that of a reader.
    pub fn add_to(&mut self, backlog: &mut Backlog) {
        match self.data {
            None => backlog.add(&mut self.backlog),
            Some(Data::Absent) => backlog.is_stuck = true,
            Some(Data::Buffer(_) | Data::Scalar(_)) => {}
        }
    }
}

pub struct Application {
    pub operation: Arc<Operation>,
    pub operands: SmallVec<[Arc<Value>; 4]>,
    /// Launch parameters that follow the operands, and that nothing else refers to.
    pub arguments: Arguments,
    pub origin: Origin,
    results: OnceLock<SmallVec<[Weak<Value>; 4]>>,
    pub(super) has_run: AtomicBool,
    pub(super) residue: Residue,
    /// Values that [share its work](super::compute_together).
    pub(super) companions: OnceLock<Arc<[Weak<Value>]>>,
}

pub type Arguments = SmallVec<[Scalar; 8]>;

/// Tells apart values and applications that are alive at the same time.
pub(super) fn address<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Value {
    // A call would copy the state once more.
    #[inline(always)]
    fn new(ty: TensorType, device: Device, state: State) -> Arc<Self> {
        let is_overdue = state.backlog.is_overdue() && !state.watchers.any_running();
        let (id, version, state) = (TensorId::fresh(), OnceLock::new(), Mutex::new(state));
        Arc::new(Self { id, ty, device, version, is_overdue, state })
    }

    #[track_caller]
    pub fn computed(ty: TensorType, device: Device, data: Data) -> Arc<Self> {
        let value = Self::new(ty, device, State { data: Some(data), ..State::default() });
        value.report_given(std::panic::Location::caller());
        value
    }

    /// A target of the program that is about to run, which nothing else can compute.
    pub(super) fn awaited(ty: TensorType, device: Device) -> Arc<Self> {
        Self::new(ty, device, State::default())
    }

    /// A launch parameter, for an operation of this `precision`.
    pub fn scalar(value: Scalar, precision: DType, device: Device) -> Arc<Self> {
        let ty = TensorType::new(value.kind().dtype(precision), &[]);
        Self::computed(ty, device, Data::Scalar(value))
    }

    /// A launch parameter that is an integer.
    pub fn integer(value: i64, device: Device) -> Arc<Self> {
        Self::computed(TensorType::new(DType::I64, &[]), device, Data::Scalar(Scalar::Int(value)))
    }

    /// A value of type `ty` whose every element is `value`.
    pub fn filled(
        ty: TensorType,
        value: Scalar,
        device: Device,
        origin: Origin,
    ) -> Result<Arc<Self>> {
        let argument = TensorType::new(value.kind().dtype(ty.dtype.precision()), &[]);
        let operation = Operation::primitive(Primitive::Fill(ty), [&argument].into_iter())?;
        let arguments = Arguments::from_slice(&[value]);
        Ok(Application::call(operation, SmallVec::new(), arguments, device, origin).swap_remove(0))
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
            alias.fulfil(data, self.descent(origin.site));
        }
        Ok(alias)
    }

    /// The same contents under a new identity, which no gradient call sees.
    pub fn detached(self: &Arc<Self>, origin: Origin) -> Result<Arc<Self>> {
        if let Some(data) = self.contents() {
            let copy = Self::computed(self.ty.clone(), self.device, data);
            copy.mark_like(self);
            return Ok(copy);
        }
        let copy =
            Self::primitive(Primitive::Detach, [self.clone()].into_iter().collect(), origin)?;
        copy.state().watchers = Watchers::default();
        Ok(copy)
    }

    /// What a computed value holds, under a new identity that descends from nothing.
    #[track_caller]
    pub fn copy_of_computed(&self) -> Arc<Self> {
        Self::computed(self.ty.clone(), self.device, self.data().expect("it has been computed"))
    }

    /// Another value for the same version of a parameter. A gradient call takes one, to tell what its
    /// closure reads from what was read before, last at `read_at`.
    pub fn renewed(self: &Arc<Self>, read_at: Option<Site>, origin: Origin) -> Result<Arc<Self>> {
        // What a dry run pretends to have computed must be computed again after it.
        let renewed = match self.contents().filter(|data| !data.is_phantom()) {
            Some(data) => Self::computed(self.ty.clone(), self.device, data),
            None => {
                Self::primitive(Primitive::Detach, [self.clone()].into_iter().collect(), origin)?
            }
        };
        self.state().read_at = read_at;
        renewed.succeed(self, self.version.get().cloned());
        Ok(renewed)
    }

    /// Makes it what a parameter holds after `old`. The gradient calls that are running go on with it.
    pub fn succeed(&self, old: &Self, version: Option<Version>) {
        version.into_iter().for_each(|version| _ = self.version.set(version));
        self.mark_like(old);
        let mut watchers = Watchers::default();
        if any_call_runs() {
            watchers.include(&old.state().watchers);
        }
        let mut state = self.state();
        (state.watchers, state.lineage) = (watchers, None);
    }

    /// The id that says how old its contents are.
    pub fn birth(&self) -> TensorId {
        self.version.get().map_or(self.id, |version| version.id)
    }

    pub(super) fn lineage(&self) -> Option<Arc<Lineage>> {
        self.state().lineage.clone()
    }

    /// Gives a computed copy of `original` the parameters behind that.
    pub fn descend_from(&self, original: &Self, site: Site) {
        let lineage = original.descent(site);
        self.state().lineage = lineage;
    }

    /// The lineage of a copy of this computed value that is made at `site`.
    fn descent(&self, site: Site) -> Option<Arc<Lineage>> {
        let own = self.version.get().map(|version| Arc::new(Lineage::of_one(version, site)));
        own.or_else(|| self.lineage())
    }

    #[inline]
    pub(super) fn state(&self) -> ProcessGuard<'_, State> {
        lock_process(&self.state)
    }

    pub fn data(&self) -> Option<Data> {
        self.state().data.clone()
    }

    /// Its data, unless it only stands for something else.
    fn contents(&self) -> Option<Data> {
        self.data().filter(|data| !matches!(data, Data::Absent))
    }

    pub fn status(&self) -> Status {
        let state = self.state();
        match state.data {
            _ if state.claim == Claim::Lost => Status::Lost,
            None => Status::Pending,
            Some(Data::Buffer(_)) => Status::Computed,
            Some(Data::Scalar(_)) => Status::Scalar,
            Some(Data::Absent) => Status::Absent,
        }
    }

    /// The application that is to compute it, and which of its results it is.
    pub fn pending_source(&self) -> Option<(Arc<Application>, usize)> {
        let state = self.state();
        state.source.as_ref().filter(|_| state.data.is_none()).cloned()
    }

    pub fn is_watched(&self) -> bool {
        any_call_runs() && self.state().watchers.any_running()
    }

    /// Whether a gradient call is known to want a gradient through it. Another thread that only uses the
    /// parameters of a call is no part of it.
    pub fn is_differentiated(&self) -> bool {
        any_call_runs() && self.state().watchers.any_concerning_this_thread()
    }

    /// The same, in reverse mode.
    pub(super) fn awaits_backward(&self) -> bool {
        any_call_runs() && self.state().watchers.any_backward_on_this_thread()
    }

    /// Whether something else holds it or its buffer, other than `heir`.
    pub fn is_shared(self: &Arc<Self>, heir: &Self) -> bool {
        let buffer = |value: &Self| match &value.state().data {
            Some(Data::Buffer(buffer)) => Some((buffer.id(), Arc::strong_count(buffer))),
            _ => None,
        };
        let own = buffer(self);
        own.is_some_and(|(_, holders)| Arc::strong_count(self) > 1 || holders > 1)
            && own != buffer(heir)
    }

    /// Stores the computed contents, and drops the history unless a gradient call still needs it.
    pub fn fulfil(self: &Arc<Self>, data: Data, lineage: Option<Arc<Lineage>>) {
        let mut state = self.state();
        if state.lineage.is_none() && self.version.get().is_none() {
            state.lineage = lineage;
        }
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

    /// If it is a reshape whose history is kept, gives its buffer to what it was made from, which a
    /// backward would otherwise compute again.
    /// In a `dry_run`, it leaves alone what is older than that.
    pub fn share_with_original(&self, dry_run: Option<&DryRun>) {
        if !any_call_runs() {
            return;
        }
        let state = self.state();
        let (Some(data), Some((source, _))) = (&state.data, &state.source) else { return };
        let (data, lineage, mut source) = (data.clone(), state.lineage.clone(), source.clone());
        drop(state);
        while matches!(source.operation.primitive, Some(Primitive::Reshape(_)))
            && let original = source.operands[0].clone()
            && let Some((earlier, _)) = original.pending_source()
            && dry_run.is_none_or(|dry_run| original.birth() >= dry_run.since)
        {
            original.fulfil(data.clone(), lineage.clone());
            source = earlier;
        }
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
        Self::call(operation, operands, Arguments::new(), device, origin)
    }

    /// The same, where the last operands are the launch parameters in `arguments`.
    pub fn call(
        operation: Arc<Operation>,
        mut operands: SmallVec<[Arc<Value>; 4]>,
        mut arguments: Arguments,
        device: Device,
        origin: Origin,
    ) -> SmallVec<[Arc<Value>; 2]> {
        let _no_fork = NoFork::begin();
        let (mut watchers, mut backlog) = (Watchers::default(), Backlog::of(&operation, origin));
        for operand in &operands {
            let mut state = operand.state();
            watchers.include(&state.watchers);
            state.add_to(&mut backlog);
        }
        let is_watched = watchers.any_running();
        backlog.finish(is_watched.then(current_call).flatten());
        // A backward shares its forward's work only if it can name the very same operands.
        if is_watched {
            let precision = operation.formula.precision();
            operands.extend(arguments.drain(..).map(|it| Value::scalar(it, precision, device)));
        }
        let (results, has_run, residue, companions) = Default::default();
        let application = Arc::new(Self {
            operation,
            operands,
            arguments,
            origin,
            results,
            has_run,
            residue,
            companions,
        });
        register(&application, &backlog);
        let count = application.operation.results.len();
        let (mut results, mut weak) = (SmallVec::with_capacity(count), SmallVec::new());
        for result in 0..count {
            let result = application.new_result(result, device, &watchers, backlog.share());
            weak.push(Arc::downgrade(&result));
            results.push(result);
        }
        application.results.get_or_init(|| weak);
        if job_of_several().is_some() {
            application.mark_results(&results);
        }
        let Self { operation, operands, .. } = &*application;
        // A region's forward is reported as it is traced, with its body inside it.
        if capture::is_active() && (operation.region.is_none() || operation.order > 0) {
            let own = Origin { operator: operation.name, ..origin };
            Reported::enter(own, operation.order, operands.iter()).leave(results.iter());
        }
        results
    }

    fn new_result(
        self: &Arc<Self>,
        result: usize,
        device: Device,
        watchers: &Watchers,
        backlog: Backlog,
    ) -> Arc<Value> {
        let mut state = State { source: Some((self.clone(), result)), backlog, ..State::default() };
        state.watchers.include(watchers);
        Value::new(self.operation.results[result].clone(), device, state)
    }

    /// Its results, whether or not someone still holds them.
    pub(super) fn results(&self) -> &[Weak<Value>] {
        self.results.get().map_or(&[], |results| results)
    }

    /// One result, made anew if it has been dropped.
    pub fn result(self: &Arc<Self>, result: usize, device: Device) -> Arc<Value> {
        let stored = || self.residue.stored.get()?.results.iter().find(|(at, _)| *at == result);
        let live = self.results()[result].upgrade().or_else(|| Some(stored()?.1.clone()));
        live.unwrap_or_else(|| {
            let watchers = Watchers::of(&self.operands);
            self.new_result(result, device, &watchers, self.backlog(current_call()))
        })
    }
}

/// Unlinks the history in a loop, because a long chain would overflow the stack by recursion.
impl Drop for Application {
    fn drop(&mut self) {
        let orphans = &mut self.operands;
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
