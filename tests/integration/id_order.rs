//! A key's rows keep the order of their inserts, whatever their ids and priorities.

use itertools::Itertools;
use testkit::broker::QUORUM;
use testkit::{Flavor, Rig, Row, await_that, on_databases};

on_databases!(
    blocks_of_ids_keep_the_order_of_the_inserts,
    a_low_id_waits_behind_a_dead_row_with_a_high_one
);

/// Each row in a transaction of its own, and in a millisecond of its own, which is all that SQLite can tell apart.
async fn insert_in_turn(rig: &Rig, rows: impl Iterator<Item = (usize, usize, &str)>) {
    let mut connection = rig.connect().await;
    let now = format!("SELECT concat({})", rig.flavor.in_seconds(0));
    for (id, content, routing_key) in rows {
        let insert = format!(
            "INSERT INTO {{t}} (id, exchange, routing_key, content, ordering_key) VALUES ({id}, '{{t}}', '{routing_key}', '{content}', 'k')"
        );
        connection.run(&rig.fill(&insert)).await;
        let inserted = connection.run(&now).await;
        while connection.run(&now).await == inserted {}
    }
}

#[tokio::test]
async fn a_cached_sequence_keeps_the_order_of_the_inserts_on_postgres() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    rig.sql("ALTER SEQUENCE {t}_id_seq CACHE 3").await;
    rig.use_own_user().await;
    let mut connections = [rig.connect().await, rig.connect().await];
    for n in 0..60 {
        let insert = Row::insert_statement([Row::new(n).key(n % 3)]);
        connections[n % 2].run(&rig.fill(&insert)).await;
    }
    assert!(rig.finding("id_order").await.contains("gives each connection 3 ids"));
    rig.drain().await;
    assert_eq!(
        rig.numbers_as_arrived().await.into_iter().into_group_map_by(|n| n % 3),
        (0..60).into_group_map_by(|n| n % 3)
    );
}

/// As two instances of an application with Hibernate's default generator write them.
async fn blocks_of_ids_keep_the_order_of_the_inserts(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    insert_in_turn(&rig, (0..12).map(|n| (1 + n / 2 + n % 2 * 50, n, "ok"))).await;
    rig.drain().await;
    assert_eq!(rig.numbers_as_arrived().await, (0..12).collect_vec());
}

/// A trigger's row has the time of the statement that fired it, however long that has waited.
#[tokio::test]
async fn a_stamp_from_before_a_lock_wait_reorders_nothing_on_mariadb() {
    let rig = Rig::new(Flavor::Mariadb).await;
    rig.insert((0..60).map(|n| Row::new(n).key("k"))).await;
    rig.sql(
        "UPDATE {t} SET inserted_at = inserted_at - INTERVAL 5 SECOND WHERE id IN (20, 40, 50)",
    )
    .await;
    rig.drain().await;
    assert_eq!(rig.numbers_as_arrived().await, (0..60).collect_vec());
}

/// As after a sequence has restarted.
async fn a_low_id_waits_behind_a_dead_row_with_a_high_one(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("retry.max_attempts", 1).set("relay.stall_timeout", "2s");
    insert_in_turn(&rig, [(1000, 0, "unbound")].into_iter()).await;
    rig.sql(&format!("UPDATE {{t}} SET inserted_at = {}", flavor.in_seconds(-120))).await;
    rig.drain().await;
    insert_in_turn(&rig, [(1, 1, "ok"), (2, 2, "ok")].into_iter()).await;
    rig.sql("INSERT INTO {t} (id, exchange, routing_key, content) VALUES (3, '{t}', 'ok', '9')")
        .await;
    let relay = rig.start().await;
    relay.await_metric_above("oldest_pending_seconds", 4.0).await;
    assert_eq!(rig.numbers().await, [9]);
    assert!(!relay.process.log().contains("stalled"));
    rig.succeed(&["replay", "1000", "--set-routing-key", "ok"]).await;
    rig.await_delivered(4).await;
    assert_eq!(rig.numbers_as_arrived().await, [0, 1, 2]);
}

#[tokio::test]
async fn the_rows_whose_turn_it_is_can_lie_beyond_a_full_list_on_postgres() {
    let rig = Rig::new(Flavor::Postgres).await;
    let columns = "id, exchange, routing_key, content, ordering_key";
    rig.generate(100, columns, "1000000 + n, '{t}', 'ok', n, n % 100").await;
    rig.sql("UPDATE {t} SET inserted_at = inserted_at - interval '1 minute'").await;
    rig.generate(21_000, columns, "1 + n, '{t}', 'ok', 100 + n, n % 100").await;
    rig.drain().await;
    let arrived = rig.numbers_as_arrived().await.into_iter().into_group_map_by(|n| n % 100);
    assert!(arrived == (0..21_100).into_group_map_by(|n| n % 100));
}

#[tokio::test]
async fn a_keyed_row_s_priority_is_sent_only_if_its_route_says_so() {
    let mut rig = Rig::on(Flavor::Sqlite, None, None, QUORUM).await;
    rig.configure(
        "[[routes]]\nexchange = '{t}'\nrouting_key = 'ok.kept'\nkeep_priority = true\n\
         [[routes]]\nexchange = '{t}'\nrouting_key = 'ok.route'\nproperties = { priority = 9 }",
    );
    rig.succeed(&["migrate"]).await;
    let with_priority =
        |n: usize| Row::new(n).properties(format!(r#"{{"priority":{}}}"#, n % 2 * 9));
    rig.insert(
        (0..8).map(|n| with_priority(n).key("k")).chain([Row::new(8).key("k").to("ok.route")]),
    )
    .await;
    rig.drain().await;
    assert_eq!(rig.numbers_as_arrived().await, (0..9).collect_vec());
    rig.insert([
        with_priority(1),
        with_priority(1).key("k").to("ok.kept"),
        with_priority(1).key("k"),
    ])
    .await;
    rig.drain().await;
    assert_eq!(
        rig.messages().await.iter().map(|it| *it.properties.priority()).collect_vec(),
        [Some(9), Some(9), None]
    );
}

#[tokio::test]
async fn an_id_beyond_63_bits_is_named_on_mariadb() {
    let mut rig = Rig::new(Flavor::Mariadb).await;
    rig.sql("ALTER TABLE {t} MODIFY id bigint unsigned NOT NULL AUTO_INCREMENT").await;
    rig.insert([Row::new(1)]).await;
    rig.sql("ALTER TABLE {t} AUTO_INCREMENT = 9223372036854775808").await;
    rig.insert((2..100).map(Row::new)).await;
    rig.fail(
        &["run", "--drain"],
        1,
        "row(s) cannot be taken from table {t}: the id is NULL or above",
    )
    .await;
    rig.succeed(&["purge", "--older-than", "1h"]).await;
    let relay = rig.set("relay.stall_timeout", "1s").start().await;
    await_that("the stall", async || {
        relay.get("/readyz").await.1.contains("give such rows lower ids")
    })
    .await;
    rig.sql("UPDATE {t} SET id = id - 9223372036854775000 WHERE id > 1").await;
    rig.await_delivered(99).await;
}
