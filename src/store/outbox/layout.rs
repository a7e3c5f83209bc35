//! The outbox table's shape: its schema steps, what its columns mean, and how a row is read.

use std::ops::Deref;

use uuid::Uuid;

use super::adopt;
use super::partitioned::TimeColumn;
use crate::config::Dialect;
use crate::domain::change::DestinationMark;
use crate::domain::failure::PREFIX_CHARS;
use crate::domain::message::Destination;
use crate::domain::message::age::Age;
use crate::domain::message::builder::derived_id;
use crate::domain::row::{Columns, Micros, RowRef, Timer};
use crate::store::schema::{Base, Marker, Shape, Step};
use crate::store::session::Query;
use crate::store::sql::{Form, NO_ID, Part, Sql, Table, unindexed};
use crate::store::states::identity;

pub static OUTBOX: Shape = Shape {
    noun: "table",
    remedy: "run `outbox-relay migrate`, or correct database.table",
    steps: &[
        Step {
            version: 1,
            name: "relay",
            marker: Marker::Column("wake_at"),
            side_tables: &[],
            routines: &[],
            script: script!("outbox", "0001_relay"),
        },
        // The leader's trouble, and the recall of rows after a discard.
        Step {
            version: 2,
            name: "lease report",
            marker: Marker::LeaseColumn("recalled_at"),
            side_tables: &[],
            routines: &[],
            script: script!("outbox", "0002_lease_report"),
        },
        // What operators did, why the leader has no broker, and the suspension during a redirect.
        Step {
            version: 3,
            name: "audit",
            marker: Marker::LeaseColumn("suspended_until"),
            side_tables: &["relay_log"],
            routines: &[],
            script: script!("outbox", "0003_audit"),
        },
        // What each receiver owes, and the replays that run in the background.
        Step {
            version: 4,
            name: "receipts",
            marker: Marker::LeaseColumn("owed_changed_at"),
            side_tables: &["receipts", "replays", "resends"],
            routines: &[],
            script: script!("outbox", "0004_receipts"),
        },
        // A row's deadline, and the moment from which its timer cannot be cancelled.
        Step {
            version: 5,
            name: "timers",
            marker: Marker::Column("fired_at"),
            side_tables: &[],
            routines: &[],
            script: script!("outbox", "0005_timers"),
        },
        // Which rows got their `inserted_at` only after their insert.
        Step {
            version: 6,
            name: "late stamps",
            marker: Marker::Column("late_stamp"),
            side_tables: &[],
            routines: &[],
            script: script!("outbox", "0006_late_stamps"),
        },
    ],
    check: adopt::check,
    base: Some(Base {
        create: script!("outbox", "table"),
        adopt: |dialect| match dialect {
            Dialect::Sqlite => concat!(
                include_str!("../../../migrations/adopt/sqlite/retire_old_rows.sql"),
                include_str!("../../../migrations/adopt/sqlite/retire_rows_with_unix_times.sql"),
            ),
            Dialect::Postgres => {
                include_str!("../../../migrations/adopt/postgres/retire_old_rows.sql")
            }
            Dialect::Mysql => include_str!("../../../migrations/adopt/mysql/retire_old_rows.sql"),
        },
        sign_of_adoption: "SELECT id FROM {table} WHERE wake_at <> 0 LIMIT 1",
    }),
    extra_indexes: None,
};

/// With the indexes that make a search quick, and that the application's inserts pay for.
pub static SEARCHABLE_OUTBOX: Shape =
    Shape { extra_indexes: Some(script!("outbox", "search")), ..OUTBOX };

/// Values of `wake_at` besides 0 (ready) and the time of a scheduled row. Each kind of parked row is a
/// range of the index, so that many rows of one kind never lie in the way of another.
pub const HELD: i64 = -1;
pub const DEAD: i64 = -2;
pub const DISCARDED: i64 = -3;

/// Rows that wait for a circuit breaker lie between these.
pub const FIRST_DESTINATION: i64 = LAST_DESTINATION - DestinationMark::COUNT as i64 + 1;
pub const LAST_DESTINATION: i64 = -16;
/// A row that waits for a retry has the time of that, counted from here.
pub const RETRY_EPOCH: i64 = -(1 << 62);

pub fn destination_mark(mark: DestinationMark) -> i64 {
    LAST_DESTINATION - mark.0 as i64
}

pub fn as_destination_mark(wake_at: i64) -> Option<DestinationMark> {
    let is_one = (FIRST_DESTINATION..=LAST_DESTINATION).contains(&wake_at);
    is_one.then(|| DestinationMark(wake_at.abs_diff(LAST_DESTINATION)))
}

/// Values of `late_stamp`, which is NULL if `inserted_at` is the time of the insert.
pub const STAMPED_AT_FIRST_READ: i64 = 1;
pub const STAMPED_AT_TAKEOVER: i64 = 2;

pub const MAKE_READY: &str = "wake_at = 0, parked_key = NULL";
pub const LACKS_MESSAGE_ID: &str = "COALESCE(octet_length(message_id), 0) = 0";
/// The routing key that the relay would use.
pub const ROUTING_KEY: &str = "CASE WHEN COALESCE(octet_length(exchange), 0) + COALESCE(octet_length(routing_key), 0) = 0 THEN queue ELSE routing_key END";
/// All that a row's state or an operator's filter depends on.
pub const STATE_COLUMNS: &str = "id, exchange, queue, routing_key, ack, return_message, ordering_key, \
    deliver_at, inserted_at, next_attempt_at, last_error, dead_at, discarded_at, wake_at";

/// `sql!`, in which the fields of a `Layout` and some words of its dialect need no argument.
macro_rules! outbox_sql {
    (@with [$($word:ident)+] $layout:expr, $template:expr $(, $($argument:tt)*)?) => {
        // `format!` wants every argument used, and `.0` uses one without showing it.
        sql!(concat!($template $(, "{", stringify!($word), ":.0}")+) $(, $word = $layout.$word)+ $(, $($argument)*)?)
    };
    ($($all:tt)+) => {
        outbox_sql!(@with [table by_id by_due by_parked pending is_pending is_live hint stamp schedule own_mark no_key now now_micros yes no] $($all)+)
    };
}

#[derive(Clone)]
pub struct Layout {
    pub table: Table,
    /// Known only in the layout that `OutboxTable::layout` gives.
    pub time_column: Option<TimeColumn>,
    /// Empty, or ` AND` the condition of a partition hint.
    pub hint: Sql,
    /// Hints for the two indexes.
    pub by_due: Sql,
    pub by_parked: Sql,
    /// Not delivered. Spelled as in the partial index, or that would not be used.
    pub pending: Sql,
    /// The same for a statement that goes by another index.
    pub is_pending: Sql,
    /// Neither delivered nor discarded: a row that can hold back its key.
    pub is_live: Sql,
    /// With the id, this is a row's identity. It is 0 if the row has none yet.
    pub stamp: Sql,
    /// `deliver_at`, or 0.
    pub schedule: Sql,
    /// The `wake_at` and `parked_key` that a row's other columns call for.
    pub own_mark: Sql,
    pub own_key: Sql,
    /// The `parked_key` of unkeyed and of discarded rows.
    pub no_key: Sql,
}

/// How much of a row to ask for.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// The message too, if it is no larger than this.
    UpTo(u64),
    KeyAndState,
    State,
}

impl Layout {
    pub fn new(table: Table) -> Self {
        let pending = Form("(ack IS NULL OR ack = ? OR return_message = ?)").of(table.no);
        let schedule = Form("COALESCE(?, 0)").of(table.checked_micros.of("deliver_at"));
        Self {
            time_column: None,
            hint: Sql::default(),
            by_due: table.by_index("due"),
            by_parked: table.by_index("parked"),
            is_pending: unindexed(&pending),
            is_live: unindexed(sql!("{pending} AND discarded_at IS NULL", pending)),
            pending,
            stamp: table.micros.of("inserted_at"),
            own_mark: sql!(
                "CASE WHEN discarded_at IS NOT NULL THEN {DISCARDED} WHEN dead_at IS NOT NULL THEN {DEAD} \
                 WHEN {retry} > {schedule} THEN {RETRY_EPOCH} + {retry} ELSE {greatest}({schedule}, 1) END",
                RETRY_EPOCH,
                DISCARDED,
                DEAD,
                greatest = table.greatest,
                schedule,
                retry = table.micros.of("next_attempt_at"),
            ),
            own_key: table
                .hash
                .of("CASE WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '') ELSE '' END"),
            no_key: table.hash.of("''"),
            schedule,
            table,
        }
    }

    /// Of the table under the alias `r`.
    pub fn identity(&self) -> Query<RowRef> {
        identity(&self.stamp)
    }

    /// Where a row goes, if it is valid.
    pub fn destination(&self) -> Query<Destination> {
        columns!(Destination {
            exchange = self.stored_bytes.of("exchange"),
            routing_key = self.stored_bytes.of(ROUTING_KEY),
        })
    }

    /// What the relay needs to send a row, or to know why not.
    pub fn message(&self, extent: Extent) -> Query<Columns> {
        let (is_whole, limit) =
            if let Extent::UpTo(bytes) = extent { (true, bytes) } else { (false, 0) };
        let or_null = |is_wanted, column| if is_wanted { column } else { "NULL" };
        let or_zero = |size: &Sql| if is_whole { size.clone() } else { Sql::of("0") };
        let [content, headers, properties] =
            ["content", "headers", "properties"].map(|it| self.as_text.of(it));
        let body_size =
            sql!("COALESCE(octet_length(content_bytes), octet_length({content}), 0)", content);
        let attributes_size = sql!(
            "COALESCE(octet_length({headers}), 0) + COALESCE(octet_length({properties}), 0)",
            headers,
            properties
        );
        let fits =
            sql!("{body_size} <= {limit} - ({attributes_size})", body_size, limit, attributes_size);
        let if_it_fits = |exists: &'static str, value: Sql| match is_whole {
            true => sql!("CASE WHEN {exists} AND {fits} THEN {value} END", exists, fits, value),
            false => Sql::of("NULL"),
        };
        let time = |column, micros: Form| {
            sql!(
                "CASE WHEN {column} IS NULL THEN 0 ELSE {micros} END",
                column,
                micros = micros.of(column)
            )
        };
        let columns = columns!(Columns {
            exchange = or_null(is_whole, "exchange"),
            routing_key = or_null(is_whole, "routing_key"),
            queue = or_null(is_whole, "queue"),
            message_id = or_null(is_whole, "message_id"),
            ordering_key = or_null(extent != Extent::State, "ordering_key"),
            body = if_it_fits("content_bytes IS NULL", content),
            headers = if_it_fits("headers IS NOT NULL", headers),
            properties = if_it_fits("properties IS NOT NULL", properties),
            body_size = or_zero(&body_size),
            attributes_size = or_zero(&attributes_size),
            deliver_at = time("deliver_at", self.checked_micros),
            expires_at = time("expires_at", self.checked_micros),
            next_attempt_at = time("next_attempt_at", self.micros),
            attempts,
            last_error = self.stored_bytes.of(Form("substr(last_error, 1, ?)").of(PREFIX_CHARS)),
            dead = "dead_at IS NOT NULL AND discarded_at IS NULL",
            discarded = "discarded_at IS NOT NULL",
            read_at = self.now_micros;
            timer: Timer::Unset,
            age: Age::AsStamped,
            unreadable: None,
            places: Vec::new()
        });
        let others = columns! {
            bytes: Option<Vec<u8>> = if_it_fits("content_bytes IS NOT NULL", Sql::of("content_bytes")),
            late_stamp: Option<i64>,
            // One column for the three kinds of `Timer`, since every row pays for it.
            fired: Option<Micros> = sql!(
                "CASE WHEN fired_at IS NOT NULL THEN {at} WHEN deliver_at IS NOT NULL THEN -1 END",
                at = self.micros.of("fired_at")
            ),
        };
        columns.and(others).map(|(it, others)| Columns {
            body: others.bytes.unwrap_or(it.body),
            timer: match others.fired {
                None => Timer::Unset,
                Some(..0) => Timer::Pending,
                Some(at) => Timer::FiredAt(at),
            },
            age: match others.late_stamp {
                Some(STAMPED_AT_FIRST_READ) => Age::StampedLate,
                Some(STAMPED_AT_TAKEOVER) => Age::TakenOver,
                _ => Age::AsStamped,
            },
            ..it
        })
    }

    /// Its timer has run out, and the application can still cancel it. A write must decide by this, and not by
    /// what was read: it waits for the application's transaction, which may have moved the timer.
    pub fn must_fire(&self) -> Sql {
        outbox_sql!(
            self,
            "(fired_at IS NULL AND deliver_at IS NOT NULL AND {schedule} <= {now_micros})"
        )
    }

    /// Matches exactly these rows, sorted by id, and not others that have since been given their ids.
    pub fn is_one_of(&self, rows: &[RowRef]) -> Sql {
        // A probe has no rows, and must still be valid SQL.
        let rows = if rows.is_empty() { &[RowRef { id: NO_ID, inserted_at: 0 }] } else { rows };
        Sql::join(
            [self.ids(rows.iter().map(|row| row.id)), (self.stamp_in)(rows, &self.stamp)],
            " AND ",
        )
    }

    /// Selects from a key's first parked rows, in order.
    pub fn parked_of_key(&self, columns: impl Part, key: impl Part, limit: usize) -> Sql {
        let same_hash = Form(match self.dialect {
            // With a plain equality PostgreSQL may walk the primary key instead.
            Dialect::Postgres => "parked_key >= ? AND parked_key <= ?",
            Dialect::Mysql | Dialect::Sqlite => "parked_key = ?",
        });
        outbox_sql!(
            self,
            "SELECT {columns} FROM {table} p {by_parked} WHERE {same_hash} AND {its_key} = {key} AND {is_live} ORDER BY parked_key, p.id LIMIT {limit}",
            columns,
            limit,
            same_hash = same_hash.of(self.hash.of(&key)),
            its_key = self.exact.of("p.ordering_key"),
            key = self.exact.of(&key),
        )
    }

    /// Updates rows by primary key, which on MySQL locks nothing else.
    pub fn update(&self, assignments: impl Part, condition: impl Part) -> Sql {
        outbox_sql!(
            self,
            "UPDATE {table} {by_id} SET {assignments} WHERE {condition}{hint}",
            assignments,
            condition
        )
    }

    pub fn delete(&self, condition: impl Part) -> Sql {
        outbox_sql!(
            self,
            "{delete} WHERE {condition}{hint}",
            delete = self.delete_by_id.of(&self.table),
            condition
        )
    }

    pub fn select_ids(&self, condition: impl Part) -> Sql {
        outbox_sql!(self, "SELECT id FROM {table} {by_id} WHERE {condition}{hint}", condition)
    }

    /// Writes the derived ids of these rows, sorted by id, where they have no other.
    pub fn store_message_ids(&self, rows: &[RowRef], outbox_id: Uuid) -> Sql {
        let ids = rows.iter().map(|row| (row.id, derived_id(outbox_id, *row).to_string()));
        outbox_sql!(
            self,
            "message_id = CASE WHEN {stamp} > 0 AND {LACKS_MESSAGE_ID} THEN {derived} ELSE message_id END",
            LACKS_MESSAGE_ID,
            derived = self.text_by_id(&Vec::from_iter(ids)),
        )
    }

    pub fn park(&self, wake_at: impl Part) -> Sql {
        sql!("wake_at = {wake_at}, parked_key = {key}", wake_at, key = self.own_key)
    }

    pub fn discard(&self) -> Sql {
        outbox_sql!(
            self,
            "discarded_at = {now}, next_attempt_at = NULL, wake_at = {DISCARDED}, parked_key = {no_key}",
            DISCARDED
        )
    }

    /// For retention: when a row was inserted, and from when its age counts once it is finished.
    pub fn lifetime(&self) -> [Sql; 2] {
        // A row without a stamp goes by its zoneless time, with a day to spare.
        let created = self.micros.of("create_time");
        let born = outbox_sql!(
            self,
            "COALESCE(NULLIF({stamp}, 0), NULLIF({created}, 0) + 86400000000)",
            created
        );
        let finished = outbox_sql!(self, "CASE WHEN NOT {is_live} THEN {born} END", born);
        [born, finished]
    }
}

impl Deref for Layout {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}
