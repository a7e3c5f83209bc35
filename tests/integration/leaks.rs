//! What surrounds delivery cannot slowly choke it.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use testkit::process::{Process, Signal};
use testkit::server::free_port;
use testkit::{DEADLINE, Flavor, Relay, Rig, Row, await_that};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[tokio::test]
async fn a_blocked_standard_error_costs_log_lines_and_nothing_else() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let (_never_read, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 64]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = rig.set("http.listen", &address).command(&["run"]);
    let no_log = rig.write("log", "");
    let process =
        Process::spawn_as_wired(command.stderr(OwnedFd::from(full)), &no_log, Signal::SIGKILL);
    let mut relay = Relay::at(process, address);
    rig.insert([Row::new(1)]).await;
    rig.await_delivered(1).await;

    await_that("lines to be dropped", async || {
        for _ in 0..300 {
            // A reload logs a line, and waits for no disk.
            relay.process.signal(Signal::SIGHUP);
            assert_eq!(relay.get("/healthz").await.0, 200);
        }
        let scrape = relay.get("/metrics").await.1;
        let dropped =
            scrape.lines().find_map(|line| line.strip_prefix("outbox_log_lines_dropped_total "));
        dropped.unwrap() != "0"
    })
    .await;
    rig.insert([Row::new(2)]).await;
    rig.await_delivered(2).await;
    relay.stop().await;
}

async fn await_end(mut stream: TcpStream) {
    // A reset ends it as well as a close does.
    let mut rest = Vec::new();
    assert!(tokio::time::timeout(DEADLINE, stream.read_to_end(&mut rest)).await.is_ok());
}

#[tokio::test]
async fn idle_connections_are_capped_and_closed_and_lock_out_no_probe() {
    let rig = Rig::new(Flavor::Sqlite).await;
    let relay = rig.start().await;
    let sockets = || relay.process.open_files();
    let mut streams = Vec::new();
    for n in 0..400 {
        let mut stream = TcpStream::connect(&relay.address).await.unwrap();
        let sent = [
            "",
            "GET /heal",
            "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
            "POST /api/v1/outboxes/default/replay HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{",
        ];
        stream.write_all(sent[n % sent.len()].as_bytes()).await.unwrap();
        streams.push(stream);
    }
    assert_eq!(relay.get("/healthz").await.0, 200);
    assert!(sockets() < 330, "{} files are open", sockets());
    for stream in streams {
        await_end(stream).await;
    }
}
