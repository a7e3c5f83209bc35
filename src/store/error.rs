//! Database errors, sorted by what can be done about them.

use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteError;

use super::pool::CONNECTIONS_NEEDED;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    pub fault: Fault,
    /// It came from the server, so the connection may be sound.
    pub(super) is_answer: bool,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Waiting will not help: a wrong password, a missing table, a missing grant.
    Setup,
    /// Another transaction holds a lock that the statement needs.
    Locked,
    /// A concurrent migration made the same object first.
    AlreadyExists,
    /// The values are at fault: too long, or against a constraint or trigger.
    Rejected,
    /// The statement outlasted its deadline.
    TimedOut,
    /// The server allows no more connections.
    Crowded,
    Outage,
}

impl StoreError {
    pub(super) fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, is_answer: false, message: message.into() }
    }

    /// Puts some words before the message.
    pub fn after(self, words: &str) -> Self {
        Self { message: format!("{words}: {}", self.message), ..self }
    }

    pub(super) fn crowded(cause: &str) -> Self {
        let need = format!(
            "allow {CONNECTIONS_NEEDED} connections for each outbox's leader, and 1 for each standby or command"
        );
        Self::new(Fault::Crowded, format!("database: {cause}; {need}"))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        const TLS: &str = "check the TLS parameters in database.url and the server's certificate";
        let (cause, (fault, remedy)) = match &error {
            sqlx::Error::Database(error) => (error.message().to_owned(), classify(error.as_ref())),
            sqlx::Error::Configuration(cause) => {
                (cause.to_string(), (Fault::Setup, "check database.url"))
            }
            sqlx::Error::Tls(cause) => (cause.to_string(), (Fault::Setup, TLS)),
            // This is how rustls reports a certificate that it does not trust.
            sqlx::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
                (cause.to_string(), (Fault::Setup, TLS))
            }
            sqlx::Error::Io(cause) => (
                cause.to_string(),
                (
                    Fault::Outage,
                    "check that the database is up, and its host and port in database.url",
                ),
            ),
            other => (other.to_string(), (Fault::Outage, "")),
        };
        if fault == Fault::Crowded {
            return Self::crowded(&cause);
        }
        let separator = if remedy.is_empty() { "" } else { "; " };
        let is_answer = matches!(error, sqlx::Error::Database(_));
        Self { is_answer, ..Self::new(fault, format!("database: {cause}{separator}{remedy}")) }
    }
}

fn classify(error: &dyn sqlx::error::DatabaseError) -> (Fault, &'static str) {
    let login = (Fault::Setup, "check the user and password in database.url");
    let name =
        (Fault::Setup, "check the database's name in database.url, and that this user may use it");
    let grant = (Fault::Setup, "give this user the grants that the operations page lists");
    let read_only = (Fault::Outage, "the relay needs the writable primary");
    let code = error.code().unwrap_or_default();
    if let Some(mysql) = error.try_downcast_ref::<MySqlDatabaseError>() {
        return match mysql.number() {
            1045 | 1698 | 3159 => login,
            1044 | 1049 => name,
            1142 | 1143 => grant,
            1040 | 1203 | 1226 => (Fault::Crowded, ""),
            1969 | 3024 => (Fault::TimedOut, ""),
            1205 | 1213 => (Fault::Locked, ""),
            1050 | 1060 | 1061 => (Fault::AlreadyExists, ""),
            1290 | 1792 | 1836 => read_only,
            1665 => (Fault::Setup, "set binlog_format to ROW or MIXED"),
            1118 | 1265 | 1366 | 1644 | 3819 => (Fault::Rejected, ""),
            _ if ["22", "23"].iter().any(|class| code.starts_with(class)) => (Fault::Rejected, ""),
            _ => (Fault::Outage, ""),
        };
    }
    if error.try_downcast_ref::<SqliteError>().is_some() {
        // The low byte of an extended result code is the primary one.
        return match code.parse::<u32>().unwrap_or(0) & 0xff {
            5 | 6 => (Fault::Locked, ""),
            18..=20 => (Fault::Rejected, ""),
            14 => (
                Fault::Setup,
                "check the path in database.url, or create the file with `outbox-relay migrate`",
            ),
            8 | 26 => {
                (Fault::Setup, "check the path in database.url, and that the file is writable")
            }
            _ => (Fault::Outage, ""),
        };
    }
    match code.as_ref() {
        "28P01" | "28000" => login,
        // PgBouncer has one code for all its errors.
        "08P01" if error.message().contains("authentication failed") => login,
        "3D000" => name,
        "3F000" => (Fault::Setup, "create the schema, or correct database.table"),
        "42501" => grant,
        "53300" => (Fault::Crowded, ""),
        "57014" => (Fault::TimedOut, ""),
        "55P03" | "40P01" => (Fault::Locked, ""),
        "42P07" | "42701" | "23505" => (Fault::AlreadyExists, ""),
        "25006" => read_only,
        // The sequence has run out, which is no row's fault.
        "2200H" => (Fault::Outage, ""),
        _ if ["22", "23", "54000", "P0001"].iter().any(|class| code.starts_with(class)) => {
            (Fault::Rejected, "")
        }
        _ => (Fault::Outage, ""),
    }
}
