//! What operators ask of an outbox or an inbox. These functions return data and print nothing, so the command
//! line and the HTTP API share them.

mod change;
pub mod doctor;
mod list;
mod pause;
mod preview;
mod rows;
mod search;
mod status;
mod target;

pub use change::{Selection, apply, check_choice, select};
pub use list::{Page, Request, page};
pub use pause::set_paused;
pub use preview::{Preview, preview};
pub use rows::{Detail, FailureGroup, Row, Side, failures, row};
pub use status::{InboxStatus, Status, inbox_status, status};
pub use target::Target;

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
    #[error(transparent)]
    Store(#[from] StoreError),
}
