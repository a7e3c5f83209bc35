//! What an inbox takes for a repeat, and what it does rather than lose or reorder a message.

use itertools::Itertools;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use testkit::broker::{QUORUM, message};
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, await_that, on_databases};

use crate::inbox::{expect_numbers, inbox};

on_databases!(
    a_different_message_under_a_known_id_is_stored_once_as_dead,
    id_clash_can_process_or_drop_thousands_with_one_id,
    a_dead_letter_keeps_its_place_in_its_key,
    only_its_own_message_fills_a_placeholder_with_or_without_an_id,
    deleted_rows_are_no_loss_and_a_count_that_falls_is_one,
);
on_databases!(a_row_that_a_trigger_swallows_is_dead_lettered: postgres = Postgres, sqlite = Sqlite);

fn with_id(id: &str, body: impl AsRef<[u8]>) -> (Vec<u8>, BasicProperties) {
    (body.as_ref().to_vec(), message(id).1)
}

fn with_headers(
    (body, properties): (Vec<u8>, BasicProperties),
    headers: &[(&str, &str)],
) -> (Vec<u8>, BasicProperties) {
    let mut table = FieldTable::default();
    for (name, value) in headers {
        table.insert((*name).into(), AMQPValue::LongString((*value).into()));
    }
    (body, properties.with_headers(table))
}

async fn a_different_message_under_a_known_id_is_stored_once_as_dead(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let via = |exchange, routing_key| {
        with_headers(
            with_id("1", "paid"),
            &[("x-outbox-exchange", exchange), ("x-outbox-routing-key", routing_key)],
        )
    };
    let all = || {
        let bodies = ["paid", "refunded", "paid ", "Paid", ""].map(|body| with_id("1", body));
        bodies.into_iter().chain([with_id("1", b"\xff"), via("other", &queue), via("", "other")])
    };
    // Within one batch, and then against the table. Other headers make no other message.
    rig.broker.publish(&queue, all().chain(all())).await;
    rig.drain().await;
    rig.broker
        .publish(&queue, all().chain([with_headers(with_id("1", "paid"), &[("try", "2")])]))
        .await;
    rig.drain().await;
    assert_eq!(rig.column("SELECT content FROM {t} WHERE dead_at IS NULL").await, ["paid"]);
    assert_eq!(
        rig.count("last_error LIKE 'id clash: %' AND dead_at IS NOT NULL AND message_id = '1'")
            .await,
        7
    );
    assert!(rig.finding("dead_rows").await.contains("id clash"));

    // A clash is known even once the first row is gone.
    rig.sql("DELETE FROM {t} WHERE dead_at IS NULL").await;
    rig.broker.publish(&queue, [with_id("1", "refunded")]).await;
    rig.drain().await;
    assert_eq!(rig.json(&["inbox", "retry", "--state", "dead", "--yes"]).await["changed"], 7);
    assert_eq!(rig.count("content = 'refunded'").await, 1);
}

async fn id_clash_can_process_or_drop_thousands_with_one_id(flavor: Flavor) {
    for (policy, stored) in [("process", 2000), ("Drop", 1)] {
        let (rig, queue) = inbox(flavor, &format!("id_clash = '{policy}'"), "").await;
        let relay = rig.start().await;
        rig.broker
            .publish(&queue, (0..2000).chain(0..500).map(|n| with_id("1", n.to_string())))
            .await;
        relay.await_metric("inbox_messages_total", 2500).await;
        expect_numbers(&rig, stored).await;
        assert_eq!(rig.count("dead_at IS NOT NULL").await, 0);
        assert!(relay.metric("inbox_id_clashes_total").await >= Some(1999.0));
    }
}

async fn a_dead_letter_keeps_its_place_in_its_key(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    crate::inbox_evidence::refuse(&rig, "NEW.content = '1'", "P0001", 1644).await;
    let keyed = |n| with_headers(message(n), &[("x-outbox-key", "k")]);
    rig.broker.publish(&queue, (0..4).map(keyed)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_backlog_rows:held", 2).await;
    let dead = rig.json(&["inbox", "list", "--state", "dead"]).await["rows"][0].take();
    assert!(dead["last_error"].as_str().unwrap().starts_with("dead-lettered: "), "{dead}");
    let retried = rig.json(&["inbox", "retry", &dead["id"].to_string()]).await;
    assert_eq!(retried["changed"], 0);

    // Too early: the table still refuses it.
    relay.await_metric("inbox_messages_total:dead_lettered", 1).await;
    rig.succeed(&["dlq", "redrive", &queue]).await;
    relay.await_metric("inbox_messages_total:dead_lettered", 2).await;
    assert_eq!(rig.count("dead_at IS NOT NULL").await, 1);

    crate::inbox_evidence::relent(&rig).await;
    rig.succeed(&["dlq", "redrive", &queue]).await;
    relay.await_metric("inbox_backlog_rows:ready", 4).await;
    expect_numbers(&rig, 4).await;
}

async fn only_its_own_message_fills_a_placeholder_with_or_without_an_id(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "id_clash = 'process'", "").await;
    crate::inbox_evidence::refuse(&rig, "NEW.content IN ('0', '1', '3')", "P0001", 1644).await;
    let keyed = |message| with_headers(message, &[("x-outbox-key", "k")]);
    // One has an id that another takes up later, one has none, and one is a clash itself.
    let messages = [
        with_id("a", "0"),
        with_id("", "1"),
        with_id("a", "2"),
        with_id("a", "3"),
        with_id("b", "4"),
    ];
    rig.broker.publish(&queue, messages.map(keyed)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_messages_total:dead_lettered", 3).await;
    relay.await_metric("inbox_backlog_rows:held", 2).await;
    rig.succeed(&["dlq", "redrive", &queue]).await;
    relay.await_metric("inbox_messages_total:dead_lettered", 6).await;
    assert_eq!(rig.count("dead_at IS NOT NULL").await, 3);

    crate::inbox_evidence::relent(&rig).await;
    rig.succeed(&["dlq", "redrive", &queue]).await;
    relay.await_metric("inbox_backlog_rows:ready", 5).await;
    expect_numbers(&rig, 5).await;
}

#[tokio::test]
async fn a_tally_that_refuses_writes_is_no_message_s_fault_on_postgres() {
    let (rig, queue) = inbox(Flavor::Postgres, "", "").await;
    rig.sql("ALTER TABLE {t}_tally ADD CONSTRAINT never CHECK (false)").await;
    rig.broker.publish(&queue, (0..5).map(message)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_stalled", 1).await;
    rig.sql("ALTER TABLE {t}_tally DROP CONSTRAINT never").await;
    expect_numbers(&rig, 5).await;
    assert_eq!(relay.metric("inbox_messages_total:dead_lettered").await, Some(0.0));
}

#[tokio::test]
async fn a_keyed_message_beyond_the_packet_limit_is_dead_lettered_each_time_on_private_mariadb() {
    let _turn = turn().await;
    let server = Server::database(Flavor::Mariadb, &["--max-allowed-packet=1M"]).await;
    let mut rig = Rig::on(Flavor::Mariadb, Some(server.url()), None, &[]).await;
    rig.as_inbox("", "").succeed(&["migrate"]).await;
    rig.succeed(&["topology", "apply"]).await;
    let large = || with_headers(with_id("large", vec![b'x'; 1 << 20]), &[("x-outbox-key", "k")]);
    rig.broker.publish(&rig.fill("{t}.in"), [large(), large(), message("small")]).await;
    rig.drain().await;
    assert_eq!(rig.broker.depth(&rig.fill("{t}.in.dlq")).await, 2);
    assert_eq!(rig.column("SELECT message_id FROM {t} ORDER BY id").await, ["large", "small"]);
}

async fn a_row_that_a_trigger_swallows_is_dead_lettered(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    rig.sql(flavor.pick(
        "CREATE FUNCTION {t}_flaws() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
         CREATE TRIGGER rule BEFORE INSERT ON {t} FOR EACH ROW WHEN (NEW.content = 'odd') EXECUTE FUNCTION {t}_flaws()",
        "",
        "CREATE TRIGGER rule BEFORE INSERT ON {t} WHEN NEW.content = 'odd' BEGIN SELECT RAISE(IGNORE); END",
    ))
    .await;
    rig.broker.publish(&queue, ["0", "odd", "1"].map(message)).await;
    rig.drain().await;
    expect_numbers(&rig, 2).await;
    assert_eq!(rig.broker.depth(&format!("{queue}.dlq")).await, 1);
}

async fn deleted_rows_are_no_loss_and_a_count_that_falls_is_one(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let relay = rig.start().await;
    for round in 1..=2 {
        rig.broker.publish(&queue, (0..30).map(message)).await;
        relay.await_metric("inbox_messages_total:stored", 30 * round).await;
        rig.sql("DELETE FROM {t}").await;
    }
    assert_eq!(relay.metric("inbox_lost_total").await, Some(0.0));
    rig.sql("UPDATE {t}_tally SET stored_count = 45").await;
    relay.await_metric("inbox_lost_total", 15).await;
    await_that("status to tell", async || {
        rig.succeed(&["status"]).await.contains("has lost 15 message(s)")
    })
    .await;
    relay.stop().await;
    assert_eq!(rig.column("SELECT lost_count FROM {t}_tally").await, ["15"]);
}

#[tokio::test]
async fn a_sequence_below_the_stored_ids_is_a_stall_that_blames_no_message_on_postgres() {
    // The next id is taken, or it is free and would put a message ahead of older ones.
    for first_stored in [1, 1_000_000] {
        let (rig, queue) = inbox(Flavor::Postgres, "", "").await;
        rig.generate(5000, "id, queue, content", &format!("{first_stored} + n, '{queue}', n"))
            .await;
        rig.broker.publish(&queue, (5000..5040).map(message)).await;
        let relay = rig.start().await;
        relay.await_metric("inbox_stalled", 1).await;
        let stall = relay.get("/readyz").await.1;
        assert!(stall.contains(&rig.fill("sequence {t}_id_seq")), "{stall}");
        rig.sql(stall.rsplit("; ").next().unwrap()).await;
        expect_numbers(&rig, 5040).await;
        assert_eq!(relay.metric("inbox_messages_total:dead_lettered").await, Some(0.0));
    }
}

#[tokio::test]
async fn a_queue_without_a_single_active_consumer_gets_one_consumer_all_the_same() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let queue = rig.fill("{t}.in");
    rig.as_inbox("prefetch = 10", "declare = false").succeed(&["migrate"]).await;
    rig.broker.declare_queue(&queue, QUORUM).await;
    let (first, second) = tokio::join!(rig.start(), rig.start());
    for instance in [&first, &second] {
        instance.await_status("/readyz", 200).await;
    }
    rig.broker.publish(&queue, (0..1000).map(message)).await;
    expect_numbers(&rig, 1000).await;
    let is_first_active = first.metric("inbox_messages_total").await > Some(0.0);
    let (active, standby) = if is_first_active { (first, second) } else { (second, first) };
    assert_eq!(standby.metric("inbox_messages_total").await, Some(0.0));
    active.stop().await;
    rig.broker.publish(&queue, (1000..1100).map(message)).await;
    expect_numbers(&rig, 1100).await;
    standby.stop().await;

    // Another program, whether it comes after the inbox or before.
    let mut relay = rig.set("relay.stall_timeout", "1s").start().await;
    relay.await_log("consuming").await;
    let stranger = rig.broker.channel().await;
    let _consumer = stranger
        .basic_consume(queue.into(), "".into(), Default::default(), Default::default())
        .await
        .unwrap();
    for _ in 0..2 {
        await_that("the stall", async || {
            relay.get("/readyz").await.1.contains("another program consumes")
        })
        .await;
        relay.stop().await;
        relay = rig.start().await;
    }
}

#[tokio::test]
async fn a_replaced_sqlite_file_is_followed_and_nothing_is_acked_into_the_old_one() {
    for removes_log in [true, false] {
        let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
        let file = |suffix: &str| rig.folder.path().join(format!("outbox.db{suffix}"));
        let relay = rig.start().await;
        rig.broker.publish(&queue, (0..3).map(message)).await;
        expect_numbers(&rig, 3).await;
        rig.sql(&format!("VACUUM INTO '{}'", file(".backup").display())).await;
        rig.broker.publish(&queue, ["lost", "gone"].map(message)).await;
        relay.await_metric("inbox_messages_total:stored", 5).await;

        std::fs::rename(file(".backup"), file("")).unwrap();
        if removes_log {
            ["-wal", "-shm"]
                .into_iter()
                .for_each(|suffix| std::fs::remove_file(file(suffix)).unwrap());
        } else {
            // The relay empties the old log if nothing has written to it since, and else refuses it.
            await_that("the old log to be dealt with", async || {
                relay.process.log().contains("would corrupt it")
                    || file("-wal").metadata().is_ok_and(|it| it.len() == 0)
                    || relay.metric("inbox_lost_total").await == Some(2.0)
            })
            .await;
            if relay.process.log().contains("would corrupt it") {
                ["-wal", "-shm"]
                    .into_iter()
                    .for_each(|suffix| std::fs::remove_file(file(suffix)).unwrap());
            }
        }
        rig.broker.publish(&queue, (3..6).map(message)).await;
        relay.await_metric("inbox_messages_total:stored", 8).await;
        expect_numbers(&rig, 6).await;
        assert_eq!(relay.metric("inbox_lost_total").await, Some(2.0));
        assert_eq!(rig.column("PRAGMA integrity_check").await.iter().join(" "), "ok");
    }
}
