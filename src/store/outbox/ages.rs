//! Looks up the `create_time` of rows whose stamp is late, for their route's deadline.

use std::collections::HashMap;
use std::sync::Mutex;

use itertools::Itertools;
use tokio::sync::OnceCell;

use super::OutboxTable;
use super::layout::STAMPED_AT_TAKEOVER;
use crate::config::Dialect;
use crate::domain::creation_clock::{Creation, CreationClock};
use crate::domain::message::age::Age;
use crate::domain::message::routes::{Route, first_match};
use crate::domain::row::{Fetched, Micros, RowRef};
use crate::store::Result;
use crate::store::session::{Query, one};
use crate::store::sql::Sql;
use crate::sync::locked;

/// So many of the table's newest rows, and as many before the rows in question, show the application's clock.
const WITNESSES: usize = 100;

#[derive(Default)]
pub(super) struct Memory {
    stamps_marked_since: OnceCell<Micros>,
    column: OnceCell<CreateTime>,
    clock: Mutex<CreationClock>,
}

/// What the column `create_time` holds.
#[derive(Clone, Copy, PartialEq)]
enum CreateTime {
    Instants,
    Zoneless,
    /// The server is not on UTC, so the column's default gives another zone than the relay reads it in.
    LikelyLocal,
    /// In SQLite each value has a form of its own.
    AnyForm,
    /// Only the day, or the time of the last update.
    Useless,
}

impl OutboxTable {
    /// Settles `Columns::age` wherever a deadline depends on it. It reads no row unless such a row's stamp is late.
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
        let (found, creations) = self.creations_with_witnesses(&ids).await?;
        let ages = locked(&self.ages.clock).ages(&creations);
        let ages = HashMap::<RowRef, Age>::from_iter(found.into_iter().zip(ages));
        for Fetched { row, columns } in late {
            columns.age = ages.get(row).copied().unwrap_or(Age::StampedLate);
        }
        Ok(())
    }

    /// A stamp up to this time may be late without saying so, as that of the table's adoption is.
    async fn stamps_marked_since(&self) -> Result<Micros> {
        let query = "SELECT COALESCE(MAX(stamps_marked_since), 0) FROM {lease}";
        let ask = async || one(self.query(self.table.fill(query)).await?);
        self.ages.stamps_marked_since.get_or_try_init(ask).await.copied()
    }

    async fn create_time_column(&self) -> Result<CreateTime> {
        let t = &self.table;
        let session = &self.session.unchecked;
        let schema = self.session.schema().await?;
        let self_updating: Vec<String> = session.query(t.fill(t.catalogue.self_updating)).await?;
        let is_self_updating =
            self_updating.iter().any(|it| it.eq_ignore_ascii_case("create_time"));
        Ok(match (t.dialect, schema.columns.get("create_time").map_or("", String::as_str)) {
            (Dialect::Sqlite, _) => CreateTime::AnyForm,
            (_, kind) if kind == "date" || is_self_updating => CreateTime::Useless,
            (Dialect::Postgres, "timestamp with time zone") | (Dialect::Mysql, "timestamp") => {
                CreateTime::Instants
            }
            (Dialect::Mysql, _) => CreateTime::Zoneless,
            (Dialect::Postgres, _) => match session.server_time_zone().await {
                Ok(None) => CreateTime::Zoneless,
                Ok(Some(_)) => CreateTime::LikelyLocal,
                // The question takes a connection of its own, and other routes' rows must not wait for one.
                Err(error) => {
                    tracing::warn!(%error, "cannot tell the server's time zone, and so doubts create_time");
                    CreateTime::LikelyLocal
                }
            },
        })
    }

    /// Those of the rows and their witnesses that have a `create_time`, by id. `ids` is sorted, and not empty.
    async fn creations_with_witnesses(&self, ids: &[i64]) -> Result<(Vec<RowRef>, Vec<Creation>)> {
        let t = &self.table;
        let column = *self.ages.column.get_or_try_init(|| self.create_time_column()).await?;
        if column == CreateTime::Useless {
            return Ok(Default::default());
        }
        let newest = |condition: Sql| {
            sql!("{condition} ORDER BY r.id DESC LIMIT {WITNESSES}", condition, WITNESSES)
        };
        let selections = [
            newest(sql!("r.id <= {highest}", highest = i64::MAX)),
            newest(sql!("r.id < {lowest}", lowest = ids[0])),
            t.ids(ids.iter().copied()),
        ];
        let query = self.creation(column).await?.within(|columns| {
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
        let rows = self.query(query).await?.into_iter().filter(|(_, it)| it.created_at > 0);
        Ok(rows.sorted_by_key(|(row, _)| *row).dedup_by(|a, b| a.0 == b.0).unzip())
    }

    async fn creation(&self, column: CreateTime) -> Result<Query<(RowRef, Creation)>> {
        let t = &self.table;
        let (is_a_time, has_zone) = match column {
            CreateTime::AnyForm => (
                "(create_time GLOB '????-??-??[ T]??:??*' OR create_time + 0 >= 1e9)",
                "(create_time + 0 >= 1e9 OR substr(create_time, 17) GLOB '*[Zz+-]*')",
            ),
            CreateTime::Instants => ("1 = 1", "1 = 1"),
            _ => ("1 = 1", "1 = 0"),
        };
        // A source's row has the time of its takeover, from another clock than the application's.
        let created_at = sql!(
            "CASE WHEN COALESCE(late_stamp, 0) <> {STAMPED_AT_TAKEOVER} AND {is_a_time} THEN COALESCE({micros}, 0) ELSE 0 END",
            STAMPED_AT_TAKEOVER,
            is_a_time,
            micros = t.checked_micros.of(self.session.schema().await?.as_instant("create_time"))
        );
        // Where the zone is likely wrong, only a stamp from the insert shows otherwise. A stamp that is an hour late
        // matches a `create_time` that is an hour ahead.
        let may_vouch = match column {
            CreateTime::LikelyLocal => {
                let since = self.stamps_marked_since().await?;
                outbox_sql!(t, "late_stamp IS NULL AND {stamp} > {since}", since)
            }
            _ => Sql::of("1 = 1"),
        };
        let creation = columns!(Creation {
            created_at = created_at,
            has_zone = has_zone,
            seen_at = outbox_sql!(t, "COALESCE(NULLIF({stamp}, 0), {now_micros})"),
            may_vouch = may_vouch;
            id: 0
        });
        Ok(t.identity().and(creation).map(|(row, it)| (row, Creation { id: row.id, ..it })))
    }
}
