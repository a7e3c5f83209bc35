//! Finds and describes the rows of an outbox or an inbox. Only a list of finished rows reads any.

use itertools::Itertools;

use super::conditions::{MAX_TEXT_CHARS, conditions, direction, follows, is_failing, listed_error};
use crate::domain::filter::{Filter, Order, State};
use crate::domain::isolator::Attempt;
use crate::domain::row::{Micros, RowRef};
use crate::store::batch::{BatchRead, BatchStatement};
use crate::store::schema::CheckedSession;
use crate::store::session::{Database, Id, Priority, Query};
use crate::store::sql::{Form, OR_EMPTY, Sql};
use crate::store::states::{Match, RowSet, TableView, deadline};
use crate::store::{ErrorKind, INBOX, OUTBOX, Result, StoreError, inbox, outbox};

const MAX_WHOLE_ERROR_CHARS: usize = 65_536;
const RECENT_ROWS: usize = 10_000;

/// A row without its content. Its state is never `Held`, which only a `Match` can tell.
#[derive(Clone)]
pub struct Summary {
    pub row: RowRef,
    pub state: State,
    /// An inbox's.
    pub queue: String,
    pub exchange: String,
    pub routing_key: String,
    pub ordering_key: String,
    pub message_id: String,
    pub last_error: String,
    pub attempts: u32,
    pub deliver_at: Micros,
    pub expires_at: Micros,
    pub next_attempt_at: Micros,
    pub done_at: Micros,
    pub dead_at: Micros,
    pub given_up_at: Micros,
    pub read_at: Micros,
}

/// Each part is cut to the limit asked for.
pub struct Content {
    pub body: Vec<u8>,
    pub body_size: i64,
    /// The body is stored as bytes, and not as text.
    pub is_binary: bool,
    pub last_error: String,
    pub headers: String,
    pub properties: String,
}

#[derive(Clone, Copy)]
pub enum Grouping {
    /// Failed and dead rows, by state, destination and error.
    Failure,
    /// Held rows, by the row that holds them.
    Blocker,
    /// Rows still to be sent, by exchange.
    Exchange,
}

/// Reads rows, and changes none.
pub struct Browser {
    pub(in crate::store) session: CheckedSession,
    pub(super) view: TableView,
}

impl Browser {
    pub async fn of_outbox(database: &Database) -> Result<Self> {
        let session = CheckedSession::new(database, Priority::Side, &OUTBOX);
        Ok(Self { view: outbox::states::view(&*session.schema().await?), session })
    }

    /// Of one queue's rows, or of the whole table.
    pub async fn of_inbox(database: &Database, queue: Option<&str>) -> Result<Self> {
        let session = CheckedSession::new(database, Priority::Side, &INBOX);
        Ok(Self { view: inbox::view(&session.schema().await?.table, queue), session })
    }

    /// Fails if the table cannot tell when a row was delivered.
    pub async fn require_delivery_times(&self) -> Result<()> {
        if outbox::states::keeps_delivery_times(&*self.session.schema().await?) {
            return Ok(());
        }
        Err(StoreError::setup(
            "update_time holds only a date, so the table cannot tell when a row was delivered",
            "filter by the time of the insert, with a margin",
        ))
    }

    /// The first matches after an id. With no state, the live ones.
    pub async fn find(
        &self,
        filter: &Filter,
        order: Order,
        after: Option<i64>,
        limit: u64,
    ) -> Result<Vec<Match>> {
        // Given the plain id, the planner walks the primary key.
        let (among, id, finds_held) = match filter.only_state() {
            Some(State::Delivered | State::Processed | State::Skipped) => {
                (RowSet::All, "id", false)
            }
            Some(State::Discarded) => (RowSet::GivenUp, "id + 0", false),
            _ => (RowSet::Live, "id + 0", true),
        };
        let states = self.view.states(finds_held);
        let rest = sql!(
            "{state} AND {conditions} AND {follows} ORDER BY {id} {direction} LIMIT {limit}",
            state = filter.only_state().map_or(Sql::of("1 = 1"), |it| states.is_in(&[it])),
            conditions = conditions(&self.view, filter),
            follows = follows(id, order, after),
            id,
            direction = direction(order),
            limit
        );
        self.session.query(states.select(self.matches(finds_held), among, rest)).await
    }

    /// Those of these rows that exist, by id.
    pub async fn find_ids(&self, ids: &[i64]) -> Result<Vec<Match>> {
        let ids = self.view.table().ids(ids.iter().copied().sorted().dedup());
        let rest = sql!("{ids} ORDER BY id + 0", ids);
        self.session
            .query(self.view.states(true).select(self.matches(true), RowSet::All, rest))
            .await
    }

    /// The held, scheduled and dead rows between two ids, by id.
    pub async fn find_postponed(&self, first: i64, last: i64) -> Result<Vec<Match>> {
        let states = self.view.states(true);
        let rest = sql!(
            "{state} AND id + 0 BETWEEN {first} AND {last} ORDER BY id + 0",
            state = states.is_in(&[State::Held, State::Scheduled, State::Dead]),
            first,
            last
        );
        self.session.query(states.select(self.matches(true), RowSet::Live, rest)).await
    }

    fn matches(&self, finds_held: bool) -> Query<Match> {
        let standing = columns! {
            state: State = self.view.states(finds_held).name,
            blocker: Option<i64> = if finds_held { "first_id" } else { "NULL" },
        };
        self.view.identity().and(standing).map(|(row, it)| Match {
            row,
            state: it.state,
            held_by: it.blocker.filter(|_| it.state == State::Held),
        })
    }

    /// Those of these rows that exist, in no order.
    pub async fn summaries(&self, ids: Vec<i64>) -> Result<Vec<Summary>> {
        let t = self.view.table();
        let read =
            |ids: &[i64], spelling| self.session.query(summaries_of(&self.view, ids, spelling));
        let attempt = Attempt::new(ids.into_iter().sorted().dedup().collect());
        let as_text = BatchRead::new(|ids: &[i64]| read(ids, t.as_text));
        let (mut summaries, unreadable) = as_text.isolate(attempt, usize::MAX).await?;
        for suspects in unreadable {
            summaries.push(read(&suspects.rows, t.spelled_out).await?);
        }
        Ok(summaries.concat())
    }

    pub async fn content(&self, id: i64, max_bytes: usize) -> Result<Option<Content>> {
        let t = self.view.table();
        let statement = |bytes: Form, text: Form| {
            let body = sql!(
                "COALESCE({binary}, {text})",
                binary = t.exact.of("content_bytes"),
                text = bytes.of("content")
            );
            let cut = |value: &Sql| sql!("substr({value}, 1, {max_bytes})", value, max_bytes);
            let content = columns!(Content {
                body = cut(&body),
                body_size = sql!("COALESCE(octet_length({body}), 0)", body),
                is_binary = "content_bytes IS NOT NULL",
                last_error = t.abridged(text.of("last_error"), MAX_WHOLE_ERROR_CHARS),
                headers = cut(&text.of("headers")),
                properties = cut(&text.of("properties")),
            });
            content.from(sql!("{t} WHERE id = {id}", t, id))
        };
        let mut rows = match self.session.query(statement(t.utf8_bytes, t.as_text)).await {
            Err(error) if error.kind == ErrorKind::Rejected => {
                self.session.query(statement(t.stored_bytes, t.spelled_out)).await?
            }
            rows => rows?,
        };
        Ok(rows.pop())
    }

    /// The largest groups of live rows: for each a row that stands for it, and its size.
    pub async fn groups(&self, grouping: Grouping, limit: usize) -> Result<Vec<(Summary, i64)>> {
        let view = &self.view;
        let states = self.view.states(!matches!(grouping, Grouping::Exchange));
        let name = &states.name;
        let exact = |text: &'static str| view.table().exact.of(OR_EMPTY.of(text));
        let (example, groups) = match grouping {
            Grouping::Failure => (
                "MIN(id + 0)",
                sql!(
                    "{is_failing} AND NOT ({is_waiting}) GROUP BY {name}, {destination}, {error}",
                    name,
                    is_failing = is_failing(view),
                    is_waiting = states.is_in(&[State::Scheduled, State::Held]),
                    destination = Sql::join(["exchange", view.routing_key].map(exact), ", "),
                    // MySQL would group long texts by their first kilobyte.
                    error = view.table().join_key.of(listed_error(view)),
                ),
            ),
            Grouping::Blocker => ("first_id", sql!("{name} = 'held' GROUP BY first_id", name)),
            Grouping::Exchange => {
                ("MIN(id + 0)", Form("dead_at IS NULL GROUP BY ?").of(exact("exchange")))
            }
        };
        let sizes = columns! { example: Id = example, size: i64 = "COUNT(*)" };
        let rest = sql!("{groups} ORDER BY 2 DESC, 1 LIMIT {limit}", groups, limit);
        let sizes = self.session.query(states.select(sizes, RowSet::Live, rest)).await?;
        let examples = self.summaries(sizes.iter().map(|group| group.example.0).collect()).await?;
        let example = |id| examples.iter().find(|example| example.row.id == id).cloned();
        Ok(sizes.iter().filter_map(|group| Some((example(group.example.0)?, group.size))).collect())
    }

    /// One of the newest rows that has both an ordering key and a priority.
    pub async fn keyed_row_with_priority(&self) -> Result<Option<i64>> {
        let t = self.view.table();
        let statement = sql!(
            "SELECT MAX(CASE WHEN {scope} AND octet_length(ordering_key) > 0 AND {properties} LIKE '%\"priority\"%' \
             AND {properties} NOT LIKE '%\"priority\":0%' THEN id END) \
             FROM (SELECT id, queue, ordering_key, properties FROM {t} {by_id} ORDER BY id DESC LIMIT {RECENT_ROWS}) recent",
            scope = self.view.scope,
            properties = t.as_text.of("properties"),
            t,
            by_id = t.by_id,
            RECENT_ROWS
        );
        Ok(self.session.query::<Option<i64>>(statement).await?.pop().flatten())
    }
}

fn summaries_of(view: &TableView, ids: &[i64], spelling: Form) -> Query<Summary> {
    let t = view.table();
    let states = view.states(false);
    let cut = |text: &'static str| {
        sql!("substr({text}, 1, {MAX_TEXT_CHARS})", text = spelling.of(text), MAX_TEXT_CHARS)
    };
    let summary = columns!(Summary {
        state = states.name,
        queue = cut(view.queue),
        exchange = cut("exchange"),
        routing_key = cut(view.routing_key),
        ordering_key = cut("ordering_key"),
        message_id = cut("message_id"),
        last_error = t.abridged(spelling.of("last_error"), MAX_TEXT_CHARS),
        attempts,
        deliver_at = view.deliver_at,
        expires_at = deadline(t),
        next_attempt_at = t.micros.of("next_attempt_at"),
        done_at = view.done_at,
        dead_at = view.dead_at,
        given_up_at = view.given_up_at,
        read_at = t.now_micros;
        row: RowRef { id: 0, inserted_at: 0 }
    });
    let summary = view.identity().and(summary).map(|(row, it)| Summary { row, ..it });
    states.select(summary, RowSet::All, t.ids(ids.iter().copied()))
}
