//! Passes, pipelines of them, and the text form `func(simplify,cse),dead-functions`.

use std::fmt::{self, Display};
use std::ops::BitOrAssign;
use std::sync::Arc;

use super::{FunctionContext, ModuleContext};
use crate::base::{Error, Result};
use crate::ir::{Function, Module};

/// Whether a pass changed anything. If not, analyses stay cached and nothing is verified again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Changed,
    Unchanged,
}

impl Outcome {
    pub fn changed_if(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::Unchanged }
    }
}

impl BitOrAssign for Outcome {
    fn bitor_assign(&mut self, other: Self) {
        if other == Self::Changed {
            *self = other;
        }
    }
}

type RunOnFunction = dyn Fn(&mut Function, &mut FunctionContext) -> Result<Outcome> + Send + Sync;
type RunOnModule = dyn Fn(&mut Module, &mut ModuleContext) -> Result<Outcome> + Send + Sync;

/// A pass that sees one function.
#[derive(Clone)]
pub struct FunctionPass {
    pub(super) name: &'static str,
    pub(super) run: Arc<RunOnFunction>,
}

impl FunctionPass {
    pub fn new(
        name: &'static str,
        run: impl Fn(&mut Function, &mut FunctionContext) -> Result<Outcome> + Send + Sync + 'static,
    ) -> Self {
        Self { name, run: Arc::new(run) }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }
}

/// A pass that sees the whole module.
#[derive(Clone)]
pub struct ModulePass {
    pub(super) name: &'static str,
    pub(super) run: Arc<RunOnModule>,
}

impl ModulePass {
    pub fn new(
        name: &'static str,
        run: impl Fn(&mut Module, &mut ModuleContext) -> Result<Outcome> + Send + Sync + 'static,
    ) -> Self {
        Self { name, run: Arc::new(run) }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }
}

/// Passes to run on a function, in order.
#[derive(Clone, Default)]
pub struct FunctionPipeline {
    pub(super) passes: Vec<FunctionPass>,
}

/// Module passes and function pipelines to run on a module, in order.
#[derive(Clone, Default)]
pub struct Pipeline {
    pub(super) steps: Vec<Step>,
}

#[derive(Clone)]
pub(super) enum Step {
    Module(ModulePass),
    Functions(FunctionPipeline),
}

impl Display for FunctionPipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.passes.iter().map(|pass| pass.name).collect::<Vec<_>>().join(","))
    }
}

impl Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = |step: &Step| match step {
            Step::Module(pass) => pass.name.to_owned(),
            Step::Functions(pipeline) => format!("func({pipeline})"),
        };
        f.write_str(&self.steps.iter().map(step).collect::<Vec<_>>().join(","))
    }
}

/// The passes that the text of a pipeline can name.
#[derive(Clone, Default)]
pub struct Registry {
    pub function_passes: Vec<FunctionPass>,
    pub module_passes: Vec<ModulePass>,
}

impl Registry {
    /// Reads a pipeline such as `func(simplify,cse),dead-functions`.
    pub fn pipeline(&self, text: &str) -> Result<Pipeline> {
        self.steps(text)
            .map(|steps| Pipeline { steps })
            .map_err(|problem| self.refuse(text, &problem))
    }

    /// Reads a list of function passes such as `simplify,cse`.
    pub fn function_pipeline(&self, text: &str) -> Result<FunctionPipeline> {
        self.function_list(text).map_err(|problem| self.refuse(text, &problem))
    }

    fn steps(&self, text: &str) -> Result<Vec<Step>, String> {
        let (mut steps, mut rest) = (Vec::new(), text.trim());
        if rest.is_empty() {
            return Ok(steps);
        }
        loop {
            let (name, after) = rest.split_at(rest.find([',', '(', ')']).unwrap_or(rest.len()));
            rest = match (name.trim(), after.strip_prefix('(')) {
                ("func", Some(inside)) => {
                    let (list, after) = inside.split_once(')').ok_or("`func(` is never closed")?;
                    steps.push(Step::Functions(self.function_list(list)?));
                    after.trim_start()
                }
                (_, Some(_)) => return Err("only `func` can come before `(`".into()),
                (name, None) => {
                    let pass = self.module_passes.iter().find(|pass| pass.name == name);
                    steps.push(Step::Module(pass.ok_or_else(|| self.missing(name))?.clone()));
                    after
                }
            };
            if rest.is_empty() {
                return Ok(steps);
            }
            rest = rest.strip_prefix(',').ok_or_else(|| format!("expected `,` before `{rest}`"))?;
        }
    }

    fn function_list(&self, text: &str) -> Result<FunctionPipeline, String> {
        if text.contains('(') {
            return Err("`func(…)` holds only the names of function passes".into());
        }
        let find = |name: &str| {
            let pass = self.function_passes.iter().find(|pass| pass.name == name);
            pass.cloned().ok_or_else(|| self.missing(name))
        };
        Ok(FunctionPipeline {
            passes: text.split(',').map(str::trim).map(find).collect::<Result<_, _>>()?,
        })
    }

    /// Why `name` is not a pass that can stand where it does.
    fn missing(&self, name: &str) -> String {
        if name.is_empty() {
            "the name of a pass is missing".to_owned()
        } else if self.function_passes.iter().any(|pass| pass.name == name) {
            format!("`{name}` is a function pass; write `func({name})`")
        } else if self.module_passes.iter().any(|pass| pass.name == name) {
            format!("`{name}` is a module pass, which cannot run on a function")
        } else {
            format!("there is no pass called `{name}`")
        }
    }

    fn refuse(&self, text: &str, problem: &str) -> Error {
        let functions: Vec<_> = self.function_passes.iter().map(|pass| pass.name).collect();
        let modules: Vec<_> = self.module_passes.iter().map(|pass| pass.name).collect();
        Error::message(format!(
            "bad pipeline `{text}`: {problem}\nfunction passes, inside func(…): {}\nmodule passes: {}",
            functions.join(", "),
            modules.join(", ")
        ))
    }
}
