//! What very many failing rows cost the healthy ones, at default settings.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::options::BasicConsumeOptions;
use testkit::{Flavor, Rig, Row, await_that};
use tokio::time::{sleep, sleep_until, timeout};

use crate::drain::{BODY_BYTES, Backlog, Keying, body_expression, tidy};

const HEALTHY_ROWS: usize = 40;
const PATIENCE: Duration = Duration::from_secs(300);
const ROWS_BEHIND_A_FULL_QUEUE: usize = 20_000;

pub struct FullQueue {
    /// In a healthy queue that is bound beside it.
    pub messages: f64,
    pub further_messages: f64,
    pub recovery: f64,
}

/// With rows for the exchange `{t}.users`, and routing keys such as `user.123`.
async fn with_user_rows(flavor: Flavor, rows: usize, routing_keys: usize) -> Rig {
    let rig = Backlog::new(flavor).await.rig;
    rig.broker.declare_exchange(&rig.fill("{t}.users"), false).await;
    let values = format!(
        "'{{t}}.users', concat('user.', n % {routing_keys}), {}",
        body_expression(BODY_BYTES)
    );
    rig.generate(rows, "exchange, routing_key, content", &values).await;
    tidy(&rig).await;
    rig
}

async fn bind_full_queue(rig: &Rig) -> String {
    let queue = rig.fill("{t}.full");
    rig.broker
        .declare_queue(&queue, &[("x-max-length", "0"), ("x-overflow", "reject-publish")])
        .await;
    rig.broker.bind(&queue, &rig.fill("{t}.users"), "#").await;
    queue
}

pub async fn slowest_beside_nacked_rows(flavor: Flavor) -> f64 {
    let rig = with_user_rows(flavor, 300_000, 5000).await;
    bind_full_queue(&rig).await;
    slowest_healthy_row(&rig).await
}

pub async fn slowest_beside_unroutable_rows(flavor: Flavor) -> f64 {
    slowest_healthy_row(&with_user_rows(flavor, 100_000, 5000).await).await
}

/// The first healthy row waits for the first turn of the others, and does not count.
async fn slowest_healthy_row(rig: &Rig) -> f64 {
    let channel = rig.broker.channel().await;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consuming =
        channel.basic_consume(rig.name.as_str().into(), "".into(), options, Default::default());
    let mut arrivals = consuming.await.unwrap();
    let relay = rig.start().await;
    let mut waits = Vec::new();
    for n in 0..=HEALTHY_ROWS {
        rig.insert([Row::new(n)]).await;
        let committed = Instant::now();
        timeout(PATIENCE, arrivals.next()).await.expect("the row arrives").unwrap().unwrap();
        waits.push(committed.elapsed().as_secs_f64());
        sleep(Duration::from_millis(400)).await;
    }
    relay.stop().await;
    waits[1..].iter().copied().fold(0.0, f64::max)
}

pub async fn behind_a_full_queue(flavor: Flavor) -> FullQueue {
    let rows = ROWS_BEHIND_A_FULL_QUEUE;
    let plain = Backlog::new(flavor).await.drain(rows, Keying::None).await;
    let rig = with_user_rows(flavor, rows, rows).await;
    let full = bind_full_queue(&rig).await;
    rig.broker.bind(&rig.name, &rig.fill("{t}.users"), "#").await;
    let relay = rig.start().await;
    let started = Instant::now();
    let depth_after = async |seconds| {
        sleep_until((started + Duration::from_secs(seconds)).into()).await;
        rig.broker.depth(&rig.name).await as f64
    };
    let messages = depth_after(90).await;
    let further_messages = depth_after(120).await - messages;

    // The clock starts once the probes have found that there is room, which can take 15 s.
    rig.broker.delete_queue(&full).await;
    let delivered = async || relay.metric("publishes_total:delivered").await.unwrap();
    await_that("the first rows", async || delivered().await > 100.0).await;
    let before = delivered().await;
    let recovering = Instant::now();
    relay.await_metric("publishes_total:delivered", rows).await;
    let rate = (rows as f64 - before) / recovering.elapsed().as_secs_f64();
    relay.stop().await;
    FullQueue { messages, further_messages, recovery: rate / plain.rate }
}
