//! Looks up the `create_time` of rows whose stamp is late, for their route's deadline.

use std::collections::HashMap;

use itertools::Itertools;

use super::OutboxTable;
use super::layout::STAMPED_AT_TAKEOVER;
use crate::config::Dialect;
use crate::domain::message::age::{Age, Creation};
use crate::domain::message::routes::{Route, first_match};
use crate::domain::row::{Fetched, Micros, RowRef};
use crate::store::Result;
use crate::store::session::{Query, one};
use crate::store::sql::Sql;
use crate::sync::locked;

/// So many of the table's newest rows, and as many before the rows in question, show the application's clock.
const WITNESSES: usize = 100;

impl OutboxTable {
    /// Settles `Columns::age` wherever a deadline depends on it. It reads nothing unless such a row's stamp is late.
    pub async fn find_ages(&self, rows: &mut [Fetched], routes: &[Route]) -> Result<()> {
        if rows.is_empty() || routes.iter().all(|route| route.expires_after.is_none()) {
            return Ok(());
        }
        let marked_since = self.stamps_marked_since().await?;
        let is_late = |Fetched { row, columns }: &Fetched| match columns.age {
            Age::AsStamped => row.inserted_at <= marked_since,
            age => age == Age::StampedLate,
        };
        let goes_by_its_route = |Fetched { columns, .. }: &Fetched| {
            let route = first_match(routes, &columns.destination());
            columns.expires_at == Some(0) && route.is_some_and(|it| it.expires_after.is_some())
        };
        let late = rows.iter_mut().filter(|it| is_late(it) && goes_by_its_route(it)).collect_vec();
        if late.is_empty() {
            return Ok(());
        }
        let ids = late.iter().map(|it| it.row.id).sorted_unstable().collect_vec();
        let creations = self.creations_with_witnesses(&ids).await?;
        let mut clock = locked(&self.creation_clock);
        clock.compare_with(&creations.values().copied().collect_vec());
        for Fetched { row, columns } in late {
            columns.age = creations.get(row).map_or(Age::StampedLate, |it| clock.age_of(it));
        }
        Ok(())
    }

    /// A stamp up to this time may be late without saying so, as that of the table's adoption is.
    async fn stamps_marked_since(&self) -> Result<Micros> {
        let query = "SELECT COALESCE(MAX(stamps_marked_since), 0) FROM {lease}";
        let ask = async || one(self.query(self.table.fill(query)).await?);
        self.stamps_marked_since.get_or_try_init(ask).await.copied()
    }

    /// `ids` is sorted, and not empty.
    async fn creations_with_witnesses(&self, ids: &[i64]) -> Result<HashMap<RowRef, Creation>> {
        let t = &self.table;
        let newest = |condition: Sql| {
            sql!("{condition} ORDER BY r.id DESC LIMIT {WITNESSES}", condition, WITNESSES)
        };
        let selections = [
            newest(sql!("r.id <= {highest}", highest = i64::MAX)),
            newest(sql!("r.id < {lowest}", lowest = ids[0])),
            t.ids(ids.iter().copied()),
        ];
        let query = self.creation().await?.within(|columns| {
            let select = |rows| {
                outbox_sql!(
                    t,
                    "SELECT {columns} FROM {table} r {by_id} WHERE {rows}",
                    columns,
                    rows
                )
            };
            Sql::join(selections.map(select), "; ")
        });
        Ok(self.query(query).await?.into_iter().collect())
    }

    async fn creation(&self) -> Result<Query<(RowRef, Creation)>> {
        let t = &self.table;
        let schema = self.session.schema().await?;
        let kind = schema.columns.get("create_time").map_or("", String::as_str);
        let created_at = match (t.dialect, kind) {
            (Dialect::Postgres | Dialect::Mysql, "date") => Sql::of("NULL"),
            _ => t.checked_micros.of(schema.as_instant("create_time")),
        };
        let has_zone = match (t.dialect, kind) {
            // Each value has a form of its own: a number, or text that may end with a zone.
            (Dialect::Sqlite, _) => {
                "(create_time NOT GLOB '????-??-??*' OR substr(create_time, 17) GLOB '*[Zz+-]*')"
            }
            (Dialect::Postgres, "timestamp with time zone") | (Dialect::Mysql, "timestamp") => {
                "1 = 1"
            }
            _ => "1 = 0",
        };
        // A source's row has the time of its takeover, from another clock than the application's.
        let created_at = sql!(
            "CASE WHEN late_stamp = {STAMPED_AT_TAKEOVER} THEN NULL ELSE {created_at} END",
            STAMPED_AT_TAKEOVER,
            created_at
        );
        let creation = columns!(Creation {
            created_at = created_at,
            has_zone = has_zone,
            seen_at = outbox_sql!(t, "COALESCE(NULLIF({stamp}, 0), {now_micros})");
            id: 0
        });
        Ok(t.identity().and(creation).map(|(row, it)| (row, Creation { id: row.id, ..it })))
    }
}
