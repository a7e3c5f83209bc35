//! Turns the waits of an outbox's stages into a stall, and escalates it.
//!
//! | After this many stall timeouts | The leader |
//! |---|---|
//! | 1 | Reports the stall |
//! | 1.5, then 6, 24 and so on | Replaces its connections |
//! | 2 | Offers the lease to a standby |

use std::time::{Duration, Instant};

use super::{Stage, Stall, Wait};

/// What the stage clocks show at one moment.
pub struct Evidence {
    /// If several have outlasted their timeout, the first of those is named.
    pub waits: Vec<Wait>,
    /// When a confirm or a first try's result was last written, or no work but retries was last seen.
    pub well_at: Option<Instant>,
    /// The broker is down or blocked, or the lease cannot be renewed. New connections would not help.
    pub is_outage: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ruling {
    pub stall: Option<Stall>,
    pub replaces_connections: bool,
    pub wants_takeover: bool,
}

pub struct Judge {
    stall_timeout: Duration,
    open: Option<OpenStall>,
    /// The last time that new connections were known to be of no use.
    last_outage_at: Instant,
}

struct OpenStall {
    /// As it was at `seen_at`.
    stall: Stall,
    /// When a wait was last seen to be past its timeout.
    seen_at: Instant,
    /// When the stall began to be this leader's, and how long it had lasted under earlier leaders.
    since: Instant,
    earlier_seconds: u64,
    replacements: u32,
}

impl Judge {
    /// `inherited` is the previous leader's stall. Like any other, it stands until the outbox is well.
    pub fn new(stall_timeout: Duration, inherited: Option<Stall>, now: Instant) -> Self {
        let open = inherited.map(|stall| OpenStall {
            earlier_seconds: stall.seconds,
            stall,
            seen_at: now,
            since: now,
            replacements: 0,
        });
        Self { stall_timeout, open, last_outage_at: now }
    }

    pub fn is_stalled(&self) -> bool {
        self.open.is_some()
    }

    pub fn review(&mut self, evidence: &Evidence, now: Instant) -> Ruling {
        let overdue = evidence.waits.iter().find_map(|wait| Some((wait, wait.as_stall(now)?)));
        let Some((wait, stall)) = overdue else {
            self.open.take_if(|open| evidence.well_at > Some(open.seen_at));
            if evidence.is_outage {
                self.last_outage_at = now;
            }
            return Ruling { stall: self.open.as_ref().map(|it| it.at(now)), ..Ruling::default() };
        };
        let open = self.open.get_or_insert_with(|| OpenStall {
            stall: stall.clone(),
            seen_at: now,
            since: wait.since,
            earlier_seconds: 0,
            replacements: 0,
        });
        open.stall = stall;
        open.seen_at = now;
        // A source's statements have their own retries, and another leader would do no better.
        if evidence.is_outage || wait.stage == Stage::Source {
            open.replacements = 0;
            self.last_outage_at = now;
        }
        // Time that a stage is allowed beyond the stall timeout does not count toward the next steps.
        let extra_time = wait.timeout.saturating_sub(self.stall_timeout);
        let waited = (now - wait.since).saturating_sub(extra_time).min(now - self.last_outage_at);
        // Each replacement can repeat the messages in flight, so they come ever more rarely.
        let next_replacement =
            (self.stall_timeout * 3 / 2).saturating_mul(4u32.saturating_pow(open.replacements));
        let replaces_connections = waited >= next_replacement;
        let wants_takeover = open.replacements > 0 && waited >= self.stall_timeout * 2;
        open.replacements += u32::from(replaces_connections);
        Ruling { stall: Some(open.at(now)), replaces_connections, wants_takeover }
    }
}

impl OpenStall {
    fn at(&self, now: Instant) -> Stall {
        let seconds = self.earlier_seconds + (now - self.since).as_secs();
        Stall { seconds, ..self.stall.clone() }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);
    const SECOND: Duration = Duration::from_secs(1);

    fn wait(stage: Stage, since: Instant, timeout: Duration) -> Wait {
        Wait { stage, since, timeout, cause: stage.to_string() }
    }

    fn waiting(waits: impl Into<Vec<Wait>>) -> Evidence {
        Evidence { waits: waits.into(), well_at: None, is_outage: false }
    }

    /// The first second of the stall, each second that replaces the connections, and the first that wants a takeover.
    fn an_hour_of(evidence: Evidence) -> (Option<usize>, Vec<usize>, Option<usize>) {
        let start = evidence.waits[0].since;
        let mut judge = Judge::new(TIMEOUT, None, start);
        let rulings = (0..3600).map(|n| judge.review(&evidence, start + n * SECOND)).collect_vec();
        (
            rulings.iter().position(|ruling| ruling.stall.is_some()),
            rulings.iter().positions(|ruling| ruling.replaces_connections).collect(),
            rulings.iter().position(|ruling| ruling.wants_takeover),
        )
    }

    #[test]
    fn a_stall_is_reported_then_gets_new_connections_then_is_offered_to_others() {
        let start = Instant::now();
        let at = |stage, timeout| waiting([wait(stage, start, timeout)]);
        let escalated = (Some(30), vec![45, 180, 720, 2880], Some(60));
        assert_eq!(an_hour_of(at(Stage::Write, TIMEOUT)), escalated);
        let only_reported = (Some(30), vec![], None);
        assert_eq!(
            an_hour_of(Evidence { is_outage: true, ..at(Stage::Write, TIMEOUT) }),
            only_reported
        );
        assert_eq!(an_hour_of(at(Stage::Source, TIMEOUT)), only_reported);
        assert_eq!(an_hour_of(at(Stage::Confirm, 2 * TIMEOUT)).0, Some(60));
    }

    #[test]
    fn the_first_wait_that_is_past_its_timeout_is_named() {
        let start = Instant::now();
        let waits =
            [wait(Stage::Write, start + TIMEOUT, TIMEOUT), wait(Stage::Publish, start, TIMEOUT)];
        let mut judge = Judge::new(TIMEOUT, None, start);
        for (timeouts, stage) in [(1, Stage::Publish), (2, Stage::Write)] {
            let ruling = judge.review(&waiting(waits.clone()), start + timeouts * TIMEOUT);
            let seconds = u64::from(30 * timeouts);
            assert_eq!(ruling.stall, Some(Stall { stage, cause: stage.to_string(), seconds }));
        }
    }

    #[test]
    fn the_end_of_a_long_outage_replaces_nothing() {
        let start = Instant::now();
        let evidence = || waiting([wait(Stage::Publish, start, TIMEOUT)]);
        let mut judge = Judge::new(TIMEOUT, None, start);
        judge.review(&Evidence { is_outage: true, ..evidence() }, start + 3600 * SECOND);
        let ruling = judge.review(&evidence(), start + 3600 * SECOND + TIMEOUT);
        assert!(ruling.stall.is_some() && !ruling.replaces_connections && !ruling.wants_takeover);
    }

    #[test]
    fn a_stall_stands_until_the_outbox_is_well_even_under_a_new_leader() {
        let start = Instant::now();
        let stall = Stall { stage: Stage::Read, cause: "denied".into(), seconds: 60 };
        let mut judge = Judge::new(TIMEOUT, Some(stall.clone()), start);
        let young_wait = || waiting([wait(Stage::Write, start, TIMEOUT)]);
        let standing = Ruling { stall: Some(Stall { seconds: 61, ..stall }), ..Ruling::default() };
        assert_eq!(judge.review(&young_wait(), start + SECOND), standing);
        let well = Evidence { well_at: Some(start + SECOND), ..young_wait() };
        assert_eq!(judge.review(&well, start + SECOND), Ruling::default());
    }
}
