//! The processor time that a database server spends on a message, against the least that any relay would need.

use std::time::Duration;

use testkit::{Flavor, await_that};

use crate::drain::{BODY_BYTES, Backlog, Keying, body_expression, tidy};
use crate::report::Report;

/// The unit of the times in `/proc/ID/stat`.
const TICK: Duration = Duration::from_millis(10);
const ROWS_PER_STATEMENT: usize = 1000;

/// With that of its child processes, living or ended. `None` unless `scripts/bench` has started the server.
pub fn processor_time_of(flavor: Flavor) -> Option<Duration> {
    let server = std::env::var(format!("BENCH_{}_PID", flavor.name().to_uppercase())).ok()?;
    let children =
        std::fs::read_to_string(format!("/proc/{server}/task/{server}/children")).ok()?;
    let ticks_of = |process: &str| -> Option<u32> {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
        times.map(|ticks| ticks.parse::<u32>().ok()).sum()
    };
    Some(TICK * children.split_whitespace().chain([&*server]).filter_map(ticks_of).sum())
}

/// Waits for the work that the server does afterwards, such as InnoDB's purge, so that it counts.
pub async fn settled_time_of(flavor: Flavor) -> Option<Duration> {
    processor_time_of(flavor)?;
    await_that("the server to fall quiet", async || {
        let before = processor_time_of(flavor).unwrap_or_default();
        tokio::time::sleep(Duration::from_secs(1)).await;
        processor_time_of(flavor).unwrap_or_default().saturating_sub(before) <= 2 * TICK
    })
    .await;
    processor_time_of(flavor)
}

pub async fn against_bare_statements(
    flavor: Flavor,
    rows: usize,
    report: &mut Report,
) -> Option<()> {
    let backlog = Backlog::new(flavor).await;
    backlog.fill(rows, Keying::None).await;
    let before = settled_time_of(flavor).await?;
    let relay = backlog.rig.start().await;
    relay.await_metric("publishes_total:delivered", rows).await;
    relay.stop().await;
    let relayed = settled_time_of(flavor).await? - before;

    let rig = Backlog::new(flavor).await.rig;
    let values = format!("'{{t}}', 'ok', {}", body_expression(BODY_BYTES));
    rig.generate(rows, "exchange, routing_key, content", &values).await;
    tidy(&rig).await;
    let last_id: usize = rig.column("SELECT MAX(id) FROM {t}").await[0].parse().unwrap();
    let mut connection = rig.connect().await;
    let before = settled_time_of(flavor).await?;
    for first in (1..=last_id).step_by(ROWS_PER_STATEMENT) {
        let ids = format!("id BETWEEN {first} AND {}", first + ROWS_PER_STATEMENT - 1);
        let read = format!("SELECT id, exchange, routing_key, content FROM {{t}} WHERE {ids}");
        connection.run(&rig.fill(&read)).await;
        connection.run(&rig.fill(&format!("UPDATE {{t}} SET ack = 1 WHERE {ids}"))).await;
    }
    let bare = settled_time_of(flavor).await? - before;
    assert_eq!(rig.count("ack = 1").await, rows);

    report.add(
        "The database's processor time for a message, µs",
        relayed.as_secs_f64() * 1e6 / rows as f64,
    );
    report.add("The same / that of a bare read and update", relayed.div_duration_f64(bare));
    Some(())
}
