//! What is waiting in an outbox or an inbox.

use std::time::{Duration, Instant};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::walk::{Pace, Walk};

/// Counting reads every live row in one statement, so a large backlog is counted less often.
pub fn counting_walk(now: Instant) -> Walk {
    let pace = Pace::one_in(20).at_most(Duration::from_secs(60));
    Walk::new(pace, 1, Duration::MAX, now).every(Duration::from_secs(2))
}

/// Undelivered rows by state. A row counts in the first state that fits it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Backlog {
    pub unsent: i64,
    pub returned: i64,
    pub held: i64,
    pub scheduled: i64,
    pub dead: i64,
    /// Live rows that were returned, nacked or refused. They also count in their state.
    pub resend: i64,
    pub oldest_pending_seconds: f64,
    /// Rows that should be on their way now: no time, key or destination holds them back.
    #[serde(skip)]
    pub due: Due,
    /// Those of them that have never failed.
    #[serde(skip)]
    pub due_first_tries: Due,
    /// Their rows count as unsent too, but not as due.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceBacklog>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Due {
    pub rows: usize,
    /// For how long the oldest has been due.
    pub oldest: Duration,
}

impl Due {
    pub fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.oldest = self.oldest.max(other.oldest);
    }

    /// The rows, unless all are still young enough to be left to the application.
    pub fn rows_if_older_than(self, min_age: Duration) -> usize {
        if self.oldest >= min_age { self.rows } else { 0 }
    }
}

/// The rows that are still to be taken from a source.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SourceBacklog {
    pub table: String,
    /// `None` if the count failed.
    pub pending: Option<i64>,
    pub oldest_pending_seconds: Option<f64>,
    pub error: Option<String>,
}

impl Backlog {
    pub fn with_sources(self, sources: Vec<SourceBacklog>) -> Self {
        let ages = sources.iter().filter_map(|source| source.oldest_pending_seconds);
        Self {
            unsent: self.unsent + sources.iter().filter_map(|source| source.pending).sum::<i64>(),
            oldest_pending_seconds: ages.fold(self.oldest_pending_seconds, f64::max),
            sources,
            ..self
        }
    }

    pub fn by_state(&self) -> [(&'static str, i64); 5] {
        [
            ("unsent", self.unsent),
            ("returned", self.returned),
            ("held", self.held),
            ("scheduled", self.scheduled),
            ("dead", self.dead),
        ]
    }

    /// The counts, if a drain that took this long has left work undone. Scheduled rows are not that,
    /// and nor are untried ones that the application has written since the drain began.
    pub fn left_by_drain(&self, took: Duration, is_paused: bool) -> Option<String> {
        let has_failed = self.dead + self.returned + self.held + self.resend > 0;
        let was_passed_over =
            self.unsent > 0 && (is_paused || self.oldest_pending_seconds > took.as_secs_f64());
        let states = self.by_state().into_iter().filter(|it| it.1 > 0 && it.0 != "scheduled");
        let uncounted = self.sources.iter().filter_map(|source| source.error.clone());
        let left = states.map(|(state, rows)| format!("{rows} {state}")).chain(uncounted.clone());
        (has_failed || was_passed_over || uncounted.count() > 0).then(|| { left }.join(", "))
    }

    /// Rows that will be sent without an operator's help.
    pub fn waiting(&self) -> i64 {
        self.unsent + self.returned + self.held + self.scheduled
    }
}

/// The unprocessed rows of one queue, by state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct InboxBacklog {
    pub ready: i64,
    pub retrying: i64,
    pub held: i64,
    pub dead: i64,
    pub oldest_unprocessed_seconds: f64,
    pub oldest_ready_seconds: f64,
    /// Of the rows that a worker could take now: the ready ones, and retries whose time has come.
    pub oldest_due_seconds: f64,
    /// The lowest id among those.
    #[serde(skip)]
    pub first_due: Option<i64>,
    /// Workers have taken some rows out of their way.
    #[serde(skip)]
    pub has_parked_rows: bool,
    #[serde(skip)]
    pub has_expired_rows: bool,
}

impl InboxBacklog {
    pub fn by_state(&self) -> [(&'static str, i64); 4] {
        [
            ("ready", self.ready),
            ("retrying", self.retrying),
            ("held", self.held),
            ("dead", self.dead),
        ]
    }
}
