//! `optask emit`, and `optask opt` on what it prints.

use super::{assert_failure, optask, optask_reading, output_of};

const NORM: &str = "emit RmsNorm --shape x=f32[4,33] gain=f32[33]";

#[test]
fn the_graph_shows_fused_statements_and_backward_adds_to_them() {
    let forward = output_of(&format!("{NORM} --target graph"));
    let both = output_of(&format!("{NORM} --target graph --backward"));
    assert!(forward.contains("rsqrt") && forward.len() < both.len(), "{forward}\n{both}");
    let list = "emit Concat --shape xs.0=i32[2] --shape xs.1=i32[3] --arg axis=-1 --target graph";
    assert!(output_of(list).contains("i32[5]"));
}

#[test]
fn the_ir_goes_through_opt_unchanged_and_lowers_to_the_source() {
    const TARGETS: [[&str; 2]; 2] = [["ir", "c"], ["cuda-ir", "cuda"]];
    let calls = [
        NORM,
        "emit Attention --shape q=f16[1,2,37,16] k=f16[1,1,40,16] v=f16[1,1,40,8] --arg causal=true",
        "emit Conv2d --shape x=f32[2,3,9,9] w=f32[5,3,3,3] --arg stride=2,1",
        "emit Embedding --shape ids=i64[7] table=bf16[11,5]",
    ];
    for (call, [stage, target]) in calls.into_iter().flat_map(|call| TARGETS.map(|it| (call, it))) {
        let ir = output_of(&format!("{call} --backward --target {stage}"));
        assert_eq!(optask_reading(&ir, &["opt", "-"]), (0, ir.clone(), String::new()), "{call}");
        let source = output_of(&format!("{call} --backward --target {target}"));
        assert_eq!(source.contains("__global__"), target == "cuda");
        let lowered = optask_reading(&ir, &["opt", "-", "--source", "--threads", "3"]);
        assert_eq!((lowered.0, lowered.1.lines().count()), (0, source.lines().count()), "{call}");
    }
}

#[test]
fn opt_points_at_bad_text_and_lists_the_passes() {
    let ir = output_of(&format!("{NORM} --target ir"));
    assert_failure(optask_reading("target cuda\nkernel 7", &["opt", "-"]), "line 2, column 8");
    for pipeline in ["func(simplfy)", "func(cse", "cse,,"] {
        let (code, _, message) = optask_reading(&ir, &["opt", "-", "--pipeline", pipeline]);
        assert!(code == 1 && message.contains("dead-code, hoist"), "{message}");
    }
}

#[test]
fn a_wrong_call_is_named() {
    let emit = |shape: &str| optask(&["emit", "Relu", "--target", "c", "--shape", shape]);
    assert_failure(emit("z=f32[2]"), "no tensor `z`; the nearest name is `x`");
    assert_failure(emit("x=i32[2]"), "Relu: `x`");
    assert_failure(emit(&format!("x=f32[{}]", ["1"; 200].join(","))), "at most");
    assert_failure(optask(&["emit", "Relu", "--target", "c"]), "the tensor `x` is missing");
    for (shape, words) in [
        ("x", "`=`"),
        ("x=f32", "f32[4,8]"),
        ("x=f128[2]", "the types are"),
        ("x=f32[2,-1]", "`-1` is not an extent"),
        ("x=f32[4294967296,4294967296]", "too many elements"),
    ] {
        let (code, _, message) = emit(shape);
        assert!(code == 2 && message.contains(words), "{shape}: {message}");
    }
}
