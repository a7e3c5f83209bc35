//! Health is progress: an outbox is stalled when due work stays where it is, whatever the cause.

use std::fmt;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// How long `status` and `doctor` tell of a past loss, in the database or at the broker.
pub const REPORTING_TIME: Duration = Duration::from_secs(24 * 3600);
const MAX_NAMED_ROWS: usize = 5;
pub const NO_EFFECT: &str =
    "an UPDATE succeeds and changes nothing, as under row security, a trigger or a rule";

/// Where the work stands still.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Lease,
    Source,
    Read,
    Wake,
    Publish,
    Confirm,
    Write,
    /// An inbox has these two.
    Consume,
    Store,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Stall {
    pub stage: Stage,
    /// The stage's last error, or else what was seen of it.
    pub cause: String,
    /// Since the work last moved.
    pub seconds: u64,
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stalled for {}s at stage {}: {}", self.seconds, self.stage, self.cause)
    }
}

/// Rows that the database does not let the relay change, so that they cannot say why they wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Unwritable {
    pub rows: usize,
    /// The first few. Rows of a source have none, and the cause names one of their keys.
    pub ids: Vec<i64>,
    pub cause: String,
}

impl Unwritable {
    pub fn of(ids: impl ExactSizeIterator<Item = i64>, cause: &str) -> Option<Self> {
        let rows = ids.len();
        let ids = ids.k_smallest(MAX_NAMED_ROWS).collect();
        (rows > 0).then(|| Self { rows, ids, cause: cause.to_owned() })
    }

    /// The cause, with the first row.
    pub fn example(&self) -> String {
        self.ids.first().map_or(self.cause.clone(), |id| format!("row {id}: {}", self.cause))
    }

    pub fn and(self, other: Self) -> Self {
        let ids = self.ids.into_iter().chain(other.ids).take(MAX_NAMED_ROWS).collect();
        Self { rows: self.rows + other.rows, ids, ..self }
    }
}

impl fmt::Display for Unwritable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = if self.rows > self.ids.len() { ", ..." } else { "" };
        if self.ids.is_empty() {
            return write!(f, "{} row(s) cannot be taken from {}", self.rows, self.cause);
        }
        let ids = self.ids.iter().join(", ");
        write!(f, "{} row(s) cannot be changed (id {ids}{rest}): {}", self.rows, self.cause)
    }
}

/// What is wrong with an outbox that its rows do not show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    pub stall: Option<Stall>,
    /// New connections did not help, so another instance should try.
    pub wants_takeover: bool,
    pub unwritable: Option<Unwritable>,
    /// Part of the topology was deleted between these Unix seconds.
    pub topology_gap: Option<(u64, u64)>,
}

/// Due work that has not moved.
#[derive(Clone, Copy, Debug)]
pub struct Holdup {
    pub stage: Stage,
    pub since: Instant,
    /// Time that this work may need beyond the usual.
    pub grace: Duration,
    /// It is not known to be a server's outage or the broker's alarm, which no new connection would end.
    pub may_be_ours: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub stall: Option<Stall>,
    pub rebuilds: bool,
    pub wants_takeover: bool,
}

pub struct Watchdog {
    patience: Duration,
    /// The previous leader's stall, and when this one began. It stands until something moves.
    inherited: Option<(Stall, Instant)>,
    /// The start of the holdup that is a stall, which it stays at any stage.
    stalled_since: Option<Instant>,
    rebuilds: u32,
    /// Until then a server was known to be at fault, and new connections could not have helped.
    outage_until: Instant,
}

impl Watchdog {
    pub fn new(patience: Duration, inherited: Option<Stall>, now: Instant) -> Self {
        Self {
            patience,
            inherited: inherited.map(|stall| (stall, now)),
            stalled_since: None,
            rebuilds: 0,
            outage_until: now,
        }
    }

    pub fn review(&mut self, holdup: Holdup, cause: String, now: Instant) -> Verdict {
        self.inherited.take_if(|(_, began)| holdup.since > *began);
        let waited = now.saturating_duration_since(holdup.since);
        let earlier = self.inherited.as_ref().map(|(stall, _)| stall);
        let seconds = waited.as_secs() + earlier.map_or(0, |stall| stall.seconds);
        let overdue = waited.saturating_sub(holdup.grace);
        if overdue < self.patience && self.stalled_since != Some(holdup.since) {
            self.rebuilds = 0;
            let stall = earlier.map(|stall| Stall { seconds, ..stall.clone() });
            return Verdict { stall, ..Verdict::default() };
        }
        self.stalled_since = Some(holdup.since);
        if !holdup.may_be_ours {
            self.rebuilds = 0;
            self.outage_until = now;
        }
        let ours = overdue.min(now - self.outage_until);
        // Ever more rarely, since a rebuild can repeat the messages in flight.
        let next_rebuild =
            (self.patience * 3 / 2).saturating_mul(4u32.saturating_pow(self.rebuilds));
        let rebuilds = ours >= next_rebuild;
        let wants_takeover = self.rebuilds > 0 && ours >= self.patience * 2;
        self.rebuilds += u32::from(rebuilds);
        Verdict {
            stall: Some(Stall { stage: holdup.stage, cause, seconds }),
            rebuilds,
            wants_takeover,
        }
    }
}

/// When a standby may ask for the lease. Each handover can repeat the messages in flight, so an
/// instance that was stalled itself rests, and longer each time.
pub struct TakeoverBackoff {
    patience: Duration,
    failed: Option<(u32, Instant)>,
    is_same_stall: bool,
    last_seen_stalled: Option<Instant>,
}

impl TakeoverBackoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, failed: None, is_same_stall: false, last_seen_stalled: None }
    }

    pub fn led_in_vain(&mut self, now: Instant) {
        self.failed = Some((self.failed.map_or(0, |(times, _)| times + 1), now));
        self.is_same_stall = true;
        self.last_seen_stalled = Some(now);
    }

    pub fn led_well(&mut self) {
        self.failed = None;
    }

    /// A new leader may move a little before it meets the same trouble, so only a long calm ends a stall.
    pub fn saw_leader(&mut self, is_stalled: bool, now: Instant) {
        if is_stalled {
            self.last_seen_stalled = Some(now);
        } else if self.last_seen_stalled.is_some_and(|at| now - at >= self.patience * 5) {
            self.is_same_stall = false;
        }
    }

    /// To take over from a stalled leader.
    pub fn is_ready(&self, now: Instant) -> bool {
        !self.is_same_stall || self.has_rested(now)
    }

    /// To take over from a leader that is well, and merely busier.
    pub fn has_rested(&self, now: Instant) -> bool {
        let rest = |times| (self.patience * 20).saturating_mul(4u32.saturating_pow(times));
        self.failed.is_none_or(|(times, at)| now - at >= rest(times))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    fn holdup(since: Instant) -> Holdup {
        Holdup { stage: Stage::Write, since, grace: Duration::ZERO, may_be_ours: true }
    }

    /// The first second of the stall, each second with a rebuild, and the first that wants a takeover.
    fn an_hour_of(holdup: Holdup) -> (Option<usize>, Vec<usize>, Option<usize>) {
        let mut watchdog = Watchdog::new(PATIENCE, None, holdup.since);
        let at = |second| holdup.since + Duration::from_secs(second);
        let verdicts = (0..3600)
            .map(|second| watchdog.review(holdup, String::new(), at(second)))
            .collect_vec();
        (
            verdicts.iter().position(|verdict| verdict.stall.is_some()),
            verdicts.iter().positions(|verdict| verdict.rebuilds).collect(),
            verdicts.iter().position(|verdict| verdict.wants_takeover),
        )
    }

    #[test]
    fn a_stall_is_reported_then_rebuilt_then_offered_to_others() {
        let holdup = holdup(Instant::now());
        assert_eq!(an_hour_of(holdup), (Some(30), vec![45, 180, 720, 2880], Some(60)));
        assert_eq!(an_hour_of(Holdup { may_be_ours: false, ..holdup }), (Some(30), vec![], None));
        assert_eq!(an_hour_of(Holdup { grace: PATIENCE, ..holdup }).0, Some(60));
    }

    #[test]
    fn a_stall_does_not_end_at_a_stage_that_has_more_time() {
        let holdup = holdup(Instant::now());
        let mut watchdog = Watchdog::new(PATIENCE, None, holdup.since);
        for grace in [Duration::ZERO, PATIENCE] {
            let verdict =
                watchdog.review(Holdup { grace, ..holdup }, String::new(), holdup.since + PATIENCE);
            assert!(verdict.stall.is_some());
        }
    }

    #[test]
    fn the_end_of_a_long_outage_rebuilds_nothing() {
        let holdup = holdup(Instant::now());
        let hour = Duration::from_secs(3600);
        let mut watchdog = Watchdog::new(PATIENCE, None, holdup.since);
        watchdog.review(
            Holdup { may_be_ours: false, ..holdup },
            String::new(),
            holdup.since + hour,
        );
        let verdict = watchdog.review(holdup, String::new(), holdup.since + hour + PATIENCE);
        assert!(verdict.stall.is_some() && !verdict.rebuilds && !verdict.wants_takeover);
    }

    #[test]
    fn a_new_leader_is_stalled_until_it_moves_something() {
        let start = Instant::now();
        let second = Duration::from_secs(1);
        let stall = Stall { stage: Stage::Read, cause: "denied".into(), seconds: 60 };
        let mut watchdog = Watchdog::new(PATIENCE, Some(stall.clone()), start);
        let verdict = watchdog.review(holdup(start), String::new(), start + second);
        assert_eq!(
            verdict,
            Verdict { stall: Some(Stall { seconds: 61, ..stall }), ..Verdict::default() }
        );
        assert_eq!(
            watchdog.review(holdup(start + second), String::new(), start + second),
            Verdict::default()
        );
    }

    #[test]
    fn an_instance_that_was_stalled_itself_offers_to_take_over_ever_more_rarely() {
        let mut backoff = TakeoverBackoff::new(PATIENCE);
        let start = Instant::now();
        let takes_over = |minute: &u64| {
            let now = start + Duration::from_secs(60 * minute);
            backoff.is_ready(now).then(|| backoff.led_in_vain(now)).is_some()
        };
        assert_eq!((0..24 * 60).filter(takes_over).collect_vec(), [0, 10, 50, 210, 850]);
        let next_day = start + Duration::from_secs(86_400);
        backoff.saw_leader(true, next_day);
        backoff.saw_leader(false, next_day + PATIENCE);
        assert!(!backoff.is_ready(next_day));
        backoff.saw_leader(false, next_day + 5 * PATIENCE);
        assert!(backoff.is_ready(next_day) && !backoff.has_rested(next_day));
    }
}
