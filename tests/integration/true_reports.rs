//! What an operator is told is true, and names the real cause.

use serde_json::{Value, json};
use testkit::server::{Server, turn};
use testkit::{Flavor, Relay, Rig, Row, await_that, await_value, on_databases, on_servers};

use crate::inbox::inbox;

on_databases!(
    a_long_traceback_keeps_its_exception,
    workers_count_as_stopped_only_without_a_sign_of_them,
    a_body_can_be_fetched_whole,
    a_search_says_why_each_row_matched,
    each_problem_has_its_own_cause,
);
on_servers!(a_relay_that_cannot_take_the_lease_says_why);

async fn own_line(relay: &Relay, kind: &str) -> Value {
    relay.read("overview").await[kind][0].take()
}

async fn a_relay_that_cannot_take_the_lease_says_why(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let relay = rig.use_own_user().await.set("relay.lease", "1s").start().await;
    relay.await_metric("leader", 1).await;
    rig.sql("REVOKE UPDATE ON {t} FROM {t}; REVOKE UPDATE ON {t}_lease FROM {t}").await;
    await_that("the lease to run out", async || rig.status().await["leader"].is_null()).await;
    rig.insert([Row::new(1)]).await;

    let of_api = relay.read("outboxes/default/rows/1").await["why"].take();
    let of_command = rig.json(&["show", "1"]).await["why"].take();
    let of_instance = own_line(&relay, "outboxes").await["database_error"].take();
    for text in [of_api, of_command, of_instance].map(|it| it.to_string()) {
        assert!(text.contains("denied") && !text.contains("no relay is running"), "{text}");
    }
    rig.sql("GRANT UPDATE ON {t} TO {t}; GRANT UPDATE ON {t}_lease TO {t}").await;
    rig.await_delivered(1).await;
    assert!(own_line(&relay, "outboxes").await["database_error"].is_null());
}

#[tokio::test]
async fn a_refused_password_is_no_outage_on_a_private_broker() {
    let _turn = turn().await;
    let broker = Server::rabbitmq("").await;
    let mut rig = Rig::on(Flavor::Sqlite, None, Some(broker.url()), &[]).await;
    rig.broker.declare_queue("in", &[]).await;
    rig.configure("[[inboxes]]\nqueue = 'in'\ntable = '{t}_in'").succeed(&["migrate"]).await;
    let relay = rig.start().await;
    relay.await_status("/readyz", 200).await;
    broker.rabbitmqctl(&["change_password", "guest", "another"]).await;
    broker.rabbitmqctl(&["close_all_connections", "a new password"]).await;

    let refused = async || rig.status().await["leader_report"]["broker_refused"].take();
    await_value("the leader's report", json!(true), refused).await;
    rig.insert([Row::new(1)]).await;
    assert!(rig.succeed(&["show", "1"]).await.contains("is refused by the broker"));
    assert!(rig.finding("leader").await.contains("check the user and password"));
    assert!(relay.get("/readyz").await.1.contains("the broker refuses the login"));
    for kind in ["outboxes", "inboxes"] {
        await_that(kind, async || own_line(&relay, kind).await["broker_refused"] == true).await;
    }
    broker.rabbitmqctl(&["change_password", "guest", "guest"]).await;
    relay.await_status("/readyz", 200).await;
    for kind in ["outboxes", "inboxes"] {
        assert!(own_line(&relay, kind).await["broker_error"].is_null());
    }
}

async fn each_problem_has_its_own_cause(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.succeed(&["pause"]).await;
    rig.generate(3, "last_error", "'nacked: full'").await;
    rig.generate(
        1,
        "last_error, dead_at",
        &format!("'invalid: headers', {}", flavor.in_seconds(0)),
    )
    .await;
    let relay = rig.start().await;
    let causes = async || {
        let line = own_line(&relay, "outboxes").await;
        json!([line["dead_failure"]["error"], line["retry_failure"]["error"]])
    };
    await_value("the causes", json!(["invalid: headers", "nacked: full"]), causes).await;
}

async fn a_long_traceback_keeps_its_exception(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let frames = "  File \"é.py\", line 1, in work\n".repeat(120);
    let traceback = format!("Traceback (most recent call last):\n{frames}KeyError: sku\n");
    rig.generate(
        1,
        "queue, dead_at, last_error",
        &format!("'{{t}}.in', {}, '{traceback}'", flavor.in_seconds(0)),
    )
    .await;

    let listed = rig.json(&["inbox", "list"]).await["rows"][0]["last_error"].take();
    let listed = listed.as_str().unwrap();
    assert!(
        listed.starts_with("Traceback")
            && listed.contains(" [...] ")
            && listed.ends_with("\nKeyError: sku\n")
    );
    assert_eq!(listed.chars().count(), 2000);
    assert_eq!(rig.json(&["inbox", "show", "1"]).await["last_error"], traceback);
    assert!(rig.succeed(&["inbox", "list"]).await.contains("…KeyError: sku"));
    assert!(rig.succeed(&["inbox", "show", "1"]).await.contains("in work\n    KeyError: sku\n"));
}

async fn workers_count_as_stopped_only_without_a_sign_of_them(flavor: Flavor) {
    let (rig, _) = inbox(flavor, "", "").await;
    let [hour_ago, now, in_an_hour] = [-3600, 0, 3600].map(|it| flavor.in_seconds(it));
    rig.generate(
        5,
        "queue, exchange, ordering_key, inserted_at",
        &format!("'{{t}}.in', '', 'k', {hour_ago}"),
    )
    .await;
    let change = async |assignments: String, id: u32| {
        rig.sql(&format!("UPDATE {{t}} SET {assignments} WHERE id = {id}")).await;
    };
    let have_stopped = async || {
        let idle =
            rig.json(&["status"]).await["inboxes"][0]["workers_idle_seconds"].as_f64().unwrap();
        assert_eq!(rig.finding("idle_workers").await.is_empty(), idle < 3000.0);
        idle >= 3000.0
    };
    assert!(have_stopped().await);
    change(format!("attempts = 1, next_attempt_at = {in_an_hour}"), 1).await;
    assert!(!have_stopped().await, "nothing is due");
    change(format!("next_attempt_at = {hour_ago}"), 1).await;
    assert!(have_stopped().await, "a retry is long overdue");
    change(format!("processed_at = {now}"), 1).await;
    assert!(!have_stopped().await, "a worker has just freed the key");
    assert!(rig.finding("slow_workers").await.contains("4 row(s) are ready"));
    change(format!("processed_at = {hour_ago}"), 1).await;
    assert!(have_stopped().await);
    change(format!("dead_at = {hour_ago}"), 2).await;
    rig.succeed(&["inbox", "retry", "2"]).await;
    assert!(!have_stopped().await, "an operator has just freed the key");
}

async fn a_body_can_be_fetched_whole(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let bytes = Vec::from_iter((0..100_000).map(|n| (n % 251) as u8));
    for body in [&bytes[..], b"text\0"] {
        rig.sql(&format!("INSERT INTO {{t}} (content_bytes) VALUES ({})", flavor.bytes(body)))
            .await;
    }
    rig.generate(1, "content", &flavor.filler(200_000)).await;
    assert_eq!(testkit::rig::output(rig.command(&["show", "1", "--body"])).await.stdout, bytes);
    rig.succeed(&["pause"]).await;
    let relay = rig.start().await;
    let row = relay.read("outboxes/default/rows/2").await;
    assert_eq!([&row["binary"], &row["content"]], [&json!(true), &json!("text\0")]);
    assert_eq!(relay.read("outboxes/default/rows/3").await["binary"], false);
    assert_eq!(relay.get("/api/v1/outboxes/default/rows/3/content").await.1.len(), 200_000);
    assert_eq!(relay.get("/api/v1/outboxes/default/rows/4/content").await.0, 404);
}

async fn a_search_says_why_each_row_matched(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert([Row::new(1), Row::new(2).key(2), Row::new(3).key(2)]).await;
    rig.sql("UPDATE {t} SET message_id = '2' WHERE id = 1").await;
    let page = rig.start().await.read("outboxes/default/rows?search=2").await;
    let reasons = Vec::from_iter(
        page["rows"].as_array().unwrap().iter().map(|it| json!([it["id"], it["matched_by"]])),
    );
    assert_eq!(
        json!(reasons),
        json!([[2, ["id", "ordering_key"]], [3, ["ordering_key"]], [1, ["message_id"]]])
    );
}

#[tokio::test]
async fn bad_ids_and_ages_are_refused_in_plain_words() {
    let rig = Rig::new(Flavor::Sqlite).await;
    let relay = rig.start().await;
    for (path, cause) in [
        ("rows/abc", "is not a row id"),
        ("rows/99999999999999999999/preview", "is not a row id"),
        ("rows?older_than=15", "needs a unit"),
        ("rows?newer_than=soon", "is not an age"),
    ] {
        let (status, error) = relay.get(&format!("/api/v1/outboxes/default/{path}")).await;
        assert!(status == 400 && error.contains(cause), "{error}");
    }
    let (_, answer) =
        relay.post("outboxes/default/discard", &json!({ "state": "dead", "older_than": 15 })).await;
    assert!(answer["error"].as_str().unwrap().contains("needs a unit"), "{answer}");
    rig.fail(&["show", "abc"], 2, "is not a row id").await;
    rig.fail(&["purge", "--older-than", "15"], 2, "needs a unit").await;
    rig.succeed(&["list", "--older-than", " 15m "]).await;
}
