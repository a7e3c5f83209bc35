//! A source's settings as SQL, and the statements that read its rows.

use itertools::Itertools;

use super::context::in_utc;
use crate::config::{Dialect, SourceSettings};
use crate::domain::message::age::Age;
use crate::domain::row::{Columns, Timer, Unreadable};
use crate::domain::source::{Held, SourceKey};
use crate::store::outbox::layout::STAMPED_AT_TAKEOVER;
use crate::store::schema::Schema;
use crate::store::session::Query;
use crate::store::sql::{Form, Sql, Table, unindexed};

/// The width of the outbox's column.
const MAX_KEY_CHARS: usize = 255;

pub struct Mapping {
    pub table: Table,
    pub key: Sql,
    pub pending: Sql,
    pub order: Sql,
    /// When a row was made, if the order tells.
    pub made_at: Option<Sql>,
    pub(super) outbox: Table,
    /// An expression for the first letter of the key's kind, as SQLite names them.
    key_kind: Sql,
    /// MySQL only: keeps statements by key from scanning, and so from waiting for open inserts.
    pub(super) by_key: Sql,
    pub(super) done: Option<Sql>,
    pub(super) targets: Sql,
    pub(super) values: Sql,
    ordering_key: Sql,
    /// `order_by`, as rows are grouped by it.
    order_values: Sql,
    /// PostgreSQL only: the outbox's next ids must be above those that it holds.
    pub(super) checks_ids: bool,
    /// False on PostgreSQL for a user who may delete its rows, and not update them.
    pub(super) may_lock: bool,
    columns: Vec<(&'static str, Sql)>,
}

/// What the catalogue adds to the settings.
pub struct CatalogueFacts<'a> {
    pub key: KeyColumn<'a>,
    pub tie_breaker: Option<&'a str>,
    pub made_at: Option<Sql>,
    pub checks_ids: bool,
    pub may_lock: bool,
}

/// What the catalogue says of the key's column.
pub struct KeyColumn<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub index: &'a str,
}

impl Mapping {
    pub fn new(
        source: &SourceSettings,
        outbox: &Schema,
        CatalogueFacts { key, tie_breaker, made_at, checks_ids, may_lock }: CatalogueFacts,
    ) -> Self {
        let t = outbox.table.beside(&source.table);
        let is = |dialect| outbox.table.dialect == dialect;
        let name = t.identifier(key.name);
        let value = |(target, expression): &(&'static str, _)| {
            let text = t.as_text.of(Form("(?)").of(expression));
            // An adopted outbox may keep a text in a type to which PostgreSQL converts nothing by itself.
            let kind = ["json", "jsonb", "xml"]
                .into_iter()
                .find(|it| outbox.columns.get(*target).is_some_and(|kind| kind == it));
            let value = match (*target, kind.filter(|_| is(Dialect::Postgres))) {
                // MySQL itself reads what goes into a `timestamp` in the session's zone.
                ("deliver_at" | "expires_at", _)
                    if outbox.columns.get(*target).is_none_or(|kind| kind != "timestamp") =>
                {
                    in_utc(&t, source, Form("(?)").of(expression))
                }
                ("content_bytes" | "deliver_at" | "expires_at", _) => Form("(?)").of(expression),
                (_, Some(kind)) => sql!("{text}::{kind}", text, kind),
                _ => text,
            };
            // Under the source's own name, it would stand in for that column in the ORDER BY.
            sql!("{value} AS relay_{target}", value, target)
        };
        let is_number =
            ["int", "decimal", "float", "double"].iter().any(|it| key.kind.ends_with(it));
        let key_kind = match t.dialect {
            Dialect::Sqlite => Form("substr(typeof(?), 1, 1)").of(&name),
            Dialect::Mysql if is_number => Sql::of("'i'"),
            Dialect::Mysql if key.kind.ends_with("binary") || key.kind.ends_with("blob") => {
                Sql::of("'b'")
            }
            _ => Sql::of("'t'"),
        };
        let tie_breaker = tie_breaker.filter(|it| *it != key.name).map(|it| t.identifier(it));
        let previewed = |(target, expression): &(&'static str, _)| match (
            *target,
            Form("(?)").of(expression),
        ) {
            (target @ ("deliver_at" | "expires_at"), time) => (target, in_utc(&t, source, time)),
            other => other,
        };
        let own_values = [Sql::of(t.no), Sql::of(STAMPED_AT_TAKEOVER)];
        Self {
            pending: source.pending.as_ref().map_or(Sql::of("1 = 1"), |it| Form("(?)").of(it)),
            order: Sql::join(
                source.order_by.iter().map(Sql::of).chain(tie_breaker).chain([name.clone()]),
                ", ",
            ),
            order_values: source
                .order_by
                .as_ref()
                .map_or(name.clone(), |it| Sql::of(it.without_directions())),
            checks_ids,
            may_lock,
            by_key: if is(Dialect::Mysql) {
                Form("FORCE INDEX (?)").of(t.identifier(key.index))
            } else {
                Sql::default()
            },
            done: source.done.as_ref().map(Sql::of),
            targets: Sql::join(
                source.columns.iter().map(|it| it.0).chain(["ack", "late_stamp"]),
                ", ",
            ),
            values: Sql::join(source.columns.iter().map(value).chain(own_values), ", "),
            ordering_key: t
                .utf8_bytes
                .of(source.ordering_key().map_or(Sql::of("NULL"), |it| Form("(?)").of(it))),
            columns: source.columns.iter().map(previewed).collect(),
            outbox: outbox.table.clone(),
            key: name,
            key_kind,
            made_at,
            table: t,
        }
    }

    pub(super) fn is_one_of<'a>(&self, keys: impl IntoIterator<Item = &'a SourceKey>) -> Sql {
        let t = &self.table;
        let key = &self.key;
        let mut has_null = false;
        let literals = keys.into_iter().filter_map(|it| match it {
            SourceKey::Null => {
                has_null = true;
                None
            }
            SourceKey::Number(digits) => Some(t.number(digits)),
            SourceKey::Text(text) => Some(t.value(text)),
            SourceKey::Bytes(bytes) => Some(t.blob(bytes)),
        });
        let literals = Some(Sql::join(literals, ",")).filter(|all| !all.as_str().is_empty());
        let conditions = [
            literals.map(|all| sql!("{key} IN ({all})", key, all)),
            has_null.then(|| Form("? IS NULL").of(key)),
        ];
        let conditions = conditions.into_iter().flatten().collect_vec();
        if conditions.is_empty() {
            Sql::of("1 = 0")
        } else {
            Form("(?)").of(Sql::join(conditions, " OR "))
        }
    }

    /// The ordering key, or NULL if there is none. A row that is set aside counts as having none, since
    /// its key may fail to compute.
    fn key_unless_aside(&self, aside: &[SourceKey]) -> Sql {
        sql!(
            "CASE WHEN {is_aside} THEN NULL WHEN octet_length({key}) > 0 THEN {key} END",
            is_aside = unindexed(self.is_one_of(aside)),
            key = self.ordering_key
        )
    }

    fn is_held(&self, aside: &[SourceKey], held: &Held) -> Option<Sql> {
        let key = self.key_unless_aside(aside);
        match held {
            Held::Keys(keys) if keys.is_empty() => None,
            Held::Keys(keys) => {
                let all = Sql::join(keys.iter().map(|it| self.table.blob(it)), ",");
                Some(unindexed(sql!("{key} IN ({all})", key, all)))
            }
            Held::AllKeys => Some(Form("(? IS NOT NULL)").of(key)),
        }
    }

    pub fn count_held(&self, aside: &[SourceKey], held: &Held) -> Query<u64> {
        let Self { table, pending, .. } = self;
        let is_held = self.is_held(aside, held).unwrap_or(Sql::of("1 = 0"));
        sql!("SELECT COUNT(*) FROM {table} WHERE {pending} AND {is_held}", table, pending, is_held)
            .into()
    }

    /// The ordering keys of which two pending rows have the same `order_by`.
    pub fn tied_keys(&self, aside: &[SourceKey], limit: usize) -> Query<Vec<u8>> {
        let Self { table, pending, order_values, .. } = self;
        sql!(
            "SELECT DISTINCT relay_key FROM (SELECT {key} AS relay_key FROM {table} WHERE {pending} \
             GROUP BY 1, {order_values} HAVING COUNT(*) > 1) tied WHERE relay_key IS NOT NULL ORDER BY 1 LIMIT {limit}",
            key = self.key_unless_aside(aside),
            table,
            pending,
            order_values,
            limit
        )
        .into()
    }

    /// A select list that names each row.
    pub(super) fn key_column(&self) -> Query<SourceKey> {
        let Self { table, key, key_kind, .. } = self;
        let text = match table.dialect {
            Dialect::Sqlite => Form("CASE typeof(?) WHEN 'real' THEN quote(?) ELSE ? END").of(key),
            _ => table.as_text.of(key),
        };
        let columns =
            columns! { relay_kind: Vec<u8> = key_kind, relay_key: Option<Vec<u8>> = text };
        columns.map(|it| match (it.relay_key, &it.relay_kind[..]) {
            (None, _) => SourceKey::Null,
            (Some(digits), b"i" | b"r") => SourceKey::Number(digits),
            (Some(bytes), b"b") => SourceKey::Bytes(bytes),
            (Some(text), _) => SourceKey::Text(text),
        })
    }

    /// The first pending rows, without those set aside and those of the held ordering keys.
    pub fn list(&self, aside: &[SourceKey], held: &Held, limit: usize) -> Query<SourceKey> {
        let Self { table, pending, order, .. } = self;
        let is_aside = (!aside.is_empty()).then(|| unindexed(self.is_one_of(aside)));
        let left_out = is_aside.into_iter().chain(self.is_held(aside, held));
        let filter = Sql::join(left_out.map(|it| Form("AND NOT ? ").of(it)), "");
        self.key_column().from(sql!(
            "{table} WHERE {pending} {filter}ORDER BY {order} LIMIT {limit}",
            table,
            pending,
            filter,
            order,
            limit
        ))
    }

    /// Those of the rows that are pending, each with its ordering key.
    pub fn ordering_keys_of(&self, keys: &[SourceKey]) -> Query<(SourceKey, Vec<u8>)> {
        let Self { table, pending, ordering_key, .. } = self;
        let columns =
            self.key_column().and(columns! { relay_ordering_key: Vec<u8> = ordering_key });
        let rows =
            sql!("{table} WHERE {keys} AND {pending}", table, pending, keys = self.is_one_of(keys));
        columns.map(|(key, it)| (key, it.relay_ordering_key)).from(rows)
    }

    /// What those of the rows that are still pending would be in the outbox, in order.
    pub fn preview(&self, keys: &[SourceKey]) -> Query<Columns> {
        let Self { table: t, by_key, pending, order, .. } = self;
        let value = |target| Some(&self.columns.iter().find(|it| it.0 == target)?.1);
        let text = |target| value(target).map_or(Sql::of("NULL"), |it| t.as_text.of(it));
        let time = |target| value(target).map_or(Sql::of("0"), |it| t.checked_micros.of(it));
        let row = columns! {
            relay_exchange: Vec<u8> = text("exchange"),
            relay_routing_key: Vec<u8> = text("routing_key"),
            relay_queue: Vec<u8> = text("queue"),
            relay_message_id: Vec<u8> = text("message_id"),
            relay_ordering_key: Vec<u8> = text("ordering_key"),
            relay_headers: Vec<u8> = text("headers"),
            relay_properties: Vec<u8> = text("properties"),
            relay_content: Vec<u8> = text("content"),
            relay_bytes: Option<Vec<u8>> = value("content_bytes").cloned().unwrap_or(Sql::of("NULL")),
            relay_due: Option<i64> = time("deliver_at"),
            relay_deadline: Option<i64> = time("expires_at"),
            relay_now: i64 = t.now_micros,
        };
        let max_chars = if t.dialect == Dialect::Sqlite { usize::MAX } else { MAX_KEY_CHARS };
        let row = row.map(move |it| Columns {
            unreadable: (String::from_utf8_lossy(&it.relay_ordering_key).chars().count()
                > max_chars)
                .then(|| Unreadable {
                    cause: format!("its ordering key has over {max_chars} characters"),
                    is_invalid: true,
                }),
            attributes_size: (it.relay_headers.len() + it.relay_properties.len()) as u64,
            exchange: it.relay_exchange,
            routing_key: it.relay_routing_key,
            queue: it.relay_queue,
            message_id: it.relay_message_id,
            ordering_key: it.relay_ordering_key,
            headers: it.relay_headers,
            properties: it.relay_properties,
            body: it.relay_bytes.unwrap_or(it.relay_content),
            deliver_at: it.relay_due,
            expires_at: it.relay_deadline,
            timer: if it.relay_due > Some(0) { Timer::Pending } else { Timer::Unset },
            age: Age::TakenOver,
            read_at: it.relay_now,
            ..Columns::default()
        });
        let keys = self.is_one_of(keys);
        row.within(|columns| {
            sql!(
                "SELECT {columns} FROM {t} {by_key} WHERE {keys} AND {pending} ORDER BY {order}",
                columns,
                t,
                by_key,
                keys,
                pending,
                order
            )
        })
    }
}
