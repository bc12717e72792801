//! A function of tensors that is traced once for each set of shapes, and from then on applied as one operation.

use std::sync::{Arc, Mutex};

use super::apply::{common_device, origin};
use super::catch_up::after_applying;
use super::{Tensor, ambient, random};
use crate::base::{Data, Device, Recent, Result, TensorId, TensorType, lock_process};
use crate::capture;
use crate::graph::{Application, Operation, Step, Trace, Value, ValueId, current_call};
use crate::ranks::job_of_several;

/// Spares the host the work of applying a function's operators anew in each call, which is most of the time of a small
/// model's forward. The programs and their results are the same.
///
/// ```
/// # use optask_core::{Replay, Tensor};
/// let replay = Replay::default();
/// for value in [1f32, 2.0] {
///     let squares = replay.call(&[Tensor::new([value])?], |x| Ok(vec![(&x[0] * &x[0])?]))?;
///     assert_eq!(squares[0].item::<f32>()?, value * value);
/// }
/// # Ok::<(), optask_core::Error>(())
/// ```
#[derive(Default)]
pub struct Replay(Mutex<Traces>);

/// By the types of the inputs. They weigh as much as they have steps, and one that cannot be replayed is `None`.
type Traces = Recent<(Device, Vec<TensorType>), Option<Arc<Traced>>, 256, { 1 << 17 }>;

struct Traced {
    operation: Arc<Operation>,
    /// The operands that follow the inputs.
    captured: Vec<Arc<Value>>,
}

impl Replay {
    /// What `function` gives for `inputs`. It must be the same function in each call, and all that may change must
    /// be among the inputs, the values of parameters too. Any other tensor or number is kept as it first was.
    ///
    /// It is traced on tensors that have no contents. If it then fails, as by reading one, or if it draws random numbers, updates
    /// an input, or uses a `Param` or a `State`, it is called on the inputs each time. So it is in a gradient call, a capture or `mixed_precision`.
    #[track_caller]
    pub fn call(
        &self,
        inputs: &[Tensor],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let (origin, device) = (origin("Replay"), Device::current()?);
        let is_plain = |input: &Tensor| input.device() == device && !input.0.is_watched();
        if !inputs.iter().all(is_plain) || is_special() {
            return function(inputs);
        }
        let key = (device, Vec::from_iter(inputs.iter().map(|input| input.0.ty.clone())));
        let known = lock_process(&self.0).get(&key);
        let traced = known.unwrap_or_else(|| {
            let traced = Traced::of(device, &key.1, &function).map(Arc::new);
            let region = traced.as_ref().and_then(|it| it.operation.region.as_ref());
            let steps = region.map_or(0, |region| region.body.steps.len());
            lock_process(&self.0).insert(key, traced.clone(), steps);
            traced
        });
        let Some(traced) = traced else { return function(inputs) };
        let operands =
            inputs.iter().map(|input| &input.0).chain(&traced.captured).cloned().collect();
        let results = Application::apply(traced.operation.clone(), operands, device, origin);
        results.first().into_iter().for_each(after_applying);
        Ok(results.into_iter().map(Tensor).collect())
    }
}

/// Has a function that is being traced called each time instead, and tells whether there is one.
pub(super) fn spoil_trace() -> bool {
    ambient::with(|ambient| ambient.is_repeatable.as_mut().map(|it| *it = false).is_some())
}

/// Whether applying an operator means more at present than a trace could repeat.
fn is_special() -> bool {
    let is_set = ambient::with(|it| {
        it.is_repeatable.is_some()
            || it.precision.is_some()
            || it.split.is_some()
            || !it.indices.is_empty()
    });
    is_set || current_call().is_some() || capture::is_active() || job_of_several().is_some()
}

impl Traced {
    fn of(
        device: Device,
        types: &[TensorType],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Option<Self> {
        /// Longer work is better cut into pieces, which share their programs.
        const MOST_STEPS: usize = 1 << 13;
        let unknown = |ty: &TensorType| Value::computed(ty.clone(), device, Data::Absent);
        let (leaves, since) = (Vec::from_iter(types.iter().map(unknown)), TensorId::fresh());
        let inputs = Vec::from_iter(leaves.iter().cloned().map(Tensor));
        let trace = || {
            let outputs = random::unless_it_draws(|| function(&inputs))?.ok();
            outputs.filter(|_| ambient::with(|ambient| ambient.is_repeatable) == Some(true))
        };
        let outputs = ambient::scoped(|ambient| &mut ambient.is_repeatable, Some(true), trace)?;
        common_device(outputs.iter(), origin("Replay")).ok().filter(|&own| own == device)?;
        let outputs = Vec::from_iter(outputs.into_iter().map(|output| output.0));
        let Trace { body, mut leaves, .. } =
            Trace::of_all(&leaves, &[], &outputs, since, &Default::default());
        let captured = leaves.split_off(types.len());
        let lasts = captured.iter().all(|it| it.version.get().is_none() && !it.is_watched());
        // Only an update that the program sees among its own steps can take its base's buffer.
        let updates =
            |it: &Step| it.operation.is_update() && matches!(it.operands[0], ValueId::Leaf(_));
        (lasts
            && !body.steps.iter().any(updates)
            && !outputs.is_empty()
            && body.steps.len() <= MOST_STEPS)
            .then(|| Self { operation: Operation::inlined("Replay", body), captured })
    }
}
