//! Merges the file, the environment and the flags, each over the one before.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use config::{Config, File, FileFormat, Value, ValueKind};

use super::file::SettingsFile;

const PREFIX: &str = "OUTBOX_";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Overrides {
    /// Settings file: .toml, .yaml or .json [default: the variable OUTBOX_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// postgres://, mysql://, mariadb:// or sqlite:// URL [default: sqlite://outbox.db]
    #[arg(long, global = true, value_name = "URL")]
    database_url: Option<String>,
    /// amqp:// or amqps:// URL; cluster nodes separated by commas [default: amqp://localhost]
    #[arg(long, global = true, value_name = "URL")]
    broker_url: Option<String>,
    /// Use only this one of the [[outboxes]]
    #[arg(long, global = true, value_name = "NAME")]
    pub(super) outbox: Option<String>,
}

pub fn merge(
    overrides: &Overrides,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<SettingsFile, String> {
    let mut layers = Config::builder();
    let named = std::env::var_os("OUTBOX_CONFIG").filter(|it| !it.is_empty()).map(PathBuf::from);
    let mut is_blank = false;
    if let Some(path) = overrides.config.as_ref().or(named.as_ref()) {
        let file;
        (file, is_blank) =
            read_file(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        layers = layers.add_source(file);
    }
    let flags = [("database.url", &overrides.database_url), ("broker.url", &overrides.broker_url)];
    let flags = flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)));
    for (key, value) in variables(environment)?.into_iter().chain(flags) {
        layers = layers.set_override(key, value).map_err(|error| error.to_string())?;
    }
    let mut merged = layers.build().map_err(|error| error.to_string())?.cache;
    // YAML reads a section whose keys are all commented out as null.
    if let ValueKind::Table(sections) = &mut merged.kind {
        sections.retain(|_, section: &mut Value| section.kind != ValueKind::Nil);
    }
    serde_path_to_error::deserialize(merged)
        .map(|file| SettingsFile { is_blank, ..file })
        .map_err(|error| format!("setting {}: {}", error.path(), without_key(error.inner())))
}

fn without_key(error: &config::ConfigError) -> String {
    match error {
        config::ConfigError::At { error, .. } => without_key(error),
        config::ConfigError::Type { unexpected, expected, .. } => {
            format!("expected {expected}, found {unexpected}")
        }
        other => other.to_string(),
    }
}

/// Also says whether the file is blank.
fn read_file(path: &Path) -> Result<(Config, bool), String> {
    let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => FileFormat::Toml,
        Some("yaml" | "yml") => FileFormat::Yaml,
        Some("json") => FileFormat::Json,
        _ => return Err("a settings file's name must end in .toml, .yaml, .yml or .json".into()),
    };
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read it: {error}"))?;
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or("it is not UTF-8 text; save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    if format == FileFormat::Yaml {
        super::yaml::check_size(text)?;
    }
    let file = File::from_str(text, format);
    Config::builder().add_source(file).build().map(|it| (it, text.trim().is_empty())).map_err(
        |error| {
            // The TOML parser quotes the faulty line, which may hold a password.
            let is_quote = |line: &&str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            error
                .to_string()
                .lines()
                .filter(|line| !is_quote(line) && !line.is_empty())
                .collect::<Vec<_>>()
                .join(": ")
        },
    )
}

/// The settings in the environment, as keys and values. Empty variables count as unset.
fn variables(
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Vec<(String, String)>, String> {
    let known: Vec<(String, String)> = keys()
        .into_iter()
        .map(|key| (format!("{PREFIX}{}", key.replace('.', "__").to_uppercase()), key))
        .collect();
    let mut found = Vec::new();
    for (name, value) in environment {
        let Some(name) = name.to_str().filter(|name| name.starts_with(PREFIX)) else { continue };
        if let Some((_, key)) =
            known.iter().find(|(variable, _)| variable.eq_ignore_ascii_case(name))
        {
            let value = value.into_string().map_err(|_| format!("{name} is not UTF-8 text"))?;
            if !value.trim().is_empty() {
                // Spaces may be part of a password.
                let is_password = key.ends_with(".password");
                let value =
                    if is_password { value.trim_end_matches(['\r', '\n']) } else { value.trim() };
                found.push((key.clone(), value.to_owned()));
            }
            continue;
        }
        let bare = |variable: &str| variable.replace('_', "").to_uppercase();
        let distances = known
            .iter()
            .map(|(variable, _)| (strsim::levenshtein(&bare(variable), &bare(name)), variable));
        // Other names pass: Kubernetes injects OUTBOX_PORT and the like for a service called outbox.
        if let Some((distance, nearest)) = distances.min()
            && (distance == 0 || name.contains("__"))
        {
            return Err(format!("unknown variable {name}; did you mean {nearest}?"));
        }
    }
    Ok(found)
}

fn keys() -> Vec<String> {
    let defaults = serde_json::json!(SettingsFile::default());
    let entries = |value: &serde_json::Value| value.as_object().cloned().unwrap_or_default();
    (entries(&defaults).into_iter())
        .flat_map(|(section, keys)| {
            entries(&keys).into_iter().map(move |(key, _)| format!("{section}.{key}"))
        })
        .collect()
}
