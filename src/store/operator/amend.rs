//! Runs an operator's change for a batch of rows of an outbox or an inbox. A row that rejects it, or that
//! stays locked, is named and keeps no other row from changing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use itertools::Itertools;

use crate::domain::failure::FailureKind;
use crate::domain::isolator::{Attempt, NO_EFFECT};
use crate::store::batch::BatchStatement;
use crate::store::schema::CheckedSession;
use crate::store::session::one;
use crate::store::sql::Sql;
use crate::store::states::{Match, is_expired};
use crate::store::{ErrorKind, Result, locks};

/// Each lasts a second.
const MAX_LOCK_WAITS: u32 = 10;

/// In an inbox these are called retry and skip.
#[derive(Clone)]
pub enum Amendment {
    /// With a new destination, as far as one is given.
    Replay {
        exchange: Option<String>,
        routing_key: Option<String>,
    },
    Discard,
}

impl Amendment {
    pub fn redirects(&self) -> bool {
        matches!(
            self,
            Self::Replay { exchange: Some(_), .. } | Self::Replay { routing_key: Some(_), .. }
        )
    }

    /// Whether the row no longer matches once it has been changed: it has a new state, or a new identity.
    fn is_visible_in(&self, found: &Match) -> bool {
        matches!(self, Self::Discard)
            || !found.state.is_waiting()
            || (self.redirects() && found.row.inserted_at > 0)
    }
}

/// What became of a batch.
#[derive(Default)]
pub struct Amended {
    pub changed: u64,
    /// Ids with their causes.
    pub rejected: Vec<(i64, Arc<str>)>,
    /// An inbox's rows that have no message to retry.
    pub placeholders: u64,
    /// Rows whose deadline has passed, which nothing revives.
    pub expired: u64,
    /// Rows whose deadline may have passed, which nothing revives either.
    pub of_unknown_age: u64,
}

/// The lock waits that one whole action has spent in vain. Most locks are gone soon, and waiting for them
/// keeps the rows' order; but a hundred lasting ones must not take a hundred times as long as one.
#[derive(Default)]
pub struct LockWaits(AtomicU32);

/// SQL for some rows, which are sorted by id.
type OfRows<'a> = &'a (dyn Fn(&[Match]) -> Sql + Sync);

pub(in crate::store) struct AmendingUpdate<'a> {
    pub session: &'a CheckedSession,
    pub amendment: &'a Amendment,
    pub assignments: OfRows<'a>,
    /// Matches those of the rows that are still as they were found.
    pub condition: OfRows<'a>,
    pub lock_waits: &'a LockWaits,
}

impl AmendingUpdate<'_> {
    /// Changes the rows in the order given, as far as it has to take them apart.
    pub async fn apply(&self, rows: &[Match]) -> Result<Amended> {
        let (counts, suspects) = self.isolate(Attempt::new(rows.to_vec()), usize::MAX).await?;
        let mut amended = Amended { changed: counts.iter().sum(), ..Amended::default() };
        for group in suspects {
            amended
                .rejected
                .extend(group.rows.iter().map(|it| (it.row.id, group.reason.cause.clone())));
        }
        if (amended.changed as usize) + amended.rejected.len() < rows.len() {
            if matches!(self.amendment, Amendment::Replay { .. }) {
                let [is_expired, is_of_unknown_age] = self.beyond_revival();
                amended.expired = self.count(rows, is_expired).await?;
                amended.of_unknown_age = self.count(rows, is_of_unknown_age).await?;
            }
            let ignored = self.ignored(rows, &amended).await?;
            amended.rejected.extend(ignored.into_iter().map(|id| (id, NO_EFFECT.into())));
        }
        Ok(amended)
    }

    fn may_change(&self, rows: &[Match]) -> Sql {
        let as_found = (self.condition)(rows);
        match self.amendment {
            Amendment::Discard => as_found,
            Amendment::Replay { .. } => {
                let is_too_late = Sql::join(self.beyond_revival(), " OR ");
                sql!("{as_found} AND NOT ({is_too_late})", as_found, is_too_late)
            }
        }
    }

    /// Conditions for a row that has expired, and for one that only may have. No row meets both, and neither is NULL.
    fn beyond_revival(&self) -> [Sql; 2] {
        let is_expired = is_expired(&self.session.unchecked.table);
        let is_of_unknown_age = sql!(
            "(COALESCE(last_error, '') LIKE '{prefix}%' AND NOT {is_expired})",
            prefix = FailureKind::UnknownAge.prefix(),
            is_expired
        );
        [is_expired, is_of_unknown_age]
    }

    async fn count(&self, rows: &[Match], condition: Sql) -> Result<u64> {
        let t = &self.session.unchecked.table;
        let count = sql!(
            "SELECT COUNT(*) FROM {t} {by_id} WHERE {as_found} AND {condition}",
            t,
            by_id = t.by_id,
            as_found = (self.condition)(&by_id(rows.iter())),
            condition
        );
        one(self.session.query(count).await?)
    }

    /// The rows that took the update without an error, and are as they were.
    async fn ignored(&self, rows: &[Match], amended: &Amended) -> Result<Vec<i64>> {
        let t = &self.session.unchecked.table;
        let rejected = BTreeSet::from_iter(amended.rejected.iter().map(|(id, _)| *id));
        let should_differ =
            |it: &&Match| self.amendment.is_visible_in(it) && !rejected.contains(&it.row.id);
        let rows = by_id(rows.iter().filter(should_differ));
        let condition = self.may_change(&rows);
        self.session
            .query(sql!(
                "SELECT id FROM {t} {by_id} WHERE {condition}",
                t,
                by_id = t.by_id,
                condition
            ))
            .await
    }
}

impl BatchStatement for AmendingUpdate<'_> {
    type Row = Match;
    type Output = u64;

    async fn run(&self, rows: &[Match]) -> Result<u64> {
        let t = &self.session.unchecked.table;
        let rows = by_id(rows.iter());
        let update = sql!(
            "UPDATE {t} {by_id} SET {assignments} WHERE {condition}",
            t,
            by_id = t.by_id,
            assignments = (self.assignments)(&rows),
            condition = self.may_change(&rows)
        );
        update_patiently(self.session, update, self.lock_waits).await
    }

    async fn locked(&self, rows: &[Match]) -> Result<BTreeSet<i64>> {
        locks::among_ids(self.session, by_id(rows.iter()).iter().map(|it| it.row.id).collect())
            .await
    }
}

fn by_id<'a>(rows: impl Iterator<Item = &'a Match>) -> Vec<Match> {
    rows.copied().sorted_by_key(|it| it.row.id).collect()
}

/// Gives the number of rows. Someone may be at work on one of them.
pub(in crate::store) async fn update_patiently(
    session: &CheckedSession,
    update: Sql,
    lock_waits: &LockWaits,
) -> Result<u64> {
    let t = &session.unchecked.table;
    let update = t.strictly.of(t.counting.of(update));
    let mut waits = lock_waits.0.load(Ordering::Relaxed);
    loop {
        match session.query(update.clone()).await {
            Err(error) if error.kind == ErrorKind::Locked && waits < MAX_LOCK_WAITS => waits += 1,
            Err(error) => {
                lock_waits.0.store(waits, Ordering::Relaxed);
                return Err(error);
            }
            Ok(counts) => return one(counts),
        }
    }
}
