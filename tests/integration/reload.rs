//! SIGHUP reads the settings again. The fault harness does the same under traffic, with several instances.

use std::os::unix::net::UnixDatagram;

use itertools::Itertools;
use serde_json::json;
use testkit::broker::{body, header, message};
use testkit::process::Signal;
use testkit::{Flavor, Relay, Rig, Row, await_that, await_value, on_databases};

on_databases!(
    outboxes_come_and_go_beside_one_that_is_not_disturbed,
    a_route_changes_in_the_middle_of_a_drain,
    an_inbox_and_a_source_are_added_changed_and_removed,
    settings_that_a_server_refuses_change_nothing,
);

const DEFAULTS: &str = "# Nothing is set.";
const FIRST: &str = "[[outboxes]]\nname = 'first'\n";

async fn start_migrating(rig: &Rig) -> Relay {
    let relay = rig.spawn(rig.command(&["run", "--migrate"])).await;
    relay.await_status("/readyz", 200).await;
    relay
}

async fn reload(rig: &mut Rig, relay: &mut Relay, settings: &str) {
    rig.configure(settings);
    assert!(relay.reload().await, "{}", relay.process.log());
}

/// Gives the cause.
async fn refuse(rig: &mut Rig, relay: &mut Relay, settings: &str) -> String {
    rig.configure(settings);
    assert!(!relay.reload().await, "{settings}");
    relay.read("outboxes").await["reload_error"].as_str().unwrap().to_owned()
}

async fn names(relay: &Relay, list: &str, key: &str) -> Vec<String> {
    let entries = relay.read("outboxes").await[list].take();
    entries.as_array().unwrap().iter().map(|it| it[key].as_str().unwrap().to_owned()).collect()
}

async fn outboxes_come_and_go_beside_one_that_is_not_disturbed(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    let second = Rig::unmigrated(flavor).await;
    let mut relay = start_migrating(rig.configure(FIRST)).await;
    relay.await_metric("leader", 1).await;
    let both = format!(
        "{FIRST}[[outboxes]]\nname = 'second'\nurl = '{}'\ntable = '{}'\n",
        second.database_url, second.name
    );
    let mut open_files = Vec::new();
    for round in 1..=6 {
        reload(&mut rig, &mut relay, &both).await;
        relay.await_metric("leader:second", 1).await;
        second.insert([Row::new(round)]).await;
        second.await_delivered(round).await;
        assert_eq!(relay.read("outboxes/second").await["unsent"], 0);

        reload(&mut rig, &mut relay, FIRST).await;
        await_value("the outboxes", vec!["first".to_owned()], async || {
            names(&relay, "outboxes", "name").await
        })
        .await;
        assert!(!relay.get("/metrics").await.1.contains("\"second\""));
        assert_eq!(relay.get("/api/v1/outboxes/second").await.0, 404);
        assert_eq!(second.status().await["leader"], json!(null));
        open_files.push(relay.process.open_files());
    }
    await_that("the removed outboxes' files to close", async || {
        relay.process.open_files() <= open_files[0] + 4
    })
    .await;

    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
    let log = relay.stop().await;
    let of_first =
        |event| log.lines().filter(|it| it.contains("\"first\"") && it.contains(event)).count();
    assert_eq!([of_first("leading"), of_first("connected to the broker")], [1, 1], "{log}");
    assert!(
        log.contains("starting outbox second") && log.contains("stopping outbox second"),
        "{log}"
    );
}

async fn a_route_changes_in_the_middle_of_a_drain(flavor: Flavor) {
    const ROWS: usize = 4000;
    let mut rig = Rig::new(flavor).await;
    let route = |version| format!("[[routes]]\nexchange = '{{t}}'\nheaders.version = {version}");
    rig.generate(ROWS, "exchange, routing_key, ordering_key, content", "'{t}', 'ok', n % 2, n")
        .await;
    let mut relay = rig.configure(&route(0)).start().await;
    let mut delivered = 0.0;
    for version in 1..=3 {
        relay.await_metric_above("publishes_total:delivered", delivered).await;

        reload(&mut rig, &mut relay, &route(version)).await;
        delivered = relay.metric("publishes_total:delivered").await.unwrap();
        // So that there is something to deliver, even if the drain has ended.
        rig.insert([Row::new(ROWS + version).key(((ROWS + version) % 2).to_string())]).await;
    }
    rig.await_delivered(ROWS + 3).await;
    // The counters go on through each restart.
    relay.await_metric("publishes_total", ROWS + 3).await;

    let messages = rig.broker.take_all(&rig.name).await;
    let numbers = messages.iter().map(|it| body(it).parse::<usize>().unwrap()).collect_vec();
    assert_eq!((numbers.len(), numbers.iter().unique().count()), (ROWS + 3, ROWS + 3));
    let arrived = numbers.iter().into_group_map_by(|number| *number % 2);
    assert!(arrived.values().all(|of_key| of_key.is_sorted()));
    let last = messages.iter().find(|it| body(it) == (ROWS + 3).to_string()).unwrap();
    assert_eq!(header(last, "version").unwrap().as_long_long_int(), Some(3));
}

async fn an_inbox_and_a_source_are_added_changed_and_removed(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    let receiver = Rig::unmigrated(flavor).await;
    let queue = receiver.fill("{t}.in");
    receiver.broker.own(&queue);
    let mut relay = start_migrating(rig.configure("")).await;
    rig.sql("CREATE TABLE {t}_source (id integer PRIMARY KEY); INSERT INTO {t}_source VALUES (1)")
        .await;
    let settings = |prefetch, content| {
        format!(
            "[[inboxes]]\nqueue = '{queue}'\nurl = '{}'\ntable = '{}'\nprefetch = {prefetch}\n\
             [[topology.queues]]\nname = '{queue}'\nbindings = [{{ exchange = '{{t}}', routing_key = 'new' }}]\n\
             [[sources]]\ntable = '{{t}}_source'\ndone = 'delete'\n\
             columns = {{ exchange = \"'{{t}}'\", routing_key = \"'new'\", content = '{content}' }}",
            receiver.database_url, receiver.name
        )
    };
    reload(&mut rig, &mut relay, &settings(10, "id")).await;
    relay.await_metric("inbox_messages_total:stored", 1).await;

    receiver.broker.publish(&queue, (2..=2000).map(message)).await;
    reload(&mut rig, &mut relay, &settings(20, "id + 1")).await;
    receiver.await_count("1 = 1", 2000).await;
    rig.sql("INSERT INTO {t}_source VALUES (2000)").await;
    receiver.await_count("1 = 1", 2001).await;
    let stored = receiver.column("SELECT content FROM {t} ORDER BY id").await;
    assert_eq!(stored, (1..=2001).map(|n| n.to_string()).collect_vec());
    // The queue was bound before the source's first row went.
    assert_eq!(rig.count("attempts > 0").await, 0);

    reload(&mut rig, &mut relay, DEFAULTS).await;
    await_that("the inbox to end", async || names(&relay, "inboxes", "queue").await.is_empty())
        .await;
    receiver.broker.publish(&queue, [message(0)]).await;
    rig.sql("INSERT INTO {t}_source VALUES (3)").await;
    rig.insert([Row::new("direct")]).await;
    rig.await_delivered(3).await;
    receiver.broker.await_depth(&queue, 1).await;
    assert_eq!(rig.column("SELECT id FROM {t}_source").await, ["3"]);
}

async fn settings_that_a_server_refuses_change_nothing(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let mut relay = rig.configure(FIRST).start().await;
    relay.await_status("/readyz", 200).await;
    rig.sql("CREATE TABLE {t}_source (id integer PRIMARY KEY)").await;
    let source = "[[sources]]\ntable = '{t}_source'\ndone = 'delete'\ncolumns.queue = 'misspelt'";
    for (change, cause) in [
        ("table = '{t}_absent'", "_absent"),
        ("broker_password = 'secret-but-wrong'", "broker"),
        ("broker_url = 'amqp://user:secret@'", "broker_url"),
        ("on_confirm = 'keep'", "is not one of"),
        ("[[", "settings.toml"),
        (source, "misspelt"),
    ] {
        let error = refuse(&mut rig, &mut relay, &format!("{FIRST}{change}")).await;
        assert!(error.contains(cause), "{change}: {error}");
    }
    assert_eq!(relay.metric("reloads_total:refused").await, Some(6.0));
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;

    reload(&mut rig, &mut relay, FIRST).await;
    assert_eq!(relay.read("outboxes").await["reload_error"], json!(null));
    let log = relay.stop().await;
    assert_eq!(log.matches("the old ones stay in use").count(), 6, "{log}");
    assert!(log.matches("leading").count() == 1 && !log.contains("secret"), "{log}");
}

#[tokio::test]
async fn a_file_that_is_being_written_does_not_switch_to_the_default_database() {
    let mut rig = Rig::unmigrated(Flavor::Postgres).await;
    let settings = format!("database.url = '{}'", rig.database_url);
    let mut relay = start_migrating(rig.set("database.url", "").configure(&settings)).await;
    assert!(refuse(&mut rig, &mut relay, "\n").await.contains("file is empty"));
    assert!(refuse(&mut rig, &mut relay, DEFAULTS).await.contains("name no database"));
    assert!(!rig.folder.path().join("outbox.db").exists());
}

#[tokio::test]
async fn an_outbox_that_is_renamed_or_restarting_has_its_trial_too() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let mut relay = rig.configure(DEFAULTS).start().await;
    let wrong = format!("{FIRST}broker_password = 'wrong'");
    assert!(refuse(&mut rig, &mut relay, &wrong).await.contains("would stop working"));
    reload(&mut rig, &mut relay, FIRST).await;
    refuse(&mut rig, &mut relay, &wrong).await;
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
}

#[tokio::test]
async fn a_new_outbox_waits_for_its_table_and_one_that_cannot_connect_is_mended() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    let second = Rig::unmigrated(Flavor::Postgres).await;
    let mut relay = rig.configure(FIRST).start().await;
    let settings =
        |rest| format!("{FIRST}[[outboxes]]\nname = 'second'\ntable = '{}'\n{rest}", second.name);
    reload(&mut rig, &mut relay, &settings("broker_password = 'wrong'")).await;
    relay.await_log("outbox-relay migrate").await;
    assert_eq!(relay.get("/readyz").await.0, 503);

    reload(&mut rig, &mut relay, &settings("")).await;
    second.succeed(&["migrate"]).await;
    second.insert([Row::new(1)]).await;
    second.await_delivered(1).await;
    relay.await_status("/readyz", 200).await;
}

#[tokio::test]
async fn the_topology_changes_under_a_running_outbox() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let queue = rig.fill("{t}.new");
    rig.broker.own(&queue);
    let declared = |keys| {
        format!(
            "[[topology.queues]]\nname = '{queue}'\nbindings = [{{ exchange = '{{t}}', routing_key = 'ok' }}]\n{keys}"
        )
    };
    let mut relay = rig.configure(&declared("declare = false")).start().await;
    relay.await_metric("topology_missing", 1).await;
    rig.insert([Row::new(1)]).await;
    rig.await_count("last_error LIKE 'queue missing%'", 1).await;

    // A queue that is no longer declared holds up no row.
    reload(&mut rig, &mut relay, DEFAULTS).await;
    assert_eq!(relay.metric("topology_missing").await, Some(0.0));
    rig.await_delivered(1).await;

    reload(&mut rig, &mut relay, &declared("")).await;
    rig.insert([Row::new(2)]).await;
    rig.broker.await_depth(&queue, 1).await;

    // Nor is its deletion a gap.
    reload(&mut rig, &mut relay, DEFAULTS).await;
    rig.broker.delete_queue(&queue).await;
    reload(&mut rig, &mut relay, &declared("")).await;
    assert_eq!(relay.metric("topology_gaps_total").await, Some(0.0));
    assert_eq!(relay.stop().await.matches("leading").count(), 1);
}

#[tokio::test]
async fn users_and_their_tokens_change_at_once() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let file = rig.write("token", "old");
    let user = |access| {
        format!("[[http.users]]\nname = 'ann'\ntoken_file = {file:?}\naccess = '{access}'\n")
    };
    let mut relay = rig.configure(&user("read")).start().await;
    let own_token = relay.signed_in(&[]).await[0].to_owned();
    let pause = async |relay: &Relay, header: &str| {
        relay.request("POST /api/v1/outboxes/default/pause", &[header], "").await.0
    };
    assert_eq!(pause(&relay, "Authorization: Bearer old").await, 403);

    rig.write("token", "new");
    reload(&mut rig, &mut relay, &user("act")).await;
    assert_eq!(pause(&relay, "Authorization: Bearer old").await, 401);
    assert_eq!(pause(&relay, "Authorization: Bearer new").await, 200);
    assert_eq!(pause(&relay, &own_token).await, 200);

    reload(&mut rig, &mut relay, "http.token = 'fixed'").await;
    assert_eq!(pause(&relay, "Authorization: Bearer new").await, 401);
    assert_eq!(pause(&relay, &own_token).await, 401);
    assert_eq!(pause(&relay, "Authorization: Bearer fixed").await, 200);

    reload(&mut rig, &mut relay, DEFAULTS).await;
    let link = rig.succeed(&["dashboard"]).await;
    assert!(own_token.ends_with(link.trim().split_once("#token=").unwrap().1));
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_says_so_and_the_rest_applies() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let mut relay = rig.configure("").start().await;
    reload(&mut rig, &mut relay, "[log]\nformat = 'json'\nlevel = 'warn'").await;
    relay.await_log("log.format has changed, and keeps its old value until a restart").await;
    assert_eq!(relay.metric("restart_needed").await, Some(1.0));
    assert_eq!(relay.read("outboxes").await["restart_needed"], json!(["log.format"]));

    reload(&mut rig, &mut relay, DEFAULTS).await;
    assert_eq!(relay.metric("restart_needed").await, Some(0.0));
    // The first reload said so at a level that it had just turned off.
    assert_eq!(relay.stop().await.matches("reloaded the settings").count(), 1);
}

#[tokio::test]
async fn systemd_hears_when_a_reload_begins_and_ends() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let path = rig.folder.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(testkit::DEADLINE)).unwrap();
    let mut relay = rig.export("NOTIFY_SOCKET", path.display()).configure("").start().await;
    refuse(&mut rig, &mut relay, "wrong").await;
    for expected in ["READY=1", "RELOADING=1\nMONOTONIC_USEC=", "READY=1"] {
        let mut buffer = [0; 100];
        let length = socket.recv(&mut buffer).unwrap();
        let told = String::from_utf8_lossy(&buffer[..length]);
        assert!(told.starts_with(expected), "{told}");
    }
}

#[tokio::test]
async fn a_drain_outlives_the_signal() {
    let rig = Rig::new(Flavor::Sqlite).await;
    let proxy = testkit::proxy::Proxy::to(&rig.broker.url).await;
    proxy.set(testkit::proxy::Mode::Refuse);
    rig.insert([Row::new(1)]).await;
    let mut relay = rig.spawn(rig.command(&["run", "--drain", "--broker-url", &proxy.url])).await;
    relay.process.signal(Signal::SIGHUP);
    relay.await_log("a drain does not reload").await;
    proxy.set(testkit::proxy::Mode::Pass);
    assert!(relay.process.exit_status().await.success());
    assert_eq!(rig.count("ack = 1").await, 1);
}

#[tokio::test]
async fn check_needs_no_server_and_says_what_is_wrong() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let closed = testkit::server::free_port();
    rig.set("broker.url", format!("amqp://127.0.0.1:{closed}")).configure(FIRST);
    assert_eq!(rig.json(&["check"]).await, json!({ "outboxes": ["first"], "inboxes": [] }));
    assert!(!rig.folder.path().join("outbox.db").exists());

    rig.configure("retry.max_attempts = 0.4")
        .set("retry.max_attempts", "")
        .fail(&["check"], 2, "found 0.4")
        .await;
    rig.configure("[relay]\nleese = '1s'").fail(&["check"], 2, "leese").await;
    let schema = rig.json(&["check", "--schema"]).await;
    assert_eq!(schema["properties"]["relay"]["properties"]["lease"]["default"], "10s");
}
