//! Hands messages to channels, and gathers their outcomes.
//!
//! This path speaks AMQP by itself, with the client library's frame types. The library's own channels
//! cost a thread and several promises for each message, and do not keep returns and confirms in order.

mod channel;
mod confirms;
mod connection;
mod direct;
mod protocol;
mod transport;

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

pub use self::channel::SILENT;
use self::channel::{ChannelTask, Outcomes};
pub use self::connection::Connection;
pub use self::direct::DirectPublisher;
pub(super) use self::protocol::Status;
use crate::domain::message::Message;
use crate::domain::window::Isolation;
use crate::domain::window::Publish;
use crate::telemetry::LastError;

/// Its queues have no bound of their own: the window limits what enters them.
pub struct Publisher {
    confirm_timeout: Duration,
    last_error: LastError,
    shared: Option<(Arc<Connection>, UnboundedSender<Box<Message>>)>,
    /// All that it has published on, while they last.
    connections: Vec<Weak<Connection>>,
    channels: JoinSet<()>,
    reports: UnboundedSender<Outcomes>,
    outcomes: UnboundedReceiver<Outcomes>,
}

impl Publisher {
    pub fn new(confirm_timeout: Duration, last_error: LastError) -> Self {
        let (reports, outcomes) = unbounded_channel();
        Self {
            confirm_timeout,
            last_error,
            shared: None,
            connections: Vec::new(),
            channels: JoinSet::new(),
            reports,
            outcomes,
        }
    }

    pub fn publish(
        &mut self,
        connection: &Arc<Connection>,
        Publish { mut message, isolation }: Publish,
    ) {
        let needs_its_place = isolation != Isolation::None && connection.has_single_channel();
        // Without its sender, the shared channel closes once it has all its confirms.
        self.shared.take_if(|(own, _)| needs_its_place || !Arc::ptr_eq(own, connection));
        if isolation == Isolation::None
            && let Some((_, shared)) = &self.shared
        {
            match shared.send(message) {
                Ok(()) => return,
                Err(closed) => message = closed.0,
            }
        }
        self.connections
            .retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(connection));
        self.connections.push(Arc::downgrade(connection));
        let (sender, messages) = unbounded_channel();
        // Cannot fail: the receiver is right here.
        let _ = sender.send(message);
        let task = ChannelTask {
            connection: connection.clone(),
            isolation,
            confirm_timeout: self.confirm_timeout,
            messages,
            outcomes: self.reports.clone(),
            last_error: self.last_error.clone(),
        };
        self.channels.spawn(task.run());
        if isolation == Isolation::None {
            self.shared = Some((connection.clone(), sender));
        }
    }

    /// Ends every connection that owes confirms. Its messages come back as interrupted.
    pub fn abort(&mut self) {
        self.connections
            .drain(..)
            .filter_map(|connection| connection.upgrade())
            .for_each(|connection| connection.abort());
    }

    /// The next outcomes, by row id. Safe to cancel.
    pub async fn outcomes(&mut self) -> Outcomes {
        loop {
            tokio::select! {
                Some(outcomes) = self.outcomes.recv() => return outcomes,
                Some(ended) = self.channels.join_next() => {
                    // Its rows would wait forever, while a restart sends them again.
                    if let Err(error) = ended && error.is_panic() {
                        std::panic::resume_unwind(error.into_panic());
                    }
                }
            }
        }
    }
}
