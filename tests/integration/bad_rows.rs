//! A bad row delays only its own key, and says what is wrong with it.

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;
use testkit::broker::{body, message_id};
use testkit::proxy::{Mode, Proxy};
use testkit::server::{Server, turn};
use testkit::{Flavor, Relay, Rig, Row, await_that, on_databases, quick_or_full};

on_databases!(
    invalid_rows_are_dead_at_once_and_harm_no_other,
    rows_for_a_missing_exchange_wait_for_it_and_harm_no_other
);

/// Rows around the bad ones. The quick size still overfills the window.
fn good() -> usize {
    quick_or_full(2500, 10_000)
}

/// After a closure this many rows go one by one, which is what takes a slow machine the longest.
fn max_in_flight() -> usize {
    quick_or_full(200, 2000)
}

/// Good rows, with one placeholder for each bad row spread among them.
async fn insert_among_good_rows(rig: &Rig, assignments: &[&str]) {
    let spacing = good() / (assignments.len() + 1);
    let bad_after = |n: usize| {
        (n % spacing == spacing - 1 && n / spacing < assignments.len())
            .then(|| Row::new("bad").key(format!("bad {}", n / spacing)))
    };
    rig.insert((0..good()).flat_map(|n| [Some(Row::new(n)), bad_after(n)]).flatten()).await;
    for (n, assignment) in assignments.iter().enumerate() {
        rig.sql(&format!("UPDATE {{t}} SET {assignment} WHERE ordering_key = 'bad {n}'")).await;
    }
}

async fn expect_causes(rig: &Rig, causes: impl IntoIterator<Item = &str>) {
    let errors =
        rig.column("SELECT last_error FROM {t} WHERE ordering_key LIKE 'bad%' ORDER BY id").await;
    for (error, cause) in errors.iter().zip_eq(causes) {
        assert!(error.contains(cause), "{cause:?} is not in {error:?}");
    }
    assert_eq!(
        rig.count("ordering_key IS NULL AND (attempts > 0 OR last_error IS NOT NULL)").await,
        0
    );
}

async fn invalid_rows_are_dead_at_once_and_harm_no_other(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("relay.max_message_bytes", "1MiB");
    let long_name = "键".repeat(86);
    let header_of =
        |length: usize| format!(r#"concat('{{"h":"', {}, '"}}')"#, flavor.filler(length));
    let backslash = flavor.pick("chr(92)", "char(92 USING utf8mb4)", "char(92)");
    let mut cases = vec![
        (format!("exchange = '{long_name}'"), "exchange is 258 bytes"),
        (format!("routing_key = '{long_name}'"), "routing_key is 258 bytes"),
        (
            format!("exchange = NULL, routing_key = NULL, queue = '{long_name}'"),
            "queue is 258 bytes",
        ),
        (format!("message_id = '{long_name}'"), "message_id is 258 bytes"),
        (format!(r#"headers = '{{"a":{{"{long_name}":1}}}}'"#), "headers: a name is 258 bytes"),
        (format!(r#"properties = '{{"type":"{long_name}"}}'"#), "type is 258 bytes"),
        (
            r#"properties = concat('{"type":"a', BS, 'u0000"}')"#.replace("BS", backslash),
            "type contains a NUL",
        ),
        (
            r#"headers = concat('{"a', BS, 'u0000":1}')"#.replace("BS", backslash),
            "a name contains a NUL",
        ),
        ("headers = '[1]'".into(), "headers is not a JSON object"),
        ("headers = '{oops'".into(), "headers is not valid JSON"),
        ("properties = '7'".into(), "properties is not a JSON object"),
        (r#"properties = '{"user_id":"root"}'"#.into(), r#"unknown property "user_id""#),
        (r#"properties = '{"expiration":"-5"}'"#.into(), "expiration must be"),
        (r#"properties = '{"priority":256}'"#.into(), "priority must be"),
        (r#"properties = '{"reply_to":"amq.rabbitmq.reply-to"}'"#.into(), "reply_to"),
        (r#"headers = '{"CC":"x"}'"#.into(), "CC must be an array"),
        (
            format!(r#"headers = '{{"a":{}{}}}'"#, "[".repeat(32), "]".repeat(32)),
            "nested deeper than 32",
        ),
        (format!("headers = {}", header_of(131_072)), "the limit is 122880"),
        (format!("headers = {}", header_of(2 << 20)), "as JSON; the limit for that is 1048576"),
        (format!("content = {}", flavor.filler((1 << 20) + 1)), "the body is 1048577 bytes"),
    ];
    if flavor == Flavor::Sqlite {
        cases.push(("deliver_at = 'tomorrow'".into(), "deliver_at is not a time"));
        cases.push(("routing_key = X'6100'".into(), "routing_key contains a NUL"));
        cases.push(("routing_key = X'ff'".into(), "routing_key is not valid UTF-8"));
    }
    insert_among_good_rows(&rig, &cases.iter().map(|case| case.0.as_str()).collect_vec()).await;
    rig.drain().await;
    assert_eq!(rig.numbers().await, (0..good()).collect_vec());
    assert_eq!(rig.count("dead_at IS NOT NULL AND ack = 0").await, cases.len());
    expect_causes(&rig, cases.iter().map(|case| case.1)).await;
}

#[tokio::test]
async fn headers_that_fill_a_frame_exactly_arrive_and_one_byte_more_is_dead() {
    let rig = Rig::new(Flavor::Sqlite).await;
    let insert = |length| {
        format!(
            r#"INSERT INTO {{t}} (exchange, routing_key, ordering_key, headers, properties)
           VALUES ('{{t}}', 'ok', '{length}', '{{"a":[1,null,true,{{"f":0.5}}],"h":"{}"}}', '{{"type":"t","priority":1}}')"#,
            "x".repeat(length)
        )
    };
    rig.sql(&(122_698..122_728).map(insert).join(";")).await;
    rig.drain().await;
    let errors = rig.column("SELECT last_error FROM {t} WHERE ack = 0 ORDER BY id").await;
    assert!(errors[0].contains("take 122881 bytes"), "{errors:?}");
    assert!(errors.len() < 30);
    assert_eq!(rig.broker.depth(&rig.name).await, 30 - errors.len());
}

async fn rows_for_a_missing_exchange_wait_for_it_and_harm_no_other(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.set("retry.initial", "1s").set("retry.max", "2s");
    let missing = rig.fill("{t}.missing");
    rig.insert(
        (0..2 * good()).map(|n| Row::new(n).exchange(if n % 2 == 0 { "{t}" } else { &missing })),
    )
    .await;
    let _relay = rig.start().await;
    rig.await_delivered(good()).await;
    rig.await_count(
        "ack = 0 AND attempts > 0 AND last_error LIKE '%NOT_FOUND - no exchange%'",
        good(),
    )
    .await;
    assert_eq!(rig.count("ack = 1 AND attempts > 0").await, 0);
    assert!(rig.numbers().await.into_iter().eq((0..2 * good()).step_by(2)));

    rig.broker.declare_exchange(&missing, false).await;
    rig.broker.bind(&rig.name, &missing, "#").await;
    rig.await_delivered(2 * good()).await;
    assert!(rig.numbers().await.into_iter().sorted().eq((1..2 * good()).step_by(2)));
}

#[tokio::test]
async fn an_exchange_deleted_while_in_use_repeats_its_neighbours_at_most_once() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.set("relay.max_in_flight", max_in_flight());
    let doomed = rig.fill("{t}.doomed");
    rig.broker.declare_exchange(&doomed, false).await;
    rig.insert([Row::new("bad").exchange(&doomed).key("bad")]).await;
    let relay = rig.start().await;
    rig.await_count("attempts > 0", 1).await;
    rig.sql("DELETE FROM {t}").await;
    rig.broker.delete_exchange(&doomed).await;
    rig.insert(
        (0..good())
            .flat_map(|n| {
                [
                    Some(Row::new(n)),
                    (n % 100 == 99)
                        .then(|| Row::new("bad").exchange(&doomed).key(format!("bad {n}"))),
                ]
            })
            .flatten(),
    )
    .await;
    expect_refusals_to_stay_contained(&rig, &relay, good() / 100, 1).await;
    expect_causes(&rig, vec!["NOT_FOUND"; good() / 100]).await;
}

#[tokio::test]
async fn a_refusal_that_ends_the_connection_is_charged_to_its_row_alone() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.set("relay.max_in_flight", max_in_flight());
    // The broker fails at quoting this name in its refusal, and ends the whole connection.
    insert_among_good_rows(&rig, &[&format!("exchange = '{}'", "键".repeat(85))]).await;
    let relay = rig.start().await;
    expect_refusals_to_stay_contained(&rig, &relay, 1, 1).await;
    expect_causes(&rig, ["refused with the connection"]).await;
}

#[tokio::test]
async fn a_retry_that_ends_the_connection_slowly_takes_no_other_message_along() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let proxy = Proxy::to(&rig.broker.url).await;
    rig.set("broker.url", &proxy.url);
    rig.insert([Row::new("bad").exchange(&"键".repeat(85))]).await;
    let relay = rig.start().await;
    rig.await_count("last_error LIKE 'refused with the connection%'", 1).await;

    // A new channel takes two round trips, so the refusal now needs more than 300 ms.
    proxy.set(Mode::Delay(Duration::from_millis(60)));
    let refusals = async || relay.metric("publishes_total:refused").await.unwrap();
    let refused = refusals().await;
    let mut sent = 0;
    await_that("retries amid traffic", async || {
        rig.insert([Row::new(sent)]).await;
        sent += 1;
        refusals().await >= refused + 2.0
    })
    .await;
    // Outcomes would not tell: a message that is given to a connection just lost is unknown too.
    assert!(!relay.process.log().contains("messages go again"), "others were in flight");
    rig.await_delivered(sent).await;
    assert!(rig.numbers().await.into_iter().sorted().eq(0..sent));
}

/// `closures` is how often the first pass may close the shared channel. Retries never may.
async fn expect_refusals_to_stay_contained(
    rig: &Rig,
    relay: &Relay,
    bad_rows: usize,
    closures: usize,
) {
    rig.await_delivered(good()).await;
    rig.await_count("ack = 0 AND attempts > 0 AND dead_at IS NULL", bad_rows).await;
    let arrived = rig
        .broker
        .take_all(&rig.name)
        .await
        .iter()
        .map(|message| (body(message), message_id(message)))
        .counts();
    assert_eq!(arrived.len(), good());
    assert!(arrived.values().all(|copies| *copies <= 2));
    assert!(arrived.values().sum::<usize>() <= good() + closures * max_in_flight());

    let refused = relay.metric("publishes_total:refused").await.unwrap();
    let mut sent = 0;
    await_that("retries amid traffic", async || {
        rig.insert((sent..sent + 500).map(Row::new)).await;
        sent += 500;
        // Or a slow machine would fall further behind with each round.
        await_that("the round before", async || rig.count("ack = 1").await >= good() + sent - 500)
            .await;
        relay.metric("publishes_total:refused").await.unwrap() > refused + 2.0 * closures as f64
    })
    .await;
    rig.await_delivered(good() + sent).await;
    assert!(rig.numbers().await.into_iter().sorted().eq(0..sent));
}

on_databases!(rows_that_the_broker_refuses_are_retried_alone);

async fn rows_that_the_broker_refuses_are_retried_alone(flavor: Flavor) {
    let _turn = turn().await;
    let mut broker = Server::new("rabbitmq");
    let user = |name: &str| json!({ "name": name, "password": name, "tags": [] });
    let permissions = |name: &str, write: &str| json!({ "user": name, "vhost": "/", "configure": ".*", "read": ".*", "write": write });
    let definitions = json!({
        "vhosts": [{ "name": "/" }],
        "users": [user("guest"), user("relay")],
        "permissions": [permissions("guest", ".*"), permissions("relay", "^(?!forbidden)")],
    });
    let path = broker.write("definitions.json", &definitions.to_string());
    broker.write(
        "extra.conf",
        &format!(
            "load_definitions = {}\nmax_message_size = 4096\nframe_max = 16384\n",
            path.display()
        ),
    );
    broker.start().await;

    let mut rig = Rig::on(flavor, None, Some(broker.url()), &[]).await;
    rig.set("relay.max_in_flight", max_in_flight());
    rig.broker.declare_exchange("internal", true).await;
    rig.broker.declare_exchange("forbidden", false).await;
    broker.rabbitmqctl(&["set_topic_permissions", "relay", &rig.name, "^ok$", ".*"]).await;
    rig.set("broker.url", broker.url().replace("guest", "relay")).succeed(&["migrate"]).await;
    let large_body = format!("content = {}", flavor.filler(5000));
    let large_header = format!(r#"headers = '{{"h":"{}"}}'"#, "x".repeat(20_000));
    let cases = [
        ("exchange = 'missing'", "404 NOT_FOUND"),
        ("exchange = 'internal'", "internal exchange"),
        ("exchange = 'forbidden'", "access to exchange 'forbidden'"),
        ("routing_key = 'ok.secret'", "access to topic 'ok.secret'"),
        ("routing_key = 'ok.other'", "access to topic 'ok.other'"),
        (&large_body, "larger than"),
        (&large_body, "larger than"),
        (&large_header, "frame_max is 16384"),
    ];
    insert_among_good_rows(&rig, &cases.map(|case| case.0)).await;
    let relay = rig.start().await;
    expect_refusals_to_stay_contained(&rig, &relay, cases.len(), 2).await;
    expect_causes(&rig, cases.map(|case| case.1)).await;
}
