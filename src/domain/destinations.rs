//! Keeps a destination that nacks or stays silent from harming the others.
//!
//! Such a destination is shut: its rows wait in the database, and one probe at a time tests it.
//! It reopens gradually, since each nack may put a copy in the other matching queues.
//!
//! A queue without a majority stalls the whole channel, so its neighbours fall silent with it. The
//! publishes of a silent destination are therefore stranded: no longer counted here, so that a
//! probe can clear an innocent one at once.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::change::{Change, Ticket, Until};
use super::message::{Destination, Outcome};
use super::retry::RetryPolicy;

/// A destination that owes confirms and sends none for this long is shut.
pub const SILENCE: Duration = Duration::from_secs(2);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// Rows of any further troubled destinations wait on timers.
const MAX_TROUBLED: usize = 1000;
/// Each holds a channel open.
const MAX_PROBES: usize = 64;
/// The allowance of a reopening destination grows by one for this many confirms.
const CONFIRMS_PER_STEP: usize = 4;
const FULLY_OPEN: usize = 1024;
const FORGET_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Passage {
    Go,
    Probe,
    /// Until one of its confirms comes, or its silence shuts it.
    Wait,
    Park(Change),
}

pub struct Destinations {
    loads: HashMap<Arc<Destination>, Load>,
    troubled: HashMap<Arc<Destination>, Trouble>,
    /// Tickets whose trouble was over and forgotten before the database took their rows.
    orphans: HashSet<Ticket>,
    retry: RetryPolicy,
    /// The sum of the loads.
    unconfirmed: usize,
}

struct Load {
    unconfirmed: usize,
    silent_since: Instant,
}

struct Trouble {
    ticket: Ticket,
    symptom: Symptom,
    cause: Arc<str>,
    /// Confirms since it was last shut. `None` while it is.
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
    fn cause(self, destination: &Destination) -> Arc<str> {
        match self {
            Self::Nacks => format!("nacked: the broker nacks messages for {destination}; a queue is full or failing"),
            Self::Silence => format!("unconfirmed: the broker confirms nothing for {destination}; a queue may have lost its majority"),
        }
        .into()
    }
}

impl Trouble {
    fn allowance(&self) -> Option<usize> {
        self.confirms.map(|confirms| 1 + confirms / CONFIRMS_PER_STEP)
    }

    fn parking(&self) -> Change {
        Change::Waiting { until: Until::Woken(self.ticket), cause: self.cause.clone() }
    }
}

/// Two destinations may share a ticket: that only wakes rows needlessly.
fn ticket(destination: &Destination) -> Ticket {
    let mut hasher = DefaultHasher::new();
    destination.hash(&mut hasher);
    Ticket(hasher.finish() as u32)
}

impl Destinations {
    pub fn new(retry: RetryPolicy) -> Self {
        Self {
            loads: HashMap::new(),
            troubled: HashMap::new(),
            orphans: HashSet::new(),
            retry,
            unconfirmed: 0,
        }
    }

    pub fn passage(&self, destination: &Destination, free_slots: usize, now: Instant) -> Passage {
        if let Some(trouble) = self.troubled.get(destination) {
            let unconfirmed = self.loads.get(destination).map_or(0, |load| load.unconfirmed);
            match trouble.allowance() {
                None if unconfirmed > 0
                    || now < trouble.next_probe
                    || !self.has_room_for_probes() =>
                {
                    return Passage::Park(trouble.parking());
                }
                None if free_slots > 0 => return Passage::Probe,
                Some(allowance) if unconfirmed >= allowance => return Passage::Wait,
                _ => {}
            }
        }
        // A share of the window stays free, in case all of these are stranded.
        if self.unconfirmed + 1 < 8 * free_slots { Passage::Go } else { Passage::Wait }
    }

    pub fn has_trouble(&self) -> bool {
        !self.troubled.is_empty()
    }

    pub fn is_shut(&self, destination: &Destination) -> bool {
        self.troubled.get(destination).is_some_and(|trouble| trouble.confirms.is_none())
    }

    /// Nothing is in flight but what is stranded.
    pub fn is_quiet(&self) -> bool {
        self.unconfirmed == 0
    }

    fn has_room_for_probes(&self) -> bool {
        let probed = self.troubled.iter().filter(|(destination, trouble)| {
            trouble.confirms.is_none() && self.loads.contains_key(*destination)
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
        is_stranded: bool,
        now: Instant,
    ) -> Option<Change> {
        let mut was_last = false;
        if !is_stranded && let Some(load) = self.loads.get_mut(destination) {
            self.unconfirmed -= 1;
            load.unconfirmed -= 1;
            load.silent_since = now;
            was_last = load.unconfirmed == 0;
            if was_last {
                self.loads.remove(destination);
            }
        }
        match outcome {
            Outcome::Nacked => return Some(self.shut(destination, Symptom::Nacks, now)),
            // Old news: the destination was shut for this, and may have been cleared since.
            Outcome::TimedOut if is_stranded => {
                return Some(Change::Waiting {
                    until: Until::Elapsed(Duration::ZERO),
                    cause: Symptom::Silence.cause(destination),
                });
            }
            Outcome::TimedOut => return Some(self.shut(destination, Symptom::Silence, now)),
            Outcome::Interrupted(_) => {}
            Outcome::Delivered | Outcome::Returned(_) | Outcome::Refused(_) => {
                let trouble = self.troubled.get_mut(destination)?;
                trouble.last_used = now;
                // A nearly full queue mixes acks with its nacks; only the last word counts.
                if trouble.confirms.is_some() || was_last || trouble.symptom == Symptom::Silence {
                    trouble.confirms = Some(trouble.confirms.unwrap_or(0).saturating_add(1));
                    trouble.failed_probes = 0;
                }
            }
        }
        None
    }

    fn shut(&mut self, destination: &Arc<Destination>, symptom: Symptom, now: Instant) -> Change {
        let cause = symptom.cause(destination);
        if self.troubled.len() >= MAX_TROUBLED && !self.troubled.contains_key(destination) {
            return Change::Waiting {
                until: Until::Elapsed(MAX_PROBE_INTERVAL.min(self.retry.max)),
                cause,
            };
        }
        let trouble = self.troubled.entry(destination.clone()).or_insert_with(|| Trouble {
            ticket: ticket(destination),
            symptom,
            cause: cause.clone(),
            confirms: None,
            failed_probes: 0,
            next_probe: now,
            has_parked_rows: false,
            last_used: now,
        });
        // The nacks of one burst count as one failure.
        if trouble.confirms.take().is_some() || now >= trouble.next_probe {
            trouble.failed_probes = trouble.failed_probes.saturating_add(1);
            trouble.next_probe =
                now + self.retry.delay(trouble.failed_probes).min(MAX_PROBE_INTERVAL);
        }
        (trouble.symptom, trouble.cause, trouble.last_used) = (symptom, cause, trouble.next_probe);
        trouble.parking()
    }

    /// Shuts the destinations that have fallen silent, and forgets those that are well again.
    /// Gives the former, whose publishes are now stranded.
    pub fn review(&mut self, now: Instant) -> HashSet<Arc<Destination>> {
        let silent: HashSet<_> = (self.loads.iter())
            .filter(|(destination, load)| {
                now >= load.silent_since + SILENCE && !self.is_shut(destination)
            })
            .map(|(destination, _)| destination.clone())
            .collect();
        for destination in &silent {
            self.unconfirmed -= self.loads.remove(destination).map_or(0, |load| load.unconfirmed);
            self.shut(destination, Symptom::Silence, now);
        }
        self.troubled.retain(|destination, trouble| {
            let is_over = trouble.allowance() >= Some(FULLY_OPEN)
                || (now >= trouble.last_used + FORGET_AFTER
                    && !self.loads.contains_key(destination));
            trouble.has_parked_rows || !is_over
        });
        silent
    }

    /// Silence says nothing about a destination while the whole broker is stopped, or while its
    /// messages are still on their way.
    pub fn excuse_silence(&mut self, until: Instant) {
        self.loads.values_mut().for_each(|load| load.silent_since = load.silent_since.max(until));
    }

    /// Rows wait in the database under this ticket.
    pub fn has_parked_rows(&mut self, parked: Ticket) {
        self.orphans.insert(parked);
        for trouble in self.troubled.values_mut().filter(|trouble| trouble.ticket == parked) {
            self.orphans.remove(&parked);
            trouble.has_parked_rows = true;
        }
    }

    /// How many rows to wake for which destinations: a probe, or enough to feed a reopening one.
    pub fn take_wakes(&mut self, limit: usize, now: Instant) -> Vec<(Ticket, usize)> {
        let may_probe = self.has_room_for_probes();
        let wake = |(destination, trouble): (&Arc<Destination>, &mut Trouble)| {
            let rows = match trouble.allowance() {
                Some(allowance) => 4 * allowance.min(FULLY_OPEN),
                None if may_probe
                    && now >= trouble.next_probe
                    && !self.loads.contains_key(destination) =>
                {
                    1
                }
                None => return None,
            };
            std::mem::take(&mut trouble.has_parked_rows).then_some((trouble.ticket, rows))
        };
        let orphans = self.orphans.extract_if(|_| true).map(|ticket| (ticket, FULLY_OPEN));
        orphans.chain(self.troubled.iter_mut().filter_map(wake)).take(limit).collect()
    }

    pub fn is_reopening(&self) -> bool {
        !self.orphans.is_empty()
            || self
                .troubled
                .values()
                .any(|trouble| trouble.has_parked_rows && trouble.confirms.is_some())
    }

    /// Rows parked under any other ticket have nobody to wake them but the sweep.
    pub fn tickets(&self) -> Vec<Ticket> {
        self.troubled.values().map(|trouble| trouble.ticket).collect()
    }
}
