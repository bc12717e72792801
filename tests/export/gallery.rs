//! The gallery's operators, each exported at one size and called at others.

use optask::__private::export::{Interface, TypedCall};
use optask::__private::{
    ElementRule, Kind, Registration, Scalar, TensorType, operators, sample_shape,
};
use optask::DType;

use crate::sweep::{Sweep, show};

/// A call with small extents that the operator accepts.
fn typical_call(operator: &'static Registration) -> TypedCall {
    let (definition, mut rng) = (operator.definition, fastrand::Rng::with_seed(3));
    let mut draw = |attempt| {
        let extents = Vec::from_iter(definition.extents.iter().map(|_| {
            [8, 8, 16, 32, 2, 64][rng.usize(..if attempt > 300 { 6 } else { 4 })]
                + usize::from((101..=300).contains(&attempt) && rng.bool())
        }));
        let integers =
            definition.arguments.iter().map(|it| (it.kind == Kind::Int).then(|| rng.i64(2..=4)));
        let values = Vec::from_iter(integers.map(|it| it.map(Scalar::Int).into_iter().collect()));
        let inputs = definition.tensors.iter().filter(|slot| slot.is_operand()).map(|slot| {
            let dtype = match slot.element {
                ElementRule::Fixed(dtype) => dtype,
                ElementRule::Int => DType::I64,
                _ => DType::F32,
            };
            Some((
                slot.name.to_owned(),
                TensorType::new(dtype, &sample_shape(definition, slot, (&extents, &[8]), &values)?),
            ))
        });
        let arguments = definition.arguments.iter().zip(&values);
        let arguments = arguments
            .filter_map(|(it, value)| Some((it.name.to_owned(), value.first()?.int().to_string())));
        let call = TypedCall {
            operator,
            inputs: inputs.collect::<Option<_>>()?,
            arguments: arguments.collect(),
        };
        Interface::of(call.clone(), &[]).is_ok().then_some(call)
    };
    (0..900).find_map(&mut draw).unwrap_or_else(|| panic!("{} takes no call", definition.name))
}

fn check(is_chosen: impl Fn(&str) -> bool, options: &str) {
    let all = operators().iter().filter(|it| it.definition.module.starts_with("optask_gallery"));
    let mut outcomes = Vec::new();
    for operator in all.filter(|it| is_chosen(it.definition.name)) {
        let (line, start) = (show(&typical_call(operator), false), std::time::Instant::now());
        let outcome = Sweep::of(&line, options).and_then(|sweep| {
            print!("{}", sweep.library.notes);
            sweep.check_all().and_then(|count| {
                if count >= 3 { Ok(count) } else { Err(format!("only {count} calls have values")) }
            })
        });
        println!(
            "{line}: {} in {:.1?}",
            outcome.as_ref().map_or_else(|why| format!("FAILED\n{why}\n"), usize::to_string),
            start.elapsed()
        );
        outcomes.push(outcome);
    }
    assert!(!outcomes.is_empty() && outcomes.iter().all(Result::is_ok));
}

#[test]
fn a_ragged_product_is_right_at_other_sizes() {
    check(|name| name == "CsrProduct", "");
}

#[test]
fn extents_that_a_requirement_ties_stay_free() {
    check(|name| name == "CtcFrame", "");
}

#[test]
fn an_extent_that_divides_another_is_not_tied_to_it() -> Result<(), String> {
    let line = "GptqByGroup x=f32[16,64] packed=i32[8,32] zeros=i32[2,4] scale=f32[2,32]";
    let sweep = Sweep::of(line, "")?;
    for sizes in [[3, 120, 24, 5], [2, 40, 8, 5], [5, 512, 16, 4]] {
        assert!(sweep.check(&sweep.at(&sizes))?, "{sizes:?} has no values");
    }
    Ok(())
}

/// `EXPORT_ONLY` may name some operators, and `EXPORT_OPTIONS` add to the command line, as `--device cuda` does.
#[test]
fn exhaustive_every_operator_is_right_at_other_sizes() {
    let [only, options] =
        ["EXPORT_ONLY", "EXPORT_OPTIONS"].map(|name| std::env::var(name).unwrap_or_default());
    if options.contains("cuda") {
        crate::cuda::enter_context();
    }
    check(|name| only.is_empty() || only.split(',').any(|it| name.starts_with(it)), &options);
}
