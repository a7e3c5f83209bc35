//! A page of rows: those that wait, or what a search through all of them has found.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::reasons::Leadership;
use super::rows::{Row, explain, instant};
use super::search::{self, Found, Reach};
use super::{AdminError, Observer, Target};
use crate::domain::filter::{Filter, Order, State, StateFilter};
use crate::store::{Database, Search};

const MAX_PAGE_ROWS: u64 = 1000;

pub struct Request {
    pub filter: Filter,
    pub newest_first: bool,
    /// In the page's own order.
    pub after: Option<i64>,
    pub limit: u64,
    /// How long a search goes on while it finds nothing.
    pub search_time: Duration,
}

#[derive(Serialize, JsonSchema)]
pub struct Page {
    pub rows: Vec<Row>,
    pub has_more: bool,
    /// As text, like a row's `id_text`.
    pub next_after: Option<String>,
    pub searched: Option<Searched>,
    /// Finished rows are deleted, so one that is not here may have been.
    pub may_be_removed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Searched {
    pub rows: u64,
    pub back_to: Option<String>,
    /// No further row matches.
    pub complete: bool,
    pub indexed: bool,
}

/// A search reports the number of rows that it has looked at so far.
pub async fn page(
    target: &Target,
    database: &Database,
    observer: &Observer,
    request: &Request,
    mut progress: impl FnMut(u64),
) -> Result<Page, AdminError> {
    let Request { ref filter, after, limit, .. } = *request;
    check(request).and(target.check_state(filter))?;
    let is_newest_first = request.newest_first || filter.is_lookup();
    let order = if is_newest_first { Order::NewestFirst } else { Order::OldestFirst };
    let is_search = match filter.state_meant() {
        _ if filter.is_lookup() => true,
        // An index has these, however far back they lie.
        _ if filter.owing_queue().is_some() => false,
        // Oldest first, scripts count on a full page.
        Some(StateFilter::Only(State::Delivered)) => is_newest_first,
        Some(StateFilter::Only(state)) => matches!(state, State::Processed | State::Skipped),
        Some(StateFilter::Any) => true,
        None => false,
    };
    let browser = target.browser(database).await?;
    if filter.goes_by_delivery_time() {
        browser.require_delivery_times().await?;
    }
    let leadership = Leadership::read(target, database, observer).await?;
    let mut found = Found::default();
    if is_search {
        let outbox_id = leadership.as_ref().map(|it| it.lease.outbox_id);
        let search = Search { filter, order, after, limit: limit as usize, outbox_id };
        found = search::run(&browser, &search, request.search_time, |reach| progress(reach.rows))
            .await?;
    } else {
        found.matches = browser.find(filter, order, after, limit + 1).await?;
        let has_more = found.matches.len() as u64 > limit;
        found.matches.truncate(limit as usize);
        found.next_after = found.matches.last().filter(|_| has_more).map(|it| it.row.id);
    }
    let Found { mut matches, next_after, reach: Reach { rows, inserted_at, is_indexed } } = found;
    if let Some(id) =
        filter.search.as_ref().filter(|_| after.is_none()).and_then(|it| it.parse().ok())
    {
        // However far back it lies.
        matches.retain(|it| it.row.id != id);
        let by_id = browser.find_ids(&[id]).await?.into_iter();
        matches.splice(
            ..0,
            by_id.filter(|it| filter.only_state().is_none_or(|state| it.state == state)),
        );
    }
    let mut explained = explain(target, database, &browser, leadership.as_ref(), &matches).await?;
    if let Some(text) = &filter.search {
        explained.iter_mut().for_each(|row| row.matched_by = fields_with(text, row));
    }
    Ok(Page {
        rows: explained,
        has_more: next_after.is_some(),
        next_after: next_after.map(|id| id.to_string()),
        searched: is_search.then(|| Searched {
            rows,
            back_to: instant(inserted_at),
            complete: next_after.is_none(),
            indexed: is_indexed,
        }),
        may_be_removed: target.removal().is_some(),
    })
}

/// A number can be one row's id, another's key and a third's message id.
fn fields_with(text: &str, row: &Row) -> Vec<&'static str> {
    // A derived id is found however it is spelt.
    let is_same_uuid = |id: &str| Uuid::try_parse(text).is_ok_and(|it| it.to_string() == id);
    let fields = [
        ("id", text.parse() == Ok(row.id)),
        ("message_id", row.message_id.as_deref().is_some_and(|id| id == text || is_same_uuid(id))),
        ("ordering_key", row.ordering_key.as_deref() == Some(text)),
    ];
    fields.into_iter().filter_map(|(name, has_it)| has_it.then_some(name)).collect()
}

fn check(Request { filter, limit, .. }: &Request) -> Result<(), AdminError> {
    let cause = match (filter.message_id.as_deref(), filter.search.as_deref()) {
        _ if !(1..=MAX_PAGE_ROWS).contains(limit) => {
            format!("the limit is {limit}; set it between 1 and {MAX_PAGE_ROWS}")
        }
        (Some(_), Some(_)) => "give a message id or a search, not both".into(),
        (Some(""), _) | (_, Some("")) => "the text to look for is empty".into(),
        _ => return Ok(()),
    };
    Err(AdminError::Usage(cause))
}
