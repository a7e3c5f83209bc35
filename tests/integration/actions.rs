//! An action changes the rows that were shown or counted, and no others.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use testkit::process::{Process, Signal};
use testkit::{Flavor, Relay, Rig, Row, await_that, await_value, on_databases};

on_databases!(
    a_bulk_action_keeps_to_the_rows_that_were_counted,
    an_action_on_a_changed_row_does_nothing
);

const DISCARD: &str = "outboxes/default/discard";
const REPLAY: &str = "outboxes/default/replay";

/// Paused, with the rows 1 to 4, of which 2 and 3 are dead.
async fn rig_with_dead_rows(flavor: Flavor) -> Rig {
    let rig = Rig::new(flavor).await;
    rig.succeed(&["pause"]).await;
    rig.insert((1..=4).map(Row::new)).await;
    kill(&rig, "2, 3").await;
    rig
}

async fn kill(rig: &Rig, ids: &str) {
    rig.sql(&format!(
        "UPDATE {{t}} SET dead_at = {} WHERE id IN ({ids})",
        rig.flavor.in_seconds(0)
    ))
    .await;
}

async fn discarded(rig: &Rig) -> Vec<String> {
    rig.column("SELECT id FROM {t} WHERE discarded_at IS NOT NULL ORDER BY id").await
}

async fn count(relay: &Relay) -> Value {
    let selection =
        relay.post(DISCARD, &json!({ "state": "dead", "dry_run": true })).await.1["selection"]
            .take();
    json!({ "state": "dead", "selection": selection })
}

async fn a_bulk_action_keeps_to_the_rows_that_were_counted(flavor: Flavor) {
    let rig = rig_with_dead_rows(flavor).await;
    let relay = rig.start().await;
    let other = rig.start().await;
    let counted = count(&relay).await;
    kill(&rig, "1, 4").await;
    rig.succeed(&["replay", "3"]).await;
    assert_eq!(other.post(DISCARD, &counted).await.0, 409);
    let note = "Left 1 that had been delivered, replayed, discarded or deleted.";
    assert_eq!(
        relay.post(DISCARD, &counted).await,
        (200, json!({ "matched": 2, "changed": 1, "dry_run": false, "note": note }))
    );
    assert_eq!(discarded(&rig).await, ["2"]);

    let counted = count(&relay).await;
    rig.insert([Row::new(5)]).await;
    kill(&rig, "5").await;
    assert_eq!(other.post(DISCARD, &counted).await.1["changed"], 2);
    assert_eq!(discarded(&rig).await, ["1", "2", "4"]);
    assert_eq!(other.post(DISCARD, &json!({ "state": "dead", "selection": "" })).await.0, 400);
}

async fn an_action_on_a_changed_row_does_nothing(flavor: Flavor) {
    let rig = rig_with_dead_rows(flavor).await;
    let relay = rig.start().await;
    let as_shown = async || json!({ "ids": [2], "if_version": relay.read("outboxes/default/rows/2").await["version"] });
    let dead = as_shown().await;
    assert_eq!(relay.post(REPLAY, &dead).await.1["changed"], 1);
    rig.succeed(&["resume"]).await;
    rig.await_delivered(3).await;
    for action in [REPLAY, DISCARD] {
        let (status, answer) = relay.post(action, &dead).await;
        assert!(
            status == 409 && answer["error"].as_str().unwrap().contains("is delivered now"),
            "{answer}"
        );
    }
    assert_eq!(rig.count("ack = '1' AND discarded_at IS NULL").await, 3);
    assert_eq!(relay.post(REPLAY, &as_shown().await).await.1["changed"], 1);
    rig.broker.await_depth(&rig.name, 4).await;
}

#[tokio::test]
async fn so_does_the_prompt() {
    let rig = rig_with_dead_rows(Flavor::Sqlite).await;
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = rig.command(&["discard", "--state", "dead"]);
    command.stdin(terminal.slave.try_clone().unwrap()).stderr(terminal.slave).stdout(Stdio::null());
    let mut process = Process::spawn_as_wired(&mut command, &rig.write("log", ""), Signal::SIGKILL);
    let mut screen = std::fs::File::from(terminal.master);
    // So that the read ends if the process does.
    drop(command);
    let shown = std::io::Read::bytes(std::io::BufReader::new(&screen))
        .map(Result::unwrap)
        .take_while(|it| *it != b'?');
    assert!(shown.collect::<Vec<_>>().ends_with(b"Discard 2 row(s)"));
    kill(&rig, "1, 4").await;
    rig.succeed(&["replay", "3"]).await;
    screen.write_all(b"y\n").unwrap();
    assert!(process.exit_status().await.success());
    assert_eq!(discarded(&rig).await, ["2"]);
}

#[tokio::test]
async fn a_long_action_shows_how_far_it_has_come() {
    let rig = Rig::new(Flavor::Postgres).await;
    rig.succeed(&["pause"]).await;
    rig.generate(600, "dead_at, wake_at", "now(), -2").await;
    let relay = rig.start().await;
    let mut holder = rig.connect().await;
    holder.run(&rig.fill("BEGIN; SELECT id FROM {t} WHERE id = 600 FOR UPDATE")).await;
    let running = async || relay.read("outboxes/default/actions").await["actions"].take();
    let watching = async {
        let halfway =
            json!([{ "action": "replay", "selection": null, "matched": 600, "done": 500 }]);
        await_value("progress", halfway, running).await;
        holder.run("ROLLBACK").await;
    };
    let dead = json!({ "state": "dead" });
    assert_eq!(tokio::join!(relay.post(REPLAY, &dead), watching).0.1["changed"], 600);
    await_that("the action to end", async || running().await == json!([])).await;
}
