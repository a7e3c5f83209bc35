//! The application, the broker and the passing of time, around a relay and the models of its tables.

use std::mem::take;
use std::time::{Duration, Instant};

use fastrand::Rng;
use strum::VariantArray;

use super::relay::{InFlight, READS, Relay};
use super::source::{Pending, Source, SourceFlaw};
use super::table::{Flaw, Place, Row, Table};
use crate::domain::message::routes::Unroutable;
use crate::domain::message::{Outcome, Suspicion};
use crate::domain::retry::RetryPolicy;
use crate::domain::source::{Answer, Request};
use crate::domain::window::{Limits, Read, ReadEnd};

const SECOND: Duration = Duration::from_secs(1);
pub const ROUNDS_PER_TICK: usize = 10;
/// How often a row whose result has no effect may be sent in one term, of a few minutes.
const COPIES_OF_A_REVERT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Insert,
    InsertFlawed,
    InsertIntoSource,
    InsertFlawedIntoSource,
    Read,
    FailRead,
    Publish,
    Confirm,
    /// Ends a publish in any way but a confirm.
    Reject,
    CloseChannel,
    Write,
    Wake,
    Take,
    /// A source's statement fails, before or after it has taken effect.
    FailTake,
    /// The application changes a row's partition time.
    MoveRow,
    Tick,
    Crash,
    /// Takes away the right to write, or gives it back.
    Grant,
    Discard,
    Replay,
    Truncate,
    InsertWithDeadline,
    /// The application's two statements for timers, of which the leader hears nothing.
    CancelTimer,
    MoveTimer,
}

#[derive(Clone)]
pub struct Setup {
    pub limits: Limits,
    pub list_rows: usize,
    pub retry: RetryPolicy,
    pub unroutable: Unroutable,
    pub is_urgent: bool,
    /// How the broker turns down a single message.
    pub rejection: Outcome,
    pub is_partitioned: bool,
    pub parks_move_rows: bool,
    pub names_locks: bool,
    pub rows_per_timeout: Option<usize>,
    pub backlog: usize,
}

pub struct World {
    setup: Setup,
    random: Rng,
    now: Instant,
    rounds: usize,
    pub table: Table,
    pub source: Source,
    pub relay: Relay,
    pub allowed_repeats: usize,
    read_began: Instant,
}

impl World {
    pub fn new(setup: Setup, random: Rng) -> Self {
        let now = Instant::now();
        let mut world = Self {
            relay: Relay::new(&setup, None, now),
            table: Table::new(&setup),
            source: Source { names_locks: setup.names_locks, ..Source::default() },
            setup,
            random,
            now,
            rounds: 0,
            allowed_repeats: 0,
            read_began: now,
        };
        (0..world.setup.backlog).for_each(|_| world.step(Step::Insert));
        world
    }

    pub fn step(&mut self, step: Step) {
        let elapsed = if step == Step::Tick { SECOND } else { Duration::from_millis(1) };
        self.now += elapsed;
        self.table.clock += elapsed.as_micros() as i64;
        match step {
            Step::Insert => self.insert(None),
            Step::InsertFlawed => {
                self.allowed_repeats += COPIES_OF_A_REVERT;
                let flaw = self.random.choice(Flaw::VARIANTS).copied();
                self.insert(flaw);
            }
            Step::InsertIntoSource => self.insert_into_source(None),
            Step::InsertFlawedIntoSource => {
                let flaw = self.random.choice([SourceFlaw::Locked, SourceFlaw::Rejected]);
                self.insert_into_source(flaw);
            }
            Step::Read => self.read(),
            Step::FailRead => {
                let end = if self.random.bool() { ReadEnd::TimedOut } else { ReadEnd::Failed };
                if let InFlight::Sent(read) | InFlight::Done(read, _) = take(&mut self.relay.read) {
                    self.relay.read = InFlight::Done(read, end);
                }
            }
            Step::Publish => self.publish(),
            Step::Confirm => self.answer(Outcome::Delivered),
            Step::Reject => {
                let rejection = &self.setup.rejection;
                let outcomes = [rejection, rejection, &Outcome::Nacked, &Outcome::TimedOut];
                let outcome = outcomes[self.random.usize(..4)].clone();
                self.answer(outcome);
            }
            Step::CloseChannel => {
                let suspicions = [None, Some(Suspicion::Channel), Some(Suspicion::Connection)];
                let outcome = Outcome::Interrupted(suspicions[self.random.usize(..3)]);
                let answers = Vec::from_iter(self.interrupt().map(|id| (id, outcome.clone())));
                self.relay.window.answered(&answers, self.now, drop);
                self.relay.last_change = self.now;
            }
            Step::Write => self.write(),
            Step::Wake => self.wake(),
            Step::Take => self.take_from_source(),
            Step::FailTake => self.fail_take(),
            Step::MoveRow => {
                let hour = self.any_hour();
                if let Some(row) =
                    self.any_row(|row| !row.is_finished()).and_then(|id| self.table.row(id))
                {
                    row.hour = hour;
                }
                self.relay.last_change = self.now;
            }
            Step::Tick => {
                self.relay.window.review_silence(self.now);
                self.relay.review_progress(self.now);
                self.relay.count = Some(self.table.count(self.now));
            }
            // The only sweep, so that any wake that the relay itself loses shows as a stall.
            Step::Crash => {
                self.interrupt().for_each(drop);
                self.allowed_repeats += self.flawed_rows() * COPIES_OF_A_REVERT;
                self.relay = Relay::new(&self.setup, self.relay.stall.take(), self.now);
                for mark in self.table.sweep() {
                    self.relay.window.breakers().note_parked_rows(mark);
                }
            }
            Step::Grant => self.table.is_read_only = self.random.u8(..10) < 3,
            Step::Discard => self.discard(),
            Step::Replay => self.replay(),
            Step::Truncate => self.table.truncate(),
            Step::InsertWithDeadline => {
                let expires_at = self.table.clock + self.random.i64(1..3_000_000);
                let row = self.any_new_row(b'a', None);
                self.insert_row(Row { expires_at, ..row });
            }
            Step::CancelTimer => self.change_timer(None),
            Step::MoveTimer => {
                let at = self.table.clock + self.random.i64(1..2_000_000);
                self.change_timer(Some(at));
            }
        }
        self.check_invariants();
    }

    fn check_invariants(&self) {
        let Relay { window, pacer, waker, .. } = &self.relay;
        assert_eq!(window.count_in_flight(), window.in_flight());
        assert!(window.in_flight() <= self.setup.limits.max_in_flight);
        assert!(pacer.next_deadline(window) <= Some(self.now + READS.poll_interval));
        // A drain waits for the answer to a take, and fails if it leaves unwritable rows.
        let has_unwritable_rows = window.unwritable().or(waker.unwritable()).is_some();
        if self.relay.source_answer.is_none() && self.relay.is_drained() && !has_unwritable_rows {
            let left =
                self.table.rows.iter().find(|row| row.place == Place::Ready && row.copies == 0);
            assert!(left.is_none(), "a drain ends, and has not sent {left:?}");
        }
    }

    pub fn flawed_rows(&self) -> usize {
        self.table.rows.iter().filter(|row| row.flaw.is_some()).count()
    }

    pub fn mend(&mut self) {
        self.table.is_read_only = false;
        self.table.rows.iter_mut().for_each(|row| row.flaw = None);
        self.source.rows.iter_mut().for_each(|row| row.flaw = None);
        self.relay.last_change = self.now;
    }

    /// Mostly the present one.
    fn any_hour(&mut self) -> i64 {
        [100, 100, 100, 100, 50, 10][self.random.usize(..6)]
    }

    fn any_new_row(&mut self, first_key: u8, flaw: Option<Flaw>) -> Row {
        let hour = self.any_hour();
        let random = &mut self.random;
        let key = first_key + random.u8(..3);
        let destination = match flaw {
            Some(Flaw::Unconfirmed) => 9,
            Some(Flaw::Nacked) => 11,
            _ => random.u8(..3),
        };
        Row {
            key: Vec::from_iter((random.u8(..5) > 0).then_some(key)),
            destination,
            body_size: [50, 50, 50, 50, 150, 700][random.usize(..6)],
            deliver_at: match random.u8(..20) {
                0 => self.table.clock + 2_000_000,
                1 | 2 => self.table.clock + random.i64(1..20_000),
                _ => 0,
            },
            delay: (random.u8(..30) == 0).then(|| random.i64(0..2000)),
            hour,
            flaw,
            ..Row::default()
        }
    }

    fn insert(&mut self, flaw: Option<Flaw>) {
        let row = self.any_new_row(if flaw.is_some() { b'c' } else { b'a' }, flaw);
        self.insert_row(row);
    }

    pub fn insert_row(&mut self, row: Row) {
        self.table.insert(row);
        self.relay.last_change = self.now;
    }

    fn insert_into_source(&mut self, flaw: Option<SourceFlaw>) {
        let first_key = b'k' + self.random.u8(..10);
        let row = Some(self.any_new_row(first_key, None));
        self.source.rows.push(Pending { row, flaw });
    }

    fn read(&mut self) {
        let Relay { window, pacer, waker, read, .. } = &mut self.relay;
        match take(read) {
            InFlight::Nothing => {
                let Some(next) = pacer.next_read(window, true, self.now) else { return };
                if matches!(next, Read::List { .. }) {
                    waker.list_began();
                }
                self.read_began = self.now;
                *read = InFlight::Sent(next);
            }
            InFlight::Sent(sent) => {
                let end = self.table.read(&sent);
                if let (Read::Page { rows, .. }, ReadEnd::Fetched(page)) = (&sent, &end) {
                    let bytes: u64 = page.iter().map(|row| row.columns.body.len() as u64).sum();
                    let is_as_listed =
                        page.iter().all(|it| rows.iter().any(|listed| listed.row == it.row));
                    assert!(
                        bytes <= READS.page_bytes || rows.len() == 1 || !is_as_listed,
                        "a page of {bytes} bytes"
                    );
                }
                *read = InFlight::Done(sent, end);
            }
            InFlight::Done(sent, end) => {
                pacer.read_ended(sent, end, self.now - self.read_began, window, self.now)
            }
        }
    }

    fn publish(&mut self) {
        let Some(publish) = self.relay.window.next_publish(self.now) else { return };
        let n: usize = publish.message.message_id.parse().unwrap();
        assert_eq!(
            publish.message.body.len() as u64,
            self.table.rows[n].body_size,
            "a body is cut"
        );
        let row = &self.table.rows[n];
        assert!(row.deliver_at <= self.table.clock, "a row is early");
        assert!(!row.has_expired(self.table.clock), "{row:?} is sent after its deadline");
        assert!(!row.is_cancelled, "{row:?} is sent, though it was cancelled");
        assert!(!row.has_pending_timer(), "{row:?} is sent, and can still be cancelled");
        self.relay.unconfirmed.push((publish.message.row_id, n));
    }

    fn answer(&mut self, outcome: Outcome) {
        let unconfirmed = &mut self.relay.unconfirmed;
        let can_answer =
            |at: &usize| self.table.rows[unconfirmed[*at].1].flaw != Some(Flaw::Unconfirmed);
        let Some(at) =
            self.random.choice(Vec::from_iter((0..unconfirmed.len()).filter(can_answer)))
        else {
            return;
        };
        let (id, n) = unconfirmed.remove(at);
        let row = &mut self.table.rows[n];
        let outcome = match row.flaw {
            Some(Flaw::Unroutable) => Outcome::Returned("NO_ROUTE".into()),
            Some(Flaw::Nacked) => Outcome::Nacked,
            _ => outcome,
        };
        match outcome {
            Outcome::Returned(_) | Outcome::Refused(_) => row.rejections += 1,
            Outcome::Delivered => self.arrive(n),
            _ if row.flaw != Some(Flaw::Nacked) && self.random.bool() => {
                self.allowed_repeats += 1;
                self.arrive(n);
            }
            _ => {}
        }
        self.relay.window.answered(&[(id, outcome)], self.now, drop);
        self.relay.last_change = self.now;
    }

    fn interrupt(&mut self) -> impl Iterator<Item = i64> + use<> {
        self.allowed_repeats += self.setup.limits.max_in_flight;
        let unconfirmed = take(&mut self.relay.unconfirmed);
        // From the back: several channels do not keep order among themselves.
        let queued = self.random.usize(..5);
        unconfirmed.iter().rev().take(queued).for_each(|(_, n)| self.arrive(*n));
        unconfirmed.into_iter().map(|(id, _)| id)
    }

    fn arrive(&mut self, n: usize) {
        let (earlier, [row, ..]) = self.table.rows.split_at_mut(n) else { return };
        let is_passed = |it: &Row| {
            !it.key.is_empty() && it.key == row.key && it.copies == 0 && !it.is_finished()
        };
        assert!(!earlier.iter().any(is_passed), "{row:?} passed an earlier row of its key");
        assert_ne!(row.place, Place::Discarded, "{row:?} was sent after its discard");
        row.copies += 1;
    }

    /// Starts, ends or reports one of two concurrent batches.
    fn write(&mut self) {
        let is_retry = self.random.bool();
        let Relay { window, writes, last_change, .. } = &mut self.relay;
        let write = &mut writes[usize::from(is_retry)];
        match take(write) {
            InFlight::Nothing if is_retry => {
                *write = window.take_retry(self.now).map_or_else(InFlight::default, InFlight::Sent)
            }
            InFlight::Nothing if window.unwritten() > 0 => {
                *write = InFlight::Sent(window.take_batch(self.random.usize(1..5)))
            }
            InFlight::Nothing => {}
            InFlight::Sent(batch) => {
                let end = self.table.commit(&batch);
                *write = InFlight::Done(batch, end);
            }
            InFlight::Done(batch, end) => {
                if !window.write_ended(batch, end, self.now).is_empty() {
                    *last_change = self.now;
                }
            }
        }
    }

    /// The same for the two concurrent jobs of waking.
    fn wake(&mut self) {
        let is_retry = self.random.u8(..3) == 0;
        let Relay { window, pacer, waker, wakes, .. } = &mut self.relay;
        let wake = &mut wakes[usize::from(is_retry)];
        match take(wake) {
            InFlight::Nothing => {
                let job = if is_retry {
                    waker.next_retry(self.now)
                } else {
                    waker.next_job(window, pacer, self.now)
                };
                *wake = job.map_or_else(InFlight::default, InFlight::Sent);
            }
            InFlight::Sent(job) => {
                let end = self.table.wake(&job);
                *wake = InFlight::Done(job, end);
            }
            InFlight::Done(job, end) => {
                if waker.job_ended(job, end, window, self.now) {
                    self.relay.hurry(self.now);
                }
            }
        }
    }

    fn take_from_source(&mut self) {
        let relay = &mut self.relay;
        if let Some(answer) = relay.source_answer.take() {
            if answer.may_have_moved_rows() {
                relay.hurry(self.now);
            }
            relay.taker.answered(answer, Duration::ZERO, self.now);
        } else if let Some(request) = relay.source_request.take() {
            relay.source_answer = Some(self.source.answer(request, &mut self.table));
        } else {
            relay.source_request = relay.taker.next_request(self.now).ok();
        }
    }

    fn fail_take(&mut self) {
        let attempt = match (self.relay.source_request.take(), self.relay.source_answer.take()) {
            (None, None) => return,
            (Some(Request::Take(attempt)), _) | (_, Some(Answer::Took(attempt, _))) => {
                Some(attempt)
            }
            (_, Some(Answer::Failed { attempt, .. })) => attempt,
            _ => None,
        };
        self.relay.source_answer = Some(Answer::Failed { cause: "no".into(), attempt });
    }

    fn any_row(&mut self, condition: impl Fn(&Row) -> bool) -> Option<i64> {
        self.random.choice(Vec::from_iter(self.table.ids(condition)))
    }

    /// Of a row that is not on its way, which a discard cannot stop. The leader hears of it.
    fn discard(&mut self) {
        let id = self.any_row(|row| !row.is_finished() && row.flaw.is_none());
        let Some(id) = id.filter(|id| !self.relay.window.has_dispatched(*id)) else { return };
        self.table.discard(id);
        self.relay.window.rewind();
        self.relay.last_change = self.now;
    }

    /// Moves a timer to that time, or else cancels it.
    fn change_timer(&mut self, to: Option<i64>) {
        let id = self.any_row(|row| {
            row.has_pending_timer() && row.flaw.is_none() && row.place != Place::Dead
        });
        let Some((id, row)) = id.and_then(|id| Some((id, self.table.row(id)?))) else { return };
        assert_eq!(row.copies, 0, "{row:?} has arrived, and its timer can be changed");
        if let Some(at) = to {
            row.deliver_at = at;
            row.place = Place::Ready;
        } else {
            row.is_cancelled = true;
            self.table.discard(id);
        }
        self.relay.last_change = self.now;
    }

    /// Of a dead row, half of the time to a new destination, which gives it a new identity.
    fn replay(&mut self) {
        let clock = self.table.clock;
        let Some(row) =
            self.any_row(|row| row.place == Place::Dead).and_then(|id| self.table.row(id))
        else {
            return;
        };
        row.place = Place::Ready;
        row.attempts = 0;
        if self.random.bool() && row.flaw.is_none() {
            row.stamp = clock;
            row.destination = (row.destination + 1) % 3;
        }
        self.relay.last_change = self.now;
    }

    /// One step of each kind, with a broker that confirms what it can.
    pub fn work(&mut self) {
        use Step::*;
        [Read, Publish, Confirm, Write, Write, Wake, Wake, Take]
            .into_iter()
            .for_each(|step| self.step(step));
        self.rounds += 1;
        if self.rounds.is_multiple_of(ROUNDS_PER_TICK) {
            self.step(Tick);
        }
    }
}
