//! When a row was inserted, where its `inserted_at` does not tell.
//!
//! Some rows get their stamp at the relay's first read, at their table's adoption, or as they are taken from a
//! source. An outage puts each of those off, so a route's deadline that counted from the stamp would be late too.

use std::ops::RangeInclusive;

use crate::domain::failure::{Failure, FailureKind};
use crate::domain::row::Micros;

/// A `create_time` may keep only whole seconds.
pub const PRECISION: Micros = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Age {
    /// Its stamp is the time of its insert.
    #[default]
    AsStamped,
    /// Its stamp is late, and by its `create_time` it was inserted between these times.
    Between(Micros, Micros),
    /// Its stamp is late, and nothing else tells.
    StampedLate,
    /// Its stamp and its `create_time` are both those of its takeover from a source.
    TakenOver,
}

impl Age {
    /// The times at which the row may have been inserted.
    pub fn insert_times(self, stamp: Micros) -> RangeInclusive<Micros> {
        match self {
            Self::AsStamped => stamp..=stamp,
            Self::Between(earliest, latest) => earliest.min(stamp)..=latest.min(stamp),
            Self::StampedLate | Self::TakenOver => 0..=stamp,
        }
    }

    /// Why a row is not sent that may be past its route's deadline.
    pub fn doubt(self) -> Failure {
        let reason = match self {
            Self::TakenOver => {
                "its source gave it no expires_at; map that to the row's own time plus the span"
            }
            _ => {
                "its inserted_at is not from its insert, and its create_time is missing, changes with each update \
                 or may be in another zone; have the application write expires_at"
            }
        };
        FailureKind::UnknownAge
            .because(format!("it may be past its route's expires_after, since {reason}"))
    }
}
