//! Reads a text file as UTF-8 with plain newlines, however it was saved.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// Drops a byte-order mark, converts UTF-16, and turns CRLF and CR into LF. Any other encoding is left
/// as it is, since the model learns bytes.
pub fn normalise(bytes: &[u8]) -> Result<Vec<u8>, String> {
    if bytes.starts_with(b"\xff\xfe\0\0") || bytes.starts_with(b"\0\0\xfe\xff") {
        return Err("is UTF-32; save it as UTF-8".to_owned());
    }
    let (encoding, mark) = Encoding::for_bom(bytes)
        .map_or((guess_utf16(bytes), 0), |(encoding, mark)| (Some(encoding), mark));
    let decoded;
    let mut plain = &bytes[mark..];
    if let Some(encoding) =
        encoding.filter(|&encoding| encoding == UTF_16LE || encoding == UTF_16BE)
    {
        decoded = encoding
            .decode_without_bom_handling_and_without_replacement(plain)
            .ok_or_else(|| format!("is not valid {}", encoding.name()))?;
        plain = decoded.as_bytes();
    }
    let is_half_of_crlf = |at: usize| plain[at] == b'\r' && plain.get(at + 1) == Some(&b'\n');
    Ok((0..plain.len())
        .filter(|&at| !is_half_of_crlf(at))
        .map(|at| if plain[at] == b'\r' { b'\n' } else { plain[at] })
        .collect())
}

/// Text has no zero bytes, except that in UTF-16 every space and newline has one, always on one side.
fn guess_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let zeros = |side: usize| bytes.iter().skip(side).step_by(2).filter(|&&byte| byte == 0).count();
    let (even, odd) = (zeros(0), zeros(1));
    let is_lopsided = even.max(odd) > 4 * even.min(odd) && even.max(odd) > 2 + bytes.len() / 100;
    (is_lopsided && bytes.len().is_multiple_of(2)).then_some(if odd > even {
        UTF_16LE
    } else {
        UTF_16BE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "Größe: 5 €\n\nпривет мир\n";

    #[test]
    fn every_way_of_saving_gives_the_plain_text() {
        for newline in ["\n", "\r\n", "\r"] {
            for mark in ["", "\u{feff}"] {
                let text = format!("{mark}{}", PLAIN.replace('\n', newline));
                let little: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
                for saved in [text.as_bytes(), &little, &big] {
                    assert_eq!(normalise(saved).unwrap(), PLAIN.as_bytes(), "{saved:?}");
                }
            }
        }
    }

    #[test]
    fn other_encodings_stay_bytes_and_broken_ones_are_named() {
        assert_eq!(normalise(b"caf\xe9").unwrap(), b"caf\xe9");
        assert_eq!(normalise(b"a stray\0").unwrap(), b"a stray\0");
        assert_eq!(normalise(b"\xff\xfea\0b").unwrap_err(), "is not valid UTF-16LE");
        assert!(normalise(b"\xff\xfe\0\0a\0\0\0").unwrap_err().contains("UTF-32"));
    }
}
