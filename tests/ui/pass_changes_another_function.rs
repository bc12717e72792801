use optask::__private::ir::Module;
use optask::__private::passes::{FunctionPass, Outcome};

fn through_the_context() -> FunctionPass {
    FunctionPass::new("meddle", |_, context| {
        context.signatures().get_mut("other").unwrap().params.clear();
        Ok(Outcome::Changed)
    })
}

fn through_a_captured_module(mut module: Module) -> FunctionPass {
    FunctionPass::new("meddle", move |_, _| {
        module.functions[0].body.clear();
        Ok(Outcome::Changed)
    })
}

fn main() {}
