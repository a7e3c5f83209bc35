//! Keeps asking the broker how many messages the inbox's dead-letter queue holds.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Inbox;
use crate::broker::{BrokerError, Client};
use crate::domain::dead_letters::Departures;
use crate::store::DeadLetterCauses;
use crate::telemetry::Condition;

const INTERVAL: Duration = Duration::from_secs(2);
/// The broker logs an error each time it is asked for a queue that does not exist.
const MAX_INTERVAL_IF_MISSING: Duration = Duration::from_secs(60);

pub async fn watch_dead_letters(inbox: &Inbox<'_>) -> Infallible {
    let mut condition = Condition::new("count the dead letters");
    let mut client = None;
    let mut interval = INTERVAL;
    let mut departures = Departures::default();
    let causes = DeadLetterCauses::new(&inbox.database, &inbox.settings.queue);
    let mut trimming = Condition::new("forget the causes of dead letters that are gone");
    loop {
        let depth = ask(inbox, &mut client).await;
        interval = match depth {
            Ok(None) => MAX_INTERVAL_IF_MISSING.min(2 * interval),
            _ => INTERVAL,
        };
        let depth = depth.map(Option::unwrap_or_default).map_err(|error| error.to_string());
        inbox.health.update(|it| it.dead_letters = Some(depth.clone()));
        // Without a subscription, the consumer reports the broker's trouble. And under a limit on
        // connections, this one must not take the place of the consumer's.
        let is_subscribed = inbox.health.get().subscribed;
        if let Some(client) = client.take_if(|_| depth.is_err() || !is_subscribed) {
            client.close().await;
        }
        if is_subscribed
            && let Some(depth) = condition.observe(depth)
            && departures.have_settled_at(depth)
        {
            trimming.observe(causes.keep_newest(depth, i64::MAX).await);
        }
        sleep(interval).await;
    }
}

async fn ask(inbox: &Inbox<'_>, client: &mut Option<Client>) -> Result<Option<u32>, BrokerError> {
    let client = match client {
        Some(client) => client,
        None => client.insert(Client::connect(&inbox.settings.broker).await?),
    };
    client.count_dead_letters(&inbox.settings.queue).await
}
