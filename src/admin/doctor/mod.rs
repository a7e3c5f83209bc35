//! Looks for reasons why delivery is or will be stuck. It changes nothing.

mod broker;
mod database;
mod inbox;
mod receipts;
mod rows;

use std::fmt::Display;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use super::audit::AUDIT_REMEDY;
use super::{Target, dead_letter_depth};
use crate::config::{InboxSettings, OutboxSettings, Settings};
use crate::error::Error;
use crate::store::{AuditLog, Database, STALE_PRIMARY_REMEDY};
use crate::telemetry::Collector;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Problem,
    Advice,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub subject: String,
    /// A fixed name, for scripts.
    pub check: &'static str,
    pub cause: String,
    pub remedy: String,
}

/// The findings about one outbox, inbox or broker.
struct Findings {
    subject: String,
    all: Vec<Finding>,
}

impl Findings {
    fn about(subject: String) -> Self {
        Self { subject, all: Vec::new() }
    }

    fn add(
        &mut self,
        severity: Severity,
        check: &'static str,
        cause: impl Display,
        remedy: impl Display,
    ) {
        let subject = self.subject.clone();
        let cause = cause.to_string();
        let remedy = remedy.to_string();
        self.all.push(Finding { severity, subject, check, cause, remedy });
    }

    fn problem(&mut self, check: &'static str, cause: impl Display, remedy: impl Display) {
        self.add(Severity::Problem, check, cause, remedy);
    }

    /// Notes an error, or passes on a value.
    fn require<T, Kind>(
        &mut self,
        check: &'static str,
        result: Result<T, Error<Kind>>,
    ) -> Option<T> {
        let note = |Error { cause, remedy, .. }| {
            self.problem(check, cause, remedy.as_deref().unwrap_or("see the server's log"))
        };
        result.map_err(note).ok()
    }

    /// Only advice, since no message waits for it.
    async fn check_audit(&mut self, log: AuditLog) {
        if let Err(error) = log.check_access().await {
            let cause =
                format!("actions are refused, since they cannot be recorded: {}", error.cause);
            self.add(Severity::Advice, "grants", cause, AUDIT_REMEDY);
        }
    }

    /// Call once the database has been used.
    fn look_for_stale_primaries(&mut self, database: &Database) {
        for host in database.stale_primaries() {
            let cause = format!(
                "{host} is an old primary that still takes writes; the relay does not use it"
            );
            self.problem("stale_primary", cause, STALE_PRIMARY_REMEDY);
        }
    }
}

/// Problems first. A transaction counts as long from `long_transaction`.
pub async fn examine(settings: &Settings, long_transaction: Duration) -> Vec<Finding> {
    let (tracing, outboxes, inboxes, brokers) = tokio::join!(
        examine_tracing(settings),
        join_all(settings.outboxes.iter().map(|outbox| examine_outbox(outbox, long_transaction))),
        join_all(settings.inboxes.iter().map(examine_inbox)),
        join_all(settings.brokers().into_iter().map(|it| broker::examine(it, &settings.topology))),
    );
    let mut doubts = Findings::about("settings".into());
    if let Some((cause, remedy)) = settings.doubt {
        doubts.add(Severity::Advice, "settings", cause, remedy);
    }
    let mut all: Vec<Finding> = [vec![doubts, tracing], brokers, outboxes, inboxes]
        .into_iter()
        .flatten()
        .flat_map(|it| it.all)
        .collect();
    all.sort_by_key(|finding| finding.severity);
    all
}

/// Only advice, since no message waits for the collector.
async fn examine_tracing(settings: &Settings) -> Findings {
    let mut findings = Findings::about("tracing".into());
    let trying = async {
        let Some(otlp) = settings.otlp.clone()? else { return Ok(()) };
        Collector::new(&otlp)?.send(Vec::new()).await
    };
    if let Err(cause) = trying.await {
        let remedy = "correct the OTEL_ variables or the collector; no span arrives until then";
        findings.add(Severity::Advice, "collector", cause, remedy);
    }
    findings
}

async fn examine_outbox(outbox: &OutboxSettings, long_transaction: Duration) -> Findings {
    let mut findings = Findings::about(format!("outbox {}", outbox.name));
    let store = Database::new(&outbox.database);
    if database::examine(outbox, &store, long_transaction, &mut findings).await.is_some() {
        findings.check_audit(AuditLog::of_outbox(&store)).await;
        let exchanges = rows::examine(&Target::Outbox(outbox.clone()), &store, &mut findings).await;
        let exchanges = findings.require("database", exchanges).unwrap_or_default();
        broker::look_for_exchanges(outbox, exchanges, &mut findings).await;
        receipts::examine(outbox, &store, &mut findings).await;
    }
    findings.look_for_stale_primaries(&store);
    store.close().await;
    findings
}

async fn examine_inbox(inbox: &InboxSettings) -> Findings {
    let mut findings = Findings::about(format!("inbox {}", inbox.queue));
    let store = Database::new(&inbox.database);
    let dead_letters = dead_letter_depth(inbox).await;
    let causes = inbox::examine(inbox, &store, dead_letters.clone(), &mut findings).await;
    if let Ok(depth @ 1..) = dead_letters {
        inbox::report_dead_letters(inbox, depth, &causes.unwrap_or_default(), &mut findings);
    }
    findings.look_for_stale_primaries(&store);
    store.close().await;
    broker::look_for_queues(inbox, &mut findings).await;
    findings
}
