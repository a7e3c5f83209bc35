//! What is awaited from each receiver, and how far each replay has come.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

/// The part of an outbox's status that lies beyond the broker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct ReceiptBacklog {
    /// Rows that lack at least one receipt.
    pub awaiting_receipt: u64,
    /// By queue.
    pub receivers: Vec<ReceiverBacklog>,
    /// Rows that running replays have yet to send.
    pub to_replay: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct ReceiverBacklog {
    pub queue: String,
    /// All rows that lack its receipt, which includes the next two.
    pub awaiting: u64,
    /// Those that are known to be missing, and wait for a repair.
    pub lost: u64,
    /// Those whose repairs have ended.
    pub unrepaired: u64,
    pub oldest_awaited_seconds: f64,
}

impl ReceiptBacklog {
    pub fn of_queue(&mut self, queue: &str) -> &mut ReceiverBacklog {
        let place = self.receivers.binary_search_by(|it| it.queue.as_str().cmp(queue));
        let place = place.unwrap_or_else(|place| {
            self.receivers
                .insert(place, ReceiverBacklog { queue: queue.into(), ..Default::default() });
            place
        });
        &mut self.receivers[place]
    }

    /// What a drain should have sent again, and has not. A receipt that is merely awaited is not that.
    pub fn left_by_drain(&self) -> Option<String> {
        let lost: u64 = self.receivers.iter().map(|it| it.lost + it.unrepaired).sum();
        (lost + self.to_replay > 0).then(|| format!("{lost} lost, {} to replay", self.to_replay))
    }

    /// A receiver that owes nothing is listed too.
    pub fn with_receivers(mut self, queues: &[Arc<str>]) -> Self {
        for queue in queues {
            self.of_queue(queue);
        }
        self
    }
}

/// What became of one token of a receipt, or of a receipt that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReceiptOutcome {
    Received,
    DeadLettered,
    OutOfOrder,
    /// It says nothing new.
    Repeated,
    /// There is no such row, or the queue is none of its receivers.
    Unknown,
    Malformed,
}
