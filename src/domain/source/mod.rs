//! Decides how the rows of a source are taken over into the outbox.
//!
//! A [`Taker`] says which statement to run next, and is told how it ended. It works in rounds:
//!
//! 1. *List* the first pending rows, without those that are set aside or wait behind one.
//! 2. *Check the order*: leave out the ordering keys whose order the table does not tell.
//! 3. *Take* the rows in batches. A batch that fails goes to the isolator, and its suspects are set aside.
//!
//! Between two rounds, some rows that are set aside get a round of their own.

mod key;
mod order;
mod set_aside;

use std::collections::HashMap;
use std::time::{Duration, Instant};

pub use key::{SourceKey, SourceRow};
pub use order::{Held, OrderHold};
use set_aside::SetAside;

use super::batch_size::BatchSize;
use super::isolator::{Attempt, Fault, MAX_SET_ASIDE, Suspects};
use super::retry::Reconnects;
use super::trouble::Unwritable;
use super::walk::Pace;

/// A list may have to sort the whole table, and must leave the database to others.
const LISTS: Pace = Pace::one_in(5).at_most(Duration::from_secs(5));
/// Between two lists while rows keep coming. In a lull it grows to the poll interval.
const MIN_PAUSE: Duration = Duration::from_millis(2);

/// By row. A row that is gone, or whose key cannot be computed, is missing.
pub type OrderingKeys = HashMap<SourceKey, Vec<u8>>;

#[derive(Clone)]
pub struct TakerSettings {
    pub table: String,
    /// One list serves many batches, since it may be slow.
    pub list_rows: usize,
    pub batch_rows: usize,
    pub has_ordering_key: bool,
    pub hold_key: bool,
    /// The pace of batches. SQLite has one writer, and the application must get its turn.
    pub takes: Pace,
    pub poll_interval: Duration,
    pub timeout: Duration,
}

#[derive(Debug)]
pub enum Request {
    /// That the settings fit the table. Unlike a failed statement, this names the setting at fault.
    CheckSettings,
    List {
        set_aside: Vec<SourceKey>,
        held: Held,
        rows: usize,
    },
    /// A list has failed over a value. Look for rows whose ordering key cannot be computed.
    FindBadOrderingKeys {
        set_aside: Vec<SourceKey>,
    },
    CheckOrder {
        set_aside: Vec<SourceKey>,
    },
    ReadOrderingKeys(Vec<SourceRow>),
    Take(Attempt<SourceRow>),
}

#[derive(Debug)]
pub enum Answer {
    SettingsFit,
    Listed(Vec<SourceKey>),
    /// The list, or the check of its order, has failed over some row's value.
    ListRejected {
        cause: String,
    },
    BadOrderingKeys(Vec<Suspects<SourceRow>>),
    Order(Option<OrderHold>),
    OrderingKeys(OrderingKeys),
    /// The number of rows that were still pending, or why the rows are to blame.
    Took(Attempt<SourceRow>, Result<u64, Fault<SourceKey>>),
    /// No row is to blame. `attempt` is given back if the request had one.
    Failed {
        cause: String,
        attempt: Option<Attempt<SourceRow>>,
    },
}

impl Answer {
    /// A take whose answer was lost may have committed all the same.
    pub fn may_have_moved_rows(&self) -> bool {
        matches!(self, Self::Took(_, Ok(_)) | Self::Failed { attempt: Some(_), .. })
    }
}

/// How one source stands.
#[derive(Clone, Debug)]
pub struct SourceState {
    /// When it last moved a row, or had none to move.
    pub well_at: Instant,
    /// What has gone wrong since.
    pub cause: String,
    /// Its last list found no row that could be taken.
    pub is_caught_up: bool,
    pub untaken: Option<Unwritable>,
}

/// What a round waits for before it can take rows.
enum Step {
    Take,
    FindBadOrderingKeys {
        list_error: String,
    },
    CheckOrder(Vec<SourceRow>),
    /// The order hold has changed since the list, which may therefore have rows that it holds.
    LeaveOutHeld(Vec<SourceRow>),
    SetAside(Suspects<SourceRow>),
}

#[derive(Default)]
struct Round {
    /// How long its list took, and whether that was full. `None` for a round of retries.
    list: Option<(Duration, bool)>,
    /// It has taken rows or set them aside, so the next list will give others.
    has_changed_rows: bool,
    /// Read only once they are needed, which is rare.
    ordering_keys: Option<OrderingKeys>,
}

pub struct Taker {
    settings: TakerSettings,
    state: SourceState,
    step: Step,
    round: Round,
    set_aside: SetAside,
    order_hold: Option<OrderHold>,
    batch_size: BatchSize,
    are_settings_checked: bool,
    has_retried_since_list: bool,
    pause: Duration,
    next_list_at: Instant,
    rests_until: Instant,
    reconnects: Reconnects,
}

impl Taker {
    pub fn new(settings: TakerSettings, now: Instant) -> Self {
        let TakerSettings { batch_rows, timeout, .. } = settings;
        Self {
            state: SourceState {
                well_at: now,
                cause: format!("source {}: the database does not answer", settings.table),
                is_caught_up: false,
                untaken: None,
            },
            step: Step::Take,
            round: Round::default(),
            set_aside: SetAside::new(settings.hold_key),
            order_hold: None,
            batch_size: BatchSize::new(batch_rows.div_ceil(4), batch_rows, timeout),
            are_settings_checked: false,
            has_retried_since_list: false,
            pause: MIN_PAUSE,
            next_list_at: now,
            rests_until: now,
            reconnects: Reconnects::default(),
            settings,
        }
    }

    pub fn state(&self) -> &SourceState {
        &self.state
    }

    /// The outbox is paused, or its lease has run out. Neither is this source's stall.
    pub fn suspend(&mut self, now: Instant) {
        self.abandon_round(Vec::new());
        self.state.well_at = now;
    }

    /// The statement to run now, or else when to ask again. Each request must be answered before the next.
    pub fn next_request(&mut self, now: Instant) -> Result<Request, Instant> {
        if now < self.rests_until {
            return Err(self.rests_until);
        }
        if !self.are_settings_checked {
            return Ok(Request::CheckSettings);
        }
        let isolator = &mut self.set_aside.isolator;
        match &self.step {
            Step::Take => {}
            Step::FindBadOrderingKeys { .. } => {
                return Ok(Request::FindBadOrderingKeys { set_aside: self.set_aside.rows() });
            }
            Step::CheckOrder(_) => {
                return Ok(Request::CheckOrder { set_aside: self.set_aside.rows() });
            }
            Step::LeaveOutHeld(rows) => return Ok(Request::ReadOrderingKeys(rows.clone())),
            Step::SetAside(suspects) => {
                let rows = suspects.rows.iter().chain(isolator.queued());
                return Ok(Request::ReadOrderingKeys(rows.cloned().collect()));
            }
        }
        if let Some(attempt) = isolator.next(self.batch_size.get()) {
            return Ok(Request::Take(attempt));
        }
        self.end_round(now);
        self.begin_round(now)
    }

    /// Lists and retries take turns while both are due.
    fn begin_round(&mut self, now: Instant) -> Result<Request, Instant> {
        let is_list_due = now >= self.next_list_at;
        let isolator = &mut self.set_aside.isolator;
        if !(is_list_due && self.has_retried_since_list)
            && let Some(attempt) = isolator.next_retry(now)
        {
            self.has_retried_since_list = true;
            return Ok(Request::Take(attempt));
        }
        if !is_list_due {
            let next_retry_at = isolator.next_retry_at();
            return Err(next_retry_at.map_or(self.next_list_at, |at| at.min(self.next_list_at)));
        }
        self.has_retried_since_list = false;
        let without_order = self.order_hold.as_ref().map(|hold| hold.held.clone());
        Ok(Request::List {
            set_aside: self.set_aside.rows(),
            held: without_order.unwrap_or_default().and(self.set_aside.held_keys()),
            rows: self.settings.list_rows,
        })
    }

    fn end_round(&mut self, now: Instant) {
        self.set_aside.end_round();
        let Round { list, has_changed_rows, .. } = std::mem::take(&mut self.round);
        let Some((list_took, was_full)) = list else { return };
        self.reconnects = Reconnects::default();
        self.pause = if has_changed_rows { MIN_PAUSE } else { self.pause + self.pause / 4 };
        self.pause = self.pause.min(self.settings.poll_interval);
        let has_more = was_full && has_changed_rows;
        let rest =
            if has_more { Duration::ZERO } else { LISTS.rest_after(list_took).max(self.pause) };
        self.next_list_at = now + rest;
    }

    fn abandon_round(&mut self, mut in_hand: Vec<SourceRow>) {
        if let Step::SetAside(suspects) = std::mem::replace(&mut self.step, Step::Take) {
            in_hand.extend(suspects.rows);
        }
        self.set_aside.abandon_round(in_hand);
        self.round = Round::default();
        self.state.is_caught_up = false;
    }

    pub fn answered(&mut self, answer: Answer, took: Duration, now: Instant) {
        match (answer, std::mem::replace(&mut self.step, Step::Take)) {
            (Answer::SettingsFit, _) => self.are_settings_checked = true,
            (Answer::Listed(keys), _) => self.listed(SourceRow::listed(keys), took, now),
            (Answer::ListRejected { cause }, _) => {
                self.step = Step::FindBadOrderingKeys { list_error: cause }
            }
            (Answer::BadOrderingKeys(found), Step::FindBadOrderingKeys { list_error }) => {
                if found.is_empty() {
                    self.fail(list_error, Vec::new(), now);
                }
                for suspects in found {
                    self.put_aside(suspects, now);
                }
            }
            (Answer::Order(hold), Step::CheckOrder(rows)) => self.order_checked(hold, rows, now),
            (Answer::OrderingKeys(keys), Step::LeaveOutHeld(mut rows)) => {
                if let Some(hold) = &self.order_hold {
                    let is_held = hold.held.matcher();
                    rows.retain(|row| !keys.get(&row.key).is_some_and(|key| is_held(key)));
                }
                self.round.ordering_keys = Some(keys);
                self.set_aside.isolator.push(Attempt::new(rows));
            }
            (Answer::OrderingKeys(keys), Step::SetAside(suspects)) => {
                self.round.ordering_keys = Some(keys);
                self.put_aside(suspects, now);
            }
            (Answer::Took(attempt, Ok(rows)), _) => self.took(&attempt, rows, took, now),
            (Answer::Took(attempt, Err(fault)), _) => self.take_failed(attempt, fault, now),
            (Answer::Failed { cause, attempt }, step) => {
                self.step = step;
                self.fail(cause, attempt.map(|it| it.rows).unwrap_or_default(), now);
            }
            (answer, _) => unreachable!("{answer:?} answers no request"),
        }
        self.state.untaken = self.untaken();
    }

    fn listed(&mut self, rows: Vec<SourceRow>, took: Duration, now: Instant) {
        self.round.list = Some((took, rows.len() == self.settings.list_rows));
        self.state.is_caught_up = false;
        if rows.is_empty() && self.order_hold.is_none() {
            self.found_nothing(now);
        } else {
            self.step = Step::CheckOrder(rows);
        }
    }

    fn order_checked(&mut self, hold: Option<OrderHold>, rows: Vec<SourceRow>, now: Instant) {
        let has_changed =
            hold.as_ref().map(|it| &it.held) != self.order_hold.as_ref().map(|it| &it.held);
        self.order_hold = hold;
        self.round.has_changed_rows |= has_changed;
        if let Some(hold) = self.hold_on_all_keys() {
            self.state.cause = hold.describe();
        }
        match (rows.is_empty(), has_changed) {
            (true, false) => self.found_nothing(now),
            (false, true) if self.order_hold.is_some() => self.step = Step::LeaveOutHeld(rows),
            _ => self.set_aside.isolator.push(Attempt::new(rows)),
        }
    }

    fn found_nothing(&mut self, now: Instant) {
        self.state.is_caught_up = true;
        if self.hold_on_all_keys().is_none() && !self.set_aside.suggests_a_broken_mapping() {
            self.state.well_at = now;
            self.state.cause = format!("source {}: its rows do not move", self.settings.table);
        }
    }

    /// That is a stall, even while rows without an ordering key move.
    fn hold_on_all_keys(&self) -> Option<&OrderHold> {
        self.order_hold.as_ref().filter(|hold| hold.held == Held::AllKeys)
    }

    fn took(&mut self, attempt: &Attempt<SourceRow>, rows: u64, took: Duration, now: Instant) {
        self.set_aside.isolator.succeeded(&attempt.rows, now);
        if attempt.is_retry() {
            // The rows that waited behind these are in no list yet.
            self.state.is_caught_up = false;
            self.next_list_at = self.next_list_at.min(now + MIN_PAUSE);
        }
        if rows == 0 {
            return;
        }
        self.batch_size.succeeded(attempt.rows.len(), took);
        self.set_aside.note_take();
        self.round.has_changed_rows = true;
        self.rests_until = now + self.settings.takes.rest_after(took);
        if self.hold_on_all_keys().is_none() {
            self.state.well_at = now;
        }
    }

    fn take_failed(&mut self, attempt: Attempt<SourceRow>, fault: Fault<SourceKey>, now: Instant) {
        if fault.is_timeout() {
            self.batch_size.timed_out(attempt.rows.len());
        }
        let Some(suspects) = self.set_aside.isolator.failed(attempt, fault, now) else { return };
        if self.settings.has_ordering_key && self.round.ordering_keys.is_none() {
            self.step = Step::SetAside(suspects);
        } else {
            self.put_aside(suspects, now);
        }
    }

    fn put_aside(&mut self, suspects: Suspects<SourceRow>, now: Instant) {
        let Some(first) = suspects.rows.first() else { return };
        let cause = self.describe(&first.key, &suspects.reason.cause);
        let set_aside = self.set_aside.isolator.rows_set_aside();
        if set_aside.len() >= MAX_SET_ASIDE && !set_aside.contains_key(&first.key) {
            let cause = format!("more than {MAX_SET_ASIDE} rows cannot be taken; {cause}");
            return self.fail(cause, suspects.rows, now);
        }
        self.round.has_changed_rows = true;
        let none = OrderingKeys::new();
        self.set_aside.add(suspects, self.round.ordering_keys.as_ref().unwrap_or(&none), now);
        if self.set_aside.suggests_a_broken_mapping() {
            self.state.cause = cause;
        }
    }

    fn fail(&mut self, cause: String, in_hand: Vec<SourceRow>, now: Instant) {
        self.abandon_round(in_hand);
        self.state.cause = cause;
        self.are_settings_checked = false;
        self.rests_until = now + self.reconnects.next_delay();
    }

    fn describe(&self, row: &SourceKey, cause: &str) -> String {
        format!("source {}, key {row}: {cause}", self.settings.table)
    }

    fn untaken(&self) -> Option<Unwritable> {
        let rows = |rows, cause| Unwritable { rows, ids: Vec::new(), cause };
        let without_order = self.order_hold.as_ref().map(|hold| rows(hold.rows, hold.describe()));
        let set_aside = self.set_aside.isolator.rows_set_aside();
        let failed = set_aside
            .first_key_value()
            .map(|(row, reason)| rows(set_aside.len(), self.describe(row, &reason.cause)));
        without_order.into_iter().chain(failed).reduce(Unwritable::and)
    }
}
