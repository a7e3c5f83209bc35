//! `outbox-relay replay` and `discard`, and `inbox retry` and `inbox skip`

use serde_json::json;

use super::audit::actor;
use super::failure::Failure;
use super::filter::{Filters, OUTBOX};
use super::output::{Format, printable};
use super::terminal::{confirm, is_attended, progress};
use crate::admin::{self, Change, Target};
use crate::config::SettingsError;
use crate::domain::audit::Action;
use crate::domain::filter::parse_id;
use crate::store::{Amendment, Database};

#[derive(clap::Args)]
pub struct Choice<const IS_INBOX: bool> {
    /// The rows' ids; or choose rows with --state and the other filters
    #[arg(value_name = "ID", value_delimiter = ',', value_parser = parse_id)]
    ids: Vec<i64>,
    /// Count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before changing rows that were chosen by filters
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filters: Filters<IS_INBOX>,
}

#[derive(clap::Args)]
pub struct Replay {
    /// Send the rows to this exchange instead; with --exchange and no --state, all that wait or are dead
    #[arg(long, value_name = "EXCHANGE")]
    set_exchange: Option<String>,
    /// Send the rows with this routing key instead
    #[arg(long, value_name = "ROUTING_KEY")]
    set_routing_key: Option<String>,
    #[command(flatten)]
    background: Background,
    #[command(flatten)]
    choice: Choice<OUTBOX>,
}

/// With either, the command returns at once, and the relay does the work.
#[derive(Default, clap::Args)]
pub struct Background {
    /// Send delivered rows to this queue alone, and leave the rows as they are
    #[arg(long, value_name = "QUEUE")]
    to_queue: Option<String>,
    /// Send at most this many rows a second
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
}

pub async fn replay(arguments: Replay, target: &Target) -> Result<(), Failure> {
    let amendment = Amendment::Replay {
        exchange: arguments.set_exchange,
        routing_key: arguments.set_routing_key,
    };
    execute(&arguments.choice, amendment, arguments.background, target).await
}

pub async fn execute<const IS_INBOX: bool>(
    choice: &Choice<IS_INBOX>,
    amendment: Amendment,
    Background { to_queue, rate }: Background,
    target: &Target,
) -> Result<(), Failure> {
    let database = Database::new(target.database());
    let mut filter = choice.filters.to_filter();
    let plan = admin::plan_replay(to_queue, rate, &amendment, &mut filter)?;
    admin::check_choice(target, &choice.ids, &filter, &amendment)?;
    let selection = admin::select(target, &database, &choice.ids, &filter).await?;
    if let Some((outbox, plan)) = target.outbox().zip(plan.as_ref()) {
        admin::check_replay(outbox, plan, &selection).await?;
    }
    let change = Change {
        target,
        database: &database,
        selection: &selection,
        amendment: &amendment,
        plan: plan.as_ref(),
    };
    let matched = selection.rows();
    let (verb, did) = verb_of(change.action());
    let mut report = change.dry_run();
    let mut sentence = format!("Would {} {matched} row(s).", verb.to_lowercase());
    if !choice.dry_run {
        if choice.ids.is_empty() && !choice.yes {
            if !is_attended() {
                let cause = format!("{matched} row(s) match; add --yes to change them");
                return Err(SettingsError(cause).into());
            } else if matched > 0 {
                confirm(format!("{} {verb} {matched} row(s)?", report.note).trim_start())?;
            }
        }
        let bar = progress(Some(matched));
        report = change.apply(&actor(), |rows| bar.inc(rows)).await?;
        sentence = match report.replay_id {
            Some(_) => format!(
                "Queued {} row(s); `outbox-relay replays` shows the progress.",
                report.changed
            ),
            None if report.changed > 0 && report.changed == report.receipts_given_up => {
                format!("Gave up on the receipts of {} row(s).", report.changed)
            }
            None => format!("{did} {} row(s).", report.changed),
        };
    }
    database.close().await;
    choice.format.print(&json!(report), &printable(&format!("{sentence} {}", report.note)))?;
    report.rejection().map_or(Ok(()), |cause| Err(Failure::Other(cause)))
}

/// With its past tense.
fn verb_of(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Discard => ("Discard", "Discarded"),
        Action::Retry => ("Retry", "Retried"),
        Action::Skip => ("Skip", "Skipped"),
        _ => ("Replay", "Replayed"),
    }
}
