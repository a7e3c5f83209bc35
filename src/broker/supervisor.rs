//! Keeps a connection to some node of the broker, and tells the relay how it stands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::error::{BrokerError, BrokerErrorKind, describe};
use super::keeper::Keeper;
use super::publish::{Connection, Status};
use crate::config::BrokerSettings;
use crate::domain::retry::Reconnects;
use crate::telemetry::{Condition, LastError, OutboxHealth};

/// A connection that is given up sooner than this is not replaced at once.
const SHORT_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub enum BrokerState {
    /// The first attempt to connect is not over.
    #[default]
    Unknown,
    Down,
    /// An alarm has stopped all publishers.
    Blocked,
    Up(Arc<Connection>),
}

impl BrokerState {
    pub fn is_connected(&self) -> bool {
        matches!(self, Self::Blocked | Self::Up(_))
    }
}

/// Runs until `stop`. Fails only if `is_strict`, on a fault in the settings, before it ever connected.
pub async fn stay_connected(
    settings: &BrokerSettings,
    keeper: &Keeper,
    is_strict: bool,
    state: watch::Sender<BrokerState>,
    health: &OutboxHealth,
    last_error: &LastError,
    stop: CancellationToken,
) -> Result<(), BrokerError> {
    let announce = |now: BrokerState| {
        let is_blocked = matches!(now, BrokerState::Blocked);
        health.update(|it| (it.broker_up, it.broker_blocked) = (now.is_connected(), is_blocked));
        state.send_replace(now);
    };
    let mut condition = Condition::new("reach the broker").reporting_to(last_error);
    let mut reconnects = Reconnects::default();
    let mut replacements = Reconnects::default();
    let mut may_fail = is_strict;
    let mut is_replacing = false;
    let mut first_node = 0;
    let mut channel_limit = None;
    loop {
        let mut setup_fault = None;
        let mut troubles = Vec::new();
        let mut connected = None;
        for (index, node) in
            settings.nodes.iter().enumerate().cycle().skip(first_node).take(settings.nodes.len())
        {
            match stop.run_until_cancelled(Connection::open(node, settings, channel_limit)).await {
                None => return Ok(()),
                Some(Ok(connection)) => {
                    first_node = index + 1;
                    connected = Some((Arc::new(connection), node));
                    break;
                }
                Some(Err(error)) if error.kind == BrokerErrorKind::Setup && may_fail => {
                    setup_fault = Some(error)
                }
                Some(Err(error)) => {
                    condition.failed(&error);
                    troubles.push(error.as_trouble());
                }
            }
        }
        // A node that refuses the login says more than one that is down.
        let trouble = troubles.into_iter().max_by_key(|it| it.is_refusal);
        health.update(|it| it.broker_trouble = trouble.filter(|_| connected.is_none()));
        if let Some((connection, node)) = connected {
            may_fail = false;
            reconnects = Reconnects::default();
            condition.succeeded();
            tracing::info!("connected to the broker at {node}");
            // Rows wait for the topology, or they could miss a queue that is about to be bound. When
            // a stalled connection is replaced, the other destinations must not wait for that.
            if !std::mem::take(&mut is_replacing) {
                stop.run_until_cancelled(keeper.prepare_for_publishing()).await;
            }
            let up_since = Instant::now();
            let lost_for = tokio::select! {
                cause = follow(&connection, &announce) => Some(cause),
                () = connection.retired.cancelled() => None,
                () = stop.cancelled() => {
                    connection.close().await;
                    return Ok(());
                }
            };
            lower_channel_limit(&mut channel_limit, &connection);
            let Some(cause) = lost_for else {
                let cause = connection.retired_for();
                tracing::warn!(cause, "opening another connection to the broker");
                last_error.set(&format!("broker {node}: {cause}"));
                if up_since.elapsed() < SHORT_LIFE {
                    stop.run_until_cancelled(sleep(replacements.next_delay())).await;
                } else {
                    replacements = Reconnects::default();
                }
                is_replacing = connection.is_connected();
                continue;
            };
            tracing::warn!(cause, "lost the broker at {node}");
            last_error.set(&format!("broker {node}: {cause}"));
            connection.abort();
        } else if let Some(error) = setup_fault {
            return Err(error);
        }
        announce(BrokerState::Down);
        stop.run_until_cancelled(sleep(reconnects.next_delay())).await;
    }
}

/// Goes down to half of the channels that were open at a refusal, which leaves room for those that are
/// closing and for the user's other connections. If none was open, no limit of ours would have helped.
fn lower_channel_limit(limit: &mut Option<usize>, connection: &Connection) {
    let Some(open @ 1..) = connection.channels_at_refusal() else { return };
    let lowered = open.min(limit.unwrap_or(open)).div_ceil(2);
    if limit.replace(lowered) != Some(lowered) {
        tracing::warn!("the broker limits this user's channels; making do with {lowered}");
    }
}

/// Reports alarms until the connection ends, and gives the cause.
async fn follow(connection: &Arc<Connection>, announce: &impl Fn(BrokerState)) -> String {
    let mut changes = connection.status.clone();
    let mut was_blocked = false;
    loop {
        let status = changes.borrow_and_update().clone();
        match status {
            Status::Up => {
                if std::mem::take(&mut was_blocked) {
                    tracing::info!("the broker accepts publishes again");
                }
                announce(BrokerState::Up(connection.clone()));
            }
            Status::Blocked(alarm) => {
                tracing::warn!(
                    alarm,
                    "the broker blocks publishers; waiting for its alarm to clear"
                );
                was_blocked = true;
                announce(BrokerState::Blocked);
            }
            Status::Ended(error) => return describe(&error),
        }
        changes.changed().await.expect("the connection holds the sender");
    }
}
