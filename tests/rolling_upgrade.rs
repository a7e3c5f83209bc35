//! The released binary and this one share a database, before and after a schema step.
//! `scripts/checks/upgrade` builds both, this one with a step for the purpose.

use itertools::Itertools;
use testkit::broker::message;
use testkit::{Flavor, Rig, Row, await_value, on_databases};

on_databases!(either_release_relays_before_and_after_the_new_one_has_migrated);

const STATES: [&str; 7] =
    ["delivered", "dead", "held", "returned", "scheduled", "discarded", "unsent"];
const RELEASED: &str = "TEST_RELEASED_BINARY";
const NEW: &str = "TEST_RELAY_BINARY";

fn with<'a>(rig: &'a mut Rig, binary: &str) -> &'a Rig {
    rig.program = Some(std::env::var(binary).expect("run scripts/checks/upgrade").into());
    rig
}

async fn states(rig: &Rig) -> Vec<String> {
    let mut states = Vec::new();
    for id in 1..=STATES.len() {
        states.push(rig.json(&["show", &id.to_string()]).await["state"].as_str().unwrap().into());
    }
    states
}

/// Leaves the outbox paused, so that the unsent row stays so.
async fn fill_every_state(rig: &Rig) {
    let row = |index: usize| Row::new(STATES[index]);
    rig.insert([row(0), row(1).key("k"), row(2).key("k"), row(3).to("unbound"), row(4), row(5)])
        .await;
    let (month_ago, next_month) =
        (rig.flavor.in_seconds(-30 * 86_400), rig.flavor.in_seconds(30 * 86_400));
    rig.sql(&format!(
        "UPDATE {{t}} SET headers = 'no JSON' WHERE id = 2; UPDATE {{t}} SET deliver_at = {next_month} WHERE id = 5"
    ))
    .await;
    rig.succeed(&["discard", "6"]).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["delivered"]);
    rig.succeed(&["pause"]).await;
    rig.insert([row(6)]).await;
    rig.sql(&format!("UPDATE {{t}} SET inserted_at = {month_ago}, create_time = {month_ago}, update_time = {month_ago}")).await;
    rig.sql(&format!("INSERT INTO {{t}}_in (queue, message_id, content, inserted_at) VALUES ('{{t}}.in', 'old', 'old', {month_ago})")).await;
}

/// A message goes out and one comes in, through whichever relay is running.
async fn pass_messages(rig: &Rig, name: &str) {
    rig.insert([Row::new(name)]).await;
    rig.broker.publish(&rig.fill("{t}.in"), ["old", name].map(message)).await;
    rig.await_count(&format!("content = '{name}' AND ack = '1'"), 1).await;
    let stored = format!("SELECT id FROM {{t}}_in WHERE message_id IN ('old', '{name}')");
    await_value("rows in the inbox", 2, async || rig.sql(&stored).await.len()).await;
}

async fn either_release_relays_before_and_after_the_new_one_has_migrated(flavor: Flavor) {
    let rig = &mut Rig::unmigrated(flavor).await;
    rig.broker.declare_queue(&rig.fill("{t}.in"), &[]).await;
    rig.configure("[[inboxes]]\nqueue = '{t}.in'\ntable = '{t}_in'");
    rig.set("retry.initial", "1h").set("retry.max", "1h");
    with(rig, RELEASED).succeed(&["migrate"]).await;
    fill_every_state(rig).await;
    assert_eq!(states(rig).await, STATES);

    // The new release on the old schema.
    assert_eq!(states(with(rig, NEW)).await, STATES);
    assert_eq!(
        rig.finding("schema").await,
        ["9999 (trial)", "3 (tally)", "9999 (trial)"]
            .map(|it| format!("the table lacks schema step {it}"))
            .join("\n")
    );
    rig.sql("UPDATE {t} SET deliver_at = (SELECT at FROM (SELECT deliver_at AS at FROM {t} WHERE id = 5) later) WHERE id = 7").await;
    let new = rig.start().await;
    rig.succeed(&["resume"]).await;
    pass_messages(rig, "new before").await;
    rig.succeed(&["pause"]).await;
    new.stop().await;
    rig.succeed(&["replay", "7"]).await;

    // The new release migrates under the old one.
    let old = with(rig, RELEASED).start().await;
    old.await_metric("leader", 1).await;
    let before = rig.sql("SELECT * FROM {t} ORDER BY id").await;
    assert_eq!(
        with(rig, NEW).succeed(&["migrate", "--print"]).await.matches("trial integer").count(),
        2
    );
    let report = rig.json(&["migrate"]).await;
    assert_eq!([0, 1].map(|table| report["tables"][table]["result"].clone()), ["upgraded"; 2]);
    let with_column = before.into_iter().map(|row| [row, vec![None]].concat()).collect_vec();
    assert_eq!(rig.sql("SELECT * FROM {t} ORDER BY id").await, with_column);
    assert_eq!(
        (states(rig).await, rig.finding("schema").await),
        (STATES.map(String::from).into(), "".into())
    );

    // The old one goes on, starts again, and leaves the step alone.
    assert_eq!(states(with(rig, RELEASED)).await, STATES);
    rig.succeed(&["resume"]).await;
    pass_messages(rig, "old after").await;
    old.stop().await;
    let old = rig.spawn(rig.command(&["run", "--migrate"])).await;
    pass_messages(rig, "old restarted").await;
    let new = with(rig, NEW).start().await;
    old.stop().await;
    pass_messages(rig, "new after").await;
    assert_eq!(rig.succeed(&["migrate", "--print"]).await, "-- Nothing to do.\n");

    // What was owed a month ago is still sent, once.
    rig.broker.bind(&rig.name, &rig.name, "unbound").await;
    rig.succeed(&["discard", "2"]).await;
    rig.succeed(&["replay", "4", "5"]).await;
    rig.await_delivered(9).await;
    new.stop().await;
    let expected = [
        "held",
        "new after",
        "new before",
        "old after",
        "old restarted",
        "returned",
        "scheduled",
        "unsent",
    ];
    assert_eq!(rig.bodies().await.iter().sorted().collect_vec(), expected);
    rig.sql("DROP TABLE {t}_in; DROP TABLE {t}_in_migrations").await;
}
