//! The inbox on a full queue, against a consumer that only acks.

use std::time::{Duration, Instant};

use testkit::broker::message;
use testkit::worker::Worker;
use testkit::{Flavor, Rig};

use crate::drain::{BODY_BYTES, Drained, bare_rig, tidy};
use crate::operator::time_ratio;

/// A quorum queue as the relay declares it for an inbox, with `count` messages in it.
async fn full_queue(flavor: Flavor, count: usize, bytes: usize) -> (Rig, String) {
    let mut rig = bare_rig(flavor).await;
    rig.as_inbox("", "");
    rig.succeed(&["migrate"]).await;
    rig.succeed(&["topology", "apply"]).await;
    let queue = rig.fill("{t}.in");
    // Ids in no order, as real ones are, since that is what the unique index pays for.
    let numbered = |n| {
        (
            [format!("{n:<16}"), " ".repeat(bytes - 16)].concat().into(),
            message(uuid::Uuid::new_v4()).1,
        )
    };
    rig.broker.publish(&queue, (0..count).map(numbered)).await;
    (rig, queue)
}

/// Messages per second, from the first.
pub async fn only_acking(count: usize) -> f64 {
    let (rig, queue) = full_queue(Flavor::Sqlite, count, BODY_BYTES).await;
    let mut started = None;
    rig.broker.consume(&queue, count, |_| _ = started.get_or_insert_with(Instant::now)).await;
    count as f64 / started.unwrap().elapsed().as_secs_f64()
}

pub async fn storing(flavor: Flavor, count: usize, bytes: usize) -> Drained {
    let (rig, queue) = full_queue(flavor, count, bytes).await;
    let relay = rig.start().await;
    let reach = async |name, value: usize, pause| {
        while relay.metric(name).await < Some(value as f64) {
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        Instant::now()
    };
    let timing = async {
        let started = reach("inbox_subscribed", 1, 2).await;
        reach("inbox_messages_total:stored", count, 20).await - started
    };
    let took = tokio::time::timeout(testkit::DEADLINE, timing).await.expect("the queue empties");
    let drained = Drained::by(&relay, count, count as f64 / took.as_secs_f64());
    relay.stop().await;
    assert_eq!((rig.count("id > 0").await, rig.broker.depth(&queue).await), (count, 0));
    drained
}

/// The time of a worker's take behind 100,000 held rows of so many keys, as a ratio to that behind none.
/// First as soon as they are parked, and then once the server has tidied up.
pub async fn taking_behind_held_rows(flavor: Flavor, keys: usize) -> [f64; 2] {
    let rigs =
        [full_queue(flavor, 0, BODY_BYTES).await.0, full_queue(flavor, 0, BODY_BYTES).await.0];
    let columns = "queue, content, ordering_key";
    rigs[0]
        .generate(100_000 + keys, columns, &format!("'q', n, concat('held ', n % {keys})"))
        .await;
    rigs[0].sql(&format!("UPDATE {{t}} SET dead_at = CURRENT_TIMESTAMP WHERE id <= {keys}")).await;
    let mut workers = [Worker::new(&rigs[0]).await, Worker::new(&rigs[1]).await];
    assert_eq!(workers[0].run_dry("").await, []);
    for rig in &rigs {
        rig.generate(1000, columns, "'q', n, n % 100").await;
    }
    let workers = workers.map(tokio::sync::Mutex::new);
    let take = async |worker: &tokio::sync::Mutex<Worker>| {
        let Worker { connection, take, .. } = &mut *worker.lock().await;
        assert_eq!(connection.run(&format!("BEGIN; {take}; ROLLBACK")).await.len(), 1);
    };
    let at_once = time_ratio(&workers, take).await;
    // InnoDB drops old index entries in the background. Its history length is no guide, as MySQL trims that lazily.
    let is_purged = async |rig: &Rig| {
        let status = rig.sql("SHOW ENGINE INNODB STATUS").await.remove(0).remove(2);
        status.is_some_and(|text| text.contains("state: running but idle"))
    };
    for rig in &rigs {
        if flavor != Flavor::Postgres {
            testkit::await_that("the purge", async || is_purged(rig).await).await;
        }
        tidy(rig).await;
    }
    [at_once, time_ratio(&workers, take).await]
}
