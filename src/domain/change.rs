//! What the relay writes to a row when it is done with it for now.

use std::sync::Arc;
use std::time::Duration;

/// Every change but `Delivered` parks the row: takes it out of the hot read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Delivered,
    /// Its own columns say that it is not due, dead or discarded.
    SetAside,
    /// It waits for an earlier row of its key.
    Held,
    /// It waits for a troubled destination, at no cost in attempts.
    Waiting {
        until: Until,
        cause: Arc<str>,
    },
    Invalid {
        cause: Arc<str>,
    },
    /// The broker returned or refused it, which costs an attempt.
    Failed {
        returned: bool,
        fate: Fate,
        cause: Arc<str>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Until {
    Woken(Ticket),
    Elapsed(Duration),
}

/// Stands for a destination in the rows that wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u32);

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
    pub fn death(&self) -> Option<DeathReason> {
        match self {
            Self::Invalid { .. } => Some(DeathReason::Invalid),
            Self::Failed { fate: Fate::Dead(reason), .. } => Some(*reason),
            _ => None,
        }
    }

    pub fn cause(&self) -> Option<&Arc<str>> {
        match self {
            Self::Waiting { cause, .. } | Self::Invalid { cause } | Self::Failed { cause, .. } => {
                Some(cause)
            }
            Self::Delivered | Self::SetAside | Self::Held => None,
        }
    }

    pub fn discards(&self) -> bool {
        matches!(self, Self::Failed { fate: Fate::Discarded, .. })
    }
}
