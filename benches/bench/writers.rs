//! What the table, and the relay, cost an application's commits.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use testkit::{Flavor, Rig};

use crate::drain::{BODY_BYTES, Backlog, bare_rig};

const WRITERS: usize = 32;
const SLICE: Duration = Duration::from_millis(500);
const SLICES: usize = 4;

/// Commit rates as ratios to the nine-column table with its two indexes.
pub async fn against_the_old_table(flavor: Flavor) -> [(&'static str, f64); 3] {
    let (old, adopted) = (bare_rig(flavor).await, bare_rig(flavor).await);
    old.create_old_table(false).await;
    adopted.create_old_table(false).await;
    adopted.succeed(&["migrate"]).await;
    let (new, relayed) = (Backlog::new(flavor).await.rig, Backlog::new(flavor).await.rig);
    let relay = relayed.start().await;

    // The tables take turns, so that a slow spell of the machine hits them alike.
    let mut commits = [0; 4];
    for _ in 0..SLICES {
        for (rig, total) in [&old, &new, &adopted].into_iter().zip(&mut commits) {
            *total += commit_for_a_slice(rig).await;
        }
        commits[3] += commit_for_a_slice(&relayed).await;
        relay.await_metric("publishes_total:delivered", commits[3]).await;
    }
    let [_, new, adopted, relayed] = commits.map(|total| total as f64 / commits[0] as f64);
    [
        ("32 writers, new table / nine columns", new),
        ("32 writers, adopted table / nine columns", adopted),
        ("32 writers, relay running / nine columns", relayed),
    ]
}

async fn commit_for_a_slice(rig: &Rig) -> usize {
    let insert = rig.fill(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, content) VALUES ('{{t}}', 'ok', '{}')",
        "x".repeat(BODY_BYTES)
    ));
    let mut connections = join_all((0..WRITERS).map(|_| rig.connect())).await;
    let started = Instant::now();
    let write = async |connection: &mut testkit::database::Connection| {
        let mut commits = 0;
        while started.elapsed() < SLICE {
            connection.run_prepared(&insert).await;
            commits += 1;
        }
        commits
    };
    join_all(connections.iter_mut().map(write)).await.into_iter().sum()
}
