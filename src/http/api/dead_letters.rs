//! An inbox's dead letters: looking at them, and moving them back.

use std::sync::atomic::{AtomicU64, Ordering};

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde_json::json;

use super::actions::{Running, to_its_end};
use super::fields::Fields;
use super::{Answer, Body, Named, Parameters, Served, actor};
use crate::admin::{self, Redrive, Target};
use crate::config::{InboxSettings, User};
use crate::domain::audit::{Action, Actor};
use crate::domain::dead_letters::Redriven;
use crate::http::error::ApiError;

pub async fn list(Named(served): Named, query: Parameters) -> Answer {
    let mut fields = Fields(query?.0);
    let limit = fields.count("limit")?.unwrap_or(admin::DEFAULT_LISTED);
    fields.finish()?;
    to_its_end(async move {
        let InboxSettings { broker, queue, .. } = inbox_of(&served)?;
        let _turn = served.turn().await?;
        Ok(Json(json!(admin::list_dead_letters(broker, queue, limit).await?)))
    })
    .await
}

pub async fn redrive(Named(served): Named, Extension(user): Extension<User>, body: Body) -> Answer {
    let mut fields = Fields(body?.0);
    let limit = fields.count("limit")?.map(|it| it.try_into().unwrap_or(u32::MAX));
    let dry_run = fields.take("dry_run")?;
    fields.finish()?;
    to_its_end(redrive_now(served, actor(user), limit, dry_run)).await
}

async fn redrive_now(
    served: Arc<Served>,
    actor: Actor,
    limit: Option<u32>,
    dry_run: bool,
) -> Answer {
    let InboxSettings { broker, queue, .. } = inbox_of(&served)?;
    let _turn = served.turn().await?;
    let redrive = Redrive::count(broker, queue, limit).await?;
    let found = redrive.found;
    let mut moved = 0;
    let expired = AtomicU64::new(0);
    if dry_run {
        redrive.close().await;
    } else {
        tracing::info!(
            queue,
            user = actor.name,
            messages = redrive.wanted(),
            "redrive through the API"
        );
        let running =
            served.actions.begin(Running::new(Action::Redrive, None, redrive.wanted().into()));
        let count = |end| {
            running.advance(1);
            expired.fetch_add(u64::from(end == Redriven::Expired), Ordering::Relaxed);
        };
        let result = redrive.run(Some((&served.target, &served.database)), &actor, count).await;
        moved = running.done() - expired.load(Ordering::Relaxed);
        result.map_err(|error| {
            let ApiError(status, cause) = error.into();
            ApiError(status, format!("stopped after moving {moved} of {found} messages: {cause}"))
        })?;
    }
    let mut answer = json!({ "queue": queue, "found": found, "moved": moved, "dry_run": dry_run });
    if let expired @ 1.. = expired.into_inner() {
        answer["expired"] = expired.into();
    }
    Ok(Json(answer))
}

fn inbox_of(served: &Served) -> Result<&InboxSettings, ApiError> {
    match &served.target {
        Target::Inbox(inbox) => Ok(inbox),
        _ => Err(ApiError(StatusCode::NOT_FOUND, "only an inbox has dead letters".to_owned())),
    }
}
