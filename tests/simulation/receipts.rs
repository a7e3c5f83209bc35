//! Drives the decisions about receipts through losses, crashes and arbitrary interleavings.
//!
//! The real window, chains, evidence, repair rules and gate run against models of the table, two queues and their inboxes.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use itertools::Itertools;

use crate::domain::message::builder::MessageBuilder;
use crate::domain::message::resend::Resend;
use crate::domain::message::routes::Route;
use crate::domain::message::{Message, Outcome};
use crate::domain::receipts::EntryState::{self, *};
use crate::domain::receipts::answers::{StoredEntry, effects_of};
use crate::domain::receipts::chain::{ChainId, Link, NewEntry, Place};
use crate::domain::receipts::evidence::{Evidence, Look};
use crate::domain::receipts::gate::{Chained, OrderGate};
use crate::domain::receipts::repair::{LostEntry, Predecessor, RepairPolicy, sendable};
use crate::domain::receipts::wire::{AFTER_HEADER, Answer, MessageName, TOKEN_HEADER, Token};
use crate::domain::retry::RetryPolicy;
use crate::domain::row::{Columns, Listed, Micros, RowRef};
use crate::domain::window::{Limits, Window, WriteEnd};

const QUEUES: [&str; 2] = ["billing", "audit"];
const TIMEOUT: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);
const RETRY: RetryPolicy = RetryPolicy { initial: TICK, max: TICK, max_attempts: 0 };
/// Repairs never end here, so that every row must arrive whatever the faults.
const POLICY: RepairPolicy = RepairPolicy { timeout: TIMEOUT, max_repairs: u32::MAX };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Insert,
    Read,
    Publish,
    Confirm,
    WriteEntries,
    WriteRows,
    Consume,
    HearReceipt,
    Repair,
    Tick,
    Purge,
    DropOne,
    LoseReceipts,
    CrashSender,
    CrashInbox,
    Replay,
}
use Step::*;

const WORK: [Step; 9] =
    [Read, Publish, Confirm, WriteEntries, WriteRows, Consume, HearReceipt, Repair, Tick];
const FAULTS: [Step; 6] = [Purge, DropOne, LoseReceipts, CrashSender, CrashInbox, Replay];

struct Row {
    key: Option<u8>,
    is_delivered: bool,
}

struct Entry {
    state: EntryState,
    chain: Option<ChainId>,
    link: Link,
    sent_at: Micros,
    awaited_from: Micros,
    repairs: u32,
}

#[derive(Default)]
struct Receiver {
    entries: BTreeMap<RowRef, Entry>,
    queue: VecDeque<Message>,
    gate: OrderGate<Message>,
    stored: Vec<(i64, MessageName)>,
    receipts: VecDeque<(Answer, Token)>,
    is_stopped: bool,
    repairs: usize,
}

/// What a crash takes away.
struct Sender {
    window: Window,
    unconfirmed: VecDeque<i64>,
    unwritten: VecDeque<NewEntry>,
    evidence: [Evidence; 2],
}

struct World {
    random: Rng,
    start: Instant,
    /// Every step takes a microsecond.
    clock: Micros,
    builder: MessageBuilder,
    rows: Vec<Row>,
    sender: Sender,
    receivers: [Receiver; 2],
}

impl Chained for Message {
    fn name(&self) -> Option<MessageName> {
        MessageName::of_message(self.headers[TOKEN_HEADER].as_str()?, &self.message_id)
    }

    /// The gate then keeps eight, so that it often has to drop some.
    fn footprint(&self) -> usize {
        2 << 20
    }
}

impl Sender {
    fn new() -> Self {
        Self {
            window: Window::new(Limits::new(8, TIMEOUT), RETRY),
            unconfirmed: VecDeque::new(),
            unwritten: VecDeque::new(),
            evidence: [(); 2].map(|()| Evidence::new(TIMEOUT)),
        }
    }
}

impl Receiver {
    fn last_open(&self, chain: ChainId, before: i64) -> Option<&Entry> {
        let open = self.entries.values().filter(|it| it.state.is_open() && it.chain == Some(chain));
        open.filter(|it| it.link.position < before).max_by_key(|it| it.link.position)
    }

    fn predecessor(&self, entry: &Entry) -> Option<&Entry> {
        self.last_open(entry.chain.filter(|_| entry.state.is_open())?, entry.link.position)
    }

    fn add_entry(&mut self, link: Link, chain: Option<ChainId>, state: EntryState, now: Micros) {
        let entry = Entry { state, chain, link, sent_at: now, awaited_from: now, repairs: 0 };
        self.entries.entry(entry.link.row).or_insert(entry);
    }

    fn consume(&mut self, queue: &str, now: Instant) {
        let Some(message) = self.queue.pop_front_if(|_| !self.is_stopped) else { return };
        let token = |it: &Message| it.headers[TOKEN_HEADER].as_str().unwrap().parse().unwrap();
        let named = message.headers.get(AFTER_HEADER).and_then(|it| it[queue].as_str());
        let is_stored = |name: &MessageName| self.stored.iter().any(|(_, it)| it == name);
        match named
            .map(|it| MessageName(it.into()))
            .filter(|it| !self.gate.has_passed(it) && !is_stored(it))
        {
            Some(missing) => {
                self.receipts.push_back((Answer::OutOfOrder, token(&message)));
                self.gate.keep(message, missing, now);
            }
            None => {
                let mut passed = Vec::new();
                self.gate.pass(message, &mut passed);
                for message in passed {
                    if self.stored.iter().all(|(id, _)| *id != message.row_id) {
                        self.stored.push((message.row_id, message.name().unwrap()));
                    }
                    self.receipts.push_back((Answer::Received, token(&message)));
                }
            }
        }
    }
}

fn identity(id: i64) -> RowRef {
    RowRef { id, inserted_at: 1 }
}

impl World {
    fn new(seed: u64) -> Self {
        let route = Route { receivers: QUEUES.map(Arc::from).into(), ..Route::default() };
        let builder = MessageBuilder {
            outbox_id: Default::default(),
            routes: [route].into(),
            max_message_bytes: 1000,
            retry: RETRY,
            is_tracing: false,
            dead_ends: Default::default(),
        };
        Self {
            random: Rng::with_seed(seed),
            start: Instant::now(),
            clock: 1,
            builder,
            rows: Vec::new(),
            sender: Sender::new(),
            receivers: Default::default(),
        }
    }

    fn now(&self) -> Instant {
        self.start + Duration::from_micros(self.clock as u64)
    }

    fn columns(&self, id: i64) -> Columns {
        let ordering_key = Vec::from_iter(self.rows[id as usize].key.map(|key| b'a' + key));
        Columns { ordering_key, deliver_at: Some(0), read_at: self.clock, ..Columns::default() }
    }

    fn step(&mut self, step: Step) {
        self.clock += 1;
        let now = self.now();
        let side = self.random.usize(..2);
        let receiver = &mut self.receivers[side];
        match step {
            Insert => {
                let key = Some(self.random.u8(..4)).filter(|key| *key < 3);
                self.rows.push(Row { key, is_delivered: false })
            }
            Read => self.read(),
            Publish => {
                if let Some(publish) = self.sender.window.next_publish(now) {
                    self.sender.unconfirmed.push_back(publish.message.row_id);
                    self.receivers
                        .iter_mut()
                        .for_each(|it| it.queue.push_back(*publish.message.clone()));
                }
            }
            Confirm => {
                let confirms = Vec::from_iter(
                    self.sender.unconfirmed.pop_front().map(|id| (id, Outcome::Delivered)),
                );
                self.sender.window.answered(&confirms, now, drop);
            }
            WriteEntries => self.write_entries(1),
            WriteRows => {
                self.write_entries(usize::MAX);
                let batch = self.sender.window.take_batch(self.random.usize(1..4));
                for (row, _) in
                    self.sender.window.write_ended(batch, WriteEnd::Committed { took: TICK }, now)
                {
                    self.rows[row.id as usize].is_delivered = true;
                }
            }
            Consume => receiver.consume(QUEUES[side], now),
            HearReceipt => self.hear(side),
            Repair => self.repair(side),
            Tick => self.clock += TICK.as_micros() as Micros,
            Purge => receiver.queue.clear(),
            DropOne => drop(receiver.queue.remove(self.random.usize(..=receiver.queue.len()))),
            LoseReceipts => receiver.receipts.clear(),
            CrashSender => self.sender = Sender::new(),
            CrashInbox => receiver.gate = OrderGate::default(),
            Replay => {
                let id = self.random.usize(..=self.rows.len());
                // The window would wait to see whether a row that comes straight back was really written.
                if let Some(row) = self.rows.get_mut(id) {
                    row.is_delivered = false;
                    self.sender = Sender::new();
                }
            }
        }
    }

    fn read(&mut self) {
        let now = self.now();
        self.sender.window.begin_list();
        let unsent = self.rows.iter().positions(|row| !row.is_delivered).take(40);
        let list =
            unsent.map(|id| Listed { row: identity(id as i64), first_parked: None }).collect();
        for listed in self.sender.window.unseen(list, true, now) {
            let mut columns = self.columns(listed.row.id);
            for (queue, receiver) in
                QUEUES.iter().zip(&self.receivers).filter(|_| !columns.ordering_key.is_empty())
            {
                let chain = ChainId::of(queue, &columns.ordering_key);
                let place = match receiver.entries.get(&listed.row) {
                    Some(own) => {
                        Place::Kept { after: receiver.predecessor(own).map(|it| it.link.clone()) }
                    }
                    None => Place::Last {
                        after: receiver.last_open(chain, i64::MAX).map(|it| it.link.clone()),
                    },
                };
                columns.places.push((chain, place));
            }
            self.sender.window.admit(self.builder.build(listed, columns), now, now);
        }
    }

    fn write_entries(&mut self, most: usize) {
        let unwritten = &mut self.sender.unwritten;
        unwritten.extend(self.sender.window.take_entries());
        for NewEntry { queue, chain, link } in unwritten.drain(..most.min(unwritten.len())) {
            let side = usize::from(*queue != *QUEUES[0]);
            self.receivers[side].add_entry(link, chain, Awaited, self.clock);
        }
    }

    fn hear(&mut self, side: usize) {
        let now = self.now();
        let receiver = &mut self.receivers[side];
        let answers = receiver
            .receipts
            .drain(..receiver.receipts.len().min(self.random.usize(1..6)))
            .collect_vec();
        let as_stored = |it: &Entry| StoredEntry {
            state: it.state,
            chain: it.chain,
            position: it.link.position,
            sent_at: it.sent_at,
        };
        let stored =
            HashMap::from_iter(receiver.entries.iter().map(|(row, it)| (*row, as_stored(it))));
        let unsent = self.rows.iter().positions(|row| !row.is_delivered);
        let effects = effects_of(
            &answers,
            &stored,
            &HashSet::from_iter(unsent.map(|id| identity(id as i64))),
        );
        for (row, entry) in &mut receiver.entries {
            let gap = entry.chain.and_then(|chain| effects.gaps.get(&chain));
            entry.state = effects.changed.get(row).copied().unwrap_or(entry.state);
            if entry.state == Awaited
                && entry.repairs == 0
                && gap.is_some_and(|it| entry.link.position < *it)
            {
                entry.state = Lost;
            }
        }
        for (row, state) in effects.early {
            receiver.add_entry(
                Link { row, position: row.id, message_id: "".into() },
                None,
                state,
                self.clock,
            );
        }
        self.sender.evidence[side].answered(&effects.fresh, now);
    }

    fn repair(&mut self, side: usize) {
        let now = self.now();
        let receiver = &mut self.receivers[side];
        let evidence = &mut self.sender.evidence[side];
        let consumers = u32::from(!receiver.is_stopped);
        evidence
            .looked(Look { at: self.clock, ready: receiver.queue.len() as u32, consumers }, now);
        let lost_before = evidence.lost_before(now);
        for entry in receiver.entries.values_mut() {
            if entry.state == Awaited && Some(entry.awaited_from) < lost_before {
                entry.state = Lost;
            }
        }
        let lost = receiver
            .entries
            .values()
            .filter(|it| it.state == Lost)
            .sorted_by_key(|it| it.link.position);
        let as_lost = |entry: &Entry| LostEntry {
            row: entry.link.row,
            chain: entry.chain,
            position: entry.link.position,
            sent_at: entry.sent_at,
            repairs: entry.repairs,
            predecessor: receiver.predecessor(entry).map(|it| Predecessor {
                link: it.link.clone(),
                is_awaited: it.state == Awaited,
                sent_at: it.sent_at,
            }),
        };
        for lost in sendable(lost.map(as_lost).collect(), &mut HashSet::new())
            .into_iter()
            .take(self.random.usize(1..12))
        {
            let resend = Resend {
                row: lost.row,
                is_owed: true,
                predecessor: lost.predecessor.map(|it| it.link),
            };
            let mut message =
                self.builder.resend(&resend, self.columns(lost.row.id), QUEUES[side]).unwrap();
            message.name_predecessors(resend.predecessor.iter().map(|link| (QUEUES[side], link)));
            let receiver = &mut self.receivers[side];
            receiver.queue.push_back(message);
            receiver.repairs += 1;
            let entry = receiver.entries.get_mut(&lost.row).unwrap();
            entry.state = Awaited;
            entry.repairs += 1;
            entry.sent_at = self.clock;
            entry.awaited_from = self.clock + POLICY.backoff(entry.repairs).as_micros() as Micros;
        }
    }

    /// One tick, in which everything gets its turn several times.
    fn work(&mut self) {
        for step in WORK.into_iter().filter(|it| *it != Tick).cycle().take(8 * 8).chain([Tick]) {
            self.step(step);
        }
    }

    fn is_settled(&self, side: usize) -> bool {
        self.rows.iter().all(|row| row.is_delivered)
            && self.receivers[side].entries.values().all(|it| !it.state.is_open())
    }

    fn assert_complete_and_in_order(&self, side: usize) {
        let stored = self.receivers[side].stored.iter().map(|(id, _)| *id as usize).collect_vec();
        assert_eq!(stored.len(), self.rows.len(), "a message is missing");
        let keyed = stored.into_iter().filter_map(|id| Some((self.rows[id].key?, id)));
        assert!(
            keyed.into_group_map().values().all(|ids| ids.is_sorted()),
            "a key is out of order"
        );
    }
}

fn for_each_seed(default: &str, simulate: fn(u64)) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or(default.into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
    let fails = |seed: &u64| std::panic::catch_unwind(|| simulate(*seed)).is_err();
    let failed = (first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(5).collect_vec();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn whatever_is_lost_each_receiver_stores_every_row_in_order() {
    for_each_seed("0..300", |seed| {
        let mut world = World::new(seed);
        let mut steps = vec![Insert; 2];
        for step in WORK {
            steps.extend(vec![step; world.random.usize(1..12)]);
        }
        steps.extend(FAULTS.into_iter().filter(|_| world.random.bool()));
        for _ in 0..1500 {
            let step = steps[world.random.usize(..steps.len())];
            world.step(step);
        }
        // With no later traffic.
        for _ in 0..2000 {
            if (0..2).all(|side| world.is_settled(side)) {
                break;
            }
            world.work();
        }
        for side in 0..2 {
            assert!(world.is_settled(side), "receipts are still awaited");
            world.assert_complete_and_in_order(side);
        }
    });
}

#[test]
fn a_busy_key_recovers_and_a_stopped_consumer_gets_no_copies() {
    for_each_seed("0..20", |seed| {
        let mut world = World::new(seed);
        world.receivers[1].is_stopped = true;
        let mut repairs = Vec::new();
        for tick in 0..80 {
            world.step(Insert);
            world.step(Insert);
            world.receivers[0].is_stopped = (10..20).contains(&tick);
            if tick == 20 {
                world.receivers[0].queue.clear();
            }
            world.work();
            repairs.push(world.receivers[0].repairs);
        }
        assert!(repairs[19] == 0 && repairs[60] >= 20, "{repairs:?}");
        assert_eq!(repairs[60], repairs[79], "new messages still need repairs");
        world.work();
        world.assert_complete_and_in_order(0);
        assert_eq!(world.receivers[1].repairs, 0);
    });
}

#[test]
fn messages_that_came_early_follow_their_predecessor_at_once() {
    let mut world = World::new(0);
    world.rows.extend([(); 3].map(|()| Row { key: Some(0), is_delivered: false }));
    world.receivers[0].is_stopped = true;
    for _ in 0..3 {
        world.work();
    }
    let now = world.now();
    let receiver = &mut world.receivers[0];
    assert_eq!(receiver.queue.len(), 3);
    // The first comes last, as its repair would.
    receiver.queue.rotate_left(1);
    receiver.is_stopped = false;
    for _ in 0..3 {
        receiver.consume(QUEUES[0], now);
    }
    world.assert_complete_and_in_order(0);
}
