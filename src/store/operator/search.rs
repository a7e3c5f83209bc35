//! The statements of a search through rows in every state: a lookup in the optional indexes, and a
//! slice of the primary key.

use std::time::Duration;

use itertools::Itertools;
use uuid::Uuid;

use super::browse::Browser;
use super::conditions::{conditions, direction, follows};
use crate::config::Dialect;
use crate::domain::filter::{Filter, Order, State};
use crate::domain::message::builder::derived_id;
use crate::domain::row::RowRef;
use crate::domain::walk::Slice;
use crate::store::Result;
use crate::store::outbox::layout::LACKS_MESSAGE_ID;
use crate::store::schema::indexes;
use crate::store::sql::{Form, Sql};
const MESSAGE_ID: &str = "message_id";
const KEY: &str = "ordering_key";

pub struct Search<'a> {
    pub filter: &'a Filter,
    pub order: Order,
    pub after: Option<i64>,
    pub limit: usize,
    /// If ids are derived from it.
    pub outbox_id: Option<Uuid>,
}

/// What one slice has shown.
pub struct Scanned {
    pub rows: usize,
    pub last: RowRef,
    pub matches: Vec<i64>,
    /// One of them matched by its derived message id.
    pub has_derived_id: bool,
}

impl Search<'_> {
    /// What it asks for, if that has the form of a derived message id.
    pub fn derived_id(&self) -> Option<Uuid> {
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
    pub fn timeout(&self) -> Duration {
        self.session.unchecked.timeout()
    }

    /// The first ids, if the optional indexes serve this search.
    pub async fn look_up(&self, search: &Search<'_>) -> Result<Option<Vec<i64>>> {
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

    /// The size of a slice and its last row, unless it is empty. Ids may have gaps of any size.
    async fn measure(
        &self,
        order: Order,
        Slice { after, rows }: Slice<i64>,
    ) -> Result<Option<(usize, RowRef)>> {
        let t = self.view.table();
        let size = columns! { size: u64 = "COUNT(*)", last: Option<i64> = if order == Order::NewestFirst { "MIN(id)" } else { "MAX(id)" } };
        let ids = sql!(
            "(SELECT id FROM {t} {by_id} WHERE {follows} ORDER BY id {direction} LIMIT {rows}) slice",
            t,
            by_id = t.by_id,
            follows = follows("id", order, after),
            direction = direction(order),
            rows,
        );
        let slice = self.session.query(size.from(ids)).await?.pop();
        let Some((size, id)) = slice.and_then(|it| Some((it.size, it.last?))) else {
            return Ok(None);
        };
        let stamp = sql!("SELECT {stamp} FROM {t} WHERE id = {id}", t, stamp = self.view.stamp, id);
        let inserted_at = self.session.query(stamp).await?.pop().unwrap_or(0);
        Ok(Some((size as usize, RowRef { id, inserted_at })))
    }

    /// `None` at the end of the table.
    pub async fn scan(&self, search: &Search<'_>, slice: Slice<i64>) -> Result<Option<Scanned>> {
        let Some((rows, last)) = self.measure(search.order, slice).await? else { return Ok(None) };
        let t = self.view.table();
        let derived = search.derived_id();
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
            follows = follows("id", search.order, slice.after),
            side = if search.order == Order::NewestFirst { ">=" } else { "<=" },
            last = last.id,
            others = self.other_conditions(search),
            candidates,
            direction = direction(search.order),
            limit,
        );
        let columns = self.view.identity().and(columns! { is_wanted: bool = wanted });
        let mut scanned = Scanned { rows, last, matches: Vec::new(), has_derived_id: false };
        for (row, it) in self.session.query(columns.from(rest)).await? {
            let is_derived =
                derived.zip(search.outbox_id).is_some_and(|(id, of)| id == derived_id(of, row));
            scanned.has_derived_id |= is_derived;
            scanned.matches.extend((it.is_wanted || is_derived).then_some(row.id));
        }
        Ok(Some(scanned))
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
            [value.to_owned()].into_iter().chain(search.derived_id().map(|id| id.to_string()));
        let matches = spellings.unique().cartesian_product(lookups);
        Form("(?)").of(Sql::join(
            matches.map(|(value, column)| self.view.table().equals(column, &value)),
            " OR ",
        ))
    }
}
