//! Each kind of plan is checked before its first use, and one that fails gives way to a plainer one.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use optask::ops::Attention;
use optask::prelude::*;
use optask::profile::capture;

use crate::support::{assert_close, counted, on_gpu, optask, output_of, tensors};

const ERRAND: &str = "OPTASK_TEST_ATTEND";

/// No check shows in what a user can count. Prints whether the kernels have `wgmma`.
fn attend() {
    let run = || {
        let x = tensors(DType::BF16, &[&[1, 1, 72, 16][..]; 3])?;
        let y = Attention::new(&x[0], &x[1], &x[2]).apply()?.to_vec::<optask::bf16>()?;
        Ok(Vec::from_iter(y.into_iter().map(f32::from)))
    };
    let mut outcome = None;
    let [launches] = on_gpu(|| Ok(counted(["launches"], || outcome = Some(capture(run).unwrap()))));
    let ((actual, seen), compiled) = (outcome.unwrap(), optask::compilations());
    assert_close("attention", &actual, &Device::Reference.scope(run).unwrap(), DType::BF16);
    assert_eq!(launches as usize, seen.records().launches.len());
    assert!(compiled.programs == 1 && compiled.compiler_calls <= 1, "{compiled:?}");
    let has_groups = seen.records().kernels.iter().any(|it| it.source().contains("wgmma"));
    println!("groups: {has_groups}");
}

fn child(cache: &Path, settings: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env(ERRAND, "1").env("OPTASK_CACHE_DIR", cache).env("OPTASK_SIM_ARCH", "90");
    command.envs(settings.split_whitespace().map(|it| it.split_once('=').unwrap()));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn assert_says(output: Output, words: &[&str]) -> String {
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
    said
}

#[test]
#[ignore = "needs sim/run"]
fn a_plan_is_checked_once_and_replaced_if_it_is_wrong_or_fatal() {
    if std::env::var_os(ERRAND).is_some() {
        return attend();
    }
    let (root, failed) = (tempfile::tempdir().unwrap(), "`wgmma-sweeps` FAILED its check");
    let (cache, log) = (root.path().join("cache"), root.path().join("log"));
    let run = |settings: &str, words: &[&str]| {
        assert_says(child(&cache, settings).output().unwrap(), words)
    };
    let logged = format!("OPTASK_SIM_COUNTERS={}", log.display());
    let sweeps = || {
        let count = std::fs::read_to_string(&log).unwrap().matches("_sweep").count();
        std::fs::remove_file(&log).map(|()| count).unwrap()
    };

    // Of processes that start together, one checks, and none takes that for a crash.
    for process in [(); 2].map(|()| child(&cache, &logged).spawn().unwrap()) {
        let said = assert_says(process.wait_with_output().unwrap(), &["groups: true"]);
        assert!(!said.to_lowercase().contains("warning"), "{said}");
    }
    let (together, said) = (sweeps(), run(&logged, &["groups: true"]));
    assert_eq!((together, sweeps()), (4 + 2, 1), "four probes, once: {said}");

    let defect = |effect| format!("OPTASK_SIM_DEFECT=wgmma.mma_async:{effect}");
    run(&defect("skip"), &[failed, "results differ", "groups: false"]);
    run(&format!("{} {logged}", defect("skip")), &[failed, "results differ", "groups: false"]);
    assert_eq!(sweeps(), 1);
    run(&defect("refuse"), &[failed, "could not launch", "groups: false"]);
    run(&defect("fault"), &[failed, "has stopped the GPU", "started again"]);
    run(&defect("fault"), &[failed, "illegal address", "groups: false"]);
    assert!(!child(&cache, &defect("abort")).output().unwrap().status.success());
    let said = run(&defect("abort"), &[failed, "a process ended in the middle", "groups: false"]);
    std::fs::remove_file(said.split("delete ").nth(1).unwrap().lines().next().unwrap()).unwrap();
    assert!(!child(&cache, &defect("abort")).output().unwrap().status.success());

    let said = run("OPTASK_AVOID=wgmma-sweeps OPTASK_SIM_DEFECT=wgmma:abort", &["groups: false"]);
    assert!(!said.contains(failed), "{said}");
    run("OPTASK_AVOID=wgmma", &["OPTASK_AVOID has `wgmma`, which is none of cp.async, "]);
}

/// Eight maps share a launch, and four launches make a graph. Prints how many of each the last run has.
fn repeat() {
    let counts = on_gpu(|| {
        let (mut counts, mut kept) = ([0; 2], Vec::new());
        for run in 0..5 {
            let inputs = (0..8).map(|at| Tensor::from_slice(&[(run + at) as f32; 4], &[4]));
            let doubled = inputs.map(|x| x? * 2.0).collect::<Result<Vec<_>>>()?;
            counts = counted(["launches", "graph_launches"], || optask::eval(&doubled).unwrap());
            assert_eq!(doubled[7].to_vec::<f32>()?, [2.0 * (run + 7) as f32; 4]);
            kept.push(doubled);
        }
        Ok(counts)
    });
    println!("counts: {counts:?}");
}

#[test]
#[ignore = "needs sim/run"]
fn launches_are_sent_one_by_one_where_sharing_or_replay_is_not_trusted() {
    if std::env::var_os(ERRAND).is_some() {
        return repeat();
    }
    let cache = tempfile::tempdir().unwrap();
    let run = |settings: &str, words: &[&str]| {
        assert_says(child(cache.path(), settings).output().unwrap(), words)
    };
    run("", &["counts: [1, 0]"]);
    run("OPTASK_AVOID=shared-launches", &["counts: [8, 1]"]);
    let defect = "OPTASK_AVOID=shared-launches OPTASK_SIM_DEFECT=graph-update:skip";
    run(defect, &["`graphs` FAILED its check", "counts: [8, 0]"]);
}

#[test]
#[ignore = "needs sim/run"]
fn the_doctor_checks_each_kind_and_blames_only_what_is_broken() {
    let cases: [(&str, &[&str], usize); 4] = [
        ("cp.async.cg", &["cp.async"], 8),
        // Without the first, generated products have no tensor cores at all.
        ("mma.sync", &["mma-products", "mma-sweeps"], 6),
        ("cublas", &["cublas"], 7),
        ("graph-update", &["graphs"], 8),
    ];
    for (instruction, broken, sound) in cases {
        let mut doctor = optask("doctor");
        doctor.env("OPTASK_SIM_ARCH", "90").env("OPTASK_SIM_DEFECT", format!("{instruction}:skip"));
        let report = output_of(&mut doctor);
        let refused = report.lines().filter_map(|line| Some(line.split_once("NO: ")?.0.trim()));
        assert_eq!(Vec::from_iter(refused), broken, "{report}");
        assert_eq!(report.matches("agrees with the plain plan").count(), sound, "{report}");
    }
}
