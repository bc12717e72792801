//! An operator as it was written, with the location of every part.

mod formula;
mod operator;
mod print;

pub use formula::*;
pub use operator::*;
pub use print::{formula_text, tokens_text};

/// A name without the `r#` of a raw identifier.
pub fn text(name: &syn::Ident) -> String {
    syn::ext::IdentExt::unraw(name).to_string()
}
