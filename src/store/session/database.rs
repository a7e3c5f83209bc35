//! A database, as a pool of connections that jobs borrow for one statement at a time.
//!
//! How many connections the server allows can change at any time. So a job takes its turn as a
//! share of a fixed whole, and the fewer connections there are, the larger that share is.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use deadpool::managed::{Object, Pool, PoolError, QueueMode};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::connector::{Connector, Place};
use crate::config::DatabaseSettings;
use crate::store::sql::Sql;
use crate::store::{CONNECTIONS_NEEDED, ErrorKind, Result, StoreError};
use crate::sync::locked;

/// As many as a leader has jobs.
const MAX_CONNECTIONS: usize = 12;
/// Divides evenly among any number of connections up to that.
const WHOLE: usize = 27_720;
/// Of a known limit, these are left for a standby and a command.
const LEFT_FOR_OTHERS: usize = 2;
/// How long a side job waits for the others to end before it takes a connection beside them.
const SIDE_PATIENCE: Duration = Duration::from_millis(100);
/// After this it may have been cut without a word, and others may need its place.
const MAX_IDLE: Duration = Duration::from_secs(10);
/// How long a refusal keeps the pool from asking for more.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Reading, writing and waking.
    Delivery,
    /// All other jobs, which together get at most half of the connections.
    Side,
}

/// It connects when first used, and again after a connection is lost.
#[derive(Clone)]
pub struct Database {
    pool: Pool<Connector>,
    turns: Arc<[Semaphore; 2]>,
    state: Arc<Mutex<State>>,
    pub(super) reconnects_on_errors: bool,
}

#[derive(Default)]
pub(super) struct State {
    stated_limit: Option<usize>,
    /// How many it had when the server refused another.
    refusal: Option<(usize, Instant)>,
    /// Rises whenever the connections fall under suspicion.
    pub generation: u64,
    pub rebuilt: CancellationToken,
    pub scope: Sql,
}

/// Unless it is given back, its connection is dropped with whatever that has left open.
pub(super) struct Loan<'a> {
    connection: Option<Object<Connector>>,
    pub generation: u64,
    _turns: [Option<SemaphorePermit<'a>>; 2],
}

impl Database {
    pub fn new(settings: &DatabaseSettings) -> Self {
        Self::with(Connector::new(settings))
    }

    /// Another pool for the same database, which agrees with this one on the primary. It gives each
    /// statement at most this long, and takes any unknown error for the connection's: a server that has
    /// become a replica still answers, and only a new connection finds the primary.
    pub fn separate(&self, deadline: Duration) -> Self {
        let deadline = deadline.min(self.connector().deadline);
        Self {
            reconnects_on_errors: true,
            ..Self::with(Connector { deadline, ..self.connector().clone() })
        }
    }

    /// Makes a missing SQLite file.
    pub fn creating(settings: &DatabaseSettings) -> Self {
        Self::with(Connector { may_create: true, ..Connector::new(settings) })
    }

    /// The listed hosts that still take writes, though another has been promoted in their place.
    pub fn stale_primaries(&self) -> Vec<String> {
        match &self.connector().place {
            Place::Servers(hosts) => hosts.stale_primaries(),
            Place::File(_) => Vec::new(),
        }
    }

    fn with(connector: Connector) -> Self {
        // The last used is taken first, so that those not needed grow old.
        let pool = Pool::builder(connector).max_size(MAX_CONNECTIONS).queue_mode(QueueMode::Lifo);
        Self {
            pool: pool.build().expect("a pool without timeouts needs no runtime"),
            turns: Arc::new([WHOLE; 2].map(Semaphore::new)),
            state: Arc::default(),
            reconnects_on_errors: false,
        }
    }

    /// Does some work on connections of its own, and closes them.
    pub async fn visit<T>(settings: &DatabaseSettings, work: impl AsyncFnOnce(&Self) -> T) -> T {
        let database = Self::new(settings);
        let result = work(&database).await;
        database.close().await;
        result
    }

    pub(super) fn connector(&self) -> &Connector {
        self.pool.manager()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    fn capacity(&self) -> usize {
        let state = self.state();
        let learnt = state.refusal.filter(|(_, at)| at.elapsed() < REFUSAL_LIFETIME).map(|it| it.0);
        learnt.into_iter().chain(state.stated_limit).fold(MAX_CONNECTIONS, usize::min).max(1)
    }

    /// The server allows this user so many connections in all, of which the lease has one.
    pub fn keep_within(&self, limit: Option<usize>) {
        let share =
            |limit: usize| limit.saturating_sub(LEFT_FOR_OTHERS).max(CONNECTIONS_NEEDED).min(limit);
        self.state().stated_limit = limit.map(|limit| share(limit).saturating_sub(1));
    }

    pub(super) async fn borrow(&self, priority: Priority) -> Result<Loan<'_>> {
        loop {
            let turns = timeout(self.connector().settings.timeout, self.await_turn(priority)).await;
            let busy = |_| StoreError::crowded("all of this outbox's connections are busy");
            let _turns = turns.map_err(busy)?;
            let generation = self.state().generation;
            let error = match self.pool.get().await {
                Ok(it) => return Ok(Loan { connection: Some(it), generation, _turns }),
                Err(PoolError::Backend(error)) => error,
                Err(other) => StoreError::new(ErrorKind::Outage, other.to_string()),
            };
            let others = self.in_use() + self.pool.status().available;
            if error.kind != ErrorKind::Crowded || others == 0 {
                return Err(error);
            }
            if self
                .state()
                .refusal
                .replace((others, Instant::now()))
                .is_none_or(|it| it.0 != others)
            {
                let cause = error.to_string();
                let in_all = others + 1;
                tracing::warn!(cause, "making do with {in_all} connections to the database");
            }
        }
    }

    async fn await_turn(&self, priority: Priority) -> [Option<SemaphorePermit<'_>>; 2] {
        let [all_jobs, side_jobs] = &*self.turns;
        let mut side_turn = None;
        if priority == Priority::Side {
            let share = WHOLE / (self.capacity() / 2).max(1);
            let patience =
                if self.pool.status().available > 0 { Duration::ZERO } else { SIDE_PATIENCE };
            side_turn = match timeout(patience, side_jobs.acquire_many(WHOLE as u32)).await {
                Ok(alone) => alone.ok().and_then(|mut whole| whole.split(share)),
                Err(_) => side_jobs.acquire_many(share as u32).await.ok(),
            };
        }
        let turn = all_jobs.acquire_many((WHOLE / self.capacity()) as u32).await.ok();
        // Jobs that began before the capacity fell hold too small a share.
        while self.in_use() >= self.capacity() {
            tokio::time::sleep(SIDE_PATIENCE / 10).await;
        }
        [side_turn, turn]
    }

    /// Those that are lent, or being opened.
    fn in_use(&self) -> usize {
        let status = self.pool.status();
        status.size - status.available + status.waiting
    }

    pub(super) fn give_back(&self, mut loan: Loan) {
        let is_current = loan.generation == self.state().generation;
        loan.connection.take_if(|_| is_current && self.pool.status().size <= self.capacity());
    }

    /// The server refused the lease its connection, which matters most.
    pub fn give_way(&self) {
        self.state().refusal = Some((self.pool.status().size.saturating_sub(1), Instant::now()));
        let mut has_dropped_one = false;
        self.pool.retain(|_, _| std::mem::replace(&mut has_dropped_one, true));
    }

    pub(super) fn forget_idle(&self) {
        self.state().generation += 1;
        self.pool.retain(|_, _| false);
    }

    /// Drops every connection, and with it any statement of delivery that hangs.
    pub fn rebuild(&self) {
        self.forget_idle();
        std::mem::take(&mut self.state().rebuilt).cancel();
    }

    /// Closes the connections that have not been needed for a while.
    pub async fn tidy(&self) {
        self.close_idle(MAX_IDLE).await;
    }

    pub async fn close(&self) {
        self.close_idle(Duration::ZERO).await;
    }

    async fn close_idle(&self, age: Duration) {
        let old = self.pool.retain(|_, metrics| metrics.last_used() < age).removed;
        futures_util::future::join_all(old.into_iter().map(Connection::close)).await;
    }
}

impl Loan<'_> {
    pub fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("it is taken only as the loan ends")
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        drop(self.connection.take().map(Object::take));
    }
}
