//! Private servers, which a test may harm.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::broker::Broker;
use crate::database::{Connection, Flavor};
use crate::guardian::temporary_folder;
use crate::process::{Process, Signal};
use crate::{await_that, rig::succeed};

const PORTS_PER_SERVER: u16 = 4;

/// Limits how many tests run servers of their own at once.
pub async fn turn() -> SemaphorePermit<'static> {
    static TURNS: Semaphore = Semaphore::const_new(2);
    TURNS.acquire().await.unwrap()
}

fn script() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/server"))
}

/// A program from one of the packages that the scripts install.
pub fn tool(package: &str, program: &str) -> Command {
    let mut command = script();
    command.args(["tool", package, program]);
    command
}

/// The path of a file in one of those packages.
pub async fn library(package: &str, file: &str) -> String {
    let mut command = script();
    command.args(["library", package, file]);
    succeed(command).await.trim().to_owned()
}

/// The first of a few free ports, below the range that the kernel hands out by itself.
pub fn free_port() -> u16 {
    let bind = |port| std::net::TcpListener::bind(("127.0.0.1", port));
    for first in (20_000..32_000).step_by(usize::from(PORTS_PER_SERVER) + 1) {
        // Holding the port after them keeps every other test, in any process, off these.
        if let Ok(claim) = bind(first + PORTS_PER_SERVER)
            && (first..first + PORTS_PER_SERVER).all(|port| bind(port).is_ok())
        {
            std::mem::forget(claim);
            return first;
        }
    }
    panic!("no ports are free");
}

pub struct Server {
    process: Option<Process>,
    kind: &'static str,
    pub port: u16,
    pub options: Vec<String>,
    /// For `scripts/server`, such as a version.
    pub variables: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Server {
    /// Not started yet, so that files can be put in its folder.
    pub fn new(kind: &'static str) -> Self {
        Self {
            process: None,
            kind,
            port: free_port(),
            options: Vec::new(),
            variables: Vec::new(),
            folder: temporary_folder(),
        }
    }

    pub async fn database(flavor: Flavor, options: &[&str]) -> Self {
        let mut server = Self::new(flavor.name());
        server.options = options.iter().map(|option| (*option).to_owned()).collect();
        server.start().await;
        server
    }

    pub async fn rabbitmq(settings: &str) -> Self {
        let mut server = Self::new("rabbitmq");
        server.write("extra.conf", settings);
        server.start().await;
        server
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        path
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Gives the first column of the last row, if there is one.
    pub async fn ask(&self, sql: &str) -> Option<String> {
        Connection::open(&self.url()).await.run(sql).await.pop()?.swap_remove(0)
    }

    pub fn url(&self) -> String {
        match self.kind {
            "rabbitmq" => format!("amqp://guest:guest@127.0.0.1:{}", self.port),
            "pgbouncer" => format!("postgres://outbox:outbox@127.0.0.1:{}/outbox", self.port),
            kind => format!("{kind}://outbox:outbox@127.0.0.1:{}/outbox", self.port),
        }
    }

    fn command(&self, kind: &str) -> Command {
        let mut command = script();
        command.arg(kind).arg(self.folder.path()).arg(self.port.to_string());
        command.envs(self.variables.clone());
        command
    }

    pub fn launch(&mut self) {
        // PostgreSQL's children are in groups of their own. SIGQUIT ends them all, as a crash would.
        let kill_signal = if self.kind == "postgres" { Signal::SIGQUIT } else { Signal::SIGKILL };
        self.process = Some(Process::spawn(
            self.command(self.kind).args(&self.options),
            &self.folder.path().join("output"),
            kill_signal,
        ));
    }

    pub async fn await_ready(&mut self) {
        let url = self.url();
        await_that("the server to start", async || {
            assert!(self.process.as_mut().unwrap().is_running(), "{} exited", self.kind);
            let is_listening = std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok();
            match self.kind {
                "epmd" => is_listening,
                // lapin's connect has been seen to hang on a broker that is starting.
                "rabbitmq" => is_listening && Broker::new(&url).try_channel().await.is_ok(),
                _ => Connection::try_open(&url).await.is_ok(),
            }
        })
        .await;
    }

    pub async fn start(&mut self) {
        self.launch();
        self.await_ready().await;
    }

    pub async fn kill(&mut self) {
        self.process = None;
        // The group's other members may outlive its first by a moment.
        let is_free = |port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
        await_that("the server's ports to be free", async || {
            (self.port..self.port + PORTS_PER_SERVER).all(is_free)
        })
        .await;
    }

    pub async fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        let mut command = self.command("rabbitmqctl");
        command.args(arguments);
        succeed(command).await
    }
}

/// One or more RabbitMQ nodes.
pub struct Cluster {
    pub nodes: Vec<Server>,
    _epmd: Server,
}

impl Cluster {
    pub async fn start(size: usize) -> Self {
        Self::start_with(size, "").await
    }

    /// RabbitMQ saves a new quorum queue's registration lazily, and a kill before then ruins the queue.
    pub async fn save_queues(&self) {
        for node in &self.nodes {
            node.rabbitmqctl(&["eval", "[dets:sync(Table) || Table <- dets:all()]."]).await;
        }
    }

    pub async fn start_with(size: usize, settings: &str) -> Self {
        let mut epmd = Server::new("epmd");
        epmd.start().await;
        let mut nodes: Vec<Server> = (0..size).map(|_| Server::new("rabbitmq")).collect();
        let cookie = format!("{:x}", fastrand::u128(..));
        let mut settings =
            format!("{settings}\ncluster_formation.peer_discovery_backend = classic_config\n");
        for (n, node) in nodes.iter_mut().enumerate() {
            settings += &format!(
                "cluster_formation.classic_config.nodes.{} = rabbit{}@localhost\n",
                n + 1,
                node.port
            );
            node.variables.push(("EPMD_PORT", epmd.port.to_string()));
            node.write(".erlang.cookie", &cookie);
            node.write("extra.conf", &settings);
            node.start().await;
        }
        Self { nodes, _epmd: epmd }
    }
}
