//! What rows in trouble cost.

use std::time::Instant;

use testkit::{Flavor, Rig, await_that};

use crate::drain::{BODY_BYTES, Backlog, body_expression, tidy};
use crate::operator::time_ratio;

const RETURNS: usize = 20_000;
const DISCARDED: usize = 100_000;
const REVIVALS: usize = 4;

pub async fn returns_with_own_keys(flavor: Flavor) -> f64 {
    let seconds = async |routing_key: &str| {
        let mut rig = Backlog::new(flavor).await.rig;
        let values = format!("'{{t}}', {routing_key}, {}", body_expression(BODY_BYTES));
        rig.generate(RETURNS, "exchange, routing_key, content", &values).await;
        tidy(&rig).await;
        let started = Instant::now();
        rig.set("retry.initial", "1h").set("retry.max", "1h").drain().await;
        let took = started.elapsed().as_secs_f64();
        assert_eq!(rig.count("return_message = 0 AND attempts = 1").await, RETURNS);
        took
    };
    seconds("concat('user.', n)").await / seconds("'user.1'").await
}

pub async fn status_beside_discarded_rows(flavor: Flavor) -> f64 {
    let rigs = [Backlog::new(flavor).await.rig, Backlog::new(flavor).await.rig];
    rigs[0].generate(DISCARDED, "content", &body_expression(BODY_BYTES)).await;
    rigs[0].succeed(&["discard", "--state", "unsent", "--yes"]).await;
    tidy(&rigs[0]).await;
    time_ratio(&rigs, async |rig: &Rig| assert_eq!(rig.status().await["unsent"], 0)).await
}

/// One after the other, so that the later ones come after a new leader's first round of the sweep.
pub async fn slowest_revival(rig: &Rig) -> f64 {
    let values = format!("'{{t}}', 'ok', {}", rig.flavor.in_seconds(0));
    rig.generate(REVIVALS, "exchange, routing_key, dead_at", &values).await;
    let ids = rig.column(&format!("SELECT id FROM {{t}} ORDER BY id DESC LIMIT {REVIVALS}")).await;
    let relay = rig.start().await;
    rig.await_count(&format!("id IN ({}) AND wake_at <> 0", ids.join(",")), REVIVALS).await;
    let mut slowest = 0.0_f64;
    for id in ids {
        rig.sql(&format!("UPDATE {{t}} SET dead_at = NULL, attempts = 0 WHERE id = {id}")).await;
        let started = Instant::now();
        await_that("the row to be sent", async || {
            rig.count(&format!("id = {id} AND ack = 1")).await == 1
        })
        .await;
        slowest = slowest.max(started.elapsed().as_secs_f64());
    }
    relay.stop().await;
    assert_eq!(rig.bodies().await.len(), REVIVALS);
    slowest
}
