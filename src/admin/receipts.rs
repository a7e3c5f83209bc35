//! Which receivers have a row, and when they got it.

use std::collections::HashMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::rows::instant;
use crate::config::OutboxSettings;
use crate::domain::failure::FailureKind;
use crate::domain::filter::State;
use crate::domain::message::Destination;
use crate::domain::message::routes::receivers_of;
use crate::domain::receipts::EntryState;
use crate::domain::row::RowRef;
use crate::store::{Database, EntrySummary, Lease, Match, Receipts, StoreError, Summary};

#[derive(Serialize, JsonSchema)]
pub struct RowReceipt {
    pub queue: String,
    /// An entry's state, or `unsent` for a row that has none yet.
    pub state: &'static str,
    pub received_at: Option<String>,
    pub repairs: u32,
    pub last_error: Option<String>,
}

/// The entries of some rows.
#[derive(Default)]
pub(super) struct Entries(HashMap<RowRef, Vec<EntrySummary>>);

impl Entries {
    pub async fn read(
        database: &Database,
        lease: &Lease,
        matches: &[Match],
    ) -> Result<Self, StoreError> {
        if lease.owed_changed_at.is_none() || matches.is_empty() {
            return Ok(Self::default());
        }
        let rows = matches.iter().map(|it| it.row).collect_vec();
        Ok(Self(Receipts::new(database).of_rows(&rows).await?.into_iter().into_group_map()))
    }

    /// By queue. A row that is still to be sent gets one for each receiver of its route.
    pub fn receipts_of(&self, row: &Summary, outbox: &OutboxSettings) -> Vec<RowReceipt> {
        let of_entry = |entry: &EntrySummary| RowReceipt {
            queue: entry.queue.clone(),
            state: entry.state.into(),
            received_at: entry
                .closed_at
                .filter(|_| entry.state != EntryState::GivenUp)
                .and_then(instant),
            repairs: entry.repairs,
            last_error: entry.last_error.clone().filter(|cause| {
                entry.state == EntryState::Unrepaired
                    || FailureKind::of(cause.as_bytes()) == Some(FailureKind::Expired)
            }),
        };
        let destination =
            Destination { exchange: row.exchange.clone(), routing_key: row.routing_key.clone() };
        let to_come = receivers_of(&outbox.routes, &destination)
            .iter()
            .filter(|_| row.state != State::Delivered);
        let to_come = to_come.map(|queue| RowReceipt {
            queue: queue.to_string(),
            state: "unsent",
            received_at: None,
            repairs: 0,
            last_error: None,
        });
        let all = self.0.get(&row.row).into_iter().flatten().map(of_entry).chain(to_come);
        all.unique_by(|it| it.queue.clone()).sorted_by(|a, b| a.queue.cmp(&b.queue)).collect()
    }
}

impl RowReceipt {
    /// Follows the queue's name.
    pub fn describe(&self) -> String {
        let at = self.received_at.as_deref().unwrap_or_default();
        let standing = match self.state.parse() {
            Ok(EntryState::Received) => format!("received at {at}"),
            Ok(EntryState::DeadLettered) => format!("received and dead-lettered at {at}"),
            Ok(EntryState::Awaited) => "no receipt yet".to_owned(),
            Ok(EntryState::Lost) => "lost, and waiting for a repair".to_owned(),
            Ok(EntryState::Unrepaired) => {
                format!("unrepaired: {}", self.last_error.as_deref().unwrap_or_default())
            }
            Ok(EntryState::GivenUp) => self.last_error.clone().unwrap_or("given up on".to_owned()),
            Err(_) => "not sent yet".to_owned(),
        };
        match self.repairs {
            repairs @ 1.. if self.last_error.is_none() => {
                format!("{standing}, after {repairs} repair(s)")
            }
            _ => standing,
        }
    }
}
