//! The inbox on a full queue, against a consumer that only acks.

use std::time::{Duration, Instant};

use testkit::broker::message;
use testkit::{Flavor, Rig};

use crate::drain::{BODY_BYTES, Drained, bare_rig, peak_megabytes};

/// A quorum queue as the relay declares it for an inbox, with `count` messages in it.
async fn full_queue(flavor: Flavor, count: usize) -> (Rig, String) {
    let mut rig = bare_rig(flavor).await;
    rig.as_inbox("", "");
    rig.succeed(&["migrate"]).await;
    rig.succeed(&["topology", "apply"]).await;
    let queue = rig.fill("{t}.in");
    // Ids in no order, as real ones are, since that is what the unique index pays for.
    let numbered = |n| (format!("{n:<BODY_BYTES$}").into(), message(uuid::Uuid::new_v4()).1);
    rig.broker.publish(&queue, (0..count).map(numbered)).await;
    (rig, queue)
}

/// Messages per second, from the first.
pub async fn only_acking(count: usize) -> f64 {
    let (rig, queue) = full_queue(Flavor::Sqlite, count).await;
    let mut started = None;
    rig.broker.consume(&queue, count, |_| _ = started.get_or_insert_with(Instant::now)).await;
    count as f64 / started.unwrap().elapsed().as_secs_f64()
}

pub async fn storing(flavor: Flavor, count: usize) -> Drained {
    let (rig, queue) = full_queue(flavor, count).await;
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
    let megabytes = peak_megabytes(&relay);
    relay.stop().await;
    assert_eq!((rig.count("id > 0").await, rig.broker.depth(&queue).await), (count, 0));
    Drained { rate: count as f64 / took.as_secs_f64(), megabytes }
}
