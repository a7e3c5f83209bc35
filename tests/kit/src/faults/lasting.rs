//! Trouble that stays until someone mends it, with short faults and operators' actions on top.

use super::bulk::Bulk;
use super::checker::Observation;
use super::fault::Fault;
use super::stage::{CHANNEL_MAX, Setup, Stage};
use crate::flaws::Flaw;
use crate::proxy::Mode;
use crate::{Flavor, Row, await_that, comes_to_hold};

/// Of the rows that trouble is put on, and of those behind them.
pub(super) const TROUBLED_ROUTING_KEY: &str = "ok.troubled";
const TROUBLED_ROWS: u64 = 2 * CHANNEL_MAX;
/// Keys from here on are not the writers'.
const FIRST_KEY: u32 = 1000;
/// The body takes 12 s, and `relay.confirm_timeout` is 10 s.
const SLOW_BYTES_PER_SECOND: u32 = 500_000;
const LARGE_BODY_BYTES: usize = 6_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lasting {
    Refusals,
    UnreadableRows,
    Flawed(Flaw),
    SlowLink,
    NoSelectGrant,
    NoUpdateGrant,
    RowsHidden,
    InBulk(Bulk),
}

impl Lasting {
    /// All but those in bulk, which take longer.
    pub fn all_for(setup: Setup) -> Vec<Self> {
        use Flaw::*;
        let mut all =
            vec![Self::Refusals, Self::SlowLink, Self::NoSelectGrant, Self::NoUpdateGrant];
        all.extend([RejectsAck, RejectsAnyUpdate, IgnoresAck, IgnoresAnyUpdate].map(Self::Flawed));
        if setup.flavor == Flavor::Postgres {
            all.extend([Self::UnreadableRows, Self::RowsHidden]);
        }
        // PostgreSQL would not let a source's rows be inserted, and there would be none to watch.
        if setup.source && setup.flavor == Flavor::Postgres {
            all.retain(|it| !matches!(it, Self::RowsHidden | Self::NoSelectGrant));
        }
        all
    }

    /// What can happen meanwhile. Most faults need traffic to hit, or a relay that can start.
    pub fn companions(self, setup: Setup) -> Vec<Fault> {
        use Fault::*;
        match self {
            Self::SlowLink
            | Self::NoSelectGrant
            | Self::NoUpdateGrant
            | Self::RowsHidden
            | Self::InBulk(_) => {
                vec![OperatorPauses, DatabaseConnectionsKilled]
            }
            _ => {
                // A dump of text that is not UTF-8 is beyond the harness.
                let fits = |fault: &Fault| (self, *fault) != (Self::UnreadableRows, DumpAndRestore);
                Fault::all_for(setup).into_iter().filter(fits).collect()
            }
        }
    }

    fn is_contained(self) -> bool {
        !matches!(
            self,
            Self::NoSelectGrant
                | Self::NoUpdateGrant
                | Self::RowsHidden
                | Self::InBulk(Bulk::NewRowsHidden)
        )
    }
}

impl Stage {
    /// Lets the trouble begin, adds the fault, mends the trouble, and waits until all is out.
    pub async fn endure(&mut self, trouble: Lasting, fault: Fault) {
        if self.is_broken {
            return;
        }
        self.await_readiness().await;
        self.begin(trouble).await;
        self.observe(trouble).await;
        if !self.is_broken {
            self.inject(fault).await;
            self.observe(trouble).await;
        }
        self.mend(trouble).await;
        // While stalled, each instance may lead once.
        let leaders = if trouble.is_contained() { 0 } else { self.relays.len() };
        // Each time that the leader finds the limit lower than it thought, it loses its connection.
        let connections_lost = if trouble == Lasting::InBulk(Bulk::FewChannels) { 3 } else { 0 };
        let windows = fault.windows_repeated() + leaders + connections_lost;
        self.end_episode(
            format!("{trouble:?} with {fault:?}"),
            windows,
            fault == Fault::BindingRemoved,
        )
        .await;
    }

    pub(super) async fn begin_refusals(&mut self) {
        let before = self.total("publishes_total:refused").await;
        self.insert_troubled(|row, n| row.exchange(&format!("missing.{n}"))).await;
        // If channels run out, the count stops short, and that is for the checker to judge.
        comes_to_hold(async || {
            self.total("publishes_total:refused").await > before + 3.0 * CHANNEL_MAX as f64
        })
        .await;
    }

    async fn begin(&mut self, trouble: Lasting) {
        match trouble {
            Lasting::Refusals => self.begin_refusals().await,
            Lasting::InBulk(trouble) => self.begin_bulk(trouble).await,
            Lasting::UnreadableRows => {
                self.insert_troubled(|row, _| Row {
                    content: format!("{}' || E'\\xe9", row.content),
                    ..row
                })
                .await;
            }
            Lasting::Flawed(flaw) => self.insert_troubled(|row, _| row.flawed(flaw)).await,
            Lasting::SlowLink => {
                self.set_brokers(Mode::Throttle(SLOW_BYTES_PER_SECOND));
                let body = self.writers.take_bodies(1).start;
                self.rig
                    .insert([Row::new(format!("{}{body}", " ".repeat(LARGE_BODY_BYTES)))])
                    .await;
                self.committed.push((body, None));
            }
            Lasting::NoSelectGrant => self.alter("REVOKE SELECT ON {t} FROM relay").await,
            // A relay that deletes its confirmed rows needs no UPDATE for them, and would go on.
            Lasting::NoUpdateGrant if self.setup.deletes => {
                self.alter("REVOKE UPDATE, DELETE ON {t} FROM relay").await
            }
            Lasting::NoUpdateGrant => self.alter("REVOKE UPDATE ON {t} FROM relay").await,
            Lasting::RowsHidden => self.alter("ALTER TABLE {t} ENABLE ROW LEVEL SECURITY").await,
        }
    }

    pub(super) async fn set_in_troubled_rows(&self, assignments: &str) {
        let ids = format!(
            "SELECT id FROM {{t}} WHERE routing_key = '{TROUBLED_ROUTING_KEY}' AND ack = 0 ORDER BY id"
        );
        let mut connection = self.rig.connect().await;
        // One by one, so as not to deadlock with the relay.
        for id in self.rig.column(&ids).await {
            connection
                .run(&self.rig.fill(&format!("UPDATE {{t}} SET {assignments} WHERE id = {id}")))
                .await;
        }
    }

    async fn mend(&mut self, trouble: Lasting) {
        let set = async |assignments| self.set_in_troubled_rows(assignments).await;
        match trouble {
            Lasting::InBulk(trouble) => self.mend_bulk(trouble).await,
            Lasting::Refusals => set("exchange = '{t}'").await,
            Lasting::UnreadableRows => {
                set("content = rtrim(content, E'\\xe9')").await;
                self.rig.succeed(&["replay", "--state", "dead", "--yes"]).await;
            }
            Lasting::Flawed(_) => set("queue = NULL").await,
            Lasting::SlowLink => self.set_brokers(Mode::Pass),
            Lasting::NoSelectGrant | Lasting::NoUpdateGrant => {
                let delete = if self.setup.deletes { ", DELETE" } else { "" };
                self.alter(&format!("GRANT SELECT, UPDATE{delete} ON {{t}} TO relay")).await
            }
            Lasting::RowsHidden => self.alter("ALTER TABLE {t} DISABLE ROW LEVEL SECURITY").await,
        }
    }

    /// Every other one has a key, and a sound row behind it.
    async fn insert_troubled(&mut self, spoil: impl Fn(Row, u32) -> Row) {
        let mut rows = Vec::new();
        let mut bodies = self.writers.take_bodies(2 * TROUBLED_ROWS);
        for n in 0..TROUBLED_ROWS as u32 {
            let key = (n % 2 == 0).then_some(FIRST_KEY + n);
            let mut next = || {
                let body = bodies.next().unwrap();
                self.committed.push((body, key));
                Row {
                    key: key.map(|key| key.to_string()),
                    ..Row::new(body).to(TROUBLED_ROUTING_KEY)
                }
            };
            rows.push(spoil(next(), n));
            rows.extend(key.map(|_| next()));
        }
        self.rig.insert(rows).await;
    }

    pub(super) async fn alter(&self, statement: &str) {
        let _paused = self.writers.pause().await;
        self.rig.sql(statement).await;
    }

    async fn total(&self, metric: &str) -> f64 {
        let mut total = 0.0;
        for relay in &self.relays {
            total += relay.metric(metric).await.unwrap_or(0.0);
        }
        total
    }

    /// Waits for what should happen to the rows that are written now, and notes what did.
    async fn observe(&mut self, trouble: Lasting) {
        let last_id = async || self.last_id().await;
        let first = last_id().await;
        await_that("more rows", async || last_id().await > first + 500).await;
        let waiting = format!(
            "id > {} AND id <= {} AND routing_key = 'ok' AND (ack = 0 OR return_message = 0) AND discarded_at IS NULL",
            self.last_settled_id(),
            last_id().await
        );
        let is_contained = trouble.is_contained();
        let mut seen = (false, false);
        // Otherwise the backlog would grow for as long as a broken relay is waited for.
        let _paused = self.writers.pause().await;
        let is_out = !is_contained || self.runs_out(&format!("{{t}} WHERE {waiting}")).await;
        let is_as_it_should_be = comes_to_hold(async || {
            seen = (self.rig.count(&waiting).await == 0, self.total("stalled").await > 0.0);
            !is_out || seen == (is_contained, !is_contained)
        })
        .await;
        let (healthy_rows_arrived, was_stalled) = seen;
        self.observations.push(Observation {
            trouble: format!("{trouble:?}"),
            is_contained,
            healthy_rows_arrived,
            was_stalled,
            unexplained_copies: self.unexplained_copies().await,
        });
        self.is_broken |= !(is_out && is_as_it_should_be);
    }
}
