//! Hands messages to channels, and gathers their outcomes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::channel::{ChannelTask, Outcomes};
use super::link::Link;
use crate::domain::message::Message;
use crate::domain::vetting::Travel;
use crate::domain::window::Publish;
use crate::telemetry::LastError;

/// Its queues have no bound of their own: the window limits what enters them.
pub struct Publisher {
    confirm_timeout: Duration,
    last_error: LastError,
    shared: Option<(Arc<Link>, UnboundedSender<Box<Message>>)>,
    /// All that it has published on, while they last.
    links: Vec<Weak<Link>>,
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
            links: Vec::new(),
            channels: JoinSet::new(),
            reports,
            outcomes,
        }
    }

    pub fn publish(&mut self, link: &Arc<Link>, Publish { mut message, travel }: Publish) {
        self.shared.take_if(|(own_link, _)| !Arc::ptr_eq(own_link, link));
        if travel == Travel::Shared
            && let Some((_, shared)) = &self.shared
        {
            match shared.send(message) {
                Ok(()) => return,
                Err(closed) => message = closed.0,
            }
        }
        self.links.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(link));
        self.links.push(Arc::downgrade(link));
        let (sender, messages) = unbounded_channel();
        // Cannot fail: the receiver is right here.
        let _ = sender.send(message);
        let task = ChannelTask {
            link: link.clone(),
            travel,
            confirm_timeout: self.confirm_timeout,
            messages,
            outcomes: self.reports.clone(),
            last_error: self.last_error.clone(),
        };
        self.channels.spawn(task.run());
        if travel == Travel::Shared {
            self.shared = Some((link.clone(), sender));
        }
    }

    /// Ends every connection that owes confirms. Its messages come back as interrupted.
    pub fn abort(&mut self) {
        self.links.drain(..).filter_map(|link| link.upgrade()).for_each(|link| link.abort());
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
