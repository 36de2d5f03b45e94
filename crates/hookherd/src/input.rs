//! The files that commands read.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;

/// The name of standard input in messages.
pub const STDIN: &str = "<stdin>";

/// Opens a file, and returns its name for messages with its content. `-` is standard input.
pub fn open(path: &Path) -> anyhow::Result<(String, Box<dyn Read>)> {
    if path.as_os_str() == "-" {
        return Ok((STDIN.to_owned(), Box::new(std::io::stdin().lock())));
    }
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("{name}: cannot be read"))?;
    Ok((name, Box::new(file)))
}
