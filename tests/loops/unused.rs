//! A variable that feeds only results which the loss ignores does not reach the loss.

use optask::prelude::*;
use optask::{checkpoint, repeat, scan};

use crate::support::{floats, values};

#[op_task(forward { first[n] = 2.0 * a[n]; second[n] = a[n] * b[n]; })]
struct Pair {
    #[input([N])]
    a: Tensor,
    #[input([N])]
    b: Tensor,
    #[output([N])]
    first: Tensor,
    #[output([N])]
    second: Tensor,
}

/// `function` gives a result that needs only its first argument, and one that needs both.
#[track_caller]
fn assert_unused(function: impl Fn(&Tensor, &Tensor) -> Result<(Tensor, Tensor)>) {
    let variables = [floats(&[2.0], &[1]), floats(&[3.0], &[1])];
    let ignoring = value_and_grad(&variables, |[a, b]| function(a, b)?.0.sum());
    let message = ignoring.unwrap_err().to_string();
    assert!(message.contains("the loss does not depend on variable 1;"), "{message}");
    let (_, [_, db]) = value_and_grad(&variables, |[a, b]| function(a, b)?.1.sum()).unwrap();
    assert_ne!(values(&db), [0.0]);
}

#[test]
fn an_ignored_result_of_a_loop_a_checkpoint_or_an_operator_reaches_nothing() {
    let xs = floats(&[1.0, 2.0], &[2, 1]);
    assert_unused(|a, b| scan(a.clone(), &xs, |carry, x| Ok(((&carry + x)?, (carry * b)?))));
    assert_unused(|a, b| repeat(2, (a.clone(), b.clone()), |_, (a, b)| Pair::new(&a, &b).apply()));
    assert_unused(|a, b| {
        repeat(2, (a.clone(), a.clone()), |_, carry| {
            repeat(2, carry, |_, (p, q)| Ok(((p * b.detach()?)?, (q * b)?)))
        })
    });
    assert_unused(|a, b| checkpoint(|| Ok((a.exp()?, (a * b)?))));
    assert_unused(|a, b| Pair::new(a, b).apply());
}

#[test]
fn a_carry_that_the_body_replaces_reaches_the_loss_only_with_no_trips() -> Result<()> {
    let x = floats(&[2.0], &[1]);
    let slope =
        |trips| value_and_grad(&x, |init| repeat(trips, init.clone(), |_, _| x.exp())?.sum());
    assert_eq!(values(&slope(0)?.1), [1.0]);
    assert!(slope(1).unwrap_err().to_string().contains("does not depend on variable 0"));
    Ok(())
}
