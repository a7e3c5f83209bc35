//! `outbox-relay show` and `inbox show`

use std::io::{IsTerminal, stdout};

use serde_json::json;

use super::failure::Failure;
use super::list::last_line;
use super::output::{Format, age, indented, print, table};
use crate::admin::{self, Detail, Observer, Side, Target};
use crate::config::SettingsError;
use crate::domain::filter::parse_id;
use crate::store::Database;

#[derive(clap::Args)]
pub struct Arguments {
    /// The row's id
    #[arg(value_parser = parse_id)]
    id: i64,
    /// Write the whole body and nothing else, byte for byte, to a file or a pipe
    #[arg(long, conflicts_with = "json")]
    body: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(
    &Arguments { id, body, format }: &Arguments,
    target: &Target,
) -> Result<(), Failure> {
    if body && stdout().is_terminal() {
        let cause =
            "--body writes raw bytes, which could steer a terminal; send them to a file or a pipe";
        return Err(SettingsError(cause.into()).into());
    }
    if body {
        return Ok(print(
            Database::visit(target.database(), async |it| admin::body(target, it, id).await)
                .await?,
        )?);
    }
    let detail = Database::visit(target.database(), async |it| {
        admin::row(target, it, &Observer::Command, id).await
    })
    .await?;
    Ok(format.print(&json!(detail), &describe(detail))?)
}

fn describe(
    Detail { row, headers, properties, content, content_hex, body_bytes, truncated, .. }: Detail,
) -> String {
    // An error of several lines, such as a traceback, goes below the table.
    let long_error = row.last_error.as_deref().filter(|error| error.trim_end().contains('\n'));
    let long_error =
        long_error.map(|error| format!("last error:\n{}\n\nbody:\n", indented(error.trim_end())));
    let notes = [(content_hex.is_some(), ", in hex"), (truncated, ", of which the start is shown")];
    let notes: String =
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
    let inserted = row
        .inserted_at
        .zip(row.age_seconds)
        .map(|(at, seconds)| format!("{at}, {} ago", age(seconds)));
    let receipts = match &row.side {
        Side::Outbox { receipts, .. } => &receipts[..],
        Side::Inbox { .. } => &[],
    };
    let receipts =
        receipts.iter().map(|it| ("receipt", Some(format!("{}: {}", it.queue, it.describe()))));
    let receipts = Vec::from_iter(receipts);
    let [before, done, given_up] = match row.side {
        Side::Outbox { deliver_at, delivered_at, discarded_at, .. } => [
            ("deliver at", deliver_at),
            ("last updated", delivered_at),
            ("discarded", discarded_at),
        ],
        Side::Inbox { queue, processed_at, skipped_at } => {
            [("queue", Some(queue)), ("processed", processed_at), ("skipped", skipped_at)]
        }
    };
    let fields = [
        ("id", Some(row.id.to_string())),
        ("state", Some(row.state.to_string())),
        ("why", Some(last_line(&row.why))),
        (
            "exchange",
            Some(if row.exchange.is_empty() { "(default)".to_owned() } else { row.exchange }),
        ),
        ("routing key", Some(row.routing_key)),
        ("ordering key", row.ordering_key),
        ("message id", row.message_id),
        ("inserted", inserted),
        before,
        ("expires", row.expires_at),
        done,
    ];
    let rest = [
        ("died", row.dead_at),
        given_up,
        ("attempts", Some(row.attempts.to_string())),
        ("last error", row.last_error.filter(|_| long_error.is_none())),
        ("headers", headers),
        ("properties", properties),
        ("body", Some(format!("{body_bytes} bytes{notes}"))),
    ];
    let fields = table(
        None,
        itertools::chain!(fields, receipts, rest)
            .filter_map(|(name, value)| Some([name.to_owned(), value?])),
    );
    let body = indented(&content.or(content_hex).unwrap_or_default());
    format!("{fields}\n\n{}{body}", long_error.unwrap_or_default())
}
