//! A database, as two pools of connections: one for delivery, and one for all other jobs, so that a
//! slow count or search cannot hold up a message.
//!
//! While an outbox is idle and those jobs are quick, all take turns on delivery's connection, so that one is enough.
//! Where the server allows few connections, the pools share those equally. With only one, all jobs take turns on it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use deadpool::managed::Object;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::connector::{Connector, Place};
use super::neighbours::Neighbour;
use super::pool::{MAX_POOL_SIZE, Pool, Turn};
use crate::config::DatabaseSettings;
use crate::store::{CONNECTIONS_NEEDED, ErrorKind, Result, StoreError};
use crate::sync::locked;

/// Of a known limit, these are left for a standby and a command.
const LEFT_FOR_OTHERS: usize = 2;
/// How long a job waits for an open connection to come back before it opens another: while rows move, and otherwise.
const SHORT_PATIENCE: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_millis(100);
/// After a side job has outlasted that patience, none gets delivery's connection for this long.
const SLOW_SPELL: Duration = Duration::from_secs(30);
/// After this it may have been cut without a word, and others may need its place.
const MAX_IDLE: Duration = Duration::from_secs(10);
/// How long a refusal keeps the pools from asking for more.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(30);
/// Before asking again for a connection that the other pool has yet to give up.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Reading, writing and waking; for an inbox, storing.
    Delivery,
    Side,
}

/// It connects when first used, and again after a connection is lost.
#[derive(Clone)]
pub struct Database {
    /// `None` for a command or a lease, whose jobs run one after the other.
    delivery: Option<Arc<Pool>>,
    side: Arc<Pool>,
    state: Arc<Mutex<State>>,
    /// Held by the side job that has a connection of delivery's.
    guest: Arc<tokio::sync::Mutex<()>>,
    /// `None` for a command.
    neighbour: Option<Arc<Neighbour>>,
    /// Any unknown error is taken for the connection's. A server that has become a replica still
    /// answers, and only a new connection finds the primary.
    pub(super) reconnects_on_errors: bool,
}

#[derive(Default)]
pub(super) struct State {
    stated_limit: Option<usize>,
    /// How many it had when the server refused another.
    refusal: Option<(usize, Instant)>,
    /// The outbox has had no ready row for a while.
    is_idle: bool,
    /// When a side job of an idle outbox last took long.
    slow_at: Option<Instant>,
    /// Rises whenever the connections fall under suspicion.
    pub generation: u64,
    pub rebuilt: CancellationToken,
}

/// Unless it is given back, its connection is dropped with whatever that has left open.
pub(super) struct Loan<'a> {
    connection: Option<Object<Connector>>,
    generation: u64,
    turn: Turn<'a>,
    _guest: Option<tokio::sync::MutexGuard<'a, ()>>,
    /// For a side job of an idle outbox: when it began.
    side_job_since: Option<(Instant, &'a Database)>,
}

impl Database {
    /// With a single pool, for a command.
    pub fn new(settings: &DatabaseSettings) -> Self {
        Self::with(Connector::new(settings))
    }

    pub fn for_outbox(settings: &DatabaseSettings) -> Self {
        let database = Self::new(settings);
        let delivery = Pool::new(database.connector().clone());
        let neighbour = Some(Neighbour::on(&settings.url).into());
        Self { delivery: Some(delivery.into()), neighbour, ..database }
    }

    pub fn for_inbox(settings: &DatabaseSettings) -> Self {
        Self { reconnects_on_errors: true, ..Self::for_outbox(settings) }
    }

    /// Connections of its own to the same primary, so that no job can keep a leader from its lease.
    /// It gives each statement at most this long.
    pub fn for_lease(&self, deadline: Duration) -> Self {
        let deadline = deadline.min(self.connector().deadline);
        let connector = Connector { deadline, ..self.connector().clone() };
        Self {
            reconnects_on_errors: true,
            neighbour: self.neighbour.clone(),
            ..Self::with(connector)
        }
    }

    /// Makes a missing SQLite file.
    pub fn creating(settings: &DatabaseSettings) -> Self {
        Self::with(Connector { may_create: true, ..Connector::new(settings) })
    }

    fn with(connector: Connector) -> Self {
        let side = Pool::new(connector).into();
        Self {
            delivery: None,
            side,
            state: Arc::default(),
            guest: Arc::default(),
            neighbour: None,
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

    /// The listed hosts that still take writes, though another has been promoted in their place.
    pub fn stale_primaries(&self) -> Vec<String> {
        match &self.connector().place {
            Place::Servers(hosts) => hosts.stale_primaries(),
            Place::File(_) => Vec::new(),
        }
    }

    pub(super) fn connector(&self) -> &Connector {
        self.side.connector()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.delivery.iter().chain([&self.side]).map(Arc::as_ref)
    }

    fn open_connections(&self) -> usize {
        self.pools().map(Pool::open_connections).sum()
    }

    /// How many connections the pools may have together.
    fn limit(&self) -> usize {
        let state = self.state();
        let learnt = state.refusal.filter(|(_, at)| at.elapsed() < REFUSAL_LIFETIME).map(|it| it.0);
        learnt.into_iter().chain(state.stated_limit).min().unwrap_or(usize::MAX).max(1)
    }

    fn size_of(&self, pool: &Pool) -> usize {
        let share = match &self.delivery {
            None => self.limit(),
            Some(delivery) if std::ptr::eq(pool, &**delivery) => self.limit().div_ceil(2),
            Some(_) => self.limit() / 2,
        };
        share.clamp(1, MAX_POOL_SIZE)
    }

    fn pool_for(&self, priority: Priority) -> &Pool {
        match &self.delivery {
            None => &self.side,
            Some(delivery) if self.limit() == 1 => {
                let side_has_it = self.side.open_connections() > delivery.open_connections();
                if side_has_it { &self.side } else { delivery }
            }
            Some(delivery) if priority == Priority::Delivery => delivery,
            Some(_) => &self.side,
        }
    }

    /// Lets one side job at a time use delivery's pool. If it turns out slow, delivery opens another connection.
    async fn admit_guest(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let are_quick = self.state().slow_at.is_none_or(|at| at.elapsed() > SLOW_SPELL);
        if !are_quick || !self.state().is_idle || self.limit() < usize::MAX {
            return None;
        }
        timeout(PATIENCE, self.guest.lock()).await.ok()
    }

    pub fn set_idle(&self, is_idle: bool) {
        self.state().is_idle = is_idle;
    }

    /// The server allows this user so many connections in all, of which the lease has one.
    pub fn keep_within(&self, limit: Option<usize>) {
        let share =
            |limit: usize| limit.saturating_sub(LEFT_FOR_OTHERS).max(CONNECTIONS_NEEDED).min(limit);
        self.state().stated_limit = limit.map(|limit| share(limit).saturating_sub(1));
    }

    pub(super) async fn borrow(&self, priority: Priority) -> Result<Loan<'_>> {
        let deadline = Instant::now() + self.connector().settings.timeout;
        loop {
            let guest = if priority == Priority::Side { self.admit_guest().await } else { None };
            let pool = self.pool_for(if guest.is_some() { Priority::Delivery } else { priority });
            let is_idle = self.state().is_idle;
            let patience =
                if priority == Priority::Delivery && !is_idle { SHORT_PATIENCE } else { PATIENCE };
            let turn = timeout_at(
                deadline.into(),
                pool.take_turn(patience, is_idle, || self.size_of(pool)),
            )
            .await;
            let turn =
                turn.map_err(|_| StoreError::crowded("all of this outbox's connections are busy"))?;
            let generation = self.state().generation;
            let error = match turn.connection().await {
                Ok(connection) => {
                    let side_job_since =
                        (priority == Priority::Side && is_idle).then(|| (Instant::now(), self));
                    return Ok(Loan {
                        connection: Some(connection),
                        generation,
                        turn,
                        _guest: guest,
                        side_job_since,
                    });
                }
                Err(error) => error,
            };
            drop(turn);
            let open = self.open_connections();
            if error.kind != ErrorKind::Crowded || open == 0 || Instant::now() >= deadline {
                return Err(self.neighbour.iter().fold(error, |error, it| it.explain(error)));
            }
            if self.limit_to(open) {
                tracing::warn!(
                    cause = error.to_string(),
                    "making do with {} connections to the database",
                    open + 1
                );
            } else {
                sleep(REFUSAL_PAUSE).await;
            }
        }
    }

    /// Says whether that limit is news.
    fn limit_to(&self, connections: usize) -> bool {
        let is_news = self.limit() != connections;
        self.state().refusal = Some((connections, Instant::now()));
        self.pools().for_each(|pool| pool.shrink_to(self.size_of(pool)));
        is_news
    }

    pub(super) fn give_back(&self, mut loan: Loan) {
        let pool = loan.turn.pool();
        let is_current = loan.generation == self.state().generation;
        let is_wanted = pool.open_connections() <= self.size_of(pool)
            && self.open_connections() <= self.limit();
        // The connection goes back to its pool as it is dropped here.
        loan.connection.take_if(|_| is_current && is_wanted);
    }

    /// The server refused the lease its connection, which matters most.
    pub fn give_way(&self) {
        let fewer = self.open_connections().saturating_sub(1);
        self.limit_to(fewer);
        for pool in [&self.side].into_iter().chain(&self.delivery) {
            let surplus = self.open_connections().saturating_sub(fewer);
            pool.shrink_to(pool.open_connections().saturating_sub(surplus));
        }
    }

    pub(super) fn forget_idle(&self) {
        self.state().generation += 1;
        self.pools().for_each(|pool| pool.shrink_to(0));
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

    async fn close_idle(&self, idle_for: Duration) {
        futures_util::future::join_all(self.pools().map(|pool| pool.close_idle(idle_for))).await;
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
        if let Some((_, database)) =
            self.side_job_since.filter(|(since, _)| since.elapsed() > PATIENCE)
        {
            database.state().slow_at = Some(Instant::now());
        }
    }
}
