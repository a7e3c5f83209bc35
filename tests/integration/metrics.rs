//! The metrics and `status` say what the table says.

use serde_json::json;
use testkit::rig::succeed;
use testkit::server::tool;
use testkit::{Flavor, Rig, Row, on_databases};

on_databases!(backlog_figures_agree_with_the_table, one_odd_row_shows_in_a_large_backlog);

/// MySQL counts such a backlog in another way, as long as its rows are all alike.
async fn one_odd_row_shows_in_a_large_backlog(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.generate(6000, "content", "n").await;
    let [hour_ago, tomorrow] = [-3600, 86_400].map(|it| flavor.in_seconds(it));
    rig.sql(&format!(
        "UPDATE {{t}} SET inserted_at = {hour_ago} WHERE id = 9; UPDATE {{t}} SET ack = 1 WHERE id = 10;
         UPDATE {{t}} SET ack = 1, return_message = 0 WHERE id = 11; UPDATE {{t}} SET dead_at = {hour_ago}, wake_at = -2 WHERE id = 12"
    ))
    .await;
    for (column, value, expected) in [
        ("dead_at", "NULL", [5997, 0, 1, 1]),
        ("dead_at", &hour_ago, [5996, 0, 2, 1]),
        ("discarded_at", &hour_ago, [5996, 0, 1, 1]),
        ("deliver_at", &tomorrow, [5996, 1, 1, 1]),
        ("last_error", "'nacked: no'", [5997, 0, 1, 2]),
    ] {
        rig.sql(&format!("UPDATE {{t}} SET {column} = {value} WHERE id = 3000")).await;
        let status = rig.status().await;
        assert_eq!(
            ["unsent", "scheduled", "dead", "resend"].map(|it| status[it].clone()),
            expected,
            "{column}"
        );
        assert!((3599.0..4000.0).contains(&status["oldest_pending_seconds"].as_f64().unwrap()));
        rig.sql(&format!("UPDATE {{t}} SET {column} = NULL WHERE id = 3000")).await;
    }
}

async fn backlog_figures_agree_with_the_table(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let rows = |count: usize, row: Row| vec![row; count];
    rig.insert(rows(9, Row::new("delivered"))).await;
    rig.insert(rows(2, Row::new("unsent").exchange("{t}.missing"))).await;
    rig.insert(
        rows(3, Row::new("returned").to("unbound").key("")).into_iter().chain([Row::new(
            "returned",
        )
        .to("unbound")
        .key("k")]),
    )
    .await;
    rig.insert(rows(5, Row::new("held").key("k"))).await;
    rig.insert(
        [rows(6, Row::new("scheduled")), rows(7, Row::new("dead")), rows(8, Row::new("discarded"))]
            .concat(),
    )
    .await;
    rig.sql(&format!(
        "UPDATE {{t}} SET deliver_at = {} WHERE content = 'scheduled'",
        flavor.in_seconds(3600)
    ))
    .await;
    rig.sql("UPDATE {t} SET headers = '[1]' WHERE content = 'dead'").await;
    rig.sql(&format!(
        "UPDATE {{t}} SET discarded_at = {} WHERE content = 'discarded'",
        flavor.in_seconds(0)
    ))
    .await;

    let relay = rig.start().await;
    rig.await_count("last_error IS NOT NULL", 2 + 4 + 7).await;
    rig.await_delivered(9).await;
    let status = rig.status().await;
    for state in ["unsent", "returned", "held", "scheduled", "dead"] {
        let expected = rig.count(&format!("content = '{state}'")).await;
        relay.await_metric(&format!("backlog_rows:{state}"), expected).await;
        assert_eq!(status[state], json!(expected), "{state}");
    }
    let awaiting_retry =
        rig.count("attempts > 0 AND dead_at IS NULL AND (ack = 0 OR return_message = 0)").await;
    assert_eq!(awaiting_retry, 6);
    relay.await_metric("resend_backlog_rows", awaiting_retry).await;
    for (name, expected) in [
        ("publishes_total:delivered", 9),
        ("delivery_seconds_count", 9),
        ("dead_total:invalid", 7),
        ("leader", 1),
        ("paused", 0),
        ("database_up", 1),
        ("broker_up", 1),
        ("broker_blocked", 0),
    ] {
        relay.await_metric(name, expected).await;
    }
    assert_eq!(
        (&status["name"], &status["paused"], status["leader"].is_string()),
        (&json!("default"), &json!(false), true)
    );
    assert_eq!((relay.get("/healthz").await.0, relay.get("/readyz").await.0), (200, 200));

    let scrape = rig.write("scrape", relay.get("/metrics").await.1);
    let mut promtool = tool("promtool", "promtool");
    promtool.args(["check", "metrics"]).stdin(std::fs::File::open(scrape).unwrap());
    succeed(promtool).await;

    relay.stop().await;
    assert_eq!(rig.status().await["leader"], json!(null));
}
