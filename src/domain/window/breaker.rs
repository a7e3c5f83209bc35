//! A circuit breaker for each destination, so that one which nacks or stays silent harms no other.
//!
//! While a breaker is tripped, the destination's rows wait in the database, and one probe at a time
//! tests it. It recovers gradually, since each nack may put a copy in the other matching queues.
//!
//! A queue without a majority stalls the whole channel, so its neighbours fall silent with it. The
//! publishes of a silent destination therefore count as *overdue*, and no longer as its load, so
//! that a probe can clear an innocent one at once.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::domain::change::{Change, DestinationId, Until};
use crate::domain::failure::{Failure, FailureKind};
use crate::domain::message::{Destination, Outcome};
use crate::domain::retry::RetryPolicy;

/// A destination that owes confirms and sends none for this long trips its breaker.
pub const SILENCE: Duration = Duration::from_secs(2);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// Rows of any further troubled destinations wait on timers.
const MAX_TROUBLED: usize = 1000;
/// Each holds a channel open.
const MAX_PROBES: usize = 64;
/// The allowance of a recovering destination grows by one for this many confirms.
const CONFIRMS_PER_STEP: usize = 4;
const FULLY_RECOVERED: usize = 1024;
const FORGET_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Permission {
    Go,
    Probe,
    /// Until one of its confirms comes, or its silence trips its breaker.
    Wait,
    Park(Change),
}

pub struct Breakers {
    loads: FxHashMap<Arc<Destination>, Load>,
    troubled: HashMap<Arc<Destination>, Breaker>,
    /// Destinations whose trouble was over and forgotten before the database took their rows.
    orphans: HashSet<DestinationId>,
    retry: RetryPolicy,
    /// The sum of the loads.
    unconfirmed: usize,
}

struct Load {
    unconfirmed: usize,
    silent_since: Instant,
}

struct Breaker {
    id: DestinationId,
    symptom: Symptom,
    failure: Failure,
    /// Confirms since it last tripped. `None` while it is tripped.
    confirms: Option<usize>,
    failed_probes: u32,
    next_probe: Instant,
    has_parked_rows: bool,
    last_used: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Symptom {
    Nacks,
    Silence,
}

impl Symptom {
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
}

impl Breaker {
    fn allowance(&self) -> Option<usize> {
        self.confirms.map(|confirms| 1 + confirms / CONFIRMS_PER_STEP)
    }

    fn parking(&self) -> Change {
        Change::Waiting { until: Until::Woken(self.id), failure: self.failure.clone() }
    }
}

/// Two destinations may share an id: that only wakes rows needlessly.
fn id_of(destination: &Destination) -> DestinationId {
    let mut hasher = DefaultHasher::new();
    destination.hash(&mut hasher);
    DestinationId(hasher.finish() as u32)
}

impl Breakers {
    pub fn new(retry: RetryPolicy) -> Self {
        Self {
            loads: FxHashMap::default(),
            troubled: HashMap::new(),
            orphans: HashSet::new(),
            retry,
            unconfirmed: 0,
        }
    }

    pub fn permission(
        &self,
        destination: &Destination,
        free_slots: usize,
        now: Instant,
    ) -> Permission {
        if let Some(breaker) = self.troubled.get(destination) {
            let unconfirmed = self.loads.get(destination).map_or(0, |load| load.unconfirmed);
            match breaker.allowance() {
                None if unconfirmed > 0
                    || now < breaker.next_probe
                    || !self.has_room_for_probes() =>
                {
                    return Permission::Park(breaker.parking());
                }
                None if free_slots > 0 => return Permission::Probe,
                Some(allowance) if unconfirmed >= allowance => return Permission::Wait,
                _ => {}
            }
        }
        // A share of the window stays free, in case all of these are overdue.
        if self.unconfirmed + 1 < 8 * free_slots { Permission::Go } else { Permission::Wait }
    }

    pub fn has_trouble(&self) -> bool {
        !self.troubled.is_empty()
    }

    pub fn is_tripped(&self, destination: &Destination) -> bool {
        self.troubled.get(destination).is_some_and(|breaker| breaker.confirms.is_none())
    }

    /// Nothing is in flight but what is overdue, and probes, which may take as long.
    pub fn is_quiet(&self) -> bool {
        self.loads.keys().all(|destination| self.is_tripped(destination))
    }

    fn has_room_for_probes(&self) -> bool {
        let probed = self.troubled.iter().filter(|(destination, breaker)| {
            breaker.confirms.is_none() && self.loads.contains_key(*destination)
        });
        probed.count() < MAX_PROBES
    }

    pub fn published(&mut self, destination: &Arc<Destination>, now: Instant) {
        let idle = Load { unconfirmed: 0, silent_since: now };
        self.loads.entry(destination.clone()).or_insert(idle).unconfirmed += 1;
        self.unconfirmed += 1;
    }

    /// Notes the end of a publish. Gives the change for its row if the destination failed it.
    pub fn answered(
        &mut self,
        destination: &Arc<Destination>,
        outcome: &Outcome,
        is_overdue: bool,
        now: Instant,
    ) -> Option<Change> {
        let mut was_last = false;
        if !is_overdue && let Some(load) = self.loads.get_mut(destination) {
            self.unconfirmed -= 1;
            load.unconfirmed -= 1;
            load.silent_since = now;
            was_last = load.unconfirmed == 0;
            if was_last {
                self.loads.remove(destination);
            }
        }
        match outcome {
            Outcome::Nacked => return Some(self.trip(destination, Symptom::Nacks, now)),
            // Old news: the breaker tripped for this, and may have been cleared since.
            Outcome::TimedOut if is_overdue => {
                return Some(Change::Waiting {
                    until: Until::Elapsed(Duration::ZERO),
                    failure: Symptom::Silence.failure(destination),
                });
            }
            Outcome::TimedOut => return Some(self.trip(destination, Symptom::Silence, now)),
            Outcome::Interrupted(_) => {}
            Outcome::Delivered | Outcome::Returned(_) | Outcome::Refused(_) => {
                let breaker = self.troubled.get_mut(destination)?;
                breaker.last_used = now;
                // A nearly full queue mixes acks with its nacks; only the last word counts.
                if breaker.confirms.is_some() || was_last || breaker.symptom == Symptom::Silence {
                    breaker.confirms = Some(breaker.confirms.unwrap_or(0).saturating_add(1));
                    breaker.failed_probes = 0;
                }
            }
        }
        None
    }

    fn trip(&mut self, destination: &Arc<Destination>, symptom: Symptom, now: Instant) -> Change {
        let failure = symptom.failure(destination);
        if self.troubled.len() >= MAX_TROUBLED && !self.troubled.contains_key(destination) {
            return Change::Waiting {
                until: Until::Elapsed(MAX_PROBE_INTERVAL.min(self.retry.max)),
                failure,
            };
        }
        let breaker = self.troubled.entry(destination.clone()).or_insert_with(|| Breaker {
            id: id_of(destination),
            symptom,
            failure: failure.clone(),
            confirms: None,
            failed_probes: 0,
            next_probe: now,
            has_parked_rows: false,
            last_used: now,
        });
        // The nacks of one burst count as one failure.
        if breaker.confirms.take().is_some() || now >= breaker.next_probe {
            breaker.failed_probes = breaker.failed_probes.saturating_add(1);
            breaker.next_probe =
                now + self.retry.delay(breaker.failed_probes).min(MAX_PROBE_INTERVAL);
        }
        breaker.symptom = symptom;
        breaker.failure = failure;
        breaker.last_used = breaker.next_probe;
        breaker.parking()
    }

    /// Trips the breakers of the destinations that have fallen silent, and forgets those that are well again.
    /// Gives the former, whose publishes are now overdue.
    pub fn review(&mut self, now: Instant) -> HashSet<Arc<Destination>> {
        let silent: HashSet<_> = (self.loads.iter())
            .filter(|(destination, load)| {
                now >= load.silent_since + SILENCE && !self.is_tripped(destination)
            })
            .map(|(destination, _)| destination.clone())
            .collect();
        for destination in &silent {
            self.unconfirmed -= self.loads.remove(destination).map_or(0, |load| load.unconfirmed);
            self.trip(destination, Symptom::Silence, now);
        }
        self.troubled.retain(|destination, breaker| {
            let is_over = breaker.allowance() >= Some(FULLY_RECOVERED)
                || (now >= breaker.last_used + FORGET_AFTER
                    && !self.loads.contains_key(destination));
            breaker.has_parked_rows || !is_over
        });
        silent
    }

    /// Silence says nothing about a destination while the whole broker is stopped, or while its
    /// messages are still on their way.
    pub fn restart_silence(&mut self, until: Instant) {
        self.loads.values_mut().for_each(|load| load.silent_since = load.silent_since.max(until));
    }

    /// Rows wait in the database under this id.
    pub fn note_parked_rows(&mut self, parked: DestinationId) {
        self.orphans.insert(parked);
        for breaker in self.troubled.values_mut().filter(|breaker| breaker.id == parked) {
            self.orphans.remove(&parked);
            breaker.has_parked_rows = true;
        }
    }

    /// How many rows to wake for which breakers: a probe, or enough to feed a recovering one.
    pub fn take_wakes(&mut self, limit: usize, now: Instant) -> Vec<(DestinationId, usize)> {
        let may_probe = self.has_room_for_probes();
        let wake = |(destination, breaker): (&Arc<Destination>, &mut Breaker)| {
            let rows = match breaker.allowance() {
                Some(allowance) => 4 * allowance.min(FULLY_RECOVERED),
                None if may_probe
                    && now >= breaker.next_probe
                    && !self.loads.contains_key(destination) =>
                {
                    1
                }
                None => return None,
            };
            std::mem::take(&mut breaker.has_parked_rows).then_some((breaker.id, rows))
        };
        let orphans = self.orphans.extract_if(|_| true).map(|id| (id, FULLY_RECOVERED));
        orphans.chain(self.troubled.iter_mut().filter_map(wake)).take(limit).collect()
    }

    pub fn is_recovering(&self) -> bool {
        !self.orphans.is_empty()
            || self
                .troubled
                .values()
                .any(|breaker| breaker.has_parked_rows && breaker.confirms.is_some())
    }

    /// Rows parked under any other id have nobody to wake them but the sweep.
    pub fn destinations(&self) -> Vec<DestinationId> {
        self.troubled.values().map(|breaker| breaker.id).collect()
    }
}
