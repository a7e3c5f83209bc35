//! The application: a few connections that commit, and sometimes roll back, small transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{RwLock, RwLockWriteGuard, watch};
use tokio::task::JoinSet;

use super::checker::Written;
use super::stage::Setup;
use crate::database::Connection;
use crate::timers::TimerStatements;
use crate::{Flavor, Rig, Row};

const WRITERS: u32 = 4;
const KEYS_PER_WRITER: u32 = 40;
const MAX_ROWS_PER_TRANSACTION: usize = 20;
const PENDING_TIMERS: usize = 4;
/// Ends the load even if a run hangs.
const MAX_ROWS: u64 = 100_000_000;

pub struct Writers {
    /// Read-locked for each transaction. Holds whether to go on.
    gate: Arc<RwLock<bool>>,
    serial: Arc<AtomicU64>,
    url: watch::Sender<String>,
    tasks: JoinSet<Written>,
}

impl Writers {
    pub fn start(
        rig: &Rig,
        Setup { seed, rows_per_second, source, wraps, timers, .. }: Setup,
    ) -> Self {
        let mut writers = Self {
            gate: Arc::new(RwLock::new(true)),
            serial: Arc::default(),
            url: watch::Sender::new(rig.database_url.clone()),
            tasks: JoinSet::new(),
        };
        for number in 0..WRITERS {
            let writer = Writer {
                url: writers.url.subscribe(),
                name: rig.name.clone(),
                table: if source { "INTO {t}_source" } else { "INTO {t}" },
                // A lock that the relay kept while frozen or cut off would run into this.
                set_up: rig.flavor.pick(
                    "SET lock_timeout = '2s'",
                    "SET innodb_lock_wait_timeout = 1, lock_wait_timeout = 2",
                    "SELECT 1",
                ),
                is_traced: wraps,
                flavor: rig.flavor,
                timers: timers.then(|| TimerStatements::new(rig.flavor, &rig.name)),
                pending_timers: Vec::new(),
                first_key: number * KEYS_PER_WRITER,
                pause: Duration::from_secs(1) * WRITERS * MAX_ROWS_PER_TRANSACTION as u32
                    / 2
                    / rows_per_second,
                random: fastrand::Rng::with_seed(seed.wrapping_add(number.into())),
                written: Written::default(),
            };
            writers.tasks.spawn(writer.run(writers.gate.clone(), writers.serial.clone()));
        }
        writers
    }

    /// No transaction is open while this is held.
    pub async fn pause(&self) -> RwLockWriteGuard<'_, bool> {
        self.gate.write().await
    }

    /// For their next connections, after a failover.
    pub fn move_to(&self, url: &str) {
        self.url.send_replace(url.to_owned());
    }

    /// Waits until they have tried to write this many more rows.
    pub async fn await_rows(&self, rows: u64) {
        let goal = self.serial.load(Ordering::Relaxed) + rows;
        crate::await_that("the writers", async || self.serial.load(Ordering::Relaxed) >= goal)
            .await;
    }

    /// Bodies for rows that someone else inserts.
    pub fn take_bodies(&self, count: u64) -> std::ops::Range<u64> {
        let first = self.serial.fetch_add(count, Ordering::Relaxed);
        first..first + count
    }

    pub async fn stop(&mut self) -> Written {
        *self.pause().await = false;
        let mut all = Written::default();
        for written in std::mem::take(&mut self.tasks).join_all().await {
            all.committed.extend(written.committed);
            all.rolled_back.extend(written.rolled_back);
            all.lock_errors.extend(written.lock_errors);
        }
        all
    }
}

struct Writer {
    url: watch::Receiver<String>,
    name: String,
    table: &'static str,
    set_up: &'static str,
    /// Each writer has keys of its own, so that the order of their rows is defined.
    first_key: u32,
    is_traced: bool,
    flavor: Flavor,
    /// If it also sets timers, and cancels or moves them.
    timers: Option<TimerStatements>,
    /// Each row's id and body.
    pending_timers: Vec<(String, u64)>,
    pause: Duration,
    random: fastrand::Rng,
    written: Written,
}

impl Writer {
    async fn run(mut self, gate: Arc<RwLock<bool>>, serial: Arc<AtomicU64>) -> Written {
        let mut connection = None;
        let mut ticks = tokio::time::interval(self.pause);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let go_on = gate.read().await;
            let count = self.random.usize(1..=MAX_ROWS_PER_TRANSACTION) as u64;
            let first = serial.fetch_add(count, Ordering::Relaxed);
            if !*go_on || first > MAX_ROWS {
                return self.written;
            }
            if let Err(error) = self.write(&mut connection, first..first + count).await {
                let text = error.to_string().to_lowercase();
                if ["deadlock", "lock wait", "lock timeout", "serialize"]
                    .iter()
                    .any(|sign| text.contains(sign))
                {
                    self.written.lock_errors.push(text);
                }
                connection = None;
            }
            if let Some(open) = connection.as_mut().filter(|_| self.timers.is_some()) {
                // Unlike an insert, a cancel may have to wait for the relay.
                let result = self.use_timers(open, serial.fetch_add(1, Ordering::Relaxed)).await;
                connection.take_if(|_| result.is_err());
            }
        }
    }

    /// Sets a timer, and cancels or moves an earlier one at about the time that it fires.
    async fn use_timers(&mut self, connection: &mut Connection, body: u64) -> sqlx::Result<()> {
        let Some(timers) = &self.timers else { return Ok(()) };
        let soon = self.flavor.in_seconds(self.random.i64(0..=1));
        // The relay must then stamp the row, and work out its route's deadline from its `create_time`.
        let (stamp, null) = if self.random.bool() { (", inserted_at", ", NULL") } else { ("", "") };
        let insert = format!(
            "INSERT INTO {name} (exchange, routing_key, content, deliver_at{stamp}) VALUES ('{name}', 'ok', '{body}', {soon}{null}){}",
            self.flavor.pick(" RETURNING id", "; SELECT LAST_INSERT_ID()", " RETURNING id"),
            name = self.name,
        );
        let id = connection.try_run(&insert).await?.concat().pop().flatten().unwrap();
        self.pending_timers.push((id, body));
        if self.pending_timers.len() < PENDING_TIMERS {
            return Ok(());
        }
        let (id, body) = self.pending_timers.swap_remove(self.random.usize(..PENDING_TIMERS));
        // After a failover, another row may have the id.
        let row = format!("id = {id} AND content = '{body}'");
        // Under PostgreSQL's SERIALIZABLE, one writer's cancel can abort another's insert, which would be blamed on the relay.
        let is_postgres = self.flavor == Flavor::Postgres;
        if is_postgres {
            connection.try_run("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        }
        let is_cancelled = match self.random.bool() {
            true => timers.cancel(connection, &row).await?,
            false => timers.move_to(connection, &row, &soon).await.map(|_| false)?,
        };
        if is_postgres {
            connection.try_run("COMMIT").await?;
        }
        match is_cancelled {
            true => self.written.rolled_back.push(body),
            false => self.written.committed.push((body, None)),
        }
        Ok(())
    }

    async fn write(
        &mut self,
        connection: &mut Option<Connection>,
        bodies: std::ops::Range<u64>,
    ) -> sqlx::Result<()> {
        let connection = match connection {
            Some(connection) => connection,
            None => {
                let url = self.url.borrow().clone();
                let connection = connection.insert(Connection::try_open(&url).await?);
                connection.try_run(self.set_up).await?;
                connection
            }
        };
        let mut pick_key = || match self.random.u8(..20) {
            0 => Some(self.first_key),
            1..6 => None,
            _ => Some(self.first_key + self.random.u32(..KEYS_PER_WRITER)),
        };
        let rows: Vec<_> = bodies.map(|body| (body, pick_key())).collect();
        let insert = Row::insert_statement(rows.iter().map(|(body, key)| {
            let row = Row { key: key.map(|key| key.to_string()), ..Row::new(body) };
            if self.is_traced { row.traced(*body + 1, true) } else { row }
        }));
        connection
            .try_run(&format!(
                "BEGIN; {}",
                insert.replace("INTO {t}", self.table).replace("{t}", &self.name)
            ))
            .await?;
        // Now and then a transaction stays open, so that ids commit out of order.
        if self.random.u8(..20) == 0 {
            tokio::time::sleep(self.pause * 3).await;
        }
        if self.random.u8(..20) == 0 {
            self.written.rolled_back.extend(rows.iter().map(|(body, _)| body));
            connection.try_run("ROLLBACK").await?;
        } else {
            connection.try_run("COMMIT").await?;
            self.written.committed.extend(rows);
        }
        Ok(())
    }
}
