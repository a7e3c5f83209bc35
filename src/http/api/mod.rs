//! The JSON API under `/api/v1`.

mod actions;
mod fields;
mod overview;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Map, Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use self::actions::{Actions, amend};
use self::fields::Fields;
use self::overview::Glance;
use super::error::ApiError;
use crate::admin::{self, AdminError, Request, Target};
use crate::config::Settings;
use crate::store::{Amendment, Database};
use crate::telemetry::Metrics;

const MAX_BODY_BYTES: usize = 64 << 10;
const DEFAULT_PAGE_ROWS: u64 = 50;
const SEARCH_TIME: Duration = Duration::from_secs(5);
/// For each outbox and inbox, so that no client can crowd its database.
const MAX_REQUESTS: usize = 3;
const MAX_WAIT: Duration = Duration::from_secs(5);

struct Api {
    /// In the order of the settings, like their health.
    outboxes: Vec<Arc<Served>>,
    inboxes: Vec<Arc<Served>>,
    metrics: Arc<Metrics>,
}

struct Served {
    target: Target,
    database: Database,
    turns: Semaphore,
    actions: Actions,
    glance: Glance,
}

/// The outbox or inbox that the path names.
struct Named(Arc<Served>);

type Shared = State<Arc<Api>>;
type Answer = Result<Json<Value>, ApiError>;
type Body = Result<Json<Map<String, Value>>, JsonRejection>;
type RowPath = Result<Path<(String, i64)>, PathRejection>;

/// The databases are those of the outboxes, and then those of the inboxes.
pub fn router(settings: &Settings, metrics: Arc<Metrics>, databases: &[Database]) -> Router {
    let outboxes = settings.outboxes.iter().cloned().map(Target::Outbox);
    let targets = outboxes.chain(settings.inboxes.iter().cloned().map(Target::Inbox));
    let served = targets.zip(databases.iter().cloned()).map(|(target, database)| {
        let turns = Semaphore::new(MAX_REQUESTS);
        Arc::new(Served {
            target,
            database,
            turns,
            actions: Actions::default(),
            glance: Glance::default(),
        })
    });
    let (outboxes, inboxes) = served.partition(|it| it.target.outbox().is_some());
    let mut router = Router::new();
    for base in ["/outboxes/{name}", "/inboxes/{queue}"] {
        router = router
            .route(base, get(status))
            .route(&format!("{base}/failures"), get(failures))
            .route(&format!("{base}/rows"), get(rows))
            .route(&format!("{base}/rows/{{id}}"), get(row))
            .route(&format!("{base}/actions"), get(running));
    }
    router
        .route("/overview", get(overview::overview))
        .route("/outboxes", get(overview::instance))
        .route("/inboxes/{queue}/retry", post(retry))
        .route("/inboxes/{queue}/skip", post(|named, body| give_up(named, body, "skip")))
        .route("/outboxes/{name}/rows/{id}/preview", get(preview))
        .route("/outboxes/{name}/replay", post(replay))
        .route("/outboxes/{name}/discard", post(|named, body| give_up(named, body, "discard")))
        .route("/outboxes/{name}/pause", post(|named| set_paused(named, true)))
        .route("/outboxes/{name}/resume", post(|named| set_paused(named, false)))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(Api { outboxes, inboxes, metrics }))
}

impl FromRequestParts<Arc<Api>> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let Path(path) = Path::<HashMap<String, String>>::from_request_parts(parts, api).await?;
        let (kind, all, name) = match path.get("queue") {
            Some(queue) => ("inbox", &api.inboxes, queue.as_str()),
            None => ("outbox", &api.outboxes, path.get("name").map_or("", String::as_str)),
        };
        let unknown = || ApiError(StatusCode::NOT_FOUND, format!("there is no {kind} {name:?}"));
        all.iter().find(|it| it.target.name() == name).cloned().map(Self).ok_or_else(unknown)
    }
}

impl Served {
    /// Waits for the request's turn at the database, which lasts as long as the permit.
    async fn turn(&self) -> Result<SemaphorePermit<'_>, ApiError> {
        let Ok(Ok(turn)) = timeout(MAX_WAIT, self.turns.acquire()).await else {
            let cause =
                "the database is slow or unreachable, or too many requests are waiting for it";
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, cause.to_owned()));
        };
        Ok(turn)
    }

    async fn status(&self) -> Result<Value, ApiError> {
        Ok(match &self.target {
            Target::Outbox(outbox) => json!(admin::status(outbox, &self.database).await?),
            Target::Inbox(inbox) | Target::InboxTable(inbox) => {
                json!(admin::inbox_status(inbox, &self.database).await?)
            }
        })
    }
}

async fn status(Named(it): Named) -> Answer {
    let _turn = it.turn().await?;
    it.status().await.map(Json)
}

async fn failures(Named(it): Named) -> Answer {
    let _turn = it.turn().await?;
    Ok(Json(json!({ "failures": admin::failures(&it.target, &it.database).await? })))
}

async fn rows(
    Named(it): Named,
    query: Result<Query<Map<String, Value>>, QueryRejection>,
) -> Answer {
    let mut fields = Fields(query?.0);
    let request = Request {
        after: fields.integer("after")?,
        limit: fields.integer("limit")?.map_or(DEFAULT_PAGE_ROWS, |it| it.try_into().unwrap_or(0)),
        newest_first: fields.flag("newest_first")?,
        filter: fields.into_filter()?,
        search_time: SEARCH_TIME,
    };
    let _turn = it.turn().await?;
    Ok(Json(json!(admin::page(&it.target, &it.database, &request, drop).await?)))
}

async fn row(Named(it): Named, path: RowPath) -> Answer {
    let Path((_, id)) = path?;
    let _turn = it.turn().await?;
    Ok(Json(json!(admin::row(&it.target, &it.database, id).await?)))
}

async fn preview(Named(it): Named, path: RowPath) -> Answer {
    let Path((_, id)) = path?;
    let _turn = it.turn().await?;
    let mut found = None;
    let keep = |preview| {
        found = Some(preview);
        Ok::<_, AdminError>(())
    };
    if let Target::Outbox(outbox) = &it.target {
        admin::preview(outbox, &it.database, &[id], keep).await?;
    }
    Ok(Json(json!(found.ok_or_else(|| it.target.no_such_row(id))?)))
}

async fn running(Named(it): Named) -> Json<Value> {
    Json(json!({ "actions": it.actions.running() }))
}

async fn replay(Named(it): Named, body: Body) -> Answer {
    let mut fields = Fields(body?.0);
    let exchange = fields.take("set_exchange")?;
    let routing_key = fields.take("set_routing_key")?;
    amend(it, fields, "replay", Amendment::Replay { exchange, routing_key }).await
}

async fn retry(Named(it): Named, body: Body) -> Answer {
    amend(it, Fields(body?.0), "retry", Amendment::Replay { exchange: None, routing_key: None })
        .await
}

async fn give_up(Named(it): Named, body: Body, action: &'static str) -> Answer {
    amend(it, Fields(body?.0), action, Amendment::Discard).await
}

async fn set_paused(Named(it): Named, paused: bool) -> Answer {
    let _turn = it.turn().await?;
    Ok(Json(json!({ "paused": admin::set_paused(&it.database, paused).await? })))
}
