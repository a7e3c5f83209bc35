//! No row is published or worked on after its deadline.

use itertools::Itertools;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;
use testkit::broker::{body, header, message};
use testkit::worker::{Turn, Worker};
use testkit::{Flavor, Rig, Row, on_databases, sql_blocks};

use crate::inbox::inbox;
use crate::receipts::{answer, await_awaited, take, with_receiver};

on_databases!(
    an_expired_row_is_discarded_and_a_live_one_carries_its_time,
    a_row_expires_whatever_it_waits_for_and_frees_its_key,
    a_route_s_deadline_counts_from_when_a_row_is_due,
    an_expired_message_gets_no_repair_or_replay,
    a_message_whose_repairs_have_ended_frees_its_key_at_its_deadline,
    an_invalid_row_frees_its_key_at_its_route_s_deadline,
    an_inbox_hands_no_expired_row_to_a_worker,
    a_source_maps_the_deadline,
    a_table_s_own_column_does_not_become_a_deadline,
);

pub const IS_EXPIRED: &str = "last_error LIKE 'expired: %' AND discarded_at IS NOT NULL";

async fn set_deadline(rig: &Rig, rows: &str, seconds: i64) {
    rig.sql(&format!(
        "UPDATE {{t}} SET expires_at = {} WHERE {rows}",
        rig.flavor.in_seconds(seconds)
    ))
    .await;
}

pub fn expiration(message: &Delivery) -> Option<u64> {
    message.properties.expiration().as_ref().map(|it| it.as_str().parse().unwrap())
}

fn unix_milliseconds() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

async fn an_expired_row_is_discarded_and_a_live_one_carries_its_time(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let [guide] = sql_blocks(include_str!("../../docs/deadlines.md"));
    let guide =
        guide.replace("rabbitmq_send_record", "{t}").replace("'auth', 'code.login'", "'{t}', 'ok'");
    let time = flavor.pick(
        "now() + interval '5 minutes'",
        "NOW(6) + INTERVAL 5 MINUTE",
        "datetime('now', '+5 minutes')",
    );
    rig.sql(&guide.replace("now() + interval '5 minutes'", time)).await;
    let with_own = |content, milliseconds: u64| {
        Row::new(content).properties(json!({ "expiration": milliseconds }))
    };
    let copied = json!({ "x-outbox-expires-at": 1 });
    rig.insert([
        with_own("shorter", 200_000),
        with_own("longer", 900_000),
        with_own("none", 900_000).headers(copied),
    ])
    .await;
    set_deadline(&rig, "id IN (2, 3)", 300).await;
    rig.insert((0..2500).map(|n| Row::new(n).key(n % 10))).await;
    set_deadline(&rig, "id > 4 AND id <= 2494", -1).await;

    let relay = rig.start().await;
    rig.await_delivered(14).await;
    relay.await_metric("expired_total", 2490).await;
    assert_eq!(rig.count(IS_EXPIRED).await, 2490);
    assert_eq!(relay.metric("dead_total:invalid").await, Some(0.0));
    let messages = rig.messages().await;
    assert_eq!(messages.len(), 14);
    let deadline = |it| header(it, "x-outbox-expires-at").map(|it| it.as_long_long_int().unwrap());
    for live in [&messages[0], &messages[2]] {
        let left = deadline(live).unwrap() - unix_milliseconds();
        assert!((left..=300_000).contains(&(expiration(live).unwrap() as i64)) && left > 200_000);
    }
    assert_eq!(expiration(&messages[1]), Some(200_000));
    assert_eq!((expiration(&messages[3]), deadline(&messages[3])), (Some(900_000), None));

    let shown = rig.json(&["show", "5"]).await;
    assert_eq!(shown["why"], "expired: its deadline passed before it could be sent");
    assert!(shown["expires_at"].is_string() && shown["state"] == "discarded");
    set_deadline(&rig, "id = 1", -1).await;
    let replayed = rig.json(&["replay", "1", "5"]).await;
    assert_eq!((&replayed["changed"], &replayed["expired"]), (&json!(0), &json!(2)));
    set_deadline(&rig, "id = 5", 300).await;
    rig.succeed(&["replay", "5"]).await;
    rig.await_delivered(15).await;
    assert_eq!(rig.bodies().await, ["0"]);
}

async fn a_row_expires_whatever_it_waits_for_and_frees_its_key(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("relay.sweep_interval", "100ms").set("retry.initial", "1h").set("retry.max", "1h");
    let full = rig.fill("{t}.full");
    rig.broker
        .declare_queue(&full, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(&full, &rig.name, "full").await;
    let firsts = [
        Row::new("first").to("nowhere"),
        Row::new("first").to("full"),
        Row::new("first").headers("{"),
        Row::new("first").headers(json!({ "x-delay": 3_600_000 })),
    ];
    for (key, first) in firsts.into_iter().enumerate() {
        rig.insert([first.key(key), Row::new("held").key(key), Row::new(key).key(key)]).await;
    }
    let relay = rig.start().await;
    rig.await_count("wake_at <> 0", 12).await;
    set_deadline(&rig, "content = 'held'", 0).await;
    rig.await_count(IS_EXPIRED, 4).await;
    set_deadline(&rig, "content = 'first'", 1).await;
    rig.await_delivered(4).await;
    assert_eq!(rig.numbers().await, [0, 1, 2, 3]);
    relay.await_metric("expired_total", 8).await;
    relay.await_metric("backlog_rows:dead", 0).await;
    assert_eq!(rig.count("last_error LIKE 'expired: %; its last error was returned: %'").await, 1);
}

async fn a_route_s_deadline_counts_from_when_a_row_is_due(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure(
        "[[routes]]\nexchange = '{t}'\nrouting_key = 'ok'\nexpires_after = '10m'\n\
         [[routes]]\nexchange = '{t}'\nrouting_key = 'nowhere'\nexpires_after = '2s'",
    );
    rig.set("relay.sweep_interval", "100ms").set("retry.initial", "1h").set("retry.max", "1h");
    rig.insert(["old", "timer", "late timer", "own", "sent now", "new"].map(Row::new)).await;
    let [hour_ago, half_hour_ago, now, tomorrow] =
        [-3600, -1800, 0, 86_400].map(|it| flavor.in_seconds(it));
    rig.sql(&format!(
        "UPDATE {{t}} SET inserted_at = {hour_ago} WHERE id <= 5; UPDATE {{t}} SET deliver_at = {now} WHERE id = 2;
         UPDATE {{t}} SET deliver_at = {half_hour_ago} WHERE id = 3; UPDATE {{t}} SET deliver_at = {tomorrow} WHERE id = 5"
    ))
    .await;
    set_deadline(&rig, "id = 4", 86_400).await;
    let _relay = rig.start().await;
    rig.await_count("wake_at > 0 AND expires_at IS NULL", 1).await;
    rig.succeed(&["replay", "5"]).await;
    rig.insert([Row::new("failing").to("nowhere")]).await;
    rig.await_delivered(4).await;
    rig.await_count(IS_EXPIRED, 3).await;
    assert_eq!(rig.bodies().await, ["timer", "own", "sent now", "new"]);
    assert_eq!(rig.count("expires_at IS NULL").await, 0);

    rig.configure("[[routes]]\nexchange = '{t}'\nexpires_after = '0s'");
    rig.fail(&["status"], 2, "routes[0]: set expires_after between").await;
}

#[tokio::test]
async fn a_row_that_expires_behind_an_unconfirmed_one_is_not_sent() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let proxy = testkit::proxy::Proxy::to(&rig.broker.url).await;
    rig.set("broker.url", &proxy.url);
    let relay = rig.start().await;
    rig.insert([Row::new("trial")]).await;
    rig.await_delivered(1).await;
    // Each confirm takes so long that most of the key is still in the relay's memory at the deadline.
    proxy.set(testkit::proxy::Mode::Delay(std::time::Duration::from_millis(100)));
    let deadline = rig.flavor.in_seconds(2);
    rig.generate(
        100,
        "exchange, routing_key, ordering_key, expires_at",
        &format!("'{{t}}', 'ok', 'k', {deadline}"),
    )
    .await;
    rig.await_count("ack = 0 AND discarded_at IS NULL", 0).await;
    assert!(rig.count(IS_EXPIRED).await >= 75);
    relay.stop().await;
}

async fn an_expired_message_gets_no_repair_or_replay(flavor: Flavor) {
    let rig = with_receiver(flavor).await;
    rig.insert((1..=4).map(|n| Row::new(n).key("k"))).await;
    rig.drain().await;
    set_deadline(&rig, "id IN (1, 3)", -1).await;
    drop(take(&rig, "{t}", 4).await);
    let relay = rig.start().await;
    let repairs = take(&rig, "{t}", 2).await;
    answer(&rig, "{t}", &repairs).await;
    assert_eq!(repairs.iter().map(body).collect_vec(), ["2", "4"]);
    assert_eq!(
        repairs.iter().map(|it| header(it, "x-outbox-after").is_some()).collect_vec(),
        [false, true]
    );
    await_awaited(&rig, 0).await;
    relay.await_metric("expired_total", 2).await;
    let receipt = rig.json(&["show", "1"]).await["receipts"][0].take();
    assert_eq!(receipt["last_error"], "expired: its deadline passed with no receipt");

    rig.broker.purge(&rig.fill("{t}.other")).await;
    rig.succeed(&["replay", "1", "2", "3", "4", "--to-queue", "{t}.other"]).await;
    assert_eq!(take(&rig, "{t}.other", 2).await.iter().map(body).collect_vec(), ["2", "4"]);
}

async fn a_message_whose_repairs_have_ended_frees_its_key_at_its_deadline(flavor: Flavor) {
    let mut rig = with_receiver(flavor).await;
    rig.set("retry.max_attempts", 1).insert([Row::new(1).key("k"), Row::new(2)]).await;
    let relay = rig.start().await;
    // The first copies, and their only repairs.
    drop(take(&rig, "{t}", 2).await);
    drop(take(&rig, "{t}", 2).await);
    relay.await_metric("unrepaired_rows", 2).await;
    set_deadline(&rig, "id = 1", -1).await;
    relay.await_metric("unrepaired_rows", 1).await;
    relay.await_metric("expired_total", 1).await;
    rig.insert([Row::new(3).key("k")]).await;
    assert_eq!(header(&take(&rig, "{t}", 1).await[0], "x-outbox-after"), None);
}

async fn an_invalid_row_frees_its_key_at_its_route_s_deadline(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nrouting_key = 'ok.code'\nexpires_after = '2s'");
    rig.set("relay.sweep_interval", "100ms");
    let invalid = Row::new("invalid").to("ok.code").properties(json!({ "priority": "high" }));
    rig.insert([invalid.key("k"), Row::new("next").key("k")]).await;
    let _relay = rig.start().await;
    rig.await_delivered(1).await;
    assert_eq!(rig.count("last_error LIKE 'expired: %; its last error was invalid: %'").await, 1);
}

/// With a key, and a deadline that many seconds from now.
fn with_deadline(n: usize, key: &str, seconds: i64) -> (Vec<u8>, lapin::BasicProperties) {
    let (body, properties) = message(n);
    let mut headers = FieldTable::default();
    headers.insert("x-outbox-key".into(), AMQPValue::LongString(key.into()));
    headers.insert(
        "x-outbox-expires-at".into(),
        AMQPValue::LongLongInt(unix_milliseconds() + seconds * 1000),
    );
    (body, properties.with_headers(headers))
}

async fn an_inbox_hands_no_expired_row_to_a_worker(flavor: Flavor) {
    const IS_SKIPPED: &str =
        "last_error LIKE 'expired: %' AND skipped_at IS NOT NULL AND processed_at IS NOT NULL";
    let (rig, queue) = inbox(flavor, "", "").await;
    let (text, properties) = message(3);
    let century = 100 * 365 * 86_400;
    let messages = [
        with_deadline(0, "a", -1),
        with_deadline(1, "a", 600),
        with_deadline(2, "a", century),
        (text, properties.with_expiration("600000".into())),
        with_deadline(4, "b", 600),
        with_deadline(5, "b", 600),
        with_deadline(0, "a", -1),
    ];
    rig.broker.publish(&queue, messages).await;
    rig.drain().await;
    assert_eq!((rig.count("id > 0").await, rig.count(IS_SKIPPED).await), (6, 1));
    assert_eq!(rig.count("content = '3' AND expires_at IS NULL").await, 1);
    assert_eq!(
        rig.count(&format!("expires_at > {} AND content = '1'", flavor.in_seconds(300))).await,
        1
    );

    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP WHERE content = '4'").await;
    set_deadline(&rig, "content = '1'", 0).await;
    let mut worker = Worker::new(&rig).await;
    let mut turns = worker.run_dry("").await;
    // No worker reaches a dead row whose key is parked, so the relay skips it.
    set_deadline(&rig, "content = '4'", 0).await;
    let _relay = rig.start().await;
    rig.await_count(IS_SKIPPED, 3).await;
    rig.await_count("parked = 1", 0).await;
    turns.extend(worker.run_dry("").await);
    assert_eq!(turns.len(), 3);
    assert!(["2", "3", "5"].iter().all(|it| turns.contains(&Turn::Finished(it.to_string()))));
    let retried = rig.json(&["inbox", "retry", "1"]).await;
    assert_eq!((&retried["changed"], &retried["expired"]), (&json!(0), &json!(1)));
}

#[tokio::test]
async fn a_redrive_drops_what_has_expired_and_gives_the_rest_their_time() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    let dead_letters = format!("{queue}.dlq");
    let letter = |n| with_deadline(n, "k", if n % 20 == 0 { 600 } else { -1 });
    rig.broker.publish(&dead_letters, (0..100).map(letter)).await;
    for _ in 0..2 {
        assert_eq!(rig.json(&["dlq", "list", &queue]).await["found"], 100);
    }
    let redriven = rig.json(&["dlq", "redrive", &queue]).await;
    assert_eq!((&redriven["moved"], &redriven["expired"]), (&json!(5), &json!(95)));
    rig.broker.await_depth(&dead_letters, 0).await;
    let back = take(&rig, &queue, 5).await;
    assert_eq!(back.iter().map(body).collect_vec(), ["0", "20", "40", "60", "80"]);
    assert!(back.iter().all(|it| (300_000..=600_000).contains(&expiration(it).unwrap())));
}

async fn a_source_maps_the_deadline(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let time = flavor.pick("timestamptz", "timestamp(6) NULL", "text");
    let [past, future] = [-60, 600].map(|it| flavor.in_seconds(it));
    rig.sql(&format!(
        "CREATE TABLE {{t}}_source (id integer PRIMARY KEY, valid_until {time});
         INSERT INTO {{t}}_source VALUES (1, {past}), (2, {future}), (3, NULL)"
    ))
    .await;
    rig.configure(
        "[[sources]]\ntable = '{t}_source'\ndone = 'delete'\ntime_zone = 'UTC'\n[sources.columns]\n\
         queue = \"'{t}'\"\ncontent = 'id'\nexpires_at = 'valid_until'",
    );
    rig.drain().await;
    assert_eq!(rig.count(IS_EXPIRED).await, 1);
    let messages = rig.messages().await;
    assert_eq!(
        messages.iter().map(|it| (body(it), expiration(it).is_some())).collect_vec(),
        [("2".into(), true), ("3".into(), false)]
    );

    let unmapped =
        "[[sources]]\ntable = '{t}_source'\ndone = 'delete'\ncolumns.queue = \"'{t}'\"\n";
    let route_for = |exchange| format!("[[routes]]\nexchange = '{exchange}'\nexpires_after = '1m'");
    rig.configure(&format!("{unmapped}{}", route_for("")));
    rig.fail(&["run", "--drain"], 2, "sources[0].columns.expires_at is needed").await;
    rig.configure(&format!("{unmapped}columns.exchange = 'id'\n{}", route_for("other")));
    rig.fail(&["check"], 2, "the route for exchange \"other\" has expires_after").await;
    rig.configure(&format!("{unmapped}{}", route_for("other")));
    rig.succeed(&["check"]).await;
}

async fn a_table_s_own_column_does_not_become_a_deadline(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.sql("ALTER TABLE {t} DROP COLUMN fired_at; DELETE FROM {t}_migrations WHERE version = -5")
        .await;
    rig.fail(&["migrate"], 1, "has a column expires_at of its own").await;
    rig.sql(&format!(
        "ALTER TABLE {{t}} {}",
        flavor.pick(
            "RENAME expires_at TO own",
            "CHANGE expires_at own timestamp NULL",
            "RENAME expires_at TO own"
        )
    ))
    .await;
    rig.succeed(&["migrate"]).await;
    rig.succeed(&["send", "--queue", "{t}", "--expires-after", "10m", "code"]).await;
    rig.drain().await;
    assert!(expiration(&rig.messages().await[0]) > Some(300_000));
}
