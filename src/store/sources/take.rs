//! The transaction that moves a batch of a source's rows into the outbox.

use std::collections::BTreeSet;

use super::SourceTable;
use super::mapping::Mapping;
use crate::config::Dialect;
use crate::domain::isolator::Attempt;
use crate::domain::source::{SourceKey, SourceRow};
use crate::store::batch::{BatchStatement, Tried};
use crate::store::sequence::blame_sequence;
use crate::store::session::{Query, one};
use crate::store::sql::postgres::FAIL_IF_IDS_FALL;
use crate::store::sql::{Form, Sql, unindexed};
use crate::store::{ErrorKind, Result, StoreError, locks};

const STILL_PENDING: &str =
    "it is still pending after done; check those two settings, and any trigger or policy";

struct Taking<'a> {
    source: &'a SourceTable,
    mapping: &'a Mapping,
}

impl SourceTable {
    /// Moves all of the rows that are still pending, or none, and gives their number.
    pub async fn take(&self, attempt: &Attempt<SourceRow>) -> Result<Tried<u64, SourceKey>> {
        Taking { source: self, mapping: &self.facts().await?.mapping }.attempt(attempt).await
    }
}

impl BatchStatement for Taking<'_> {
    type Row = SourceRow;
    type Output = u64;

    async fn run(&self, rows: &[SourceRow]) -> Result<u64> {
        let Self { source, mapping } = self;
        let keys = SourceRow::keys(rows);
        if keys.contains(&SourceKey::Null)
            && !source.query(mapping.ordering_keys_of(&[SourceKey::Null])).await?.is_empty()
        {
            return Err(StoreError::new(
                ErrorKind::Rejected,
                "a row without a key cannot be marked done",
            ));
        }
        let mut error = match source.query::<u64>(mapping.take(&keys)).await {
            Ok(taken) => return one(taken),
            Err(error) => blame_sequence(error, &source.outbox.session.unchecked).await,
        };
        // It also aborts if the application edits a row at that very moment, and then the next try works.
        if error.kind == ErrorKind::Aborted {
            error.cause = STILL_PENDING.into();
        }
        Err(error)
    }

    async fn locked(&self, rows: &[SourceRow]) -> Result<BTreeSet<SourceKey>> {
        let question = self.mapping.locks(&SourceRow::keys(rows));
        Ok(locks::locked_ids(self.source.query(question).await?))
    }
}

impl Mapping {
    /// Asks which of the rows are locked.
    fn locks(&self, keys: &[SourceKey]) -> Query<(SourceKey, bool)> {
        let Self { table, by_key, .. } = self;
        let rows =
            sql!("{table} {by_key} WHERE {keys}", table, by_key, keys = self.is_one_of(keys));
        if self.may_lock {
            return locks::query(table, self.key_column(), rows);
        }
        // Without the right to update, PostgreSQL refuses a locking read. A row that a running transaction
        // has locked bears its id, though one that was locked under a savepoint is missed.
        let is_locked =
            "xmax IN (SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid')";
        self.key_column().map(|key| (key, false)).from(sql!(
            "{rows} AND {is_locked}",
            rows,
            is_locked
        ))
    }

    /// Moves those of the rows that are still pending, in order, and gives their number. It is one
    /// round trip, so a frozen relay holds no lock. It aborts unless exactly the rows that it has
    /// copied are no longer pending. It commits durably: a row that is taken twice gets two derived ids.
    pub fn take(&self, keys: &[SourceKey]) -> Sql {
        let Self { table: t, outbox, key, by_key, pending, order, targets, values, .. } = self;
        let keys = self.is_one_of(keys);
        let copy = |condition: &Sql| {
            sql!(
                "INSERT INTO {outbox} ({targets}) SELECT {values} FROM {t} {by_key} WHERE {keys} AND {condition} ORDER BY {order}",
                outbox,
                targets,
                values,
                t,
                by_key,
                keys,
                condition,
                order
            )
        };
        let finish = match &self.done {
            Some(done) => sql!("UPDATE {t} {by_key} SET {done}", t, by_key, done),
            None if t.dialect == Dialect::Mysql => sql!("DELETE {t} FROM {t} {by_key}", t, by_key),
            None => sql!("DELETE FROM {t}", t),
        };
        let finish = sql!("{finish} WHERE {keys} AND {pending}", finish, keys, pending);
        let left = sql!(
            "(SELECT COUNT(*) FROM {t} {by_key} WHERE {keys} AND {pending})",
            t,
            by_key,
            keys,
            pending
        );
        let statements = match t.dialect {
            Dialect::Postgres => {
                // The copy sees the rows as they were when its statement began. An edit since then is
                // kept out by a lock, which takes the right to update; or else it shows in `ctid`.
                let (lock, identity) = match self.done {
                    Some(_) => (
                        sql!(
                            "SELECT COUNT(*) FROM (SELECT FROM {t} WHERE {keys} FOR NO KEY UPDATE) locked; ",
                            t,
                            keys
                        ),
                        key.clone(),
                    ),
                    None => (Sql::default(), Form("?, ctid").of(key)),
                };
                let is_done =
                    unindexed(sql!("({identity}) IN (SELECT * FROM relay_done)", identity));
                let copy = copy(&Sql::join([pending, &is_done], " AND "));
                let guard = t
                    .abort_if
                    .of("(SELECT COUNT(*) FROM relay_taken) <> (SELECT COUNT(*) FROM relay_done)");
                let ids_fall =
                    Form("(SELECT MIN(id) FROM relay_taken) <= (SELECT MAX(id) FROM ?)").of(outbox);
                let ids_fall =
                    FAIL_IF_IDS_FALL.of(if self.checks_ids { ids_fall } else { Sql::of("false") });
                let count = sql!(
                    "SELECT COALESCE(({guard}), ({ids_fall}), COUNT(*)) FROM relay_taken",
                    guard,
                    ids_fall
                );
                vec![
                    sql!(
                        "{durably}{lock}WITH relay_done AS ({finish} RETURNING {identity}), relay_taken AS ({copy} RETURNING id) {count}",
                        durably = t.durably,
                        lock,
                        finish,
                        identity,
                        copy,
                        count
                    ),
                    t.abort_if.of(Form("? > 0").of(left)),
                ]
            }
            Dialect::Mysql => vec![
                sql!("SELECT COUNT(*) FROM {t} {by_key} WHERE {keys} FOR UPDATE", t, by_key, keys),
                Form("?; SET @taken = ROW_COUNT()").of(copy(pending)),
                Form("?; SET @done = ROW_COUNT()").of(finish),
                t.abort_if.of(Form("@taken <> @done OR ? > 0").of(left)),
                Sql::of("SELECT @taken"),
            ],
            Dialect::Sqlite => vec![
                copy(pending),
                t.abort_if.of(Form("changes() <> ?").of(&left)),
                t.counting.of(finish),
                t.abort_if.of(Form("? > 0").of(left)),
            ],
        };
        t.transaction.of(Sql::join(statements, "; "))
    }
}
