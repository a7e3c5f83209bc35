//! The statements that find what the table holds under a batch's ids. They take no lock, so they
//! never wait for a worker.

use super::layout::{IS_PLACEHOLDER, Values};
use crate::config::Dialect;
use crate::domain::receipts::wire::{MessageName, TOKEN_HEADER};
use crate::domain::received::Received;
use crate::domain::repeats::{FIRST_SLOT, Occupant, Slot, clash_slots};
use crate::store::session::Query;
use crate::store::sql::postgres::text_column;
use crate::store::sql::{Form, Sql, Table};

/// The id of each row that has one of these. Many rows can share an id, so it stops after one more
/// row than there are ids.
pub fn known_ids(table: &Table, queue: &str, ids: &[&str]) -> Query<String> {
    // If the index had all the columns asked for, MySQL might read the whole of it for each batch.
    let select = Form("SELECT message_id, attempts FROM ?");
    select.of(rows_with_ids(table, queue, ids, ids.len() + 1)).into()
}

/// The names of the stored messages with these ids, as far as they have asked for a receipt.
pub fn stored_names(table: &Table, queue: &str, ids: &[&str]) -> Query<Option<MessageName>> {
    const TOKEN_CHARS: usize = 70;
    let label = format!("\"{TOKEN_HEADER}\":\"");
    let from_token = sql!(
        "substr(headers, {position}(headers, {label}) + {length}, {TOKEN_CHARS})",
        position = table.position,
        label = table.text(&label),
        length = label.len(),
        TOKEN_CHARS
    );
    // A name that is missed among many clashes only has its successor sent again.
    let rows = rows_with_ids(table, queue, ids, 2 * ids.len());
    columns! { message_id: String, from_token: String = from_token }
        .from(rows)
        .map(|it| MessageName::of_message(it.from_token.split('"').next()?, &it.message_id))
}

fn rows_with_ids(table: &Table, queue: &str, ids: &[&str], limit: usize) -> Sql {
    let is_listed = match table.dialect {
        Dialect::Postgres => {
            let ids = Vec::from_iter(ids.iter().copied().map(Some));
            Form("= ANY(ARRAY(SELECT ?))").of(text_column(&ids))
        }
        _ => Form("IN (?)").of(Sql::join(ids.iter().map(|id| table.own_text(id)), ",")),
    };
    sql!(
        "{table} {index} WHERE message_id {is_listed} AND queue = {queue} LIMIT {limit}",
        table,
        index = table.by_index("once"),
        is_listed,
        queue = table.text(queue),
        limit
    )
}

/// The condition for a placeholder of this message.
fn stands_for(table: &Table, message: &Received) -> Sql {
    let ending = table.text(format!("%{}", message.fingerprint().simple()));
    sql!("{IS_PLACEHOLDER} AND last_error LIKE {ending}", IS_PLACEHOLDER, ending)
}

/// The first row that holds a keyed message's key for it. `or_named` also takes one that has its id.
pub fn placeholder(
    table: &Table,
    queue: &str,
    message: &Received,
    row: &Values,
    or_named: bool,
) -> Query<i64> {
    let has_id = row.message_id().filter(|_| or_named).map(|id| table.equals("message_id", id));
    let ids = [Sql::of("message_id IS NULL")].into_iter().chain(has_id);
    sql!(
        "SELECT id FROM {table} {index} WHERE ordering_key = {key} AND queue = {queue} AND processed_at IS NULL \
         AND ({ids}) AND {stands_for} ORDER BY ordering_key, id LIMIT 1",
        table,
        index = table.by_index("keys"),
        key = table.text(row.ordering_key().unwrap_or_default()),
        queue = table.text(queue),
        ids = Sql::join(ids, " OR "),
        stands_for = stands_for(table, message)
    )
    .into()
}

/// What is in the slots of each of these messages, which come with their places in the batch. The
/// server compares the bodies, since a stored one may be far larger.
pub fn occupants<'a>(
    t: &Table,
    queue: &str,
    messages: impl Iterator<Item = (usize, &'a Received<'a>, &'a Values<'a>)>,
) -> Query<((usize, Slot), Occupant)> {
    let statement = |(place, message, row): (usize, &Received, &Values)| {
        let body = match row.bytes {
            Some(bytes) => {
                Form("content_bytes IS NOT NULL AND content_bytes = ?").of(t.blob(bytes))
            }
            None => Form("content IS NOT NULL AND ?").of(t.equals("content", row.content())),
        };
        let [exchange, routing_key] = row.destination();
        let id = row.message_id().unwrap_or_default();
        // A row that the relay did not write may lack its destination.
        let destination =
            [("exchange", exchange), ("routing_key", routing_key)].map(|(column, value)| {
                sql!("({column} IS NULL OR {is_equal})", column, is_equal = t.equals(column, value))
            });
        let is_same = [t.equals("message_id", id), t.equals("queue", queue), body]
            .into_iter()
            .chain(destination);
        let slots = clash_slots(message);
        sql!(
            "SELECT {place} AS place, spelling, ({is_same}) AS is_same, ({is_placeholder}) AS is_placeholder FROM {t} {index} \
             WHERE message_id = {id} AND queue = {queue} AND spelling IN ({first}, {others})",
            place,
            is_same = Sql::join(is_same, " AND "),
            is_placeholder = stands_for(t, message),
            t,
            index = t.by_index("once"),
            id = t.text(id),
            queue = t.text(queue),
            first = row.spelling,
            others = Sql::join(slots, ","),
        )
    };
    let rows = columns! { place: u64, spelling: i64, is_same: bool, is_placeholder: bool };
    rows.within(|_| Sql::join(messages.map(statement), "; ")).map(|it| {
        let occupant = match () {
            () if it.is_placeholder => Occupant::Placeholder,
            () if it.is_same => Occupant::Same,
            () => Occupant::Different,
        };
        ((it.place as usize, it.spelling.min(FIRST_SLOT)), occupant)
    })
}
