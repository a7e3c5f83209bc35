//! Who may read rows and change them.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;
use url::{Host, Url};

use super::error::ApiError;
use crate::config::HttpSettings;

pub async fn guard(
    State(settings): State<HttpSettings>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    check(&settings, request.method(), request.headers())
        .map_err(|(status, cause)| ApiError(status, cause.to_owned()))?;
    Ok(next.run(request).await)
}

fn check(
    settings: &HttpSettings,
    method: &Method,
    headers: &HeaderMap,
) -> Result<(), (StatusCode, &'static str)> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    match &settings.token {
        Some(token) => {
            let (scheme, given) =
                header("authorization").and_then(|it| it.split_once(' ')).unwrap_or_default();
            let is_right = given.trim().as_bytes().ct_eq(token.expose_secret().as_bytes());
            if !(scheme.eq_ignore_ascii_case("bearer") & bool::from(is_right)) {
                return Err((
                    StatusCode::UNAUTHORIZED,
                    "send http.token in the header Authorization: Bearer TOKEN",
                ));
            }
        }
        // Another site's page can point its own name at the loopback address, but keeps that name.
        None if settings.listen.ip().is_loopback() && is_loopback(host) => {}
        None => {
            return Err((
                StatusCode::FORBIDDEN,
                "rows are served on loopback only; set http.token to reach them from elsewhere",
            ));
        }
    }
    // The browser's own word holds behind a proxy too. Older browsers only tell the origin.
    let is_cross_site = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, authority)| authority != host)
        }
        (None, None) => false,
    };
    if is_cross_site && !method.is_safe() {
        return Err((StatusCode::FORBIDDEN, "actions are refused from another site"));
    }
    Ok(())
}

fn is_loopback(authority: &str) -> bool {
    let url = Url::parse(&format!("http://{authority}"))
        .ok()
        .filter(|_| !authority.contains(['@', '/', '\\', '?', '#']));
    match url.as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_served(listen: &str, host: &str) -> bool {
        let settings = HttpSettings { listen: listen.parse().unwrap(), token: None };
        let headers = HeaderMap::from_iter([(axum::http::header::HOST, host.parse().unwrap())]);
        check(&settings, &Method::GET, &headers).is_ok()
    }

    #[test]
    fn without_a_token_both_the_listener_and_the_host_must_be_loopback() {
        for host in ["localhost", "LOCALHOST:9672", "127.0.0.1:1", "[::1]:9672"] {
            assert!(is_served("127.0.0.1:1", host) && is_served("[::1]:1", host), "{host}");
            assert!(!is_served("0.0.0.0:1", host) && !is_served("192.0.2.1:1", host), "{host}");
        }
        for host in
            ["", "example.org", "localhost.example.org", "127.0.0.1.example.org", "a@localhost"]
        {
            assert!(!is_served("127.0.0.1:1", host), "{host}");
        }
    }
}
