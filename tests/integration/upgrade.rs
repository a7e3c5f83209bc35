//! A database that an earlier release filled opens whole. The tables in `tests/releases/` are that
//! release's own output, and never change.

use std::path::Path;

use itertools::Itertools;
use lapin::message::Delivery;
use testkit::broker::{body, message, message_id};
use testkit::database::Rows;
use testkit::worker::{Turn, Worker};
use testkit::{Flavor, Rig, on_databases};

on_databases!(
    the_first_release_opens_whole,
    the_second_release_opens_whole,
    the_third_release_opens_whole,
    an_older_schema_is_refused_and_left_as_it_is,
    a_lost_lease_table_comes_back_with_all_its_columns,
);

const STATES: [&str; 7] =
    ["delivered", "dead", "held", "returned", "unsent", "scheduled", "discarded"];
const INBOX_STATES: [&str; 6] = ["processed", "skipped", "dead", "held", "retrying", "ready"];
const OLD_COLUMNS: &str = "id, content, exchange, queue, routing_key, ack, return_message, create_time, update_time, \
    content_bytes, message_id, headers, properties, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, \
    last_error, dead_at, discarded_at, wake_at, parked_key";
const LEASE_COLUMNS: &str = "outbox_id, epoch, holder, expires_at, renewed_at, paused";

fn released(file: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases");
    std::fs::read_to_string(folder.join(file)).unwrap()
}

/// The outbox is `{t}`, and the inbox `{t}_in`.
fn script_of(release: u32, flavor: Flavor) -> String {
    let dialect = flavor.pick("postgres", "mysql", "sqlite");
    released(&format!("{release}/{dialect}.sql"))
        .replace("rabbitmq_send_record", "{t}")
        .replace("rabbitmq_receive_record", "{t}_in")
}

/// The inbox is that of the queue `{t}.in`.
async fn filled_by(release: u32, flavor: Flavor) -> Rig {
    let mut rig = Rig::unmigrated(flavor).await;
    // In one piece, since the bodies of routines have semicolons of their own.
    rig.sql(&script_of(release, flavor)).await;
    rig.broker.bind(&rig.name, &rig.name, "#").await;
    rig.broker.declare_queue(&rig.fill("{t}.in"), &[]).await;
    rig.sql("UPDATE {t} SET exchange = '{t}'; UPDATE {t}_in SET queue = '{t}.in'").await;
    rig.configure("[[inboxes]]\nqueue = '{t}.in'\ntable = '{t}_in'");
    rig
}

async fn stored(rig: &Rig, lease_columns: &str) -> Vec<Rows> {
    let inbox_columns = "id, queue, message_id, content, inserted_at, processed_at, attempts";
    vec![
        rig.sql(&format!("SELECT {OLD_COLUMNS} FROM {{t}} ORDER BY id")).await,
        rig.sql(&format!("SELECT {lease_columns} FROM {{t}}_lease")).await,
        rig.sql(&format!("SELECT {inbox_columns} FROM {{t}}_in ORDER BY id")).await,
    ]
}

async fn migrate(rig: &Rig) {
    let before = stored(rig, LEASE_COLUMNS).await;
    let report = rig.json(&["migrate"]).await;
    assert_eq!([0, 1].map(|table| &report["tables"][table]["result"]), ["upgraded"; 2]);
    assert_eq!(stored(rig, LEASE_COLUMNS).await, before);
    assert_eq!(rig.finding("schema").await, "");
    assert_eq!(rig.count("expires_at IS NOT NULL OR fired_at IS NOT NULL").await, 0);
    for (id, state) in (1..).zip(STATES) {
        let row = rig.json(&["show", &format!("{id}")]).await;
        assert_eq!([&row["state"], &row["content"]], [state; 2]);
    }
}

/// Each message's body and id, in the form of `message_ids.txt`.
fn ids_by_body(messages: &[Delivery]) -> String {
    messages.iter().map(|it| format!("{} {}\n", body(it), message_id(it))).sorted().join("")
}

/// Consumers deduplicate by the derived id, so it must outlast an upgrade too.
async fn expect_old_ids_and_order_on_replay(rig: &Rig) {
    rig.succeed(&["replay", "1", "2", "6", "7"]).await;
    rig.drain().await;
    let messages = rig.broker.take_all(&rig.name).await;
    assert_eq!(ids_by_body(&messages), released("1/message_ids.txt"));
    let of_key =
        messages.iter().map(body).filter(|state| ["dead", "held"].contains(&state.as_str()));
    assert_eq!(of_key.collect_vec(), ["dead", "held"]);
}

async fn the_first_release_opens_whole(flavor: Flavor) {
    let rig = filled_by(1, flavor).await;
    migrate(&rig).await;
    assert_eq!(rig.json(&["status"]).await["inboxes"][0]["ready"], 1);
    rig.broker.publish(&rig.fill("{t}.in"), ["known", "new"].map(message)).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["returned", "unsent"]);
    assert_eq!(rig.column("SELECT content FROM {t}_in ORDER BY id").await, ["known", "new"]);
    expect_old_ids_and_order_on_replay(&rig).await;
}

async fn the_second_release_opens_whole(flavor: Flavor) {
    let rig = filled_by(2, flavor).await;
    assert!(rig.column("SELECT offered_by FROM {t}_lease").await[0].contains("publish"));
    migrate(&rig).await;
    // The stall was that of a leader which is gone, and the pause stays.
    let status = rig.status().await;
    assert!(status["paused"] == true && status["stalled"].is_null() && status["leader"].is_null());
    assert_eq!(rig.column("SELECT offered_by FROM {t}_lease").await, [""]);

    rig.succeed(&["resume"]).await;
    let messages = INBOX_STATES.into_iter().chain(["new"]).map(message);
    rig.sql("UPDATE {t}_in SET routing_key = queue").await;
    rig.broker.publish(&rig.fill("{t}.in"), messages).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["returned", "unsent", "nacked"]);
    assert_eq!(rig.column("SELECT content FROM {t}_in WHERE id > 6").await, ["new"]);
    for (id, state) in (1..).zip(INBOX_STATES) {
        let row = rig.json(&["inbox", "show", &format!("{id}")]).await;
        assert_eq!([&row["state"], &row["content"]], [state; 2]);
    }
    expect_old_ids_and_order_on_replay(&rig).await;
}

async fn the_third_release_opens_whole(flavor: Flavor) {
    let mut rig = filled_by(3, flavor).await;
    for suffix in ["lease", "tally", "relay_log"] {
        rig.sql(&format!("UPDATE {{t}}_in_{suffix} SET queue = '{{t}}.in'")).await;
    }
    rig.sql("UPDATE {t}_in SET routing_key = queue").await;

    // Whether there is anything to upgrade depends on the steps that have come since.
    let before = stored_by(3, &rig).await;
    rig.succeed(&["migrate"]).await;
    assert_eq!(stored_by(3, &rig).await, before);
    assert_eq!(rig.finding("schema").await, "");
    expect_states_of_the_third_release(&rig).await;
    expect_records_of_the_third_release(&rig).await;

    // The receipt is long overdue, so a drain would repair its row if it found the queue empty.
    rig.succeed(&["discard", "12"]).await;
    assert_eq!(rig.json(&["show", "12"]).await["receipts"][0]["state"], "given_up");

    rig.succeed(&["resume"]).await;
    rig.broker.publish(&rig.fill("{t}.in"), ["processed", "ready", "new"].map(message)).await;
    rig.drain().await;
    assert_eq!(ids_by_body(&rig.messages().await), released("3/message_ids.txt"));
    assert_eq!(rig.json(&["replays"]).await["replays"][0]["state"], "done");
    assert_eq!(rig.column("SELECT content FROM {t}_in WHERE id > 8").await, ["new"]);
    expect_old_ids_and_order_on_replay(&rig).await;

    let turns = inbox_worker(&mut rig).await.run_dry("").await;
    let due = ["retrying", "ready", "deadline", "new"];
    assert_eq!(turns, due.map(|content| Turn::Finished(content.to_owned())));
    let unprocessed = "SELECT content FROM {t}_in WHERE processed_at IS NULL ORDER BY id";
    assert_eq!(rig.column(unprocessed).await, ["dead", "held"]);
}

/// What the tables hold in the columns that the release's rows fill. Later steps may add others.
async fn stored_by(release: u32, rig: &Rig) -> Vec<Rows> {
    let script = script_of(release, rig.flavor);
    let (_tables, inserts) = script.split_once("-- A row in every state").unwrap();
    let mut tables = Vec::new();
    for insert in inserts.split("INSERT INTO ").skip(1) {
        let (table, rest) = insert.split_once(" (").unwrap();
        let (columns, _values) = rest.split_once(')').unwrap();
        let mut rows = rig.sql(&format!("SELECT {columns} FROM {table}")).await;
        assert!(!rows.is_empty(), "{table} is empty");
        rows.sort();
        tables.push(rows);
    }
    tables
}

async fn expect_states_of_the_third_release(rig: &Rig) {
    // A row's content names its state, except in these.
    let further_rows = [
        ("nacked", "unsent"),
        ("fired", "delivered"),
        ("expired", "discarded"),
        ("deadline", "unsent"),
        ("awaited", "delivered"),
    ];
    let further_inbox_rows = [("expired", "skipped"), ("deadline", "ready")];

    let rows = STATES.into_iter().zip(STATES).chain(further_rows);
    for (id, (content, state)) in (1..).zip(rows) {
        let row = rig.json(&["show", &format!("{id}")]).await;
        assert_eq!([&row["content"], &row["state"]], [content, state]);
    }
    let inbox_rows = INBOX_STATES.into_iter().zip(INBOX_STATES).chain(further_inbox_rows);
    for (id, (content, state)) in (1..).zip(inbox_rows) {
        let row = rig.json(&["inbox", "show", &format!("{id}")]).await;
        assert_eq!([&row["content"], &row["state"]], [content, state]);
    }
    assert_eq!(rig.json(&["show", "11"]).await["expires_at"], "2037-01-01T00:00:00Z");
}

/// The pause, the awaited receipt, the background replay and the audit log.
async fn expect_records_of_the_third_release(rig: &Rig) {
    let status = rig.status().await;
    assert_eq!(status["paused"], true);
    assert_eq!(status["awaiting_receipt"], 1);
    assert_eq!(status["to_replay"], 1);

    let row = rig.json(&["show", "12"]).await;
    assert_eq!(row["receipts"][0]["queue"], rig.name.as_str());
    assert_eq!(row["receipts"][0]["state"], "awaited");

    let audit = rig.json(&["audit"]).await;
    let entries = audit["entries"].as_array().unwrap();
    let actions = entries.iter().map(|entry| entry["action"].as_str().unwrap());
    assert_eq!(actions.collect_vec(), ["replay", "skip", "pause", "discard"]);
    assert_eq!(entries[0]["actor"], "operator@relay-1");
}

/// A worker takes its table's name from the rig, whose own table is the outbox here.
async fn inbox_worker(rig: &mut Rig) -> Worker {
    let inbox = rig.fill("{t}_in");
    let outbox = std::mem::replace(&mut rig.name, inbox);
    let worker = Worker::new(rig).await;
    rig.name = outbox;
    worker
}

async fn an_older_schema_is_refused_and_left_as_it_is(flavor: Flavor) {
    let mut rig = filled_by(2, flavor).await;
    let before = stored(&rig, "*").await;
    rig.broker.publish(&rig.fill("{t}.in"), [message("new")]).await;
    for command in [
        "run",
        "run --drain",
        "status",
        "list",
        "show 1",
        "resume",
        "replay 2",
        "discard 5",
        "send --queue {t} hello",
        "purge --older-than 1s",
        "inbox retry 3",
        "inbox list",
        "audit",
    ] {
        rig.fail(&command.split(' ').collect_vec(), 1, "run `outbox-relay migrate`").await;
    }
    let findings = rig.finding("schema").await;
    assert!(findings.contains("step 2 (lease report)") && findings.contains("step 3 (tally)"));
    rig.set("relay.enabled", false).fail(&["run"], 1, "lacks schema step 3").await;
    assert_eq!(stored(&rig, "*").await, before);
    assert_eq!(rig.broker.depth(&rig.name).await, 0);
    assert_eq!(rig.broker.depth(&rig.fill("{t}.in")).await, 1);
}

async fn a_lost_lease_table_comes_back_with_all_its_columns(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.sql("DROP TABLE {t}_lease").await;
    rig.succeed(&["migrate"]).await;
    assert_eq!(rig.status().await["paused"], false);
    rig.sql("ALTER TABLE {t}_lease DROP COLUMN recalled_at").await;
    rig.fail(&["status"], 1, "its column recalled_at is gone").await;
    rig.succeed(&["migrate"]).await;
    assert_eq!(rig.status().await["paused"], false);
}

/// Without empty lines, and without commas, since a line has one only if another follows.
fn lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.filter(|line| !line.is_empty()).map(|line| line.trim_end_matches(',')).join("\n")
}

#[tokio::test]
async fn the_released_steps_are_what_they_were() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.set("database.table", "").configure("[[inboxes]]\nqueue = 'events'");
    for dialect in ["postgres", "mysql", "sqlite"] {
        let printed = rig.succeed(&["migrate", "--print", "--dialect", dialect]).await;
        // A new table gets the columns of later steps in the same statement.
        let is_of_later_steps = |line: &str| {
            let has_any = ["fired_at", "late_stamp"].iter().any(|it| line.contains(it));
            has_any || (line.contains("expires_at") && line.contains("time"))
        };
        let earlier = lines(printed.lines().filter(|line| !is_of_later_steps(line)));
        let whole = lines(printed.lines());
        for (release, printed) in [(1, &earlier), (2, &earlier), (3, &whole)] {
            let script = released(&format!("{release}/{dialect}.sql"));
            let (tables, _rows) = script.split_once("-- A row in every state").unwrap();
            for table in tables.split("-- For table").skip(1) {
                assert!(
                    printed.contains(&lines(table.trim_end().lines())),
                    "{printed}\nlacks{table}"
                );
            }
        }
    }
}
