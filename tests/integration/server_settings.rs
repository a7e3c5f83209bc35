//! Servers that are not set up as ours are: other modes, zones and clocks.

use serde_json::json;
use testkit::broker::{header, message, message_id};
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, await_that, on_databases, on_private_servers};

use crate::sources::{insert, with_source};

on_databases!(
    a_lease_from_before_the_clock_went_back_is_free_in_time,
    rows_stamped_in_the_future_do_not_stop_a_purge,
    time_zone_gives_a_source_s_zoneless_times_their_meaning,
);
on_databases!(a_source_s_sql_runs_in_the_server_s_mode: private_mysql = Mysql, private_mariadb = Mariadb);
on_databases!(safe_updates_and_lax_columns_lose_nothing: private_mysql = Mysql, private_mariadb = Mariadb);
on_private_servers!(a_server_that_is_not_on_utc_needs_a_time_zone);

const AN_HOUR: &str = "3600000000";

async fn on_own_server(flavor: Flavor, options: &[&str]) -> (Server, Rig) {
    let server = Server::database(flavor, options).await;
    let rig = Rig::on(flavor, Some(server.url()), None, &[]).await;
    rig.succeed(&["migrate"]).await;
    (server, rig)
}

async fn a_lease_from_before_the_clock_went_back_is_free_in_time(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    let queue = rig.fill("{t}.in");
    rig.broker.declare_queue(&queue, &[]).await;
    rig.set("relay.lease", "2s")
        .configure("[[inboxes]]\nqueue = '{t}.in'\ntable = '{t}_in'")
        .succeed(&["migrate"])
        .await;
    let mut dead = rig.start().await;
    dead.await_metric("leader", 1).await;
    dead.await_metric("inbox_backlog_rows", 0).await;
    dead.process.kill();
    rig.sql(&format!(
        "UPDATE {{t}}_lease SET expires_at = expires_at + {AN_HOUR}, renewed_at = renewed_at + {AN_HOUR},
         offered_at = renewed_at + {AN_HOUR}, offered_by = 'another dead one';
         UPDATE {{t}}_in_lease SET expires_at = expires_at + {AN_HOUR}"
    ))
    .await;
    assert!(rig.finding("leader").await.contains("no live leader"));
    rig.insert([Row::new(1)]).await;
    let relay = rig.start().await;
    rig.await_delivered(1).await;
    relay.await_metric("inbox_backlog_rows", 0).await;
    rig.sql("DROP TABLE {t}_in; DROP TABLE {t}_in_migrations").await;
}

async fn rows_stamped_in_the_future_do_not_stop_a_purge(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let stamp = |rows, seconds| (rows, format!("1, {}", flavor.in_seconds(seconds)));
    let fill = async |rig: &Rig| {
        for (rows, values) in
            [stamp(2500, 86_400), stamp(300, -86_400), stamp(1200, 86_400), stamp(1, -86_400)]
        {
            rig.generate(rows, "ack, inserted_at", &values).await;
        }
    };
    fill(&rig).await;
    assert_eq!(rig.json(&["purge", "--older-than", "1h"]).await["outboxes"][0]["rows"], 301);
    fill(&rig).await;
    let _relay = rig.set("retention.delivered", "1s").start().await;
    rig.await_count("1 = 1", 2 * 3700).await;
}

const TIMER: &str =
    "done = 'delete'\n[sources.columns]\nqueue = \"'{t}'\"\ncontent = 'id'\ndeliver_at = 'due'";

async fn expect_due_at_17_utc(rig: &Rig) {
    insert(rig, "id, due", ["1, '2037-01-15 12:00:00'".to_owned()].into_iter()).await;
    rig.drain().await;
    let due = rig.json(&["list"]).await["rows"][0]["deliver_at"].take();
    assert!(due.as_str().unwrap().starts_with("2037-01-15T17:00:00"), "{due}");
}

async fn time_zone_gives_a_source_s_zoneless_times_their_meaning(flavor: Flavor) {
    let columns =
        format!("id integer PRIMARY KEY, due {}", flavor.pick("timestamp", "datetime", "text"));
    let mut rig = with_source(flavor, &columns, &format!("time_zone = 'UTC-5'\n{TIMER}")).await;
    expect_due_at_17_utc(&rig).await;
    let with_zone =
        |zone| format!("[[sources]]\ntable = '{{t}}_source'\ntime_zone = '{zone}'\n{TIMER}");
    rig.configure(&with_zone("Mars/Olympus"))
        .fail(&["run"], flavor.pick(1, 1, 2), "time_zone: ")
        .await;
    if flavor == Flavor::Postgres {
        rig.configure(&with_zone("America/New_York")).sql("DELETE FROM {t}").await;
        expect_due_at_17_utc(&rig).await;
    }
}

async fn a_server_that_is_not_on_utc_needs_a_time_zone(flavor: Flavor) {
    let _turn = turn().await;
    let zone = flavor.pick("--timezone=America/Bogota", "--default-time-zone=-05:00", "");
    let (_server, mut rig) = on_own_server(flavor, &[zone]).await;
    let [zoneless, instant] =
        flavor.pick(["timestamp", "timestamptz"], ["datetime", "timestamp NULL"], ["", ""]);
    rig.sql(&format!("CREATE TABLE {{t}}_source (id integer PRIMARY KEY, due {zoneless}, sent {zoneless}, at {instant})")).await;
    for (keys, column, needs) in [
        ("done = 'delete'", "deliver_at = 'due'", "columns.deliver_at"),
        ("done = 'delete'", "message_id = 'at'", "columns.message_id"),
        ("done = 'delete'\npending = 'due <= now()'", "", "pending"),
        ("done = 'sent = CURRENT_TIMESTAMP'\npending = 'sent IS NULL'", "", "done"),
        (
            "done = 'at = CURRENT_TIMESTAMP'\npending = 'at IS NULL AND due IS NOT NULL'\norder_by = 'due'",
            "",
            "",
        ),
        ("done = 'delete'\npending = 'at <= now()'", "deliver_at = 'at'", ""),
    ] {
        rig.configure(&format!("[[sources]]\ntable = '{{t}}_source'\n{keys}\n[sources.columns]\nqueue = 'id'\ncontent = 'id'\n{column}"));
        match needs {
            "" => rig.drain().await,
            _ => drop(rig.fail(&["run"], 1, &format!("{needs} depends on a time zone")).await),
        }
    }
    expect_due_at_17_utc(
        rig.configure(&format!(
            "[[sources]]\ntable = '{{t}}_source'\ntime_zone = '-05:00'\n{TIMER}"
        )),
    )
    .await;
}

async fn a_source_s_sql_runs_in_the_server_s_mode(flavor: Flavor) {
    let _turn = turn().await;
    let (_server, mut rig) = on_own_server(flavor, &["--sql-mode=ANSI,NO_BACKSLASH_ESCAPES"]).await;
    rig.sql("CREATE TABLE {t}_source (id integer PRIMARY KEY, eventBody text, publishedAt integer, k text)").await;
    rig.configure(
        r#"[[sources]]
        table = '{t}_source'
        pending = '"publishedAt" IS NULL'
        done = '"publishedAt" = 1'
        [sources.columns]
        queue = "'{t}'"
        ordering_key = '"k"'
        content = '''"eventBody" || '\n' '''"#,
    );
    let modes: &[&str] = if flavor == Flavor::Mariadb {
        &["ORACLE,EMPTY_STRING_IS_NULL", "ANSI"]
    } else {
        &["ANSI"]
    };
    for (id, mode) in modes.iter().enumerate() {
        rig.sql(&format!("SET GLOBAL sql_mode = '{mode},NO_BACKSLASH_ESCAPES'")).await;
        insert(&rig, "id, eventBody, k", [format!("{id}, 'paid', 'k'")].into_iter()).await;
        assert!(rig.succeed(&["preview"]).await.contains("paid"));
        rig.drain().await;
        assert_eq!(rig.bodies().await, [r"paid\n"], "{mode}");
    }
}

#[tokio::test]
async fn a_source_s_sql_finds_names_in_the_url_s_schema_on_postgres() {
    let mut rig = Rig::unmigrated(Flavor::Postgres).await;
    rig.sql(
        "CREATE SCHEMA {t}; CREATE TABLE {t}.events (id integer PRIMARY KEY); INSERT INTO {t}.events VALUES (1);
         CREATE FUNCTION {t}.{t}_flaws() RETURNS text LANGUAGE sql AS 'SELECT ''own''';
         CREATE FUNCTION {t}_flaws() RETURNS text LANGUAGE sql AS 'SELECT ''public'''",
    )
    .await;
    rig.set("database.url", rig.fill(&format!("jdbc:{}?currentSchema={{t}}", rig.database_url)));
    rig.configure("[[sources]]\ntable = 'events'\ndone = 'delete'\ncolumns = { queue = \"'{t}'\", content = '{t}_flaws()' }");
    rig.succeed(&["run", "--migrate", "--drain"]).await;
    assert_eq!(rig.bodies().await, ["own"]);
    rig.sql("DROP SCHEMA {t} CASCADE").await;
}

#[tokio::test]
async fn a_taken_row_keeps_its_id_through_a_crash_with_lazy_commits_on_postgres() {
    let _turn = turn().await;
    let lazy =
        ["--synchronous_commit=off", "--wal_writer_delay=10s", "--wal_writer_flush_after=1GB"];
    let (mut server, mut rig) = on_own_server(Flavor::Postgres, &lazy).await;
    rig.sql("CREATE TABLE {t}_source (id integer PRIMARY KEY); INSERT INTO {t}_source VALUES (1)")
        .await;
    rig.sql("INSERT INTO {t} (queue, content, inserted_at) VALUES ('{t}', '2', NULL)").await;
    rig.sql("CHECKPOINT").await;
    rig.configure("[[sources]]\ntable = '{t}_source'\ndone = 'delete'\ncolumns = { queue = \"'{t}'\", content = 'id' }");
    rig.drain().await;
    server.kill().await;
    server.start().await;
    rig.set("relay.lease", "1s").drain().await;
    let ids: std::collections::HashSet<_> = rig.messages().await.iter().map(message_id).collect();
    assert_eq!(ids.len(), 2);
}

async fn safe_updates_and_lax_columns_lose_nothing(flavor: Flavor) {
    let _turn = turn().await;
    let server = Server::database(flavor, &["--sql-mode="]).await;
    let mut rig = Rig::on(flavor, Some(server.url()), None, &[]).await;
    rig.create_old_table(false).await;
    rig.sql(
        "SET GLOBAL sql_safe_updates = 1, GLOBAL sql_select_limit = 1, GLOBAL sql_auto_is_null = 1",
    )
    .await;
    let queue = rig.fill("{t}.in");
    rig.broker.declare_queue(&queue, &[]).await;
    rig.set("retention.delivered", "1s")
        .configure("[[inboxes]]\nqueue = '{t}.in'\ntable = '{t}_in'")
        .succeed(&["migrate"])
        .await;
    // A UUID fills the column that was made for it.
    rig.sql("ALTER TABLE {t} MODIFY message_id varchar(36) DEFAULT '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f'").await;
    rig.insert([Row::new("é".repeat(499)), Row::new("é".repeat(501)), Row::new(3)]).await;
    rig.broker.publish(&queue, ["a", "b", "a"].map(message)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_backlog_rows:ready", 2).await;
    rig.await_count("1 = 1", 1).await;
    rig.await_count(
        "dead_at IS NOT NULL AND last_error LIKE '%content fills its column (500)%'",
        1,
    )
    .await;
    assert_eq!(rig.bodies().await, ["é".repeat(499), "3".into()]);
    assert_eq!(rig.json(&["status"]).await["inboxes"][0]["instances"], 1);
    let log = relay.stop().await;
    assert!(!log.contains("; retrying"), "{log}");
}

#[tokio::test]
async fn sqlite_times_may_be_unix_seconds_or_milliseconds() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.create_old_table(false).await;
    let ago = |days: i64, unit: i64| format!("(unixepoch() - {days} * 86400) * {unit}");
    for unit in [1, 1000] {
        for days in [1, 30] {
            rig.sql(&format!("INSERT INTO {{t}} (queue, content, create_time) VALUES ('{{t}}', 'old {days}', {})", ago(days, unit))).await;
        }
    }
    rig.succeed(&["migrate"]).await;
    assert_eq!(
        rig.column("SELECT content FROM {t} WHERE dead_at IS NOT NULL").await,
        ["old 30", "old 30"]
    );
    rig.sql("DELETE FROM {t}; CREATE TABLE {t}_source (id integer PRIMARY KEY, at integer)").await;
    for unit in [1, 1000] {
        let [past, future] = [1, -1].map(|days| ago(days, unit));
        rig.sql(&format!(
            "INSERT INTO {{t}} (queue, content, inserted_at, deliver_at) VALUES ('{{t}}', '1', {past}, {past}), ('{{t}}', '2', {past}, {future})"
        ))
        .await;
    }
    rig.drain().await;
    assert_eq!(rig.numbers().await, [1, 1]);
    assert_eq!(rig.status().await["scheduled"], 2);
    assert_eq!(rig.json(&["purge", "--older-than", "23h"]).await["outboxes"][0]["rows"], 2);
    rig.configure("[[sources]]\ntable = '{t}_source'\norder_by = 'at'\ndone = 'delete'\ncolumns = { queue = 'id', content = 'id' }");
    for unit in [1, 1000] {
        rig.sql(&format!("REPLACE INTO {{t}}_source VALUES (1, {})", ago(1, unit))).await;
        let age = rig.status().await["sources"][0]["oldest_pending_seconds"].as_f64().unwrap();
        assert_eq!((age / 3600.0).round(), 24.0);
    }
}

#[tokio::test]
async fn php_s_empty_map_is_no_headers() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.insert([Row::new(1).headers("[]").properties("[ ]"), Row::new(2).headers(json!([1]))])
        .await;
    rig.drain().await;
    let messages = rig.messages().await;
    assert!(messages.len() == 1 && header(&messages[0], "x-outbox-id").is_some());
    await_that("the list to be refused", async || {
        rig.count("last_error LIKE '%not a JSON object'").await == 1
    })
    .await;
}

#[tokio::test]
async fn pg_partman_takes_the_printed_table_on_private_postgres() {
    let _turn = turn().await;
    let mut server = Server::new("postgres");
    server.variables.push(("POSTGRES_VERSION", "debian".into()));
    server.start().await;
    let mut rig = Rig::on(Flavor::Postgres, Some(server.url()), None, &[]).await;
    let guide = include_str!("../../docs/partitions.md");
    let recipe = guide.split("```sql\n").find(|block| block.contains("create_parent")).unwrap();
    let recipe = recipe.split("```").next().unwrap();
    let install = "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman";
    // The first table is older than the extension, and needs the whole recipe.
    for (table, is_first) in [("before", true), ("after", false)] {
        let printed = rig
            .set("database.table", table)
            .succeed(&["migrate", "--print", "--partitioned"])
            .await;
        rig.sql(&printed).await;
        if is_first {
            rig.sql(install).await;
        }
        let steps = recipe.lines().filter(|line| is_first || line.contains("create_parent"));
        rig.sql(
            &String::from_iter(steps.map(|line| format!("{line}\n")))
                .replace("rabbitmq_send_record", table),
        )
        .await;
        rig.sql(&format!("INSERT INTO {table} (queue, content) VALUES ('{{t}}', '1')")).await;
        rig.drain().await;
        assert_eq!(rig.numbers().await, [1]);
        assert_eq!(rig.column(&format!("SELECT COUNT(*) FROM {table}_default")).await, ["0"]);
    }
}
