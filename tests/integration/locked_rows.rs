//! Rows that the application keeps locked delay only their own keys, also by the hundred.

use itertools::Itertools;
use testkit::database::Connection;
use testkit::flaws::Flaw;
use testkit::proxy::{Mode, Proxy};
use testkit::rig::output;
use testkit::{Flavor, Rig, Row, await_that, on_databases, on_servers};

use super::sources::{PLAIN, PLAIN_MAPPING, insert, with_source};

on_servers!(
    a_source_s_free_rows_pass_hundreds_of_locked_ones,
    locked_timers_and_results_hold_up_no_others,
    rows_behind_one_that_cannot_be_woken_are_left_parked,
);
on_databases!(a_stall_and_unwritable_rows_each_have_their_own_cause);

/// By primary key and one by one, so that InnoDB locks no other row.
async fn lock(rig: &Rig, table: &str, ids: impl Iterator<Item = usize>) -> Connection {
    let mut application = rig.connect().await;
    let locks = ids.map(|id| format!("SELECT id FROM {table} WHERE id = {id} FOR UPDATE"));
    application.run(&rig.fill(&format!("BEGIN; {}", locks.format("; ")))).await;
    application
}

/// The first ten, and every third.
fn is_locked(id: usize) -> bool {
    id <= 10 || id.is_multiple_of(3)
}

/// MySQL 5.7 cannot say which rows are locked, and takes a second to find each.
async fn rows_to_lock(rig: &Rig, rows: usize) -> Vec<usize> {
    let is_old =
        rig.flavor == Flavor::Mysql && rig.column("SELECT VERSION()").await[0].starts_with("5.");
    (1..=if is_old { 3 } else { rows }).filter(|id| is_locked(*id)).collect()
}

async fn a_source_s_free_rows_pass_hundreds_of_locked_ones(flavor: Flavor) {
    let deleting = PLAIN_MAPPING.replace("sent = 1", "delete");
    for (mapping, grant) in [(PLAIN_MAPPING, "UPDATE"), (&deleting, "DELETE")] {
        let mut rig = with_source(flavor, PLAIN, mapping).await;
        rig.use_own_user().await;
        rig.sql(&format!(
            "GRANT INSERT ON {{t}} TO {{t}}; GRANT SELECT, {grant} ON {{t}}_source TO {{t}}"
        ))
        .await;
        // Each key has two rows, of which the first, the second, both or neither are locked.
        let key = |id: usize| id.div_ceil(2);
        insert(&rig, "id, body, k", (1..=1000).map(|id| format!("{id}, '{id}', '{}'", key(id))))
            .await;
        let locked = rows_to_lock(&rig, 1000).await;
        let waits = |id: &usize| locked.iter().any(|other| key(*other) == key(*id) && other <= id);
        let (waiting, free): (Vec<usize>, Vec<usize>) = (1..=1000).partition(waits);
        let mut application = lock(&rig, "{t}_source", locked.iter().copied()).await;
        let relay = rig.start().await;
        rig.await_delivered(free.len()).await;
        relay
            .await_metric("unwritable_rows", locked.iter().map(|id| key(*id)).dedup().count())
            .await;
        assert_eq!(rig.numbers().await.into_iter().sorted().collect_vec(), free);

        application.run("COMMIT").await;
        rig.await_delivered(1000).await;
        let arrived = rig.numbers_as_arrived().await;
        assert_eq!(arrived.iter().copied().sorted().collect_vec(), waiting);
        assert!(
            arrived
                .into_iter()
                .into_group_map_by(|id| key(*id))
                .values()
                .all(|ids| ids.is_sorted())
        );
        relay.await_metric("unwritable_rows", 0).await;
    }
}

async fn locked_timers_and_results_hold_up_no_others(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let later = flavor.in_seconds(3600);
    rig.generate(
        600,
        "id, exchange, routing_key, content, deliver_at",
        &format!("n + 1, '{{t}}', 'ok', concat(n + 1), {later}"),
    )
    .await;
    rig.drain().await;
    // As if their time had come for half of them, while the others are ready.
    rig.sql("UPDATE {t} SET deliver_at = NULL, wake_at = id % 2, parked_key = CASE WHEN id % 2 = 1 THEN parked_key END").await;
    let locked = rows_to_lock(&rig, 600).await;
    let mut application = lock(&rig, "{t}", locked.iter().copied()).await;
    let relay = rig.start().await;
    rig.await_delivered(600 - locked.len()).await;
    relay.await_metric("unwritable_rows", locked.len()).await;
    application.run("COMMIT").await;
    rig.await_delivered(600).await;
    assert!(rig.numbers().await.into_iter().eq(1..=600));
    relay.await_metric("unwritable_rows", 0).await;
}

async fn rows_behind_one_that_cannot_be_woken_are_left_parked(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let rows = "id, exchange, routing_key, content, ordering_key, deliver_at";
    let later = flavor.in_seconds(3600);
    rig.generate(
        4,
        rows,
        &format!("n + 1, '{{t}}', 'ok', concat(n + 1), 'k', CASE WHEN n = 0 THEN {later} END"),
    )
    .await;
    rig.drain().await;
    rig.sql("UPDATE {t} SET deliver_at = NULL, wake_at = 1 WHERE id = 1").await;
    let mut application = lock(&rig, "{t}", [2].into_iter()).await;
    // Waking and parking rows 3 and 4 again and again would never let a drain end.
    output(rig.command(&["run", "--drain"])).await;
    assert_eq!(rig.numbers_as_arrived().await, [1]);
    application.run("COMMIT").await;
    let _relay = rig.start().await;
    rig.await_delivered(4).await;
    assert_eq!(rig.numbers_as_arrived().await, [2, 3, 4]);
}

async fn a_stall_and_unwritable_rows_each_have_their_own_cause(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.install_flaws().await;
    let broker = Proxy::to(&rig.broker.url).await;
    let relay = rig.set("broker.url", &broker.url).set("relay.stall_timeout", "2s").start().await;
    rig.insert([Row::new(1).flawed(Flaw::RejectsAnyUpdate), Row::new(2)]).await;
    rig.await_delivered(1).await;
    relay.await_metric("unwritable_rows", 1).await;
    broker.set(Mode::Refuse);
    relay.await_metric("broker_up", 0).await;
    rig.insert([Row::new(3)]).await;
    await_that("a stall", async || !rig.status().await["stalled"].is_null()).await;
    let status = rig.status().await;
    assert_eq!(status["stalled"]["stage"], "publish", "{status}");
    assert!(status["stalled"]["cause"].as_str().unwrap().contains("broker"), "{status}");
    assert!(status["unwritable"]["cause"].as_str().unwrap().contains("flawed"), "{status}");
}
