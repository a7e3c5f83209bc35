//! What this instance remembers of actions: the rows that a dry run has counted, and how far a running action has come.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::Answer;
use super::served::Named;
use crate::admin::Selection;
use crate::config::User;
use crate::domain::audit::{Action, Actor, Via};
use crate::domain::filter::Filter;
use crate::http::error::ApiError;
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

pub struct Counted {
    pub name: String,
    pub choice: (Vec<i64>, Filter),
    pub selection: Arc<Selection>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunningActions {
    actions: Vec<Progress>,
}

#[derive(Serialize, JsonSchema)]
struct Progress {
    action: String,
    /// The dry run whose rows it changes.
    selection: Option<String>,
    matched: u64,
    done: u64,
}

pub struct Running {
    pub action: Action,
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
    pub fn keep(&self, newest: Counted) {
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

    pub fn kept(&self, name: &str, choice: &(Vec<i64>, Filter)) -> Option<Arc<Selection>> {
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
}

pub async fn running(Named(served): Named) -> Json<RunningActions> {
    let progress = |it: Arc<Running>| Progress {
        action: it.action.to_string(),
        selection: it.selection.clone(),
        matched: it.matched,
        done: it.done(),
    };
    let all = locked(&served.actions.running);
    Json(RunningActions { actions: all.iter().filter_map(Weak::upgrade).map(progress).collect() })
}

pub fn actor(user: User) -> Actor {
    Actor { name: user.name, via: Via::Api }
}

/// A client that hangs up must not stop a change halfway.
pub async fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = Answer<T>> + Send + 'static,
) -> Answer<T> {
    let ended = tokio::spawn(work).await;
    ended.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}
