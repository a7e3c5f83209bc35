//! Checks a source's settings against its table, and names the setting that is wrong.

use itertools::Itertools;

use super::SourceTable;
use super::facts::Facts;
use super::mapping::Mapping;
use crate::config::{Dialect, Expression};
use crate::store::schema::IndexHead;
use crate::store::sql::{Form, Sql};
use crate::store::{ErrorKind, Result, StoreError};

const NAMES: &str = "correct that setting, which is SQL: a text needs single quotes, and on PostgreSQL a name with capitals double ones";
const GRANTS: &str = "check done, and the grants: the relay needs SELECT and UPDATE or DELETE on it, and INSERT on the outbox";

impl SourceTable {
    /// Fails unless rows could be taken now. Changes nothing. Gives advice, as causes and remedies.
    pub async fn check(&self) -> Result<Vec<(String, String)>> {
        let checking = async {
            let facts = self.facts().await?;
            let settings = &self.settings;
            let Mapping { table, pending, order, .. } = &facts.mapping;
            let select = |what: Sql, rest: Sql| {
                sql!("SELECT {what} FROM {table} WHERE 1 = 0 {rest}", what, table, rest)
            };
            if settings.time_zone.is_some() {
                self.try_out("time_zone", Sql::of("SELECT 1")).await?;
            }
            self.try_out("table", select(Sql::of("1"), Sql::default())).await?;
            self.try_out("pending", select(Sql::of("1"), Form("AND ?").of(pending))).await?;
            self.try_out("order_by", select(Sql::of("1"), Form("ORDER BY ?").of(order))).await?;
            for (target, expression) in &settings.columns {
                let setting = format!("columns.{target}");
                let value = select(Form("(?)").of(expression), Sql::default());
                self.try_out(&setting, value.clone()).await?;
                if table.dialect == Dialect::Postgres && *target != "content_bytes" {
                    let kind = self
                        .query::<String>(Form("SELECT pg_typeof((?))::text").of(value))
                        .await?
                        .concat();
                    let remedy = match kind.as_str() {
                        "bytea" => "map it to content_bytes, or use convert_from(…, 'UTF8')",
                        "oid" => "use lo_get(…), and map that to content_bytes",
                        _ => continue,
                    };
                    return Err(StoreError::setup(
                        format!("{setting} is {kind}, which would be sent as digits"),
                        remedy,
                    ));
                }
            }
            let taking =
                self.try_out("taking rows and marking them done", facts.mapping.take(&[])).await;
            taking.map_err(|error| {
                if error.kind == ErrorKind::Setup { error.with_remedy(GRANTS) } else { error }
            })?;
            if settings.columns.iter().all(|it| !it.0.starts_with("content")) {
                return Err(StoreError::setup(
                    "columns has no body",
                    "give content or content_bytes; content = \"''\" sends empty messages",
                ));
            }
            Ok([self.index_advice(&facts), self.binary_advice(&facts)]
                .into_iter()
                .flatten()
                .collect())
        };
        checking.await.map_err(|error: StoreError| self.named(error))
    }

    async fn try_out(&self, setting: &str, statement: Sql) -> Result<()> {
        let Err(mut error) = self.query::<()>(statement).await else { return Ok(()) };
        // The server has understood the statement, and will say the same again.
        if error.is_answer()
            && (error.kind != ErrorKind::Outage || error.remedy.is_none())
            && !matches!(error.kind, ErrorKind::Locked | ErrorKind::TimedOut | ErrorKind::Crowded)
            && self.outbox.query::<()>(Sql::of("SELECT 1")).await.is_ok()
        {
            error.kind = ErrorKind::Setup;
            error = error.with_remedy(match setting {
                "table" => GRANTS,
                "time_zone" => {
                    "give a name that the server's time zone tables have, or an offset like -05:00"
                }
                _ => NAMES,
            });
        }
        Err(error.about(setting))
    }

    /// By the catalogue, since a plan for today's empty table says little about tomorrow's.
    fn index_advice(
        &self,
        Facts { mapping, types, indexes, is_partitioned, order_basis }: &Facts,
    ) -> Option<(String, String)> {
        let settings = &self.settings;
        let Mapping { table, pending, key, .. } = mapping;
        let named_in = |it: &Expression| {
            it.words().into_iter().filter(|word| types.contains_key(word)).unique().collect_vec()
        };
        let wanted = match (&settings.pending, &settings.order_by) {
            (Some(pending), _) => named_in(pending),
            (None, Some(order)) => named_in(order).into_iter().take(1).collect(),
            (None, None) => {
                Vec::from_iter(order_basis.tie_breaker.iter().map(|it| it.to_lowercase()))
            }
        };
        let serves = |index: &IndexHead| {
            let names = format!("{} {}", index.head, index.only_where).to_lowercase();
            names
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|name| wanted.iter().any(|it| it == name))
        };
        if wanted.is_empty() || indexes.iter().any(serves) {
            return None;
        }
        let by_default = order_basis
            .tie_breaker
            .as_ref()
            .filter(|it| *it != "rowid")
            .map_or(key.clone(), |it| table.identifier(it));
        let order = settings.order_by.as_ref().map_or(by_default, Sql::of);
        let name = table.identifier(&table.name.sibling("pending").name);
        let only =
            settings.pending.as_ref().map(|_| format!(" WHERE {pending}")).unwrap_or_default();
        let remedy = match table.dialect {
            Dialect::Postgres if !is_partitioned => {
                format!("CREATE INDEX CONCURRENTLY {name} ON {table} ({order}){only}")
            }
            Dialect::Postgres | Dialect::Sqlite => {
                format!("CREATE INDEX {name} ON {table} ({order}){only}")
            }
            Dialect::Mysql => {
                let columns = wanted
                    .iter()
                    .cloned()
                    .chain(settings.order_by.iter().flat_map(named_in))
                    .unique();
                format!(
                    "CREATE INDEX {name} ON {table} ({})",
                    columns.map(|it| table.identifier(&it)).join(", ")
                )
            }
        };
        Some((
            format!(
                "source {}: each poll scans the table, since no index finds its next rows",
                table.name
            ),
            remedy,
        ))
    }

    fn binary_advice(&self, Facts { mapping, types, .. }: &Facts) -> Option<(String, String)> {
        let is_binary = |it: &Expression| matches!(&it.words()[..], [name] if types.get(name).is_some_and(|kind| kind == "binary"));
        let (target, column) =
            self.settings.columns.iter().find(|it| it.0 != "content_bytes" && is_binary(&it.1))?;
        let cause = format!(
            "source {}: columns.{target} is binary, and fits only if it holds UTF-8",
            mapping.table.name
        );
        Some((cause, format!("for a UUID, write hex({column})")))
    }
}
