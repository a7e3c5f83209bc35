//! Spreads the outboxes over the instances. A standby asks for an outbox whose leader leads at
//! least two more than it does, and the leader hands that one over cleanly.

use crate::sync::locked;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A standby repeats its request several times in this time, for as long as it wants the outbox.
const REQUEST_LIFETIME: Duration = Duration::from_secs(1);
/// Moving one outbox across a smaller gap would only turn the gap around.
const WORTHWHILE_GAP: i64 = 2;

/// One process's part of the outboxes.
#[derive(Default)]
pub struct Balancer(Mutex<State>);

#[derive(Default)]
struct State {
    load: i64,
    /// One at a time, or an idle instance would be given everything at once.
    request: Option<(String, Instant)>,
}

/// Counts toward the load while it lives.
pub struct Slot<'a>(Option<&'a Balancer>);

impl Balancer {
    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.0)
    }

    /// How many outboxes this process leads.
    pub fn load(&self) -> i64 {
        self.state().load
    }

    pub fn may_ask_for(&self, outbox: &str, leader_load: i64) -> bool {
        let mut state = self.state();
        let is_open =
            |(wanted, at): &(String, Instant)| wanted == outbox || at.elapsed() > REQUEST_LIFETIME;
        let may_ask = leader_load >= state.load + WORTHWHILE_GAP
            && state.request.as_ref().is_none_or(is_open);
        if may_ask {
            state.request = Some((outbox.to_owned(), Instant::now()));
        }
        may_ask
    }

    pub fn take_slot(&self, outbox: &str) -> Slot<'_> {
        let mut state = self.state();
        state.load += 1;
        state.request.take_if(|(wanted, _)| wanted == outbox);
        Slot(Some(self))
    }
}

impl Slot<'_> {
    /// Decides and counts in one step, since several outboxes may be asked for at once.
    pub fn give_up_for(&mut self, standby_load: i64) -> bool {
        let leave = |balancer: &mut &Balancer| {
            let mut state = balancer.state();
            let is_worthwhile = state.load >= standby_load + WORTHWHILE_GAP;
            state.load -= i64::from(is_worthwhile);
            is_worthwhile
        };
        self.0.take_if(leave).is_some()
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if let Some(balancer) = self.0 {
            balancer.state().load -= 1;
        }
    }
}
