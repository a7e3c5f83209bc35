//! A loopback TCP proxy that misbehaves on request.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Pass,
    /// In each direction.
    Delay(Duration),
    /// Bytes a second, in each direction. The proxy takes in up to 64 MB ahead of that, so the sender
    /// cannot see them move.
    ThrottleBuffered(u32),
    /// The same, with the sender held back, as on a slow wire.
    Throttle(u32),
    /// The first of these bytes in each write become the second.
    Replace([u8; 4], [u8; 4]),
    /// The server's answers wait until the mode changes.
    HoldAnswers,
    /// Connections stay open, and never carry anything again. New ones too, while this lasts.
    BlackHole,
    /// Connections are closed. New ones too, while this lasts.
    Refuse,
}

#[derive(Clone, Copy, Default)]
struct State {
    mode: Mode,
    cuts: u32,
    black_holes: u32,
}

pub struct Proxy {
    /// The server's URL, through the proxy.
    pub url: String,
    state: watch::Sender<State>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub async fn to(server_url: &str) -> Self {
        Self::at("127.0.0.1:0", server_url).await
    }

    /// Listens on that loopback address.
    pub async fn at(address: &str, server_url: &str) -> Self {
        let mut url = url::Url::parse(server_url).unwrap();
        let server = url
            .socket_addrs(|| {
                Some(match url.scheme() {
                    "amqp" => 5672,
                    "mysql" | "mariadb" => 3306,
                    _ => 5432,
                })
            })
            .unwrap();
        let listener = TcpListener::bind(address).await.unwrap();
        url.set_ip_host(listener.local_addr().unwrap().ip()).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (state, watcher) = watch::channel(State::default());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                if let Ok(server) = TcpStream::connect(server.as_slice()).await {
                    connections.spawn(carry(client, server, watcher.clone()));
                }
            }
        });
        Self { url: url.into(), state, task }
    }

    pub fn set(&self, mode: Mode) {
        self.state.send_modify(|state| {
            state.mode = mode;
            state.cuts += u32::from(mode == Mode::Refuse);
            state.black_holes += u32::from(mode == Mode::BlackHole);
        });
    }

    /// Closes the current connections.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn carry(mut client: TcpStream, mut server: TcpStream, mut state: watch::Receiver<State>) {
    let start = *state.borrow();
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let both_ways = state.clone();
    let mut holes = state.clone();
    let carrying = async {
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            _ = holes.wait_for(|now| now.mode == Mode::BlackHole || now.black_holes != start.black_holes) => {}
            () = forward(from_client, to_server, both_ways.clone(), false) => return,
            () = forward(from_server, to_client, both_ways.clone(), true) => return,
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        _ = state.wait_for(|now| now.mode == Mode::Refuse || now.cuts != start.cuts) => {}
        () = carrying => {}
    }
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
    is_answer: bool,
) {
    let (sender, mut chunks) = mpsc::channel(1024);
    let reader_state = state.clone();
    let time_for = |bytes: usize, rate: u32| Duration::from_secs(1) * bytes as u32 / rate;
    let reading = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let mode = reader_state.borrow().mode;
            if let Mode::Throttle(rate) = mode {
                sleep(time_for(length, rate)).await;
            }
            let _ = sender.send((Instant::now(), buffer[..length].to_vec())).await;
        }
    };
    let writing = async move {
        while let Some((read_at, mut chunk)) = chunks.recv().await {
            let Ok(mode) = state
                .wait_for(|now| !is_answer || now.mode != Mode::HoldAnswers)
                .await
                .map(|now| now.mode)
            else {
                return;
            };
            match mode {
                Mode::Delay(delay) => sleep_until(read_at + delay).await,
                Mode::ThrottleBuffered(rate) => sleep(time_for(chunk.len(), rate)).await,
                Mode::Replace(old, new) => {
                    if let Some(at) = chunk.windows(old.len()).position(|bytes| bytes == old) {
                        chunk[at..at + new.len()].copy_from_slice(&new);
                    }
                }
                _ => {}
            }
            if to.write_all(&chunk).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(reading, writing);
}
