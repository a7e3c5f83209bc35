//! A model of the outbox table, and of what operators do to it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use super::world::Setup;
use crate::domain::isolator::{Fault, Symptom};
use crate::domain::partition_hint::Hour;
use crate::domain::stall::CountFacts;

use crate::domain::change::{Change, DestinationMark, Fate, Until};
use crate::domain::message::Destination;
use crate::domain::row::{
    Columns, Fetched, ListRequest, Listed, Listing, LookRequest, Looked, RowRef, Timer, Unreadable,
};
use crate::domain::window::{
    Batch, ParkedRow, Read, ReadEnd, WakeEnd, WakeJob, WakeRequest, Wakeable, WriteEnd,
};

/// The relay counts a read as having begun when it was sent, and a statement can be long on its way here.
const MAX_EARLY_EXPIRY: i64 = 60_000_000;

/// Trouble of one row, which lasts until it is mended.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub enum Flaw {
    Invalid,
    Unreadable,
    RejectsResult,
    RejectsAnyWrite,
    IgnoresWrites,
    /// Its delivery is undone once it is committed.
    IsReverted,
    /// Its publishes get no answer.
    Unconfirmed,
    Unroutable,
    Nacked,
    /// Another transaction holds its lock.
    Locked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    #[default]
    Ready,
    Held,
    Scheduled(i64),
    Retry(i64),
    Waiting(DestinationMark),
    Dead,
    Delivered,
    Discarded,
    Deleted,
}

#[derive(Debug, Default)]
pub struct Row {
    /// Empty for none.
    pub key: Vec<u8>,
    pub destination: u8,
    /// Tells apart the routing keys of one destination.
    pub routing_key: usize,
    pub hour: Hour,
    pub body_size: u64,
    pub deliver_at: i64,
    /// In milliseconds, for its header.
    pub delay: Option<i64>,
    pub fired_at: Option<i64>,
    pub expires_at: i64,
    /// The application has cancelled its timer.
    pub is_cancelled: bool,
    pub flaw: Option<Flaw>,
    pub stamp: i64,
    pub place: Place,
    pub last_error: String,
    pub attempts: u32,
    /// How often the broker has turned it down, and how often it has arrived.
    pub rejections: u32,
    pub copies: usize,
}

#[derive(Default)]
pub struct Table {
    /// All that were ever inserted, in that order. A row's place here is its message id.
    pub rows: Vec<Row>,
    ids: BTreeMap<i64, usize>,
    pub is_read_only: bool,
    pub clock: i64,
    is_partitioned: bool,
    /// A trigger changes the partition time of each row that is parked.
    parks_move_rows: bool,
    /// A list of more rows than this times out.
    rows_per_timeout: Option<usize>,
}

impl Row {
    pub fn is_finished(&self) -> bool {
        matches!(self.place, Place::Delivered | Place::Discarded | Place::Deleted)
    }

    /// What the application's statements ask of a row.
    pub fn has_pending_timer(&self) -> bool {
        self.deliver_at > 0 && self.fired_at.is_none() && !self.is_finished()
    }

    pub fn has_expired(&self, clock: i64) -> bool {
        (1..=clock).contains(&self.expires_at)
    }

    fn fire(&mut self, clock: i64) {
        if self.has_pending_timer() && self.deliver_at <= clock {
            self.fired_at = Some(clock);
        }
    }

    fn is_parked(&self) -> bool {
        self.place != Place::Ready && !self.is_finished()
    }
}

impl Table {
    pub fn new(setup: &Setup) -> Self {
        let Setup { is_partitioned, parks_move_rows, rows_per_timeout, .. } = *setup;
        Self { is_partitioned, parks_move_rows, rows_per_timeout, ..Self::default() }
    }

    pub fn insert(&mut self, row: Row) {
        self.ids.insert(self.ids.len() as i64, self.rows.len());
        self.rows.push(Row { stamp: self.clock, ..row });
    }

    /// The ids start again.
    pub fn truncate(&mut self) {
        std::mem::take(&mut self.ids)
            .into_values()
            .for_each(|n| (self.rows[n].place, self.rows[n].flaw) = (Place::Deleted, None));
    }

    pub fn row(&mut self, id: i64) -> Option<&mut Row> {
        Some(&mut self.rows[*self.ids.get(&id)?])
    }

    fn same_row(&mut self, at: &RowRef) -> Option<&mut Row> {
        self.row(at.id).filter(|row| row.stamp == at.inserted_at && row.place != Place::Deleted)
    }

    pub fn ids(&self, condition: impl Fn(&Row) -> bool) -> impl Iterator<Item = i64> {
        self.ids.iter().filter(move |(_, n)| condition(&self.rows[**n])).map(|(id, _)| *id)
    }

    fn parked(&self, key: &[u8]) -> impl Iterator<Item = i64> {
        self.ids(move |row| !key.is_empty() && row.key == key && row.is_parked())
    }

    pub fn read(&self, read: &Read) -> ReadEnd {
        match read {
            Read::List { request, .. } => match self.list(request) {
                listing if self.rows_per_timeout.is_some_and(|rows| listing.seen > rows) => {
                    ReadEnd::TimedOut
                }
                listing => ReadEnd::Listed(listing),
            },
            Read::Look(request) => ReadEnd::Looked(self.look(*request)),
            Read::Page { rows, inline_bytes } => ReadEnd::Fetched(self.fetch(rows, *inline_bytes)),
        }
    }

    fn list(&self, ListRequest { hint, limit, inline_bytes, .. }: &ListRequest) -> Listing {
        let row_of = |id: &i64| &self.rows[self.ids[id]];
        let is_within = |id: &i64| {
            !hint.narrows() || hint.ranges().iter().any(|it| it.contains(&row_of(id).hour))
        };
        let listed = |id: &i64| Listed {
            row: RowRef { id: *id, inserted_at: row_of(id).stamp },
            first_parked: self.parked(&row_of(id).key).find(is_within),
        };
        let ids = Vec::from_iter(
            self.ids(|row| row.place == Place::Ready).filter(is_within).take(*limit),
        );
        let rows = Vec::from_iter(ids.iter().map(listed));
        Listing {
            is_partial: hint.narrows(),
            has_keyed_rows: ids.iter().any(|id| !row_of(id).key.is_empty()),
            hours: ids.iter().filter(|_| self.is_partitioned).map(|id| row_of(id).hour).collect(),
            seen: rows.len(),
            fetched: inline_bytes.map_or(Vec::new(), |bytes| self.fetch(&rows, bytes)),
            rows,
            ..Listing::default()
        }
    }

    fn look(&self, LookRequest { before, rows, .. }: LookRequest) -> Looked {
        let below = self.ids.range(..before.unwrap_or(i64::MAX)).rev();
        let lowest = below.clone().nth(rows).map(|(id, _)| *id);
        let found = below.take(rows + 1).filter_map(|(id, n)| {
            let row =
                Some(&self.rows[*n]).filter(|it| it.place == Place::Ready && it.key.is_empty())?;
            let exchange = char::from(b'a' + row.destination / 2).into();
            Some((
                RowRef { id: *id, inserted_at: row.stamp },
                Destination { exchange, ..Default::default() },
            ))
        });
        Looked { rows: found.collect(), hours: Vec::new(), lowest }
    }

    fn fetch(&self, page: &[Listed], inline_bytes: u64) -> Vec<Fetched> {
        let fetch = |&Listed { row: RowRef { id, .. }, .. }| {
            let n = *self.ids.get(&id)?;
            let row = Some(&self.rows[n])
                .filter(|row| !matches!(row.place, Place::Delivered | Place::Deleted))?;
            let columns = Columns {
                exchange: vec![b'a' + row.destination / 2],
                routing_key: format!("{}.{}", row.destination, row.routing_key).into(),
                message_id: n.to_string().into(),
                ordering_key: row.key.clone(),
                body: vec![
                    0;
                    if row.body_size <= inline_bytes { row.body_size as usize } else { 0 }
                ],
                body_size: row.body_size,
                headers: match row.delay {
                    _ if row.flaw == Some(Flaw::Invalid) => b"{".into(),
                    Some(delay) => format!(r#"{{"x-delay":{delay}}}"#).into(),
                    None => Vec::new(),
                },
                deliver_at: Some(row.deliver_at),
                expires_at: Some(row.expires_at),
                timer: match row.fired_at {
                    Some(at) => Timer::FiredAt(at),
                    None if row.deliver_at > 0 => Timer::Pending,
                    None => Timer::Unset,
                },
                attempts: row.attempts,
                last_error: row.last_error.clone().into(),
                unreadable: (row.flaw == Some(Flaw::Unreadable))
                    .then(|| Unreadable { cause: "no".into(), is_invalid: false }),
                dead: row.place == Place::Dead,
                discarded: row.place == Place::Discarded,
                read_at: self.clock,
                ..Columns::default()
            };
            Some(Fetched { row: RowRef { id, inserted_at: row.stamp }, columns })
        };
        page.iter().filter_map(fetch).collect()
    }

    /// Why a write to these rows fails, if it does. A lock that is not looked for is waited for.
    fn fault(
        &self,
        ids: &[i64],
        checks_locks: bool,
        is_rejected: impl Fn(usize, Flaw) -> bool,
    ) -> Option<Fault<i64>> {
        let flaw_of = |id: &i64| self.rows[*self.ids.get(id)?].flaw;
        let failed = |symptom| Some(Fault::Failed { symptom, cause: "no".into() });
        let locked =
            BTreeSet::from_iter(ids.iter().copied().filter(|id| flaw_of(id) == Some(Flaw::Locked)));
        if !locked.is_empty() {
            return if checks_locks {
                Some(Fault::RowsLocked(locked))
            } else {
                failed(Symptom::Locked)
            };
        }
        let rejects = |(place, id)| {
            flaw_of(id)
                .is_some_and(|flaw| flaw == Flaw::RejectsAnyWrite || is_rejected(place, flaw))
        };
        failed(Symptom::Rejected).filter(|_| ids.iter().enumerate().any(rejects))
    }

    pub fn commit(&mut self, batch: &Batch) -> WriteEnd {
        if self.is_read_only {
            return WriteEnd::DatabaseFailed;
        }
        let changes = &batch.attempt.rows;
        // A row that has only been given the id of one in the batch is not written to.
        let id_if_same = |(at, _): &(RowRef, Change)| self.same_row(at).map_or(-1, |_| at.id);
        let ids = Vec::from_iter(changes.iter().map(id_if_same));
        let rejects_result = |place: usize, flaw| {
            flaw == Flaw::RejectsResult
                && matches!(changes[place].1, Change::Delivered | Change::Failed { .. })
        };
        if let Some(fault) = self.fault(&ids, batch.attempt.checks_locks, rejects_result) {
            return WriteEnd::RowsFailed(fault);
        }
        let Self { clock, parks_move_rows, .. } = *self;
        let timer = |delay: &Duration| Place::Retry(clock + delay.as_micros() as i64);
        let mut unchanged = BTreeSet::new();
        for (place, (at, change)) in changes.iter().enumerate() {
            let Some(row) = self.same_row(at) else {
                continue;
            };
            if row.flaw == Some(Flaw::IgnoresWrites) {
                let is_read_back =
                    batch.reads_all_back || place == 0 || *change != Change::Delivered;
                unchanged.extend(is_read_back.then_some(at.id));
                continue;
            }
            // A repeated write must not count the attempt again.
            if matches!(change, Change::Failed { .. }) && row.place != Place::Ready {
                continue;
            }
            row.last_error = change.failure().map_or(&*row.last_error, |it| it.last_error()).into();
            row.attempts += u32::from(matches!(change, Change::Failed { .. }));
            row.place = match change {
                _ if row.place == Place::Discarded => Place::Discarded,
                Change::Delivered if row.copies == 0 => {
                    panic!("{row:?} reads as delivered, but never arrived")
                }
                Change::Delivered if row.flaw == Some(Flaw::IsReverted) => Place::Ready,
                Change::Delivered => Place::Delivered,
                Change::Held => Place::Held,
                Change::Scheduled { .. } if row.deliver_at > 0 => row.place,
                Change::Scheduled { at } => {
                    row.deliver_at = *at;
                    Place::Scheduled(*at)
                }
                Change::Fired => {
                    row.fire(clock);
                    row.place
                }
                Change::Expired => {
                    assert!(row.has_expired(clock + MAX_EARLY_EXPIRY), "{row:?} expires early");
                    Place::Discarded
                }
                Change::Waiting { until: Until::Woken(id), .. } => Place::Waiting(*id),
                Change::Failed { fate: Fate::Discarded, .. } => Place::Discarded,
                Change::Invalid { .. } | Change::Failed { fate: Fate::Dead(_), .. } => Place::Dead,
                Change::SetAside => Place::Scheduled(row.deliver_at),
                Change::Waiting { until: Until::Elapsed(delay), .. }
                | Change::Failed { fate: Fate::Retry(delay), .. } => timer(delay),
            };
            if parks_move_rows && row.is_parked() {
                row.hour += 7;
            }
        }
        if unchanged.is_empty() {
            WriteEnd::Committed { took: Duration::ZERO }
        } else {
            WriteEnd::RowsFailed(Fault::RowsUnchanged(unchanged))
        }
    }

    pub fn wake(&mut self, job: &WakeJob) -> WakeEnd {
        let attempt = match job {
            WakeJob::Find { request, .. } => return WakeEnd::Found(self.find_wakeable(request)),
            WakeJob::Update(_) if self.is_read_only => return WakeEnd::DatabaseFailed,
            WakeJob::Update(attempt) => attempt,
        };
        let ids = Vec::from_iter(attempt.rows.iter().map(|row| row.id));
        if let Some(fault) = self.fault(&ids, attempt.checks_locks, |_, _| false) {
            return WakeEnd::RowsFailed(fault);
        }
        let clock = self.clock;
        let fires = attempt.rows.iter().any(|row| row.is_timer);
        for id in ids {
            // A dead row stays dead by its own columns, which this model does not have.
            if let Some(row) =
                self.row(id).filter(|row| row.is_parked() && row.place != Place::Dead)
            {
                row.place = Place::Ready;
                if fires {
                    row.fire(clock);
                }
            }
        }
        WakeEnd::Updated
    }

    fn find_wakeable(&self, request: &WakeRequest) -> Wakeable {
        let row_of = |id: i64| &self.rows[self.ids[&id]];
        let parked = |id| ParkedRow {
            id,
            hour: row_of(id).hour,
            is_timer: matches!(row_of(id).place, Place::Scheduled(_)),
        };
        let find = |is_meant: &dyn Fn(Place) -> bool, rows| {
            let ids =
                self.ids(|row| is_meant(row.place)).filter(|id| !request.leave_out.contains(id));
            ids.take(rows).map(parked).collect()
        };
        let held = request.keys.iter().flat_map(|key| {
            self.parked(key).take(request.rows_per_key).take_while(|id| {
                row_of(*id).place == Place::Held && !request.leave_out.contains(id)
            })
        });
        let is_due = |at: i64| at <= self.clock;
        Wakeable {
            held: held.map(parked).collect(),
            waiting: (request.destinations.iter())
                .map(|(mark, rows)| find(&|place| place == Place::Waiting(*mark), *rows))
                .collect(),
            scheduled: find(
                &|place| matches!(place, Place::Scheduled(at) if is_due(at)),
                request.scheduled,
            ),
            retries: find(
                &|place| matches!(place, Place::Retry(at) if is_due(at)),
                request.retries,
            ),
        }
    }

    /// As the command does it, which also wakes the next row of the key. After a cancel, a spot check does that.
    pub fn discard(&mut self, id: i64) {
        let Some(row) = self.row(id) else { return };
        row.place = if row.is_cancelled { Place::Deleted } else { Place::Discarded };
        let key = row.key.clone();
        let next = self.parked(&key).next();
        if let Some(row) = next.and_then(|id| self.row(id)).filter(|row| row.place == Place::Held) {
            row.place = Place::Ready;
        }
    }

    /// By the rows' public columns, which do not show that a row is parked as held.
    pub fn count(&self, began_at: Instant) -> CountFacts {
        let mut blocked_keys = HashSet::new();
        let mut due = 0;
        let mut due_first_tries = 0;
        for row in self.rows.iter().filter(|row| !row.is_finished()) {
            let has_failed = !row.last_error.is_empty();
            let waits = row.deliver_at > self.clock
                || matches!(row.place, Place::Dead | Place::Waiting(_))
                || matches!(row.place, Place::Retry(at) if at > self.clock);
            if !waits && !blocked_keys.contains(&row.key) {
                due += 1;
                due_first_tries += usize::from(!has_failed);
            }
            blocked_keys
                .extend(Some(&row.key).filter(|key| (waits || has_failed) && !key.is_empty()));
        }
        CountFacts::Counted { began_at, due, due_first_tries }
    }

    /// Gives the marks under which rows wait.
    pub fn sweep(&mut self) -> Vec<DestinationMark> {
        let mut blocked_keys = HashSet::new();
        let mut marks = Vec::new();
        for row in self.rows.iter_mut().filter(|row| row.is_parked()) {
            let is_first = row.key.is_empty() || blocked_keys.insert(row.key.clone());
            match row.place {
                Place::Held if is_first => row.place = Place::Ready,
                Place::Waiting(mark) => marks.push(mark),
                _ => {}
            }
        }
        marks
    }
}
