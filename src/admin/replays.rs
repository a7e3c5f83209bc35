//! Replays that the leader runs in the background: to one queue, or at a rate.

use schemars::JsonSchema;
use serde::Serialize;

use super::audit::{Intent, Progress, recorded};
use super::rows::instant;
use super::{AdminError, Selection};
use crate::broker::{BrokerErrorKind, Client, NOT_FOUND};
use crate::config::OutboxSettings;
use crate::domain::audit::{Action, Actor, Choice};
use crate::domain::filter::{Filter, State, StateFilter};
use crate::domain::message::attributes::check_name;
use crate::domain::receipts::throttle::MAX_RATE;
use crate::store::{
    Amendment, AuditLog, Database, Leases, Receipts, ReplayPlan, ReplaySummary, Replays,
};

const ROWS_PER_INSERT: usize = 5000;

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReplayState {
    Running,
    Done,
    Stopped,
}

#[derive(Serialize, JsonSchema)]
pub struct Replay {
    pub id: i64,
    pub state: ReplayState,
    pub began_at: Option<String>,
    pub actor: String,
    pub to_queue: Option<String>,
    pub rate: Option<u32>,
    pub rows: u64,
    pub sent: u64,
    pub skipped: u64,
    pub skip_cause: Option<String>,
    /// Why it does not get on.
    pub error: Option<String>,
}

impl From<ReplaySummary> for Replay {
    fn from(summary: ReplaySummary) -> Self {
        let state = match summary {
            ReplaySummary { stopped_at: Some(_), .. } => ReplayState::Stopped,
            ReplaySummary { has_rows_left: true, .. } => ReplayState::Running,
            _ => ReplayState::Done,
        };
        Self {
            id: summary.id,
            state,
            began_at: instant(summary.began_at),
            actor: summary.actor,
            to_queue: summary.plan.queue,
            rate: summary.plan.rate,
            rows: summary.row_count,
            // Two leaders may have counted the same portion.
            sent: summary.sent.min(summary.row_count),
            skipped: summary.skipped,
            skip_cause: summary.skip_cause,
            error: summary.error.filter(|_| state == ReplayState::Running),
        }
    }
}

/// `None` for an ordinary replay. One to a queue can take only delivered rows, so its filter gets that state.
pub fn plan_replay(
    queue: Option<String>,
    rate: Option<u64>,
    amendment: &Amendment,
    filter: &mut Filter,
) -> Result<Option<ReplayPlan>, AdminError> {
    let refuse = |cause: String| Err(AdminError::Usage(cause));
    if queue.is_none() && rate.is_none() {
        return Ok(None);
    }
    if amendment.redirects() {
        return refuse("a new exchange or routing key goes with neither a queue nor a rate".into());
    }
    if let Some(rate) = rate.filter(|rate| !(1..=MAX_RATE.into()).contains(rate)) {
        return refuse(format!(
            "the rate is {rate}; set it between 1 and {MAX_RATE} rows a second"
        ));
    }
    if let Some(queue) = &queue {
        check_name("the queue", queue).map_err(AdminError::Usage)?;
        if queue.is_empty() {
            return refuse("the queue's name is empty".into());
        }
        if let Some(state) = filter.only_state().filter(|it| *it != State::Delivered) {
            return refuse(format!(
                "only delivered rows can be sent to one queue, and not {state} ones"
            ));
        }
        if *filter != Filter::default() {
            filter.state = Some(StateFilter::Only(State::Delivered));
        }
    }
    Ok(Some(ReplayPlan { queue, rate: rate.map(|it| it as u32) }))
}

/// Refuses a replay that could never go as it was meant.
pub async fn check_replay(
    outbox: &OutboxSettings,
    plan: &ReplayPlan,
    selection: &Selection,
) -> Result<(), AdminError> {
    let Some(queue) = &plan.queue else { return Ok(()) };
    if let Some(found) = selection.matches().iter().find(|it| it.state != State::Delivered) {
        return Err(AdminError::Usage(format!(
            "row {} is {}, and only delivered rows can be sent to one queue",
            found.row.id, found.state
        )));
    }
    // The relay may reach a broker that this process does not, and reports any other trouble by itself.
    let Ok(mut client) = Client::connect(&outbox.broker).await else { return Ok(()) };
    let found = client.look_at(queue).await;
    client.close().await;
    match found {
        Err(error) if error.kind == BrokerErrorKind::Refused(NOT_FOUND) => {
            Err(AdminError::Usage(format!("queue {queue:?} does not exist; declare it first")))
        }
        _ => Ok(()),
    }
}

/// Hands the rows to the leader, and gives the replay's id.
pub(super) async fn start(
    database: &Database,
    plan: &ReplayPlan,
    selection: &Selection,
    actor: &Actor,
    progress: &Progress,
    advance: impl Fn(u64),
) -> Result<i64, AdminError> {
    let table = Replays::new(database);
    let leases = Leases::new(database);
    Receipts::new(database).check_access().await?;
    let mut rows = selection.matches().to_vec();
    table.put_in_order(&mut rows).await?;
    // First for retention, which must keep the rows from now on.
    leases.announce_owed().await?;
    let id = table.begin(plan, &actor.name).await?;
    let adding = async {
        for (n, batch) in rows.chunks(ROWS_PER_INSERT).enumerate() {
            table.add_rows(id, n * ROWS_PER_INSERT, batch).await?;
            leases.announce_owed().await?;
            progress.add(batch.len() as u64);
            advance(batch.len() as u64);
        }
        Ok(id)
    };
    let partly = |error: crate::store::StoreError| {
        error.about(format!("replay {id} has only some of the rows"))
    };
    Ok(adding.await.map_err(partly)?)
}

/// Newest first.
pub async fn replays(database: &Database) -> Result<Vec<Replay>, AdminError> {
    if !Receipts::new(database).are_in_use().await? {
        return Ok(Vec::new());
    }
    Ok(Replays::new(database).list().await?.into_iter().map(Replay::from).collect())
}

/// A replay that has ended stays as it is.
pub async fn stop_replay(
    database: &Database,
    id: i64,
    actor: &Actor,
) -> Result<Replay, AdminError> {
    let find = async || {
        let found = replays(database).await?.into_iter().find(|it| it.id == id);
        found.ok_or_else(|| AdminError::NoSuchRow(format!("there is no replay {id}")))
    };
    let replay = find().await?;
    if replay.state == ReplayState::Done {
        return Ok(replay);
    }
    let choice = Choice::default().with("replay", Some(id));
    let work = async |progress: Progress| {
        progress.add(Replays::new(database).stop(id).await?);
        Ok(())
    };
    recorded(
        &AuditLog::of_outbox(database),
        Intent { actor, action: Action::Stop, choice, matched: None },
        work,
    )
    .await?;
    find().await
}
