//! Runs one *part*, which is an outbox or an inbox, with one version of its settings.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, error_span};

use super::{Outcome, RunOptions, ServiceError};
use crate::admin::Target;
use crate::broker::{BrokerState, Keeper, stay_connected};
use crate::config::DEFAULT_OUTBOX;
use crate::http::Served;
use crate::inbox::{Inbox, consume};
use crate::relay::{Balancer, Outbox, relay};
use crate::telemetry::{LastError, Monitor, Traces};

/// All that a part needs on its thread.
pub struct Launch {
    pub served: Arc<Served>,
    pub keeper: Arc<Keeper>,
    pub balancer: Arc<Balancer>,
    pub traces: Option<Traces>,
    pub options: RunOptions,
    /// A fault in the set-up ends the part, if it is there from the start.
    pub is_strict: bool,
    /// In a drain, an inbox goes on until the outboxes can send it no more.
    pub outboxes_drained: CancellationToken,
    pub stop: CancellationToken,
}

impl Launch {
    pub async fn run(self) -> Outcome {
        let Self { served, keeper, balancer, traces, options, is_strict, outboxes_drained, stop } =
            self;
        let database = served.database.clone();
        match (&served.target, served.monitor.clone()) {
            (Target::Outbox(settings), Monitor::Outbox(health, metrics)) => {
                let (broker_state, broker) = watch::channel(Default::default());
                let outbox = Outbox {
                    settings,
                    health,
                    metrics,
                    traces,
                    broker_error: LastError::default(),
                    lease_error: LastError::default(),
                    database,
                    broker,
                    keeper: &keeper,
                    balancer: &balancer,
                    is_strict,
                    migrate: options.migrate,
                    drain: options.drain,
                };
                let span = match settings.name.as_str() {
                    DEFAULT_OUTBOX => Span::none(),
                    name => error_span!("outbox", name),
                };
                // Boxed, since each frame that wraps so large a future may copy it.
                Box::pin(relay_connected(&outbox, broker_state, &stop)).instrument(span).await
            }
            (Target::Inbox(settings), Monitor::Inbox(health, metrics)) => {
                let inbox = Inbox {
                    settings,
                    keeper: &keeper,
                    database,
                    health,
                    metrics,
                    traces,
                    node: Default::default(),
                    migrate: options.migrate,
                    is_strict,
                    drain: outboxes_drained,
                };
                let span = error_span!("inbox", queue = settings.queue);
                Ok(Box::pin(consume(&inbox, &stop)).instrument(span).await?)
            }
            _ => unreachable!("a part is served with a monitor of its own kind"),
        }
    }
}

async fn relay_connected(
    outbox: &Outbox<'_>,
    broker_state: watch::Sender<BrokerState>,
    stop: &CancellationToken,
) -> Outcome {
    // The connection outlives the relay, which needs it for its last confirms.
    let relay_ended = CancellationToken::new();
    let relaying = async {
        let _ended = relay_ended.drop_guard_ref();
        relay(outbox, stop).await?.map_or(Ok(()), |rows| Err(ServiceError::Unfinished(rows)))
    };
    let connecting = async {
        let Outbox { settings, keeper, health, broker_error, is_strict, .. } = outbox;
        let broker = &settings.broker;
        let ended = relay_ended.clone();
        Ok(stay_connected(broker, keeper, *is_strict, broker_state, health, broker_error, ended)
            .await?)
    };
    tokio::try_join!(relaying, connecting).map(drop)
}
