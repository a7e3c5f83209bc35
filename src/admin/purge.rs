//! Deleting an outbox's old rows or partitions at an operator's word.

use std::time::Duration;

use super::AdminError;
use super::audit::{Intent, Progress, recorded};
use crate::domain::audit::{Action, Actor, Choice};
use crate::retention::Purge;
use crate::store::{AuditLog, Database, OldRows, PartitionFate, Partitions};

/// Gives the number of rows, and calls `advance` with each slice's.
pub async fn purge_rows(
    database: &Database,
    age: Duration,
    actor: &Actor,
    advance: impl Fn(u64),
) -> Result<u64, AdminError> {
    let work = async |progress: Progress| {
        let table = OldRows::of_outbox(database);
        let count = |rows| {
            progress.add(rows);
            advance(rows);
        };
        Ok(Purge::begin(&table, age).await?.run(count).await?)
    };
    recorded(&AuditLog::of_outbox(database), intent(actor, age, false), work).await
}

/// Reports each partition.
pub async fn purge_partitions(
    database: &Database,
    age: Duration,
    actor: &Actor,
    mut report: impl FnMut(String, PartitionFate),
) -> Result<(), AdminError> {
    let work = async |progress: Progress| {
        let count = |name, fate| {
            if let PartitionFate::Dropped { rows } = fate {
                progress.add(rows);
            }
            report(name, fate);
        };
        Ok(Partitions::new(database).purge(age, false, count).await?)
    };
    recorded(&AuditLog::of_outbox(database), intent(actor, age, true), work).await
}

fn intent(actor: &Actor, age: Duration, drops_partitions: bool) -> Intent<'_> {
    let choice = Choice::default()
        .with("older_than", Some(humantime::format_duration(age)))
        .with("partitions", drops_partitions.then_some(true));
    Intent { actor, action: Action::Purge, choice, matched: None }
}
