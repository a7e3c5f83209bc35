//! An action does exactly what it says, and its result says what happened.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use testkit::flaws::Flaw;
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Rig, Row, await_that, on_databases, on_servers};

use crate::inbox::inbox;

on_databases!(
    each_line_of_failures_selects_its_own_rows_and_no_others,
    the_lines_of_an_inbox_do_too,
    only_the_replay_of_a_scheduled_row_drops_its_schedule,
    a_misspelt_exchange_is_corrected_in_one_action,
    rows_behind_a_backlog_are_corrected_without_a_pause,
    a_row_that_stays_held_is_reported,
    a_bulk_action_names_the_rows_that_reject_it_and_goes_on,
    giving_up_promises_nothing_that_retention_takes_away,
);
on_servers!(a_bulk_action_goes_round_many_locked_rows);

const BASE: &str = "outboxes/default";

async fn ids(rig: &Rig, condition: &str) -> Vec<usize> {
    let ids = rig.column(&format!("SELECT id FROM {{t}} WHERE {condition} ORDER BY id")).await;
    ids.iter().map(|id| id.parse().unwrap()).collect()
}

fn filter_of(line: &Value) -> Value {
    json!({ "state": line["state"], "exchange": line["exchange"], "routing_key": line["routing_key"], "exact_error": line["error"] })
}

/// As SQL, in the order of the ids. The long ones differ only at their ends.
fn errors() -> Vec<String> {
    let long = "x".repeat(3500);
    let texts = [
        "timeout",
        "timeout",
        "Timeout",
        "timeout ",
        "Timeout after the card was charged",
        "100%_é",
    ];
    let texts = texts
        .map(String::from)
        .into_iter()
        .chain([format!("{long}KeyError"), format!("{long}ValueError")]);
    texts.map(|text| format!("'{text}'")).chain(["NULL", "NULL", "''"].map(String::from)).collect()
}

async fn kill_with_errors(rig: &Rig) {
    for (id, error) in (1..).zip(errors()) {
        let now = rig.flavor.in_seconds(0);
        rig.sql(&format!("UPDATE {{t}} SET dead_at = {now}, last_error = {error} WHERE id = {id}"))
            .await;
    }
}

/// Gives up on each line in turn, and expects just its rows to go.
async fn expect_exact_lines(
    rig: &Rig,
    base: &str,
    action: &str,
    given_up: &str,
    expected: &[&[usize]],
) {
    let relay = rig.start().await;
    let lines = relay.read(&format!("{base}/failures")).await["failures"].take();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for line in lines.as_array().unwrap() {
        let (status, result) = relay.post(&format!("{base}/{action}"), &filter_of(line)).await;
        assert_eq!((status, &result["changed"]), (200, &line["rows"]), "{line}");
        let earlier = groups.concat();
        groups.push(
            ids(rig, given_up).await.into_iter().filter(|id| !earlier.contains(id)).collect(),
        );
    }
    assert_eq!(groups.into_iter().sorted().collect_vec(), expected);
}

async fn each_line_of_failures_selects_its_own_rows_and_no_others(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.succeed(&["pause"]).await;
    rig.insert((1..=13).map(Row::new)).await;
    kill_with_errors(&rig).await;
    // Row 12 has failed and has no cause, and row 13 has never been tried.
    rig.sql("UPDATE {t} SET return_message = '0' WHERE id = 12").await;
    let whole = format!("{}KeyError", "x".repeat(3500));
    for (error, matched) in [("timeout", 2), ("", 3), (&whole, 1)] {
        let counted =
            rig.json(&["discard", "--state", "dead", "--exact-error", error, "--dry-run"]).await;
        assert_eq!(counted["matched"], matched);
    }
    let expected: &[&[usize]] = &[&[1, 2], &[3], &[4], &[5], &[6], &[7], &[8], &[9, 10, 11], &[12]];
    expect_exact_lines(&rig, BASE, "discard", "discarded_at IS NOT NULL", expected).await;
}

async fn the_lines_of_an_inbox_do_too(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    rig.generate(12, "queue, exchange, routing_key", "'{t}.in', 'e', 'k'").await;
    kill_with_errors(&rig).await;
    let expected: &[&[usize]] = &[&[1, 2], &[3], &[4], &[5], &[6], &[7], &[8], &[9, 10, 11]];
    expect_exact_lines(
        &rig,
        &format!("inboxes/{queue}"),
        "skip",
        "skipped_at IS NOT NULL",
        expected,
    )
    .await;
}

async fn only_the_replay_of_a_scheduled_row_drops_its_schedule(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert((1..=4).map(Row::new)).await;
    rig.sql(&format!("UPDATE {{t}} SET deliver_at = {}", flavor.in_seconds(30 * 86_400))).await;
    rig.sql(&format!("UPDATE {{t}} SET dead_at = {} WHERE id = 2", flavor.in_seconds(0))).await;
    let schedule = rig.column("SELECT deliver_at FROM {t} WHERE id < 4").await;
    rig.succeed(&["discard", "1"]).await;

    let result = rig.json(&["replay", "1", "2", "4"]).await;
    assert_eq!([&result["changed"], &result["scheduled"]], [3, 2]);
    let printed = rig.succeed(&["replay", "3", "--set-routing-key", "ok.other"]).await;
    assert!(printed.contains("1 row keeps its schedule"), "{printed}");
    rig.drain().await;
    assert_eq!(rig.numbers().await, [4]);
    assert_eq!(rig.column("SELECT deliver_at FROM {t} WHERE id < 4").await, schedule);
}

fn expect_order_of_ten_keys(numbers: &[usize], count: usize) {
    assert_eq!(numbers.iter().copied().sorted().collect_vec(), (0..count).collect_vec());
    for key in 0..10 {
        assert!(numbers.iter().filter(|n| *n % 10 == key).is_sorted(), "{numbers:?}");
    }
}

async fn a_misspelt_exchange_is_corrected_in_one_action(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.insert((0..130).map(|n| Row::new(n).exchange("{t}x").key(n % 10))).await;
    rig.insert([Row::new("given up").exchange("{t}x"), Row::new("other").exchange("{t}y")]).await;
    rig.succeed(&["discard", "131"]).await;
    let _relay = rig.set("retry.max_attempts", 1).start().await;
    rig.await_count("dead_at IS NOT NULL", 11).await;

    rig.fail(&["replay", "--set-exchange", "{t}", "--yes"], 2, "by their present exchange").await;
    let result =
        rig.json(&["replay", "--exchange", "{t}x", "--set-exchange", "{t}", "--yes"]).await;
    assert_eq!(result, json!({ "matched": 130, "changed": 130, "dry_run": false }));
    rig.await_delivered(130).await;
    expect_order_of_ten_keys(&rig.numbers_as_arrived().await, 130);
    assert_eq!(rig.status().await["paused"], false);
}

/// One message at a time over a slow link, so the rows are listed and not yet fetched.
async fn rows_behind_a_backlog_are_corrected_without_a_pause(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let slow = Proxy::to(&rig.broker.url).await;
    slow.set(Mode::Delay(Duration::from_millis(5)));
    rig.broker.declare_queue(&rig.fill("{t}.other"), &[]).await;
    rig.generate(3000, "exchange, routing_key", "'', '{t}.other'").await;
    rig.insert((0..130).map(|n| Row::new(n).exchange("{t}x").key(n % 10))).await;
    rig.set("broker.url", &slow.url).set("relay.max_in_flight", 1);
    let relay = rig.start().await;
    relay.await_metric_above("publishes_total:delivered", 0.0).await;

    let fields = json!({ "exchange": rig.fill("{t}x"), "set_exchange": rig.name });
    let (status, result) = relay.post(&format!("{BASE}/replay"), &fields).await;
    assert_eq!(
        (status, result),
        (200, json!({ "matched": 130, "changed": 130, "dry_run": false }))
    );
    relay.stop().await;
    slow.set(Mode::Pass);
    rig.set("relay.max_in_flight", "").drain().await;
    expect_order_of_ten_keys(&rig.numbers_as_arrived().await, 130);
}

#[tokio::test]
async fn a_suspension_that_nobody_ends_runs_out_and_a_drain_waits_for_it() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.insert([Row::new(1)]).await;
    rig.sql("UPDATE {t}_lease SET suspended_by = 7, suspended_until = (unixepoch() + 3) * 1000000")
        .await;
    rig.drain().await;
    assert_eq!(
        rig.column("SELECT unixepoch() * 1000000 >= suspended_until FROM {t}_lease").await,
        ["1"]
    );
    assert_eq!(rig.numbers().await, [1]);
}

#[tokio::test]
async fn a_redirected_row_passes_no_earlier_one_where_stamps_tell_the_order_on_postgres() {
    let rig = Rig::new(Flavor::Postgres).await;
    rig.sql("ALTER TABLE {t} ALTER COLUMN id SET CACHE 20").await;
    rig.insert(
        (0..30).map(|n| Row::new(n).key("k").exchange(if n % 3 == 2 { "{t}x" } else { "{t}" })),
    )
    .await;
    rig.sql("UPDATE {t} SET inserted_at = now() - interval '1 minute' + id * interval '600 microseconds'").await;
    assert_eq!(
        rig.json(&["replay", "--exchange", "{t}x", "--set-exchange", "{t}", "--yes"]).await["changed"],
        10
    );
    rig.drain().await;
    assert_eq!(rig.numbers_as_arrived().await, (0..30).collect_vec());
}

#[tokio::test]
async fn a_redirect_leaves_a_pause_in_force() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.insert([Row::new(1).exchange("{t}x")]).await;
    rig.succeed(&["pause"]).await;
    assert_eq!(rig.json(&["replay", "1", "--set-exchange", "{t}"]).await["changed"], 1);
    assert_eq!(rig.status().await["paused"], true);
}

async fn a_row_that_stays_held_is_reported(flavor: Flavor) {
    let outbox = Rig::new(flavor).await;
    outbox.insert((1..=3).map(|n| Row::new(n).key("k"))).await;
    let (inbox, _) = inbox(flavor, "", "").await;
    inbox.generate(3, "queue, exchange, ordering_key", "'{t}.in', '', 'k'").await;
    for (rig, again) in [(&outbox, &["replay"][..]), (&inbox, &["inbox", "retry"])] {
        rig.sql(&format!("UPDATE {{t}} SET dead_at = {} WHERE id = 1", flavor.in_seconds(0))).await;
        let result = rig.json(&[again, &["2", "3"]].concat()).await;
        assert_eq!(result["held"], 2);
        assert!(result["note"].as_str().unwrap().ends_with("such as row 1."), "{result}");
        let result = rig.json(&[again, &["1", "2", "3"]].concat()).await;
        assert_eq!(result, json!({ "matched": 3, "changed": 3, "dry_run": false }));
    }
}

#[tokio::test]
async fn a_retry_says_that_a_placeholder_needs_a_redrive() {
    let (rig, _) = inbox(Flavor::Sqlite, "", "").await;
    rig.generate(
        1,
        "queue, dead_at, last_error",
        "'{t}.in', CURRENT_TIMESTAMP, 'dead-lettered: no'",
    )
    .await;
    let printed = rig.succeed(&["inbox", "retry", "1"]).await;
    assert_eq!(
        printed,
        "Retried 0 row(s). Left 1 placeholder of dead letters, which only a redrive brings back.\n"
    );
}

async fn a_bulk_action_names_the_rows_that_reject_it_and_goes_on(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.succeed(&["pause"]).await;
    let row = |id: usize| {
        if id % 12 == 7 { Row::new(id).flawed(Flaw::RejectsAnyUpdate) } else { Row::new(id) }
    };
    rig.insert((1..=1200).map(row)).await;
    rig.sql(&format!("UPDATE {{t}} SET dead_at = {}", flavor.in_seconds(0))).await;
    rig.install_flaws().await;
    let flawed = ids(&rig, "queue IS NOT NULL").await;

    let printed = rig
        .fail(
            &["replay", "--state", "dead", "--yes", "--json"],
            1,
            "100 rows could not be changed: row 7, 19,",
        )
        .await;
    let result: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        [&result["changed"], &result["rejected_rows"], &result["rejected"][0]["id"]],
        [1100, 100, 7]
    );
    assert!(result["rejected"][0]["cause"].as_str().unwrap().contains("flawed"), "{result}");
    assert_eq!(ids(&rig, "dead_at IS NOT NULL").await, flawed);
    let entry = rig.json(&["audit"]).await["entries"][0].take();
    assert!(
        entry["rows"] == 1100 && entry["error"].as_str().unwrap().contains("row 7, 19,"),
        "{entry}"
    );

    let relay = rig.start().await;
    let (status, result) =
        relay.post(&format!("{BASE}/discard"), &json!({ "ids": [6, 7, 8] })).await;
    assert_eq!(
        (status, &result["changed"], &result["rejected"][0]["id_text"]),
        (200, &json!(2), &json!("7"))
    );
    let (status, result) = relay.post(&format!("{BASE}/discard"), &json!({ "ids": [7] })).await;
    assert!(status == 400 && result["error"].as_str().unwrap().contains("row 7 ("), "{result}");
}

#[tokio::test]
async fn a_row_that_ignores_an_action_is_named_too() {
    for flavor in [Flavor::Sqlite, Flavor::Postgres] {
        let rig = Rig::new(flavor).await;
        rig.insert([Row::new(1), Row::new(2).flawed(Flaw::IgnoresAnyUpdate)]).await;
        rig.install_flaws().await;
        rig.fail(
            &["replay", "1", "2", "--set-routing-key", "other"],
            1,
            "row 2 (an UPDATE succeeds",
        )
        .await;
        let printed = rig
            .fail(&["discard", "1", "2"], 1, "row 2 (an UPDATE succeeds and changes nothing")
            .await;
        assert!(
            printed.starts_with("Discarded 1 row(s).") && !printed.contains("Left"),
            "{printed}"
        );
    }
}

async fn a_bulk_action_goes_round_many_locked_rows(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.generate(3000, "dead_at", &flavor.in_seconds(0)).await;
    let locked = (1..=3000).step_by(500).collect_vec();
    let mut application = rig.connect().await;
    application.run("BEGIN").await;
    for id in &locked {
        application
            .run(&rig.fill(&format!("UPDATE {{t}} SET content = 'mine' WHERE id = {id}")))
            .await;
    }
    rig.fail(&["replay", "--state", "dead", "--yes"], 1, "rows could not be changed: row 1").await;
    application.run("COMMIT").await;
    assert_eq!(ids(&rig, "dead_at IS NOT NULL").await, locked);
}

async fn giving_up_promises_nothing_that_retention_takes_away(flavor: Flavor) {
    let mut outbox = Rig::new(flavor).await;
    outbox.insert([Row::new(1)]).await;
    assert_eq!(outbox.succeed(&["discard", "1", "--dry-run"]).await, "Would discard 1 row(s).\n");
    let printed = outbox.set("retention.delivered", "7d").succeed(&["discard", "1"]).await;
    assert!(printed.contains("deletes discarded rows 7days after their insert"), "{printed}");

    let (mut rig, queue) = inbox(flavor, "", "").await;
    rig.generate(1, "queue", "'{t}.in'").await;
    let relay = rig.set("retention.processed", "1h").start().await;
    let (_, result) = relay.post(&format!("inboxes/{queue}/skip"), &json!({ "ids": [1] })).await;
    assert!(result["note"].as_str().unwrap().contains("deletes skipped rows after 1h"), "{result}");
    let why = relay.read(&format!("inboxes/{queue}/rows/1")).await["why"].take();
    assert!(why.as_str().unwrap().ends_with("until retention deletes it"));
    await_that("the overview", async || {
        relay.read("overview").await["inboxes"][0]["retention_seconds"] == 3600.0
    })
    .await;
}
