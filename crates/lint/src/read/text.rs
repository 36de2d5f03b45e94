//! Bytes to text, whichever editor or shell wrote them.

use std::io::Read;

use encoding_rs::{DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

use super::{Fault, MAX_BYTES};

pub(super) fn read(input: impl Read) -> Result<String, Fault> {
    let of_file = |cause: String| -> Fault { Fault { line: None, cause } };
    let mut bytes = Vec::new();
    input
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| of_file(format!("cannot be read: {error}")))?;
    if bytes.len() > MAX_BYTES {
        return Err(of_file(format!("is larger than the limit of {} MiB: split it", MAX_BYTES >> 20)));
    }
    // Without a BOM, the first character gives UTF-16 away, since it is ASCII in any manifest.
    let encoding = match bytes.as_slice() {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => {
            return Err(of_file("is not UTF-8 or UTF-16 text".to_owned()));
        }
        [0x1F, 0x8B, ..] | [b'P', b'K', 3, 4, ..] => return Err(of_file("is compressed: unpack it first".to_owned())),
        [0xFF, 0xFE, ..] | [_, 0, ..] => UTF_16LE,
        [0xFE, 0xFF, ..] | [0, _, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let mut text = String::with_capacity(bytes.len() * 3 / 2 + 8);
    let (result, _) =
        encoding.new_decoder_without_bom_handling().decode_to_string_without_replacement(&bytes, &mut text, true);
    if result != DecoderResult::InputEmpty {
        let line = text.matches('\n').count() as u64 + 1;
        return Err(Fault::at(line, format!("this is not {} text: save the file as UTF-8", encoding.name())));
    }
    // Files that were joined with `cat` have a BOM at the start of each.
    Ok(text.trim_start_matches('\u{FEFF}').replace("\n\u{FEFF}", "\n"))
}
