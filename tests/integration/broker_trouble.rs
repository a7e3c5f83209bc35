//! Trouble at the broker that lasts: endless refusals, a slow link, an expired token.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use itertools::Itertools;
use serde_json::json;
use testkit::proxy::{Mode, Proxy};
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, await_that};

async fn migrated_on(broker: &Server) -> Rig {
    let rig = Rig::on(Flavor::Sqlite, None, Some(broker.url()), &[]).await;
    rig.succeed(&["migrate"]).await;
    rig
}

#[tokio::test]
async fn refusals_far_beyond_channel_max_stop_nothing_and_cost_no_connection() {
    let _turn = turn().await;
    let broker = Server::rabbitmq("channel_max = 12").await;
    let rig = migrated_on(&broker).await;
    rig.insert((0..100).map(|n| Row::new(n).exchange(&format!("missing.{n}")))).await;
    let relay = rig.start().await;
    relay.await_metric_above("publishes_total:refused", 200.0).await;
    rig.insert((0..100).map(Row::new)).await;
    rig.await_delivered(100).await;
    assert!(rig.numbers().await.into_iter().sorted().eq(0..100));
    assert!(!relay.stop().await.contains("would not open"));
}

#[tokio::test]
async fn a_connection_that_opens_no_channel_is_replaced() {
    let _turn = turn().await;
    let broker = Server::rabbitmq("channel_max = 1").await;
    let rig = migrated_on(&broker).await;
    let relay = rig.start().await;
    rig.insert((0..3).map(Row::new)).await;
    rig.await_delivered(3).await;
    // The one channel is now the shared one, and an unknown exchange needs another.
    rig.insert([Row::new(3).exchange("missing"), Row::new(4)]).await;
    rig.await_delivered(4).await;
    rig.await_count("last_error LIKE '%NOT_FOUND%'", 1).await;
    relay.await_log("a channel would not open").await;
}

#[tokio::test]
async fn a_channel_that_has_nacked_is_replaced() {
    let _turn = turn().await;
    let broker = Server::rabbitmq("").await;
    let rig = migrated_on(&broker).await;
    let full = "full";
    rig.broker
        .declare_queue(full, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(full, &rig.name, "crowded").await;
    let _relay = rig.start().await;
    // The first goes alone, and the second opens the shared channel.
    for n in 0..2 {
        rig.insert([Row::new(n)]).await;
        rig.await_delivered(n + 1).await;
    }
    let channels =
        async || broker.rabbitmqctl(&["list_channels", "pid", "confirm", "--quiet"]).await;
    let mut shared = Vec::new();
    await_that("one channel to be left", async || {
        shared =
            channels().await.lines().filter(|it| it.ends_with("true")).map(String::from).collect();
        shared.len() == 1
    })
    .await;

    rig.insert([Row::new(2).to("crowded")]).await;
    await_that("it to close", async || !channels().await.contains(&shared[0])).await;
    rig.insert([Row::new(3)]).await;
    rig.await_delivered(3).await;
}

async fn a_body_that_outlasts_the_confirm_timeout_is_sent_once(mode: Mode, bytes: usize) {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    rig.set("relay.confirm_timeout", "2s").set("relay.stall_timeout", "3s");
    let relay = rig.set("broker.url", &proxy.url).start().await;
    relay.await_status("/readyz", 200).await;
    proxy.set(mode);
    rig.insert([Row::new("x".repeat(bytes))]).await;
    await_that("the row to be delivered", async || rig.count("ack = 1").await == 1).await;
    assert_eq!(relay.metric("publishes_total:unknown").await, Some(0.0));
    assert_eq!(rig.broker.depth(&rig.name).await, 1);
    assert!(!relay.stop().await.contains("is stalled"));
}

#[tokio::test]
async fn a_large_body_crosses_a_slow_wire_once() {
    a_body_that_outlasts_the_confirm_timeout_is_sent_once(Mode::Throttle(500_000), 5_000_000).await;
}

#[tokio::test]
async fn a_large_body_crosses_a_slow_link_behind_a_buffer_once() {
    let mode = Mode::ThrottleBuffered(250_000);
    a_body_that_outlasts_the_confirm_timeout_is_sent_once(mode, 2_000_000).await;
}

#[tokio::test]
async fn small_messages_that_queue_for_a_slow_wire_are_sent_once() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    proxy.set(Mode::Throttle(500_000));
    let body = "x".repeat(4000);
    rig.insert((0..1000).map(|n| Row::new(&body).to(&format!("ok.{}", n / 100)))).await;
    let relay = rig.set("relay.confirm_timeout", "4s").set("broker.url", &proxy.url).start().await;
    rig.await_delivered(1000).await;
    assert_eq!(relay.metric("publishes_total:unknown").await, Some(0.0));
    assert_eq!(rig.broker.depth(&rig.name).await, 1000);
}

const SIGNING_KEY: &str = "the key that signs this test's tokens";

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn token(expires_at: u64) -> String {
    let header = json!({ "alg": "HS256", "typ": "JWT", "kid": "test" });
    let claims = json!({ "sub": "relay", "aud": ["rabbitmq"], "scope": ["rabbitmq.write:*/t*/*"], "exp": expires_at });
    let signed =
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signer = Hmac::<sha2::Sha256>::new_from_slice(SIGNING_KEY.as_bytes()).unwrap();
    let signature = signer.chain_update(&signed).finalize().into_bytes();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
async fn an_expired_token_is_an_outage_and_a_forbidden_exchange_is_not() {
    let _turn = turn().await;
    let mut broker = Server::new("rabbitmq");
    broker.write("plugins", "[rabbitmq_auth_backend_oauth2].");
    broker.write(
        "extra.conf",
        "auth_backends.1 = internal\nauth_backends.2 = rabbit_auth_backend_oauth2",
    );
    let key = format!(
        r#"#{{<<"alg">> => <<"HS256">>, <<"kty">> => <<"MAC">>, <<"value">> => <<"{SIGNING_KEY}">>}}"#
    );
    let keys = format!(r#"{{key_config, [{{signing_keys, #{{<<"test">> => {{map, {key}}}}}}}]}}"#);
    broker.write("advanced.config", &format!(r#"[{{rabbitmq_auth_backend_oauth2, [{{resource_server_id, <<"rabbitmq">>}}, {keys}]}}]."#));
    broker.start().await;
    let mut rig = migrated_on(&broker).await;
    let expires_at = now() + 10;
    let file = rig.write("token", token(expires_at));
    rig.set("broker.url", broker.url().replace("guest", "relay")).set("retry.max_attempts", 1);
    let relay = rig.set("broker.password_file", file.display()).start().await;
    rig.insert([Row::new(0), Row::new(1)]).await;
    rig.await_delivered(2).await;

    await_that("the token to expire", async || now() > expires_at).await;
    // The broker remembers a channel's permissions for a while, so these also take a new one.
    rig.insert([Row::new(2), Row::new("x".repeat(100_000))]).await;
    relay.await_metric("broker_up", 0).await;
    rig.write("token", token(now() + 3600));
    rig.await_count("ack = 1 AND attempts = 0", 4).await;

    rig.insert([Row::new(3).exchange("amq.topic")]).await;
    rig.await_count("dead_at IS NOT NULL AND last_error LIKE '%403%'", 1).await;
    assert!(!relay.stop().await.contains(&token(expires_at)));
}
