//! The relay's statements on an inbox table.

mod causes;
mod expiry;
pub mod insert;
pub mod layout;
mod leases;
pub mod lookup;
mod rows;
mod tally;
mod writer;

pub use causes::DeadLetterCauses;
pub use layout::{INBOX, lifetime, view};
pub use leases::{InboxLeases, Presence};
pub use rows::InboxRows;
pub use tally::Tallies;
pub use writer::{InboxWriter, Stored};
