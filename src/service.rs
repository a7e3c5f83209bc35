//! The running relay: wires broker, outbox and HTTP together, and stops them in order.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::admin::DEFAULT_OUTBOX;
use crate::broker::{BrokerError, stay_connected};
use crate::config::Settings;
use crate::relay::{Outbox, relay};
use crate::store::StoreError;
use crate::telemetry::Metrics;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("cannot listen on {0}: {1}; set http.listen to a free address")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot watch for signals: {0}")]
    Signals(std::io::Error),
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

pub async fn serve(
    settings: &Settings,
    RunOptions { migrate, drain }: RunOptions,
) -> Result<(), ServiceError> {
    let stop = stop_on_signal().map_err(ServiceError::Signals)?;
    let mut all_metrics = Metrics::new();
    let metrics = all_metrics.add_outbox(DEFAULT_OUTBOX);
    match listen(settings.listen, all_metrics).await {
        // A drain is often run by hand, beside a relay that has the port.
        Err(error) if drain => tracing::warn!(%error, "draining without metrics"),
        result => result?,
    }

    let (broker_state, broker) = watch::channel(Default::default());
    let outbox = Outbox { settings, metrics, broker, migrate, drain };
    // The connection outlives the relay, which needs it for its last confirms.
    let relay_ended = CancellationToken::new();
    let relaying = async {
        let _ended = relay_ended.drop_guard_ref();
        relay(&outbox, &stop).await.map_err(ServiceError::from)
    };
    let connecting = async {
        Ok(stay_connected(&settings.broker, broker_state, &outbox.metrics, relay_ended.clone())
            .await?)
    };
    tokio::try_join!(relaying, connecting)?;
    tracing::info!("{}", if stop.is_cancelled() { "stopped" } else { "drained" });
    Ok(())
}

async fn listen(address: SocketAddr, metrics: Metrics) -> Result<(), ServiceError> {
    let fail = |error| ServiceError::Listen(address, error);
    let listener = TcpListener::bind(address).await.map_err(fail)?;
    tracing::info!("serving metrics at http://{}/metrics", listener.local_addr().map_err(fail)?);
    tokio::spawn(axum::serve(listener, crate::http::router(Arc::new(metrics))).into_future());
    Ok(())
}

fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        drop(guard);
    });
    Ok(stop)
}
