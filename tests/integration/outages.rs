//! The process outlives outages, tells the truth during them, and never mixes up rows after them.

use itertools::Itertools;
use testkit::broker::message_id;
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Rig, Row, await_that, await_value, on_databases, on_servers};

on_servers!(
    the_relay_starts_during_an_outage_of_both_servers,
    sigterm_ends_a_relay_that_hears_nothing
);
on_databases!(
    reissued_ids_are_not_taken_for_the_rows_in_flight,
    a_missing_confirm_costs_no_attempt
);

async fn the_relay_starts_during_an_outage_of_both_servers(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    database.set(Mode::Refuse);
    broker.set(Mode::Refuse);
    rig.set("database.url", &database.url)
        .set("broker.url", &broker.url)
        .set("retry.max_attempts", 1);
    let relay = rig.spawn(rig.command(&["run", "--migrate"])).await;
    relay.await_log("cannot use the database").await;
    relay.await_log("cannot reach the broker").await;
    assert_eq!(relay.get("/healthz").await.0, 200);
    assert_eq!(
        relay.get("/readyz").await,
        (503, "outbox default: the database is not usable\noutbox default: the broker is not connected\n".into())
    );

    database.set(Mode::Pass);
    relay.await_metric("leader", 1).await;
    rig.insert((0..3).map(Row::new)).await;
    relay.await_metric("backlog_rows:unsent", 3).await;

    database.set(Mode::Refuse);
    await_value("the backlog to be left out", None, async || {
        relay.metric("backlog_rows:unsent").await
    })
    .await;
    database.set(Mode::Pass);
    broker.set(Mode::Pass);
    relay.await_status("/readyz", 200).await;
    rig.await_count("ack = 1 AND attempts = 0", 3).await;
}

async fn sigterm_ends_a_relay_that_hears_nothing(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    rig.set("database.url", &database.url)
        .set("broker.url", format!("{}?heartbeat=600", broker.url));
    let relay = rig
        .set("relay.shutdown_timeout", "1s")
        .set("relay.confirm_timeout", "1h")
        .set("database.timeout", "1h")
        .start()
        .await;
    relay.await_status("/readyz", 200).await;
    broker.set(Mode::BlackHole);
    rig.insert([Row::new(1)]).await;
    relay.await_metric("in_flight", 1).await;
    database.set(Mode::BlackHole);
    assert!(relay.stop().await.contains("these rows will be sent again"));
    assert_eq!(rig.count("ack = 0").await, 1);
}

async fn reissued_ids_are_not_taken_for_the_rows_in_flight(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    let _relay = rig.set("broker.url", format!("{}?heartbeat=60", proxy.url)).start().await;
    rig.insert([Row::new(0).key("k"), Row::new(1).key("k")]).await;
    rig.await_delivered(2).await;
    proxy.set(Mode::HoldAnswers);
    rig.insert((2..50).map(Row::new)).await;
    await_value("the old rows to be in flight", 50, async || rig.broker.depth(&rig.name).await)
        .await;

    rig.sql(flavor.pick(
        "TRUNCATE {t} RESTART IDENTITY",
        "TRUNCATE {t}",
        "DELETE FROM {t}; DELETE FROM sqlite_sequence",
    ))
    .await;
    rig.insert((50..150).map(|n| Row::new(n).key("k"))).await;
    assert_eq!(rig.column("SELECT MIN(id) FROM {t}").await, ["1"]);
    proxy.set(Mode::Pass);
    rig.await_delivered(100).await;
    let arrived = rig.broker.take_all(&rig.name).await;
    assert_eq!(
        arrived.iter().map(testkit::broker::body).collect_vec(),
        (0..150).map(|n| n.to_string()).collect_vec()
    );
    assert!(arrived.iter().map(message_id).all_unique());
}

async fn a_missing_confirm_costs_no_attempt(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    rig.set("relay.confirm_timeout", "1s").set("retry.max_attempts", 1);
    let relay = rig.set("broker.url", format!("{}?heartbeat=60", proxy.url)).start().await;
    rig.insert([Row::new(0), Row::new(1)]).await;
    rig.await_delivered(2).await;
    rig.bodies().await;
    proxy.set(Mode::HoldAnswers);
    rig.insert([Row::new(2)]).await;
    relay.await_metric_above("publishes_total:unknown", 0.0).await;
    rig.await_count("ack = 0 AND last_error LIKE 'unconfirmed%'", 1).await;
    proxy.set(Mode::Pass);
    rig.await_count("ack = 1 AND attempts = 0", 3).await;
    let ids = rig.broker.take_all(&rig.name).await.iter().map(message_id).collect_vec();
    assert!(ids.len() >= 2 && ids.iter().all_equal(), "{ids:?}");
}

/// The lease runs out, and reading with it, before the renewal that hangs is given up.
#[tokio::test]
async fn the_database_counts_as_down_until_it_answers_again() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    rig.set("database.url", &database.url).set("broker.url", &broker.url);
    let relay = rig.set("relay.lease", "2s").start().await;
    relay.await_metric("leader", 1).await;
    rig.sql("ALTER TABLE {t} RENAME TO {t}_away").await;
    relay.await_metric("database_up", 0).await;
    database.set(Mode::HoldAnswers);
    await_that("the renewal to fail", async || {
        assert_eq!(relay.metric("database_up").await, Some(0.0));
        relay.metric("leader").await == Some(0.0)
    })
    .await;

    // With no broker nothing is read, so the lease alone shows the recovery.
    broker.set(Mode::Refuse);
    relay.await_metric("broker_up", 0).await;
    rig.sql("ALTER TABLE {t}_away RENAME TO {t}").await;
    database.set(Mode::Pass);
    relay.await_metric("database_up", 1).await;
}

#[tokio::test]
async fn large_stranded_messages_leave_room_for_others() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let nodes = [Proxy::to(&rig.broker.url).await, Proxy::to(&rig.broker.url).await];
    rig.set("broker.url", format!("{}?heartbeat=600,{}", nodes[0].url, nodes[1].url));
    let _relay = rig.set("relay.confirm_timeout", "1h").start().await;
    rig.insert([Row::new(0), Row::new(1)]).await;
    rig.await_delivered(2).await;
    nodes[0].set(Mode::HoldAnswers);
    rig.insert(vec![Row::new("x".repeat(60_000)).to("ok.large"); 400]).await;
    rig.insert([Row::new(2)]).await;
    rig.await_count("content = '2' AND ack = 1", 1).await;
}

#[tokio::test]
async fn a_drain_ends_on_a_distant_database() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let proxy = Proxy::to(&rig.database_url).await;
    proxy.set(Mode::Delay(std::time::Duration::from_millis(120)));
    rig.insert([Row::new(1)]).await;
    rig.set("database.url", &proxy.url).drain().await;
    assert_eq!(rig.numbers().await, [1]);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_counts_its_attempt_once() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    rig.set("database.url", &database.url).set("broker.url", &broker.url);
    let relay = rig.set("retry.initial", "1h").set("retry.max", "1h").start().await;
    rig.insert([Row::new(0), Row::new(1)]).await;
    rig.await_delivered(2).await;
    relay.await_metric("in_flight", 0).await;
    broker.set(Mode::HoldAnswers);
    rig.insert([Row::new(2).to("unbound")]).await;
    relay.await_metric("in_flight", 1).await;
    database.set(Mode::HoldAnswers);
    broker.set(Mode::Pass);
    rig.await_count("attempts = 1", 1).await;
    database.cut();
    database.set(Mode::Pass);
    relay.await_metric("in_flight", 0).await;
    assert_eq!(rig.column("SELECT MAX(attempts) FROM {t}").await, ["1"]);
}

/// Connecting takes several round trips, and so longer than a statement of the lease may.
#[tokio::test]
async fn a_database_that_is_slow_to_connect_gets_a_leader() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let database = Proxy::to(&rig.database_url).await;
    database.set(Mode::Delay(std::time::Duration::from_millis(550)));
    rig.set("database.url", &database.url).start().await.await_metric("leader", 1).await;
}
