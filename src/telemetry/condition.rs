//! Logs a recurring activity only when its condition changes.

use std::collections::HashSet;
use std::fmt::Display;

/// Retries that alternate between a few causes log each once.
const MAX_CAUSES: usize = 16;

pub struct Condition {
    activity: &'static str,
    causes: HashSet<String>,
}

impl Condition {
    /// `activity` completes both "cannot ..." and "can ... again".
    pub fn new(activity: &'static str) -> Self {
        Self { activity, causes: HashSet::new() }
    }

    pub fn failed(&mut self, cause: &impl Display) {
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
