//! What the waiting rows say.

use super::{Findings, Severity};
use crate::admin::rows::{Failure, failures, held_behind};
use crate::domain::filter::State;
use crate::domain::message::Destination;
use crate::store::{Grouping, Store, StoreError};

const MAX_HELD_KEYS: usize = 10;
const MAX_EXCHANGES: usize = 100;

/// Gives the exchanges that rows wait for.
pub async fn examine(
    store: &mut Store,
    findings: &mut Findings,
) -> Result<Vec<String>, StoreError> {
    for Failure { state, exchange, routing_key, error, rows, example } in failures(store).await? {
        let (check, remedy) = remedy(&error);
        let destination = Destination { exchange, routing_key };
        let cause = format!("{rows} {state} row(s) for {destination}, from row {example}: {error}");
        match state {
            State::Dead => findings.problem(
                "dead_rows",
                cause,
                format!("{remedy}; then replay them, or else discard them"),
            ),
            _ => findings.problem(check, cause, remedy),
        }
    }
    for (blocker, rows) in store.groups(Grouping::Blocker, MAX_HELD_KEYS).await? {
        // Waiting for a scheduled row is what the application asked for.
        let severity =
            if blocker.state == State::Scheduled { Severity::Advice } else { Severity::Problem };
        let id = blocker.row.id;
        let remedy = format!("see `outbox-relay show {id}`, then `replay {id}` or `discard {id}`");
        findings.add(
            severity,
            "held_key",
            format!("{rows} row(s) {}", held_behind(&blocker)),
            remedy,
        );
    }
    Ok(store
        .groups(Grouping::Exchange, MAX_EXCHANGES)
        .await?
        .into_iter()
        .map(|(row, _)| row.exchange)
        .collect())
}

fn remedy(error: &str) -> (&'static str, &'static str) {
    match error.split(':').next().unwrap_or_default() {
        // An application that publishes by itself marks a return, and gives no cause.
        "returned" | "" => {
            ("unroutable", "bind a queue, or correct the rows with `replay --set-routing-key`")
        }
        "exchange refused" => (
            "refused",
            "declare the exchange, grant write permission, or use `replay --set-exchange`",
        ),
        "refused" | "refused with the connection" => {
            ("refused", "change the broker's permission or size limit")
        }
        "nacked" => ("full_queue", "consume from the full queue, or raise its limit"),
        "unconfirmed" => ("no_majority", "bring back the queue's nodes"),
        "unrecorded" => (
            "unwritable_rows",
            "mend the constraint, trigger or policy; the relay then records the result by itself",
        ),
        "unreadable" => (
            "failing_rows",
            "raise database.timeout if the rows are large, or else look at the server's log",
        ),
        "invalid" => ("failing_rows", "correct the rows"),
        _ => ("failing_rows", "look at them with `outbox-relay list`"),
    }
}
