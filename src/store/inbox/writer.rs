//! Stores batches in the inbox table, and tries out whether it would take a message.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use uuid::Uuid;

use super::layout::{INBOX, Values, values};
use super::{Tallies, insert, lookup};
use crate::config::{Dialect, InboxSettings};
use crate::domain::receipts::wire::MessageName;
use crate::domain::received::{Body, Received};
use crate::domain::repeats::{IdClash, Occupant, Placement, Slot, place};
use crate::domain::row::Micros;
use crate::domain::tally::Reading;
use crate::store::schema::{CheckedSession, require_safe_storage};
use crate::store::sequence::blame_sequence;
use crate::store::session::{Database, Priority, Query};
use crate::store::sql::{Form, Sql, Table};
use crate::store::{ErrorKind, Result, StoreError};

const NAMES_PER_LOOKUP: usize = 1000;

pub struct InboxWriter {
    session: CheckedSession,
    queue: String,
    id_clash: IdClash,
    /// The longest statement that the server takes, and the generation in which it said so.
    statement_limit: Option<(Option<u64>, u64)>,
    /// What the last batch did to the tally. A trial does it too, or a fault there would be a message's.
    tally_statement: Option<Sql>,
}

pub struct Stored {
    /// One for each message.
    pub placements: Vec<Placement>,
    /// The tally before this batch, and the time of the batch.
    pub tally: Option<(Reading, Micros)>,
}

impl InboxWriter {
    pub fn new(database: &Database, settings: &InboxSettings) -> Self {
        Self {
            session: CheckedSession::new(database, Priority::Delivery, &INBOX),
            queue: settings.queue.clone(),
            id_clash: settings.id_clash,
            statement_limit: None,
            tally_statement: None,
        }
    }

    fn table(&self) -> &Table {
        &self.session.unchecked.table
    }

    fn values<'a>(&self, message: &'a Received<'_>) -> Values<'a> {
        values(self.table().dialect, &self.queue, message)
    }

    /// Whether the table is an inbox of an earlier release, which `migrate` would upgrade.
    pub async fn needs_upgrade(&self) -> Result<bool> {
        let schema = INBOX.inspect(&self.session.unchecked).await?;
        Ok(schema.first_missing_step().is_some_and(|step| step.version > 1))
    }

    /// The names of the workers' routines that are gone.
    pub async fn lost_routines(&self) -> Result<Vec<String>> {
        let suffixes = INBOX.lost_routines(&self.session.unchecked).await?;
        Ok(suffixes.iter().map(|suffix| self.table().name.sibling(suffix).to_string()).collect())
    }

    /// Fails unless a batch could be stored now.
    pub async fn check_access(&self) -> Result<()> {
        let nothing = "INSERT INTO {table} (queue) SELECT queue FROM {table} WHERE 1 = 0";
        // There is nothing to keep, and an idle inbox asks every second.
        self.in_turn::<()>("", self.table().fill(nothing).into()).await.map(drop)
    }

    /// Fails if the table would not keep a commit through a crash, or would keep a trial's row.
    pub async fn check_storage(&self) -> Result<()> {
        require_safe_storage(&self.session.unchecked, self.table()).await
    }

    /// The server's settings under which a crash could lose a message that has been acked.
    pub async fn durability_risks(&self) -> Result<Vec<String>> {
        self.session.query(Sql::of(self.table().catalogue.durability_risks)).await
    }

    /// Stores all of the messages that are no repeats, or none, in order, and adds them to the tally.
    /// If another instance stores one of them meanwhile, the unique index fails the batch.
    pub async fn store(
        &mut self,
        messages: &[Received<'_>],
        tallies: Option<&Tallies>,
    ) -> Result<Stored> {
        self.tally_statement = tallies.map(|it| it.addition(0).text);
        let rows = messages.iter().map(|it| self.values(it)).collect_vec();
        let placements = place(messages, &self.occupants(messages, &rows).await?, self.id_clash);
        let mut new_rows = Vec::new();
        let mut updates = Vec::new();
        for ((message, mut row), placement) in messages.iter().zip(rows).zip(&placements) {
            match *placement {
                Placement::New | Placement::FillsPlaceholder => {}
                Placement::Clash(slot) => row.spelling = slot,
                Placement::NoSlot => {
                    let cause = "too many different messages have this id";
                    return Err(StoreError::new(ErrorKind::Rejected, cause));
                }
                Placement::DroppedClash | Placement::Repeat => continue,
            }
            let mut mark = None;
            if placement.is_clash() && self.id_clash == IdClash::Dead {
                mark = Some(insert::mark_dead(self.table(), &self.queue, &row));
            }
            let is_in_slot = *placement == Placement::FillsPlaceholder;
            let nameless = match message.is_redriven && !is_in_slot {
                true => self.find_placeholder(message, false).await?,
                false => None,
            };
            if is_in_slot || nameless.is_some() {
                // An update would pass a trigger that guards inserts.
                self.try_insert(message.clone()).await?;
                updates.push(insert::fill_placeholder(self.table(), &self.queue, &row, nameless));
            } else {
                new_rows.push(row);
            }
            updates.extend(mark);
        }
        let insert =
            (!new_rows.is_empty()).then(|| insert::statement(self.table(), &self.queue, &new_rows));
        drop(new_rows);
        let count = placements.iter().filter(|it| it.is_stored()).count();
        // Repeats alone commit too: their first rows may not have reached the standby yet.
        let tally = match tallies {
            Some(tallies) => tallies.addition(count).among_other_rows(),
            None => Query::new(Sql::of("SELECT 0"), |_| Ok(None)),
        };
        let query = tally.within(|tally| {
            Sql::join(insert.into_iter().chain(updates).chain([tally.clone()]), "; ")
        });
        let tally = self.write(query).await?.into_iter().flatten().next();
        Ok(Stored { placements, tally })
    }

    /// Those of these messages that the table has.
    pub async fn stored_among(&self, names: &[MessageName]) -> Result<HashSet<MessageName>> {
        // PostgreSQL takes no text with a NUL, and stores such an id in another spelling.
        let ids = names.iter().map(MessageName::message_id).filter(|id| !id.contains('\0'));
        let ids = ids.unique().collect_vec();
        let mut stored = HashSet::new();
        for ids in ids.chunks(NAMES_PER_LOOKUP) {
            let found =
                self.session.query(lookup::stored_names(self.table(), &self.queue, ids)).await?;
            stored.extend(found.into_iter().flatten());
        }
        Ok(stored)
    }

    async fn occupants(
        &mut self,
        messages: &[Received<'_>],
        rows: &[Values<'_>],
    ) -> Result<HashMap<(usize, Slot), Occupant>> {
        let ids = rows.iter().filter_map(Values::message_id).unique().collect_vec();
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let found = self.session.query(lookup::known_ids(self.table(), &self.queue, &ids)).await?;
        if found.is_empty() {
            return Ok(HashMap::new());
        }
        let is_cut_short = found.len() > ids.len();
        let found: HashSet<String> = found.into_iter().collect();
        let may_be_known =
            |row: &Values| row.message_id().is_some_and(|id| is_cut_short || found.contains(id));
        let known = itertools::izip!(0.., messages, rows).filter(|(_, _, row)| may_be_known(row));
        let query = lookup::occupants(self.table(), &self.queue, known);
        self.require_fit(&query.text).await?;
        Ok(self.session.query(query).await?.into_iter().collect())
    }

    async fn find_placeholder(
        &self,
        message: &Received<'_>,
        or_named: bool,
    ) -> Result<Option<i64>> {
        if message.ordering_key.is_none() {
            return Ok(None);
        }
        let row = self.values(message);
        let query = lookup::placeholder(self.table(), &self.queue, message, &row, or_named);
        Ok(self.session.query(query).await?.pop())
    }

    /// Leaves a dead row in the place of a keyed message that goes to the dead-letter queue, so that
    /// no later message of its key is worked on before it.
    pub async fn keep_place(&mut self, message: &Received<'_>, cause: &str) -> Result<()> {
        // Two messages without an id can be alike, and each needs its place.
        let may_be_known = message.message_id.is_some() || message.is_redriven;
        if may_be_known && self.find_placeholder(message, true).await?.is_some() {
            return Ok(());
        }
        match self.insert_placeholder(message, cause).await {
            // The id may be taken, or be what the table refuses.
            Err(error) if error.may_be_about_a_row() && message.message_id.is_some() => {
                let nameless = Received { message_id: None, ..message.clone() };
                self.insert_placeholder(&nameless, cause).await
            }
            result => result,
        }
    }

    async fn insert_placeholder(&mut self, message: &Received<'_>, cause: &str) -> Result<()> {
        let row = self.values(message);
        let statement =
            insert::placeholder(self.table(), &self.queue, &row, cause, message.fingerprint());
        self.write::<()>(statement.into()).await.map(drop)
    }

    /// Whether the table would take the like of its newest row. An empty one is offered a made-up row.
    pub async fn takes_a_known_row(&mut self) -> Result<bool> {
        let newest = columns! {
            exchange: String,
            routing_key: String,
            ordering_key: Option<String>,
            content: String,
            content_bytes: Option<Vec<u8>>,
            headers: Option<String>,
            properties: Option<String>,
        };
        // A placeholder has no exchange.
        let newest = newest
            .from(Form("? WHERE exchange IS NOT NULL ORDER BY id DESC LIMIT 1").of(self.table()));
        let newest = self.session.query(newest).await?.pop();
        let id = Uuid::new_v4().to_string();
        let word = "trial";
        let object = Some("{}".to_owned());
        let message = match &newest {
            Some(row) => Received {
                exchange: &row.exchange,
                routing_key: &row.routing_key,
                message_id: Some(&id),
                ordering_key: row.ordering_key.as_deref(),
                body: row.content_bytes.as_deref().map_or(Body::Text(&row.content), Body::Bytes),
                headers: row.headers.clone(),
                properties: row.properties.clone(),
                expires_at: None,
                is_redriven: false,
            },
            None => Received {
                exchange: word,
                routing_key: word,
                message_id: Some(&id),
                ordering_key: Some(word),
                body: Body::Text("{}"),
                headers: object.clone(),
                properties: object,
                expires_at: None,
                is_redriven: false,
            },
        };
        self.takes(message).await
    }

    /// Whether it would take this message. An error says that the trial shows nothing.
    pub async fn takes(&mut self, message: Received<'_>) -> Result<bool> {
        match self.try_insert(message).await {
            Err(error) if error.may_be_about_a_row() => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Runs the very statements of `store`, since a fault may lie in any of them, and rolls back.
    async fn try_insert(&mut self, message: Received<'_>) -> Result<()> {
        self.check_storage().await?;
        let row = self.values(&message);
        let is_known = !self.occupants(std::slice::from_ref(&message), &[row]).await?.is_empty();
        // To meet a stored id would prove nothing.
        let id = Uuid::new_v4().to_string();
        let message = Received {
            message_id: if is_known { Some(&id) } else { message.message_id },
            ..message
        };
        let table = self.table();
        let mut statements = vec![insert::statement(table, &self.queue, &[self.values(&message)])];
        statements.extend(self.tally_statement.clone());
        // A deferred constraint would speak only at the commit.
        statements.extend(
            (table.dialect == Dialect::Postgres).then(|| Sql::of("SET CONSTRAINTS ALL IMMEDIATE")),
        );
        statements.push(table.abort_if.of("1 = 1"));
        match self.write::<()>(Sql::join(statements, "; ").into()).await {
            Err(error) if error.kind == ErrorKind::Aborted => Ok(()),
            result => result.map(drop),
        }
    }

    async fn write<T>(&mut self, query: Query<T>) -> Result<Vec<T>> {
        self.require_fit(&query.text).await?;
        match self.in_turn(self.table().durably, query).await {
            Err(error) => Err(blame_sequence(error, &self.session.unchecked).await),
            rows => rows,
        }
    }

    /// The server would hang up on a statement that is too long, which looks like an outage.
    async fn require_fit(&mut self, statement: &Sql) -> Result<()> {
        let generation = self.session.unchecked.generation();
        if self.statement_limit.is_none_or(|(_, asked_in)| asked_in != generation) {
            let limit =
                self.session.query(Sql::of(self.table().catalogue.statement_limit)).await?.pop();
            self.statement_limit = Some((limit, generation));
        }
        let bytes = statement.as_str().len() as u64;
        match self.statement_limit {
            Some((Some(limit), _)) if bytes + 1024 > limit => {
                let problem = format!(
                    "database: the insert takes {bytes} bytes; max_allowed_packet is {limit}"
                );
                Err(StoreError::new(ErrorKind::Rejected, problem))
            }
            _ => Ok(()),
        }
    }

    /// Runs while no other instance writes to the table, so that ids commit in order even as one
    /// takes over from another. Lock and commit travel together, so a frozen process holds no lock.
    async fn in_turn<T>(&self, start: &'static str, mut query: Query<T>) -> Result<Vec<T>> {
        let t = self.table();
        // Each step replaces the last, since a statement may be many megabytes long.
        query.text = sql!(
            "{start}SELECT 0 FROM {history} WHERE version = 1 {for_update}; {statement}",
            start,
            history = t.history(),
            for_update = t.for_update,
            statement = query.text
        );
        for form in [t.transaction, t.strictly] {
            query.text = form.of(&query.text);
        }
        self.session.query(query).await
    }
}
