//! What the workers' routines add to the loop, and how they are installed.

use futures_util::future::join_all;
use testkit::server::{Server, turn};
use testkit::worker::{Turn, Worker};
use testkit::{Flavor, Rig, on_databases, on_servers};

use crate::inbox::inbox;

on_databases!(a_broken_deferred_constraint_is_a_recorded_failure: postgres = Postgres, sqlite = Sqlite);
on_servers!(
    times_count_from_the_call_and_not_from_the_transaction_s_start,
    a_take_goes_by_queue_and_passes_rows_that_are_taken,
    a_take_skips_expired_rows_in_bulk,
    parking_and_skipping_wait_for_no_other_key_s_worker,
    they_run_with_the_caller_s_rights,
    migrate_installs_them_again,
);

fn call(rig: &Rig, routine: &str) -> String {
    rig.fill(&format!("{} {{t}}_{routine}", rig.flavor.pick("SELECT * FROM", "CALL", "")))
}

async fn a_broken_deferred_constraint_is_a_recorded_failure(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    rig.sql("CREATE TABLE {t}_source (id integer PRIMARY KEY, parent integer REFERENCES {t}_source DEFERRABLE INITIALLY DEFERRED)").await;
    rig.generate(3, "queue, content", "'q', n").await;
    let mut worker = Worker::new(&rig).await;
    let orphan = rig.fill("INSERT INTO {t}_source VALUES (1, 2)");
    assert_eq!(worker.turn(|_| orphan.clone()).await, Turn::Failed("0".into()));
    assert_eq!(rig.count("attempts = 1 AND processed_at IS NULL").await, 1);
    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP WHERE id = 1").await;

    // The constraint is still deferred for the next row of the same transaction.
    worker.connection.run("BEGIN").await;
    for parent in [10, 20] {
        let row = worker.take().await.unwrap().unwrap();
        let work = format!(
            "INSERT INTO {{t}}_source VALUES ({parent} + 1, {parent}); INSERT INTO {{t}}_source VALUES ({parent}, NULL)"
        );
        worker.connection.run(&rig.fill(&work)).await;
        worker.finish(&row).await.unwrap();
    }
    worker.connection.run("COMMIT").await;
    assert_eq!(rig.column("SELECT id FROM {t}_source ORDER BY id").await, ["10", "11", "20", "21"]);
}

async fn times_count_from_the_call_and_not_from_the_transaction_s_start(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    rig.generate(2, "queue", "'q'").await;
    let mut connection = rig.connect().await;
    connection
        .run(flavor.pick("SET TIME ZONE 'Etc/GMT+5'; BEGIN", "SET time_zone = '-05:00'; BEGIN", ""))
        .await;
    // It is inserted after that start, and so marks a later moment.
    rig.generate(1, "queue", "'q'").await;
    connection
        .run(&format!("{}; {}; COMMIT", call(&rig, "finish(1)"), call(&rig, "fail(2, 'naïve 😀')")))
        .await;
    let later = "(SELECT max(inserted_at) FROM {t})";
    assert_eq!(rig.count(&format!("processed_at > {later}")).await, 1);
    let backoff = format!(
        "next_attempt_at - INTERVAL '5' SECOND BETWEEN {later} AND {}",
        flavor.in_seconds(0)
    );
    assert_eq!(rig.count(&format!("{backoff} AND last_error = 'naïve 😀'")).await, 1);

    let error = connection.try_run(&call(&rig, "finish(1)")).await.unwrap_err();
    assert!(error.to_string().contains("processed already"), "{error}");
    connection.run(&call(&rig, "fail(1, 'late')")).await;
    assert_eq!(rig.count("attempts > 0").await, 1);
}

async fn a_take_goes_by_queue_and_passes_rows_that_are_taken(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    rig.sql(
        "INSERT INTO {t} (queue, ordering_key, attempts) VALUES ('a', 'k', 1), ('a', 'k', 0), ('b', 'k', 0), ('a', NULL, 0), ('a', 'K', 0)",
    )
    .await;
    // These are at the server's own isolation level.
    let mut connections = join_all([(); 5].map(|()| rig.connect())).await;
    let mut taken = Vec::new();
    for (connection, queue) in connections.iter_mut().zip(["'a'", "'a'", "'a'", "'a'", "NULL"]) {
        let rows =
            connection.run(&format!("BEGIN; {}", call(&rig, &format!("take({queue})")))).await;
        taken.push(rows.first().map_or(String::new(), |row| row[0].clone().unwrap()));
    }
    assert_eq!(taken, ["1", "4", "5", "", "3"]);
    // A worker without a row commits at once. The others have locked no gap, and no row but their own.
    connections[3].run("COMMIT").await;
    rig.sql("INSERT INTO {t} (queue, ordering_key) VALUES ('a', 'k'); UPDATE {t} SET content = '' WHERE id = 2").await;
}

async fn parking_and_skipping_wait_for_no_other_key_s_worker(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let now = flavor.in_seconds(0);
    // In the index of keys, each of the first three rows lies beside or among those of `a` or `c`.
    rig.sql(&format!(
        "INSERT INTO {{t}} (queue, ordering_key, dead_at, expires_at) VALUES
         ('q', 'b', NULL, NULL), ('q', 'd', NULL, NULL), ('q', 'a', {now}, NULL), ('q', 'a', NULL, NULL),
         ('other', 'a', NULL, NULL), ('q', 'a', NULL, NULL), ('q', 'c', NULL, {now}), ('q', 'c', NULL, {now}), ('q', 'z', NULL, NULL)"
    ))
    .await;
    let mut connections = join_all([(); 4].map(|()| rig.connect())).await;
    let mut taken = Vec::new();
    for (connection, queue) in connections.iter_mut().zip(["q", "q", "other", "q"]) {
        let take = call(&rig, &format!("take('{queue}')"));
        taken.push(connection.run(&format!("BEGIN; {take}")).await[0][0].clone().unwrap());
    }
    assert_eq!(taken, ["1", "2", "5", "9"]);
    connections[3].run("COMMIT").await;
    assert_eq!((rig.count("parked = 1").await, rig.count("skipped_at IS NOT NULL").await), (2, 2));
}

/// The hour before 03:00 comes twice in Berlin that night.
#[tokio::test]
async fn a_backoff_holds_while_the_clocks_go_back_on_private_mysql() {
    let _turn = turn().await;
    let mut server = Server::new("mysql");
    server.variables.push(("TZ", "CET-1CEST,M3.5.0,M10.5.0/3".into()));
    server.start().await;
    let mut rig = Rig::on(Flavor::Mysql, Some(server.url()), None, &[]).await;
    rig.as_inbox("", "").succeed(&["migrate"]).await;
    rig.generate(1, "queue", "'q'").await;
    for unix_time in [1_824_942_600, 1_824_946_200] {
        let backoff = rig
            .column(&format!(
                "SET time_zone = SYSTEM, timestamp = {unix_time}; CALL {{t}}_fail(1, 'no');
                 SELECT concat(@@time_zone, ' ', round(UNIX_TIMESTAMP(next_attempt_at) - {unix_time})) FROM {{t}}"
            ))
            .await;
        assert_eq!(backoff, ["SYSTEM 5"]);
    }
}

async fn a_take_skips_expired_rows_in_bulk(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let key = "CASE n % 10 WHEN 0 THEN NULL WHEN 1 THEN concat(n) ELSE 'long' END";
    rig.generate(
        3000,
        "queue, ordering_key, expires_at",
        &format!("'q', {key}, {}", flavor.in_seconds(0)),
    )
    .await;
    rig.sql(
        "INSERT INTO {t} (queue, ordering_key, content, parked) VALUES ('q', 'long', 'live', 1)",
    )
    .await;
    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP, last_error = 'no' WHERE id = 3").await;
    assert_eq!(Worker::new(&rig).await.run_dry("").await, [Turn::Finished("live".into())]);
    assert_eq!(rig.count("skipped_at IS NOT NULL AND last_error LIKE 'expired: %'").await, 3000);
    assert_eq!(rig.count("last_error LIKE '%; its last error was no'").await, 1);
}

async fn they_run_with_the_caller_s_rights(flavor: Flavor) {
    let (mut rig, _) = inbox(flavor, "", "").await;
    rig.generate(1, "queue", "'q'").await;
    rig.use_own_user().await;
    if flavor != Flavor::Postgres {
        // This user sees no routine, which must not pass for their loss.
        assert!(rig.succeed(&["migrate"]).await.contains("up to date"));
        rig.sql("GRANT EXECUTE ON PROCEDURE {t}_take TO {t}").await;
    }
    let url = rig.database_url.replace("outbox:outbox@", &rig.fill("{t}:relay@"));
    let as_worker = async || {
        testkit::database::Connection::open(&url).await.try_run(&call(&rig, "take(NULL)")).await
    };
    assert_eq!(as_worker().await.unwrap().len(), 1);
    rig.sql("REVOKE SELECT, UPDATE ON {t} FROM {t}").await;
    let error = as_worker().await.unwrap_err();
    assert!(error.to_string().contains("denied"), "{error}");
}

async fn migrate_installs_them_again(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    rig.sql(flavor.pick("DROP FUNCTION {t}_fail", "DROP PROCEDURE {t}_fail", "")).await;
    assert!(rig.finding("routines").await.ends_with(&rig.fill("without them: {t}_fail")));
    assert!(rig.succeed(&["migrate"]).await.contains("Upgraded"));
    assert_eq!(rig.finding("routines").await, "");
    assert_eq!(rig.succeed(&["migrate", "--print"]).await.trim(), "-- Nothing to do.");
    rig.sql(&call(&rig, "fail(1, 'no')")).await;
}

#[tokio::test]
async fn a_caller_s_search_path_leads_them_to_no_other_table() {
    let (rig, _) = inbox(Flavor::Postgres, "", "").await;
    rig.generate(1, "queue, content", "'q', 'own'").await;
    let rows = rig.sql("CREATE TEMPORARY TABLE {t} (LIKE {t}); SET search_path = pg_temp; SELECT content FROM public.{t}_take()").await;
    assert_eq!(rows, [[Some("own".to_owned())]]);
}

/// Their bodies hold semicolons, at which that client splits a script.
#[tokio::test]
async fn the_printed_script_runs_in_the_mysql_client() {
    let mut rig = Rig::unmigrated(Flavor::Mariadb).await;
    let script = rig.as_inbox("", "").succeed(&["migrate", "--print"]).await;
    let url = url::Url::parse(&rig.database_url).unwrap();
    let mut client = testkit::server::tool("mariadb", "mariadb");
    client.args([
        "--no-defaults",
        "-h",
        url.host_str().unwrap(),
        "-P",
        &url.port().unwrap_or(3306).to_string(),
        "-u",
        url.username(),
    ]);
    client.arg(format!("-p{}", url.password().unwrap())).arg(&url.path()[1..]);
    client.stdin(std::fs::File::open(rig.write("script.sql", script)).unwrap());
    testkit::rig::succeed(client).await;
    assert!(rig.succeed(&["migrate"]).await.contains("up to date"));
}
