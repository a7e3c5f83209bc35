//! A model of a source's table, which answers a real taker's requests.

use std::collections::BTreeSet;

use super::table::{Row, Table};
use crate::domain::isolator::{Attempt, Fault, Symptom};
use crate::domain::source::{Answer, Request, SourceKey, SourceRow};

/// Why a row cannot be taken, until it is mended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceFlaw {
    Locked,
    Rejected,
}

#[derive(Debug)]
pub struct Pending {
    /// `None` once it is taken.
    pub row: Option<Row>,
    pub flaw: Option<SourceFlaw>,
}

#[derive(Default)]
pub struct Source {
    /// A row's key is its place here.
    pub rows: Vec<Pending>,
    /// False for a database that cannot say which rows are locked.
    pub names_locks: bool,
    /// How often a statement has waited for a lock until it timed out.
    pub lock_waits: usize,
}

fn key_of(place: usize) -> SourceKey {
    SourceKey::Number(format!("{place:04}").into())
}

fn place_of(key: &SourceKey) -> usize {
    key.to_string().parse().unwrap()
}

impl Source {
    fn pending(&self) -> impl Iterator<Item = (usize, &Row, Option<SourceFlaw>)> {
        self.rows
            .iter()
            .enumerate()
            .filter_map(|(place, it)| Some((place, it.row.as_ref()?, it.flaw)))
    }

    pub fn is_empty(&self) -> bool {
        self.pending().next().is_none()
    }

    /// Rows that are not taken, though neither they nor an earlier row of their key has a flaw.
    pub fn has_free_rows(&self) -> bool {
        let mut held_keys = BTreeSet::new();
        self.pending().any(|(_, row, flaw)| {
            held_keys.extend(Some(&row.key).filter(|key| flaw.is_some() && !key.is_empty()));
            flaw.is_none() && !held_keys.contains(&row.key)
        })
    }

    pub fn answer(&mut self, request: Request, outbox: &mut Table) -> Answer {
        match request {
            Request::CheckSettings => Answer::SettingsFit,
            Request::CheckOrder { .. } => Answer::Order(None),
            Request::FindBadOrderingKeys { .. } => unreachable!("no list is rejected"),
            Request::List { set_aside, held, rows } => {
                let is_held = held.matcher();
                let listed = self.pending().filter(|(_, row, _)| !is_held(&row.key));
                let keys =
                    listed.map(|(place, ..)| key_of(place)).filter(|key| !set_aside.contains(key));
                Answer::Listed(keys.take(rows).collect())
            }
            Request::ReadOrderingKeys(rows) => {
                let with_key = |row: SourceRow| {
                    let ordering_key = self.rows[place_of(&row.key)].row.as_ref()?.key.clone();
                    Some((row.key, ordering_key))
                };
                Answer::OrderingKeys(rows.into_iter().filter_map(with_key).collect())
            }
            Request::Take(attempt) => {
                let result = self.take(&attempt, outbox);
                Answer::Took(attempt, result)
            }
        }
    }

    fn take(
        &mut self,
        attempt: &Attempt<SourceRow>,
        outbox: &mut Table,
    ) -> Result<u64, Fault<SourceKey>> {
        let with_flaw = |flaw| {
            let keys = attempt.rows.iter().map(|row| row.key.clone());
            BTreeSet::from_iter(keys.filter(|key| self.rows[place_of(key)].flaw == Some(flaw)))
        };
        let failed = |symptom| Err(Fault::Failed { symptom, cause: "no".into() });
        let locked = with_flaw(SourceFlaw::Locked);
        if !locked.is_empty() && attempt.checks_locks && self.names_locks {
            return Err(Fault::RowsLocked(locked));
        }
        if !locked.is_empty() {
            self.lock_waits += 1;
            return failed(Symptom::Locked);
        }
        if !with_flaw(SourceFlaw::Rejected).is_empty() {
            return failed(Symptom::Rejected);
        }
        let mut taken = 0;
        for place in BTreeSet::from_iter(attempt.rows.iter().map(|row| place_of(&row.key))) {
            let Some(row) = self.rows[place].row.take() else { continue };
            let is_passed =
                |(earlier, other, _): &(usize, &Row, _)| *earlier < place && other.key == row.key;
            assert!(
                row.key.is_empty() || !self.pending().any(|it| is_passed(&it)),
                "{row:?} is taken out of turn"
            );
            outbox.insert(row);
            taken += 1;
        }
        Ok(taken)
    }
}
