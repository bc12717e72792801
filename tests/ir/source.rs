//! The source that the emitter prints, and the instructions that it becomes.

use crate::support::*;

/// The example that opens the manual, for `target`.
fn example(target: &str, lanes: usize) -> Module {
    let text = include_str!("../../docs/kernel-ir.md")
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("text");
    let mut module = text
        .replace("cpu.avx2", target)
        .replace("const 8", &format!("const {lanes}"))
        .parse()
        .unwrap();
    passes::lower(&mut module).unwrap();
    module
}

#[test]
fn the_source_has_only_the_helpers_that_it_uses() {
    expect_test::expect_file!["../passes/twice.c"]
        .assert_eq(&emit::source(&example("cpu.avx2", 8)));
    expect_test::expect_file!["../passes/twice.cu"].assert_eq(&emit::source(&example("cuda", 2)));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn masked_accesses_are_single_instructions() {
    for (target, lanes, mark) in [("cpu.avx2", 8, "vmaskmovps"), ("cpu.avx512", 16, "{%k")] {
        let assembly = cpu::assembly(&example(target, lanes));
        let accesses = assembly.lines().filter(|line| line.contains(mark) && line.contains("(%r"));
        assert_eq!(accesses.count(), 2, "{assembly}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_register_tile_stays_out_of_memory() {
    for unit in [VectorUnit::Avx2, VectorUnit::Avx512] {
        let case = crate::vector_loops::matrix_product(unit.lanes() as i64);
        let mut module = Module {
            target: Target::Cpu(unit),
            functions: [case.callees, vec![case.kernel]].concat(),
        };
        passes::lower(&mut module).unwrap();
        let assembly = cpu::assembly(&module);
        let on_stack =
            |line: &str| line.contains("mm") && (line.contains("(%rsp") || line.contains("(%rbp"));
        assert!(assembly.contains("vfmadd") && !assembly.lines().any(on_stack), "{assembly}");
    }
}
