//! Drives the window through arbitrary interleavings, against a model of the table and the broker.
//!
//! Reads, writes and wakes each take effect at one step and are heard of at a later one.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Limits, Wakes, Window};
use crate::domain::change::{Change, Fate, Ticket, Until};
use crate::domain::message::{Destination, Message, Outcome, Refusal, Scope, Suspicion};
use crate::domain::retry::RetryPolicy;
use crate::domain::row::{Key, Listed, RowRef};
use crate::domain::triage::{Candidate, Plan, Terms};

const LIMITS: Limits = Limits { max_in_flight: 4, max_waiting: 8, max_per_key: 3, max_bytes: 1000 };
const RETRY: RetryPolicy =
    RetryPolicy { initial: Duration::from_secs(1), max: Duration::from_secs(4), max_attempts: 0 };

#[derive(Clone, Debug)]
enum Step {
    Insert {
        key: Option<u8>,
        destination: u8,
    },
    Read,
    Publish,
    /// Ends one of the unconfirmed publishes. `queued` settles what the outcome leaves open.
    Answer {
        which: usize,
        outcome: Outcome,
        queued: bool,
    },
    Close {
        suspicion: Option<Suspicion>,
        queued: usize,
    },
    Write {
        which: usize,
    },
    Wake,
    Tick,
    Crash {
        queued: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Ready,
    Held,
    Timer,
    Waiting(Ticket),
    Delivered,
}

#[derive(Debug)]
struct Row {
    key: Option<Key>,
    destination: u8,
    place: Place,
    attempts: u32,
    rejections: u32,
    copies: usize,
}

enum Read {
    Listed(Vec<Listed>),
    Fetched(Vec<Listed>),
}

struct World {
    rows: Vec<Row>,
    now: Instant,
    window: Window,
    list: VecDeque<Listed>,
    rewinds: u64,
    read: Option<Read>,
    unconfirmed: Vec<i64>,
    /// Batches under way, and whether each has committed.
    writes: Vec<(Vec<(RowRef, Change)>, bool)>,
    wakes: Option<Wakes>,
    allowed_repeats: usize,
}

impl World {
    fn new() -> Self {
        Self {
            rows: Vec::new(),
            now: Instant::now(),
            window: Window::new(LIMITS, RETRY),
            list: VecDeque::new(),
            rewinds: 0,
            read: None,
            unconfirmed: Vec::new(),
            writes: Vec::new(),
            wakes: None,
            allowed_repeats: 0,
        }
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Insert { key, destination } => {
                let key = key.map(|key| Key::from([key]));
                self.rows.push(Row {
                    key,
                    destination,
                    place: Place::Ready,
                    attempts: 0,
                    rejections: 0,
                    copies: 0,
                });
            }
            Step::Read => self.read(),
            Step::Publish => self
                .unconfirmed
                .extend(self.window.next_publish(self.now).map(|publish| publish.message.row_id)),
            Step::Answer { .. } if self.unconfirmed.is_empty() => {}
            Step::Answer { which, outcome, queued } => {
                let id = self.unconfirmed.remove(which % self.unconfirmed.len());
                match outcome {
                    Outcome::Returned(_) | Outcome::Refused(_) => {
                        self.rows[id as usize].rejections += 1
                    }
                    Outcome::Delivered => self.arrive(id),
                    _ if queued => {
                        self.allowed_repeats += 1;
                        self.arrive(id);
                    }
                    _ => {}
                }
                self.window.answered(&[(id, outcome)], self.now, drop);
            }
            Step::Close { suspicion, queued } => {
                let answers: Vec<_> = self
                    .interrupt(queued)
                    .into_iter()
                    .map(|id| (id, Outcome::Interrupted(suspicion)))
                    .collect();
                self.window.answered(&answers, self.now, drop);
            }
            Step::Write { which } => self.write(which),
            Step::Wake => self.wake(),
            Step::Tick => {
                self.now += Duration::from_secs(1);
                self.window.review_silence(self.now);
                self.rows
                    .iter_mut()
                    .filter(|row| row.place == Place::Timer)
                    .for_each(|row| row.place = Place::Ready);
            }
            Step::Crash { queued } => {
                self.interrupt(queued);
                *self = Self {
                    rows: std::mem::take(&mut self.rows),
                    allowed_repeats: self.allowed_repeats,
                    ..Self::new()
                };
                self.sweep();
            }
        }
        let unrecorded = self.window.entries.values();
        let published = unrecorded.filter(|entry| {
            matches!(
                entry.stage,
                super::Stage::Published { .. } | super::Stage::Settling { was_published: true }
            )
        });
        assert_eq!(published.count(), self.window.in_flight());
        assert!(self.window.in_flight() <= LIMITS.max_in_flight);
    }

    fn interrupt(&mut self, queued: usize) -> Vec<i64> {
        self.allowed_repeats += LIMITS.max_in_flight;
        let ids = std::mem::take(&mut self.unconfirmed);
        // From the back: several channels do not keep order among themselves.
        ids.iter().rev().take(queued).for_each(|id| self.arrive(*id));
        ids
    }

    fn arrive(&mut self, id: i64) {
        let (earlier, rest) = self.rows.split_at_mut(id as usize);
        let passed = earlier
            .iter()
            .position(|row| row.key.is_some() && row.key == rest[0].key && row.copies == 0);
        assert_eq!(passed, None, "row {id} passed an earlier row of its key");
        rest[0].copies += 1;
    }

    fn parked(&self, key: &Option<Key>) -> impl Iterator<Item = usize> {
        let is_parked = move |row: &Row| {
            key.is_some()
                && row.key == *key
                && !matches!(row.place, Place::Ready | Place::Delivered)
        };
        (0..self.rows.len()).filter(move |id| is_parked(&self.rows[*id]))
    }

    fn read(&mut self) {
        let is_void = self.rewinds != self.window.rewinds();
        match self.read.take() {
            _ if is_void => (self.rewinds, self.list) = (self.window.rewinds(), VecDeque::new()),
            Some(Read::Listed(list)) => self.list = self.window.unseen(list),
            Some(Read::Fetched(page)) => page.into_iter().for_each(|listed| self.admit(listed)),
            None if self.window.room() == 0 => {}
            None if self.list.is_empty() => {
                self.window.begin_list();
                let listed = |(id, row): (usize, &Row)| Listed {
                    row: RowRef { id: id as i64, inserted_at: 1 },
                    first_parked: self.parked(&row.key).next().map(|id| id as i64),
                };
                let ready =
                    self.rows.iter().enumerate().filter(|(_, row)| row.place == Place::Ready);
                self.read = Some(Read::Listed(
                    ready.take(self.window.unsettled() + 6).map(listed).collect(),
                ));
            }
            None => {
                let page = self.list.drain(..self.list.len().min(2));
                self.read = Some(Read::Fetched(
                    page.filter(|listed| {
                        self.rows[listed.row.id as usize].place != Place::Delivered
                    })
                    .collect(),
                ));
            }
        }
    }

    fn admit(&mut self, listed: Listed) {
        let row = &self.rows[listed.row.id as usize];
        let destination = Destination {
            exchange: (row.destination / 2).to_string(),
            routing_key: row.destination.to_string(),
        };
        let message = Message {
            row_id: listed.row.id,
            destination: Arc::new(destination),
            body: vec![0; 100],
            ..Message::default()
        };
        let plan =
            Plan::Send(Box::new(message), Terms { attempts: row.attempts, ..Terms::default() });
        self.window.admit(Candidate { listed, key: row.key.clone(), plan }, self.now);
    }

    /// Starts, commits or reports one of two concurrent batches.
    fn write(&mut self, which: usize) {
        match self.writes.get_mut(which % 2) {
            None => self.writes.push((self.window.take_changes(1 + which / 2), false)),
            Some((_, true)) => self.window.written(&self.writes.remove(which % 2).0),
            Some((batch, is_committed)) => {
                *is_committed = true;
                for (row, change) in batch {
                    let row = &mut self.rows[row.id as usize];
                    row.place = match change {
                        Change::Delivered => {
                            assert!(row.copies > 0, "a row reads as delivered, but never arrived");
                            Place::Delivered
                        }
                        Change::Held => Place::Held,
                        Change::Waiting { until: Until::Woken(ticket), .. } => {
                            Place::Waiting(*ticket)
                        }
                        Change::Waiting { until: Until::Elapsed(_), .. } => Place::Timer,
                        Change::Failed { fate: Fate::Retry(delay), .. } => {
                            row.attempts += 1;
                            assert!((RETRY.initial..=RETRY.max).contains(delay));
                            Place::Timer
                        }
                        other => panic!("nothing here calls for {other:?}"),
                    };
                }
            }
        }
    }

    fn wake(&mut self) {
        let Some(wakes) = self.wakes.take() else {
            self.wakes = Some(self.window.take_wakes(true, self.now));
            return;
        };
        let mut ids = Vec::new();
        for key in wakes.keys {
            ids.extend(
                self.parked(&Some(key))
                    .take(wakes.rows_per_key)
                    .take_while(|id| self.rows[*id].place == Place::Held),
            );
        }
        for (ticket, asked) in wakes.tickets {
            let found: Vec<_> = (0..self.rows.len())
                .filter(|id| self.rows[*id].place == Place::Waiting(ticket))
                .take(asked)
                .collect();
            if found.len() == asked {
                self.window.destinations().has_parked_rows(ticket);
            }
            ids.extend(found);
        }
        ids.into_iter().for_each(|id| self.rows[id].place = Place::Ready);
    }

    /// Runs only after a crash, so that any wake that the window itself loses shows as a stall.
    fn sweep(&mut self) {
        let mut blocked_keys = HashSet::new();
        for row in
            self.rows.iter_mut().filter(|row| !matches!(row.place, Place::Ready | Place::Delivered))
        {
            let is_first = blocked_keys.insert(row.key.clone());
            if matches!(row.place, Place::Waiting(_)) || (row.place == Place::Held && is_first) {
                row.place = Place::Ready;
            }
        }
    }

    fn recover(&mut self) {
        for round in 0..20_000 {
            if self.rows.iter().all(|row| row.place == Place::Delivered) {
                return;
            }
            let confirm = Step::Answer { which: 0, outcome: Outcome::Delivered, queued: true };
            for step in [Step::Read, Step::Publish, confirm, Step::Write { which: 6 }, Step::Wake] {
                self.step(step);
            }
            if round % 10 == 0 {
                self.step(Step::Tick);
            }
        }
        panic!("stalled with a healthy broker: {:#?}", self.rows);
    }
}

fn steps(rejection: Outcome) -> impl Strategy<Value = Vec<Step>> {
    let outcome = prop_oneof![6 => Just(Outcome::Delivered), 2 => Just(rejection), 1 => Just(Outcome::Nacked), 1 => Just(Outcome::TimedOut)];
    let suspicion =
        prop::sample::select(vec![None, Some(Suspicion::Channel), Some(Suspicion::Connection)]);
    let step = prop_oneof![
        12 => (prop::option::weighted(0.8, 0..3u8), 0..3u8).prop_map(|(key, destination)| Step::Insert { key, destination }),
        60 => Just(Step::Read),
        40 => Just(Step::Publish),
        30 => (0..4usize, outcome, any::<bool>()).prop_map(|(which, outcome, queued)| Step::Answer { which, outcome, queued }),
        2 => (suspicion, 0..5usize).prop_map(|(suspicion, queued)| Step::Close { suspicion, queued }),
        60 => (0..8usize).prop_map(|which| Step::Write { which }),
        20 => Just(Step::Wake),
        8 => Just(Step::Tick),
        1 => (0..5usize).prop_map(|queued| Step::Crash { queued }),
    ];
    prop::collection::vec(step, 0..800)
}

fn run(steps: Vec<Step>) -> World {
    let mut world = World::new();
    steps.into_iter().for_each(|step| world.step(step));
    world.recover();
    let repeats: usize = world.rows.iter().map(|row| row.copies - 1).sum();
    assert!(
        repeats <= world.allowed_repeats,
        "{repeats} repeats, {} allowed",
        world.allowed_repeats
    );
    world
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_row_arrives_in_order_and_only_its_own_returns_cost_attempts(steps in steps(Outcome::Returned("NO_ROUTE".into()))) {
        prop_assert!(run(steps).rows.iter().all(|row| row.attempts <= row.rejections));
    }

    #[test]
    fn refusals_lose_and_reorder_nothing(steps in prop::sample::select(vec![Scope::Exchange, Scope::RoutingKey, Scope::Message, Scope::Connection])
        .prop_flat_map(|scope| steps(Outcome::Refused(Refusal { scope, cause: "no".into() }))))
    {
        prop_assert!(run(steps).rows.iter().all(|row| row.copies > 0));
    }
}
