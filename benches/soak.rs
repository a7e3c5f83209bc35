//! Random faults for a given time and seed. Run with `scripts/soak`.

use std::time::{Duration, Instant};

use clap::Parser;
use itertools::Itertools;
use testkit::Flavor;
use testkit::faults::{Fault, Setup, Stage};

/// Injects random faults into private servers and relays, then checks every promise
#[derive(Parser)]
#[command(name = "scripts/soak")]
struct Arguments {
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    time: Duration,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value = "postgres", value_parser = ["postgres", "mysql", "mariadb"])]
    database: String,
    /// Pass the messages on into an inbox in this database, and judge them there
    #[arg(long, value_parser = ["postgres", "mysql", "mariadb"], conflicts_with = "cluster")]
    inbox: Option<String>,
    /// Use three broker nodes instead of one
    #[arg(long)]
    cluster: bool,
    #[arg(long, default_value_t = 3000, value_parser = clap::value_parser!(u32).range(100..=50_000))]
    rows_per_second: u32,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() {
    let Arguments { time, seed, database, inbox, cluster, rows_per_second, .. } =
        Arguments::parse();
    let setup = Setup {
        flavor: Flavor::named(&database),
        broker_nodes: if cluster { 3 } else { 1 },
        pooled: false,
        inbox: inbox.as_deref().map(Flavor::named),
        rows_per_second,
        seed,
    };
    let faults = Fault::all_for(setup);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut stage = Stage::start(setup).await;
    let started = Instant::now();
    while started.elapsed() < time {
        let fault = faults[random.usize(..faults.len())];
        println!("{:>6}s {fault:?}", started.elapsed().as_secs());
        stage.suffer(fault).await;
    }
    for (signal, times) in stage.takeovers.iter().copied().into_group_map() {
        println!(
            "{} takeovers after {signal}, the slowest in {:.2?}",
            times.len(),
            times.iter().max().unwrap()
        );
    }
    println!("Every promise held: {:#?}", stage.judge().await);
}
