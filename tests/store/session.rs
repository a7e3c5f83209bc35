//! Deadlines, decoding and escaping.

use std::time::Duration;

use itertools::Itertools;
use testkit::{Flavor, Rig, await_value, on_databases, on_servers};

use super::{migrated, session, settings};
use crate::store::sql::postgres::text_column;
use crate::store::sql::{Form, Sql};
use crate::store::{Database, ErrorKind};

on_servers!(the_server_ends_a_statement_that_is_given_up_on);
on_databases!(columns_are_read_by_name_and_a_slip_is_an_error, any_text_stays_text);

const PIECES: [&str; 14] =
    ["'", "\\", "\"", ",", "$$", "--", ";", "\n", "\\x41", "NULL", "订", "🎉", "?", "{table}"];

async fn the_server_ends_a_statement_that_is_given_up_on(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    migrated(&rig).await;
    let session = session(&Database::new(&settings(&rig)).for_lease(Duration::from_millis(300)));
    rig.generate(2000, "ack", "1").await;
    let endless = "SELECT SUM(a.id + b.id + c.id) FROM {table} a, {table} b, {table} c";
    let error = session.query::<()>(session.table.fill(endless)).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::TimedOut, "{error}");
    let running = flavor.pick(
        "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid() AND query",
        "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND info",
        "",
    );
    let running = format!("{running} LIKE '%SUM(a.id%{{t}}%'");
    await_value("statements left running", 0, async || rig.sql(&running).await.len()).await;
}

async fn columns_are_read_by_name_and_a_slip_is_an_error(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let session = session(&migrated(&rig).await);
    let read = async |statement: &'static str| {
        let pair = columns! { a: i64, b: Option<i64> }.map(|it| (it.a, it.b));
        session.query(pair.within(|_| Sql::of(statement))).await.map_err(|error| error.cause)
    };
    assert_eq!(read("SELECT 2 AS b, 1 AS a").await.unwrap(), [(1, Some(2))]);
    assert_eq!(read("SELECT 1 AS a, NULL AS b").await.unwrap(), [(1, None)]);
    for (slip, cause) in [
        ("SELECT 1 AS a, 2 AS c", "no column found for name: b"),
        ("SELECT NULL AS a, 2 AS b", "column \"a\" is no i64"),
        ("SELECT 'x' AS a, 2 AS b", "column \"a\" is no i64"),
    ] {
        assert_eq!(read(slip).await.unwrap_err(), format!("database: {cause}"));
    }
}

async fn any_text_stays_text(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    let session = session(&migrated(&rig).await);
    for text in PIECES.map(str::to_owned).into_iter().chain([PIECES.concat(), String::new()]) {
        let read = session.query::<String>(Form("SELECT ?").of(session.table.text(&text))).await;
        assert_eq!(read.unwrap(), [text]);
    }
}

#[tokio::test]
async fn a_column_of_any_texts_comes_back_whole_and_in_order_on_postgres() {
    let rig = Rig::unmigrated(Flavor::Postgres).await;
    let session = session(&migrated(&rig).await);
    let mut random = fastrand::Rng::with_seed(1);
    for conforming in ["on", "off"] {
        let settings = Form("SET standard_conforming_strings = ?; SET backslash_quote = off");
        session.query::<()>(settings.of(conforming)).await.unwrap();
        for count in (1..=4_usize).cycle().take(200) {
            let mut text = || {
                let pieces = random.usize(..5).checked_sub(1)?;
                Some((0..pieces).map(|_| PIECES[random.usize(..PIECES.len())]).join(""))
            };
            let texts = (0..count).map(|_| text()).collect_vec();
            let column = text_column(&texts.iter().map(Option::as_deref).collect_vec());
            let select = sql!(
                "SELECT text FROM (SELECT {column}, generate_series(1, {count})) batch (text)",
                column,
                count
            );
            assert_eq!(session.query::<Option<String>>(select).await.unwrap(), texts);
        }
    }
}

#[test]
fn a_column_passes_over_a_separator_that_a_text_holds() {
    let separator = |texts: &[Option<&str>]| {
        fastrand::seed(1);
        text_column(texts).as_str().rsplit('\'').nth(1).unwrap().to_owned()
    };
    let first_choice = separator(&[Some("a"), None]);
    assert_eq!(separator(&[Some("b"), None]), first_choice);
    assert_ne!(separator(&[Some(&format!("x{first_choice}x")), None]), first_choice);
}
