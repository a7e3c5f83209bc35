//! The relay's decisions. Nothing here does I/O or reads a clock, so tests can drive any
//! interleaving.

pub mod audit;
pub mod backlog;
pub mod batch_size;
pub mod change;
pub mod creation_clock;
pub mod dead_letters;
pub mod failure;
pub mod filter;
pub mod insert_order;
pub mod isolator;
pub mod lease;
pub mod message;
pub mod partition_hint;
pub mod primary;
pub mod receipts;
pub mod received;
pub mod repeats;
pub mod retry;
pub mod row;
pub mod source;
pub mod stall;
pub mod tally;
pub mod topology;
pub mod trouble;
pub mod walk;
pub mod window;

#[cfg(test)]
#[path = "../../tests/simulation/mod.rs"]
mod simulation;
