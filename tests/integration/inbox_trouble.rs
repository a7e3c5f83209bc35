//! Only a message that the database rejects is dead-lettered, and none is dropped.

use futures_util::StreamExt;
use itertools::Itertools;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use testkit::broker::{body, header, message};
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Rig, on_databases, on_servers};

use crate::inbox::{expect_numbers, inbox};

on_databases!(a_rejected_message_is_dead_lettered_and_its_batch_unharmed);
on_servers!(an_outage_dead_letters_nothing_and_ends_the_subscription_once);

pub async fn reject_poison(rig: &Rig) {
    rig.sql(match rig.flavor {
        Flavor::Postgres => "ALTER TABLE {t} ADD CONSTRAINT {t}_rule CHECK (content <> 'poison')",
        Flavor::Mysql | Flavor::Mariadb => "ALTER TABLE {t} MODIFY content varchar(5)",
        Flavor::Sqlite => {
            "CREATE TRIGGER rule BEFORE INSERT ON {t} WHEN new.content = 'poison' BEGIN SELECT RAISE(ABORT, 'no'); END"
        }
    })
    .await;
}

async fn publish_with_poison(rig: &Rig, queue: &str) {
    let messages = (0..100).map(message).chain([message("poison")]).chain((100..200).map(message));
    rig.broker.publish(queue, messages).await;
}

async fn a_rejected_message_is_dead_lettered_and_its_batch_unharmed(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    reject_poison(&rig).await;
    publish_with_poison(&rig, &queue).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_messages_total:dead_lettered", 1).await;
    expect_numbers(&rig, 200).await;
    assert!(!relay.stop().await.contains("poison"));
    assert_eq!(rig.broker.depth(&queue).await, 0);
    let letters = rig.broker.take_all(&format!("{queue}.dlq")).await;
    assert_eq!(letters.iter().map(body).collect_vec(), ["poison"]);
    let cause = header(&letters[0], "x-outbox-error").and_then(AMQPValue::as_long_string);
    assert!(cause.unwrap().to_string().starts_with("database: "));
}

#[tokio::test]
async fn a_message_is_held_until_there_is_a_dead_letter_queue_and_stored_after_a_redrive() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "dead_letter = false").await;
    let dead_letters = format!("{queue}.dlq");
    reject_poison(&rig).await;
    publish_with_poison(&rig, &queue).await;
    let relay = rig.start().await;
    expect_numbers(&rig, 200).await;
    relay.await_metric("inbox_held_messages", 1).await;
    assert!(relay.stop().await.contains("does not exist; declare it"));
    rig.broker.await_depth(&queue, 1).await;

    let relay = rig.start().await;
    relay.await_metric("inbox_held_messages", 1).await;
    rig.broker.declare_queue(&dead_letters, &[]).await;
    relay.await_metric("inbox_messages_total:dead_lettered", 1).await;
    relay.await_metric("inbox_held_messages", 0).await;
    rig.sql("DROP TRIGGER rule").await;
    rig.succeed(&["dlq", "redrive", &queue]).await;
    rig.await_count("content = 'poison' AND routing_key = '{t}.in'", 1).await;
}

async fn an_outage_dead_letters_nothing_and_ends_the_subscription_once(flavor: Flavor) {
    let (mut rig, queue) = inbox(flavor, "", "").await;
    let proxy = Proxy::to(&rig.database_url).await;
    let relay = rig.set("database.url", &proxy.url).set("database.timeout", "2s").start().await;
    for (round, mode) in [Mode::Refuse, Mode::BlackHole].into_iter().enumerate() {
        relay.await_status("/readyz", 200).await;
        proxy.set(mode);
        rig.broker.publish(&queue, (round * 50..round * 50 + 50).map(message)).await;
        relay.await_metric("inbox_subscribed", 0).await;
        relay.await_metric("inbox_database_up", 0).await;
        rig.broker.await_depth(&queue, 50).await;
        assert_eq!((relay.get("/healthz").await.0, relay.get("/readyz").await.0), (200, 503));
        proxy.set(Mode::Pass);
        expect_numbers(&rig, round * 50 + 50).await;
    }
    for headers in rig.column("SELECT headers FROM {t} WHERE headers IS NOT NULL").await {
        let headers: serde_json::Value = serde_json::from_str(&headers).unwrap();
        assert!(headers["x-delivery-count"].as_i64() <= Some(1), "{headers}");
    }
    assert_eq!(rig.broker.depth(&format!("{queue}.dlq")).await, 0);
}

/// Closing the subscription takes a while if the broker is silent too.
#[tokio::test]
async fn a_check_that_fails_late_leaves_the_database_counted_as_down() {
    let (mut rig, _) = inbox(Flavor::Postgres, "", "").await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    let relay = rig.set("database.url", &database.url).set("broker.url", &broker.url).start().await;
    relay.await_status("/readyz", 200).await;
    database.set(Mode::HoldAnswers);
    relay.await_metric("inbox_database_up", 0).await;
    broker.set(Mode::HoldAnswers);
    database.set(Mode::Refuse);
    testkit::await_that("the failure to be logged", async || {
        assert_eq!(relay.metric("inbox_database_up").await, Some(0.0));
        relay.process.log().contains("cannot consume the queue")
    })
    .await;
}

/// More often than the broker's default delivery limit allows.
#[tokio::test]
async fn crashes_dead_letter_nothing() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    rig.broker.publish(&queue, [message(0)]).await;
    for _ in 0..25 {
        let channel = rig.broker.channel().await;
        let consuming = channel.basic_consume(
            queue.as_str().into(),
            "".into(),
            Default::default(),
            Default::default(),
        );
        let mut consumer = consuming.await.unwrap();
        tokio::time::timeout(testkit::DEADLINE, consumer.next()).await.unwrap().unwrap().unwrap();
        channel.close(200, "unacked".into()).await.unwrap();
    }
    let _relay = rig.start().await;
    expect_numbers(&rig, 1).await;
}

#[tokio::test]
async fn a_deleted_queue_is_declared_again_or_waited_for() {
    for is_ours in [true, false] {
        let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
        let queue = rig.fill("{t}.in");
        rig.as_inbox("", if is_ours { "" } else { "declare = false" });
        let relay = rig.spawn(rig.command(&["run", "--migrate"])).await;
        for n in 0..2 {
            if !is_ours {
                relay.await_metric("inbox_subscribed", 0).await;
                rig.broker.declare_queue(&queue, &[]).await;
            }
            relay.await_metric("inbox_subscribed", 1).await;
            rig.broker.publish(&queue, [message(n)]).await;
            expect_numbers(&rig, n + 1).await;
            rig.broker.delete_queue(&queue).await;
            relay.await_log("cancelled").await;
            if n == 0 && is_ours {
                relay.await_log("again").await;
            }
        }
    }
}

#[tokio::test]
async fn a_delivery_limit_on_an_inboxs_queue_is_refused() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.as_inbox("", "delivery_limit = 3").fail(&["run"], 2, "takes no delivery_limit").await;
}

#[tokio::test]
async fn a_late_exchange_is_bound_and_a_deleted_dead_letter_queue_comes_back() {
    let (mut rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    reject_poison(&rig).await;
    let relay =
        rig.as_inbox("", "bindings = [{ exchange = '{t}.late', routing_key = '#' }]").start().await;
    relay.await_metric("inbox_subscribed", 1).await;
    let late = rig.fill("{t}.late");
    rig.broker.declare_exchange(&late, false).await;
    relay.await_log("can apply the topology again").await;
    let channel = rig.broker.channel().await;
    channel
        .basic_publish(late.into(), "any".into(), Default::default(), b"0", Default::default())
        .await
        .unwrap();
    expect_numbers(&rig, 1).await;

    rig.broker.delete_queue(&format!("{queue}.dlq")).await;
    rig.broker.publish(&queue, [message("poison")]).await;
    relay.await_metric("inbox_messages_total:dead_lettered", 1).await;
}

#[tokio::test]
async fn a_batch_that_is_too_slow_for_the_database_is_stored_bit_by_bit() {
    let (mut rig, queue) = inbox(Flavor::Postgres, "prefetch = 80", "").await;
    rig.sql("ALTER TABLE {t} ADD CHECK (pg_sleep(0.1)::text = '')").await;
    rig.broker.publish(&queue, (0..40).map(message)).await;
    let _relay = rig.set("database.timeout", "1s").start().await;
    expect_numbers(&rig, 40).await;
}

/// The broker adds a header to a redelivery, also to a frame that is full.
#[tokio::test]
async fn a_message_that_outgrows_its_frame_is_stored() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    let mut headers = FieldTable::default();
    headers.insert("h".into(), AMQPValue::LongString("x".repeat(131_030).into()));
    let full = (Vec::new(), BasicProperties::default().with_headers(headers));
    rig.broker.publish(&queue, (0..20).map(message).chain([full])).await;
    let channel = rig.broker.channel().await;
    let consuming = channel.basic_consume(
        queue.as_str().into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    let mut consumer = consuming.await.unwrap();
    assert_eq!(consumer.by_ref().take(21).count().await, 21);
    channel.close(200, "unacked".into()).await.unwrap();
    rig.broker.await_depth(&queue, 21).await;
    let _relay = rig.start().await;
    rig.await_count("1 = 1", 21).await;
}

#[tokio::test]
async fn an_unreadable_message_is_named_and_those_ahead_are_stored() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    let mut headers = FieldTable::default();
    headers.insert("~~~~".into(), AMQPValue::Void);
    // The client library would not send such a name.
    let proxy = Proxy::to(&rig.broker.url).await;
    proxy.set(Mode::Replace(*b"~~~~", [0xff; 4]));
    let unreadable = (Vec::new(), BasicProperties::default().with_headers(headers));
    rig.broker.publish(&queue, (0..20).map(message)).await;
    testkit::broker::Broker::new(&proxy.url).publish(&queue, [unreadable]).await;
    let relay = rig.start().await;
    relay.await_log("a name in it is not UTF-8").await;
    expect_numbers(&rig, 20).await;
    let (status, text) = relay.get("/readyz").await;
    assert!(
        status == 503 && text.contains("at stage consume") && text.contains("reject it"),
        "{text}"
    );
    rig.broker.await_depth(&queue, 1).await;
}
