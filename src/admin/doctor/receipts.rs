//! What receivers owe, and replays that do not get on.

use std::time::Duration;

use super::Findings;
use crate::admin::replays::replays;
use crate::broker::{BrokerErrorKind, Client, NOT_FOUND};
use crate::config::{OutboxSettings, scrub};
use crate::domain::receipts::report::ReceiverBacklog;
use crate::store::{Database, Leases, Receipts};

pub async fn examine(
    outbox: &OutboxSettings,
    database: &Database,
    findings: &mut Findings,
) -> Option<()> {
    let lease = findings.require("database", Leases::new(database).read().await)?;
    if lease.owed_changed_at.is_none() && outbox.receivers.is_empty() {
        return None;
    }
    let receipts = Receipts::new(database);
    findings.require("grants", receipts.check_access().await)?;
    if let Some(cause) = lease.report.receipt_trouble.filter(|_| lease.is_live) {
        findings.problem(
            "receipts",
            format!("the leader {}", scrub(&cause)),
            "mend that; it then goes on by itself",
        );
    }
    // The count fails too if this does.
    for replay in replays(database).await.unwrap_or_default() {
        if let Some(cause) = replay.error {
            let remedy = format!("mend that, or run `outbox-relay replays stop {}`", replay.id);
            findings.problem(
                "replay",
                format!("replay {} does not get on: {cause}", replay.id),
                remedy,
            );
        }
    }
    let backlog =
        findings.require("database", receipts.count().await)?.with_receivers(&outbox.receivers);
    // An unreachable broker is reported by itself.
    let mut client = Client::connect(&outbox.broker).await.ok();
    for receiver in &backlog.receivers {
        let in_broker = look_at(client.as_mut(), &receiver.queue, findings).await;
        report_overdue(receiver, outbox.relay.receipt_timeout, &in_broker, findings);
        let example =
            findings.require("database", receipts.first_unrepaired(&receiver.queue).await);
        if let Some((id, cause)) = example.flatten() {
            let ReceiverBacklog { queue, unrepaired, .. } = receiver;
            findings.problem(
                "unrepaired",
                format!("the repairs of {unrepaired} row(s) for queue {queue:?} have ended, from row {id}: {cause}"),
                format!(
                    "see that its consumer sends receipts; then `replay --unrepaired {queue} --to-queue {queue}`, \
                     or give up with `discard --unrepaired {queue}`"
                ),
            );
        }
    }
    if let Some(client) = client {
        client.close().await;
    }
    Some(())
}

/// Gives the end of a sentence about the queue.
async fn look_at(client: Option<&mut Client>, queue: &str, findings: &mut Findings) -> String {
    let Some(client) = client else { return String::new() };
    match client.look_at(queue).await {
        Ok(state) => format!(
            "; the queue has {} message(s) and {} consumer(s)",
            state.ready, state.consumers
        ),
        Err(error) if error.kind == BrokerErrorKind::Refused(NOT_FOUND) => {
            let cause = format!("the receiving queue {queue:?} does not exist");
            findings.problem(
                "missing_queue",
                cause,
                "declare it, or take it out of the route's receivers",
            );
            String::new()
        }
        failed => {
            findings.require("broker", failed);
            String::new()
        }
    }
}

fn report_overdue(
    receiver: &ReceiverBacklog,
    timeout: Duration,
    in_broker: &str,
    findings: &mut Findings,
) {
    let ReceiverBacklog { queue, awaiting, unrepaired, oldest_awaited_seconds, .. } = receiver;
    if awaiting == unrepaired || *oldest_awaited_seconds <= timeout.as_secs_f64() {
        return;
    }
    let oldest = humantime::format_duration(Duration::from_secs(*oldest_awaited_seconds as u64));
    findings.problem(
        "awaiting_receipt",
        format!("{awaiting} row(s) lack a receipt from queue {queue:?}, the oldest for {oldest}{in_broker}"),
        "see that its consumer runs and sends receipts; what has left the queue without one is sent again by itself",
    );
}
