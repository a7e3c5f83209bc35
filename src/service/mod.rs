//! The running relay: starts every outbox and inbox beside the HTTP server, reloads them, and stops them.

mod keepers;
mod open_files;
mod part;
mod parts;
mod reload;
mod runtime;
mod signals;
mod systemd;
mod trial;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;

use self::parts::Parts;
use self::reload::Reloader;
use crate::broker::BrokerError;
use crate::config::{Overrides, Settings};
use crate::domain::trouble::Unwritable;
use crate::http::{self, SignIn, Site};
use crate::inbox::InboxError;
use crate::store::StoreError;
use crate::telemetry::{Metrics, Traces};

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
    #[error("{0}")]
    TooFewFiles(String),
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

/// The `overrides` say where a reload finds the settings.
pub async fn serve(settings: &Settings, overrides: &Overrides, options: RunOptions) -> Outcome {
    let traces =
        settings.otlp.clone().and_then(|otlp| otlp.as_ref().map(Traces::start).transpose());
    let traces = traces.inspect_err(|cause| tracing::warn!(cause, "tracing is off")).ok().flatten();
    let outcome = serve_traced(settings, overrides, options, &traces).await;
    if let Some(traces) = traces {
        traces.flush().await;
    }
    outcome
}

async fn serve_traced(
    settings: &Settings,
    overrides: &Overrides,
    options: RunOptions,
    traces: &Option<Traces>,
) -> Outcome {
    open_files::provide_for(settings).map_err(ServiceError::TooFewFiles)?;
    let signalled = signals::stop_on_signal()?;
    let hangups = signals::hangups()?;
    let stop = signalled.child_token();
    // Also on a panic, so that the other threads end and the process can be restarted.
    let _stop_all = stop.drop_guard_ref();
    let site = Arc::new(Site::new(Metrics::new(traces.as_ref())));
    let sign_in = match listen(settings, &site).await {
        // A drain is often run by hand, beside a relay that has the port.
        Err(error) if options.drain => {
            tracing::warn!(%error, "draining without metrics");
            None
        }
        result => Some(result?),
    };
    let parts = Parts::new(site.clone(), traces.clone(), options, stop.clone());
    parts.start(settings);
    tokio::spawn(systemd::keep_informed(site.clone(), stop.clone()));

    let reloading = async {
        match sign_in.filter(|_| !options.drain) {
            Some(sign_in) => {
                let reloader = Reloader::new(settings, overrides, options, &parts, &site, sign_in);
                reloader.run(hangups).await
            }
            None => reload::decline(hangups).await,
        }
    };
    tokio::select! {
        outcome = parts.run() => outcome?,
        never = reloading => match never {},
    }
    tracing::info!("{}", if signalled.is_cancelled() { "stopped" } else { "drained" });
    Ok(())
}

async fn listen(settings: &Settings, site: &Arc<Site>) -> Result<SignIn, ServiceError> {
    let fail = |error| ServiceError::Listen(settings.http.listen, error);
    let listener = TcpListener::bind(settings.http.listen).await.map_err(fail)?;
    let address = listener.local_addr().map_err(fail)?;
    let mut sign_in = SignIn::new(site.clone(), address);
    let hint = match sign_in.admit(settings).await {
        true => "; `outbox-relay dashboard` prints a link that signs in",
        false => "",
    };
    tracing::info!(
        "serving metrics at http://{address}/metrics, and the dashboard at http://{address}/{hint}"
    );
    tokio::spawn(http::serve(listener, http::router(site.clone())));
    Ok(sign_in)
}
