//! One task of a native operator at particular shapes, as a back end runs it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::{Gpu, Launcher, Memory, MemoryMut, Scratch, Settings, Slots};
use crate::base::{Device, Error, Lazy, Result, Scalar, TensorType, forks, lock, lock_process};
use crate::task::binding::{OpTaskBinding, ValueId};
use crate::task::definition::{ArgumentValue, Definition};

type State = dyn Any + Send + Sync;

type Init = fn(Device) -> Result<Box<State>>;

/// The author's code for one task.
#[derive(Clone, Copy)]
pub struct Entry {
    pub run: fn(Slots<'_>) -> Result<()>,
    pub cuda: Option<&'static str>,
    pub scratch: usize,
}

/// What the expansion says about one call, beside its tensors and scalars.
#[derive(Clone)]
pub struct NativeCall {
    pub init: Option<Init>,
    pub forward: Entry,
    pub backward: Option<Entry>,
    pub settings: Settings,
}

/// An opaque step of a graph. Its operands are `inputs`, then the scalars of the dynamic arguments.
#[derive(Clone)]
pub struct NativeTask {
    pub definition: &'static Definition,
    pub call: NativeCall,
    pub entry: Entry,
    pub binding: OpTaskBinding,
    /// Of a dynamic argument, only the length counts.
    pub arguments: Vec<ArgumentValue>,
    pub inputs: Vec<(ValueId, TensorType)>,
    pub outputs: Vec<(ValueId, TensorType)>,
}

/// The memory for one run. With a launcher all of it is on the GPU, and without one on the host.
pub struct Invocation<'a> {
    pub device: Device,
    pub launcher: Option<&'a dyn Launcher>,
    pub inputs: Vec<Memory<'a>>,
    pub scalars: Vec<Scalar>,
    /// These and the scratch hold zeros.
    pub outputs: Vec<MemoryMut<'a>>,
    pub scratch: MemoryMut<'a>,
}

impl NativeTask {
    /// The operator's state on `device`, made by its init task if this is the first use there.
    pub fn state(&self, device: Device) -> Result<Option<&'static State>> {
        type Cell = Arc<Mutex<Option<&'static State>>>;
        /// Each cell, and the count of forks at its last use.
        type Cells = FxHashMap<(usize, Device), (Cell, usize)>;
        static STATES: Lazy<Mutex<Cells>> = Lazy::new(Mutex::default);
        let Some(init) = self.call.init else { return Ok(None) };
        let key = (std::ptr::from_ref(self.definition).addr(), device);
        // A lock for each state lets a slow init hold up only those who need it.
        let mut states = lock_process(&STATES);
        let (cell, since) = states.entry(key).or_default();
        // Its holder was left behind by a fork.
        if std::mem::replace(since, forks()) != forks() && cell.try_lock().is_err() {
            *cell = Cell::default();
        }
        let cell = cell.clone();
        drop(states);
        let mut state = lock(&cell);
        if state.is_none() {
            *state = Some(Box::leak(guarded("its init task", || init(device))?));
        }
        Ok(*state)
    }

    /// Runs the task. An error does not name the operator, which the caller blames.
    pub fn run<'a>(&'a self, invocation: Invocation<'a>) -> Result<()> {
        let Invocation { device, launcher, inputs, scalars, outputs, scratch } = invocation;
        let mut scalars = scalars.into_iter();
        let arguments = self.definition.arguments.iter().zip(&self.arguments);
        let arguments = arguments.map(|(argument, value)| match argument.dynamic {
            true => scalars.by_ref().take(value.len()).collect(),
            false => value.clone(),
        });
        let slots = Slots {
            device,
            gpu: launcher.map(Gpu),
            scratch: Scratch { unused: scratch, taken: 0, declared: self.entry.scratch },
            task: self,
            arguments: arguments.collect(),
            state: self.state(device)?,
            inputs,
            outputs: outputs.into_iter().map(Some).collect(),
        };
        guarded("its task", || (self.entry.run)(slots))
    }
}

/// Turns a panic in the author's code into an error. The code can write only to memory that is
/// thrown away after a failure.
fn guarded<T>(what: &str, code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<&str>()
            .copied()
            .or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::message(format!("{what} panicked: {}", text.unwrap_or("with no message"))))
    })
}
