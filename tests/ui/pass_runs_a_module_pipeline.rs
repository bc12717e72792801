use optask::__private::passes::{FunctionPass, registry};

fn main() {
    let pipeline = registry().pipeline("dead-functions").unwrap();
    FunctionPass::new("meddle", move |function, context| context.run(&pipeline, function));
}
