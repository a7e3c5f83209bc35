//! Keeps the backlog gauges fresh, so that a scrape never touches the database. The stall clocks use
//! the same count, as the table's own word on whether there is work.

use std::convert::Infallible;
use std::time::Instant;

use tokio::sync::watch;
use tokio::time::sleep_until;

use crate::domain::backlog::counting_walk;
use crate::domain::stall::CountFacts;
use crate::relay::Outbox;
use crate::store::{ErrorKind, TotalBacklog};
use crate::telemetry::Condition;

pub async fn refresh(outbox: &Outbox<'_>, counts: watch::Sender<Option<CountFacts>>) -> Infallible {
    let counter = TotalBacklog::new(&outbox.database, &outbox.settings.sources);
    let min_age = outbox.settings.relay.compensate_after;
    let mut condition = Condition::new("count the backlog");
    let mut walk = counting_walk(Instant::now());
    loop {
        let began_at = Instant::now();
        let result = counter.count().await;
        let facts = match &result {
            Ok(backlog) => {
                walk.advance(None, began_at.elapsed(), Instant::now());
                CountFacts::Counted {
                    began_at,
                    due: backlog.due.rows_if_older_than(min_age),
                    due_first_tries: backlog.due_first_tries.rows_if_older_than(min_age),
                }
            }
            Err(error) => {
                walk.failed(error.is_timeout(), Instant::now());
                CountFacts::Failed {
                    cause: error.to_string(),
                    is_refused: error.kind == ErrorKind::Setup,
                }
            }
        };
        let backlog = condition.observe(result);
        outbox.health.update(|it| it.term.backlog = backlog);
        counts.send_replace(Some(facts));
        sleep_until(walk.due_at().into()).await;
    }
}
