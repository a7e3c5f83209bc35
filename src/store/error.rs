//! Database errors, sorted by what can be done about them.

use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;
use sqlx::sqlite::SqliteError;

use crate::error::Error;

/// One for the lease, and two so that delivery goes on beside a slow count.
pub const CONNECTIONS_NEEDED: usize = 3;

/// The words by which a transaction fails on purpose.
const ABORTED: &str = "outbox_relay_aborts";
const REJECTED: &str = "outbox_relay_rejects";
const IDS_FALL: &str = "outbox_relay_ids_fall";

pub type StoreError = Error<ErrorKind>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Waiting will not help: a wrong password, a missing table, a missing grant.
    Setup,
    /// Another transaction holds a lock that the statement needs.
    Locked,
    /// A concurrent migration made the same object first.
    AlreadyExists,
    /// The values are at fault: too long, or against a constraint or trigger.
    Rejected,
    /// A transaction did not commit, as through `Syntax::abort_if`.
    Aborted,
    /// The table's sequence gives ids below the stored ones, which is no row's fault.
    SequenceBehind,
    /// The statement outlasted its deadline.
    TimedOut,
    /// The server allows no more connections.
    Crowded,
    Outage,
}

impl StoreError {
    pub(super) fn setup(cause: impl Into<String>, remedy: &str) -> Self {
        Self::new(ErrorKind::Setup, cause).with_remedy(remedy)
    }

    pub(super) fn crowded(cause: &str) -> Self {
        Self::new(ErrorKind::Crowded, cause).about("database").with_remedy(format!(
            "allow {CONNECTIONS_NEEDED} connections for each outbox's leader, and 1 for each standby or command"
        ))
    }

    pub fn is_timeout(&self) -> bool {
        self.kind == ErrorKind::TimedOut
    }

    fn answer(&self) -> Option<&dyn sqlx::error::DatabaseError> {
        std::error::Error::source(self)?.downcast_ref::<sqlx::Error>()?.as_database_error()
    }

    /// It came from the server, so the connection may be sound.
    pub(super) fn is_answer(&self) -> bool {
        self.answer().is_some()
    }

    /// The server has turned the statement down, and not for lack of resources or because it is stopping.
    pub(super) fn is_refusal(&self) -> bool {
        self.answer().is_some_and(|it| !is_about_resources(it))
    }

    /// A code cannot prove a row's guilt, but it can rule it out: a full disk may still take a small row.
    pub fn may_be_about_a_row(&self) -> bool {
        match self.kind {
            ErrorKind::Rejected | ErrorKind::AlreadyExists => true,
            ErrorKind::Setup | ErrorKind::Outage => self.is_refusal(),
            _ => false,
        }
    }

    /// An insert into this PostgreSQL table got an id that is taken, or too low.
    pub(super) fn is_about_ids_of(&self, table: &str) -> bool {
        let Some(error) = self.answer().and_then(|it| it.try_downcast_ref::<PgDatabaseError>())
        else {
            return false;
        };
        // Row security hides the detail.
        let is_on_id = error.detail().map_or_else(
            || error.constraint().is_some_and(|name| name.ends_with("_pkey")),
            |detail| detail.contains("(id)="),
        );
        self.kind == ErrorKind::SequenceBehind
            || (error.code() == "23505" && error.table() == Some(table) && is_on_id)
    }

    /// A table or a procedure.
    pub(super) fn is_unknown_to_mysql(&self) -> bool {
        let answer = self.answer().and_then(|it| it.try_downcast_ref::<MySqlDatabaseError>());
        answer.is_some_and(|it| [1146, 1305].contains(&it.number()))
    }

    /// For a log or a probe.
    pub fn without_values(self) -> Self {
        let mut error = self;
        error.cause = without_values(&error.cause);
        error
    }
}

fn is_about_resources(error: &dyn sqlx::error::DatabaseError) -> bool {
    let code = error.code().unwrap_or_default();
    match error.try_downcast_ref::<MySqlDatabaseError>() {
        Some(mysql) => {
            [1021, 1030, 1037, 1038, 1041, 1053, 1114, 1180, 1197, 1317].contains(&mysql.number())
        }
        None if error.try_downcast_ref::<SqliteError>().is_some() => {
            [7, 9, 10, 13].contains(&(code.parse::<u32>().unwrap_or(0) & 0xff))
        }
        None => ["08", "40", "53", "57", "58"].iter().any(|class| code.starts_with(class)),
    }
}

/// A server quotes the value that it cannot convert, which may be a message's body. Names stay.
pub fn without_values(cause: &str) -> String {
    let mut kept = String::new();
    let mut rest = cause;
    while let Some(at) = first_quote(rest) {
        let (before, quoted) = rest.split_at(at);
        let is_name = ["column ", "constraint ", "encoding ", "relation ", "table "]
            .iter()
            .any(|it| before.ends_with(it));
        let Some(length) = quoted[1..].find(&quoted[..1]).filter(|_| is_name) else {
            return format!("{kept}{before}...");
        };
        let (name, after) = quoted.split_at(length + 2);
        kept = kept + before + name;
        rest = after;
    }
    kept + rest
}

/// The apostrophe in "can't" or "row's" opens no quotation.
fn first_quote(text: &str) -> Option<usize> {
    let is_in_a_word = |at: usize| {
        text[..at].ends_with(char::is_lowercase)
            && ["'t ", "'s "].iter().any(|it| text[at..].starts_with(it))
    };
    text.match_indices(['"', '\'']).map(|(at, _)| at).find(|at| !is_in_a_word(*at))
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        const TLS: &str = "check the TLS parameters in database.url and the server's certificate";
        let (cause, (kind, remedy)) = match &error {
            sqlx::Error::Database(error) if error.message().contains(REJECTED) => (
                "the write succeeds and stores no row, as under a trigger".to_owned(),
                (ErrorKind::Rejected, ""),
            ),
            sqlx::Error::Database(error) => (error.message().to_owned(), classify(error.as_ref())),
            sqlx::Error::Configuration(cause) => {
                (cause.to_string(), (ErrorKind::Setup, "check database.url"))
            }
            sqlx::Error::Tls(cause) => (cause.to_string(), (ErrorKind::Setup, TLS)),
            // This is how rustls reports a certificate that it does not trust.
            sqlx::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
                (cause.to_string(), (ErrorKind::Setup, TLS))
            }
            sqlx::Error::Io(cause) => (
                cause.to_string(),
                (
                    ErrorKind::Outage,
                    "check that the database is up, and its host and port in database.url",
                ),
            ),
            other => (other.to_string(), (ErrorKind::Outage, "")),
        };
        let described = match (kind, remedy) {
            (ErrorKind::Crowded, _) => Self::crowded(&cause),
            (_, "") => Self::new(kind, cause).about("database"),
            _ => Self::new(kind, cause).about("database").with_remedy(remedy),
        };
        described.with_source(error)
    }
}

fn classify(error: &dyn sqlx::error::DatabaseError) -> (ErrorKind, &'static str) {
    let login = (ErrorKind::Setup, "check the user and password in database.url");
    let name = (
        ErrorKind::Setup,
        "check the database's name in database.url, and that this user may use it",
    );
    let grant = (ErrorKind::Setup, "give this user the grants that the operations page lists");
    let read_only = (ErrorKind::Outage, "the relay needs the writable primary");
    let gone = (
        ErrorKind::Setup,
        "if it is the relay's, keep your migration tool off it, and run `outbox-relay migrate`",
    );
    if error.message().contains(ABORTED) {
        return (ErrorKind::Aborted, "");
    }
    if error.message().contains(IDS_FALL) {
        return (ErrorKind::SequenceBehind, "");
    }
    let code = error.code().unwrap_or_default();
    if let Some(mysql) = error.try_downcast_ref::<MySqlDatabaseError>() {
        return match mysql.number() {
            1045 | 1698 | 3159 => login,
            1044 | 1049 => name,
            1142 | 1143 | 1370 => grant,
            1054 | 1146 | 1176 => gone,
            1040 | 1203 | 1226 => (ErrorKind::Crowded, ""),
            1969 | 3024 => (ErrorKind::TimedOut, ""),
            1205 | 1213 => (ErrorKind::Locked, ""),
            1050 | 1060 | 1061 => (ErrorKind::AlreadyExists, ""),
            1290 | 1792 | 1836 => read_only,
            1845 | 1846 => (
                ErrorKind::Setup,
                "the change cannot be made online; give the table ENGINE = InnoDB if it has another, or use pt-online-schema-change",
            ),
            1665 => (ErrorKind::Setup, "set binlog_format to ROW or MIXED"),
            1118 | 1265 | 1366 | 1644 | 3819 => (ErrorKind::Rejected, ""),
            _ if ["22", "23"].iter().any(|class| code.starts_with(class)) => {
                (ErrorKind::Rejected, "")
            }
            _ => (ErrorKind::Outage, ""),
        };
    }
    if error.try_downcast_ref::<SqliteError>().is_some() {
        // The low byte of an extended result code is the primary one.
        return match code.parse::<u32>().unwrap_or(0) & 0xff {
            1 if error.message().starts_with("no such ") => gone,
            1 if error.message().starts_with("malformed JSON") => (ErrorKind::Rejected, ""),
            5 | 6 => (ErrorKind::Locked, ""),
            18..=20 => (ErrorKind::Rejected, ""),
            14 => (
                ErrorKind::Setup,
                "check the path in database.url, or create the file with `outbox-relay migrate`",
            ),
            8 | 26 => {
                (ErrorKind::Setup, "check the path in database.url, and that the file is writable")
            }
            _ => (ErrorKind::Outage, ""),
        };
    }
    match code.as_ref() {
        "28P01" | "28000" => login,
        // PgBouncer has one code for all its errors.
        "08P01" if error.message().contains("authentication failed") => login,
        "3D000" => name,
        "3F000" => (ErrorKind::Setup, "create the schema, or correct database.table"),
        "42501" => grant,
        "42703" | "42P01" => gone,
        "53300" => (ErrorKind::Crowded, ""),
        "57014" => (ErrorKind::TimedOut, ""),
        "55P03" | "40P01" => (ErrorKind::Locked, ""),
        "42P07" | "42701" | "23505" => (ErrorKind::AlreadyExists, ""),
        "25006" => read_only,
        "23514" if error.constraint().is_none() => {
            (ErrorKind::Outage, "add a partition for the row")
        }
        // The sequence has run out, which is no row's fault.
        "2200H" => (ErrorKind::Outage, ""),
        _ if ["22", "23", "54000", "P0001"].iter().any(|class| code.starts_with(class)) => {
            (ErrorKind::Rejected, "")
        }
        _ => (ErrorKind::Outage, ""),
    }
}
