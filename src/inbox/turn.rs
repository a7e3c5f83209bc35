//! Keeps a queue to one consumer where the broker is not known to do so.
//!
//! Two consumers at once would store a key's messages out of order. So unless the topology has
//! declared the queue with a single active consumer, an instance subscribes only while nobody else has.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::{IDLE_CHECK, Inbox, InboxError};
use crate::broker::{BrokerError, Client, Subscription};
use crate::domain::stall::Stage;
use crate::store::InboxWriter;
use crate::telemetry::Condition;

/// Time for another instance that has found the queue free at the same moment to subscribe too.
const SUBSCRIBE_RACE: Duration = Duration::from_millis(250);

const CONSUMER_CHECK: Duration = Duration::from_secs(3);
pub const OTHER_CONSUMER: &str = "another program consumes the queue, and would take some of its messages; \
    stop it, or bind a queue of its own for the inbox";

/// `None` if a drain has ended meanwhile.
pub async fn subscribe_alone(
    inbox: &Inbox<'_>,
    store: &InboxWriter,
    prefetch: u16,
) -> Result<Option<Subscription>, InboxError> {
    let settings = inbox.settings;
    let mut client = Client::connect(&settings.broker).await?;
    let waiting = async {
        loop {
            let queue = client.look_at(&settings.queue).await?;
            if queue.consumers == 0 {
                let subscription =
                    Subscription::open(&settings.broker, &settings.queue, prefetch).await?;
                sleep(SUBSCRIBE_RACE).await;
                let found = client.look_at(&settings.queue).await;
                if found.as_ref().is_ok_and(|it| it.consumers <= 1) {
                    return Ok(Some(subscription));
                }
                // Nothing is stored yet, and the broker puts the messages back in their order.
                subscription.close().await;
                found?;
            } else if queue.ready == 0 && inbox.drain.is_cancelled() {
                return Ok(None);
            }
            store.check_access().await?;
            stand_by(inbox);
            sleep(IDLE_CHECK.mul_f64(0.5 + fastrand::f64())).await;
        }
    };
    let result = waiting.await;
    inbox.health.update(|it| it.subscribed = false);
    client.close().await;
    result
}

/// Notices a consumer that joins later. The inbox stays, or that one would get every message. On the
/// subscription's own connection, the answer could wait behind messages that are not read yet.
pub async fn watch_for_other_consumers(
    inbox: &Inbox<'_>,
    has_other_consumer: &Cell<bool>,
) -> Infallible {
    let settings = inbox.settings;
    let mut condition = Condition::new("count the queue's consumers");
    let mut kept = None;
    loop {
        sleep(CONSUMER_CHECK).await;
        if inbox.keeper.has_single_consumer(&settings.queue) {
            has_other_consumer.set(false);
            continue;
        }
        let counting = async {
            let mut client = match kept.take() {
                Some(client) => client,
                None => Client::connect(&settings.broker).await?,
            };
            has_other_consumer.set(client.look_at(&settings.queue).await?.consumers > 1);
            Ok::<_, BrokerError>(client)
        };
        match counting.await {
            Ok(client) => {
                kept = Some(client);
                condition.succeeded();
            }
            Err(error) => condition.failed(&error),
        }
    }
}

/// Like a consumer that the broker keeps waiting, this instance counts as subscribed.
fn stand_by(inbox: &Inbox<'_>) {
    inbox.health.update(|state| {
        if !std::mem::replace(&mut state.subscribed, true) {
            tracing::info!("standing by, since the queue has a consumer");
        }
        match state.instances {
            Some(1) => {
                state.hold_up(Stage::Consume, OTHER_CONSUMER.into(), inbox.settings.stall_timeout)
            }
            _ => state.flow(),
        }
    });
}
