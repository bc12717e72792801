//! One broken module for each rule of the verifier.

use crate::support::*;

/// A kernel with `%y` to write, `%x` to read, an i32 `%t` that differs along x, and `%some` of them.
fn kernel(target: &str, threads: &str, body: &str) -> Module {
    let text = format!(
        "target {target}
        func @f(%p: *mut global f32) {{ }}
        kernel @k(%y: *mut global f32, %x: *global f32) blocks 2 threads {threads} {{
          %t: i32 = thread_index.x  %one: i32 = const 1  %some: bool = lt %t, %one  %v: f32 = load %x[%t]
          {body}
        }}"
    );
    text.parse().unwrap()
}

#[track_caller]
fn assert_refused(module: &Module, rule: &str) {
    let error = verify(module).expect_err(rule).to_string();
    assert!(error.lines().next().unwrap().ends_with(rule), "{error}");
}

const REDUCE: &str = "thread_reduce (%r: f32) = (%v) with (%a: f32) (%b: f32) { } yield (%a)";

#[test]
fn each_broken_rule_is_named() {
    let divergent_barrier = "a barrier is under divergent control flow";
    for (body, rule) in [
        ("%a: f32 = add %v, %t", "%t has the wrong type here"),
        ("%a: i32 = exp %t", "the operation does not take this element type"),
        (
            "%a: f16 = cast %v  %b: f16 = add %a, %a",
            "the operation does not take this element type",
        ),
        ("%a: i32 = lt %t, %t", "the result has the wrong type"),
        ("%a: f32x3 = splat %v", "%a must have a power of two of lanes, up to 64"),
        ("%a: f32x2 = splat %v  %b: f32 = extract %a, 2", "a lane is out of range"),
        (
            "%s: *mut local f32 = alloc 8  await_products %s count 8 pending 0",
            "a group's product needs all 128 threads of a group",
        ),
        ("%s: *mut shared i64 = alloc 1  await_signal %s", "the number of operands is wrong"),
        (
            "%s: *mut local f32 = alloc 8  start_product %s, %s, %s columns 16 depth 16 right [16, 48]",
            "panels are 16, 32 or 64 wide, and have up to 1024 lines in groups of 8",
        ),
        (
            "%s: *mut shared f16 = alloc 256  start_bulk_copy %s, %x, %s, %t, %t, %t",
            "%x is no tensor map",
        ),
        ("%a: f32 = load %x[%v]", "%v must be an i32 or i64, alone or one for each lane"),
        ("store %x[%t], %v", "%x must be a writable pointer"),
        ("store %y[%t], %t", "%t has the wrong type here"),
        ("%a: *mut shared f32 = offset %y, %t", "an offset keeps the pointer's type and scope"),
        ("%a: *global.texture f32 = offset %x, %t", "an offset keeps the pointer's type and scope"),
        ("%a: *mut global f32 = alloc 4", "global memory cannot be allocated"),
        ("%a: i32 = neg %a", "%a is used, but nothing before defines it"),
        (
            "if %some { %a: f32 = neg %v } store %y[%t], %a",
            "%a is used outside the block that defines it",
        ),
        ("prefetch %x near", "only a CPU can do this"),
        ("call @g()", "no function has this name"),
        ("call @k(%y, %x)", "a kernel cannot be called"),
        ("call @f(%x)", "%x does not have the type of the parameter"),
        ("if %some { barrier }", divergent_barrier),
        ("for %i: i32 in %one to %t { barrier }", divergent_barrier),
        (
            "%p: *mut local bool = alloc 1  %own: bool = load %p[%one]  if %own { barrier }",
            divergent_barrier,
        ),
        (&format!("if %some {{ {REDUCE} }}"), "a thread reduction is under divergent control flow"),
        ("if %some { %a: f32 = warp_shuffle %v, %one }", "under control flow that divides them"),
    ] {
        assert_refused(&kernel("cuda", "64 1 1", body), rule);
    }
}

#[test]
fn targets_have_their_own_scopes_and_threads() {
    let cpu = |body| kernel("cpu.avx2", "1 1 1", body);
    assert_refused(
        &cpu("%a: *mut shared f32 = alloc 4"),
        "%a has a scope that the CPU lacks; it has global and local",
    );
    assert_refused(&cpu("barrier"), "only a GPU kernel can join threads");
    assert_refused(&kernel("cpu.avx2", "2 1 1", ""), "a CPU block has one thread");
    assert_refused(
        &kernel("cuda", "512 3 1", ""),
        "a block has from 1 to 1024 threads, and at most 64 along z",
    );
}

#[test]
fn control_flow_that_whole_blocks_or_warps_share_is_allowed() {
    let by_block =
        "%block: i32 = block_index  %first: bool = lt %block, %one  if %first { barrier }";
    verify(&kernel("cuda", "64 1 1", by_block)).unwrap();
    let by_row = format!(
        "%row: i32 = thread_index.y  %first: bool = lt %row, %one  if %first {{ {REDUCE} }}"
    );
    verify(&kernel("cuda", "32 4 1", &by_row)).unwrap();
    assert_refused(
        &kernel("cuda", "64 4 1", &by_row),
        "a thread reduction is under divergent control flow",
    );
}

#[test]
fn a_scope_change_remaps_every_use_and_leaves_the_old_variable_stale() {
    let body = "%a: *mut local f32 = alloc 64  if %some { %b: *mut local f32 = offset %a, %t  store %b[%one], %v }";
    let mut module = kernel("cuda", "64 1 1", body);
    let kernel = &mut module.functions[1];
    let Stmt::Alloc { pointer: old, .. } = kernel.body[4] else { panic!("{kernel}") };
    let new = rescope(kernel, &[old], &Scope::dynamic_shared())[0];
    assert_eq!(kernel.vars[old].ty.space(), Some(Space::Local));
    assert_eq!(kernel.vars[new].ty.scope(), Some(&Scope::dynamic_shared()));
    assert_eq!(kernel.to_string().matches("*mut shared.dyn f32").count(), 2);
    verify(&module).unwrap();

    Builder::rebuild(&mut module.functions[1], |b, body| {
        body.into_iter().for_each(|stmt| b.push(stmt));
        let index = b.int(DType::I32, 0);
        b.load(old, index, None);
    });
    assert_refused(&module, "%a.1 is used, but nothing before defines it");
}
