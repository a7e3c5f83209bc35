//! The outbox and the inbox in their databases.
//!
//! Each job has a small handle, made from a `Database`. A handle's method is a whole operation: no
//! transaction outlives a call.

#[macro_use]
mod sql;
#[macro_use]
mod session;
#[macro_use]
mod schema;
#[macro_use]
mod outbox;

mod audit;
mod batch;
mod error;
mod inbox;
mod lease;
mod locks;
mod operator;
mod partitions;
mod receipts;
mod retention;
mod sequence;
mod sources;
mod states;
#[cfg(all(test, feature = "server-tests"))]
#[path = "../../tests/store/mod.rs"]
mod tests;

pub use audit::{AuditLog, AuditRequest, AuditRow};
pub use error::{CONNECTIONS_NEEDED, ErrorKind, StoreError, without_values};
pub use inbox::{
    DeadLetterCauses, INBOX, InboxLeases, InboxRows, InboxWriter, Presence, Stored, Tallies,
};
pub use lease::{Lease, Leases, Offer, Report, SUSPENSION, Term};
pub use operator::amend::{Amended, Amendment, LockWaits};
pub use operator::browse::{Browser, Grouping, Summary};
pub use operator::edit::{Editor, NewRow};
pub use operator::inspect::{Inspector, ServerFacts};
pub use operator::search::Search;
pub use outbox::backlog::BacklogCounter;
pub use outbox::fetch::AnyRows;
pub use outbox::layout::{OUTBOX, SEARCHABLE_OUTBOX};
pub use outbox::list::ReadyRows;
pub use outbox::settle::{Settler, WriteOptions};
pub use outbox::sweep::{SpotCheck, Sweeper};
pub use outbox::update::Updated;
pub use outbox::wake::ParkedRows;
pub use partitions::{PartitionFate, Partitions, partitioned_script};
pub use receipts::{
    ChainLookup, EntrySummary, FinishedEntries, Ledger, Receipts, ReplayPlan, ReplaySummary,
    Replays,
};
pub use retention::{OldRows, OldSlice, PurgeBounds};
pub use schema::{Migrated, Shape};
pub use session::{Database, STALE_PRIMARY_REMEDY};
pub use sources::{SourceTable, TotalBacklog};
pub use states::Match;

type Result<T> = std::result::Result<T, StoreError>;
