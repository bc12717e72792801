use optask_macros::op_task;

use super::{Tensor, failure, floats};
use crate::base::Result;
use crate::task::registry::{find_operator, operators};

/// Repeats each tensor
/// of a list.
///
/// More detail.
#[op_task(crate = super, forward { ys[l, i, j] = xs[l, i / times[0]] * scale.or(1.0) + shift[j].or(0.0); })]
struct Repeat {
    #[input([L, N])]
    xs: Vec<Tensor>,
    #[input([width])]
    shift: Option<Tensor>,
    #[output([L, N * times[0], width])]
    ys: Vec<Tensor>,
    #[arg]
    width: usize,
    #[arg(default = [2, 1])]
    times: [usize; 2],
    #[arg]
    scale: Option<f32>,
}

macro_rules! twin {
    ($module:ident, $x:ident, $value:expr) => {
        mod $module {
            use super::*;

            #[op_task(crate = crate::task::tests, forward { y[..] = 2.0 * $value; })]
            struct Twin {
                #[input([..])]
                $x: Tensor,
                #[output([..])]
                y: Tensor,
            }
        }
    };
}
twin!(first, r#type, r#type[..] + 1.0);
twin!(second, apply, apply[..]);

fn repeat(names: &[&str], arguments: &[(&str, &str)]) -> Result<Vec<(String, Tensor)>> {
    let tensors: Vec<_> = names.iter().map(|name| (name, floats(&[3]))).collect();
    find_operator("Repeat")?.apply_named(&tensors, arguments)
}

#[test]
fn operators_are_sorted_and_summarised() {
    assert!(operators().is_sorted_by_key(|entry| entry.definition.name));
    assert_eq!(find_operator("Repeat").unwrap().summary(), "Repeats each tensor of a list.");
}

#[test]
fn a_shared_name_needs_its_module() {
    assert_eq!(
        failure(find_operator("Twin")),
        "the operator name `Twin` is ambiguous; use one of `optask_core::task::tests::registry::first::Twin`, \
         `optask_core::task::tests::registry::second::Twin`"
    );
    let first = find_operator("first::Twin").unwrap().definition;
    assert_eq!(first.tensors[0].name, "type");
    assert!(format!("{:?}", first.body).contains("y[..] = 2.0 * (r#type[..] + 1.0);"));
    assert_eq!(
        failure(find_operator("Repaet")),
        "there is no operator `Repaet`; the nearest name is `Repeat`"
    );
}

#[test]
fn text_fills_arguments_and_defaults_fill_the_rest() {
    let results = repeat(&["xs.1", "xs.0"], &[("width", "5")]).unwrap();
    assert_eq!(
        results,
        [("ys.0".to_owned(), floats(&[6, 5])), ("ys.1".to_owned(), floats(&[6, 5]))]
    );
    let results =
        repeat(&["xs.0", "shift"], &[("width", "3"), ("times", "4, 1"), ("scale", "0.5")]).unwrap();
    assert_eq!(results, [("ys.0".to_owned(), floats(&[12, 3]))]);
}

#[test]
fn a_wrong_name_or_text_is_named() {
    let width = ("width", "1");
    let cases = [
        (&["xs.1"][..], &[width][..], "the tensor `xs.0` is missing"),
        (&["xs.0", "xs.0"], &[width], "the tensor `xs.0` is given twice"),
        (&["shfit"], &[width], "there is no tensor `shfit`; the nearest name is `shift`"),
        (&[], &[("widht", "1")], "there is no argument `widht`; the nearest name is `width`"),
        (&[], &[], "the argument `width` (usize) is missing"),
        (
            &[],
            &[("width", "-1")],
            "the argument `width` (usize) cannot be `-1`: invalid digit found in string",
        ),
        (
            &[],
            &[width, ("times", "2")],
            "the argument `times` ([usize; 2]) cannot be `2`: it takes 2 values, with commas between",
        ),
    ];
    for (tensors, arguments, expected) in cases {
        assert_eq!(failure(repeat(tensors, arguments)), format!("Repeat: {expected}"));
    }
}
