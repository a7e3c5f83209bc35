//! Decides whether an outbox or an inbox is stalled.
//!
//! The relay cannot foresee every cause of a stall, so it looks for none. It only times the work:
//!
//! 1. Each stage has a clock. It runs while the stage has work, and starts again whenever the stage
//!    finishes some. A running clock is a [`Wait`].
//! 2. A wait that outlasts `relay.stall_timeout` plus one poll interval is a stall. If several do, the
//!    lease is named first, and then the stage nearest the end of the pipeline, since the earlier
//!    stages may only be waiting for it.
//! 3. The stall lasts until no wait is overdue, and either a confirm or a first try's result has been
//!    written, or it is shown that only retries are left.
//!
//! `clocks.rs` says what counts as work and as progress for each stage of an outbox. `judge.rs` applies
//! rules 2 and 3, and decides what the leader does about a stall.

mod clocks;
mod judge;
mod takeover;

use std::fmt;
use std::time::{Duration, Instant};

pub use clocks::{BrokerFacts, CountFacts, Facts, JobFacts, LeaseFacts, StageClocks};
pub use judge::{Judge, Ruling};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use takeover::TakeoverBackoff;

/// Where the work stands still.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    strum::Display,
    strum::EnumString,
    JsonSchema,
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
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

/// A stage that has work, and has finished none since some time.
#[derive(Clone, Debug)]
pub struct Wait {
    pub stage: Stage,
    pub since: Instant,
    /// How long it may wait before that is a stall.
    pub timeout: Duration,
    pub cause: String,
}

impl Wait {
    /// The stall that this wait is by now, if it is one.
    pub fn as_stall(&self, now: Instant) -> Option<Stall> {
        let waited = now.saturating_duration_since(self.since);
        let stall =
            || Stall { stage: self.stage, cause: self.cause.clone(), seconds: waited.as_secs() };
        (waited >= self.timeout).then(stall)
    }

    /// This wait, where it follows `earlier` with no progress in between. A new cause does not restart the clock.
    pub fn following(self, earlier: Option<&Self>) -> Self {
        match earlier {
            Some(earlier) => {
                Self { since: earlier.since, timeout: self.timeout.min(earlier.timeout), ..self }
            }
            None => self,
        }
    }
}

/// The latest error of a job or a connection, which becomes the cause if its stage stalls.
#[derive(Clone, Debug)]
pub struct TimedError {
    pub at: Instant,
    pub cause: String,
}
