//! `outbox-relay pause` and `outbox-relay resume`

use futures_util::future::join_all;
use serde_json::json;

use super::audit::actor;
use super::failure::{Errors, Failure};
use super::output::Format;
use crate::admin;
use crate::config::{OutboxSettings, Settings};
use crate::store::Database;

pub async fn execute(paused: bool, format: Format, settings: &Settings) -> Result<(), Failure> {
    let actor = actor();
    let change = async |outbox: &OutboxSettings| {
        Database::visit(&outbox.database, async |it| admin::set_paused(it, paused, &actor).await)
            .await
    };
    let outboxes = settings.some_outboxes()?;
    let mut errors = Errors::new(settings);
    let mut entries = Vec::new();
    let mut lines = Vec::new();
    for (OutboxSettings { name, .. }, result) in
        outboxes.iter().zip(join_all(outboxes.iter().map(change)).await)
    {
        if let Some(paused) = errors.note(name, result) {
            entries.push(json!({ "name": name, "paused": paused }));
            lines.push(format!("{} outbox {name}.", if paused { "Paused" } else { "Resumed" }));
        }
    }
    format.print(&json!({ "outboxes": entries }), &lines.join("\n"))?;
    errors.finish()
}
