//! The application never waits for the relay, and the relay's other rows do not wait for it.

use testkit::{Flavor, Rig, Row, on_servers};

on_servers!(
    a_locked_row_blocks_neither_inserts_nor_other_rows,
    locked_timers_and_unstamped_rows_hold_up_no_others
);

async fn a_locked_row_blocks_neither_inserts_nor_other_rows(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    // Gaps between the ids, and a batch that covers the whole table, invite gap locks and scans.
    let values: Vec<String> = (1..=16).map(|n| format!("({}, '{{t}}', 'ok')", 1000 * n)).collect();
    rig.sql(&format!("INSERT INTO {{t}} (id, exchange, routing_key) VALUES {}", values.join(",")))
        .await;
    let mut operator = rig.connect().await;
    operator.run(&rig.fill("BEGIN; SELECT id FROM {t} WHERE id = 16000 FOR UPDATE")).await;
    let relay = rig.start().await;
    relay.await_metric("publishes_total:delivered", 16).await;

    // The relay's write now waits for that row again and again, holding whatever else it locked.
    let mut application = rig.connect().await;
    // MariaDB takes 0 to mean no wait at all; MySQL rounds it up to a second.
    application
        .run(flavor.pick("SET lock_timeout = 500", "SET innodb_lock_wait_timeout = 0", ""))
        .await;
    let mut inserted = 0;
    while rig.count("id % 1000 = 0 AND ack = 1").await < 15 {
        inserted += 1;
        assert!(inserted < 16_000, "the locked row holds up the others");
        let id = inserted % 17 * 1000 + inserted / 17 + 1;
        application
            .run(&rig.fill(&format!(
                "INSERT INTO {{t}} (id, exchange, routing_key) VALUES ({id}, '{{t}}', 'ok')"
            )))
            .await;
    }
    rig.await_delivered(15 + inserted).await;
    assert_eq!(relay.get("/readyz").await.0, 200);

    operator.run("COMMIT").await;
    rig.await_delivered(16 + inserted).await;
    assert_eq!(rig.bodies().await.len(), 16 + inserted);
}

async fn locked_timers_and_unstamped_rows_hold_up_no_others(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert((0..12).map(Row::new)).await;
    rig.sql(&format!("UPDATE {{t}} SET deliver_at = {}", flavor.in_seconds(3600))).await;
    rig.drain().await;
    rig.sql("UPDATE {t} SET deliver_at = NULL, wake_at = 1").await;
    let mut operator = rig.connect().await;
    let lock = |id| rig.fill(&format!("SELECT id FROM {{t}} WHERE id = {id} FOR UPDATE;"));
    operator.run(&format!("BEGIN; {}", (1..=12).map(lock).collect::<String>())).await;
    // More rows than a key's share of the window, so that most need waking.
    rig.insert((0..500).map(|n| Row::new(n).key("busy"))).await;
    let relay = rig.start().await;
    rig.await_delivered(500).await;
    relay.stop().await;

    rig.sql("INSERT INTO {t} (exchange, routing_key, inserted_at) VALUES ('{t}', 'ok', NULL), ('{t}', 'ok', NULL)").await;
    operator.run(&lock(513)).await;
    let _relay = rig.start().await;
    rig.await_delivered(501).await;
    operator.run("COMMIT").await;
    rig.await_delivered(514).await;
}
