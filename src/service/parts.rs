//! The registry of the outboxes and inboxes, by name. It makes those that run match those that the settings want.
//!
//! A part never changes its settings. It is stopped as SIGTERM would stop it, with its confirms recorded and its
//! lease given up, and only then does its successor start. So a reload keeps every promise that a restart keeps.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use super::keepers::Keepers;
use super::part::Launch;
use super::runtime::Threads;
use super::{Outcome, RunOptions, ServiceError};
use crate::admin::Target;
use crate::config::Settings;
use crate::http::{Served, Site};
use crate::relay::Balancer;
use crate::telemetry::{Monitor, Traces};

/// A part that has ended, and how. A panic is the outer error.
type End = (Arc<Served>, std::thread::Result<Outcome>);

pub struct Parts {
    site: Arc<Site>,
    traces: Option<Traces>,
    options: RunOptions,
    stop: CancellationToken,
    balancer: Arc<Balancer>,
    outboxes_drained: CancellationToken,
    report_end: mpsc::UnboundedSender<End>,
    ends: Mutex<mpsc::UnboundedReceiver<End>>,
    state: RefCell<State>,
}

struct State {
    /// In the order of the settings.
    wanted: Vec<Target>,
    running: Vec<Running>,
    keepers: Keepers,
    threads: Threads,
    /// A part that cannot start ends the process. That holds only for the settings that the process started with.
    is_strict: bool,
}

struct Running {
    served: Arc<Served>,
    stop: CancellationToken,
}

impl Parts {
    pub fn new(
        site: Arc<Site>,
        traces: Option<Traces>,
        options: RunOptions,
        stop: CancellationToken,
    ) -> Self {
        let (report_end, ends) = mpsc::unbounded_channel();
        let state = State {
            wanted: Vec::new(),
            running: Vec::new(),
            keepers: Keepers::new(site.health().topology.clone()),
            threads: Threads::default(),
            is_strict: false,
        };
        Self {
            site,
            traces,
            options,
            stop,
            balancer: Arc::default(),
            outboxes_drained: CancellationToken::new(),
            report_end,
            ends: ends.into(),
            state: state.into(),
        }
    }

    pub fn start(&self, settings: &Settings) {
        let state = &mut *self.state.borrow_mut();
        // One shard's wrong password must not take the others down.
        state.is_strict = self.options.drain || settings.outboxes.len() <= 1;
        state.keepers.plan(settings);
        state.wanted = Target::all(settings);
        self.reconcile(state, None);
    }

    /// Once this returns, no outbox publishes another row with settings that have changed.
    pub async fn change_to(&self, settings: &Settings) {
        // The topology comes first, since a new route or inbox may need a new queue.
        let changed_keepers = self.state.borrow_mut().keepers.plan(settings);
        join_all(changed_keepers.iter().map(|keeper| keeper.prepare_for_publishing())).await;
        let state = &mut *self.state.borrow_mut();
        state.is_strict = false;
        state.wanted = Target::all(settings);
        state.keepers.stop_others(settings);
        self.reconcile(state, None);
    }

    pub fn wanted(&self) -> Vec<Target> {
        self.state.borrow().wanted.clone()
    }

    /// The running part that this one would replace: its namesake, or else the outbox that has its table under another name.
    pub fn predecessor_of(&self, target: &Target) -> Option<Arc<Served>> {
        let state = self.state.borrow();
        let running = || state.running.iter().map(|it| &it.served);
        let has_its_table = |it: &&Arc<Served>| {
            it.target.outbox().is_some()
                && it.target.database().place() == target.database().place()
        };
        let namesake = running().find(|it| it.target.is_namesake_of(target));
        namesake.or_else(|| running().find(has_its_table)).cloned()
    }

    /// Runs until every part has ended: at the stop, at the end of a drain, or because one cannot start.
    pub async fn run(&self) -> Outcome {
        let mut ends = self.ends.lock().await;
        let mut outcome = Ok(());
        while !self.state.borrow().running.is_empty() {
            let (served, ended) = ends.recv().await.expect("the registry holds a sender");
            let ended = ended.unwrap_or_else(|panic| resume_unwind(panic));
            outcome = outcome.and(self.part_ended(&served, ended));
        }
        outcome
    }

    fn part_ended(&self, served: &Arc<Served>, ended: Outcome) -> Outcome {
        let state = &mut *self.state.borrow_mut();
        state.running.retain(|it| !Arc::ptr_eq(&it.served, served));
        if self.options.drain {
            state.wanted.retain(|it| !it.is_namesake_of(&served.target));
        }
        let outcome = match ended {
            Ok(()) | Err(ServiceError::Unfinished(_)) => ended,
            Err(error) if state.is_strict || matches!(error, ServiceError::System(_)) => {
                self.stop.cancel();
                Err(error)
            }
            // The part began before a reload. Its successor waits for the fault to be mended.
            Err(error) => {
                tracing::warn!(%error, "{} cannot start; retrying", served.target);
                Ok(())
            }
        };
        self.reconcile(state, Some(served));
        outcome
    }

    /// Stops the parts that are not wanted as they are, and starts those that are wanted and have no
    /// namesake running. A successor of the part that has just `ended` goes on with its counters.
    fn reconcile(&self, state: &mut State, ended: Option<&Served>) {
        for part in &state.running {
            if !state.wanted.contains(&part.served.target) {
                part.stop.cancel();
            }
        }
        let is_running = |target: &Target| {
            state.running.iter().any(|it| it.served.target.is_namesake_of(target))
        };
        let is_due = |target: &&Target| !self.stop.is_cancelled() && !is_running(target);
        let due: Vec<Target> = state.wanted.iter().filter(is_due).cloned().collect();
        for target in due {
            let monitor = match (ended.filter(|it| it.target.is_namesake_of(&target)), &target) {
                (Some(predecessor), _) => predecessor.monitor.restarted(),
                (None, Target::Outbox(outbox)) => Monitor::of_outbox(&outbox.name),
                (None, inbox) => Monitor::of_inbox(inbox.name()),
            };
            self.launch(state, Served::new(target, monitor).into());
        }
        if self.options.drain && state.wanted.iter().all(|it| it.outbox().is_none()) {
            self.outboxes_drained.cancel();
        }
        let wanted = &state.wanted;
        state.running.sort_by_cached_key(|part| {
            wanted.iter().position(|it| it.is_namesake_of(&part.served.target))
        });
        self.site.show(state.running.iter().map(|it| it.served.clone()).collect());
    }

    fn launch(&self, state: &mut State, served: Arc<Served>) {
        let stop = self.stop.child_token();
        let launch = Launch {
            served: served.clone(),
            keeper: state.keepers.of(served.target.broker()),
            balancer: self.balancer.clone(),
            traces: self.traces.clone(),
            options: self.options,
            is_strict: state.is_strict,
            outboxes_drained: self.outboxes_drained.clone(),
            stop: stop.clone(),
        };
        let report_end = self.report_end.clone();
        let subject = served.clone();
        // Nobody listens for an end once the process is on its way out.
        let started = state.threads.run(async move || {
            let ended = AssertUnwindSafe(launch.run()).catch_unwind().await;
            drop(report_end.send((subject, ended)));
        });
        if let Err(error) = started {
            drop(self.report_end.send((served.clone(), Ok(Err(error.into())))));
        }
        state.running.push(Running { served, stop });
    }
}
