//! Collects errors, so that independent mistakes are reported together.

use std::fmt::Display;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};

/// A run of the user's tokens. Stable Rust cannot join spans, so both ends are kept.
#[derive(Clone, Copy)]
pub struct Location {
    pub first: Span,
    pub last: Span,
}

impl Location {
    pub fn of(tokens: &impl ToTokens) -> Self {
        let mut spans = tokens.to_token_stream().into_iter().map(|token| token.span());
        let first = spans.next().unwrap_or_else(Span::call_site);
        Self { first, last: spans.last().unwrap_or(first) }
    }

    pub fn to(self, end: impl Into<Self>) -> Self {
        Self { first: self.first, last: end.into().last }
    }

    pub fn error(self, message: impl Display) -> syn::Error {
        let (first, last) = (Ident::new("_", self.first), Ident::new("_", self.last));
        syn::Error::new_spanned(quote!(#first #last), message)
    }
}

impl From<Span> for Location {
    fn from(span: Span) -> Self {
        Self { first: span, last: span }
    }
}

impl From<&Ident> for Location {
    fn from(name: &Ident) -> Self {
        name.span().into()
    }
}

#[derive(Default)]
pub struct Diagnostics {
    errors: Vec<syn::Error>,
}

impl Diagnostics {
    pub fn error(&mut self, at: impl Into<Location>, message: impl Display) {
        self.errors.push(at.into().error(message));
    }

    /// The value of `result`, or nothing once its error is recorded.
    pub fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }

    pub fn count(&self) -> usize {
        self.errors.len()
    }

    /// Takes back all but the first `count` errors.
    pub fn truncate(&mut self, count: usize) {
        self.errors.truncate(count);
    }

    pub fn into_tokens(self) -> TokenStream {
        self.errors.into_iter().map(syn::Error::into_compile_error).collect()
    }
}

/// The candidate that `name` is most likely a slip for, if any is close.
pub fn near<S: AsRef<str>>(name: &str, candidates: &[S]) -> Option<String> {
    let distance = |candidate: &str| {
        strsim::damerau_levenshtein(&name.to_lowercase(), &candidate.to_lowercase())
    };
    let best = candidates.iter().map(S::as_ref).min_by_key(|candidate| distance(candidate))?;
    // Any two single letters are one edit apart, which suggests nothing.
    let limit = name.len().max(best.len()).saturating_add(1) / 3;
    (distance(best) <= limit).then(|| best.to_owned())
}

/// The end of a message about the unknown `name`: the near name, or else all the `plural` there are.
pub fn hint<S: AsRef<str>>(name: &str, plural: &str, candidates: &[S]) -> String {
    match near(name, candidates) {
        Some(near) => format!("; did you mean `{near}`?"),
        None if candidates.is_empty() => String::new(),
        None => format!("; the {plural} are {}", list(candidates)),
    }
}

/// The names in backticks, joined as in a sentence.
pub fn list<S: AsRef<str>>(names: &[S]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("`{}`", name.as_ref())).collect();
    match quoted.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}

/// A number and the form of the noun that goes with it.
pub fn counted(count: usize, singular: &str, plural: &str) -> String {
    format!("{count} {}", if count == 1 { singular } else { plural })
}
