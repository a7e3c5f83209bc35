//! How a command fails.

use crate::admin::AdminError;
use crate::broker::BrokerError;
use crate::config::{Settings, SettingsError};
use crate::service::ServiceError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Usage(#[from] SettingsError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Other(String),
}

impl From<AdminError> for Failure {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Usage(cause) => SettingsError(cause).into(),
            other => Self::Other(other.to_string()),
        }
    }
}

/// Gathers the errors of a command that goes on to the other outboxes when one fails.
pub struct Errors {
    names_subjects: bool,
    messages: Vec<String>,
}

impl Errors {
    pub fn new(settings: &Settings) -> Self {
        Self {
            names_subjects: settings.outboxes.len() + settings.inboxes.len() > 1,
            messages: Vec::new(),
        }
    }

    pub fn note<T>(
        &mut self,
        subject: &str,
        result: Result<T, impl std::fmt::Display>,
    ) -> Option<T> {
        let prefix = if self.names_subjects { format!("{subject}: ") } else { String::new() };
        result.map_err(|error| self.messages.push(format!("{prefix}{error}"))).ok()
    }

    pub fn finish(self) -> Result<(), Failure> {
        if self.messages.is_empty() {
            Ok(())
        } else {
            Err(Failure::Other(self.messages.join(". ")))
        }
    }
}
