//! The command line: arguments in, results to standard output, an exit status back.

mod amend;
mod audit;
mod check;
mod dashboard;
mod dlq;
mod doctor;
mod failure;
mod filter;
mod inbox;
mod list;
mod migrate;
mod output;
mod pause;
mod preview;
mod purge;
mod replays;
mod run;
mod send;
mod show;
mod status;
mod terminal;
mod topology;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::admin::Target;
use crate::config::{LogFormat, Overrides, Settings, scrub};
use crate::service;
use crate::store::Amendment;
use crate::telemetry::{LogQueue, start_logging};
use failure::Failure;
use filter::OUTBOX;

/// Publishes the rows of an outbox table to RabbitMQ, and records what the broker answered
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Invocation,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Subcommand)]
enum Invocation {
    #[command(flatten)]
    Command(Box<Command>),
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum Command {
    /// Create, adopt or upgrade the tables
    Migrate(migrate::Arguments),
    /// Check the settings, with no server
    Check(check::Arguments),
    /// Relay until SIGTERM; SIGHUP reloads the settings
    Run(run::Arguments),
    /// Show how many rows are waiting, and who leads
    Status(output::Format),
    /// Print a link that signs in to the dashboard of the relay on this host
    Dashboard,
    /// Say why delivery is or will be stuck, and the remedy
    Doctor(doctor::Arguments),
    /// List rows; without --state, those that are waiting or dead
    List(list::Arguments<OUTBOX>),
    /// Show one row, and why it is waiting
    Show(show::Arguments),
    /// Show the messages that rows will become, with no broker and no write
    Preview(preview::Arguments),
    /// Make rows due now, with fresh attempts and the same message id
    Replay(amend::Replay),
    /// Show the replays that run in the background, or stop one
    Replays(replays::Arguments),
    /// Give up on rows and free their keys, or on the receipts of delivered rows
    Discard(amend::Choice<OUTBOX>),
    /// Stop publishing, on every instance
    Pause(output::Format),
    /// Start publishing again
    Resume(output::Format),
    /// Delete old delivered and discarded rows
    Purge(purge::Arguments),
    /// Show what operators did, newest first
    Audit(audit::Arguments),
    /// Insert one row, for trying things out
    Send(send::Arguments),
    /// List, show, retry and skip the rows of an inbox
    Inbox(inbox::Arguments),
    /// Declare or compare the configured exchanges, queues and bindings
    #[command(subcommand)]
    Topology(topology::Command),
    /// Work on a dead-letter queue
    #[command(subcommand)]
    Dlq(dlq::Command),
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
    let mut log_format = LogFormat::Text;
    let mut log_queue = None;
    let result = match arguments.command {
        Invocation::Completions { shell } => print_completions(shell),
        Invocation::Command(command) if matches!(&*command, Command::Check(it) if it.schema) => {
            check::print_schema()
        }
        Invocation::Command(command) => {
            Settings::load(&arguments.overrides).map_err(Failure::from).and_then(|settings| {
                log_format = settings.log.format;
                if matches!(*command, Command::Run(_)) {
                    log_queue = Some(LogQueue::start());
                }
                start_logging(settings.log, log_queue.as_ref());
                execute(*command, &settings, &arguments.overrides)
            })
        }
    };
    let report = |failure| report(&failure, log_format, log_queue.as_ref());
    let status = result.map_or_else(report, |()| ExitCode::SUCCESS);
    if let Some(queue) = log_queue {
        queue.finish();
    }
    status
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_PKG_NAME"), &mut script);
    Ok(output::print_line(&String::from_utf8_lossy(&script))?)
}

fn execute(command: Command, settings: &Settings, overrides: &Overrides) -> Result<(), Failure> {
    let is_offline = match &command {
        Command::Migrate(arguments) => arguments.is_offline(),
        other => matches!(other, Command::Dashboard),
    };
    if !is_offline {
        let databases = settings.outboxes.iter().map(|outbox| &outbox.database);
        for database in databases.chain(settings.inbox_tables().map(|inbox| &inbox.database)) {
            tracing::info!("using {}", database.place());
        }
        settings.doubt.iter().for_each(|(cause, remedy)| tracing::warn!("{cause}; {remedy}"));
    }
    let outbox = || settings.one_outbox().cloned().map(Target::Outbox);
    service::run_to_end(async {
        match command {
            Command::Migrate(arguments) => migrate::execute(&arguments, settings).await,
            Command::Check(arguments) => check::execute(&arguments, settings),
            Command::Run(arguments) => run::execute(&arguments, settings, overrides).await,
            Command::Status(format) => status::execute(format, settings).await,
            Command::Dashboard => dashboard::execute(settings).await,
            Command::Doctor(arguments) => doctor::execute(&arguments, settings).await,
            Command::List(arguments) => list::execute(&arguments, &outbox()?).await,
            Command::Show(arguments) => show::execute(&arguments, &outbox()?).await,
            Command::Preview(arguments) => preview::execute(&arguments, settings).await,
            Command::Replay(arguments) => amend::replay(arguments, &outbox()?).await,
            Command::Replays(arguments) => {
                replays::execute(&arguments, settings.one_outbox()?).await
            }
            Command::Discard(choice) => {
                amend::execute(
                    &choice,
                    Amendment::Discard,
                    amend::Background::default(),
                    &outbox()?,
                )
                .await
            }
            Command::Inbox(arguments) => inbox::execute(&arguments, settings).await,
            Command::Pause(format) => pause::execute(true, format, settings).await,
            Command::Resume(format) => pause::execute(false, format, settings).await,
            Command::Purge(arguments) => purge::execute(&arguments, settings).await,
            Command::Audit(arguments) => audit::execute(&arguments, settings).await,
            Command::Send(arguments) => send::execute(arguments, settings).await,
            Command::Topology(command) => topology::execute(&command, settings).await,
            Command::Dlq(command) => dlq::execute(&command, settings).await,
        }
    })?
}

fn report(failure: &Failure, format: LogFormat, queue: Option<&LogQueue>) -> ExitCode {
    let message = scrub(&output::printable(&failure.to_string()));
    match (format, queue) {
        (LogFormat::Text, None) => eprintln!("error: {message}"),
        (LogFormat::Text, Some(queue)) => queue.push(&format!("error: {message}\n")),
        (LogFormat::Json, _) => tracing::error!("{message}"),
    }
    if matches!(failure, Failure::Usage(_)) {
        ExitCode::from(WRONG_USAGE)
    } else {
        ExitCode::FAILURE
    }
}
