//! The connection that an outbox publishes on.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::protocol::{Event, Shared, Status};
use super::transport::Transport;
use crate::broker::connection::{CLOSE_TIMEOUT, Login, Socket};
use crate::broker::error::{ACCESS_REFUSED, BrokerError, reply_code};
use crate::config::{BrokerNode, BrokerSettings};
use crate::domain::message::Message;
use crate::domain::window::Isolation;
use crate::sync::locked;

/// The broker counts a channel against its limit for a moment after it was told to close it.
const CHANNEL_CLOSING_TIME: Duration = Duration::from_millis(20);

pub struct Connection {
    protocol: Arc<Shared>,
    pub(in crate::broker) status: watch::Receiver<Status>,
    pub node: BrokerNode,
    /// What the broker calls itself.
    pub(in crate::broker) product: String,
    socket: Socket,
    login: Login,
    /// When the last check that the login still works began.
    login_checked_at: Mutex<Option<Instant>>,
    /// How many channels may be open at once, if an earlier connection has run into a limit of the broker's.
    channel_limit: Option<usize>,
    /// Permits for the channels that carry one message each. The shared channel needs one only if there is no other.
    channel_permits: Semaphore,
    /// When the only channel last passed to the next messages, if the broker allows just one.
    last_turn_at: std::sync::Mutex<Option<Instant>>,
    pub(in crate::broker) retired: CancellationToken,
    retired_for: OnceLock<String>,
}

/// It closes when it is dropped.
pub(super) struct Channel {
    id: u16,
    protocol: Arc<Shared>,
    events: UnboundedReceiver<Event>,
}

impl Connection {
    pub(in crate::broker) async fn open(
        node: &BrokerNode,
        settings: &BrokerSettings,
        channel_limit: Option<usize>,
    ) -> Result<Self, BrokerError> {
        Self::connect(node, Login::read(node, settings)?, channel_limit).await
    }

    async fn connect(
        node: &BrokerNode,
        login: Login,
        channel_limit: Option<usize>,
    ) -> Result<Self, BrokerError> {
        let uri = login.uri.clone();
        let shake_hands = |socket, stream| async move {
            Ok((socket, Transport::shake_hands(stream, uri).await?))
        };
        let (socket, transport) = login.connect(shake_hands).await?;
        // Half, since a channel keeps its id for a moment after it has done its work.
        let own_channels = usize::from(transport.limits.channel_max.saturating_sub(1) / 2);
        let own_channels = channel_limit.map_or(own_channels, |limit| own_channels.min(limit - 1));
        let protocol = Arc::new(Shared::new(transport.limits.clone()));
        let status = protocol.lock().status.subscribe();
        let product = transport.product.clone();
        // It ends with the socket.
        tokio::spawn(transport.run(protocol.clone()));
        Ok(Self {
            protocol,
            status,
            node: node.clone(),
            product,
            socket,
            login,
            login_checked_at: Mutex::default(),
            channel_limit,
            channel_permits: Semaphore::new(own_channels.max(1)),
            last_turn_at: Default::default(),
            retired: CancellationToken::new(),
            retired_for: OnceLock::new(),
        })
    }

    /// The shared channel must then close for each message that needs a channel of its own.
    pub(super) fn has_single_channel(&self) -> bool {
        self.channel_limit == Some(1)
    }

    /// Waits until a channel of this kind may be opened.
    pub(super) async fn channel_permit(&self, isolation: Isolation) -> Option<SemaphorePermit<'_>> {
        if isolation == Isolation::None && !self.has_single_channel() {
            return None;
        }
        let permit = self.channel_permits.acquire().await.ok();
        if self.channel_limit.is_some() {
            sleep(CHANNEL_CLOSING_TIME).await;
        }
        if self.has_single_channel() {
            *locked(&self.last_turn_at) = Some(Instant::now());
        }
        permit
    }

    /// How many channels were open, if the broker has ended the connection rather than open another. A limit
    /// on a user's or a node's channels is not told in the handshake, and shows only in this way.
    pub(in crate::broker) fn channels_at_refusal(&self) -> Option<usize> {
        self.protocol.lock().channels_at_refusal
    }

    pub(super) async fn open_channel(&self) -> lapin::Result<Channel> {
        let (id, events) = self.protocol.lock().open_channel()?;
        let mut channel = Channel { id, protocol: self.protocol.clone(), events };
        match channel.next_event().await {
            Event::Closed(error) => Err(error),
            _ => Ok(channel),
        }
    }

    /// A token that has expired gets the same 403 as a forbidden exchange, and the connection stays
    /// open. Logging in once more with the same password tells the two apart.
    pub(super) async fn has_login_expired(&self) -> bool {
        let asked_at = Instant::now();
        let mut checked_at = self.login_checked_at.lock().await;
        if *checked_at >= Some(asked_at) {
            return false;
        }
        let began_at = Instant::now();
        let code = |error: &BrokerError| reply_code(error.source()?.downcast_ref()?);
        match Self::connect(&self.node, self.login.clone(), None).await {
            Ok(connection) => connection.close().await,
            Err(error) if code(&error) == Some(ACCESS_REFUSED) => return true,
            // That says nothing of the login, so the refusal stands and is recorded.
            Err(_) => {}
        }
        *checked_at = Some(began_at);
        false
    }

    /// Asks for a new connection. This one lives on for as long as a channel awaits confirms on it.
    pub fn retire(&self, cause: &str) {
        self.retired_for.get_or_init(|| cause.to_owned());
        self.retired.cancel();
    }

    pub(in crate::broker) fn retired_for(&self) -> &str {
        self.retired_for.get().map_or("", String::as_str)
    }

    /// When bytes were last seen to move through a link that holds them up.
    pub fn moved_at(&self) -> Instant {
        self.socket.moved_at()
    }

    /// Until then, messages may have been on their way or waiting their turn for the only channel, so
    /// that a missing confirm says nothing about their destination.
    pub fn silence_counts_from(&self) -> Instant {
        let moved_at = self.moved_at();
        locked(&self.last_turn_at).map_or(moved_at, |turn_at| turn_at.max(moved_at))
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    pub(in crate::broker) fn is_connected(&self) -> bool {
        !matches!(*self.status.borrow(), Status::Ended(_))
    }

    pub(super) fn is_blocked(&self) -> bool {
        matches!(*self.status.borrow(), Status::Blocked(_))
    }

    pub(in crate::broker) fn abort(&self) {
        self.socket.shut_down();
    }

    pub(in crate::broker) async fn close(&self) {
        self.protocol.lock().close();
        let mut status = self.status.clone();
        let _ = timeout(CLOSE_TIMEOUT, status.wait_for(|it| matches!(it, Status::Ended(_)))).await;
        self.abort();
    }
}

impl Channel {
    /// Fails with the reason why this message cannot be sent.
    pub fn publish(&self, message: Message) -> Result<(), String> {
        self.protocol.lock().publish(self.id, message)
    }

    /// Safe to cancel.
    pub async fn next_event(&mut self) -> Event {
        let closed = || Event::Closed(lapin::ErrorKind::InvalidChannel(self.id).into());
        self.events.recv().await.unwrap_or_else(closed)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.protocol.lock().close_channel(self.id);
    }
}
