//! Cuts text into tokens, and turns a position into an error with its line and column.

use std::str::FromStr;

use crate::base::{Error, Result};

/// A run of word characters, or any one other character. It is empty at the end of the text.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    offset: usize,
}

pub(super) struct Tokens<'a> {
    source: &'a str,
    next: Token<'a>,
}

/// The most characters of a token that an error quotes.
const MAX_QUOTED: usize = 40;

/// Each ends a line, and the two together end one.
pub const LINE_ENDS: [char; 2] = ['\r', '\n'];

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.%@$-".contains(c)
}

impl<'a> Tokens<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        let mut tokens = Self { source, next: Token { text: "", offset: 0 } };
        tokens.take();
        tokens
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.next
    }

    pub(super) fn take(&mut self) -> Token<'a> {
        let token = self.next;
        let mut rest = self.source[token.offset + token.text.len()..].trim_start();
        while rest.starts_with("//") {
            rest = rest.split_once(LINE_ENDS).map_or("", |(_, after)| after).trim_start();
        }
        let len = match rest.chars().next() {
            Some(c) if !is_word(c) => c.len_utf8(),
            _ => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
        };
        self.next = Token { text: &rest[..len], offset: self.source.len() - rest.len() };
        token
    }

    /// Takes the next token if it is `text`.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.next.text == text;
        if found {
            self.take();
        }
        found
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(self.next, &format!("`{text}`"))) }
    }

    /// Takes a token that `read` accepts. An error says that `what` was expected.
    pub(super) fn read<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        let token = self.take();
        read(token.text).ok_or_else(|| self.expected(token, what))
    }

    pub(super) fn count<T: FromStr>(&mut self) -> Result<T> {
        self.read("a count that is not too large", |text| text.parse().ok())
    }

    pub(super) fn expected(&self, token: Token, what: &str) -> Error {
        let found = match token.text {
            "" => "the end of the text".to_owned(),
            // These are what other encodings look like, once they have been read as UTF-8.
            _ if self.source[token.offset..].chars().take(2).any(|c| "\0\u{fffd}".contains(c)) => {
                "text in another encoding; save it as UTF-8".to_owned()
            }
            text => format!("`{}`", text.escape_debug().take(MAX_QUOTED).collect::<String>()),
        };
        self.error(token, &format!("expected {what}, found {found}"))
    }

    pub(super) fn error(&self, token: Token, message: &str) -> Error {
        let before = &self.source[..token.offset];
        let line = before.matches(LINE_ENDS).count() - before.matches("\r\n").count() + 1;
        let column = before.chars().rev().take_while(|c| !LINE_ENDS.contains(c)).count() + 1;
        Error::message(format!("line {line}, column {column}: {message}"))
    }
}
