//! Several instances, one leader.

use itertools::Itertools;
use testkit::process::Signal;
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Rig, Row, await_value, on_databases, on_servers};

on_databases!(
    sigterm_hands_over_without_waiting_for_the_lease,
    a_leader_without_a_broker_yields_to_a_standby_with_one
);
on_servers!(
    a_frozen_leader_cannot_undo_its_successors_writes,
    sigterm_hands_over_just_after_the_database_closed_its_connections
);

async fn sigterm_hands_over_without_waiting_for_the_lease(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("relay.lease", "1h").set("relay.max_in_flight", 50);
    rig.insert((0..10_000).map(|n| Row::new(n).key(n % 100))).await;
    let mut leader = rig.start().await;
    for _ in 0..3 {
        leader.await_metric("leader", 1).await;
        let standby = rig.start().await;
        standby.await_log("standing by").await;
        assert_eq!(
            (standby.get("/readyz").await.0, standby.metric("backlog_rows:unsent").await),
            (200, None)
        );
        std::mem::replace(&mut leader, standby).stop().await;
    }
    // As a standby, a drain waits for the leader to finish.
    leader.await_metric("leader", 1).await;
    rig.drain().await;
    rig.await_delivered(10_000).await;
    assert_eq!(
        rig.numbers_as_arrived().await.into_iter().into_group_map_by(|n| n % 100),
        (0..10_000).into_group_map_by(|n| n % 100)
    );
}

async fn sigterm_hands_over_just_after_the_database_closed_its_connections(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = Proxy::to(&rig.database_url).await;
    let direct = rig.database_url.clone();
    let leader = rig.set("relay.lease", "1h").set("database.url", &proxy.url).start().await;
    leader.await_metric("leader", 1).await;
    let standby = rig.set("database.url", direct).start().await;
    standby.await_log("standing by").await;

    proxy.cut();
    leader.stop().await;
    standby.await_metric("leader", 1).await;
}

async fn a_leader_without_a_broker_yields_to_a_standby_with_one(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    let direct = rig.broker.url.clone();
    proxy.set(Mode::Refuse);
    rig.insert([Row::new(1)]).await;
    let cut_off = rig.set("relay.lease", "1h").set("broker.url", &proxy.url).start().await;
    // Alone, it leads all the same, so that the backlog is reported.
    cut_off.await_metric("backlog_rows:unsent", 1).await;

    let connected = rig.set("broker.url", direct).start().await;
    rig.await_delivered(1).await;
    assert_eq!(
        (cut_off.metric("leader").await, connected.metric("leader").await),
        (Some(0.0), Some(1.0))
    );
}

async fn a_frozen_leader_cannot_undo_its_successors_writes(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    let direct = rig.broker.url.clone();
    rig.set("relay.lease", "2s").set("retry.initial", "1h").set("retry.max", "1h");
    let mut frozen = rig.set("broker.url", format!("{}?heartbeat=60", proxy.url)).start().await;
    rig.insert([Row::new(1), Row::new(2)]).await;
    rig.await_delivered(2).await;

    // The broker returns the first two of these, and the leader freezes before it hears so.
    proxy.set(Mode::HoldAnswers);
    rig.insert([
        Row::new("bound later").to("late"),
        Row::new("never bound").to("unbound"),
        Row::new(3),
    ])
    .await;
    await_value("the publishes to reach the broker", 3, async || rig.broker.depth(&rig.name).await)
        .await;
    frozen.process.signal(Signal::SIGSTOP);
    rig.broker.bind(&rig.name, &rig.name, "late").await;
    let _successor = rig.set("broker.url", direct).set("relay.lease", "1h").start().await;
    rig.await_count("ack = 1", 5).await;
    let state = "SELECT ack, return_message, attempts, wake_at FROM {t} ORDER BY id";
    let before = rig.sql(state).await;

    proxy.set(Mode::Pass);
    frozen.process.signal(Signal::SIGCONT);
    frozen.await_metric("publishes_total:returned", 2).await;
    frozen.await_log("standing by").await;
    assert_eq!(rig.sql(state).await, before);
}

#[tokio::test]
async fn the_next_broker_node_is_used_when_one_is_down() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let nodes = [Proxy::to(&rig.broker.url).await, Proxy::to(&rig.broker.url).await];
    nodes[0].set(Mode::Refuse);
    let relay = rig.set("broker.url", format!("{},{}", nodes[0].url, nodes[1].url)).start().await;
    for (n, (up, down)) in [(1, 0), (0, 1), (1, 0)].into_iter().enumerate() {
        nodes[up].set(Mode::Pass);
        nodes[down].set(Mode::Refuse);
        rig.insert([Row::new(n)]).await;
        rig.await_delivered(n + 1).await;
    }
    assert_eq!(relay.stop().await.matches("connected to the broker").count(), 3);
}
