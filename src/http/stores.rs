//! The API's connections to one outbox. They are few, so that no client can crowd the database.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::error::ApiError;
use crate::config::OutboxSettings;
use crate::store::Store;

const MAX_CONNECTIONS: usize = 3;
const MAX_WAIT: Duration = Duration::from_secs(5);
/// A connection that has been idle longer may have been cut without a word.
const MAX_IDLE: Duration = Duration::from_secs(10);

pub struct Stores {
    pub outbox: OutboxSettings,
    turns: Semaphore,
    idle: Mutex<Vec<(Store, Instant)>>,
}

/// A store on loan. It goes back when dropped; a statement cut short has closed its connection.
pub struct Loan<'a> {
    pub store: Store,
    lender: &'a Stores,
    _turn: SemaphorePermit<'a>,
}

impl Stores {
    pub fn new(outbox: &OutboxSettings) -> Self {
        Self {
            outbox: outbox.clone(),
            turns: Semaphore::new(MAX_CONNECTIONS),
            idle: Mutex::default(),
        }
    }

    pub async fn lend(&self) -> Result<Loan<'_>, ApiError> {
        let Ok(Ok(turn)) = timeout(MAX_WAIT, self.turns.acquire()).await else {
            let cause =
                "the database is slow or unreachable, or too many requests are waiting for it";
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, cause.to_owned()));
        };
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
        let store =
            idle.pop().map_or_else(|| Store::new(&self.outbox.database), |(store, _)| store);
        Ok(Loan { store, lender: self, _turn: turn })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let store = std::mem::replace(&mut self.store, Store::new(&self.lender.outbox.database));
        self.lender
            .idle
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((store, Instant::now()));
    }
}
