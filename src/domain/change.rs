//! What the relay writes to a row when it is done with it for now.

use std::time::Duration;

use super::failure::Failure;

/// Every change but `Delivered` parks the row: takes it out of the hot read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Delivered,
    /// Its own columns say that it is not due, dead or discarded.
    SetAside,
    /// It waits for an earlier row of its key.
    Held,
    /// It waits for a troubled destination, or for the database to give or take it, at no cost in attempts.
    Waiting {
        until: Until,
        failure: Failure,
    },
    Invalid {
        failure: Failure,
    },
    /// The broker returned or refused it, which costs an attempt.
    Failed {
        fate: Fate,
        failure: Failure,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Until {
    Woken(DestinationMark),
    Elapsed(Duration),
}

/// Stands for a circuit breaker in the rows that wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DestinationMark(pub u64);

impl DestinationMark {
    /// All marks are below this.
    pub const COUNT: u64 = 1 << 56;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Retry(Duration),
    Dead(DeathReason),
    Discarded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DeathReason {
    Invalid,
    Unroutable,
    MaxAttempts,
}

impl Change {
    /// What to write if the database does not take this change: only why the row waits.
    pub fn fallback(&self, id: i64, delay: Duration, error: &str) -> Option<Self> {
        (*self == Self::Delivered || self.failure().is_some()).then(|| Self::Waiting {
            until: Until::Elapsed(delay),
            failure: Failure::unrecorded(id, self.failure(), error),
        })
    }

    /// The same for all changes that differ only in the words of their failure.
    pub fn without_detail(&self) -> Self {
        let mut change = self.clone();
        if let Self::Waiting { failure, .. }
        | Self::Invalid { failure }
        | Self::Failed { failure, .. } = &mut change
        {
            *failure = failure.kind.because("");
        }
        change
    }

    pub fn death(&self) -> Option<DeathReason> {
        match self {
            Self::Invalid { .. } => Some(DeathReason::Invalid),
            Self::Failed { fate: Fate::Dead(reason), .. } => Some(*reason),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Waiting { failure, .. }
            | Self::Invalid { failure }
            | Self::Failed { failure, .. } => Some(failure),
            Self::Delivered | Self::SetAside | Self::Held => None,
        }
    }

    /// The relay will not try the row again.
    pub fn is_final(&self) -> bool {
        *self == Self::Delivered || self.death().is_some() || self.discards()
    }

    pub fn discards(&self) -> bool {
        matches!(self, Self::Failed { fate: Fate::Discarded, .. })
    }
}
