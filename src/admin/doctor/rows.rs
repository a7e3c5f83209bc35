//! What the waiting rows say.

use super::{Findings, Severity};
use crate::admin::Target;
use crate::admin::reasons::held_behind;
use crate::admin::rows::{FailureGroup, failures};
use crate::domain::failure::FailureKind;
use crate::domain::filter::State;
use crate::domain::message::Destination;
use crate::domain::message::PRIORITY_REORDERS;
use crate::store::{Database, Grouping, StoreError};

const MAX_HELD_KEYS: usize = 10;
const MAX_EXCHANGES: usize = 100;

/// Gives the exchanges that an outbox's rows wait for.
pub async fn examine(
    target: &Target,
    database: &Database,
    findings: &mut Findings,
) -> Result<Vec<String>, StoreError> {
    let [show, again, give_up] = match target {
        Target::Outbox(_) => ["show", "replay", "discard"],
        _ => ["inbox show", "inbox retry", "inbox skip"],
    };
    for FailureGroup { state, exchange, routing_key, error, rows, example } in
        failures(target, database).await?
    {
        let of_workers = ("failing_rows", "mend the worker, or what it depends on");
        let (check, remedy) = if target.outbox().is_some() { remedy(&error) } else { of_workers };
        let destination = Destination { exchange, routing_key };
        let cause = format!("{rows} {state} row(s) for {destination}, from row {example}: {error}");
        match state {
            State::Dead => findings.problem(
                "dead_rows",
                cause,
                format!("{remedy}; then {again} them, or else {give_up} them"),
            ),
            _ => findings.problem(check, cause, remedy),
        }
    }
    let browser = target.browser(database).await?;
    for (blocker, rows) in browser.groups(Grouping::Blocker, MAX_HELD_KEYS).await? {
        // Waiting for a scheduled row is what the application asked for.
        let severity =
            if blocker.state == State::Scheduled { Severity::Advice } else { Severity::Problem };
        let id = blocker.row.id;
        let remedy =
            format!("see `outbox-relay {show} {id}`, then `{again} {id}` or `{give_up} {id}`");
        findings.add(
            severity,
            "held_key",
            format!("{rows} row(s) {}", held_behind(&blocker)),
            remedy,
        );
    }
    if target.outbox().is_none() {
        if let Some(id) = browser.keyed_row_with_priority().await? {
            let cause = format!(
                "row {id} has both an ordering key and a priority, and {PRIORITY_REORDERS}"
            );
            let remedy = "have the sender give all messages of a key the same priority, or none";
            findings.add(Severity::Advice, "priority", cause, remedy);
        }
        return Ok(Vec::new());
    }
    Ok(browser
        .groups(Grouping::Exchange, MAX_EXCHANGES)
        .await?
        .into_iter()
        .map(|(row, _)| row.exchange)
        .collect())
}

/// The name of the check, and what to do.
fn remedy(last_error: &str) -> (&'static str, &'static str) {
    use FailureKind::*;
    // An application that publishes by itself marks a return, and gives no cause.
    match FailureKind::of(last_error.as_bytes()).or(last_error.is_empty().then_some(Returned)) {
        Some(Returned) => {
            ("unroutable", "bind a queue, or correct the rows with `replay --set-routing-key`")
        }
        Some(ExchangeRefused) => (
            "refused",
            "declare the exchange, grant write permission, or use `replay --set-exchange`",
        ),
        Some(Refused | EndedConnection) => {
            ("refused", "change the broker's permission or size limit")
        }
        Some(QueueMissing) => {
            ("missing_queue", "declare the queue, or take it out of the topology")
        }
        Some(Nacked) => ("full_queue", "consume from the full queue, or raise its limit"),
        Some(Unconfirmed) => ("no_majority", "bring back the queue's nodes"),
        Some(Unrecorded) => (
            "unwritable_rows",
            "mend the constraint, trigger or policy; the relay then records the result by itself",
        ),
        Some(Unreadable) => (
            "failing_rows",
            "raise database.timeout if the rows are large, or else look at the server's log",
        ),
        Some(Invalid) => ("failing_rows", "correct the rows"),
        Some(UnknownAge) => (
            "failing_rows",
            "give new rows an expires_at; if these may still be sent, clear their last_error",
        ),
        Some(Expired) | None => ("failing_rows", "look at them with `outbox-relay list`"),
    }
}
