//! What an outbox and an inbox have in common: rows with a state, of which some hold back their key.

use super::session::{Id, Query};
use super::sql::{Part, Sql, Table, unindexed};
use crate::domain::filter::State;
use crate::domain::isolator::Identified;
use crate::domain::row::RowRef;

/// The rows that a statement reads.
#[derive(Clone, Copy)]
pub enum RowSet {
    /// Any, by the primary key.
    All,
    /// At least those that were given up on.
    GivenUp,
    /// Neither done nor given up on, since those pile up until a purge.
    Live,
}

/// Expressions about a row.
pub struct States {
    pub table: Table,
    /// Telling held rows takes a second pass, which gives each row `first_id`: its key's first blocker.
    pub finds_held: bool,
    pub name: Sql,
    pub has_failed: Sql,
    /// Of a live row: it holds back the later rows of its key.
    pub is_blocker: Sql,
    pub key: Sql,
    /// In the order of `RowSet`: a source and its condition, which go round the other rows in an index.
    pub sources: [(Sql, Sql); 3],
}

/// A table as operators see it. Times are in microseconds, or 0.
pub struct TableView {
    /// Without and with held rows.
    pub states: [States; 2],
    /// Confines it to one queue's rows.
    pub scope: Sql,
    pub stamp: Sql,
    pub queue: &'static str,
    pub routing_key: &'static str,
    pub deliver_at: Sql,
    pub done_at: Sql,
    pub dead_at: Sql,
    pub given_up_at: Sql,
    /// The suffixes of the indexes on `message_id` and `ordering_key` that it may have.
    pub by_message: &'static str,
    pub by_key: &'static str,
}

/// A row as it was found.
#[derive(Clone, Copy)]
pub struct Match {
    pub row: RowRef,
    pub state: State,
    /// For a held row, the one that it waits for.
    pub held_by: Option<i64>,
}

impl Identified for Match {
    type Id = i64;

    fn id(&self) -> i64 {
        self.row.id
    }
}

impl States {
    pub fn is_in(&self, states: &[State]) -> Sql {
        let words = states.iter().map(|it| sql!("'{word}'", word = <&str>::from(it)));
        sql!("{name} IN ({words})", name = self.name, words = Sql::join(words, ", "))
    }

    /// A row that is done, given up on or revived since it was found is no longer what was meant.
    pub fn is_as_found(&self, rows: &[Match]) -> Sql {
        let done = self.were_found(rows, State::is_done);
        let given_up = self.were_found(rows, State::is_given_up);
        let waiting = self.were_found(rows, State::is_waiting);
        sql!(
            "CASE WHEN {is_done} THEN {done} WHEN {is_given_up} THEN {given_up} WHEN {is_dead} THEN NOT ({done} OR {given_up}) ELSE {waiting} END",
            is_done = self.is_in(&[State::Delivered, State::Processed]),
            is_given_up = self.is_in(&[State::Discarded, State::Skipped]),
            is_dead = self.is_in(&[State::Dead]),
            done,
            given_up,
            waiting,
        )
    }

    /// Matches those of the rows that were found in such a state.
    fn were_found(&self, rows: &[Match], is_wanted: fn(State) -> bool) -> Sql {
        let ids = Vec::from_iter(rows.iter().filter(|it| is_wanted(it.state)).map(|it| it.row.id));
        if ids.is_empty() { Sql::of("1 = 0") } else { unindexed(self.table.ids(ids)) }
    }

    /// `rest` is a condition, and any clauses after it.
    pub fn select<T: 'static>(
        &self,
        columns: Query<T>,
        row_set: RowSet,
        rest: impl Part,
    ) -> Query<T> {
        let [(source, is_in_set), (live, is_live)] =
            [row_set, RowSet::Live].map(|it| &self.sources[it as usize]);
        let join = self.finds_held.then(|| {
            sql!(
                "LEFT JOIN (SELECT {key} AS blocked_key, MIN(id + 0) AS first_id FROM {live} \
                 WHERE {is_live} AND {is_blocker} GROUP BY 1) blockers ON blocked_key = {key}",
                key = self.key,
                live,
                is_live,
                is_blocker = self.is_blocker
            )
        });
        let rest = sql!(
            "{source} {join} WHERE {is_in_set} AND {rest}",
            source,
            join = join.unwrap_or_default(),
            is_in_set,
            rest
        );
        columns.from(rest).within(|select| {
            sql!("{setting}{select}", setting = self.table.no_nested_loops, select)
        })
    }
}

impl TableView {
    pub fn table(&self) -> &Table {
        &self.states[0].table
    }

    pub fn states(&self, finds_held: bool) -> &States {
        &self.states[usize::from(finds_held)]
    }

    /// Of the table under the alias `r`.
    pub fn identity(&self) -> Query<RowRef> {
        identity(&self.stamp)
    }
}

/// A row's deadline, or 0.
pub fn deadline(table: &Table) -> Sql {
    sql!("COALESCE({at}, 0)", at = table.checked_micros.of("expires_at"))
}

/// Never NULL.
pub fn is_expired(table: &Table) -> Sql {
    let now = &table.now_micros;
    sql!("(expires_at IS NOT NULL AND {at} BETWEEN 1 AND {now})", at = deadline(table), now)
}

/// The assignment of `last_error` for a row that expires. It keeps what had held the row up.
pub fn noting_expiry(cause: impl Part) -> Sql {
    sql!("last_error = concat_ws('; its last error was ', '{cause}', last_error)", cause)
}

pub fn identity(stamp: &Sql) -> Query<RowRef> {
    columns! { id: Id = "r.id", stamp: i64 = stamp }
        .map(|it| RowRef { id: it.id.0, inserted_at: it.stamp })
}
