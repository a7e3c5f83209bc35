//! A running `outbox-relay run`.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use tokio::sync::OnceCell;

use crate::process::{Process, Signal};
use crate::rig::output;
use crate::{await_that, await_value};

/// `TEST_RELAY_BINARY`, or else the one that Cargo built beside the running test or benchmark.
pub fn program() -> Command {
    let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("outbox-relay");
    program_at(std::env::var_os("TEST_RELAY_BINARY").unwrap_or(built.into()))
}

pub fn program_at(path: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(path);
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("OUTBOX_") || name.starts_with("OTEL_"))
    {
        command.env_remove(name);
    }
    command
}

pub struct Relay {
    pub process: Process,
    pub address: String,
    /// The header that signs in, if the relay has made its own token.
    authorization: OnceCell<Option<String>>,
}

impl Relay {
    pub async fn spawn(command: &mut Command, log: &Path) -> Self {
        let mut process = Process::spawn(command, log, Signal::SIGKILL);
        await_that("the relay to listen", async || {
            let was_running = process.is_running();
            let is_listening = process.log().contains("/metrics");
            assert!(is_listening || was_running, "the relay exited");
            is_listening
        })
        .await;
        let address =
            process.log().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned();
        Self::at(process, address)
    }

    pub fn at(process: Process, address: String) -> Self {
        Self { process, address, authorization: OnceCell::new() }
    }

    /// With the token that `dashboard` gives for this relay, unless the settings have one.
    pub async fn signed_in<'a>(&'a self, headers: &[&'a str]) -> Vec<&'a str> {
        let ask = async || {
            let mut command = program();
            command.arg("dashboard").env("OUTBOX_HTTP__LISTEN", &self.address);
            let link = String::from_utf8(output(command).await.stdout).unwrap();
            link.trim()
                .split_once("#token=")
                .map(|(_, token)| format!("Authorization: Bearer {token}"))
        };
        let authorization = self.authorization.get_or_init(ask).await;
        headers.iter().copied().chain(authorization.as_deref()).collect()
    }

    /// The status code and the body.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let headers = match path {
            "/metrics" | "/healthz" => vec!["Host: localhost"],
            _ => self.signed_in(&["Host: localhost"]).await,
        };
        self.request(&format!("GET {path}"), &headers, "").await
    }

    /// A `GET` under `/api/v1`, which must succeed.
    pub async fn read(&self, path: &str) -> Value {
        let (status, body) = self.get(&format!("/api/v1/{path}")).await;
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    pub async fn post(&self, path: &str, fields: &Value) -> (u16, Value) {
        let headers = self.signed_in(&["Host: localhost", "Content-Type: application/json"]).await;
        let (status, body) =
            self.request(&format!("POST /api/v1/{path}"), &headers, &fields.to_string()).await;
        (status, serde_json::from_str(&body).unwrap())
    }

    pub async fn request(
        &self,
        method_and_path: &str,
        headers: &[&str],
        body: &str,
    ) -> (u16, String) {
        let mut stream =
            tokio::net::TcpStream::connect(&self.address).await.expect("the relay is alive");
        let headers = headers.join("\r\n");
        let length = body.len();
        let request = format!(
            "{method_and_path} HTTP/1.0\r\nContent-Length: {length}\r\n{headers}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// The sum of the samples with a name, which is given without `outbox_`. A colon and a
    /// label's value narrow them down.
    pub async fn metric(&self, name: &str) -> Option<f64> {
        let (name, label) = name
            .split_once(':')
            .map_or((name, String::new()), |(name, value)| (name, format!("=\"{value}\"")));
        let (start, (_, text)) = (format!("outbox_{name}"), self.get("/metrics").await);
        let has_name =
            |line: &str| line.strip_prefix(&start).is_some_and(|it| it.starts_with(['{', ' ']));
        let lines = text.lines().filter(|line| has_name(line) && line.contains(&label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a, b| a + b)
    }

    pub async fn await_metric(&self, name: &str, expected: usize) {
        await_value(name, Some(expected as f64), async || self.metric(name).await).await;
    }

    pub async fn await_metric_above(&self, name: &str, floor: f64) {
        await_that(&format!("{name} to pass {floor}"), async || {
            self.metric(name).await > Some(floor)
        })
        .await;
    }

    pub async fn await_status(&self, path: &str, expected: u16) {
        await_value(path, expected, async || self.get(path).await.0).await;
    }

    pub async fn await_log(&self, text: &str) {
        await_that(&format!("{text:?} in the log"), async || self.process.log().contains(text))
            .await;
    }

    /// Sends SIGHUP, and says whether the settings were applied.
    pub async fn reload(&mut self) -> bool {
        let before = self.metric("reloads_total").await.unwrap();
        self.process.signal(Signal::SIGHUP);
        self.await_metric_above("reloads_total", before).await;
        self.metric("reload_failed").await == Some(0.0)
    }

    /// Sends SIGTERM, expects a clean exit, and gives the log.
    pub async fn stop(mut self) -> String {
        self.process.signal(Signal::SIGTERM);
        assert_eq!(self.process.exit_status().await.code(), Some(0));
        self.process.log()
    }
}
