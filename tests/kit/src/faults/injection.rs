//! Puts faults into a stage. Each waits to see that it has taken effect before it heals.

use std::time::{Duration, Instant};

use super::failover::Failover;
use super::fault::Fault;
use super::reloads::reload_all;
use super::stage::{LEASE, Stage};
use crate::process::Signal;
use crate::proxy::Mode;
use crate::rig::{BINDING, output, succeed};
use crate::server::tool;
use crate::{Flavor, Row, await_that};

impl Stage {
    pub(super) async fn inject(&mut self, fault: Fault) {
        let leader = self.leader().await;
        let flavor = self.rig.flavor;
        match fault {
            Fault::RelayKilled => {
                // A backlog builds up first, so that the kill lands in the middle of a drain.
                self.set_brokers(Mode::HoldAnswers);
                self.writers.await_rows(600).await;
                self.release_confirms(leader).await;
                self.replace(leader, Signal::SIGKILL).await;
            }
            Fault::RelayKilledBeforeWriteBack => {
                let leader = self.hold_confirms().await;
                self.database_proxy.set(Mode::BlackHole);
                self.release_confirms(leader).await;
                self.relays[leader].process.kill();
                self.heal_database_proxy();
                self.relays[leader] = self.rig.start().await;
            }
            Fault::RelayFrozen => {
                let leader = self.hold_confirms().await;
                self.relays[leader].process.signal(Signal::SIGSTOP);
                self.set_brokers(Mode::Pass);
                self.leader_other_than(Some(leader)).await;
                self.writers.await_rows(300).await;
                self.relays[leader].process.signal(Signal::SIGCONT);
                self.relays[leader].await_metric("leader", 0).await;
            }
            Fault::RollingRestart => {
                for _ in 0..self.relays.len() {
                    self.replace(self.leader().await, Signal::SIGTERM).await;
                    self.writers.await_rows(200).await;
                }
            }
            Fault::Reloads => {
                for _ in 0..2 {
                    self.writers.await_rows(200).await;
                    reload_all(&self.rig, &mut self.relays).await;
                    for receiver in &mut self.receivers {
                        receiver.reload().await;
                    }
                }
            }
            Fault::BrokerKilled => {
                self.cluster.nodes[0].kill().await;
                self.await_outage("broker_up").await;
                self.cluster.nodes[0].start().await;
            }
            Fault::BrokerCut => {
                self.hold_confirms().await;
                self.set_brokers(Mode::Refuse);
                self.await_outage("broker_up").await;
                self.set_brokers(Mode::Pass);
            }
            Fault::BrokerBlackHole => {
                self.set_brokers(Mode::BlackHole);
                self.await_outage("broker_up").await;
                self.set_brokers(Mode::Pass);
            }
            Fault::MemoryAlarm => {
                self.cluster.nodes[0]
                    .rabbitmqctl(&["set_vm_memory_high_watermark", "0.00001"])
                    .await;
                self.relays[leader].await_metric("broker_blocked", 1).await;
                assert_eq!(self.relays[leader].get("/readyz").await.0, 503);
                self.replace(leader, Signal::SIGTERM).await;
                self.relays[self.leader().await].await_metric("broker_blocked", 1).await;
                self.cluster.nodes[0].rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]).await;
            }
            Fault::BindingRemoved => {
                let broker = &self.rig.broker;
                let name = &self.rig.name;
                let relay = &self.relays[leader];
                for _ in 0..5 {
                    let returned = relay.metric("publishes_total:returned").await.unwrap();
                    broker.unbind(name, name, BINDING).await;
                    relay.await_metric_above("publishes_total:returned", returned + 20.0).await;
                    broker.bind(name, name, BINDING).await;
                    self.writers.await_rows(100).await;
                }
            }
            Fault::QueueLeaderKilled => {
                let node = self.queue_leader().await;
                self.cluster.nodes[node].kill().await;
                let confirmed =
                    format!("SELECT COUNT(*) FROM {} WHERE ack = 1", self.setup.all_rows());
                let confirmed =
                    async || self.rig.column(&confirmed).await[0].parse::<usize>().unwrap();
                let before = confirmed().await;
                await_that("delivery through the other nodes", async || {
                    confirmed().await > before + 500
                })
                .await;
                self.cluster.nodes[node].start().await;
            }
            Fault::MajorityLost => self.lose_majority().await,
            Fault::DatabaseKilled => {
                self.database.kill().await;
                self.await_outage("database_up").await;
                self.database.start().await;
            }
            Fault::DatabaseConnectionsKilled => self.kill_database_connections().await,
            Fault::DatabaseBlackHole => {
                self.database_proxy.set(Mode::BlackHole);
                self.await_outage("database_up").await;
                self.database_proxy.set(Mode::Pass);
            }
            Fault::DatabaseReadOnly => {
                self.set_default(flavor.pick(
                    "default_transaction_read_only = on",
                    "read_only = 1",
                    "",
                ))
                .await;
                self.relays[leader].await_metric("database_up", 0).await;
                self.set_default(flavor.pick(
                    "default_transaction_read_only = off",
                    "read_only = 0",
                    "",
                ))
                .await;
            }
            Fault::DumpAndRestore => self.dump_and_restore().await,
            Fault::SerializableDefault => {
                self.rig.avoids_default_isolation = true;
                self.set_default(flavor.pick(
                    "default_transaction_isolation = serializable",
                    "TRANSACTION ISOLATION LEVEL SERIALIZABLE",
                    "",
                ))
                .await;
                self.kill_database_connections().await;
            }
            Fault::PrimaryRestarts | Fault::ReplicaPromoted | Fault::OldPrimaryReturns => {
                match self.receivers.first_mut() {
                    Some(receiver) => receiver.fail_over(fault).await,
                    None => self.fail_over(fault).await,
                }
            }
            Fault::InboxRefusesEverything => self.receivers[0].refuse_everything().await,
            Fault::InboxKilled => self.receivers[0].kill_before_an_ack().await,
            Fault::InboxFrozen => self.receivers[0].freeze_until_replaced().await,
            Fault::QueuePurged => self.receivers[0].lose_queued(false).await,
            Fault::QueueDeleted => self.receivers[1].lose_queued(true).await,
            Fault::BrokerWiped => self.wipe_broker().await,
            Fault::ReceiptsLost => self.lose_receipts().await,
            Fault::OperatorPauses => {
                self.rig.succeed(&["pause"]).await;
                self.writers.await_rows(300).await;
                self.rig.succeed(&["resume"]).await;
            }
            Fault::OperatorReplays => self.replay_waiting_rows().await,
            Fault::OperatorDiscards => self.discard_behind_a_row_in_flight().await,
            Fault::Both(first, second) => self.overlap([first, second]).await,
            Fault::SlowNetwork => {
                let slow = Mode::Delay(Duration::from_millis(40));
                self.set_brokers(slow);
                self.database_proxy.set(slow);
                self.writers.await_rows(2000).await;
                self.set_brokers(Mode::Pass);
                self.database_proxy.set(Mode::Pass);
            }
        }
    }

    /// With messages in flight, whose results the old primary never gets.
    async fn fail_over(&mut self, fault: Fault) {
        self.hold_confirms().await;
        // Only PostgreSQL's replica is synchronous, so MySQL's must catch up before its primary ends.
        let paused = match self.rig.flavor {
            Flavor::Postgres => None,
            _ => Some(self.writers.pause().await),
        };
        let mut failover = Failover {
            primary: &mut self.database,
            proxy: &mut self.database_proxy,
            spare: self.spare.as_mut().unwrap(),
            instances: &self.relays,
            prefix: "",
        };
        failover.lose_primary().await;
        self.broker_proxies.iter().for_each(|proxy| proxy.set(Mode::Pass));
        failover.find_primary(fault).await;
        self.rig.database_url = failover.primary.url();
        self.writers.move_to(&self.rig.database_url);
        failover.mend(fault).await;
        drop(paused);
    }

    async fn replay_waiting_rows(&self) {
        for state in ["unsent", "held"] {
            let result = output(self.rig.command(&["replay", "--state", state, "--yes"])).await;
            let stderr = String::from_utf8_lossy(&result.stderr);
            // A row that rejects every write rejects the operator's too, and the command must say so.
            let met_a_flaw = stderr.contains("could not be changed") && stderr.contains("flawed");
            assert!(result.status.success() || met_a_flaw, "{}\n{stderr}", result.status);
        }
    }

    async fn discard_behind_a_row_in_flight(&mut self) {
        let bodies = self.writers.take_bodies(20);
        let key = format!("discards {}", bodies.start);
        let _paused = self.writers.pause().await;
        self.rig.await_count("routing_key = 'ok' AND ack = 0 AND discarded_at IS NULL", 0).await;
        let depth = self.rig.broker.depth(&self.rig.name).await;
        self.set_brokers(Mode::HoldAnswers);
        self.rig.insert(bodies.clone().map(|body| Row::new(body).key(&key))).await;
        let first_has_left = async || {
            self.rig.broker.depth(&self.rig.name).await > depth
                || self
                    .rig
                    .count(
                        "ack = 0 AND routing_key = 'ok' AND wake_at <> 0 AND discarded_at IS NULL",
                    )
                    .await
                    > 0
        };
        await_that("the key's first row to be on its way", first_has_left).await;
        let ids = self
            .rig
            .column(&format!("SELECT id FROM {{t}} WHERE ordering_key = '{key}' ORDER BY id"))
            .await;
        self.rig.succeed(&["discard", &ids[10..].join(",")]).await;
        self.discarded.extend(bodies.skip(10));
        self.set_brokers(Mode::Pass);
    }

    pub(super) fn set_brokers(&self, mode: Mode) {
        self.broker_proxies.iter().for_each(|proxy| proxy.set(mode));
    }

    fn heal_database_proxy(&self) {
        self.database_proxy.set(Mode::Pass);
        self.database_proxy.cut();
    }

    /// Leaves messages in the queue whose confirms the leader has not seen. Gives the leader, which may be
    /// another by now: one that loses the broker during the hold can hand over.
    pub(super) async fn hold_confirms(&self) -> usize {
        let mut leader = 0;
        let hold = async || {
            self.set_brokers(Mode::HoldAnswers);
            self.writers.await_rows(200).await;
        };
        hold().await;
        await_that("a message in flight", async || {
            leader = self.leader().await;
            let relay = &self.relays[leader];
            // A source may rest for longer than the heartbeat, and no handshake ends during a hold.
            if relay.metric("broker_up").await == Some(0.0) {
                self.set_brokers(Mode::Pass);
                relay.await_metric("broker_up", 1).await;
                hold().await;
            }
            relay.metric("in_flight").await > Some(0.0)
        })
        .await;
        leader
    }

    /// The source gives no row until the leader has lost the broker, as when it rests after a slow list.
    pub async fn suffer_while_the_source_rests(&mut self, fault: Fault) {
        self.await_readiness().await;
        let paused = self.writers.pause().await;
        self.rig.sql("REVOKE UPDATE ON {t}_source FROM relay").await;
        self.rig.await_count("ack = 0 AND dead_at IS NULL", 0).await;
        drop(paused);
        let log = self.relays[self.leader().await].process.log_path().to_owned();
        let losses = || std::fs::read_to_string(&log).unwrap().matches("no heartbeat").count();
        let before = losses();
        let mut connection = self.rig.connect().await;
        let grant = self.rig.fill("GRANT UPDATE ON {t}_source TO relay");
        let end_rest = async {
            await_that("the leader to lose the broker", async || losses() > before).await;
            connection.run(&grant).await;
        };
        tokio::join!(self.suffer(fault), end_rest);
    }

    async fn release_confirms(&self, leader: usize) {
        let delivered = self.relays[leader].metric("publishes_total:delivered").await.unwrap();
        self.set_brokers(Mode::Pass);
        self.relays[leader].await_metric_above("publishes_total:delivered", delivered).await;
    }

    /// Every instance notices, says so, and stays alive.
    async fn await_outage(&self, gauge: &str) {
        for relay in &self.relays {
            relay.await_metric(gauge, 0).await;
            assert_eq!((relay.get("/healthz").await.0, relay.get("/readyz").await.0), (200, 503));
        }
    }

    async fn replace(&mut self, leader: usize, signal: Signal) {
        let signalled = Instant::now();
        self.relays[leader].process.signal(signal);
        let successor = self.leader_other_than(Some(leader)).await;
        let took = signalled.elapsed();
        self.takeovers.push((signal.as_str(), took));
        if took > if signal == Signal::SIGKILL { LEASE } else { Duration::from_secs(1) } {
            let [before, after] = [leader, successor].map(|index| self.relays[index].process.log());
            println!("A slow takeover, in {took:.2?}, from\n{before}\nby\n{after}");
        }
        let status = self.relays[leader].process.exit_status().await;
        assert!(status.success() || signal == Signal::SIGKILL, "{status}");
        self.relays[leader] = self.rig.start().await;
        self.relays[leader].await_metric("database_up", 1).await;
    }

    async fn queue_leader(&self) -> usize {
        let mut found = None;
        await_that("the queue to have a leader", async || {
            let listing =
                self.cluster.nodes[0].rabbitmqctl(&["list_queues", "leader", "--quiet"]).await;
            found = self
                .cluster
                .nodes
                .iter()
                .position(|node| listing.contains(&format!("rabbit{}@", node.port)));
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    async fn lose_majority(&mut self) {
        for node in &mut self.cluster.nodes[1..] {
            node.kill().await;
        }
        await_that("rows to say why they wait", async || {
            self.rig.count("ack = 0 AND last_error IS NOT NULL").await > 0
        })
        .await;
        self.cluster.nodes[1..].iter_mut().for_each(crate::server::Server::launch);
        for node in &mut self.cluster.nodes[1..] {
            node.await_ready().await;
        }
    }

    async fn set_default(&self, setting: &str) {
        let mut connection = self.rig.connect().await;
        if self.rig.flavor == Flavor::Postgres {
            connection.run(&format!("ALTER SYSTEM SET {setting}")).await;
            connection.run("SELECT pg_reload_conf()").await;
        } else {
            connection.run(&format!("SET GLOBAL {setting}")).await;
        }
    }

    /// The writers' too.
    async fn kill_database_connections(&self) {
        let mut connection = self.rig.connect().await;
        let statements = self.rig.flavor.pick(
            "SELECT 'SELECT pg_terminate_backend(' || pid || ')' FROM pg_stat_activity WHERE datname = 'outbox' AND pid <> pg_backend_pid()",
            "SELECT CONCAT('KILL ', id) FROM information_schema.processlist WHERE db = 'outbox' AND id <> CONNECTION_ID()",
            "",
        );
        let kills = connection.run(statements).await;
        assert!(kills.len() > 2);
        for kill in kills {
            // It may have left by itself.
            let _ = connection.try_run(kill[0].as_ref().unwrap()).await;
        }
    }

    /// With rows in flight, and the relays cut off as they would be while the database is moved.
    async fn dump_and_restore(&self) {
        self.hold_confirms().await;
        let _paused = self.writers.pause().await;
        self.database_proxy.set(Mode::Refuse);
        self.set_brokers(Mode::Pass);
        let (package, dump, client) = match self.rig.flavor {
            Flavor::Mysql => ("mysql-client", "mysqldump", "mysql"),
            Flavor::Mariadb => ("mariadb", "mariadb-dump", "mariadb"),
            _ => ("postgres", "pg_dump", "psql"),
        };
        let mysql_login =
            format!("--no-defaults -h127.0.0.1 -P{} -uoutbox -poutbox outbox", self.database.port);
        let login = self.rig.flavor.pick(self.database.url(), mysql_login, String::new());
        let mut dump = tool(package, dump);
        let mut client = tool(package, client);
        dump.args(login.split(' '));
        let file = self.rig.write("dump.sql", succeed(dump).await);
        self.rig
            .sql("DROP TABLE IF EXISTS {t}, {t}_lease, {t}_migrations, {t}_source, {t}_gone, {t}_receipts")
            .await;
        client.args(login.split(' ')).stdin(std::fs::File::open(file).unwrap());
        succeed(client).await;
        self.database_proxy.set(Mode::Pass);
    }
}
