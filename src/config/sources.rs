//! The `[[sources]]` settings: tables of the application's own shape, whose rows are moved into an outbox.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use serde_json::Value;

use super::{Dialect, Expression, OutboxSettings, TableName, TimeZone};

/// The columns that an application may write.
const TARGETS: [&str; 11] = [
    "exchange",
    "routing_key",
    "queue",
    "content",
    "content_bytes",
    "message_id",
    "headers",
    "properties",
    "ordering_key",
    "deliver_at",
    "expires_at",
];
/// Each is polled by itself.
const MAX_PER_OUTBOX: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The application's table, in the outbox's database.
    table: String,
    /// The outbox that takes its rows, if there are several.
    outbox: Option<String>,
    /// The column that identifies a row. The default is id.
    key: Option<String>,
    /// SQL for the order of its rows.
    order_by: Option<String>,
    /// An SQL condition for the rows that are still to be sent.
    pending: Option<String>,
    /// The SQL assignments that mark a row as taken, or "delete".
    done: String,
    /// A row that does not fit holds back the later rows of its ordering key. The default is true.
    hold_key: Option<bool>,
    /// The zone of its zoneless times and of its SQL: a name, or an offset.
    time_zone: Option<String>,
    /// SQL for each column of the outbox. For headers and properties it may be a table of names and SQL.
    columns: BTreeMap<String, Value>,
}

#[derive(Clone, PartialEq)]
pub struct SourceSettings {
    pub table: TableName,
    /// A column's name, without quotes.
    pub key: String,
    pub order_by: Option<Expression>,
    pub pending: Option<Expression>,
    /// Assignments. `None` deletes the row.
    pub done: Option<Expression>,
    /// A row that does not fit holds back the later rows of its ordering key.
    pub hold_key: bool,
    pub time_zone: Option<TimeZone>,
    /// PostgreSQL only: the URL's schema, in which its SQL finds names first.
    pub search_path: Option<String>,
    pub columns: Vec<(&'static str, Expression)>,
}

impl SourceSettings {
    pub fn ordering_key(&self) -> Option<&Expression> {
        self.column("ordering_key")
    }

    fn column(&self, name: &str) -> Option<&Expression> {
        self.columns.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    /// It can, unless its exchange is a constant with another name.
    fn may_send_to(&self, exchange: &str) -> bool {
        let sql = self.column("exchange").map_or("''".to_owned(), Expression::to_string);
        let constant = sql.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
        constant.filter(|it| !it.contains('\'')).is_none_or(|it| it == exchange)
    }
}

/// Nothing tells the relay when a source's row was inserted, so on a route with a deadline it would die of its
/// unknown age. This says so before any does.
fn require_own_deadline(source: &SourceSettings, outbox: &OutboxSettings) -> Result<(), String> {
    let mut with_deadline = outbox.routes.iter().filter(|route| route.expires_after.is_some());
    match with_deadline.find(|route| source.may_send_to(&route.exchange)) {
        Some(route) if source.column("expires_at").is_none() => Err(format!(
            "columns.expires_at is needed: the route for exchange {:?} has expires_after, and the relay cannot tell \
             how old a source's row is; map it to the row's own time plus that span, or to NULL if no row takes that route",
            route.exchange
        )),
        _ => Ok(()),
    }
}

pub(super) fn assign(entries: &[Entry], outboxes: &mut [OutboxSettings]) -> Result<(), String> {
    for (n, entry) in entries.iter().enumerate() {
        entry.assign(outboxes).map_err(|cause| format!("sources[{n}].{cause}"))?;
    }
    Ok(())
}

fn column_value(target: &str, value: &Value, dialect: Dialect) -> Result<Expression, String> {
    let setting = format!("columns.{target}");
    let plain = |setting: &str, value: &Value| match value {
        Value::String(text) => Expression::parse(setting, text, dialect),
        Value::Number(_) | Value::Bool(_) => {
            Expression::parse(setting, &value.to_string(), dialect)
        }
        _ => Err(format!("{setting} must be SQL, in quotes")),
    };
    match value {
        Value::Object(fields) if ["headers", "properties"].contains(&target) => {
            let fields = fields.iter().map(|(name, value)| {
                plain(&format!("{setting}.{name}"), value).map(|it| (name.as_str(), it))
            });
            Expression::object(&setting, fields.try_collect()?, dialect)
        }
        _ => plain(&setting, value),
    }
}

impl Entry {
    fn assign(&self, outboxes: &mut [OutboxSettings]) -> Result<(), String> {
        let names = outboxes.iter().map(|outbox| &outbox.name).join(", ");
        let outbox = match (&self.outbox, outboxes) {
            (_, []) => {
                return Err(
                    "outbox: a source needs an outbox, and the settings have only inboxes".into()
                );
            }
            (None, [only]) => Some(only),
            (name, all) => all.iter_mut().find(|outbox| Some(&outbox.name) == name.as_ref()),
        };
        let outbox = outbox.ok_or(format!("outbox must be one of {names}"))?;
        let source = self.check(outbox)?;
        require_own_deadline(&source, outbox)?;
        if source.table == outbox.database.table {
            return Err(
                "table is the outbox itself; leave database.table for the relay's own table".into(),
            );
        }
        if outbox.sources.iter().any(|it| it.table == source.table && it.pending == source.pending)
        {
            return Err("table is a source twice, for the same rows".into());
        }
        let shares_keys = |it: &SourceSettings| {
            it.ordering_key().is_some() && it.ordering_key() == source.ordering_key()
        };
        if outbox.sources.iter().any(|it| it.table == source.table && shares_keys(it)) {
            return Err("columns.ordering_key is also that of another source on this table, and two sources keep no order \
                        between them; make them one, with CASE where they differ".into());
        }
        outbox.sources.push(source);
        (outbox.sources.len() <= MAX_PER_OUTBOX)
            .then_some(())
            .ok_or(format!("outbox has more than {MAX_PER_OUTBOX} sources"))
    }

    fn check(&self, outbox: &OutboxSettings) -> Result<SourceSettings, String> {
        let parse = |setting: &str, text: &str| {
            Expression::parse(setting, text, outbox.database.url.dialect())
        };
        let optional = |setting, text: &Option<String>| {
            text.as_deref().map(|it| parse(setting, it)).transpose()
        };
        let table = self.table.parse().and_then(|it: TableName| it.within(&outbox.database.url));
        let column = |(name, value): (&String, &Value)| {
            let unknown = || {
                format!(
                    "columns: the outbox has no column {name:?} to fill; it has {}",
                    TARGETS.join(", ")
                )
            };
            let target =
                TARGETS.into_iter().find(|it| it.eq_ignore_ascii_case(name)).ok_or_else(unknown)?;
            Ok::<_, String>((target, column_value(target, value, outbox.database.url.dialect())?))
        };
        let done = Some(parse("done", &self.done)?).filter(|it| !it.is_word("delete"));
        let time_zone = self
            .time_zone
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|cause| format!("time_zone: {cause}"))?;
        if matches!(time_zone, Some(TimeZone::Name(_)))
            && outbox.database.url.dialect() == Dialect::Sqlite
        {
            return Err(
                "time_zone: SQLite knows no zones by name; give an offset like -05:00".into()
            );
        }
        let source = SourceSettings {
            table: table.map_err(|cause| format!("table: {cause}"))?,
            key: self.key.as_deref().unwrap_or("id").trim().trim_matches(['"', '`']).to_owned(),
            order_by: optional("order_by", &self.order_by)?,
            pending: optional("pending", &self.pending)?,
            done,
            hold_key: self.hold_key.unwrap_or(true),
            time_zone,
            search_path: outbox.database.url.servers().and_then(|servers| servers.schema.clone()),
            columns: self.columns.iter().map(column).try_collect()?,
        };
        if source.done.is_some() && source.pending.is_none() {
            return Err("pending is needed unless done is \"delete\", or rows that are done would be sent again".into());
        }
        if !source.columns.iter().any(|(name, _)| TARGETS[..3].contains(name)) {
            return Err("columns names no destination; give exchange, routing_key or queue".into());
        }
        Ok(source)
    }
}
