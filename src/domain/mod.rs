//! The relay's decisions. Nothing here does I/O or reads a clock, so tests can drive any
//! interleaving.

pub mod backlog;
pub mod batch_size;
pub mod bisection;
pub mod change;
pub mod failure;
pub mod filter;
pub mod insert_order;
pub mod lease;
pub mod message;
pub mod primary;
pub mod progress;
pub mod received;
pub mod repeats;
pub mod retry;
pub mod row;
pub mod source_order;
pub mod tally;
pub mod topology;
pub mod window;
