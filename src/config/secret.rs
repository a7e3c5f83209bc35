//! Passwords: reading them from files and keeping them out of messages.

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

/// Replaces a URL's password.
#[derive(Clone)]
pub enum Password {
    Given(SecretString),
    File(PathBuf),
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Given(own), Self::Given(other)) => own.expose_secret() == other.expose_secret(),
            (Self::File(own), Self::File(other)) => own == other,
            _ => false,
        }
    }
}

impl Password {
    /// The file comes first. `prefix` starts the names of both settings.
    pub(super) fn of(
        prefix: &str,
        given: &Option<String>,
        file: &Option<PathBuf>,
    ) -> Result<Option<Self>, String> {
        check_readable(&format!("{prefix}password_file"), file.as_deref())?;
        Ok(file.clone().map(Self::File).or(given.as_deref().map(|it| Self::Given(it.into()))))
    }

    pub fn read(&self) -> Result<SecretString, String> {
        match self {
            Self::Given(password) => Ok(password.clone()),
            Self::File(path) => read_password(path),
        }
    }
}

pub(super) fn check_readable(key: &str, path: Option<&Path>) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    std::fs::read(path)
        .map(drop)
        .map_err(|error| format!("{key}: cannot read {}: {error}", path.display()))
}

/// An unquoted `007` has become 7 by now, so it is refused rather than taken for "7".
pub(super) fn quoted<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    match Deserialize::deserialize(deserializer)? {
        serde_json::Value::String(secret) => Ok(Some(secret)),
        serde_json::Value::Null => Ok(None),
        _ => Err(serde::de::Error::custom("write it in quotes")),
    }
}

/// Read at every connect, so that a rotated password needs no restart.
pub(super) fn read_password(path: &Path) -> Result<SecretString, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read the password file {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

/// Masks credentials in a message that may quote a misplaced URL.
pub fn scrub(message: &str) -> String {
    let scrub_line = |line: &str| {
        let line = match line
            .split_once("://")
            .and_then(|(head, tail)| Some((head, tail.rsplit_once('@')?.1)))
        {
            Some((head, host)) => format!("{head}://***@{host}"),
            None => line.to_owned(),
        };
        // This is also how libpq's keyword form has it.
        match line.split_once("password=") {
            Some((before, _)) => format!("{before}password=***"),
            None => line,
        }
    };
    message.lines().map(scrub_line).collect::<Vec<_>>().join("\n")
}

/// Parses a server's URL. No error quotes it.
pub(super) fn parse_server_url(text: &str) -> Result<url::Url, String> {
    const ENCODE: &str = "in a password write # as %23, / as %2F and ? as %3F, or use the setting password or password_file";
    let url =
        url::Url::parse(text).map_err(|error| format!("not a valid URL ({error}); {ENCODE}"))?;
    // These characters end the host early, and part of the password would pass for something else.
    let is_cut_short = url.fragment().is_some()
        || url.path().contains('@')
        || url.query_pairs().any(|(name, _)| name.contains('@'))
        || (url.username().is_empty()
            && url.path().is_empty()
            && url.query().is_some_and(|query| query.contains('@')));
    if is_cut_short {
        return Err(format!("the URL has a stray #, / or ? before its host; {ENCODE}"));
    }
    Ok(url)
}

/// Refuses URL parameters that would be ignored: a misspelt `sslmode` must not mean no TLS.
pub(super) fn check_parameters(url: &url::Url, known: &[&str]) -> Result<(), String> {
    match url.query_pairs().find(|(name, _)| !known.contains(&name.as_ref())) {
        Some((name, _)) => {
            Err(format!("unknown parameter {name:?}; known are {}", known.join(", ")))
        }
        None => Ok(()),
    }
}
