//! Tells captures about values and applications.

use std::sync::Arc;

use super::{Origin, Value};
use crate::base::{Data, Site, TensorId};
use crate::capture::{self, Caller, Recorder};

impl Origin {
    /// The operator, after it was differentiated `order` times.
    pub fn caller(self, order: usize) -> Caller {
        Caller { operator: format!("{}{}", self.operator, "'".repeat(order)), location: self.site }
    }
}

impl Value {
    fn show_to(&self, recorder: &mut Recorder) -> Option<TensorId> {
        let buffer = match self.state().data {
            Some(Data::Scalar(_)) => return None,
            Some(Data::Buffer(ref buffer)) => Some(buffer.id()),
            Some(Data::Absent) | None => None,
        };
        recorder.tensor(self.id, &self.ty, self.device, buffer);
        Some(self.id)
    }

    /// Reports that it has been computed.
    pub(super) fn report(&self) {
        capture::each(|recorder| _ = self.show_to(recorder));
    }

    /// Reports a value that came with its buffer, and says whose that is if nothing has yet.
    pub(super) fn report_given(&self, site: Site) {
        capture::each(|recorder| {
            self.show_to(recorder);
            if let Some(Data::Buffer(buffer)) = &self.state().data
                && let Some(record) = recorder.buffer(buffer.id())
                && record.name.is_empty()
            {
                let caller = Origin { operator: "upload", site }.caller(0);
                (record.name, record.caller) = (self.ty.to_string(), Some(caller));
            }
        });
    }
}

/// An operator that captures see as open, so that those applied meanwhile are inside it.
pub struct Reported {
    outputs: Vec<Arc<Value>>,
}

impl Reported {
    pub fn enter<'a>(
        origin: Origin,
        order: usize,
        inputs: impl Iterator<Item = &'a Arc<Value>> + Clone,
    ) -> Self {
        capture::each(|recorder| {
            let inputs = inputs.clone().filter_map(|input| input.show_to(recorder)).collect();
            recorder.enter(origin.caller(order), inputs);
        });
        Self { outputs: Vec::new() }
    }

    pub fn leave<'a>(mut self, outputs: impl Iterator<Item = &'a Arc<Value>>) {
        if capture::is_active() {
            self.outputs.extend(outputs.cloned());
        }
    }
}

/// An operator that fails is left too, with no outputs.
impl Drop for Reported {
    fn drop(&mut self) {
        capture::each(|recorder| {
            let outputs =
                self.outputs.iter().filter_map(|output| output.show_to(recorder)).collect();
            recorder.leave(outputs);
        });
    }
}
