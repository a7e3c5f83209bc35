//! An outbox that is partitioned by time is adopted, relayed and purged.

use itertools::Itertools;
use serde_json::json;
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, on_servers};

use super::sources::{PLAIN, PLAIN_MAPPING, insert};

on_servers!(
    a_drain_sends_the_rows_of_a_source_through_an_empty_partitioned_table,
    a_parked_row_holds_its_key_wherever_it_is_moved,
    a_partition_stays_while_a_row_in_it_may_be_sent_again,
    a_partitioned_table_is_adopted_and_keeps_order_across_partitions,
    the_printed_table_works_and_a_purge_drops_only_what_is_not_owed,
);

async fn run_by_hand(rig: &Rig, statements: impl IntoIterator<Item = &str>) {
    let mut connection = rig.connect().await;
    for statement in statements {
        connection.run(statement).await;
    }
}

/// Splits off one for each of these years.
async fn add_years(rig: &Rig, years: std::ops::Range<u32>) {
    let postgres = |year| {
        format!(
            "CREATE TABLE \"{{t}} {year}\" PARTITION OF {{t}} FOR VALUES FROM ('{year}-01-01') TO ('{}-01-01')",
            year + 1
        )
    };
    let mysql =
        |year| format!("PARTITION y{year} VALUES LESS THAN (UNIX_TIMESTAMP('{}-01-01'))", year + 1);
    let rest = "PARTITION future VALUES LESS THAN MAXVALUE";
    let reorganize = format!(
        "ALTER TABLE {{t}} REORGANIZE PARTITION future INTO ({}, {rest})",
        years.clone().map(mysql).join(", ")
    );
    rig.sql(&rig.flavor.pick(years.map(postgres).join("; "), reorganize, String::new())).await;
}

async fn with_old_partitioned_table(flavor: Flavor) -> Rig {
    let rig = Rig::unmigrated(flavor).await;
    let columns = "content text, exchange varchar(255), queue varchar(255), routing_key varchar(255), ack smallint DEFAULT 0,
        return_message smallint DEFAULT 1, update_time timestamp NULL, create_time timestamp DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (id, create_time)";
    rig.sql(&flavor.pick(
        format!(
            "CREATE TABLE {{t}} (id bigserial, {columns}) PARTITION BY RANGE (create_time);
             CREATE TABLE {{t}}_rest PARTITION OF {{t}} DEFAULT PARTITION BY HASH (id);
             CREATE TABLE {{t}}_nested PARTITION OF {{t}}_rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
        ),
        format!("CREATE TABLE {{t}} (id bigint AUTO_INCREMENT, {columns}) PARTITION BY RANGE (UNIX_TIMESTAMP(create_time)) (PARTITION future VALUES LESS THAN MAXVALUE)"),
        String::new(),
    ))
    .await;
    add_years(&rig, 2001..2004).await;
    rig
}

async fn a_partitioned_table_is_adopted_and_keeps_order_across_partitions(flavor: Flavor) {
    let rig = with_old_partitioned_table(flavor).await;
    rig.sql("INSERT INTO {t} (queue, content, create_time) VALUES ('{t}', '0', '2001-06-01')")
        .await;
    assert!(rig.succeed(&["migrate"]).await.contains("Dead: 1."));
    assert_eq!(rig.finding("indexes").await, "");
    let relay = rig.start().await;
    relay.await_metric("backlog_rows:dead", 1).await;
    add_years(&rig, 2004..2020).await;
    // Each pair has its first row in a partition that the relay has had no reason to look at.
    for year in 2004..2020 {
        let rows = format!(
            "('{{t}}', 'k', '{year}', '{year}-06-01'), ('{{t}}', 'k', '{}', CURRENT_TIMESTAMP)",
            year + 100
        );
        rig.sql(&format!(
            "INSERT INTO {{t}} (queue, ordering_key, content, create_time) VALUES {rows}"
        ))
        .await;
        rig.await_delivered(2 * (year - 2003)).await;
    }
    assert!(
        rig.numbers_as_arrived()
            .await
            .into_iter()
            .eq((2004..2020).flat_map(|year| [year, year + 100]))
    );

    // A parked row holds its key from an old partition, and an unkeyed row is found there too.
    let soon = flavor.in_seconds(1);
    rig.sql(&format!(
        "INSERT INTO {{t}} (queue, ordering_key, content, create_time, deliver_at) VALUES
         ('{{t}}', 'k', '1', '2002-06-01', {soon}), ('{{t}}', 'k', '2', CURRENT_TIMESTAMP, NULL)"
    ))
    .await;
    rig.await_delivered(34).await;
    rig.sql("INSERT INTO {t} (queue, content, create_time) VALUES ('{t}', '3', '2003-06-01')")
        .await;
    rig.await_delivered(35).await;
    rig.succeed(&["replay", "1"]).await;
    rig.await_delivered(36).await;
    assert_eq!(rig.numbers_as_arrived().await, [1, 2, 3, 0]);
}

#[tokio::test]
async fn keyed_rows_in_partitions_go_through_pgbouncer() {
    let _turn = turn().await;
    let database = Server::database(Flavor::Postgres, &[]).await;
    let mut pooler = Server::new("pgbouncer");
    pooler.options = vec![database.port.to_string()];
    pooler.start().await;
    let mut rig = Rig::on(Flavor::Postgres, Some(database.url()), None, &[]).await;
    rig.sql(&rig.succeed(&["migrate", "--print", "--partitioned"]).await).await;
    let relay = rig.set("database.url", pooler.url()).start().await;
    for n in 1..=30 {
        rig.insert([Row::new(n).key("k")]).await;
        rig.await_delivered(n).await;
    }
    assert!(!relay.stop().await.contains("WARN"));
}

#[tokio::test]
async fn adopting_partitions_is_online_and_resumes_after_any_statement_on_postgres() {
    for done in 1.. {
        let rig = with_old_partitioned_table(Flavor::Postgres).await;
        let script = rig.succeed(&["migrate", "--print"]).await;
        assert_eq!(script.matches("CREATE INDEX CONCURRENTLY").count(), 2 * 4, "{script}");
        let statements = script.split("\n\n").collect_vec();
        if done == statements.len() {
            break;
        }
        run_by_hand(&rig, statements[..done].iter().copied()).await;
        rig.succeed(&["migrate"]).await;
        let indexes = "SELECT concat(COUNT(*), bool_and(indisvalid)) FROM pg_index WHERE indrelid IN (SELECT relid FROM pg_partition_tree('{t}'))";
        assert_eq!(rig.column(indexes).await, ["18t"], "after {done} statements");
    }
}

pub async fn create_with_years(rig: &Rig, years: std::ops::Range<u32>) {
    let script = rig.succeed(&["migrate", "--print", "--partitioned"]).await;
    run_by_hand(rig, script.split_terminator(";\n")).await;
    assert_eq!(rig.succeed(&["migrate", "--print"]).await, "-- Nothing to do.\n");
    add_years(rig, years).await;
}

async fn a_partition_stays_while_a_row_in_it_may_be_sent_again(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    create_with_years(&rig, 2001..2004).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nrouting_key = 'ok.2001'\nreceivers = ['{t}']");
    for year in 2001..2004 {
        rig.sql(&format!("INSERT INTO {{t}} (exchange, routing_key, create_time) VALUES ('{{t}}', 'ok.{year}', '{year}-06-01')")).await;
    }
    rig.drain().await;
    rig.succeed(&["replay", "2", "--to-queue", "{t}"]).await;
    let purge = ["purge", "--partitions", "--older-than", "7d"];
    assert_eq!(
        rig.succeed(&purge).await.matches("lack a receipt or are being replayed").count(),
        2
    );
    assert_eq!(rig.column("SELECT id FROM {t} ORDER BY id").await, ["1", "2"]);
    rig.succeed(&["discard", "1"]).await;
    rig.drain().await;
    rig.succeed(&purge).await;
    assert_eq!(rig.count("id > 0").await, 0);
}

async fn the_printed_table_works_and_a_purge_drops_only_what_is_not_owed(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    create_with_years(&rig, 2001..2006).await;
    let now = flavor.in_seconds(0);
    let tomorrow = flavor.in_seconds(86_400);
    for (year, column, value) in [
        (2001, "ack", "0"),
        (2002, "discarded_at", &now),
        (2003, "dead_at", &now),
        (2004, "deliver_at", &tomorrow),
    ] {
        rig.sql(&format!("INSERT INTO {{t}} (queue, content, create_time, {column}) VALUES ('{{t}}', '{year}', '{year}-06-01', {value})")).await;
    }
    rig.insert([Row::new(1)]).await;
    rig.drain().await;
    assert_eq!(rig.numbers().await, [2001, 1]);

    let name =
        |year| rig.fill(&flavor.pick(format!("{{t}} {year}"), format!("y{year}"), String::new()));
    let purge = async |options: &[&str]| {
        rig.json(&[&["purge", "--partitions"], options].concat()).await["outboxes"][0].take()
    };
    assert_eq!(purge(&["--older-than", "100y"]).await["dropped"], json!([]));
    for options in [&["--older-than", "7d", "--dry-run"][..], &["--older-than", "7d"]] {
        let report = purge(options).await;
        assert_eq!(report["dropped"], json!([2001, 2002, 2005].map(name)));
        let kept = report["kept"].as_array().unwrap();
        let owed =
            kept.iter().filter(|it| it["reason"].as_str().unwrap().contains("1 undelivered"));
        assert_eq!(
            (owed.map(|it| it["name"].as_str().unwrap().to_owned()).collect_vec(), kept.len()),
            ([2003, 2004].map(name).into(), 3)
        );
    }
    assert_eq!(rig.column("SELECT content FROM {t} ORDER BY id").await, ["2003", "2004", "1"]);

    // A row that is not committed yet is owed too.
    rig.succeed(&["discard", "3"]).await;
    let mut open = rig.connect().await;
    open.run(
        &rig.fill("BEGIN; INSERT INTO {t} (content, create_time) VALUES ('late', '2003-07-01')"),
    )
    .await;
    let waiting = flavor.pick(
        "pg_locks WHERE NOT granted AND relation = '{t}'::regclass",
        "information_schema.processlist WHERE info LIKE 'LOCK TABLES `{t}%'",
        "",
    );
    let commit = async {
        testkit::await_that("the purge to wait", async || {
            !rig.sql(&format!("SELECT 1 FROM {waiting}")).await.is_empty()
        })
        .await;
        open.run("COMMIT").await;
    };
    assert_eq!(tokio::join!(purge(&["--older-than", "7d"]), commit).0["dropped"], json!([]));
    assert_eq!(rig.count("content = 'late'").await, 1);
}

#[tokio::test]
async fn what_has_no_partitions_is_refused() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.fail(&["migrate", "--print", "--partitioned"], 2, "SQLite has no partitions").await;
    rig.fail(&["purge", "--partitions", "--older-than", "1d"], 1, "is not partitioned by time")
        .await;
}

async fn a_drain_sends_the_rows_of_a_source_through_an_empty_partitioned_table(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    create_with_years(&rig, 2001..2003).await;
    rig.sql(&format!("CREATE TABLE {{t}}_source ({PLAIN})")).await;
    rig.configure(&format!("[[sources]]\ntable = '{{t}}_source'\n{PLAIN_MAPPING}"));
    insert(&rig, "id, body", (1..=20).map(|id| format!("{id}, '{id}'"))).await;
    rig.succeed(&["run", "--drain", "--strict"]).await;
    assert!(rig.numbers().await.into_iter().eq(1..=20));
}

async fn a_parked_row_holds_its_key_wherever_it_is_moved(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    create_with_years(&rig, 2001..2004).await;
    let trigger = "CREATE TRIGGER {t}_flaws BEFORE UPDATE ON {t} FOR EACH ROW";
    rig.sql(&flavor.pick(
        format!(
            "CREATE FUNCTION {{t}}_flaws() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.create_time = '2001-06-01'; RETURN NEW; END $$;
             {trigger} WHEN (NEW.wake_at <> 0 AND NEW.content = '1') EXECUTE FUNCTION {{t}}_flaws()"
        ),
        format!("{trigger} SET NEW.create_time = IF(NEW.wake_at <> 0 AND NEW.content = '1', '2001-06-01', NEW.create_time)"),
        String::new(),
    ))
    .await;
    let _relay = rig.set("retry.initial", "1h").set("retry.max", "1h").start().await;
    rig.insert([
        Row::new(1).key("by trigger").to("unbound"),
        Row::new(2).key("by hand").to("unbound"),
    ])
    .await;
    rig.await_count("attempts = 1", 2).await;
    rig.sql("UPDATE {t} SET create_time = '2002-06-01' WHERE id = 2").await;
    // One list that fetches its rows at once, and one too long for that.
    rig.insert([Row::new(3).key("by trigger"), Row::new(4).key("by hand")]).await;
    rig.await_count("wake_at = -1", 2).await;
    rig.insert((5..105).map(|n| Row::new(n).key(["by trigger", "by hand", "free"][n % 3]))).await;
    rig.await_count("ack = 0 AND wake_at = 0", 0).await;
    assert!(rig.numbers_as_arrived().await.into_iter().eq((5..105).filter(|n| n % 3 == 2)));

    rig.broker.bind(&rig.name, &rig.name, "unbound").await;
    rig.succeed(&["replay", "1", "2"]).await;
    rig.await_delivered(104).await;
    let key = |n: &usize| if *n < 5 { (n + 1) % 2 } else { n % 3 };
    assert!(
        rig.numbers_as_arrived()
            .await
            .into_iter()
            .into_group_map_by(key)
            .values()
            .all(|it| it.is_sorted())
    );
}

/// The policy makes every row slow to read, so that no statement gets through all of them.
#[tokio::test]
async fn a_partitioned_backlog_that_cannot_be_read_in_time_drains_on_postgres() {
    let mut rig = Rig::unmigrated(Flavor::Postgres).await;
    create_with_years(&rig, 2001..2003).await;
    rig.insert((0..1200).map(Row::new)).await;
    rig.use_own_user().await.set("database.timeout", "1s");
    rig.sql("ALTER TABLE {t} ENABLE ROW LEVEL SECURITY; CREATE POLICY slow ON {t} USING (pg_sleep(0.001 + 0 * id) IS NOT NULL)").await;
    let _relay = rig.set("relay.max_in_flight", 100).start().await;
    rig.await_delivered(1200).await;
}
