//! Schema steps, shown with one that adds a column and an index, and that no release has.

use std::sync::LazyLock;

use futures_util::future::join_all;
use itertools::Itertools;
use testkit::{Flavor, Rig, on_databases};

use super::settings;
use crate::config::Dialect;
use crate::store::schema::{CheckedSession, Marker, Shape, Step};
use crate::store::session::Priority;
use crate::store::{Database, INBOX, Migrated, OUTBOX};

on_databases!(
    a_step_changes_no_row_and_stops_no_running_instance,
    a_step_resumes_after_any_statement,
    a_table_restored_from_before_a_step_gets_it_again,
    adoption_is_not_repeated_when_the_history_is_lost,
);

const TRIAL_STEP: Step = Step {
    version: 9999,
    name: "trial",
    marker: Marker::Column("trial"),
    side_tables: &[],
    routines: &[],
    script: |dialect| match dialect {
        Dialect::Postgres => include_str!("trial_step/postgres.sql"),
        Dialect::Mysql => include_str!("trial_step/mysql.sql"),
        Dialect::Sqlite => include_str!("trial_step/sqlite.sql"),
    },
};

static NEXT_OUTBOX: LazyLock<Shape> = LazyLock::new(|| with_trial_step(&OUTBOX));
static NEXT_INBOX: LazyLock<Shape> = LazyLock::new(|| with_trial_step(&INBOX));

fn with_trial_step(shape: &Shape) -> Shape {
    Shape { steps: [shape.steps, &[TRIAL_STEP]].concat().leak(), ..*shape }
}

fn shapes() -> [(&'static Shape, &'static Shape); 2] {
    [(&OUTBOX, &NEXT_OUTBOX), (&INBOX, &NEXT_INBOX)]
}

/// With a row that adoption would mark dead.
async fn with_old_row(flavor: Flavor, shape: &'static Shape) -> Rig {
    let rig = Rig::unmigrated(flavor).await;
    assert_eq!(shape.migrate(&settings(&rig)).await.unwrap(), Migrated::Created);
    let time = if shape.base.is_some() { "create_time" } else { "inserted_at" };
    rig.generate(
        1,
        &format!("queue, {time}"),
        &format!("'q', {}", flavor.in_seconds(-30 * 86_400)),
    )
    .await;
    rig
}

/// Of the first step and the trial.
async fn history(rig: &Rig) -> String {
    rig.column(
        "SELECT version FROM {t}_migrations WHERE version NOT BETWEEN -100 AND -2 ORDER BY version",
    )
    .await
    .join(" ")
}

async fn script(rig: &Rig, shape: &'static Shape) -> String {
    Database::visit(&settings(rig), async |it| shape.missing_script(it).await.unwrap()).await
}

async fn a_step_changes_no_row_and_stops_no_running_instance(flavor: Flavor) {
    for (today, next) in shapes() {
        let rig = with_old_row(flavor, today).await;
        let settings = settings(&rig);
        let mut rows = rig.sql("SELECT * FROM {t}").await;
        let session = |shape| CheckedSession::new(&Database::new(&settings), Priority::Side, shape);
        let upgraded_relay = session(next);
        let error = upgraded_relay.schema().await.err().unwrap().to_string();
        assert!(
            error.contains("lacks schema step 9999 (trial); run `outbox-relay migrate`"),
            "{error}"
        );

        let results = join_all([(); 3].map(|()| next.migrate(&settings))).await;
        let results = results.into_iter().map(|it| it.unwrap().to_string()).sorted().collect_vec();
        assert_eq!(results, ["unchanged", "unchanged", "upgraded"]);
        rows[0].push(None);
        assert_eq!(rig.sql("SELECT * FROM {t}").await, rows);
        assert_eq!(history(&rig).await, "-9999 1");
        upgraded_relay.schema().await.unwrap();
        session(today).schema().await.unwrap();
        assert_eq!(today.migrate(&settings).await.unwrap(), Migrated::Unchanged);
    }
}

async fn a_step_resumes_after_any_statement(flavor: Flavor) {
    for (today, next) in shapes() {
        for done in 1.. {
            let rig = with_old_row(flavor, today).await;
            let whole = script(&rig, next).await;
            let online = flavor.pick("CREATE INDEX CONCURRENTLY", "LOCK = NONE", "ADD COLUMN");
            assert!(whole.contains(online) && !whole.contains("dead_at"), "{whole}");
            let statements = whole.split_terminator(";\n").collect_vec();
            let mut connection = rig.connect().await;
            for statement in &statements[..done] {
                connection.run(statement).await;
            }
            drop(connection);
            let is_whole = done == statements.len();
            assert_eq!(history(&rig).await, if is_whole { "-9999 1" } else { "1" });
            next.migrate(&settings(&rig)).await.unwrap();
            assert_eq!(
                (history(&rig).await, script(&rig, next).await),
                ("-9999 1".into(), "".into())
            );
            assert_eq!(rig.count("trial IS NULL").await, 1);
            if is_whole {
                break;
            }
        }
    }
}

async fn a_table_restored_from_before_a_step_gets_it_again(flavor: Flavor) {
    let rig = with_old_row(flavor, &OUTBOX).await;
    rig.sql("INSERT INTO {t}_migrations (version) VALUES (-9999)").await;
    assert_eq!(NEXT_OUTBOX.migrate(&settings(&rig)).await.unwrap(), Migrated::Upgraded);
    assert_eq!(rig.count("trial IS NULL AND dead_at IS NULL").await, 1);
    assert_eq!(history(&rig).await, "-9999 1");
}

async fn adoption_is_not_repeated_when_the_history_is_lost(flavor: Flavor) {
    let rig = with_old_row(flavor, &OUTBOX).await;
    rig.sql(&format!("UPDATE {{t}} SET deliver_at = {}", flavor.in_seconds(3600))).await;
    rig.drain().await;
    rig.sql("DROP TABLE {t}_migrations").await;
    NEXT_OUTBOX.migrate(&settings(&rig)).await.unwrap();
    assert_eq!((rig.count("dead_at IS NULL").await, history(&rig).await), (1, "-9999 1".into()));
}
