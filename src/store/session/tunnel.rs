//! Lets a driver through a connection that the relay has opened, on a socket that only it may use.
//!
//! The drivers take no stream that is already open. But PostgreSQL's always trusts the system's
//! authorities too and sets the time zone, and MySQL's cannot connect to an address and verify a name.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::connection::CLOSE_TIMEOUT;
use super::trust::{client_config, parameter};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// What the driver puts into its first message.
const TIME_ZONE_PARAMETER: &[u8] = b"\0TimeZone\0UTC";

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The socket, named as PostgreSQL's driver expects. The tunnel lasts as long as the guard.
pub struct Entrance {
    folder: PathBuf,
    port: u16,
    pub guard: DropGuard,
}

impl Entrance {
    pub fn path(&self) -> PathBuf {
        socket_in(&self.folder, self.port)
    }
}

/// Carries bytes as they are.
pub async fn to_address(address: IpAddr, port: u16) -> sqlx::Result<Entrance> {
    let socket = TcpStream::connect((address, port)).await?;
    socket.set_nodelay(true)?;
    Ok(open(Box::new(socket), false)?)
}

/// Does the driver's TLS for it. `roots` replaces the system's authorities.
pub async fn to_postgres(
    options: PgConnectOptions,
    url: &Url,
    address: Option<IpAddr>,
    roots: Option<&str>,
    keeps_server_zone: bool,
) -> sqlx::Result<(PgConnection, DropGuard)> {
    let remote = reach_postgres(&options, url, address, roots).await?;
    let Entrance { folder, port, guard } = open(remote, keeps_server_zone)?;
    Ok((options.socket(folder).port(port).ssl_mode(PgSslMode::Disable).connect().await?, guard))
}

async fn reach_postgres(
    options: &PgConnectOptions,
    url: &Url,
    address: Option<IpAddr>,
    roots: Option<&str>,
) -> sqlx::Result<Box<dyn Stream>> {
    let folder = options.get_socket().cloned().unwrap_or(options.get_host().into());
    if folder.is_absolute() {
        return Ok(Box::new(UnixStream::connect(socket_in(&folder, options.get_port())).await?));
    }
    let mode = options.get_ssl_mode();
    let host = options.get_host().trim_matches(['[', ']']).to_owned();
    let address = address.map(|it| it.to_string()).or_else(|| parameter(url, "hostaddr"));
    let mut socket =
        TcpStream::connect((address.unwrap_or(host.clone()), options.get_port())).await?;
    socket.set_nodelay(true)?;
    if matches!(mode, PgSslMode::Disable) {
        return Ok(Box::new(socket));
    }
    let config = client_config(url, roots, matches!(mode, PgSslMode::VerifyFull))
        .map_err(sqlx::Error::Tls)?;
    socket.write_all(&SSL_REQUEST).await?;
    match (socket.read_u8().await?, mode) {
        (b'S', _) => {}
        (_, PgSslMode::Allow | PgSslMode::Prefer) => return Ok(Box::new(socket)),
        _ => return Err(sqlx::Error::Tls("server does not support TLS".into())),
    }
    let name = ServerName::try_from(host).map_err(|error| sqlx::Error::Tls(error.into()))?;
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, socket).await?))
}

fn socket_in(folder: &Path, port: u16) -> PathBuf {
    folder.join(format!(".s.PGSQL.{port}"))
}

fn open(remote: Box<dyn Stream>, keeps_server_zone: bool) -> io::Result<Entrance> {
    // Linux has sockets with no file, which work where nothing is writable.
    let folder = if cfg!(target_os = "linux") {
        PathBuf::from("\0outbox-relay")
    } else {
        std::env::temp_dir()
    };
    let ended = CancellationToken::new();
    let mut entrance = Entrance { folder, port: 0, guard: ended.clone().drop_guard() };
    let listener = loop {
        entrance.port = fastrand::u16(1..);
        match UnixListener::bind(entrance.path()) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            listener => break listener?,
        }
    };
    let path = entrance.path();
    tokio::spawn(async move {
        // A failure here reaches the driver as a closed connection.
        tokio::select! {
            _ = carry(listener, remote, keeps_server_zone) => {}
            () = async { ended.cancelled().await; tokio::time::sleep(CLOSE_TIMEOUT).await } => {}
        }
        let _ = std::fs::remove_file(path);
    });
    Ok(entrance)
}

async fn carry(
    listener: UnixListener,
    mut remote: Box<dyn Stream>,
    keeps_server_zone: bool,
) -> io::Result<()> {
    let mut local = loop {
        let (local, _) = listener.accept().await?;
        if local.peer_cred()?.pid() == Some(std::process::id() as i32) {
            break local;
        }
    };
    drop(listener);
    if keeps_server_zone {
        // The length counts its own four bytes.
        let mut startup = vec![0; local.read_u32().await?.saturating_sub(4) as usize];
        local.read_exact(&mut startup).await?;
        if let Some(at) =
            startup.windows(TIME_ZONE_PARAMETER.len()).position(|it| it == TIME_ZONE_PARAMETER)
        {
            startup.drain(at..at + TIME_ZONE_PARAMETER.len());
        }
        remote
            .write_all(&[&(startup.len() as u32 + 4).to_be_bytes()[..], &startup].concat())
            .await?;
        remote.flush().await?;
    }
    tokio::io::copy_bidirectional_with_sizes(&mut local, &mut remote, 1 << 16, 1 << 16)
        .await
        .map(drop)
}
