//! The PostgreSQL sequence that fills a column. Order rests on its values rising with each insert.

use super::session::{Query, Session};
use super::sql::{Form, Sql, Table};
use super::{ErrorKind, Result, StoreError};
use crate::config::Dialect;

/// From this step on, a sequence is taken to hand out blocks of ids, as Hibernate's does. Smaller
/// steps keep the ids of several servers apart.
const BLOCK_STEP: i64 = 10;

pub struct Sequence {
    pub name: String,
    cache: i64,
    step: i64,
    /// `None` if it has given no value since its start, or this user may not ask.
    last_value: Option<i64>,
    /// The column's highest value, from just before that.
    highest: Option<i64>,
}

impl Sequence {
    /// The one that fills the session's table's `id`.
    pub async fn of_ids(session: &Session) -> Result<Option<Self>> {
        if session.table.dialect != Dialect::Postgres {
            return Ok(None);
        }
        Ok(session.query(Self::question(&session.table, "id", &Sql::of("true"))).await?.pop())
    }

    /// Finds the one in the column's default, or that it owns, or else the one that Hibernate would use.
    /// `rows` is the condition for the rows whose values it must be ahead of.
    pub fn question(table: &Table, column: &str, rows: &Sql) -> Query<Self> {
        let columns = columns!(Sequence {
            name = "seqrelid::regclass::text",
            cache = "seqcache",
            step = "seqincrement",
            last_value = "CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END",
            highest = sql!("(SELECT MAX({column})::bigint FROM {table} WHERE {rows})", column = table.identifier(column), table, rows),
        });
        let rest = sql!(
            "pg_sequence WHERE seqrelid = COALESCE((SELECT MIN(refobjid) FROM pg_attrdef a \
             JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) JOIN pg_depend d ON classid = 'pg_attrdef'::regclass AND objid = a.oid \
             WHERE adrelid = '{table}'::regclass AND attname = {column} AND refobjid <> adrelid AND refclassid = 'pg_class'::regclass), \
             to_regclass(pg_get_serial_sequence('{table}', {column})), to_regclass('{hibernate}'))",
            table,
            column = table.text(column),
            hibernate = table.sibling("seq"),
        );
        columns.from(rest)
    }

    /// Each value is above the last, whichever connection asks.
    pub fn rises(&self) -> bool {
        self.cache == 1 && self.step > 0
    }

    /// Why its values do not rise with inserts, and the statement that would mend that.
    pub fn disorder(&self) -> Option<(String, String)> {
        let Self { name, cache, step, .. } = self;
        Some(match self.last_value.zip(self.highest) {
            _ if *cache > 1 => (
                format!("sequence {name} gives each connection {cache} ids at a time"),
                format!("ALTER SEQUENCE {name} CACHE 1"),
            ),
            _ if !(1..BLOCK_STEP).contains(step) => (
                format!("sequence {name} counts in steps of {step}, as for blocks of ids"),
                format!(
                    "ALTER SEQUENCE {name} INCREMENT BY 1, with allocationSize = 1 in Hibernate"
                ),
            ),
            Some((last, highest)) if last < highest => (
                format!("sequence {name} is at {last}, below the stored id {highest}"),
                format!("SELECT setval('{name}', {highest})"),
            ),
            _ => return None,
        })
    }
}

/// An insert that meets a stored id, or `postgres::FAIL_IF_IDS_FALL`, is no row's fault. This makes
/// such an error name the table's sequence, and passes any other on.
pub async fn blame_sequence(error: StoreError, session: &Session) -> StoreError {
    let table = &session.table;
    if !error.is_about_ids_of(&table.name.name) {
        return error;
    }
    // Without the name, the error still says what is wrong.
    let sequence = Sequence::of_ids(session).await.ok().flatten();
    let name = sequence.as_ref().map_or("that fills id", |it| &it.name);
    let cause =
        format!("database: sequence {name} gives ids below those that table {} holds", table.name);
    let highest = Form("(SELECT MAX(id) FROM ?)").of(table);
    let remedy = match sequence.as_ref().filter(|it| it.cache > 1).and_then(Sequence::disorder) {
        Some((_, remedy)) => remedy,
        None => format!("SELECT setval('{name}', {highest})"),
    };
    StoreError::new(ErrorKind::SequenceBehind, cause).with_remedy(remedy)
}
