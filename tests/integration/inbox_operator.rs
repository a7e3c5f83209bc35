//! What workers leave in an inbox shows everywhere, and can be put right.

use serde_json::{Value, json};
use testkit::{Flavor, Relay, Rig, await_value, on_databases};

use crate::inbox::inbox;

on_databases!(
    the_backlog_shows_everywhere_and_is_exported_once,
    rows_are_listed_shown_retried_and_skipped
);

/// Row 1 is processed, 2 is dead and holds 3, 4 is retrying and holds 5, 6 and 7 are ready, and 8 is another queue's.
async fn troubled_inbox(flavor: Flavor) -> (Rig, String) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let past = flavor.in_seconds(-3600);
    let future = flavor.in_seconds(3600);
    rig.generate(
        8,
        "queue, message_id, content, inserted_at",
        &format!("'{{t}}.in', n + 1, 'body', {past}"),
    )
    .await;
    for (ids, change) in [
        ("1, 2, 3, 8", "ordering_key = 'a'".to_owned()),
        ("4, 5", "ordering_key = 'b'".to_owned()),
        ("1", format!("processed_at = {past}")),
        ("2", format!("dead_at = {past}, attempts = 10, last_error = 'No Stock'")),
        ("4", format!("next_attempt_at = {future}, attempts = 1, last_error = 'timeout'")),
        ("8", "queue = 'other'".to_owned()),
    ] {
        rig.sql(&format!("UPDATE {{t}} SET {change} WHERE id IN ({ids})")).await;
    }
    (rig, queue)
}

async fn exported(relays: &[&Relay]) -> Vec<f64> {
    let mut sums = Vec::new();
    for state in ["ready", "retrying", "held", "dead"] {
        let mut sum = 0.0;
        for relay in relays {
            sum += relay.metric(&format!("inbox_backlog_rows:{state}")).await.unwrap_or(0.0);
        }
        sums.push(sum);
    }
    sums
}

async fn the_backlog_shows_everywhere_and_is_exported_once(flavor: Flavor) {
    let (rig, queue) = troubled_inbox(flavor).await;
    let status = async || rig.json(&["status"]).await["inboxes"][0].take();
    let alone = status().await;
    let fields =
        ["queue", "ready", "retrying", "held", "dead", "instances", "stalled"].map(|it| &alone[it]);
    assert_eq!(json!(fields), json!([queue, 2, 1, 2, 1, 0, null]));
    assert!(alone["oldest_unprocessed_seconds"].as_f64() >= Some(3599.0));
    for (check, cause) in [
        ("dead_rows", "from row 2: No Stock"),
        ("held_key", "held behind retrying row 4 of key b"),
        ("idle_workers", "2 row(s) are ready"),
    ] {
        assert!(rig.finding(check).await.contains(cause), "{check}");
    }

    let first = rig.start().await;
    let expected = vec![2.0, 1.0, 2.0, 1.0];
    first.await_metric_above("inbox_oldest_unprocessed_seconds", 3599.0).await;
    let second = rig.start().await;
    await_value("both instances", json!(2), async || status().await["instances"].take()).await;
    assert_eq!(exported(&[&first, &second]).await, expected);
    first.stop().await;
    await_value("the other's gauges", expected, async || exported(&[&second]).await).await;
    let line = async || second.read("overview").await["inboxes"][0]["failure"]["error"].take();
    await_value("the cause", json!("No Stock"), line).await;
}

async fn listed(rig: &Rig, flags: &[&str]) -> String {
    let page = rig.json(&[&["inbox", "list"], flags].concat()).await;
    let row = |it: &Value| format!("{} {}", it["id"], it["state"].as_str().unwrap());
    itertools::join(page["rows"].as_array().unwrap().iter().map(row), ", ")
}

async fn rows_are_listed_shown_retried_and_skipped(flavor: Flavor) {
    let (mut rig, queue) = troubled_inbox(flavor).await;
    assert_eq!(listed(&rig, &[]).await, "2 dead, 3 held, 4 retrying, 5 held, 6 ready, 7 ready");
    assert_eq!(listed(&rig, &["--error", "no stock"]).await, "2 dead");
    assert_eq!(listed(&rig, &["--message-id", "1"]).await, "1 processed");
    assert_eq!(
        listed(&rig, &["--ordering-key", "a", "--state", "any", "--newest-first"]).await,
        "3 held, 2 dead, 1 processed"
    );
    let held = rig.json(&["inbox", "show", "3"]).await;
    let fields = ["why", "held_by", "queue", "content"].map(|it| &held[it]);
    assert_eq!(json!(fields), json!(["held behind dead row 2 of key a", 2, queue, "body"]));
    rig.fail(&["inbox", "skip", "8"], 1, "there is no row 8").await;
    rig.fail(&["inbox", "skip", "--state", "dead"], 2, "add --yes").await;
    assert_eq!(rig.json(&["inbox", "skip", "1"]).await["changed"], 0);

    assert_eq!(rig.json(&["inbox", "skip", "--state", "dead", "--yes"]).await["changed"], 1);
    assert_eq!(listed(&rig, &["--state", "skipped"]).await, "2 skipped");
    let relay = rig.start().await;
    let base = format!("inboxes/{queue}");
    let version = relay.read(&format!("{base}/rows/4")).await["version"].take();
    let retry = async || {
        relay.post(&format!("{base}/retry"), &json!({ "ids": [4], "if_version": version })).await.0
    };
    assert_eq!([retry().await, retry().await], [200, 409]);
    assert_eq!(relay.post(&format!("{base}/skip"), &json!({ "state": "unsent" })).await.0, 400);
    assert_eq!(relay.read(&base).await["ready"], 5);

    rig.configure(
        "[[inboxes]]\nqueue = '{t}.in'\ntable = '{t}'\n[[inboxes]]\nqueue = 'other'\ntable = '{t}'",
    );
    assert_eq!(listed(&rig, &["--ordering-key", "a"]).await, "3 ready, 8 ready");
    assert_eq!(listed(&rig, &["--queue", "other"]).await, "8 ready");
    rig.fail(&["inbox", "list", "--queue", "none"], 2, "choose an inbox with --queue").await;
}
