//! An outbox or inbox as the API serves it, and the parts of a path that name it and its rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::actions::Actions;
use super::fields::bad_request;
use super::glance::Glance;
use crate::admin::{self, InboxStatus, Observer, Status, Target};
use crate::config::{InboxSettings, OutboxSettings};
use crate::domain::filter::parse_id;
use crate::http::Site;
use crate::http::error::ApiError;
use crate::store::Database;
use crate::telemetry::Monitor;

/// For each outbox and inbox, so that no client can crowd its database.
const MAX_REQUESTS: usize = 3;
const MAX_WAIT: Duration = Duration::from_secs(5);

pub struct Served {
    pub target: Target,
    /// The API shares it with the loops.
    pub database: Database,
    /// What this instance knows of it without reading a table.
    pub monitor: Monitor,
    pub(super) actions: Actions,
    pub(super) glance: Glance,
    turns: Semaphore,
}

/// The outbox or inbox that the path names.
pub struct Named(pub Arc<Served>);

/// The row or replay that the path names.
pub struct Id(pub i64);

impl Served {
    pub fn new(target: Target, monitor: Monitor) -> Self {
        let database = match &target {
            Target::Outbox(outbox) => Database::for_outbox(&outbox.database),
            inbox => Database::for_inbox(inbox.database()),
        };
        Self {
            target,
            database,
            monitor,
            actions: Actions::default(),
            glance: Glance::default(),
            turns: Semaphore::new(MAX_REQUESTS),
        }
    }

    /// Waits for the request's turn at the database, which lasts as long as the permit.
    pub(super) async fn turn(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let Ok(Ok(turn)) = timeout(MAX_WAIT, self.turns.acquire()).await else {
            let cause =
                "the database is slow or unreachable, or too many requests are waiting for it";
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, cause.to_owned()));
        };
        Ok(turn)
    }

    pub(super) fn outbox(&self) -> Result<&OutboxSettings, ApiError> {
        self.target.outbox().ok_or_else(|| not_found("outbox", self.target.name()))
    }

    pub(super) fn inbox(&self) -> Result<&InboxSettings, ApiError> {
        match &self.target {
            Target::Inbox(inbox) => Ok(inbox),
            other => Err(not_found("inbox", other.name())),
        }
    }

    pub(super) async fn outbox_status(&self) -> Result<Status, ApiError> {
        Ok(admin::status(self.outbox()?, &self.database).await?)
    }

    pub(super) async fn inbox_status(&self) -> Result<InboxStatus, ApiError> {
        let known = match &self.monitor {
            Monitor::Inbox(health, _) => health.get().dead_letters,
            Monitor::Outbox(..) => None,
        };
        let dead_letters = known.unwrap_or(Err("the broker has not answered yet".into()));
        Ok(admin::inbox_status(self.inbox()?, &self.database, dead_letters).await?)
    }

    pub(super) fn observer(&self) -> Observer {
        Observer::Instance { database_error: self.monitor.database_error() }
    }
}

fn not_found(kind: &str, name: &str) -> ApiError {
    ApiError(StatusCode::NOT_FOUND, format!("there is no {kind} {name:?}"))
}

async fn path_of(parts: &mut Parts) -> Result<HashMap<String, String>, ApiError> {
    Ok(Path::from_request_parts(parts, &()).await?.0)
}

impl FromRequestParts<Arc<Site>> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, ApiError> {
        let path = path_of(parts).await?;
        let is_outbox = !path.contains_key("queue");
        let name = path.get("queue").or(path.get("name")).map_or("", String::as_str);
        let is_named = |it: &&Arc<Served>| {
            it.target.name() == name && it.target.outbox().is_some() == is_outbox
        };
        let unknown = || not_found(if is_outbox { "outbox" } else { "inbox" }, name);
        site.served().iter().find(is_named).cloned().map(Self).ok_or_else(unknown)
    }
}

impl FromRequestParts<Arc<Site>> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Site>) -> Result<Self, ApiError> {
        let path = path_of(parts).await?;
        if let Some(id) = path.get("replay") {
            let refusal = |_| bad_request(format!("{id:?} is not a replay's id"));
            return parse_id(id).map(Self).map_err(refusal);
        }
        parse_id(path.get("id").map_or("", String::as_str)).map(Self).map_err(bad_request)
    }
}
