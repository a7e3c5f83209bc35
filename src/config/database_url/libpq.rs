//! What libpq takes besides a URL: its `host=… dbname=…` form, its variables, and its files.

use std::path::PathBuf;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Dialect;
use super::parameters::Parameters;
use super::tls::Mode;

/// Each stands for a parameter that the URL leaves out. Our driver would ignore these, and so
/// connect where libpq refuses to. It reads the login's variables by itself.
const VARIABLES: [(&str, &str); 15] = [
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGSERVICE", "service"),
];
const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// In `~/.postgresql`, whether or not it exists.
pub fn default_file(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".postgresql").join(name)
}

pub fn add_variables(given: &mut Parameters, names_host: bool) -> Result<(), String> {
    let host = (!names_host).then_some(("PGHOST", "host"));
    for (name, parameter) in VARIABLES.into_iter().chain(host) {
        if let Some(value) = variable(name).filter(|it| !it.is_empty() && !given.has(parameter)) {
            let taken = given.take(Dialect::Postgres, "postgres", parameter, &value);
            taken.map_err(|cause| format!("the variable {name} is set: {cause}"))?;
        }
    }
    if given.tls.is_named() {
        return Ok(());
    }
    let requires_tls = variable("PGREQUIRESSL").is_some_and(|it| it.starts_with('1'));
    if let Some(word) = variable("PGSSLMODE").or(requires_tls.then(|| "require".into())) {
        let mode = Mode::parse(&word).filter(|_| MODES.contains(&word.as_str()));
        let unknown = || format!("the variable PGSSLMODE must be one of {}", MODES.join(", "));
        given.tls.respect(mode.ok_or_else(unknown)?);
    }
    Ok(())
}

/// Whether the text starts as `keyword=` does, which no URL can.
pub fn is_keyword_form(text: &str) -> bool {
    let is_keyword = |word: &str| word.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    text.split_once('=').is_some_and(|(word, _)| !word.is_empty() && is_keyword(word.trim_end()))
}

/// Turns that form into what follows a URL's scheme. No error quotes the text.
pub fn as_url(text: &str) -> Result<String, String> {
    const SYNTAX: &str =
        "write keyword=value with spaces between, and single quotes round a value that has a space";
    let mut pairs: Vec<(&str, String)> = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (keyword, after) =
            rest.split_once('=').filter(|_| is_keyword_form(rest)).ok_or(SYNTAX)?;
        let (value, after) = split_value(after.trim_start()).ok_or(SYNTAX)?;
        // The last one counts.
        pairs.retain(|(known, _)| *known != keyword.trim_end());
        pairs.extend((!value.is_empty()).then_some((keyword.trim_end(), value)));
        rest = after.trim_start();
    }
    let encoded = |value: &str| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
    let (database, others): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|it| it.0 == "dbname");
    let database = database.first().map(|(_, name)| encoded(name).replace("%5F", "_"));
    let query =
        others.iter().map(|(keyword, value)| format!("{keyword}={}", encoded(value))).join("&");
    Ok(format!("///{}?{query}", database.unwrap_or_default()))
}

/// A value and what follows it. `None` if its quote is not closed.
fn split_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let mut characters = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if is_quoted => return None,
            None => break,
            Some('\\') => value.extend(characters.next()),
            Some('\'') if is_quoted => break,
            Some(c) if c.is_whitespace() && !is_quoted => break,
            Some(c) => value.push(c),
        }
    }
    Some((value, characters.as_str()))
}
