//! An application's view of a database: SQL in, text out.

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, MySqlConnection, PgConnection, Row,
    SqliteConnection, raw_sql,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Postgres,
    Mysql,
    Mariadb,
    Sqlite,
}

impl Flavor {
    pub const ALL: [Self; 4] = [Self::Postgres, Self::Mysql, Self::Mariadb, Self::Sqlite];

    pub fn name(self) -> &'static str {
        ["postgres", "mysql", "mariadb", "sqlite"][self as usize]
    }

    pub fn named(name: &str) -> Self {
        Self::ALL
            .into_iter()
            .find(|flavor| flavor.name() == name)
            .unwrap_or_else(|| panic!("unknown database {name}"))
    }

    pub fn pick<T>(self, postgres: T, mysql_and_mariadb: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::Mysql | Self::Mariadb => mysql_and_mariadb,
            Self::Sqlite => sqlite,
        }
    }

    /// The instant that many seconds from now.
    pub fn in_seconds(self, seconds: i64) -> String {
        self.pick(
            format!("now() + interval '{seconds} seconds'"),
            format!("NOW(6) + INTERVAL {seconds} SECOND"),
            format!("strftime('%Y-%m-%d %H:%M:%f', 'now', '{seconds} seconds')"),
        )
    }

    pub fn bytes(self, bytes: &[u8]) -> String {
        let hex = hex::encode(bytes);
        self.pick(format!("'\\x{hex}'"), format!("X'{hex}'"), format!("X'{hex}'"))
    }

    /// A text of that many letters.
    pub fn filler(self, length: usize) -> String {
        let repeated = format!("repeat('x', {length})");
        self.pick(repeated.clone(), repeated, format!("printf('%.*c', {length}, 'x')"))
    }
}

pub type Rows = Vec<Vec<Option<String>>>;

pub enum Connection {
    Postgres(PgConnection),
    Mysql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    pub async fn try_open(url: &str) -> sqlx::Result<Self> {
        Ok(if let Some(path) = url.strip_prefix("sqlite://") {
            let options = SqliteConnectOptions::new()
                .filename(path)
                .create_if_missing(true)
                .busy_timeout(crate::DEADLINE);
            Self::Sqlite(options.connect().await?)
        } else if url.starts_with("postgres") {
            Self::Postgres(
                url.parse::<sqlx::postgres::PgConnectOptions>()?
                    .extra_float_digits(None)
                    .connect()
                    .await?,
            )
        } else {
            Self::Mysql(MySqlConnection::connect(url).await?)
        })
    }

    pub async fn open(url: &str) -> Self {
        Self::try_open(url).await.expect("the database is reachable")
    }

    pub async fn try_run(&mut self, sql: &str) -> sqlx::Result<Rows> {
        macro_rules! run {
            ($connection:expr) => {{
                let rows = raw_sql(AssertSqlSafe(sql)).fetch_all($connection).await?;
                rows.iter()
                    .map(|row| (0..row.len()).map(|column| row.try_get_unchecked(column)).collect())
                    .collect()
            }};
        }
        match self {
            Self::Postgres(connection) => run!(connection),
            Self::Mysql(connection) => run!(connection),
            Self::Sqlite(connection) => run!(connection),
        }
    }

    /// As most drivers send a statement that they repeat.
    pub async fn run_prepared(&mut self, sql: &str) {
        match self {
            Self::Postgres(connection) => {
                sqlx::query(AssertSqlSafe(sql)).execute(connection).await.map(drop)
            }
            Self::Mysql(connection) => {
                sqlx::query(AssertSqlSafe(sql)).execute(connection).await.map(drop)
            }
            Self::Sqlite(connection) => {
                sqlx::query(AssertSqlSafe(sql)).execute(connection).await.map(drop)
            }
        }
        .unwrap();
    }

    pub async fn run(&mut self, sql: &str) -> Rows {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{error} in: {sql:.600}"))
    }
}
