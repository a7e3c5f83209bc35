//! Finding stuck rows, and mending them beside a running relay.

use itertools::Itertools;
use serde_json::{Value, json};
use testkit::broker::message_id;
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Relay, Rig, Row, on_databases};

on_databases!(
    list_and_show_say_why_each_row_waits,
    filters_match_exactly_and_take_text_as_text,
    replay_sends_rows_in_order_and_discard_frees_a_key,
    replay_corrects_a_destination_and_keeps_the_message_id,
    a_row_in_flight_that_is_redirected_goes_to_its_new_destination_too,
    discarding_a_long_key_sends_none_of_it,
    pause_stops_every_instance_until_resume,
    purge_and_retention_delete_finished_old_rows_only,
);

/// Rows 1 to 7 are delivered, dead, held, returned, unsent, scheduled and discarded. Only a command
/// makes the relay look at them again.
async fn stuck(flavor: Flavor) -> (Rig, Relay) {
    let mut rig = Rig::new(flavor).await;
    rig.insert([
        Row::new(1),
        Row::new(2).key("order-7").to("lost"),
        Row::new(3).key("order-7"),
        Row::new(4).to("unbound"),
        Row::new(5).exchange("{t}.missing"),
        Row::new(6),
        Row::new(7),
    ])
    .await;
    let later = flavor.in_seconds(3600);
    let now = flavor.in_seconds(0);
    rig.sql(&format!("UPDATE {{t}} SET deliver_at = {later} WHERE id = 6; UPDATE {{t}} SET discarded_at = {now} WHERE id = 7")).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nrouting_key = 'lost'\nunroutable = 'dead'");
    let relay = rig.set("retry.initial", "1h").set("retry.max", "1h").start().await;
    rig.await_count("last_error IS NOT NULL", 3).await;
    rig.await_delivered(1).await;
    assert_eq!(rig.numbers().await, [1]);
    (rig, relay)
}

async fn listed(rig: &Rig, filters: &[&str]) -> Vec<i64> {
    let page = rig.json(&[&["list"], filters].concat()).await;
    page["rows"].as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

fn changed(matched: usize, changed: usize, dry_run: bool) -> Value {
    json!({ "matched": matched, "changed": changed, "dry_run": dry_run })
}

async fn list_and_show_say_why_each_row_waits(flavor: Flavor) {
    let (rig, relay) = stuck(flavor).await;
    for (id, state, why) in [
        (1, "delivered", "confirmed"),
        (2, "dead", "NO_ROUTE"),
        (3, "held", "held behind dead row 2 of key order-7"),
        (4, "returned", "\"unbound\"; next try at 2"),
        (5, "unsent", "exchange refused"),
        (6, "scheduled", "scheduled for 2"),
        (7, "discarded", "discarded"),
    ] {
        assert_eq!(listed(&rig, &["--state", state]).await, [id]);
        let row = rig.json(&["show", &id.to_string()]).await;
        assert_eq!((&row["state"], &row["content"]), (&json!(state), &json!(id.to_string())));
        assert!(row["why"].as_str().unwrap().contains(why), "{row}");
    }
    assert_eq!(listed(&rig, &[]).await, [2, 3, 4, 5, 6]);
    assert_eq!(listed(&rig, &["--after", "3", "--limit", "2"]).await, [4, 5]);
    assert!(rig.succeed(&["list", "--limit", "2"]).await.ends_with("More with --after 3.\n"));
    rig.fail(&["list", "--limit", "1001"], 2, "between 1 and 1000").await;
    rig.fail(&["show", "99"], 1, "99").await;
    relay.stop().await;
    rig.insert([Row::new(8)]).await;
    assert_eq!(rig.json(&["show", "8"]).await["why"], "no relay is running");
}

async fn filters_match_exactly_and_take_text_as_text(flavor: Flavor) {
    let (rig, relay) = stuck(flavor).await;
    relay.stop().await;
    let odd = "\x1b[2J'); -- %_\\ 订\u{9b}\u{202e}";
    rig.succeed(&["send", "--exchange", odd, "--routing-key", odd, "--ordering-key", odd, odd])
        .await;
    rig.sql(&format!("UPDATE {{t}} SET inserted_at = {} WHERE id = 6", flavor.in_seconds(-7200)))
        .await;
    for (filters, expected) in [
        (&["--exchange", "{t}.missing"][..], &[5][..]),
        (&["--exchange", "{t}", "--routing-key", "ok"], &[3, 6]),
        (&["--ordering-key", "order-7"], &[2, 3]),
        (&["--ordering-key", "ORDER-7"], &[]),
        (&["--ordering-key", "order-7 "], &[]),
        (&["--error", "no_route"], &[2, 4]),
        (&["--error", "%"], &[]),
        (&["--older-than", "1h"], &[6]),
        (&["--newer-than", "1h", "--routing-key", "ok"], &[3, 5]),
        (&["--exchange", odd, "--routing-key", odd, "--ordering-key", odd], &[8]),
    ] {
        assert_eq!(listed(&rig, filters).await, expected, "{filters:?}");
    }
    assert_eq!(rig.json(&["show", "8"]).await["content"], odd);
    for command in [&["list"][..], &["show", "8"], &["show", "8", "--json"]] {
        let text = rig.succeed(command).await;
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
    }
}

async fn replay_sends_rows_in_order_and_discard_frees_a_key(flavor: Flavor) {
    let (rig, _relay) = stuck(flavor).await;
    rig.broker.bind(&rig.name, &rig.name, "lost").await;
    rig.fail(&["replay"], 2, "name the rows").await;
    rig.fail(&["replay", "--state", "dead"], 2, "add --yes").await;
    rig.fail(&["replay", "2", "99"], 1, "99").await;
    assert_eq!(rig.json(&["replay", "--state", "dead", "--dry-run"]).await, changed(1, 0, true));
    assert_eq!(rig.count("dead_at IS NOT NULL").await, 1);
    assert_eq!(rig.json(&["replay", "--state", "dead", "--yes"]).await, changed(1, 1, false));
    rig.await_count("id IN (2, 3) AND ack = 1 AND return_message = 1 AND attempts = 0", 2).await;
    assert_eq!(rig.numbers_as_arrived().await, [2, 3]);
    rig.succeed(&["replay", "6", "7"]).await;
    rig.await_delivered(5).await;
    assert_eq!(rig.numbers().await, [6, 7]);

    rig.insert(
        [Row::new(8).key("k").to("unbound")]
            .into_iter()
            .chain((9..400).map(|n| Row::new(n).key("k"))),
    )
    .await;
    rig.await_count("id = 8 AND attempts = 1", 1).await;
    let printed = rig.succeed(&["discard", "1", "8"]).await;
    assert!(printed.starts_with("Discarded 1 row(s). Left 1 that had been delivered"), "{printed}");
    rig.await_delivered(5 + 391).await;
    assert!(rig.numbers_as_arrived().await.into_iter().eq(9..400));
    assert_eq!(listed(&rig, &["--state", "discarded"]).await, [8]);
}

async fn replay_corrects_a_destination_and_keeps_the_message_id(flavor: Flavor) {
    let (rig, _relay) = stuck(flavor).await;
    let mut ids = Vec::new();
    for (id, corrections) in
        [("4", &["--set-routing-key", "ok.now"][..]), ("5", &["--set-exchange", "{t}"]), ("1", &[])]
    {
        ids.push(rig.json(&["show", id]).await["message_id"].as_str().unwrap().to_owned());
        rig.succeed(&[&["replay", id], corrections].concat()).await;
        rig.broker.await_depth(&rig.name, ids.len()).await;
    }
    assert_eq!(rig.broker.take_all(&rig.name).await.iter().map(message_id).collect_vec(), ids);
    rig.fail(&["replay", "2", "--set-exchange", &"x".repeat(256)], 2, "256 bytes").await;
}

async fn a_row_in_flight_that_is_redirected_goes_to_its_new_destination_too(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let broker = Proxy::to(&rig.broker.url).await;
    let relay = rig.set("broker.url", &broker.url).start().await;
    // The first message has a channel of its own, and the second opens the shared one.
    for delivered in [1, 2] {
        rig.insert([Row::new(0)]).await;
        rig.await_delivered(delivered).await;
    }
    broker.set(Mode::HoldAnswers);
    rig.insert([1, 2].map(|n| Row::new(n).to("ok.old").key("k"))).await;
    rig.broker.await_depth(&rig.name, 3).await;

    assert_eq!(
        rig.json(&["replay", "3", "4", "--set-routing-key", "ok.new"]).await,
        changed(2, 2, false)
    );
    broker.set(Mode::Pass);
    rig.await_delivered(4).await;
    relay.stop().await;
    let arrived = rig.broker.take_all(&rig.name).await;
    let arrived = arrived
        .iter()
        .map(|it| format!("{} {}", testkit::broker::body(it), it.routing_key))
        .unique();
    assert_eq!(arrived.collect_vec(), ["0 ok", "1 ok.old", "1 ok.new", "2 ok.new"]);
}

async fn discarding_a_long_key_sends_none_of_it(flavor: Flavor) {
    let (rig, relay) = stuck(flavor).await;
    rig.insert((0..1000).map(|n| Row::new(n).key("order-7"))).await;
    rig.await_count("wake_at <> 0 AND ordering_key = 'order-7'", 1002).await;
    let ids = [2, 3].into_iter().chain(8..1006).join(",");
    assert_eq!(rig.json(&["discard", &ids]).await, changed(1000, 1000, false));
    rig.await_delivered(1 + 2).await;
    relay.stop().await;
    assert!(rig.numbers_as_arrived().await.into_iter().eq(998..1000));
}

async fn pause_stops_every_instance_until_resume(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let first = rig.start().await;
    first.await_metric("leader", 1).await;
    let second = rig.start().await;
    rig.succeed(&["pause"]).await;
    rig.insert([Row::new(1)]).await;
    first.await_metric("backlog_rows:unsent", 1).await;
    first.stop().await;
    second.await_metric("backlog_rows:unsent", 1).await;
    assert_eq!(rig.json(&["show", "1"]).await["why"], "publishing is paused");
    assert_eq!(
        (rig.status().await["paused"].take(), rig.broker.depth(&rig.name).await),
        (json!(true), 0)
    );
    rig.succeed(&["resume"]).await;
    rig.await_delivered(1).await;
}

async fn purge_and_retention_delete_finished_old_rows_only(flavor: Flavor) {
    let (mut rig, relay) = stuck(flavor).await;
    relay.stop().await;
    let old = flavor.in_seconds(-7200);
    let older = flavor.in_seconds(-3 * 86_400);
    rig.sql(&format!("UPDATE {{t}} SET inserted_at = {older}")).await;
    rig.generate(2500, "ack, inserted_at", &format!("1, {older}")).await;
    rig.generate(1500, "ack, inserted_at", &format!("1, {old}")).await;
    rig.generate(10, "ack", "1").await;
    assert_eq!(
        rig.json(&["purge", "--older-than", "1d", "--dry-run"]).await["outboxes"][0]["rows"],
        2502
    );
    assert_eq!(rig.count("1 = 1").await, 4017);
    assert_eq!(rig.json(&["purge", "--older-than", "1d"]).await["outboxes"][0]["rows"], 2502);
    let _relay = rig.set("retention.delivered", "1h").start().await;
    rig.await_count("1 = 1", 15).await;
    assert_eq!(listed(&rig, &[]).await, [2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn completions_work_in_bash() {
    let rig = Rig::unmigrated(Flavor::Sqlite).await;
    let script = rig.write("completions", rig.succeed(&["completions", "bash"]).await);
    let mut bash = std::process::Command::new("bash");
    let complete = r#"source "$0"; read -ra spec < <(complete -p outbox-relay)
        COMP_WORDS=(outbox-relay rep) COMP_CWORD=1; "${spec[-2]}" outbox-relay rep outbox-relay; echo "${COMPREPLY[@]}""#;
    bash.args(["-c", complete]).arg(script);
    assert_eq!(testkit::rig::succeed(bash).await, "replay replays\n");
}
