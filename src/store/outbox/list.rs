//! Lists the ready rows, in the one snapshot that all ordering decisions rest on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::layout::{Extent, Layout};
use super::{OutboxTable, mysql};
use crate::config::Dialect;
use crate::domain::partition_hint::{Hour, PartitionHint};
use crate::domain::row::{Columns, Fetched, ListRequest, Listed, Listing};
use crate::domain::trouble::Unwritable;
use crate::domain::window::WakeRequest;
use crate::store::Result;
use crate::store::session::Query;
use crate::store::sql::{NO_ID, Sql};
use crate::sync::locked;

/// In place of an id, for a keyed row whose key has nothing parked.
const NONE_PARKED: i64 = i64::MAX;
const MAX_STAMP_LEAD: i64 = 60_000_000;

/// So many parked rows are read to spare most keys of a long list their lookup in every partition.
const PARKED_SAMPLE: usize = 1000;

/// An idle relay asks the same again and again.
pub(super) struct LastStatement {
    request: ListRequest,
    layout: Arc<Layout>,
    query: Query<Ready>,
    probe: Option<Sql>,
}

pub struct Ready {
    hour: Option<Hour>,
    pub(super) listed: Listed,
    pub(super) is_keyed: bool,
    is_young: bool,
    columns: Option<Box<Columns>>,
}

impl Ready {
    /// An ORM may write NULL over the default, and without the instant a row has no identity.
    fn is_unstamped(&self) -> bool {
        self.listed.row.inserted_at == 0
    }
}

handle! {
    /// Reads the rows that may be published now.
    ReadyRows, Delivery
}

impl ReadyRows {
    /// The lowest ready rows, by id.
    pub async fn list(&self, request: &ListRequest) -> Result<Listing> {
        let is_partial = request.hint.narrows() && self.layout().await?.is_partitioned();
        let mut listing = Listing { is_partial, ..Listing::default() };
        let (mut rows, without_id) = self.ready_rows(request).await?;
        if rows.iter().any(Ready::is_unstamped) {
            rows = self.stamp_and_list(&rows, request, &mut listing).await?;
        }
        if without_id > 0 {
            listing.unidentified.get_or_insert_with(|| self.unusable_ids(without_id));
        }
        listing.has_keyed_rows = rows.iter().any(|row| row.is_keyed);
        listing.hours = rows.iter().filter_map(|row| row.hour).dedup().collect();
        listing.seen = rows.len();
        if request.inline_bytes.is_some() && rows.len() == request.limit {
            return Ok(listing);
        }
        if listing.has_keyed_rows && !is_partial {
            rows = self.keep_insert_order(rows, request, &mut listing).await?;
        }
        self.mark_cut_rows(rows.iter_mut().filter_map(|row| row.columns.as_deref_mut()).collect())
            .await?;
        let keys = self.keys_if_any_is_held(&rows).await?;
        let mut held_keys = HashSet::new();
        for ready in rows.into_iter().take_while(|row| !row.is_young) {
            let row = ready.listed.row;
            let key = keys.get(&ready.listed.row.id);
            if ready.is_unstamped() {
                held_keys.extend(key);
            } else if key.is_none_or(|key| !held_keys.contains(key)) {
                listing.rows.push(ready.listed);
                listing.fetched.extend(ready.columns.map(|it| Fetched { row, columns: *it }));
            }
        }
        Ok(listing)
    }

    fn unusable_ids(&self, rows: usize) -> Unwritable {
        let cause = format!(
            "table {}: the id is NULL or above {}, which the relay cannot address; give such rows lower ids, and lower the counter",
            self.table.name,
            i64::MAX
        );
        Unwritable { rows, ids: Vec::new(), cause }
    }

    /// Gives the rows without an `inserted_at` one, and lists again.
    async fn stamp_and_list(
        &self,
        rows: &[Ready],
        request: &ListRequest,
        listing: &mut Listing,
    ) -> Result<Vec<Ready>> {
        let ids =
            rows.iter().filter(|row| row.is_unstamped()).map(|row| row.listed.row.id).collect_vec();
        let hint = PartitionHint::covering(rows.iter().filter_map(|row| row.hour));
        listing.unidentified = self.stamp(&ids, hint).await?;
        let (rows, _) = self.ready_rows(request).await?;
        let insert_order = &mut self.id_order.lock().await.insert_order;
        for row in
            rows.iter().map(|it| it.listed.row).filter(|row| ids.binary_search(&row.id).is_ok())
        {
            insert_order.note_own_stamp(row.inserted_at);
        }
        Ok(rows)
    }

    /// The hashes of the rows' keys, by id, if an unstamped row has one.
    async fn keys_if_any_is_held(&self, rows: &[Ready]) -> Result<HashMap<i64, String>> {
        let t = &self.table;
        let keyed = rows.iter().filter(|row| row.is_keyed);
        if !keyed.clone().any(Ready::is_unstamped) {
            return Ok(HashMap::new());
        }
        let ids = t.ids(keyed.map(|row| row.listed.row.id));
        let keys = columns! { id: i64, hash: String = t.hash.of("ordering_key") };
        let keys =
            self.query(keys.from(outbox_sql!(t, "{table} {by_id} WHERE {ids}", ids))).await?;
        Ok(keys.into_iter().map(|it| (it.id, it.hash)).collect())
    }

    /// Whether any row is ready, or parked on a timer that has run out.
    pub async fn has_due_rows(&self, min_age: Duration) -> Result<bool> {
        let request = ListRequest { limit: 1, min_age, ..ListRequest::default() };
        let listing = self.list(&request).await?;
        let timers = self
            .find_wakeable(&WakeRequest { scheduled: 1, retries: 1, ..WakeRequest::default() })
            .await?;
        Ok(listing.rows.len() + timers.scheduled.len() + timers.retries.len() > 0)
    }
}

impl OutboxTable {
    /// The lowest by id, and how many others it met whose id is of no use.
    pub(super) async fn ready_rows(&self, request: &ListRequest) -> Result<(Vec<Ready>, usize)> {
        let statements = self.list_statements(self.layout().await?, request);
        if let Some(probe) = &statements.probe
            && self.query::<()>(probe.clone()).await?.is_empty()
        {
            return Ok((Vec::new(), 0));
        }
        let mut rows = self.query(statements.query.within(Sql::clone)).await?;
        let without_id = rows.extract_if(.., |row| row.listed.row.id == NO_ID).count();
        rows.sort_unstable_by_key(|row| row.listed.row.id);
        rows.truncate(request.limit);
        Ok((rows, without_id))
    }

    fn list_statements(&self, layout: Arc<Layout>, request: &ListRequest) -> Arc<LastStatement> {
        let mut last = locked(&self.last_list);
        last.take_if(|last| last.request != *request || !Arc::ptr_eq(&last.layout, &layout));
        let build = || LastStatement {
            query: statement(&layout.within(&request.hint), request),
            probe: request.expects_none.then(|| any_ready(&layout.within(&request.hint))),
            request: request.clone(),
            layout,
        };
        last.get_or_insert_with(|| build().into()).clone()
    }
}

/// Gives a row if any is ready.
pub fn any_ready(t: &Layout) -> Sql {
    match t.dialect {
        // If the index had all the columns asked for, MySQL might read the whole of it.
        Dialect::Mysql => mysql::any_ready(t, &Sql::of("inserted_at"), 1),
        Dialect::Postgres | Dialect::Sqlite => t.with_arguments([(Sql::of("1"), "bigint")], |[limit]| {
            outbox_sql!(t, "SELECT 1 FROM {table} r {by_due} WHERE {pending} AND wake_at = 0{hint} LIMIT {limit}", limit)
        }),
    }
}

/// For a keyed row: the lowest parked row of its key, or `NONE_PARKED`.
fn first_parked(t: &Layout, request: &ListRequest) -> Sql {
    // A partial list is of no use for keyed rows anyway.
    if t.is_narrowed() {
        return Sql::of(NONE_PARKED);
    }
    let is_short_list = request.inline_bytes.is_some();
    let goes_by_key = t.dialect == Dialect::Mysql
        && request.follows_wakes
        && !is_short_list
        && !t.is_partitioned();
    let first = match goes_by_key {
        true => mysql::first_parked_by_key(t, request.limit),
        false => t.parked_of_key("p.id", "r.ordering_key", 1),
    };
    let lookup = sql!("COALESCE(({first}), {NONE_PARKED})", first, NONE_PARKED);
    if is_short_list || !t.is_partitioned() {
        return lookup;
    }
    // Unkeyed and discarded rows lie between these two sides.
    let side = |side: &'static str| {
        outbox_sql!(
            t,
            "(SELECT parked_key FROM {table} {by_parked} WHERE parked_key {side} {no_key} LIMIT {PARKED_SAMPLE})",
            side,
            PARKED_SAMPLE
        )
    };
    outbox_sql!(
        t,
        "CASE WHEN (SELECT COUNT(*) FROM ({sample}) sample) >= {PARKED_SAMPLE} OR {hash} = {no_key} \
         OR {hash} IN (SELECT parked_key FROM ({sample}) sample) THEN {lookup} ELSE {NONE_PARKED} END",
        sample = Sql::join(["<", ">"].map(side), " UNION ALL "),
        PARKED_SAMPLE,
        hash = t.hash.of("r.ordering_key"),
        lookup,
        NONE_PARKED
    )
}

pub fn statement(t: &Layout, request: &ListRequest) -> Query<Ready> {
    let ListRequest { limit, min_age, inline_bytes, .. } = *request;
    let position = columns! {
        first_parked: Option<i64> = sql!(
            "CASE WHEN octet_length(ordering_key) > 0 THEN {first} END",
            first = first_parked(t, request)
        ),
        // A row can be inserted between the statement's start and its snapshot. A stamp further in
        // the future was not made by this clock, and must not hold up the rest.
        is_young: bool = match min_age.as_micros() {
            0 => Sql::of("NULL"),
            age => outbox_sql!(t, "{now_micros} - {stamp} BETWEEN -{MAX_STAMP_LEAD} AND {age}", MAX_STAMP_LEAD, age),
        },
    };
    let mut ready = t.with_hour(t.identity().and(position)).map(|((row, it), hour)| Ready {
        hour,
        listed: Listed { row, first_parked: it.first_parked.filter(|id| *id != NONE_PARKED) },
        is_keyed: it.first_parked.is_some(),
        is_young: it.is_young,
        columns: None,
    });
    if let Some(bytes) = inline_bytes {
        let whole = ready.and(t.message(Extent::UpTo(bytes)));
        ready = whole.map(|(ready, columns)| Ready { columns: Some(columns.into()), ..ready });
    }
    ready.within(|columns| match t.dialect {
        // Such a list is used only if it is not full, so any order will do.
        Dialect::Mysql if inline_bytes.is_some() => mysql::any_ready(t, columns, limit),
        Dialect::Mysql => mysql::lowest_ready(t, columns, limit),
        // As a range, the order can come from no other index.
        Dialect::Postgres | Dialect::Sqlite => t.with_arguments([(Sql::of(limit), "bigint")], |[limit]| {
            outbox_sql!(
                t,
                "SELECT {columns} FROM {table} r {by_due} WHERE {pending} AND wake_at BETWEEN 0 AND 0{hint} ORDER BY wake_at, r.id LIMIT {limit}",
                columns,
                limit
            )
        }),
    })
}
