//! The pages of the manual, whose examples run as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    command_line: "../docs/command-line.md",
    distributed: "../docs/distributed.md",
    gallery: "../docs/gallery.md",
    language: "../docs/language.md",
    loops: "../docs/loops.md",
    onnx: "../docs/onnx.md",
    operators: "../docs/operators.md",
    plans: "../docs/plans.md",
    profiling: "../docs/profiling.md",
    pytorch: "../docs/pytorch.md",
    readme: "../README.md",
    sizes: "../docs/sizes.md",
    training: "../docs/training.md",
    tutorial: "../docs/tutorial.md",
}
