//! The server, the table and the lease.

use itertools::Itertools;
use std::time::{Duration, UNIX_EPOCH};

use super::{Findings, Severity};
use crate::admin::reasons::lack_of_broker;
use crate::admin::status::stall;
use crate::config::{Dialect, OutboxSettings};
use crate::domain::stall::Stage;
use crate::store::{
    CONNECTIONS_NEEDED, Database, Inspector, Lease, Leases, ServerFacts, SourceTable, TotalBacklog,
};

/// `None` if the table cannot be read.
pub async fn examine(
    outbox: &OutboxSettings,
    database: &Database,
    long: Duration,
    findings: &mut Findings,
) -> Option<()> {
    let inspector = Inspector::new(database);
    let facts = findings.require("database", inspector.server_facts().await)?;
    let is_postgres = outbox.database.url.dialect() == Dialect::Postgres;
    findings.require("engine", inspector.check_storage().await);
    judge_server(&facts, findings);
    findings.require("schema", inspector.check_schema().await)?;
    let lease = findings.require("schema", Leases::new(database).read().await)?;
    // Logging statements fails every write, and is reported already.
    if !facts.logs_statements {
        findings.require("grants", inspector.check_access(outbox.deletes_rows()).await);
    }
    for (cause, remedy) in
        findings.require("indexes", inspector.check_indexes().await).unwrap_or_default()
    {
        findings.problem("indexes", cause, remedy);
    }
    for source in &outbox.sources {
        let table = SourceTable::new(database, source);
        let Some(advice) = findings.require("source", table.check().await) else { continue };
        for (cause, remedy) in advice {
            findings.add(Severity::Advice, "source", cause, remedy);
        }
        // A row whose key cannot be computed fails this, and the leader reports that row.
        if let Ok(Some(hold)) = table.order_hold(&[]).await {
            findings.problem("source", hold.cause, hold.remedy);
        }
    }
    if let Some((cause, remedy)) =
        findings.require("id_order", inspector.check_id_order().await).flatten()
    {
        let cause =
            format!("{cause}, so keyed rows go in the order of inserted_at, which slows a backlog");
        findings.add(
            Severity::Advice,
            "id_order",
            cause,
            format!("while no keyed row waits: {remedy}"),
        );
    }
    judge_lease(&lease, findings);
    judge_progress(outbox, database, &lease, findings).await;
    judge_access(&inspector, findings).await;
    match inspector.oldest_transaction().await {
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

fn judge_server(facts: &ServerFacts, findings: &mut Findings) {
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
                "sql_mode is not strict, so a longer value is silently truncated, and a row that fills one is dead",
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
        let cause = format!("the leader, {}, {}", lease.term.holder, lack_of_broker(&lease.report));
        findings.problem(
            "leader",
            cause,
            "read that instance's log, or start one that can reach it",
        );
    }
}

async fn judge_progress(
    outbox: &OutboxSettings,
    database: &Database,
    lease: &Lease,
    findings: &mut Findings,
) {
    // Whatever keeps it from counting is found by the checks that follow.
    let backlog = if lease.is_live {
        None
    } else {
        TotalBacklog::new(database, &outbox.sources).count().await.ok()
    };
    if let Some(stall) = stall(outbox, lease, backlog.as_ref()) {
        let remedy = match stall.stage {
            Stage::Lease => "start `outbox-relay run`, or read its log if it is running",
            Stage::Source | Stage::Read | Stage::Wake | Stage::Write | Stage::Store => {
                "mend that in the database; delivery then goes on by itself"
            }
            Stage::Publish | Stage::Confirm | Stage::Consume => {
                "mend that at the broker or on the way to it; delivery then goes on by itself"
            }
        };
        findings.problem("stalled", format!("the outbox is {stall}"), remedy);
    }
    if let Some((from, until)) = lease.report.trouble.topology_gap.filter(|_| lease.is_live) {
        let time =
            |seconds| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
        let [from, until] = [from, until].map(time);
        let cause = format!(
            "a queue or exchange of the topology was deleted between {from} and {until}, and messages of that time may count as delivered without it"
        );
        let remedy = "the leader's log names it; unless it is a route's receiver, send it what it held and what it missed \
             with `replay --to-queue QUEUE --delivered-after TIME`";
        findings.add(Severity::Advice, "topology_gap", cause, remedy);
    }
    if let Some(rows) = lease.report.trouble.unwritable.as_ref().filter(|_| lease.is_live) {
        let remedy = match rows.ids.is_empty() {
            true => {
                "correct or delete those rows, or the source's settings; the relay then takes them by itself"
            }
            false => {
                "end the lock, or mend the constraint, trigger or policy; until then each new leader sends them again"
            }
        };
        findings.problem("unwritable_rows", rows, remedy);
    }
}

async fn judge_access(inspector: &Inspector, findings: &mut Findings) {
    findings.require("column_types", inspector.check_column_types().await);
    let security =
        findings.require("row_security", inspector.check_visible().await).unwrap_or_default();
    let remedy = "add a row-level security policy that lets this user select and update all rows";
    if security.forbids_updates {
        findings.problem("row_security", "row security lets this user change no row", remedy);
    } else if security.may_hide_some {
        let cause =
            "row security applies to this user, and a row that its policies hide is never sent";
        findings.add(Severity::Advice, "row_security", cause, remedy);
    }
    if let Some(Some(limit @ ..CONNECTIONS_NEEDED)) =
        findings.require("database", inspector.connection_limit().await)
    {
        let cause = format!(
            "delivery needs {CONNECTIONS_NEEDED} connections, and this user may have {limit}"
        );
        findings.problem(
            "connections",
            cause,
            "raise the limit, with 1 more for each standby and command",
        );
    }
}
