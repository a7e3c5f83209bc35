//! An inbox's table, and whether messages get in and workers take them out.

use std::time::Duration;

use super::{Findings, Severity, rows};
use crate::admin::{Target, inbox_status};
use crate::config::InboxSettings;
use crate::domain::tally::Loss;
use crate::store::{Database, InboxLeases, InboxWriter, Tallies};

/// As in the alert.
const LONG_WAIT: Duration = Duration::from_secs(300);

/// `None` if the table cannot be used.
pub async fn examine(
    inbox: &InboxSettings,
    database: &Database,
    findings: &mut Findings,
) -> Option<()> {
    let writer = InboxWriter::new(database, inbox);
    let needs_upgrade = findings.require("inbox_table", writer.needs_upgrade().await)?;
    findings.require(
        if needs_upgrade { "schema" } else { "inbox_table" },
        writer.check_access().await,
    )?;
    findings.require("durability", writer.check_storage().await);
    for cause in findings.require("database", writer.durability_risks().await)? {
        let cause =
            format!("{cause}, so a crash of the database can lose messages that have been acked");
        findings.add(Severity::Advice, "durability", cause, "change that on the server");
    }
    if let Err(error) = InboxLeases::new(database, inbox).check_access().await {
        let cause = format!(
            "every instance exports the backlog, and stalls show only at /readyz: {}",
            error.cause
        );
        findings.add(Severity::Advice, "grants", cause, error.remedy.unwrap_or_default());
    }
    if let Err(error) = Tallies::new(database, &inbox.queue).read().await {
        let cause = format!("a loss in the database would go unnoticed: {}", error.cause);
        findings.add(Severity::Advice, "grants", cause, error.remedy.unwrap_or_default());
    }
    let status = findings.require("database", inbox_status(inbox, database).await)?;
    if let Some(loss) = status.lost {
        findings.problem("lost_messages", loss, Loss::REMEDY);
    }
    if let Some(stall) = status.stalled {
        findings.problem("stalled", stall, "remove that cause; the messages stay with the broker");
    }
    let ready = status.backlog.ready;
    let waited = Duration::from_secs(status.backlog.oldest_ready_seconds as u64);
    if waited >= LONG_WAIT {
        let cause = format!(
            "{ready} row(s) are ready, and the oldest arrived {} ago",
            humantime::format_duration(waited)
        );
        findings.problem(
            "idle_workers",
            cause,
            "check that the workers are running, and keeping up",
        );
    }
    let examined = rows::examine(&Target::Inbox(inbox.clone()), database, findings).await;
    findings.require("database", examined).map(drop)
}
