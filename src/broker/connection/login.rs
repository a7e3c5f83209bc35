//! What it takes to reach one node: its address, TLS and a password.

use std::io;
use std::path::Path;
use std::time::Duration;

use lapin::ErrorKind;
use lapin::tcp::{AsyncTcpStream, OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo};
use secrecy::ExposeSecret;
use tokio::time::timeout;

use super::socket::{Socket, Watched};
use crate::broker::error::{
    ACCESS_REFUSED, BrokerError, BrokerErrorKind, NOT_ALLOWED, describe, reply_code,
};
use crate::config::{BrokerNode, BrokerSettings, Password};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

pub type Stream = AsyncTcpStream<Watched>;

#[derive(Clone)]
pub struct Login {
    node: BrokerNode,
    settings: BrokerSettings,
    /// With the password as it was when this was read.
    pub uri: AMQPUri,
}

impl Login {
    pub fn read(node: &BrokerNode, settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let uri = uri(node, settings).map_err(|cause| unreadable(node, cause))?;
        Ok(Self { node: node.clone(), settings: settings.clone(), uri })
    }

    /// Opens a stream to the node, and has `shake_hands` log in on it.
    pub async fn connect<T, Handshake: Future<Output = lapin::Result<T>>>(
        &self,
        shake_hands: impl FnOnce(Socket, Stream) -> Handshake,
    ) -> Result<T, BrokerError> {
        let node = &self.node;
        let tls = tls(&self.settings).map_err(|cause| unreadable(node, cause))?;
        let connecting = async {
            let (socket, stream) = Socket::connect(&node.host, node.port).await?;
            let mut stream = AsyncTcpStream::Plain(stream);
            if node.tls {
                stream = stream.into_tls(&node.host, tls.as_ref()).await?;
            }
            shake_hands(socket, stream).await
        };
        let timed_out =
            |_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer within 5s").into());
        let result = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(timed_out);
        result.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: lapin::Error) -> BrokerError {
        let setup = |remedy| (BrokerErrorKind::Setup, remedy);
        let (kind, remedy) = match (reply_code(&error), error.kind()) {
            (Some(ACCESS_REFUSED), _) => setup("check the user and password in broker.url"),
            // Only its words tell a limit on a user, vhost or node from a vhost that is not allowed.
            (Some(NOT_ALLOWED), _) if describe(&error).contains("connection limit") => {
                (BrokerErrorKind::Outage, "close other connections, or raise that limit")
            }
            (Some(NOT_ALLOWED), _) => {
                setup("check the vhost in broker.url, and this user's permissions on it")
            }
            (_, ErrorKind::IOError(cause))
                if self.node.tls && cause.kind() == io::ErrorKind::InvalidData =>
            {
                setup("check the TLS port, broker.ca_file and broker.cert_file")
            }
            (_, ErrorKind::IOError(cause)) if cause.kind() == io::ErrorKind::Unsupported => {
                setup("check auth_mechanism in broker.url, and the broker's auth_mechanisms")
            }
            _ => (
                BrokerErrorKind::Outage,
                "check that RabbitMQ is up, and its scheme, host and port in broker.url",
            ),
        };
        BrokerError::new(kind, describe(&error))
            .about(format!("broker {}", self.node))
            .with_remedy(remedy)
            .with_source(error)
    }
}

fn unreadable(node: &BrokerNode, cause: String) -> BrokerError {
    BrokerError::new(BrokerErrorKind::Setup, cause).about(format!("broker {node}"))
}

fn uri(node: &BrokerNode, settings: &BrokerSettings) -> Result<AMQPUri, String> {
    let password =
        settings.password.as_ref().map_or_else(|| Ok(node.password.clone()), Password::read)?;
    Ok(AMQPUri {
        authority: AMQPAuthority {
            userinfo: AMQPUserInfo {
                username: node.user.clone(),
                password: password.expose_secret().to_owned(),
            },
            host: node.host.clone(),
            port: node.port,
        },
        vhost: node.vhost.clone(),
        query: AMQPQueryString {
            heartbeat: Some(node.heartbeat_seconds),
            auth_mechanism: node.external_auth.then(|| "external".parse()).transpose()?,
            ..Default::default()
        },
        ..Default::default()
    })
}

/// Read at every connect, so that renewed certificates need no restart.
fn tls(settings: &BrokerSettings) -> Result<OwnedTLSConfig, String> {
    let read = |path: &Path| {
        std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read {} as PEM: {error}", path.display()))
    };
    let identity = match &settings.identity_files {
        Some((certificate, key)) => {
            Some(OwnedIdentity::PKCS8 { pem: read(certificate)?.into(), key: read(key)?.into() })
        }
        None => None,
    };
    Ok(OwnedTLSConfig { identity, cert_chain: settings.ca_file.as_deref().map(read).transpose()? })
}
