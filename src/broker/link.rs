//! One connection to one node.

use std::io;
use std::net::Shutdown;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use lapin::tcp::{AsyncTcpStream, OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPUri, AMQPUserInfo};
use lapin::{Connection, ConnectionProperties, ErrorKind};
use secrecy::ExposeSecret;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::config::{BrokerNode, BrokerSettings, read_password};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);
const ACCESS_REFUSED: u16 = 403;
const NOT_ALLOWED: u16 = 530;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const CONNECTION_FORCED: u16 = 320;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BrokerError {
    /// Waiting will not help: a wrong password, vhost or certificate.
    pub is_setup: bool,
    /// The AMQP reply code, if the broker refused a request.
    pub code: Option<u16>,
    /// The client library could not parse what the broker sent.
    pub is_unreadable: bool,
    pub(super) message: String,
}

impl BrokerError {
    pub(super) fn new(cause: &str) -> Self {
        Self {
            is_setup: false,
            code: None,
            is_unreadable: false,
            message: format!("broker: {cause}"),
        }
    }

    pub(super) fn about(self, subject: &impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(NOT_FOUND)
    }
}

pub struct Link {
    pub(super) connection: Connection,
    socket: Socket,
    pub(super) retired: CancellationToken,
}

/// lapin only closes politely, which never finishes on a blocked or silent connection. This second
/// handle on its socket ends it, and its thread, for certain.
struct Socket(std::net::TcpStream);

impl Socket {
    fn shut_down(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl Link {
    pub(super) async fn open(
        node: &BrokerNode,
        settings: &BrokerSettings,
    ) -> Result<Self, BrokerError> {
        let fail = |is_setup, cause: String| BrokerError {
            is_setup,
            code: None,
            is_unreadable: false,
            message: format!("broker {node}: {cause}"),
        };
        let uri = uri(node, settings).map_err(|cause| fail(true, cause))?;
        let tls = tls(settings).map_err(|cause| fail(true, cause))?;
        let timed_out =
            |_| Err(io::Error::new(io::ErrorKind::TimedOut, "no answer within 5s").into());
        timeout(CONNECT_TIMEOUT, Self::connect(node, uri, tls))
            .await
            .unwrap_or_else(timed_out)
            .map_err(|error| {
                let (is_setup, remedy) = match error.kind() {
                    ErrorKind::ProtocolError(reply) if reply.get_id() == ACCESS_REFUSED => {
                        (true, "check the user and password in broker.url")
                    }
                    ErrorKind::ProtocolError(reply) if reply.get_id() == NOT_ALLOWED => {
                        (true, "check the vhost in broker.url, and this user's permissions on it")
                    }
                    ErrorKind::IOError(cause)
                        if node.tls && cause.kind() == io::ErrorKind::InvalidData =>
                    {
                        (true, "check the TLS port, broker.ca_file and broker.cert_file")
                    }
                    _ => (
                        false,
                        "check that RabbitMQ is up, and its scheme, host and port in broker.url",
                    ),
                };
                fail(is_setup, format!("{}; {remedy}", describe(&error)))
            })
    }

    async fn connect(node: &BrokerNode, uri: AMQPUri, tls: OwnedTLSConfig) -> lapin::Result<Self> {
        let tcp =
            tokio::net::TcpStream::connect((node.host.as_str(), node.port)).await?.into_std()?;
        tcp.set_nodelay(true)?;
        let socket = Socket(tcp.try_clone()?);
        let mut stream =
            AsyncTcpStream::Plain(async_compat::Compat::new(tokio::net::TcpStream::from_std(tcp)?));
        if node.tls {
            stream = stream.into_tls(&node.host, tls.as_ref()).await?;
        }
        let stream = Mutex::new(Some(stream));
        let hand_over = async move |_, _| {
            let stream = stream.lock().ok().and_then(|mut stream| stream.take());
            stream.ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
        };
        let properties =
            ConnectionProperties::default().with_connection_name(env!("CARGO_PKG_NAME").into());
        let connection =
            Connection::connector(uri, lapin::runtime::default_runtime()?, hand_over, properties)
                .await?;
        Ok(Self { connection, socket, retired: CancellationToken::new() })
    }

    /// Asks for a new connection. This one lives on for as long as a channel awaits confirms on it.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    pub fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    pub(super) fn is_connected(&self) -> bool {
        self.connection.status().connected()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub(super) fn abort(&self) {
        self.socket.shut_down();
    }

    pub(super) async fn close(&self) {
        let _ = timeout(CLOSE_TIMEOUT, self.connection.close(200, "stopping".into())).await;
        self.abort();
    }
}

/// The broker's own words where there are any.
pub(super) fn describe(error: &lapin::Error) -> String {
    match error.kind() {
        ErrorKind::ProtocolError(reply) => format!("{} {}", reply.get_id(), reply.get_message()),
        ErrorKind::IOError(cause) => cause.to_string(),
        // The parser's own message would quote the bytes, and a returned body may be among them.
        ErrorKind::ParsingError(_) => {
            "the broker's reply is unreadable, as when it refuses a very long non-ASCII name"
                .to_owned()
        }
        _ => error.to_string(),
    }
}

fn uri(node: &BrokerNode, settings: &BrokerSettings) -> Result<AMQPUri, String> {
    let password = settings
        .password_file
        .as_deref()
        .map_or_else(|| Ok(node.password.clone()), read_password)?;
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
