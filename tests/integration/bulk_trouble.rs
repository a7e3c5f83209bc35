//! However many rows fail, and however they do, healthy rows go on, or the outbox says that they wait.

use itertools::Itertools;
use testkit::broker::{Broker, body};
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, await_that, on_databases};

on_databases!(
    a_full_queue_behind_many_routing_keys_gets_only_probes_and_then_all_its_rows,
    retries_that_fail_do_not_hide_a_row_that_waits,
);
testkit::on_databases!(
    more_retries_than_a_list_holds_starve_no_new_or_scheduled_row: postgres = Postgres, mysql = Mysql
);

const FULL: [(&str, &str); 2] = [("x-max-length", "0"), ("x-overflow", "reject-publish")];

async fn more_retries_than_a_list_holds_starve_no_new_or_scheduled_row(flavor: Flavor) {
    const ROWS: usize = 26_000;
    let mut rig = Rig::new(flavor).await;
    // Half are returned and half refused, and each is due again at once.
    let exchange = "CASE WHEN n % 2 = 0 THEN '{t}' ELSE 'missing' END";
    rig.generate(ROWS, "exchange, routing_key", &format!("{exchange}, concat('user.', n)")).await;
    let relay = rig.set("retry.initial", "1ms").set("retry.max", "1ms").start().await;
    rig.await_count("attempts = 0", 0).await;
    let soon = flavor.in_seconds(1);
    rig.sql(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, content, deliver_at) VALUES ('{{t}}', 'ok', '1', NULL), ('{{t}}', 'ok', '2', {soon})"
    ))
    .await;
    rig.broker.await_depth(&rig.name, 2).await;
    // The retries have their share too, and all of them get a turn.
    rig.await_count("attempts = 1", 0).await;
    assert!(!relay.stop().await.contains("is stalled"));
}

async fn a_full_queue_behind_many_routing_keys_gets_only_probes_and_then_all_its_rows(
    flavor: Flavor,
) {
    const ROWS: usize = 3000;
    let rig = Rig::new(flavor).await;
    let full = rig.fill("{t}.full");
    let sibling = rig.fill("{t}.sibling");
    for (queue, arguments) in [(&full, &FULL[..]), (&sibling, &[])] {
        rig.broker.declare_queue(queue, arguments).await;
        rig.broker.bind(queue, &rig.name, "user.*").await;
    }
    rig.insert((0..ROWS).map(|n| Row::new(n).to(&format!("user.{n}")))).await;
    let relay = rig.start().await;
    rig.await_count("last_error LIKE 'nacked%'", ROWS).await;
    rig.insert([Row::new(0).to("ok.1")]).await;
    rig.broker.await_depth(&rig.name, 1).await;
    relay.await_metric_above("publishes_total:nacked", ROWS as f64 + 150.0).await;

    // A new leader finds the rows, and does not send them all again either.
    relay.stop().await;
    let relay = rig.start().await;
    relay.await_metric_above("publishes_total:nacked", 150.0).await;
    relay.stop().await;
    let copies = rig.broker.take_all(&sibling).await.iter().map(body).counts();
    let repeated = copies.values().filter(|copies| **copies > 1).count();
    assert!(copies.len() == ROWS && repeated < ROWS / 4, "{repeated} rows were sent again");

    let _relay = rig.start().await;
    rig.broker.delete_queue(&full).await;
    rig.await_count("ack = 1 AND return_message = 1 AND attempts = 0", ROWS + 1).await;
}

async fn retries_that_fail_do_not_hide_a_row_that_waits(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.insert((0..20).map(|n| Row::new(n).to("unbound"))).await;
    let relay = rig.set("retry.max", "100ms").set("relay.stall_timeout", "3s").start().await;
    relay.await_metric_above("oldest_pending_seconds", 5.0).await;
    assert!(!relay.process.log().contains("is stalled"));
    rig.sql("INSERT INTO {t} (exchange, routing_key, wake_at) VALUES ('{t}', 'ok', -1)").await;
    relay.await_metric("stalled", 1).await;
    assert!(relay.get("/readyz").await.1.contains("at stage read"));
    rig.succeed(&["replay", "21"]).await;
    rig.await_delivered(1).await;
    relay.await_metric("stalled", 0).await;
}

/// The relay logs in as `limited`, so that the test's own channels do not count.
async fn with_own_broker_user(broker: &Server, limits: &str) -> Rig {
    broker.rabbitmqctl(&["set_user_limits", "limited", limits]).await;
    let mut rig = Rig::on(Flavor::Sqlite, None, Some(broker.url()), &[]).await;
    rig.set("broker.url", broker.url().replace("guest:guest", "limited:limited"));
    rig.succeed(&["migrate"]).await;
    rig
}

#[tokio::test]
async fn a_broker_user_s_limits_are_worked_within_or_waited_out() {
    let _turn = turn().await;
    let broker = Server::rabbitmq("").await;
    broker.rabbitmqctl(&["add_user", "limited", "limited"]).await;
    broker.rabbitmqctl(&["set_permissions", "limited", ".*", ".*", ".*"]).await;

    for channels in [20, 1] {
        let rig =
            with_own_broker_user(&broker, &format!(r#"{{"max-channels": {channels}}}"#)).await;
        // Each retry of these needs a channel of its own.
        rig.insert((0..60).map(|n| Row::new(n).exchange(&format!("missing.{n}")))).await;
        let relay = rig.start().await;
        rig.await_count("attempts >= 4", 60).await;
        let connections = relay.process.log().matches("connected to the broker").count();
        rig.insert((0..2000).map(Row::new)).await;
        rig.await_count("ack = 1 AND attempts = 0", 2000).await;
        rig.await_count("attempts >= 8", 60).await;
        assert_eq!(rig.count("last_error NOT LIKE 'exchange refused%'").await, 0);
        let log = relay.stop().await;
        // One more may find the limit with the shared channel open too.
        assert!(log.matches("connected to the broker").count() <= connections + 1, "{log}");
    }

    let rig = with_own_broker_user(&broker, r#"{"max-channels": -1, "max-connections": 1}"#).await;
    let other_program = Broker::new(&broker.url().replace("guest:guest", "limited:limited"));
    let mut only_connection = None;
    await_that("the last relay's connection to be gone", async || {
        only_connection = other_program.try_channel().await.ok();
        only_connection.is_some()
    })
    .await;
    rig.insert([Row::new(1)]).await;
    let relay = rig.start().await;
    relay.await_log("raise that limit").await;
    broker.rabbitmqctl(&["clear_user_limits", "limited", "all"]).await;
    rig.await_delivered(1).await;
}
