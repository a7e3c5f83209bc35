//! Whose rows an operator means.

use std::time::Duration;

use super::AdminError;
use crate::config::{BrokerSettings, DatabaseSettings, InboxSettings, OutboxSettings, Settings};
use crate::domain::filter::{Filter, State};
use crate::store::{AuditLog, Browser, Database, StoreError};

#[derive(Clone, PartialEq)]
pub enum Target {
    Outbox(OutboxSettings),
    Inbox(InboxSettings),
    /// All queues that share its table.
    InboxTable(InboxSettings),
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Outbox(outbox) => write!(f, "outbox {}", outbox.name),
            inbox => write!(f, "inbox {:?}", inbox.name()),
        }
    }
}

impl Target {
    /// The outboxes, and then the inboxes.
    pub fn all(settings: &Settings) -> Vec<Self> {
        let outboxes = settings.outboxes.iter().cloned().map(Self::Outbox);
        outboxes.chain(settings.inboxes.iter().cloned().map(Self::Inbox)).collect()
    }

    /// Whether it is the same outbox or inbox, though its settings may differ.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        self.name() == other.name() && self.outbox().is_some() == other.outbox().is_some()
    }
    pub fn database(&self) -> &DatabaseSettings {
        match self {
            Self::Outbox(outbox) => &outbox.database,
            Self::Inbox(inbox) | Self::InboxTable(inbox) => &inbox.database,
        }
    }

    pub fn broker(&self) -> &BrokerSettings {
        match self {
            Self::Outbox(outbox) => &outbox.broker,
            Self::Inbox(inbox) | Self::InboxTable(inbox) => &inbox.broker,
        }
    }

    pub fn outbox(&self) -> Option<&OutboxSettings> {
        if let Self::Outbox(outbox) = self { Some(outbox) } else { None }
    }

    pub(super) fn queue(&self) -> Option<&str> {
        if let Self::Inbox(inbox) = self { Some(&inbox.queue) } else { None }
    }

    /// The outbox's name, or the inbox's queue.
    pub fn name(&self) -> &str {
        match self {
            Self::Outbox(outbox) => &outbox.name,
            Self::Inbox(inbox) | Self::InboxTable(inbox) => &inbox.queue,
        }
    }

    pub(super) async fn browser(&self, database: &Database) -> Result<Browser, StoreError> {
        match self {
            Self::Outbox(_) => Browser::of_outbox(database).await,
            _ => Browser::of_inbox(database, self.queue()).await,
        }
    }

    pub fn audit_log(&self, database: &Database) -> AuditLog {
        match self {
            Self::Outbox(_) => AuditLog::of_outbox(database),
            _ => AuditLog::of_inbox(database, self.queue()),
        }
    }

    /// After how long finished rows are deleted, if they are.
    pub fn retention(&self) -> Option<Duration> {
        match self {
            Self::Outbox(outbox) => outbox.retention,
            Self::Inbox(inbox) | Self::InboxTable(inbox) => inbox.retention,
        }
    }

    /// What to say of rows that are given up on, if they are not kept for good.
    pub fn retention_warning(&self) -> Option<String> {
        let age = humantime::format_duration(self.retention()?);
        Some(match self {
            Self::Outbox(_) => format!(
                "Retention deletes discarded rows {age} after their insert, and then no replay brings them back"
            ),
            _ => format!(
                "Retention deletes skipped rows after {age}, and then no retry brings them back"
            ),
        })
    }

    /// What to say of a row that is not there, if finished rows are deleted.
    pub fn removal(&self) -> Option<&'static str> {
        match self {
            Self::Outbox(outbox) => outbox.deletes_rows().then_some(
                "it may have been delivered and removed, since this outbox deletes delivered rows",
            ),
            Self::Inbox(inbox) | Self::InboxTable(inbox) => {
                inbox.retention.map(|_| "it may have been processed and removed by retention")
            }
        }
    }

    pub fn no_such_row(&self, id: i64) -> AdminError {
        let removal = self.removal().map(|it| format!("; {it}")).unwrap_or_default();
        AdminError::NoSuchRow(format!("there is no row {id}{removal}"))
    }

    pub(super) fn check_state(&self, filter: &Filter) -> Result<(), AdminError> {
        let conflict = match filter.only_state() {
            _ if !filter.is_about_delivery() => None,
            _ if self.outbox().is_none() => {
                Some("an inbox's rows have no time of delivery and owe no receipt")
            }
            Some(State::Delivered) if filter.awaiting.is_some() && filter.unrepaired.is_some() => {
                Some("give the rows that are awaited or those that are unrepaired, not both")
            }
            Some(State::Delivered) => None,
            _ => Some(
                "only delivered rows have a time of delivery or await a receipt; leave out the state",
            ),
        };
        if let Some(cause) = conflict {
            return Err(AdminError::Usage(cause.into()));
        }
        let states = if self.outbox().is_some() { State::OF_OUTBOX } else { State::OF_INBOX };
        match filter.only_state().filter(|state| !states.contains(state)) {
            Some(state) => Err(AdminError::Usage(format!(
                "state: {state} is not one of {}, any",
                itertools::join(states, ", ")
            ))),
            None => Ok(()),
        }
    }
}
