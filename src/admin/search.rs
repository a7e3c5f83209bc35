//! Searches rows in every state. Unless an optional index serves, it walks the primary key.

use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use crate::domain::filter::Order;
use crate::domain::row::Micros;
use crate::domain::walk::{Pace, Walk};
use crate::store::{Browser, Match, Search, StoreError};

const ROWS_PER_SLICE: usize = 10_000;
/// Someone waits for the answer, so it rests less than other scans.
const SEARCHING: Pace = Pace::one_in(2);
/// Whoever has an answer already does not want to wait long for more.
const TIME_FOR_MORE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Found {
    pub matches: Vec<Match>,
    /// Where to go on, unless this is all.
    pub next_after: Option<i64>,
    pub reach: Reach,
}

/// How far a search has come.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    pub rows: u64,
    /// When the furthest of those was inserted, or 0.
    pub inserted_at: Micros,
    pub is_indexed: bool,
}

/// No slice begins after `time`. Reports its reach after each.
pub async fn run(
    browser: &Browser,
    search: &Search<'_>,
    time: Duration,
    progress: impl FnMut(Reach),
) -> Result<Found, StoreError> {
    let mut found = Found::default();
    let ids = match browser.look_up(search).await? {
        // A derived id is in the index only if it was stored.
        Some(ids) if !ids.is_empty() || search.derived_id().is_none() => {
            found.reach.is_indexed = true;
            ids
        }
        _ => walk(browser, search, time, &mut found, progress).await?,
    };
    let page = &ids[..ids.len().min(search.limit)];
    if page.len() < ids.len() {
        found.next_after = page.last().copied();
    }
    if !page.is_empty() {
        found.matches = browser.find_ids(page).await?;
    }
    // Only now is it known which rows are held.
    found.matches.retain(|it| search.filter.only_state().is_none_or(|state| it.state == state));
    if search.order == Order::NewestFirst {
        found.matches.reverse();
    }
    Ok(found)
}

async fn walk(
    browser: &Browser,
    search: &Search<'_>,
    time: Duration,
    found: &mut Found,
    mut progress: impl FnMut(Reach),
) -> Result<Vec<i64>, StoreError> {
    let started = Instant::now();
    let mut walk = Walk::new(SEARCHING, ROWS_PER_SLICE, browser.timeout(), started);
    walk.skip_to(search.after);
    let mut ids = Vec::new();
    loop {
        let slice = walk.slice();
        let slice_started = Instant::now();
        let scanned = match browser.scan(search, slice).await {
            Err(error) if walk.failed(error.is_timeout(), Instant::now()) => {
                continue;
            }
            result => result?,
        };
        let Some(scanned) = scanned else { return Ok(ids) };
        ids.extend(scanned.matches);
        found.reach.rows += scanned.rows as u64;
        found.reach.inserted_at = scanned.last.inserted_at;
        progress(found.reach);
        // No other row has a derived id that one row has.
        if scanned.rows < slice.rows || scanned.has_derived_id || ids.len() > search.limit {
            return Ok(ids);
        }
        if started.elapsed() >= if ids.is_empty() { time } else { time.min(TIME_FOR_MORE) } {
            found.next_after = Some(scanned.last.id);
            return Ok(ids);
        }
        walk.advance(Some(scanned.last.id), slice_started.elapsed(), Instant::now());
        sleep_until(walk.due_at().into()).await;
    }
}
