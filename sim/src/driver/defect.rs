//! Makes the GPU misbehave on request, to test what a program does about that.

use super::Driver;
use super::status::{Code, Outcome, refuse};
use super::work::Work;

/// What `OPTASK_SIM_DEFECT` says.
pub(super) struct Defect {
    /// The start of an instruction, `cublas` or `graph-update`.
    instruction: String,
    effect: Effect,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Skip,
    Refuse,
    Fault,
    Abort,
}

impl Defect {
    pub fn parse(text: &str) -> Outcome<Self> {
        let (instruction, effect) = match text.rsplit_once(':') {
            Some((instruction, "skip")) => (instruction, Effect::Skip),
            Some((instruction, "refuse")) => (instruction, Effect::Refuse),
            Some((instruction, "fault")) => (instruction, Effect::Fault),
            Some((instruction, "abort")) => (instruction, Effect::Abort),
            _ => ("", Effect::Skip),
        };
        if instruction.is_empty() {
            let message = format!(
                "OPTASK_SIM_DEFECT is an instruction and then `:skip`, `:refuse`, `:fault` or `:abort`, not `{text}`"
            );
            return refuse(Code::INVALID_VALUE, message);
        }
        Ok(Self { instruction: instruction.to_owned(), effect })
    }

    pub fn skips(&self, what: &str) -> bool {
        self.instruction == what && self.effect == Effect::Skip
    }

    /// Takes the instruction out of `ptx`, if it is to be skipped.
    pub fn spoil(&self, ptx: &mut String) {
        while self.effect == Effect::Skip
            && let Some(start) = ptx.find(&self.instruction)
            && let Some(length) = ptx[start..].find(';')
        {
            ptx.replace_range(start..=start + length, "");
        }
    }
}

impl Driver {
    /// Whether `work` is to be done after all.
    pub(super) fn survives_defect(&mut self, work: &Work) -> Outcome<bool> {
        let Some(Defect { instruction, effect }) = &self.settings.defect else { return Ok(true) };
        let is_affected = match *work {
            Work::Kernel { function, .. } => {
                let origins = &self.functions.get(function)?.kernel.origins;
                origins.iter().any(|origin| origin.contains(instruction))
            }
            Work::Gemm(_) => instruction == "cublas",
            _ => false,
        };
        match effect {
            _ if !is_affected => Ok(true),
            Effect::Skip => Ok(false),
            Effect::Refuse => refuse(Code::INVALID_VALUE, "OPTASK_SIM_DEFECT refuses this launch"),
            Effect::Fault => {
                self.has_faulted = true;
                self.check_context().map(|()| false)
            }
            Effect::Abort => std::process::abort(),
        }
    }

    pub(super) fn check_context(&self) -> Outcome {
        match self.has_faulted {
            true => refuse(Code::ILLEGAL_ADDRESS, "OPTASK_SIM_DEFECT has made a kernel fault"),
            false => Ok(()),
        }
    }
}
