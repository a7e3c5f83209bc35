//! Every fault once, in a seeded order. `scripts/soak` does the same for longer.

use testkit::faults::{Bulk, Fault, Lasting, Outage, Setup, Stage, Summary};
use testkit::flaws::Flaw;
use testkit::{Flavor, on_private_servers};

on_private_servers!(
    every_promise_holds_through_every_fault,
    every_promise_holds_with_a_source_a_format_and_rows_deleted,
    every_promise_holds_through_failovers_of_a_source_and_its_outbox,
    lasting_trouble_holds_up_only_itself_or_else_shows
);

fn setup(flavor: Flavor) -> Setup {
    Setup {
        flavor,
        broker_nodes: 1,
        pooled: false,
        inbox: None,
        receipts: false,
        replicated: false,
        lasting: false,
        source: false,
        deletes: false,
        wraps: false,
        timers: false,
        rows_per_second: 600,
        backlog: 0,
        seed: flavor as u64,
    }
}

async fn run(setup: Setup, mut faults: Vec<Fault>) {
    fastrand::Rng::with_seed(setup.seed).shuffle(&mut faults);
    let mut stage = Stage::start(setup).await;
    for fault in &faults {
        println!("{fault:?}");
        stage.suffer(*fault).await;
    }
    let summary = stage.judge().await;
    println!("{summary:?}");
    assert!(summary.repeats > 0, "no fault hit a message in flight");
}

async fn every_promise_holds_through_every_fault(flavor: Flavor) {
    let mut faults = Fault::all_for(setup(flavor));
    faults.push(Fault::Both(Outage::DatabaseCut, Outage::BrokerCut));
    run(Setup { timers: true, ..setup(flavor) }, faults).await;
}

/// The faults that can come between two writes. The soak has the others in these modes too.
async fn every_promise_holds_with_a_source_a_format_and_rows_deleted(flavor: Flavor) {
    use Fault::*;
    let faults = vec![
        RelayKilledBeforeWriteBack,
        RelayFrozen,
        DatabaseKilled,
        DatabaseConnectionsKilled,
        BindingRemoved,
        OperatorDiscards,
    ];
    run(Setup { source: true, deletes: true, wraps: true, ..setup(flavor) }, faults).await;
}

async fn every_promise_holds_through_failovers_of_a_source_and_its_outbox(flavor: Flavor) {
    let setup = Setup { replicated: true, source: true, ..setup(flavor) };
    run_in_turn(setup).await;
}

#[tokio::test]
async fn every_promise_holds_through_failovers_of_an_outbox() {
    run_in_turn(Setup { replicated: true, ..setup(Flavor::Postgres) }).await;
}

async fn lasting_trouble_holds_up_only_itself_or_else_shows(flavor: Flavor) {
    let setup = Setup { lasting: true, ..setup(flavor) };
    let mut random = fastrand::Rng::with_seed(setup.seed);
    let mut stage = Stage::start(setup).await;
    for trouble in Lasting::all_for(setup) {
        let fault = random.choice(trouble.companions(setup)).unwrap();
        println!("{trouble:?} with {fault:?}");
        stage.endure(trouble, fault).await;
    }
    println!("{:?}", stage.judge().await);
}

#[tokio::test]
async fn trouble_in_bulk_holds_up_only_itself_or_else_shows() {
    let mut stage = Stage::start(Setup { lasting: true, ..setup(Flavor::Postgres) }).await;
    for trouble in Bulk::ALL {
        println!("{trouble:?}");
        stage.endure(Lasting::InBulk(trouble), Fault::DatabaseConnectionsKilled).await;
    }
    assert_eq!(stage.judge().await.faults, Bulk::ALL.len());
}

#[tokio::test]
async fn a_large_body_in_a_format_passes_a_slow_link() {
    let mut stage =
        Stage::start(Setup { lasting: true, wraps: true, ..setup(Flavor::Postgres) }).await;
    stage.endure(Lasting::SlowLink, Fault::DatabaseConnectionsKilled).await;
    assert_eq!(stage.judge().await.faults, 1);
}

#[tokio::test]
async fn a_replay_that_meets_rows_that_reject_it_loses_nothing() {
    let mut stage = Stage::start(Setup { lasting: true, ..setup(Flavor::Postgres) }).await;
    stage.endure(Lasting::Flawed(Flaw::RejectsAnyUpdate), Fault::OperatorReplays).await;
    assert_eq!(stage.judge().await.faults, 1);
}

#[tokio::test]
async fn lasting_trouble_is_mended_under_a_serializable_default() {
    let setup = Setup { lasting: true, timers: true, seed: 31, ..setup(Flavor::Postgres) };
    let mut stage = Stage::start(setup).await;
    stage.suffer(Fault::SerializableDefault).await;
    stage.endure(Lasting::UnreadableRows, Fault::OperatorReplays).await;
    assert_eq!(stage.judge().await.faults, 2);
}

#[tokio::test]
async fn a_source_s_hidden_rows_keep_their_order() {
    let setup = Setup { lasting: true, source: true, seed: 33, ..setup(Flavor::Mariadb) };
    let mut stage = Stage::start(setup).await;
    stage.endure(Lasting::InBulk(Bulk::NewRowsHidden), Fault::OperatorPauses).await;
    assert_eq!(stage.judge().await.faults, 1);
}

#[tokio::test]
async fn a_fault_meets_messages_in_flight_after_a_long_rest_of_a_private_mysql_source() {
    let mut stage = Stage::start(Setup { source: true, seed: 5, ..setup(Flavor::Mysql) }).await;
    let fault = Fault::Both(Outage::BrokerKilled, Outage::LeaderKilled);
    stage.suffer_while_the_source_rests(fault).await;
    assert_eq!(stage.judge().await.faults, 1);
}

#[tokio::test]
async fn every_promise_holds_through_pgbouncer() {
    let faults = vec![
        Fault::RelayKilledBeforeWriteBack,
        Fault::RollingRestart,
        Fault::BindingRemoved,
        Fault::SerializableDefault,
    ];
    run(Setup { pooled: true, source: true, backlog: 2000, ..setup(Flavor::Postgres) }, faults)
        .await;
}

#[tokio::test]
async fn every_promise_holds_when_a_cluster_loses_nodes() {
    let faults = vec![Fault::QueueLeaderKilled, Fault::MajorityLost, Fault::BrokerCut];
    run(Setup { broker_nodes: 3, ..setup(Flavor::Postgres) }, faults).await;
}

async fn run_in_turn(setup: Setup) -> Summary {
    let mut stage = Stage::start(setup).await;
    for fault in Fault::all_for(setup) {
        println!("{fault:?}");
        stage.suffer(fault).await;
    }
    let summary = stage.judge().await;
    println!("{summary:?}");
    summary
}

async fn through_losses_in_the_broker(from: Flavor, to: Flavor, deletes: bool) {
    let setup =
        Setup { inbox: Some(to), receipts: true, deletes, rows_per_second: 200, ..setup(from) };
    assert_eq!(run_in_turn(setup).await.repeats, 0);
}

#[tokio::test]
async fn each_effect_happens_once_and_in_order_whatever_the_broker_loses() {
    through_losses_in_the_broker(Flavor::Postgres, Flavor::Postgres, false).await;
}

#[tokio::test]
async fn each_effect_happens_once_and_in_order_whatever_the_broker_loses_of_private_mysql_rows() {
    through_losses_in_the_broker(Flavor::Mysql, Flavor::Postgres, true).await;
}

async fn table_to_table(from: Flavor, to: Flavor, replicated: bool) {
    // Each row costs a worker a transaction, so a slow machine would fall far behind a higher rate.
    let setup = Setup { inbox: Some(to), replicated, rows_per_second: 200, ..setup(from) };
    assert_eq!(run_in_turn(setup).await.repeats, 0);
}

#[tokio::test]
async fn each_effect_happens_once_and_in_order_through_failovers_of_an_inbox_on_postgres() {
    table_to_table(Flavor::Postgres, Flavor::Postgres, true).await;
}

#[tokio::test]
async fn each_effect_happens_once_and_in_order_through_failovers_of_an_inbox_on_private_mysql() {
    table_to_table(Flavor::Postgres, Flavor::Mysql, true).await;
}

#[tokio::test]
async fn each_effect_happens_once_and_in_order_from_private_mysql_to_postgres() {
    table_to_table(Flavor::Mysql, Flavor::Postgres, false).await;
}

#[tokio::test]
async fn each_effect_happens_once_and_in_order_from_postgres_to_private_mysql() {
    table_to_table(Flavor::Postgres, Flavor::Mysql, false).await;
}
