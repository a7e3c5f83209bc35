//! `outbox-relay send`

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use uuid::Uuid;

use super::failure::Failure;
use super::output::Format;
use crate::config::{Settings, SettingsError};
use crate::domain::message::builder::MessageBuilder;
use crate::domain::row::{Columns, RowRef, Timer};
use crate::store::{Database, Editor, NewRow};

const MAX_DELAY: Duration = Duration::from_secs(3650 * 86_400);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").args(["exchange", "routing_key", "queue"]).multiple(true).required(true))]
pub struct Arguments {
    /// The body, as text
    #[arg(conflicts_with = "file")]
    content: Option<String>,
    /// Take the body from a file, as bytes
    #[arg(long)]
    file: Option<PathBuf>,
    /// The exchange [default: the default exchange]
    #[arg(long)]
    exchange: Option<String>,
    /// The routing key
    #[arg(long)]
    routing_key: Option<String>,
    /// Send straight to this queue, through the default exchange
    #[arg(long)]
    queue: Option<String>,
    /// Rows that share this key arrive in order
    #[arg(long)]
    ordering_key: Option<String>,
    /// The AMQP message id [default: a derived UUID]
    #[arg(long)]
    message_id: Option<String>,
    /// AMQP headers, as a JSON object
    #[arg(long, value_name = "JSON")]
    headers: Option<String>,
    /// AMQP properties, as a JSON object
    #[arg(long, value_name = "JSON")]
    properties: Option<String>,
    /// Deliver no sooner than this long from now, such as 90s
    #[arg(long, value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Discard it if it cannot be sent within this long of being due, such as 5m
    #[arg(long, value_parser = humantime::parse_duration)]
    expires_after: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(arguments: Arguments, settings: &Settings) -> Result<(), Failure> {
    let format = arguments.format;
    let settings = settings.one_outbox()?;
    let row = new_row(arguments, &settings.message_builder(Uuid::nil())).map_err(SettingsError)?;
    let id =
        Database::visit(&settings.database, async |it| Editor::new(it).insert(&row).await).await?;
    Ok(format.print(&json!({ "id": id }), &format!("Inserted row {id}."))?)
}

/// Refuses here what the relay would mark dead.
fn new_row(arguments: Arguments, builder: &MessageBuilder) -> Result<NewRow, String> {
    let texts = [
        ("content", arguments.content),
        ("exchange", arguments.exchange),
        ("routing_key", arguments.routing_key),
        ("queue", arguments.queue),
        ("ordering_key", arguments.ordering_key),
        ("message_id", arguments.message_id),
        ("headers", arguments.headers),
        ("properties", arguments.properties),
    ];
    let texts: Vec<_> =
        texts.into_iter().filter_map(|(column, text)| Some((column, text?))).collect();
    if arguments.expires_after.is_some_and(|it| it.is_zero() || it > MAX_DELAY) {
        return Err("--expires-after must be above zero, and at most ten years".into());
    }
    if arguments.delay > Some(MAX_DELAY) {
        return Err("--delay is longer than ten years".into());
    }
    let read = |path: PathBuf| {
        let unreadable = |error| format!("--file: cannot read {}: {error}", path.display());
        builder.check_size("the body", path.metadata().map_err(unreadable)?.len())?;
        std::fs::read(&path).map_err(unreadable)
    };
    let content_bytes = arguments.file.map(read).transpose()?;
    let text =
        |name| texts.iter().find(|it| it.0 == name).map_or(Vec::new(), |it| it.1.clone().into());
    let columns = Columns {
        exchange: text("exchange"),
        routing_key: text("routing_key"),
        queue: text("queue"),
        message_id: text("message_id"),
        ordering_key: text("ordering_key"),
        headers: text("headers"),
        properties: text("properties"),
        body: content_bytes.clone().unwrap_or_else(|| text("content")),
        timer: if arguments.delay.is_some() { Timer::Pending } else { Timer::Unset },
        ..Columns::default()
    };
    builder.preview(RowRef { id: 0, inserted_at: 0 }, columns)?;
    Ok(NewRow {
        texts,
        content_bytes,
        delay: arguments.delay,
        expires_after: arguments.expires_after,
    })
}
