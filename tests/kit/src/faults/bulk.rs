//! Lasting trouble of thousands of rows, each with a routing key of its own, and limits at the broker.

use std::time::Instant;

use super::stage::Stage;
use crate::comes_to_hold;

/// The routing keys of those rows start with this.
pub(super) const BULK_PREFIX: &str = "bulk.";
const BULK_BINDING: &str = "bulk.#";
/// More than one list holds.
const UNROUTABLE_ROWS: u64 = 25_000;
const NACKED_ROWS: u64 = 5000;
/// All of an exchange's breakers together, at the harness's `retry.max` of a second.
const PROBES_PER_SECOND: f64 = 50.0;
const FULL_QUEUE: &str = "full";
const SIBLING_QUEUE: &str = "beside the full one";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bulk {
    /// Retries are always due.
    Unroutable,
    /// A healthy queue gets a copy with each nack.
    FullQueue,
    /// Retries keep failing, while new rows are inserted so that no list finds them.
    NewRowsHidden,
    /// The retries of refused rows want more channels than the user may have.
    FewChannels,
}

impl Bulk {
    pub const ALL: [Self; 4] =
        [Self::Unroutable, Self::FullQueue, Self::NewRowsHidden, Self::FewChannels];
}

impl Stage {
    pub(super) async fn begin_bulk(&mut self, trouble: Bulk) {
        let broker = &self.rig.broker;
        let exchange = &self.rig.name;
        broker.unbind(exchange, exchange, BULK_BINDING).await;
        match trouble {
            Bulk::Unroutable => self.insert_bulk(UNROUTABLE_ROWS).await,
            Bulk::FullQueue => {
                let full = [("x-max-length", "0"), ("x-overflow", "reject-publish")];
                for (queue, arguments) in [(FULL_QUEUE, &full[..]), (SIBLING_QUEUE, &[])] {
                    broker.declare_queue(queue, arguments).await;
                    broker.bind(queue, exchange, BULK_BINDING).await;
                }
                self.full_since = Some(Instant::now());
                self.insert_bulk(NACKED_ROWS).await;
            }
            Bulk::NewRowsHidden => {
                self.insert_bulk(100).await;
                self.alter("ALTER TABLE {t} ALTER COLUMN wake_at SET DEFAULT -1").await;
            }
            Bulk::FewChannels => {
                let limit = ["set_user_limits", "guest", r#"{"max-channels": 4}"#];
                self.cluster.nodes[0].rabbitmqctl(&limit).await;
                self.begin_refusals().await;
            }
        }
    }

    pub(super) async fn mend_bulk(&mut self, trouble: Bulk) {
        match trouble {
            Bulk::Unroutable => {}
            Bulk::FullQueue => {
                self.full_since = None;
                // The full queue stays: the broker confirms a message whose only queue is deleted under it.
                self.rig.broker.delete_queue(SIBLING_QUEUE).await;
                self.rig.broker.unbind(FULL_QUEUE, &self.rig.name, BULK_BINDING).await;
            }
            Bulk::NewRowsHidden => {
                let _paused = self.writers.pause().await;
                // The relay inserts a source's rows. One that came between the two statements would pass the hidden ones.
                self.is_broken |= !self.source_runs_out().await;
                self.rig.sql("ALTER TABLE {t} ALTER COLUMN wake_at SET DEFAULT 0").await;
                self.rig
                    .sql("UPDATE {t} SET wake_at = 0 WHERE wake_at = -1 AND parked_key IS NULL")
                    .await;
            }
            Bulk::FewChannels => {
                self.cluster.nodes[0].rabbitmqctl(&["clear_user_limits", "guest", "all"]).await;
                self.set_in_troubled_rows("exchange = '{t}'").await;
            }
        }
        self.rig.broker.bind(&self.rig.name, &self.rig.name, BULK_BINDING).await;
    }

    /// Returns once each has had its first turn.
    async fn insert_bulk(&mut self, rows: u64) {
        let _paused = self.writers.pause().await;
        let bodies = self.writers.take_bodies(rows);
        let values = format!("'{{t}}', concat('{BULK_PREFIX}', n), concat({} + n)", bodies.start);
        self.rig.generate(rows as usize, "exchange, routing_key, content", &values).await;
        self.committed.extend(bodies.map(|body| (body, None)));
        let untried =
            format!("routing_key LIKE '{BULK_PREFIX}%' AND ack = 0 AND last_error IS NULL");
        self.is_broken |= !comes_to_hold(async || self.rig.count(&untried).await == 0).await;
    }

    /// The copies beside a full queue that neither a first try, a probe nor one fault explains.
    pub(super) async fn unexplained_copies(&self) -> usize {
        let Some(full_since) = self.full_since else { return 0 };
        let copies = self.rig.broker.depth(SIBLING_QUEUE).await;
        let probes = (PROBES_PER_SECOND * full_since.elapsed().as_secs_f64()) as usize;
        copies.saturating_sub(NACKED_ROWS as usize * 6 / 5 + probes)
    }
}
