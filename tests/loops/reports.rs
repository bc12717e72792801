//! Saved captures, the profiler, and `optask profile`.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use optask::prelude::*;
use optask::profile::{Capture, Profiler, capture, dry_run};
use serde_json::Value;

use crate::support::{Dot, tensor};

const TITLE: &str = r#"</title><script>alert("a & b")</script>"#;

fn work() -> Result<()> {
    let x = tensor(&[64, 64], 0);
    x.matmul(&x)?.tanh()?.matmul(&x)?.eval()
}

fn saved(save: impl Fn(&Path) -> Result<()>) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    save(file.path()).unwrap();
    std::fs::read_to_string(file.path()).unwrap()
}

fn captured() -> Capture {
    capture(work).unwrap().1.titled(TITLE)
}

#[test]
fn the_json_links_events_to_buffers_and_kernels_to_code() {
    let seen = captured();
    let json: Value = serde_json::from_str(&saved(|path| seen.save_json(path))).unwrap();
    assert_eq!((&json["title"], &json["peak_bytes"]), (&TITLE.into(), &seen.peak_bytes().into()));
    let buffers = json["buffers"].as_array().unwrap();
    assert_eq!(json["memory"].as_array().unwrap().len(), 2 * buffers.len());
    assert_eq!(
        (&json["memory"][0]["buffer"], &buffers[0]["bytes"]),
        (&buffers[0]["id"], &16384.into())
    );
    let kernel = &json["kernels"][json["launches"][0]["kernel"].as_u64().unwrap() as usize];
    assert_eq!(kernel["callers"][0]["operator"], "Matmul");
    let code = &json["code"][kernel["code"].as_u64().unwrap() as usize];
    assert!(code["formula"].as_str().unwrap().contains("sum(|"));
}

#[test]
fn the_trace_has_an_event_for_each_operator_launch_and_allocation() {
    let seen = captured();
    let trace: Value = serde_json::from_str(&saved(|path| seen.save_trace(path))).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let timed =
        |phase| events.iter().filter(|event| event["ph"] == phase && event["ts"].is_f64()).count();
    let records = seen.records();
    assert_eq!(timed("X"), records.operators.len() + records.launches.len());
    assert_eq!(timed("C"), records.memory.len());
}

#[test]
fn the_page_is_self_contained_and_keeps_names_as_text() {
    let pages = [captured(), dry_run(work).unwrap().1.titled(TITLE)];
    let [real, dry] = pages.map(|seen| saved(|path| seen.save_html(path)));
    for page in [&real, &dry] {
        assert!(page.contains("&lt;script&gt;alert(&quot;a &amp; b&quot;)"));
        assert!(["<script", "src=", "href=", "url("].iter().all(|outside| !page.contains(outside)));
        assert!(["<svg", "Matmul", "sum(|", file!()].iter().all(|part| page.contains(part)));
    }
    assert!(real.contains("GFLOP/s") && real.contains("void") && dry.contains("dry run"));
    let empty = capture(|| Ok(())).unwrap().1;
    assert!(saved(|path| empty.save_html(path)).contains("No kernel ran"));
    let error = empty.save_html("no/such/folder/page.html").unwrap_err().to_string();
    assert!(error.starts_with("cannot write `no/such/folder/page.html`"), "{error}");
}

#[test]
fn the_profiler_runs_as_often_as_it_is_told_and_counts_both_directions() -> Result<()> {
    let (x, calls) = ([tensor(&[1 << 14], 0)], Cell::new(0));
    let measure = |profiler: Profiler| {
        calls.set(0);
        let counted = |x: &[Tensor]| x[0].exp().inspect(|_| calls.set(calls.get() + 1));
        profiler.measure(&x, counted).map(|profile| (profile, calls.get()))
    };
    let (profile, fewest) = measure(Profiler::new().warm_up(0).runs(1))?;
    assert_eq!(measure(Profiler::new().warm_up(2).runs(4))?.1, fewest + 5);
    assert!(!profile.forward.is_zero() && !profile.backward.is_zero());
    // The input, the result, and a gradient of each.
    assert!((4 << 16..(4 << 16) + 4096).contains(&profile.peak_bytes), "{profile:?}");
    assert!(measure(Profiler::new().runs(0)).is_err());
    let without_backward = Profiler::new().measure(&x, |x| Dot::new(&x[0], &x[0]).apply())?;
    assert!(without_backward.backward.is_zero());
    Ok(())
}

#[test]
fn the_command_profiles_operators_whose_inputs_are_ids() {
    let run = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_command-line"));
        let output = command.arg("profile").args(arguments.split(' ')).output().unwrap();
        let [out, error] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        (output.status.code(), out, error)
    };
    let (code, out, error) = run("Embedding --shape ids=i64[300] table=f32[10,64] --json --runs 2");
    assert_eq!(code, Some(0), "{error}");
    let json: Value = serde_json::from_str(&out).unwrap();
    assert!(json["forward_ms"].as_f64() > Some(0.0) && json["backward_ms"].as_f64() > Some(0.0));
    assert!(json["peak_bytes"].as_u64() >= Some(8 * 300 + 2 * 4 * 64 * (10 + 300)));

    let (code, _, error) = run("Matmul --shape a=f32[2,3] b=f32[4,5]");
    assert!(code == Some(1) && error.contains("[4, 5]"), "{error}");
    assert_eq!(run("Exp --shape x=f32[2] --runs 0").0, Some(2));
}
