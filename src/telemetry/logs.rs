//! Logs go to standard error, as text or JSON.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, LogLevel, LogSettings};

const MAX_QUEUED_LINES: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Like standard error itself, these counts belong to the whole process.
static UNWRITTEN_LINES: AtomicU64 = AtomicU64::new(0);
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

/// Stands before standard error, so that a reader who stops reading cannot stop delivery.
#[derive(Clone)]
pub struct LogQueue(SyncSender<Vec<u8>>);

impl LogQueue {
    pub fn start() -> io::Result<Self> {
        let (queue, lines) = sync_channel(MAX_QUEUED_LINES);
        std::thread::Builder::new().name("log".into()).spawn(move || write_lines(&lines))?;
        Ok(Self(queue))
    }

    pub fn push(&self, line: Vec<u8>) {
        UNWRITTEN_LINES.fetch_add(1, Ordering::Relaxed);
        if self.0.try_send(line).is_err() {
            UNWRITTEN_LINES.fetch_sub(1, Ordering::Relaxed);
            DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Gives the last lines a moment to get out.
    pub fn finish(self) {
        let started = Instant::now();
        while UNWRITTEN_LINES.load(Ordering::Relaxed) > 0 && started.elapsed() < FLUSH_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn write_lines(lines: &Receiver<Vec<u8>>) {
    for line in lines {
        if io::stderr().write_all(&line).is_err() {
            DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
        }
        UNWRITTEN_LINES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The formatter writes each line in one piece.
impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Ordering::Relaxed)
}

pub fn start_logging(settings: LogSettings, queue: Option<LogQueue>) {
    let writer = match queue {
        Some(queue) => BoxMakeWriter::new(move || queue.clone()),
        None => BoxMakeWriter::new(io::stderr),
    };
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries stay silent: they log once per message, and quote bodies and URLs.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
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
