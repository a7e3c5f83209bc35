//! Puts each action on record before it begins, and reads the record back.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::watch;

use super::rows::instant;
use super::{AdminError, Target};
use crate::config::scrub;
use crate::domain::audit::{Action, Actor, Choice, Outcome};
use crate::domain::row::Micros;
use crate::store::{
    AuditLog, AuditRequest, AuditRow, Database, ErrorKind, StoreError, without_values,
};

const MAX_PAGE_ENTRIES: u64 = 1000;
/// Between two notes of an action's progress.
const PROGRESS_REST: Duration = Duration::from_millis(100);

/// An action that is about to begin.
pub struct Intent<'a> {
    pub actor: &'a Actor,
    pub action: Action,
    pub choice: Choice,
    /// The rows that were chosen, where they are counted first.
    pub matched: Option<u64>,
}

/// Counts the rows that an action has changed so far.
pub struct Progress(watch::Sender<u64>);

#[derive(Serialize, JsonSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Option<String>,
    /// The same, exactly.
    #[serde(skip)]
    pub began_at: Micros,
    pub outbox: Option<String>,
    pub queue: Option<String>,
    pub actor: String,
    pub via: String,
    pub action: String,
    pub choice: serde_json::Value,
    pub matched: Option<u64>,
    pub rows: u64,
    pub outcome: String,
    pub error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    pub has_more: bool,
}

impl Progress {
    /// For an action that has no table to be recorded in.
    pub(super) fn unrecorded() -> Self {
        Self(watch::Sender::new(0))
    }

    pub fn add(&self, rows: u64) {
        self.0.send_modify(|total| *total += rows);
    }
}

/// Runs an action between the two writes of its entry, so one that is cut short stays on record as
/// unfinished. If the entry cannot be made, the action does not begin.
pub async fn recorded<T, Work: Future<Output = Result<T, AdminError>>>(
    log: &AuditLog,
    Intent { actor, action, choice, matched }: Intent<'_>,
    work: impl FnOnce(Progress) -> Work,
) -> Result<T, AdminError> {
    log.check_schema().await?;
    log.check_access().await.map_err(unrecordable)?;
    let id = log.begin(actor, action, &choice, matched).await.map_err(unrecordable)?;
    let (sender, mut rows) = watch::channel(0);
    // It ends when the work drops its `Progress`, so no note can come after the last write.
    let noting = async {
        while rows.changed().await.is_ok() {
            let so_far = *rows.borrow_and_update();
            if let Err(error) = log.update(id, so_far, Outcome::Unfinished, None).await {
                tracing::debug!(%error, "cannot record an action's progress");
            }
            tokio::time::sleep(PROGRESS_REST).await;
        }
    };
    let (result, ()) = tokio::join!(work(Progress(sender)), noting);
    let rows = *rows.borrow();
    let cause = result.as_ref().err().map(|error| match error {
        // A database quotes the value that it rejects, which may be a body.
        AdminError::Store(error) => scrub(&without_values(&error.to_string())),
        other => scrub(&other.to_string()),
    });
    let outcome = if result.is_ok() { Outcome::Done } else { Outcome::Failed };
    if let Err(error) = log.update(id, rows, outcome, cause.as_deref()).await {
        tracing::warn!(%error, rows, "cannot record how the {action} ended; the audit shows it as unfinished");
    }
    result
}

fn unrecordable(error: StoreError) -> StoreError {
    let error = error.about("nothing was changed, since the action cannot be recorded");
    match error.kind {
        ErrorKind::Setup => error.with_remedy(AUDIT_REMEDY),
        _ => error,
    }
}

pub(super) const AUDIT_REMEDY: &str = "grant SELECT, INSERT, UPDATE and DELETE on <table>_relay_log, or run `outbox-relay migrate` if that is gone";

/// Newest first.
pub async fn audit(
    target: &Target,
    database: &Database,
    request: AuditRequest,
) -> Result<AuditPage, AdminError> {
    let limit = request.limit;
    if !(1..=MAX_PAGE_ENTRIES).contains(&limit) {
        return Err(AdminError::Usage(format!(
            "the limit is {limit}; set it between 1 and {MAX_PAGE_ENTRIES}"
        )));
    }
    let mut rows =
        target.audit_log(database).read(AuditRequest { limit: limit + 1, ..request }).await?;
    let has_more = rows.len() as u64 > limit;
    rows.truncate(limit as usize);
    let entry = |row: AuditRow| AuditEntry {
        id: row.id,
        at: instant(row.began_at),
        began_at: row.began_at,
        outbox: target.outbox().map(|it| it.name.clone()),
        queue: row.queue,
        actor: row.actor,
        via: row.via,
        action: row.action,
        choice: serde_json::from_str(&row.choice).unwrap_or(row.choice.into()),
        matched: row.matched,
        rows: row.row_count,
        outcome: row.outcome,
        error: row.error,
    };
    Ok(AuditPage { entries: rows.into_iter().map(entry).collect(), has_more })
}
