//! Takes the rows of a source over into the outbox, in order, and works round those that will not go.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Outbox;
use crate::config::Dialect;
use crate::domain::batch_size::BatchSize;
use crate::domain::bisection::Bisection;
use crate::domain::progress::Unwritable;
use crate::domain::retry::Reconnects;
use crate::domain::source_order::{Held, OrderHold};
use crate::store::{ErrorKind, SourceKey, SourceTable, StoreError};
use crate::telemetry::Condition;

/// The source may have to be sorted for each list, so one list serves many batches.
const LIST_ROWS: usize = 20_000;
/// How far to search for a row whose ordering key cannot be computed.
const SEARCH_ROWS: usize = 1_000_000;
const BATCH_ROWS: usize = 1000;
/// Each of them is named in every list. Beyond this, the source stalls.
const MAX_ASIDE: usize = 10_000;
/// If so many rows in a row do not fit, the fault is likely the mapping's.
const SUSPECT_MISFITS: usize = 100;
const RETRIES_PER_ROUND: usize = 20;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(15);
const MIN_PAUSE: Duration = Duration::from_millis(2);
/// A list that scans must leave the database to others.
const REST_PER_LIST: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(5);

/// How one source stands.
#[derive(Clone)]
pub struct SourceState {
    /// When it last moved a row, or had none to move.
    pub was_well_at: Instant,
    /// What has gone wrong since.
    pub cause: String,
    pub is_caught_up: bool,
    pub aside: Option<Unwritable>,
}

/// It counts as changed only when rows may have been moved.
pub type SourceStates = watch::Sender<Vec<SourceState>>;

pub fn states(outbox: &Outbox) -> SourceStates {
    let state = |source: &crate::config::SourceSettings| SourceState {
        was_well_at: Instant::now(),
        cause: format!("source {}: the database does not answer", source.table),
        is_caught_up: false,
        aside: None,
    };
    watch::Sender::new(outbox.settings.sources.iter().map(state).collect())
}

/// `permit` is `None` while the outbox is paused.
pub async fn take_over(
    outbox: &Outbox<'_>,
    states: &SourceStates,
    permit: watch::Receiver<Option<Instant>>,
) -> Infallible {
    let takers = outbox.settings.sources.iter().enumerate().map(|(index, source)| {
        let taker = Taker {
            outbox,
            states,
            index,
            permit: permit.clone(),
            table: SourceTable::new(&outbox.database, source),
            size: BatchSize::new(BATCH_ROWS / 4, BATCH_ROWS, outbox.settings.database.timeout),
            aside: BTreeMap::new(),
            order_hold: None,
            last_place: 0,
        };
        taker.run()
    });
    futures_util::future::join_all(takers).await;
    std::future::pending().await
}

struct Taker<'a> {
    outbox: &'a Outbox<'a>,
    states: &'a SourceStates,
    index: usize,
    permit: watch::Receiver<Option<Instant>>,
    table: SourceTable,
    size: BatchSize,
    aside: BTreeMap<SourceKey, Aside>,
    order_hold: Option<OrderHold>,
    last_place: u64,
}

/// A row that could not be taken.
struct Aside {
    cause: String,
    /// The ordering key whose rows wait behind it, or empty.
    holds: Vec<u8>,
    /// In the order of the source.
    place: u64,
    /// How far it suggests that no row can be taken. It is 0 once another has been.
    suspicion: usize,
    delay: Duration,
    retry_at: Instant,
}

impl Taker<'_> {
    async fn run(mut self) -> Infallible {
        let mut condition = Condition::new("take rows from a source");
        let mut reconnects = Reconnects::default();
        let mut pause = MIN_PAUSE;
        let mut is_checked = false;
        let longest = self.outbox.settings.relay.poll_interval;
        loop {
            if !self.is_permitted() {
                // A pause is no stall, and a lease that has run out is reported as such.
                self.report(|state| {
                    (state.was_well_at, state.is_caught_up) = (Instant::now(), false)
                });
                sleep(longest).await;
                continue;
            }
            let round = async {
                if !std::mem::replace(&mut is_checked, true) {
                    self.table.check().await?;
                }
                self.round().await.map_err(|error| self.table.named(error))
            };
            match round.await {
                Ok((taken, rest)) => {
                    condition.succeeded();
                    reconnects = Reconnects::default();
                    pause = if taken > 0 { MIN_PAUSE } else { pause + pause / 4 }.min(longest);
                    sleep(rest.map_or(Duration::ZERO, |rest| rest.max(pause))).await;
                }
                Err(error) => {
                    // The check names the setting at fault, which the failed statement does not.
                    is_checked = false;
                    condition.failed(&error);
                    self.report(|state| {
                        (state.cause, state.is_caught_up) = (error.to_string(), false)
                    });
                    sleep(reconnects.next_delay()).await;
                }
            }
        }
    }

    fn is_permitted(&self) -> bool {
        self.permit.borrow().is_some_and(|until| Instant::now() < until)
    }

    fn report(&self, change: impl FnOnce(&mut SourceState)) {
        self.states.send_if_modified(|states| {
            change(&mut states[self.index]);
            false
        });
    }

    /// Gives the number of rows moved, and the least rest unless more are waiting.
    async fn round(&mut self) -> Result<(u64, Option<Duration>), StoreError> {
        let mut taken = self.retry().await?;
        let started = Instant::now();
        let keys = match self.list().await {
            Err(error) if error.kind == ErrorKind::Rejected => {
                return self.set_aside_rows_without_key(error).await.map(|()| (taken, None));
            }
            keys => keys?,
        };
        let Some(keys) = keys else { return Ok((taken, None)) };
        let listed = keys.len();
        let rest = (started.elapsed() * REST_PER_LIST).min(MAX_REST);
        let is_well = listed == 0
            && self.stalling_hold().is_none()
            && self.aside.values().map(|it| it.suspicion).sum::<usize>() < SUSPECT_MISFITS;
        let name = &self.table.settings.table;
        self.report(|state| {
            state.is_caught_up = listed == 0;
            if let Some(hold) = self.stalling_hold() {
                state.cause = hold.describe();
            }
            if is_well {
                state.was_well_at = Instant::now();
                state.cause = format!("source {name}: its rows do not move");
            }
        });
        let mut parts = Bisection::in_order(keys);
        while let Some(part) = parts.next(self.size.get()).filter(|_| self.is_permitted()) {
            match self.take(&part).await? {
                Ok(rows) => taken += rows,
                Err(error) => {
                    if let Some(key) = parts.halve(part).and_then(|mut alone| alone.pop())
                        && self.set_aside(key, error, FIRST_RETRY).await?
                    {
                        // The rest of this list may have rows of the key that is now held.
                        return Ok((taken, None));
                    }
                }
            }
        }
        Ok((taken, (listed < LIST_ROWS || taken == 0).then_some(rest)))
    }

    /// The next rows, without those that are set aside, wait for one of those, or have no known order.
    /// `None` if only another list can tell whether there are any.
    async fn list(&mut self) -> Result<Option<Vec<SourceKey>>, StoreError> {
        let aside = self.aside.keys().collect_vec();
        let list = async |order_hold: &Option<OrderHold>| {
            let behind_aside =
                self.aside.values().map(|it| it.holds.clone()).filter(|it| !it.is_empty());
            let held = order_hold.as_ref().map(|it| it.held.clone()).unwrap_or_default();
            self.table.list(&aside, &held.and(behind_aside), LIST_ROWS).await
        };
        let mut keys = list(&self.order_hold).await?;
        if keys.is_empty() && self.order_hold.is_none() {
            return Ok(Some(keys));
        }
        let hold = self.table.order_hold(&aside).await?;
        let mut is_whole = true;
        if hold.as_ref().map(|it| &it.held) != self.order_hold.as_ref().map(|it| &it.held) {
            // The hold says nothing of rows that have come since the first list.
            let judged: HashSet<SourceKey> = keys.into_iter().collect();
            keys = list(&hold).await?;
            is_whole = keys.extract_if(.., |key| !judged.contains(key)).count() == 0;
        }
        self.order_hold = hold;
        self.report_aside();
        Ok((is_whole || !keys.is_empty()).then_some(keys))
    }

    /// A hold on every ordering key is a stall, even while rows without one move.
    fn stalling_hold(&self) -> Option<&OrderHold> {
        self.order_hold.as_ref().filter(|it| it.held == Held::AllKeys)
    }

    /// A list has failed over a value. Passes its error on, unless some row's ordering key explains it.
    async fn set_aside_rows_without_key(&mut self, error: StoreError) -> Result<(), StoreError> {
        let keys =
            self.table.list(&self.aside.keys().collect_vec(), &Held::default(), SEARCH_ROWS).await;
        let found =
            self.table.without_ordering_key(keys.map_err(StoreError::without_values)?).await?;
        if found.is_empty() {
            return Err(error.without_values());
        }
        for (key, error) in found {
            self.set_aside(key, error, FIRST_RETRY).await?;
        }
        Ok(())
    }

    /// The inner error is the rows' fault.
    async fn take(&mut self, keys: &[SourceKey]) -> Result<Result<u64, StoreError>, StoreError> {
        let started = Instant::now();
        let result = self.table.take(keys).await;
        match &result {
            Ok(0) => {}
            Ok(_) => {
                self.size.succeeded(keys.len(), started.elapsed());
                self.aside.values_mut().for_each(|it| it.suspicion = 0);
                self.states.send_modify(|states| {
                    if self.stalling_hold().is_none() {
                        states[self.index].was_well_at = Instant::now();
                    }
                });
                // SQLite has one writer, and the application's must get its turn.
                if self.outbox.settings.database.url.dialect() == Dialect::Sqlite {
                    sleep(started.elapsed()).await;
                }
            }
            Err(error) => match error.kind {
                ErrorKind::TimedOut => self.size.timed_out(keys.len()),
                ErrorKind::Rejected | ErrorKind::Aborted | ErrorKind::Locked => {}
                _ => {
                    // It may have committed all the same.
                    self.states.send_modify(|_| {});
                    return Err(error.clone());
                }
            },
        }
        Ok(result)
    }

    /// Says whether the row holds back its ordering key. Without `hold_key`, one that does not fit does not.
    async fn set_aside(
        &mut self,
        key: SourceKey,
        error: StoreError,
        delay: Duration,
    ) -> Result<bool, StoreError> {
        let is_new = !self.aside.contains_key(&key);
        if is_new && self.aside.len() >= MAX_ASIDE {
            return Err(error
                .about(format!("more than {MAX_ASIDE} rows cannot be taken, such as key {key}")));
        }
        let holds = match error.kind != ErrorKind::Rejected || self.table.settings.hold_key {
            true => self.table.ordering_key_of(&key).await?,
            false => Vec::new(),
        };
        let cause = format!("source {}, key {key}: {error}", self.table.settings.table);
        let is_holding = !holds.is_empty();
        let suspicion = match error.kind {
            ErrorKind::Aborted => SUSPECT_MISFITS,
            kind => usize::from(kind == ErrorKind::Rejected),
        };
        self.last_place += 1;
        let (place, suspicion) = self
            .aside
            .get(&key)
            .map_or((self.last_place, suspicion), |it| (it.place, it.suspicion));
        if suspicion > 0 {
            self.report(|state| state.cause = cause.clone());
        }
        self.aside.insert(
            key,
            Aside { cause, holds, place, suspicion, delay, retry_at: Instant::now() + delay },
        );
        self.report_aside();
        Ok(is_holding)
    }

    fn report_aside(&self) {
        let first = self.aside.values().next();
        let rows = first.map(|it| Unwritable {
            rows: self.aside.len(),
            ids: Vec::new(),
            cause: it.cause.clone(),
        });
        let held = self.order_hold.as_ref().map(|it| Unwritable {
            rows: it.rows,
            ids: Vec::new(),
            cause: it.describe(),
        });
        self.report(|state| state.aside = held.into_iter().chain(rows).reduce(Unwritable::and));
    }

    /// Tries some of the rows that are set aside again, but not for so long that others wait.
    async fn retry(&mut self) -> Result<u64, StoreError> {
        let started = Instant::now();
        let mut taken = 0;
        let due = self.aside.iter().filter(|(_, it)| it.retry_at <= started);
        let due = due
            .k_smallest_by_key(RETRIES_PER_ROUND, |(_, it)| (it.retry_at, it.place))
            .map(|(key, it)| (key.clone(), it.delay));
        for (key, delay) in
            due.collect_vec().into_iter().take_while(|_| started.elapsed() < FIRST_RETRY / 2)
        {
            match self.take(std::slice::from_ref(&key)).await? {
                Ok(rows) => {
                    taken += rows;
                    self.aside.remove(&key);
                    // What cured this one has likely cured others. They are tried in their order.
                    if self.aside.values().any(|it| it.retry_at > started) {
                        self.aside.values_mut().for_each(|it| it.retry_at = started);
                    }
                    self.report_aside();
                }
                Err(error) => _ = self.set_aside(key, error, (delay * 2).min(MAX_RETRY)).await?,
            }
        }
        Ok(taken)
    }
}
