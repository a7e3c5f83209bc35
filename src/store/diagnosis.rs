//! What the server and its catalogue say about the conditions that an outbox works in.

use std::time::Duration;

use super::schema::{mysql_filter, postgres_oid};
use super::sql::{Sql, indicator};
use super::{Result, Store};
use crate::config::Dialect;

/// What a new table has room for: any name, and MySQL's `mediumtext`, about the default size limit.
const FULL_NAME_CHARS: i64 = 255;
const FULL_CONTENT_CHARS: i64 = 4_000_000;

#[derive(Default)]
pub struct ServerFacts {
    /// How the table is kept, if that ignores rollbacks or does not survive a crash.
    pub unsafe_storage: Option<String>,
    pub logs_statements: bool,
    /// Names and widths.
    pub narrow_columns: Vec<(String, i64)>,
    /// The server cuts a value that is too long, and reports no error.
    pub truncates: bool,
}

impl Store {
    /// Works on a table that is not migrated, too.
    pub async fn server_facts(&mut self) -> Result<ServerFacts> {
        let sql = Sql::new(self.session.settings.url.dialect(), &self.session.settings.table);
        let (oid, filter) = (postgres_oid(&sql.name), mysql_filter(&sql.name));
        let (storage, widths) = match sql.dialect {
            Dialect::Sqlite => return Ok(ServerFacts::default()),
            Dialect::Postgres => (
                format!(
                    "SELECT CASE WHEN relpersistence <> 'p' THEN 'UNLOGGED' END, 0, 0 FROM pg_class WHERE oid = {oid}"
                ),
                format!(
                    "SELECT attname, atttypmod - 4 FROM pg_attribute WHERE attrelid = {oid} AND atttypmod > 0 \
                     AND atttypid IN ('varchar'::regtype, 'bpchar'::regtype)"
                ),
            ),
            Dialect::Mysql => (
                format!(
                    "SELECT CASE WHEN transactions <> 'YES' THEN t.engine END, {}, {} FROM information_schema.tables t \
                     JOIN information_schema.engines e ON e.engine = t.engine WHERE {filter}",
                    indicator("@@log_bin AND @@binlog_format = 'STATEMENT'"),
                    indicator("@@global.sql_mode NOT LIKE '%STRICT%'"),
                ),
                format!(
                    "SELECT column_name, character_maximum_length FROM information_schema.columns WHERE {filter}"
                ),
            ),
        };
        let is_narrow = |(name, width): &(String, i64)| match name.as_str() {
            "content" => *width < FULL_CONTENT_CHARS,
            "exchange" | "queue" | "routing_key" | "ordering_key" | "message_id" => {
                *width < FULL_NAME_CHARS
            }
            _ => false,
        };
        let widths = self.session.query(&widths).await?;
        let widths = widths
            .iter()
            .filter_map(|row| Some((row.text(0).to_lowercase(), row.optional_int(1)?)));
        let narrow_columns = widths.filter(is_narrow).collect();
        let Some(row) = self.session.query(&storage).await?.pop() else {
            return Ok(ServerFacts::default());
        };
        Ok(ServerFacts {
            unsafe_storage: Some(row.text(0)).filter(|storage| !storage.is_empty()),
            logs_statements: row.flag(1),
            narrow_columns,
            truncates: row.flag(2),
        })
    }

    /// The connection with the oldest open transaction that this user may see, and its age.
    pub async fn oldest_transaction(&mut self) -> Result<Option<(i64, Duration)>> {
        let statement = match self.session.settings.url.dialect() {
            Dialect::Sqlite => return Ok(None),
            Dialect::Postgres => {
                "SELECT pid, date_part('epoch', now() - xact_start)::bigint FROM pg_stat_activity \
                 WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start IS NOT NULL \
                 AND COALESCE(backend_xmin, backend_xid) IS NOT NULL ORDER BY xact_start LIMIT 1"
            }
            // InnoDB gives this time in the zone of the server's system.
            Dialect::Mysql => {
                "SET time_zone = 'SYSTEM'; SELECT trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_started, NOW()) \
                 FROM information_schema.innodb_trx WHERE trx_mysql_thread_id > 0 ORDER BY trx_started LIMIT 1; SET time_zone = '+00:00'"
            }
        };
        let oldest = self.session.query(statement).await?.pop();
        Ok(oldest.map(|row| (row.int(0), Duration::from_secs(row.int(1).try_into().unwrap_or(0)))))
    }
}
