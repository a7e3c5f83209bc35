//! A relay that is cut off in the middle of a failing transaction leaves no lock behind.
//!
//! MySQL skips the rest of a request after an error, and with it the `COMMIT` or `UNLOCK TABLES`.

use testkit::broker::message;
use testkit::proxy::{Mode, Proxy};
use testkit::rig::output;
use testkit::{Flavor, Rig, Row, await_that, on_databases};

use crate::inbox::{expect_numbers, inbox};
use crate::sources::{PLAIN, PLAIN_MAPPING, with_source};

on_databases!(a_result_s_write_leaves_no_lock: mysql = Mysql, mariadb = Mariadb);
on_databases!(an_inbox_leaves_no_lock: mysql = Mysql, mariadb = Mariadb);
on_databases!(a_source_s_batch_leaves_no_lock: mysql = Mysql, mariadb = Mariadb);
on_databases!(a_purge_of_partitions_leaves_no_lock: mysql = Mysql, mariadb = Mariadb);

async fn through_a_proxy(rig: &mut Rig) -> Proxy {
    let proxy = Proxy::to(&rig.database_url).await;
    rig.set("database.url", &proxy.url);
    proxy
}

async fn await_session(rig: &Rig, condition: &str) {
    let sessions = format!(
        "SELECT 1 FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND {condition}"
    );
    await_that(condition, async || !rig.sql(&sessions).await.is_empty()).await;
}

/// Lets the write that `provoke` causes fail just after the relay was cut off, and mends both.
async fn fail_unheard(rig: &Rig, proxy: &Proxy, write: &str, provoke: impl Future<Output = ()>) {
    let mut operator = rig.connect().await;
    operator.run(&rig.fill("SET lock_wait_timeout = 60; DO GET_LOCK('{t}', 0)")).await;
    rig.sql(&format!("CREATE TRIGGER {{t}}_no BEFORE {write} ON {{t}} FOR EACH ROW BEGIN DO GET_LOCK('{{t}}', 60); SIGNAL SQLSTATE '45000'; END")).await;
    provoke.await;
    await_session(rig, "state = 'User lock' AND info LIKE '%{t}%'").await;
    proxy.set(Mode::BlackHole);
    // This waits for every open transaction on the table.
    operator.run(&rig.fill("DO RELEASE_LOCK('{t}'); DROP TRIGGER {t}_no")).await;
    proxy.set(Mode::Pass);
}

async fn a_result_s_write_leaves_no_lock(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let proxy = through_a_proxy(&mut rig).await;
    let _relay = rig.set("database.timeout", "3s").start().await;
    fail_unheard(&rig, &proxy, "UPDATE", async { _ = rig.insert([Row::new(1)]).await }).await;
    rig.await_delivered(1).await;
}

async fn an_inbox_leaves_no_lock(flavor: Flavor) {
    let (mut rig, queue) = inbox(flavor, "", "").await;
    let proxy = through_a_proxy(&mut rig).await;
    let _relay = rig.set("database.timeout", "3s").start().await;
    fail_unheard(&rig, &proxy, "INSERT", rig.broker.publish(&queue, [message(0)])).await;
    expect_numbers(&rig, 1).await;
}

async fn a_source_s_batch_leaves_no_lock(flavor: Flavor) {
    let mut rig = with_source(flavor, PLAIN, PLAIN_MAPPING).await;
    let proxy = through_a_proxy(&mut rig).await;
    let _relay = rig.set("database.timeout", "3s").start().await;
    let insert = async { drop(rig.sql("INSERT INTO {t}_source (id, body) VALUES (1, '1')").await) };
    fail_unheard(&rig, &proxy, "INSERT", insert).await;
    rig.await_delivered(1).await;
}

async fn a_purge_of_partitions_leaves_no_lock(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    crate::partitions::create_with_years(&rig, 2001..2002).await;
    let proxy = through_a_proxy(&mut rig).await;
    let mut application = rig.connect().await;
    let insert = rig.fill("INSERT INTO {t} (content, create_time) VALUES ('', '2001-07-01')");
    application.run(&format!("SET lock_wait_timeout = 60; BEGIN; {insert}")).await;
    tokio::spawn(output(rig.command(&["purge", "--older-than", "7d", "--partitions"])));
    await_session(&rig, "info LIKE 'LOCK TABLES `{t}%'").await;
    proxy.set(Mode::BlackHole);
    // The purge gets its lock, finds that the row is owed, and fails.
    application.run(&format!("COMMIT; {insert}")).await;
    assert_eq!(rig.count("1 = 1").await, 2);
}
