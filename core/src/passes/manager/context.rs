//! What a running pass may see and do, and the loops that run passes.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::analysis::{Analyses, Analysis};
use super::pipeline::{FunctionPass, FunctionPipeline, ModulePass, Outcome, Pipeline, Step};
use super::{PassManager, Report, Timing};
use crate::base::{Error, Result, side_by_side};
use crate::ir::{Function, Module, Signatures, Target, verify, verify_function};

/// Given to a function pass. Nothing in it leads to the body of another function.
pub struct FunctionContext<'a> {
    manager: &'a PassManager,
    target: Target,
    signatures: &'a Signatures,
    analyses: &'a mut Analyses,
    report: &'a mut Report,
}

impl FunctionContext<'_> {
    pub fn target(&self) -> Target {
        self.target
    }

    pub fn signatures(&self) -> &Signatures {
        self.signatures
    }

    /// An analysis of the pass's function, to be asked for before the pass changes it.
    pub fn analysis<A: Analysis>(&mut self, function: &Function) -> Arc<A> {
        self.analyses.get(function)
    }

    pub fn remark(&mut self, text: impl Display) {
        self.report.log += &format!("// {text}\n");
    }

    /// Runs a pipeline from inside a pass, on the function that the pass holds.
    pub fn run(&mut self, pipeline: &FunctionPipeline, function: &mut Function) -> Result<Outcome> {
        // The calling pass may have changed the function, and has not had its turn to say so.
        self.analyses.invalidate();
        self.run_passes(pipeline, function)
    }

    fn run_passes(
        &mut self,
        pipeline: &FunctionPipeline,
        function: &mut Function,
    ) -> Result<Outcome> {
        let (name, mut outcome) = (function.name.clone(), Outcome::Unchanged);
        for pass in &pipeline.passes {
            let result = self.run_pass(pass, function, &name);
            outcome |= result.map_err(|error| {
                Error::Compile(format!("pass `{}` failed on @{name}: {error}", pass.name))
            })?;
        }
        Ok(outcome)
    }

    fn run_pass(
        &mut self,
        pass: &FunctionPass,
        function: &mut Function,
        name: &str,
    ) -> Result<Outcome> {
        let (outcome, timing) = timed(pass.name, || (pass.run)(function, self));
        self.report.record(timing);
        if outcome? == Outcome::Unchanged {
            return Ok(Outcome::Unchanged);
        }
        self.analyses.invalidate();
        if self.manager.dump {
            self.report.log += &format!("// after {}\n{function}", pass.name);
        }
        if self.manager.verify {
            verify_function(function, self.target, self.signatures)?;
        }
        if function.name != name || self.signatures.get(name) != Some(&function.signature()) {
            return Err(Error::Compile("only a module pass may change a name or signature".into()));
        }
        Ok(Outcome::Changed)
    }
}

/// Given to a module pass.
pub struct ModuleContext<'a> {
    manager: &'a PassManager,
    /// One entry for each function, or none at all.
    analyses: Vec<Analyses>,
    report: &'a mut Report,
}

impl<'a> ModuleContext<'a> {
    pub(super) fn new(manager: &'a PassManager, report: &'a mut Report) -> Self {
        Self { manager, analyses: Vec::new(), report }
    }

    pub fn remark(&mut self, text: impl Display) {
        self.report.log += &format!("// {text}\n");
    }

    /// Runs a pipeline from inside a pass, on the module that the pass holds.
    pub fn run(&mut self, pipeline: &Pipeline, module: &mut Module) -> Result<()> {
        self.analyses.clear();
        pipeline.steps.iter().try_for_each(|step| match step {
            Step::Module(pass) => self
                .run_pass(pass, module)
                .map_err(|error| Error::Compile(format!("pass `{}` failed: {error}", pass.name))),
            Step::Functions(pipeline) => self.run_on_each(pipeline, module),
        })
    }

    /// Runs a pipeline on the function called `name` alone.
    pub fn run_on_function(
        &mut self,
        pipeline: &FunctionPipeline,
        module: &mut Module,
        name: &str,
    ) -> Result<()> {
        self.analyses.clear();
        let (target, signatures) = (module.target, &module.signatures());
        let function = module.functions.iter_mut().find(|function| function.name == name);
        let function =
            function.ok_or_else(|| Error::Compile(format!("no function is named @{name}")))?;
        let analyses = &mut Analyses::default();
        FunctionContext { manager: self.manager, target, signatures, analyses, report: self.report }
            .run_passes(pipeline, function)
            .map(drop)
    }

    fn run_pass(&mut self, pass: &ModulePass, module: &mut Module) -> Result<()> {
        let (outcome, timing) = timed(pass.name, || (pass.run)(module, self));
        self.report.record(timing);
        if outcome? == Outcome::Unchanged {
            return Ok(());
        }
        self.analyses.clear();
        if self.manager.dump {
            self.report.log += &format!("// after {}\n{module}", pass.name);
        }
        if self.manager.verify { verify(module) } else { Ok(()) }
    }

    /// Every function runs to its end even if another fails, so the error is always the first one's.
    fn run_on_each(&mut self, pipeline: &FunctionPipeline, module: &mut Module) -> Result<()> {
        let (manager, target, signatures) = (self.manager, module.target, &module.signatures());
        self.analyses.resize_with(module.functions.len(), Analyses::default);
        let run = |(function, analyses): (&mut Function, &mut Analyses)| {
            let mut report = Report::default();
            let mut context =
                FunctionContext { manager, target, signatures, analyses, report: &mut report };
            (context.run_passes(pipeline, function), report)
        };
        let functions = module.functions.iter_mut().zip(&mut self.analyses);
        let runs = side_by_side(functions, manager.threads, run);
        let mut result = Ok(());
        for (outcome, report) in runs {
            self.report.append(report);
            result = result.and(outcome.map(drop));
        }
        result
    }
}

/// Runs a pass. A panic becomes an error, so that it too leaves a reproducer.
fn timed(pass: &'static str, run: impl FnOnce() -> Result<Outcome>) -> (Result<Outcome>, Timing) {
    let start = Instant::now();
    let outcome = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("the pass panicked").to_owned()))
    });
    (outcome, Timing { pass, runs: 1, time: start.elapsed() })
}
