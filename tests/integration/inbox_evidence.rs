//! Whether a message or the table is at fault is decided by trying, whatever the error's code.

use itertools::Itertools;
use testkit::broker::{body, message};
use testkit::{Flavor, Rig, await_that, on_databases};

use crate::inbox::{expect_numbers, inbox};

on_databases!(
    a_table_that_takes_nothing_is_a_stall_whatever_the_code,
    a_refusal_with_an_unknown_code_is_dead_lettered,
    a_fault_in_the_search_for_repeats_blames_no_message
);

/// Refuses the rows that meet the condition, with PostgreSQL's code or MySQL's number.
pub async fn refuse(rig: &Rig, condition: &str, code: &str, number: u16) {
    let sql = rig.flavor.pick(
        format!(
            "CREATE OR REPLACE FUNCTION {{t}}_flaws() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no: %', NEW.content USING ERRCODE = '{code}'; END $$;
             CREATE TRIGGER {{t}}_rule BEFORE INSERT ON {{t}} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {{t}}_flaws()"
        ),
        format!(
            "CREATE TRIGGER {{t}}_rule BEFORE INSERT ON {{t}} FOR EACH ROW IF {condition} THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {number}; END IF"
        ),
        format!("CREATE TRIGGER {{t}}_rule BEFORE INSERT ON {{t}} WHEN {condition} BEGIN SELECT abs(-9223372036854775808); END"),
    );
    rig.sql(&sql).await;
}

pub async fn relent(rig: &Rig) {
    rig.sql(rig.flavor.pick(
        "DROP TRIGGER {t}_rule ON {t}",
        "DROP TRIGGER {t}_rule",
        "DROP TRIGGER {t}_rule",
    ))
    .await;
}

async fn dead_letters(rig: &Rig) -> Vec<String> {
    rig.broker.take_all(&rig.fill("{t}.in.dlq")).await.iter().map(body).collect_vec()
}

async fn a_table_that_takes_nothing_is_a_stall_whatever_the_code(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    let relay = rig.start().await;
    // First the table is empty, and then it has rows.
    for round in 0..2 {
        refuse(&rig, "1 = 1", "54000", 1644).await;
        rig.broker.publish(&queue, (round * 30..round * 30 + 30).map(message)).await;
        relay.await_metric("inbox_stalled", 1).await;
        let (status, text) = relay.get("/readyz").await;
        assert!(status == 503 && text.contains("at stage store"), "{text}");
        if round == 0 {
            await_that("doctor to tell", async || {
                rig.finding("stalled").await.contains("takes others")
            })
            .await;
        }
        relent(&rig).await;
        expect_numbers(&rig, round * 30 + 30).await;
        relay.await_status("/readyz", 200).await;
    }
    assert!(dead_letters(&rig).await.is_empty());
    assert_eq!(rig.count("headers LIKE '%delivery-count\":1%'").await, 0);
}

async fn a_refusal_with_an_unknown_code_is_dead_lettered(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    // So no row with a made-up id gets in, and the evidence has to come from a later message.
    refuse(&rig, "NEW.message_id NOT IN ('0', '1')", "ZZ999", 1105).await;
    let relay = rig.start().await;
    rig.broker.publish(&queue, ["a private body", "second"].map(message)).await;
    relay.await_metric("inbox_stalled", 1).await;
    assert!(!relay.get("/readyz").await.1.contains("private"));
    rig.broker.publish(&queue, ["0", "third", "1"].map(message)).await;
    relay.await_metric("inbox_messages_total:dead_lettered", 3).await;
    expect_numbers(&rig, 2).await;
    assert_eq!(dead_letters(&rig).await, ["a private body", "second", "third"]);
    relay.await_metric("inbox_stalled", 0).await;
}

#[tokio::test]
async fn so_is_one_by_row_security_but_not_one_for_a_full_disk() {
    let (mut rig, queue) = inbox(Flavor::Postgres, "", "").await;
    rig.use_own_user().await;
    rig.sql("GRANT INSERT ON {t} TO {t}; GRANT UPDATE ON {t}_migrations TO {t}; ALTER TABLE {t} ENABLE ROW LEVEL SECURITY").await;
    rig.sql("CREATE POLICY own ON {t} USING (true) WITH CHECK (content <> 'foreign')").await;
    refuse(&rig, "NEW.content = '1'", "53100", 0).await;
    rig.broker.publish(&queue, ["foreign", "0", "1", "2"].map(message)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_stalled", 1).await;
    relent(&rig).await;
    expect_numbers(&rig, 3).await;
    assert_eq!(dead_letters(&rig).await, ["foreign"]);

    // This user has the grants of the first release, which had no leases.
    relay.await_metric("inbox_backlog_rows:ready", 3).await;
    assert!(rig.finding("grants").await.contains("every instance exports the backlog"));
}

/// A plain insert still works then.
async fn a_fault_in_the_search_for_repeats_blames_no_message(flavor: Flavor) {
    let (rig, queue) = inbox(flavor, "", "").await;
    rig.broker.publish(&queue, ["old", "old"].map(message)).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_messages_total:duplicate", 1).await;
    rig.sql(flavor.pick(
        "CREATE RULE also AS ON INSERT TO {t} DO ALSO NOTIFY {t}",
        "ALTER TABLE {t} RENAME INDEX {t}_once TO renamed",
        "DROP INDEX {t}_once",
    ))
    .await;
    rig.broker.publish(&queue, (0..5).map(message)).await;
    relay.await_metric("inbox_stalled", 1).await;
    assert_eq!(relay.metric("inbox_messages_total:dead_lettered").await, Some(0.0));
}

#[tokio::test]
async fn a_table_that_cannot_roll_back_is_refused() {
    let (rig, queue) = inbox(Flavor::Mariadb, "", "").await;
    rig.sql("ALTER TABLE {t} CONVERT TO CHARACTER SET latin1, ENGINE = MyISAM").await;
    rig.broker.publish(&queue, [message(0)]).await;
    rig.fail(&["run"], 1, "ENGINE = InnoDB").await;
    assert_eq!(rig.broker.depth(&queue).await, 1);
    assert!(rig.finding("durability").await.contains("not transactional"));
}

#[tokio::test]
async fn a_stall_behind_more_than_can_be_kept_costs_one_delivery() {
    let (rig, queue) = inbox(Flavor::Sqlite, "", "").await;
    refuse(&rig, "1 = 1", "", 0).await;
    rig.broker.publish(&queue, (0..34).map(|n| (vec![b'x'; 1 << 20], message(n).1))).await;
    let relay = rig.start().await;
    relay.await_metric("inbox_stalled", 1).await;
    relay.await_metric("inbox_subscribed", 0).await;
    relent(&rig).await;
    rig.await_count("1 = 1", 34).await;
    assert_eq!(
        rig.count("message_id + 1 = id AND COALESCE(headers ->> 'x-delivery-count', 0) <= 1").await,
        34
    );
}
