//! Counts the rows that each statement examines, whatever the planner's statistics say.

use std::time::Duration;

use testkit::{Flavor, Rig, on_servers};

use super::{batch, migrated, session, settings};
use crate::config::{Dialect, OnConfirm};
use crate::domain::change::{Change, DestinationMark};
use crate::domain::filter::StateFilter::Only;
use crate::domain::filter::{Filter, Order, State};
use crate::domain::isolator::Attempt;
use crate::domain::message::routes::Route;
use crate::domain::receipts::chain::{ChainId, Place};
use crate::domain::receipts::repair::RepairPolicy;
use crate::domain::receipts::wire::{Answer, Token};
use crate::domain::row::{Columns, Fetched, ListRequest, LookRequest, RowRef};
use crate::domain::walk::Slice;
use crate::domain::window::WakeRequest;
use crate::store::inbox::lookup;
use crate::store::session::{Query, Session};
use crate::store::sql::{Sql, Table};
use crate::store::{
    BacklogCounter, Browser, ChainLookup, Database, Grouping, INBOX, InboxRows, Ledger, ParkedRows,
    ReadyRows, Search, Settler, SpotCheck, Sweeper, Term, WriteOptions,
};

on_servers!(
    no_statement_reads_finished_rows_and_only_the_counts_read_all_parked_ones,
    counting_an_inbox_reads_no_processed_row,
    a_batch_s_ids_are_looked_up_without_reading_the_inbox,
    a_page_of_receipts_costs_the_same_however_many_are_awaited
);

const DELIVERED: usize = 100_000;
const PARKED: usize = 7000;
const LONE_DEAD: usize = 500;
const READY: usize = 2000;
const PAGE: usize = 100;
const SLICE: usize = 2000;

async fn no_statement_reads_finished_rows_and_only_the_counts_read_all_parked_ones(flavor: Flavor) {
    for statistics in ["missing", "of a backlog", "of delivered rows", "current"] {
        let rig = Rig::unmigrated(flavor).await;
        // The handles take turns, so all use the one connection whose reads are counted.
        let database = &migrated(&rig).await;
        let ready = ReadyRows::new(database);
        let settler = Settler::new(database);
        let parked = ParkedRows::new(database);
        let sweeper = Sweeper::new(database);
        let counter = BacklogCounter::new(database);
        let browser = Browser::of_outbox(database).await.unwrap();
        for handle in [&*ready, &*settler, &*parked, &*sweeper, &*counter] {
            handle.session.schema().await.unwrap();
        }
        let session = session(database);
        fill(&rig, &session.table, statistics).await;
        let marking = WriteOptions {
            term: Term { epoch: 0, holder: String::new() },
            on_confirm: OnConfirm::Mark,
            stores_ids_of: None,
        };

        macro_rules! expect {
            ($rows:expr, $work:expr) => {{
                let before = examined(&session, true).await;
                let result = $work.await.unwrap();
                let examined = examined(&session, false).await - before;
                // A row is read through its index, again by its key, and perhaps from a temporary table.
                let is_frugal = examined <= 10 * $rows && (examined > 0 || $rows < PAGE);
                assert!(is_frugal, "{}, with statistics {statistics}: examined {examined}", stringify!($work));
                result
            }};
        }
        let request = &ListRequest { limit: PAGE, ..ListRequest::default() };
        let inline = &ListRequest { inline_bytes: Some(1000), ..request.clone() };
        let hint = &request.hint;
        // Each handle's first statement also asks the catalogue about partitions.
        ready.list(request).await.unwrap();
        settler.settle(&batch(Vec::new()), &marking, hint).await.unwrap().unwrap();
        parked.find_wakeable(&WakeRequest::default()).await.unwrap();
        expect!(2, ready.list(inline));
        expect!(2, ready.list(request));
        let idle = &ListRequest { expects_none: true, ..inline.clone() };
        expect!(2, ready.list(idle));
        rig.generate(
            READY,
            "id, ordering_key",
            &format!("n + 1 + {DELIVERED} + {PARKED}, concat(n % 4)"),
        )
        .await;
        expect!(PAGE, ready.list(inline));
        assert_eq!(expect!(PAGE, ready.list(idle)).seen, PAGE);
        let listed = expect!(PAGE, ready.list(request)).rows;
        let after_wakes = &ListRequest { follows_wakes: true, ..request.clone() };
        assert_eq!(expect!(2 * PAGE, ready.list(after_wakes)).rows, listed);
        let ids: Vec<_> = listed.iter().map(|listed| listed.row.id).collect();
        expect!(PAGE, ready.fetch(ids.clone(), 1000, hint));
        let urgent = [Route { is_urgent: true, ..Route::default() }];
        for before in [None, Some(ids[0])] {
            expect!(
                PAGE,
                ready.look(LookRequest { before, rows: PAGE, min_age: Duration::ZERO }, &urgent)
            );
        }
        for (rows, change) in listed.chunks(PAGE / 2).zip([Change::Delivered, Change::Held]) {
            let changes: Vec<_> = rows.iter().map(|listed| (listed.row, change.clone())).collect();
            expect!(PAGE, settler.settle(&batch(changes), &marking, hint)).unwrap();
        }
        let deleting = WriteOptions { on_confirm: OnConfirm::Delete, ..marking };
        let confirms: Vec<_> =
            listed[..PAGE / 2].iter().map(|it| (it.row, Change::Delivered)).collect();
        expect!(PAGE, settler.settle(&batch(confirms), &deleting, hint)).unwrap();
        let timers = WakeRequest { scheduled: PAGE, retries: PAGE, ..WakeRequest::default() };
        assert_eq!(expect!(2, parked.find_wakeable(&timers)).scheduled.len(), 1);
        let wakes = WakeRequest {
            keys: vec![b"0"[..].into()],
            rows_per_key: PAGE,
            destinations: vec![(DestinationMark(0), PAGE)],
            ..timers
        };
        let mut attempt = Attempt::new(expect!(PAGE, parked.find_wakeable(&wakes)).scheduled);
        attempt.checks_locks = true;
        expect!(2, parked.wake(&attempt)).unwrap();
        let mut after = None;
        for _ in 0..3 {
            after = expect!(SLICE / 2, sweeper.sweep(&Slice { after, rows: SLICE })).next;
        }
        expect!(LONE_DEAD, sweeper.spot_check(SpotCheck::Dead, SLICE));
        expect!(2, sweeper.spot_check(SpotCheck::Scheduled, SLICE));
        expect!(2, sweeper.spot_check(SpotCheck::Retries, SLICE));
        expect!(PARKED, sweeper.spot_check(SpotCheck::Keys, SLICE));
        expect!(PARKED + READY, counter.count());
        for state in [None, Some(State::Held), Some(State::Dead)] {
            let filter = Filter { state: state.map(Only), ..Filter::default() };
            expect!(PARKED + READY, browser.find(&filter, Order::OldestFirst, None, 50));
        }
        let filter = Filter { message_id: Some("none".into()), ..Filter::default() };
        let order = Order::NewestFirst;
        let outbox_id = None;
        let search = Search { filter: &filter, order, after: None, limit: 50, outbox_id };
        expect!(6000, browser.scan(&search, Slice { after: None, rows: 10_000 }));
        for grouping in [Grouping::Failure, Grouping::Blocker, Grouping::Exchange] {
            expect!(PARKED + READY, browser.groups(grouping, 50));
        }
    }
}

async fn counting_an_inbox_reads_no_processed_row(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    INBOX.migrate(&settings(&rig)).await.unwrap();
    rig.generate(
        20_000,
        "queue, ordering_key, processed_at",
        &format!("'q', 'k', {}", flavor.in_seconds(0)),
    )
    .await;
    rig.generate(PAGE, "queue, ordering_key, attempts", "'q', n % 10, 1").await;
    let database = Database::new(&settings(&rig));
    let rows = InboxRows::new(&database, Some("q"));
    let session = session(&database);
    rows.count().await.unwrap();
    for _ in 0..2 {
        let before = examined(&session, true).await;
        assert_eq!(rows.count().await.unwrap().held, 90);
        rows.wake().await.unwrap();
        let examined = examined(&session, false).await - before;
        assert!((PAGE..20 * PAGE).contains(&examined), "examined {examined}");
        rig.sql(flavor.pick("ANALYZE {t}", "ANALYZE TABLE {t}", "")).await;
    }
}

async fn a_batch_s_ids_are_looked_up_without_reading_the_inbox(flavor: Flavor) {
    const BATCH: usize = 1000;
    let rig = Rig::unmigrated(flavor).await;
    INBOX.migrate(&settings(&rig)).await.unwrap();
    let session = session(&Database::new(&settings(&rig)));
    let ids = Vec::from_iter((0..BATCH).map(|n| format!("{n} new")));
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    // A young inbox has the statistics of an empty one.
    if flavor != Flavor::Postgres {
        rig.sql("ALTER TABLE {t} STATS_AUTO_RECALC = 0").await;
    }
    rig.generate(30 * BATCH, "queue, message_id", "'q', concat(n, ' stored')").await;
    for statistics in ["missing", "current"] {
        let before = examined(&session, true).await;
        let known = lookup::known_ids(&session.table, "q", &ids);
        assert!(session.query(known).await.unwrap().is_empty());
        let names = lookup::stored_names(&session.table, "q", &ids);
        assert!(session.query(names).await.unwrap().is_empty());
        let examined = examined(&session, false).await - before;
        assert!(examined <= 5 * BATCH, "with statistics {statistics}: examined {examined}");
        rig.sql(flavor.pick("ANALYZE {t}", "ANALYZE TABLE {t}", "")).await;
    }
}

async fn a_page_of_receipts_costs_the_same_however_many_are_awaited(flavor: Flavor) {
    const AWAITED: usize = 30_000;
    let rig = Rig::unmigrated(flavor).await;
    let database = &migrated(&rig).await;
    let ledger = Ledger::new(database, OnConfirm::Mark);
    let chains = ChainLookup::new(database);
    let session = session(database);
    let policy = RepairPolicy::new(Duration::from_secs(1), 0);
    let routes = [Route { receivers: vec!["q".into()], ..Route::default() }];
    // One key, so that a statement which reads a whole chain reads every entry.
    let chain = ChainId::of("q", b"k").0;
    rig.generate_into(
        "{t}_receipts",
        AWAITED,
        "id, row_stamp, queue, state, scan_order, chain_position, chain_id, open_chain_id, message_id, confirmed_at, sent_at, deletes_row",
        &format!("n, 1, 'q', 'awaited', n, n, {chain}, {chain}, 'm', n, n, 0"),
    )
    .await;
    let row = |id: usize| RowRef { id: id as i64, inserted_at: 1 };
    ledger.outlook("q").await.unwrap();
    chains.resends(&[row(0)], "q").await.unwrap();
    macro_rules! frugally {
        ($work:expr) => {{
            let before = examined(&session, true).await;
            let result = $work.await.unwrap();
            let examined = examined(&session, false).await - before;
            assert!(
                (1..15 * PAGE).contains(&examined),
                "{}: examined {examined}",
                stringify!($work)
            );
            result
        }};
    }
    for round in 0..2 {
        let columns = Columns { ordering_key: b"k".into(), ..Columns::default() };
        let mut fetched =
            [AWAITED, AWAITED / 2].map(|id| Fetched { row: row(id), columns: columns.clone() });
        // A second key, since a planner takes a single one for a constant.
        let other_key = Fetched {
            row: row(2 * AWAITED),
            columns: Columns { ordering_key: b"other".into(), ..columns.clone() },
        };
        let mut of_two_keys = [other_key, Fetched { row: row(AWAITED), columns }];
        frugally!(chains.place(&mut of_two_keys, &routes));
        frugally!(chains.place(&mut fetched, &routes));
        let predecessors = fetched.map(|it| match &it.columns.places[0].1 {
            Place::Last { after } | Place::Kept { after } => after.as_ref().unwrap().row,
        });
        assert_eq!(predecessors, [row(AWAITED - 1), row(AWAITED / 2 - 1)]);
        frugally!(ledger.outlook("q"));
        assert_eq!(frugally!(ledger.mark_lost("q", AWAITED as i64, policy, PAGE)), [PAGE, 0]);
        let none_blocked = Default::default();
        let lost =
            frugally!(ledger.lost_entries("q", Slice { after: None, rows: PAGE }, &none_blocked));
        frugally!(ledger.note_repairs("q", &Vec::from_iter(&lost), policy));
        let token =
            |id| Token { row: row(5000 + round * PAGE + id), read_at: 1, has_priority: false };
        let answers = Vec::from_iter((0..PAGE).map(|id| (Answer::Received, token(id))));
        assert_eq!(frugally!(ledger.record_answers("q", true, &answers)).changed.len(), PAGE);
        rig.sql(flavor.pick("ANALYZE {t}_receipts", "ANALYZE TABLE {t}_receipts", "")).await;
    }
}

/// Delivered and discarded rows, parked ones behind a dead row for each of two keys, dead ones with a key each,
/// and one timer.
async fn fill(rig: &Rig, table: &Table, statistics: &str) {
    let flavor = rig.flavor;
    rig.sql(flavor.pick(
        "ALTER TABLE {t} SET (autovacuum_enabled = off)",
        "ALTER TABLE {t} STATS_AUTO_RECALC = 0",
        "",
    ))
    .await;
    let analyze = async || rig.sql(flavor.pick("ANALYZE {t}", "ANALYZE TABLE {t}", "")).await;
    if statistics.starts_with("of") {
        rig.generate(2000, "ack", if statistics == "of a backlog" { "0" } else { "1" }).await;
        analyze().await;
        rig.sql(flavor.pick("TRUNCATE {t}", "DELETE FROM {t}", "")).await;
    }
    let key = "concat(n % 2)";
    let now = flavor.in_seconds(0);
    rig.generate(DELIVERED, "id, ack, ordering_key", &format!("n + 1, 1, {key}")).await;
    let parked = format!(
        "n + 1 + {DELIVERED}, {key}, {}, CASE WHEN n < 2 THEN {now} END, CASE WHEN n < 2 THEN -2 ELSE -1 END",
        table.hash.of(key)
    );
    rig.generate(PARKED, "id, ordering_key, parked_key, dead_at, wake_at", &parked).await;
    let key = "concat('lone ', n)";
    let lone = format!("n + 1 + 2 * {DELIVERED}, {key}, {}, {now}, -2", table.hash.of(key));
    rig.generate(LONE_DEAD, "id, ordering_key, parked_key, dead_at, wake_at", &lone).await;
    rig.sql(&format!("INSERT INTO {{t}} (id, wake_at) VALUES ({}, 1)", 2 * DELIVERED)).await;
    let discarded = format!("n + 1 + 3 * {DELIVERED}, {}, {now}, -3", table.hash.of("''"));
    rig.generate(DELIVERED, "id, parked_key, discarded_at, wake_at", &discarded).await;
    if flavor == Flavor::Postgres {
        rig.sql("SELECT setval('{t}_id_seq', 1000000)").await;
    }
    if statistics == "current" {
        analyze().await;
    }
}

/// A running count of the rows and index entries that this connection has read.
async fn examined(session: &Session, is_start: bool) -> usize {
    let (begin, end) = if is_start { ("BEGIN;", "") } else { ("", "; COMMIT") };
    let count = match session.table.dialect {
        Dialect::Postgres => {
            let count = "SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) AS \"Value\" FROM pg_class WHERE relname LIKE '{name}%'";
            sql!("{begin} {count} {end}", begin, count = session.table.fill(count), end)
        }
        // Entries that a pushed-down condition skips would not be counted, nor those in a join buffer.
        _ => Sql::of(
            "SET optimizer_switch = 'index_condition_pushdown=off' /*M! , join_cache_level = 0 */; \
             SHOW SESSION STATUS LIKE 'Handler_read%'",
        ),
    };
    let counts = session.run(Query::new(count, |row| row.get::<u64>("Value")), testkit::DEADLINE);
    counts.await.unwrap().iter().sum::<u64>() as usize
}
