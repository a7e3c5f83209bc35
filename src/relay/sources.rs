//! Runs the statements that take the rows of each source over into the outbox. `domain/source/` decides.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::Outbox;
use crate::config::{Dialect, SourceSettings};
use crate::domain::source::{Answer, Request, SourceState, Taker, TakerSettings};
use crate::domain::walk::Pace;
use crate::store::{ErrorKind, SourceTable, StoreError};
use crate::telemetry::Condition;

/// In the order of the settings. It counts as changed only when rows may have been moved.
pub type SourceStates = watch::Sender<Vec<SourceState>>;

pub struct Sources<'a> {
    outbox: &'a Outbox<'a>,
    takers: Vec<Taker>,
    pub states: SourceStates,
}

impl<'a> Sources<'a> {
    pub fn new(outbox: &'a Outbox<'a>) -> Self {
        let takers =
            Vec::from_iter(outbox.settings.sources.iter().map(|source| taker(outbox, source)));
        let states = watch::Sender::new(takers.iter().map(|taker| taker.state().clone()).collect());
        Self { outbox, takers, states }
    }

    /// `permit` says until when the outbox may publish, and is `None` while it is paused.
    pub async fn take_over(self, permit: watch::Receiver<Option<Instant>>) -> Infallible {
        let Self { outbox, takers, states } = self;
        let each = takers
            .into_iter()
            .enumerate()
            .map(|(index, taker)| run(outbox, index, taker, &states, &permit));
        futures_util::future::join_all(each).await;
        std::future::pending().await
    }
}

fn taker(outbox: &Outbox, source: &SourceSettings) -> Taker {
    let database = &outbox.settings.database;
    let has_one_writer = database.url.dialect() == Dialect::Sqlite;
    let settings = TakerSettings {
        table: source.table.to_string(),
        list_rows: 20_000,
        batch_rows: 1000,
        has_ordering_key: source.ordering_key().is_some(),
        hold_key: source.hold_key,
        takes: if has_one_writer { Pace::one_in(2) } else { Pace::FLAT_OUT },
        poll_interval: outbox.settings.relay.poll_interval,
        timeout: database.timeout,
    };
    Taker::new(settings, Instant::now())
}

async fn run(
    outbox: &Outbox<'_>,
    index: usize,
    mut taker: Taker,
    states: &SourceStates,
    permit: &watch::Receiver<Option<Instant>>,
) -> Infallible {
    let table = SourceTable::new(&outbox.database, &outbox.settings.sources[index]);
    let mut condition = Condition::new("take rows from a source");
    let publish = |taker: &Taker, may_have_moved_rows| {
        states.send_if_modified(|states| {
            states[index] = taker.state().clone();
            may_have_moved_rows
        })
    };
    loop {
        let started = Instant::now();
        if permit.borrow().is_none_or(|until| started >= until) {
            taker.suspend(started);
            publish(&taker, false);
            sleep(outbox.settings.relay.poll_interval.min(Duration::from_secs(1))).await;
            continue;
        }
        let request = match taker.next_request(started) {
            Ok(request) => request,
            Err(rests_until) => {
                sleep_until(rests_until.into()).await;
                continue;
            }
        };
        let answer = execute(&table, request).await;
        match &answer {
            Answer::Failed { cause, .. } => condition.failed(cause),
            Answer::Listed(keys) if keys.is_empty() => condition.succeeded(),
            Answer::Took(..) => condition.succeeded(),
            _ => {}
        }
        let may_have_moved_rows = answer.may_have_moved_rows();
        taker.answered(answer, started.elapsed(), Instant::now());
        publish(&taker, may_have_moved_rows);
    }
}

async fn execute(table: &SourceTable, request: Request) -> Answer {
    let describe = |error: StoreError| table.named(error).to_string();
    let failed = |error| Answer::Failed { cause: describe(error), attempt: None };
    match request {
        Request::CheckSettings => match table.check().await {
            Ok(_advice) => Answer::SettingsFit,
            Err(error) => Answer::Failed { cause: error.to_string(), attempt: None },
        },
        Request::List { set_aside, held, rows } => {
            match table.list(&set_aside, &held, rows).await {
                Err(error) if error.kind == ErrorKind::Rejected => {
                    Answer::ListRejected { cause: describe(error.without_values()) }
                }
                keys => keys.map_or_else(failed, Answer::Listed),
            }
        }
        Request::FindBadOrderingKeys { set_aside } => table
            .rows_with_bad_ordering_keys(&set_aside)
            .await
            .map_or_else(failed, Answer::BadOrderingKeys),
        Request::CheckOrder { set_aside } => match table.order_hold(&set_aside).await {
            Err(error) if error.kind == ErrorKind::Rejected => {
                Answer::ListRejected { cause: describe(error.without_values()) }
            }
            hold => hold.map_or_else(failed, Answer::Order),
        },
        Request::ReadOrderingKeys(rows) => {
            table.ordering_keys(rows).await.map_or_else(failed, Answer::OrderingKeys)
        }
        Request::Take(attempt) => match table.take(&attempt).await {
            Ok(tried) => Answer::Took(attempt, tried),
            Err(error) => Answer::Failed { cause: describe(error), attempt: Some(attempt) },
        },
    }
}
