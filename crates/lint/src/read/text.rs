//! Decodes a file as UTF-8, or as the encoding that its byte order mark (BOM) names.

use std::io::Read;

use encoding_rs::{UTF_8, UTF_16LE};

use super::{Fault, MAX_BYTES};

pub(super) fn read(input: impl Read) -> Result<String, Fault> {
    let of_file = |cause| Fault { line: None, cause };
    let mut bytes = Vec::new();
    input
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| of_file(format!("cannot be read: {error}")))?;
    if bytes.len() > MAX_BYTES {
        return Err(of_file(format!("is larger than the limit of {} MiB: split it", MAX_BYTES >> 20)));
    }
    // A manifest starts with an ASCII character, so a second byte of zero means UTF-16LE without a BOM.
    let without_bom = if bytes.get(1) == Some(&0) { UTF_16LE } else { UTF_8 };
    let (text, encoding, is_malformed) = without_bom.decode(&bytes);
    // YAML allows no NUL, and text in a wider encoding decodes to many.
    if let Some(start) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = text[..start].matches('\n').count() as u64 + 1;
        let fix = "save the file as UTF-8, or unpack it if it is compressed";
        return Err(Fault::at(line, format!("this is not {} text: {fix}", encoding.name())));
    }
    // Files that were joined with `cat` have a BOM at the start of each.
    Ok(text.replace("\n\u{FEFF}", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_another_encoding_is_refused_and_a_real_replacement_character_is_not() {
        let utf32 = |text: &str| text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        let utf16_be = "a: b\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [utf32("\u{FEFF}a: b\n"), utf32("a: b\n"), utf16_be, b"a: caf\xE9\n".to_vec()] {
            let fault = read(bytes.as_slice()).unwrap_err();
            assert!(fault.line == Some(1) && fault.cause.contains("save the file as UTF-8"), "{fault:?}");
        }
        assert_eq!(read("a: \u{FFFD}".as_bytes()).unwrap(), "a: \u{FFFD}");
    }
}
