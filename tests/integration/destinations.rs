//! A destination in trouble is probed, while the others flow.

use itertools::Itertools;
use testkit::broker::{QUORUM, body};
use testkit::proxy::{Mode, Proxy};
use testkit::server::{Cluster, turn};
use testkit::{Flavor, Rig, Row, await_that, on_databases};

on_databases!(a_full_queue_neither_stops_others_nor_floods_its_sibling);

const ROWS: usize = 5000;
const WINDOW: usize = 200;

async fn a_full_queue_neither_stops_others_nor_floods_its_sibling(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("relay.max_in_flight", WINDOW).set("retry.max", "200ms").set("retry.max_attempts", 1);
    let full = rig.fill("{t}.full");
    let sibling = rig.fill("{t}.sibling");
    rig.broker
        .declare_queue(&full, &[("x-max-length", "500"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.declare_queue(&sibling, &[]).await;
    for queue in [&full, &sibling] {
        rig.broker.bind(queue, &rig.name, "crowded").await;
    }
    let crowded = |n: usize| {
        if n.is_multiple_of(2) { Row::new(n).key(n % 300) } else { Row::new(n) }.to("crowded")
    };
    rig.insert((0..ROWS).flat_map(|n| [crowded(n), Row::new(n)])).await;
    let relay = rig.start().await;
    rig.await_delivered(ROWS + 500).await;
    assert_eq!(rig.numbers().await, (0..ROWS).collect_vec());

    let nacked = relay.metric("publishes_total:nacked").await.unwrap();
    relay.await_metric_above("publishes_total:nacked", nacked + 3.0).await;
    let copies = rig.broker.depth(&sibling).await - 500;
    assert!(copies < 2 * WINDOW, "{copies} copies in the sibling");

    // A new leader knows nothing of the trouble, and must still find the rows.
    relay.stop().await;
    let _relay = rig.start().await;
    let mut arrived = Vec::new();
    rig.broker
        .consume(&full, ROWS, |message| arrived.push(body(&message).parse::<usize>().unwrap()))
        .await;
    rig.await_count("ack = 1 AND attempts = 0", 2 * ROWS).await;
    assert!(arrived.iter().copied().sorted().eq(0..ROWS));
    let keyed = arrived.into_iter().filter(|n| n % 2 == 0).into_group_map_by(|n| n % 300);
    assert!(keyed.values().all(|of_one_key| of_one_key.is_sorted()));
    let copies = rig.broker.depth(&sibling).await - ROWS;
    assert!(copies < ROWS / 2, "{copies} copies in the sibling");
}

#[tokio::test]
async fn a_row_that_cannot_be_woken_does_not_keep_its_destination_shut() {
    let rig = Rig::new(Flavor::Sqlite).await;
    let full = rig.fill("{t}.full");
    rig.broker
        .declare_queue(&full, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(&full, &rig.name, "ok").await;
    rig.sql("CREATE TRIGGER asleep BEFORE UPDATE ON {t} WHEN OLD.id = 1 AND NEW.wake_at = 0 BEGIN SELECT RAISE(ABORT, 'asleep'); END").await;
    rig.insert((0..5).map(Row::new)).await;
    let relay = rig.start().await;
    relay.await_metric("unwritable_rows", 1).await;
    rig.broker.delete_queue(&full).await;
    rig.await_delivered(4).await;
}

/// Far more rows queue behind the unconfirmed ones than the window has room for.
#[tokio::test]
async fn a_keyed_backlog_that_gets_no_confirms_stops_no_other() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let nodes = [Proxy::to(&rig.broker.url).await, Proxy::to(&rig.broker.url).await];
    rig.set("broker.url", format!("{}?heartbeat=600,{}", nodes[0].url, nodes[1].url));
    let _relay =
        rig.set("relay.confirm_timeout", "1h").set("relay.stall_timeout", "1h").start().await;
    rig.insert([Row::new(0), Row::new(1)]).await;
    rig.await_delivered(2).await;
    nodes[0].set(Mode::HoldAnswers);
    rig.insert((2..2 * ROWS).map(|n| Row::new(n).to("ok.silent").key(n % 50))).await;
    rig.insert([Row::new(2 * ROWS)]).await;
    rig.await_count("routing_key = 'ok' AND ack = 1", 3).await;

    nodes[0].set(Mode::Pass);
    rig.await_delivered(2 * ROWS + 1).await;
    let by_key = rig
        .numbers_as_arrived()
        .await
        .into_iter()
        .filter(|n| *n < 2 * ROWS)
        .into_group_map_by(|n| n % 50);
    assert!(by_key.values().all(|of_one_key| of_one_key.is_sorted()));
}

#[tokio::test]
async fn a_keyed_backlog_for_a_queue_without_a_majority_stops_no_other() {
    let _turn = turn().await;
    let mut cluster = Cluster::start(3).await;
    let mut rig = Rig::on(Flavor::Postgres, None, Some(cluster.nodes[0].url()), &[]).await;
    rig.set("relay.confirm_timeout", "1h")
        .set("relay.stall_timeout", "1h")
        .succeed(&["migrate"])
        .await;
    rig.broker.declare_queue("replicated", QUORUM).await;
    rig.broker.bind("replicated", &rig.name, "replicated").await;
    let _relay = rig.start().await;
    rig.insert([Row::new(0).to("replicated")]).await;
    rig.await_delivered(1).await;
    for node in &mut cluster.nodes[1..] {
        node.kill().await;
    }
    rig.insert((0..2 * ROWS).map(|n| Row::new(n).to("replicated").key(n % 50))).await;
    let inserted = std::time::Instant::now();
    rig.insert((0..100).map(Row::new)).await;
    rig.await_count("ack = 1 AND routing_key = 'ok'", 100).await;
    println!("the other destination waited {:.1?}", inserted.elapsed());
}

#[tokio::test]
async fn a_queue_without_a_majority_stops_no_other() {
    let _turn = turn().await;
    let mut cluster = Cluster::start(3).await;
    let mut rig = Rig::on(Flavor::Postgres, None, Some(cluster.nodes[0].url()), &[]).await;
    rig.set("relay.max_in_flight", WINDOW)
        .set("relay.confirm_timeout", "1h")
        .set("retry.max_attempts", 1)
        .succeed(&["migrate"])
        .await;
    rig.broker.declare_queue("replicated", QUORUM).await;
    rig.broker.bind("replicated", &rig.name, "replicated").await;
    let relay = rig.start().await;
    rig.insert([Row::new(0).to("replicated")]).await;
    rig.await_delivered(1).await;

    for node in &mut cluster.nodes[1..] {
        node.kill().await;
    }
    rig.insert((1..ROWS).flat_map(|n| [Row::new(n).to("replicated"), Row::new(n)])).await;
    // Only those caught on the same channel when it stalled wait for the timeout.
    for condition in [
        "ack = 1 AND routing_key = 'ok'",
        "ack = 0 AND last_error LIKE '%routing key \"replicated\"%'",
    ] {
        await_that(condition, async || rig.count(condition).await >= ROWS - WINDOW).await;
    }

    // A relay that starts now, and gives up on confirms sooner, probes the queue row by row.
    drop(relay);
    // Rows that a killed leader parks after its successor's first sweep wait for the next, an hour here.
    let at_work = "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND state <> 'idle' AND query LIKE '%{t}%'";
    await_that("its last write to end", async || rig.sql(at_work).await.is_empty()).await;
    rig.sql("UPDATE {t}_lease SET expires_at = 0").await;
    let relay = rig.set("relay.confirm_timeout", "1s").start().await;
    rig.insert((ROWS..2 * ROWS).map(Row::new)).await;
    rig.await_count("ack = 1 AND routing_key = 'ok'", 2 * ROWS - 1).await;
    let unknown = relay.metric("publishes_total:unknown").await.unwrap();
    relay.await_metric_above("publishes_total:unknown", unknown + 1.0).await;
    assert!(relay.metric("publishes_total:unknown").await.unwrap() < 2.0 * WINDOW as f64);

    cluster.nodes[1].start().await;
    rig.await_count("ack = 1 AND attempts = 0", 3 * ROWS - 1).await;
    assert!(rig.numbers().await.into_iter().sorted().dedup().eq(1..2 * ROWS));
    assert_eq!(rig.broker.take_all("replicated").await.iter().map(body).unique().count(), ROWS);
}
