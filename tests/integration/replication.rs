//! Primaries, replicas and failovers, on real replicating servers.

use std::process::Command;

use testkit::broker::message;
use testkit::proxy::{Mode, Proxy};
use testkit::replica::{monitoring_right, require_standby, start_pair};
use testkit::server::{Server, free_port, library, turn};
use testkit::{Flavor, Relay, Rig, Row, await_that, on_databases, on_servers};

use crate::inbox::expect_numbers;

on_databases!(a_replica_that_takes_writes_is_never_used: private_mysql = Mysql, private_mariadb = Mariadb);
on_servers!(every_address_of_a_name_is_tried);

fn listing(url: &str, servers: [&Server; 2]) -> String {
    let (login, _) = url.split_once('@').unwrap();
    format!("{login}@{},{}/outbox", servers[0].address(), servers[1].address())
}

async fn migrated(flavor: Flavor, primary: &Server) -> Rig {
    let rig = Rig::on(flavor, Some(primary.url()), None, &[]).await;
    rig.succeed(&["migrate"]).await;
    rig
}

async fn inbox_on(primary: &Server, standby: &Server) -> (Rig, String) {
    let mut rig = Rig::on(Flavor::Postgres, Some(primary.url()), None, &[]).await;
    rig.as_inbox("", "").set("database.url", listing(&primary.url(), [primary, standby]));
    rig.succeed(&["migrate"]).await;
    rig.succeed(&["topology", "apply"]).await;
    let queue = rig.fill("{t}.in");
    (rig, queue)
}

async fn a_replica_that_takes_writes_is_never_used(flavor: Flavor) {
    let _turn = turn().await;
    let (mut primary, mut replica) = start_pair(flavor, &[]).await;
    let mut rig = migrated(flavor, &primary).await;
    rig.use_own_user().await;
    replica.catch_up(&primary).await;
    let own_login = rig.fill("{t}:relay");
    let both = listing(&primary.url(), [&replica.server, &primary]);
    let mut sent = 0;
    // With the right to ask, and without.
    for login in ["outbox:outbox", &own_login] {
        let alone = replica.server.url().replace("outbox:outbox", login);
        rig.set("database.url", &alone).fail(&["pause"], 1, "it is a replica").await;
        rig.set("database.url", format!("{alone}?allow_replica=true")).succeed(&["status"]).await;

        let relay = rig.set("database.url", both.replace("outbox:outbox", login)).start().await;
        relay.await_metric("leader", 1).await;
        primary.kill().await;
        relay.await_log("it is a replica").await;
        primary.start().await;
        sent += 1;
        rig.insert([Row::new(sent)]).await;
        rig.await_delivered(sent).await;
        relay.stop().await;
        replica.catch_up(&primary).await;
        assert_eq!(replica.own_writes().await, 0);
    }

    // Without the right, a promoted replica looks like one whose replication has stopped.
    let relay = rig.start().await;
    relay.await_metric("leader", 1).await;
    primary.kill().await;
    replica.promote(&mut primary).await;
    relay.await_log("grant this user REPLICATION CLIENT").await;
    assert_eq!(relay.metric("database_up").await, Some(0.0));
    rig.database_url = primary.url();
    rig.sql(&format!("GRANT {} ON *.* TO {{t}}", monitoring_right(flavor))).await;
    rig.insert([Row::new(3)]).await;
    rig.await_delivered(3).await;

    replica.server.start().await;
    relay.await_log("several hosts take writes").await;
    relay.await_status("/readyz", 503).await;
    assert!(rig.finding("database").await.contains("nothing shows which is current"));
    replica.server.ask("SET GLOBAL read_only = 1").await;
    relay.await_status("/readyz", 200).await;
}

#[tokio::test]
async fn an_old_postgres_primary_is_left_though_it_never_went_down() {
    let _turn = turn().await;
    let (mut primary, mut other) = start_pair(Flavor::Postgres, &[]).await;
    let mut rig = migrated(Flavor::Postgres, &primary).await;
    let relay =
        rig.set("database.url", listing(&primary.url(), [&primary, &other.server])).start().await;
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
    other.catch_up(&primary).await;

    other.promote(&mut primary).await;
    rig.database_url = primary.url();
    rig.insert([Row::new(2)]).await;
    rig.await_delivered(2).await;
    relay.await_metric("stale_primaries", 1).await;
    assert!(rig.finding("stale_primary").await.contains(&other.server.address()));

    primary.kill().await;
    relay.await_log("it is an old primary on timeline 1").await;
    relay.await_status("/readyz", 503).await;
    primary.start().await;
    rig.insert([Row::new(3)]).await;
    rig.await_delivered(3).await;
    assert_eq!(rig.numbers().await, [1, 2, 3]);
}

#[tokio::test]
async fn a_table_that_logical_replication_fills_is_a_replica_on_postgres() {
    let _turn = turn().await;
    let (publisher, subscriber) = tokio::join!(
        Server::database(Flavor::Postgres, &["--wal_level=logical"]),
        Server::database(Flavor::Postgres, &[])
    );
    let mut rig = migrated(Flavor::Postgres, &publisher).await;
    rig.set("database.url", subscriber.url()).succeed(&["migrate"]).await;
    rig.sql("CREATE PUBLICATION p FOR TABLE {t}").await;
    subscriber
        .ask(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p", publisher.url()))
        .await;
    rig.fail(&["pause"], 1, "it is a replica").await;
    rig.insert([Row::new(1)]).await;
    rig.set("database.url", listing(&publisher.url(), [&subscriber, &publisher])).drain().await;
    rig.await_delivered(1).await;
}

#[tokio::test]
async fn an_inbox_acks_nothing_that_a_synchronous_standby_lacks_on_postgres() {
    let _turn = turn().await;
    let (mut primary, mut standby) =
        start_pair(Flavor::Postgres, &["--synchronous_commit=local"]).await;
    require_standby(&primary, true).await;
    let (mut rig, queue) = inbox_on(&primary, &standby.server).await;
    let relay = rig.start().await;
    rig.broker.publish(&queue, [message(0)]).await;
    expect_numbers(&rig, 1).await;
    standby.catch_up(&primary).await;

    standby.server.kill().await;
    rig.broker.publish(&queue, (1..20).map(message)).await;
    let awaits_standby = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    await_that("a commit to wait", async || primary.ask(awaits_standby).await.is_some()).await;
    // The restart shows the unacked rows, which the standby still lacks. Their repeats must wait too.
    primary.kill().await;
    primary.start().await;
    await_that("a commit to wait again", async || primary.ask(awaits_standby).await.is_some())
        .await;
    assert_eq!(relay.metric("inbox_messages_total").await, Some(1.0));

    primary.kill().await;
    standby.server.start().await;
    standby.promote(&mut primary).await;
    rig.database_url = primary.url();
    expect_numbers(&rig, 20).await;
    assert_eq!(relay.metric("inbox_lost_total").await, Some(0.0));
}

#[tokio::test]
async fn an_inbox_reports_what_a_failover_to_a_lagging_standby_has_lost_on_postgres() {
    let _turn = turn().await;
    let (mut primary, mut standby) = start_pair(Flavor::Postgres, &[]).await;
    let (mut rig, queue) = inbox_on(&primary, &standby.server).await;
    let instances = [rig.start().await, rig.start().await];
    rig.broker.publish(&queue, (0..10).map(message)).await;
    expect_numbers(&rig, 10).await;
    standby.catch_up(&primary).await;
    standby.server.kill().await;
    rig.broker.publish(&queue, (10..1010).map(message)).await;
    await_sum(&instances, "inbox_messages_total:stored", 1010).await;
    let instant = r#"to_char(inserted_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#;
    let lost = rig.column(&format!("SELECT {instant} FROM {{t}} ORDER BY id OFFSET 10")).await;

    primary.kill().await;
    standby.server.start().await;
    standby.promote(&mut primary).await;
    rig.database_url = primary.url();
    // Either instance may store these, with the very ids of the lost rows.
    rig.broker.publish(&queue, (2000..4000).map(message)).await;
    await_sum(&instances, "inbox_lost_total", 1000).await;
    await_that("doctor to tell", async || {
        rig.finding("lost_messages").await.contains("1000 message(s)")
    })
    .await;
    let report = rig.json(&["status"]).await["inboxes"][0]["lost"].take();
    let [from, until] = ["from", "until"].map(|end| report[end].as_str().unwrap());
    assert!(from <= lost[0].as_str() && lost[999].as_str() <= until, "{report} for {lost:?}");
}

async fn await_sum(instances: &[Relay; 2], name: &str, expected: usize) {
    let sum = async || {
        instances[0].metric(name).await.unwrap() + instances[1].metric(name).await.unwrap()
    };
    testkit::await_value(name, expected as f64, sum).await;
}

#[tokio::test]
async fn any_node_of_a_private_mariadb_galera_cluster_will_do() {
    let _turn = turn().await;
    let provider = library("galera", "libgalera_smm.so").await;
    let mut nodes = [Server::new("mariadb"), Server::new("mariadb")];
    let addresses = nodes.each_ref().map(|node| format!("127.0.0.1:{}", node.port + 1));
    let ids = [1, 2].map(|n| format!("{n}c112a5e-0513-11f2-9a1b-03d6be5e097f"));
    let [first, second] = &ids;
    for (n, node) in nodes.iter_mut().enumerate() {
        // Galera must be off while the data folder is made.
        node.start().await;
        node.kill().await;
        // As if the cluster had lost power, so that neither node needs a copy of the other.
        node.write("data/grastate.dat", &format!("version: 2.1\nuuid: {first}\nseqno: 5\n"));
        let view = format!(
            "my_uuid: {}\n#vwbeg\nview_id: 3 {first} 2\nbootstrap: 0\nmember: {first} 0\nmember: {second} 0\n#vwend\n",
            ids[n]
        );
        node.write("data/gvwstate.dat", &view);
        let address = &addresses[n];
        let options = format!(
            "--init-file=/dev/null --wsrep-on=ON --binlog-format=ROW --innodb-autoinc-lock-mode=2 --wsrep-sst-method=skip \
             --wsrep-provider={provider} --wsrep-node-address={address} --wsrep-cluster-address=gcomm://{} \
             --wsrep-provider-options=gmcast.listen_addr=tcp://{address};gcache.size=8M;pc.weight={}",
            addresses.join(","),
            1 + n
        );
        node.options = options.split(' ').map(String::from).collect();
    }
    nodes.iter_mut().for_each(Server::launch);
    for node in &mut nodes {
        node.await_ready().await;
        let is_ready = "SELECT 'yes' FROM information_schema.GLOBAL_STATUS WHERE variable_name = 'wsrep_ready' AND variable_value = 'ON'";
        await_that("the node to join", async || node.ask(is_ready).await.is_some()).await;
    }
    let mut rig = migrated(Flavor::Mariadb, &nodes[1]).await;
    // Without the grant to ask which node is a replica.
    rig.use_own_user().await;
    let url = nodes[0].url().replace("outbox:outbox", &rig.fill("{t}:relay"));
    let relay = rig.set("database.url", listing(&url, [&nodes[0], &nodes[1]])).start().await;
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;
    assert!(relay.process.log().contains(&format!("is at {}", nodes[0].address())));
    // The second has the greater weight, and so keeps the quorum.
    nodes[0].kill().await;
    relay.await_log(&format!("is at {}", nodes[1].address())).await;
    rig.insert([Row::new(2)]).await;
    rig.await_delivered(2).await;
}

/// Gives the name `database.test` these addresses, for this command alone.
pub async fn with_addresses(rig: &Rig, mut command: Command, addresses: &[&str]) -> Command {
    let hosts = addresses.iter().map(|address| format!("{address} database.test\n"));
    command.env("NSS_WRAPPER_HOSTS", rig.write("hosts", String::from_iter(hosts)));
    command.env("LD_PRELOAD", library("nss-wrapper", "libnss_wrapper.so").await);
    command
}

async fn every_address_of_a_name_is_tried(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let port = free_port();
    let silent = Proxy::at(&format!("127.0.0.2:{port}"), &rig.database_url).await;
    silent.set(Mode::BlackHole);
    let sound = Proxy::at(&format!("127.0.0.4:{port}"), &rig.database_url).await;
    rig.insert([Row::new(1)]).await;
    let drain = rig
        .set("database.url", sound.url.replace("127.0.0.4", "database.test"))
        .command(&["run", "--drain"]);
    testkit::rig::succeed(
        with_addresses(&rig, drain, &["127.0.0.2", "127.0.0.3", "127.0.0.4"]).await,
    )
    .await;
    assert_eq!(rig.numbers().await, [1]);
}
