//! Timers that fall due all at once, and timers that only wait.

use testkit::Flavor;

use crate::drain::{BODY_BYTES, Backlog, Keying, body_expression, tidy, time_arrivals};
use crate::latency;
use crate::report::Report;

const BURST: usize = 50_000;
/// Enough for the relay to park them, and for the server to tidy up.
const LEAD_SECONDS: i64 = 15;

pub async fn bursts(flavor: Flavor, report: &mut Report) {
    let drain = Backlog::new(flavor).await.drain(2 * BURST, Keying::None).await;
    report.add("A burst of 50,000 timers / drain", burst(flavor, "NULL").await / drain.rate);
    report.add("The same with 1,000 keys / drain", burst(flavor, "n % 1000").await / drain.rate);
}

async fn burst(flavor: Flavor, key: &str) -> f64 {
    let rig = Backlog::new(flavor).await.rig;
    let values = format!(
        "'{{t}}', 'ok', {}, {key}, {}",
        body_expression(BODY_BYTES),
        flavor.in_seconds(LEAD_SECONDS)
    );
    rig.generate(BURST, "exchange, routing_key, content, ordering_key, deliver_at", &values).await;
    let relay = rig.start().await;
    rig.await_count("wake_at > 0", BURST).await;
    tidy(&rig).await;
    assert_eq!(
        rig.count("fired_at IS NOT NULL").await,
        0,
        "the timers fell due before they were ready"
    );
    let is_done = async || {
        relay.metric("publishes_total:delivered").await >= Some(BURST as f64)
            && relay.metric("in_flight").await == Some(0.0)
    };
    let rate = time_arrivals(&rig, BURST, is_done).await;
    relay.stop().await;
    rate
}

pub async fn with_a_million_waiting(flavor: Flavor) -> Backlog {
    let backlog = Backlog::new(flavor).await;
    let values = format!("{}, {}", body_expression(BODY_BYTES), flavor.in_seconds(86_400));
    backlog.rig.generate(20 * BURST, "content, deliver_at", &values).await;
    let relay = backlog.rig.start().await;
    for parked in (1..=20).map(|step| step * BURST) {
        let is_parked = format!(
            "SELECT id FROM {{t}} WHERE id >= {parked} AND wake_at > 0 ORDER BY id LIMIT 1"
        );
        testkit::await_that("the parking", async || !backlog.rig.sql(&is_parked).await.is_empty())
            .await;
    }
    backlog.rig.await_count("wake_at = 0", 0).await;
    relay.stop().await;
    tidy(&backlog.rig).await;
    backlog
}

pub async fn latency_beside(waiting: &Backlog, report: &mut Report) {
    let plain = latency::through_relay(&Backlog::new(waiting.rig.flavor).await.rig).await;
    let beside = latency::through_relay(&waiting.rig).await;
    report.add("p50 beside 1,000,000 future timers / p50", beside.p50 / plain.p50);
    report.add("p99 beside 1,000,000 future timers / p99", beside.p99 / plain.p99);
}
