//! Dead letters show everywhere with their causes, and looking at them costs them nothing.

use futures_util::future::join_all;
use itertools::Itertools;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};
use testkit::broker::{body, header, message};
use testkit::{Flavor, Rig, await_value, on_databases};

use crate::inbox::inbox;
use crate::inbox_trouble::reject_poison;

on_databases!(dead_letters_show_in_status_doctor_the_metrics_and_the_api);

async fn dead_letters_show_in_status_doctor_the_metrics_and_the_api(flavor: Flavor) {
    let (mut rig, queue) = inbox(flavor, "", "").await;
    reject_poison(&rig).await;
    let status = async |rig: &Rig| rig.json(&["status"]).await["inboxes"][0].take();
    assert_eq!(status(&rig).await["dead_letters"], 0);
    let poison = |n| (b"poison".to_vec(), message(n).1);
    rig.broker.publish(&queue, (0..51).map(poison)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_dead_letters", 51).await;
    let recorded = async || status(&rig).await["dead_letter_causes"][0]["messages"].take();
    await_value("the causes", json!(51), recorded).await;

    let of_api = relay.read(&format!("inboxes/{queue}")).await;
    let cause = of_api["dead_letter_causes"][0]["cause"].as_str().unwrap();
    assert!(of_api["dead_letters"] == 51 && cause.starts_with("database: "), "{of_api}");
    assert!(rig.succeed(&["status"]).await.contains(&format!("51 dead letter(s): {cause}")));
    assert_eq!(
        rig.finding("dead_letters").await,
        format!("51 message(s) in \"{queue}.dlq\"; 51 for: {cause}")
    );
    let listed = relay.read(&format!("inboxes/{queue}/dead_letters?limit=2")).await;
    assert_eq!(listed["found"], 51);
    assert_eq!(field(&listed, "message_id"), ["0", "1"]);
    assert!(field(&listed, "cause")[0].starts_with("database: "));

    relay.stop().await;
    rig.broker.await_depth(&format!("{queue}.dlq"), 51).await;
    rig.succeed(&["dlq", "redrive", &queue, "--limit", "50"]).await;
    assert_eq!(status(&rig).await["dead_letter_causes"][0]["messages"], 1);
    assert_eq!(rig.column("SELECT COUNT(*) FROM {t}_causes").await, ["1"]);
    rig.set("broker.url", format!("amqp://127.0.0.1:{}", testkit::server::free_port()));
    let unknown = status(&rig).await;
    assert!(unknown["dead_letters"].is_null() && unknown["dead_letters_error"].is_string());
}

#[tokio::test]
async fn the_causes_of_dead_letters_that_were_taken_away_are_forgotten() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    reject_poison(&rig).await;
    rig.broker.publish(&queue, [message("poison")]).await;
    let relay = rig.start().await;
    let kept = async || rig.sql("SELECT id FROM {t}_causes").await.len();
    relay.await_metric("inbox_dead_letters", 1).await;
    await_value("the cause", 1, kept).await;
    rig.broker.take_all(&format!("{queue}.dlq")).await;
    await_value("no cause", 0, kept).await;
}

fn field<'a>(list: &'a Value, name: &str) -> Vec<&'a str> {
    list["messages"].as_array().unwrap().iter().map(|it| it[name].as_str().unwrap()).collect()
}

fn dead_letter(n: usize) -> (Vec<u8>, BasicProperties) {
    let (body, properties) = message(n);
    let mut headers = FieldTable::default();
    headers
        .insert("x-outbox-error".into(), AMQPValue::LongString(format!("cause \u{1b}{n}").into()));
    (body, properties.with_headers(headers))
}

#[tokio::test]
async fn looks_keep_every_message_and_their_order_whatever_the_delivery_limit() {
    let limited = [("x-queue-type", "quorum"), ("x-delivery-limit", "1")];
    for arguments in [&limited[..], &[]] {
        let rig = Rig::unmigrated(Flavor::Sqlite).await;
        let dead_letters = rig.fill("{t}.dlq");
        rig.broker.declare_queue(&dead_letters, arguments).await;
        rig.broker.publish(&dead_letters, (0..40).map(dead_letter)).await;
        let look = async |limit: usize| {
            let list = rig.json(&["dlq", "list", "{t}", "--limit", &limit.to_string()]).await;
            assert_eq!(list["found"], 40);
            assert_eq!(
                field(&list, "cause"),
                (0..limit.min(40)).map(|n| format!("cause \u{1b}{n}")).collect_vec()
            );
        };
        for limit in [3, 5, 100, 1, 20] {
            look(limit).await;
        }
        join_all([7; 6].map(look)).await;
        let printed = rig.succeed(&["dlq", "list", "{t}"]).await;
        assert!(
            printed.contains("cause \\u{1b}19") && printed.contains("20 of 40 message(s)"),
            "{printed}"
        );
        rig.broker.await_depth(&dead_letters, 40).await;
        let bodies = rig.broker.take_all(&dead_letters).await.iter().map(body).collect_vec();
        assert_eq!(bodies, (0..40).map(|n| n.to_string()).collect_vec());
    }
}

#[tokio::test]
async fn what_the_broker_dead_lettered_keeps_its_cause_and_origin_through_looks() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let queue = rig.fill("{t}.q");
    rig.broker.own(&queue);
    rig.configure(
        "[[topology.queues]]\nname = '{t}.q'\nbindings = [{ exchange = '{t}', routing_key = 'q' }]",
    );
    rig.insert([testkit::Row::new("late").to("q").key("k").properties(r#"{"expiration": 1}"#)])
        .await;
    rig.drain().await;
    rig.broker.await_depth(&format!("{queue}.dlq"), 1).await;
    for _ in 0..4 {
        let list = rig.json(&["dlq", "list", &queue]).await;
        let fields =
            ["cause", "exchange", "routing_key", "ordering_key"].map(|it| field(&list, it)[0]);
        assert_eq!(fields, ["expired: its time to live ran out", &rig.name, "q", "k"]);
    }
    rig.fail(&["dlq", "list", "{t}.q.dlq"], 1, "the queue's own name").await;
    assert_eq!(rig.json(&["dlq", "redrive", &queue]).await["moved"], 1);
    let back = rig.broker.take_all(&queue).await;
    assert_eq!(header(&back[0], "x-outbox-routing-key"), Some(&AMQPValue::LongString("q".into())));
}
