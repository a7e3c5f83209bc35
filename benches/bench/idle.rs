//! What many outboxes cost while they have nothing to do.

use std::time::{Duration, Instant};

use testkit::{Flavor, Relay, Rig};

use crate::drain::{Backlog, bare_rig};
use crate::report::Report;
use crate::server_time::processor_time_of;

const ON_A_SERVER: usize = 30;
/// The most that the settings allow.
const ON_SQLITE: usize = 256;
/// Polling eases off within a second, and a connection that only the start has needed is closed after ten.
const SETTLING_TIME: Duration = Duration::from_secs(12);
const SAMPLES: u32 = 10;

async fn leading(rig: &mut Rig, outboxes: impl Iterator<Item = String>) -> Relay {
    let entries =
        outboxes.enumerate().map(|(n, keys)| format!("[[outboxes]]\nname = 'o{n}'\n{keys}\n"));
    let entries = Vec::from_iter(entries);
    rig.set("database.url", "").configure(&entries.concat()).succeed(&["migrate"]).await;
    let relay = rig.start().await;
    relay.await_metric("leader", entries.len()).await;
    tokio::time::sleep(SETTLING_TIME).await;
    relay
}

pub async fn on_a_server(flavor: Flavor, report: &mut Report) {
    let mut tables = Vec::new();
    for _ in 0..ON_A_SERVER {
        tables.push(Backlog::new(flavor).await.rig);
    }
    let mut rig = bare_rig(flavor).await;
    let keys =
        tables.iter().map(|it| format!("url = '{}'\ntable = '{}'", it.database_url, it.name));
    let relay = leading(&mut rig, keys).await;
    let mut observer = rig.connect().await;
    let count_others = flavor.pick(
        "SELECT COUNT(*) - 1 FROM pg_stat_activity WHERE usename = current_user AND datname = current_database()",
        "SELECT COUNT(*) - 1 FROM information_schema.processlist WHERE db = database()",
        "",
    );
    let time_used = || Some(relay.process.processor_time() + processor_time_of(flavor)?);
    let used_before = time_used();
    let started = Instant::now();
    let mut connections = 0.0;
    for _ in 0..SAMPLES {
        tokio::time::sleep(Duration::from_secs(1)).await;
        connections +=
            observer.run(count_others).await[0][0].as_ref().unwrap().parse::<f64>().unwrap();
    }
    if let Some((before, after)) = used_before.zip(time_used()) {
        let share = (after - before).div_duration_f64(started.elapsed());
        report.add("30 idle outboxes, % of a core in the relay and the database", 100.0 * share);
    }
    report.add("30 idle outboxes, connections", connections / f64::from(SAMPLES));
}

pub async fn on_sqlite(report: &mut Report) {
    let mut rig = bare_rig(Flavor::Sqlite).await;
    let relay = leading(&mut rig, (0..ON_SQLITE).map(|n| format!("url = 'sqlite://{n}.db'"))).await;
    let process = &relay.process;
    let used_before = process.processor_time();
    let started = Instant::now();
    tokio::time::sleep(Duration::from_secs(SAMPLES.into())).await;
    let share =
        process.processor_time().saturating_sub(used_before).div_duration_f64(started.elapsed());
    report.add("256 idle SQLite outboxes, % of a core", 100.0 * share);
    report.add("256 idle SQLite outboxes, threads", process.threads() as f64);
    report.add("256 idle SQLite outboxes, open files", process.open_files() as f64);
    report.add("256 idle SQLite outboxes, MB", process.megabytes("VmRSS"));
}
