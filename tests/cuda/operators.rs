//! Every registered operator passes the checker on the GPU, with all of the simulator's detectors on.

use optask::__private::{Body, Subscript, operators};

use crate::support::{optask, output_of};

/// Whether it is a formula that names an axis. The others are maps, or are made of such formulas.
fn has_axes(name: &str) -> bool {
    let own = operators().iter().map(|operator| operator.definition);
    own.filter(|it| it.name == name && it.module.starts_with("optask")).any(|definition| {
        let mut subscripts = definition.tensors.iter().filter_map(|slot| slot.shape).flatten();
        matches!(definition.body, Body::Formula { .. })
            && subscripts.any(|subscript| matches!(subscript, Subscript::At(_)))
    })
}

#[test]
#[ignore = "needs sim/run"]
fn formulas_with_axes_pass_the_checker() {
    check_all(has_axes, "Linear");
}

#[test]
#[ignore = "needs sim/run"]
fn maps_and_composites_pass_the_checker() {
    check_all(|name| !has_axes(name), "Abs");
}

/// Two processes share the work, since most of it is NVRTC's, on one thread.
fn check_all(is_wanted: impl Fn(&str) -> bool, example: &str) {
    let listing = output_of(&mut optask("ops"));
    let mut names: Vec<_> =
        listing.lines().filter_map(|line| line.split_whitespace().next()).collect();
    // The tests of the command line give its binary one operator that is wrong on purpose.
    names.retain(|&name| name != "Planted" && is_wanted(name));
    assert!(names.contains(&example), "{names:?}");
    std::thread::scope(|scope| {
        for half in names.chunks(names.len().div_ceil(2)) {
            scope.spawn(move || {
                let mut check = optask("check --device cuda");
                let report = output_of(check.args(half).env_remove("OPTASK_SIM_ALLOW"));
                assert_eq!(report.matches(": ok").count(), half.len(), "{report}");
            });
        }
    });
}
