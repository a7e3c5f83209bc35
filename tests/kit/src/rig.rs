//! One test's own table, exchange and queue, which all share a name, and its settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use itertools::Itertools;
use lapin::message::Delivery;
use tempfile::TempDir;

use crate::broker::{Broker, body, header};
use crate::database::{Connection, Flavor, Rows};
use crate::guardian::{Watch, temporary_folder};
use crate::relay::{Relay, program};
use crate::{DEADLINE, Row, await_value, shared_url};

/// The routing keys that reach the rig's queue.
pub const BINDING: &str = "ok.#";

pub struct Rig {
    pub flavor: Flavor,
    /// Stands in for `{t}` in SQL and in the settings file.
    pub name: String,
    pub database_url: String,
    pub broker: Broker,
    pub folder: TempDir,
    /// The server's default is SERIALIZABLE, under which other transactions could abort the test's own statements.
    pub avoids_default_isolation: bool,
    variables: BTreeMap<String, String>,
    file: Option<PathBuf>,
    is_shared: bool,
    has_own_user: bool,
}

impl Rig {
    /// On the shared servers, migrated.
    pub async fn new(flavor: Flavor) -> Self {
        let rig = Self::unmigrated(flavor).await;
        rig.succeed(&["migrate"]).await;
        rig
    }

    pub async fn unmigrated(flavor: Flavor) -> Self {
        Self::on(flavor, None, None, &[]).await
    }

    /// On the given servers, or else the shared ones, with no table yet.
    pub async fn on(
        flavor: Flavor,
        database_url: Option<String>,
        broker_url: Option<String>,
        queue_arguments: &[(&str, &str)],
    ) -> Self {
        let folder = temporary_folder();
        let name = format!("t{:012x}", fastrand::u64(..1 << 48));
        let is_shared = database_url.is_none() || broker_url.is_none();
        let database_url = database_url.unwrap_or_else(|| match flavor {
            Flavor::Sqlite => format!("sqlite://{}/outbox.db", folder.path().display()),
            _ => shared_url(&format!("TEST_{}_URL", flavor.name().to_uppercase())),
        });
        let broker = Broker::new(&broker_url.unwrap_or_else(|| shared_url("TEST_AMQP_URL")));
        broker.declare_exchange(&name, false).await;
        broker.declare_queue(&name, queue_arguments).await;
        broker.bind(&name, &name, BINDING).await;
        let settings = [
            ("database.url", database_url.as_str()),
            ("database.table", &name),
            ("broker.url", &broker.url),
            ("http.listen", "127.0.0.1:0"),
            ("retry.initial", "100ms"),
            ("retry.max", "1s"),
            ("retry.max_attempts", "0"),
            ("relay.sweep_interval", "1h"),
        ];
        let variables = settings.map(|(key, value)| (variable(key), value.to_owned())).into();
        Self {
            flavor,
            name,
            database_url,
            broker,
            folder,
            variables,
            file: None,
            is_shared,
            has_own_user: false,
            avoids_default_isolation: false,
        }
    }

    /// For the commands started from now on. An empty value restores the default.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.export(&variable(key), value)
    }

    /// The same for any environment variable.
    pub fn export(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.variables.insert(name.to_owned(), value.to_string());
        self
    }

    /// Gives the commands started from now on a settings file.
    pub fn configure(&mut self, toml: &str) -> &mut Self {
        self.file = Some(self.write("settings.toml", self.fill(toml)));
        self
    }

    /// Makes the commands started from now on use a new user, with the rig's name and the listed grants.
    pub async fn use_own_user(&mut self) -> &mut Self {
        self.sql(self.flavor.pick(
            "CREATE USER {t} PASSWORD 'relay'",
            "CREATE USER {t} IDENTIFIED BY 'relay'",
            "",
        ))
        .await;
        self.sql("GRANT SELECT, UPDATE ON {t} TO {t}; GRANT SELECT, UPDATE ON {t}_lease TO {t}; GRANT SELECT ON {t}_migrations TO {t}").await;
        self.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON {t}_relay_log TO {t}").await;
        let mut url = url::Url::parse(&self.database_url).unwrap();
        url.set_username(&self.name).and(url.set_password(Some("relay"))).unwrap();
        self.has_own_user = true;
        self.set("database.url", url)
    }

    /// The grants that receivers and replays in the background need.
    pub async fn grant_receipts(&self, user: &str) {
        for table in ["receipts", "replays", "resends"] {
            self.sql(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {{t}}_{table} TO {user}"))
                .await;
        }
    }

    /// Where the receipts for the rig's outbox go.
    pub async fn receipt_queue(&self) -> String {
        receipt_queue(&self.column("SELECT outbox_id FROM {t}_lease").await[0])
    }

    /// Runs no outbox, and makes the rig's table the inbox of the queue `{t}.in`.
    pub fn as_inbox(&mut self, inbox_keys: &str, queue_keys: &str) -> &mut Self {
        self.broker.own(&self.fill("{t}.in"));
        self.set("relay.enabled", false).configure(&format!(
            "[[inboxes]]\nqueue = '{{t}}.in'\ntable = '{{t}}'\n{inbox_keys}\n\
             [[topology.queues]]\nname = '{{t}}.in'\n{queue_keys}"
        ))
    }

    pub fn fill(&self, text: &str) -> String {
        text.replace("{t}", &self.name)
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(file);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = program();
        command.args(self.file.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]));
        command
            .args(arguments.iter().map(|argument| self.fill(argument)))
            .current_dir(&self.folder);
        command.envs(&self.variables);
        command
    }

    /// Expects success, and gives standard output.
    pub async fn succeed(&self, arguments: &[&str]) -> String {
        succeed(self.command(arguments)).await
    }

    pub async fn drain(&self) {
        self.succeed(&["run", "--drain"]).await;
    }

    /// Expects success, and gives the result of `--json`.
    pub async fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.succeed(&[arguments, &["--json"]].concat()).await).unwrap()
    }

    /// Expects this exit status and this cause, and gives standard output.
    pub async fn fail(&self, arguments: &[&str], status: i32, cause: &str) -> String {
        let result = output(self.command(arguments)).await;
        let stderr = String::from_utf8_lossy(&result.stderr);
        let is_expected =
            result.status.code() == Some(status) && stderr.contains(&self.fill(cause));
        assert!(is_expected, "{arguments:?}: {}\n{stderr}", result.status);
        String::from_utf8(result.stdout).unwrap()
    }

    pub async fn status(&self) -> serde_json::Value {
        self.json(&["status"]).await["outboxes"][0].take()
    }

    /// What `doctor` says under one check, a cause on each line.
    pub async fn finding(&self, check: &str) -> String {
        let printed = output(self.command(&["doctor", "--json"])).await.stdout;
        let report: serde_json::Value = serde_json::from_slice(&printed).unwrap();
        let findings = report["findings"].as_array().unwrap().iter();
        findings
            .filter(|it| it["check"] == check)
            .map(|it| it["cause"].as_str().unwrap())
            .join("\n")
    }

    pub async fn start(&self) -> Relay {
        self.spawn(self.command(&["run"])).await
    }

    pub async fn spawn(&self, mut command: Command) -> Relay {
        Relay::spawn(
            &mut command,
            &self.folder.path().join(format!("relay-{:08x}.log", fastrand::u32(..))),
        )
        .await
    }

    pub async fn connect(&self) -> Connection {
        let mut connection = Connection::open(&self.database_url).await;
        if self.avoids_default_isolation {
            let session = self.flavor.pick("SESSION CHARACTERISTICS AS", "SESSION", "");
            connection
                .run(&format!("SET {session} TRANSACTION ISOLATION LEVEL READ COMMITTED"))
                .await;
        }
        connection
    }

    pub async fn sql(&self, sql: &str) -> Rows {
        self.connect().await.run(&self.fill(sql)).await
    }

    /// The first column of each row, with NULL as "NULL".
    pub async fn column(&self, sql: &str) -> Vec<String> {
        self.sql(sql)
            .await
            .into_iter()
            .map(|mut row| row.swap_remove(0).unwrap_or("NULL".into()))
            .collect()
    }

    pub async fn count(&self, condition: &str) -> usize {
        self.column(&format!("SELECT COUNT(*) FROM {{t}} WHERE {condition}")).await[0]
            .parse()
            .unwrap()
    }

    pub async fn await_count(&self, condition: &str, expected: usize) {
        await_value(&format!("rows with {condition}"), expected, async || {
            self.count(condition).await
        })
        .await;
    }

    pub async fn await_delivered(&self, expected: usize) {
        self.await_count("ack = '1' AND return_message = '1'", expected).await;
    }

    /// The nine-column table that applications already have.
    pub async fn create_old_table(&self, boolean_flags: bool) {
        let flag = self.flavor.pick(
            if boolean_flags { "boolean" } else { "smallint" },
            "tinyint(1) unsigned",
            "integer",
        );
        let id = self.flavor.pick("bigserial", "bigint NOT NULL AUTO_INCREMENT", "integer");
        let time = self.flavor.pick("timestamp", "datetime", "datetime");
        let on_update = self.flavor.pick("", "ON UPDATE CURRENT_TIMESTAMP", "");
        self.sql(&format!(
        "CREATE TABLE {{t}} (id {id} PRIMARY KEY, content varchar(500), exchange varchar(30), queue varchar(30), routing_key varchar(30),
         ack {flag} DEFAULT '0', return_message {flag} DEFAULT '1',
         update_time {time} DEFAULT CURRENT_TIMESTAMP {on_update}, create_time {time} DEFAULT CURRENT_TIMESTAMP);
         CREATE INDEX {{t}}_ack ON {{t}} (ack); CREATE INDEX {{t}}_return ON {{t}} (return_message)"
    ))
    .await;
    }

    /// In one transaction.
    pub async fn insert(&self, rows: impl IntoIterator<Item = Row>) {
        let mut connection = self.connect().await;
        connection.run("BEGIN").await;
        for chunk in &rows.into_iter().chunks(5000) {
            connection.run(&self.fill(&Row::insert_statement(chunk))).await;
        }
        connection.run("COMMIT").await;
    }

    /// Inserts rows whose values are expressions of their number, `n`.
    pub async fn generate(&self, rows: usize, columns: &str, values: &str) {
        self.generate_into("{t}", rows, columns, values).await;
    }

    pub async fn generate_into(&self, table: &str, rows: usize, columns: &str, values: &str) {
        const ROWS_PER_INSERT: usize = 100_000;
        let mut connection = self.connect().await;
        // MySQL 5.7 has no recursive queries, so the numbers come from five tables of digits.
        let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).join(" UNION ALL ");
        let tables = (0..5).map(|place| format!("({digits}) p{place}")).join(", ");
        let number = (0..5).map(|place| format!("p{place}.d * {}", 10_u32.pow(place))).join(" + ");
        for first in (0..rows).step_by(ROWS_PER_INSERT) {
            let count = ROWS_PER_INSERT.min(rows - first);
            let numbers =
                format!("SELECT {first} + {number} AS n FROM {tables} ORDER BY n LIMIT {count}");
            let insert =
                format!("INSERT INTO {table} ({columns}) SELECT {values} FROM ({numbers}) numbers");
            connection.run(&self.fill(&insert)).await;
        }
    }

    /// Takes what is in the rig's queue now, sorted by row. Only a key promises an order of arrival:
    /// on a slow machine, later rows pass the first message to an exchange.
    pub async fn messages(&self) -> Vec<Delivery> {
        let mut messages = self.broker.take_all(&self.name).await;
        messages.sort_by_key(|message| header(message, "x-outbox-id")?.as_long_long_int());
        messages
    }

    pub async fn bodies(&self) -> Vec<String> {
        self.messages().await.iter().map(body).collect()
    }

    pub async fn numbers(&self) -> Vec<usize> {
        self.bodies().await.iter().map(|body| body.parse().unwrap()).collect()
    }

    /// For tests of order.
    pub async fn bodies_as_arrived(&self) -> Vec<String> {
        self.broker.take_all(&self.name).await.iter().map(body).collect()
    }

    pub async fn numbers_as_arrived(&self) -> Vec<usize> {
        self.bodies_as_arrived().await.iter().map(|body| body.parse().unwrap()).collect()
    }

    /// Leaves nothing behind on servers that outlive the test.
    async fn clean_up(&self) -> Result<(), Box<dyn std::error::Error>> {
        if let Ok(mut connection) = Connection::try_open(&self.database_url).await {
            let in_use =
                self.fill("SELECT outbox_id FROM {t}_lease WHERE owed_changed_at IS NOT NULL");
            let outbox_ids = connection.try_run(&in_use).await.unwrap_or_default().concat();
            self.broker
                .queues
                .lock()
                .unwrap()
                .extend(outbox_ids.iter().flatten().map(|it| receipt_queue(it)));
            for suffix in [
                "",
                "_lease",
                "_migrations",
                "_tally",
                "_relay_log",
                "_causes",
                "_receipts",
                "_replays",
                "_resends",
                "_source",
                "_in",
                "_in_migrations",
                "_in_lease",
                "_in_tally",
                "_in_relay_log",
                "_in_causes",
            ] {
                connection.try_run(&format!("DROP TABLE IF EXISTS {}{suffix}", self.name)).await?;
            }
            for routine in ["take", "finish", "fail", "in_take", "in_finish", "in_fail"] {
                if let Some(kind) = self.flavor.pick(Some("FUNCTION"), Some("PROCEDURE"), None) {
                    connection
                        .try_run(&format!("DROP {kind} IF EXISTS {}_{routine}", self.name))
                        .await?;
                }
            }
            if self.has_own_user {
                connection.try_run(&self.fill("DROP USER {t}")).await?;
            }
            if self.flavor == Flavor::Postgres {
                connection.try_run(&self.fill("DROP FUNCTION IF EXISTS {t}_flaws")).await?;
            }
        }
        let channel = self.broker.try_channel().await?;
        let queues = self.broker.queues.lock().unwrap().clone();
        let exchanges = self.broker.exchanges.lock().unwrap().clone();
        for queue in queues {
            channel.queue_delete(queue.into(), Default::default()).await?;
        }
        for exchange in exchanges {
            channel.exchange_delete(exchange.into(), Default::default()).await?;
        }
        Ok(())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let clean_up = || {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(async {
                drop(tokio::time::timeout(DEADLINE / 9, self.clean_up()).await)
            });
        };
        if self.is_shared {
            std::thread::scope(|scope| drop(scope.spawn(clean_up)));
        }
    }
}

fn receipt_queue(outbox_id: &str) -> String {
    format!("outbox-relay.receipts.{}", uuid::Uuid::try_parse(outbox_id).unwrap_or_default())
}

fn variable(key: &str) -> String {
    format!("OUTBOX_{}", key.replace('.', "__").to_uppercase())
}

pub async fn output(command: Command) -> Output {
    let description = format!("{:?}", command.get_args());
    let mut command = tokio::process::Command::from(command);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let child = command.spawn().unwrap();
    let _watch = child.id().map(Watch::process);
    let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await;
    output.unwrap_or_else(|_| panic!("{description} did not end")).unwrap()
}

pub async fn succeed(command: Command) -> String {
    let output = output(command).await;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}
