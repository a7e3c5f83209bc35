//! The life of one confirm-mode channel. Every message given to it gets exactly one outcome.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::ErrorKind;
use tokio::sync::SemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::confirms::Confirms;
use super::connection::{Channel, Connection};
use super::protocol::Event;
use crate::broker::error::{ACCESS_REFUSED, CONNECTION_FORCED, NOT_FOUND, describe, reply_code};
use crate::domain::message::{Message, Outcome, Refusal, RefusalScope, Suspicion, transit_time};
use crate::domain::window::Isolation;
use crate::telemetry::LastError;

/// How often deadlines are checked.
const TICK: Duration = Duration::from_millis(50);

pub const SILENT: &str = "confirms have stopped coming, and the connection may be stalled";

pub type Outcomes = Vec<(i64, Outcome)>;

pub struct ChannelTask {
    pub connection: Arc<Connection>,
    pub isolation: Isolation,
    pub confirm_timeout: Duration,
    pub messages: UnboundedReceiver<Box<Message>>,
    pub outcomes: UnboundedSender<Outcomes>,
    pub last_error: LastError,
}

impl ChannelTask {
    pub async fn run(mut self) {
        let mut confirms = Confirms::default();
        let connection = self.connection.clone();
        let opened = connection.retired.run_until_cancelled(self.open(&connection)).await;
        let last_word = match opened {
            Some(Ok((channel, _permit))) => match self.publish(channel, &mut confirms).await {
                Err(error) if self.is_for_an_expired_login(&error).await => {
                    connection.retire(&format!("its login has expired: {}", describe(&error)));
                    None
                }
                ended => ended.err().map(|error| self.blame(&error)),
            },
            Some(Err(cause)) => {
                connection.retire(&format!("a channel would not open: {cause}"));
                None
            }
            None => None,
        };
        self.messages.close();
        let last_word = last_word.unwrap_or(Outcome::Interrupted(None));
        let mut outcomes: Outcomes =
            confirms.abandon().map(|row_id| (row_id, last_word.clone())).collect();
        while let Ok(unsent) = self.messages.try_recv() {
            outcomes.push((unsent.row_id, Outcome::Interrupted(None)));
        }
        self.report(outcomes);
    }

    async fn open<'a>(
        &self,
        connection: &'a Connection,
    ) -> Result<(Channel, Option<SemaphorePermit<'a>>), String> {
        let permit = connection.channel_permit(self.isolation).await;
        let mut opening = std::pin::pin!(connection.open_channel());
        let is_moving = || connection.moved_at().elapsed() < self.confirm_timeout;
        loop {
            match timeout(self.confirm_timeout, &mut opening).await {
                Ok(Ok(channel)) => return Ok((channel, permit)),
                Ok(Err(error)) => return Err(describe(&error)),
                Err(_) if connection.is_connected() && (connection.is_blocked() || is_moving()) => {
                }
                Err(_) => return Err("no answer within relay.confirm_timeout".to_owned()),
            }
        }
    }

    /// Only a message that travels alone would be charged for it.
    async fn is_for_an_expired_login(&self, error: &lapin::Error) -> bool {
        self.isolation != Isolation::None
            && reply_code(error) == Some(ACCESS_REFUSED)
            && self.connection.has_login_expired().await
    }

    /// Publishes until no more messages can come and none is awaited, or the channel fails.
    async fn publish(
        &mut self,
        mut channel: Channel,
        confirms: &mut Confirms,
    ) -> lapin::Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        let mut is_open = true;
        let mut silent_since = Instant::now();
        let mut has_nacked = false;
        while is_open || confirms.is_awaiting() {
            let mut outcomes = Vec::new();
            tokio::select! {
                // So that no message is put on a channel that is known to have closed.
                biased;
                event = channel.next_event() => match event {
                    Event::Opened => {}
                    Event::Returned { row_id, reply } => confirms.returned(row_id, reply),
                    Event::Confirmed(confirm) => {
                        outcomes.extend(confirms.confirmed(confirm));
                        silent_since = Instant::now();
                    }
                    Event::Closed(error) if confirms.is_awaiting() => return Err(error),
                    Event::Closed(_) => break,
                },
                count = self.messages.recv_many(&mut batch, 256), if is_open => {
                    is_open = count > 0;
                    let now = Instant::now();
                    for message in batch.drain(..) {
                        let row_id = message.row_id;
                        let arrives_by = now + transit_time(message.size());
                        match channel.publish(*message) {
                            Ok(()) => confirms.published(row_id, arrives_by),
                            Err(cause) => outcomes.push((row_id, Outcome::Refused(Refusal { scope: RefusalScope::Message, cause: cause.into() }))),
                        }
                    }
                }
                _ = ticks.tick(), if confirms.is_awaiting() => {
                    // An alarm stalls every confirm, and sending again would only add copies.
                    if self.connection.is_blocked() {
                        silent_since = Instant::now();
                    }
                    silent_since = silent_since.max(self.connection.moved_at());
                    if let Some(limit) = Instant::now().checked_sub(self.confirm_timeout).filter(|limit| *limit > silent_since) {
                        outcomes.extend(confirms.time_out(limit).map(|row_id| (row_id, Outcome::TimedOut)));
                    }
                    // Retries go elsewhere, so that a late return cannot be taken for theirs.
                    if !outcomes.is_empty() && self.isolation == Isolation::None {
                        self.messages.close();
                        self.connection.retire(SILENT);
                    }
                }
            }
            // On RabbitMQ 3.10, a channel that first meets a quorum queue during an election nacks
            // for as long as the old leader is down. The next opens once it can overtake nothing.
            has_nacked |= outcomes.iter().any(|(_, outcome)| *outcome == Outcome::Nacked);
            if has_nacked && !confirms.is_awaiting() && self.messages.is_empty() {
                self.messages.close();
            }
            self.report(outcomes);
        }
        Ok(())
    }

    /// What an error says about the messages that were unconfirmed on this channel.
    fn blame(&self, error: &lapin::Error) -> Outcome {
        let suspicion = match error.kind() {
            // It was one channel too many that ended the connection, and no message.
            _ if self.connection.channels_at_refusal().is_some() => None,
            ErrorKind::ProtocolError(_) if error.is_amqp_soft_error() => Some(Suspicion::Channel),
            ErrorKind::ProtocolError(reply) if reply.get_id() != CONNECTION_FORCED => {
                Some(Suspicion::Connection)
            }
            // RabbitMQ cuts a long refusal short, even within a character, and the parser refuses that.
            ErrorKind::ParsingError(_) => Some(Suspicion::Connection),
            _ => None,
        };
        let cause = describe(error);
        match (self.isolation, suspicion) {
            (Isolation::OwnChannel, Some(Suspicion::Channel)) | (Isolation::Exclusive, Some(_)) => {
                let scope = match reply_code(error) {
                    _ if suspicion == Some(Suspicion::Connection) => RefusalScope::Connection,
                    // Only its words tell a topic permission from that of the exchange.
                    Some(ACCESS_REFUSED) if cause.contains("access to topic") => {
                        RefusalScope::RoutingKey
                    }
                    Some(ACCESS_REFUSED | NOT_FOUND) => RefusalScope::Exchange,
                    _ => RefusalScope::Message,
                };
                Outcome::Refused(Refusal { scope, cause: cause.into() })
            }
            _ => {
                self.last_error.set(&format!("broker: {cause}"));
                if self.isolation == Isolation::None && suspicion.is_some() {
                    tracing::warn!(
                        cause,
                        "the broker closed the channel; its unconfirmed messages go again, each alone"
                    );
                } else if suspicion.is_none() && self.connection.is_connected() {
                    // Nobody is to blame, so nothing but a new connection can mend it.
                    self.connection.retire(&cause);
                }
                Outcome::Interrupted(suspicion)
            }
        }
    }

    fn report(&self, outcomes: Outcomes) {
        if !outcomes.is_empty() {
            // Nobody listens once the term is over, and then the rows simply stay unsent.
            let _ = self.outcomes.send(outcomes);
        }
    }
}
