//! Decides what a fetched row needs: to be sent as a message, or to be parked.

use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use uuid::Uuid;

use super::attributes::{Properties, TextProperty, check_headers, check_name, parse_object};
use super::routes::{Route, Unroutable, first_match, receivers_of};
use super::timing::{DEADLINE_HEADER, DELAY_HEADER, Deadline, Times, parse_delay, time_left};
use super::trace::{Parent, TracedMessage, TracedRow, text_header};
use super::{BROKER_HEADER_BYTES, Destination, ID_HEADER, KEY_HEADER, Message};
use crate::domain::change::{Change, Until};
use crate::domain::failure::{FailureKind, is_confirmed};
use crate::domain::receipts::chain::{ChainId, Expected, Place, Receiver};
use crate::domain::receipts::wire::{
    AFTER_HEADER, RECEIPT_TO_HEADER, RESENT_HEADER, TOKEN_HEADER, Token, receipt_queue,
};
use crate::domain::retry::RetryPolicy;
use crate::domain::row::{Columns, Key, Listed, Micros, RowRef, Timer, Unreadable};
use crate::domain::topology::DeadEnd;

const NO_TIME: &str = "is not a time; in SQLite write ISO 8601 text, or Unix seconds or milliseconds, \
    and in MySQL make the column datetime(6) for dates after January 2038";

/// Beyond RabbitMQ's default `frame_max`, a header frame would end the whole connection.
const MAX_HEADER_FRAME_BYTES: usize = 131_072 - BROKER_HEADER_BYTES;
/// JSON with spaces and escapes is larger than its frame, but not this much larger.
const MAX_ATTRIBUTES_BYTES: u64 = 1 << 20;
/// Frame (8) and content header (14), then table length, delivery mode, id length and timestamp.
const FRAME_OVERHEAD: usize = 8 + 14 + 4 + 1 + 1 + 8;

/// Headers copied from a received message must not pass for ours.
const OWN_HEADERS: [&str; 7] = [
    ID_HEADER,
    KEY_HEADER,
    DEADLINE_HEADER,
    RECEIPT_TO_HEADER,
    TOKEN_HEADER,
    AFTER_HEADER,
    RESENT_HEADER,
];

pub struct MessageBuilder {
    /// Makes derived message ids differ between outboxes.
    pub outbox_id: Uuid,
    pub routes: Arc<[Route]>,
    pub max_message_bytes: u64,
    pub retry: RetryPolicy,
    /// Rows with a sampled `traceparent` get a span.
    pub is_tracing: bool,
    /// Rows that should reach one of these queues wait for it.
    pub dead_ends: Arc<[DeadEnd]>,
}

#[derive(Debug)]
pub struct Candidate {
    pub listed: Listed,
    pub key: Option<Key>,
    /// It has failed before, and says so in `last_error`.
    pub is_retry: bool,
    pub plan: Plan,
    /// If it is due and has one, or its own has passed.
    pub deadline: Option<Deadline>,
    /// On the database's clock, at the start of the read.
    pub read_at: Micros,
    pub traced: Option<Box<TracedRow>>,
    /// If its route has receivers.
    pub expected: Option<Box<Expected>>,
}

#[derive(Debug)]
pub enum Plan {
    Send(Box<Message>, Handling),
    Park(Change),
}

/// What the relay needs to know about a row once its message has left.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handling {
    pub attempts: u32,
    pub last_failure: Option<FailureKind>,
    pub is_confirmed: bool,
    pub unroutable: Unroutable,
    /// How long it had been due when it was read.
    pub age: Duration,
}

/// A valid row's message, with what its route and its headers say besides.
struct Built {
    message: Message,
    unroutable: Unroutable,
    due_at: Micros,
}

impl MessageBuilder {
    pub fn build(&self, listed: Listed, mut columns: Columns) -> Candidate {
        // A discarded row holds nothing back, so the window must not see its key.
        let keyed = !columns.ordering_key.is_empty() && !columns.discarded;
        let key = keyed.then(|| Key::from(columns.ordering_key.as_slice()));
        let parent = self.parent(&columns);
        let attempts = columns.attempts;
        let is_retry = !columns.last_error.is_empty();
        let places = std::mem::take(&mut columns.places);
        let read_at = columns.read_at;
        let age = columns.age;
        let deadline_if_invalid = self.route_deadline(listed.row, &columns);
        let (plan, deadline) = self.plan(listed.row, columns).unwrap_or_else(|cause| {
            let failure = match deadline_if_invalid {
                // An unknown age goes before any other cause, since only that cause keeps `replay` from reviving the row.
                Some(Deadline { may_have_passed: true, .. }) => age.doubt(),
                _ => FailureKind::Invalid.because(cause),
            };
            (Plan::Park(Change::Invalid { failure }), deadline_if_invalid)
        });
        let traced = parent.and_then(|parent| {
            let message = match &plan {
                // It had its span when it was confirmed.
                Plan::Send(_, Handling { is_confirmed: true, .. }) => return None,
                Plan::Send(message, _) => Some(TracedMessage {
                    destination: message.destination.clone(),
                    message_id: message.message_id.clone(),
                    correlation_id: message
                        .properties
                        .get(TextProperty::CorrelationId)
                        .map(Into::into),
                    body_bytes: message.body.len(),
                }),
                Plan::Park(_) => None,
            };
            Some(Box::new(TracedRow { parent, row: listed.row, attempts, message }))
        });
        let expected = match &plan {
            Plan::Send(message, _) => self.expected(message, places),
            Plan::Park(_) => None,
        };
        Candidate { listed, key, is_retry, plan, deadline, read_at, traced, expected }
    }

    /// The deadline that a row's route gives it, even if it makes no message. With that, a dead row frees its key in time.
    fn route_deadline(&self, row: RowRef, columns: &Columns) -> Option<Deadline> {
        self.routes.iter().find(|route| route.expires_after.is_some())?;
        let Columns { exchange, routing_key, queue, headers, .. } = columns;
        let destination = destination(exchange.clone(), routing_key.clone(), queue.clone()).ok()?;
        let expires_after = first_match(&self.routes, &destination)?.expires_after?;
        let headers = str::from_utf8(headers).ok().and_then(|it| parse_object("headers", it).ok());
        let delay = headers.and_then(|it| parse_delay(it.get(DELAY_HEADER)?).ok());
        times(row, columns).deadline(delay.unwrap_or_default(), Some(expires_after))
    }

    /// `places` is in the order of the route's receivers, and empty for a row without a key.
    fn expected(&self, message: &Message, places: Vec<(ChainId, Place)>) -> Option<Box<Expected>> {
        let queues = receivers_of(&self.routes, &message.destination);
        let mut places = places.into_iter();
        let receiver = |queue: &Arc<str>| Receiver { queue: queue.clone(), chain: places.next() };
        let receivers = Vec::from_iter(queues.iter().map(receiver));
        let expected =
            |receivers| Expected { message_id: message.message_id.as_str().into(), receivers };
        (!receivers.is_empty()).then(|| Box::new(expected(receivers)))
    }

    pub(super) fn ask_for_receipt(&self, message: &mut Message, row: RowRef, read_at: Micros) {
        let has_priority = message.properties.priority.is_some();
        message.add_header(RECEIPT_TO_HEADER, receipt_queue(self.outbox_id).into());
        message.add_header(TOKEN_HEADER, Token { row, read_at, has_priority }.to_string().into());
    }

    fn parent(&self, columns: &Columns) -> Option<Parent> {
        let json = self.is_tracing.then(|| str::from_utf8(&columns.headers))?;
        let headers = parse_object("headers", json.ok()?).ok()?;
        Parent::sampled(|name| text_header(&headers, name))
    }

    /// The message that a row becomes once it is due, whatever its state is now.
    pub fn preview(&self, row: RowRef, columns: Columns) -> Result<Message, String> {
        check_readable(&columns)?;
        if let Some(Unreadable { cause, .. }) = columns.unreadable {
            return Err(format!("the row cannot be read now: {cause}"));
        }
        let age = columns.age;
        let message = self.message(row, columns)?.message;
        if message.deadline.is_some_and(|it| it.may_have_passed) {
            return Err(age.doubt().last_error().to_owned());
        }
        Ok(message)
    }

    /// Such a row is invalid by its sizes alone, so its content is never loaded.
    pub fn is_oversized(&self, columns: &Columns) -> bool {
        columns.body_size > self.max_message_bytes || columns.attributes_size > MAX_ATTRIBUTES_BYTES
    }

    pub fn check_size(&self, what: &str, bytes: u64) -> Result<(), String> {
        match self.max_message_bytes {
            limit if bytes > limit => {
                Err(format!("{what} is {bytes} bytes; relay.max_message_bytes is {limit}"))
            }
            _ => Ok(()),
        }
    }

    fn plan(&self, row: RowRef, columns: Columns) -> Result<(Plan, Option<Deadline>), String> {
        let park = |change| Ok((Plan::Park(change), None));
        let Columns { read_at, timer, attempts, .. } = columns;
        let is_confirmed = is_confirmed(row.id, &columns.last_error);
        // A row that the broker has already needs only its confirm written, however late.
        let has_passed = |it: &Deadline| !is_confirmed && time_left(it.at, read_at).is_none();
        let times = times(row, &columns);
        if !columns.discarded
            && let Some(deadline) = times.own_deadline().filter(has_passed)
        {
            return Ok((Plan::Park(Change::Expired), Some(deadline)));
        }
        if columns.dead || columns.discarded {
            return park(Change::SetAside);
        }
        check_readable(&columns)?;
        let is_due = times.deliver_at.max(columns.next_attempt_at) <= read_at;
        let age_since = |due_at: Micros| {
            Duration::from_micros(read_at.saturating_sub(due_at).try_into().unwrap_or(0))
        };
        match columns.unreadable {
            Some(_) if !is_due => return park(Change::SetAside),
            Some(Unreadable { cause, .. }) => {
                let age = age_since(times.due_at(Duration::ZERO));
                let until = Until::Elapsed(self.retry.delay_at_age(age));
                return park(Change::Waiting {
                    until,
                    failure: FailureKind::Unreadable.because(cause),
                });
            }
            None => {}
        }
        let last_failure = FailureKind::of(&columns.last_error);
        let Built { message, unroutable, due_at } = self.message(row, columns)?;
        let deadline = message.deadline;
        // A timer fires first, since until then the application may move it to a time that leaves no doubt.
        if deadline.is_some_and(|it| it.may_have_passed) && timer != Timer::Pending && !is_confirmed
        {
            return Ok((Plan::Park(Change::Invalid { failure: times.age.doubt() }), deadline));
        }
        // A stamp from the future is no delay.
        let is_delayed =
            timer == Timer::Unset && due_at > times.due_at(Duration::ZERO).max(read_at);
        if is_delayed && !is_confirmed {
            return park(Change::Scheduled { at: due_at });
        }
        if !is_due {
            return park(Change::SetAside);
        }
        // The application may be cancelling it in a transaction that this read cannot see.
        if timer == Timer::Pending && !is_confirmed {
            return park(Change::Fired);
        }
        let age = age_since(due_at);
        let dead_end = self.dead_ends.iter().find(|it| it.is_on_the_way_of(&message.destination));
        let plan = if deadline.as_ref().is_some_and(has_passed) {
            Plan::Park(Change::Expired)
        } else if let Some(DeadEnd { queue, .. }) = dead_end.filter(|_| !is_confirmed) {
            let cause = format!(
                "queue {queue:?} of the topology does not exist, and would miss the message"
            );
            Plan::Park(Change::Waiting {
                until: Until::Elapsed(self.retry.delay_at_age(age)),
                failure: FailureKind::QueueMissing.because(cause),
            })
        } else {
            let handling = Handling { attempts, last_failure, is_confirmed, unroutable, age };
            Plan::Send(Box::new(message), handling)
        };
        Ok((plan, deadline))
    }

    fn message(&self, row: RowRef, columns: Columns) -> Result<Built, String> {
        let times = times(row, &columns);
        // The body can outgrow its stored size on the way to UTF-8.
        self.check_size("the body", columns.body_size.max(columns.body.len() as u64))?;
        if columns.attributes_size > MAX_ATTRIBUTES_BYTES {
            return Err(format!(
                "headers and properties take {} bytes as JSON; the limit for that is {MAX_ATTRIBUTES_BYTES} (1 MiB)",
                columns.attributes_size
            ));
        }
        let destination =
            Arc::new(destination(columns.exchange, columns.routing_key, columns.queue)?);
        let mut message_id = name("message_id", columns.message_id)?;
        if message_id.is_empty() {
            message_id = derived_id(self.outbox_id, row).to_string();
        }
        let ordering_key =
            Some(text("ordering_key", columns.ordering_key)?).filter(|key| !key.is_empty());

        let headers = parse_object("headers", &text("headers", columns.headers)?)?;
        let properties = parse_object("properties", &text("properties", columns.properties)?)?;
        let mut message = Message {
            row_id: row.id,
            destination,
            message_id,
            inserted_at: DateTime::from_timestamp_micros(row.inserted_at).unwrap_or_default(),
            ordering_key,
            headers,
            properties: Properties::from_json(&properties)?,
            body: columns.body,
            deadline: None,
            header_frame_size: 0,
        };
        let route = first_match(&self.routes, &message.destination);
        if let Some(route) = route {
            route.apply(&mut message)?;
            self.check_size("with its format's envelope, the body", message.body.len() as u64)?;
        }
        // A queue hands out higher priorities first, which would undo the order of a key.
        if message.ordering_key.is_some() && !route.is_some_and(|route| route.keeps_priority) {
            message.properties.priority = None;
        }
        message.headers.retain(|name, _| !OWN_HEADERS.contains(&name.as_str()));
        // The relay keeps the delay itself, so no broker may see it.
        let delay = message.headers.remove(DELAY_HEADER).filter(|_| times.timer == Timer::Unset);
        let delay = delay.as_ref().map_or(Ok(Duration::ZERO), parse_delay)?;
        message.deadline = times.deadline(delay, route.and_then(|route| route.expires_after));
        if let Some(Deadline { at, .. }) = message.deadline {
            message.headers.insert(DEADLINE_HEADER.to_owned(), (at / 1000).into());
            message.limit_expiration(time_left(at, columns.read_at).unwrap_or_default());
        }
        message.header_frame_size = header_frame_size(&message)?;
        if route.is_some_and(|route| !route.receivers.is_empty()) {
            self.ask_for_receipt(&mut message, row, columns.read_at);
        }
        let unroutable = route.map(|route| route.unroutable).unwrap_or_default();
        Ok(Built { message, unroutable, due_at: times.due_at(delay) })
    }
}

fn destination(
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    queue: Vec<u8>,
) -> Result<Destination, String> {
    let exchange = name("exchange", exchange)?;
    let routing_key = if exchange.is_empty() && routing_key.is_empty() {
        name("queue", queue)?
    } else {
        name("routing_key", routing_key)?
    };
    Ok(Destination { exchange, routing_key })
}

fn times(row: RowRef, columns: &Columns) -> Times {
    Times {
        // A row that was delivered before its table was adopted may have no stamp.
        inserted_at: if row.inserted_at == 0 { columns.read_at } else { row.inserted_at },
        deliver_at: columns.deliver_at.unwrap_or_default(),
        expires_at: columns.expires_at.unwrap_or_default(),
        timer: columns.timer,
        age: columns.age,
        read_at: columns.read_at,
    }
}

fn check_readable(columns: &Columns) -> Result<(), String> {
    columns.deliver_at.ok_or_else(|| format!("deliver_at {NO_TIME}"))?;
    columns.expires_at.ok_or_else(|| format!("expires_at {NO_TIME}"))?;
    match &columns.unreadable {
        Some(Unreadable { cause, is_invalid: true }) => {
            Err(format!("the row cannot be read: {cause}"))
        }
        _ => Ok(()),
    }
}

fn header_frame_size(message: &Message) -> Result<usize, String> {
    let own_headers = (ID_HEADER.len() + 10)
        + message.ordering_key.as_ref().map_or(0, |key| KEY_HEADER.len() + 6 + key.len());
    let size = FRAME_OVERHEAD
        + message.message_id.len()
        + own_headers
        + check_headers(&message.headers)?
        + message.properties.wire_size();
    if size > MAX_HEADER_FRAME_BYTES {
        return Err(format!(
            "headers and properties take {size} bytes; the limit is {MAX_HEADER_FRAME_BYTES}"
        ));
    }
    Ok(size)
}

/// Consumers deduplicate by this id, so the formula must never change.
pub fn derived_id(outbox_id: Uuid, row: RowRef) -> Uuid {
    let identity = [row.id.to_be_bytes(), row.inserted_at.to_be_bytes()];
    Uuid::new_v5(&outbox_id, identity.as_flattened())
}

fn text(column: &str, bytes: Vec<u8>) -> Result<String, String> {
    String::from_utf8(bytes).map_err(|_| format!("{column} is not valid UTF-8"))
}

fn name(column: &str, bytes: Vec<u8>) -> Result<String, String> {
    let name = text(column, bytes)?;
    check_name(column, &name)?;
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derived(outbox: u128, id: i64, inserted_at: i64) -> String {
        derived_id(Uuid::from_u128(outbox), RowRef { id, inserted_at }).to_string()
    }

    #[test]
    fn the_derived_id_is_fixed_and_depends_on_outbox_id_and_instant() {
        let id = derived(1, 2, 3);
        assert_eq!(id, "b25de190-ab01-5e8c-b39c-968fc960528e");
        for other in [derived(9, 2, 3), derived(1, 9, 3), derived(1, 2, 9)] {
            assert_ne!(id, other);
        }
    }
}
