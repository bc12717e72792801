//! `emit --target plan`, `--plan` and `tune`.

use std::process::Command;

use super::{assert_failure, optask, output_of};

const NORM: &str = "RmsNorm --shape x=f32[64,96] gain=f32[96]";

fn profile_under(plans: &str) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, plans).unwrap();
    let line = format!("profile {NORM} --runs 1 --warm-up 0 --device cpu --plan");
    optask(&[Vec::from_iter(line.split(' ')), vec![file.path().to_str().unwrap()]].concat())
}

#[test]
fn emit_prints_plans_and_their_cost_for_either_device() {
    for (device, choice) in [("cpu", "y.loops = "), ("cuda", "threads = ")] {
        let text = output_of(&format!("emit {NORM} --target plan --device {device}"));
        for part in
            ["// estimated cost: ", "kernel (x, eps, gain) -> (y) {", "    tiles = ", choice]
        {
            assert!(text.contains(part), "`{part}` is not in:\n{text}");
        }
    }
}

#[test]
fn the_plans_that_emit_prints_are_taken_back() {
    let (code, _, stderr) =
        profile_under(&output_of(&format!("emit {NORM} --target plan --backward")));
    assert_eq!((code, stderr.as_str()), (0, ""));
}

#[test]
fn a_given_plan_is_the_one_that_runs() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "kernel (x, eps, gain) -> (y) {\n tiles = i:7x3\n}").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
    command
        .args(format!("profile {NORM} --runs 1 --device cpu --plan").split(' '))
        .arg(file.path());
    let log = String::from_utf8(command.env("OPTASK_DEBUG", "2").output().unwrap().stderr).unwrap();
    assert!(log.contains("    tiles = i:7x3\n"), "{log}");
}

#[test]
fn a_plan_that_is_not_valid_is_an_error_that_says_why() {
    assert_failure(
        profile_under("kernel (x, eps, gain) -> (y) {\n tiles = d:8\n}"),
        "`d` is not among the shared axes",
    );
    assert_failure(
        profile_under("kernel (x, eps) -> (y) {\n}"),
        "the nearest is (x, eps, gain) -> (y)",
    );
    assert_failure(profile_under("tiles = i:8"), "line 1: a plan starts with `kernel");
    assert_failure(profile_under(""), "it has no plan");
    let joint = output_of(&format!("emit {NORM} --target plan --backward"));
    assert_failure(
        profile_under(joint.rsplit("\n\n").next().unwrap()),
        "no plan for a kernel that ran",
    );
}

#[test]
fn tune_keeps_a_plan_that_later_runs_use() {
    let cache = tempfile::tempdir().unwrap();
    let in_cache = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
        let output =
            command.args(line.split(' ')).env("OPTASK_CACHE_DIR", cache.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let call = "Relu --shape x=f32[512,512] --device cpu";
    let [report, _] = in_cache(&format!("tune {call} --forward"));
    assert!(report.contains("ms with the best of") && !report.contains("dropped"), "{report}");

    // Timing decides what is kept, so the test puts a plan of its own in that place.
    let kept =
        std::fs::read_dir(cache.path().join("plans")).unwrap().next().unwrap().unwrap().path();
    let emit = format!("emit {call} --target plan");
    std::fs::write(&kept, "kernel (a) -> (a_2) {\n tiles = none\n}").unwrap();
    assert!(in_cache(&emit)[0].contains("tiles = none\n"));
    // The same kernel, under other names.
    assert!(
        in_cache("emit Rectify --shape scores=f32[512,512] --target plan")[0]
            .contains("tiles = none\n")
    );
    std::fs::write(&kept, "kernel (x) -> (y) {\n tiles = j:").unwrap();
    let [plans, warning] = in_cache(&emit);
    assert!(plans.contains("tiles = ") && warning.contains("is not used"), "{warning}");
}
