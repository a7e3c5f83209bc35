//! What the broker does not take is tried again, and the table says why.

use itertools::Itertools;
use testkit::broker::body;
use testkit::{Flavor, Rig, Row, on_databases, quick_or_full};

on_databases!(
    exactly_the_unroutable_rows_are_returned_and_go_once_bound,
    a_nack_leaves_the_row_unsent_until_there_is_room,
    a_row_dies_after_its_last_attempt_and_lives_again_when_edited,
    a_returned_row_waits_out_its_backoff,
);

async fn exactly_the_unroutable_rows_are_returned_and_go_once_bound(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let rows = quick_or_full(10_000, 50_000);
    rig.set("retry.initial", "2s").set("retry.max", "4s");
    rig.insert((0..rows).map(|n| Row::new(n).to(if n % 10 == 0 { "unbound" } else { "ok" }))).await;
    let relay = rig.start().await;
    rig.await_count("ack = 0", 0).await;
    assert_eq!(rig.count("return_message = 0").await, rows / 10);
    assert_eq!(rig.count("return_message = 0 AND routing_key = 'unbound' AND attempts > 0 AND last_error LIKE '%NO_ROUTE%'").await, rows / 10);
    assert!(rig.numbers().await.into_iter().sorted().eq((0..rows).filter(|n| n % 10 != 0)));

    rig.broker.bind(&rig.name, &rig.name, "unbound").await;
    rig.await_delivered(rows).await;
    assert!(rig.numbers().await.into_iter().sorted().eq((0..rows).step_by(10)));
    let log = relay.stop().await;
    assert!(log.lines().count() < 20, "{log}");
}

async fn a_nack_leaves_the_row_unsent_until_there_is_room(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("retry.max_attempts", 1);
    let small = rig.fill("{t}.small");
    rig.broker
        .declare_queue(&small, &[("x-max-length", "5"), ("x-overflow", "reject-publish")])
        .await;
    rig.insert((0..20).map(|n| Row::new(n).exchange("").to(&small))).await;
    let relay = rig.start().await;
    rig.await_delivered(5).await;
    rig.await_count("ack = 0 AND last_error LIKE 'nacked%'", 15).await;
    relay.await_metric("resend_backlog_rows", 15).await;
    relay.await_metric_above("publishes_total:nacked", 16.0).await;

    let mut arrived = Vec::new();
    rig.broker
        .consume(&small, 20, |message| arrived.push(body(&message).parse::<u32>().unwrap()))
        .await;
    assert!(arrived.into_iter().sorted().eq(0..20));
    rig.await_count("ack = 1 AND attempts = 0 AND dead_at IS NULL AND last_error IS NULL", 20)
        .await;
}

async fn a_row_dies_after_its_last_attempt_and_lives_again_when_edited(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("retry.max_attempts", 3).set("relay.sweep_interval", "100ms");
    rig.insert([Row::new("late").to("unbound")]).await;
    let relay = rig.start().await;
    rig.await_count("dead_at IS NOT NULL AND attempts = 3 AND ack = 1 AND return_message = 0", 1)
        .await;
    relay.await_metric("dead_total:max_attempts", 1).await;
    assert_eq!(relay.metric("publishes_total:returned").await, Some(3.0));

    rig.sql("UPDATE {t} SET dead_at = NULL, routing_key = 'ok'").await;
    rig.await_delivered(1).await;
    assert_eq!(rig.bodies().await, ["late"]);
}

async fn a_returned_row_waits_out_its_backoff(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("retry.initial", "1h").set("retry.max", "10h");
    rig.sql("INSERT INTO {t} (exchange, routing_key, attempts) VALUES ('{t}', 'unbound', 0), ('{t}', 'unbound', 2)").await;
    rig.drain().await;
    rig.drain().await;
    for (attempts, longest) in [(1, 3600), (3, 4 * 3600)] {
        let earliest = flavor.in_seconds(longest * 3 / 4 - 300);
        let latest = flavor.in_seconds(longest);
        assert_eq!(
            rig.count(&format!(
                "attempts = {attempts} AND next_attempt_at BETWEEN {earliest} AND {latest}"
            ))
            .await,
            1
        );
    }
}
