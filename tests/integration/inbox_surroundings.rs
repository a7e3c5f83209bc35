//! Queues and databases as they really are: streams, priorities, locks, lax commits and large bodies.

use testkit::broker::{QUORUM, message};
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Rig, Row, on_servers};

use crate::inbox::{expect_numbers, inbox};

on_servers!(
    a_repeat_does_not_wait_for_the_worker_that_has_its_row,
    large_messages_pass_the_bound_on_memory_in_order
);

async fn a_repeat_does_not_wait_for_the_worker_that_has_its_row(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let relay = rig.start().await;
    let mut worker = rig.connect().await;
    rig.broker.publish(&queue, [message(0)]).await;
    expect_numbers(&rig, 1).await;
    worker
        .run(&rig.fill("BEGIN; UPDATE {t} SET processed_at = CURRENT_TIMESTAMP WHERE id = 1"))
        .await;
    rig.broker.publish(&queue, [0, 1, 0, 2].map(message)).await;
    expect_numbers(&rig, 3).await;
    relay.await_metric("inbox_messages_total:duplicate", 2).await;
}

#[tokio::test]
async fn a_commit_is_synchronous_whatever_the_default() {
    let (mut rig, queue) = inbox(Flavor::Postgres, "", "").await;
    rig.sql("ALTER TABLE {t} ADD how text DEFAULT current_setting('synchronous_commit')").await;
    for (n, default) in ["off", "local", "remote_write", "remote_apply"].into_iter().enumerate() {
        rig.broker.publish(&queue, [message(n)]).await;
        let url = format!("{}?options=-c%20synchronous_commit%3D{default}", rig.database_url);
        rig.set("database.url", url).drain().await;
    }
    assert_eq!(
        rig.column("SELECT how FROM {t} ORDER BY id").await,
        ["on", "on", "on", "remote_apply"]
    );
    rig.sql("ALTER TABLE {t} SET UNLOGGED").await;
    assert!(rig.finding("durability").await.contains("UNLOGGED"));
    rig.fail(&["run"], 1, "SET LOGGED").await;
}

#[tokio::test]
async fn a_stream_is_refused_and_doctor_says_what_to_check_of_any_other_queue() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let queue = rig.fill("{t}.in");
    rig.as_inbox("", "declare = false").succeed(&["migrate"]).await;
    rig.broker.declare_queue(&queue, &[("x-queue-type", "stream")]).await;
    rig.fail(&["run"], 1, "is a stream").await;
    assert!(rig.finding("stream").await.contains("would skip"));

    // Other brokers take a stream's offset on any queue, so of them this says nothing.
    let proxy = Proxy::to(&rig.broker.url).await;
    proxy.set(Mode::Replace(*b"itMQ", *b"leMQ"));
    let mut command = rig.command(&["run"]);
    command.env("OUTBOX_BROKER__URL", &proxy.url);
    let error = String::from_utf8(testkit::rig::output(command).await.stderr).unwrap();
    assert!(error.contains("the broker is not RabbitMQ, and calls itself \"RabbleMQ\""), "{error}");
    assert!(!error.contains("is a stream"), "{error}");

    rig.broker.delete_queue(&queue).await;
    rig.broker.declare_queue(&queue, QUORUM).await;
    assert_eq!(rig.finding("stream").await, "");
    assert!(rig.finding("delivery_limit").await.contains("delivery-limit"));
}

#[tokio::test]
async fn an_inbox_points_out_a_keyed_message_that_has_a_priority() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.configure("[[inboxes]]\nqueue = '{t}'\ntable = '{t}_in'\n[[routes]]\nexchange = '{t}'\nkeep_priority = true");
    rig.succeed(&["migrate"]).await;
    rig.insert([Row::new(1).key("k"), Row::new(2).properties(r#"{"priority":9}"#)]).await;
    assert_eq!(rig.finding("priority").await, "");
    rig.insert([Row::new(3).key("k").properties(r#"{"priority":9}"#)]).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_messages_total:stored", 3).await;
    assert_eq!(relay.stop().await.matches("both an ordering key and a priority").count(), 1);
    assert_eq!(rig.finding("priority").await.matches("has both").count(), 1);
}

/// Two are larger than what the inbox reads ahead.
async fn large_messages_pass_the_bound_on_memory_in_order(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let text = "é'\\".repeat(2_500_000);
    let bodies = [text.as_bytes(), b"small", &vec![0xff; 5_000_000]];
    rig.broker
        .publish(&queue, bodies.iter().zip(0..).map(|(it, n)| (it.to_vec(), message(n).1)))
        .await;
    rig.drain().await;
    let stored = rig
        .column("SELECT COALESCE(content, concat(length(content_bytes))) FROM {t} ORDER BY id")
        .await;
    assert!(stored == [&text, "small", "5000000"]);
}
