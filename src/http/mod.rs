//! The HTTP server: probes and metrics for anyone, and the dashboard with its guarded API.

mod access;
mod api;
mod dashboard;
mod error;
mod own_token;
mod probes;
mod server;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;

pub use own_token::{ask_for_token, make_token, offer_token};
use secrecy::SecretString;
pub use server::serve;

use crate::config::{Settings, User};
use crate::store::Database;
use crate::telemetry::Metrics;

pub fn router(
    settings: &Settings,
    metrics: Arc<Metrics>,
    databases: &[Database],
    token: SecretString,
) -> Router {
    let users: Arc<[User]> = settings.http.users_with(token).into();
    let api = api::router(settings, metrics.clone(), databases)
        .layer(from_fn_with_state(users.clone(), access::guard));
    probes::router(metrics, users)
        .merge(dashboard::router())
        .nest("/api/v1", api)
        .layer(map_response(confine))
}

/// Nothing that is served may be framed, cached, or run as anything but our own files.
async fn confine(mut response: Response) -> Response {
    const POLICY: &str =
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
