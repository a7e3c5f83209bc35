//! Random faults for a given time and seed. Run with `scripts/soak`.

use std::time::{Duration, Instant};

use clap::Parser;
use itertools::Itertools;
use testkit::Flavor;
use testkit::faults::{Bulk, Fault, Lasting, Setup, Stage, Usage};

/// Asking the broker for its channels takes a second.
const FAULTS_PER_SAMPLE: usize = 4;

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
    /// Use two such inboxes that owe receipts, and have the broker lose messages
    #[arg(long, requires = "inbox", conflicts_with = "failovers")]
    receipts: bool,
    /// Use three broker nodes instead of one
    #[arg(long)]
    cluster: bool,
    /// Give the database a replica, or the inbox's if there is one, and inject only failovers
    #[arg(long, conflicts_with_all = ["cluster", "trouble"])]
    failovers: bool,
    /// Let the writers insert into a source
    #[arg(long)]
    source: bool,
    /// Delete confirmed rows
    #[arg(long)]
    delete: bool,
    /// Send CloudEvents, and trace them to a collector that never answers
    #[arg(long)]
    wrap: bool,
    /// Also set, cancel and move timers
    #[arg(long, conflicts_with_all = ["source", "delete"])]
    timers: bool,
    /// Leave out the faults that restart a relay, so that a slow leak has the whole run to show
    #[arg(long)]
    keep_relays: bool,
    /// Only the lasting trouble whose name contains this, such as Refusals or RejectsAck
    #[arg(long, conflicts_with = "inbox")]
    trouble: Option<String>,
    #[arg(long, default_value_t = 3000, value_parser = clap::value_parser!(u32).range(100..=50_000))]
    rows_per_second: u32,
    /// Commit this many rows at once before each short fault, so that it meets full batches
    #[arg(long, default_value_t = 0, conflicts_with = "inbox", value_parser = clap::value_parser!(u64).range(..=100_000))]
    backlog: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() {
    let Arguments {
        time,
        seed,
        database,
        inbox,
        receipts,
        cluster,
        failovers,
        source,
        delete,
        wrap,
        timers,
        keep_relays,
        trouble,
        rows_per_second,
        backlog,
        ..
    } = Arguments::parse();
    let setup = Setup {
        flavor: Flavor::named(&database),
        broker_nodes: if cluster { 3 } else { 1 },
        pooled: false,
        inbox: inbox.as_deref().map(Flavor::named),
        receipts,
        replicated: failovers,
        lasting: inbox.is_none() && !failovers,
        source,
        deletes: delete,
        wraps: wrap,
        timers,
        rows_per_second,
        backlog,
        seed,
    };
    let allowed = |faults: Vec<Fault>| {
        Vec::from_iter(faults.into_iter().filter(|it| !(keep_relays && it.restarts_a_relay())))
    };
    let faults = allowed(Fault::all_for(setup));
    let pairs = allowed(Fault::pairs());
    let all_troubles = [Lasting::all_for(setup), Bulk::ALL.map(Lasting::InBulk).into()].concat();
    let mut troubles = all_troubles.clone();
    troubles.retain(|it| format!("{it:?}").contains(trouble.as_deref().unwrap_or_default()));
    assert!(!troubles.is_empty(), "the lasting troubles are {all_troubles:?}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut stage = Stage::start(setup).await;
    let started = Instant::now();
    let mut samples = Vec::new();
    for count in 1.. {
        let seconds = started.elapsed().as_secs();
        if setup.lasting && (trouble.is_some() || random.u8(..3) == 0) {
            let trouble = troubles[random.usize(..troubles.len())];
            let fault = random.choice(allowed(trouble.companions(setup))).unwrap();
            println!("{seconds:>6}s {trouble:?} with {fault:?}");
            stage.endure(trouble, fault).await;
        } else {
            let is_pair = !cluster && setup.lasting && random.u8(..5) == 0;
            let fault = *random.choice(if is_pair { &pairs } else { &faults }).unwrap();
            println!("{seconds:>6}s {fault:?}");
            stage.suffer(fault).await;
        }
        if started.elapsed() >= time || stage.is_broken {
            break;
        }
        if count % FAULTS_PER_SAMPLE == 0 {
            samples.push(stage.usage().await);
        }
    }
    for (signal, times) in stage.takeovers.iter().copied().into_group_map() {
        println!(
            "{} takeovers after {signal}, the slowest in {:.2?}",
            times.len(),
            times.iter().max().unwrap()
        );
    }
    println!("Every promise held: {:#?}", stage.judge().await);
    match Usage::trend(&samples) {
        Some([early, late]) => {
            println!("Early in the run: {early:?}\nLate in the run: {late:?}");
            assert!(Usage::is_flat([early, late]), "the relays hold more and more: {samples:?}");
        }
        None => println!("The run was too short to judge memory, files and channels"),
    }
}
