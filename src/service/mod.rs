//! The running relay: starts every outbox and inbox beside the HTTP server, and stops them.

mod runtime;
mod signals;
mod systemd;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Span, error_span};

use crate::broker::{BrokerError, BrokerState, Keeper, stay_connected};
use crate::config::{DEFAULT_OUTBOX, Settings};
use crate::domain::trouble::Unwritable;
use crate::http;
use crate::inbox::{Inbox, InboxError, consume};
use crate::relay::{Balancer, Outbox, relay};
use crate::store::{Database, StoreError};
use crate::telemetry::{Health, LastError, Metrics, Traces};

pub use runtime::run_to_end;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Inbox(#[from] InboxError),
    #[error("the drain is incomplete: {0}")]
    Unfinished(Unwritable),
    #[error("cannot listen on {0}: {1}; set http.listen to a free address")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot start: {0}")]
    System(#[from] std::io::Error),
}

#[derive(Clone, Copy, clap::Args)]
pub struct RunOptions {
    /// Create, adopt or upgrade the tables first
    #[arg(long)]
    migrate: bool,
    /// Exit once nothing is due or in flight
    #[arg(long)]
    drain: bool,
}

type Outcome = Result<(), ServiceError>;

pub async fn serve(settings: &Settings, options: RunOptions) -> Outcome {
    let traces =
        settings.otlp.clone().and_then(|otlp| otlp.as_ref().map(Traces::start).transpose());
    let traces = traces.inspect_err(|cause| tracing::warn!(cause, "tracing is off")).ok().flatten();
    let outcome = serve_traced(settings, options, &traces).await;
    if let Some(traces) = traces {
        traces.flush().await;
    }
    outcome
}

async fn serve_traced(
    settings: &Settings,
    RunOptions { migrate, drain }: RunOptions,
    traces: &Option<Traces>,
) -> Outcome {
    let signalled = signals::stop_on_signal()?;
    let stop = signalled.child_token();
    // Also on a panic, so that the other threads end and the process can be restarted.
    let _stop_all = stop.drop_guard_ref();
    let metrics = Arc::new(Metrics::new(Health::new(settings), traces.as_ref()));
    let databases: Vec<_> =
        settings.outboxes.iter().map(|outbox| Database::for_outbox(&outbox.database)).collect();
    let inbox_databases: Vec<_> =
        settings.inboxes.iter().map(|inbox| Database::for_inbox(&inbox.database)).collect();
    match listen(settings, metrics.clone(), &[&databases[..], &inbox_databases].concat()).await {
        // A drain is often run by hand, beside a relay that has the port.
        Err(error) if drain => tracing::warn!(%error, "draining without metrics"),
        result => result?,
    }
    tokio::spawn(systemd::keep_informed(metrics.health.clone(), stop.clone()));

    let keepers = keep_topology(settings, &metrics.health);
    // One shard's wrong password must not take the others down.
    let is_strict = drain || settings.outboxes.len() <= 1;
    let balancer = Arc::new(Balancer::default());
    let outboxes_drained = CancellationToken::new();
    // The last outbox to end drops this.
    let draining = drain.then(|| Arc::new(outboxes_drained.clone().drop_guard()));
    let mut threads = JoinSet::new();
    for (outbox, health, metrics, database) in itertools::izip!(
        settings.outboxes.clone(),
        metrics.health.outboxes.clone(),
        metrics.outboxes.clone(),
        databases
    ) {
        let span = if outbox.name == DEFAULT_OUTBOX {
            Span::none()
        } else {
            error_span!("outbox", name = outbox.name)
        };
        let keeper = keepers[&outbox.broker.login()].clone();
        let balancer = balancer.clone();
        let stop = stop.clone();
        let draining = draining.clone();
        let traces = traces.clone();
        on_own_thread(&mut threads, span, async move || {
            let _draining = draining;
            let (broker_state, broker) = watch::channel(Default::default());
            let outbox = Outbox {
                settings: &outbox,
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
                migrate,
                drain,
            };
            relay_connected(&outbox, broker_state, &stop).await
        });
    }
    drop(draining);
    for (inbox, health, metrics, database) in itertools::izip!(
        settings.inboxes.clone(),
        metrics.health.inboxes.clone(),
        metrics.inboxes.clone(),
        inbox_databases
    ) {
        let keeper = keepers[&inbox.broker.login()].clone();
        let stop = stop.clone();
        let drain = outboxes_drained.clone();
        let traces = traces.clone();
        on_own_thread(&mut threads, error_span!("inbox", queue = inbox.queue), async move || {
            let inbox = Inbox {
                settings: &inbox,
                keeper: &keeper,
                database,
                health,
                metrics,
                traces,
                migrate,
                is_strict,
                drain,
            };
            Ok(consume(&inbox, &stop).await?)
        });
    }

    let mut outcome = Ok(());
    while let Some(ended) = threads.join_next().await {
        let ended = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        if !matches!(ended, Ok(()) | Err(ServiceError::Unfinished(_))) {
            stop.cancel();
        }
        outcome = outcome.and(ended);
    }
    outcome.inspect(|()| {
        tracing::info!("{}", if signalled.is_cancelled() { "stopped" } else { "drained" })
    })
}

/// Starts a keeper for each login to a broker, since only some may be allowed to declare.
fn keep_topology(settings: &Settings, health: &Health) -> HashMap<String, Arc<Keeper>> {
    let mut keepers = HashMap::new();
    for broker in settings.broker_logins() {
        let keeper =
            Arc::new(Keeper::new(broker, settings.topology.clone(), health.topology.clone()));
        keepers.insert(broker.login(), keeper.clone());
        if !settings.topology.is_empty() {
            tokio::spawn(async move { keeper.keep().await });
        }
    }
    keepers
}

/// One core outruns a database, and handing work between threads would cost more than it gains.
/// So each table has one thread, and more tables use more cores.
fn on_own_thread(
    threads: &mut JoinSet<Outcome>,
    span: Span,
    work: impl AsyncFnOnce() -> Outcome + Send + 'static,
) {
    threads.spawn_blocking(move || span.in_scope(|| run_to_end(work()))?);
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

/// The databases are those of the outboxes, and then those of the inboxes.
async fn listen(settings: &Settings, metrics: Arc<Metrics>, databases: &[Database]) -> Outcome {
    let fail = |error| ServiceError::Listen(settings.http.listen, error);
    let listener = TcpListener::bind(settings.http.listen).await.map_err(fail)?;
    let address = listener.local_addr().map_err(fail)?;
    let token = settings.http.token.clone().unwrap_or_else(http::make_token);
    let mut sign_in = "";
    if settings.http.token.is_none() {
        match http::offer_token(settings, address, &token) {
            Ok(()) => sign_in = "; `outbox-relay dashboard` prints a link that signs in",
            Err(error) => {
                tracing::warn!(%error, "cannot hand out the dashboard's token; set http.token to sign in")
            }
        }
    }
    tracing::info!(
        "serving metrics at http://{address}/metrics, and the dashboard at http://{address}/{sign_in}"
    );
    tokio::spawn(http::serve(listener, http::router(settings, metrics, databases, token)));
    Ok(())
}
