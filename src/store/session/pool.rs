//! A few connections, which jobs borrow for one statement at a time.

use std::time::Duration;

use deadpool::managed::{self, Object, PoolError, QueueMode};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::connection::Connection;
use super::connector::Connector;
use crate::store::{ErrorKind, Result, StoreError};

pub const MAX_POOL_SIZE: usize = 5;

pub struct Pool {
    connections: managed::Pool<Connector>,
    /// How many turns are taken. The library's own limit cannot be lowered while connections are lent.
    lent: watch::Sender<usize>,
    /// Gives the turns in order.
    queue: Mutex<()>,
}

/// The right to use one connection.
pub struct Turn<'a>(&'a Pool);

impl Pool {
    pub fn new(connector: Connector) -> Self {
        // The last used is taken first, so that those not needed grow old.
        let builder =
            managed::Pool::builder(connector).max_size(MAX_POOL_SIZE).queue_mode(QueueMode::Lifo);
        Self {
            connections: builder.build().expect("a pool without timeouts needs no runtime"),
            lent: watch::Sender::new(0),
            queue: Mutex::default(),
        }
    }

    pub fn connector(&self) -> &Connector {
        self.connections.manager()
    }

    /// Waits until fewer than `size` turns are taken. Before that, it waits a while for an open connection to come
    /// back. With `prefers_one` it does so even if another is free, so that the other grows old and is closed.
    pub async fn take_turn(
        &self,
        patience: Duration,
        prefers_one: bool,
        size: impl Fn() -> usize,
    ) -> Turn<'_> {
        let _first_in_queue = self.queue.lock().await;
        let mut lent = self.lent.subscribe();
        if *lent.borrow() > 0 && (prefers_one || self.connections.status().available == 0) {
            // Either end of the wait will do.
            let _ = timeout(patience, lent.changed()).await;
        }
        drop(lent.wait_for(|lent| *lent < size()).await.expect("the pool holds the sender"));
        self.lent.send_modify(|lent| *lent += 1);
        Turn(self)
    }

    /// Lent or idle.
    pub fn open_connections(&self) -> usize {
        self.connections.status().size
    }

    /// Drops idle connections until at most `size` are open.
    pub fn shrink_to(&self, size: usize) {
        let mut surplus = self.open_connections().saturating_sub(size);
        self.connections.retain(|_, _| {
            let is_kept = surplus == 0;
            surplus = surplus.saturating_sub(1);
            is_kept
        });
    }

    pub async fn close_idle(&self, idle_for: Duration) {
        let old = self.connections.retain(|_, metrics| metrics.last_used() < idle_for).removed;
        futures_util::future::join_all(old.into_iter().map(Connection::close)).await;
    }
}

impl Turn<'_> {
    pub async fn connection(&self) -> Result<Object<Connector>> {
        self.0.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => StoreError::new(ErrorKind::Outage, other.to_string()),
        })
    }

    pub fn pool(&self) -> &Pool {
        self.0
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.lent.send_modify(|lent| *lent -= 1);
    }
}
