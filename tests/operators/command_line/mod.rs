//! The command line, run as a process.

mod emit;
mod plans;
mod profile;
mod run;

use std::io::{Seek, Write};
use std::process::Command;

/// Runs the command, and gives its exit code, standard output and standard error.
fn optask(arguments: &[&str]) -> (i32, String, String) {
    optask_reading("", arguments)
}

/// Like [`optask`], with `input` on standard input.
fn optask_reading(input: &str, arguments: &[&str]) -> (i32, String, String) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
    let output = command.args(arguments).stdin(file).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

/// What a command that must succeed in silence prints.
#[track_caller]
fn output_of(line: &str) -> String {
    let (code, stdout, stderr) = optask(&Vec::from_iter(line.split(' ')));
    assert_eq!((code, stderr.as_str()), (0, ""), "{line}");
    stdout
}

/// Asserts a failure with one message, which holds `words` and no line of optask's own source.
#[track_caller]
fn assert_failure((code, stdout, stderr): (i32, String, String), words: &str) {
    assert_eq!((code, stdout.as_str(), stderr.lines().count()), (1, "", 1), "{stderr}");
    assert!(stderr.contains(words) && !stderr.contains(".rs:"), "`{words}` is not in: {stderr}");
}

#[test]
fn ops_lists_each_name_once_in_order_with_a_summary() {
    let listing = output_of("ops");
    let rows: Vec<_> = listing.lines().map(|line| line.split_once(' ').expect(line)).collect();
    assert!(rows.is_sorted_by(|a, b| a.0 < b.0));
    let planted = rows.iter().find(|(name, _)| *name == "Planted").unwrap();
    assert_eq!(planted.1.trim(), "Squares each element, and forgets the 2 in its gradient.");
}

#[test]
fn describe_shows_docs_formula_backward_and_signatures() {
    let page = output_of("describe Linear");
    for part in [
        "Multiplies each row by a transposed weight matrix",
        "One row for each output.",
        "y[.., o] = sum(|i| x[.., i] * w[o, i]) + bias[o].or(0.0);",
        "x.grad[.., i] = sum(|o| y.grad[.., o] * w[o, i]);",
        "w.grad[o, i] = sum(|..| y.grad[.., o] * x[.., i]);",
        "y: output, write-only",
        "bias.grad: weight gradient, optional, read-write",
    ] {
        assert!(page.contains(part), "`{part}` is not in\n{page}");
    }
    assert!(output_of("describe Add").contains("a.grad[..] = y.grad[..];"));
    assert!(output_of("describe Softmax").contains("Derived backward of RowSoftmax"));
}

#[test]
fn every_operator_can_be_described() {
    for name in output_of("ops").lines().filter_map(|line| line.split(' ').next()) {
        let page = output_of(&format!("describe {name}"));
        assert!(page.contains("\nFormula") && page.contains("\nSignatures"), "{page}");
    }
}

#[test]
fn check_reports_each_operator_and_fails_if_any_does() {
    assert!(
        output_of("check Relu --device reference")
            .starts_with("Relu: ok, 8 calls (f32 f16 bf16 f64)")
    );
    let (code, stdout, stderr) = optask(&["check", "Planted", "Exp", "--device", "reference"]);
    assert_eq!(code, 1);
    assert!(stdout.starts_with("Planted: FAILED\nExp: ok"), "{stdout}");
    assert!(stderr.contains("finite differences give"), "{stderr}");
}

#[test]
fn an_unknown_operator_is_named_with_the_nearest() {
    for command in ["describe", "check"] {
        assert_failure(
            optask(&[command, "Sofmax"]),
            "no operator `Sofmax`; the nearest name is `Softmax`",
        );
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let run = "run Relu --inputs in --outputs out";
    let lines = [
        "",
        "opps",
        "describe",
        "run Relu",
        &format!("{run} --arg p"),
        &format!("{run} --seed x"),
        "check --device tpu",
    ];
    for line in lines {
        let (code, stdout, stderr) = optask(&Vec::from_iter(line.split_whitespace()));
        assert!(code == 2 && stdout.is_empty() && !stderr.is_empty(), "{line}: {code} {stderr}");
    }
    assert!(output_of("--help").contains("describe"));
}

#[test]
fn doctor_names_each_part_and_runs_a_kernel() {
    let report = output_of("doctor");
    for part in ["C compiler", "vector unit", "NVIDIA driver", "NVRTC", "built and ran a kernel"] {
        assert!(report.contains(part), "`{part}` is not in\n{report}");
    }
}
