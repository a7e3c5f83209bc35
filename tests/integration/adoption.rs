//! An application's nine-column table is taken over in place.

use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use testkit::process::{Process, Signal};
use testkit::{Flavor, Rig, await_that, on_databases, on_servers};

on_databases!(adoption_keeps_rows_and_sends_only_recent_undelivered_ones);
on_servers!(the_application_inserts_throughout_a_migration_that_waits_and_is_killed);

const NINE_COLUMNS: &str =
    "id, content, exchange, queue, routing_key, ack, return_message, update_time, create_time";

async fn adoption_keeps_rows_and_sends_only_recent_undelivered_ones(flavor: Flavor) {
    adopt(flavor, false).await;
}

#[tokio::test]
async fn boolean_flags_are_adopted_on_postgres() {
    adopt(Flavor::Postgres, true).await;
}

async fn adopt(flavor: Flavor, boolean_flags: bool) {
    let rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(boolean_flags).await;
    let flags = [
        ("delivered", "'1', '1'"),
        ("unsent", "'0', '1'"),
        ("returned", "'1', '0'"),
        ("null", "NULL, NULL"),
    ];
    let row = |((state, flags), days): ((&str, &str), i64)| {
        let time = flavor.in_seconds(-days * 86_400);
        format!("('{state} é {days}', '{{t}}', 'ok', {flags}, {time}, {time})")
    };
    let values = flags.into_iter().cartesian_product([6, 8]).map(row).join(",");
    rig.sql(&format!("INSERT INTO {{t}} (content, exchange, routing_key, ack, return_message, create_time, update_time) VALUES {values}")).await;
    // MySQL's driver reads no DATETIME as text.
    let as_text = NINE_COLUMNS
        .split(", ")
        .map(|column| format!("CAST({column} AS {})", flavor.pick("text", "char", "text")))
        .join(", ");
    let snapshot = async |condition: &str| {
        rig.sql(&format!("SELECT {as_text} FROM {{t}} WHERE {condition} ORDER BY id")).await
    };
    let untouched = "content LIKE 'delivered%' OR content LIKE '% 8'";
    let before = (snapshot("1 = 1").await, snapshot(untouched).await);

    assert!(rig.succeed(&["migrate"]).await.contains("Rows waiting: 3. Dead: 3."));
    assert_eq!(snapshot("1 = 1").await, before.0);
    rig.sql("INSERT INTO {t} (content, exchange, routing_key) VALUES ('new', '{t}', 'ok'), ('unroutable', '{t}', 'unbound')").await;
    rig.drain().await;

    assert_eq!(rig.bodies().await, ["unsent é 6", "returned é 6", "null é 6", "new"]);
    assert_eq!(snapshot(untouched).await, before.1);
    let dead = rig.column("SELECT content FROM {t} WHERE dead_at IS NOT NULL AND last_error LIKE '%seven days%' ORDER BY id").await;
    assert_eq!(dead, ["unsent é 8", "returned é 8", "null é 8"]);
    assert_eq!(rig.count("content = 'unroutable' AND ack = '1' AND return_message = '0'").await, 1);
    assert_eq!(rig.count("content LIKE '% 6' AND update_time > create_time").await, 3);
    assert_eq!(rig.count("inserted_at IS NULL AND content = 'new'").await, 0);
}

async fn the_application_inserts_throughout_a_migration_that_waits_and_is_killed(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(false).await;
    let insert =
        rig.fill("INSERT INTO {t} (content, exchange, routing_key) VALUES ('x', '{t}', 'ok')");
    let mut long_transaction = rig.connect().await;
    long_transaction.run(&format!("BEGIN; {insert}")).await;

    let is_migrated = AtomicBool::new(false);
    let inserting = async {
        let mut application = rig.connect().await;
        let mut rows = 0;
        while !is_migrated.load(Ordering::Relaxed) {
            application.run(&insert).await;
            rows += 1;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        rows
    };
    let migrating = async {
        let mut first = Process::spawn(
            &mut rig.command(&["migrate"]),
            &rig.folder.path().join("migrate.log"),
            Signal::SIGKILL,
        );
        await_that("the migration to wait", async || {
            first.log().contains("waiting for open transactions")
        })
        .await;
        let rows = rig.count("1 = 1").await;
        await_that("inserts to go on meanwhile", async || rig.count("1 = 1").await > rows + 20)
            .await;
        first.kill();
        long_transaction.run("COMMIT").await;
        rig.succeed(&["migrate"]).await;
        is_migrated.store(true, Ordering::Relaxed);
    };
    let (rows, ()) = tokio::join!(inserting, migrating);
    rig.drain().await;
    assert_eq!(rig.bodies().await.len(), rows + 1);
}
