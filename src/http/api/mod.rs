//! The JSON API: its routes.

mod actions;
mod amend;
mod dead_letters;
mod fields;
mod glance;
mod openapi;
mod overview;
mod publishing;
mod rows;
mod served;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::header;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};

use self::openapi::Routes;
pub use self::served::Served;
use super::error::ApiError;
use super::{Site, access};

pub const BASE_PATH: &str = "/api/v1";
const MAX_BODY_BYTES: usize = 64 << 10;

type Answer<T> = Result<Json<T>, ApiError>;

pub fn router(site: Arc<Site>) -> Router {
    let (router, document) = routes().finish();
    let document = Bytes::from(document.to_string());
    let describe = async move || ([(header::CONTENT_TYPE, "application/json")], document);
    router
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(site.clone(), access::guard))
        // It needs no token: it is the same for every relay, and generators of clients seldom send one.
        .route("/openapi.json", get(describe))
        .with_state(site)
}

fn routes() -> Routes {
    let mut api = Routes::new();
    api.get(
        "/outboxes",
        "getInstance",
        "This instance's own view, also during an outage",
        overview::instance,
    );
    api.get(
        "/overview",
        "getOverview",
        "Every outbox and inbox with its counts, from memory",
        overview::overview,
    );
    add_outbox_routes(&mut api, "/outboxes/{name}");
    add_inbox_routes(&mut api, "/inboxes/{queue}");
    add_shared_routes(&mut api, "/outboxes/{name}", "Outbox");
    add_shared_routes(&mut api, "/inboxes/{queue}", "Inbox");
    api
}

fn add_outbox_routes(api: &mut Routes, base: &str) {
    let at = |rest| format!("{base}{rest}");
    api.get(base, "getOutbox", "The backlog, and who leads", rows::outbox_status);
    api.get(
        &at("/rows/{id}/preview"),
        "previewRow",
        "The message that a row becomes",
        rows::preview,
    );
    api.post(&at("/replay"), "replay", "Make rows due now, or send them again", amend::replay);
    api.post(&at("/discard"), "discard", "Give up on rows, and free their keys", amend::give_up);
    api.get(&at("/replays"), "listReplays", "The replays in the background", publishing::replays);
    api.post(
        &at("/replays/{replay}/stop"),
        "stopReplay",
        "Stop one of those",
        publishing::stop_replay,
    );
    api.post(&at("/pause"), "pause", "Stop publishing, on every instance", publishing::pause);
    api.post(&at("/resume"), "resume", "Start publishing again", publishing::resume);
}

fn add_inbox_routes(api: &mut Routes, base: &str) {
    let at = |rest| format!("{base}{rest}");
    api.get(base, "getInbox", "The backlog, and the dead letters' count", rows::inbox_status);
    api.post(&at("/retry"), "retry", "Give rows to the workers again", amend::retry);
    api.post(&at("/skip"), "skip", "Give up on rows, and free their keys", amend::give_up);
    api.get(&at("/dead_letters"), "listDeadLetters", "The first dead letters", dead_letters::list);
    api.post(
        &at("/redrive"),
        "redrive",
        "Move dead letters back to the queue",
        dead_letters::redrive,
    );
}

fn add_shared_routes(api: &mut Routes, base: &str, kind: &str) {
    let at = |rest| format!("{base}{rest}");
    let id = |verb, what| format!("{verb}{kind}{what}");
    api.get(
        &at("/failures"),
        &id("list", "Failures"),
        "The largest groups of failing rows",
        rows::failures,
    );
    api.get(&at("/rows"), &id("list", "Rows"), "A page of rows", rows::page);
    api.get(&at("/rows/{id}"), &id("get", "Row"), "One row, with the start of its body", rows::row);
    api.get(&at("/rows/{id}/content"), &id("get", "Content"), "A row's whole body", rows::content);
    api.get(
        &at("/actions"),
        &id("list", "Actions"),
        "The actions that this instance is running",
        actions::running,
    );
    api.get(&at("/audit"), &id("list", "Audit"), "What operators did, newest first", rows::audit);
}
