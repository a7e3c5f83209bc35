//! A database's URL, as frameworks and drivers write it. It shows itself only without its password.

mod libpq;
mod parameters;
mod server;
mod tls;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use itertools::Itertools;
pub use server::Servers;
use url::Position::{AfterPath, AfterPort, BeforeHost};

const FORMS: &str = "write postgres://, mysql:// or mariadb:// with user, password, host and database, or sqlite:// with a path";
/// What drivers put before the scheme.
const WRAPPERS: [&str; 6] = ["jdbc:", "r2dbc:", "pool:", "aws-wrapper:", "pdo-", "pdo_"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Dialect {
    #[value(alias = "postgresql")]
    Postgres,
    #[value(alias = "mariadb")]
    Mysql,
    Sqlite,
}

#[derive(Clone, PartialEq)]
pub enum DatabaseUrl {
    Postgres(Servers),
    Mysql(Servers),
    Sqlite(PathBuf),
}

impl DatabaseUrl {
    /// The same for all databases of one server.
    pub fn server(&self) -> String {
        match self.servers() {
            Some(servers) => servers.urls.iter().map(|url| &url[BeforeHost..AfterPort]).join(","),
            None => self.to_string(),
        }
    }
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::Mysql(_) => Dialect::Mysql,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }

    pub fn servers(&self) -> Option<&Servers> {
        match self {
            Self::Postgres(servers) | Self::Mysql(servers) => Some(servers),
            Self::Sqlite(_) => None,
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut text = text.trim();
        // Docker's env files keep the quotes of a .env file.
        for quote in ['"', '\''] {
            text = text.strip_prefix(quote).and_then(|it| it.strip_suffix(quote)).unwrap_or(text);
        }
        if libpq::is_keyword_form(text) {
            let rest = libpq::as_url(text)?;
            return Servers::parse(Dialect::Postgres, "postgres", &rest, false).map(Self::Postgres);
        }
        let is_java = text
            .split(':')
            .next()
            .is_some_and(|it| ["jdbc", "r2dbc"].contains(&it.to_lowercase().as_str()));
        for wrapper in WRAPPERS {
            if let Some((_, rest)) =
                text.split_at_checked(wrapper.len()).filter(|it| it.0.eq_ignore_ascii_case(wrapper))
            {
                text = rest;
            }
        }
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (kind, driver) = scheme.split_once('+').unwrap_or((&scheme, ""));
        match kind {
            "postgres" | "postgresql" | "pgsql" | "psql" | "postgis" => {
                Servers::parse(Dialect::Postgres, &scheme, rest, is_java).map(Self::Postgres)
            }
            "mysql" | "mysql2" | "mysqlgis" | "mariadb" | "trilogy" => {
                Servers::parse(Dialect::Mysql, &scheme, rest, is_java).map(Self::Mysql)
            }
            "sqlite" | "sqlite3" => sqlite(rest, !driver.is_empty()),
"file" => Err("Prisma reads this path from its schema's folder; write sqlite:// and the file's full path".into()),
            _ if text.contains("@tcp(") => Servers::parse(Dialect::Mysql, "mysql", &format!("//{text}"), false).map(Self::Mysql),
            _ => Err(format!("unknown kind of database; {FORMS}")),
        }
    }
}

/// `rest` follows the scheme's colon. Only SQLAlchemy's URLs name a driver.
fn sqlite(rest: &str, is_sqlalchemy: bool) -> Result<DatabaseUrl, String> {
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    if matches!(path.trim_start_matches('/'), "" | ":memory:") || query.contains("mode=memory") {
        return Err(
            "an outbox must outlive the process; give a file, as in sqlite://outbox.db".into()
        );
    }
    url::form_urlencoded::parse(query.as_bytes())
        .try_for_each(|(name, value)| parameters::check_for_sqlite(&name, &value))?;
    Ok(DatabaseUrl::Sqlite(match path.strip_prefix("///") {
        Some(path) if is_sqlalchemy || path.starts_with('/') => path.into(),
        Some(path) => after_three_slashes(Path::new(path))?,
        None => path.strip_prefix("//").unwrap_or(path).into(),
    }))
}

/// To SQLAlchemy and Django, `sqlite:///app.db` is relative, and to most others it is absolute. The
/// file decides if there is one, and otherwise its folder.
fn after_three_slashes(relative: &Path) -> Result<PathBuf, String> {
    let absolute = Path::new("/").join(relative);
    let here = std::env::current_dir().map(|folder| folder.join(relative));
    let Some(here) = here.ok().filter(|here| *here != absolute) else { return Ok(absolute) };
    let has_folder = |path: &Path| path.parent().is_some_and(Path::is_dir);
    let found = match (absolute.exists(), here.exists()) {
        (false, false) => (has_folder(&absolute), has_folder(&here)),
        files => files,
    };
    match found {
        (_, false) => Ok(absolute),
        (false, true) => Ok(relative.into()),
        (true, true) => Err(format!(
            "three slashes can mean two files; write sqlite://{0} for the one in the current folder, or sqlite:////{0} for /{0}",
            relative.display()
        )),
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Postgres(Servers { urls, .. }) | Self::Mysql(Servers { urls, .. }) => {
                let hosts = urls.iter().map(|url| &url[BeforeHost..AfterPort]).format(",");
                write!(f, "{}://{hosts}{}", urls[0].scheme(), &urls[0][AfterPort..AfterPath])
            }
        }
    }
}

#[cfg(test)]
#[path = "../../../tests/config/database_url.rs"]
mod tests;
