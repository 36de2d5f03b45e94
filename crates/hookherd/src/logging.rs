//! Structured logs on standard error, one line each.

use std::io::IsTerminal;

use hookherd_client::UNSAFE_LOG_TARGETS;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, fmt};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `RUST_LOG` sets the level.
pub fn init(format: LogFormat) {
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    let level = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let safe = filter_fn(|event| !UNSAFE_LOG_TARGETS.iter().any(|target| event.target().starts_with(target)));
    tracing_subscriber::registry().with(lines).with(level).with(safe).init();
}
