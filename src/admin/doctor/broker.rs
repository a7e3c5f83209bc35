//! The broker, and what should exist in it.

use itertools::Itertools;

use super::{Findings, Severity};
use crate::broker::{BrokerError, BrokerErrorKind, Client, Declared, NOT_FOUND, Standing};
use crate::config::{BrokerSettings, InboxSettings, OutboxSettings};
use crate::domain::message::attributes::check_name;
use crate::domain::topology::{Declaration, Object, Topology, dead_letter_queue};

pub async fn examine(settings: &BrokerSettings, topology: &Topology) -> Findings {
    let mut findings = Findings::about(format!("broker {}", settings.place()));
    let Some(mut client) = findings.require("broker", Client::connect(settings).await) else {
        return findings;
    };
    let verdicts = findings.require("broker", client.check(topology).await).unwrap_or_default();
    for Declared { object, result, cause } in verdicts.into_iter().filter(Declared::is_problem) {
        let remedy = match result {
            Standing::Missing => "run `outbox-relay topology apply`",
            Standing::Conflict => "make the settings match it, or set declare = false on a queue",
            _ => "grant this user configure permission on it",
        };
        findings.problem("topology", format!("{object}: {}", cause.unwrap_or_default()), remedy);
    }
    // Last, since a blocked connection answers nothing more.
    if findings.require("broker", client.is_blocked().await) == Some(true) {
        let remedy = "free memory or disk on the broker; `rabbitmq-diagnostics alarms` says which";
        findings.problem(
            "blocked",
            "the broker has blocked all publishers because of an alarm",
            remedy,
        );
    }
    client.close().await;
    findings
}

/// Those that rows or routes name. An unreachable broker is reported by `examine`.
pub async fn look_for_exchanges(
    outbox: &OutboxSettings,
    of_rows: Vec<String>,
    findings: &mut Findings,
) {
    let names = of_rows.iter().chain(outbox.routes.iter().map(|route| &route.exchange)).unique();
    // A long name that is not ASCII would make the broker's refusal unreadable.
    let can_ask = |name: &&String| {
        !name.is_empty() && check_name("", name).is_ok() && (name.is_ascii() || name.len() < 128)
    };
    let wanted = names
        .filter(can_ask)
        .map(|name| Declaration::foreign(Object::any_exchange(name)))
        .collect_vec();
    let Ok(mut client) = Client::connect(&outbox.broker).await else { return };
    let verdicts = findings.require("broker", client.check(&wanted).await).unwrap_or_default();
    for verdict in verdicts.iter().filter(|verdict| verdict.result == Standing::Missing) {
        let remedy = "declare it, as with [[topology.exchanges]], or correct the rows with `replay --set-exchange`";
        findings.problem("missing_exchange", format!("{} does not exist", verdict.object), remedy);
    }
    client.close().await;
}

pub async fn look_for_queues(inbox: &InboxSettings, findings: &mut Findings) {
    let Ok(mut client) = Client::connect(&inbox.broker).await else { return };
    let dead_letters = dead_letter_queue(&inbox.queue);
    for (queue, severity) in [(&inbox.queue, Severity::Problem), (&dead_letters, Severity::Advice)]
    {
        match client.look_at(queue).await {
            Err(error) if error.kind == BrokerErrorKind::Refused(NOT_FOUND) => {
                findings.add(
                    severity,
                    "missing_queue",
                    format!("queue {queue:?} does not exist"),
                    "declare it, as with [[topology.queues]]",
                );
            }
            Ok(_) if *queue == inbox.queue => {
                let cause = "the relay cannot see the queue's policies; one with a delivery-limit overrules the queue's own, \
                    and each restart or outage then counts toward dropping or dead-lettering messages";
                let remedy = "check that `rabbitmqctl list_queues name effective_policy_definition` shows it no delivery-limit";
                findings.add(Severity::Advice, "delivery_limit", cause, remedy);
            }
            other => drop(findings.require("broker", other)),
        }
    }
    if let Err(error @ BrokerError { kind: BrokerErrorKind::Setup, .. }) =
        client.refuse_stream(&inbox.queue).await
    {
        findings.require::<(), _>("stream", Err(error));
    }
    client.close().await;
}
