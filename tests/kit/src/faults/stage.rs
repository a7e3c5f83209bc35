//! The servers, proxies and processes that faults act on.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use itertools::Itertools;

use super::bulk::BULK_PREFIX;
use super::checker::{Arrival, Body, Episode, Observation, Record, Summary, TableRow, check};
use super::failover::{Spare, listing, start_database};
use super::fault::Fault;
use super::lasting::TROUBLED_ROUTING_KEY;
use super::receiver::Receiver;
use super::writers::Writers;
use crate::broker::{QUORUM, body, message_id};
use crate::collector::ENDPOINT;
use crate::proxy::Proxy;
use crate::replica::monitoring_right;
use crate::server::{Cluster, Server};
use crate::{Flavor, Relay, Rig, await_that, comes_to_hold};

/// Small, so that the bound on repeats is a tight one.
pub const MAX_IN_FLIGHT: usize = 200;
pub const LEASE: Duration = Duration::from_secs(4);
pub const CHANNEL_MAX: u64 = 16;
const INSTANCES: usize = 3;
const FIRST_BACKLOG_KEY: u32 = 2000;
const BACKLOG_KEYS: u32 = 499;
/// An outage leaves a larger backlog on a slower machine, so a backlog gets one deadline for so many rows.
const ROWS_PER_DEADLINE: usize = 30_000;
/// A broker takes minutes to restart with a long queue or a long log.
const MAX_QUEUED: usize = 20_000;
const SHORT_LOG: &str = "raft.wal_max_size_bytes = 16000000";

#[derive(Clone, Copy)]
pub struct Setup {
    pub flavor: Flavor,
    pub broker_nodes: usize,
    /// The relays reach PostgreSQL through PgBouncer in transaction mode.
    pub pooled: bool,
    /// The messages go on into an inbox in a database of this kind, and are judged there.
    pub inbox: Option<Flavor>,
    /// There are two such inboxes, and both owe receipts.
    pub receipts: bool,
    /// The last database on the messages' way has a replica, which the relays' URL lists too.
    pub replicated: bool,
    /// Prepares for lasting trouble, and has stalls noticed sooner.
    pub lasting: bool,
    /// The writers insert into a table of their own.
    pub source: bool,
    /// `relay.on_confirm` is `delete`.
    pub deletes: bool,
    /// Rows go as CloudEvents by an urgent route, and are traced to a collector that never answers.
    pub wraps: bool,
    /// The writers also set, cancel and move timers, and every row has a distant deadline.
    pub timers: bool,
    pub rows_per_second: u32,
    /// Rows that are committed all at once before each short fault, so that it meets full batches.
    pub backlog: u64,
    pub seed: u64,
}

pub struct Stage {
    pub(super) setup: Setup,
    pub(super) relays: Vec<Relay>,
    pub(super) writers: Writers,
    pub(super) receivers: Vec<Receiver>,
    pub(super) rig: Rig,
    pub(super) database_proxy: Proxy,
    pub(super) broker_proxies: Vec<Proxy>,
    _pooler: Option<Server>,
    _collector: TcpListener,
    pub(super) database: Server,
    pub(super) spare: Option<Spare>,
    pub(super) cluster: Cluster,
    episodes: Vec<Episode>,
    /// What has been taken from the queue so far.
    arrivals: Vec<Arrival>,
    /// A promise is broken already. Nothing more is injected, and the checker will say which.
    pub is_broken: bool,
    pub(super) observations: Vec<Observation>,
    /// Rows that the stage itself wrote, as the writers list theirs.
    pub(super) committed: Vec<(Body, Option<u32>)>,
    pub(super) discarded: Vec<Body>,
    /// Since when a queue has been full, while one is.
    pub(super) full_since: Option<Instant>,
    /// How long each standby took to lead, and after which signal.
    pub takeovers: Vec<(&'static str, Duration)>,
}

impl Stage {
    pub async fn start(setup: Setup) -> Self {
        let limit =
            if setup.lasting { format!("channel_max = {CHANNEL_MAX}") } else { String::new() };
        let settings = format!("{SHORT_LOG}\n{limit}");
        let is_replicated = setup.replicated && setup.inbox.is_none();
        let ((database, replica), cluster) = tokio::join!(
            start_database(setup.flavor, is_replicated, &[]),
            Cluster::start_with(setup.broker_nodes, &settings)
        );
        let mut rig =
            Rig::on(setup.flavor, Some(database.url()), Some(cluster.nodes[0].url()), QUORUM).await;
        let inboxes = setup.inbox.into_iter().chain(setup.inbox.filter(|_| setup.receipts));
        let receivers =
            join_all(inboxes.map(|flavor| Receiver::start(flavor, setup.replicated, &rig))).await;
        let queues = receivers.iter().map(Receiver::queue).collect_vec();
        cluster.save_queues().await;
        let mut pooler = None;
        let relay_url = if setup.pooled {
            let pooler = pooler.insert(Server::new("pgbouncer"));
            pooler.options = vec![database.port.to_string()];
            pooler.start().await;
            rig.set("database.url", pooler.url()).succeed(&["migrate"]).await;
            pooler.url()
        } else {
            rig.succeed(&["migrate"]).await;
            rig.sql(setup.flavor.pick(
                "CREATE USER relay PASSWORD 'relay'",
                "CREATE USER relay IDENTIFIED BY 'relay'",
                "",
            ))
            .await;
            // The grants that the operations page lists, and no more.
            rig.sql("GRANT SELECT, UPDATE ON {t} TO relay; GRANT SELECT, UPDATE ON {t}_lease TO relay; GRANT SELECT ON {t}_migrations TO relay").await;
            rig.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON {t}_relay_log TO relay").await;
            database.url().replace("outbox:outbox", "relay:relay")
        };
        for grant in
            setup.prepare_modes(&mut rig, &queues).await.into_iter().filter(|_| !setup.pooled)
        {
            rig.sql(&format!("GRANT {grant} TO relay")).await;
        }
        let database_proxy = Proxy::to(&relay_url).await;
        let mut spare = None;
        if let Some(replica) = replica {
            if setup.flavor != Flavor::Postgres {
                rig.sql(&format!("GRANT {} ON *.* TO relay", monitoring_right(setup.flavor))).await;
            }
            spare = Some(Spare::new(replica).await);
        }
        let mut broker_proxies = Vec::new();
        for node in &cluster.nodes {
            broker_proxies.push(Proxy::to(&node.url()).await);
        }
        rig.set("database.url", listing(&database_proxy, spare.as_ref()))
            .set("database.timeout", "3s")
            .set(
                "broker.url",
                broker_proxies.iter().map(|proxy| format!("{}?heartbeat=2", proxy.url)).join(","),
            )
            .set("relay.max_in_flight", MAX_IN_FLIGHT)
            .set("relay.lease", format!("{}s", LEASE.as_secs()))
            .set("relay.confirm_timeout", "10s")
            .set("relay.sweep_interval", "")
            .set("retry.max_attempts", "");
        if setup.lasting {
            rig.set("relay.stall_timeout", "8s").set("retry.max_attempts", 0).install_flaws().await;
            if setup.flavor == Flavor::Postgres {
                // As if it had been created so, which lets it store bytes that it cannot send.
                rig.sql("UPDATE pg_database SET encoding = pg_char_to_encoding('SQL_ASCII') WHERE datname = 'outbox'").await;
            }
        }
        let collector = TcpListener::bind("127.0.0.1:0").unwrap();
        if setup.wraps {
            rig.export(ENDPOINT, format!("http://{}", collector.local_addr().unwrap()))
                .export("OTEL_EXPORTER_OTLP_TIMEOUT", 200)
                .export("OTEL_BSP_MAX_QUEUE_SIZE", 1000);
        }
        let mut relays = Vec::new();
        for _ in 0..INSTANCES {
            relays.push(rig.start().await);
        }
        let writers = Writers::start(&rig, setup);
        Self {
            setup,
            relays,
            writers,
            receivers,
            rig,
            database_proxy,
            broker_proxies,
            _pooler: pooler,
            _collector: collector,
            database,
            spare,
            cluster,
            episodes: Vec::new(),
            arrivals: Vec::new(),
            is_broken: false,
            observations: Vec::new(),
            committed: Vec::new(),
            discarded: Vec::new(),
            full_since: None,
            takeovers: Vec::new(),
        }
    }

    /// Injects a fault into flowing traffic, heals it, and waits until all that was written is out.
    pub async fn suffer(&mut self, fault: Fault) {
        if self.is_broken {
            return;
        }
        self.await_readiness().await;
        for receiver in &mut self.receivers {
            receiver.meddle().await;
        }
        self.add_backlog().await;
        self.inject(fault).await;
        self.writers.await_rows(300).await;
        self.end_episode(
            format!("{fault:?}"),
            fault.windows_repeated(),
            // A wiped broker refuses or returns rows until the topology is back.
            matches!(fault, Fault::BindingRemoved | Fault::BrokerWiped),
        )
        .await;
    }

    /// Two of three rows have a key.
    async fn add_backlog(&mut self) {
        // MariaDB would make the writers wait for their ids.
        let _paused = self.writers.pause().await;
        let bodies = self.writers.take_bodies(self.setup.backlog);
        let key = format!(
            "CASE WHEN n % 3 > 0 THEN concat({FIRST_BACKLOG_KEY} + n % {BACKLOG_KEYS}) END"
        );
        self.rig
            .generate_into(
                if self.setup.source { "{t}_source" } else { "{t}" },
                self.setup.backlog as usize,
                "exchange, routing_key, content, ordering_key",
                &format!("'{{t}}', 'ok', concat({} + n), {key}", bodies.start),
            )
            .await;
        let key = |n: u32| (!n.is_multiple_of(3)).then_some(FIRST_BACKLOG_KEY + n % BACKLOG_KEYS);
        self.committed.extend(bodies.zip((0..).map(key)));
    }

    pub(super) async fn await_readiness(&self) {
        for relay in &self.relays {
            relay.await_status("/readyz", 200).await;
        }
        self.writers.await_rows(300).await;
    }

    pub(super) async fn last_id(&self) -> i64 {
        let gone = if self.setup.deletes { "UNION SELECT MAX(id) FROM {t}_gone" } else { "" };
        let last = format!(
            "SELECT COALESCE(MAX(id), 0) FROM (SELECT MAX(id) AS id FROM {{t}} {gone}) last_ids"
        );
        self.rig.column(&last).await[0].parse().unwrap()
    }

    pub(super) fn last_settled_id(&self) -> i64 {
        self.episodes.last().map_or(0, |episode| episode.last_id)
    }

    pub(super) async fn end_episode(
        &mut self,
        name: String,
        windows_repeated: usize,
        may_cost_attempts: bool,
    ) {
        let previous = self.last_settled_id();
        let paused = self.writers.pause().await;
        self.is_broken |= !self.source_runs_out().await;
        let last_id = self.last_id().await;
        // The writers stay paused, so that the next fault starts from a clean slate.
        let waiting = format!(
            "{{t}} WHERE id > {previous} AND (ack = 0 OR return_message = 0) AND dead_at IS NULL AND discarded_at IS NULL"
        );
        self.is_broken |= !self.runs_out(&waiting).await;
        if self.receivers.is_empty() && self.rig.broker.depth(&self.rig.name).await > MAX_QUEUED {
            let queued = self.queued().await;
            self.arrivals.extend(queued);
        }
        drop(paused);
        self.episodes.push(Episode {
            name,
            last_id,
            allowed_repeats: windows_repeated * MAX_IN_FLIGHT,
            may_cost_attempts,
        });
    }

    /// Waits until the relay has taken every row of the source, if there is one.
    pub(super) async fn source_runs_out(&self) -> bool {
        !self.setup.source || self.runs_out("{t}_source WHERE is_sent = 0").await
    }

    /// Waits until there are no such rows, for as long as they go at a fair pace.
    pub(super) async fn runs_out(&self, rows: &str) -> bool {
        let count = format!("SELECT COUNT(*) FROM {rows}");
        let newest = format!("SELECT id FROM {rows} ORDER BY id DESC LIMIT 1");
        let count = async || self.rig.column(&count).await[0].parse::<usize>().unwrap();
        let mut left = count().await;
        while !comes_to_hold(async || self.rig.sql(&newest).await.is_empty()).await {
            let before = std::mem::replace(&mut left, count().await);
            println!("{left} of {before} rows are left after the deadline");
            if left + ROWS_PER_DEADLINE > before {
                return false;
            }
        }
        true
    }

    pub(super) async fn leader(&self) -> usize {
        self.leader_other_than(None).await
    }

    pub(super) async fn leader_other_than(&self, absent: Option<usize>) -> usize {
        let mut leader = None;
        await_that("a leader", async || {
            for (index, relay) in
                self.relays.iter().enumerate().filter(|(index, _)| Some(*index) != absent)
            {
                if relay.metric("leader").await == Some(1.0) {
                    leader = Some(index);
                }
            }
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    async fn queued(&self) -> Vec<Arrival> {
        let broker = &self.rig.broker;
        let queue = &self.rig.name;
        let mut arrivals = Vec::new();
        let note = |message| arrivals.push(Arrival::of(&body(&message), message_id(&message)));
        broker.consume(queue, broker.depth(queue).await, note).await;
        arrivals
    }

    /// Ends the run, and panics if any promise was broken.
    pub async fn judge(mut self) -> Summary {
        let mut written = self.writers.stop().await;
        written.committed.append(&mut self.committed);
        if !self.is_broken {
            self.end_episode("no fault".into(), 0, false).await;
        }
        if self.setup.receipts && !self.is_broken {
            self.is_broken = !self.runs_out("{t}_receipts WHERE state <> 'received'").await;
        }
        let mut logs = Vec::new();
        for relay in self.relays.drain(..) {
            logs.push(relay.stop().await);
        }
        let keyed = written.committed.iter().filter(|(_, key)| key.is_some()).count();
        println!("{keyed} of the committed rows have a key");
        let mut record = Record {
            written,
            episodes: self.episodes.clone(),
            observations: self.observations.clone(),
            discarded: self.discarded.clone(),
            ..Record::default()
        };
        let rows = self.rig.sql(&format!("SELECT id, content, ack * return_message, CASE WHEN dead_at IS NULL THEN 0 ELSE 1 END, attempts, CASE WHEN routing_key = '{TROUBLED_ROUTING_KEY}' OR routing_key LIKE '{BULK_PREFIX}%' THEN 1 ELSE 0 END FROM {}", self.setup.all_rows())).await;
        for row in rows {
            let [id, body, delivered, dead, attempts, troubled] = std::array::from_fn(|column| {
                row[column].as_ref().unwrap().trim().parse::<u64>().unwrap()
            });
            record.table.push(TableRow {
                id: id as i64,
                body,
                is_delivered: delivered == 1,
                is_dead: dead == 1,
                attempts: attempts as u32,
                is_troubled: troubled == 1,
            });
        }
        let mut all_arrivals = join_all(self.receivers.drain(..).map(Receiver::finish)).await;
        if all_arrivals.is_empty() {
            let last = self.queued().await;
            all_arrivals.push(self.arrivals.drain(..).chain(last).collect());
        }
        assert!(!record.written.committed.is_empty());
        let judge = |arrivals| {
            record.arrivals = arrivals;
            check(&record).unwrap_or_else(|violations| {
                panic!(
                    "{} violations, first {:#?}\n{}",
                    violations.len(),
                    &violations[..violations.len().min(10)],
                    logs.join("\n")
                )
            })
        };
        let summary = all_arrivals.into_iter().map(judge).max_by_key(|it| it.repeats).unwrap();
        assert!(!self.is_broken, "rows arrived only after the deadline");
        summary
    }
}
