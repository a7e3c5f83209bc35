//! The HTTP server: probes and metrics for anyone, and the dashboard with its guarded API.

mod access;
mod api;
mod dashboard;
mod error;
mod own_token;
mod probes;
mod server;
mod site;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;

pub use api::Served;
pub use own_token::{SignIn, ask_for_token};
pub use server::serve;
pub use site::Site;

pub fn router(site: Arc<Site>) -> Router {
    probes::router(site.clone())
        .merge(dashboard::router())
        .nest(api::BASE_PATH, api::router(site))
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
