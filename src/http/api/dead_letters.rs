//! An inbox's dead letters: looking at them, and moving them back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::actions::{Running, actor, to_its_end};
use super::fields::{Count, InBody, InQuery};
use super::served::{Named, Served};
use crate::admin::{self, DeadLetterList, Redrive};
use crate::config::{InboxSettings, User};
use crate::domain::audit::{Action, Actor};
use crate::domain::dead_letters::Redriven;
use crate::http::error::ApiError;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    #[schemars(with = "Option<u32>", range(min = 1))]
    limit: Option<Count>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedriveRequest {
    /// The most messages to move. The default is all.
    #[schemars(with = "Option<u32>")]
    limit: Option<Count>,
    /// Only count them.
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct RedriveReport {
    queue: String,
    /// The depth of the dead-letter queue before the redrive.
    found: u32,
    moved: u64,
    dry_run: bool,
    /// Those that were dropped, since their deadline has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    expired: Option<u64>,
}

pub async fn list(
    Named(served): Named,
    InQuery(query): InQuery<ListQuery>,
) -> Answer<DeadLetterList> {
    let limit = query.limit.map_or(admin::DEFAULT_LISTED, |it| it.0);
    to_its_end(async move {
        let InboxSettings { broker, queue, .. } = served.inbox()?;
        let _turn = served.turn().await?;
        Ok(Json(admin::list_dead_letters(broker, queue, limit).await?))
    })
    .await
}

pub async fn redrive(
    Named(served): Named,
    Extension(user): Extension<User>,
    InBody(RedriveRequest { limit, dry_run }): InBody<RedriveRequest>,
) -> Answer<RedriveReport> {
    let limit = limit.map(|it| it.0.try_into().unwrap_or(u32::MAX));
    to_its_end(redrive_now(served, actor(user), limit, dry_run)).await
}

async fn redrive_now(
    served: Arc<Served>,
    actor: Actor,
    limit: Option<u32>,
    dry_run: bool,
) -> Answer<RedriveReport> {
    let InboxSettings { broker, queue, .. } = served.inbox()?;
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
    let expired = Some(expired.into_inner()).filter(|count| *count > 0);
    Ok(Json(RedriveReport { queue: queue.clone(), found, moved, dry_run, expired }))
}
