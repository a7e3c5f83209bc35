//! The hot statements, whole, in `statements/<dialect>.sql`. `UPDATE_EXPECT=1` rewrites those files.

use std::time::Duration;

use sqlformat::{FormatOptions, QueryParams};

use super::inbox::message;
use crate::config::{Dialect, OnConfirm};
use crate::domain::change::{Change, DeathReason, DestinationMark, Fate};
use crate::domain::failure::FailureKind;
use crate::domain::message::routes::Route;
use crate::domain::row::{ListRequest, LookRequest, RowRef};
use crate::domain::walk::Slice;
use crate::domain::window::WakeRequest;
use crate::store::outbox::layout::{Extent, Layout};
use crate::store::outbox::{backlog, fetch, list, look, settle, sweep, wake};
use crate::store::sql::Table;
use crate::store::{Term, WriteOptions, inbox};

fn statements(dialect: Dialect) -> String {
    let t = &Layout::new(Table::new(dialect, &"outbox".parse().unwrap()));
    let list = |min_age, inline_bytes| {
        list::statement(
            t,
            &ListRequest { limit: 100, min_age, inline_bytes, ..ListRequest::default() },
        )
        .text
    };
    let ids = [1, 2, 3, 4, 5, 6, 9];
    let term = Term { epoch: 3, holder: "a".into() };
    let settle_by = |on_confirm, change: Change| {
        let changes = [1, 2].map(|id| (RowRef { id, inserted_at: 1000 * id }, change.clone()));
        settle::statements(
            t,
            &changes,
            &crate::domain::window::Batch { reads_all_back: false, ..super::batch(Vec::new()) },
            &WriteOptions { term: term.clone(), on_confirm, stores_ids_of: None },
            t.update_times[0],
        )
    };
    let settle = |change| settle_by(OnConfirm::Mark, change);
    let failure = FailureKind::Returned.because("x");
    let inbox = Table::new(dialect, &"inbox".parse().unwrap());
    let slice = LookRequest { before: Some(900), rows: 100, min_age: Duration::ZERO };
    let pattern = Some("reset.*".into());
    let urgent = [Route { exchange: "mail".into(), pattern, is_urgent: true, ..Route::default() }];
    let wakes = WakeRequest {
        keys: vec![b"k"[..].into()],
        rows_per_key: 96,
        destinations: vec![(DestinationMark(0), 1)],
        scheduled: 2000,
        retries: 1000,
        ..WakeRequest::default()
    };
    let all = [
        ("List a backlog", list(Duration::ZERO, None)),
        (
            "List a few rows with their messages, and leave the young ones",
            list(Duration::from_secs(5), Some(4096)),
        ),
        ("Fetch listed rows", fetch::statement(t, &ids, Extent::UpTo(4096)).text),
        ("Find the end of a slice", look::slice_end(t, slice)),
        ("Look for urgent rows in it", look::statement(t, slice, Some(799), &urgent).text),
        ("Write confirms", settle(Change::Delivered)),
        ("Write confirms by deleting", settle_by(OnConfirm::Delete, Change::Delivered)),
        ("Park rows behind an earlier row of their key", settle(Change::Held)),
        (
            "Write a last failed attempt",
            settle(Change::Failed { fate: Fate::Dead(DeathReason::Unroutable), failure }),
        ),
        ("Find parked rows to wake", wake::statements(t, &wakes)),
        ("Sweep", sweep::statement(t, &Slice { after: None, rows: 2000 }).text),
        ("Count the backlog", backlog::statement(t, false).text),
        ("Ask whether an idle table has a ready row", list::any_ready(t)),
        ("Find the ids that an inbox knows", inbox::lookup::known_ids(&inbox, "q", &["m"]).text),
        (
            "Store a message in the inbox",
            inbox::insert::statement(
                &inbox,
                "q",
                &[inbox::layout::values(dialect, "q", &message("m"))],
            ),
        ),
    ];
    let options = FormatOptions {
        max_inline_block: 120,
        max_inline_top_level: Some(100),
        lines_between_queries: 1,
        dialect: if dialect == Dialect::Postgres {
            sqlformat::Dialect::PostgreSql
        } else {
            sqlformat::Dialect::Generic
        },
        ..FormatOptions::default()
    };
    let all = all.map(|(title, sql)| {
        let text = sqlformat::format(sql.as_str(), &QueryParams::None, &options);
        assert_eq!(
            String::from_iter(text.split_whitespace()),
            String::from_iter(sql.as_str().split_whitespace())
        );
        format!("-- {title}\n{text};\n")
    });
    all.join("\n")
}

#[test]
fn the_hot_statements_are_as_recorded() {
    for (dialect, name) in
        [(Dialect::Postgres, "postgres"), (Dialect::Mysql, "mysql"), (Dialect::Sqlite, "sqlite")]
    {
        let file = format!("{}/tests/store/statements/{name}.sql", env!("CARGO_MANIFEST_DIR"));
        expect_test::expect_file![file].assert_eq(&statements(dialect));
    }
}
