//! What is wrong with an outbox that its rows cannot show. The leader keeps it in the lease row.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::isolator::Reason;
use super::stall::Stall;

/// How long `status` and `doctor` tell of a past loss, in the database or at the broker.
pub const REPORTING_TIME: Duration = Duration::from_secs(24 * 3600);
const MAX_NAMED_ROWS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    pub stall: Option<Stall>,
    /// New connections did not end the stall, so another instance should try.
    pub wants_takeover: bool,
    pub unwritable: Option<Unwritable>,
    /// Part of the topology was deleted between these Unix seconds.
    pub topology_gap: Option<(u64, u64)>,
}

/// Rows that the database does not let the relay change, so that they cannot say why they wait.
/// That includes rows whose result is undone after it was written, and rows that a source cannot give up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Unwritable {
    pub rows: usize,
    /// The first few. Rows of a source have none, and the cause names one of their keys.
    pub ids: Vec<i64>,
    pub cause: String,
}

/// Why an instance has no connection to the broker.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerTrouble {
    pub cause: String,
    /// The broker answers, and refuses the password, vhost or certificate. Waiting will not help.
    pub is_refusal: bool,
}

impl Unwritable {
    pub fn of(ids: impl ExactSizeIterator<Item = i64>, cause: &str) -> Option<Self> {
        let rows = ids.len();
        let ids = ids.k_smallest(MAX_NAMED_ROWS).collect();
        (rows > 0).then(|| Self { rows, ids, cause: cause.to_owned() })
    }

    /// For the rows that an isolator has set aside, with the cause of the first.
    pub fn of_set_aside(rows: &BTreeMap<i64, Reason>) -> Option<Self> {
        let (_, reason) = rows.first_key_value()?;
        Self::of(rows.keys().copied(), &reason.cause)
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
        if self.ids.is_empty() {
            return write!(f, "{} row(s) cannot be taken from {}", self.rows, self.cause);
        }
        let ids = self.ids.iter().join(", ");
        let rest = if self.rows > self.ids.len() { ", ..." } else { "" };
        write!(f, "{} row(s) cannot be changed (id {ids}{rest}): {}", self.rows, self.cause)
    }
}
