//! Logs go to standard error, as text or JSON.

use std::io::{self, Write};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::config::{LogFormat, LogLevel, LogSettings};

const MAX_QUEUED_LINES: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Like standard error itself, this count belongs to the whole process.
static DROPPED_LINES: OnceLock<ErrorCounter> = OnceLock::new();
static LEVEL: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Queues lines for standard error, and drops them when full, so that a log reader that stops
/// reading cannot stop delivery.
pub struct LogQueue {
    writer: NonBlocking,
    worker: WorkerGuard,
}

impl LogQueue {
    pub fn start() -> Self {
        let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES);
        let (writer, worker) = builder.lossy(true).thread_name("log").finish(io::stderr());
        DROPPED_LINES.get_or_init(|| writer.error_counter());
        Self { writer, worker }
    }

    pub fn push(&self, line: &str) {
        // A lossy queue never fails: it counts the line as dropped.
        let _ = self.writer.clone().write_all(line.as_bytes());
    }

    /// Gives the last lines a moment to get out.
    pub fn finish(self) {
        // If the queue is full, dropping the guard prints to standard output. That blocks for good
        // where both streams are one stalled pipe, so the main thread must not be the one to do it.
        let (flushing, flushed) = mpsc::channel::<()>();
        std::thread::spawn(move || drop((self.worker, flushing)));
        let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
    }
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED_LINES.get().map_or(0, |counter| counter.dropped_lines() as u64)
}

/// Libraries stay silent: they log once per message, and quote bodies and URLs.
fn own_events(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

pub fn set_log_level(level: LogLevel) {
    if let Some(Err(error)) = LEVEL.get().map(|filter| filter.reload(own_events(level))) {
        tracing::warn!(%error, "cannot change log.level");
    }
}

pub fn start_logging(settings: LogSettings, queue: Option<&LogQueue>) {
    let writer = match queue {
        Some(queue) => BoxMakeWriter::new(queue.writer.clone()),
        None => BoxMakeWriter::new(io::stderr),
    };
    let (own_events, level) = reload::Layer::new(own_events(settings.level));
    LEVEL.get_or_init(|| level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let lines = match settings.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(own_events)).init();
}
