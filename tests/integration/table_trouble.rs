//! Rows that the database will not give or take hold up only themselves.

use itertools::Itertools;
use testkit::flaws::Flaw;
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Rig, Row, await_that, on_databases, on_servers};

on_databases!(
    a_refused_result_is_noted_holds_its_key_and_is_recorded_later,
    a_row_that_takes_no_write_is_named_and_not_sent_over_and_over,
    a_row_whose_failure_cannot_be_written_holds_its_key_alone,
    a_row_that_cannot_be_stamped_holds_its_key_alone,
    a_drain_that_cannot_record_fails_and_says_why,
    each_returned_row_gets_its_own_cause,
    a_row_that_cannot_be_deleted_keeps_no_other_and_shows,
);
on_servers!(a_write_that_outlasts_the_timeout_shrinks, a_read_that_outlasts_the_timeout_shrinks);

const ROWS: usize = 600;

/// Every hundredth row has the flaw and a key.
async fn with_flawed_rows(flavor: Flavor, flaw: Flaw) -> Rig {
    let mut rig = Rig::new(flavor).await;
    rig.set("relay.max_in_flight", 4).install_flaws().await;
    let row = |n: usize| if n % 100 == 50 { Row::new(n).key(n).flawed(flaw) } else { Row::new(n) };
    rig.insert((0..ROWS).map(row)).await;
    rig
}

async fn most_copies(rig: &Rig, messages: usize) -> usize {
    let copies = rig.bodies().await.into_iter().counts();
    assert_eq!(copies.len(), messages);
    copies.into_values().max().unwrap()
}

async fn mend(rig: &Rig) {
    for id in rig.column("SELECT id FROM {t} WHERE queue IS NOT NULL").await {
        rig.sql(&format!("UPDATE {{t}} SET queue = NULL WHERE id = {id}")).await;
    }
}

async fn a_refused_result_is_noted_holds_its_key_and_is_recorded_later(flavor: Flavor) {
    for (flaw, copies) in [(Flaw::RejectsAck, 1), (Flaw::IgnoresAck, 2)] {
        let rig = with_flawed_rows(flavor, flaw).await;
        let relay = rig.start().await;
        rig.await_delivered(ROWS - 6).await;
        rig.await_count("last_error LIKE 'unrecorded: row % is confirmed%' AND attempts = 0", 6)
            .await;
        let is_named =
            async || rig.finding("unwritable_rows").await.contains("row 51 is confirmed");
        await_that("doctor to name it", is_named).await;
        relay.stop().await;

        let _relay = rig.start().await;
        rig.insert([Row::new("behind").key(50), Row::new("other").key(0)]).await;
        rig.await_delivered(ROWS - 5).await;
        await_that("its key to be held", async || rig.status().await["held"] == 1).await;
        mend(&rig).await;
        rig.await_delivered(ROWS + 2).await;
        assert!(most_copies(&rig, ROWS + 2).await <= copies, "{flaw:?}");
    }
}

#[tokio::test]
async fn a_copy_of_a_confirmed_row_is_sent_and_a_check_constraint_is_named() {
    let rig = Rig::new(Flavor::Postgres).await;
    rig.sql("ALTER TABLE {t} ADD CONSTRAINT only_ok CHECK (ack = 0 OR content = 'ok')").await;
    rig.insert([Row::new("ok"), Row::new("bad"), Row::new("bad and returned").to("unbound")]).await;
    let _relay = rig.start().await;
    rig.await_count("last_error LIKE 'unrecorded%only_ok%'", 2).await;
    rig.sql("INSERT INTO {t} (content, exchange, routing_key, last_error) SELECT 'ok', exchange, routing_key, last_error FROM {t} WHERE id = 2").await;
    rig.await_delivered(2).await;
    assert_eq!(rig.bodies().await, ["ok", "bad", "ok"]);
}

async fn a_row_that_takes_no_write_is_named_and_not_sent_over_and_over(flavor: Flavor) {
    for flaw in [Flaw::RejectsAnyUpdate, Flaw::IgnoresAnyUpdate] {
        let rig = with_flawed_rows(flavor, flaw).await;
        let relay = rig.start().await;
        rig.await_delivered(ROWS - 6).await;
        relay.await_metric("unwritable_rows", 6).await;
        let is_named = async || {
            rig.finding("unwritable_rows").await.contains("6 row(s) cannot be changed (id 51, 151,")
        };
        await_that("doctor to name them", is_named).await;
        assert!(
            rig.json(&["show", "51"]).await["why"].as_str().unwrap().contains("cannot change it")
        );
        assert_eq!(relay.get("/readyz").await.0, 200);
        mend(&rig).await;
        rig.await_delivered(ROWS).await;
        relay.await_metric("unwritable_rows", 0).await;
        assert!(most_copies(&rig, ROWS).await <= 2, "{flaw:?}");
    }
}

async fn a_row_whose_failure_cannot_be_written_holds_its_key_alone(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.install_flaws().await;
    let first = Row::new(0).key("k").to("unbound").flawed(Flaw::RejectsAnyUpdate);
    rig.insert([first, Row::new(1).key("k"), Row::new(2).key("other")]).await;
    let relay = rig.start().await;
    relay.await_metric("unwritable_rows", 1).await;
    rig.insert([Row::new(3).key("k"), Row::new(4)]).await;
    rig.await_delivered(2).await;
    assert_eq!(relay.metric("publishes_total:returned").await, Some(1.0));
    assert_eq!(rig.numbers().await, [2, 4]);
    rig.broker.bind(&rig.name, &rig.name, "unbound").await;
    mend(&rig).await;
    rig.await_delivered(5).await;
    assert_eq!(rig.numbers_as_arrived().await, [0, 1, 3]);
}

async fn a_row_that_cannot_be_stamped_holds_its_key_alone(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert([
        Row::new(0).key("k").flawed(Flaw::RejectsAnyUpdate),
        Row::new(1).key("k"),
        Row::new(2).key("other"),
    ])
    .await;
    rig.sql("UPDATE {t} SET inserted_at = NULL").await;
    rig.install_flaws().await;
    let relay = rig.start().await;
    rig.await_delivered(1).await;
    relay.await_metric("unwritable_rows", 1).await;
    mend(&rig).await;
    rig.await_delivered(3).await;
    assert_eq!(rig.numbers_as_arrived().await, [2, 0, 1]);
}

/// The write reads back as done, and is undone as it commits.
#[tokio::test]
async fn a_row_that_is_reset_after_each_write_is_sent_ever_more_rarely() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    rig.sql(
        "CREATE FUNCTION {t}_flaws() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE {t} SET ack = 0 WHERE id = 1; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER reset AFTER UPDATE ON {t} INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.id = 1 AND NEW.ack = 1) EXECUTE FUNCTION {t}_flaws()",
    )
    .await;
    rig.insert([Row::new("reset")]).await;
    let relay = rig.set("relay.stall_timeout", "8s").start().await;
    relay.await_metric("stalled", 1).await;
    assert!(relay.get("/readyz").await.1.contains("row 1: they read as undelivered again"));
    rig.insert([Row::new("other")]).await;
    rig.await_delivered(1).await;
    assert!(most_copies(&rig, 2).await <= 4);
}

async fn a_drain_that_cannot_record_fails_and_says_why(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.install_flaws().await;
    rig.insert((0..20).map(|n| Row::new(n).flawed(Flaw::IgnoresAnyUpdate))).await;
    rig.fail(&["run", "--drain"], 1, "20 row(s) cannot be changed").await;
    assert_eq!(most_copies(&rig, 20).await, 1);
    rig.set("relay.max_in_flight", 5).set("relay.stall_timeout", "3s");
    rig.fail(&["run", "--drain"], 1, "changes nothing").await;
    assert!(rig.bodies().await.len() <= 5);
}

async fn each_returned_row_gets_its_own_cause(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.insert((0..3000).map(|n| Row::new(n).to(&format!("user.{}", n * 2 / 3)))).await;
    rig.set("retry.initial", "1h").set("retry.max", "1h").drain().await;
    for row in rig
        .sql("SELECT routing_key, last_error FROM {t} WHERE attempts = 1")
        .await
        .into_iter()
        .pad_using(3000, |_| vec![None])
    {
        let [routing_key, error] = [0, 1].map(|column| row[column].clone().unwrap());
        assert!(error.ends_with(&format!("routing key \"{routing_key}\"")), "{error}");
    }
}

async fn a_row_that_cannot_be_deleted_keeps_no_other_and_shows(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.generate(2500, "ack, inserted_at", &format!("1, {}", flavor.in_seconds(-7200))).await;
    rig.sql("CREATE TABLE {t}_child (parent bigint, FOREIGN KEY (parent) REFERENCES {t} (id)); INSERT INTO {t}_child VALUES (7)").await;
    let relay = rig.set("retention.delivered", "1h").start().await;
    relay.await_metric("task_failing:retention", 1).await;
    rig.fail(&["purge", "--older-than", "1h"], 1, "row 7 cannot be deleted").await;
    assert_eq!(rig.count("1 = 1").await, 1);
    rig.sql("DROP TABLE {t}_child").await;
}

async fn a_write_that_outlasts_the_timeout_shrinks(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.insert((0..300).map(Row::new)).await;
    rig.sql(flavor.pick(
        "CREATE FUNCTION {t}_flaws() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NEW; END';
         CREATE TRIGGER slow BEFORE UPDATE ON {t} FOR EACH ROW EXECUTE FUNCTION {t}_flaws()",
        "CREATE TRIGGER {t}_slow BEFORE UPDATE ON {t} FOR EACH ROW SET @slept = SLEEP(0.02)",
        "",
    ))
    .await;
    // The rows take six timeouts in all. Whether a write runs into one depends on how the confirms
    // come, since a first batch that is merely slow shrinks the next.
    let _relay = rig.set("database.timeout", "1s").start().await;
    rig.await_delivered(300).await;
    assert_eq!(most_copies(&rig, 300).await, 1);
}

async fn a_read_that_outlasts_the_timeout_shrinks(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = Proxy::to(&rig.database_url).await;
    proxy.set(Mode::Throttle(1_000_000));
    let sizes = [vec![5_000_000], vec![300_000; 16]].concat();
    rig.insert(sizes.into_iter().map(|size| Row::new("x".repeat(size)))).await;
    rig.set("retry.initial", "1h").set("retry.max", "1h");
    let _relay = rig.set("database.url", &proxy.url).set("database.timeout", "2s").start().await;
    rig.await_delivered(16).await;
    rig.await_count("id = 1 AND last_error LIKE 'unreadable%' AND dead_at IS NULL", 1).await;
    proxy.set(Mode::Pass);
    rig.succeed(&["replay", "1"]).await;
    rig.await_delivered(17).await;
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_explained_in_their_row() {
    for (encoding, bad) in [("SQL_ASCII", r"'\xe9'"), ("WIN1252", r"'\x81'")] {
        let host = Rig::unmigrated(Flavor::Postgres).await;
        host.sql(&format!(
            "CREATE DATABASE {{t}} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
        ))
        .await;
        let mut url = url::Url::parse(&host.database_url).unwrap();
        url.set_path(&host.name);
        let rig = Rig::on(Flavor::Postgres, Some(url.into()), None, &[]).await;
        rig.succeed(&["migrate"]).await;
        let columns = ["content", "routing_key", "ordering_key", "headers", "message_id"];
        rig.insert(columns.iter().flat_map(|column| {
            [
                Row::new("caf").key(format!("é {column}")),
                Row::new("behind").key(format!("é {column}")),
            ]
        }))
        .await;
        for column in columns {
            let spoil = format!("{column} = concat({column}, convert_from({bad}, '{encoding}'))");
            let rows = if column == "ordering_key" { "true" } else { "content = 'caf'" };
            rig.sql(&format!(
                "UPDATE {{t}} SET {spoil} WHERE ordering_key = 'é {column}' AND {rows}"
            ))
            .await;
        }
        rig.insert((0..ROWS).map(Row::new)).await;
        let relay = rig.start().await;
        rig.await_delivered(ROWS).await;
        rig.await_count(
            "dead_at IS NOT NULL AND last_error LIKE 'invalid: the row cannot be read%0x%'",
            6,
        )
        .await;
        assert!(rig.numbers().await.into_iter().eq(0..ROWS));

        // The same once the relay is idle, and reads in one step.
        rig.sql(&format!("INSERT INTO {{t}} (content) VALUES (convert_from({bad}, '{encoding}'))"))
            .await;
        rig.await_count("dead_at IS NOT NULL", 7).await;
        assert_eq!(rig.json(&["list"]).await["rows"].as_array().unwrap().len(), 11);
        assert_eq!(rig.json(&["show", "1"]).await["content_hex"], format!("636166{}", &bad[3..5]));
        assert!(rig.finding("dead_rows").await.contains("cannot be read"));
        rig.succeed(&["discard", "1"]).await;
        rig.await_delivered(ROWS + 1).await;
        relay.stop().await;
        drop(rig);
        host.sql("DROP DATABASE {t} WITH (FORCE)").await;
    }
}
