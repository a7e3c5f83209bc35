//! The relay's decisions. Nothing here does I/O or reads a clock, so tests can drive any
//! interleaving.

pub mod attributes;
pub mod backlog;
pub mod batch_size;
pub mod change;
pub mod destinations;
pub mod filter;
pub mod keys;
pub mod message;
pub mod progress;
pub mod received;
pub mod retry;
pub mod routes;
pub mod row;
pub mod topology;
pub mod triage;
pub mod vetting;
pub mod window;
