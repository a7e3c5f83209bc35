//! Each message becomes one row, whole and in the queue's order.

use itertools::Itertools;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use serde_json::{Value, json};
use testkit::broker::message;
use testkit::rig::succeed;
use testkit::server::tool;
use testkit::{Flavor, Rig, Row, on_databases};

on_databases!(
    messages_are_stored_once_and_in_order,
    bodies_and_headers_are_stored_without_loss,
    ids_are_compared_exactly,
    retention_deletes_processed_rows_only,
    the_printed_sql_makes_a_working_inbox,
);

/// Migrated and declared, with its queue's name.
pub async fn inbox(flavor: Flavor, inbox_keys: &str, queue_keys: &str) -> (Rig, String) {
    let mut rig = Rig::unmigrated(flavor).await;
    rig.as_inbox(inbox_keys, queue_keys).succeed(&["migrate"]).await;
    rig.succeed(&["topology", "apply"]).await;
    let queue = rig.fill("{t}.in");
    (rig, queue)
}

pub async fn expect_numbers(rig: &Rig, count: usize) {
    rig.await_count("1 = 1", count).await;
    let stored = rig.column("SELECT content FROM {t} ORDER BY id").await;
    assert!(stored == (0..count).map(|n| n.to_string()).collect_vec(), "out of order");
}

async fn messages_are_stored_once_and_in_order(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let first = rig.start().await;
    let second = rig.start().await;
    second.await_status("/readyz", 200).await;
    let with_repeats = (0..3000).flat_map(|n| [n, n / 2]);
    rig.broker.publish(&queue, with_repeats.map(message)).await;
    expect_numbers(&rig, 3000).await;
    for outcome in ["stored", "duplicate"] {
        let name = format!("inbox_messages_total:{outcome}");
        let sum = async || first.metric(&name).await.unwrap() + second.metric(&name).await.unwrap();
        testkit::await_value(outcome, 3000.0, sum).await;
    }
    first.stop().await;
    second.stop().await;
    assert_eq!(rig.broker.depth(&queue).await, 0);
}

async fn hex_bodies(rig: &Rig) -> Vec<String> {
    let hex = rig.flavor.pick(
        "COALESCE('t' || encode(convert_to(content, 'UTF8'), 'hex'), 'b' || encode(content_bytes, 'hex'))",
        "lower(COALESCE(concat('t', hex(content)), concat('b', hex(content_bytes))))",
        "lower(iif(content IS NULL, 'b' || hex(content_bytes), 't' || hex(content)))",
    );
    rig.column(&format!("SELECT {hex} FROM {{t}} ORDER BY id")).await
}

async fn bodies_and_headers_are_stored_without_loss(flavor: Flavor) {
    use AMQPValue::*;
    let (rig, queue) = inbox(flavor, "", "").await;
    let table = |name: &str, value| {
        let mut table = lapin::types::FieldTable::default();
        table.insert(name.into(), value);
        AMQPValue::FieldTable(table)
    };
    let cases = [
        (Void, json!(null)),
        (Boolean(true), json!(true)),
        (ShortShortInt(-8), json!(-8)),
        (ShortShortUInt(200), json!(200)),
        (ShortInt(-300), json!(-300)),
        (ShortUInt(60_000), json!(60_000)),
        (LongInt(i32::MIN), json!(i32::MIN)),
        (LongUInt(u32::MAX), json!(u32::MAX)),
        (LongLongInt(i64::MIN), json!(i64::MIN)),
        (Float(0.5), json!(0.5)),
        (Double(0.1), json!(0.1)),
        (
            AMQPValue::DecimalValue(self::DecimalValue { scale: 2, value: 1999 }),
            json!({ "$decimal": "1999e-2" }),
        ),
        (Timestamp(1_700_000_000), json!({ "$timestamp": 1_700_000_000 })),
        (LongString("订\0'\"\\🎉".into()), json!("订\0'\"\\🎉")),
        (LongString(vec![0xff, 0].into()), json!({ "$string": "ff00" })),
        (ByteArray(vec![1, 0].into()), json!({ "$bytes": "0100" })),
        (FieldArray(vec![Boolean(false), table("a", Void)].into()), json!([false, { "a": null }])),
        (table("$bytes", LongInt(1)), json!({ "$table": { "$bytes": 1 } })),
    ];
    let mut headers = self::FieldTable::default();
    for (n, (value, _)) in cases.iter().enumerate() {
        headers.insert(format!("h{n}").into(), value.clone());
    }
    let properties =
        BasicProperties::default().with_headers(headers).with_type("t".into()).with_priority(3);
    let large = "x".repeat(2 << 20);
    let texts =
        ["", "NULL", "订单 🎉 '); -- \\' \" {a,b} ", &large].map(|text| ('t', text.as_bytes()));
    let bodies = [&texts[..], &[('b', b"a\0b"), ('b', &[0xff, 0xfe])]].concat();
    rig.broker
        .publish(&queue, bodies.iter().map(|(_, body)| (body.to_vec(), properties.clone())))
        .await;

    let relay = rig.start().await;
    relay.await_metric("inbox_without_id_total", bodies.len()).await;
    let expected =
        bodies.iter().map(|(kind, body)| format!("{kind}{}", hex::encode(body))).collect_vec();
    assert!(hex_bodies(&rig).await == expected);
    let object = async |column| -> Value {
        serde_json::from_str(&rig.column(&format!("SELECT {column} FROM {{t}}")).await[0]).unwrap()
    };
    let stored = object("headers").await;
    for (n, (_, expected)) in cases.iter().enumerate() {
        assert_eq!(stored.get(format!("h{n}")), Some(expected));
    }
    assert_eq!(object("properties").await, json!({ "type": "t", "priority": 3 }));
}

async fn ids_are_compared_exactly(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let ids = ["a", "A", "á", "a ", "a  ", "🎉", "🎊"];
    rig.broker.publish(&queue, ids.iter().chain(&ids).map(message)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_messages_total:duplicate", ids.len()).await;
    assert_eq!(rig.count("1 = 1").await, ids.len());
}

async fn retention_deletes_processed_rows_only(flavor: Flavor) {
    let (mut rig, queue) = inbox(flavor, "", "").await;
    let old = flavor.in_seconds(-7200);
    let now = flavor.in_seconds(0);
    rig.sql(&format!(
        "INSERT INTO {{t}} (queue, content, inserted_at, processed_at) VALUES
         ('{queue}', 'waiting', {old}, NULL), ('{queue}', 'old', {old}, {old}), ('{queue}', 'recent', {old}, {now})"
    ))
    .await;
    let _relay = rig.set("retention.processed", "1h").start().await;
    rig.await_count("content = 'old'", 0).await;
    assert_eq!(rig.column("SELECT content FROM {t} ORDER BY id").await, ["waiting", "recent"]);
}

async fn the_printed_sql_makes_a_working_inbox(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    rig.sql("SELECT 1").await;
    rig.as_inbox("", "").fail(&["run"], 1, "run `outbox-relay migrate`").await;
    rig.sql(&rig.succeed(&["migrate", "--print", "--dialect", flavor.name()]).await).await;
    assert_eq!(rig.json(&["migrate"]).await["tables"][0]["result"], "unchanged");
    rig.succeed(&["topology", "apply"]).await;
    rig.broker.publish(&rig.fill("{t}.in"), (0..3).map(message)).await;
    rig.drain().await;
    expect_numbers(&rig, 3).await;
}

#[tokio::test]
async fn a_row_keeps_its_names_from_table_to_table() {
    let sender = Rig::new(Flavor::Sqlite).await;
    let binding = format!("bindings = [{{ exchange = '{}', routing_key = '#' }}]", sender.name);
    let (receiver, queue) = inbox(Flavor::Postgres, "", &binding).await;
    sender.insert([Row::new("paid").to("order.paid").key("order-7")]).await;
    sender.drain().await;
    receiver.drain().await;
    let id = sender.json(&["show", "1"]).await["message_id"].as_str().unwrap().to_owned();
    let row = receiver
        .sql("SELECT queue, exchange, routing_key, message_id, ordering_key, content FROM {t}")
        .await;
    assert_eq!(
        row.concat().into_iter().flatten().collect_vec(),
        [&queue, &sender.name, "order.paid", &id, "order-7", "paid"]
    );
}

#[tokio::test]
async fn a_queues_name_stays_text_in_the_metrics() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let queue = rig.fill("{t}\"} 1\\");
    rig.broker.declare_queue(&queue, &[]).await;
    rig.configure(&format!("[[inboxes]]\nqueue = '{queue}'"));
    let relay = rig.spawn(rig.command(&["run", "--migrate"])).await;
    relay.await_status("/readyz", 200).await;
    let scrape = relay.get("/metrics").await.1;
    assert!(
        scrape.contains(&rig.fill(r#"outbox_inbox_subscribed{queue="{t}\"} 1\\"} 1"#)),
        "{scrape}"
    );
    let mut promtool = tool("promtool", "promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(std::fs::File::open(rig.write("scrape", scrape)).unwrap());
    succeed(promtool).await;
}
