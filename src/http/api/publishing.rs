//! The routes that steer an outbox's publishing: its pause, and its replays in the background.

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::Answer;
use super::actions::{actor, to_its_end};
use super::served::{Id, Named};
use crate::admin::{self, Replay};
use crate::config::User;

#[derive(Serialize, JsonSchema)]
pub struct Paused {
    paused: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Replays {
    replays: Vec<Replay>,
}

pub async fn pause(named: Named, Extension(user): Extension<User>) -> Answer<Paused> {
    set_paused(named, user, true).await
}

pub async fn resume(named: Named, Extension(user): Extension<User>) -> Answer<Paused> {
    set_paused(named, user, false).await
}

async fn set_paused(Named(it): Named, user: User, paused: bool) -> Answer<Paused> {
    to_its_end(async move {
        let _turn = it.turn().await?;
        Ok(Json(Paused { paused: admin::set_paused(&it.database, paused, &actor(user)).await? }))
    })
    .await
}

pub async fn replays(Named(it): Named) -> Answer<Replays> {
    let _turn = it.turn().await?;
    Ok(Json(Replays { replays: admin::replays(&it.database).await? }))
}

pub async fn stop_replay(
    Named(it): Named,
    Extension(user): Extension<User>,
    Id(id): Id,
) -> Answer<Replay> {
    to_its_end(async move {
        let _turn = it.turn().await?;
        Ok(Json(admin::stop_replay(&it.database, id, &actor(user)).await?))
    })
    .await
}
