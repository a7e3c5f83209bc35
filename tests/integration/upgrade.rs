//! A database that an earlier release filled opens whole. The tables in `tests/releases/` are that
//! release's own output, and never change.

use std::path::Path;

use itertools::Itertools;
use testkit::broker::{body, message, message_id};
use testkit::{Flavor, Rig, on_databases};

on_databases!(
    rows_of_the_first_release_keep_their_state_and_their_ids,
    an_inbox_at_step_2_works_before_and_after_step_3
);

const STATES: [&str; 7] =
    ["delivered", "dead", "held", "returned", "unsent", "scheduled", "discarded"];

fn released(file: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases");
    std::fs::read_to_string(folder.join(file)).unwrap()
}

async fn load(rig: &Rig, script: &str) {
    let mut connection = rig.connect().await;
    for statement in script.split(";\n").filter(|statement| !statement.trim().is_empty()) {
        connection.run(&rig.fill(statement)).await;
    }
}

async fn an_inbox_at_step_2_works_before_and_after_step_3(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    let script = released(flavor.pick("2/postgres.sql", "2/mysql.sql", "2/sqlite.sql"));
    load(&rig, &script.replace("rabbitmq_receive_record", "{t}").replace("'events'", "'{t}.in'"))
        .await;
    rig.as_inbox("", "").succeed(&["topology", "apply"]).await;
    assert!(rig.finding("schema").await.contains("step 3 (tally)"));
    let states = ["processed", "skipped", "dead", "held", "retrying", "ready"];
    for (new, stored) in [("before", 7), ("after", 8)] {
        rig.broker.publish(&rig.fill("{t}.in"), states.into_iter().chain([new]).map(message)).await;
        rig.drain().await;
        assert_eq!(rig.count("1 = 1").await, stored);
        rig.succeed(&["migrate"]).await;
        for (id, state) in (1..).zip(states) {
            let row = rig.json(&["inbox", "show", &format!("{id}")]).await;
            assert_eq!([&row["state"], &row["content"]], [state; 2]);
        }
    }
    assert_eq!(rig.finding("schema").await, "");
}

#[tokio::test]
async fn the_released_steps_are_what_they_were() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.set("database.table", "").configure("[[inboxes]]\nqueue = 'events'");
    for dialect in ["postgres", "mysql", "sqlite"] {
        let printed = rig.succeed(&["migrate", "--print", "--dialect", dialect]).await;
        let released = ["1", "2"].map(|release| released(&format!("{release}/{dialect}.sql")));
        let (inbox, _rows) = released[1].split_once("-- A row in every state").unwrap();
        assert!(printed.contains(inbox.trim_end()), "{printed}\nlacks{inbox}");
        let (tables, _rows) = released[0].split_once("-- A row in every state").unwrap();
        for table in tables.split("-- For table").skip(1) {
            assert!(printed.contains(table.trim_end()), "{printed}\nlacks{table}");
        }
    }
}

async fn rows_of_the_first_release_keep_their_state_and_their_ids(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    let dialect = flavor.pick("postgres", "mysql", "sqlite");
    let script = released(&format!("1/{dialect}.sql"))
        .replace("rabbitmq_send_record", "{t}")
        .replace("rabbitmq_receive_record", "{t}_in");
    load(&rig, &script).await;
    rig.broker.bind(&rig.name, &rig.name, "#").await;
    rig.sql("UPDATE {t} SET exchange = '{t}'").await;
    let inbox_queue = rig.fill("{t}.in");
    rig.broker.declare_queue(&inbox_queue, &[]).await;
    rig.sql("UPDATE {t}_in SET queue = '{t}.in'").await;

    // The inbox works, and can be looked at and cured, before its second step.
    rig.configure("[[inboxes]]\nqueue = '{t}.in'\ntable = '{t}_in'");
    assert!(rig.finding("schema").await.contains("step 2 (cures)"));
    rig.succeed(&["inbox", "skip", "1"]).await;
    assert_eq!(rig.json(&["inbox", "retry", "1"]).await["changed"], 1);
    let [list, status] = [&["inbox", "list", "--error", ""][..], &["status"]];
    let before = [
        rig.json(list).await["rows"][0]["version"].take(),
        rig.json(status).await["inboxes"][0]["ready"].take(),
    ];
    assert_eq!(rig.json(&["migrate"]).await["tables"][1]["result"], "upgraded");
    assert_eq!(before, [rig.json(list).await["rows"][0]["version"].take(), 1.into()]);
    for (id, state) in (1..).zip(STATES) {
        let row = rig.json(&["show", &format!("{id}")]).await;
        assert_eq!((row["state"].as_str(), row["content"].as_str()), (Some(state), Some(state)));
    }
    rig.broker.publish(&inbox_queue, ["known", "new"].map(message)).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await.iter().sorted().collect_vec(), ["returned", "unsent"]);
    assert_eq!(rig.column("SELECT content FROM {t}_in ORDER BY id").await, ["known", "new"]);

    // Consumers deduplicate by the derived id, so it must outlast an upgrade too.
    rig.succeed(&["replay", "1", "2", "6", "7"]).await;
    rig.drain().await;
    let messages = rig.broker.take_all(&rig.name).await;
    let sent =
        messages.iter().map(|it| format!("{} {}\n", body(it), message_id(it))).sorted().join("");
    assert_eq!(sent, released("1/message_ids.txt"));
    let key = messages
        .iter()
        .map(body)
        .filter(|state| ["dead", "held"].contains(&state.as_str()))
        .collect_vec();
    assert_eq!(key, ["dead", "held"]);
    rig.sql("DROP TABLE {t}_in; DROP TABLE {t}_in_migrations").await;
}
