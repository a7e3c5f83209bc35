//! A database's URL, which shows itself only without its password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use url::Url;

use super::secret::{check_parameters, parse_server_url};

const POSTGRES_PARAMETERS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];
const MYSQL_PARAMETERS: &[&str] = &["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket"];
const FORMS: &str = "write postgres://, mysql:// or mariadb:// with user, password, host and database, or sqlite:// with a path";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dialect {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    Sqlite,
}

#[derive(Clone)]
pub enum DatabaseUrl {
    Postgres(Url),
    Mysql(Url),
    Sqlite(PathBuf),
}

impl DatabaseUrl {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::Mysql(_) => Dialect::Mysql,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let server = |parameters| {
            if !rest.starts_with("//") {
                return Err(format!("the scheme is not followed by two slashes; {FORMS}"));
            }
            let url = parse_server_url(text.trim())?;
            check_parameters(&url, parameters)?;
            if url.host_str().is_some_and(|host| host.contains(',')) {
                return Err(
                    "it names several hosts; give one name that follows the primary".to_owned()
                );
            }
            Ok(url)
        };
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => server(POSTGRES_PARAMETERS).map(Self::Postgres),
            "mysql" | "mariadb" => match server(MYSQL_PARAMETERS)? {
                url if url.path().trim_matches('/').is_empty() => Err("it names no database; add /NAME after the host".into()),
                url => Ok(Self::Mysql(url)),
            },
            "sqlite" => match rest.strip_prefix("//").unwrap_or(rest) {
                "" | ":memory:" => Err("an outbox must outlive the process; give a file, as in sqlite://outbox.db".into()),
                path if path.contains('?') => Err("a SQLite URL takes no parameters; give the file's path alone".into()),
                path => Ok(Self::Sqlite(path.into())),
            },
            "jdbc" => Err("this is a JDBC URL; remove \"jdbc:\" and its parameters, and put USER:PASSWORD and an at sign before the host".into()),
            _ => Err(format!("unknown kind of database; {FORMS}")),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Postgres(url) | Self::Mysql(url) => {
                write!(
                    f,
                    "{}://{}",
                    url.scheme(),
                    &url[url::Position::BeforeHost..url::Position::AfterPath]
                )
            }
        }
    }
}
