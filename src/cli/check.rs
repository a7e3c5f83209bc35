//! `outbox-relay check`

use super::failure::Failure;
use super::output::{Format, print_line};
use crate::config::{Settings, settings_schema};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the JSON Schema of a settings file instead
    #[arg(long)]
    pub schema: bool,
    #[command(flatten)]
    format: Format,
}

pub fn print_schema() -> Result<(), Failure> {
    Ok(print_line(&format!("{:#}", settings_schema()))?)
}

/// Loading the settings has checked them, so this only says what they come to.
pub fn execute(arguments: &Arguments, settings: &Settings) -> Result<(), Failure> {
    if let Err(cause) = &settings.otlp {
        tracing::warn!(cause, "tracing will be off");
    }
    let outboxes: Vec<_> = settings.outboxes.iter().map(|it| &it.name).collect();
    let inboxes: Vec<_> = settings.inboxes.iter().map(|it| &it.queue).collect();
    let json = serde_json::json!({ "outboxes": outboxes, "inboxes": inboxes });
    Ok(arguments
        .format
        .print(&json, "The settings are valid. `outbox-relay doctor` checks the servers too.")?)
}
