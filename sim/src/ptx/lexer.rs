//! Splits PTX into words and punctuation, and drops comments and debug information.

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub offset: usize,
    pub line: usize,
}

pub(super) fn tokens(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let (mut offset, mut line) = (0, 1);
    while let Some(first) = source[offset..].chars().next() {
        let rest = &source[offset..];
        let through = |end: &str| rest[1..].find(end).map_or(rest.len(), |at| 1 + at + end.len());
        let word = &rest[..word_length(rest)];
        let (length, kept) = if rest.starts_with("//") || matches!(word, ".loc" | ".file") {
            (through("\n"), false)
        } else if rest.starts_with("/*") {
            (through("*/"), false)
        } else if first == '"' {
            (through("\""), true)
        } else {
            (word.len().max(first.len_utf8()), !first.is_whitespace())
        };
        let text = &rest[..length];
        if kept {
            tokens.push(Token { text, offset, line });
        }
        line += text.bytes().filter(|byte| *byte == b'\n').count();
        offset += length;
    }
    tokens
}

/// An opcode keeps its dots and `::`, whereas `.reg.b32` is two directives.
fn word_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut length = 0;
    loop {
        length += match bytes[length..] {
            [b':', b':', ..] => 2,
            [b'.', ..] if length == 0 || bytes[0] != b'.' => 1,
            [b'%', ..] if length == 0 => 1,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$".contains(&byte) => 1,
            _ => return length,
        };
    }
}
