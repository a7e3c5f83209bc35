//! What became of the rows of a change, in figures and in the words that the commands and the dashboard show.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::change::Change;
use crate::domain::audit::Action;
use crate::domain::isolator::MAX_SET_ASIDE;
use crate::store::Amended;

const MAX_NAMED_ROWS: usize = 20;

#[derive(Default, Serialize, JsonSchema)]
pub struct ChangeReport {
    pub matched: u64,
    pub changed: u64,
    pub dry_run: bool,
    /// Of a replay that runs in the background. Its rows count as changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_id: Option<i64>,
    /// Those of the changed rows that stay delivered.
    #[serde(skip_serializing_if = "is_zero")]
    pub receipts_given_up: u64,
    /// Rows that wait behind an earlier row of their key, though they were replayed or retried.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) held: u64,
    #[serde(skip)]
    pub(super) first_blocker: Option<i64>,
    /// Rows that keep a time in the future.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) scheduled: u64,
    /// Rows that were left as they are, since their deadline has passed.
    #[serde(skip_serializing_if = "is_zero")]
    expired: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub rejected_rows: u64,
    /// The first few of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rejected: Vec<RejectedRow>,
    #[serde(skip)]
    placeholders: u64,
    #[serde(skip)]
    of_unknown_age: u64,
    /// All that the count of changed rows does not say.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

#[derive(Serialize, JsonSchema)]
struct RejectedRow {
    id: i64,
    id_text: String,
    cause: String,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl ChangeReport {
    pub(super) fn new(change: &Change, dry_run: bool) -> Self {
        Self { matched: change.selection.rows(), dry_run, ..Self::default() }
    }

    pub(super) fn add(&mut self, batch: Amended) {
        self.changed += batch.changed;
        self.placeholders += batch.placeholders;
        self.expired += batch.expired;
        self.of_unknown_age += batch.of_unknown_age;
        self.rejected_rows += batch.rejected.len() as u64;
        for (id, cause) in batch.rejected {
            self.rejected.push(RejectedRow {
                id,
                id_text: id.to_string(),
                cause: cause.to_string(),
            });
        }
        self.rejected.sort_by_key(|row| row.id);
        self.rejected.truncate(MAX_NAMED_ROWS);
    }

    /// Each takes two statements to find, and by now it is likely all of them.
    pub(super) fn has_too_many_rejections(&self) -> bool {
        self.rejected_rows >= MAX_SET_ASIDE as u64
    }

    /// Names the rows that the database would not change, by cause.
    pub fn rejection(&self) -> Option<String> {
        if self.rejected.is_empty() {
            return None;
        }
        let causes = self.rejected.iter().map(|row| &row.cause).unique();
        let name_rows = |cause: &String| {
            let ids =
                self.rejected.iter().filter(|row| row.cause == *cause).map(|row| row.id).join(", ");
            format!("row {ids} ({cause})")
        };
        let more = match self.rejected_rows - self.rejected.len() as u64 {
            0 => String::new(),
            more => format!("; and {more} more"),
        };
        Some(format!(
            "{} could not be changed: {}{more}",
            counted(self.rejected_rows, "row", "rows"),
            causes.map(name_rows).join("; ")
        ))
    }

    pub(super) fn with_note(self, change: &Change) -> Self {
        let action = change.action();
        let Self { held, scheduled, placeholders, expired, of_unknown_age, .. } = self;
        let only_gives_up_receipts = change.selection.owing_queue.is_some()
            || (self.changed > 0 && self.changed == self.receipts_given_up);
        let sentences = [
            self.replay_id.map(|id| format!("The running relay sends them in the background, as replay {id}")),
            (action == Action::Discard && self.matched > 0 && (only_gives_up_receipts || self.receipts_given_up > 0))
                .then(|| "Delivered rows stay delivered; no receipt is awaited for them any more, and a lost one is not sent again".to_owned()),
            self.first_blocker.map(|blocker| {
                let rows = counted(held, "row stays", "rows stay");
                format!("{rows} held until an earlier row of the same key is through, such as row {blocker}")
            }),
            (scheduled > 0).then(|| counted(scheduled, "row keeps its schedule", "rows keep their schedule")),
            self.rejection(),
            (self.rejected_rows > 0 && self.changed > 0).then(|| {
                "The other rows of their keys were changed all the same, so a row that was held may go now".to_owned()
            }),
            (placeholders > 0).then(|| {
                let rows = counted(placeholders, "placeholder", "placeholders");
                format!("Left {rows} of dead letters, which only a redrive brings back")
            }),
            (expired > 0).then(|| {
                let rows = counted(expired, "expired row", "expired rows");
                format!("Left {rows}; to revive one, first give it a later expires_at")
            }),
            (of_unknown_age > 0).then(|| {
                let rows = counted(of_unknown_age, "row", "rows");
                format!("Left {rows} of unknown age, which may have expired; to send one all the same, first clear its last_error")
            }),
            self.changed_meanwhile(action),
            change.target.retention_warning().filter(|_| matches!(action, Action::Discard | Action::Skip) && self.matched > 0 && !only_gives_up_receipts),
        ];
        let note = sentences.into_iter().flatten().map(|sentence| format!("{sentence}.")).join(" ");
        Self { note, ..self }
    }

    fn changed_meanwhile(&self, action: Action) -> Option<String> {
        let left_as_they_were =
            self.rejected_rows + self.placeholders + self.expired + self.of_unknown_age;
        let left = self.matched.saturating_sub(self.changed + left_as_they_were);
        let fates = match action {
            Action::Retry | Action::Skip => "processed, retried, skipped or deleted",
            Action::Redirect => "sent, replayed, discarded or deleted, or may be in flight",

            _ => "delivered, replayed, discarded or deleted",
        };
        (left > 0 && !self.dry_run).then(|| format!("Left {left} that had been {fates}"))
    }
}
