//! Who may read rows and change them: whoever has a user's token, wherever the request comes from.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::Site;
use super::error::ApiError;
use crate::config::{Access, User};

const NO_TOKEN: &str = "send a token in the header Authorization: Bearer TOKEN; \
    it is http.token or one of http.users, or else in the link that `outbox-relay dashboard` prints";

/// Lets the handlers know the `User`.
pub async fn guard(
    State(site): State<Arc<Site>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let users = site.users();
    let Some(user) = signed_in(request.headers(), &users) else {
        return Err(ApiError(StatusCode::UNAUTHORIZED, NO_TOKEN.to_owned()));
    };
    let is_action = !request.method().is_safe();
    if is_action && is_cross_site(request.headers()) {
        let cause = "actions are refused from another site".to_owned();
        return Err(ApiError(StatusCode::FORBIDDEN, cause));
    }
    if is_action && user.access == Access::Read {
        let cause = format!("user {:?} may read, but not act", user.name);
        return Err(ApiError(StatusCode::FORBIDDEN, cause));
    }
    request.extensions_mut().insert(user.clone());
    Ok(next.run(request).await)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Each token is compared in constant time.
pub fn signed_in<'a>(headers: &HeaderMap, users: &'a [User]) -> Option<&'a User> {
    let (scheme, given) = header(headers, "authorization")?.split_once(' ')?;
    let is_theirs =
        |user: &&User| given.trim().as_bytes().ct_eq(user.token.expose_secret().as_bytes()).into();
    users.iter().find(is_theirs).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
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
