//! What a leader holds in memory, and loses in a crash: the parts of `domain/` that move rows and judge stalls.

use std::time::{Duration, Instant};

use super::world::Setup;
use crate::domain::message::builder::MessageBuilder;
use crate::domain::message::routes::{Route, Unroutable};
use crate::domain::retry::RetryPolicy;
use crate::domain::source::{Answer, Request, Taker, TakerSettings};
use crate::domain::stall::{
    BrokerFacts, CountFacts, Facts, JobFacts, Judge, LeaseFacts, StageClocks, Stall,
};
use crate::domain::walk::Pace;
use crate::domain::window::{
    Batch, Pacer, Read, ReadEnd, ReadLimits, WakeEnd, WakeJob, Waker, Window, WriteEnd,
};

const SECOND: Duration = Duration::from_secs(1);
pub const STALL_TIMEOUT: Duration = Duration::from_secs(20);
pub const READS: ReadLimits = ReadLimits {
    list_rows: 6,
    look_rows: 4,
    page_rows: 3,
    page_bytes: 600,
    retry_rows: 2,
    few_rows: 2,
    small_row_bytes: 100,
    poll_interval: Duration::from_millis(20),
    min_age: Duration::ZERO,
    timeout: SECOND,
};

/// A statement takes effect at one step, and is heard of at a later one.
#[derive(Default)]
pub enum InFlight<Job, End> {
    #[default]
    Nothing,
    Sent(Job),
    Done(Job, End),
}

pub struct Relay {
    pub window: Window,
    pub pacer: Pacer,
    pub waker: Waker,
    pub taker: Taker,
    clocks: StageClocks,
    judge: Judge,
    pub stall: Option<Stall>,
    pub count: Option<CountFacts>,
    started: Instant,
    /// When rows may last have become ready.
    pub last_change: Instant,
    pub read: InFlight<Read, ReadEnd>,
    /// Each row's id, and its place in the table's history.
    pub unconfirmed: Vec<(i64, usize)>,
    /// Fresh ones, and retries.
    pub writes: [InFlight<Batch, WriteEnd>; 2],
    pub wakes: [InFlight<WakeJob, WakeEnd>; 2],
    pub source_request: Option<Request>,
    pub source_answer: Option<Answer>,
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
    pub fn new(setup: &Setup, inherited: Option<Stall>, now: Instant) -> Self {
        let reads = ReadLimits { list_rows: setup.list_rows, ..READS };
        let source = TakerSettings {
            table: "source".into(),
            list_rows: 12,
            batch_rows: 8,
            has_ordering_key: true,
            hold_key: true,
            takes: Pace::FLAT_OUT,
            poll_interval: READS.poll_interval,
            timeout: SECOND,
        };
        Self {
            window: Window::new(setup.limits, setup.retry),
            pacer: Pacer::new(reads, builder(setup.retry, setup.unroutable, setup.is_urgent), now),
            waker: Waker::new(now),
            taker: Taker::new(source, now),
            clocks: StageClocks::new(STALL_TIMEOUT, READS.poll_interval),
            judge: Judge::new(STALL_TIMEOUT, inherited.clone(), now),
            stall: inherited,
            count: None,
            started: now,
            last_change: now,
            read: InFlight::Nothing,
            unconfirmed: Vec::new(),
            writes: Default::default(),
            wakes: Default::default(),
            source_request: None,
            source_answer: None,
        }
    }

    /// It has itself made rows ready.
    pub fn hurry(&mut self, now: Instant) {
        self.last_change = now;
        self.pacer.hurry(now);
    }

    pub fn is_drained(&self) -> bool {
        matches!(self.wakes[0], InFlight::Nothing)
            && self.window.is_drained(&self.pacer, &self.waker, self.last_change)
    }

    pub fn review_progress(&mut self, now: Instant) {
        let facts = Facts {
            window: &self.window,
            pacer: &self.pacer,
            waker: &self.waker,
            sources: std::slice::from_ref(self.taker.state()),
            lease: LeaseFacts::Held,
            broker: BrokerFacts {
                bytes_moved_at: Some(self.started),
                is_blocked: false,
                error: None,
            },
            reading: JobFacts::default(),
            writing: JobFacts::default(),
            waking: JobFacts::default(),
            count: self.count.clone(),
            is_stalled: self.judge.is_stalled(),
        };
        let evidence = self.clocks.update(&facts, now);
        self.stall = self.judge.review(&evidence, now).stall;
    }
}
