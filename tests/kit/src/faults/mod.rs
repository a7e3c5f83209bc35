//! The fault harness: writers, three relays and a consumer on private servers, one fault after
//! another, and one checker for whatever happened.

mod bulk;
mod checker;
mod failover;
mod fault;
mod injection;
mod lasting;
mod losses;
mod modes;
mod overlap;
mod receiver;
mod reloads;
mod stage;
mod usage;
mod writers;

pub use bulk::Bulk;
pub use checker::Arrival;
pub use checker::Summary;
pub use fault::Fault;
pub use lasting::Lasting;
pub use overlap::Outage;
pub use stage::{Setup, Stage};
pub use usage::Usage;
