//! Named tokens may read, or act.

use serde_json::{Value, json};
use testkit::{Flavor, Relay, Rig, Row};

pub const USERS: &str = "[[http.users]]\nname = 'support'\ntoken = 'reads'\naccess = 'read'\n\
    [[http.users]]\nname = 'on call'\ntoken = 'acts'\naccess = 'act'\n";

/// `request` is a method and a path under `/api/v1`.
pub async fn ask(relay: &Relay, token: &str, request: &str, fields: Value) -> (u16, Value) {
    let authorization = format!("Authorization: Bearer {token}");
    let headers = ["Host: localhost", "Content-Type: application/json", &authorization];
    let request = request.replacen(' ', " /api/v1/", 1);
    let (status, body) = relay.request(&request, &headers, &fields.to_string()).await;
    (status, serde_json::from_str(&body).unwrap())
}

#[tokio::test]
async fn a_reader_reads_everything_and_changes_nothing() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.broker.declare_queue(&rig.fill("{t}.in"), &[]).await;
    let token_file = rig.write("token", "\u{feff}from-a-file\r\n");
    rig.configure(&format!(
        "{USERS}[[http.users]]\nname = 'audit'\ntoken_file = {token_file:?}\n[[inboxes]]\nqueue = '{{t}}.in'\ntable = '{{t}}_in'"
    ));
    rig.set("http.token", "shared").succeed(&["migrate"]).await;
    rig.insert([Row::new(1)]).await;
    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP").await;
    let relay = rig.start().await;

    for (token, name, access) in [
        ("reads", "support", "read"),
        ("from-a-file", "audit", "read"),
        ("acts", "on call", "act"),
        ("shared", "http.token", "act"),
    ] {
        let (_, overview) = ask(&relay, token, "GET overview", json!({})).await;
        assert_eq!(overview["user"], json!({ "name": name, "access": access }));
        for path in ["rows/1", "failures", "audit"] {
            assert_eq!(
                ask(&relay, token, &format!("GET outboxes/default/{path}"), json!({})).await.0,
                200
            );
        }
    }
    assert_eq!(ask(&relay, "read", "GET overview", json!({})).await.0, 401);
    let of_outbox =
        ["replay", "discard", "pause", "resume"].map(|it| format!("POST outboxes/default/{it}"));
    let of_inbox =
        ["retry", "skip", "redrive"].map(|it| rig.fill(&format!("POST inboxes/{{t}}.in/{it}")));
    for action in of_outbox.iter().chain(&of_inbox) {
        let refusal = json!({ "error": "user \"support\" may read, but not act" });
        assert_eq!(ask(&relay, "reads", action, json!({ "ids": [1] })).await, (403, refusal));
    }
    assert_eq!(rig.json(&["audit"]).await["entries"], json!([]));
    assert_eq!(ask(&relay, "acts", &of_outbox[1], json!({ "ids": [1] })).await.1["changed"], 1);
    assert!(!relay.stop().await.contains("from-a-file"));
}

#[tokio::test]
async fn users_that_could_be_confused_are_refused_without_their_tokens() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.set("http.token", "s3cret");
    for (keys, cause) in [
        ("name = 'support'\ntoken = 's3cret2'", "the name \"support\" is taken"),
        ("name = 'http.token'\ntoken = 's3cret2'", "is taken"),
        ("name = 'third'\ntoken = 'acts'", "\"third\" has another user's token"),
        ("name = 'third'\ntoken = 's3cret'", "has another user's token"),
        ("name = 'third'", "give it a token or a token_file"),
        ("name = ' '\ntoken = 's3cret2'", "a name must be"),
        ("name = 'third'\ntoken = 's3cret 2'", "without spaces"),
        ("name = 'third'\ntoken = 7", "write it in quotes"),
        ("name = 'third'\ntoken = 's3cret2'\naccess = 'write'", "is not one of read, act"),
    ] {
        rig.configure(&format!("{USERS}[[http.users]]\n{keys}"));
        let output = testkit::rig::output(rig.command(&["status"])).await;
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && error.contains(cause) && !error.contains("s3cret"),
            "{error}"
        );
    }
}
