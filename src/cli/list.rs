//! `outbox-relay list` and `inbox list`

use std::time::Duration;

use serde_json::json;

use super::failure::Failure;
use super::filter::Filters;
use super::output::{Format, age, shortened, table};
use super::terminal::progress;
use crate::admin::{self, Observer, Page, Request, Row, Side, Target};
use crate::domain::filter::{Filter, parse_age, parse_id};
use crate::store::Database;

const NAME_CHARS: usize = 32;
const WHY_CHARS: usize = 72;

#[derive(clap::Args)]
pub struct Arguments<const IS_INBOX: bool> {
    /// The most rows to show, up to 1000
    #[arg(long, default_value_t = 50)]
    limit: u64,
    /// Start after this id, in the order of the list
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    after: Option<i64>,
    /// Begin with the newest row
    #[arg(long)]
    newest_first: bool,
    /// Find the rows with this message id, derived or not, in any state and newest first
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// How long to search finished rows while none is found
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_age)]
    search_time: Duration,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filters: Filters<IS_INBOX>,
}

pub async fn execute<const IS_INBOX: bool>(
    arguments: &Arguments<IS_INBOX>,
    target: &Target,
) -> Result<(), Failure> {
    let Arguments { newest_first, after, limit, search_time, .. } = *arguments;
    let message_id = arguments.message_id.clone();
    let filter = Filter { message_id, ..arguments.filters.to_filter() };
    let request = Request { filter, newest_first, after, limit, search_time };
    let spinner = progress(None);
    let page = Database::visit(target.database(), async |it| {
        admin::page(target, it, &Observer::Command, &request, |rows| spinner.set_position(rows))
            .await
    })
    .await?;
    drop(spinner);

    let header =
        ["id", "state", "age", "exchange", "routing key", "ordering key", "attempts", "why"];
    let cells = |row: &Row| {
        [
            row.id.to_string(),
            row.state.to_string(),
            row.age_seconds.map(age).unwrap_or_default(),
            shortened(&row.exchange, NAME_CHARS),
            shortened(&row.routing_key, NAME_CHARS),
            shortened(row.ordering_key.as_deref().unwrap_or_default(), NAME_CHARS),
            row.attempts.to_string(),
            match &row.side {
                Side::Outbox { delivered_at: Some(_), receipts, .. } if !receipts.is_empty() => {
                    let of_queues =
                        receipts.iter().map(|it| format!("{}: {}", it.queue, it.describe()));
                    itertools::join(of_queues, "; ")
                }
                Side::Outbox { delivered_at: Some(time), .. } => {
                    format!("{}; last updated at {time}", row.why)
                }
                Side::Inbox { processed_at: Some(time), skipped_at: None, .. } => {
                    format!("{} at {time}", row.why)
                }
                _ => shortened(&last_line(&row.why), WHY_CHARS),
            },
        ]
    };
    let text = format!(
        "{}\n{}",
        table(Some(header), page.rows.iter().map(cells)),
        footer(target, &request, &page)
    );
    Ok(arguments.format.print(&json!(page), text.trim_start_matches('\n'))?)
}

fn footer(target: &Target, Request { filter, newest_first, .. }: &Request, page: &Page) -> String {
    let mut sentences = Vec::from_iter(page.rows.is_empty().then(|| "No rows.".to_owned()));
    if let Some(searched) = page.searched.as_ref().filter(|it| !it.indexed && it.rows > 0) {
        let way = if *newest_first || filter.is_lookup() { "back" } else { "up" };
        let end =
            searched.back_to.as_ref().map(|time| format!(", {way} to one inserted at {time}"));
        sentences.push(format!("Searched {} row(s){}.", searched.rows, end.unwrap_or_default()));
    }
    sentences.extend(page.next_after.as_ref().map(|id| format!("More with --after {id}.")));
    if page.rows.is_empty() && filter.state_meant().is_none() && !filter.is_lookup() {
        sentences.extend(
            filter.ordering_key.as_ref().map(|_| "Add --state any for the key's history.".into()),
        );
    } else if page.rows.is_empty() && page.searched.is_some() {
        sentences.extend(target.removal().map(|it| format!("If there was one, {it}.")));
    }
    sentences.join(" ")
}

/// A traceback names its exception last.
pub fn last_line(why: &str) -> String {
    match why.trim_end().rsplit_once('\n') {
        Some((_, line)) => format!("…{}", line.trim_start()),
        None => why.to_owned(),
    }
}
