//! `outbox-relay audit`, and whom it names for a command.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use serde_json::json;

use super::failure::{Errors, Failure};
use super::output::{Format, shortened, table};
use crate::admin::{self, AuditEntry, Target};
use crate::config::Settings;
use crate::domain::audit::{Actor, Via};
use crate::domain::filter::parse_age;
use crate::store::{AuditRequest, Database};

const CHOICE_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// The most entries to show, up to 1000
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..=1000))]
    limit: u64,
    /// Only actions that began longer ago than this, such as 7d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

/// The system's user and host, such as `deploy@app1`. Under sudo, the user who ran that.
pub fn actor() -> Actor {
    let own_name = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    let host = gethostname::gethostname();
    let name = format!("{own_name}@{}", host.to_string_lossy());
    let name = match std::env::var("SUDO_USER") {
        Ok(user) if !user.is_empty() => format!("{} as {name}", shortened(&user, 100)),
        _ => name,
    };
    Actor { name, via: Via::Command }
}

pub async fn execute(
    &Arguments { limit, older_than, format }: &Arguments,
    settings: &Settings,
) -> Result<(), Failure> {
    let outboxes = settings.outboxes.iter().cloned().map(Target::Outbox);
    let targets =
        outboxes.chain(settings.inbox_tables().cloned().map(Target::InboxTable)).collect_vec();
    let request = AuditRequest { before: None, older_than, limit };
    let read = async |target: &Target| {
        Database::visit(target.database(), async |it| admin::audit(target, it, request).await).await
    };
    let mut errors = Errors::new(settings);
    let mut entries = Vec::new();
    let mut has_more = false;
    for (target, page) in targets.iter().zip(join_all(targets.iter().map(read)).await) {
        if let Some(page) = errors.note(target.name(), page) {
            entries.extend(page.entries);
            has_more |= page.has_more;
        }
    }
    entries.sort_by_key(|entry| Reverse(entry.began_at));
    has_more |= entries.len() as u64 > limit;
    entries.truncate(limit as usize);

    let header = ["at", "actor", "action", "of", "rows", "outcome", "chosen"];
    let footer = match () {
        () if entries.is_empty() => "No action is on record.",
        () if has_more => "More with --limit or --older-than.",
        () => "",
    };
    let text = format!("{}\n{footer}", table(Some(header), entries.iter().map(cells)));
    format.print(
        &json!({ "entries": entries, "has_more": has_more }),
        text.trim_start_matches('\n'),
    )?;
    errors.finish()
}

fn cells(entry: &AuditEntry) -> [String; 7] {
    let subject = match (&entry.outbox, &entry.queue) {
        (Some(outbox), _) => format!("outbox {outbox}"),
        (None, Some(queue)) => format!("inbox {queue}"),
        (None, None) => "all inboxes of a table".to_owned(),
    };
    let rows = match entry.matched {
        Some(matched) if matched != entry.rows => format!("{} of {matched}", entry.rows),
        _ => entry.rows.to_string(),
    };
    let mut chosen = entry
        .choice
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| format!("{name}={value}"));
    [
        entry.at.clone().unwrap_or_default(),
        format!("{} ({})", entry.actor, entry.via),
        entry.action.clone(),
        subject,
        rows,
        entry.outcome.clone(),
        shortened(&chosen.join(" "), CHOICE_CHARS),
    ]
}
