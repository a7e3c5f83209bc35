//! A transactional outbox relay from PostgreSQL, MySQL, MariaDB and SQLite to RabbitMQ.
//!
//! The product is the `outbox-relay` program. This library exposes only its entry point.

// To prove that an API handler is `Send`, the compiler walks every future down to the socket.
#![recursion_limit = "256"]

mod admin;
mod broker;
mod cli;
mod config;
mod domain;
mod error;
mod http;
mod inbox;
mod relay;
mod retention;
mod service;
mod store;
mod sync;
mod telemetry;

pub use cli::main;
