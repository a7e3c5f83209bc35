//! The JSON API under `/api/v1`.

mod actions;
mod dead_letters;
mod fields;
mod overview;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::{Map, Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use self::actions::{Actions, amend, to_its_end};
use self::fields::{Fields, bad_request};
use self::overview::Glance;
use super::error::ApiError;
use crate::admin::{self, AdminError, Observer, Request, Target};
use crate::config::{Settings, User};
use crate::domain::audit::{Actor, Via};
use crate::domain::filter::parse_id;
use crate::store::{Amendment, AuditRequest, Database};
use crate::telemetry::{InboxHealth, Metrics, OutboxHealth};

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
    health: Health,
}

/// What this instance knows of it without reading a table.
enum Health {
    Outbox(Arc<OutboxHealth>),
    Inbox(Arc<InboxHealth>),
}

/// The outbox or inbox that the path names.
struct Named(Arc<Served>);

type Shared = State<Arc<Api>>;
type Answer = Result<Json<Value>, ApiError>;
type Body = Result<Json<Map<String, Value>>, JsonRejection>;
type Parameters = Result<Query<Map<String, Value>>, QueryRejection>;
type RowPath = Result<Path<(String, String)>, PathRejection>;

/// The databases are those of the outboxes, and then those of the inboxes.
pub fn router(settings: &Settings, metrics: Arc<Metrics>, databases: &[Database]) -> Router {
    let outboxes = settings.outboxes.iter().cloned().map(Target::Outbox);
    let targets = outboxes.chain(settings.inboxes.iter().cloned().map(Target::Inbox));
    let of_outboxes = metrics.health.outboxes.iter().cloned().map(Health::Outbox);
    let healths = of_outboxes.chain(metrics.health.inboxes.iter().cloned().map(Health::Inbox));
    let served = itertools::izip!(targets, databases.iter().cloned(), healths).map(
        |(target, database, health)| {
            let turns = Semaphore::new(MAX_REQUESTS);
            Arc::new(Served {
                target,
                database,
                turns,
                actions: Actions::default(),
                glance: Glance::default(),
                health,
            })
        },
    );
    let (outboxes, inboxes) = served.partition(|it| it.target.outbox().is_some());
    let mut router = Router::new();
    for base in ["/outboxes/{name}", "/inboxes/{queue}"] {
        router = router
            .route(base, get(status))
            .route(&format!("{base}/failures"), get(failures))
            .route(&format!("{base}/rows"), get(rows))
            .route(&format!("{base}/rows/{{id}}"), get(row))
            .route(&format!("{base}/rows/{{id}}/content"), get(content))
            .route(&format!("{base}/actions"), get(running))
            .route(&format!("{base}/audit"), get(audit));
    }
    router
        .route("/overview", get(overview::overview))
        .route("/outboxes", get(overview::instance))
        .route("/inboxes/{queue}/retry", post(retry))
        .route("/inboxes/{queue}/skip", post(give_up))
        .route("/inboxes/{queue}/dead_letters", get(dead_letters::list))
        .route("/inboxes/{queue}/redrive", post(dead_letters::redrive))
        .route("/outboxes/{name}/rows/{id}/preview", get(preview))
        .route("/outboxes/{name}/replay", post(replay))
        .route("/outboxes/{name}/replays", get(replays))
        .route("/outboxes/{name}/replays/{id}/stop", post(stop_replay))
        .route("/outboxes/{name}/discard", post(give_up))
        .route("/outboxes/{name}/pause", post(|named, user| set_paused(named, user, true)))
        .route("/outboxes/{name}/resume", post(|named, user| set_paused(named, user, false)))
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
                let known = match &self.health {
                    Health::Inbox(health) => health.get().dead_letters,
                    Health::Outbox(_) => None,
                };
                let dead_letters = known.unwrap_or(Err("the broker has not answered yet".into()));
                json!(admin::inbox_status(inbox, &self.database, dead_letters).await?)
            }
        })
    }

    fn observer(&self) -> Observer {
        let database_error = match &self.health {
            Health::Outbox(health) => health.get().database_error,
            Health::Inbox(health) => health.get().database_error,
        };
        Observer::Instance { database_error }
    }
}

fn actor(user: User) -> Actor {
    Actor { name: user.name, via: Via::Api }
}

fn row_id(path: RowPath) -> Result<i64, ApiError> {
    let Path((_, id)) = path?;
    parse_id(&id).map_err(bad_request)
}

async fn status(Named(it): Named) -> Answer {
    let _turn = it.turn().await?;
    it.status().await.map(Json)
}

async fn failures(Named(it): Named) -> Answer {
    let _turn = it.turn().await?;
    Ok(Json(json!({ "failures": admin::failures(&it.target, &it.database).await? })))
}

async fn rows(Named(it): Named, query: Parameters) -> Answer {
    let mut fields = Fields(query?.0);
    let request = Request {
        after: fields.integer("after")?,
        limit: fields.integer("limit")?.map_or(DEFAULT_PAGE_ROWS, |it| it.try_into().unwrap_or(0)),
        newest_first: fields.flag("newest_first")?,
        filter: fields.into_filter()?,
        search_time: SEARCH_TIME,
    };
    let _turn = it.turn().await?;
    Ok(Json(json!(admin::page(&it.target, &it.database, &it.observer(), &request, drop).await?)))
}

async fn row(Named(it): Named, path: RowPath) -> Answer {
    let id = row_id(path)?;
    let _turn = it.turn().await?;
    Ok(Json(json!(admin::row(&it.target, &it.database, &it.observer(), id).await?)))
}

/// As a file of no particular type, so that no browser runs it.
async fn content(Named(it): Named, path: RowPath) -> Result<impl IntoResponse, ApiError> {
    let id = row_id(path)?;
    let _turn = it.turn().await?;
    let body = admin::body(&it.target, &it.database, id).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"row-{id}.bin\"")),
    ];
    Ok((headers, body))
}

async fn audit(Named(it): Named, query: Parameters) -> Answer {
    let mut fields = Fields(query?.0);
    let request = AuditRequest {
        before: fields.integer("before")?,
        older_than: None,
        limit: fields.count("limit")?.unwrap_or(DEFAULT_PAGE_ROWS),
    };
    fields.finish()?;
    let _turn = it.turn().await?;
    Ok(Json(json!(admin::audit(&it.target, &it.database, request).await?)))
}

async fn preview(Named(it): Named, path: RowPath) -> Answer {
    let id = row_id(path)?;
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

async fn replay(Named(it): Named, Extension(user): Extension<User>, body: Body) -> Answer {
    let mut fields = Fields(body?.0);
    let exchange = fields.take("set_exchange")?;
    let routing_key = fields.take("set_routing_key")?;
    amend(it, actor(user), fields, Amendment::Replay { exchange, routing_key }).await
}

async fn replays(Named(it): Named) -> Answer {
    let _turn = it.turn().await?;
    Ok(Json(json!({ "replays": admin::replays(&it.database).await? })))
}

async fn stop_replay(Named(it): Named, Extension(user): Extension<User>, path: RowPath) -> Answer {
    let Path((_, id)) = path?;
    let id = id.trim().parse().map_err(|_| bad_request(format!("{id:?} is not a replay's id")))?;
    to_its_end(async move {
        let _turn = it.turn().await?;
        Ok(Json(json!(admin::stop_replay(&it.database, id, &actor(user)).await?)))
    })
    .await
}

async fn retry(Named(it): Named, Extension(user): Extension<User>, body: Body) -> Answer {
    let amendment = Amendment::Replay { exchange: None, routing_key: None };
    amend(it, actor(user), Fields(body?.0), amendment).await
}

async fn give_up(Named(it): Named, Extension(user): Extension<User>, body: Body) -> Answer {
    amend(it, actor(user), Fields(body?.0), Amendment::Discard).await
}

async fn set_paused(Named(it): Named, Extension(user): Extension<User>, paused: bool) -> Answer {
    to_its_end(async move {
        let _turn = it.turn().await?;
        Ok(Json(json!({ "paused": admin::set_paused(&it.database, paused, &actor(user)).await? })))
    })
    .await
}
