//! Circuit breakers, so that a destination which nacks or stays silent harms no other.
//!
//! While a breaker is open, its rows wait in the database, and one probe at a time tests it. It then
//! closes gradually, since each nack may put a copy of the message in the other matching queues.
//!
//! A full queue can lie behind thousands of routing keys, such as `user.123`. So only an exchange's
//! first failing routing keys get a breaker each. Further ones share a breaker with the keys of the
//! same pattern, `user.*`, and once there are too many patterns, with the rest of the exchange. The
//! relay cannot see which queues a routing key leads to, and so a shared breaker is careful:
//!
//! - If it opened for nacks, it holds only rows that have been nacked themselves. Every row gets a first try.
//! - Its probes go round all its rows, and one nack does not open it again while other rows get through.
//!
//! A queue without a majority stalls the whole channel, so its neighbours fall silent with it. The
//! publishes of a silent destination therefore count as *overdue*, and no longer as its load, so
//! that a probe can clear an innocent one at once.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::domain::change::{Change, DestinationMark, Until};
use crate::domain::failure::{Failure, FailureKind};
use crate::domain::message::{Destination, Outcome};
use crate::domain::retry::RetryPolicy;

/// A destination that owes confirms and sends none for this long opens its breaker.
pub const SILENCE: Duration = Duration::from_secs(2);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// Each probe holds a channel open, and that of a silent destination for long.
const MAX_PROBES: usize = 96;
const MAX_PROBES_PER_EXCHANGE: usize = 32;
const MAX_PATTERNS_PER_EXCHANGE: usize = 16;
/// The allowance at which a breaker is closed again.
const FULLY_RECOVERED: usize = 1024;
const FORGET_AFTER: Duration = Duration::from_secs(30);
/// Each mark adds a branch to the statement that wakes rows.
const MAX_MARKS_PER_WAKE: usize = 100;

/// A hash of what a breaker covers, which is the same for every leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct BreakerId(u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Coverage {
    RoutingKey,
    Pattern,
    Exchange,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Nacks,
    Silence,
}

#[derive(Debug)]
pub enum Permission {
    Go(Ticket),
    /// Until a confirm comes, or silence opens a breaker.
    Wait,
    Park(Change),
}

/// Stays with a published message, and tells the breakers what its answer is evidence of.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    breaker: Option<BreakerId>,
    pub kind: TicketKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TicketKind {
    Normal,
    Probe,
    Overdue,
}

pub struct Breakers {
    breakers: FxHashMap<BreakerId, Breaker>,
    /// Of the normal publishes that await a confirm.
    loads: FxHashMap<Arc<Destination>, Load>,
    /// Normal publishes and probes together.
    unconfirmed: usize,
    /// Marks that rows wait under and no breaker has, as an earlier leader's, each with how many of its
    /// rows to wake next. That number starts small, since the trouble may well go on.
    orphans: FxHashMap<DestinationMark, Orphan>,
    retry: RetryPolicy,
}

struct Load {
    unconfirmed: usize,
    silent_since: Instant,
}

struct Orphan {
    rows_to_wake: usize,
    has_parked_rows: bool,
}

struct Breaker {
    coverage: Coverage,
    exchange: BreakerId,
    trigger: Trigger,
    /// Confirms since it began to close. `None` while it is open.
    confirms: Option<usize>,
    /// The messages that it has let through, and that are neither answered nor overdue.
    unconfirmed: usize,
    /// One of those is a probe. No silence is timed for it, so nothing may wait for its answer.
    has_probe: bool,
    failed_probes: u32,
    next_probe: Instant,
    last_used: Instant,
    /// It parks rows under one of two marks and wakes those under the other, until none is left there.
    /// So every row has its turn as a probe.
    parking_side: usize,
    has_parked_rows: [bool; 2],
}

impl BreakerId {
    fn of(destination: &Destination, coverage: Coverage) -> Self {
        let mut hasher = DefaultHasher::new();
        (coverage, &destination.exchange).hash(&mut hasher);
        match coverage {
            Coverage::RoutingKey => destination.routing_key.hash(&mut hasher),
            Coverage::Pattern => {
                for word in destination.routing_key.split('.') {
                    // A word with a digit is taken for an id.
                    let is_id = word.bytes().any(|byte| byte.is_ascii_digit());
                    (if is_id { "*" } else { word }).hash(&mut hasher);
                }
            }
            Coverage::Exchange => {}
        }
        Self(hasher.finish() % (DestinationMark::COUNT / 2))
    }

    fn mark(self, side: usize) -> DestinationMark {
        DestinationMark(2 * self.0 + side as u64)
    }

    fn of_mark(mark: DestinationMark) -> (Self, usize) {
        (Self(mark.0 / 2), (mark.0 % 2) as usize)
    }
}

impl Trigger {
    fn failure(self, destination: &Destination) -> Failure {
        match self {
            Self::Nacks => FailureKind::Nacked.because(format!(
                "the broker nacks messages for {destination}; a queue is full or failing"
            )),
            Self::Silence => FailureKind::Unconfirmed.because(format!(
                "the broker confirms nothing for {destination}; a queue may have lost its majority"
            )),
        }
    }

    /// How many routing keys of an exchange get a breaker of their own. For nacks, each adds copies with its
    /// probes. For silence more are needed, since one queue silences all its innocent neighbours too.
    fn max_own_breakers(self) -> usize {
        match self {
            Self::Nacks => 32,
            Self::Silence => 256,
        }
    }
}

impl Breaker {
    fn is_shared(&self) -> bool {
        self.coverage != Coverage::RoutingKey
    }

    /// A shared breaker closes faster, to make up for the nacks of its rows whose queue is still full.
    fn confirms_per_message(&self) -> usize {
        if self.is_shared() { 1 } else { 4 }
    }

    /// How many messages it lets be unconfirmed at once. `None` while it is open.
    fn allowance(&self) -> Option<usize> {
        self.confirms.map(|confirms| 1 + confirms / self.confirms_per_message())
    }

    fn is_probing(&self) -> bool {
        self.confirms.is_none() && self.unconfirmed > 0
    }

    fn is_due_for_a_probe(&self, now: Instant) -> bool {
        self.confirms.is_none() && self.unconfirmed == 0 && now >= self.next_probe
    }

    fn has_parked_rows(&self) -> bool {
        self.has_parked_rows.contains(&true)
    }

    fn parking(&self, id: BreakerId, destination: &Destination) -> Change {
        let until = Until::Woken(id.mark(self.parking_side));
        Change::Waiting { until, failure: self.trigger.failure(destination) }
    }

    /// The side to wake rows from. It counts as empty until the wake says otherwise.
    fn take_waking_side(&mut self) -> usize {
        if !self.has_parked_rows[1 - self.parking_side] {
            self.parking_side = 1 - self.parking_side;
        }
        let side = 1 - self.parking_side;
        self.has_parked_rows[side] = false;
        side
    }
}

impl Breakers {
    pub fn new(retry: RetryPolicy) -> Self {
        Self {
            breakers: FxHashMap::default(),
            loads: FxHashMap::default(),
            unconfirmed: 0,
            orphans: FxHashMap::default(),
            retry,
        }
    }

    /// The narrowest breaker that there is for a destination.
    fn find(&self, destination: &Destination) -> Option<(BreakerId, &Breaker)> {
        if self.breakers.is_empty() {
            return None;
        }
        [Coverage::RoutingKey, Coverage::Pattern, Coverage::Exchange].into_iter().find_map(
            |coverage| {
                let id = BreakerId::of(destination, coverage);
                Some((id, self.breakers.get(&id)?))
            },
        )
    }

    /// `last_failure` is the row's own.
    pub fn permission(
        &self,
        destination: &Destination,
        last_failure: Option<FailureKind>,
        free_slots: usize,
        now: Instant,
    ) -> Permission {
        let has_waited =
            matches!(last_failure, Some(FailureKind::Nacked | FailureKind::Unconfirmed));
        let covering = self.find(destination).filter(|(_, breaker)| {
            has_waited || !breaker.is_shared() || breaker.trigger == Trigger::Silence
        });
        let ticket = |kind| Ticket { breaker: covering.map(|(id, _)| id), kind };
        if let Some((id, breaker)) = covering {
            match breaker.allowance() {
                None if !breaker.is_due_for_a_probe(now) || !self.may_probe(breaker.exchange) => {
                    return Permission::Park(breaker.parking(id, destination));
                }
                None if free_slots > 0 => return Permission::Go(ticket(TicketKind::Probe)),
                Some(allowance)
                    if breaker.unconfirmed < allowance + usize::from(breaker.has_probe) => {}
                _ => return Permission::Wait,
            }
        }
        // A share of the window stays free, in case all of these are overdue.
        if self.unconfirmed + 1 < 8 * free_slots {
            Permission::Go(ticket(TicketKind::Normal))
        } else {
            Permission::Wait
        }
    }

    fn may_probe(&self, exchange: BreakerId) -> bool {
        let probing = || self.breakers.values().filter(|breaker| breaker.is_probing());
        probing().count() < MAX_PROBES
            && probing().filter(|it| it.exchange == exchange).count() < MAX_PROBES_PER_EXCHANGE
    }

    pub fn has_trouble(&self) -> bool {
        !self.breakers.is_empty()
    }

    /// Nothing is in flight but what is overdue, and probes, which may take as long.
    pub fn is_quiet(&self) -> bool {
        self.loads.is_empty()
    }

    pub fn published(&mut self, destination: &Arc<Destination>, ticket: Ticket, now: Instant) {
        self.unconfirmed += 1;
        if let Some(breaker) = ticket.breaker.and_then(|id| self.breakers.get_mut(&id)) {
            breaker.unconfirmed += 1;
            breaker.has_probe |= ticket.kind == TicketKind::Probe;
        }
        if ticket.kind == TicketKind::Normal {
            let idle = Load { unconfirmed: 0, silent_since: now };
            self.loads.entry(destination.clone()).or_insert(idle).unconfirmed += 1;
        }
    }

    /// Stops counting a publish as unconfirmed, because it has its answer or is overdue.
    fn release(&mut self, destination: &Destination, ticket: Ticket, now: Instant) {
        if ticket.kind == TicketKind::Overdue {
            return;
        }
        self.unconfirmed -= 1;
        if let Some(breaker) = ticket.breaker.and_then(|id| self.breakers.get_mut(&id)) {
            breaker.unconfirmed -= 1;
            breaker.has_probe &= ticket.kind != TicketKind::Probe;
        }
        if ticket.kind == TicketKind::Normal
            && let Some(load) = self.loads.get_mut(destination)
        {
            load.unconfirmed -= 1;
            load.silent_since = now;
            if load.unconfirmed == 0 {
                self.loads.remove(destination);
            }
        }
    }

    /// Notes the end of a publish. Gives the change for its row if the destination failed it.
    pub fn answered(
        &mut self,
        destination: &Destination,
        ticket: Ticket,
        outcome: &Outcome,
        now: Instant,
    ) -> Option<Change> {
        self.release(destination, ticket, now);
        match outcome {
            Outcome::Nacked => Some(self.fail(destination, Trigger::Nacks, ticket.kind, now)),
            // The breaker has opened for this silence already, and may have closed since.
            Outcome::TimedOut if ticket.kind == TicketKind::Overdue => Some(Change::Waiting {
                until: Until::Elapsed(Duration::ZERO),
                failure: Trigger::Silence.failure(destination),
            }),
            Outcome::TimedOut => Some(self.fail(destination, Trigger::Silence, ticket.kind, now)),
            Outcome::Interrupted(_) => None,
            Outcome::Delivered | Outcome::Returned(_) | Outcome::Refused(_) => {
                self.succeed(destination, ticket, now);
                None
            }
        }
    }

    fn succeed(&mut self, destination: &Destination, ticket: Ticket, now: Instant) {
        // A late answer ends a silence, even for a message from before the breaker opened.
        let ends_silence = || {
            let (id, breaker) = self.find(destination)?;
            (breaker.trigger == Trigger::Silence).then_some(id)
        };
        let id = ticket.breaker.or_else(ends_silence);
        let Some(breaker) = id.and_then(|id| self.breakers.get_mut(&id)) else { return };
        breaker.last_used = now;
        // A nearly full queue mixes acks with its nacks, so of one burst only the last answer counts.
        if breaker.confirms.is_some()
            || breaker.unconfirmed == 0
            || breaker.trigger == Trigger::Silence
        {
            breaker.confirms = Some(breaker.confirms.unwrap_or(0).saturating_add(1));
            breaker.failed_probes = 0;
        }
    }

    fn fail(
        &mut self,
        destination: &Destination,
        trigger: Trigger,
        kind: TicketKind,
        now: Instant,
    ) -> Change {
        let id = match self.find(destination) {
            // Silence needs its own breaker if there is room, since a shared one would hold first tries too.
            Some((id, breaker))
                if !breaker.is_shared()
                    || trigger == Trigger::Nacks && breaker.coverage == Coverage::Pattern =>
            {
                id
            }
            _ => self.add(destination, trigger, now),
        };
        let breaker = self.breakers.get_mut(&id).expect("it was just found or added");
        match &mut breaker.confirms {
            Some(confirms @ 1..)
                if breaker.coverage != Coverage::RoutingKey && trigger == Trigger::Nacks =>
            {
                *confirms -= 1
            }
            // The other failures of the burst that opened it say nothing new.
            None if kind != TicketKind::Probe => {}
            _ => {
                breaker.confirms = None;
                breaker.failed_probes = breaker.failed_probes.saturating_add(1);
                let pause = self.retry.delay(breaker.failed_probes).min(MAX_PROBE_INTERVAL);
                breaker.next_probe = now + pause;
            }
        }
        breaker.trigger = trigger;
        breaker.last_used = breaker.next_probe.max(now);
        breaker.parking(id, destination)
    }

    /// The narrowest breaker that the exchange has room for. A new one is closed, and about to open.
    fn add(&mut self, destination: &Destination, trigger: Trigger, now: Instant) -> BreakerId {
        let exchange = BreakerId::of(destination, Coverage::Exchange);
        let count = |coverage| {
            self.breakers
                .values()
                .filter(|it| it.exchange == exchange && it.coverage == coverage)
                .count()
        };
        let has_pattern =
            self.breakers.contains_key(&BreakerId::of(destination, Coverage::Pattern));
        let coverage = if count(Coverage::RoutingKey) < trigger.max_own_breakers() {
            Coverage::RoutingKey
        } else if has_pattern || count(Coverage::Pattern) < MAX_PATTERNS_PER_EXCHANGE {
            Coverage::Pattern
        } else {
            Coverage::Exchange
        };
        let id = BreakerId::of(destination, coverage);
        self.breakers.entry(id).or_insert_with(|| Breaker {
            coverage,
            exchange,
            trigger,
            confirms: Some(0),
            unconfirmed: 0,
            has_probe: false,
            failed_probes: 0,
            next_probe: now,
            last_used: now,
            parking_side: 0,
            has_parked_rows: [0, 1].map(|side| self.orphans.remove(&id.mark(side)).is_some()),
        });
        id
    }

    /// Opens the breakers of the destinations that have fallen silent, and forgets those that are well again.
    /// Gives the former. Each of their normal publishes must then be passed to `declare_overdue`.
    pub fn review(&mut self, now: Instant) -> HashSet<Arc<Destination>> {
        let silent: HashSet<_> = (self.loads.iter())
            .filter(|(_, load)| now >= load.silent_since + SILENCE)
            .map(|(destination, _)| destination.clone())
            .collect();
        for destination in &silent {
            self.fail(destination, Trigger::Silence, TicketKind::Normal, now);
        }
        self.breakers.retain(|_, breaker| {
            let is_over = breaker.allowance() >= Some(FULLY_RECOVERED)
                || now >= breaker.last_used + FORGET_AFTER;
            !is_over || breaker.has_parked_rows() || breaker.unconfirmed > 0
        });
        silent
    }

    pub fn declare_overdue(
        &mut self,
        destination: &Destination,
        ticket: &mut Ticket,
        now: Instant,
    ) {
        self.release(destination, *ticket, now);
        *ticket = Ticket { breaker: None, kind: TicketKind::Overdue };
    }

    /// Silence says nothing about a destination while the whole broker is stopped, or while its
    /// messages are still on their way.
    pub fn restart_silence(&mut self, until: Instant) {
        self.loads.values_mut().for_each(|load| load.silent_since = load.silent_since.max(until));
    }

    /// Rows wait in the database under this mark.
    pub fn note_parked_rows(&mut self, mark: DestinationMark) {
        let (id, side) = BreakerId::of_mark(mark);
        match self.breakers.get_mut(&id) {
            Some(breaker) => breaker.has_parked_rows[side] = true,
            None => {
                let new = Orphan { rows_to_wake: 1, has_parked_rows: true };
                self.orphans.entry(mark).or_insert(new).has_parked_rows = true;
            }
        }
    }

    pub fn has_wakes(&self, now: Instant) -> bool {
        let wants_probe =
            |breaker: &Breaker| breaker.has_parked_rows() && breaker.is_due_for_a_probe(now);
        self.is_recovering() || self.breakers.values().any(wants_probe)
    }

    /// Whether parked rows are being woken, as opposed to waiting for the next probe.
    pub fn is_recovering(&self) -> bool {
        self.orphans.values().any(|orphan| orphan.has_parked_rows)
            || self.breakers.values().any(|it| it.has_parked_rows() && it.confirms.is_some())
    }

    /// How many rows to wake under which marks. Each probe gets one. The breakers that are closing,
    /// and the orphans, share `budget`. Tell `note_parked_rows` of each mark that may have more.
    pub fn take_wakes(&mut self, budget: usize, now: Instant) -> Vec<(DestinationMark, usize)> {
        // An orphan that the last wake has emptied is gone.
        self.orphans.retain(|_, orphan| orphan.has_parked_rows);
        let mut wakes = Vec::new();
        let probes = (self.breakers.iter())
            .filter(|(_, it)| it.has_parked_rows() && it.is_due_for_a_probe(now))
            .filter(|(_, it)| self.may_probe(it.exchange))
            .k_smallest_by_key(MAX_PROBES_PER_EXCHANGE, |(_, it)| it.next_probe)
            .map(|(id, _)| *id)
            .collect_vec();
        for id in probes {
            wakes.extend(self.breakers.get_mut(&id).map(|it| (id.mark(it.take_waking_side()), 1)));
        }

        let is_closing =
            |breaker: &Breaker| breaker.has_parked_rows() && breaker.confirms.is_some();
        let wanting =
            self.breakers.values().filter(|it| is_closing(it)).count() + self.orphans.len();
        let served = wanting.min(budget).min(MAX_MARKS_PER_WAKE);
        let share = budget / served.max(1);
        let closing =
            self.breakers.iter_mut().filter(|(_, it)| is_closing(it)).map(|(id, breaker)| {
                let rows = breaker.allowance().unwrap_or(1).saturating_mul(4).min(share);
                (id.mark(breaker.take_waking_side()), rows)
            });
        let orphans = self.orphans.iter_mut().map(|(mark, orphan)| {
            let rows = orphan.rows_to_wake.min(share);
            *orphan = Orphan { rows_to_wake: 2 * rows, has_parked_rows: false };
            (*mark, rows)
        });
        wakes.extend(closing.chain(orphans).take(served));
        wakes
    }
}

#[cfg(test)]
#[path = "../../../tests/domain/breaker.rs"]
mod tests;
