pub(super) mod format;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use hookherd_lint::check::Files;
use hookherd_rules::Level;
use jiff::Timestamp;

use self::format::Format;
use crate::{input, output};

/// Find what an API server would refuse, and what could lock a cluster out
///
/// Reads webhook configurations and WebhookSets, in YAML or JSON, and needs no cluster. Documents of other kinds are
/// skipped. Exits with 1 if there is an error, and with 2 if a file cannot be read.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  helm template ./chart | hookherd lint - --strict")]
pub struct Args {
    /// The files to read; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut files = Files::default();
    for path in &args.files {
        let (name, content) = input::open(path)?;
        files.read(&name, content)?;
    }
    // A generator that failed earlier in a pipe must not pass for a clean result.
    if files.is_empty() {
        bail!("nothing to lint: the input holds no documents");
    }
    let reports = files.check(Timestamp::now());
    output::data(&args.output.write(&reports)?)?;

    let count = |level: Level| reports.iter().filter(|report| report.level == level).count();
    let errors = count(Level::Error);
    let warnings = count(Level::Warning);
    if files.count() == 0 && reports.is_empty() {
        output::say("found no webhook configuration and no WebhookSet");
    } else if args.output == Format::Text {
        let objects = output::several(files.count(), "object");
        let info = count(Level::Info);
        output::say(format_args!(
            "{objects}: {}, {}, {info} acknowledged",
            output::several(errors, "error"),
            output::several(warnings, "warning")
        ));
    }
    Ok(ExitCode::from(u8::from(errors > 0 || (args.strict && warnings > 0))))
}
