//! Why a row did not go, and the one place that writes this to `last_error` and reads it back.
//!
//! The prefixes are stored data, which every release must read alike. The words after them are for
//! people, and may change.

use std::fmt::Display;
use std::sync::Arc;

use strum::VariantArray;

/// Enough of a `last_error` for `FailureKind::of` and `is_confirmed`.
pub const PREFIX_CHARS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    Returned,
    ExchangeRefused,
    /// The broker closed the channel over this message.
    Refused,
    /// The broker closed the whole connection over it.
    EndedConnection,
    Nacked,
    Unconfirmed,
    Invalid,
    Unreadable,
    /// The database did not take its real result.
    Unrecorded,
    /// A queue of the topology that it should reach does not exist.
    QueueMissing,
    Expired,
    /// It may be past its route's deadline, and nothing tells.
    UnknownAge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    pub kind: FailureKind,
    last_error: Arc<str>,
}

impl FailureKind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Returned => "returned: ",
            Self::ExchangeRefused => "exchange refused: ",
            Self::Refused => "refused: ",
            Self::EndedConnection => "refused with the connection: ",
            Self::Nacked => "nacked: ",
            Self::Unconfirmed => "unconfirmed: ",
            Self::Invalid => "invalid: ",
            Self::Unreadable => "unreadable: ",
            Self::Unrecorded => "unrecorded: ",
            Self::QueueMissing => "queue missing: ",
            Self::Expired => "expired: ",
            Self::UnknownAge => "unknown age: ",
        }
    }

    /// `None` for a text that is not one of ours.
    pub fn of(last_error: &[u8]) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|kind| last_error.starts_with(kind.prefix().as_bytes()))
    }

    pub fn because(self, detail: impl Display) -> Failure {
        Failure { kind: self, last_error: format!("{}{detail}", self.prefix()).into() }
    }
}

impl Failure {
    /// Stands in for a result that the database does not take: a failure, or else the confirm.
    pub fn unrecorded(id: i64, result: Option<&Self>, error: &str) -> Self {
        let result = result.map_or(confirmed(id), |failure| {
            format!("row {id} failed ({})", failure.last_error.escape_default())
        });
        FailureKind::Unrecorded.because(format!("{result}, but that cannot be written: {error}"))
    }

    pub fn last_error(&self) -> &str {
        &self.last_error
    }
}

/// The row needs no sending, only its confirm written. The id keeps a copy of the row from passing for it.
pub fn is_confirmed(id: i64, last_error: &[u8]) -> bool {
    let detail = last_error.strip_prefix(FailureKind::Unrecorded.prefix().as_bytes());
    detail.is_some_and(|detail| detail.starts_with(confirmed(id).as_bytes()))
}

fn confirmed(id: i64) -> String {
    format!("row {id} is confirmed")
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;

    #[test]
    fn the_released_prefixes_read_back_as_their_kinds() {
        let released = "returned, exchange refused, refused, refused with the connection, nacked, unconfirmed, invalid, unreadable, unrecorded, queue missing, expired, unknown age";
        for (word, kind) in itertools::zip_eq(released.split(", "), FailureKind::VARIANTS) {
            assert_eq!(kind.because("a: b").last_error(), format!("{word}: a: b"));
            assert_eq!(FailureKind::of(format!("{word}: refused: ").as_bytes()), Some(*kind));
        }
        assert_eq!(FailureKind::of(b"the application refused: it"), None);
    }

    #[test]
    fn only_its_own_unrecorded_confirm_spares_a_row_the_sending() {
        let reads_as_confirmed = |id, failure: Failure| {
            is_confirmed(id, &failure.last_error().as_bytes()[..PREFIX_CHARS])
        };
        let id = i64::MIN;
        let lookalike = Returned.because(confirmed(i64::MIN));
        assert!(reads_as_confirmed(id, Failure::unrecorded(id, None, "no")));
        assert!(!reads_as_confirmed(id / 10, Failure::unrecorded(id, None, "no")));
        assert!(!reads_as_confirmed(id, Failure::unrecorded(id, Some(&lookalike), "no")));
    }
}
