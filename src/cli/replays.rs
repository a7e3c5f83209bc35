//! `outbox-relay replays`

use serde_json::json;

use super::audit::actor;
use super::failure::Failure;
use super::output::{Format, printable, table};
use crate::admin::{self, Replay, ReplayState};
use crate::config::OutboxSettings;
use crate::store::Database;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Stop a replay; the rows that it has not sent stay as they are
    Stop {
        /// The replay's id
        id: i64,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn execute(arguments: &Arguments, outbox: &OutboxSettings) -> Result<(), Failure> {
    let Some(Command::Stop { id, format }) = arguments.command else {
        let replays = Database::visit(&outbox.database, admin::replays).await?;
        return Ok(arguments.format.print(&json!({ "replays": replays }), &describe(&replays))?);
    };
    let replay =
        Database::visit(&outbox.database, async |it| admin::stop_replay(it, id, &actor()).await)
            .await?;
    let standing =
        if replay.state == ReplayState::Done { "was done already" } else { "is stopped" };
    let text =
        format!("Replay {id} {standing}, and has sent {} of {} row(s).", replay.sent, replay.rows);
    let format = Format { json: format.json || arguments.format.json };
    Ok(format.print(&json!(replay), &text)?)
}

fn describe(replays: &[Replay]) -> String {
    if replays.is_empty() {
        return "No replay has run in the background.".to_owned();
    }
    let header = ["id", "state", "began", "actor", "to", "rate", "sent", "skipped"];
    let cells = |replay: &Replay| {
        [
            replay.id.to_string(),
            replay.state.to_string(),
            replay.began_at.clone().unwrap_or_default(),
            replay.actor.clone(),
            replay
                .to_queue
                .as_ref()
                .map_or("all bound queues".to_owned(), |queue| format!("queue {queue}")),
            replay.rate.map(|rate| format!("{rate}/s")).unwrap_or_default(),
            format!("{} of {}", replay.sent, replay.rows),
            replay.skipped.to_string(),
        ]
    };
    let mut text = table(Some(header), replays.iter().map(cells));
    for Replay { id, error, skip_cause, .. } in replays {
        let notes = [("does not get on", error), ("last skipped", skip_cause)];
        for (what, cause) in
            notes.into_iter().filter_map(|(what, cause)| Some((what, cause.as_ref()?)))
        {
            text += &format!("\nreplay {id} {what}: {}", printable(cause));
        }
    }
    text
}
