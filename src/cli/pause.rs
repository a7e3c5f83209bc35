//! `outbox-relay pause` and `outbox-relay resume`

use serde_json::json;

use super::failure::{Errors, Failure};
use super::output::Format;
use crate::config::Settings;
use crate::store::Store;

pub async fn execute(paused: bool, format: Format, settings: &Settings) -> Result<(), Failure> {
    let (mut errors, mut entries, mut lines) = (Errors::new(settings), Vec::new(), Vec::new());
    for outbox in settings.some_outboxes()? {
        let mut store = Store::new(&outbox.database);
        if let Some(lease) = errors.note(&outbox.name, store.set_paused(paused).await) {
            entries.push(json!({ "name": outbox.name, "paused": lease.paused }));
            lines.push(format!(
                "{} outbox {}.",
                if lease.paused { "Paused" } else { "Resumed" },
                outbox.name
            ));
        }
        store.close().await;
    }
    format.print(&json!({ "outboxes": entries }), &lines.join("\n"))?;
    errors.finish()
}
