//! The words of the audit, which records what operators do. They are stored, so none may change.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Replay,
    Redirect,
    Discard,
    Retry,
    Skip,
    Pause,
    Resume,
    Purge,
    Redrive,
    /// Of a replay that runs in the background.
    Stop,
}

/// Who acts.
#[derive(Clone)]
pub struct Actor {
    pub name: String,
    pub via: Via,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Via {
    Command,
    Api,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    /// It is still running, or its process ended before it did.
    Unfinished,
    Done,
    Failed,
}

/// What an operator chose: ids, filters and options by name. It never holds a message's body.
#[derive(Clone, Default, Serialize)]
pub struct Choice(serde_json::Map<String, serde_json::Value>);

impl Choice {
    /// An error that serves as a filter can be long, and an entry has a bounded size.
    const MAX_TEXT_CHARS: usize = 300;

    /// Leaves out a value that was not given.
    pub fn with(mut self, name: &str, value: Option<impl ToString>) -> Self {
        if let Some(text) = value.map(|it| it.to_string()) {
            let shown = match text.char_indices().nth(Self::MAX_TEXT_CHARS) {
                Some((end, _)) => format!("{} [...]", &text[..end]),
                None => text,
            };
            self.0.insert(name.to_owned(), shown.into());
        }
        self
    }

    /// As texts, for readers whose numbers end at 53 bits.
    pub fn with_ids(mut self, ids: &[i64]) -> Self {
        if !ids.is_empty() {
            self.0.insert("ids".to_owned(), ids.iter().map(i64::to_string).collect());
        }
        self
    }
}
