//! Rows, each with the reason why it is where it is.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use itertools::Itertools;
use serde::Serialize;

use super::{AdminError, Target};
use crate::domain::filter::State;
use crate::domain::message::builder::derived_id;
use crate::domain::row::Micros;
use crate::domain::stall::Stage;
use crate::domain::trouble::Trouble;
use crate::store::{Browser, Database, Grouping, Lease, Leases, Match, StoreError, Summary};

const MAX_SHOWN_BYTES: usize = 64 << 10;
const MAX_FAILURE_GROUPS: usize = 50;

#[derive(Serialize)]
pub struct Row {
    pub id: i64,
    /// For readers whose numbers end at 53 bits.
    id_text: String,
    pub state: State,
    pub why: String,
    pub held_by: Option<i64>,
    pub exchange: String,
    pub routing_key: String,
    pub ordering_key: Option<String>,
    pub message_id: Option<String>,
    pub attempts: u32,
    pub last_error: Option<String>,
    pub inserted_at: Option<String>,
    pub age_seconds: Option<f64>,
    pub next_attempt_at: Option<String>,
    pub dead_at: Option<String>,
    #[serde(flatten)]
    pub side: Side,
    /// Changes with its state, and when it has left that and come back.
    pub version: String,
}

/// The fields that only one kind of table has.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Side {
    Outbox {
        deliver_at: Option<String>,
        delivered_at: Option<String>,
        discarded_at: Option<String>,
    },
    Inbox {
        queue: String,
        processed_at: Option<String>,
        skipped_at: Option<String>,
    },
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    pub headers: Option<String>,
    pub properties: Option<String>,
    /// The start of the body, in one of these two.
    pub content: Option<String>,
    pub content_hex: Option<String>,
    pub body_bytes: i64,
    pub truncated: bool,
}

/// Rows that share a state, a destination and an error.
#[derive(Clone, Serialize)]
pub struct FailureGroup {
    pub state: State,
    pub exchange: String,
    pub routing_key: String,
    pub error: String,
    pub rows: i64,
    /// The lowest id among them.
    #[serde(skip)]
    pub example: i64,
}

pub async fn row(target: &Target, database: &Database, id: i64) -> Result<Detail, AdminError> {
    let browser = target.browser(database).await?;
    let matches = browser.find_ids(&[id]).await?;
    let row =
        explain(target, &browser, lease(target, database).await?.as_ref(), &matches).await?.pop();
    let (row, content) = row
        .zip(browser.content(id, MAX_SHOWN_BYTES).await?)
        .ok_or_else(|| target.no_such_row(id))?;
    let truncated = (content.body.len() as i64) < content.body_size;
    let text = match str::from_utf8(&content.body) {
        Ok(text) => Some(text),
        // The cut fell within a character.
        Err(error) if truncated && error.error_len().is_none() => {
            str::from_utf8(&content.body[..error.valid_up_to()]).ok()
        }
        Err(_) => None,
    };
    Ok(Detail {
        row,
        headers: unless_empty(&content.headers),
        properties: unless_empty(&content.properties),
        content: text.map(Into::into),
        content_hex: text.is_none().then(|| hex::encode(&content.body)),
        body_bytes: content.body_size,
        truncated,
    })
}

/// The largest groups first.
pub async fn failures(
    target: &Target,
    database: &Database,
) -> Result<Vec<FailureGroup>, StoreError> {
    let failure = |(Summary { row, state, exchange, routing_key, last_error, .. }, rows)| {
        FailureGroup { state, exchange, routing_key, error: last_error, example: row.id, rows }
    };
    Ok(target
        .browser(database)
        .await?
        .groups(Grouping::Failure, MAX_FAILURE_GROUPS)
        .await?
        .into_iter()
        .map(failure)
        .collect())
}

/// An outbox's.
pub(super) async fn lease(
    target: &Target,
    database: &Database,
) -> Result<Option<Lease>, StoreError> {
    match target {
        Target::Outbox(_) => Leases::new(database).read().await.map(Some),
        _ => Ok(None),
    }
}

pub(super) async fn explain(
    target: &Target,
    browser: &Browser,
    lease: Option<&Lease>,
    matches: &[Match],
) -> Result<Vec<Row>, StoreError> {
    let ids = matches
        .iter()
        .flat_map(|found| [Some(found.row.id), found.held_by])
        .flatten()
        .collect_vec();
    let summaries: HashMap<i64, Summary> =
        browser.summaries(ids).await?.into_iter().map(|it| (it.row.id, it)).collect();
    let describe = |found: &Match| {
        let own = summaries.get(&found.row.id)?;
        let blocker = found.held_by.and_then(|id| summaries.get(&id));
        let is_stamped = own.row.inserted_at != 0;
        let derived =
            lease.filter(|_| is_stamped).map(|it| derived_id(it.outbox_id, own.row).to_string());
        let [done_at, given_up_at] = [own.done_at, own.given_up_at].map(instant);
        let (why, side) = match target.outbox().zip(lease) {
            Some((outbox, lease)) => (
                why_unsent(own, lease, outbox.relay.compensate_after),
                Side::Outbox {
                    deliver_at: instant(own.deliver_at),
                    delivered_at: done_at,
                    discarded_at: given_up_at,
                },
            ),
            None => (
                why_unprocessed(own),
                Side::Inbox {
                    queue: own.queue.clone(),
                    processed_at: done_at,
                    skipped_at: given_up_at,
                },
            ),
        };
        Some(Row {
            id: own.row.id,
            id_text: own.row.id.to_string(),
            state: found.state,
            why: blocker.map_or(why, held_behind),
            held_by: found.held_by,
            exchange: own.exchange.clone(),
            routing_key: own.routing_key.clone(),
            ordering_key: unless_empty(&own.ordering_key),
            message_id: unless_empty(&own.message_id).or(derived),
            attempts: own.attempts,
            last_error: unless_empty(&own.last_error),
            inserted_at: instant(own.row.inserted_at),
            age_seconds: is_stamped
                .then(|| (own.read_at - own.row.inserted_at).max(0) as f64 / 1e6),
            next_attempt_at: instant(own.next_attempt_at),
            dead_at: instant(own.dead_at),
            side,
            version: version(found.state, own),
        })
    };
    Ok(matches.iter().filter_map(describe).collect())
}

/// Attempts are left out, or no row that is being retried could be acted on.
pub(super) fn version(state: State, row: &Summary) -> String {
    let changed_at = row.done_at.max(row.dead_at).max(row.given_up_at);
    format!("{state}-{:x}-{changed_at:x}", row.row.inserted_at)
}

pub(super) fn held_behind(blocker: &Summary) -> String {
    format!("held behind {} row {} of key {}", blocker.state, blocker.row.id, blocker.ordering_key)
}

fn why_unprocessed(row: &Summary) -> String {
    let error = unless_empty(&row.last_error);
    let next = match (row.state, instant(row.next_attempt_at)) {
        (State::Processed, _) => return "processed by a worker".to_owned(),
        (State::Skipped, _) => return "skipped; retry would hand it to a worker".to_owned(),
        (State::Dead, _) => return error.unwrap_or("a worker gave up on it".to_owned()),
        (_, Some(time)) if row.next_attempt_at > row.read_at => format!("next try at {time}"),
        _ => "waiting for a worker".to_owned(),
    };
    error.into_iter().chain([next]).join("; ")
}

fn why_unsent(row: &Summary, lease: &Lease, compensate_after: Duration) -> String {
    let error = unless_empty(&row.last_error);
    let time = |micros| instant(micros).unwrap_or_default();
    match row.state {
        State::Delivered => return "confirmed by the broker".to_owned(),
        State::Discarded => return "discarded; replay would send it".to_owned(),
        State::Dead => return error.unwrap_or("marked dead".to_owned()),
        State::Scheduled => return format!("scheduled for {}", time(row.deliver_at)),
        _ => {}
    }
    let is_young =
        ((row.read_at - row.row.inserted_at).unsigned_abs() as u128) < compensate_after.as_micros();
    let Trouble { stall, unwritable, .. } = &lease.report.trouble;
    let own_trouble = unwritable.as_ref().filter(|rows| rows.ids.contains(&row.row.id));
    let trouble = (own_trouble.map(|rows| format!("the relay cannot change it: {}", rows.cause)))
        .or(stall
            .as_ref()
            .filter(|stall| stall.stage != Stage::Source)
            .map(|stall| format!("the outbox is {stall}")));
    let obstacle = match () {
        () if lease.paused => "publishing is paused".to_owned(),
        () if !lease.is_live => "no relay is running".to_owned(),
        () if !lease.report.has_broker => "the relay cannot reach the broker".to_owned(),
        () if lease.report.is_blocked => "the broker blocks publishers".to_owned(),
        () if trouble.is_some() => trouble.unwrap_or_default(),
        () if is_young => "left to the application for relay.compensate_after".to_owned(),
        () if row.next_attempt_at > row.read_at => {
            format!("next try at {}", time(row.next_attempt_at))
        }
        () if error.is_some() => "it will be tried again".to_owned(),
        () => "due, and waiting its turn".to_owned(),
    };
    error.into_iter().chain([obstacle]).join("; ")
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

pub(super) fn instant(micros: Micros) -> Option<String> {
    let time = DateTime::from_timestamp_micros(micros).filter(|_| micros != 0)?;
    Some(time.to_rfc3339_opts(SecondsFormat::Secs, true))
}
