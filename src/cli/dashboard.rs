//! `outbox-relay dashboard`

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::failure::Failure;
use super::output::print_line;
use crate::config::Settings;
use crate::http::ask_for_token;

pub async fn execute(settings: &Settings) -> Result<(), Failure> {
    let mut address = settings.http.listen;
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    if settings.http.token.is_some() {
        tracing::info!("sign in with the value of http.token");
        return Ok(print_line(&format!("http://{address}/"))?);
    }
    let (port, token) = ask_for_token(settings).await.map_err(Failure::Other)?;
    if address.port() == 0 {
        address.set_port(port);
    }
    // A browser does not send what follows the #, so no proxy can log it.
    Ok(print_line(&format!("http://{address}/#token={token}"))?)
}
