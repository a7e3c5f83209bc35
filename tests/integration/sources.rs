//! Tables of the application's own shape are relayed as they are.

use itertools::Itertools;
use serde_json::{Value, json};
use testkit::broker::{body, message_id};
use testkit::{Flavor, Rig, await_that, await_value, on_databases, on_servers};

on_databases!(
    debezium_s_table_works_as_the_guide_shows,
    a_published_at_table_works_as_the_guide_shows,
    a_status_table_works_as_the_guide_shows,
    a_key_of_any_type_finds_its_row,
    a_row_that_does_not_fit_is_kept_and_reported,
    a_misfit_holds_its_key,
    a_done_that_leaves_rows_pending_sends_nothing_and_stalls,
    a_wrong_mapping_is_named,
    the_backlog_counts_and_a_vanished_source_is_a_stall,
);
on_servers!(
    open_transactions_delay_only_their_own_keys,
    a_row_is_taken_as_the_transaction_that_locked_it_left_it,
    a_fault_that_passes_keeps_the_order,
    the_listed_grants_are_enough
);

pub const PLAIN: &str =
    "id integer PRIMARY KEY, topic text, body text, k varchar(20), sent integer";
pub const PLAIN_MAPPING: &str = "pending = 'sent IS NULL'\ndone = 'sent = 1'\n\
    [sources.columns]\nqueue = \"'{t}'\"\ncontent = 'body'\nordering_key = 'k'\nmessage_id = 'topic'";

pub async fn with_source(flavor: Flavor, columns: &str, mapping: &str) -> Rig {
    let mut rig = Rig::new(flavor).await;
    rig.sql(&format!("CREATE TABLE {{t}}_source ({columns})")).await;
    map(&mut rig, mapping);
    rig
}

fn map<'a>(rig: &'a mut Rig, mapping: &str) -> &'a Rig {
    rig.configure(&format!("[[sources]]\ntable = '{{t}}_source'\n{mapping}"))
}

/// The guide's settings for this table, sending to the rig's exchange.
fn from_the_guide(table: &str) -> String {
    let start = format!("[[sources]]\ntable = \"{table}\"\n");
    let guide = include_str!("../../docs/sources.md");
    guide.split_once(&start).unwrap().1.split("```").next().unwrap().replace("'events'", "'{t}'")
}

pub async fn insert(rig: &Rig, columns: &str, rows: impl Iterator<Item = String>) {
    rig.sql(&format!("INSERT INTO {{t}}_source ({columns}) VALUES ({})", rows.format("), (")))
        .await;
}

async fn await_pending(rig: &Rig, expected: &[&str]) {
    let pending = async || {
        rig.column("SELECT id FROM {t}_source WHERE sent IS NULL ORDER BY id").await.join(" ")
    };
    await_value("pending rows", expected.join(" "), pending).await;
}

pub fn uuid(n: usize) -> String {
    format!("{:08x}-0000-4000-8000-{n:012x}", n.wrapping_mul(2_654_435_761) % (1 << 32))
}

async fn debezium_s_table_works_as_the_guide_shows(flavor: Flavor) {
    let id = flavor.pick("uuid", "char(36)", "text");
    let json = flavor.pick("jsonb", "json", "text");
    let columns = format!(
        "id {id} PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload {json}"
    );
    let rig = with_source(flavor, &columns, &from_the_guide("outboxevent")).await;
    let class = r#"App\new\"Placed""#;
    let literal = class.replace('\\', flavor.pick(r"\", r"\\", r"\"));
    let row = |n| {
        format!("'{}', 'ok', '{}', '{literal}', '{{\"n\": {n}, \"s\": \"it''s\"}}'", uuid(n), n % 7)
    };
    insert(&rig, "id, aggregatetype, aggregateid, type, payload", (0..1500).map(row)).await;
    rig.drain().await;
    let messages = rig.broker.take_all(&rig.name).await;
    let sent = messages
        .iter()
        .map(|it| (message_id(it), serde_json::from_str::<Value>(&body(it)).unwrap()));
    let expected = (0..1500).map(|n| (uuid(n), json!({ "n": n, "s": "it's" })));
    assert!(sent.sorted_by_key(|it| it.1["n"].as_i64()).eq(expected));
    assert_eq!(rig.column("SELECT COUNT(*) FROM {t}_source").await, ["0"]);
    assert!(messages.iter().all(|it| it.properties.kind().as_ref().unwrap().as_str() == class));
}

async fn a_published_at_table_works_as_the_guide_shows(flavor: Flavor) {
    let id = flavor.pick("uuid", "char(36)", "text");
    let time = flavor.pick("timestamptz", "datetime(6)", "text");
    let columns = format!(
        "id {id} PRIMARY KEY, topic text, aggregate_id bigint, payload text, created_at {time}, published_at {time}"
    );
    let rig = with_source(flavor, &columns, &from_the_guide("outbox")).await;
    let row = |n| {
        let published = if n % 10 == 9 { "'2020-01-02 00:00:00'" } else { "NULL" };
        format!(
            "'{}', 'ok', 7, '{n}', '2020-01-01 00:{:02}:{:02}', {published}",
            uuid(n),
            n / 60,
            n % 60
        )
    };
    insert(
        &rig,
        "id, topic, aggregate_id, payload, created_at, published_at",
        (0..400).rev().map(row),
    )
    .await;
    let status = rig.status().await;
    assert_eq!((&status["unsent"], &status["sources"][0]["pending"]), (&json!(360), &json!(360)));
    assert!(
        status["oldest_pending_seconds"].as_f64() > Some(1e8)
            && status["stalled"]["stage"] == "lease",
        "{status}"
    );
    for _ in 0..2 {
        rig.drain().await;
    }
    assert!(rig.numbers_as_arrived().await.into_iter().eq((0..400).filter(|n| n % 10 != 9)));
    assert_eq!(
        rig.column("SELECT COUNT(*) FROM {t}_source WHERE published_at > '2021-01-01'").await,
        ["360"]
    );

    // The advice is a statement that ends it.
    let report: Value =
        serde_json::from_str(&rig.fail(&["doctor", "--json"], 1, "problem").await).unwrap();
    let advice =
        report["findings"].as_array().unwrap().iter().find(|it| it["check"] == "source").unwrap();
    rig.sql(advice["remedy"].as_str().unwrap()).await;
    assert_eq!(rig.finding("source").await, "");
}

async fn a_status_table_works_as_the_guide_shows(flavor: Flavor) {
    let columns = "id integer PRIMARY KEY, event_type text, body text, customer_id integer, status varchar(10), tries integer";
    let rig = with_source(flavor, columns, &from_the_guide("messages")).await;
    let row = |n: usize| format!("{n}, 'ok', '{n}', 1, '{}', 0", ["NEW", "RETRY", "SENT"][n % 3]);
    insert(&rig, "id, event_type, body, customer_id, status, tries", (0..120).map(row)).await;
    // A paused outbox takes nothing, and a standby's drain waits for the leader's.
    rig.succeed(&["pause"]).await;
    let leader = rig.start().await;
    leader.await_metric("source_backlog_rows", 80).await;
    assert_eq!(rig.count("1 = 1").await, 0);
    rig.succeed(&["resume"]).await;
    rig.drain().await;
    assert!(rig.numbers_as_arrived().await.into_iter().eq((0..120).filter(|n| n % 3 != 2)));
    assert_eq!(rig.column("SELECT SUM(tries) FROM {t}_source WHERE status = 'SENT'").await, ["80"]);
}

async fn a_key_of_any_type_finds_its_row(flavor: Flavor) {
    let bytes = [&b"\0\xff'"[..], b"\0\xff\\"].map(|it| flavor.bytes(it));
    let texts = ["'é''?'", flavor.pick(r"'\'", r"'\\'", r"'\'")].map(String::from);
    let kinds = [
        (flavor.pick("bytea", "binary(3)", "blob"), bytes),
        ("varchar(9)", texts),
        ("bigint", ["9007199254740993", "9007199254740992"].map(String::from)),
        ("decimal(30, 1)", ["-0.1", "12345678901234567890123.5"].map(String::from)),
        (
            flavor.pick("timestamptz", "datetime(6)", "text"),
            ["'2020-01-01 00:00:00.000001'", "'2020-01-01'"].map(String::from),
        ),
    ];
    for (kind, [taken, left]) in kinds {
        let name = flavor.pick("\"Key\"", "`Key`", "\"Key\"");
        let mapping = "key = 'Key'\npending = 'n = 1'\ndone = 'DELETE'\n[sources.columns]\nqueue = \"'{t}'\"\ncontent = 'n'";
        let rig =
            with_source(flavor, &format!("{name} {kind} NOT NULL UNIQUE, n integer"), mapping)
                .await;
        insert(
            &rig,
            &format!("{name}, n"),
            [format!("{taken}, 1"), format!("{left}, 2")].into_iter(),
        )
        .await;
        rig.drain().await;
        rig.sql("UPDATE {t}_source SET n = 1").await;
        rig.drain().await;
        assert_eq!(rig.numbers().await, [1, 1], "{kind}");
    }
}

/// Rows 1 to 30 on three keys, of which row 4 does not fit.
async fn with_a_misfit(flavor: Flavor, mapping: &str) -> Rig {
    let rig = with_source(flavor, PLAIN, mapping).await;
    if flavor == Flavor::Sqlite {
        rig.sql("CREATE TRIGGER narrow BEFORE INSERT ON {t} WHEN length(NEW.message_id) > 255 BEGIN SELECT RAISE(ABORT, 'too long'); END").await;
    }
    let row = |n: usize| {
        format!("{n}, '{}', '{n}', '{}'", "x".repeat(if n == 4 { 300 } else { n }), n % 3)
    };
    insert(&rig, "id, topic, body, k", (1..=30).map(row)).await;
    rig
}

async fn a_row_that_does_not_fit_is_kept_and_reported(flavor: Flavor) {
    let mut rig = with_a_misfit(flavor, &format!("hold_key = false\n{PLAIN_MAPPING}")).await;
    rig.fail(&["run", "--drain"], 1, "1 row(s) cannot be taken from source {t}_source, key 4")
        .await;
    assert!(rig.numbers().await.into_iter().sorted().eq((1..=30).filter(|n| *n != 4)));
    let relay = rig.set("relay.stall_timeout", "3s").start().await;
    relay.await_metric("unwritable_rows", 1).await;
    await_that("doctor to name it", async || {
        rig.finding("unwritable_rows").await.contains("too long")
    })
    .await;
    relay.await_metric_above("source_oldest_pending_seconds", 3.5).await;
    assert!(!relay.process.log().contains("stalled"));
    rig.sql("UPDATE {t}_source SET topic = 'fits' WHERE id = 4").await;
    rig.await_delivered(30).await;
    relay.await_metric("unwritable_rows", 0).await;
}

async fn a_misfit_holds_its_key(flavor: Flavor) {
    let rig = with_a_misfit(flavor, PLAIN_MAPPING).await;
    let _relay = rig.start().await;
    await_pending(&rig, &["4", "7", "10", "13", "16", "19", "22", "25", "28"]).await;
    rig.sql("UPDATE {t}_source SET topic = 'fits' WHERE id = 4").await;
    rig.await_delivered(30).await;
    assert!(
        rig.numbers_as_arrived().await.into_iter().filter(|n| n % 3 == 1).eq((1..30).step_by(3))
    );
}

async fn a_done_that_leaves_rows_pending_sends_nothing_and_stalls(flavor: Flavor) {
    let mut rig = with_source(flavor, PLAIN, &PLAIN_MAPPING.replace("sent = 1", "k = NULL")).await;
    insert(&rig, "id, k", (1..=3).map(|n| format!("{n}, 'k'"))).await;
    let relay = rig.set("relay.stall_timeout", "1s").start().await;
    await_that("the stall", async || {
        relay.get("/readyz").await.1.contains("still pending after done")
    })
    .await;
    assert_eq!(rig.count("1 = 1").await, 0);
    assert_eq!(rig.column("SELECT COUNT(k) FROM {t}_source").await, ["3"]);
}

async fn a_wrong_mapping_is_named(flavor: Flavor) {
    let mut rig = with_source(flavor, PLAIN, PLAIN_MAPPING).await;
    insert(&rig, "id", ["1".to_owned()].into_iter()).await;
    rig.sql("CREATE UNIQUE INDEX {t}_pair ON {t}_source (k, sent)").await;
    for (right, wrong, status, cause) in [
        ("'body'", "'bdy'", 1, "columns.content: "),
        ("'body'", flavor.pick("'\"bdy\"'", "'`bdy`'", "'\"bdy\"'"), 1, "columns.content: "),
        ("content =", "headers =", 1, "columns has no body"),
        ("sent IS NULL", "snt IS NULL", 1, "pending: "),
        ("sent = 1", "sent = ", 1, "marking them done: "),
        ("pending", "order_by = 'made'\npending", 1, "order_by: "),
        ("pending", "key = 'k'\npending", 1, "no index shows that rows differ in the column k"),
        ("pending", "key = 'uuid'\npending", 1, "there is no column uuid"),
        ("sent = 1", "sent = 1; DROP TABLE x", 2, "sources[0].done must be one piece of SQL"),
        ("sent IS NULL", "1 = 0) OR (1 = 1", 2, "sources[0].pending has a parenthesis"),
        ("pending = 'sent IS NULL'", "", 2, "sources[0].pending is needed"),
        ("content =", "payload =", 2, "no column \"payload\""),
        ("queue =", "headers =", 2, "names no destination"),
        ("pending", "outbox = 'eu'\npending", 2, "outbox must be one of default"),
    ] {
        map(&mut rig, &PLAIN_MAPPING.replacen(right, wrong, 1)).fail(&["run"], status, cause).await;
        assert!(status == 2 || rig.finding("source").await.contains(cause), "{cause}");
    }
    if flavor == Flavor::Postgres {
        map(&mut rig, &PLAIN_MAPPING.replace("'body'", "'body::bytea'"))
            .fail(&["run"], 1, "map it to content_bytes")
            .await;
    }
    await_pending(&rig, &["1"]).await;
}

async fn the_backlog_counts_and_a_vanished_source_is_a_stall(flavor: Flavor) {
    let mut rig = with_source(flavor, PLAIN, PLAIN_MAPPING).await;
    let relay = rig.set("relay.stall_timeout", "1s").start().await;
    relay.await_metric("source_backlog_rows", 0).await;
    rig.sql("ALTER TABLE {t}_source RENAME TO {t}_away").await;
    await_that("the stall", async || relay.get("/readyz").await.1.contains("at stage source"))
        .await;
    rig.insert([testkit::Row::new(1)]).await;
    rig.await_delivered(1).await;
    assert!(rig.status().await["sources"][0]["error"].is_string());
    rig.sql("INSERT INTO {t}_away (id, body) VALUES (1, '2'); ALTER TABLE {t}_away RENAME TO {t}_source").await;
    rig.await_delivered(2).await;
    relay.await_metric("stalled", 0).await;
}

async fn open_transactions_delay_only_their_own_keys(flavor: Flavor) {
    for done in ["sent = 1", "delete"] {
        with_open_transactions(
            with_source(flavor, PLAIN, &PLAIN_MAPPING.replace("sent = 1", done)).await,
        )
        .await;
    }
}

async fn with_open_transactions(rig: Rig) {
    let mut late = rig.connect().await;
    let mut locking = rig.connect().await;
    late.run(&rig.fill("BEGIN; INSERT INTO {t}_source (id, body) VALUES (1, '1')")).await;
    insert(&rig, "id, body, k", (2..=5).map(|n| format!("{n}, '{n}', '{}'", n % 2))).await;
    locking.run(&rig.fill("BEGIN; UPDATE {t}_source SET body = '20' WHERE id = 2")).await;
    let _relay = rig.start().await;
    await_pending(&rig, &["2", "4"]).await;
    rig.await_delivered(2).await;
    locking.run("COMMIT").await;
    rig.await_delivered(4).await;
    late.run("COMMIT").await;
    rig.await_delivered(5).await;
    assert_eq!(rig.numbers_as_arrived().await, [3, 5, 20, 4, 1]);
}

async fn a_row_is_taken_as_the_transaction_that_locked_it_left_it(flavor: Flavor) {
    let rig = with_source(flavor, PLAIN, PLAIN_MAPPING).await;
    let mut locking = rig.connect().await;
    insert(&rig, "id, body, k", (1..=2).map(|n| format!("{n}, '{n}', '{n}'"))).await;
    locking.run(&rig.fill("BEGIN; UPDATE {t}_source SET body = '10' WHERE id = 1")).await;
    let _relay = rig.start().await;
    // The commit mostly comes while the relay waits for the lock, having seen the row as it was before.
    let waiting_or_past_it = flavor.pick(
        "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%{t}_source%' UNION SELECT 1 FROM {t}",
        "SELECT 1 FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND info LIKE '%{t}_source%FOR UPDATE%' UNION SELECT 1 FROM {t}",
        "",
    );
    await_that("the relay to meet the lock", async || {
        !rig.sql(waiting_or_past_it).await.is_empty()
    })
    .await;
    locking.run("COMMIT").await;
    rig.await_delivered(2).await;
    let mut numbers = rig.numbers_as_arrived().await;
    numbers.sort();
    assert_eq!(numbers, [2, 10]);
}

async fn a_fault_that_passes_keeps_the_order(flavor: Flavor) {
    let rig = with_source(flavor, PLAIN, PLAIN_MAPPING).await;
    // As a full disk would, for the one row that comes meanwhile.
    let trigger = "CREATE TRIGGER {t}_flaws BEFORE INSERT ON {t} FOR EACH ROW";
    rig.sql(&flavor.pick(
        format!(
            "CREATE FUNCTION {{t}}_flaws() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'full' USING ERRCODE = '53100'; END $$;
             {trigger} WHEN (NEW.content = '1') EXECUTE FUNCTION {{t}}_flaws()"
        ),
        format!("{trigger} BEGIN IF NEW.content = '1' THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114; END IF; END"),
        String::new(),
    ))
    .await;
    insert(&rig, "id, body, k", (1..=4).map(|n| format!("{n}, '{n}', '{}'", n % 2))).await;
    let _relay = rig.start().await;
    await_pending(&rig, &["1", "3"]).await;
    rig.await_delivered(2).await;
    rig.sql(flavor.pick("DROP TRIGGER {t}_flaws ON {t}", "DROP TRIGGER {t}_flaws", "")).await;
    rig.await_delivered(4).await;
    assert_eq!(rig.numbers_as_arrived().await, [2, 4, 1, 3]);
}

#[tokio::test]
async fn a_partitioned_source_works_and_no_error_quotes_a_body_on_postgres() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    rig.sql(
        "CREATE TABLE {t}_source (id integer, at date DEFAULT now(), topic text, body text, k text, sent integer, PRIMARY KEY (id, at))
         PARTITION BY RANGE (at); CREATE TABLE {t}_rest PARTITION OF {t}_source DEFAULT",
    )
    .await;
    insert(&rig, "id, body", ["1, 'sesame'", "2, '2'"].map(String::from).into_iter()).await;
    let result = testkit::rig::output(
        map(&mut rig, &PLAIN_MAPPING.replace("'body'", "'body::int'")).command(&["run", "--drain"]),
    )
    .await;
    let log = String::from_utf8(result.stderr).unwrap();
    assert!(
        log.contains("key 1: database: invalid input syntax") && !log.contains("sesame"),
        "{log}"
    );
    assert_eq!(rig.numbers().await, [2]);
    rig.sql(log[log.find("CREATE INDEX").unwrap()..].lines().next().unwrap()).await;
}

async fn the_listed_grants_are_enough(flavor: Flavor) {
    for (done, right) in [("sent = 1", "UPDATE"), ("delete", "DELETE")] {
        let mut rig = with_source(flavor, PLAIN, &PLAIN_MAPPING.replace("sent = 1", done)).await;
        insert(&rig, "id, body", ["1, '1'".to_owned()].into_iter()).await;
        rig.use_own_user()
            .await
            .sql(&format!("GRANT SELECT, {right} ON {{t}}_source TO {{t}}"))
            .await;
        rig.fail(&["run"], 1, "INSERT on the outbox").await;
        rig.sql("GRANT INSERT ON {t} TO {t}").await;
        rig.drain().await;
        assert_eq!(rig.numbers().await, [1]);
    }
}

#[tokio::test]
async fn a_row_without_a_key_delays_no_other_on_sqlite() {
    let rig =
        with_source(Flavor::Sqlite, &PLAIN.replace("id integer", "id text"), PLAIN_MAPPING).await;
    insert(&rig, "id, body", ["NULL, '1'", "'a', '2'"].map(String::from).into_iter()).await;
    rig.fail(&["run", "--drain"], 1, "key NULL").await;
    assert_eq!(rig.numbers().await, [2]);
}
