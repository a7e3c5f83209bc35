//! Makes an outbox that is partitioned by time, and drops its old partitions.

use std::time::Duration;

use chrono::{NaiveDate, NaiveDateTime};

use super::outbox::states::all_pending;
use super::receipts::ReceiptTables;
use super::session::one;
use super::sql::{Form, Sql};
use super::{ErrorKind, OUTBOX, Result, StoreError};
use crate::config::{Dialect, TableName};
use crate::domain::row::Micros;

const MAX_LOCK_WAITS: u32 = 10;
/// Lets the inserts that queued behind a waiting drop through.
const PAUSE: Duration = Duration::from_millis(500);
/// From the year 0, where MySQL's `TO_DAYS` and `TO_SECONDS` start, to 1970.
const DAYS_TO_1970: i64 = 719_528;

/// `None` for SQLite, which has no partitions.
pub fn partitioned_script(dialect: Dialect, name: &TableName) -> Option<String> {
    let base = match dialect {
        Dialect::Postgres => include_str!("../../migrations/outbox/postgres/partitioned.sql"),
        Dialect::Mysql => include_str!("../../migrations/outbox/mysql/partitioned.sql"),
        Dialect::Sqlite => return None,
    };
    Some(OUTBOX.script_on(Some(base), dialect, name))
}

struct Partition {
    namespace: String,
    name: String,
    /// Its end, as the server writes it.
    bound: String,
}

pub enum PartitionFate {
    /// Or would be, in a dry run, which counts no rows.
    Dropped {
        rows: u64,
    },
    Kept {
        reason: String,
    },
}

impl PartitionFate {
    fn kept(reason: impl Into<String>) -> Self {
        Self::Kept { reason: reason.into() }
    }
}

handle! {
    /// Drops partitions, as the table's owner.
    Partitions, Side
}

impl Partitions {
    /// Drops those that ended longer ago than `age` and hold no live row. Reports each partition.
    pub async fn purge(
        &self,
        age: Duration,
        is_dry_run: bool,
        mut report: impl FnMut(String, PartitionFate),
    ) -> Result<()> {
        let t = &self.table;
        let session = &self.session.unchecked;
        let cause = || format!("table {} is not partitioned by time", t.name);
        let column = self
            .time_column()
            .await?
            .ok_or_else(|| StoreError::setup(cause(), "leave out --partitions"))?;
        let cutoff = self.session.ago(age).await?;
        for partition in session
            .ask(columns!(Partition { namespace, name, bound }), t.catalogue.partitions)
            .await?
        {
            let fate = match end(&column.expression, &partition.bound) {
                None => PartitionFate::kept("it has no end in time"),
                Some(end) if end > cutoff => PartitionFate::kept("it is not old enough"),
                Some(_) => self
                    .drop(&partition, is_dry_run)
                    .await
                    .map_err(|error| error.about(format!("partition {}", partition.name)))?,
            };
            report(partition.name, fate);
        }
        Ok(())
    }

    async fn drop(
        &self,
        Partition { namespace, name, .. }: &Partition,
        is_dry_run: bool,
    ) -> Result<PartitionFate> {
        let t = &self.table;
        let name = self.table.identifier(name);
        let receipts = self.receipts_are_in_use().await?.then(|| ReceiptTables::of(t));
        // A policy must not hide the rows that are owed. It now fails the statement instead.
        let (all_rows, rows, start, lock, drop) = match t.dialect {
            Dialect::Postgres => {
                let part = Sql::join([t.identifier(namespace), name], ".");
                let lock = outbox_sql!(
                    t,
                    "SET LOCAL lock_timeout = 500; LOCK TABLE ONLY {table}; LOCK TABLE {part}",
                    part
                );
                (
                    part.clone(),
                    outbox_sql!(t, "{part} WHERE {pending}", part),
                    "SET LOCAL row_security = off; ",
                    lock,
                    Form("DROP TABLE ?").of(part),
                )
            }
            _ => (
                outbox_sql!(t, "{table} PARTITION ({name})", name),
                outbox_sql!(
                    t,
                    "{table} PARTITION ({name}) {by_due} WHERE {ranges}",
                    name,
                    ranges = all_pending(t)
                ),
                "",
                outbox_sql!(
                    t,
                    "LOCK TABLES {table} WRITE{others}",
                    others = receipts.as_ref().map(ReceiptTables::read_locks).unwrap_or_default()
                ),
                outbox_sql!(t, "ALTER TABLE {table} DROP PARTITION {name}; UNLOCK TABLES", name),
            ),
        };
        let count = sql!("SELECT COUNT(*) FROM {rows} AND discarded_at IS NULL", rows);
        // A row may be replayed until the lock is taken, so they are counted again under it.
        let resend_counts =
            Vec::from_iter(receipts.iter().flat_map(|it| it.count_owed_in(&all_rows)));
        // MySQL lets a statement name a locked table only once.
        let guards = [&count].into_iter().chain(&resend_counts);
        let guard = Sql::join(guards.map(|count| t.abort_if.of(Form("(?) > 0").of(count))), "; ");
        let mut size = None;
        for _ in 0..MAX_LOCK_WAITS {
            let owed: u64 = one(self.query(sql!("{start}{count}", start, count)).await?)?;
            if owed > 0 {
                return Ok(PartitionFate::kept(format!(
                    "it holds {owed} undelivered row(s); replay or discard them"
                )));
            }
            for count in &resend_counts {
                let owed: u64 = one(self.query(sql!("{start}{count}", start, count)).await?)?;
                if owed > 0 {
                    return Ok(PartitionFate::kept(format!(
                        "it holds {owed} row(s) that lack a receipt or are being replayed; wait, or discard them"
                    )));
                }
            }
            if is_dry_run {
                return Ok(PartitionFate::Dropped { rows: 0 });
            }
            let rows = match size {
                Some(rows) => rows,
                None => *size.insert(self.count_for_audit(&all_rows).await),
            };
            let dropping = sql!("{start}{lock}; {guard}; {drop}", start, lock, guard, drop);
            match self.query::<()>(t.locking.of(dropping)).await {
                Err(error) if matches!(error.kind, ErrorKind::Locked | ErrorKind::Aborted) => {
                    tokio::time::sleep(PAUSE).await
                }
                result => return result.map(|_| PartitionFate::Dropped { rows }),
            }
        }
        Ok(PartitionFate::kept("open transactions keep the table busy"))
    }

    /// A partition that is too large to count must still be dropped.
    async fn count_for_audit(&self, rows: &Sql) -> u64 {
        let counted = self.query(Form("SELECT COUNT(*) FROM ?").of(rows)).await.and_then(one);
        counted.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot count a partition's rows, so the audit leaves them out");
            0
        })
    }
}

/// A time with no zone counts as UTC.
fn end(expression: &str, bound: &str) -> Option<Micros> {
    let midnight = |date: NaiveDate| date.and_time(Default::default());
    let seconds = match (bound.strip_prefix('\''), expression.split('(').next()?.trim()) {
        (Some(text), _) => {
            let time = NaiveDateTime::parse_and_remainder(text, "%Y-%m-%d %H:%M:%S").map(|it| it.0);
            time.or(NaiveDate::parse_and_remainder(text, "%Y-%m-%d").map(|it| midnight(it.0)))
                .ok()?
                .and_utc()
                .timestamp()
        }
        // With arithmetic around the function, the bound could be in any unit.
        _ if expression.contains(['+', '-', '*', '/', '%', ' ']) => return None,
        (_, "unix_timestamp" | "floor") if expression.contains("unix_timestamp") => {
            bound.parse().ok()?
        }
        (_, "to_days") => (bound.parse::<i64>().ok()? - DAYS_TO_1970).checked_mul(86_400)?,
        (_, "to_seconds") => bound.parse::<i64>().ok()? - DAYS_TO_1970 * 86_400,
        (_, "year") => {
            midnight(NaiveDate::from_yo_opt(bound.parse().ok()?, 1)?).and_utc().timestamp()
        }
        _ => return None,
    };
    seconds.checked_mul(1_000_000)
}
