//! `outbox-relay preview`

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::failure::Failure;
use super::output::{self, Format, indented, table};
use crate::admin::{self, Preview};
use crate::config::Settings;
use crate::store::Database;

#[derive(clap::Args)]
pub struct Arguments {
    /// The rows' ids [default: all rows that are waiting or dead]
    #[arg(value_name = "ID")]
    ids: Vec<i64>,
    #[command(flatten)]
    format: Format,
}

/// Prints each message as it comes, since all of them may not fit in memory.
pub async fn execute(
    Arguments { ids, format }: &Arguments,
    settings: &Settings,
) -> Result<(), Failure> {
    const OPENING: &str = r#"{"messages":["#;
    let outbox = settings.one_outbox()?;
    let mut shown = 0;
    let mut invalid = 0;
    let show = |preview: Preview| {
        invalid += u64::from(preview.error.is_some());
        shown += 1;
        Ok::<_, Failure>(output::print(&match (format.json, shown) {
            (true, 1) => OPENING.to_owned() + &output::json(&json!(preview)),
            (true, _) => ",".to_owned() + &output::json(&json!(preview)),
            (false, _) => describe(preview),
        })?)
    };
    Database::visit(&outbox.database, async |it| admin::preview(outbox, it, ids, show).await)
        .await?;
    output::print_line(&match (format.json, shown) {
        (true, 0) => format!("{OPENING}]}}"),
        (true, _) => "]}".to_owned(),
        (false, _) => format!("{shown} row(s), {invalid} invalid."),
    })?;
    match invalid {
        0 => Ok(()),
        _ => Err(Failure::Other(format!("{invalid} row(s) are invalid, and will never be sent"))),
    }
}

fn describe(preview: Preview) -> String {
    let listed = |object: Map<String, Value>| {
        object.iter().map(|(name, value)| format!("{name}={value}")).join("  ")
    };
    let default_if_empty = |name: String| if name.is_empty() { "(default)".into() } else { name };
    let fields = [
        ("id", preview.id.map(|id| id.to_string())),
        ("source", preview.source),
        ("invalid", preview.error),
        ("exchange", preview.exchange.map(default_if_empty)),
        ("routing key", preview.routing_key),
        ("message id", preview.message_id),
        ("headers", preview.headers.map(listed)),
        ("properties", preview.properties.map(listed)),
        ("note", preview.provisional.then(|| "derived ids and times are not final yet".into())),
        ("body", preview.content_hex.as_ref().map(|_| "in hex".into())),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]));
    let body = preview.content.or(preview.content_hex).map(|it| format!("\n{}\n", indented(&it)));
    format!("{}\n{}\n", table(None, fields), body.unwrap_or_default())
}
