//! Counting, reading and redriving the dead letters of a queue.

use futures_util::TryFutureExt;
use schemars::JsonSchema;
use serde::Serialize;

use super::audit::{Intent, Progress, recorded};
use super::{AdminError, Target};
use crate::broker::{BrokerError, Client};
use crate::config::{BrokerSettings, InboxSettings};
use crate::domain::audit::{Action, Actor, Choice};
use crate::domain::dead_letters::{DeadLetter, Depth, Redriven};
use crate::domain::message::attributes::check_name;
use crate::domain::topology::dead_letter_queue;
use crate::store::{Database, DeadLetterCauses};

pub const DEFAULT_LISTED: u64 = 20;
const MAX_LISTED: u64 = 1000;

#[derive(Serialize, JsonSchema)]
pub struct DeadLetterList {
    pub queue: String,
    /// The depth of the dead-letter queue.
    pub found: u32,
    pub messages: Vec<DeadLetter>,
}

/// The messages that are in a dead-letter queue now, ready to be moved back.
pub struct Redrive {
    client: Client,
    queue: String,
    limit: Option<u32>,
    pub found: u32,
}

pub async fn dead_letter_depth(inbox: &InboxSettings) -> Depth {
    let asking = async {
        let mut client = Client::connect(&inbox.broker).await?;
        let depth = client.count_dead_letters(&inbox.queue).await;
        client.close().await;
        depth
    };
    asking.await.map(Option::unwrap_or_default).map_err(|error| error.to_string())
}

pub async fn list_dead_letters(
    broker: &BrokerSettings,
    queue: &str,
    limit: u64,
) -> Result<DeadLetterList, AdminError> {
    if !(1..=MAX_LISTED).contains(&limit) {
        return Err(AdminError::Usage(format!(
            "the limit is {limit}; set it between 1 and {MAX_LISTED}"
        )));
    }
    let mut client = connect(broker, queue).await?;
    let result = client.look_at_dead_letters(queue, limit as u16).await;
    client.close().await;
    let (found, messages) = result.map_err(|error| explain(error, queue))?;
    Ok(DeadLetterList { queue: queue.to_owned(), found, messages })
}

impl Redrive {
    /// They are counted first, so that messages which die again at once are not chased for ever.
    pub async fn count(
        broker: &BrokerSettings,
        queue: &str,
        limit: Option<u32>,
    ) -> Result<Self, AdminError> {
        let mut client = connect(broker, queue).await?;
        let source = dead_letter_queue(queue);
        client.take_turn_at(&source).await?;
        let found = client.look_at(&source).await.map_err(|error| explain(error, queue))?.ready;
        client.look_at(queue).await?;
        Ok(Self { client, queue: queue.to_owned(), limit, found })
    }

    pub fn wanted(&self) -> u32 {
        self.found.min(self.limit.unwrap_or(u32::MAX))
    }

    /// Calls `report` for each message. `table` is the outbox or inbox that records it, if there is any.
    pub async fn run(
        mut self,
        table: Option<(&Target, &Database)>,
        actor: &Actor,
        report: impl Fn(Redriven),
    ) -> Result<(), AdminError> {
        let wanted = self.wanted();
        let choice = Choice::default().with("queue", Some(&self.queue)).with("limit", self.limit);
        let intent =
            Intent { actor, action: Action::Redrive, choice, matched: Some(wanted.into()) };
        // A message may die again at once, and its new cause must stay.
        let mut old_causes = None;
        if let Some((Target::Inbox(_), database)) = table {
            let causes = DeadLetterCauses::new(database, &self.queue);
            old_causes = Some((causes.last_id().await, causes));
        }
        let work = |progress: Progress| {
            self.client.redrive(&self.queue, wanted, move |end| {
                progress.add(1);
                report(end);
            })
        };
        let work = |progress| work(progress).err_into();
        let result = match table {
            Some((target, database)) => recorded(&target.audit_log(database), intent, work).await,
            None => work(Progress::unrecorded()).await,
        };
        if let Some((last_id, causes)) = old_causes.filter(|_| result.is_ok()) {
            let forgetting = async { causes.keep_newest(self.found - wanted, last_id?).await };
            if let Err(error) = forgetting.await {
                tracing::warn!(%error, "cannot forget the causes of the messages that were moved");
            }
        }
        self.close().await;
        result
    }

    pub async fn close(self) {
        self.client.close().await;
    }
}

async fn connect(broker: &BrokerSettings, queue: &str) -> Result<Client, AdminError> {
    check_name("QUEUE.dlq", &dead_letter_queue(queue)).map_err(AdminError::Usage)?;
    Ok(Client::connect(broker).await?)
}

/// People often give the dead-letter queue's name.
fn explain(error: BrokerError, queue: &str) -> BrokerError {
    match queue.strip_suffix(".dlq") {
        Some(own_name) => error.with_remedy(format!("give the queue's own name, {own_name:?}")),
        None => error,
    }
}
