//! Asks a server what part it plays in replication.

use std::collections::HashMap;
use std::time::Duration;

use super::connection::Connection;
use super::one;
use crate::config::{DatabaseSettings, Dialect};
use crate::domain::primary::{Role, ServerReport, Timeline};
use crate::store::sql::{Form, Sql, Table};
use crate::store::{ErrorKind, Result};

/// A table that logical replication fills takes writes too, and is a replica all the same.
const POSTGRES_ROLE: &str = "SELECT current_setting('transaction_read_only') = 'on' AS is_read_only, \
    pg_postmaster_start_time()::text AS identity, \
    EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = to_regclass('{table}')) \
    AND EXISTS (SELECT FROM pg_subscription JOIN pg_database d ON d.oid = subdbid \
    WHERE subenabled AND datname = current_database()) AS is_replica";

/// A primary's control file names a new timeline only after a checkpoint, but its log does so at once.
const POSTGRES_TIMELINE: &str = "CASE WHEN pg_is_in_recovery() \
    THEN GREATEST((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline) \
    ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END";

/// A replica whose source names its logs as it does has long passed this position. Any other server
/// answers NULL.
const MYSQL_IS_APPLYING: Form = Form(
    "SELECT ?_POS_WAIT(CONCAT(SUBSTRING_INDEX(COALESCE(@@log_bin_basename, 'binlog'), '/', -1), '.000001'), 4, 0.001) IS NOT NULL",
);

pub struct Examination<'a> {
    pub connection: &'a mut Connection,
    pub settings: &'a DatabaseSettings,
    pub deadline: Duration,
}

impl Examination<'_> {
    /// With `finds_cluster`, the nodes of a Galera cluster get one identity. That question is slow.
    pub async fn report(mut self, finds_cluster: bool) -> Result<ServerReport> {
        let mut report = match self.settings.url.dialect() {
            Dialect::Postgres => self.postgres().await?,
            _ => self.mysql().await?,
        };
        if finds_cluster && self.settings.url.dialect() == Dialect::Mysql {
            let status = self.mysql_status().await?;
            if status.get("wsrep_connected").is_some_and(|it| it == "ON") {
                let value = |name| status.get(name).map_or("", String::as_str);
                // The two halves of a split cluster share the first of these, but not the second.
                report.identity =
                    ["wsrep_cluster_state_uuid", "wsrep_cluster_conf_id"].map(value).join(" ");
                report.role = match report.role {
                    _ if value("wsrep_ready") != "ON" => Role::ReadOnly,
                    // Every node of the cluster has what this one is given.
                    Role::Unproven => Role::Primary,
                    role => role,
                };
            }
        }
        Ok(report)
    }

    fn allows_replica(&self) -> bool {
        self.settings.url.servers().is_some_and(|servers| servers.allows_replica)
    }

    async fn postgres(&mut self) -> Result<ServerReport> {
        let table = Table::new(Dialect::Postgres, &self.settings.table);
        let columns = columns! { is_read_only: bool, identity: String, is_replica: bool };
        let question = columns.within(|_| table.fill(POSTGRES_ROLE));
        let server = one(self.connection.run(question, self.deadline).await?)?;
        let role = match () {
            () if server.is_read_only => Role::ReadOnly,
            () if server.is_replica && !self.allows_replica() => Role::Replica,
            () => Role::Primary,
        };
        let mut timeline = None;
        if !self.connection.hides_timeline {
            let columns =
                columns!(Timeline { system = "system_identifier", number = POSTGRES_TIMELINE });
            let answer = self.connection.run(columns.from("pg_control_system()"), self.deadline);
            timeline = unless_refused(answer.await)?.and_then(|mut rows| rows.pop());
            // Some hosted servers refuse, and would log an error each time.
            self.connection.hides_timeline = timeline.is_none();
        }
        Ok(ServerReport { role, identity: server.identity, timeline })
    }

    async fn mysql(&mut self) -> Result<ServerReport> {
        let columns = columns! {
            is_writable: bool = "CONCAT(@@global.read_only) IN ('0', 'OFF') AND NOT @@innodb_read_only",
            identity: String = "CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir)",
            version: String = "@@version",
        };
        let question = columns.within(|it| Form("SELECT ?").of(it));
        let server = one(self.connection.run(question, self.deadline).await?)?;
        let is_replica = match self.allows_replica() {
            true => Some(false),
            false => self.is_mysql_replica(&server.version).await?,
        };
        let role = match is_replica {
            // Without the grant, only a change of `read_only` can show its promotion.
            None if !server.is_writable => Role::ReadOnly,
            None if self.shows_signs_of_replication(&server.version).await? => Role::Replica,
            None => Role::Unproven,
            Some(true) => Role::Replica,
            Some(false) if server.is_writable => Role::Primary,
            Some(false) => Role::ReadOnly,
        };
        Ok(ServerReport { role, identity: server.identity, timeline: None })
    }

    /// Whether it has a source, even one that it has stopped copying. `None` without the grant.
    async fn is_mysql_replica(&mut self, version: &str) -> Result<Option<bool>> {
        let question = match version {
            _ if version.contains("MariaDB") => "SHOW ALL SLAVES STATUS",
            _ if has_old_words(version) => "SHOW SLAVE STATUS",
            _ => "SHOW REPLICA STATUS",
        };
        let sources = self.connection.run::<()>(Sql::of(question).into(), self.deadline).await;
        Ok(unless_refused(sources)?.map(|sources| !sources.is_empty()))
    }

    /// What any user may see. It can show that a server is a replica, but not that it is none.
    async fn shows_signs_of_replication(&mut self, version: &str) -> Result<bool> {
        if version.contains("MariaDB") {
            return Ok(self
                .mysql_status()
                .await?
                .get("Slaves_running")
                .is_some_and(|it| it != "0"));
        }
        let question =
            MYSQL_IS_APPLYING.of(if has_old_words(version) { "MASTER" } else { "SOURCE" });
        let answer = self.connection.run::<bool>(question.into(), self.deadline).await;
        Ok(unless_refused(answer)?.is_some_and(|rows| rows == [true]))
    }

    async fn mysql_status(&mut self) -> Result<HashMap<String, String>> {
        const QUESTION: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slaves_running', \
            'wsrep_connected', 'wsrep_ready', 'wsrep_cluster_state_uuid', 'wsrep_cluster_conf_id')";
        let pairs = super::Query::new(Sql::of(QUESTION), |row| {
            Ok((row.get("Variable_name")?, row.get("Value")?))
        });
        let pairs = unless_refused(self.connection.run(pairs, self.deadline).await)?;
        Ok(pairs.into_iter().flatten().collect())
    }
}

/// MySQL 8.0.26 has the words "source" and "replica" throughout, and 8.4 has dropped the old ones.
fn has_old_words(version: &str) -> bool {
    let numbers = version.split(['.', '-']).map_while(|it| it.parse::<u32>().ok());
    numbers.lt([8, 0, 26])
}

/// `None` if the server will not answer this question, or not to this user.
fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind != ErrorKind::TimedOut && error.is_refusal() => Ok(None),
        result => result.map(Some),
    }
}
