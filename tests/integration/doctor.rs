//! Each cause that `doctor` knows is created, and found named.

use serde_json::Value;
use testkit::broker::message;
use testkit::proxy::{Mode, Proxy};
use testkit::rig::output;
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, await_that, on_databases, on_servers};

on_databases!(
    a_healthy_system_passes_until_it_is_paused_or_stopped,
    stuck_rows_are_named_and_left_alone
);
on_servers!(unsafe_storage_narrow_columns_and_a_long_transaction_are_named);
on_databases!(server_settings_and_grants_are_named: private_mysql = Mysql, private_postgres = Postgres);

/// Each finding as "severity check: cause".
async fn findings(rig: &Rig) -> Vec<String> {
    findings_with(rig, "1h").await
}

async fn findings_with(rig: &Rig, long_transaction: &str) -> Vec<String> {
    let result =
        output(rig.command(&["doctor", "--json", "--long-transaction", long_transaction])).await;
    let report: Value = serde_json::from_slice(&result.stdout).unwrap();
    let line = |finding: &Value| {
        let [severity, check, cause, remedy] =
            ["severity", "check", "cause", "remedy"].map(|key| finding[key].as_str().unwrap());
        assert!(!remedy.is_empty());
        format!("{severity} {check}: {cause}")
    };
    let lines: Vec<String> = report["findings"].as_array().unwrap().iter().map(line).collect();
    let has_problem = lines.iter().any(|line| line.starts_with("problem"));
    assert_eq!(
        (result.status.code(), report["healthy"].as_bool()),
        (Some(has_problem.into()), Some(!has_problem))
    );
    lines
}

#[track_caller]
fn expect(findings: &[String], start: &str, words: &str) {
    assert!(
        findings.iter().any(|line| line.starts_with(start) && line.contains(words)),
        "no {start}: {words} in {findings:#?}"
    );
}

async fn a_healthy_system_passes_until_it_is_paused_or_stopped(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert([Row::new(1)]).await;
    let relay = rig.start().await;
    rig.await_delivered(1).await;
    assert_eq!(rig.succeed(&["doctor", "--long-transaction", "1h"]).await, "No problems found.\n");
    rig.succeed(&["pause"]).await;
    relay.stop().await;
    assert_eq!(
        findings(&rig).await,
        ["problem paused: publishing is paused", "problem leader: there is no live leader"]
    );
}

async fn stuck_rows_are_named_and_left_alone(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let full = rig.fill("{t}.full");
    rig.broker
        .declare_queue(&full, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(&full, &rig.name, "full").await;
    let rows = [
        Row::new("dead").key("k"),
        Row::new("held").key("k"),
        Row::new(0).exchange("{t}.missing"),
        Row::new(0).to("full"),
    ];
    rig.insert(rows.into_iter().chain(["a", "a", "b"].map(|key| Row::new(0).to(key)))).await;
    rig.sql("UPDATE {t} SET headers = '[1]' WHERE content = 'dead'").await;
    let relay = rig.start().await;
    rig.await_count("last_error IS NOT NULL", 6).await;
    relay.stop().await;

    let state = "SELECT id, ack, attempts, wake_at, last_error FROM {t} ORDER BY id";
    let before = rig.sql(state).await;
    let found = findings(&rig).await;
    expect(&found, "problem unroutable: 2 returned", "\"a\"");
    expect(&found, "problem unroutable: 1 returned", "\"b\"");
    expect(&found, "problem missing_exchange", &rig.fill("{t}.missing"));
    expect(&found, "problem refused", &rig.fill("{t}.missing"));
    expect(&found, "problem full_queue", "\"full\"");
    expect(&found, "problem dead_rows", "headers");
    expect(&found, "problem held_key", "1 row(s) held behind dead row 1 of key k");
    assert_eq!((rig.sql(state).await, rig.broker.depth(&rig.name).await), (before, 0));
}

async fn unsafe_storage_narrow_columns_and_a_long_transaction_are_named(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(false).await;
    rig.sql(flavor.pick("ALTER TABLE {t} SET UNLOGGED", "ALTER TABLE {t} ENGINE = MyISAM", ""))
        .await;
    let found = findings(&rig).await;
    expect(&found, "problem engine", flavor.pick("UNLOGGED", "MyISAM", ""));
    rig.fail(&["run", "--migrate"], 1, flavor.pick("SET LOGGED", "ENGINE = InnoDB", "")).await;
    expect(&found, "problem schema", "");
    expect(
        &found,
        "advice narrow_columns",
        "content (500), exchange (30), queue (30), routing_key (30)",
    );

    let rig = Rig::new(flavor).await;
    let _relay = rig.start().await;
    let mut application = rig.connect().await;
    application.run(&rig.fill("BEGIN; INSERT INTO {t} (content) VALUES ('open')")).await;
    let is_named = async || {
        findings_with(&rig, "1s")
            .await
            .iter()
            .any(|line| line.starts_with("advice long_transaction"))
    };
    await_that("the transaction to count as long", is_named).await;
    application.run("ROLLBACK").await;
    rig.sql("INSERT INTO {t}_migrations (version) VALUES (99)").await;
    expect(&findings(&rig).await, "problem schema", "version 99");
}

async fn server_settings_and_grants_are_named(flavor: Flavor) {
    let _turn = turn().await;
    let server =
        Server::database(flavor, flavor.pick(&[], &["--log-bin=log", "--server-id=1"], &[])).await;
    let mut rig = Rig::on(flavor, Some(server.url()), None, &[]).await;
    rig.create_old_table(false).await;
    rig.succeed(&["migrate"]).await;
    rig.sql(flavor.pick(
        "CREATE USER reader PASSWORD 'reader'",
        "CREATE USER reader IDENTIFIED BY 'reader'",
        "",
    ))
    .await;
    for table in ["{t}", "{t}_lease", "{t}_migrations"] {
        rig.sql(&format!("GRANT SELECT ON {table} TO reader")).await;
    }
    rig.set("database.url", server.url().replace("outbox:outbox", "reader:reader"));
    expect(&findings(&rig).await, "problem grants", "denied");
    if flavor == Flavor::Mysql {
        rig.sql("SET GLOBAL binlog_format = 'STATEMENT', GLOBAL sql_mode = ''").await;
        let found = findings(&rig).await;
        expect(&found, "problem binlog_format", "STATEMENT");
        expect(&found, "problem narrow_columns", "silently truncated");
        expect(&found, "advice unchecked", "long transactions");
    }
}

#[tokio::test]
async fn lost_connections_are_named() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let database = Proxy::to(&rig.database_url).await;
    let broker = Proxy::to(&rig.broker.url).await;
    broker.set(Mode::Refuse);
    let relay = rig.set("database.url", &database.url).set("broker.url", &broker.url).start().await;
    relay.await_metric("leader", 1).await;
    let found = findings(&rig).await;
    expect(&found, "problem broker", "");
    expect(&found, "problem leader", "cannot reach the broker");
    database.set(Mode::Refuse);
    expect(&findings(&rig).await, "problem database", "");
}

#[tokio::test]
async fn a_blocked_broker_is_named() {
    let _turn = turn().await;
    let server = Server::rabbitmq("").await;
    let rig = Rig::on(Flavor::Sqlite, None, Some(server.url()), &[]).await;
    server.rabbitmqctl(&["set_vm_memory_high_watermark", "0.00001"]).await;
    expect(&findings(&rig).await, "problem blocked", "alarm");
    server.rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
}

#[tokio::test]
async fn an_inboxs_missing_parts_and_dead_letters_are_named() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.as_inbox("", "").sql("SELECT 1").await;
    let found = findings(&rig).await;
    expect(&found, "problem inbox_table", "does not exist");
    expect(&found, "problem topology", &rig.fill("{t}.in.dlx"));
    expect(&found, "problem missing_queue", &rig.fill("{t}.in"));
    rig.succeed(&["run", "--migrate", "--drain"]).await;
    rig.broker.publish(&rig.fill("{t}.in.dlq"), [message(1)]).await;
    let found = findings(&rig).await;
    expect(&found, "advice delivery_limit", "cannot see the queue's policies");
    assert_eq!(
        found[..found.len() - 1],
        [rig.fill("problem dead_letters: 1 message(s) in \"{t}.in.dlq\"")]
    );
}
