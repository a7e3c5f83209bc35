//! An inbox's table, and whether messages get in and workers take them out.

use std::time::Duration;

use humantime::format_duration;
use itertools::Itertools;

use super::{Findings, Severity, rows};
use crate::admin::{InboxStatus, Target, inbox_status};
use crate::config::InboxSettings;
use crate::domain::backlog::InboxBacklog;
use crate::domain::dead_letters::{CauseCount, Depth};
use crate::domain::tally::Loss;
use crate::domain::topology::dead_letter_queue;
use crate::store::{AuditLog, Database, DeadLetterCauses, InboxLeases, InboxWriter, Tallies};

/// As in the alert.
const LONG_WAIT: Duration = Duration::from_secs(300);

/// Gives the causes of the dead letters, or `None` if the table cannot be used.
pub async fn examine(
    inbox: &InboxSettings,
    database: &Database,
    dead_letters: Depth,
    findings: &mut Findings,
) -> Option<Vec<CauseCount>> {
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
    if let Err(error) = DeadLetterCauses::new(database, &inbox.queue).check_access().await {
        let cause =
            format!("only `dlq list` can show why messages were dead-lettered: {}", error.cause);
        findings.add(Severity::Advice, "grants", cause, error.remedy.unwrap_or_default());
    }
    if let lost @ [_, ..] = &findings.require("database", writer.lost_routines().await)?[..] {
        let cause = format!(
            "the workers' routines are gone, as after a restore without them: {}",
            lost.join(", ")
        );
        findings.problem("routines", cause, "run `outbox-relay migrate`");
    }
    findings.check_audit(AuditLog::of_inbox(database, None)).await;
    let status = findings.require("database", inbox_status(inbox, database, dead_letters).await)?;
    judge_workers(&status, findings);
    if let Some(loss) = status.lost {
        findings.problem("lost_messages", loss, Loss::REMEDY);
    }
    if let Some(stall) = status.stalled {
        findings.problem("stalled", stall, "remove that cause; the messages stay with the broker");
    }
    let examined = rows::examine(&Target::Inbox(inbox.clone()), database, findings).await;
    findings.require("database", examined);
    Some(status.dead_letter_causes)
}

fn judge_workers(status: &InboxStatus, findings: &mut Findings) {
    let idle_for = Duration::from_secs(status.workers_idle_seconds as u64);
    let due_for = Duration::from_secs(status.backlog.oldest_due_seconds as u64);
    let InboxBacklog { ready, retrying, .. } = status.backlog;
    let backlog = format!("{ready} row(s) are ready and {retrying} retrying");
    if idle_for >= LONG_WAIT {
        let cause = format!(
            "{backlog}, and none has been processed for {}, though some were due",
            format_duration(idle_for)
        );
        findings.problem(
            "idle_workers",
            cause,
            "check that the workers are running, and that their work succeeds",
        );
    } else if due_for >= LONG_WAIT {
        let cause = format!(
            "{backlog}; they are being worked off, but the oldest has waited {}",
            format_duration(due_for)
        );
        findings.add(Severity::Advice, "slow_workers", cause, "add workers if this lasts");
    }
}

pub fn report_dead_letters(
    inbox: &InboxSettings,
    depth: u32,
    causes: &[CauseCount],
    findings: &mut Findings,
) {
    let queue = &inbox.queue;
    let causes = causes.iter().map(|it| format!("; {} for: {}", it.messages, it.cause)).join("");
    let cause = format!("{depth} message(s) in {:?}{causes}", dead_letter_queue(queue));
    let remedy = format!(
        "see `outbox-relay dlq list {queue}`, mend the causes, then run `dlq redrive {queue}`"
    );
    findings.problem("dead_letters", cause, remedy);
}
