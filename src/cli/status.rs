//! `outbox-relay status`

use futures_util::future::join_all;
use serde_json::json;

use super::failure::{Errors, Failure};
use super::output::{Format, age, printable, table};
use crate::admin::{self, InboxStatus, Status};
use crate::config::{InboxSettings, OutboxSettings, Settings};
use crate::domain::backlog::SourceBacklog;
use crate::domain::dead_letters::CauseCount;
use crate::domain::receipts::report::ReceiverBacklog;
use crate::store::{Database, ErrorKind};

pub async fn execute(format: Format, settings: &Settings) -> Result<(), Failure> {
    let read = async |outbox: &OutboxSettings| {
        Database::visit(&outbox.database, async |it| admin::status(outbox, it).await).await
    };
    let read_inbox = async |inbox: &InboxSettings| {
        let dead_letters = admin::dead_letter_depth(inbox).await;
        Database::visit(&inbox.database, async |it| {
            admin::inbox_status(inbox, it, dead_letters).await
        })
        .await
    };
    let (outboxes, inboxes) = tokio::join!(
        join_all(settings.outboxes.iter().map(read)),
        join_all(settings.inboxes.iter().map(read_inbox))
    );
    let mut errors = Errors::new(settings);
    let outboxes = settings
        .outboxes
        .iter()
        .zip(outboxes)
        .filter_map(|(it, result)| errors.note(&it.name, result));
    let outboxes = Vec::from_iter(outboxes);
    let inboxes = settings.inboxes.iter().zip(inboxes).filter_map(|(it, result)| match result {
        // A user who watches only the outboxes need not have been given the inboxes.
        Err(error) if error.kind == ErrorKind::Setup && !settings.outboxes.is_empty() => {
            tracing::warn!(queue = it.queue, %error, "leaving out an inbox");
            None
        }
        result => errors.note(&it.queue, result),
    });
    let inboxes = Vec::from_iter(inboxes);
    let text = [describe_outboxes(&outboxes), describe_inboxes(&inboxes)].join("\n\n");
    format.print(&json!({ "outboxes": outboxes, "inboxes": inboxes }), text.trim_start())?;
    errors.finish()
}

fn describe_inboxes(all: &[InboxStatus]) -> String {
    let row = |InboxStatus { queue, backlog, instances, dead_letters, .. }: &InboxStatus| {
        let dead_letters = dead_letters.map_or("unknown".to_owned(), |it| it.to_string());
        let [ready, retrying, held, dead] = backlog.by_state().map(|(_, rows)| rows.to_string());
        let instances = instances.map_or("unknown".to_owned(), |it| it.to_string());
        [
            queue.clone(),
            ready,
            retrying,
            held,
            dead,
            age(backlog.oldest_unprocessed_seconds),
            instances,
            dead_letters,
        ]
    };
    let header =
        ["inbox", "ready", "retrying", "held", "dead", "oldest", "instances", "dead letters"];
    let stalls =
        all.iter().filter_map(|it| Some(format!("{}: {}", it.queue, it.stalled.as_ref()?)));
    let losses = all.iter().filter_map(|it| Some(format!("{}: {}", it.queue, it.lost?)));
    let causes = all.iter().flat_map(|inbox| {
        let describe = |it: &CauseCount| {
            format!("{}: {} dead letter(s): {}", inbox.queue, it.messages, it.cause)
        };
        inbox.dead_letter_causes.iter().map(describe)
    });
    let uncounted = all.iter().filter_map(|it| {
        Some(format!(
            "{}: cannot count the dead letters: {}",
            it.queue,
            it.dead_letters_error.as_ref()?
        ))
    });
    stalls
        .chain(losses)
        .chain(causes)
        .chain(uncounted)
        .fold(table(Some(header), all.iter().map(row)), |text, note| {
            format!("{text}\n{}", printable(&note))
        })
}

fn describe_receiver(receiver: &ReceiverBacklog) -> String {
    let ReceiverBacklog { queue, awaiting, lost, unrepaired, oldest_awaited_seconds } = receiver;
    if *awaiting == 0 {
        return format!("queue {queue} owes no receipt");
    }
    let oldest = age(*oldest_awaited_seconds);
    format!(
        "queue {queue} owes {awaiting} receipt(s), the oldest for {oldest}; {lost} lost, {unrepaired} unrepaired"
    )
}

fn describe_outboxes(all: &[Status]) -> String {
    let header =
        ["outbox", "unsent", "returned", "held", "scheduled", "dead", "oldest", "leader", "paused"];
    let row = |status: &Status| {
        let [unsent, returned, held, scheduled, dead] =
            status.backlog.by_state().map(|(_, rows)| rows.to_string());
        let oldest = age(status.backlog.oldest_pending_seconds);
        let leader = status.leader.clone().unwrap_or("none".to_owned());
        let paused = if status.paused { "yes" } else { "no" }.to_owned();
        [status.name.clone(), unsent, returned, held, scheduled, dead, oldest, leader, paused]
    };
    let mut text = table(Some(header), all.iter().map(row));
    for status @ Status { name, stalled, unwritable, backlog, receipts, .. } in all {
        let to_replay = receipts.backlog.to_replay;
        let notes = [
            status.broker_error().map(|cause| format!("the leader has no broker: {cause}")),
            stalled.as_ref().map(ToString::to_string),
            unwritable.as_ref().map(ToString::to_string),
            receipts.receipt_error.clone(),
            (to_replay > 0).then(|| format!("replays have yet to send {to_replay} row(s)")),
        ];
        let sources =
            backlog.sources.iter().map(|SourceBacklog { table, pending, error, .. }| match error {
                Some(error) => format!("source {table} cannot be counted: {error}"),
                None => format!(
                    "{} of the unsent rows are still in source {table}",
                    pending.unwrap_or(0)
                ),
            });
        text.extend(
            notes
                .into_iter()
                .flatten()
                .chain(sources)
                .chain(receipts.backlog.receivers.iter().map(describe_receiver))
                .map(|note| format!("\n{name}: {}", printable(&note))),
        );
    }
    text
}
