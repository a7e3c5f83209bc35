//! A message that expires or keeps failing is kept, and can be brought back.

use futures_util::StreamExt;
use itertools::Itertools;
use lapin::options::BasicRejectOptions;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;
use testkit::broker::{body, message, message_id};
use testkit::{Flavor, Rig};

const SETTINGS: &str =
    "[[topology.queues]]\nname = '{t}.q'\nbindings = [{ exchange = '{t}', routing_key = 'q' }]\n";

/// With the queue's name, and its dead-letter queue's.
async fn rig_with(queue_keys: &str) -> (Rig, String, String) {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let queue = rig.fill("{t}.q");
    let dead_letters = rig.fill("{t}.q.dlq");
    rig.broker.own(&queue);
    rig.configure(&format!("{SETTINGS}{queue_keys}")).succeed(&["topology", "apply"]).await;
    (rig, queue, dead_letters)
}

async fn send(rig: &Rig, properties: &str) {
    rig.sql(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, content, message_id, properties) VALUES ('{{t}}', 'q', 'body', 'm', '{properties}')"
    ))
    .await;
    rig.drain().await;
}

/// A consumer is there already, so that a short TTL does not take the message again.
async fn expect_it_back(rig: &Rig, queue: &str, dead_letters: &str) {
    rig.broker.await_depth(dead_letters, 1).await;
    let channel = rig.broker.channel().await;
    let consuming =
        channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
    let mut consumer = consuming.await.unwrap();
    assert_eq!(rig.json(&["dlq", "redrive", queue]).await["moved"], 1);
    let back =
        tokio::time::timeout(testkit::DEADLINE, consumer.next()).await.unwrap().unwrap().unwrap();
    assert_eq!((body(&back).as_str(), message_id(&back).as_str()), ("body", "m"));
    assert_eq!((back.properties.expiration(), back.properties.delivery_mode()), (&None, &Some(2)));
    assert_eq!(rig.broker.depth(dead_letters).await, 0);
}

#[tokio::test]
async fn a_row_that_expires_is_kept() {
    let (rig, queue, dead_letters) = rig_with("").await;
    send(&rig, r#"{"expiration": 50}"#).await;
    expect_it_back(&rig, &queue, &dead_letters).await;
}

#[tokio::test]
async fn a_message_that_outlives_the_queues_ttl_is_kept() {
    let (rig, queue, dead_letters) = rig_with("message_ttl = '500ms'").await;
    send(&rig, "{}").await;
    expect_it_back(&rig, &queue, &dead_letters).await;
}

#[tokio::test]
async fn a_message_that_fails_three_times_is_kept() {
    let (rig, queue, dead_letters) = rig_with("delivery_limit = 3").await;
    send(&rig, "{}").await;
    let channel = rig.broker.channel().await;
    for _ in 0..3 {
        rig.broker.await_depth(&queue, 1).await;
        let delivery =
            channel.basic_get(queue.as_str().into(), Default::default()).await.unwrap().unwrap();
        delivery.reject(BasicRejectOptions { requeue: true }).await.unwrap();
    }
    expect_it_back(&rig, &queue, &dead_letters).await;
}

#[tokio::test]
async fn redrive_keeps_order_and_heeds_its_limit_and_dry_run() {
    let (rig, queue, dead_letters) = rig_with("").await;
    let keyed = |n| {
        let (mut headers, (body, properties)) = (FieldTable::default(), message(n));
        headers.insert("x-outbox-key".into(), AMQPValue::LongString(format!("{}", n % 7).into()));
        (body, if n < 50 { properties.with_headers(headers) } else { properties })
    };
    rig.broker.publish(&dead_letters, (0..250).map(keyed)).await;
    let expected = |found, moved, dry_run| json!({ "queue": queue, "found": found, "moved": moved, "dry_run": dry_run });
    assert_eq!(rig.json(&["dlq", "redrive", &queue, "--dry-run"]).await, expected(250, 0, true));
    assert_eq!(
        rig.json(&["dlq", "redrive", &queue, "--limit", "120"]).await,
        expected(250, 120, false)
    );
    assert_eq!(rig.json(&["dlq", "redrive", &queue]).await, expected(130, 130, false));
    let bodies = rig.broker.take_all(&queue).await.iter().map(body).collect_vec();
    assert_eq!(bodies, (0..250).map(|n| n.to_string()).collect_vec());
}

#[tokio::test]
async fn redrive_leaves_no_moved_message_behind() {
    let (rig, queue, dead_letters) = rig_with("").await;
    rig.broker.publish(&dead_letters, (0..500).map(message)).await;
    for left in [500, 400, 300, 200, 100, 0] {
        assert_eq!(rig.json(&["dlq", "redrive", &queue, "--limit", "100"]).await["found"], left);
    }
    rig.broker.await_depth(&queue, 500).await;
}

#[tokio::test]
async fn redrive_loses_nothing_when_the_queue_is_full_or_gone() {
    let (rig, queue, dead_letters) = rig_with("type = 'classic'\nmax_length = 4").await;
    rig.broker.publish(&dead_letters, (0..10).map(message)).await;
    assert!(rig.fail(&["dlq", "redrive", &queue], 1, "is full").await.starts_with("Moved 4 of 10"));
    rig.broker.await_depth(&dead_letters, 6).await;
    rig.fail(&["dlq", "redrive", &dead_letters], 1, "the queue's own name").await;
    rig.broker.delete_queue(&queue).await;
    rig.fail(&["dlq", "redrive", &queue], 1, "no queue").await;
    assert_eq!(rig.broker.depth(&dead_letters).await, 6);
}
