//! How long a new row waits while a backlog for another destination drains.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::options::BasicConsumeOptions;
use testkit::broker::QUORUM;
use testkit::{Flavor, Relay, Row};

use crate::drain::{Backlog, Keying};
use crate::report::percentile;

pub struct Passing {
    /// The median, in seconds.
    pub wait: f64,
    pub backlog_rate: f64,
}

/// From the backlog's first confirm, rows are inserted one after the other, each a second after the last arrived.
pub async fn behind_a_backlog(flavor: Flavor, rows: usize, is_urgent: bool) -> Passing {
    let mut backlog = Backlog::new(flavor).await;
    if is_urgent {
        backlog.rig.configure("[[routes]]\nexchange = ''\nurgent = true");
    }
    let rig = &backlog.rig;
    let queue = backlog.rig.fill("{t}.other");
    rig.broker.declare_queue(&queue, QUORUM).await;
    let channel = rig.broker.channel().await;
    let mut waits = Vec::new();
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consuming =
        channel.basic_consume(queue.as_str().into(), "".into(), options, Default::default());
    let mut arrivals = consuming.await.unwrap();
    let beside = async |relay: &Relay| {
        relay.await_metric_above("publishes_total:delivered", 0.0).await;
        // None begins so late that the backlog's end could let it by.
        while relay.metric("publishes_total:delivered").await < Some(rows as f64 * 0.8) {
            rig.insert([Row::new("").exchange("").to(&queue)]).await;
            let committed = Instant::now();
            let arrival = tokio::time::timeout(Duration::from_secs(900), arrivals.next()).await;
            arrival.expect("the row arrives").unwrap().unwrap();
            waits.push(committed.elapsed().as_secs_f64());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let backlog_rate = backlog.drain_beside(rows, Keying::None, beside).await.rate;
    Passing { wait: percentile(&waits, 50), backlog_rate }
}
