//! The socket under a connection, which tells a slow link from a silent one.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_compat::Compat;
use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::Stream;
use tokio::net::TcpStream;

use super::gate::Gate;
use crate::sync::locked;

/// More than heartbeats come to.
const BULK_READ_BYTES: usize = 1024;

type MovedAt = Arc<Mutex<Instant>>;

/// lapin only closes politely, which never finishes on a blocked or silent connection. This second
/// handle on its socket ends it, and its thread, for certain.
pub struct Socket {
    handle: std::net::TcpStream,
    pub gate: Arc<Gate>,
    moved_at: MovedAt,
}

impl Socket {
    pub async fn connect(host: &str, port: u16) -> io::Result<(Self, Watched)> {
        let tcp = TcpStream::connect((host, port)).await?.into_std()?;
        tcp.set_nodelay(true)?;
        // Otherwise the kernel takes megabytes at once, and hides how they move.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(128 << 10)?;
        let moved_at = Arc::new(Mutex::new(Instant::now()));
        let gate = Arc::<Gate>::default();
        let socket =
            Self { handle: tcp.try_clone()?, gate: gate.clone(), moved_at: moved_at.clone() };
        let stream = Compat::new(TcpStream::from_std(tcp)?);
        Ok((socket, Watched { stream, gate, moved_at, is_backed_up: false }))
    }

    /// When it last took bytes that had to wait for it, or gave more than a heartbeat.
    pub fn moved_at(&self) -> Instant {
        *locked(&self.moved_at)
    }

    pub fn shut_down(&self) {
        // It fails only if the peer has done the same.
        let _ = self.handle.shutdown(Shutdown::Both);
        // So that a reader behind the gate comes to the end.
        self.gate.allow(|_| usize::MAX);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// The end of a `Socket` that is read and written.
pub struct Watched {
    stream: Compat<TcpStream>,
    gate: Arc<Gate>,
    moved_at: MovedAt,
    is_backed_up: bool,
}

impl Watched {
    /// lapin takes its type of stream from its runtime.
    pub fn runtime() -> Runtime<RuntimeParts<Tokio, Timers>> {
        Runtime::new(RuntimeParts::new(Tokio::current(), Timers(Tokio::current())))
    }

    fn note_movement(&self) {
        *locked(&self.moved_at) = Instant::now();
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let allowed = ready!(self.gate.poll_credit(context)).min(buffer.len());
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer[..allowed]))?;
        self.gate.spend(read);
        if read >= BULK_READ_BYTES {
            self.note_movement();
        }
        Poll::Ready(Ok(read))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        if std::mem::replace(&mut self.is_backed_up, written.is_pending()) && written.is_ready() {
            self.note_movement();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(context)
    }
}

/// Tokio's timers. It makes no sockets, since lapin is handed one.
#[derive(Clone, Debug)]
pub struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Watched;
    type Sleep = tokio::time::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Watched, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Watched>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
