//! Metrics and probes. They answer from memory, and to anyone, so they reveal no row's content.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::access::signed_in;
use crate::config::{User, scrub};
use crate::domain::stall::Stall;
use crate::telemetry::Metrics;

pub fn router(metrics: Arc<Metrics>, users: Arc<[User]>) -> Router {
    let ready = async move |State(metrics): State<Arc<Metrics>>, headers: HeaderMap| {
        readiness(&metrics, signed_in(&headers, &users).is_some())
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(ready))
        .with_state(metrics)
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    let text = metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], text))
}

async fn health(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    verdict(
        (!metrics.health.is_alive()).then(|| "the relay's loop has stopped".to_owned()).into_iter(),
    )
}

/// A stall's cause is often a server's error, which can quote a row's values.
fn readiness(metrics: &Metrics, shows_causes: bool) -> (StatusCode, String) {
    let describe = |stall: Stall| match shows_causes {
        true => scrub(&stall.to_string()),
        false => {
            Stall { cause: "`outbox-relay status` gives the cause".into(), ..stall }.to_string()
        }
    };
    let of_outboxes = metrics.health.outboxes.iter().flat_map(|outbox| {
        let state = outbox.get();
        [
            (!state.is_database_up(), "the database is not usable"),
            (!state.broker_up, "the broker is not connected"),
            (state.broker_trouble.is_some_and(|it| it.is_refusal), "the broker refuses the login"),
            (state.broker_blocked, "the broker blocks publishers"),
        ]
        .map(|(fails, problem)| fails.then(|| problem.to_owned()))
        .into_iter()
        .chain([state.trouble.stall.map(describe)])
        .map(|problem| Some(format!("outbox {}: {}", outbox.name, problem?)))
    });
    let of_inboxes = metrics.health.inboxes.iter().flat_map(|inbox| {
        let state = inbox.get();
        [(!state.database_up, "the database is not usable"), (!state.subscribed, "not subscribed")]
            .map(|(fails, problem)| fails.then(|| problem.to_owned()))
            .into_iter()
            .chain([state.stall().map(describe)])
            .map(|problem| Some(format!("inbox {:?}: {}", inbox.name, problem?)))
    });
    verdict(of_outboxes.chain(of_inboxes).flatten())
}

fn verdict(problems: impl Iterator<Item = String>) -> (StatusCode, String) {
    match itertools::join(problems, "\n") {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems + "\n"),
    }
}
