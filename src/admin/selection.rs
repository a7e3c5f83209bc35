//! Chooses the rows of a change beforehand, so that it takes exactly those that were counted.

use uuid::Uuid;

use super::rows::version;
use super::{AdminError, Target};
use crate::domain::audit::Choice;
use crate::domain::filter::{Filter, Order, State};
use crate::domain::message::attributes::check_name;
use crate::store::{Amendment, Browser, Database, Match, without_values};

const MAX_IDS: usize = 1000;
/// The choice is held in memory.
const MAX_MATCHES: u64 = 10_000_000;

/// Chosen once, since changing one row changes the state of the rest of its key.
pub struct Selection {
    /// By id.
    matches: Vec<Match>,
    /// How they were chosen.
    choice: Choice,
    /// They were chosen for lacking this queue's receipt.
    pub(super) owing_queue: Option<String>,
}

impl Selection {
    pub(super) fn matches(&self) -> &[Match] {
        &self.matches
    }

    pub(super) fn contains(&self, id: i64) -> bool {
        self.matches.binary_search_by_key(&id, |it| it.row.id).is_ok()
    }

    pub(super) fn choice(&self) -> Choice {
        self.choice.clone()
    }
    pub fn rows(&self) -> u64 {
        self.matches.len() as u64
    }

    /// Its last id and a digest of its rows, from which any instance can tell whether it has the same.
    pub fn name(&self) -> String {
        let identities = self.matches.iter().flat_map(|it| [it.row.id, it.row.inserted_at]);
        let bytes = Vec::from_iter(identities.flat_map(i64::to_be_bytes));
        let last = self.matches.last().map_or(i64::MIN, |it| it.row.id);
        format!("{last}.{}", Uuid::new_v5(&Uuid::nil(), &bytes).simple())
    }

    /// Cuts a fresh selection down to the one of that name, if it has only grown at its end.
    pub fn restore(mut self, name: &str) -> Result<Self, AdminError> {
        let last = name.split_once('.').and_then(|it| it.0.parse::<i64>().ok());
        let last = last
            .ok_or_else(|| AdminError::Usage("selection is not one that a dry run gave".into()))?;
        self.matches.retain(|it| it.row.id <= last);
        if self.name() != name {
            return Err(AdminError::Changed(
                "the rows that match are no longer those that were counted".into(),
            ));
        }
        Ok(self)
    }

    /// Its one row must be as it was shown.
    pub async fn require_version(
        &self,
        target: &Target,
        database: &Database,
        shown: &str,
    ) -> Result<(), AdminError> {
        let [Match { row, state, .. }] = self.matches[..] else {
            return Err(AdminError::Usage("if_version goes with exactly one id".into()));
        };
        let summary = target.browser(database).await?.summaries(vec![row.id]).await?.pop();
        if summary.is_some_and(|it| version(state, &it) == shown) {
            return Ok(());
        }
        Err(AdminError::Changed(format!(
            "row {} has changed since it was shown, and is {state} now",
            row.id
        )))
    }
}

/// Refuses what is wrong whatever the table holds.
pub fn check_choice(
    target: &Target,
    ids: &[i64],
    filter: &Filter,
    amendment: &Amendment,
) -> Result<(), AdminError> {
    if let Amendment::Replay { exchange, routing_key } = amendment {
        for (what, name) in [("the new exchange", exchange), ("the new routing key", routing_key)] {
            check_name(what, name.as_deref().unwrap_or_default()).map_err(AdminError::Usage)?;
        }
    }
    target.check_state(filter)?;
    let names_destination = filter.exchange.is_some() || filter.routing_key.is_some();
    let cause = match (ids, filter.only_state(), amendment) {
        _ if filter.is_lookup() => "find the row with list, and name it by its id",
        // All rows for a wrong destination need correcting, whatever each is waiting for.
        ([], None, _) if amendment.redirects() && names_destination => return Ok(()),
        ([], None, _) if amendment.redirects() => {
            "name the rows by their ids, by a state, or by their present exchange or routing key"
        }
        ([], None, _) => "name the rows by their ids, or by a state and filters",
        ([], Some(State::Delivered), Amendment::Discard) if filter.owing_queue().is_some() => {
            return Ok(());
        }
        ([], Some(State::Delivered | State::Discarded), Amendment::Discard) => {
            "delivered and discarded rows need no discarding; purge deletes them, and --awaiting gives up on receipts"
        }
        ([], Some(State::Processed | State::Skipped), Amendment::Discard) => {
            "processed and skipped rows need no skipping"
        }
        ([_, ..], ..) if *filter != Filter::default() => "give ids or filters, not both",
        _ => return Ok(()),
    };
    Err(AdminError::Usage(cause.into()))
}

/// For a choice that has passed `check_choice`.
pub async fn select(
    target: &Target,
    database: &Database,
    ids: &[i64],
    filter: &Filter,
) -> Result<Selection, AdminError> {
    let browser = target.browser(database).await?;
    if filter.goes_by_delivery_time() {
        browser.require_delivery_times().await?;
    }
    let matches = match ids {
        [] => browser.find(filter, Order::OldestFirst, None, MAX_MATCHES + 1).await?,
        ids => by_ids(target, &browser, ids).await?,
    };
    if matches.len() as u64 > MAX_MATCHES {
        return Err(AdminError::Usage(format!(
            "more than {MAX_MATCHES} rows match; narrow the filters, as by age"
        )));
    }
    let owing_queue = filter.owing_queue().map(Into::into);
    Ok(Selection { matches, choice: describe(ids, filter), owing_queue })
}

fn describe(ids: &[i64], filter: &Filter) -> Choice {
    Choice::default()
        .with_ids(ids)
        .with("state", filter.only_state())
        .with("exchange", filter.exchange.as_ref())
        .with("routing_key", filter.routing_key.as_ref())
        .with("ordering_key", filter.ordering_key.as_ref())
        .with("older_than", filter.older_than.map(humantime::format_duration))
        .with("newer_than", filter.newer_than.map(humantime::format_duration))
        .with("delivered_after", filter.delivered_after)
        .with("delivered_before", filter.delivered_before)
        .with("awaiting", filter.awaiting.as_ref())
        .with("unrepaired", filter.unrepaired.as_ref())
        .with("error", filter.error.as_ref())
        // A server's error may quote a value from a body.
        .with("exact_error", filter.exact_error.as_deref().map(without_values))
}

/// All of these rows must exist.
pub(super) async fn by_ids(
    target: &Target,
    browser: &Browser,
    ids: &[i64],
) -> Result<Vec<Match>, AdminError> {
    if ids.len() > MAX_IDS {
        return Err(AdminError::Usage(format!(
            "at most {MAX_IDS} ids at a time; use filters for more"
        )));
    }
    let matches = browser.find_ids(ids).await?;
    match ids.iter().find(|id| matches.binary_search_by_key(id, |found| &found.row.id).is_err()) {
        Some(missing) => Err(target.no_such_row(*missing)),
        None => Ok(matches),
    }
}
