//! Gives the stall clocks their facts, and carries out the judge's ruling. The rules are in `domain/stall/`.

use std::time::Instant;

use super::Pipeline;
use crate::broker::BrokerState;
use crate::config::RelaySettings;
use crate::domain::lease::valid_for;
use crate::domain::stall::{
    BrokerFacts, Facts, Judge, LeaseFacts, Ruling, Stage, StageClocks, Stall,
};
use crate::domain::trouble::{Trouble, Unwritable};
use crate::telemetry::Condition;

pub struct StallWatch {
    clocks: StageClocks,
    judge: Judge,
    unwritable: Condition,
}

impl StallWatch {
    pub fn new(settings: &RelaySettings, inherited: Option<Stall>) -> Self {
        Self {
            clocks: StageClocks::new(settings.stall_timeout, settings.poll_interval),
            judge: Judge::new(settings.stall_timeout, inherited, Instant::now()),
            unwritable: Condition::new("change some rows"),
        }
    }
}

impl Pipeline<'_> {
    pub(super) fn review_progress(&mut self, now: Instant) {
        let Ruling { stall, replaces_connections, wants_takeover } = self.ruling(now);
        match (&self.outbox.health.get().trouble.stall, &stall) {
            (None, Some(stall)) => tracing::error!("the outbox is {stall}"),
            (Some(_), None) => tracing::info!("the stall is over"),
            _ => {}
        }
        if let Some(stall) = stall.as_ref().filter(|_| replaces_connections) {
            tracing::error!("rebuilding the connections, since the outbox is still {stall}");
            self.replace_connections(stall.stage);
        }
        let unwritable = self.unwritable();
        match &unwritable {
            // The count changes all the time, and would make a new log line each time.
            Some(rows) => self.stall_watch.unwritable.failed(&rows.example()),
            None => self.stall_watch.unwritable.succeeded(),
        }
        let topology_gap = self.outbox.keeper.health().recent_gaps();
        let trouble = Trouble { stall, wants_takeover, unwritable, topology_gap };
        self.outbox.health.update(|it| it.trouble = trouble);
    }

    fn ruling(&mut self, now: Instant) -> Ruling {
        let sources = self.signals.sources.borrow();
        let facts = Facts {
            window: &self.window,
            pacer: &self.reader.pacer,
            waker: &self.waking.waker,
            sources: &sources,
            lease: self.lease_facts(now),
            broker: self.broker_facts(),
            reading: self.reader.facts(),
            writing: self.writer.facts(),
            waking: self.waking.facts(),
            count: self.signals.count.borrow().clone(),
            is_stalled: self.stall_watch.judge.is_stalled(),
        };
        let evidence = self.stall_watch.clocks.update(&facts, now);
        self.stall_watch.judge.review(&evidence, now)
    }

    fn lease_facts(&self, now: Instant) -> LeaseFacts {
        match *self.signals.permit.borrow() {
            None => LeaseFacts::Paused,
            Some(until) if now < until => LeaseFacts::Held,
            Some(until) => LeaseFacts::RunOut {
                renewed_at: until - valid_for(self.outbox.settings.relay.lease),
                error: self.outbox.lease_error.get(),
            },
        }
    }

    fn broker_facts(&self) -> BrokerFacts {
        let state = self.broker.borrow();
        BrokerFacts {
            bytes_moved_at: match &*state {
                BrokerState::Up(connection) => Some(connection.moved_at()),
                _ => None,
            },
            is_blocked: matches!(*state, BrokerState::Blocked),
            error: self.outbox.broker_error.get(),
        }
    }

    pub(super) fn unwritable(&self) -> Option<Unwritable> {
        let of_outbox = [
            self.window.unwritable(),
            self.reader.pacer.unidentified().cloned(),
            self.waking.waker.unwritable(),
        ];
        let sources = self.signals.sources.borrow();
        let of_sources = sources.iter().map(|source| source.untaken.clone());
        of_outbox.into_iter().chain(of_sources).flatten().reduce(Unwritable::and)
    }

    /// Unconfirmed messages are given up only if they are what stands still, since they are sent again.
    fn replace_connections(&mut self, stage: Stage) {
        self.outbox.database.rebuild();
        if let BrokerState::Up(connection) = &*self.broker.borrow() {
            connection.retire("the outbox makes no progress");
        }
        if matches!(stage, Stage::Publish | Stage::Confirm) {
            self.publisher.abort();
        }
    }
}
