//! From table to table with receipts: whatever the broker loses, each message is stored once and in order.

use itertools::Itertools;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};
use testkit::broker::{body, message};
use testkit::{Flavor, Rig, Row, await_that, on_databases};

use super::receipts::{await_awaited, take};

on_databases!(each_key_keeps_its_order_through_a_repair);

/// A sender, and the inbox that is its receiver.
async fn pair(flavor: Flavor) -> (Rig, Rig) {
    let mut sender = Rig::new(flavor).await;
    let mut inbox = Rig::unmigrated(flavor).await;
    inbox.as_inbox(
        "",
        &format!("bindings = [{{ exchange = '{}', routing_key = '#' }}]", sender.name),
    );
    inbox.succeed(&["migrate"]).await;
    inbox.succeed(&["topology", "apply"]).await;
    sender.configure(&format!("[[routes]]\nexchange = '{{t}}'\nreceivers = ['{}.in']", inbox.name));
    sender.set("relay.receipt_timeout", "1h");
    (sender, inbox)
}

/// Sends the rows, and takes their messages off the queue.
async fn lose(sender: &Rig, inbox: &Rig, rows: Vec<Row>) {
    let count = rows.len();
    sender.insert(rows).await;
    sender.drain().await;
    drop(take(inbox, "{t}.in", count).await);
}

async fn stored(inbox: &Rig, key: &str) -> Vec<String> {
    inbox
        .column(&format!("SELECT content FROM {{t}} WHERE ordering_key = '{key}' ORDER BY id"))
        .await
}

async fn each_key_keeps_its_order_through_a_repair(flavor: Flavor) {
    let (sender, inbox) = pair(flavor).await;
    let row = |n: usize| Row::new(n).to("ok.a").key(n % 5);
    lose(&sender, &inbox, (0..600).map(row).collect()).await;
    sender.insert((600..700).map(row)).await;
    sender.drain().await;
    let _relay = sender.start().await;
    let receiver = inbox.start().await;
    for first in (700..1000).step_by(20) {
        sender.insert((first..first + 20).map(row)).await;
    }
    // With a timeout of an hour, only the inbox's reports can have led to the repairs.
    inbox.await_count("id > 0", 1000).await;
    await_awaited(&sender, 0).await;
    for key in 0..5 {
        let expected = (key..1000).step_by(5).map(|n| n.to_string()).collect_vec();
        assert_eq!(stored(&inbox, &key.to_string()).await, expected);
    }
    assert_eq!(
        inbox.count(&format!("exchange = '{}' AND routing_key = 'ok.a'", sender.name)).await,
        1000
    );
    assert!(receiver.metric("inbox_out_of_order_total").await >= Some(100.0));
    assert_eq!(sender.broker.depth(&sender.name).await, 1000);
}

#[tokio::test]
async fn a_restarted_inbox_finds_a_predecessor_in_its_table() {
    for flavor in Flavor::ALL {
        let (sender, inbox) = pair(flavor).await;
        sender.insert([Row::new(1).key("k")]).await;
        sender.drain().await;
        inbox.drain().await;
        sender.broker.purge(&sender.receipt_queue().await).await;
        sender.insert([Row::new(2).key("k")]).await;
        sender.drain().await;
        inbox.drain().await;
        assert_eq!(stored(&inbox, "k").await, ["1", "2"]);
    }
}

#[tokio::test]
async fn an_id_that_is_used_twice_or_a_replay_lets_no_message_pass_a_lost_one() {
    let (mut sender, inbox) = pair(Flavor::Postgres).await;
    let insert = |content, id| {
        format!(
            "INSERT INTO {{t}} (exchange, routing_key, ordering_key, content, message_id) VALUES ('{{t}}', 'ok', 'k', '{content}', '{id}')"
        )
    };
    sender.sql(&insert(1, "same")).await;
    sender.drain().await;
    inbox.drain().await;
    sender.sql(&insert(2, "same")).await;
    sender.drain().await;
    drop(take(&inbox, "{t}.in", 1).await);
    sender.succeed(&["replay", "1"]).await;
    sender.sql(&insert(3, "other")).await;
    sender.drain().await;
    inbox.drain().await;
    assert_eq!(stored(&inbox, "k").await, ["1"]);

    let _relays = (sender.set("relay.receipt_timeout", "1s").start().await, inbox.start().await);
    await_awaited(&sender, 0).await;
    assert_eq!(stored(&inbox, "k").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn rows_that_are_given_up_on_never_come_after_later_ones() {
    let (sender, inbox) = pair(Flavor::Sqlite).await;
    lose(&sender, &inbox, vec![Row::new(1).key("k")]).await;
    sender.insert([Row::new(2).key("k")]).await;
    sender.drain().await;
    sender.succeed(&["discard", "1", "2"]).await;
    sender.insert([Row::new(3).key("k")]).await;
    for rig in [&sender, &inbox, &sender, &inbox] {
        rig.drain().await;
    }
    assert_eq!(stored(&inbox, "k").await, ["3"]);
}

#[tokio::test]
async fn giving_up_on_a_row_frees_its_key() {
    free_a_key(async |sender| drop(sender.succeed(&["discard", "1"]).await)).await;
}

#[tokio::test]
async fn deleting_a_row_frees_its_key() {
    free_a_key(async |sender| drop(sender.sql("DELETE FROM {t} WHERE id = 1").await)).await;
}

async fn free_a_key(give_up: impl AsyncFnOnce(&Rig)) {
    let (mut sender, inbox) = pair(Flavor::Sqlite).await;
    lose(&sender, &inbox, vec![Row::new(1).key("k")]).await;
    sender.sql("UPDATE {t} SET headers = 'no JSON'").await;
    sender.insert([Row::new(2).key("k"), Row::new(3).key("k"), Row::new(4).key("free")]).await;
    sender.drain().await;
    let relay = sender.set("relay.receipt_timeout", "1s").start().await;
    let _receiver = inbox.start().await;
    relay.await_metric("unrepaired_rows", 1).await;
    inbox.await_count("id > 0", 1).await;
    assert_eq!(stored(&inbox, "free").await, ["4"]);
    give_up(&sender).await;
    await_awaited(&sender, 0).await;
    assert_eq!(stored(&inbox, "k").await, ["2", "3"]);
}

#[tokio::test]
async fn a_dead_letter_is_reported_and_its_redrive_is_never_turned_away() {
    let (sender, inbox) = pair(Flavor::Postgres).await;
    inbox.sql("ALTER TABLE {t} ADD CONSTRAINT {t}_rule CHECK (content <> 'unfit')").await;
    sender.insert(["1", "unfit", "3"].map(|it| Row::new(it).key("k"))).await;
    let _relay = sender.start().await;
    sender.await_delivered(3).await;
    inbox.drain().await;
    await_awaited(&sender, 0).await;
    assert_eq!(sender.json(&["show", "2"]).await["receipts"][0]["state"], "dead_lettered");

    // As if retention had deleted its predecessor.
    inbox
        .sql("ALTER TABLE {t} DROP CONSTRAINT {t}_rule; DELETE FROM {t} WHERE content = '1'")
        .await;
    inbox.succeed(&["dlq", "redrive", "{t}.in"]).await;
    inbox.drain().await;
    assert_eq!(stored(&inbox, "k").await, ["unfit", "3"]);
    await_that("the receipt", async || {
        sender.json(&["show", "2"]).await["receipts"][0]["state"] == "received"
    })
    .await;
}

#[tokio::test]
async fn an_inbox_answers_repeats_too_and_only_to_a_queue_with_the_prefix() {
    let (_sender, inbox) = pair(Flavor::Sqlite).await;
    let receipts = inbox.fill("outbox-relay.receipts.{t}");
    inbox.broker.declare_queue(&receipts, &[]).await;
    let asking = |id: &str, receipt_to: &str, token: &str| -> (Vec<u8>, BasicProperties) {
        let mut headers = FieldTable::default();
        headers.insert("x-outbox-receipt-to".into(), AMQPValue::LongString(receipt_to.into()));
        headers.insert("x-outbox-receipt".into(), AMQPValue::LongString(token.into()));
        let (body, properties) = message(id);
        (body, properties.with_headers(headers))
    };
    let messages = [
        asking("1", &receipts, "first"),
        asking("2", &inbox.name, "foreign"),
        asking("3", &format!("{receipts}.missing"), "nowhere"),
        asking("1", &receipts, "again \"quoted\""),
    ];
    inbox.broker.publish(&inbox.fill("{t}.in"), messages).await;
    inbox.drain().await;
    assert_eq!((inbox.count("id > 0").await, inbox.broker.depth(&inbox.name).await), (3, 0));
    let mut tokens = Vec::new();
    for receipt in inbox.broker.take_all(&receipts).await {
        let receipt: Value = serde_json::from_str(&body(&receipt)).unwrap();
        assert_eq!(receipt["queue"], inbox.fill("{t}.in"));
        tokens.extend(receipt["received"].as_array().unwrap().clone());
    }
    assert_eq!(json!(tokens), json!(["first", "again \"quoted\""]));
}
