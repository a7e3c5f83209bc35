//! The pipeline and the broker around a real window, pacer and message builder.
//!
//! Reads, writes and wakes each take effect at one step and are heard of at a later one.

use std::time::{Duration, Instant};

use fastrand::Rng;
use strum::VariantArray;

use super::table::{Flaw, Place, Row, Table};
use crate::domain::message::builder::MessageBuilder;
use crate::domain::message::routes::{Route, Unroutable};
use crate::domain::message::{Outcome, Suspicion};
use crate::domain::retry::RetryPolicy;
use crate::domain::window::{
    Batch, Limits, Pacer, Read, ReadEnd, ReadLimits, Stage, Wakes, Window, WriteEnd,
};

const SECOND: Duration = Duration::from_secs(1);
/// How often a row whose result has no effect may be sent in one term, of a few minutes.
const COPIES_OF_A_REVERT: usize = 4;
pub const READS: ReadLimits = ReadLimits {
    list_rows: 6,
    look_rows: 4,
    page_rows: 3,
    page_bytes: 600,
    few_rows: 2,
    small_row_bytes: 100,
    poll_interval: Duration::from_millis(20),
    min_age: Duration::ZERO,
    timeout: SECOND,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Insert,
    InsertFlawed,
    Read,
    FailRead,
    Publish,
    Confirm,
    /// Ends a publish in any way but a confirm.
    Reject,
    CloseChannel,
    Write,
    Wake,
    Tick,
    Crash,
    /// Takes away the right to write, or gives it back.
    Grant,
    Discard,
    Replay,
    Truncate,
}

#[derive(Clone)]
pub struct Setup {
    pub limits: Limits,
    pub retry: RetryPolicy,
    pub unroutable: Unroutable,
    pub is_urgent: bool,
    /// How the broker turns down a single message.
    pub rejection: Outcome,
}

pub struct World {
    setup: Setup,
    random: Rng,
    now: Instant,
    pub table: Table,
    pub relay: Relay,
    pub allowed_repeats: usize,
}

/// What a crash loses.
pub struct Relay {
    pub window: Window,
    pacer: Pacer,
    read: Option<(Read, Option<ReadEnd>)>,
    /// Each row's id, and its place in the table's history.
    unconfirmed: Vec<(i64, usize)>,
    writes: [Option<(Batch, Option<WriteEnd>)>; 2],
    wakes: Option<Wakes>,
}

pub fn builder(retry: RetryPolicy, unroutable: Unroutable, is_urgent: bool) -> MessageBuilder {
    MessageBuilder {
        is_tracing: false,
        dead_ends: Default::default(),
        outbox_id: Default::default(),
        routes: [Route { exchange: "a".into(), unroutable, is_urgent, ..Route::default() }].into(),
        max_message_bytes: 1000,
        retry,
    }
}

impl Relay {
    fn new(&Setup { limits, retry, unroutable, is_urgent, .. }: &Setup, now: Instant) -> Self {
        let builder = builder(retry, unroutable, is_urgent);
        let (window, pacer) = (Window::new(limits, retry), Pacer::new(READS, builder, now));
        Self {
            window,
            pacer,
            read: None,
            unconfirmed: Vec::new(),
            writes: [None, None],
            wakes: None,
        }
    }
}

impl World {
    pub fn new(setup: Setup, random: Rng) -> Self {
        let now = Instant::now();
        Self {
            relay: Relay::new(&setup, now),
            setup,
            random,
            now,
            table: Table::default(),
            allowed_repeats: 0,
        }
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
            Step::Read => self.read(),
            Step::FailRead => {
                let end = if self.random.bool() { ReadEnd::TimedOut } else { ReadEnd::Failed };
                self.relay.read = self.relay.read.take().map(|(read, _)| (read, Some(end)));
            }
            Step::Publish => {
                let Some(publish) = self.relay.window.next_publish(self.now) else { return };
                let n: usize = publish.message.message_id.parse().unwrap();
                assert_eq!(
                    publish.message.body.len() as u64,
                    self.table.rows[n].body_size,
                    "a body is cut"
                );
                assert!(self.table.rows[n].deliver_at <= self.table.clock, "a row is early");
                self.relay.unconfirmed.push((publish.message.row_id, n));
            }
            Step::Confirm => self.answer(Outcome::Delivered),
            Step::Reject => {
                let outcomes = [
                    &self.setup.rejection,
                    &self.setup.rejection,
                    &Outcome::Nacked,
                    &Outcome::TimedOut,
                ];
                let outcome = outcomes[self.random.usize(..4)].clone();
                self.answer(outcome);
            }
            Step::CloseChannel => {
                let suspicion = [None, Some(Suspicion::Channel), Some(Suspicion::Connection)]
                    [self.random.usize(..3)];
                let answers: Vec<_> =
                    self.interrupt().map(|id| (id, Outcome::Interrupted(suspicion))).collect();
                self.relay.window.answered(&answers, self.now, drop);
            }
            Step::Write => self.write(),
            Step::Wake => match self.relay.wakes.take() {
                None => self.relay.wakes = Some(self.relay.window.take_wakes(true, self.now)),
                Some(wakes) => self
                    .table
                    .wake(wakes)
                    .into_iter()
                    .for_each(|id| self.relay.window.breakers().note_parked_rows(id)),
            },
            Step::Tick => {
                self.relay.window.review_silence(self.now);
                self.table.wake_timers();
            }
            // The only sweep, so that any wake that the window itself loses shows as a stall.
            Step::Crash => {
                self.interrupt().for_each(drop);
                self.allowed_repeats += self.flawed_rows() * COPIES_OF_A_REVERT;
                self.relay = Relay::new(&self.setup, self.now);
                self.table.sweep();
            }
            Step::Grant => self.table.is_read_only = self.random.u8(..10) < 3,
            Step::Discard => self.discard(),
            Step::Replay => self.replay(),
            Step::Truncate => self.table.truncate(),
        }
        let window = &self.relay.window;
        let published = window.entries.values().filter(|entry| {
            matches!(entry.stage, Stage::Published { .. } | Stage::Settling { was_published: true })
        });
        assert_eq!(published.count(), window.in_flight());
        assert!(window.in_flight() <= self.setup.limits.max_in_flight);
        assert!(self.relay.pacer.next_deadline(window) <= Some(self.now + READS.poll_interval));
    }

    pub fn flawed_rows(&self) -> usize {
        self.table.rows.iter().filter(|row| row.flaw.is_some()).count()
    }

    fn insert(&mut self, flaw: Option<Flaw>) {
        let random = &mut self.random;
        let key = random.u8(..3) + if flaw.is_some() { 2 } else { 0 };
        self.table.insert(Row {
            key: Vec::from_iter((random.u8(..5) > 0).then_some(b'a' + key)),
            destination: if flaw == Some(Flaw::Unconfirmed) { 9 } else { random.u8(..3) },
            body_size: [50, 50, 50, 50, 150, 700][random.usize(..6)],
            deliver_at: if random.u8(..20) == 0 { self.table.clock + 2_000_000 } else { 0 },
            flaw,
            ..Row::default()
        });
    }

    fn read(&mut self) {
        let Relay { window, pacer, read, .. } = &mut self.relay;
        *read = match read.take() {
            None => pacer.next_read(window, true, self.now).map(|read| (read, None)),
            Some((read, None)) => {
                let end = self.table.read(&read);
                if let (Read::Page { rows, .. }, ReadEnd::Fetched(page)) = (&read, &end) {
                    let bytes: u64 = page.iter().map(|row| row.columns.body.len() as u64).sum();
                    let is_as_listed =
                        page.iter().all(|it| rows.iter().any(|listed| listed.row == it.row));
                    assert!(
                        bytes <= READS.page_bytes || rows.len() == 1 || !is_as_listed,
                        "a page of {bytes} bytes"
                    );
                }
                Some((read, Some(end)))
            }
            Some((read, Some(end))) => {
                pacer.read_ended(read, end, Duration::ZERO, window, self.now);
                None
            }
        };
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
        match outcome {
            Outcome::Returned(_) | Outcome::Refused(_) => self.table.rows[n].rejections += 1,
            Outcome::Delivered => self.arrive(n),
            _ if self.random.bool() => {
                self.allowed_repeats += 1;
                self.arrive(n);
            }
            _ => {}
        }
        self.relay.window.answered(&[(id, outcome)], self.now, drop);
    }

    fn interrupt(&mut self) -> impl Iterator<Item = i64> + use<> {
        self.allowed_repeats += self.setup.limits.max_in_flight;
        let unconfirmed = std::mem::take(&mut self.relay.unconfirmed);
        // From the back: several channels do not keep order among themselves.
        let queued = self.random.usize(..5);
        unconfirmed.iter().rev().take(queued).for_each(|(_, n)| self.arrive(*n));
        unconfirmed.into_iter().map(|(id, _)| id)
    }

    fn arrive(&mut self, n: usize) {
        let (earlier, [row, ..]) = self.table.rows.split_at_mut(n) else { return };
        let is_passed = |it: &&Row| {
            !it.key.is_empty() && it.key == row.key && it.copies == 0 && !it.is_finished()
        };
        assert!(
            earlier.iter().find(is_passed).is_none(),
            "{row:?} passed an earlier row of its key"
        );
        assert_ne!(row.place, Place::Discarded, "{row:?} was sent after its discard");
        row.copies += 1;
    }

    /// Starts, ends or reports one of two concurrent batches.
    fn write(&mut self) {
        let (window, is_retry) = (&mut self.relay.window, self.random.bool());
        let write = &mut self.relay.writes[usize::from(is_retry)];
        *write = match write.take() {
            None if is_retry => window.take_retry(self.now).map(|batch| (batch, None)),
            None => {
                (window.unwritten() > 0).then(|| (window.take_batch(self.random.usize(1..5)), None))
            }
            Some((batch, None)) => {
                let end = self.table.commit(&batch);
                Some((batch, Some(end)))
            }
            Some((batch, Some(end))) => {
                window.write_ended(batch, end, self.now);
                None
            }
        };
    }

    fn any_row(&mut self, condition: impl Fn(&Row) -> bool) -> Option<i64> {
        self.random.choice(Vec::from_iter(self.table.ids(condition)))
    }

    /// Of a row that is not on its way, which a discard cannot stop. The leader hears of it.
    fn discard(&mut self) {
        let id = self.any_row(|row| !row.is_finished() && row.flaw.is_none());
        let is_unsent = |id: &i64| {
            self.relay.window.entries.get(id).is_none_or(|it| matches!(it.stage, Stage::Waiting(_)))
        };
        let Some(row) = id.filter(is_unsent).and_then(|id| self.table.row(id)) else { return };
        row.place = Place::Discarded;
        let keys = vec![row.key.as_slice().into()];
        self.table.wake(Wakes { keys, rows_per_key: 1, destinations: Vec::new() });
        self.relay.window.rewind();
    }

    /// Of a dead row, half of the time to a new destination, which gives it a new identity.
    fn replay(&mut self) {
        let (clock, id) = (self.table.clock, self.any_row(|row| row.place == Place::Dead));
        let Some(row) = id.and_then(|id| self.table.row(id)) else { return };
        (row.place, row.attempts) = (Place::Ready, 0);
        if self.random.bool() {
            (row.stamp, row.destination) = (clock, (row.destination + 1) % 3);
        }
    }

    /// One step of each kind, with a broker that confirms what it can.
    pub fn work(&mut self, round: usize) {
        use Step::*;
        [Read, Publish, Confirm, Write, Write, Wake].into_iter().for_each(|step| self.step(step));
        if round.is_multiple_of(10) {
            self.step(Tick);
        }
    }
}
