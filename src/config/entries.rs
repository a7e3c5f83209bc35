//! The outboxes and inboxes that the settings describe, each complete in itself.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use uuid::Uuid;

use super::connections::{Own, broker, database};
use super::file::{self, SettingsFile};
use super::{
    BrokerSettings, DatabaseSettings, OnConfirm, Password, RelaySettings, SourceSettings,
    TableName, sources,
};
use crate::domain::message::attributes::{Properties, check_headers, check_name};
use crate::domain::message::builder::MessageBuilder;
use crate::domain::message::formats::Format;
use crate::domain::message::routes::Route;
use crate::domain::message::timing::{DELAY_HEADER, parse_delay};
use crate::domain::repeats::IdClash;
use crate::domain::retry::RetryPolicy;
use crate::domain::topology::dead_letter_queue;

/// The name of an outbox that the settings do not name.
pub const DEFAULT_OUTBOX: &str = "default";
const OUTBOX_TABLE: &str = "rabbitmq_send_record";
const INBOX_TABLE: &str = "rabbitmq_receive_record";
const DEFAULT_PREFETCH: u32 = 500;
const MAX_OUTBOX_NAME_BYTES: usize = 64;
/// Of one route. Each can add a name to a keyed message's headers.
const MAX_RECEIVERS: usize = 64;

#[derive(Clone, PartialEq)]
pub struct OutboxSettings {
    pub name: String,
    pub database: DatabaseSettings,
    pub broker: BrokerSettings,
    pub relay: RelaySettings,
    pub retry: RetryPolicy,
    pub routes: Arc<[Route]>,
    /// Those of all routes, each once.
    pub receivers: Vec<Arc<str>>,
    pub sources: Vec<SourceSettings>,
    /// The age at which delivered and discarded rows are deleted.
    pub retention: Option<Duration>,
}

impl OutboxSettings {
    pub fn message_builder(&self, outbox_id: Uuid) -> MessageBuilder {
        MessageBuilder {
            outbox_id,
            routes: self.routes.clone(),
            max_message_bytes: self.relay.max_message_bytes.0,
            retry: self.retry,
            is_tracing: false,
            dead_ends: Arc::default(),
        }
    }

    pub fn deletes_rows(&self) -> bool {
        self.retention.is_some() || self.relay.on_confirm == OnConfirm::Delete
    }
}

#[derive(Clone, PartialEq)]
pub struct InboxSettings {
    pub queue: String,
    pub database: DatabaseSettings,
    pub broker: BrokerSettings,
    pub prefetch: u16,
    pub id_clash: IdClash,
    /// How long after their processing rows are deleted.
    pub retention: Option<Duration>,
    pub shutdown_timeout: Duration,
    pub stall_timeout: Duration,
    pub lease: Duration,
}

pub(super) fn check(
    file: &SettingsFile,
) -> Result<(Vec<OutboxSettings>, Vec<InboxSettings>), String> {
    let routes = file.routes.iter().enumerate();
    let routes: Arc<[Route]> = routes
        .map(|(n, entry)| route(entry).map_err(|cause| format!("routes[{n}]: {cause}")))
        .try_collect()?;
    let inboxes: Vec<_> =
        file.inboxes.iter().enumerate().map(|(n, entry)| inbox(file, n, entry)).try_collect()?;

    let inboxes_stand_alone = file.inboxes.iter().all(|inbox| inbox.url.is_some());
    let names_an_outbox = file.database.url.is_some() || file.database.table.is_some();
    let unnamed = [file::OutboxSection { name: DEFAULT_OUTBOX.to_owned(), ..Default::default() }];
    let entries = match file.outboxes.as_slice() {
        _ if !file.relay.enabled && inboxes.is_empty() => {
            return Err(
                "relay.enabled is false and there are no inboxes, which leaves nothing to do"
                    .into(),
            );
        }
        _ if !file.relay.enabled => &[],
        [] if !inboxes.is_empty() && inboxes_stand_alone && !names_an_outbox => &[],
        [] => &unnamed[..],
        named
            if file.database.url.is_some()
                && inboxes_stand_alone
                && named.iter().all(|it| it.url.is_some()) =>
        {
            return Err("database.url is set, but every outbox has a url of its own; remove it, and choose with --outbox".into());
        }
        named => named,
    };
    let mut outboxes: Vec<_> = entries
        .iter()
        .enumerate()
        .map(|(n, entry)| outbox(file, n, entry, &routes))
        .try_collect()?;
    sources::assign(&file.sources, &mut outboxes)?;

    let inbox_tables = inboxes.iter().map(|inbox| inbox.database.place()).unique();
    let claimed_twice =
        (outboxes.iter().map(|outbox| format!("the outbox name {:?}", outbox.name)))
            .chain(inboxes.iter().map(|inbox| format!("the inbox queue {:?}", inbox.queue)))
            .chain(outboxes.iter().map(|outbox| outbox.database.place()).chain(inbox_tables))
            .duplicates()
            .next();
    match claimed_twice {
        Some(twice) => Err(format!("{twice} is used twice")),
        None => Ok((outboxes, inboxes)),
    }
}

fn outbox(
    file: &SettingsFile,
    n: usize,
    entry: &file::OutboxSection,
    routes: &Arc<[Route]>,
) -> Result<OutboxSettings, String> {
    let prefix = format!("outboxes[{n}].");
    let is_plain = entry.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_plain || !(1..=MAX_OUTBOX_NAME_BYTES).contains(&entry.name.len()) {
        return Err(format!(
            "{prefix}name: use 1 to {MAX_OUTBOX_NAME_BYTES} of a-z, A-Z, 0-9, _ and -"
        ));
    }
    let table = match &entry.table {
        Some(name) => table(&prefix, name),
        None => table("database.", file.database.table.as_deref().unwrap_or(OUTBOX_TABLE)),
    };
    let own_broker = Own {
        prefix: format!("{prefix}broker_"),
        url: entry.broker_url.clone(),
        password: Password::of(
            &format!("{prefix}broker_"),
            &entry.broker_password,
            &entry.broker_password_file,
        )?,
    };
    let password = Password::of(&prefix, &entry.password, &entry.password_file)?;
    let own_database = Own { prefix, url: entry.url.clone(), password };
    let file::Retry { initial, max, max_attempts } = file.retry;
    Ok(OutboxSettings {
        name: entry.name.clone(),
        database: database(&file.database, own_database, table?)?,
        broker: broker(&file.broker, own_broker)?,
        relay: RelaySettings {
            on_confirm: entry.on_confirm.unwrap_or(file.relay.on_confirm),
            ..file.relay
        },
        sources: Vec::new(),
        retry: RetryPolicy { initial, max, max_attempts },
        routes: routes.clone(),
        receivers: routes.iter().flat_map(|route| route.receivers.clone()).unique().collect(),
        retention: file.retention.delivered,
    })
}

fn inbox(file: &SettingsFile, n: usize, entry: &file::Inbox) -> Result<InboxSettings, String> {
    let prefix = format!("inboxes[{n}].");
    if entry.queue.is_empty() {
        return Err(format!("{prefix}queue is empty"));
    }
    check_name(&format!("{prefix}queue, with .dlq,"), &dead_letter_queue(&entry.queue))?;
    let prefetch = entry.prefetch.unwrap_or(DEFAULT_PREFETCH);
    let prefetch = (u16::try_from(prefetch).ok().filter(|count| *count > 0)).ok_or_else(|| {
        format!("{prefix}prefetch is {prefetch}; set it between 1 and {}", u16::MAX)
    })?;
    let table = table(&prefix, entry.table.as_deref().unwrap_or(INBOX_TABLE))?;
    let password = Password::of(&prefix, &entry.password, &entry.password_file)?;
    let own = Own { prefix, url: entry.url.clone(), password };
    Ok(InboxSettings {
        queue: entry.queue.clone(),
        database: database(&file.database, own, table)?,
        broker: broker(&file.broker, Own::default())?,
        prefetch,
        id_clash: entry.id_clash,
        retention: file.retention.processed,
        shutdown_timeout: file.relay.shutdown_timeout,
        stall_timeout: file.relay.stall_timeout,
        lease: file.relay.lease,
    })
}

fn table(prefix: &str, name: &str) -> Result<TableName, String> {
    name.parse().map_err(|cause| format!("{prefix}table: {cause}"))
}

fn route(entry: &file::Route) -> Result<Route, String> {
    check_name("exchange", &entry.exchange)?;
    check_headers(&entry.headers)?;
    entry.headers.get(DELAY_HEADER).map(parse_delay).transpose()?;
    check_headers(&entry.headers_from.keys().map(|name| (name.clone(), "".into())).collect())?;
    let headers_from = entry.headers_from.iter().map(|(name, field)| match field.parse() {
        Ok(field) => Ok((name.clone(), field)),
        Err(cause) => Err(format!("headers_from.{name}: {cause}")),
    });
    Ok(Route {
        exchange: entry.exchange.clone(),
        pattern: entry.routing_key.clone(),
        headers: entry.headers.clone(),
        properties: Properties::from_json(&entry.properties)?,
        headers_from: headers_from.try_collect()?,
        format: Format::new(entry.format, entry.source.as_deref())?,
        unroutable: entry.unroutable,
        is_urgent: entry.urgent,
        keeps_priority: entry.keep_priority,
        expires_after: entry.expires_after,
        receivers: receivers(&entry.receivers).map_err(|cause| format!("receivers: {cause}"))?,
    })
}

fn receivers(queues: &[String]) -> Result<Vec<Arc<str>>, String> {
    if queues.len() > MAX_RECEIVERS {
        return Err(format!("there are {}; the limit is {MAX_RECEIVERS}", queues.len()));
    }
    if queues.iter().any(String::is_empty) {
        return Err("a queue's name is empty".into());
    }
    if let Some(twice) = queues.iter().duplicates().next() {
        return Err(format!("{twice:?} is named twice"));
    }
    queues
        .iter()
        .map(|queue| check_name("a queue's name", queue).map(|()| queue.as_str().into()))
        .collect()
}
