//! `outbox-relay status`

use std::time::Duration;

use comfy_table::{Table, presets};
use serde_json::json;

use super::Failure;
use super::output::{Format, printable};
use crate::admin;
use crate::config::Settings;
use crate::store::Store;

pub async fn execute(format: Format, settings: &Settings) -> Result<(), Failure> {
    let mut store = Store::new(&settings.database);
    let status = admin::status(&mut store).await?;
    store.close().await;

    let oldest = Duration::from_secs(status.backlog.oldest_pending_seconds as u64);
    let counts = status.backlog.by_state().map(|(state, rows)| (state, rows.to_string()));
    let (header, row): (Vec<&str>, Vec<String>) = [("outbox", status.name.clone())]
        .into_iter()
        .chain(counts)
        .chain([
            ("oldest", humantime::format_duration(oldest).to_string()),
            ("leader", printable(status.leader.as_deref().unwrap_or("none"))),
            ("paused", if status.paused { "yes" } else { "no" }.to_owned()),
        ])
        .unzip();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_row(row);
    Ok(format.print(&json!({ "outboxes": [status] }), &table.trim_fmt())?)
}
