//! The real binary against real servers. Run with `scripts/test`.

mod adoption;
mod bad_rows;
mod commands;
mod delivery;
mod destinations;
mod failover;
mod faults;
mod locks;
mod metrics;
mod migration;
mod ordering;
mod outages;
mod retries;
mod settings;
mod timing;
mod tls;
