//! The benchmark. Run with `scripts/bench`. The performance page describes its method.

mod baselines;
mod bulk;
mod drain;
mod fairness;
mod idle;
mod inbox;
mod latency;
mod operator;
mod receipts;
mod report;
mod scenarios;
mod server_time;
mod timers;
mod trouble;
mod writers;

use clap::Parser;
use testkit::Flavor;

use drain::Backlog;
use report::Report;
use scenarios::{ROWS, Scenario, beside_relaying, costs, drains};

/// Measures the release binary against baselines from the same run
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Arguments {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    #[arg(long, value_delimiter = ',', default_value = "postgres,mysql,mariadb", value_parser = ["postgres", "mysql", "mariadb"])]
    databases: Vec<String>,
    /// For the scenarios that are named. In a run of everything, the slow ones get a single round
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() {
    let arguments = Arguments::parse();
    let mut report = Report::default();
    let wanted =
        |scenario| arguments.scenarios.is_empty() || arguments.scenarios.contains(&scenario);
    for database in &arguments.databases {
        let flavor = Flavor::named(database);
        report.start_column(flavor.name());

        // These two take long to build, so the rounds share them.
        let history =
            if [Scenario::History, Scenario::Operator, Scenario::Search].into_iter().any(wanted) {
                Some(Backlog::with_delivered_rows(flavor, 5_000_000).await)
            } else {
                None
            };
        let parked = if wanted(Scenario::Parked) || wanted(Scenario::Revival) {
            Some(Backlog::with_parked_rows(flavor, ROWS).await)
        } else {
            None
        };
        let future_timers = match wanted(Scenario::FutureTimers) {
            true => Some(timers::with_a_million_waiting(flavor).await),
            false => None,
        };
        for round in 0..arguments.rounds {
            let is_repeated =
                |scenario: Scenario| scenario.is_quick() || !arguments.scenarios.is_empty();
            let wanted = |scenario| wanted(scenario) && (round == 0 || is_repeated(scenario));
            if let Some(Backlog { rig, .. }) = parked.as_ref().filter(|_| wanted(Scenario::Revival))
            {
                report.add(
                    "Revival by hand behind 400,000 parked rows, s",
                    trouble::slowest_revival(rig).await,
                );
            }
            let parked = parked.as_ref().filter(|_| wanted(Scenario::Parked));
            let ahead = [history.as_ref().filter(|_| wanted(Scenario::History)), parked];
            drains(flavor, &wanted, ahead, &mut report).await;
            costs(flavor, &wanted, parked, &mut report).await;
            beside_relaying(flavor, &wanted, history.as_ref(), &mut report).await;
            if wanted(Scenario::Receipts) {
                receipts::from_table_to_inbox(flavor, &mut report).await;
            }
            if wanted(Scenario::Timers) {
                timers::bursts(flavor, &mut report).await;
            }
            if let Some(waiting) = future_timers.as_ref().filter(|_| wanted(Scenario::FutureTimers))
            {
                timers::latency_beside(waiting, &mut report).await;
            }
            if wanted(Scenario::MillionAwaited) {
                receipts::with_a_million_awaited(flavor, &mut report).await;
            }
        }
    }
    if wanted(Scenario::ManyIdle) {
        report.start_column(Flavor::Sqlite.name());
        idle::on_sqlite(&mut report).await;
    }
    println!("{report}");
}
