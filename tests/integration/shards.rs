//! Many outboxes in each process, shared among instances, each with troubles of its own.

use itertools::Itertools;
use testkit::broker::{body, message_id};
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Relay, Rig, Row, await_that, await_value};

const ROWS_PER_ROUND: usize = 100;

fn entry(name: &str, rig: &Rig, url: &str) -> String {
    format!("[[outboxes]]\nname = '{name}'\nurl = '{url}'\ntable = '{}'\n", rig.name)
}

async fn host(entries: &str) -> Rig {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.set("database.url", "").set("database.table", "").configure(entries);
    rig
}

async fn await_loads(instances: &[Relay], expected: &[usize]) {
    let loads = async || {
        let mut loads = Vec::new();
        for instance in instances {
            loads.push(instance.metric("leader").await.unwrap() as usize);
        }
        loads.into_iter().sorted().collect_vec()
    };
    await_value("the outboxes to be shared", expected.to_vec(), loads).await;
}

async fn write(shards: &[Rig], round: usize) {
    for shard in shards {
        let numbers = round * ROWS_PER_ROUND..(round + 1) * ROWS_PER_ROUND;
        shard.insert(numbers.map(|n| Row::new(n).key(n % 10))).await;
    }
}

#[tokio::test]
async fn sixteen_outboxes_outlive_an_instance_and_a_database() {
    let mut shards = Vec::new();
    for n in 0..16 {
        shards.push(
            Rig::unmigrated([Flavor::Postgres, Flavor::Mariadb, Flavor::Sqlite][n % 3]).await,
        );
    }
    let proxy = Proxy::to(&shards[0].database_url).await;
    let url = |n: usize| if n == 0 { &proxy.url } else { &shards[n].database_url };
    let mut rig =
        host(&(0..16).map(|n| entry(&format!("s{n}"), &shards[n], url(n))).join("")).await;
    rig.set("relay.lease", "4s").succeed(&["migrate"]).await;

    write(&shards, 0).await;
    let mut instances = vec![rig.start().await, rig.start().await, rig.start().await];
    write(&shards, 1).await;
    await_loads(&instances, &[5, 5, 6]).await;

    proxy.set(Mode::BlackHole);
    let mut killed = instances.remove(0);
    let mut orphans = Vec::new();
    for n in 0..16 {
        orphans.push(n == 0 || killed.metric(&format!("leader:s{n}")).await == Some(1.0));
    }
    write(&shards, 2).await;
    killed.process.kill();
    write(&shards, 3).await;
    for shard in &shards[1..] {
        shard.await_delivered(4 * ROWS_PER_ROUND).await;
    }
    for instance in &instances {
        instance.await_metric("database_up:s0", 0).await;
        instance.await_metric("database_up", 15).await;
        assert_eq!(
            instance.get("/readyz").await,
            (503, "outbox s0: the database is not usable\n".to_owned())
        );
    }
    proxy.set(Mode::Pass);
    shards[0].await_delivered(4 * ROWS_PER_ROUND).await;
    await_loads(&instances, &[8, 8]).await;

    let mut all_ids = Vec::new();
    for (shard, may_repeat) in shards.iter().zip(orphans) {
        let messages = shard.broker.take_all(&shard.name).await;
        assert!(
            may_repeat || messages.len() == 4 * ROWS_PER_ROUND,
            "an undisturbed outbox repeated a message"
        );
        let firsts = messages.iter().unique_by(|message| message_id(message)).collect_vec();
        let by_key = firsts
            .iter()
            .map(|message| body(message).parse::<usize>().unwrap())
            .into_group_map_by(|n| n % 10);
        assert!(
            (0..10)
                .all(|key| by_key[&key].iter().copied().eq((key..4 * ROWS_PER_ROUND).step_by(10)))
        );
        all_ids.extend(firsts.into_iter().map(message_id));
    }
    assert!(all_ids.iter().all_unique());
}

#[tokio::test]
async fn commands_and_the_api_choose_an_outbox_and_a_broken_one_stops_no_other() {
    let eu = Rig::new(Flavor::Postgres).await;
    let us = Rig::new(Flavor::Sqlite).await;
    let unmigrated = Rig::unmigrated(Flavor::Postgres).await;
    let broker = Proxy::to(&us.broker.url).await;
    broker.set(Mode::Refuse);
    let entries = [
        entry("eu", &eu, &eu.database_url),
        entry("us", &us, &us.database_url) + &format!("broker_url = '{}'\n", broker.url),
        entry("new", &unmigrated, &unmigrated.database_url),
    ];
    let rig = host(&entries.concat()).await;
    rig.fail(&["list"], 2, "--outbox: eu, us, new").await;
    rig.fail(&["list", "--outbox", "asia"], 2, "no outbox \"asia\"").await;
    for (name, shard) in [("eu", &eu), ("us", &us)] {
        rig.succeed(&["send", "--outbox", name, "--queue", &shard.name, name]).await;
    }
    let relay = rig.start().await;
    eu.await_delivered(1).await;
    relay.await_metric("backlog_rows:us", 1).await;
    assert!(relay.get("/api/v1/outboxes/us/rows/1").await.1.contains(r#""content":"us""#));
    let status = rig.fail(&["status"], 1, "new: ").await;
    let first_words = status.lines().filter_map(|line| line.split(' ').next());
    // The cause for `us` follows the table once its leader has reported it.
    assert!(first_words.filter(|word| *word != "us:").eq(["outbox", "eu", "us"]), "{status}");

    rig.succeed(&["pause", "--outbox", "eu"]).await;
    rig.succeed(&["migrate", "--outbox", "new"]).await;
    broker.set(Mode::Pass);
    us.await_delivered(1).await;
    await_that("all to be ready", async || relay.get("/readyz").await.0 == 200).await;
    assert_eq!(
        (eu.status().await["paused"].as_bool(), us.status().await["paused"].as_bool()),
        (Some(true), Some(false))
    );
}
