//! The real binary against real servers. Run with `scripts/test`.

mod adoption;
mod commands;
mod delivery;
mod metrics;
mod migration;
mod retries;
mod settings;
mod timing;
