//! `outbox-relay dlq`

use std::cell::Cell;

use serde_json::json;

use super::audit::actor;
use super::failure::Failure;
use super::output::{Format, printable, shortened, table};
use super::terminal::progress;
use crate::admin::{self, DeadLetterList, Redrive, Target};
use crate::config::{BrokerSettings, Settings, SettingsError};
use crate::domain::dead_letters::{DeadLetter, Redriven};
use crate::domain::topology::dead_letter_queue;
use crate::store::Database;

const NAME_CHARS: usize = 40;
const CAUSE_CHARS: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the first messages in QUEUE.dlq with their causes, and leave them there
    List {
        /// The queue's own name, without .dlq
        queue: String,
        /// The most messages to show, up to 1000
        #[arg(long, default_value_t = admin::DEFAULT_LISTED)]
        limit: u64,
        #[command(flatten)]
        format: Format,
    },
    /// Move the messages that are in QUEUE.dlq now back to QUEUE
    Redrive(RedriveArguments),
}

#[derive(clap::Args)]
pub struct RedriveArguments {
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
}

pub async fn execute(command: &Command, settings: &Settings) -> Result<(), Failure> {
    match command {
        Command::List { queue, limit, format } => {
            let list = admin::list_dead_letters(broker_of(queue, settings)?, queue, *limit).await?;
            Ok(format.print(&json!(list), describe(&list).trim_start_matches('\n'))?)
        }
        Command::Redrive(arguments) => redrive(arguments, settings).await,
    }
}

fn broker_of<'a>(queue: &str, settings: &'a Settings) -> Result<&'a BrokerSettings, SettingsError> {
    match (settings.inboxes.iter().find(|it| it.queue == queue), &settings.brokers()[..]) {
        (Some(inbox), _) => Ok(&inbox.broker),
        (None, [broker]) => Ok(broker),
        _ => {
            Err(SettingsError("the settings have several brokers; choose one with --outbox".into()))
        }
    }
}

fn describe(DeadLetterList { queue, found, messages }: &DeadLetterList) -> String {
    let header = ["message id", "exchange", "routing key", "ordering key", "bytes", "cause"];
    let cells = |letter: &DeadLetter| {
        [
            shortened(letter.message_id.as_deref().unwrap_or_default(), NAME_CHARS),
            shortened(&letter.exchange, NAME_CHARS),
            shortened(&letter.routing_key, NAME_CHARS),
            shortened(letter.ordering_key.as_deref().unwrap_or_default(), NAME_CHARS),
            letter.body_bytes.to_string(),
            shortened(&letter.cause, CAUSE_CHARS),
        ]
    };
    let footer =
        format!("{} of {found} message(s) in {}.", messages.len(), dead_letter_queue(queue));
    format!("{}\n{}", table(Some(header), messages.iter().map(cells)), printable(&footer))
}

async fn redrive(
    RedriveArguments { queue, limit, dry_run, format }: &RedriveArguments,
    settings: &Settings,
) -> Result<(), Failure> {
    let redrive = Redrive::count(broker_of(queue, settings)?, queue, *limit).await?;
    let found = redrive.found;
    let wanted = redrive.wanted();
    let bar = progress(Some(wanted.into()));
    let expired = Cell::new(0);
    let mut result = Ok(());
    if *dry_run {
        redrive.close().await;
    } else {
        let target = recording_target(queue, settings);
        let database = Database::new(target.database());
        let table = must_record(&target, &database).await.then_some((&target, &database));
        let count = |end| {
            bar.inc(1);
            expired.update(|it| it + u64::from(end == Redriven::Expired));
        };
        result = redrive.run(table, &actor(), count).await;
        database.close().await;
    }
    let expired = expired.get();
    let moved = bar.position() - expired;
    drop(bar);
    let (verb, count) = if *dry_run { ("Would move", wanted.into()) } else { ("Moved", moved) };
    let source = dead_letter_queue(queue);
    let dropped = if expired > 0 {
        format!(" Dropped {expired} whose deadline had passed.")
    } else {
        String::new()
    };
    let mut json = json!({ "queue": queue, "found": found, "moved": moved, "dry_run": dry_run });
    if expired > 0 {
        json["expired"] = expired.into();
    }
    format.print(
        &json,
        &printable(&format!(
            "{verb} {count} of {found} message(s) from {source} to {queue}.{dropped}"
        )),
    )?;
    Ok(result?)
}

/// The queue's inbox. Any other queue's redrive goes into the audit of the first table in the settings.
fn recording_target(queue: &str, settings: &Settings) -> Target {
    let inbox = settings.inboxes.iter().find(|it| it.queue == queue).cloned().map(Target::Inbox);
    let outbox = settings.outboxes.first().cloned().map(Target::Outbox);
    inbox.or(outbox).unwrap_or_else(|| Target::InboxTable(settings.inboxes[0].clone()))
}

/// A consumer's team may use this command with a broker and no database at all.
async fn must_record(target: &Target, database: &Database) -> bool {
    match target.audit_log(database).check_schema().await {
        Err(error) if !matches!(target, Target::Inbox(_)) => {
            tracing::warn!(%error, "this redrive will not be in the audit, for lack of a usable table");
            false
        }
        _ => true,
    }
}
