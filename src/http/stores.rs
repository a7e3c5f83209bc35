//! The API's way to one outbox. Requests take turns, so that no client can crowd the database.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::error::ApiError;
use crate::config::OutboxSettings;
use crate::store::{Pool, Priority, Store};

const MAX_REQUESTS: usize = 3;
const MAX_WAIT: Duration = Duration::from_secs(5);

pub struct Stores {
    pub outbox: OutboxSettings,
    turns: Semaphore,
    pool: Arc<Pool>,
}

pub struct Loan<'a> {
    pub store: Store,
    _turn: SemaphorePermit<'a>,
}

impl Stores {
    pub fn new(outbox: &OutboxSettings, pool: &Arc<Pool>) -> Self {
        Self { outbox: outbox.clone(), turns: Semaphore::new(MAX_REQUESTS), pool: pool.clone() }
    }

    pub async fn lend(&self) -> Result<Loan<'_>, ApiError> {
        let Ok(Ok(turn)) = timeout(MAX_WAIT, self.turns.acquire()).await else {
            let cause =
                "the database is slow or unreachable, or too many requests are waiting for it";
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, cause.to_owned()));
        };
        Ok(Loan { store: Store::pooled(&self.pool, Priority::Side), _turn: turn })
    }
}
