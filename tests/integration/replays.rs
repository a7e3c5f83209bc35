//! Recovery by hand: the time of delivery as a filter, and replays to one queue or at a rate.

use std::time::Instant;

use itertools::Itertools;
use serde_json::{Value, json};
use testkit::broker::{body, text_header};
use testkit::{Flavor, Rig, Row, await_that, await_value, on_databases};

use super::receipts::take;

on_databases!(
    rows_are_chosen_by_their_delivery_and_go_again_to_one_queue,
    a_replay_keeps_its_rate_through_a_restart_and_can_be_stopped,
);

/// Its rows are delivered, and `{t}` and `{t}.other` are empty again.
async fn with_history(flavor: Flavor, rows: usize) -> Rig {
    let rig = Rig::new(flavor).await;
    rig.insert((1..=rows).map(|n| Row::new(n).key(n % 3))).await;
    rig.drain().await;
    drop(take(&rig, "{t}", rows).await);
    let other = rig.fill("{t}.other");
    rig.broker.declare_queue(&other, &[]).await;
    rig.broker.bind(&other, &rig.name, "ok.#").await;
    rig
}

async fn newest_replay(rig: &Rig) -> Value {
    rig.json(&["replays"]).await["replays"][0].take()
}

async fn rows_are_chosen_by_their_delivery_and_go_again_to_one_queue(flavor: Flavor) {
    let rig = with_history(flavor, 1200).await;
    for (ids, minutes) in [("id <= 100", 60), ("id BETWEEN 101 AND 1100", 20)] {
        rig.sql(&format!(
            "UPDATE {{t}} SET update_time = {} WHERE {ids}",
            flavor.in_seconds(-60 * minutes)
        ))
        .await;
    }
    rig.sql("INSERT INTO {t} (content, dead_at) VALUES ('dead', CURRENT_TIMESTAMP)").await;
    let before = rig.sql("SELECT concat(id, ack, update_time) FROM {t} ORDER BY id").await;
    let ten_minutes_ago = humantime::format_rfc3339(
        std::time::SystemTime::now() - std::time::Duration::from_secs(600),
    )
    .to_string();
    let window = ["--delivered-after", "30m", "--delivered-before", &ten_minutes_ago];
    let listed = rig.json(&[&["list", "--limit", "1000"], &window[..]].concat()).await;
    assert_eq!(
        (&listed["rows"][0]["id"], &listed["rows"][999]["id"], &listed["has_more"]),
        (&json!(101), &json!(1100), &json!(false))
    );

    let report =
        rig.json(&[&["replay", "--to-queue", "{t}.other", "--yes"], &window[..]].concat()).await;
    assert_eq!((&report["changed"], &report["replay_id"]), (&json!(1000), &json!(1)));
    assert_eq!(
        (rig.status().await["to_replay"].take(), newest_replay(&rig).await["state"].take()),
        (json!(1000), json!("running"))
    );
    assert_eq!(
        rig.json(&["purge", "--older-than", "0s", "--dry-run"]).await["outboxes"][0]["rows"],
        200
    );
    rig.drain().await;
    let copies = rig.broker.take_all(&rig.fill("{t}.other")).await;
    assert_eq!(
        copies.iter().map(body).collect_vec(),
        (101..=1100).map(|n| n.to_string()).collect_vec()
    );
    assert_eq!(text_header(&copies[0], "x-outbox-routing-key"), "ok");
    assert_eq!(rig.broker.depth(&rig.name).await, 0);
    assert_eq!(rig.sql("SELECT concat(id, ack, update_time) FROM {t} ORDER BY id").await, before);
    let replay = newest_replay(&rig).await;
    assert_eq!((&replay["state"], &replay["sent"]), (&json!("done"), &json!(1000)));
    assert_eq!(
        rig.json(&["audit"]).await["entries"][0]["choice"]["to_queue"],
        rig.fill("{t}.other")
    );
}

async fn a_replay_keeps_its_rate_through_a_restart_and_can_be_stopped(flavor: Flavor) {
    const RATE: usize = 20;
    let rig = with_history(flavor, 4000).await;
    let other = rig.fill("{t}.other");
    // With no queue, the rows go to all that are bound.
    for (plan, queue) in [(&["--to-queue", "{t}.other"][..], &other), (&[], &rig.name)] {
        let started = Instant::now();
        let choice = ["replay", "--state", "delivered", "--rate", "20", "--yes"];
        let id = rig.json(&[&choice[..], plan].concat()).await["replay_id"].take();
        let relay = rig.start().await;
        await_that("the first rows", async || rig.broker.depth(queue).await >= 10).await;
        relay.stop().await;
        let so_far = rig.broker.depth(queue).await;
        let relay = rig.start().await;
        rig.insert([Row::new("live").key(1)]).await;
        rig.await_count("content = 'live' AND ack = 0", 0).await;
        await_that("more rows", async || rig.broker.depth(queue).await >= so_far + 10).await;

        let (status, stopped) =
            relay.post(&format!("outboxes/default/replays/{id}/stop"), &json!({})).await;
        assert_eq!((status, &stopped["state"]), (200, &json!("stopped")));
        relay.stop().await;
        rig.drain().await;
        let bodies = rig.broker.take_all(queue).await.iter().map(body).collect_vec();
        assert!(bodies.len() <= 2 + RATE * (started.elapsed().as_secs() as usize + 1));
        let numbers =
            bodies.iter().filter_map(|it| it.parse::<usize>().ok()).unique().sorted().collect_vec();
        assert!(numbers.len() < 4000 && numbers.iter().copied().eq(1..=numbers.len()));
        assert_eq!(
            (
                rig.status().await["to_replay"].take(),
                rig.json(&["audit"]).await["entries"][0]["action"].take()
            ),
            (json!(0), json!("stop"))
        );
        drop(rig.messages().await);
    }
}

#[tokio::test]
async fn a_replay_into_a_full_queue_says_so_and_goes_on_in_order() {
    let rig = with_history(Flavor::Postgres, 60).await;
    let small = rig.fill("{t}.small");
    rig.broker
        .declare_queue(&small, &[("x-max-length", "40"), ("x-overflow", "reject-publish")])
        .await;
    let relay = rig.start().await;
    let (status, report) = relay
        .post("outboxes/default/replay", &json!({ "delivered_after": "1h", "to_queue": small }))
        .await;
    assert_eq!((status, &report["changed"]), (200, &json!(60)));
    await_that("the cause", async || rig.finding("replay").await.contains("the queue is full"))
        .await;
    rig.sql("DELETE FROM {t} WHERE id = 60").await;
    let mut bodies = Vec::new();
    rig.broker.consume(&small, 59, |it| bodies.push(body(&it).parse::<usize>().unwrap())).await;
    assert!((0..3).all(|key| bodies.iter().filter(|n| *n % 3 == key).is_sorted()), "{bodies:?}");
    await_value("the end", json!("done"), async || {
        relay.read("outboxes/default/replays").await["replays"][0]["state"].take()
    })
    .await;
    let replay = newest_replay(&rig).await;
    assert_eq!(
        (&replay["sent"], &replay["skipped"], &replay["error"]),
        (&json!(59), &json!(1), &Value::Null)
    );
}

#[tokio::test]
async fn dead_rows_can_be_replayed_at_a_rate() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.insert((1..=20).map(Row::new)).await;
    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP").await;
    rig.succeed(&["replay", "--state", "dead", "--rate", "100", "--yes"]).await;
    rig.succeed(&["discard", "20"]).await;
    rig.drain().await;
    assert_eq!(rig.numbers().await, (1..20).collect_vec());
    assert_eq!(newest_replay(&rig).await["skipped"], 1);
}

#[tokio::test]
async fn a_replay_that_could_not_go_as_meant_is_refused() {
    let rig = with_history(Flavor::Sqlite, 1).await;
    rig.insert([Row::new(2)]).await;
    let refusals: [(&[&str], &str); 9] = [
        (&["replay", "1", "--to-queue", "{t}.typo"], "does not exist"),
        (&["replay", "1", "--to-queue", ""], "is empty"),
        (&["replay", "2", "--to-queue", "{t}"], "row 2 is unsent"),
        (&["replay", "--state", "dead", "--to-queue", "{t}"], "only delivered rows"),
        (&["replay", "--to-queue", "{t}", "--yes"], "name the rows"),
        (&["replay", "1", "--rate", "0"], "between 1 and"),
        (&["replay", "1", "--rate", "5", "--set-exchange", "e"], "neither a queue nor a rate"),
        (&["list", "--delivered-after", "2026-03-01 14:30"], "with its zone"),
        (&["list", "--delivered-after", "5m", "--state", "dead"], "only delivered rows"),
    ];
    for (arguments, cause) in refusals {
        rig.fail(arguments, 2, cause).await;
    }
    rig.fail(&["replays", "stop", "7"], 1, "there is no replay 7").await;
    assert_eq!(rig.json(&["replays"]).await["replays"], json!([]));
}
