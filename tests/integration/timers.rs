//! A timer that the application has cancelled or moved never fires, and the relay keeps `x-delay` itself.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use serde_json::json;
use testkit::broker::header;
use testkit::timers::TimerStatements;
use testkit::{Flavor, Rig, Row, await_that, on_databases};

on_databases!(
    the_guide_s_timer_is_cancelled_and_moved_until_it_fires,
    timers_first_read_during_their_cancel_never_fire,
    a_cancel_that_races_with_the_relay_wins_or_changes_nothing,
    a_source_s_timer_is_cancelled_before_or_after_its_takeover,
    the_relay_keeps_the_delay_of_the_header,
    timers_that_fall_due_together_keep_the_order_of_their_keys,
);

const TIMER_COLUMNS: &str = "exchange, routing_key, content, deliver_at";

async fn the_guide_s_timer_is_cancelled_and_moved_until_it_fires(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let timers = TimerStatements::new(flavor, &rig.name);
    let time = flavor.pick(
        "now() + interval '30 minutes'",
        "NOW(6) + INTERVAL 30 MINUTE",
        "datetime('now', '+30 minutes')",
    );
    let insert = timers.insert.replace("now() + interval '30 minutes'", time);
    let insert = insert.replace("'orders', 'order.timeout'", "'{t}', 'ok'");
    if matches!(flavor, Flavor::Postgres | Flavor::Sqlite) {
        rig.sql(&timers.index).await;
    }
    let _relay = rig.start().await;
    let application = &mut rig.connect().await;
    let by_name = "message_id = 'order-7-timeout'";

    rig.sql(&insert).await;
    rig.await_count("wake_at > 0", 1).await;
    assert!(timers.cancel(application, by_name).await.unwrap());
    assert!(!timers.cancel(application, by_name).await.unwrap());

    // The sweep is an hour away, so the statement itself must tell the relay.
    rig.sql(&insert).await;
    rig.await_count("wake_at > 0", 1).await;
    assert!(timers.move_to(application, by_name, &flavor.in_seconds(0)).await.unwrap());
    rig.await_delivered(1).await;
    assert!(!timers.cancel(application, by_name).await.unwrap());

    // One is no timer, and the other has fired, though no queue has taken it.
    rig.insert([Row::new("plain").to("nowhere")]).await;
    rig.generate(
        1,
        TIMER_COLUMNS,
        &format!("'{{t}}', 'nowhere', 'fired', {}", flavor.in_seconds(0)),
    )
    .await;
    rig.await_count("attempts > 0", 2).await;
    for content in ["plain", "fired"] {
        let row = format!("content = '{content}'");
        assert!(!timers.cancel(application, &row).await.unwrap());
        assert!(!timers.move_to(application, &row, time).await.unwrap());
    }
    assert_eq!(rig.count("content = 'plain' AND fired_at IS NULL").await, 1);
    assert_eq!(rig.bodies().await, [r#"{"id":7}"#]);
}

async fn timers_first_read_during_their_cancel_never_fire(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let timers = TimerStatements::new(flavor, &rig.name);
    rig.generate(200, TIMER_COLUMNS, &format!("'{{t}}', 'ok', n, {}", flavor.in_seconds(-1))).await;
    rig.succeed(&["pause"]).await;
    let relay = rig.start().await;
    relay.await_metric("leader", 1).await;
    rig.insert([Row::new(1000)]).await;
    // SQLite has one writer, so the relay must be on its way before the transactions begin.
    if flavor == Flavor::Sqlite {
        rig.succeed(&["resume"]).await;
    }
    let application = &mut rig.connect().await;
    application.run(flavor.pick("BEGIN", "BEGIN", "BEGIN IMMEDIATE")).await;
    let mut expected = vec![1000];
    for n in 0..200 {
        let row = format!("id = {}", n + 1);
        let has_changed = match n % 2 {
            0 => timers.cancel(application, &row).await,
            _ => timers.move_to(application, &row, &flavor.in_seconds(3600)).await,
        };
        expected.extend((!has_changed.unwrap()).then_some(n));
    }
    if flavor != Flavor::Sqlite {
        assert_eq!(expected, [1000]);
        rig.succeed(&["resume"]).await;
        // The plain row comes last, so by now the relay has read the timers as they were.
        rig.broker.await_depth(&rig.name, 1).await;
    }
    application.run("COMMIT").await;
    rig.await_delivered(expected.len()).await;
    rig.await_count("ack = '0' AND (wake_at <= 0 OR fired_at IS NOT NULL)", 0).await;
    relay.stop().await;
    assert_eq!(rig.numbers().await, expected.into_iter().sorted().collect_vec());
}

async fn a_cancel_that_races_with_the_relay_wins_or_changes_nothing(flavor: Flavor) {
    const WRITERS: usize = 6;
    const TIMERS_EACH: usize = 30;
    let rig = Rig::new(flavor).await;
    let timers = TimerStatements::new(flavor, &rig.name);
    rig.sql("CREATE INDEX {t}_names ON {t} (message_id)").await;
    let relay = rig.start().await;
    relay.await_metric("leader", 1).await;
    let race = async |writer: usize| {
        let mut random = fastrand::Rng::with_seed(writer as u64);
        let application = &mut rig.connect().await;
        application
            .run(flavor.pick(
                "SELECT 1",
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
                "SELECT 1",
            ))
            .await;
        let mut stopped = Vec::new();
        for n in (0..TIMERS_EACH).map(|turn| turn * WRITERS + writer) {
            let seconds = random.f64() * 0.05;
            let soon = flavor.in_seconds(777).replace("777", &format!("{seconds:.3}"));
            let values = format!("'{{t}}', 'ok', '{n}', {soon}, 'timer {n}'");
            application
                .run(&rig.fill(&format!(
                    "INSERT INTO {{t}} ({TIMER_COLUMNS}, message_id) VALUES ({values})"
                )))
                .await;
            // These pauses only spread the statements around the timer's time. No outcome depends on them.
            tokio::time::sleep(Duration::from_millis(random.u64(..120))).await;
            application.run(flavor.pick("BEGIN", "BEGIN", "BEGIN IMMEDIATE")).await;
            let row = format!("message_id = 'timer {n}'");
            let has_changed = match random.bool() {
                true => timers.cancel(application, &row).await,
                false => timers.move_to(application, &row, &flavor.in_seconds(3600)).await,
            };
            tokio::time::sleep(Duration::from_millis(random.u64(..flavor.pick(60, 60, 5)))).await;
            // A deadlock with the relay's write undoes the statement.
            let commits = random.u8(..5) > 0 && has_changed.is_ok();
            application.run(if commits { "COMMIT" } else { "ROLLBACK" }).await;
            stopped.extend((commits && has_changed.is_ok_and(|it| it)).then_some(n));
        }
        stopped
    };
    let stopped = BTreeSet::from_iter(join_all((0..WRITERS).map(race)).await.concat());
    let expected = (0..WRITERS * TIMERS_EACH).filter(|n| !stopped.contains(n)).collect_vec();
    rig.await_delivered(expected.len()).await;
    relay.stop().await;
    assert!(!stopped.is_empty() && !expected.is_empty());
    assert_eq!(rig.numbers().await.into_iter().sorted().collect_vec(), expected);
}

async fn a_source_s_timer_is_cancelled_before_or_after_its_takeover(flavor: Flavor) {
    const TIMERS: usize = 60;
    let mut rig = Rig::new(flavor).await;
    let timers = TimerStatements::new(flavor, &rig.name);
    let time = flavor.pick("timestamptz", "timestamp(6) NULL", "text");
    rig.sql(&format!(
        "CREATE TABLE {{t}}_source (id integer PRIMARY KEY, due {time}); CREATE INDEX {{t}}_names ON {{t}} (message_id)"
    ))
    .await;
    rig.configure(
        "[[sources]]\ntable = '{t}_source'\ndone = 'delete'\ntime_zone = 'UTC'\n[sources.columns]\n\
         queue = \"'{t}'\"\ncontent = 'id'\ndeliver_at = 'due'\nmessage_id = \"concat('timer ', id)\"",
    );
    let relay = rig.start().await;
    relay.await_metric("leader", 1).await;
    let application = &mut rig.connect().await;
    let isolation = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
    application.run(flavor.pick("SELECT 1", isolation, "SELECT 1")).await;
    let tomorrow = flavor.in_seconds(86_400);
    let mut random = fastrand::Rng::with_seed(1);
    for n in 0..TIMERS {
        let insert = format!("INSERT INTO {{t}}_source VALUES ({n}, {tomorrow})");
        application.run(&rig.fill(&insert)).await;
        // This pause only spreads the cancels around the takeover. No outcome depends on it.
        tokio::time::sleep(Duration::from_millis(random.u64(..40))).await;
        application.run(flavor.pick("BEGIN", "BEGIN", "BEGIN IMMEDIATE")).await;
        let from_source = rig.fill(&format!("DELETE FROM {{t}}_source WHERE id = {n}"));
        let in_outbox = format!("message_id = 'timer {n}'");
        let is_cancelled = timers.changes(application, &from_source).await.unwrap()
            || timers.cancel(application, &in_outbox).await.unwrap();
        assert!(is_cancelled, "timer {n} was in neither table");
        application.run("COMMIT").await;
    }
    relay.stop().await;
    assert_eq!(rig.count("id > 0").await, 0);
}

async fn the_relay_keeps_the_delay_of_the_header(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure(
        "[[routes]]\nexchange = '{t}'\nrouting_key = 'ok.slow'\nheaders = { x-delay = 60000 }",
    );
    let timers = TimerStatements::new(flavor, &rig.name);
    rig.sql(&timers.delayed_insert.replace("'orders', 'order.timeout'", "'{t}', 'ok'")).await;
    let delayed = |content, delay| Row::new(content).headers(json!({ "x-delay": delay, "own": 1 }));
    rig.insert([
        delayed("text", json!("3600000")).key("k"),
        Row::new("behind it").key("k"),
        Row::new("by its route").to("ok.slow"),
        delayed("soon", json!(1500)),
        delayed("zero", json!(0)),
        delayed("passed on", json!(-1800000)),
        delayed("has a time", json!(3600000)),
        delayed("wrong", json!("30m")),
    ])
    .await;
    rig.sql(&format!(
        "UPDATE {{t}} SET deliver_at = {} WHERE content = 'has a time'",
        flavor.in_seconds(0)
    ))
    .await;
    let _relay = rig.start().await;
    rig.await_delivered(4).await;
    let messages = rig.messages().await;
    assert_eq!(
        messages.iter().map(testkit::broker::body).collect_vec(),
        ["soon", "zero", "passed on", "has a time"]
    );
    assert!(
        messages.iter().all(|it| header(it, "x-delay").is_none() && header(it, "own").is_some())
    );

    rig.await_count("wake_at > 0", 3).await;
    let instant = |time: &serde_json::Value| {
        chrono::DateTime::parse_from_rfc3339(time.as_str().unwrap()).unwrap()
    };
    for (id, seconds) in [("1", 1800), ("2", 3600), ("4", 60)] {
        let row = rig.json(&["show", id]).await;
        assert_eq!(row["state"], "scheduled");
        assert_eq!(
            (instant(&row["deliver_at"]) - instant(&row["inserted_at"])).num_seconds(),
            seconds
        );
    }
    assert!(
        rig.json(&["show", "9"]).await["why"]
            .as_str()
            .unwrap()
            .contains("x-delay must be a number")
    );
    assert!(timers.cancel(&mut rig.connect().await, "id = 1").await.unwrap());

    // To send it now must not start its delay anew.
    rig.succeed(&["replay", "2"]).await;
    await_that("the key's rows", async || rig.count("ordering_key = 'k' AND ack = '1'").await == 2)
        .await;
    assert_eq!(rig.bodies_as_arrived().await, ["text", "behind it"]);
}

async fn timers_that_fall_due_together_keep_the_order_of_their_keys(flavor: Flavor) {
    const ROWS: usize = 3000;
    let rig = Rig::new(flavor).await;
    let _relay = rig.start().await;
    // Some are due when they are first read, some are parked first, and some are no timers.
    let [past, soon] = [-1, 2].map(|seconds| flavor.in_seconds(seconds));
    let times = format!("CASE n % 7 WHEN 0 THEN NULL WHEN 1 THEN {past} ELSE {soon} END");
    rig.generate(
        ROWS,
        &format!("{TIMER_COLUMNS}, ordering_key"),
        &format!("'{{t}}', 'ok', n, {times}, n % 30"),
    )
    .await;
    rig.await_delivered(ROWS).await;
    let arrived = rig.numbers_as_arrived().await;
    assert_eq!(arrived.len(), ROWS);
    assert!(arrived.into_iter().into_group_map_by(|n| n % 30).values().all(|it| it.is_sorted()));
    assert_eq!(rig.count("(deliver_at IS NULL) <> (fired_at IS NULL)").await, 0);
}
