//! Prints lowered IR as C with GCC vector extensions, or as CUDA C. Neither needs a header.

pub mod bundle;
mod expression;
mod hopper;
mod prelude;
mod statement;

use std::fmt::Write;

use crate::ir::{Function, Module, Scope, Stmt, VectorUnit, for_each_stmt};
use prelude::Prelude;
use statement::Printer;

/// What NVRTC needs to give the source its meaning, whatever the architecture.
pub const NVRTC_FLAGS: &[&str] =
    &["--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

/// What a C compiler needs to give the source for `unit` its meaning and speed.
pub fn c_flags(unit: VectorUnit) -> &'static [&'static str] {
    macro_rules! with_common {
        ($($flag:literal),*) => {
            &[
                "-std=gnu11", "-O2", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing",
                "-fno-builtin", "-fno-math-errno", "-fno-trapping-math", "-Wno-psabi", $($flag),*
            ]
        };
    }
    match unit {
        VectorUnit::Avx512 => with_common!(
            "-mavx2",
            "-mfma",
            "-mf16c",
            "-mavx512f",
            "-mavx512vl",
            "-mavx512bw",
            "-mavx512dq",
            "-mprefer-vector-width=512"
        ),
        VectorUnit::Avx2 => with_common!("-mavx2", "-mfma", "-mf16c"),
        VectorUnit::Neon | VectorUnit::Portable => with_common!(),
    }
}

/// The source of a module that [`crate::passes::lower`] has been through.
///
/// In C, a kernel is `void k(void *const *args, long long block)`. In CUDA it takes its pointers as
/// parameters. Either way its name is given by [`symbol`].
pub fn source(module: &Module) -> String {
    let mut prelude = Prelude::new(module.target);
    let (mut prototypes, mut definitions) = (String::new(), String::new());
    for function in &module.functions {
        let mut printer = Printer::new(function, module.target, &mut prelude);
        if function.launch.is_none() {
            prototypes += &format!("\n{};", printer.signature());
        }
        definitions += "\n";
        definitions += &printer.definition();
    }
    format!("{}{prototypes}\n{definitions}", prelude.into_text())
}

/// The name that a function has in the source. A plain name such as `softmax_3` stays as it is.
pub fn symbol(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if plain && !name.starts_with(ESCAPE) && !prelude::is_reserved(name) {
        return name.to_owned();
    }
    name.bytes().fold(ESCAPE.to_owned(), |mut symbol, byte| {
        if byte.is_ascii_alphanumeric() {
            symbol.push(byte.into());
        } else {
            let _ = write!(symbol, "_{byte:02x}");
        }
        symbol
    })
}

/// Starts each symbol that differs from its function's name.
const ESCAPE: &str = "named_";

/// The shared memory to ask for when launching a lowered CUDA kernel.
pub fn dynamic_shared_bytes(function: &Function) -> usize {
    let (dynamic, mut bytes) = (Scope::dynamic_shared(), 0);
    for_each_stmt(&function.body, &mut |stmt| {
        if let Stmt::Alloc { pointer, len } = stmt {
            let ty = &function.vars[*pointer].ty;
            if ty.scope() == Some(&dynamic) {
                bytes += len * ty.dtype().size();
            }
        }
    });
    bytes
}
