//! The JSON API does what the commands do, for those who may.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};
use testkit::{Flavor, Relay, Rig, Row};

const OUTBOX: &str = "/api/v1/outboxes/default";
const JSON: &str = "Content-Type: application/json";
const LOCAL: &str = "Host: localhost";
const BEARER: &str = "Authorization: Bearer sesame";

/// With one dead row, which a replay would deliver.
async fn start(token: &str) -> (Rig, Relay) {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.insert([Row::new("private").to("ok.private").key("private")]).await;
    rig.sql("UPDATE {t} SET dead_at = CURRENT_TIMESTAMP, last_error = 'private'").await;
    let relay = rig.set("http.token", token).start().await;
    relay.await_metric("backlog_rows:dead", 1).await;
    (rig, relay)
}

async fn call(
    relay: &Relay,
    method: &str,
    path: &str,
    headers: &[&str],
    body: &str,
) -> (u16, Value) {
    let (status, text) = relay
        .request(&format!("{method} {OUTBOX}{path}"), &[headers, &[JSON]].concat(), body)
        .await;
    (status, serde_json::from_str(&text).unwrap_or_else(|_| panic!("{status} {text}")))
}

async fn expect_no_action(rig: &Rig, relay: &Relay, headers: &[&str], status: u16) {
    for path in ["/replay", "/discard", "/pause", "/resume"] {
        assert_eq!(
            call(relay, "POST", path, headers, r#"{"ids":[1]}"#).await.0,
            status,
            "{path} {headers:?}"
        );
    }
    assert_eq!(rig.count("dead_at IS NOT NULL AND discarded_at IS NULL").await, 1);
    assert_eq!(rig.status().await["paused"], false);
}

async fn expect_no_access(rig: &Rig, relay: &Relay, headers: &[&str], status: u16) {
    for path in ["", "/failures", "/rows", "/rows/1", "/rows/1/preview", "/actions"] {
        let answer = call(relay, "GET", path, headers, "").await;
        assert!(
            answer.0 == status && !answer.1.to_string().contains("private"),
            "{path} {headers:?}: {answer:?}"
        );
    }
    expect_no_action(rig, relay, headers, status).await;
    for path in ["/", "/metrics", "/healthz", "/readyz"] {
        let (status, text) = relay.request(&format!("GET {path}"), headers, "").await;
        assert!(status == 200 && !text.contains("private"), "{path}");
    }
}

#[tokio::test]
async fn without_the_token_no_row_is_read_or_changed() {
    let (rig, relay) = start("sesame").await;
    for wrong in [
        "Accept: */*",
        "Authorization: Bearer",
        "Authorization: Bearer sesam",
        "Authorization: Basic sesame",
    ] {
        expect_no_access(&rig, &relay, &[LOCAL, wrong], 401).await;
    }
    assert_eq!(
        call(&relay, "GET", "/rows/1", &["Host: relay.example", BEARER], "").await.1["content"],
        "private"
    );
    assert!(!relay.stop().await.contains("sesame"));
}

#[tokio::test]
async fn with_no_token_set_the_relay_makes_one_that_only_its_user_can_learn() {
    let (rig, relay) = start("").await;
    expect_no_access(&rig, &relay, &[LOCAL], 401).await;
    let link = rig.succeed(&["dashboard"]).await;
    let token = link.trim().strip_prefix(&format!("http://{}/#token=", relay.address)).unwrap();
    let bearer = format!("Authorization: Bearer {token}");
    assert_eq!(call(&relay, "GET", "/rows/1", &[&bearer], "").await.1["content"], "private");

    // Only root can run a program as another user.
    if rig.folder.path().metadata().unwrap().uid() == 0 {
        let binary = rig.folder.path().join("outbox-relay");
        std::fs::copy(testkit::relay::program().get_program(), &binary).unwrap();
        std::fs::set_permissions(rig.folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
        let mut stranger = testkit::relay::program_at(binary);
        stranger
            .arg("dashboard")
            .env("OUTBOX_HTTP__LISTEN", &relay.address)
            .current_dir("/")
            .uid(65_534);
        let refusal = testkit::rig::output(stranger).await;
        assert!(
            refusal.stdout.is_empty()
                && String::from_utf8_lossy(&refusal.stderr).contains("runs as user 0")
        );
    }
    assert!(!relay.stop().await.contains(token));
    rig.fail(&["dashboard"], 1, "no relay with a token of its own").await;
}

#[tokio::test]
async fn a_probe_quotes_a_server_s_error_only_to_a_caller_with_the_token() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.sql("CREATE TRIGGER no BEFORE UPDATE ON {t} BEGIN SELECT RAISE(ABORT, 'card 4111'); END")
        .await;
    rig.insert([Row::new(1)]).await;
    let relay = rig.set("http.token", "sesame").set("relay.stall_timeout", "1s").start().await;
    relay.await_metric("stalled", 1).await;
    for (header, has_cause) in
        [(LOCAL, false), ("Authorization: Bearer wrong", false), (BEARER, true)]
    {
        let (status, text) = relay.request("GET /readyz", &[header], "").await;
        assert!(status == 503 && text.contains("at stage write"), "{text}");
        assert_eq!(text.contains("4111"), has_cause, "{text}");
    }
    assert!(!relay.get("/metrics").await.1.contains("card"));
}

#[tokio::test]
async fn actions_refuse_other_sites() {
    let (rig, relay) = start("sesame").await;
    for foreign in [
        "Origin: http://other.example",
        "Origin: http://localhost:1",
        "Origin: null",
        "Sec-Fetch-Site: same-site",
    ] {
        expect_no_action(&rig, &relay, &[LOCAL, BEARER, foreign], 403).await;
    }
    assert_eq!(
        call(&relay, "POST", "/pause", &[LOCAL, BEARER, "Origin: http://localhost"], "").await,
        (200, json!({ "paused": true }))
    );
}

#[tokio::test]
async fn bad_requests_are_refused_with_the_cause() {
    let (rig, relay) = start("sesame").await;
    let too_large = format!(r#"{{"error":"{}"}}"#, "x".repeat(64 << 10));
    for (method, path, body, status, cause) in [
        ("GET", "/rows?limit=1001", "", 400, "1000"),
        ("GET", "/rows?state=stuck", "", 400, "stuck"),
        ("GET", "/rows/x", "", 400, "x"),
        ("GET", "/rows/9", "", 404, "9"),
        ("GET", "s", "", 404, "defaults"),
        ("POST", "/discard", "{}", 400, "name the rows"),
        ("POST", "/discard", "{", 400, "JSON"),
        ("POST", "/discard", r#"{"state":"dead","exchnage":"e"}"#, 400, "exchnage"),
        ("POST", "/discard", &too_large, 413, "limit"),
    ] {
        let answer = call(&relay, method, path, &[BEARER], body).await;
        assert!(
            answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause),
            "{path}: {answer:?}"
        );
    }
    assert_eq!(rig.count("discarded_at IS NULL").await, 1);
}

#[tokio::test]
async fn a_failure_leads_to_its_rows_and_a_replay_delivers_them() {
    let (rig, relay) = start("sesame").await;
    let get = async |path| call(&relay, "GET", path, &[BEARER], "").await.1;
    assert_eq!(get("").await["dead"], 1);
    let failure = json!({ "state": "dead", "exchange": rig.name, "routing_key": "ok.private", "error": "private", "rows": 1 });
    assert_eq!(get("/failures").await["failures"], json!([failure]));
    assert_eq!(get("/rows?state=dead&routing_key=ok.private").await["rows"][0]["id"], 1);
    let replay = call(&relay, "POST", "/replay", &[BEARER], r#"{"state":"dead"}"#).await;
    assert_eq!(replay, (200, json!({ "matched": 1, "changed": 1, "dry_run": false })));
    rig.await_delivered(1).await;
    assert_eq!(rig.bodies().await, ["private"]);
}
