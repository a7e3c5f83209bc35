//! `outbox-relay inbox`

use itertools::Itertools;

use super::failure::Failure;
use super::filter::INBOX;
use super::{amend, list, show};
use crate::admin::Target;
use crate::config::{Settings, SettingsError};
use crate::store::Amendment;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this queue's rows; needed if the inboxes have several tables
    #[arg(long, global = true)]
    queue: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List rows; without --state, those that are unprocessed
    List(list::Arguments<INBOX>),
    /// Show one row, and why it is waiting
    Show(show::Arguments),
    /// Hand rows to the workers now, with fresh attempts
    Retry(amend::Choice<INBOX>),
    /// Mark rows as processed without a worker, and free their keys; they stay until retention deletes them
    Skip(amend::Choice<INBOX>),
}

pub async fn execute(
    Arguments { queue, command }: &Arguments,
    settings: &Settings,
) -> Result<(), Failure> {
    let target = &target(queue.as_deref(), settings).map_err(SettingsError)?;
    let retry = Amendment::Replay { exchange: None, routing_key: None };
    match command {
        Command::List(arguments) => list::execute(arguments, target).await,
        Command::Show(arguments) => show::execute(arguments, target).await,
        Command::Retry(choice) => amend::execute(choice, retry, Default::default(), target).await,
        Command::Skip(choice) => {
            amend::execute(choice, Amendment::Discard, Default::default(), target).await
        }
    }
}

fn target(queue: Option<&str>, settings: &Settings) -> Result<Target, String> {
    let inboxes = &settings.inboxes;
    let found = match (queue, &inboxes[..]) {
        (_, []) => return Err("this command needs an inbox, and the settings have none".into()),
        (None, [only]) => Some(Target::Inbox(only.clone())),
        (None, _) => settings.inbox_tables().exactly_one().ok().cloned().map(Target::InboxTable),
        (Some(queue), _) => inboxes.iter().find(|it| it.queue == queue).cloned().map(Target::Inbox),
    };
    found.ok_or_else(|| {
        format!("choose an inbox with --queue: {}", inboxes.iter().map(|it| &it.queue).join(", "))
    })
}
