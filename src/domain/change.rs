//! What the relay writes to a row when it is done with it for now.

use std::time::Duration;

use super::failure::Failure;
use super::row::Micros;

/// Every change but `Delivered` and `Fired` parks the row: takes it out of the hot read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Delivered,
    /// Its own columns say that it is not due, dead or discarded.
    SetAside,
    /// Its header `x-delay` makes it due at this time, which becomes its `deliver_at`.
    Scheduled {
        at: Micros,
    },
    /// Its timer has run out, and can no longer be cancelled or moved. It stays ready, and is sent once a read shows that.
    Fired,
    /// It is discarded, since its deadline has passed.
    Expired,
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

    /// The same for all changes that differ only in their time, or in the words of their failure.
    pub fn without_detail(&self) -> Self {
        let mut change = self.clone();
        if let Self::Scheduled { at } = &mut change {
            *at = 0;
        }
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
            Self::Delivered
            | Self::SetAside
            | Self::Scheduled { .. }
            | Self::Fired
            | Self::Expired
            | Self::Held => None,
        }
    }

    /// The relay will not try the row again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Delivered | Self::Expired) || self.death().is_some() || self.discards()
    }

    /// The broker has returned it, and its route drops such rows.
    pub fn discards(&self) -> bool {
        matches!(self, Self::Failed { fate: Fate::Discarded, .. })
    }
}
