//! Changes to rows: what a dry run has counted, and how far a running action has come.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::fields::Fields;
use super::{Answer, Served};
use crate::admin::{self, Change, Selection};
use crate::domain::audit::{Action, Actor};
use crate::domain::filter::Filter;
use crate::http::error::ApiError;
use crate::store::Amendment;
use crate::sync::locked;

/// A selection that is not kept has to be found again, unchanged.
const MAX_KEPT: usize = 16;
const MAX_KEPT_ROWS: u64 = 1_000_000;
const KEPT_FOR: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Actions {
    counted: Arc<Mutex<VecDeque<Counted>>>,
    running: Mutex<Vec<Weak<Running>>>,
}

struct Counted {
    name: String,
    choice: (Vec<i64>, Filter),
    selection: Arc<Selection>,
}

pub struct Running {
    action: Action,
    selection: Option<String>,
    matched: u64,
    done: AtomicU64,
}

impl Running {
    pub fn new(action: Action, selection: Option<String>, matched: u64) -> Self {
        // Clients know a redirect by its route.
        let action = if action == Action::Redirect { Action::Replay } else { action };
        Self { action, selection, matched, done: AtomicU64::new(0) }
    }

    pub fn advance(&self, rows: u64) {
        self.done.fetch_add(rows, Ordering::Relaxed);
    }

    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }
}

impl Actions {
    fn keep(&self, newest: Counted) {
        let mut all = locked(&self.counted);
        let kept = Arc::downgrade(&newest.selection);
        all.push_back(newest);
        while all.len() > MAX_KEPT
            || all.iter().map(|it| it.selection.rows()).sum::<u64>() > MAX_KEPT_ROWS
        {
            all.pop_front();
        }
        let all = self.counted.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            locked(&all).retain(|it| Arc::as_ptr(&it.selection) != kept.as_ptr());
        });
    }

    fn kept(&self, name: &str, choice: &(Vec<i64>, Filter)) -> Option<Arc<Selection>> {
        let all = locked(&self.counted);
        Some(all.iter().rfind(|it| it.name == name && it.choice == *choice)?.selection.clone())
    }

    /// It is listed for as long as the result lives.
    pub fn begin(&self, running: Running) -> Arc<Running> {
        let running = Arc::new(running);
        let mut all = locked(&self.running);
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&running));
        running
    }

    pub fn running(&self) -> Value {
        let describe = |it: Arc<Running>| json!({ "action": it.action.to_string(), "selection": it.selection, "matched": it.matched, "done": it.done() });
        locked(&self.running).iter().filter_map(Weak::upgrade).map(describe).collect()
    }
}

/// A client that hangs up must not stop a change halfway.
pub async fn to_its_end(work: impl Future<Output = Answer> + Send + 'static) -> Answer {
    let ended = tokio::spawn(work).await;
    ended.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

pub async fn amend(
    served: Arc<Served>,
    actor: Actor,
    fields: Fields,
    amendment: Amendment,
) -> Answer {
    to_its_end(async move { amend_now(&served, &actor, fields, &amendment).await }).await
}

async fn amend_now(
    served: &Served,
    actor: &Actor,
    mut fields: Fields,
    amendment: &Amendment,
) -> Answer {
    let ids = fields.integers("ids")?;
    let dry_run: bool = fields.take("dry_run")?;
    let name: Option<String> = fields.take("selection")?;
    let version: Option<String> = fields.take("if_version")?;
    // Any other action refuses these two as unknown fields.
    let is_replay =
        served.target.outbox().is_some() && matches!(amendment, Amendment::Replay { .. });
    let to_queue = if is_replay { fields.take("to_queue")? } else { None };
    let rate = if is_replay { fields.count("rate")? } else { None };
    let mut filter = fields.into_filter()?;
    let plan = admin::plan_replay(to_queue, rate, amendment, &mut filter)?;
    let choice = (ids, filter);
    let _turn = served.turn().await?;
    let Served { target, database, actions, .. } = served;
    admin::check_choice(target, &choice.0, &choice.1, amendment)?;
    let selection = match name.as_ref().and_then(|name| actions.kept(name, &choice)) {
        Some(kept) => kept,
        None => {
            let fresh = admin::select(target, database, &choice.0, &choice.1).await?;
            Arc::new(match &name {
                Some(name) => fresh.restore(name)?,
                None => fresh,
            })
        }
    };
    if let Some(version) = version {
        selection.require_version(target, database, &version).await?;
    }
    let matched = selection.rows();
    if let Some((outbox, plan)) = target.outbox().zip(plan.as_ref()) {
        admin::check_replay(outbox, plan, &selection).await?;
    }
    let change = Change { target, database, selection: &selection, amendment, plan: plan.as_ref() };
    if dry_run {
        let name = selection.name();
        let mut report = json!(change.dry_run());
        report["selection"] = json!(name);
        actions.keep(Counted { name, choice, selection });
        return Ok(Json(report));
    }
    let (outbox, queue) = if target.outbox().is_some() {
        (Some(target.name()), None)
    } else {
        (None, Some(target.name()))
    };
    let running = actions.begin(Running::new(change.action(), name, matched));
    tracing::info!(
        outbox,
        queue,
        user = actor.name,
        rows = matched,
        "{} through the API",
        running.action
    );
    Ok(Json(json!(change.apply(actor, |rows| running.advance(rows)).await?)))
}
