//! What operators ask of an outbox or an inbox. These functions return data and print nothing, so the command
//! line and the HTTP API share them.

mod audit;
mod change;
mod change_report;
mod dead_letters;
pub mod doctor;
mod list;
mod pause;
mod preview;
mod purge;
mod reasons;
mod receipts;
mod replays;
mod rows;
mod search;
mod selection;
mod status;
mod target;

pub use audit::{AuditEntry, AuditPage, audit};
pub use change::Change;
pub use change_report::ChangeReport;
pub use dead_letters::{
    DEFAULT_LISTED, DeadLetterList, Redrive, dead_letter_depth, list_dead_letters,
};
pub use list::{Page, Request, page};
pub use pause::set_paused;
pub use preview::{Preview, preview};
pub use purge::{purge_partitions, purge_rows};
pub use reasons::Observer;
pub use replays::{Replay, ReplayState, check_replay, plan_replay, replays, stop_replay};
pub use rows::{Detail, FailureGroup, Row, Side, body, failures, row};
pub use selection::{Selection, check_choice, select};
pub use status::{InboxStatus, LeaderBroker, ReceiptStatus, Status, inbox_status, status};
pub use target::Target;

use crate::broker::BrokerError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoSuchRow(String),
    /// The rows are no longer as they were shown or counted.
    #[error("{0}; nothing was changed")]
    Changed(String),
    /// The database would not change the rows, which this names.
    #[error("{0}")]
    Rejected(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}
