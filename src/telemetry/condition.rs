//! Logs a recurring activity when its condition changes, and now and then while it keeps failing.

use crate::domain::stall::TimedError;
use crate::sync::locked;
use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Retries that alternate between a few causes log each once.
const MAX_CAUSES: usize = 16;
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

pub struct Condition {
    activity: &'static str,
    causes: HashSet<String>,
    first_logged_at: Instant,
    last_error: LastError,
}

/// The latest error of an activity, for the report of a stall.
#[derive(Clone, Default)]
pub struct LastError(Arc<Mutex<Option<TimedError>>>);

impl LastError {
    pub fn set(&self, cause: &impl Display) {
        *locked(&self.0) = Some(TimedError { at: Instant::now(), cause: cause.to_string() });
    }

    pub fn get(&self) -> Option<TimedError> {
        locked(&self.0).clone()
    }
}

impl Condition {
    /// `activity` completes both "cannot ..." and "can ... again".
    pub fn new(activity: &'static str) -> Self {
        Self {
            activity,
            causes: HashSet::new(),
            first_logged_at: Instant::now(),
            last_error: LastError::default(),
        }
    }

    pub fn reporting_to(self, last_error: &LastError) -> Self {
        Self { last_error: last_error.clone(), ..self }
    }

    pub fn failed(&mut self, cause: &impl Display) {
        self.last_error.set(cause);
        if !self.is_failing() || self.first_logged_at.elapsed() > REMINDER_INTERVAL {
            self.causes.clear();
            self.first_logged_at = Instant::now();
        }
        if self.causes.len() < MAX_CAUSES && self.causes.insert(cause.to_string()) {
            tracing::warn!(cause = cause.to_string(), "cannot {}; retrying", self.activity);
        }
    }

    pub fn succeeded(&mut self) {
        if self.is_failing() {
            self.causes.clear();
            tracing::info!("can {} again", self.activity);
        }
    }

    /// Notes a result, and passes on its value.
    pub fn observe<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        match &result {
            Ok(_) => self.succeeded(),
            Err(cause) => self.failed(cause),
        }
        result.ok()
    }

    pub fn is_failing(&self) -> bool {
        !self.causes.is_empty()
    }
}
