//! Metrics and probes. They answer from memory, and to anyone, so they reveal no row's content.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use super::Site;
use super::access::signed_in;
use crate::config::scrub;
use crate::domain::stall::Stall;
use crate::telemetry::{Health, Metrics};

/// For a rollout. A stall follows the lease from pod to pod, so it says nothing of whether a new pod is fit.
const IGNORING_STALLS: &str = "ignore=stalls";

pub fn router(site: Arc<Site>) -> Router {
    let ready = async |State(site): State<Arc<Site>>, RawQuery(query), headers: HeaderMap| {
        let shows_causes = signed_in(&headers, &site.users()).is_some();
        readiness(site.health(), query.as_deref() != Some(IGNORING_STALLS), shows_causes)
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(ready))
        .with_state(site)
}

async fn scrape(State(site): State<Arc<Site>>) -> Result<impl IntoResponse, StatusCode> {
    let text = site.metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], text))
}

async fn health(State(site): State<Arc<Site>>) -> impl IntoResponse {
    verdict(
        (!site.health().is_alive()).then(|| "the relay's loop has stopped".to_owned()).into_iter(),
    )
}

/// A stall's cause is often a server's error, which can quote a row's values.
fn readiness(health: &Health, counts_stalls: bool, shows_causes: bool) -> (StatusCode, String) {
    let describe = |stall: Stall| match shows_causes {
        true => scrub(&stall.to_string()),
        false => {
            Stall { cause: "`outbox-relay status` gives the cause".into(), ..stall }.to_string()
        }
    };
    let of_outboxes = health.outboxes().into_iter().flat_map(|(outbox, _)| {
        let state = outbox.get();
        [
            (
                !state.lease_readable || (counts_stalls && state.term.table_failing),
                "the database is not usable",
            ),
            (!state.broker_up, "the broker is not connected"),
            (state.broker_trouble.is_some_and(|it| it.is_refusal), "the broker refuses the login"),
            (state.broker_blocked, "the broker blocks publishers"),
        ]
        .map(|(fails, problem)| fails.then(|| problem.to_owned()))
        .into_iter()
        .chain([state.trouble.stall.filter(|_| counts_stalls).map(describe)])
        .map(move |problem| Some(format!("outbox {}: {}", outbox.name, problem?)))
    });
    let of_inboxes = health.inboxes().into_iter().flat_map(|(inbox, _)| {
        let state = inbox.get();
        [(!state.database_up, "the database is not usable"), (!state.subscribed, "not subscribed")]
            .map(|(fails, problem)| fails.then(|| problem.to_owned()))
            .into_iter()
            .chain([state.stall().filter(|_| counts_stalls).map(describe)])
            .map(move |problem| Some(format!("inbox {:?}: {}", inbox.name, problem?)))
    });
    verdict(of_outboxes.chain(of_inboxes).flatten())
}

fn verdict(problems: impl Iterator<Item = String>) -> (StatusCode, String) {
    match itertools::join(problems, "\n") {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems + "\n"),
    }
}
