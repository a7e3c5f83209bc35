//! An outbox row as the database hands it over: nothing is trusted yet, not even its encoding.

use std::sync::Arc;
use std::time::Duration;

use super::message::Destination;
use super::message::age::Age;
use super::partition_hint::{Hour, PartitionHint};
use super::receipts::chain::{ChainId, Place};
use super::trouble::Unwritable;

/// An instant on the database's clock, in microseconds since 1970. NULL reads as 0.
pub type Micros = i64;

/// An ordering key, compared byte for byte.
pub type Key = Arc<[u8]>;

/// A row's identity. The id alone is not enough: `TRUNCATE` and failover reissue ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowRef {
    pub id: i64,
    pub inserted_at: Micros,
}

/// A ready row, as seen in the one snapshot that all ordering decisions rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub row: RowRef,
    /// The lowest parked row of the same key in that snapshot.
    pub first_parked: Option<i64>,
}

/// Whether the application can still cancel or move a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timer {
    /// It has no `deliver_at`.
    #[default]
    Unset,
    /// It can be cancelled, and so must not be sent.
    Pending,
    FiredAt(Micros),
}

/// The columns of an undelivered row. Empty text and NULL are both empty.
#[derive(Clone, Debug)]
pub struct Columns {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub queue: Vec<u8>,
    pub message_id: Vec<u8>,
    pub ordering_key: Vec<u8>,
    /// The body, headers and properties stay in the database when their sizes are too large.
    pub body: Vec<u8>,
    pub headers: Vec<u8>,
    pub properties: Vec<u8>,
    pub body_size: u64,
    pub attributes_size: u64,
    /// These two are `None` if the column holds something that is not a time.
    pub deliver_at: Option<Micros>,
    pub expires_at: Option<Micros>,
    pub timer: Timer,
    pub age: Age,
    pub next_attempt_at: Micros,
    pub attempts: u32,
    /// Only as much of it as tells its kind.
    pub last_error: Vec<u8>,
    /// Its names and its message are missing here, since the database would not give them.
    pub unreadable: Option<Unreadable>,
    pub dead: bool,
    pub discarded: bool,
    pub read_at: Micros,
    /// For a keyed row with receivers: what the table of receipts says of each.
    pub places: Vec<(ChainId, Place)>,
}

impl Default for Columns {
    /// A row whose columns are all NULL.
    fn default() -> Self {
        Self {
            exchange: Vec::new(),
            routing_key: Vec::new(),
            queue: Vec::new(),
            message_id: Vec::new(),
            ordering_key: Vec::new(),
            body: Vec::new(),
            headers: Vec::new(),
            properties: Vec::new(),
            body_size: 0,
            attributes_size: 0,
            deliver_at: Some(0),
            expires_at: Some(0),
            timer: Timer::Unset,
            age: Age::AsStamped,
            next_attempt_at: 0,
            attempts: 0,
            last_error: Vec::new(),
            unreadable: None,
            dead: false,
            discarded: false,
            read_at: 0,
            places: Vec::new(),
        }
    }
}

impl Columns {
    /// Where the row will go, if it is valid.
    pub fn destination(&self) -> Destination {
        let names_a_queue = self.exchange.is_empty() && self.routing_key.is_empty();
        let routing_key = if names_a_queue { &self.queue } else { &self.routing_key };
        Destination {
            exchange: String::from_utf8_lossy(&self.exchange).into(),
            routing_key: String::from_utf8_lossy(routing_key).into(),
        }
    }

    /// Of the body, headers and properties, in the database.
    pub fn size(&self) -> u64 {
        self.body_size + self.attributes_size
    }
}

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub cause: String,
    /// Its own values are at fault, so waiting will not help.
    pub is_invalid: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListRequest {
    pub hint: PartitionHint,
    pub limit: usize,
    /// The list ends at the first row that is younger.
    pub min_age: Duration,
    /// Fetch bodies up to this size in the same statement. Such a list is empty if it is full.
    pub inline_bytes: Option<u64>,
    /// The table has been empty for a while. Asking whether it still is costs half as much as a list.
    pub expects_none: bool,
    /// Many rows have lately been woken, and the index of parked rows may still have their old entries.
    pub follows_wakes: bool,
}

#[derive(Default)]
pub struct Listing {
    /// It was made within a hint. It may have missed lower rows, and has not looked for parked ones.
    pub is_partial: bool,
    pub has_keyed_rows: bool,
    /// Those of its rows, in a partitioned table.
    pub hours: Vec<Hour>,
    pub rows: Vec<Listed>,
    pub fetched: Vec<Fetched>,
    /// How many ready rows the statement saw, up to the limit.
    pub seen: usize,
    /// Rows that have no identity and cannot be given one. They and their followers are left out.
    pub unidentified: Option<Unwritable>,
    /// Ready rows that are left out, since a row of their key with a higher id was inserted before them.
    pub out_of_turn: usize,
}

/// For a slice of about so many rows in any state: the newest, or those just below an id.
#[derive(Clone, Copy, Debug)]
pub struct LookRequest {
    pub before: Option<i64>,
    pub rows: usize,
    /// Younger rows are left out.
    pub min_age: Duration,
}

pub struct Looked {
    /// Ready rows without a key.
    pub rows: Vec<(RowRef, Destination)>,
    /// Those of these rows, in a partitioned table.
    pub hours: Vec<Hour>,
    /// Where the slice ended, unless it reached the table's first row.
    pub lowest: Option<i64>,
}

pub struct Fetched {
    pub row: RowRef,
    pub columns: Columns,
}
