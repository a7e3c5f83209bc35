//! `outbox-relay topology`

use serde_json::json;

use super::failure::Failure;
use super::output::{Format, printable, table};
use crate::broker::{Client, Declared};
use crate::config::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Declare what is missing; nothing is changed or deleted
    Apply(Format),
    /// Compare the settings with the broker, and declare nothing
    Check(Format),
}

pub async fn execute(command: &Command, settings: &Settings) -> Result<(), Failure> {
    let (Command::Apply(format) | Command::Check(format)) = command;
    let mut entries = Vec::new();
    let mut text = String::new();
    let mut problems = 0;
    for broker in settings.brokers() {
        let mut client = Client::connect(broker).await?;
        let verdicts = match command {
            Command::Apply(_) => client.apply(&settings.topology).await?,
            Command::Check(_) => client.check(&settings.topology).await?,
        };
        client.close().await;
        let cells = |Declared { object, result, cause }: &Declared| {
            [<&str>::from(result).to_owned(), object.clone(), cause.clone().unwrap_or_default()]
        };
        text += &format!(
            "At {}:\n{}\n",
            printable(&broker.place()),
            table(None, verdicts.iter().map(cells))
        );
        problems += verdicts.iter().filter(|verdict| verdict.is_problem()).count();
        entries.push(json!({ "broker": broker.place(), "objects": verdicts }));
    }
    format.print(
        &json!({ "brokers": entries }),
        if settings.topology.is_empty() { "The settings have no topology." } else { &text },
    )?;
    if problems == 0 {
        Ok(())
    } else {
        Err(Failure::Other(format!("{problems} object(s) are not as the settings say")))
    }
}
