//! Where the database allows few connections, delivery gets its share of them.

use testkit::{Flavor, Rig, Row, await_that, on_servers};

on_servers!(
    five_connections_serve_a_leader_a_standby_and_a_command,
    delivery_makes_do_with_what_others_have_left,
    too_few_connections_are_named_with_the_need,
    the_need_is_that_of_all_outboxes_on_the_server,
    an_idle_outbox_keeps_two_connections,
);

async fn limited_to(flavor: Flavor, connections: usize) -> Rig {
    let mut rig = Rig::new(flavor).await;
    rig.use_own_user().await.set("relay.sweep_interval", "10ms").set("retention.delivered", "1h");
    let limit = flavor.pick("CONNECTION LIMIT", "WITH MAX_USER_CONNECTIONS", "");
    rig.sql(&format!("GRANT DELETE ON {{t}} TO {{t}}; ALTER USER {{t}} {limit} {connections}"))
        .await;
    rig
}

/// Enough of them share a key that they need waking too.
async fn deliver_while_the_dashboard_is_open(rig: &Rig, relay: &testkit::Relay) {
    rig.insert((0..3000).map(|n| if n % 10 == 0 { Row::new(n).key("busy") } else { Row::new(n) }))
        .await;
    await_that("the rows to be delivered", async || {
        let requests = ["", "/failures", "/rows"]
            .map(async |path| relay.get(&format!("/api/v1/outboxes/default{path}")).await);
        futures_util::future::join_all(requests).await;
        rig.count("ack = 1").await == 3000
    })
    .await;
    assert_eq!(rig.bodies().await.len(), 3000);
    relay.await_metric("backlog_rows:unsent", 0).await;
}

async fn five_connections_serve_a_leader_a_standby_and_a_command(flavor: Flavor) {
    let rig = limited_to(flavor, 5).await;
    let leader = rig.start().await;
    leader.await_metric("leader", 1).await;
    let standby = rig.start().await;
    deliver_while_the_dashboard_is_open(&rig, &leader).await;
    standby.await_status("/readyz", 200).await;
    assert_eq!(rig.status().await["unsent"], 0);
}

async fn delivery_makes_do_with_what_others_have_left(flavor: Flavor) {
    let rig = limited_to(flavor, 12).await;
    let mut url = url::Url::parse(&rig.database_url).unwrap();
    url.set_username(&rig.name).and(url.set_password(Some("relay"))).unwrap();
    let mut others = Vec::new();
    for _ in 0..10 {
        others.push(testkit::database::Connection::open(url.as_str()).await);
    }
    let relay = rig.start().await;
    deliver_while_the_dashboard_is_open(&rig, &relay).await;
    relay.await_status("/readyz", 200).await;
    assert_eq!(rig.column("SELECT epoch FROM {t}_lease").await, ["1"]);
}

async fn too_few_connections_are_named_with_the_need(flavor: Flavor) {
    let mut rig = limited_to(flavor, 1).await;
    assert!(rig.finding("connections").await.contains("needs 3 connections"));
    let relay = rig.set("relay.stall_timeout", "1s").start().await;
    relay.await_log("needs 3 connections").await;
    relay.await_metric("stalled", 1).await;
    assert!(relay.get("/readyz").await.1.contains("allow 3 connections"));
}

async fn the_need_is_that_of_all_outboxes_on_the_server(flavor: Flavor) {
    let mut rig = limited_to(flavor, 1).await;
    let entry = |name, table| format!("[[outboxes]]\nname = '{name}'\ntable = '{table}'\n");
    let relay = rig.configure(&(entry("a", "{t}") + &entry("b", "{t}_other"))).start().await;
    relay.await_log("allow 6 connections for this process, which is 3 for each of its 2").await;
}

async fn an_idle_outbox_keeps_two_connections(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.generate(3000, "exchange, routing_key, ordering_key", "'{t}', 'ok', n % 5").await;
    let _relay = rig.use_own_user().await.set("relay.sweep_interval", "").start().await;
    rig.await_delivered(3000).await;
    let own = flavor.pick(
        "pg_stat_activity WHERE usename",
        "information_schema.processlist WHERE user",
        "",
    );
    let count = format!("SELECT COUNT(*) FROM {own} = '{{t}}'");
    await_that("the others to close", async || rig.column(&count).await == ["2"]).await;
}

/// The usual soft limit is 1,024.
#[tokio::test]
async fn the_most_outboxes_get_the_files_that_they_need_or_say_how_many() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    let entry = |n| format!("[[outboxes]]\nname = 'o{n}'\nurl = 'sqlite://{n}.db'\n");
    rig.set("database.url", "").set("relay.poll_interval", "1s");
    rig.configure(&String::from_iter((0..256).map(entry)));
    let within = |limit: &str| {
        let relay = rig.command(&["run", "--migrate"]);
        let mut command = std::process::Command::new("prlimit");
        command.arg(format!("--nofile={limit}")).arg(relay.get_program()).args(relay.get_args());
        command.envs(relay.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(&rig.folder);
        command
    };
    let refusal = testkit::rig::output(within("1024:1024")).await;
    let error = String::from_utf8_lossy(&refusal.stderr);
    assert!(error.contains("need 3136 open files") && !refusal.status.success(), "{error}");

    let relay = rig.spawn(within("1024:")).await;
    relay.await_metric("leader", 256).await;
    rig.succeed(&["send", "--outbox", "o255", "--queue", "{t}", "last"]).await;
    relay.await_metric("publishes_total:delivered", 1).await;
    assert!(!relay.stop().await.contains("Too many open files"));
}

/// As after a switchover that leaves the old primary up: only a new connection can write.
#[tokio::test]
async fn a_relay_leaves_a_connection_that_stays_read_only_on_postgres() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    rig.use_own_user().await.sql("ALTER USER {t} SET default_transaction_read_only = on").await;
    let relay = rig.start().await;
    relay.await_log("needs the writable primary").await;
    rig.sql("ALTER USER {t} RESET default_transaction_read_only").await;
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
}
