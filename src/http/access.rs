//! Who may read rows and change them: whoever has the token, wherever the request comes from.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::error::ApiError;

const NO_TOKEN: &str = "send the token in the header Authorization: Bearer TOKEN; \
    it is http.token, or else in the link that `outbox-relay dashboard` prints";

pub async fn guard(
    State(token): State<SecretString>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if !has_token(request.headers(), &token) {
        return Err(ApiError(StatusCode::UNAUTHORIZED, NO_TOKEN.to_owned()));
    }
    if is_cross_site(request.headers()) && !request.method().is_safe() {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "actions are refused from another site".to_owned(),
        ));
    }
    Ok(next.run(request).await)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn has_token(headers: &HeaderMap, token: &SecretString) -> bool {
    let (scheme, given) =
        header(headers, "authorization").and_then(|it| it.split_once(' ')).unwrap_or_default();
    let is_right = given.trim().as_bytes().ct_eq(token.expose_secret().as_bytes());
    scheme.eq_ignore_ascii_case("bearer") & bool::from(is_right)
}

/// The browser's own word holds behind a proxy too. Older browsers only tell the origin.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let host = header(headers, "host").unwrap_or_default();
    match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, authority)| authority != host)
        }
        (None, None) => false,
    }
}
