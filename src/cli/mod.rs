//! The command line: arguments in, results to standard output, an exit status back.

mod migrate;
mod output;
mod send;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{LogFormat, Overrides, Settings, SettingsError, scrub};
use crate::service::{self, RunOptions, ServiceError};
use crate::store::StoreError;
use crate::telemetry::start_logging;

/// Publishes the rows of an outbox table to RabbitMQ, and records what the broker answered
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Subcommand)]
enum Command {
    /// Create, adopt or upgrade the tables
    Migrate(migrate::Arguments),
    /// Relay until SIGTERM
    Run(RunOptions),
    /// Show how many rows are waiting, and who leads
    Status(output::Format),
    /// Insert one row, for trying things out
    Send(Box<send::Arguments>),
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Usage(#[from] SettingsError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

const WRONG_USAGE: u8 = 2;

/// Runs the program with the process's arguments and environment.
pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            eprintln!("{}", scrub(&error.to_string()));
            return ExitCode::from(WRONG_USAGE);
        }
        Err(help) => help.exit(),
    };
    let settings = match Settings::load(&arguments.overrides) {
        Ok(settings) => settings,
        Err(error) => return report(&error.into(), LogFormat::Text),
    };
    start_logging(settings.log);
    match execute(arguments.command, &settings) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => report(&failure, settings.log.format),
    }
}

fn execute(command: Command, settings: &Settings) -> Result<(), Failure> {
    if !matches!(&command, Command::Migrate(arguments) if arguments.is_offline()) {
        tracing::info!("using table {} in {}", settings.database.table, settings.database.url);
    }
    // One core outruns a database, and handing work between threads would cost more than it gains.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Migrate(arguments) => migrate::execute(&arguments, settings).await,
            Command::Run(options) => Ok(service::serve(settings, options).await?),
            Command::Status(format) => status::execute(format, settings).await,
            Command::Send(arguments) => send::execute(*arguments, settings).await,
        }
    });
    // A name lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}

fn report(failure: &Failure, format: LogFormat) -> ExitCode {
    let message = scrub(&output::printable(&failure.to_string()));
    match format {
        LogFormat::Text => eprintln!("error: {message}"),
        LogFormat::Json => tracing::error!("{message}"),
    }
    if matches!(failure, Failure::Usage(_)) {
        ExitCode::from(WRONG_USAGE)
    } else {
        ExitCode::FAILURE
    }
}
