//! `outbox-relay purge`

use std::time::Duration;

use serde_json::{Value, json};

use super::audit::actor;
use super::failure::{Errors, Failure};
use super::output::{Format, printable};
use super::terminal::{confirm, is_attended, progress};
use crate::admin::{self, AdminError};
use crate::config::Settings;
use crate::domain::filter::parse_age;
use crate::retention::Purge;
use crate::store::{Database, OldRows, PartitionFate, Partitions};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only rows inserted longer ago than this, such as 7d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Duration,
    /// Drop whole partitions that ended before then, and hold no row that is still owed
    #[arg(long)]
    partitions: bool,
    /// Count the rows, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(
    &Arguments { older_than, partitions, dry_run, yes, format }: &Arguments,
    settings: &Settings,
) -> Result<(), Failure> {
    let outboxes = settings.some_outboxes()?;
    if !dry_run && !yes && is_attended() {
        confirm(&format!(
            "Delete delivered and discarded rows older than {}?",
            humantime::format_duration(older_than)
        ))?;
    }
    let mut errors = Errors::new(settings);
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    for outbox in outboxes {
        let database = Database::new(&outbox.database);
        let mut entry = json!({ "name": outbox.name });
        let result = match partitions {
            true => drop_partitions(&database, older_than, dry_run, &mut entry, &mut lines).await,
            false => delete_rows(&database, older_than, dry_run).await.map(|rows| {
                entry["rows"] = rows.into();
                lines.push(format!(
                    "{} {rows} row(s) of outbox {}.",
                    if dry_run { "Would delete" } else { "Deleted" },
                    outbox.name
                ));
            }),
        };
        if result.is_ok() && !partitions && !outbox.receivers.is_empty() {
            lines.push(
                "Rows that lack a receipt are kept; `outbox-relay status` counts them.".to_owned(),
            );
        }
        database.close().await;
        // Partitions that were dropped before an error are gone all the same.
        if errors.note(&outbox.name, result).is_some() || partitions {
            entries.push(entry);
        }
    }
    format.print(&json!({ "outboxes": entries, "dry_run": dry_run }), &lines.join("\n"))?;
    errors.finish()
}

async fn delete_rows(database: &Database, age: Duration, dry_run: bool) -> Result<u64, AdminError> {
    if dry_run {
        return Ok(Purge::begin(&OldRows::of_outbox(database), age).await?.count().await?);
    }
    let bar = progress(None);
    admin::purge_rows(database, age, &actor(), |rows| bar.inc(rows)).await
}

async fn drop_partitions(
    database: &Database,
    age: Duration,
    dry_run: bool,
    entry: &mut Value,
    lines: &mut Vec<String>,
) -> Result<(), AdminError> {
    let mut dropped = Vec::new();
    let mut kept = Vec::new();
    let report = |name: String, fate| match fate {
        PartitionFate::Kept { reason } => {
            lines.push(format!("Kept {}: {reason}.", printable(&name)));
            kept.push(json!({ "name": name, "reason": reason }));
        }
        PartitionFate::Dropped { .. } => {
            lines.push(format!(
                "{} {}.",
                if dry_run { "Would drop" } else { "Dropped" },
                printable(&name)
            ));
            dropped.push(name);
        }
    };
    let result = match dry_run {
        true => Partitions::new(database).purge(age, true, report).await.map_err(Into::into),
        false => admin::purge_partitions(database, age, &actor(), report).await,
    };
    entry["dropped"] = dropped.into();
    entry["kept"] = kept.into();
    result
}
