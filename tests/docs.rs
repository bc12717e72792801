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
    language: "../docs/language.md",
    operators: "../docs/operators.md",
    pytorch: "../docs/pytorch.md",
    training: "../docs/training.md",
    tutorial: "../docs/tutorial.md",
}
