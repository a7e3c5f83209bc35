//! Accepts connections, and keeps those that do nothing from piling up.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tower_http::timeout::RequestBodyTimeoutLayer;

/// Well within the usual 1,024 open files, which delivery needs too.
const MAX_CONNECTIONS: usize = 256;
/// For a client to read an answer, and to send its next request.
const MAX_IDLE: Duration = Duration::from_secs(30);

/// `None` while a request is being answered.
type IdleSince = Option<Instant>;

pub async fn serve(mut listener: TcpListener, router: Router) -> Infallible {
    let router = router.layer(RequestBodyTimeoutLayer::new(MAX_IDLE));
    let mut open: Vec<(JoinHandle<()>, watch::Receiver<IdleSince>)> = Vec::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        open.retain(|(task, _)| !task.is_finished());
        // Turning the new one away would let idle clients lock out the probes.
        if open.len() >= MAX_CONNECTIONS {
            let now = Instant::now();
            let idlest = (0..open.len()).min_by_key(|index| open[*index].1.borrow().unwrap_or(now));
            open.remove(idlest.unwrap_or(0)).0.abort();
        }
        let (idle_since, watcher) = watch::channel(Some(Instant::now()));
        open.push((tokio::spawn(converse(stream, router.clone(), idle_since)), watcher));
    }
}

async fn converse(stream: TcpStream, router: Router, idle_since: watch::Sender<IdleSince>) {
    let router = TowerToHyperService::new(router);
    let mut changes = idle_since.subscribe();
    let answer = service_fn(|request| async {
        idle_since.send_replace(None);
        let response = router.call(request).await;
        idle_since.send_replace(Some(Instant::now()));
        response
    });
    let overdue = async {
        while timeout(MAX_IDLE, changes.changed()).await.is_ok() || changes.borrow().is_none() {}
    };
    tokio::select! {
        ended = http1::Builder::new().serve_connection(TokioIo::new(stream), answer) => {
            if let Err(error) = ended {
                tracing::debug!(%error, "an HTTP connection broke");
            }
        }
        () = overdue => {}
    }
}
