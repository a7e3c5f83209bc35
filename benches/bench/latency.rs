//! From the return of a commit to the consumer, at 200 messages a second.

use std::time::{Duration, Instant};

use testkit::Rig;
use testkit::broker::body;

use crate::baselines::{bare, publish_one};
use crate::drain::BODY_BYTES;
use crate::report::percentile;

const WARM_UP: usize = 200;
const MESSAGES: usize = WARM_UP + 1000;
const MEAN_GAP: Duration = Duration::from_millis(5);

/// In milliseconds.
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
}

pub async fn through_relay(rig: &Rig) -> Latency {
    relayed(rig, false).await
}

pub async fn of_keyed_rows(rig: &Rig) -> Latency {
    relayed(rig, true).await
}

async fn relayed(rig: &Rig, has_keys: bool) -> Latency {
    let relay = rig.start().await;
    // By then its start-up work is done.
    relay.await_metric("backlog_rows:unsent", 0).await;
    let latency = measure(rig, has_keys, async |_| {}).await;
    relay.stop().await;
    latency
}

/// The application commits the same row, and then publishes by itself.
pub async fn direct(rig: &Rig) -> Latency {
    let channel = rig.broker.channel().await;
    channel.confirm_select(Default::default()).await.unwrap();
    measure(rig, false, async |n| drop(publish_one(&channel, rig, n, bare).await)).await
}

async fn measure(rig: &Rig, has_keys: bool, after_commit: impl AsyncFn(usize)) -> Latency {
    let mut connection = rig.connect().await;
    let mut commits = Vec::new();
    let writing = async {
        let mut random = fastrand::Rng::with_seed(1);
        let mut next = Instant::now();
        for n in 0..MESSAGES {
            // Uneven gaps, so that the writer does not fall into step with the polling.
            next += MEAN_GAP.mul_f64(2.0 * random.f64());
            tokio::time::sleep_until(next.into()).await;
            let key = if has_keys { format!("'{n}'") } else { "NULL".into() };
            connection.run(&rig.fill(&format!("INSERT INTO {{t}} (exchange, routing_key, ordering_key, content) VALUES ('{{t}}', 'ok', {key}, '{n:<BODY_BYTES$}')"))).await;
            commits.push(Instant::now());
            after_commit(n).await;
        }
    };
    let mut arrivals = vec![None; MESSAGES];
    let note = |message| {
        arrivals[body(&message).trim_end().parse::<usize>().unwrap()] = Some(Instant::now())
    };
    tokio::join!(writing, rig.broker.consume(&rig.name, MESSAGES, note));
    let took = |(commit, arrival): (Instant, Option<Instant>)| {
        (arrival.expect("every message arrives") - commit).as_secs_f64() * 1e3
    };
    let milliseconds: Vec<f64> =
        commits.into_iter().zip(arrivals).skip(WARM_UP).map(took).collect();
    Latency { p50: percentile(&milliseconds, 50), p99: percentile(&milliseconds, 99) }
}
