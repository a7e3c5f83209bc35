//! Due work that does not move shows everywhere, whatever the cause, and the relay tries to get out.

use serde_json::Value;
use testkit::flaws::Flaw;
use testkit::proxy::{Mode, Proxy};
use testkit::server::{Server, turn};
use testkit::{Flavor, Relay, Rig, Row, await_that, await_value, on_databases, on_servers};

on_databases!(
    a_row_that_the_reader_never_sees_is_a_stall,
    a_pause_and_recorded_trouble_are_no_stall,
    due_rows_with_no_broker_or_no_leader_are_a_stall,
);
on_servers!(
    a_lost_grant_is_a_stall_at_its_stage,
    an_unreadable_table_is_a_stall_at_reading_though_a_wake_failed_first,
    a_leader_rebuilds_a_connection_that_hangs,
    a_leader_that_stays_stalled_hands_over,
);

async fn impatient(flavor: Flavor) -> Rig {
    let mut rig = Rig::new(flavor).await;
    rig.set("relay.stall_timeout", "3s");
    rig
}

async fn expect_stall(rig: &Rig, relay: &Relay, stage: &str, cause: &str) {
    let is_it = |text: &str| text.contains(stage) && text.contains(cause);
    let outboxes =
        async || serde_json::from_str::<Value>(&relay.get("/api/v1/outboxes").await.1).unwrap();
    await_value(&format!("the API to show a stall at {stage}"), None, async || {
        Some(outboxes().await["outboxes"][0]["stalled"].to_string()).filter(|other| !is_it(other))
    })
    .await;
    let (status, body) = relay.get("/readyz").await;
    assert!(status == 503 && is_it(&body), "{body}");
    assert_eq!((relay.metric("stalled").await, relay.get("/healthz").await.0), (Some(1.0), 200));
    await_that("doctor to show the stall", async || is_it(&rig.finding("stalled").await)).await;
}

async fn expect_recovery(rig: &Rig, relay: &Relay, rows: usize) {
    rig.await_delivered(rows).await;
    relay.await_metric("stalled", 0).await;
    relay.await_status("/readyz", 200).await;
    await_value("the status", Value::Null, async || rig.status().await["stalled"].take()).await;
}

async fn a_lost_grant_is_a_stall_at_its_stage(flavor: Flavor) {
    let mut rig = impatient(flavor).await;
    let relay = rig.use_own_user().await.start().await;
    relay.await_metric("leader", 1).await;
    for (rows, grant, stage) in [(1, "UPDATE", "write"), (2, "SELECT", "read")] {
        rig.sql(&format!("REVOKE {grant} ON {{t}} FROM {{t}}")).await;
        rig.insert([Row::new(rows)]).await;
        expect_stall(&rig, &relay, stage, "denied").await;
        if grant == "UPDATE" {
            assert_eq!(rig.status().await["stalled"]["stage"], stage);
            assert!(rig.succeed(&["status"]).await.contains("at stage write"));
        } else {
            rig.fail(&["status"], 1, "at stage read, and cannot be counted").await;
        }
        rig.sql(&format!("GRANT {grant} ON {{t}} TO {{t}}")).await;
        expect_recovery(&rig, &relay, rows).await;
    }
    assert_eq!(rig.numbers().await, [1, 2]);
}

async fn an_unreadable_table_is_a_stall_at_reading_though_a_wake_failed_first(flavor: Flavor) {
    let mut rig = impatient(flavor).await;
    let relay = rig.use_own_user().await.start().await;
    relay.await_metric("leader", 1).await;
    // With no grant left, MySQL would hide the table.
    rig.sql("GRANT INSERT ON {t} TO {t}; REVOKE UPDATE ON {t} FROM {t}").await;
    rig.sql(
        "INSERT INTO {t} (exchange, routing_key, content, wake_at) VALUES ('{t}', 'ok', '1', 1)",
    )
    .await;
    expect_stall(&rig, &relay, "wake", "denied").await;
    rig.sql("REVOKE SELECT ON {t} FROM {t}").await;
    expect_stall(&rig, &relay, "read", "denied").await;
    rig.sql("GRANT SELECT, UPDATE ON {t} TO {t}").await;
    expect_recovery(&rig, &relay, 1).await;
}

async fn a_row_that_the_reader_never_sees_is_a_stall(flavor: Flavor) {
    let rig = impatient(flavor).await;
    rig.sql("INSERT INTO {t} (exchange, routing_key, wake_at) VALUES ('{t}', 'ok', -1)").await;
    let relay = rig.start().await;
    expect_stall(&rig, &relay, "read", "wake_at").await;
    rig.succeed(&["replay", "1"]).await;
    expect_recovery(&rig, &relay, 1).await;
}

async fn a_pause_and_recorded_trouble_are_no_stall(flavor: Flavor) {
    let mut rig = impatient(flavor).await;
    let full = rig.fill("{t}.full");
    rig.broker
        .declare_queue(&full, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(&full, &rig.name, "full").await;
    let rows = [
        Row::new(1).key("dead"),
        Row::new(2).key("later"),
        Row::new(3).to("unbound").key("returned"),
        Row::new(4).to("full").key("full"),
    ];
    rig.insert(rows.clone().into_iter().chain(rows)).await;
    rig.sql(&format!("UPDATE {{t}} SET headers = '[1]' WHERE id = 1; UPDATE {{t}} SET deliver_at = {} WHERE id = 2", flavor.in_seconds(3600))).await;
    let relay = rig.set("retry.initial", "1h").set("retry.max", "1h").start().await;
    let outlast = async |seconds| relay.await_metric_above("oldest_pending_seconds", seconds).await;
    outlast(8.0).await;
    rig.succeed(&["pause"]).await;
    rig.insert([Row::new(5)]).await;
    outlast(relay.metric("oldest_pending_seconds").await.unwrap() + 8.0).await;
    assert_eq!(rig.status().await["stalled"], Value::Null);
    rig.succeed(&["resume"]).await;
    rig.await_delivered(1).await;
    let log = relay.stop().await;
    assert!(!log.contains("is stalled"), "{log}");
}

async fn due_rows_with_no_broker_or_no_leader_are_a_stall(flavor: Flavor) {
    let mut rig = impatient(flavor).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    proxy.set(Mode::Refuse);
    rig.insert([Row::new(1)]).await;
    await_value("the stage", "lease".into(), async || {
        rig.status().await["stalled"]["stage"].take()
    })
    .await;
    let relay = rig.set("broker.url", &proxy.url).start().await;
    expect_stall(&rig, &relay, "publish", "check that RabbitMQ is up").await;
    proxy.set(Mode::Pass);
    expect_recovery(&rig, &relay, 1).await;
}

#[tokio::test]
async fn a_lease_that_cannot_be_taken_is_a_stall() {
    let rig = impatient(Flavor::Sqlite).await;
    rig.sql("CREATE TRIGGER ignored BEFORE UPDATE ON {t}_lease BEGIN SELECT RAISE(IGNORE); END")
        .await;
    let relay = rig.start().await;
    relay.await_metric("stalled", 1).await;
    assert!(
        relay.get("/readyz").await.1.contains("_lease, an UPDATE succeeds and changes nothing")
    );
    rig.sql("DROP TRIGGER ignored").await;
    rig.insert([Row::new(1)]).await;
    expect_recovery(&rig, &relay, 1).await;
}

/// Parking and waking the key's other rows goes on all the while, and is no progress.
#[tokio::test]
async fn a_broker_that_opens_no_channel_is_a_stall() {
    let _turn = turn().await;
    let broker = Server::rabbitmq("").await;
    let mut rig = Rig::on(Flavor::Sqlite, None, Some(broker.url()), &[]).await;
    rig.set("relay.stall_timeout", "3s")
        .set("relay.sweep_interval", "200ms")
        .succeed(&["migrate"])
        .await;
    broker.rabbitmqctl(&["set_user_limits", "guest", r#"{"max-channels": 0}"#]).await;
    rig.insert((0..500).map(|n| Row::new(n).key("k"))).await;
    let relay = rig.start().await;
    expect_stall(&rig, &relay, "publish", "broker").await;
    broker.rabbitmqctl(&["clear_user_limits", "guest", "all"]).await;
    expect_recovery(&rig, &relay, 500).await;
    assert!(rig.numbers_as_arrived().await.into_iter().eq(0..500));
    assert!(relay.stop().await.contains("number of channels"));
}

/// No timeout would end these waits.
async fn a_leader_rebuilds_a_connection_that_hangs(flavor: Flavor) {
    let mut rig = impatient(flavor).await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    rig.set("database.url", &database.url)
        .set("database.timeout", "1h")
        .set("relay.confirm_timeout", "1h");
    rig.set("relay.sweep_interval", "200ms");
    let relay = rig.set("broker.url", format!("{}?heartbeat=600", broker.url)).start().await;
    rig.insert([Row::new(0), Row::new(1)]).await;
    rig.await_delivered(2).await;
    for (rows, proxy) in [(12, &broker), (22, &database)] {
        proxy.set(Mode::BlackHole);
        proxy.set(Mode::Pass);
        // The sweep keeps waking those behind the first, and parking them again is no progress.
        rig.insert((rows - 10..rows).map(|n| Row::new(n).key("k"))).await;
        expect_recovery(&rig, &relay, rows).await;
    }
    let log = relay.stop().await;
    assert!(
        log.contains("at stage confirm") && log.contains("rebuilding the connections"),
        "{log}"
    );
}

async fn a_leader_that_stays_stalled_hands_over(flavor: Flavor) {
    let mut rig = impatient(flavor).await;
    let first = rig.use_own_user().await.set("relay.shutdown_timeout", "1s").start().await;
    first.await_metric("leader", 1).await;
    let url = rig.database_url.clone();
    let second = rig.set("database.url", url).start().await;
    rig.sql("REVOKE UPDATE ON {t} FROM {t}").await;
    rig.insert([Row::new(1)]).await;
    second.await_metric("leader", 1).await;
    expect_recovery(&rig, &second, 1).await;
    first.await_log("rebuilding the connections").await;
    first.await_metric("stalled", 0).await;
    assert_eq!(rig.numbers().await, [1, 1]);
}

#[tokio::test]
async fn the_lease_does_not_go_back_and_forth_between_stalled_instances() {
    let rig = impatient(Flavor::Sqlite).await;
    rig.install_flaws().await;
    let _relays = [rig.start().await, rig.start().await];
    rig.insert([Row::new(1).flawed(Flaw::RejectsAnyUpdate)]).await;
    await_that("the stall to go on", async || {
        rig.status().await["stalled"]["seconds"].as_u64() > Some(20)
    })
    .await;
    assert_eq!(rig.column("SELECT epoch FROM {t}_lease").await, ["2"]);
    assert_eq!(rig.numbers().await, [1, 1]);
}

testkit::on_databases!(columns_that_vanish_are_a_stall_that_names_them);

async fn columns_that_vanish_are_a_stall_that_names_them(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let relay = rig.set("relay.stall_timeout", "1s").start().await;
    relay.await_metric("leader", 1).await;
    rig.sql("ALTER TABLE {t} DROP COLUMN dead_at").await;
    let says_so =
        |text: String| ["stalled", "dead_at", "migration tool"].iter().all(|it| text.contains(it));
    await_that("the stall", async || says_so(relay.get("/readyz").await.1)).await;
    rig.sql(flavor.pick(
        "DROP INDEX {t}_parked",
        "DROP INDEX {t}_parked ON {t}",
        "DROP INDEX {t}_parked",
    ))
    .await;
    assert_eq!(rig.finding("indexes").await, rig.fill("index {t}_parked is missing"));
    rig.succeed(&["migrate"]).await;
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
    relay.await_metric("stalled", 0).await;
}
