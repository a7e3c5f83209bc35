//! What operators ask of the outbox table. None of it needs the lease, or a running relay.

pub mod amend;
pub mod browse;
pub(super) mod conditions;
pub mod edit;
pub mod inspect;
pub mod search;
