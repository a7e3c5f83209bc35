//! A private database server that copies another, with each database's default settings.

use crate::database::Connection;
use crate::rig::succeed;
use crate::server::{Server, tool};
use crate::{Flavor, await_that};

/// What lets a MySQL or MariaDB user ask whether a server is a replica.
pub fn monitoring_right(flavor: Flavor) -> &'static str {
    if flavor == Flavor::Mariadb { "SLAVE MONITOR" } else { "REPLICATION CLIENT" }
}

pub struct Replica {
    pub server: Server,
    pub flavor: Flavor,
    /// MySQL only: where its own log stood when it was promoted, as a file and a position.
    promoted_at: Option<(String, String)>,
}

/// A primary, and a replica that has all of it.
pub async fn start_pair(flavor: Flavor, options: &[&str]) -> (Server, Replica) {
    let new_server = |id: u8| {
        let mut server = Server::new(flavor.name());
        server.options = options.iter().map(|it| (*it).to_owned()).collect();
        if flavor != Flavor::Postgres {
            server.options.extend([
                format!("--server-id={id}"),
                "--log-bin=binlog".into(),
                "--binlog-format=ROW".into(),
            ]);
        }
        server
    };
    let mut primary = new_server(1);
    let mut replica = Replica { server: new_server(2), flavor, promoted_at: None };
    if flavor == Flavor::Postgres {
        primary.start().await;
    } else {
        tokio::join!(primary.start(), replica.server.start());
    }
    replica.follow(&primary).await;
    (primary, replica)
}

impl Replica {
    /// MySQL 8 has new words, and MariaDB and MySQL 5.7 the old ones.
    async fn run(&self, server: &Server, sql: &str) -> Vec<Vec<Option<String>>> {
        let version = server.ask("SELECT @@version").await.unwrap();
        let mut sql = sql.to_owned();
        if self.flavor == Flavor::Mariadb || version.starts_with('5') {
            sql = (sql.replace(", GET_SOURCE_PUBLIC_KEY = 1", ""))
                .replace("BINARY LOG", "MASTER")
                .replace("REPLICATION SOURCE", "MASTER")
                .replace("SOURCE", "MASTER")
                .replace("REPLICA", "SLAVE");
        }
        Connection::open(&server.url()).await.run(&sql).await
    }

    async fn log_position(&self, server: &Server) -> (String, String) {
        let status = self.run(server, "SHOW BINARY LOG STATUS").await.remove(0);
        (status[0].clone().unwrap(), status[1].clone().unwrap())
    }

    /// Starts copying. PostgreSQL takes a new copy of the data, and MySQL must have all of it already,
    /// up to the primary's promotion.
    pub async fn follow(&mut self, primary: &Server) {
        if self.flavor == Flavor::Postgres {
            self.server.kill().await;
            let data = self.server.data_folder();
            if data.exists() {
                std::fs::remove_dir_all(&data).unwrap();
            }
            let mut copy = tool("postgres", "pg_basebackup");
            copy.args(["-R", "--no-sync", "-c", "fast", "-d", &primary.url(), "-D"]).arg(data);
            succeed(copy).await;
            self.server.start().await;
        } else {
            let (file, position) = match self.promoted_at.take() {
                Some(position) => position,
                None => self.log_position(primary).await,
            };
            let change = format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'outbox', \
                 SOURCE_PASSWORD = 'outbox', SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {position}, \
                 SOURCE_CONNECT_RETRY = 1, GET_SOURCE_PUBLIC_KEY = 1; START REPLICA",
                primary.port
            );
            self.run(&self.server, &change).await;
        }
        self.catch_up(primary).await;
    }

    /// Waits until it has all that the primary has now. That never comes if a stray write has broken it.
    pub async fn catch_up(&self, primary: &Server) {
        let question = if self.flavor == Flavor::Postgres {
            let position = primary.ask("SELECT pg_current_wal_lsn()::text").await.unwrap();
            format!("SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{position}'")
        } else {
            let (file, position) = self.log_position(primary).await;
            format!("SELECT 1 FROM DUAL WHERE SOURCE_POS_WAIT('{file}', {position}, 1) >= 0")
        };
        await_that("the replica to catch up", async || match self.flavor {
            Flavor::Postgres => self.server.ask(&question).await.is_some(),
            _ => !self.run(&self.server, &question).await.is_empty(),
        })
        .await;
    }

    /// MySQL only: how much it has written by itself, and not copied.
    pub async fn own_writes(&self) -> usize {
        let own_id = self.server.ask("SELECT @@server_id").await;
        let (file, _) = self.log_position(&self.server).await;
        let events = self.run(&self.server, &format!("SHOW BINLOG EVENTS IN '{file}'")).await;
        events.iter().filter(|it| it[2].as_deref() == Some("Xid") && it[3] == own_id).count()
    }

    /// Makes it the primary. The two then change places, so that this stands for the old one.
    pub async fn promote(&mut self, primary: &mut Server) {
        if self.flavor == Flavor::Postgres {
            require_standby(&self.server, false).await;
            self.server.ask("SELECT pg_promote()").await;
        } else {
            self.run(&self.server, "STOP REPLICA").await;
            self.promoted_at = Some(self.log_position(&self.server).await);
            self.run(&self.server, "RESET REPLICA ALL").await;
        }
        std::mem::swap(&mut self.server, primary);
    }
}

/// PostgreSQL only: whether commits wait for a standby.
pub async fn require_standby(server: &Server, is_required: bool) {
    let names = if is_required { "*" } else { "" };
    server.ask(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'")).await;
    server.ask("SELECT pg_reload_conf()").await;
    let is_in_force = match is_required {
        true => "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'",
        false => "SELECT 1 WHERE current_setting('synchronous_standby_names') = ''",
    };
    await_that("the setting to take effect", async || server.ask(is_in_force).await.is_some())
        .await;
}
