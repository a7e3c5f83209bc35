//! Every action is on record: who, when, what was chosen, and how many rows.

use itertools::Itertools;
use serde_json::{Value, json};
use testkit::broker::message;
use testkit::process::{Process, Signal};
use testkit::{Flavor, Rig, Row, await_that, on_databases, on_servers};

use crate::inbox::inbox;
use crate::users::{USERS, ask};

on_databases!(
    an_outbox_records_its_commands_and_its_api,
    an_inbox_records_retries_skips_and_redrives,
    the_audit_is_bounded_and_comes_back_if_it_is_dropped,
);
on_servers!(
    an_action_that_is_killed_stays_on_record,
    an_action_that_cannot_be_recorded_does_not_begin
);

/// Oldest first.
async fn entries(rig: &Rig, fields: &[&str]) -> Vec<Value> {
    let audit = rig.json(&["audit"]).await;
    let pick = |entry: &Value| fields.iter().map(|field| entry[field].clone()).collect();
    audit["entries"].as_array().unwrap().iter().rev().map(pick).collect()
}

async fn an_outbox_records_its_commands_and_its_api(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.insert((1..=3).map(|_| Row::new("private"))).await;
    rig.succeed(&["pause"]).await;
    rig.succeed(&["discard", "--state", "unsent", "--dry-run"]).await;
    rig.succeed(&["discard", "--state", "unsent", "--routing-key", "ok", "--yes"]).await;
    let relay = rig.configure(USERS).start().await;
    let redirect = json!({ "ids": [1, 2], "set_routing_key": "ok.é'\"" });
    for (action, fields) in [("replay", redirect), ("resume", json!({}))] {
        assert_eq!(
            ask(&relay, "acts", &format!("POST outboxes/default/{action}"), fields).await.0,
            200
        );
    }
    rig.await_delivered(2).await;
    assert_eq!(relay.post("outboxes/default/replay", &json!({ "ids": [3] })).await.0, 200);
    rig.await_delivered(3).await;
    rig.export("SUDO_USER", "admin").succeed(&["purge", "--older-than", "0s"]).await;

    let expected = json!([
        ["pause", "command", {}, 0, "done"],
        ["discard", "command", { "state": "unsent", "routing_key": "ok" }, 3, "done"],
        ["redirect", "api", { "ids": ["1", "2"], "set_routing_key": "ok.é'\"" }, 2, "done"],
        ["resume", "api", {}, 0, "done"],
        ["replay", "api", { "ids": ["3"] }, 1, "done"],
        ["purge", "command", { "older_than": "0s" }, 3, "done"],
    ]);
    assert_eq!(
        json!(entries(&rig, &["action", "via", "choice", "rows", "outcome"]).await),
        expected
    );
    let actors = entries(&rig, &["actor"]).await;
    let actors = actors.iter().map(|it| it[0].as_str().unwrap()).collect_vec();
    assert!(
        actors[0].contains('@') && actors[5] == format!("admin as {}", actors[0]),
        "{actors:?}"
    );
    assert_eq!(actors[2..5], ["on call", "on call", "dashboard link"]);
    let printed = rig.succeed(&["audit", "--limit", "4"]).await;
    assert!(
        printed.contains("on call (api)")
            && printed.contains("More with")
            && !printed.contains("private")
    );
    assert_eq!(rig.succeed(&["audit", "--older-than", "1h"]).await, "No action is on record.\n");

    let first = relay.read("outboxes/default/audit?limit=5").await;
    let at = humantime::parse_rfc3339(first["entries"][0]["at"].as_str().unwrap()).unwrap();
    assert!(at.elapsed().unwrap() < testkit::DEADLINE && first["has_more"] == true);
    let rest =
        relay.read(&format!("outboxes/default/audit?before={}", first["entries"][4]["id"])).await;
    assert_eq!(
        [&rest["entries"][0]["action"], &rest["has_more"]],
        [&json!("pause"), &json!(false)]
    );
}

async fn an_inbox_records_retries_skips_and_redrives(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    rig.generate(2, "queue, exchange", "'{t}.in', ''").await;
    let relay = rig.start().await;
    relay.await_metric("inbox_subscribed", 1).await;
    rig.broker.publish(&format!("{queue}.dlq"), (0..5).map(message)).await;
    rig.succeed(&["inbox", "skip", "1", "2"]).await;
    relay.post(&format!("inboxes/{queue}/retry"), &json!({ "state": "skipped" })).await;
    rig.succeed(&["dlq", "redrive", &queue, "--limit", "2"]).await;
    let redrive = format!("inboxes/{queue}/redrive");
    assert_eq!(relay.post(&redrive, &json!({ "dry_run": true })).await.1["found"], 3);
    assert_eq!(relay.post(&redrive, &json!({ "limt": 1 })).await.0, 400);
    assert_eq!(relay.post(&redrive, &json!({})).await.1["moved"], 3);
    rig.await_count("1 = 1", 7).await;
    let expected = json!([
        ["skip", queue, 2],
        ["retry", queue, 2],
        ["redrive", queue, 2],
        ["redrive", queue, 3]
    ]);
    assert_eq!(json!(entries(&rig, &["action", "queue", "rows"]).await), expected);
}

#[tokio::test]
async fn another_queue_s_redrive_is_recorded_in_the_outbox_and_needs_no_database() {
    let rig = Rig::unmigrated(Flavor::Sqlite).await;
    let dead_letters = rig.fill("{t}.dlq");
    rig.broker.declare_queue(&dead_letters, &[]).await;
    rig.broker.publish(&dead_letters, (0..2).map(message)).await;
    rig.fail(&["dlq", "redrive", "{t}", "--limit", "1"], 0, "will not be in the audit").await;
    rig.succeed(&["migrate"]).await;
    rig.broker.delete_queue(&rig.name).await;
    rig.broker
        .declare_queue(&rig.name, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.fail(&["dlq", "redrive", "{t}"], 1, "is full").await;
    let [entry] = &entries(&rig, &["choice", "matched", "rows", "outcome"]).await[..] else {
        panic!()
    };
    assert_eq!(*entry, json!([{ "queue": rig.name }, 1, 0, "failed"]));
}

async fn an_action_that_is_killed_stays_on_record(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.generate(1500, "dead_at", &flavor.in_seconds(0)).await;
    let mut application = rig.connect().await;
    application.run(&rig.fill("BEGIN; UPDATE {t} SET content = 'mine' WHERE id = 1400")).await;
    let mut command = rig.command(&["replay", "--state", "dead", "--yes"]);
    let mut replay =
        Process::spawn(&mut command, &rig.folder.path().join("replay.log"), Signal::SIGKILL);
    await_that("two batches", async || {
        rig.column("SELECT row_count FROM {t}_relay_log").await == ["1000"]
    })
    .await;
    replay.kill();
    let expected = [json!(["replay", 1500, 1000, "unfinished"])];
    assert_eq!(entries(&rig, &["action", "matched", "rows", "outcome"]).await, expected);
}

async fn an_action_that_cannot_be_recorded_does_not_begin(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.insert([Row::new(1)]).await;
    rig.use_own_user().await.sql("REVOKE ALL ON {t}_relay_log FROM {t}").await;
    for action in [&["discard", "1"][..], &["pause"]] {
        rig.fail(action, 1, "grant SELECT, INSERT, UPDATE and DELETE on <table>_relay_log").await;
    }
    assert!(rig.finding("grants").await.contains("actions are refused"));
    rig.succeed(&["run", "--migrate", "--drain"]).await;
    assert_eq!(rig.numbers().await, [1]);
}

async fn the_audit_is_bounded_and_comes_back_if_it_is_dropped(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let columns = "began_at, actor, via, action, choice, outcome";
    rig.generate_into(
        "{t}_relay_log",
        10_050,
        columns,
        "1, 'a', 'api', 'of a later release', '{}', 'done'",
    )
    .await;
    rig.succeed(&["pause"]).await;
    let kept: usize = rig.column("SELECT COUNT(*) FROM {t}_relay_log").await[0].parse().unwrap();
    // MySQL leaves a gap in the ids after an insert of many rows.
    assert!((3000..=10_000).contains(&kept), "{kept}");
    assert_eq!(
        entries(&rig, &["action"]).await[48..],
        [json!(["of a later release"]), json!(["pause"])]
    );

    rig.sql("DROP TABLE {t}_relay_log").await;
    rig.fail(&["resume"], 1, "run `outbox-relay migrate` if that is gone").await;
    assert_eq!(rig.json(&["migrate"]).await["tables"][0]["result"], "upgraded");
    rig.succeed(&["resume"]).await;
}
