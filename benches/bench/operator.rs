//! What an operator's questions cost on a table with a long history.

use std::time::Instant;

use testkit::{Relay, Rig};

use crate::drain::{Backlog, Keying, tidy};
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

/// The table stands for five days, so a day-old row lies a million back.
pub async fn searching(history: &Backlog) -> [(&'static str, f64); 4] {
    const ROWS: usize = 100_000;
    let rig = &history.rig;
    rig.sql("UPDATE {t} SET message_id = 'own', ordering_key = 'key' WHERE id = (SELECT id FROM (SELECT id FROM {t} ORDER BY id LIMIT 1 OFFSET 4000000) old)").await;
    let id = rig.column("SELECT id FROM {t} ORDER BY id LIMIT 1 OFFSET 3999999").await.remove(0);
    let derived = rig.json(&["show", &id]).await["message_id"].take();
    let seconds = async |id: &str, limit: &str, expected| {
        let started = Instant::now();
        let page = rig.json(&["list", "--message-id", id, "--limit", limit]).await;
        assert_eq!(page["rows"].as_array().unwrap().len(), expected);
        started.elapsed().as_secs_f64()
    };
    let (by_derived, by_own) =
        (seconds(derived.as_str().unwrap(), "1", 1).await, seconds("own", "1", 1).await);
    let missing = "b25de190-ab01-5e8c-b39c-968fc960528e";
    let whole_search = seconds(missing, "1", 0).await;
    let alone = history.drain(ROWS, Keying::None).await.rate;
    let beside = tokio::select! {
        drained = history.drain(ROWS, Keying::None) => drained.rate,
        _ = async { for _ in 0..100 { seconds(missing, "1", 0).await; } } => panic!("the drain outlasts the searches"),
    };
    [
        ("Finding a day-old row by its derived id, s", by_derived),
        ("Finding a day-old row by its own id, s", by_own),
        ("Searching all 5,000,000 rows for a derived id, s", whole_search),
        ("Drain beside such searches / without", beside / alone),
    ]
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
