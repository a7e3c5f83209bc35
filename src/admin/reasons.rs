//! Says in a sentence why a row is where it is. If the sentence names a time, that is its very end.

use super::Target;
use super::rows::{instant, unless_empty};
use crate::config::{OutboxSettings, scrub};
use crate::domain::failure::FailureKind;
use crate::domain::filter::State;
use crate::domain::stall::Stage;
use crate::domain::trouble::Trouble;
use crate::store::{Database, Inspector, Lease, Leases, Report, StoreError, Summary};

/// Who asks. The lease cannot say why nobody holds it, but an instance that has tried to can.
pub enum Observer {
    Command,
    Instance { database_error: Option<String> },
}

impl Observer {
    async fn why_unled(&self, database: &Database) -> String {
        match self {
            // A relay with these settings would fail in the same way.
            Self::Command => match Inspector::new(database).check_access(false).await {
                Ok(()) => "no relay is running".to_owned(),
                Err(error) => format!(
                    "no relay holds the lease, and this user could not take it: {}",
                    scrub(&error.cause)
                ),
            },
            Self::Instance { database_error: None } => "no relay holds the lease yet".to_owned(),
            Self::Instance { database_error: Some(cause) } => {
                format!("the relay cannot take the lease: {}", scrub(cause))
            }
        }
    }
}

/// How an outbox's relay stands, which is why most of its rows wait.
pub(super) struct Leadership {
    pub lease: Lease,
    /// Why nobody holds the lease, if nobody does.
    why_unled: Option<String>,
}

impl Leadership {
    /// `None` for an inbox.
    pub async fn read(
        target: &Target,
        database: &Database,
        observer: &Observer,
    ) -> Result<Option<Self>, StoreError> {
        if target.outbox().is_none() {
            return Ok(None);
        }
        let lease = Leases::new(database).read().await?;
        let why_unled = if lease.is_live { None } else { Some(observer.why_unled(database).await) };
        Ok(Some(Self { lease, why_unled }))
    }
}

pub(super) fn held_behind(blocker: &Summary) -> String {
    format!("held behind {} row {} of key {}", blocker.state, blocker.row.id, blocker.ordering_key)
}

/// Follows "the leader", for one that has no connection.
pub(super) fn lack_of_broker(report: &Report) -> String {
    match &report.broker_trouble {
        Some(trouble) if trouble.is_refusal => {
            format!("is refused by the broker: {}", scrub(&trouble.cause))
        }
        _ => "cannot reach the broker".to_owned(),
    }
}

pub(super) fn why_unprocessed(row: &Summary, has_retention: bool) -> String {
    let error = unless_empty(row.last_error.trim_end());
    let next = match (row.state, instant(row.next_attempt_at)) {
        (State::Processed, _) => return "processed by a worker".to_owned(),
        _ if has_expired(row) => return why_expired(row),
        (State::Skipped, _) => {
            return format!(
                "skipped; retry would hand it to a worker{}",
                until_deleted(has_retention)
            );
        }
        (State::Dead, _) => return error.unwrap_or("a worker gave up on it".to_owned()),
        (_, Some(time)) if row.next_attempt_at > row.read_at => format!("next try at {time}"),
        _ => "waiting for a worker".to_owned(),
    };
    after_error(error, next)
}

pub(super) fn why_unsent(
    row: &Summary,
    outbox: &OutboxSettings,
    leadership: &Leadership,
) -> String {
    let Leadership { lease, why_unled } = leadership;
    let error = unless_empty(row.last_error.trim_end());
    let time = |micros| instant(micros).unwrap_or_default();
    match row.state {
        State::Delivered => return "confirmed by the broker".to_owned(),
        _ if has_expired(row) => return why_expired(row),
        State::Discarded => {
            return format!(
                "discarded; replay would send it{}",
                until_deleted(outbox.retention.is_some())
            );
        }
        State::Dead => return error.unwrap_or("marked dead".to_owned()),
        State::Scheduled => return format!("scheduled for {}", time(row.deliver_at)),
        _ => {}
    }
    let age_micros = (row.read_at - row.row.inserted_at).unsigned_abs();
    let is_young = u128::from(age_micros) < outbox.relay.compensate_after.as_micros();
    let Trouble { stall, unwritable, .. } = &lease.report.trouble;
    let own_trouble = unwritable.as_ref().filter(|rows| rows.ids.contains(&row.row.id));
    let trouble = (own_trouble.map(|rows| format!("the relay cannot change it: {}", rows.cause)))
        .or(stall
            .as_ref()
            .filter(|stall| stall.stage != Stage::Source)
            .map(|stall| format!("the outbox is {stall}")));
    let obstacle = match () {
        () if lease.paused => "publishing is paused".to_owned(),
        () if why_unled.is_some() => why_unled.clone().unwrap_or_default(),
        () if lease.suspended_by.is_some() => {
            "publishing is suspended while a redirect runs".to_owned()
        }
        () if !lease.report.has_broker => format!("the relay {}", lack_of_broker(&lease.report)),
        () if lease.report.is_blocked => "the broker blocks publishers".to_owned(),
        () if trouble.is_some() => trouble.unwrap_or_default(),
        () if is_young => "left to the application for relay.compensate_after".to_owned(),
        () if row.next_attempt_at > row.read_at => {
            format!("next try at {}", time(row.next_attempt_at))
        }
        () if error.is_some() => "it will be tried again".to_owned(),
        () => "due, and waiting its turn".to_owned(),
    };
    after_error(error, obstacle)
}

fn has_expired(row: &Summary) -> bool {
    (1..=row.read_at).contains(&row.expires_at)
}

/// Also for a row that nothing has marked yet, or that was given up on before its deadline.
fn why_expired(row: &Summary) -> String {
    match FailureKind::of(row.last_error.as_bytes()) {
        Some(FailureKind::Expired) => row.last_error.trim_end().to_owned(),
        _ => after_error(
            unless_empty(row.last_error.trim_end()),
            format!("expired at {}", instant(row.expires_at).unwrap_or_default()),
        ),
    }
}

fn after_error(error: Option<String>, what_next: String) -> String {
    match error {
        Some(error) => format!("{error}; {what_next}"),
        None => what_next,
    }
}

fn until_deleted(has_retention: bool) -> &'static str {
    if has_retention { ", until retention deletes it" } else { "" }
}
