//! What the table, and the relay, cost an application's commits.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use testkit::process::{Process, Signal};
use testkit::{Flavor, Rig};

use crate::drain::{BODY_BYTES, Backlog, bare_rig, tidy};

const WRITERS: usize = 32;
const SLICE: Duration = Duration::from_millis(500);
const SLICES: usize = 4;
const MAX_PURGE: Duration = Duration::from_secs(600);

/// Commit rates as ratios to the nine-column table with its two indexes.
pub async fn against_the_old_table(flavor: Flavor) -> [(&'static str, f64); 3] {
    let old = bare_rig(flavor).await;
    let adopted = bare_rig(flavor).await;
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

/// The commit rate during a purge of that many rows, as a ratio to the rate while it is frozen.
pub async fn during_a_purge(flavor: Flavor, rows: usize) -> f64 {
    let rig = Backlog::with_delivered_rows(flavor, rows).await.rig;
    tidy(&rig).await;
    let mut command = rig.command(&["purge", "--older-than", "1ms"]);
    let log = rig.folder.path().join("purge.log");
    let mut purge = Process::spawn(&mut command, &log, Signal::SIGKILL);
    let mut during = 0;
    let mut frozen = 0;
    let started = Instant::now();
    loop {
        // The purge takes a freeze for slow work, and rests longer once. That rest is not counted.
        let left = rig.column("SELECT MIN(id) FROM {t}").await;
        while purge.is_running() && rig.column("SELECT MIN(id) FROM {t}").await == left {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let mut commits = 0;
        for _ in 0..SLICES {
            commits += commit_for_a_slice(&rig).await;
        }
        if !purge.is_running() {
            break;
        }
        during += commits;
        purge.signal(Signal::SIGSTOP);
        frozen += SLICES / 2 * (commit_for_a_slice(&rig).await + commit_for_a_slice(&rig).await);
        purge.signal(Signal::SIGCONT);
        assert!(started.elapsed() < MAX_PURGE, "the purge does not end");
    }
    assert!(purge.log().contains(&format!("Deleted {rows} row")), "{}", purge.log());
    during as f64 / frozen as f64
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
