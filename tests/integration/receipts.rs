//! Receipts and repairs, with a consumer of the test's own.

use itertools::Itertools;
use lapin::message::Delivery;
use serde_json::{Value, json};
use testkit::broker::{QUORUM, body, header, message, message_id, text_header};
use testkit::{Flavor, Relay, Rig, Row, await_that, await_value, on_databases, on_servers};

on_databases!(
    a_lost_message_goes_again_to_the_queue_that_lacks_it_and_no_other,
    receipts_may_be_late_repeated_or_of_no_use,
    rows_are_kept_until_nothing_is_owed_for_them,
);
on_servers!(
    a_receipt_counts_before_its_row_can_be_marked,
    only_an_outbox_with_receivers_needs_the_grants
);

/// Its own queue `{t}` is the one receiver, and `{t}.other` gets the same messages.
pub async fn with_receiver(flavor: Flavor) -> Rig {
    let mut rig = Rig::new(flavor).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nreceivers = ['{t}']");
    rig.set("relay.receipt_timeout", "1s");
    let other = rig.fill("{t}.other");
    rig.broker.declare_queue(&other, &[]).await;
    rig.broker.bind(&other, &rig.name, "ok.#").await;
    rig
}

/// Sends one receipt for all of them, as the manual describes it.
pub async fn answer(rig: &Rig, queue: &str, messages: &[Delivery]) {
    let tokens = messages.iter().map(|it| text_header(it, "x-outbox-receipt")).collect_vec();
    send(rig, &messages[0], json!({ "queue": rig.fill(queue), "received": tokens })).await;
}

async fn send(rig: &Rig, asking: &Delivery, receipt: impl ToString) {
    rig.broker
        .publish(
            &text_header(asking, "x-outbox-receipt-to"),
            [message(0)].map(|(_, it)| (receipt.to_string().into(), it)),
        )
        .await;
}

pub async fn await_awaited(rig: &Rig, rows: u64) {
    await_value("rows that lack a receipt", json!(rows), async || {
        rig.status().await["awaiting_receipt"].take()
    })
    .await;
}

pub async fn take(rig: &Rig, queue: &str, count: usize) -> Vec<Delivery> {
    let mut messages = Vec::new();
    rig.broker.await_depth(&rig.fill(queue), count).await;
    rig.broker.consume(&rig.fill(queue), count, |it| messages.push(it)).await;
    messages
}

async fn receipt_of(rig: &Rig, id: &str) -> Value {
    rig.json(&["show", id]).await["receipts"][0].take()
}

/// Returns once the oldest entry has been awaited for this many timeouts.
async fn await_timeouts(relay: &Relay, timeouts: f64) {
    relay.await_metric_above("oldest_awaited_seconds", timeouts).await;
}

async fn a_lost_message_goes_again_to_the_queue_that_lacks_it_and_no_other(flavor: Flavor) {
    let rig = with_receiver(flavor).await;
    let to_other =
        json!({ "CC": [rig.fill("{t}.other")], "own": 1, "x-outbox-receipt-to": "elsewhere" });
    let large = "x".repeat(100_000);
    rig.insert([
        Row::new(1).to("ok.a").headers(to_other),
        Row::new(&large).key("k"),
        Row::new(3).key("k"),
    ])
    .await;
    assert_eq!(receipt_of(&rig, "1").await["state"], "unsent");
    rig.drain().await;
    let originals = rig.messages().await;
    assert!(
        text_header(&originals[0], "x-outbox-receipt-to").starts_with("outbox-relay.receipts.")
    );
    let status = rig.status().await;
    assert_eq!(
        (&status["awaiting_receipt"], &status["receivers"][0]["awaiting"]),
        (&json!(3), &json!(3))
    );
    let updated_at = rig.column("SELECT concat(update_time, ack) FROM {t} ORDER BY id").await;

    // Another process, and no later traffic.
    let relay = rig.start().await;
    let copies = take(&rig, "{t}", 3).await;
    answer(&rig, "{t}", &copies).await;
    for (original, copy) in originals.iter().zip(&copies) {
        assert_eq!((message_id(original), body(original)), (message_id(copy), body(copy)));
        assert_eq!(text_header(copy, "x-outbox-exchange"), rig.name);
        assert_eq!(text_header(copy, "x-outbox-routing-key"), original.routing_key.as_str());
    }
    assert!(header(&copies[0], "own").is_some());
    await_awaited(&rig, 0).await;
    relay.await_metric("awaiting_receipt_rows", 0).await;
    assert!(relay.metric(&rig.fill("repairs_total:{t}")).await >= Some(3.0));
    assert_eq!(rig.broker.depth(&rig.fill("{t}.other")).await, 3);
    assert_eq!(
        rig.column("SELECT concat(update_time, ack) FROM {t} ORDER BY id").await,
        updated_at
    );
    let receipt = relay.read("outboxes/default/rows/1").await["receipts"][0].take();
    assert_eq!((&receipt["queue"], &receipt["state"]), (&json!(rig.name), &json!("received")));
    let received =
        format!("{}: received at {}", rig.name, receipt["received_at"].as_str().unwrap());
    assert!(rig.succeed(&["show", "1"]).await.contains(&received));
    assert!(rig.succeed(&["list", "--state", "delivered"]).await.contains(&received));
}

async fn receipts_may_be_late_repeated_or_of_no_use(flavor: Flavor) {
    let mut rig = with_receiver(flavor).await;
    rig.set("relay.receipt_timeout", "1h").insert((1..=3).map(Row::new)).await;
    rig.drain().await;
    let messages = rig.messages().await;
    let token = text_header(&messages[2], "x-outbox-receipt");
    let of_queue =
        |queue: &str, token: &str| json!({ "queue": queue, "received": [token] }).to_string();
    let malformed = [
        "no JSON".to_owned(),
        json!({ "queue": rig.name, "received": token }).to_string(),
        json!([1]).to_string(),
        "[".repeat(100_000),
        " ".repeat(2 << 20),
        of_queue(&rig.name, "'; --"),
    ];
    let unknown = [
        of_queue(&rig.name, "9223372036854775807.1.9223372036854775807"),
        of_queue(&rig.name, "-9223372036854775808.-1.1"),
        of_queue(&rig.name, "3.1.1"),
        of_queue("\0'", &token),
        of_queue(&rig.name.to_uppercase(), &token),
    ];
    for receipt in malformed.iter().chain(&unknown) {
        send(&rig, &messages[0], receipt).await;
    }
    answer(&rig, "{t}", &messages[..2]).await;
    answer(&rig, "{t}", &messages[..1]).await;
    let relay = rig.start().await;
    for (outcome, count) in [
        ("received", 2),
        ("repeated", 1),
        ("malformed", malformed.len()),
        ("unknown", unknown.len()),
    ] {
        relay.await_metric(&format!("receipts_total:{outcome}"), count).await;
    }
    assert_eq!(
        rig.json(&["list", "--awaiting", "{t}"]).await["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["id"])
            .collect_vec(),
        [3]
    );
    assert_eq!(relay.metric("task_failing:receipts").await, Some(0.0));
}

async fn a_receipt_counts_before_its_row_can_be_marked(flavor: Flavor) {
    let mut rig = with_receiver(flavor).await;
    rig.set("relay.receipt_timeout", "1h");
    // The row is nacked, since another queue is full, so no confirm is recorded for long.
    let full = rig.fill("{t}.full");
    rig.broker
        .declare_queue(&full, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(&full, &rig.name, "ok.nacked").await;
    rig.insert([Row::new(1).key("k"), Row::new(2).to("ok.nacked")]).await;
    let mut lock = rig.connect().await;
    lock.run(&rig.fill("BEGIN; SELECT id FROM {t} WHERE id = 1 FOR UPDATE")).await;
    let relay = rig.start().await;
    await_that("both messages", async || rig.broker.depth(&rig.name).await >= 2).await;
    answer(&rig, "{t}", &rig.messages().await).await;
    relay.await_metric("receipts_total:received", 2).await;
    assert_eq!(rig.count("ack = 0").await, 2);

    lock.run("COMMIT").await;
    rig.broker.delete_queue(&full).await;
    rig.await_delivered(2).await;
    assert_eq!(rig.status().await["awaiting_receipt"], 0);
}

#[tokio::test]
async fn a_stopped_consumer_gets_no_copies_and_delays_no_other_queue() {
    let mut rig = with_receiver(Flavor::Postgres).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nreceivers = ['{t}', '{t}.other', '{t}.missing']");
    rig.insert((0..300).map(|n| Row::new(n).key(n % 7))).await;
    let relay = rig.start().await;
    drop(take(&rig, "{t}.other", 300).await);
    answer(&rig, "{t}.other", &take(&rig, "{t}.other", 300).await).await;
    await_timeouts(&relay, 8.0).await;
    assert_eq!(
        (rig.broker.depth(&rig.name).await, relay.metric(&rig.fill("repairs_total:{t}")).await),
        (300, Some(0.0))
    );
    assert!(
        rig.finding("awaiting_receipt")
            .await
            .contains("the queue has 300 message(s) and 0 consumer(s)")
    );
    assert!(rig.finding("missing_queue").await.contains(".missing"));
    assert!(rig.finding("receipts").await.contains("NOT_FOUND"));
    assert_eq!(rig.status().await["awaiting_receipt"], 300);

    // It has cost no repairs, and gets all once it is there.
    rig.broker.declare_queue(&rig.fill("{t}.missing"), QUORUM).await;
    let late = take(&rig, "{t}.missing", 300).await;
    assert!(late.iter().map(body).eq((0..300).map(|n| n.to_string())));
    relay.await_metric("task_failing:receipts", 0).await;
}

#[tokio::test]
async fn a_receipt_for_a_later_message_shows_a_loss_though_the_queue_is_never_empty() {
    let rig = with_receiver(Flavor::Postgres).await;
    let _relay = rig.start().await;
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
    rig.insert([Row::new(2)]).await;
    rig.await_delivered(2).await;
    rig.broker.publish(&rig.name, (10..20).map(message)).await;
    let channel = rig.broker.channel().await;
    let get = async || {
        channel
            .basic_get(rig.name.as_str().into(), lapin::options::BasicGetOptions { no_ack: true })
            .await
    };
    drop(get().await);
    answer(&rig, "{t}", &[get().await.unwrap().unwrap().delivery]).await;
    assert_eq!(body(&take(&rig, "{t}", 11).await[10]), "1");
}

#[tokio::test]
async fn repairs_end_and_are_reported_until_an_operator_gives_up_or_tries_again() {
    let mut rig = with_receiver(Flavor::Sqlite).await;
    rig.set("retry.max_attempts", 2).insert([Row::new(1), Row::new(2), Row::new(3)]).await;
    let relay = rig.start().await;
    for _ in 0..3 {
        drop(take(&rig, "{t}", 3).await);
    }
    relay.await_metric("unrepaired_rows", 3).await;
    assert_eq!(
        (relay.metric("repairs_total").await, rig.broker.depth(&rig.name).await),
        (Some(6.0), 0)
    );
    assert!(rig.finding("unrepaired").await.contains("3 row(s)"));
    assert_eq!(receipt_of(&rig, "1").await["last_error"], "no receipt came after 2 repair(s)");

    assert_eq!(rig.json(&["discard", "1"]).await["changed"], 1);
    assert_eq!(receipt_of(&rig, "1").await["state"], "given_up");
    rig.succeed(&["replay", "--unrepaired", "{t}", "--to-queue", "{t}", "--yes"]).await;
    answer(&rig, "{t}", &take(&rig, "{t}", 2).await[..1]).await;
    await_awaited(&rig, 1).await;
    assert_eq!(rig.json(&["discard", "--awaiting", "{t}.other", "--yes"]).await["changed"], 0);
    assert_eq!(rig.json(&["discard", "--awaiting", "{t}", "--yes"]).await["changed"], 1);
    assert_eq!(
        (
            rig.status().await["awaiting_receipt"].take(),
            rig.count("ack = 1 AND discarded_at IS NULL").await
        ),
        (json!(0), 3)
    );
    assert_eq!(rig.finding("unrepaired").await, "");
}

#[tokio::test]
async fn a_drain_repairs_and_a_row_that_is_gone_or_invalid_holds_up_only_its_key() {
    let mut rig = with_receiver(Flavor::Postgres).await;
    rig.insert(["a", "a", "b", "b", "c"].into_iter().zip(1..).map(|(key, n)| Row::new(n).key(key)))
        .await;
    rig.drain().await;
    drop(take(&rig, "{t}", 5).await);
    rig.sql("DELETE FROM {t} WHERE id = 1; UPDATE {t} SET headers = 'no JSON' WHERE id = 3").await;
    // What is owed is repaired even though no route names the queue any more.
    rig.configure("");
    await_that("a drain to repair", async || {
        rig.drain().await;
        rig.broker.depth(&rig.name).await >= 2
    })
    .await;
    let copies = rig.messages().await;
    assert_eq!(copies.iter().map(body).collect_vec(), ["2", "5"]);
    answer(&rig, "{t}", &copies).await;
    rig.fail(&["run", "--drain", "--strict"], 1, "2 lost").await;
    assert!(receipt_of(&rig, "3").await["last_error"].as_str().unwrap().contains("headers"));
    rig.succeed(&["discard", "3"]).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["4"]);
}

async fn rows_are_kept_until_nothing_is_owed_for_them(flavor: Flavor) {
    let entries = async |rig: &Rig| rig.column("SELECT COUNT(*) FROM {t}_receipts").await.remove(0);
    for setting in [("retention.delivered", "1s"), ("relay.on_confirm", "delete")] {
        let mut rig = with_receiver(flavor).await;
        rig.configure("[[routes]]\nexchange = '{t}'\nrouting_key = 'ok.owed'\nreceivers = ['{t}', '{t}.other']");
        rig.set("relay.receipt_timeout", "1h").set(setting.0, setting.1);
        rig.insert([Row::new(1).to("ok.owed"), Row::new(2).to("ok.owed"), Row::new(3)]).await;
        let _relay = rig.start().await;
        rig.await_count("id = 3", 0).await;
        rig.await_delivered(2).await;
        rig.succeed(&["purge", "--older-than", "0s"]).await;
        assert_eq!(rig.count("id > 0").await, 2);
        let messages = rig.messages().await;
        answer(&rig, "{t}", &messages[..2]).await;
        answer(&rig, "{t}.other", &messages[1..2]).await;
        await_value("the entries that are left", "2".to_owned(), async || entries(&rig).await)
            .await;
        assert_eq!(rig.column("SELECT id FROM {t}").await, ["1"]);
        rig.succeed(&["discard", "1"]).await;
        await_value("the entries that are left", "0".to_owned(), async || entries(&rig).await)
            .await;
        assert_eq!(rig.count("id > 0").await, 0);
    }
}

async fn only_an_outbox_with_receivers_needs_the_grants(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.use_own_user().await.insert([Row::new(1)]).await;
    rig.sql("GRANT DELETE ON {t} TO {t}").await;
    rig.drain().await;
    assert!(header(&rig.messages().await[0], "x-outbox-receipt").is_none());
    assert_eq!(rig.json(&["show", "1"]).await["receipts"], json!([]));
    assert_eq!(rig.status().await["awaiting_receipt"], 0);
    rig.fail(
        &["replay", "1", "--rate", "5"],
        1,
        "grant SELECT, INSERT, UPDATE and DELETE on <table>_receipts",
    )
    .await;
    assert_eq!(rig.json(&["purge", "--older-than", "0s"]).await["outboxes"][0]["rows"], 1);

    rig.configure("[[routes]]\nexchange = '{t}'\nreceivers = ['{t}']")
        .insert([Row::new(2).key("k")])
        .await;
    rig.fail(&["run"], 1, "on <table>_receipts").await;
    assert!(rig.finding("grants").await.contains("_receipts"));
    rig.grant_receipts(&rig.name).await;
    rig.drain().await;
    assert_eq!(rig.status().await["awaiting_receipt"], 1);
}

#[tokio::test]
async fn a_token_with_a_false_time_is_no_evidence() {
    let rig = with_receiver(Flavor::Sqlite).await;
    let relay = rig.start().await;
    rig.insert([Row::new(1)]).await;
    let first = take(&rig, "{t}", 1).await;
    rig.await_delivered(1).await;
    rig.broker.publish(&rig.name, [message("keeps the queue from being empty")]).await;
    let far_ahead = text_header(&first[0], "x-outbox-receipt") + "0";
    send(&rig, &first[0], json!({ "queue": rig.name, "received": [far_ahead] })).await;
    relay.await_metric("receipts_total:received", 1).await;
    rig.insert([Row::new(2)]).await;
    rig.await_delivered(2).await;
    await_timeouts(&relay, 5.0).await;
    assert_eq!(receipt_of(&rig, "2").await["repairs"], 0);
}

#[tokio::test]
async fn a_row_that_its_queue_never_takes_holds_up_no_other_repair() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let small = rig.fill("{t}.small");
    rig.broker
        .declare_queue(&small, &[("x-max-length-bytes", "1000"), ("x-overflow", "reject-publish")])
        .await;
    rig.configure("[[routes]]\nexchange = '{t}'\nreceivers = ['{t}.small']")
        .set("relay.receipt_timeout", "1s");
    rig.insert([
        Row::new("x".repeat(2000)).key("k"),
        Row::new(2).key("k"),
        Row::new(3).key("free"),
    ])
    .await;
    let relay = rig.start().await;
    assert_eq!(body(&take(&rig, &small, 1).await[0]), "3");
    relay.await_metric("task_failing:receipts", 1).await;
    assert_eq!(receipt_of(&rig, "2").await["repairs"], 0);
}

#[tokio::test]
async fn a_drain_repairs_beside_a_consumer_that_is_idle() {
    let rig = with_receiver(Flavor::Sqlite).await;
    rig.insert([Row::new(1)]).await;
    rig.drain().await;
    drop(take(&rig, "{t}", 1).await);
    let draining = async {
        await_that("a drain to repair", async || {
            rig.drain().await;
            receipt_of(&rig, "1").await["repairs"] != 0
        })
        .await
    };
    tokio::join!(rig.broker.consume(&rig.name, 1, |copy| assert_eq!(body(&copy), "1")), draining);
}

#[tokio::test]
async fn a_confirm_deletes_no_row_that_is_owed_from_an_earlier_time() {
    let mut rig = with_receiver(Flavor::Sqlite).await;
    rig.set("relay.on_confirm", "delete").insert([Row::new(1)]).await;
    rig.drain().await;
    rig.configure("").succeed(&["replay", "1"]).await;
    rig.insert([Row::new(2)]).await;
    rig.drain().await;
    assert_eq!(rig.column("SELECT id FROM {t} WHERE ack = 1").await, ["1"]);
}

#[tokio::test]
async fn receivers_that_make_no_sense_are_refused() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let too_many = (0..65).map(|n| format!("'{n}'")).join(",");
    let too_long = format!("'{}'", "q".repeat(256));
    for (queues, cause) in [
        ("'a', 'a'", "named twice"),
        ("''", "is empty"),
        (&too_many, "the limit is 64"),
        (&too_long, "255"),
    ] {
        rig.configure(&format!("[[routes]]\nexchange = 'e'\nreceivers = [{queues}]"))
            .fail(&["status"], 2, cause)
            .await;
    }
    rig.configure("")
        .set("relay.receipt_timeout", "0s")
        .fail(&["status"], 2, "relay.receipt_timeout")
        .await;
}
