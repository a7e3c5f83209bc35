//! The server, the table and the lease.

use std::time::Duration;

use itertools::Itertools;

use super::{Findings, Severity};
use crate::config::{Dialect, OutboxSettings};
use crate::store::{Lease, ServerFacts, Store};

/// `None` if the table cannot be read.
pub async fn examine(
    outbox: &OutboxSettings,
    store: &mut Store,
    long: Duration,
    findings: &mut Findings,
) -> Option<()> {
    let facts = findings.require("database", store.server_facts().await)?;
    let is_postgres = outbox.database.url.dialect() == Dialect::Postgres;
    judge_server(outbox, &facts, is_postgres, findings);
    let lease = findings.require("schema", store.lease().await)?;
    // Logging statements fails every write, and is reported already.
    if !facts.logs_statements {
        findings.require("grants", store.check_access(outbox.retention.is_some()).await);
    }
    judge_lease(&lease, findings);
    match store.oldest_transaction().await {
        Ok(Some((connection, age))) if age >= long => {
            let end = if is_postgres {
                format!("SELECT pg_terminate_backend({connection})")
            } else {
                format!("KILL {connection}")
            };
            let cause = format!(
                "a long transaction, open for {} on connection {connection}, keeps old row versions that slow the scan",
                humantime::format_duration(age)
            );
            findings.add(
                Severity::Advice,
                "long_transaction",
                cause,
                format!("let it commit, or end it with {end}"),
            );
        }
        Ok(_) => {}
        Err(error) => {
            let cause = format!("long transactions were not looked for: {error}");
            findings.add(
                Severity::Advice,
                "unchecked",
                cause,
                "run doctor as a user who may see other connections",
            );
        }
    }
    Some(())
}

fn judge_server(
    outbox: &OutboxSettings,
    facts: &ServerFacts,
    is_postgres: bool,
    findings: &mut Findings,
) {
    let table = &outbox.database.table;
    if let Some(storage) = &facts.unsafe_storage {
        let (harm, change) = match is_postgres {
            true => ("a crash empties it", "SET LOGGED"),
            false => {
                ("that engine is not transactional: rolled-back rows are sent", "ENGINE = InnoDB")
            }
        };
        findings.problem(
            "engine",
            format!("table {table} is {storage}, and {harm}"),
            format!("ALTER TABLE {table} {change}"),
        );
    }
    if facts.logs_statements {
        let cause = "binlog_format is STATEMENT, under which the relay's writes fail";
        findings.problem("binlog_format", cause, "set binlog_format to ROW or MIXED");
    }
    if !facts.narrow_columns.is_empty() {
        let columns = facts
            .narrow_columns
            .iter()
            .sorted()
            .map(|(name, width)| format!("{name} ({width})"))
            .join(", ");
        let (severity, harm) = match facts.truncates {
            true => (
                Severity::Problem,
                "sql_mode is not strict, so a longer value is silently truncated",
            ),
            false => (
                Severity::Advice,
                "a longer value fails the application's insert, or is truncated in a lax session",
            ),
        };
        let remedy = "widen names to varchar(255), and content to the largest text type";
        findings.add(
            severity,
            "narrow_columns",
            format!("narrow columns: {columns}; {harm}"),
            remedy,
        );
    }
}

fn judge_lease(lease: &Lease, findings: &mut Findings) {
    if lease.paused {
        findings.problem("paused", "publishing is paused", "run `outbox-relay resume`");
    }
    if !lease.is_live {
        findings.problem(
            "leader",
            "there is no live leader",
            "start `outbox-relay run`, or read its log if it is running",
        );
    } else if !lease.report.has_broker {
        let cause = format!("the leader, {}, cannot reach the broker", lease.term.holder);
        findings.problem(
            "leader",
            cause,
            "read that instance's log, or start one that can reach it",
        );
    }
}
