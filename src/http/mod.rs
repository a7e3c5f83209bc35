//! Metrics and probes. They answer from memory, and reveal no row's content.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::telemetry::Metrics;

pub fn router(metrics: Arc<Metrics>) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(metrics)
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    let text = metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], text))
}

async fn health(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    verdict(
        metrics
            .outboxes
            .iter()
            .filter(|outbox| !outbox.is_turning())
            .map(|_| "the relay's loop has stopped"),
    )
}

async fn readiness(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    verdict(metrics.outboxes.iter().flat_map(|outbox| {
        let checks = [
            (!outbox.is_database_up(), "the database is not usable"),
            (!outbox.broker_up.get(), "the broker is not connected"),
            (outbox.broker_blocked.get(), "the broker blocks publishers"),
        ];
        checks.into_iter().filter_map(|(fails, problem)| fails.then_some(problem))
    }))
}

fn verdict(problems: impl Iterator<Item = &'static str>) -> (StatusCode, String) {
    match itertools::join(problems, "\n") {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems + "\n"),
    }
}
