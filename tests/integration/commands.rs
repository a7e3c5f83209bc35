//! The commands, as a person uses them.

use itertools::Itertools;
use testkit::relay::program;
use testkit::rig::{output, succeed};
use testkit::{Flavor, Rig, Row, on_databases};

on_databases!(send_inserts_text_as_text, sigterm_in_the_middle_of_a_backlog_repeats_nothing);

async fn send_inserts_text_as_text(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let text = r"'); DROP TABLE x; -- \' ? $1 订单 🎉";
    assert_eq!(
        rig.succeed(&["send", "--queue", &rig.name, "--ordering-key", text, text, "--json"]).await,
        "{\"id\":1}\n"
    );
    rig.write("body", [0, 255]);
    rig.succeed(&["send", "--exchange", &rig.name, "--routing-key", "ok", "--file", "body"]).await;
    rig.succeed(&["send", "--queue", &rig.name, "--delay", "1h", "later"]).await;
    assert_eq!(
        output(rig.command(&["send", "--queue", "q", "--headers", "[1]"])).await.status.code(),
        Some(2)
    );
    rig.drain().await;
    let bodies = rig.messages().await.into_iter().map(|message| message.data).collect_vec();
    assert_eq!(bodies, [text.as_bytes(), &[0, 255]]);
    assert_eq!(rig.status().await["scheduled"], 1);
}

async fn sigterm_in_the_middle_of_a_backlog_repeats_nothing(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert((0..10_000).map(Row::new)).await;
    let relay = rig.start().await;
    relay.await_metric_above("publishes_total:delivered", 100.0).await;
    relay.stop().await;
    assert_eq!(rig.broker.depth(&rig.name).await, rig.count("ack = 1").await);
    rig.drain().await;
    assert!(rig.numbers().await.into_iter().sorted().eq(0..10_000));
}

#[tokio::test]
async fn with_no_settings_the_outbox_is_a_sqlite_file_that_only_migrate_creates() {
    let rig = Rig::unmigrated(Flavor::Sqlite).await;
    let bare = |command: &str| {
        let mut bare = program();
        bare.arg(command).current_dir(&rig.folder);
        bare
    };
    let early = output(bare("status")).await;
    assert_eq!(early.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&early.stderr).contains("sqlite://outbox.db"));
    assert!(!rig.folder.path().join("outbox.db").exists());
    assert!(succeed(bare("migrate")).await.starts_with("Created rabbitmq_send_record."));
    let words = succeed(bare("status")).await.split_whitespace().join(" ");
    assert_eq!(
        words,
        "outbox unsent returned held scheduled dead oldest leader paused default 0 0 0 0 0 0s none no"
    );
}

#[tokio::test]
async fn json_logs_are_one_object_per_line() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.set("log.format", "json").insert([Row::new("private").to("un\nbound")]).await;
    let log = String::from_utf8(output(rig.command(&["run", "--drain"])).await.stderr).unwrap();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        .collect_vec();
    assert!(lines.iter().any(|line| line["level"] == "WARN" && line["example_row"] == 1), "{log}");
    assert!(!log.contains("private"));
}

#[tokio::test]
async fn a_schema_qualified_table_works_on_postgres() {
    let mut rig = Rig::unmigrated(Flavor::Postgres).await;
    rig.sql("CREATE SCHEMA {t}").await;
    let table = rig.fill("{t}.Order-Events");
    rig.set("database.table", table).succeed(&["migrate"]).await;
    rig.succeed(&["send", "--queue", &rig.name, "1"]).await;
    rig.drain().await;
    assert_eq!(rig.column(r#"SELECT ack FROM {t}."Order-Events""#).await, ["1"]);
    rig.sql("DROP SCHEMA {t} CASCADE").await;
}

#[tokio::test]
async fn tables_may_be_named_like_the_aliases_in_the_statements() {
    let mut rig = Rig::unmigrated(Flavor::Postgres).await;
    rig.sql("CREATE SCHEMA {t}").await;
    let outbox = rig.fill("{t}.blockers");
    rig.set("database.table", outbox).configure("[[inboxes]]\nqueue = '{t}'\ntable = '{t}.batch'");
    rig.succeed(&["migrate"]).await;
    rig.sql("INSERT INTO {t}.batch (queue, message_id, content) VALUES ('{t}', 'old', 'old')")
        .await;
    rig.sql(
        "INSERT INTO {t}.blockers (queue, content, ordering_key, dead_at) \
         VALUES ('{t}', 'dead', 'k', now()), ('{t}', 'held', 'k', NULL), ('{t}', 'new', NULL, NULL)",
    )
    .await;
    let relay = rig.start().await;
    relay.await_metric("inbox_messages_total:stored", 1).await;
    assert_eq!(rig.column("SELECT content FROM {t}.batch ORDER BY id").await, ["old", "new"]);
    assert_eq!(rig.status().await["held"], 1);
    relay.stop().await;
    rig.sql("DROP SCHEMA {t} CASCADE").await;
}
