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
use crate::admin::{self, Selection};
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

struct Running {
    action: &'static str,
    selection: Option<String>,
    matched: u64,
    done: AtomicU64,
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
    fn begin(&self, running: Running) -> Arc<Running> {
        let running = Arc::new(running);
        let mut all = locked(&self.running);
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&running));
        running
    }

    pub fn running(&self) -> Value {
        let describe = |it: Arc<Running>| {
            let done = it.done.load(Ordering::Relaxed);
            json!({ "action": it.action, "selection": it.selection, "matched": it.matched, "done": done })
        };
        locked(&self.running).iter().filter_map(Weak::upgrade).map(describe).collect()
    }
}

/// A client that hangs up must not stop a change halfway.
pub async fn amend(
    served: Arc<Served>,
    fields: Fields,
    action: &'static str,
    amendment: Amendment,
) -> Answer {
    tokio::spawn(async move { amend_now(&served, fields, action, &amendment).await })
        .await
        .map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

async fn amend_now(
    served: &Served,
    mut fields: Fields,
    action: &'static str,
    amendment: &Amendment,
) -> Answer {
    let (ids, dry_run): (_, bool) = (fields.integers("ids")?, fields.take("dry_run")?);
    let [name, version]: [Option<String>; 2] =
        [fields.take("selection")?, fields.take("if_version")?];
    let choice = (ids, fields.into_filter()?);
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
    if dry_run {
        let name = selection.name();
        actions.keep(Counted { name: name.clone(), choice, selection });
        return Ok(Json(
            json!({ "matched": matched, "changed": 0, "dry_run": true, "selection": name }),
        ));
    }
    let (outbox, queue) = if target.outbox().is_some() {
        (Some(target.name()), None)
    } else {
        (None, Some(target.name()))
    };
    tracing::info!(outbox, queue, rows = matched, "{action} through the API");
    let running = actions.begin(Running { action, selection: name, matched, done: 0.into() });
    let progress = |rows| _ = running.done.fetch_add(rows, Ordering::Relaxed);
    let changed = admin::apply(target, database, &selection, amendment, progress).await?;
    Ok(Json(json!({ "matched": matched, "changed": changed, "dry_run": false })))
}
