//! Two operators of one name stay apart.

use std::process::{Command, Output};

use tensors::prelude::*;

fn command(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_namesake")).args(arguments).output().unwrap()
}

#[test]
fn each_computes_its_own_formula() -> Result<()> {
    let (x, alpha) = (Tensor::zeros(&[1])?, Tensor::full(&[1], 3f32)?);
    assert_eq!(downstream::Snake::new(&x, &alpha).apply()?.item::<f32>()?, 0.0);
    assert_eq!(namesake::Snake::new(&x, &alpha).apply()?.item::<f32>()?, 3.0);

    let model = namesake::Heights { alpha: Param::new(alpha)? };
    let (_, grads) =
        value_and_grad(&model, |m| namesake::Snake::new(&x, &m.alpha.value()).apply())?;
    assert_eq!(grads.get(&model.alpha).unwrap().item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn a_short_name_prefers_the_users_operator_to_a_standard_one() {
    let is_ours = |name| {
        let output = command(&["describe", name]);
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap().contains("1.702")
    };
    assert!(is_ours("Gelu") && !is_ours("optask_ops::Gelu"));
}

#[test]
fn the_short_name_is_ambiguous_and_the_crate_decides() {
    let ambiguous = command(&["describe", "Snake"]);
    assert_eq!(ambiguous.status.code(), Some(1));
    let message = String::from_utf8(ambiguous.stderr).unwrap();
    assert!(message.contains("`downstream::training::Snake`, `namesake::Snake`"), "{message}");

    for (name, formula) in
        [("downstream::Snake", "sin(alpha"), ("namesake::Snake", "alpha[d] * cos(")]
    {
        assert!(String::from_utf8(command(&["describe", name]).stdout).unwrap().contains(formula));
        assert!(command(&["check", name, "--device", "reference"]).status.success());
    }
}
