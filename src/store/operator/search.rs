//! Searches rows in every state. No index need help, so it walks the primary key in slices, and rests
//! after each for as long as that took.

use std::time::{Duration, Instant};

use itertools::Itertools;
use uuid::Uuid;

use super::browse::Browser;
use super::conditions::{conditions, direction, follows};
use crate::config::Dialect;
use crate::domain::filter::{Filter, Order, State};
use crate::domain::message::builder::derived_id;
use crate::domain::row::{Micros, RowRef};
use crate::store::Result;
use crate::store::outbox::layout::LACKS_MESSAGE_ID;
use crate::store::schema::indexes;
use crate::store::sql::{Form, Sql};
use crate::store::states::Match;

const ROWS_PER_SLICE: u64 = 10_000;
/// Whoever has an answer already does not want to wait long for more.
const TIME_FOR_MORE: Duration = Duration::from_secs(2);
const MESSAGE_ID: &str = "message_id";
const KEY: &str = "ordering_key";

pub struct Search<'a> {
    pub filter: &'a Filter,
    pub order: Order,
    pub after: Option<i64>,
    pub limit: usize,
    /// If ids are derived from it.
    pub outbox_id: Option<Uuid>,
    /// No slice begins after this long.
    pub time: Duration,
}

#[derive(Default)]
pub struct Found {
    pub matches: Vec<Match>,
    /// Where to go on, unless this is all.
    pub next_after: Option<i64>,
    pub reach: Reach,
}

#[derive(Clone, Copy, Default)]
pub struct Reach {
    pub rows: u64,
    /// When the furthest of those was inserted, or 0.
    pub inserted_at: Micros,
    pub is_indexed: bool,
}

impl Search<'_> {
    /// What it asks for, if that has the form of a derived message id.
    fn derived(&self) -> Option<Uuid> {
        let text = self.filter.message_id.as_ref().or(self.filter.search.as_ref())?;
        Uuid::try_parse(text)
            .ok()
            .filter(|id| id.get_version_num() == 5 && self.outbox_id.is_some())
    }

    /// Every match has the value in one of these columns, unless its message id is derived.
    fn lookups(&self) -> Option<(&str, &[&'static str])> {
        let Filter { message_id, search, ordering_key, .. } = self.filter;
        match (message_id, search, ordering_key) {
            (Some(id), _, _) => Some((id, &[MESSAGE_ID])),
            (_, Some(text), _) => Some((text, &[MESSAGE_ID, KEY])),
            (_, _, Some(key)) if !key.is_empty() => Some((key, &[KEY])),
            _ => None,
        }
    }
}

impl Browser {
    /// Reports how far it has come after each slice.
    pub async fn search(
        &self,
        search: &Search<'_>,
        mut progress: impl FnMut(Reach),
    ) -> Result<Found> {
        let mut found = Found::default();
        let ids = match self.look_up(search).await? {
            // A derived id is in the index only if it was stored.
            Some(ids) if !ids.is_empty() || search.derived().is_none() => {
                found.reach.is_indexed = true;
                ids
            }
            _ => self.walk(search, &mut found, &mut progress).await?,
        };
        let page = &ids[..ids.len().min(search.limit)];
        if page.len() < ids.len() {
            found.next_after = page.last().copied();
        }
        if !page.is_empty() {
            found.matches = self.find_ids(page).await?;
        }
        // Only now is it known which rows are held.
        found.matches.retain(|it| search.filter.only_state().is_none_or(|state| it.state == state));
        if search.order == Order::NewestFirst {
            found.matches.reverse();
        }
        Ok(found)
    }

    /// The first ids, if the optional indexes serve this search.
    async fn look_up(&self, search: &Search<'_>) -> Result<Option<Vec<i64>>> {
        let (t, Some((value, lookups))) = (self.view.table(), search.lookups()) else {
            return Ok(None);
        };
        let indexes = indexes(&self.session.unchecked).await?;
        let mut ids = Vec::new();
        for column in lookups {
            let index = if *column == KEY { self.view.by_key } else { self.view.by_message };
            if indexes.get(&t.name.sibling(index).name) != Some(&true) {
                return Ok(None);
            }
            // With a plain equality PostgreSQL may walk the primary key instead.
            let has_value = match t.dialect {
                Dialect::Postgres => {
                    sql!("{column} >= {it} AND {column} <= {it}", column, it = t.text(value))
                }
                Dialect::Mysql | Dialect::Sqlite => {
                    sql!("{column} = {it}", column, it = t.text(value))
                }
            };
            let statement = sql!(
                "SELECT id FROM {t} {index} WHERE {has_value} AND {follows} AND {others} AND {wanted} \
                 ORDER BY {column} {direction}, id {direction} LIMIT {limit}",
                t,
                index = t.by_index(index),
                has_value,
                follows = follows("id", search.order, search.after),
                others = self.other_conditions(search),
                wanted = self.is_wanted(search),
                column,
                direction = direction(search.order),
                limit = search.limit + 1,
            );
            ids.extend(self.session.query::<i64>(statement).await?);
        }
        let mut ids = ids.into_iter().sorted().dedup().collect_vec();
        if search.order == Order::NewestFirst {
            ids.reverse();
        }
        Ok(Some(ids))
    }

    async fn walk(
        &self,
        search: &Search<'_>,
        found: &mut Found,
        progress: &mut impl FnMut(Reach),
    ) -> Result<Vec<i64>> {
        let started = Instant::now();
        let mut after = search.after;
        let mut ids = Vec::new();
        loop {
            let began = Instant::now();
            let (rows, last) = self.slice(search.order, after).await?;
            let Some(last) = last else { return Ok(ids) };
            let has_derived = self.scan(search, after, last.id, &mut ids).await?;
            found.reach = Reach {
                rows: found.reach.rows + rows,
                inserted_at: last.inserted_at,
                is_indexed: false,
            };
            progress(found.reach);
            // No other row has that id.
            if rows < ROWS_PER_SLICE || has_derived || ids.len() > search.limit {
                return Ok(ids);
            }
            after = Some(last.id);
            if started.elapsed()
                >= if ids.is_empty() { search.time } else { search.time.min(TIME_FOR_MORE) }
            {
                found.next_after = after;
                return Ok(ids);
            }
            tokio::time::sleep(began.elapsed()).await;
        }
    }

    /// The size of the next slice, and its last row. Ids may have gaps of any size.
    async fn slice(&self, order: Order, after: Option<i64>) -> Result<(u64, Option<RowRef>)> {
        let t = self.view.table();
        let size = columns! { size: u64 = "COUNT(*)", last: Option<i64> = if order == Order::NewestFirst { "MIN(id)" } else { "MAX(id)" } };
        let ids = sql!(
            "(SELECT id FROM {t} {by_id} WHERE {follows} ORDER BY id {direction} LIMIT {ROWS_PER_SLICE}) slice",
            t,
            by_id = t.by_id,
            follows = follows("id", order, after),
            direction = direction(order),
            ROWS_PER_SLICE,
        );
        let slice = self.session.query(size.from(ids)).await?.pop();
        let Some((size, id)) = slice.and_then(|it| Some((it.size, it.last?))) else {
            return Ok((0, None));
        };
        let stamp = sql!("SELECT {stamp} FROM {t} WHERE id = {id}", t, stamp = self.view.stamp, id);
        Ok((
            size,
            Some(RowRef { id, inserted_at: self.session.query(stamp).await?.pop().unwrap_or(0) }),
        ))
    }

    /// Adds a slice's matches, and says whether one of them matched by its derived id.
    async fn scan(
        &self,
        search: &Search<'_>,
        after: Option<i64>,
        last: i64,
        ids: &mut Vec<i64>,
    ) -> Result<bool> {
        let t = self.view.table();
        let derived = search.derived();
        let wanted = self.is_wanted(search);
        // A hash cannot be undone, so each row without an id of its own has to be hashed here.
        let (candidates, limit) = match derived {
            Some(_) => (
                sql!("({wanted} OR {LACKS_MESSAGE_ID})", wanted, LACKS_MESSAGE_ID),
                i64::MAX as usize,
            ),
            None => (wanted.clone(), search.limit + 1),
        };
        let rest = sql!(
            "{t} r {by_id} WHERE {follows} AND id {side} {last} AND {others} AND {candidates} ORDER BY r.id {direction} LIMIT {limit}",
            t,
            by_id = t.by_id,
            follows = follows("id", search.order, after),
            side = if search.order == Order::NewestFirst { ">=" } else { "<=" },
            last,
            others = self.other_conditions(search),
            candidates,
            direction = direction(search.order),
            limit,
        );
        let mut has_derived = false;
        for (row, it) in self
            .session
            .query(self.view.identity().and(columns! { is_wanted: bool = wanted }).from(rest))
            .await?
        {
            let is_derived =
                derived.zip(search.outbox_id).is_some_and(|(id, of)| id == derived_id(of, row));
            has_derived |= is_derived;
            ids.extend((it.is_wanted || is_derived).then_some(row.id));
        }
        Ok(has_derived)
    }

    fn other_conditions(&self, search: &Search) -> Sql {
        let state = search.filter.only_state().map(|state| match state {
            State::Held => self.view.states(false).is_in(&[
                State::Unsent,
                State::Returned,
                State::Ready,
                State::Retrying,
            ]),
            state => self.view.states(false).is_in(&[state]),
        });
        Sql::join(state.into_iter().chain([conditions(&self.view, search.filter)]), " AND ")
    }

    /// What the row's own columns can tell of a lookup.
    fn is_wanted(&self, search: &Search) -> Sql {
        let Some((value, lookups)) = search.lookups() else { return Sql::of("(1 = 1)") };
        let spellings =
            [value.to_owned()].into_iter().chain(search.derived().map(|id| id.to_string()));
        let matches = spellings.unique().cartesian_product(lookups);
        Form("(?)").of(Sql::join(
            matches.map(|(value, column)| self.view.table().equals(column, &value)),
            " OR ",
        ))
    }
}
