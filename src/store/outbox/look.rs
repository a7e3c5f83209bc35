//! Looks through a slice of the table for ready rows that may belong to an urgent route.

use super::layout::{Layout, ROUTING_KEY};
use super::list::ReadyRows;
use crate::domain::message::Destination;
use crate::domain::message::routes::Route;
use crate::domain::partition_hint::Hour;
use crate::domain::row::{LookRequest, Looked, RowRef};
use crate::store::Result;
use crate::store::session::{Id, Query};
use crate::store::sql::{NO_ID, OR_EMPTY, Sql};

impl ReadyRows {
    /// It may also give rows of other routes, since SQL has no topic patterns.
    pub async fn look(&self, request: LookRequest, routes: &[Route]) -> Result<Looked> {
        let t = &*self.layout().await?;
        let lowest = self.query::<Id>(slice_end(t, request)).await?.pop().map(|id| id.0);
        let found = self.query(statement(t, request, lowest, routes)).await?;
        let hours = found.iter().filter_map(|(_, hour)| *hour).collect();
        let rows =
            found.into_iter().map(|(row, _)| row).filter(|(row, _)| row.id != NO_ID).collect();
        Ok(Looked { rows, hours, lowest })
    }
}

fn below(request: LookRequest) -> Sql {
    request.before.map_or(sql!("id <= {id}", id = i64::MAX), |id| sql!("id < {id}", id))
}

pub fn slice_end(t: &Layout, request: LookRequest) -> Sql {
    outbox_sql!(
        t,
        "SELECT id FROM {table} {by_id} WHERE {below} ORDER BY id DESC LIMIT 1 OFFSET {rows}",
        below = below(request),
        rows = request.rows
    )
}

pub fn statement(
    t: &Layout,
    request: LookRequest,
    lowest: Option<i64>,
    routes: &[Route],
) -> Query<((RowRef, Destination), Option<Hour>)> {
    let starts_with = |column: &'static str, start: &str| {
        let length = start.chars().count();
        t.equals(sql!("substr({column}, 1, {length})", column, length), start)
    };
    let urgent = routes.iter().filter(|route| route.is_urgent).map(|route| {
        let parts =
            [t.equals("exchange", &route.exchange), starts_with(ROUTING_KEY, route.prefix())];
        Sql::join(parts, " AND ")
    });
    t.with_hour(t.identity().and(t.destination())).from(outbox_sql!(
        t,
        "{table} r {by_id} WHERE {below} AND id >= {lowest} AND wake_at + 0 = 0 AND {is_pending} \
         AND ({urgent}) AND octet_length({key}) = 0 AND {stamp} > 0{is_old_enough}",
        below = below(request),
        lowest = lowest.unwrap_or(NO_ID),
        urgent = Sql::join(urgent, " OR "),
        key = OR_EMPTY.of("ordering_key"),
        is_old_enough = match request.min_age.as_micros() {
            0 => Sql::default(),
            age => outbox_sql!(t, " AND {now_micros} - {stamp} > {age}", age),
        },
    ))
}
