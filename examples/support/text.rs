//! Reads a text file as UTF-8 with plain newlines.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Follows a byte-order mark and drops it, and turns CRLF and CR into LF. A text with no mark keeps its
/// bytes, since the model learns bytes.
pub fn normalise(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let mut plain = Vec::new();
    let mut decoder =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    decoder.read_to_end(&mut plain).map_err(|error| format!("cannot be decoded: {error}"))?;
    if plain.contains(&0) {
        return Err("has zero bytes, so it is no text, or UTF-32, or UTF-16 with no byte-order mark; save it as UTF-8".to_owned());
    }
    let mut follows_return = false;
    plain.retain_mut(|byte| {
        let is_half_of_crlf = follows_return && *byte == b'\n';
        follows_return = *byte == b'\r';
        if follows_return {
            *byte = b'\n';
        }
        !is_half_of_crlf
    });
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "Größe: 5 €\n\nпривет мир\n";

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|order| text.encode_utf16().flat_map(order).collect())
    }

    #[test]
    fn every_way_of_saving_gives_the_plain_text() {
        for newline in ["\n", "\r\n", "\r"] {
            let text = PLAIN.replace('\n', newline);
            let marked = format!("\u{feff}{text}");
            let [little, big] = utf16(&marked);
            for saved in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(normalise(saved).unwrap(), PLAIN.as_bytes(), "{saved:?}");
            }
        }
    }

    #[test]
    fn other_encodings_stay_bytes_and_wide_ones_are_not_guessed() {
        assert_eq!(normalise(b"caf\xe9").unwrap(), b"caf\xe9");
        let [little, big] = utf16(PLAIN);
        for wide in [&little[..], &big, b"\xff\xfe\0\0a\0\0\0"] {
            assert!(normalise(wide).unwrap_err().ends_with("save it as UTF-8"));
        }
    }
}
