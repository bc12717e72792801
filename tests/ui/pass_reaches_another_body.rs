use optask::__private::passes::{FunctionPass, Outcome};

fn main() {
    FunctionPass::new("meddle", |_, context| {
        context.signatures()["other"].body.clear();
        Ok(Outcome::Changed)
    });
}
