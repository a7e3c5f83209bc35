//! `outbox-relay dlq`

use serde_json::json;

use super::failure::Failure;
use super::output::{Format, printable};
use super::terminal::progress;
use crate::broker::Client;
use crate::config::{Settings, SettingsError};
use crate::domain::message::attributes::check_name;
use crate::domain::topology::dead_letter_queue;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move the messages that are in QUEUE.dlq now back to QUEUE
    Redrive {
        /// The queue's own name, without .dlq
        queue: String,
        /// Move at most this many
        #[arg(long)]
        limit: Option<u32>,
        /// Count the messages, and move none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn execute(command: &Command, settings: &Settings) -> Result<(), Failure> {
    let Command::Redrive { queue, limit, dry_run, format } = command;
    let source = dead_letter_queue(queue);
    check_name("QUEUE.dlq", &source).map_err(SettingsError)?;
    let [broker] = settings.brokers()[..] else {
        return Err(SettingsError(
            "the settings have several brokers; choose one with --outbox".into(),
        )
        .into());
    };
    let mut client = Client::connect(broker).await?;
    let found = client.look_at(&source).await.map(|it| it.ready).map_err(|error| {
        match queue.strip_suffix(".dlq") {
            Some(own_name) => {
                Failure::Other(format!("{error}; give the queue's own name, {own_name:?}"))
            }
            None => error.into(),
        }
    })?;
    client.look_at(queue).await?;
    // Counted first, so that messages which die again at once are not chased forever.
    let wanted = found.min(limit.unwrap_or(u32::MAX));
    let bar = progress(Some(wanted.into()));
    let result = if *dry_run { Ok(()) } else { client.redrive(queue, wanted, || bar.inc(1)).await };
    client.close().await;
    let moved = bar.position();
    drop(bar);
    let (verb, count) = if *dry_run { ("Would move", wanted.into()) } else { ("Moved", moved) };
    format.print(
        &json!({ "queue": queue, "found": found, "moved": moved, "dry_run": dry_run }),
        &printable(&format!("{verb} {count} of {found} message(s) from {source} to {queue}.")),
    )?;
    Ok(result?)
}
