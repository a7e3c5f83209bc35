//! A source's keyed rows go in their true order, or not at all.

use itertools::Itertools;
use testkit::{Flavor, Rig, await_that, on_databases, on_servers};

use crate::sources::{insert, uuid, with_source};

on_databases!(a_counter_gives_random_keys_their_order, a_random_uuid_is_no_order_by);
on_servers!(rows_that_tie_wait_for_a_counter);

const MAPPING: &str =
    "done = 'delete'\n[sources.columns]\nqueue = \"'{t}'\"\ncontent = 'body'\nordering_key = 'k'";

async fn with_uuids(flavor: Flavor, order_by: &str) -> Rig {
    let id = flavor.pick("uuid", "char(36)", "text");
    let time = flavor.pick("timestamptz", "datetime", "text");
    let columns = format!("id {id} PRIMARY KEY, body text, k varchar(9), at {time}");
    with_source(flavor, &columns, &format!("{order_by}\n{MAPPING}")).await
}

/// The statement at the end of a remedy.
fn statement(text: &str) -> &str {
    text[text.find("ALTER TABLE").expect(text)..].lines().next().unwrap()
}

async fn refusal(rig: &Rig) -> String {
    let output = testkit::rig::output(rig.command(&["run", "--drain"])).await;
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap().lines().last().unwrap().to_owned()
}

async fn a_counter_gives_random_keys_their_order(flavor: Flavor) {
    let mut rig = with_uuids(flavor, "").await;
    if flavor != Flavor::Sqlite {
        let error = refusal(&rig).await;
        assert!(error.contains("columns.ordering_key is refused"), "{error}");
        rig.sql(statement(&error)).await;
    }
    for order_by in ["", "order_by = 'at'"] {
        insert(
            &rig,
            "id, body, k, at",
            (0..300).map(|n| format!("'{}', '{n}', 'k', '2020-01-01'", uuid(n))),
        )
        .await;
        rig.configure(&format!("[[sources]]\ntable = '{{t}}_source'\n{order_by}\n{MAPPING}"))
            .drain()
            .await;
        assert_eq!(rig.numbers_as_arrived().await, (0..300).collect_vec());
    }
}

#[tokio::test]
async fn a_key_that_comes_in_blocks_needs_a_counter_on_mariadb() {
    let columns = "id bigint PRIMARY KEY, body text, k varchar(9)";
    let rig = with_source(Flavor::Mariadb, columns, MAPPING).await;
    rig.sql("CREATE TABLE {t}_source_SEQ (next_val bigint)").await;
    let error = refusal(&rig).await;
    assert!(error.contains("handed out in blocks"), "{error}");
    rig.sql(statement(&error)).await;
    let rows = (0..20).map(|n| format!("{}, '{n}', 'k'", n / 2 + n % 2 * 50));
    insert(&rig, "id, body, k", rows).await;
    rig.drain().await;
    assert_eq!(rig.numbers_as_arrived().await, (0..20).collect_vec());
    rig.sql("DROP TABLE {t}_source_SEQ").await;
}

async fn a_random_uuid_is_no_order_by(flavor: Flavor) {
    let rig = with_uuids(flavor, "order_by = 'id'").await;
    insert(
        &rig,
        "id, body, k",
        (0..6).map(|n| format!("'{}', '{n}', {}", uuid(n), ["'k'", "NULL", "''"][n % 3])),
    )
    .await;
    assert!(
        refusal(&rig)
            .await
            .contains("order_by is a random UUID, so rows with an ordering_key wait")
    );
    assert!(rig.numbers().await.into_iter().sorted().eq([1, 2, 4, 5]));
}

async fn rows_that_tie_wait_for_a_counter(flavor: Flavor) {
    let rig = with_uuids(flavor, "order_by = 'at ASC'").await;
    // Hundreds of keys with a tie, one without, and rows without a key that tie too.
    let row = |n: usize| {
        let (key, second) = match n {
            ..600 => (format!("'{}'", n / 2), 0),
            600..610 => ("'free'".to_owned(), n - 600),
            _ => ("NULL".to_owned(), 0),
        };
        format!("'{}', '{n}', {key}, '2020-01-01 00:00:{second:02}'", uuid(n))
    };
    insert(&rig, "id, body, k, at", (0..620).map(row)).await;
    let error = refusal(&rig).await;
    assert!(
        error.contains("600 row(s)") && error.contains("rows with an ordering_key wait"),
        "{error}"
    );
    let arrived = rig.numbers_as_arrived().await;
    assert!(
        arrived.iter().copied().filter(|n| *n < 610).eq(600..610) && arrived.len() == 20,
        "{arrived:?}"
    );
    assert!(rig.finding("source").await.contains("the same order_by"));
    let relay = rig.start().await;
    relay.await_metric("unwritable_rows", 600).await;
    rig.sql(statement(&error)).await;
    rig.await_delivered(620).await;
    relay.await_metric("unwritable_rows", 0).await;
}

#[tokio::test]
async fn a_source_s_sequence_that_does_not_rise_holds_its_keyed_rows_on_postgres() {
    for (change, cause) in [
        ("CACHE 20", "20 ids at a time"),
        ("INCREMENT BY 50", "steps of 50"),
        ("RESTART WITH 1", "below the stored id 100"),
    ] {
        let mut rig =
            with_source(Flavor::Postgres, "id bigserial PRIMARY KEY, body text, k text", MAPPING)
                .await;
        rig.sql("ALTER SEQUENCE {t}_source_id_seq RESTART WITH 100; INSERT INTO {t}_source (body, k) VALUES ('0', 'k')").await;
        rig.sql(&format!("ALTER SEQUENCE {{t}}_source_id_seq {change}")).await;
        insert(&rig, "body, k", ["'1', 'k'", "'9', NULL"].map(String::from).into_iter()).await;
        let relay = rig.set("relay.stall_timeout", "1s").start().await;
        await_that("the stall", async || {
            let stall = relay.get("/readyz").await.1;
            stall.contains(&rig.fill("sequence {t}_source_id_seq")) && stall.contains(cause)
        })
        .await;
        rig.await_delivered(1).await;
        assert_eq!(rig.numbers().await, [9]);
        rig.sql(
            "UPDATE {t}_source SET id = 1000 + body::int; ALTER SEQUENCE {t}_source_id_seq CACHE 1 INCREMENT BY 1 RESTART WITH 2000",
        )
        .await;
        rig.await_delivered(3).await;
        assert_eq!(rig.numbers_as_arrived().await, [0, 1]);
        relay.await_metric("stalled", 0).await;
    }
}

#[tokio::test]
async fn an_outbox_s_sequence_below_its_ids_stalls_the_source_and_blames_no_row_on_postgres() {
    for first_stored in [1, 1_000_000] {
        let mut rig =
            with_source(Flavor::Postgres, "id bigserial PRIMARY KEY, body text, k text", MAPPING)
                .await;
        rig.generate(5000, "id, ack", &format!("{first_stored} + n, 1")).await;
        insert(&rig, "body, k", (0..40).map(|n| format!("'{n}', 'k'"))).await;
        let relay = rig.set("relay.stall_timeout", "1s").start().await;
        await_that("the stall", async || {
            relay.get("/readyz").await.1.contains(&rig.fill("sequence {t}_id_seq"))
        })
        .await;
        assert_eq!(relay.metric("unwritable_rows").await, Some(0.0));
        rig.sql(relay.get("/readyz").await.1.rsplit("; ").next().unwrap()).await;
        rig.await_delivered(5040).await;
        assert_eq!(rig.numbers_as_arrived().await, (0..40).collect_vec());
    }
}

#[tokio::test]
async fn a_row_whose_key_cannot_be_computed_stops_no_other_on_postgres() {
    let mapping = MAPPING.replace("'k'", "'k::int'").replace("'body'", "'body::int'");
    let rig =
        with_source(Flavor::Postgres, "id bigserial PRIMARY KEY, body text, k text", &mapping)
            .await;
    let rows = ["'misfit', '1'", "'1', '1'", "'2', 'sesame'", "'3', '2'"];
    insert(&rig, "body, k", rows.map(String::from).into_iter()).await;
    let error = refusal(&rig).await;
    assert!(error.contains("2 row(s)") && !error.contains("sesame"), "{error}");
    assert_eq!(rig.numbers().await, [3]);
}

#[tokio::test]
async fn two_sources_cannot_share_a_table_s_keys() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let source =
        |pending| format!("[[sources]]\ntable = 'events'\npending = '{pending}'\n{MAPPING}\n");
    rig.configure(&(source("a = 1") + &source("a = 2")))
        .fail(&["status"], 2, "two sources keep no order")
        .await;
}
