//! Makes a source's SQL mean what it means to the application: it runs in the server's `sql_mode`, with
//! the URL's schema on the search path, and in the source's time zone.

use std::collections::BTreeMap;

use crate::config::{Dialect, Expression, SourceSettings, TimeZone};
use crate::store::session::Query;
use crate::store::sql::{Form, Sql, Table};

/// An outbox's statistics mislead, but a source's own indexes may need the sorts that its prelude rules out.
const POSTGRES_PLANNER: &str = "SET LOCAL enable_sort = on; SET LOCAL enable_bitmapscan = on; ";

/// They give an instant, or the present in the session's zone.
const CLOCKS: &str = "now current_timestamp sysdate statement_timestamp transaction_timestamp clock_timestamp \
    from_unixtime unix_timestamp to_timestamp timestamptz";
/// Their very value depends on the zone.
const LOCAL_CLOCKS: &str = "current_date current_time curdate curtime localtime localtimestamp";
/// They give a time without a zone.
const ZONELESS: &str = "utc_timestamp utc_date date str_to_date date_trunc date_format to_char extract date_part \
    hour day dayofweek weekday";

pub struct Context {
    before: Sql,
    after: &'static str,
}

impl Context {
    pub fn new(table: &Table, source: &SourceSettings) -> Self {
        let zone = source.time_zone.as_ref();
        match table.dialect {
            Dialect::Postgres => {
                // The server's own path follows, for what the application names with its schema.
                let path = source.search_path.as_ref().map(|schema| {
                    let path = sql!(
                        "concat(quote_ident({schema}), ', ', current_setting('search_path'))",
                        schema = table.text(schema)
                    );
                    Form("SELECT 0 WHERE set_config('search_path', ?, true) = ''; ").of(path)
                });
                let zone = zone.map(|zone| match zone {
                    // As a plain text, an offset would count westwards.
                    TimeZone::Offset(_) => {
                        Form("SET LOCAL TIME ZONE INTERVAL '?' HOUR TO MINUTE; ").of(zone)
                    }
                    TimeZone::Name(_) => Form("SET LOCAL TIME ZONE '?'; ").of(zone),
                });
                let settings = [Some(Sql::of(POSTGRES_PLANNER)), path, zone];
                Self { before: Sql::join(settings.into_iter().flatten(), ""), after: "" }
            }
            Dialect::Mysql => {
                let zone = zone.map(|zone| Form(", time_zone = '?'").of(zone)).unwrap_or_default();
                // Strict too, so that a value which does not fit the outbox is never cut.
                let mode = "CONCAT_WS(',', NULLIF(@@global.sql_mode, ''), 'STRICT_ALL_TABLES')";
                Self {
                    before: sql!("SET sql_mode = {mode}{zone}; ", mode, zone),
                    after: "; SET sql_mode = 0, time_zone = '+00:00'",
                }
            }
            Dialect::Sqlite => Self { before: Sql::default(), after: "" },
        }
    }

    pub fn around<T: 'static>(&self, query: Query<T>) -> Query<T> {
        query.within(|statements| {
            sql!(
                "{before}{statements}{after}",
                before = self.before,
                statements,
                after = self.after
            )
        })
    }
}

/// A time that may lack a zone, in a form that means the same in any session.
pub fn in_utc(table: &Table, source: &SourceSettings, time: Sql) -> Sql {
    match (table.dialect, &source.time_zone) {
        (_, None) => time,
        (Dialect::Postgres, _) => Form("(?)::timestamptz").of(time),
        (Dialect::Mysql, Some(zone)) => sql!("CONVERT_TZ({time}, '{zone}', '+00:00')", time, zone),
        (Dialect::Sqlite, Some(offset)) => sql!(
            "CASE WHEN {time} GLOB '????-??-??' THEN {time} || ' 00:00{offset}' \
             WHEN {time} GLOB '????-??-??[ T]*' AND substr({time}, 17) NOT GLOB '*[Zz+-]*' THEN {time} || '{offset}' ELSE {time} END",
            time,
            offset
        ),
    }
}

/// The first setting whose result depends on the session's time zone, because it turns an instant into
/// a time without a zone, or the reverse. It goes by the words, and errs on the side of finding one.
pub fn first_to_need_a_zone(
    source: &SourceSettings,
    dialect: Dialect,
    types: &BTreeMap<String, String>,
) -> Option<String> {
    let conditions = [("pending", &source.pending), ("done", &source.done)];
    let conditions = conditions.into_iter().filter_map(|(name, it)| Some((name, it.as_ref()?)));
    let needs_zone = |(name, expression): &(&str, &Expression)| {
        let (has_instant, has_zoneless) = kinds_of_time(expression, dialect, types);
        match *name {
            "pending" | "done" => has_instant && has_zoneless,
            "deliver_at" | "expires_at" => has_zoneless || !has_instant,
            // The others become text.
            _ => has_instant,
        }
    };
    let column = source.columns.iter().map(|(name, it)| (*name, it)).find(needs_zone);
    let condition = { conditions }.find(needs_zone).map(|(name, _)| name.to_owned());
    column.map(|(name, _)| format!("columns.{name}")).or(condition)
}

/// Whether it uses an instant, and whether it uses a time without a zone.
fn kinds_of_time(
    expression: &Expression,
    dialect: Dialect,
    types: &BTreeMap<String, String>,
) -> (bool, bool) {
    let mut has_instant = false;
    let mut has_zoneless = expression.has_date_literal();
    let words = expression.words();
    for (n, word) in words.iter().enumerate() {
        let is_in_set = |list: &str| list.split(' ').any(|it| it == word);
        match types.get(word).map(String::as_str) {
            // `IS NULL` does not look at the value.
            Some(_) if words.get(n + 1).is_some_and(|next| next == "is") => {}
            Some("timestamp with time zone") => has_instant = true,
            Some("timestamp") if dialect == Dialect::Mysql => has_instant = true,
            Some(kind) => has_zoneless |= kind.starts_with("date") || kind.starts_with("time"),
            None => {
                has_instant |= is_in_set(CLOCKS) || is_in_set(LOCAL_CLOCKS);
                has_zoneless |= is_in_set(ZONELESS) || is_in_set(LOCAL_CLOCKS);
            }
        }
    }
    (has_instant, has_zoneless)
}
