//! What an operator's questions cost on a table with a long history.

use std::time::Instant;

use testkit::{Relay, Rig};

use crate::drain::{Backlog, tidy};
use crate::report::percentile;

const DEAD_ROWS: usize = 100;
const REPEATS: usize = 21;
const DASHBOARD_REQUESTS: [&str; 4] = ["", "/default", "/default/failures", "/default/rows"];

/// Times as ratios to a table that has the same dead rows, and no delivered ones.
pub async fn against_no_history(history: &Rig) -> [(&'static str, f64); 3] {
    let fresh = Backlog::new(history.flavor).await;
    let rigs = [history, &fresh.rig];
    for rig in rigs {
        let values = format!("'dead', {}", rig.flavor.in_seconds(0));
        rig.generate(DEAD_ROWS, "content, dead_at", &values).await;
        rig.drain().await;
        tidy(rig).await;
    }
    let relays = [history.start().await, fresh.rig.start().await];
    let list = async |rig: &&Rig| assert_eq!(rig.json(&["list"]).await["has_more"], true);
    let status = async |rig: &&Rig| assert_eq!(rig.status().await["dead"], DEAD_ROWS);
    let refresh = async |relay: &Relay| {
        for path in DASHBOARD_REQUESTS {
            assert_eq!(relay.get(&format!("/api/v1/outboxes{path}")).await.0, 200);
        }
    };
    let ratios = [
        ("Time of `list`, 5,000,000 delivered rows / none", time_ratio(&rigs, list).await),
        ("Time of `status`, 5,000,000 delivered rows / none", time_ratio(&rigs, status).await),
        (
            "Time of the dashboard, 5,000,000 delivered rows / none",
            time_ratio(&relays, refresh).await,
        ),
    ];
    for relay in relays {
        relay.stop().await;
    }
    // The next round's tables must again differ in their delivered rows alone.
    history.sql("DELETE FROM {t} WHERE wake_at <> 0 AND ack = 0").await;
    ratios
}

/// The two take turns, so that a slow spell of the machine hits them alike.
pub async fn time_ratio<T>(subjects: &[T; 2], ask: impl AsyncFn(&T)) -> f64 {
    let mut seconds = [Vec::new(), Vec::new()];
    for _ in 0..REPEATS {
        for (subject, seconds) in subjects.iter().zip(&mut seconds) {
            let started = Instant::now();
            ask(subject).await;
            seconds.push(started.elapsed().as_secs_f64());
        }
    }
    percentile(&seconds[0], 50) / percentile(&seconds[1], 50)
}
