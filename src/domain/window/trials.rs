//! Decides which messages are isolated on a channel of their own.
//!
//! The broker refuses a message by closing its channel, without saying which message it was, and
//! all that were unconfirmed there must be sent again. So whatever might be refused goes on trial
//! first, and the shared channel waits for the verdict. Nothing waits for a message that is likely to be
//! refused again, or lasting refusals would take up all the time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::breaker::SILENCE;
use crate::domain::message::{Destination, Message, Outcome, Refusal, RefusalScope, Suspicion};

/// A refusal comes at once. A trial older than this only awaits a slow queue, and holds up nothing.
const VERDICT_TIME: Duration = Duration::from_millis(250);
/// How long a refusal of an exchange is repeated without asking the broker again.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(1);
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(10);
const MAX_PARALLEL_TRIALS: usize = 32;
const MAX_TRIAL_CHANNELS: usize = 128;
const INITIALLY_TRUSTED_BYTES: usize = 64 * 1024;
/// Past this many names, all are forgotten and tried anew.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    None,
    /// On its own channel, so that an error on that channel is its fault.
    OwnChannel,
    /// With nothing else in flight, so that an error on the connection is too.
    Exclusive,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Clearance {
    Go(Isolation),
    Wait,
    /// It must wait, and others may pass it.
    Later,
    Refuse(Refusal),
}

enum Exchange {
    Accepts,
    /// Topic permissions apply, so each routing key is tried by itself.
    AcceptsSome,
    Refuses(Refusal, Instant),
}

struct Trial {
    started: Instant,
    /// How long it holds up others, if no answer comes.
    patience: Duration,
    /// Its verdict concerns the messages behind it, so not even other trials may start.
    exclusive: bool,
    /// It holds up no message but others of its kind.
    is_aside: bool,
}

/// After a message has ended the connection, the others get their share of the next one.
#[derive(Clone, Copy)]
enum Recovery {
    DownSince(Instant),
    RestsUntil(Instant),
}

pub struct Trials {
    exchanges: FxHashMap<String, Exchange>,
    accepted: HashSet<Arc<Destination>>,
    trusted_body_bytes: usize,
    suspects: FxHashMap<i64, Suspicion>,
    under_way: FxHashMap<i64, Trial>,
    recovery: Option<Recovery>,
}

impl Default for Trials {
    fn default() -> Self {
        Self {
            exchanges: FxHashMap::default(),
            accepted: HashSet::new(),
            trusted_body_bytes: INITIALLY_TRUSTED_BYTES,
            suspects: FxHashMap::default(),
            under_way: FxHashMap::default(),
            recovery: None,
        }
    }
}

impl Trials {
    /// Says how a message may go. Any way but `Isolation::None` starts its trial.
    pub fn decide(
        &mut self,
        message: &Message,
        doubt: Option<Suspicion>,
        has_failed: bool,
        is_quiet: bool,
        now: Instant,
    ) -> Clearance {
        // Being asked means that there is a connection again.
        if let Some(Recovery::DownSince(since)) = self.recovery {
            self.recovery =
                Some(Recovery::RestsUntil(now + (now - since).clamp(MIN_REST, MAX_REST)));
        }
        let (is_exchange_known, is_destination_known) =
            match self.exchanges.get(&message.destination.exchange) {
                Some(Exchange::Refuses(refusal, until)) if now < *until => {
                    self.suspects.remove(&message.row_id);
                    return Clearance::Refuse(refusal.clone());
                }
                Some(Exchange::Refuses(..)) | None => (false, false),
                Some(Exchange::AcceptsSome) => (true, self.accepted.contains(&message.destination)),
                Some(Exchange::Accepts) => (true, true),
            };
        let open = || self.under_way.values().filter(|trial| now < trial.started + trial.patience);
        let suspicion = self.suspects.get(&message.row_id).copied().max(doubt);
        if is_destination_known
            && suspicion.is_none()
            && message.body.len() <= self.trusted_body_bytes
        {
            return if open().next().is_none() {
                Clearance::Go(Isolation::None)
            } else {
                Clearance::Wait
            };
        }
        let is_isolated = suspicion == Some(Suspicion::Connection);
        if is_isolated && matches!(self.recovery, Some(Recovery::RestsUntil(until)) if now < until)
        {
            return Clearance::Later;
        }
        let was_refused = matches!(
            self.exchanges.get(&message.destination.exchange),
            Some(Exchange::Refuses(..))
        );
        if !is_isolated && (has_failed || was_refused) {
            let beside = self.under_way.values().filter(|trial| trial.is_aside).count();
            if beside >= MAX_PARALLEL_TRIALS || open().any(|trial| trial.exclusive) {
                return Clearance::Later;
            }
            self.under_way.insert(
                message.row_id,
                Trial { started: now, patience: Duration::ZERO, exclusive: false, is_aside: true },
            );
            return Clearance::Go(Isolation::OwnChannel);
        }
        if is_isolated && !is_quiet {
            return Clearance::Wait;
        }
        let exclusive = !is_exchange_known || is_isolated;
        let room = if exclusive { 1 } else { MAX_PARALLEL_TRIALS };
        if self.under_way.len() >= MAX_TRIAL_CHANNELS
            || open().count() >= room
            || open().any(|trial| trial.exclusive)
        {
            return Clearance::Wait;
        }
        // Ending a connection can take the broker long, and would take along all that had gone meanwhile.
        let patience = if is_isolated { SILENCE } else { VERDICT_TIME };
        self.under_way
            .insert(message.row_id, Trial { started: now, patience, exclusive, is_aside: false });
        Clearance::Go(if is_isolated { Isolation::Exclusive } else { Isolation::OwnChannel })
    }

    pub fn answered(
        &mut self,
        row_id: i64,
        destination: &Arc<Destination>,
        body_bytes: usize,
        outcome: &Outcome,
        now: Instant,
    ) {
        if let Outcome::Interrupted(suspicion) = outcome {
            self.under_way.remove(&row_id);
            if let Some(suspicion) = suspicion {
                self.suspects.insert(row_id, *suspicion);
                self.exchanges.retain(|_, exchange| !matches!(exchange, Exchange::Accepts));
                self.accepted.clear();
            }
            return;
        }
        let Some(trial) = self.under_way.remove(&row_id) else { return };
        self.suspects.remove(&row_id);
        if self.exchanges.len() + self.accepted.len() > MAX_REMEMBERED {
            self.exchanges.clear();
            self.accepted.clear();
        }
        let name = destination.exchange.clone();
        match outcome {
            Outcome::TimedOut | Outcome::Interrupted(_) => {}
            Outcome::Refused(refusal) => match refusal.scope {
                RefusalScope::Exchange => drop(
                    self.exchanges
                        .insert(name, Exchange::Refuses(refusal.clone(), now + REFUSAL_LIFETIME)),
                ),
                RefusalScope::RoutingKey => {
                    self.exchanges.insert(name, Exchange::AcceptsSome);
                    self.accepted.remove(destination);
                }
                // The broker's size limit is not told to clients; accepted trials raise ours again.
                RefusalScope::Message if body_bytes <= self.trusted_body_bytes => {
                    self.trusted_body_bytes = 0
                }
                RefusalScope::Message => {}
                RefusalScope::Connection => {
                    self.recovery = Some(Recovery::DownSince(trial.started))
                }
            },
            Outcome::Delivered | Outcome::Returned(_) | Outcome::Nacked => {
                self.trusted_body_bytes = self.trusted_body_bytes.max(body_bytes);
                if matches!(self.exchanges.get(&name), Some(Exchange::AcceptsSome)) {
                    self.accepted.insert(destination.clone());
                } else {
                    self.exchanges.insert(name, Exchange::Accepts);
                }
            }
        }
    }
}
