//! Order per key: one row of a key is on its way at a time, and none passes a parked one.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::row::{Key, Listed};

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Ready,
    Queued,
    Held,
}

pub struct Keys {
    lanes: HashMap<Key, Lane>,
    /// Rows of one key beyond this many are parked, so that a busy key cannot fill the window.
    lane_capacity: usize,
    to_wake: HashSet<Key>,
}

#[derive(Default)]
struct Lane {
    /// The front row is ready or published; the rest wait for its confirm.
    rows: VecDeque<i64>,
    /// Rows parked so recently that the current list may not show it.
    parking: BTreeSet<i64>,
    /// The database may hold parked rows that wait for this lane.
    has_followers: bool,
    /// The front row's confirm may take long, so no row queues behind it.
    is_delayed: bool,
    /// Those of `parking` that no list will show as parked.
    blockers: BTreeSet<i64>,
}

impl Keys {
    pub fn new(lane_capacity: usize) -> Self {
        Self { lanes: HashMap::new(), lane_capacity, to_wake: HashSet::new() }
    }

    /// How many held rows of a key to wake at a time.
    pub fn wake_size(&self) -> usize {
        (self.lane_capacity * 3 / 4).max(1)
    }

    pub fn admit(&mut self, key: &Key, listed: Listed) -> Admission {
        let lane = self.lanes.entry(key.clone()).or_default();
        let is_earlier = |parked: &i64| *parked < listed.row.id;
        if listed.first_parked.as_ref().is_some_and(is_earlier)
            || lane.parking.first().is_some_and(is_earlier)
            || lane.rows.len() >= if lane.is_delayed { 1 } else { self.lane_capacity }
        {
            return Admission::Held;
        }
        lane.has_followers |= listed.first_parked.is_some();
        lane.rows.push_back(listed.row.id);
        if lane.rows.len() == 1 { Admission::Ready } else { Admission::Queued }
    }

    /// The front row is done. Gives the row that may go next.
    pub fn advance(&mut self, key: &Key) -> Option<i64> {
        let lane = self.lanes.get_mut(key)?;
        lane.rows.pop_front();
        lane.is_delayed = false;
        if lane.has_followers && lane.rows.len() <= self.lane_capacity / 4 {
            lane.has_followers = false;
            self.to_wake.insert(key.clone());
        }
        let next = lane.rows.front().copied();
        self.tidy(key);
        next
    }

    /// Notes that a row is being parked. If it is the front row, gives the rows that waited for it.
    pub fn park(&mut self, key: &Key, id: i64) -> VecDeque<i64> {
        let lane = self.lanes.entry(key.clone()).or_default();
        lane.parking.insert(id);
        if lane.rows.pop_front_if(|front| *front == id).is_some() {
            std::mem::take(&mut lane.rows)
        } else {
            VecDeque::new()
        }
    }

    /// The front row may take long. Gives the rows that waited for it, which are to be parked.
    pub fn expect_delay(&mut self, key: &Key) -> VecDeque<i64> {
        let Some(lane) = self.lanes.get_mut(key) else { return VecDeque::new() };
        lane.is_delayed = true;
        lane.rows.split_off(lane.rows.len().min(1))
    }

    /// A row is now held in the database. What it waits for may have gone in the meantime.
    pub fn held(&mut self, key: &Key) {
        match self.lanes.get_mut(key) {
            Some(lane) if !lane.rows.is_empty() => lane.has_followers = true,
            // The table does not show what they wait for, so they would only be read and held again.
            Some(lane) if !lane.blockers.is_empty() => {}
            _ => drop(self.to_wake.insert(key.clone())),
        }
    }

    /// A row holds its key, though it is ready in the table.
    pub fn block(&mut self, key: &Key, id: i64) {
        let lane = self.lanes.entry(key.clone()).or_default();
        lane.parking.insert(id);
        lane.blockers.insert(id);
    }

    pub fn unblock(&mut self, key: &Key, id: i64) {
        if self.lanes.get_mut(key).is_some_and(|lane| lane.blockers.remove(&id)) {
            self.to_wake.insert(key.clone());
        }
    }

    pub fn is_parking(&self, key: &Key, id: i64) -> bool {
        self.lanes.get(key).is_some_and(|lane| lane.parking.contains(&id))
    }

    /// Every later list shows this row's park.
    pub fn forget_park(&mut self, key: &Key, id: i64) {
        if let Some(lane) = self.lanes.get_mut(key) {
            lane.parking.remove(&id);
            self.tidy(key);
        }
    }

    /// Drops the rows that are no longer in the window. A later list brings them back in order.
    pub fn retain(&mut self, in_window: impl Fn(i64) -> bool) {
        self.lanes.retain(|key, lane| {
            lane.rows.retain(|id| in_window(*id));
            if lane.rows.is_empty() && std::mem::take(&mut lane.has_followers) {
                self.to_wake.insert(key.clone());
            }
            !lane.is_idle()
        });
    }

    pub fn take_wakes(&mut self, limit: usize) -> Vec<Key> {
        self.to_wake.extract_if(|_| true).take(limit).collect()
    }

    pub fn has_wakes(&self) -> bool {
        !self.to_wake.is_empty()
    }

    fn tidy(&mut self, key: &Key) {
        if self.lanes.get(key).is_some_and(Lane::is_idle) {
            self.lanes.remove(key);
        }
    }
}

impl Lane {
    fn is_idle(&self) -> bool {
        self.rows.is_empty() && self.parking.is_empty() && self.blockers.is_empty()
    }
}
