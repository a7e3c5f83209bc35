//! What receipts cost, against the same work without them.

use std::time::{Duration, Instant};

use testkit::{Flavor, Relay, Rig};

use crate::drain::{BODY_BYTES, bare_rig, body_expression, tidy};
use crate::report::Report;

const ROWS: usize = 50_000;
const NO_KEYS: &str = "NULL";
const THOUSAND_KEYS: &str = "concat('order-', n % 1000)";
const PATIENCE: Duration = Duration::from_secs(900);

pub async fn from_table_to_inbox(flavor: Flavor, report: &mut Report) {
    for (keys, name) in [
        (NO_KEYS, "Table to inbox with receipts / without"),
        (THOUSAND_KEYS, "The same with 1,000 keys"),
    ] {
        let without = rate_to_inbox(flavor, keys, false).await;
        report.add(name, rate_to_inbox(flavor, keys, true).await / without);
    }
}

/// Nobody consumes the queue, so every row stays awaited.
pub async fn with_a_million_awaited(flavor: Flavor, report: &mut Report) {
    let mut rig = bare_rig(flavor).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nreceivers = ['{t}']").succeed(&["migrate"]).await;
    let relay = rig.start().await;
    let mut peaks = Vec::new();
    let mut total = 0;
    for rows in [100_000, 900_000] {
        fill(&rig, rows, THOUSAND_KEYS).await;
        total += rows;
        reach(&relay, "awaiting_receipt_rows", total).await;
        peaks.push(relay.process.megabytes("VmHWM"));
    }
    assert_eq!(relay.metric("repairs_total").await, Some(0.0));
    report.add("Memory with 1,000,000 rows awaited / with 100,000", peaks[1] / peaks[0]);
}

/// Messages per second, from the first confirm until all are stored and any receipt is written.
async fn rate_to_inbox(flavor: Flavor, keys: &str, has_receipts: bool) -> f64 {
    let mut sender = bare_rig(flavor).await;
    let mut inbox = bare_rig(flavor).await;
    inbox.as_inbox(
        "",
        &format!("bindings = [{{ exchange = '{}', routing_key = '#' }}]", sender.name),
    );
    for rig in [&sender, &inbox] {
        rig.succeed(&["migrate"]).await;
    }
    inbox.succeed(&["topology", "apply"]).await;
    sender.broker.delete_queue(&sender.name).await;
    if has_receipts {
        sender.configure(&format!(
            "[[routes]]\nexchange = '{{t}}'\nreceivers = ['{}.in']",
            inbox.name
        ));
    }
    fill(&sender, ROWS, keys).await;
    let receiver = inbox.start().await;
    reach(&receiver, "inbox_subscribed", 1).await;
    let relay = sender.start().await;
    let started = reach(&relay, "publishes_total:delivered", 1).await;
    reach(&receiver, "inbox_messages_total:stored", ROWS).await;
    let ended = reach(&relay, "receipts_total:received", if has_receipts { ROWS } else { 0 }).await;
    relay.stop().await;
    assert_eq!((sender.count("ack = 0").await, inbox.count("id > 0").await), (0, ROWS));
    assert_eq!(sender.status().await["awaiting_receipt"], 0);
    ROWS as f64 / (ended - started).as_secs_f64()
}

async fn fill(rig: &Rig, rows: usize, keys: &str) {
    let values = format!("'{{t}}', 'ok', {}, {keys}", body_expression(BODY_BYTES));
    rig.generate(rows, "exchange, routing_key, content, ordering_key", &values).await;
    tidy(rig).await;
}

async fn reach(relay: &Relay, metric: &str, value: usize) -> Instant {
    let waiting = async {
        while relay.metric(metric).await < Some(value as f64) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect(metric);
    Instant::now()
}
