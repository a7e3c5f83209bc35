//! The scenarios, and the baseline that each figure is compared with.

use clap::ValueEnum;
use testkit::Flavor;
use testkit::collector::{Collector, ENDPOINT};

use crate::baselines::{self, Confirming, as_relayed, bare};
use crate::drain::{self, Backlog, Keying};
use crate::report::Report;
use crate::{bulk, fairness, idle, inbox, latency, operator, server_time, trouble, writers};

pub const ROWS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    Drain,
    /// Needs mq-bridge, which `scripts/bench` installs if it finds pip
    Peer,
    ByHand,
    Keys,
    Million,
    Fairness,
    History,
    Parked,
    Snapshot,
    Distance,
    Source,
    Delete,
    Partitions,
    Formats,
    Tracing,
    Latency,
    Writers,
    LargeBodies,
    ServerTime,
    Idle,
    ManyIdle,
    Inbox,
    InboxLargeBodies,
    InboxWorkers,
    Receipts,
    MillionAwaited,
    Timers,
    FutureTimers,
    Operator,
    Search,
    Purge,
    Trouble,
    Starvation,
    FullQueue,
    Revival,
}

impl Scenario {
    /// The headline figures. All others together take longer for one round than these for five.
    pub fn is_quick(self) -> bool {
        use Scenario::*;
        matches!(self, Drain | Peer | Delete | ServerTime | Latency | Inbox)
    }
}

pub async fn drains(
    flavor: Flavor,
    wanted: &impl Fn(Scenario) -> bool,
    [history, parked]: [Option<&Backlog>; 2],
    report: &mut Report,
) {
    use Scenario::*;
    if ![
        Drain, Peer, ByHand, Keys, Million, History, Parked, Snapshot, Distance, Source, Delete,
        Partitions, Formats, Tracing, Fairness,
    ]
    .into_iter()
    .any(wanted)
    {
        return;
    }
    let fresh = async |rows, keys| Backlog::new(flavor).await.drain(rows, keys).await;
    let limit = baselines::publish(ROWS, Confirming::Pipelined, bare).await;
    let plain = fresh(ROWS, Keying::None).await;
    report.add("Broker's limit, msg/s", limit);
    report.add("Drain 100,000 rows, msg/s", plain.rate);
    report.add("Drain / broker's limit", plain.rate / limit);
    if wanted(Drain) {
        let limit = baselines::publish(ROWS, Confirming::Pipelined, as_relayed).await;
        report.add("Drain / the limit with the relay's properties", plain.rate / limit);
    }
    report.add("Memory while draining, MB", plain.megabytes);
    report.add("Processor time for a message, µs", plain.processor_micros);
    let peer = if wanted(Peer) { baselines::peer(flavor, ROWS).await } else { None };
    peer.inspect(|peer| report.add("Drain / mq-bridge", plain.rate / peer));
    if wanted(Delete) {
        let deleting = Backlog::deleting(flavor).await.drain(ROWS, Keying::None).await;
        report.add("Deleting confirmed rows / drain", deleting.rate / plain.rate);
        peer.inspect(|peer| {
            report.add("Deleting confirmed rows / mq-bridge", deleting.rate / peer)
        });
    }
    if wanted(ByHand) {
        report.add(
            "Drain / a transaction per message",
            plain.rate / baselines::publish(2000, Confirming::Transactions, bare).await,
        );
        report.add(
            "Drain / one confirm at a time",
            plain.rate / baselines::publish(2000, Confirming::Batches(1), bare).await,
        );
        report.add(
            "Drain / confirms per 100",
            plain.rate / baselines::publish(ROWS / 2, Confirming::Batches(100), bare).await,
        );
    }
    if wanted(Source) {
        for (marks, name) in [
            (true, "From a source that is marked / drain"),
            (false, "From a source that is deleted from / drain"),
        ] {
            report.add(
                name,
                Backlog::in_a_source(flavor, marks).await.drain(ROWS, Keying::None).await.rate
                    / plain.rate,
            );
        }
    }
    if wanted(Formats) {
        let wrapping = Backlog::wrapping(flavor).await.drain(ROWS, Keying::None).await;
        report.add("As CloudEvents / drain", wrapping.rate / plain.rate);
    }
    if wanted(Tracing) {
        let off = Backlog::with_traceparents(flavor).await.drain(ROWS, Keying::None).await;
        let mut backlog = Backlog::with_traceparents(flavor).await;
        let collector = Collector::start().await;
        backlog.rig.export(ENDPOINT, &collector.url);
        let on = backlog.drain(ROWS, Keying::None).await;
        assert_eq!(collector.spans().len(), ROWS / 100);
        report.add("Tracing, one row in 100 sampled / off", on.rate / off.rate);
    }
    if wanted(Partitions) {
        let backlog = Backlog::partitioned(flavor, 365).await;

        let without = latency::of_keyed_rows(&Backlog::new(flavor).await.rig).await.p50;
        let partitioned = latency::of_keyed_rows(&backlog.rig).await.p50;
        report.add("Latency with 365 partitions and keys, p50 / with none", partitioned / without);
        report.add(
            "365 partitions, with keys / drain",
            backlog.drain(ROWS, Keying::Interleaved).await.rate / plain.rate,
        );
        report
            .add("Idle with 365 partitions, % of a core", drain::idle_percent(&backlog.rig).await);
    }
    if wanted(Keys) {
        report.add(
            "1,000 interleaved keys / drain",
            fresh(ROWS, Keying::Interleaved).await.rate / plain.rate,
        );
        report
            .add("Runs of 100 per key / drain", fresh(ROWS, Keying::Runs).await.rate / plain.rate);
    }
    for (name, backlog) in [
        ("Behind 5,000,000 delivered rows / drain", history),
        ("Behind 400,000 parked rows / drain", parked),
    ] {
        if let Some(backlog) = backlog {
            report.add(name, backlog.drain(ROWS, Keying::None).await.rate / plain.rate);
        }
    }
    if wanted(Distance) {
        let (backlog, _proxies) = Backlog::at_a_distance(flavor).await;
        report.add(
            "5 ms more per round trip / drain",
            backlog.drain(ROWS, Keying::None).await.rate / plain.rate,
        );
    }
    if wanted(Snapshot) && flavor == Flavor::Postgres {
        let backlog = Backlog::new(flavor).await;
        let mut old = backlog.rig.connect().await;
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
        report.add(
            "500,000 rows under an old snapshot / drain",
            backlog.drain(5 * ROWS, Keying::None).await.rate / plain.rate,
        );
    }
    if wanted(Million) {
        let million = fresh(10 * ROWS, Keying::None).await;
        report.add("1,000,000 rows / drain", million.rate / plain.rate);
        report.add("Memory for 1,000,000 rows, MB", million.megabytes);
        let publish = |count| baselines::publish(count, Confirming::Pipelined, as_relayed);
        let few = publish(ROWS).await;
        let many = publish(10 * ROWS).await;
        report.add("The broker alone, 1,000,000 messages / 100,000", many / few);
    }
    if wanted(Fairness) {
        let in_turn = fairness::behind_a_backlog(flavor, 10 * ROWS, false).await;
        let urgent = fairness::behind_a_backlog(flavor, 10 * ROWS, true).await;
        report.add("A new row's wait behind 1,000,000 rows, s", in_turn.wait);
        report.add("The same on an urgent route, s", urgent.wait);
        report.add(
            "The backlog's rate with an urgent route / without",
            urgent.backlog_rate / in_turn.backlog_rate,
        );
    }
}

pub async fn costs(
    flavor: Flavor,
    wanted: &impl Fn(Scenario) -> bool,
    parked: Option<&Backlog>,
    report: &mut Report,
) {
    if wanted(Scenario::Latency) || parked.is_some() {
        let backlog = Backlog::new(flavor).await;
        let relayed = latency::through_relay(&backlog.rig).await;
        let direct = latency::direct(&backlog.rig).await;
        report.add("Commit to consumer, p50 ms", relayed.p50);
        report.add("p50 / publishing directly", relayed.p50 / direct.p50);
        report.add("p99 / publishing directly", relayed.p99 / direct.p99);
        if let Some(parked) = parked {
            report.add(
                "p50 behind 400,000 parked rows / p50",
                latency::through_relay(&parked.rig).await.p50 / relayed.p50,
            );
        }
    }
    if wanted(Scenario::Writers) {
        for (name, ratio) in writers::against_the_old_table(flavor).await {
            report.add(name, ratio);
        }
    }
    if wanted(Scenario::LargeBodies) {
        report.add(
            "Memory with 10 MB bodies, MB",
            Backlog::new(flavor)
                .await
                .bodies_of(10_000_000)
                .drain(40, Keying::None)
                .await
                .megabytes,
        );
    }
    if wanted(Scenario::ServerTime) {
        server_time::against_bare_statements(flavor, ROWS, report).await;
    }
    if wanted(Scenario::ManyIdle) {
        idle::on_a_server(flavor, report).await;
    }
    if wanted(Scenario::Idle) {
        report.add("Idle, % of a core", drain::idle_percent(&Backlog::new(flavor).await.rig).await);
    }
}

pub async fn beside_relaying(
    flavor: Flavor,
    wanted: &impl Fn(Scenario) -> bool,
    history: Option<&Backlog>,
    report: &mut Report,
) {
    if wanted(Scenario::Inbox) {
        let acking = inbox::only_acking(ROWS).await;
        let storing = inbox::storing(flavor, ROWS, drain::BODY_BYTES).await;
        report.add("Inbox, msg/s", storing.rate);
        report.add("Inbox / a consumer that only acks", storing.rate / acking);
        report.add("Memory of the inbox, MB", storing.megabytes);
    }
    if wanted(Scenario::InboxLargeBodies) {
        report.add(
            "Memory of the inbox with 10 MB bodies, MB",
            inbox::storing(flavor, 40, 10_000_000).await.megabytes,
        );
    }
    if wanted(Scenario::InboxWorkers) {
        for (keys, names) in [
            (1, ["A take behind 100,000 held rows, just parked / none", "The same, tidied"]),
            (
                1000,
                [
                    "A take behind 100,000 held rows of 1,000 keys, just parked / none",
                    "The same with 1,000 keys, tidied",
                ],
            ),
        ] {
            for (name, ratio) in
                names.into_iter().zip(inbox::taking_behind_held_rows(flavor, keys).await)
            {
                report.add(name, ratio);
            }
        }
    }
    if let Some(history) = history.filter(|_| wanted(Scenario::Operator)) {
        for (name, ratio) in operator::against_no_history(&history.rig).await {
            report.add(name, ratio);
        }
    }
    if let Some(history) = history.filter(|_| wanted(Scenario::Search)) {
        for (name, figure) in operator::searching(history).await {
            report.add(name, figure);
        }
    }
    if wanted(Scenario::Trouble) {
        report.add(
            "Time of 20,000 returns, a routing key each / one key",
            trouble::returns_with_own_keys(flavor).await,
        );
        report.add(
            "Time of `status`, 100,000 discarded rows / none",
            trouble::status_beside_discarded_rows(flavor).await,
        );
    }
    if wanted(Scenario::Starvation) {
        let wait = bulk::slowest_beside_nacked_rows(flavor).await;
        report.add("A healthy row's longest wait beside 300,000 nacked rows, s", wait);
        let wait = bulk::slowest_beside_unroutable_rows(flavor).await;
        report.add("The same beside 100,000 unroutable rows, s", wait);
    }
    if wanted(Scenario::FullQueue) {
        let full = bulk::behind_a_full_queue(flavor).await;
        report.add("Messages beside a full queue after 90 s, for 20,000 rows", full.messages);
        report.add("More of them in the next 30 s", full.further_messages);
        report.add("Their rate once it has room / a drain's", full.recovery);
    }
    if wanted(Scenario::Purge) {
        report.add(
            "32 writers, during a purge of 1,000,000 rows / without",
            writers::during_a_purge(flavor, 10 * ROWS).await,
        );
    }
}
