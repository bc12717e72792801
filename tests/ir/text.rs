//! The text form: round trips, and errors for text that is not IR.

use crate::support::passes::{PassManager, Report};
use crate::support::*;
use crate::{pass_files, random};

/// Numbers variables in order of definition, and drops those that nothing defines.
fn renumbered(module: &Module) -> Module {
    let renumber = |function: &Function| {
        let mut b = Builder::new(&function.name, function.launch);
        let mut renaming = Renaming::default();
        let mut add =
            |&var: &Var| renaming.insert(var, b.declare("", function.vars[var].ty.clone()));
        function.params.iter().for_each(&mut add);
        for_each_stmt(&function.body, &mut |stmt| stmt.definitions(&mut add));
        let mut copy = Function { vars: b.finish().vars, ..function.clone() };
        copy.params.iter_mut().for_each(|param| *param = renaming.get(*param));
        rename(&mut copy.body, &renaming);
        copy
    };
    Module { target: module.target, functions: module.functions.iter().map(renumber).collect() }
}

fn rename(block: &mut [Stmt], renaming: &Renaming) {
    for stmt in block {
        renaming.apply(stmt);
        stmt.definitions_mut(|var| *var = renaming.get(*var));
        stmt.blocks_mut(|inner| rename(inner, renaming));
    }
}

pub fn assert_round_trip(module: &Module) {
    let text = module.to_string();
    let parsed: Module = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(parsed.to_string(), text);
    assert!(renumbered(&parsed) == renumbered(module), "the text loses something:\n{text}");
}

#[test]
fn modules_survive_printing_before_and_after_lowering() {
    let mut modules: Vec<Module> =
        pass_files::inputs().iter().map(|(_, text)| text.parse().unwrap()).collect();
    let functions = (0..10).map(|seed| random::program(seed, 4).kernel).collect();
    modules.push(Module { target: Target::Cpu(VectorUnit::Neon), functions });
    for mut module in modules {
        assert_round_trip(&module);
        let pipeline = passes::lowering(module.target).unwrap();
        if PassManager::default().run(&pipeline, &mut module, &mut Report::default()).is_ok() {
            assert_round_trip(&module);
        }
    }
}

#[test]
fn odd_names_tags_and_floats_survive_printing() {
    let mut b = Builder::new("a b$\n/é", None);
    for tag in ["", "a.b c", "dyn"] {
        b.alloc("9 lives.1", DType::Bool, Scope { space: Space::Local, tag: Some(tag.into()) }, 0);
    }
    for bits in [0x8000_0000, 1, 0x3dcc_cccd, 0x7f7f_ffff, 0xff80_0000, 0x7fc0_0000, 0xffc1_2345] {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            b.constant(dtype, Scalar::Float(f32::from_bits(bits).into()));
        }
    }
    b.int(DType::I64, i64::MIN);
    assert_round_trip(&Module { target: Target::Cuda, functions: vec![b.finish()] });
}

fn error_in(text: &str) -> String {
    text.parse::<Module>().unwrap_err().to_string()
}

#[test]
fn errors_give_the_line_and_column() {
    let in_body = |line: &str| error_in(&format!("target cuda\nfunc @f(%a: i32) {{\n  {line}\n}}"));
    assert_eq!(error_in(""), "line 1, column 1: expected `target`, found the end of the text");
    assert_eq!(
        error_in("// é\ntarget cuda é"),
        "line 2, column 13: expected `kernel` or `func`, found `é`"
    );
    assert_eq!(in_body("%b: i32 = add %a, %c"), "line 3, column 21: %c is not defined");
    assert_eq!(in_body("%a: i32 = neg %a"), "line 3, column 3: %a is defined twice");
    assert_eq!(
        in_body("%b: i32 = frob %a"),
        "line 3, column 13: expected an operation, found `frob`"
    );
    assert_eq!(
        in_body("%b: u8 = const 256"),
        "line 3, column 18: expected a value of u8, found `256`"
    );
    assert_eq!(in_body("%b: f33 = iota"), "line 3, column 7: expected a type, found `f33`");
    assert_eq!(
        in_body("if %a {"),
        "line 4, column 2: expected a statement or `}`, found the end of the text"
    );
}

fn nested(depth: usize) -> String {
    let (open, close) = ("if %on {\n".repeat(depth), "}".repeat(depth));
    let head = "%i: i32 = block_index %on: bool = load %p[%i]";
    format!(
        "target cuda\nkernel @k(%p: *mut global bool) blocks 2 threads 1 1 1 {{ {head}\n{open}store %p[%i], %on{close}}}"
    )
}

#[test]
fn absurd_nesting_is_an_error_and_the_deepest_allowed_lowers() {
    assert_eq!(
        error_in(&nested(1_000_000)),
        "line 66, column 8: blocks are nested more than 64 deep"
    );
    let mut deepest: Module = nested(63).parse().unwrap();
    passes::lower(&mut deepest).unwrap();
    assert_eq!(emit::source(&deepest).matches("if (").count(), 63);
}

/// Swaps, drops and repeats tokens of valid files, so that much of the damage gets past the parser.
#[test]
fn damaged_text_never_causes_a_panic() {
    let texts: Vec<String> = pass_files::inputs().into_iter().map(|(_, text)| text).collect();
    let extremes = [
        "0",
        "-1",
        "1",
        "33",
        "1024",
        "65536",
        "268435456",
        "2147483647",
        "-2147483648",
        "9223372036854775807",
    ];
    let (mut random, mut lowered) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..6_000 {
        let text = random.choice(&texts).unwrap();
        let mut words: Vec<&str> =
            text[text.find("target").unwrap()..].split_whitespace().collect();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..words.len());
            let alike = |word: &&str| word.bytes().next() == words[at].bytes().next();
            let alike: Vec<&str> = words.iter().copied().filter(alike).collect();
            words[at] = match random.u8(..8) {
                _ if words[at].parse::<i64>().is_ok() => random.choice(extremes).unwrap(),
                0 => "",
                1 => words[random.usize(..words.len())],
                _ => random.choice(alike).unwrap(),
            };
        }
        let damaged = words.join(" ");
        match passes::opt(&damaged, Some("lower"), &PassManager::default(), &mut Report::default())
        {
            Ok(modules) => {
                assert!(!emit::source(&modules[0]).contains("#error"), "{damaged}");
                lowered += 1;
            }
            Err(error) => {
                let error = error.to_string();
                // A buffer near the limit may rightly pass it once each warp or lane has a copy.
                let broken =
                    error.contains("invalid IR") && !error.contains("at most 2^28 elements");
                let our_fault =
                    error.contains("internal error") || (error.starts_with("pass") && broken);
                assert!(!our_fault, "{error}\n{damaged}");
            }
        }
    }
    assert!(lowered > 500, "only {lowered} texts reached the passes");
}
