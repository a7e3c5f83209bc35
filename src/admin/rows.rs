//! Rows, each with the reason why it is where it is.

use std::collections::HashMap;

use chrono::{DateTime, SecondsFormat};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::reasons::{Leadership, Observer, held_behind, why_unprocessed, why_unsent};
use super::receipts::{Entries, RowReceipt};
use super::selection::by_ids;
use super::{AdminError, Target};
use crate::domain::filter::State;
use crate::domain::message::builder::derived_id;
use crate::domain::message::timing::END_OF_TIME;
use crate::domain::row::Micros;
use crate::store::{Browser, Database, Grouping, Match, StoreError, Summary};

const MAX_SHOWN_BYTES: usize = 64 << 10;
/// RabbitMQ's largest default limit on a message.
const MAX_BODY_BYTES: usize = 128 << 20;
const MAX_FAILURE_GROUPS: usize = 50;

#[derive(Serialize, JsonSchema)]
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
    pub expires_at: Option<String>,
    pub next_attempt_at: Option<String>,
    pub dead_at: Option<String>,
    #[serde(flatten)]
    pub side: Side,
    /// Changes with its state, and when it has left that and come back.
    pub version: String,
    /// In a search: the fields that have the text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matched_by: Vec<&'static str>,
}

/// The fields that only one kind of table has.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Side {
    Outbox {
        deliver_at: Option<String>,
        delivered_at: Option<String>,
        discarded_at: Option<String>,
        receipts: Vec<RowReceipt>,
    },
    Inbox {
        queue: String,
        processed_at: Option<String>,
        skipped_at: Option<String>,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    pub headers: Option<String>,
    pub properties: Option<String>,
    /// The start of the body, in one of these two.
    pub content: Option<String>,
    pub content_hex: Option<String>,
    /// The body is stored as bytes, even if it happens to be text.
    pub binary: bool,
    pub body_bytes: i64,
    pub truncated: bool,
}

/// Rows that share a state, a destination and an error.
#[derive(Clone, Serialize, JsonSchema)]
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

pub async fn row(
    target: &Target,
    database: &Database,
    observer: &Observer,
    id: i64,
) -> Result<Detail, AdminError> {
    let browser = target.browser(database).await?;
    let matches = browser.find_ids(&[id]).await?;
    let leadership = Leadership::read(target, database, observer).await?;
    let row = explain(target, database, &browser, leadership.as_ref(), &matches).await?.pop();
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
        row: Row { last_error: unless_empty(&content.last_error), ..row },
        binary: content.is_binary,
        headers: unless_empty(&content.headers),
        properties: unless_empty(&content.properties),
        content: text.map(Into::into),
        content_hex: text.is_none().then(|| hex::encode(&content.body)),
        body_bytes: content.body_size,
        truncated,
    })
}

/// A row's whole body, as it is stored.
pub async fn body(target: &Target, database: &Database, id: i64) -> Result<Vec<u8>, AdminError> {
    let browser = target.browser(database).await?;
    // A shared table may hold it for another queue.
    by_ids(target, &browser, &[id]).await?;
    let content =
        browser.content(id, MAX_BODY_BYTES).await?.ok_or_else(|| target.no_such_row(id))?;
    if (content.body.len() as i64) < content.body_size {
        return Err(AdminError::Usage(format!(
            "the body has {} bytes, and at most {MAX_BODY_BYTES} can be fetched; read it from the table",
            content.body_size
        )));
    }
    Ok(content.body)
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

pub(super) async fn explain(
    target: &Target,
    database: &Database,
    browser: &Browser,
    leadership: Option<&Leadership>,
    matches: &[Match],
) -> Result<Vec<Row>, StoreError> {
    let ids = matches
        .iter()
        .flat_map(|found| [Some(found.row.id), found.held_by])
        .flatten()
        .collect_vec();
    let summaries: HashMap<i64, Summary> =
        browser.summaries(ids).await?.into_iter().map(|it| (it.row.id, it)).collect();
    let entries = match leadership {
        Some(leadership) => Entries::read(database, &leadership.lease, matches).await?,
        None => Entries::default(),
    };
    let describe = |found: &Match| {
        let own = summaries.get(&found.row.id)?;
        let blocker = found.held_by.and_then(|id| summaries.get(&id));
        let is_stamped = own.row.inserted_at != 0;
        let derived = leadership
            .filter(|_| is_stamped)
            .map(|it| derived_id(it.lease.outbox_id, own.row).to_string());
        let [done_at, given_up_at] = [own.done_at, own.given_up_at].map(instant);
        let (why, side) = match target.outbox().zip(leadership) {
            Some((outbox, leadership)) => (
                why_unsent(own, outbox, leadership),
                Side::Outbox {
                    deliver_at: instant(own.deliver_at),
                    delivered_at: done_at,
                    discarded_at: given_up_at,
                    receipts: entries.receipts_of(own, outbox),
                },
            ),
            None => (
                why_unprocessed(own, target.retention().is_some()),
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
            expires_at: instant(own.expires_at).filter(|_| own.expires_at < END_OF_TIME),
            next_attempt_at: instant(own.next_attempt_at),
            dead_at: instant(own.dead_at),
            side,
            version: version(found.state, own),
            matched_by: Vec::new(),
        })
    };
    Ok(matches.iter().filter_map(describe).collect())
}

/// Attempts are left out, or no row that is being retried could be acted on.
pub(super) fn version(state: State, row: &Summary) -> String {
    let changed_at = row.done_at.max(row.dead_at).max(row.given_up_at);
    format!("{state}-{:x}-{changed_at:x}", row.row.inserted_at)
}

pub(super) fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

pub(super) fn instant(micros: Micros) -> Option<String> {
    let time = DateTime::from_timestamp_micros(micros).filter(|_| micros != 0)?;
    Some(time.to_rfc3339_opts(SecondsFormat::Secs, true))
}
