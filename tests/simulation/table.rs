//! A model of the outbox table, and of what operators do to it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::domain::change::{Change, DestinationId, Fate, Until};
use crate::domain::message::Destination;
use crate::domain::row::{
    Columns, Fetched, ListRequest, Listed, Listing, LookRequest, Looked, RowRef, Unreadable,
};
use crate::domain::window::{Batch, Blame, Read, ReadEnd, Wakes, WriteEnd};

/// Trouble of one row, which lasts until it is mended.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub enum Flaw {
    Invalid,
    Unreadable,
    RejectsResult,
    RejectsAnyWrite,
    IgnoresWrites,
    /// Its delivery is undone once it is committed.
    IsReverted,
    /// Its publishes get no answer.
    Unconfirmed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    #[default]
    Ready,
    Held,
    Timer(i64),
    Waiting(DestinationId),
    Dead,
    Delivered,
    Discarded,
    Deleted,
}

#[derive(Debug, Default)]
pub struct Row {
    /// Empty for none.
    pub key: Vec<u8>,
    pub destination: u8,
    pub body_size: u64,
    pub deliver_at: i64,
    pub flaw: Option<Flaw>,
    pub stamp: i64,
    pub place: Place,
    pub last_error: String,
    pub attempts: u32,
    /// How often the broker has turned it down, and how often it has arrived.
    pub rejections: u32,
    pub copies: usize,
}

#[derive(Default)]
pub struct Table {
    /// All that were ever inserted, in that order. A row's place here is its message id.
    pub rows: Vec<Row>,
    ids: BTreeMap<i64, usize>,
    pub is_read_only: bool,
    pub clock: i64,
}

impl Row {
    pub fn is_finished(&self) -> bool {
        matches!(self.place, Place::Delivered | Place::Discarded | Place::Deleted)
    }

    fn is_parked(&self) -> bool {
        self.place != Place::Ready && !self.is_finished()
    }
}

impl Table {
    pub fn insert(&mut self, row: Row) {
        self.ids.insert(self.ids.len() as i64, self.rows.len());
        self.rows.push(Row { stamp: self.clock, ..row });
    }

    /// The ids start again.
    pub fn truncate(&mut self) {
        std::mem::take(&mut self.ids)
            .into_values()
            .for_each(|n| (self.rows[n].place, self.rows[n].flaw) = (Place::Deleted, None));
    }

    pub fn row(&mut self, id: i64) -> Option<&mut Row> {
        Some(&mut self.rows[*self.ids.get(&id)?])
    }

    fn same_row(&mut self, at: &RowRef) -> Option<&mut Row> {
        self.row(at.id).filter(|row| row.stamp == at.inserted_at)
    }

    pub fn ids(&self, condition: impl Fn(&Row) -> bool) -> impl Iterator<Item = i64> {
        self.ids.iter().filter(move |(_, n)| condition(&self.rows[**n])).map(|(id, _)| *id)
    }

    fn parked(&self, key: &[u8]) -> impl Iterator<Item = i64> {
        self.ids(move |row| !key.is_empty() && row.key == key && row.is_parked())
    }

    pub fn read(&self, read: &Read) -> ReadEnd {
        match read {
            Read::List { request, .. } => ReadEnd::Listed(self.list(*request)),
            Read::Look(request) => ReadEnd::Looked(self.look(*request)),
            Read::Page { rows, inline_bytes } => ReadEnd::Fetched(self.fetch(rows, *inline_bytes)),
        }
    }

    fn list(&self, ListRequest { limit, inline_bytes, .. }: ListRequest) -> Listing {
        let listed = |id| {
            let row = &self.rows[self.ids[&id]];
            Listed {
                row: RowRef { id, inserted_at: row.stamp },
                first_parked: self.parked(&row.key).next(),
            }
        };
        let rows: Vec<_> =
            self.ids(|row| row.place == Place::Ready).take(limit).map(listed).collect();
        let fetched = inline_bytes.map_or(Vec::new(), |bytes| self.fetch(&rows, bytes));
        Listing { seen: rows.len(), rows, fetched, ..Listing::default() }
    }

    fn look(&self, LookRequest { before, rows, .. }: LookRequest) -> Looked {
        let below = self.ids.range(..before.unwrap_or(i64::MAX)).rev();
        let lowest = below.clone().nth(rows).map(|(id, _)| *id);
        let found = below.take(rows + 1).filter_map(|(id, n)| {
            let row =
                Some(&self.rows[*n]).filter(|it| it.place == Place::Ready && it.key.is_empty())?;
            let exchange = char::from(b'a' + row.destination / 2).into();
            Some((
                RowRef { id: *id, inserted_at: row.stamp },
                Destination { exchange, ..Default::default() },
            ))
        });
        Looked { rows: found.collect(), lowest }
    }

    fn fetch(&self, page: &[Listed], inline_bytes: u64) -> Vec<Fetched> {
        let fetch = |&Listed { row: RowRef { id, .. }, .. }| {
            let n = *self.ids.get(&id)?;
            let row = Some(&self.rows[n]).filter(|row| row.place != Place::Delivered)?;
            let columns = Columns {
                exchange: vec![b'a' + row.destination / 2],
                routing_key: vec![b'a' + row.destination],
                message_id: n.to_string().into(),
                ordering_key: row.key.clone(),
                body: vec![
                    0;
                    if row.body_size <= inline_bytes { row.body_size as usize } else { 0 }
                ],
                body_size: row.body_size,
                headers: if row.flaw == Some(Flaw::Invalid) { b"{".into() } else { Vec::new() },
                deliver_at: Some(row.deliver_at),
                attempts: row.attempts,
                last_error: row.last_error.clone().into(),
                unreadable: (row.flaw == Some(Flaw::Unreadable))
                    .then(|| Unreadable { cause: "no".into(), is_invalid: false }),
                dead: row.place == Place::Dead,
                discarded: row.place == Place::Discarded,
                read_at: self.clock,
                ..Columns::default()
            };
            Some(Fetched { row: RowRef { id, inserted_at: row.stamp }, columns })
        };
        page.iter().filter_map(fetch).collect()
    }

    pub fn commit(&mut self, batch: &Batch) -> WriteEnd {
        let (is_read_only, clock) = (self.is_read_only, self.clock);
        let timer = |delay: &Duration| Place::Timer(clock + delay.as_micros() as i64);
        let is_rejected =
            |(at, change): &(RowRef, Change)| match self.same_row(at).and_then(|row| row.flaw) {
                Some(Flaw::RejectsResult) => {
                    matches!(change, Change::Delivered | Change::Failed { .. })
                }
                flaw => flaw == Some(Flaw::RejectsAnyWrite),
            };
        if is_read_only || batch.changes.iter().any(is_rejected) {
            let blame = if is_read_only { Blame::Database } else { Blame::Rows };
            return WriteEnd::Failed { blame, cause: "no".into() };
        }
        let mut unchanged = Vec::new();
        for (place, (at, change)) in batch.changes.iter().enumerate() {
            let Some(row) = self.same_row(at) else {
                continue;
            };
            if row.flaw == Some(Flaw::IgnoresWrites) {
                let is_read_back = batch.is_checked || place == 0 || *change != Change::Delivered;
                unchanged.extend(is_read_back.then_some(at.id));
                continue;
            }
            // A repeated write must not count the attempt again.
            if matches!(change, Change::Failed { .. }) && row.place != Place::Ready {
                continue;
            }
            row.last_error = change.failure().map_or(&*row.last_error, |it| it.last_error()).into();
            row.attempts += u32::from(matches!(change, Change::Failed { .. }));
            row.place = match change {
                _ if row.place == Place::Discarded => Place::Discarded,
                Change::Delivered if row.copies == 0 => {
                    panic!("{row:?} reads as delivered, but never arrived")
                }
                Change::Delivered if row.flaw == Some(Flaw::IsReverted) => Place::Ready,
                Change::Delivered => Place::Delivered,
                Change::Held => Place::Held,
                Change::Waiting { until: Until::Woken(id), .. } => Place::Waiting(*id),
                Change::Failed { fate: Fate::Discarded, .. } => Place::Discarded,
                Change::Invalid { .. } | Change::Failed { fate: Fate::Dead(_), .. } => Place::Dead,
                Change::SetAside => Place::Timer(row.deliver_at),
                Change::Waiting { until: Until::Elapsed(delay), .. }
                | Change::Failed { fate: Fate::Retry(delay), .. } => timer(delay),
            };
        }
        WriteEnd::Committed { unchanged, took: Duration::ZERO }
    }

    /// Gives the destinations that may have more rows parked.
    pub fn wake(&mut self, wakes: Wakes) -> Vec<DestinationId> {
        let (mut ids, mut unfinished) = (Vec::new(), Vec::new());
        for key in &wakes.keys {
            let is_held = |id: &i64| self.rows[self.ids[id]].place == Place::Held;
            ids.extend(self.parked(key).take(wakes.rows_per_key).take_while(is_held));
        }
        for (id, asked) in wakes.destinations {
            let found: Vec<_> =
                self.ids(|row| row.place == Place::Waiting(id)).take(asked).collect();
            unfinished.extend((found.len() == asked).then_some(id));
            ids.extend(found);
        }
        ids.iter().for_each(|id| self.rows[self.ids[id]].place = Place::Ready);
        unfinished
    }

    pub fn wake_timers(&mut self) {
        let is_due = |row: &&mut Row| matches!(row.place, Place::Timer(at) if at <= self.clock);
        self.rows.iter_mut().filter(is_due).for_each(|row| row.place = Place::Ready);
    }

    pub fn sweep(&mut self) {
        let mut blocked_keys = HashSet::new();
        for row in self.rows.iter_mut().filter(|row| row.is_parked()) {
            let is_first = blocked_keys.insert(row.key.clone());
            if matches!(row.place, Place::Waiting(_)) || (row.place == Place::Held && is_first) {
                row.place = Place::Ready;
            }
        }
    }
}
