//! What single handles do, where no test of the whole program can see it.

use std::time::Duration;

use itertools::Itertools;
use strum::VariantArray;
use testkit::{DEADLINE, Flavor, Rig, Row, on_databases};

use super::{batch, migrated};
use crate::config::OnConfirm;
use crate::domain::change::Change;
use crate::domain::message::routes::Route;
use crate::domain::partition_hint::PartitionHint;
use crate::domain::row::{ListRequest, LookRequest};
use crate::domain::stall::{Stage, Stall};
use crate::domain::trouble::{Trouble, Unwritable};
use crate::store::outbox::layout::HELD;
use crate::store::{
    Amendment, Browser, Editor, Leases, Offer, ReadyRows, Report, Settler, SpotCheck, Sweeper,
    Term, WriteOptions,
};

on_databases!(
    a_body_over_the_limit_stays_in_the_database,
    a_write_meets_exactly_its_own_rows,
    a_list_after_many_wakes_names_the_same_parked_rows,
    looks_go_down_the_table_and_leave_no_row_out,
    spot_checks_find_each_usual_edit_and_wake_nothing_else,
    a_replay_leaves_rows_that_were_finished_after_they_were_chosen,
    the_trouble_follows_the_leader_and_leaves_an_offer_standing,
);

async fn a_body_over_the_limit_stays_in_the_database(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let rows = ReadyRows::new(&migrated(&rig).await);
    rig.sql(
        "INSERT INTO {t} (content, headers) VALUES ('1234', NULL), ('12345', NULL), ('123', '{}')",
    )
    .await;
    let fetched = rows.fetch(vec![1, 2, 3], 4, &PartitionHint::default()).await.unwrap();
    let sizes: Vec<_> =
        fetched.iter().map(|row| (row.columns.body.len(), row.columns.body_size)).collect();
    assert_eq!(sizes, [(4, 4), (0, 5), (0, 3)]);
}

async fn a_write_meets_exactly_its_own_rows(flavor: Flavor) {
    // Neighbours among the last are equal as floating-point numbers.
    for (first, step) in [(1, 1), (-20, 1), (1, 1000), (i64::MAX - 99, 1)] {
        let rig = Rig::unmigrated(flavor).await;
        let database = migrated(&rig).await;
        let ids = Vec::from_iter((0..41).map(|n| first + n * step).filter(|id| *id != 0));
        let values = ids.iter().enumerate().map(|(n, id)| {
            format!("({id}, '2026-01-01 00:00:{:02}')", n - usize::from(n % 3 == 1))
        });
        rig.sql(&format!("INSERT INTO {{t}} (id, inserted_at) VALUES {}", values.format(", ")))
            .await;
        let request = ListRequest { limit: 99, ..ListRequest::default() };
        let listed = ReadyRows::new(&database).list(&request).await.unwrap().rows;
        let mut changes = Vec::from_iter(listed.iter().map(|it| (it.row, Change::Delivered)));
        // One has been given a former row's id, and the others committed late.
        changes[20].0.inserted_at -= 1000;
        changes.retain(|(row, _)| ![ids[1], ids[7], ids[8]].contains(&row.id));
        let term = Term { epoch: 0, holder: String::new() };
        let options = WriteOptions { term, on_confirm: OnConfirm::Mark, stores_ids_of: None };
        Settler::new(&database)
            .settle(&batch(changes), &options, &request.hint)
            .await
            .unwrap()
            .unwrap();
        let left = rig.column("SELECT id FROM {t} WHERE ack = 0 ORDER BY id").await;
        assert_eq!(left, [1, 7, 8, 20].map(|n| ids[n].to_string()), "from {first} by {step}");
    }
}

async fn a_list_after_many_wakes_names_the_same_parked_rows(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let database = migrated(&rig).await;
    let rows = ReadyRows::new(&database);
    // These differ only in case, in a trailing space or beyond their 64th byte, and the last two have one CRC-32.
    let long = "é".repeat(200);
    let keys =
        ["a", "A", "a ", &format!("{long}1"), &format!("{long}2"), "", "plumless", "buckeroo"];
    rig.insert((0..400).map(|n| Row::new(n).key(keys[n % keys.len()]))).await;
    let parked = rows.table.park(HELD);
    rig.sql(&format!(
        "UPDATE {{t}} SET {parked} WHERE id IN (1, 100, 108, 399); UPDATE {{t}} SET ack = NULL WHERE id % 3 = 0"
    ))
    .await;
    for limit in [7, 1000] {
        let request = ListRequest { limit, ..ListRequest::default() };
        let by_row = rows.list(&request).await.unwrap().rows;
        let by_key = rows.list(&ListRequest { follows_wakes: true, ..request }).await.unwrap().rows;
        assert_eq!(by_key, by_row);
        let first_parked = Vec::from_iter(by_key[..6].iter().map(|it| it.first_parked));
        assert_eq!(first_parked, [None, None, Some(100), None, None, Some(399)]);
    }
}

async fn looks_go_down_the_table_and_leave_no_row_out(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let rows = ReadyRows::new(&migrated(&rig).await);
    rig.generate(25, "exchange, routing_key", "'mail', 'zurück.1'").await;
    rig.sql(
        "UPDATE {t} SET ack = 1 WHERE id = 2; UPDATE {t} SET wake_at = -2 WHERE id = 3;
         UPDATE {t} SET ordering_key = 'k' WHERE id = 4; UPDATE {t} SET exchange = 'Mail' WHERE id = 5;
         UPDATE {t} SET routing_key = 'zuruck.1' WHERE id = 6; UPDATE {t} SET inserted_at = NULL WHERE id = 7",
    )
    .await;
    let pattern = Some("zurück.*".into());
    let routes = [Route { exchange: "mail".into(), pattern, is_urgent: true, ..Route::default() }];
    let mut request = LookRequest { before: None, rows: 10, min_age: Duration::ZERO };
    let mut found = Vec::new();
    for lowest in [Some(15), Some(4), None] {
        let looked = rows.look(request, &routes).await.unwrap();
        assert_eq!(looked.lowest, lowest);
        found.extend(looked.rows.iter().map(|(row, _)| row.id));
        request.before = lowest;
    }
    assert!(found.into_iter().sorted().eq([1].into_iter().chain(8..=25)));
    let only_old = LookRequest { min_age: Duration::from_secs(3600), ..request };
    assert!(rows.look(only_old, &routes).await.unwrap().rows.is_empty());
}

async fn spot_checks_find_each_usual_edit_and_wake_nothing_else(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let sweeper = Sweeper::new(&migrated(&rig).await);
    let now = flavor.in_seconds(0);
    let later = flavor.in_seconds(3600);
    rig.insert((0..7).flat_map(|key| vec![Row::new("").key(key); 2])).await;
    for (column, time, ids) in [
        ("dead_at", &now, "1, 5, 7, 9"),
        ("next_attempt_at", &later, "3, 11"),
        ("discarded_at", &now, "13, 14"),
    ] {
        rig.sql(&format!("UPDATE {{t}} SET {column} = {time} WHERE id IN ({ids})")).await;
    }
    rig.drain().await;
    let ready_after_a_look = async || {
        for check in SpotCheck::VARIANTS {
            sweeper.make_ready(sweeper.spot_check(*check, 100).await.unwrap()).await.unwrap();
        }
        rig.column("SELECT id FROM {t} WHERE wake_at = 0 ORDER BY id").await.join(" ")
    };
    assert_eq!(ready_after_a_look().await, "");
    rig.sql(&format!(
        "UPDATE {{t}} SET dead_at = NULL WHERE id = 1; UPDATE {{t}} SET next_attempt_at = NULL WHERE id = 3;
         UPDATE {{t}} SET discarded_at = {now} WHERE id = 5; DELETE FROM {{t}} WHERE id = 7;
         UPDATE {{t}} SET discarded_at = NULL WHERE id = 13"
    ))
    .await;
    // The rows behind those that are ready again are the window's to hold.
    assert_eq!(ready_after_a_look().await, "1 2 3 4 5 6 8 13");
}

async fn a_replay_leaves_rows_that_were_finished_after_they_were_chosen(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let database = migrated(&rig).await;
    rig.generate(3, "attempts", "9").await;
    let chosen = Browser::of_outbox(&database).await.unwrap().find_ids(&[1, 2, 3]).await.unwrap();
    rig.sql("UPDATE {t} SET ack = 1 WHERE id = 1; UPDATE {t} SET discarded_at = CURRENT_TIMESTAMP WHERE id = 2").await;
    let replay = Amendment::Replay { exchange: None, routing_key: None };
    let amended = Editor::new(&database).amend(&chosen, &replay, None, &Default::default()).await;
    assert_eq!(amended.unwrap().changed, 1);
    assert_eq!(rig.column("SELECT id FROM {t} WHERE attempts = 0").await, ["3"]);
}

async fn the_trouble_follows_the_leader_and_leaves_an_offer_standing(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let leases = Leases::new(&migrated(&rig).await);
    let stall = Stall { stage: Stage::Write, cause: "long ".repeat(200), seconds: 61 };
    let trouble = Trouble {
        stall: Some(stall),
        wants_takeover: true,
        unwritable: Unwritable::of((-1..8).map(i64::from), "another 'cause'"),
        topology_gap: Some((1_800_000_000, 1_800_000_003)),
    };
    let report = |trouble| Report {
        has_broker: true,
        broker_trouble: None,
        is_blocked: false,
        load: 1,
        delivered: 0,
        receipt_trouble: None,
        has_receivers: false,
        trouble,
    };
    let stalled = report(trouble);
    let free = leases.read().await.unwrap();
    let lease = leases.acquire(&free, "leader", DEADLINE, &stalled).await.unwrap();
    let lease = leases.offer(&lease, Offer { by: "standby".into(), load: 0 }).await.unwrap();
    assert!(lease.report.trouble.wants_takeover);
    for report in [report(Trouble::default()), stalled] {
        // An offer stands for two seconds, which a slow machine can let pass.
        let renew = async || {
            leases.offer(&lease, Offer { by: "standby".into(), load: 0 }).await.unwrap();
            leases.renew(&lease.term, DEADLINE, &report).await.unwrap()
        };
        let mut lease = renew().await;
        testkit::await_that("the offer to outlast a renewal", async || {
            lease = renew().await;
            lease.offer.is_some()
        })
        .await;
        assert_eq!(lease.report.trouble, report.trouble);
        assert_eq!(lease.offer.unwrap().by, "standby");
    }
}
