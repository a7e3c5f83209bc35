//! The words in which the dialects differ. Each dialect's module overrides the common ones.

use std::time::Duration;

use super::{Form, Sql, Table};
use crate::config::Dialect;
use crate::domain::row::{Micros, RowRef};

pub struct Syntax {
    pub dialect: Dialect,
    pub(super) quote: char,
    pub(super) text_from_hex: Form,
    pub(super) blob_from_hex: Form,
    /// The values of a flag.
    pub yes: &'static str,
    pub no: &'static str,
    pub greatest: &'static str,
    /// Of whole numbers.
    pub divided_by: &'static str,
    /// Follows a time that is written out, to say that it is in UTC.
    pub utc_suffix: &'static str,

    pub now: &'static str,
    pub after: fn(Duration) -> Sql,
    /// A time as microseconds since 1970. NULL, and anything before, is 0.
    pub micros: Form,
    /// The same, but NULL for what is not a time, which SQLite and MySQL can hold.
    pub checked_micros: Form,
    /// The reverse, and the first time that the relay's columns cannot hold.
    pub time_from_micros: Form,
    pub end_of_time: Micros,
    /// A millisecond earlier, which every database can tell apart.
    pub a_moment_before: Form,
    /// The present, for a column with and without a time zone.
    pub update_times: [&'static str; 2],
    /// Undoes the second of those.
    pub zoneless_in_utc: Form,

    /// A text in a form that compares byte for byte, whatever the collation.
    pub exact: Form,
    /// A column of any type as text, since an adopted table may keep JSON.
    pub as_text: Form,
    /// An adopted table may have any character set.
    pub in_utf8: Form,
    pub utf8_bytes: Form,
    /// For text that the server stores but cannot send as UTF-8: its bytes, or those as escapes.
    pub stored_bytes: Form,
    pub spelled_out: Form,
    pub hash: Form,
    /// Like `exact`, for joining a subquery.
    pub join_key: Form,
    pub position: &'static str,
    pub(super) char_length: &'static str,

    /// Follows a table's name or alias, and keeps the planner to the primary key.
    pub by_id: &'static str,
    pub(super) index_hint: Form,
    /// Makes the planner compute a value once, and use it as an index bound.
    pub(super) once: Form,
    /// Goes before a join that must not compare every pair.
    pub no_nested_loops: &'static str,
    pub(super) id_in: fn(&[i64]) -> Sql,
    /// Of the rows with these sorted ids, matches those whose stamp, the expression, is as given.
    pub stamp_in: fn(&[RowRef], &Sql) -> Sql,

    /// A table with the one column `number`, for a `FROM` clause. There must be at least one.
    pub numbers: fn(&[i64]) -> Sql,
    /// Ends an insert, which then leaves out the rows whose primary key is taken. The key begins with `id`.
    pub unless_present: &'static str,

    /// Goes before all statements, with their deadline in milliseconds.
    pub prelude: Form,
    /// Frees its locks if a statement fails and the relay is not heard from again.
    pub transaction: Form,
    /// Does the same for statements that hold a lock without a transaction.
    pub locking: Form,
    /// Fails the transaction if the condition holds, with no round trip, as `ErrorKind::Aborted`.
    pub abort_if: Form,
    /// The same as `ErrorKind::Rejected`, for an insert whose rows the table has not kept.
    pub reject_if: Form,
    /// Makes a write fail rather than cut a value to fit its column.
    pub strictly: Form,
    /// Makes a write give the number of rows that it matched, or an insert its id.
    pub counting: Form,
    pub giving_id: Form,
    pub delete_by_id: Form,
    /// Goes before a write whose commit must survive a crash or a failover, where a session can ask for that.
    pub durably: &'static str,
    pub for_update: &'static str,
    /// Ends a read that leaves out the rows which an update would have to wait for.
    pub skipping_locks: &'static str,

    /// Adds columns and indexes while the application goes on writing.
    pub alter: Alter,
    /// The same for a table that was just made, whose script may be run in a transaction.
    pub alter_new: Alter,
    /// The same for the table of leases.
    pub alter_lease: Alter,
    pub catalogue: Catalogue,
}

pub type Alter = fn(&Table, &[&'static str], &[NewIndex]) -> Vec<Sql>;

pub struct NewIndex {
    pub definition: Sql,
    /// What an interrupted build left under the same name.
    pub remains: Option<Table>,
}

/// Questions to the server, for `Table::fill`. One that does not apply to a dialect is empty.
pub struct Catalogue {
    pub columns: &'static str,
    pub indexes: &'static str,
    /// The names of the routines that start with the table's, as far as this user may see them.
    pub routines: &'static str,
    /// The columns that the database fills with rising numbers.
    pub counters: &'static str,
    /// The columns that the database sets to the present at each update.
    pub self_updating: &'static str,
    /// The zone in which the application's sessions start, and whether it is UTC all year.
    pub time_zone: &'static str,
    /// Says whether it got the lock that keeps other migrations of the table out.
    pub migration_lock: &'static str,
    /// The copy that a tool for online schema changes is filling, to put it in the table's place.
    pub rebuilt_copy: &'static str,
    /// Each index with its first column, and the condition of a partial one.
    pub index_heads: &'static str,
    /// What a partitioned table is split by.
    pub partitioning: &'static str,
    pub partitions: &'static str,
    /// The tables that hold a partitioned table's rows, where each needs its own index.
    pub leaves: &'static str,
    pub storage: &'static str,
    pub widths: &'static str,
    pub row_security: &'static str,
    /// Whether this user may lock the table's rows, where the right to delete them is not enough.
    pub may_lock: &'static str,
    pub connection_limit: &'static str,
    pub statement_limit: &'static str,
    /// Each setting of the server under which a crash can lose a commit, even after `durably`.
    pub durability_risks: &'static str,
    pub oldest_transaction: &'static str,
}

pub(super) const SAME: Form = Form("?");
