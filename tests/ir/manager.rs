//! The pass manager: pipelines as text, nesting, threads, analyses, reports and reproducers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use optask_core::{Error, Result};

use crate::support::passes::*;
use crate::support::*;

/// Kernels `@k0`, `@k1` and so on, which each store `number + number`, worked out twice.
fn module(kernels: usize) -> Module {
    let kernel = |number| {
        format!(
            "kernel @k{number}(%y: *mut global i32) blocks 1 threads 1 1 1 {{
              %n: i32 = const {number}  %a: i32 = add %n, %n  %b: i32 = add %n, %n  store %y[%a], %b
            }}"
        )
    };
    format!("target cpu.avx2 {}", (0..kernels).map(kernel).collect::<String>()).parse().unwrap()
}

fn registry_with(passes: impl IntoIterator<Item = FunctionPass>) -> Registry {
    let mut registry = registry();
    registry.function_passes.extend(passes);
    registry
}

fn on_threads(threads: usize) -> PassManager {
    PassManager { threads: Some(threads), verify: true, dump: true, reproducer_dir: None }
}

fn run(manager: &PassManager, pipeline: &Pipeline, mut module: Module) -> (Result<String>, Report) {
    let mut report = Report::default();
    (manager.run(pipeline, &mut module, &mut report).map(|()| module.to_string()), report)
}

#[test]
fn pipelines_print_as_they_parse() {
    let pipeline =
        registry().pipeline(" func( simplify , cse ) ,dead-functions,func(hoist)").unwrap();
    assert_eq!(pipeline.to_string(), "func(simplify,cse),dead-functions,func(hoist)");
}

#[test]
fn a_bad_pipeline_gets_its_reason_and_the_list_of_passes() {
    for (text, reason) in [
        ("func(simplfy)", "there is no pass called `simplfy`"),
        ("cse", "`cse` is a function pass; write `func(cse)`"),
        (
            "func(dead-functions)",
            "`dead-functions` is a module pass, which cannot run on a function",
        ),
        ("func(cse", "`func(` is never closed"),
        ("func(cse))", "expected `,` before `)`"),
        ("func(cse),", "the name of a pass is missing"),
        ("func()", "the name of a pass is missing"),
        ("func(func(cse))", "`func(…)` holds only the names of function passes"),
        ("loop(cse)", "only `func` can come before `(`"),
    ] {
        let error = registry().pipeline(text).err().unwrap().to_string();
        assert!(error.starts_with(&format!("bad pipeline `{text}`: {reason}\n")), "{error}");
        assert!(
            error.contains("hoist, merge-shared")
                && error.ends_with("module passes: dead-functions"),
            "{error}"
        );
    }
}

#[test]
fn a_pipeline_runs_on_one_function_alone() {
    let (mut module, before, manager) = (module(3), module(3), PassManager::default());
    let pipeline = registry().function_pipeline("cse").unwrap();
    manager.run_on_function(&pipeline, &mut module, "k1", &mut Report::default()).unwrap();
    let removed = before
        .functions
        .iter()
        .zip(&module.functions)
        .map(|(old, new)| old.body.len() - new.body.len());
    assert_eq!(removed.collect::<Vec<_>>(), [0, 1, 0]);
    let error =
        manager.run_on_function(&pipeline, &mut module, "k7", &mut Report::default()).unwrap_err();
    assert_eq!(error.to_string(), "no function is named @k7");
}

#[test]
fn functions_run_at_the_same_time() {
    let meeting = Arc::new((Mutex::new(0), Condvar::new()));
    let meet = FunctionPass::new("meet", move |_, _| {
        let mut present = meeting.0.lock().unwrap();
        *present += 1;
        meeting.1.notify_all();
        let waited =
            meeting.1.wait_timeout_while(present, Duration::from_secs(120), |present| *present < 2);
        if waited.unwrap().1.timed_out() {
            Err(Error::message("nobody came"))
        } else {
            Ok(Outcome::Unchanged)
        }
    });
    run(&on_threads(2), &registry_with([meet]).pipeline("func(meet)").unwrap(), module(2))
        .0
        .unwrap();
}

/// A module pass that runs pipelines whose function passes run pipelines, two levels deep.
fn nested_pipeline() -> Pipeline {
    let mut registry = registry();
    for (name, inner) in [("inner", "cse,simplify"), ("outer", "inner,dead-code")] {
        let pipeline = registry.function_pipeline(inner).unwrap();
        registry.function_passes.push(FunctionPass::new(name, move |function, context| {
            context.remark(format_args!(
                "{name} has @{} of {}",
                function.name,
                context.signatures().len()
            ));
            context.run(&pipeline, function)
        }));
    }
    let (whole, one) = (
        registry.pipeline("func(outer),dead-functions").unwrap(),
        registry.function_pipeline("inner").unwrap(),
    );
    registry.module_passes.push(ModulePass::new("driver", move |module, context| {
        context.run_on_function(&one, module, "k3")?;
        context.run(&whole, module)?;
        Ok(Outcome::Changed)
    }));
    registry.pipeline("driver,func(outer)").unwrap()
}

#[test]
fn thousands_of_nested_runs_give_what_one_thread_does() {
    let (pipeline, input) = (nested_pipeline(), module(16));
    let outcome = |threads: Option<usize>, dump: bool| {
        let (text, report) =
            run(&PassManager { threads, dump, ..on_threads(1) }, &pipeline, input.clone());
        let runs: Vec<_> = report.timings.iter().map(|timing| (timing.pass, timing.runs)).collect();
        (text.unwrap(), report.log, runs)
    };
    let expected = [false, true].map(|dump| outcome(Some(1), dump));
    assert!(expected[0].0.contains("%a: i32 = const 30\n  store %y[%a], %a"), "{}", expected[0].0);
    // Several callers at once, some of which share the global pool.
    std::thread::scope(|scope| {
        for threads in [None, None, Some(3), Some(8)] {
            let (outcome, expected) = (&outcome, &expected);
            scope.spawn(move || {
                for dump in (0..500).map(|round| round % 10 == 0) {
                    assert_eq!(outcome(threads, dump), expected[usize::from(dump)]);
                }
            });
        }
    });
}

#[test]
fn the_first_function_to_fail_is_reported_at_any_thread_count() {
    let picky = FunctionPass::new("picky", |function, _| match function.name.ends_with('7') {
        true => Err(Error::message("seven")),
        false => Ok(Outcome::Unchanged),
    });
    let pipeline = registry_with([picky]).pipeline("func(cse,picky,simplify)").unwrap();
    let log = run(&on_threads(1), &pipeline, module(64)).1.log;
    for threads in [1, 2, 8] {
        let (result, report) = run(&on_threads(threads), &pipeline, module(64));
        assert_eq!(result.unwrap_err().to_string(), "pass `picky` failed on @k7: seven");
        assert_eq!(report.log, log);
    }
}

#[test]
fn an_analysis_is_kept_until_its_function_changes() {
    static COMPUTED: AtomicUsize = AtomicUsize::new(0);
    struct Length(usize);
    impl Analysis for Length {
        fn compute(function: &Function) -> Self {
            COMPUTED.fetch_add(1, Ordering::Relaxed);
            Self(function.body.len())
        }
    }
    let look = FunctionPass::new("look", |function, context| {
        assert_eq!(context.analysis::<Length>(function).0, function.body.len());
        Ok(Outcome::Unchanged)
    });
    let registry = registry_with([look]);
    for (text, computed) in [
        ("func(look,unroll,look),dead-functions,func(look)", 1),
        ("func(look,cse,look,cse,look)", 2),
    ] {
        run(&on_threads(1), &registry.pipeline(text).unwrap(), module(1)).0.unwrap();
        assert_eq!(COMPUTED.swap(0, Ordering::Relaxed), computed, "{text}");
    }
}

#[test]
fn the_report_has_a_time_for_each_pass_and_a_dump_for_each_change() {
    let (_, report) =
        run(&on_threads(2), &registry().pipeline("func(cse,unroll,cse)").unwrap(), module(3));
    let rows: Vec<_> = report.timings.iter().map(|timing| (timing.pass, timing.runs)).collect();
    assert_eq!(rows, [("cse", 6), ("unroll", 3)]);
    assert!(report.timing_table().lines().nth(2).unwrap().starts_with("unroll"));
    assert_eq!(report.log.matches("// after").count(), 3);
    assert!(report.log.starts_with("// after cse\nkernel @k0("), "{}", report.log);
}

#[test]
fn a_faulty_pass_is_named() {
    let faulty = |name, damage: fn(&mut Function)| {
        let pass = FunctionPass::new(name, move |function, _| {
            damage(function);
            Ok(Outcome::Changed)
        });
        let pipeline = registry_with([pass]).pipeline(&format!("func({name},cse)")).unwrap();
        run(&on_threads(1), &pipeline, module(1)).0.unwrap_err().to_string()
    };
    let error = faulty("drop", |function| drop(function.body.remove(0)));
    assert!(
        error.starts_with("pass `drop` failed on @k0: invalid IR in @k0: %n is used, but nothing"),
        "{error}"
    );
    let error = faulty("rename", |function| function.name.push('x'));
    assert_eq!(
        error,
        "pass `rename` failed on @k0: only a module pass may change a name or signature"
    );
    let error = faulty("crash", |_| panic!("oops"));
    assert_eq!(error, "pass `crash` failed on @k0: internal error, which is a bug in optask: oops");
}

#[test]
fn a_failure_leaves_a_file_that_replays_it() {
    let dir = tempfile::tempdir().unwrap();
    let manager = PassManager { reproducer_dir: Some(dir.path().into()), ..PassManager::default() };
    let input: Module = include_str!("../passes/plan-barriers-divergent.ir").parse().unwrap();
    let pipeline = registry().pipeline("func(merge-shared,plan-barriers)").unwrap();
    let error = run(&manager, &pipeline, input.clone()).0.unwrap_err().to_string();
    let (failure, path) = error.split_once("\nto replay this: optask opt ").unwrap();
    let saved = std::fs::read_to_string(path).unwrap();
    assert_eq!(saved, format!("// pipeline: {pipeline}\n{input}"));
    let replayed = opt(&saved, None, &PassManager::default(), &mut Report::default()).unwrap_err();
    assert_eq!(replayed.to_string(), failure);
}
