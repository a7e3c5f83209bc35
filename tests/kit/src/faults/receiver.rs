//! The receiving service: two instances that run the same inbox, its workers, and an operator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;
use tokio::task::JoinSet;

use super::checker::Arrival;
use super::failover::{Failover, Spare, listing, start_database};
use super::fault::Fault;
use crate::broker::message;
use crate::process::Signal;
use crate::proxy::{Mode, Proxy};
use crate::rig::BINDING;
use crate::server::Server;
use crate::worker::{Turn, Worker};
use crate::{Flavor, Relay, Rig, await_that, comes_to_hold};

const STORED: &str = "inbox_messages_total:stored";

const WORKERS: usize = 2;
/// The work on one body in so many fails until the operator has retried its dead row.
const POISON_EVERY: u64 = 250;

pub struct Receiver {
    workers: JoinSet<()>,
    is_ending: Arc<AtomicBool>,
    /// The rows that the operator has retried, and the messages that the table is to reject.
    cured: u64,
    rejected: usize,
    instances: Vec<Relay>,
    rig: Rig,
    database_proxy: Proxy,
    database: Server,
    spare: Option<Spare>,
}

impl Receiver {
    /// Its queue takes the place of the sender's own.
    pub async fn start(flavor: Flavor, is_replicated: bool, sender: &Rig) -> Self {
        // Only a failover kills this server, so otherwise the workers need not wait for its disk.
        let options: &[&str] = match flavor {
            // The inbox must wait for the standby all the same.
            Flavor::Postgres if is_replicated => &["--synchronous_commit=local"],
            _ if is_replicated => &[],
            Flavor::Postgres => &["--fsync=off"],
            _ => &["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0"],
        };
        let (database, replica) = start_database(flavor, is_replicated, options).await;
        let spare = match replica {
            Some(replica) => Some(Spare::new(replica).await),
            None => None,
        };
        let mut rig =
            Rig::on(flavor, Some(database.url()), Some(sender.broker.url.clone()), &[]).await;
        let database_proxy = Proxy::to(&rig.database_url).await;
        let binding = format!(
            "bindings = [{{ exchange = '{0}', routing_key = '{BINDING}' }}]\n[[topology.exchanges]]\nname = '{0}'\ntype = 'topic'",
            sender.name
        );
        rig.as_inbox("", &binding)
            .set("database.url", listing(&database_proxy, spare.as_ref()))
            .set("broker.url", format!("{}?heartbeat=2", sender.broker.url));
        rig.succeed(&["migrate"]).await;
        rig.succeed(&["topology", "apply"]).await;
        sender.broker.delete_queue(&sender.name).await;
        let id = flavor.pick("bigserial", "bigint AUTO_INCREMENT", "");
        rig.sql(&format!("CREATE TABLE {{t}}_effects (id {id} PRIMARY KEY, body bigint NOT NULL); CREATE TABLE {{t}}_cures (body bigint)")).await;
        rig.sql("ALTER TABLE {t} ADD CONSTRAINT {t}_rule CHECK (content <> 'unfit')").await;
        let mut receiver = Self {
            workers: JoinSet::new(),
            is_ending: Arc::default(),
            cured: 0,
            rejected: 0,
            instances: vec![rig.start().await, rig.start().await],
            rig,
            database_proxy,
            database,
            spare,
        };
        receiver.start_workers().await;
        receiver
    }

    pub fn queue(&self) -> String {
        self.rig.fill("{t}.in")
    }

    /// Stops both instances, and returns once messages have piled up in the queue.
    pub async fn fall_behind(&mut self) {
        self.active().await;
        self.instances.iter_mut().for_each(|it| it.process.signal(Signal::SIGSTOP));
        await_that("messages to pile up", async || {
            self.rig.broker.depth(&self.queue()).await > 100
        })
        .await;
    }

    pub fn go_on(&mut self) {
        self.instances.iter_mut().for_each(|it| it.process.signal(Signal::SIGCONT));
    }

    /// The instances restore a deleted queue by themselves.
    pub async fn lose_queued(&mut self, deletes_queue: bool) {
        self.fall_behind().await;
        match deletes_queue {
            true => self.rig.broker.delete_queue(&self.queue()).await,
            false => assert!(self.rig.broker.purge(&self.queue()).await > 0),
        }
        self.forget_rejected();
        self.go_on();
        self.active().await;
    }

    /// Nobody owes these a repair, and a purged queue or a wiped broker loses them.
    pub fn forget_rejected(&mut self) {
        self.rejected = 0;
    }

    async fn start_workers(&mut self) {
        self.is_ending.store(false, Relaxed);
        for _ in 0..WORKERS {
            let worker = Worker::new(&self.rig).await.impatient(&self.rig);
            self.workers.spawn(work(worker, self.rig.name.clone(), self.is_ending.clone()));
        }
    }

    async fn stop_workers(&mut self) {
        self.is_ending.store(true, Relaxed);
        std::mem::take(&mut self.workers).join_all().await;
    }

    /// While the inbox is storing. The workers rest, since they do not reconnect.
    pub async fn fail_over(&mut self, fault: Fault) {
        self.active().await;
        self.stop_workers().await;
        let mut failover = Failover {
            primary: &mut self.database,
            proxy: &mut self.database_proxy,
            spare: self.spare.as_mut().unwrap(),
            instances: &self.instances,
            prefix: "inbox_",
        };
        failover.lose_primary().await;
        failover.find_primary(fault).await;
        self.rig.database_url = failover.primary.url();
        failover.mend(fault).await;
        self.start_workers().await;
    }

    async fn stored(&self) -> [Option<f64>; 2] {
        [self.instances[0].metric(STORED).await, self.instances[1].metric(STORED).await]
    }

    /// The instance that the broker delivers to.
    async fn active(&self) -> usize {
        for instance in &self.instances {
            instance.await_status("/readyz", 200).await;
        }
        let before = self.stored().await;
        await_that("an inbox to store", async || self.stored().await != before).await;
        usize::from(self.stored().await[0] == before[0])
    }

    /// The database's answers are held back, so that a commit goes unacknowledged.
    pub async fn kill_before_an_ack(&mut self) {
        let active = self.active().await;
        self.database_proxy.set(Mode::HoldAnswers);
        let queue = self.rig.fill("{t}.in");
        await_that("the inbox to be stuck in a batch", async || {
            self.rig.broker.depth(&queue).await > 200
        })
        .await;
        self.instances[active].process.kill();
        self.database_proxy.set(Mode::Pass);
        self.instances[active] = self.rig.start().await;
    }

    pub async fn reload(&mut self) {
        super::reloads::reload_all(&self.rig, &mut self.instances).await;
    }

    /// It wakes with messages that its successor is storing too.
    pub async fn freeze_until_replaced(&mut self) {
        let active = self.active().await;
        let before = self.stored().await[1 - active].unwrap();
        self.instances[active].process.signal(Signal::SIGSTOP);
        self.instances[1 - active].await_metric_above(STORED, before).await;
        self.instances[active].process.signal(Signal::SIGCONT);
    }

    /// Lasts through the death of the instance that met it.
    pub async fn refuse_everything(&mut self) {
        let active = self.active().await;
        self.rig
            .sql(self.rig.flavor.pick(
                "CREATE OR REPLACE FUNCTION {t}_no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE program_limit_exceeded; END $$;
                 CREATE TRIGGER {t}_no BEFORE INSERT ON {t} FOR EACH ROW EXECUTE FUNCTION {t}_no()",
                "CREATE TRIGGER {t}_no BEFORE INSERT ON {t} FOR EACH ROW SIGNAL SQLSTATE '45000'",
                "",
            ))
            .await;
        self.instances[active].await_metric("inbox_stalled", 1).await;
        // Its successor meets the same trouble.
        self.instances[active].process.kill();
        self.instances[1 - active].await_metric("inbox_stalled", 1).await;
        self.instances[active] = self.rig.start().await;
        self.rig
            .sql(self.rig.flavor.pick("DROP TRIGGER {t}_no ON {t}", "DROP TRIGGER {t}_no", ""))
            .await;
    }

    /// Goes before each fault: cures the dead rows, and sends a message that the table rejects.
    pub async fn meddle(&mut self) {
        self.cure().await;
        self.rig.broker.publish(&self.rig.fill("{t}.in"), [message("unfit")]).await;
        self.rejected += 1;
    }

    async fn cure(&mut self) {
        let dead = self.rig.sql("SELECT id, content FROM {t} WHERE dead_at IS NOT NULL AND processed_at IS NULL LIMIT 1000").await;
        let [ids, bodies] = [0, 1]
            .map(|column| Vec::from_iter(dead.iter().map(|row| row[column].as_deref().unwrap())));
        if !ids.is_empty() {
            self.rig
                .sql(&format!(
                    "INSERT INTO {{t}}_cures VALUES ({})",
                    bodies.iter().map(|it| Arrival::of(it, String::new()).body).join("), (")
                ))
                .await;
            self.cured += self.rig.json(&[&["inbox", "retry"], &ids[..]].concat()).await["changed"]
                .as_u64()
                .unwrap();
        }
    }

    /// The workers' effects in their order, once the queue is empty and every row is processed.
    pub async fn finish(mut self) -> Vec<Arrival> {
        self.instances.pop().unwrap().stop().await;
        self.instances.pop().unwrap().stop().await;
        self.rig.drain().await;
        let _waking = self.rig.start().await;
        let mut left = usize::MAX;
        while left > 0 {
            let before = left;
            let goes_on = comes_to_hold(async || {
                self.cure().await;
                left = self.rig.count("processed_at IS NULL").await;
                left < before
            })
            .await;
            assert!(self.workers.try_join_next().is_none(), "a worker has ended");
            assert!(
                goes_on,
                "the workers are stuck: {}",
                self.rig.succeed(&["inbox", "list"]).await
            );
        }
        self.stop_workers().await;
        assert_eq!(self.rig.finding("lost_messages").await, "");
        assert!(self.cured > 0, "no row died");
        // A crash between its copy and its ack repeats a dead letter.
        let letters = self.rig.broker.take_all(&self.rig.fill("{t}.in.dlq")).await;
        assert!(letters.len() >= self.rejected && letters.iter().all(|it| it.data == b"unfit"));
        let rows = self.rig.sql("SELECT body FROM {t}_effects ORDER BY id").await;
        let arrival = |row: Vec<Option<String>>| {
            Arrival::of(row[0].as_ref().unwrap(), row[0].clone().unwrap())
        };
        rows.into_iter().map(arrival).collect()
    }
}

async fn work(mut worker: Worker, table: String, is_ending: Arc<AtomicBool>) {
    let effect = |content: &str| {
        let number = Arrival::of(content, String::new()).body;
        // NULL unless it is cured, which the column refuses.
        let body = match number % POISON_EVERY {
            0 => format!("(SELECT MAX(body) FROM {table}_cures WHERE body = {number})"),
            _ => number.to_string(),
        };
        format!("INSERT INTO {table}_effects (body) VALUES ({body})")
    };
    while !is_ending.load(Relaxed) {
        if worker.turn(effect).await == Turn::Idle {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
