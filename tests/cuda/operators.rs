//! Every registered operator passes the checker on the GPU, with all of the simulator's detectors on.

use crate::support::{optask, output_of};

/// Two processes share the work, since most of it is NVRTC's, on one thread.
#[test]
#[ignore = "needs sim/run"]
fn every_operator_passes_the_checker() {
    let listing = output_of(&mut optask("ops"));
    let mut names: Vec<_> =
        listing.lines().filter_map(|line| line.split_whitespace().next()).collect();
    // The tests of the command line give its binary one operator that is wrong on purpose.
    names.retain(|&name| name != "Planted");
    assert!(names.contains(&"Attention") && names.contains(&"TopK"));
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
