//! What gives a source's keyed rows their order, and which of them must wait because nothing does.

use std::collections::BTreeMap;

use super::SourceTable;
use super::facts::Facts;
use crate::config::{Dialect, Expression, SourceSettings};
use crate::domain::source::{Held, OrderHold, SourceKey};
use crate::store::schema::is_time;
use crate::store::sequence::Sequence;
use crate::store::{Result, StoreError};

/// Each of them is named in every list. Beyond this, all keyed rows wait.
const MAX_TIED_KEYS: usize = 10_000;

/// The columns that the order rests on, by their names in the catalogue.
#[derive(Default)]
pub struct OrderBasis {
    /// It follows `order_by`, and rises with each insert.
    pub tie_breaker: Option<String>,
    /// The key or the counter, if rows are sorted by that first.
    leading: Option<String>,
    /// `order_by` names the key, which may be a random UUID.
    is_by_key: bool,
    /// Rows have ordering keys, and two can have the same `order_by`.
    may_tie: bool,
}

impl OrderBasis {
    /// `counters` are the columns that the database fills with rising numbers. `has_blocks` says that
    /// each instance of the application takes its keys from a block of its own.
    pub fn choose(
        source: &SourceSettings,
        dialect: Dialect,
        key: &str,
        types: &BTreeMap<String, String>,
        counters: &[String],
        has_blocks: bool,
    ) -> Result<Self> {
        if source.ordering_key().is_none() {
            return Ok(Self::default());
        }
        let kind_of = |name: &str| types.get(&name.to_lowercase()).map_or("", String::as_str);
        let key_rises = is_number(kind_of(key)) || is_time(kind_of(key));
        // A number that the application makes may come in blocks, so a counter tells the order better.
        let counter = counters.iter().find(|it| *it == key).or(counters.first());
        let tie_breaker = match dialect {
            // SQLite's rowid is the key itself, or else no better.
            Dialect::Sqlite if key_rises => Some(key.to_owned()),
            _ => counter.cloned().or_else(|| (key_rises && !has_blocks).then(|| key.to_owned())),
        };
        let Some(order_by) = &source.order_by else {
            let cause = format!(
                "columns.ordering_key is refused, since nothing tells the order of the rows: their key is {}, and order_by is not set",
                if has_blocks { "handed out in blocks" } else { kind_of(key) }
            );
            let counter = tie_breaker
                .ok_or_else(|| StoreError::setup(cause, &counter_remedy(source, dialect)))?;
            return Ok(Self {
                tie_breaker: Some(counter.clone()),
                leading: Some(counter),
                ..Self::default()
            });
        };
        let first = order_by
            .first_name()
            .and_then(|name| Expression::words(&name).pop())
            .unwrap_or_default();
        let is_first = |name: &&str| name.to_lowercase() == first;
        let leading = counters.iter().map(String::as_str).chain([key]).find(is_first);
        Ok(Self {
            tie_breaker,
            leading: leading.map(Into::into),
            is_by_key: leading == Some(key) && !key_rises,
            may_tie: leading.is_none(),
        })
    }
}

fn is_number(kind: &str) -> bool {
    let name = kind.split(['(', ' ']).next().unwrap_or_default();
    (name.ends_with("int") && name != "point")
        || ["integer", "int8", "numeric", "decimal"].contains(&name)
}

fn counter_remedy(source: &SourceSettings, dialect: Dialect) -> String {
    let table = &source.table;
    match dialect {
        Dialect::Postgres => format!(
            "add a counter, which the relay finds by itself: ALTER TABLE {table} ADD seq bigserial UNIQUE"
        ),
        Dialect::Mysql => format!(
            "add a counter, which the relay finds by itself: ALTER TABLE {table} ADD seq serial"
        ),
        Dialect::Sqlite => "set order_by to a column that rises with each insert".into(),
    }
}

/// Version 4, as text or as bytes.
fn is_random_uuid(key: &SourceKey) -> bool {
    let uuid = match key {
        SourceKey::Text(text) => uuid::Uuid::try_parse_ascii(text).ok(),
        SourceKey::Bytes(bytes) => uuid::Uuid::from_slice(bytes).ok(),
        _ => None,
    };
    uuid.is_some_and(|it| it.get_version_num() == 4 && it.get_variant() == uuid::Variant::RFC4122)
}

impl SourceTable {
    /// The pending rows whose order nothing tells. It covers every row that was listed before the call.
    pub async fn order_hold(&self, aside: &[SourceKey]) -> Result<Option<OrderHold>> {
        let facts = self.facts().await?;
        let OrderBasis { tie_breaker, leading, is_by_key, may_tie } = &facts.order_basis;
        let dialect = facts.mapping.table.dialect;
        let add_counter = || counter_remedy(&self.settings, dialect);
        if let Some((cause, remedy)) = self.disorder_of(leading).await? {
            let remedy = format!(
                "set order_by to the time of the insert, or renumber the waiting rows in their order and run {remedy}"
            );
            return self.hold_all_keys(aside, &cause, &remedy).await;
        }
        if *is_by_key && self.list(&[], &Held::default(), 1).await?.iter().any(is_random_uuid) {
            let remedy = format!("remove order_by, and {}", add_counter());
            return self.hold_all_keys(aside, "order_by is a random UUID", &remedy).await;
        }
        if !may_tie || (tie_breaker.is_some() && self.disorder_of(tie_breaker).await?.is_none()) {
            return Ok(None);
        }
        let cause = "rows of one key have the same order_by";
        let keys = self.query(facts.mapping.tied_keys(aside, MAX_TIED_KEYS + 1)).await?;
        match keys.len() {
            0 => Ok(None),
            1..=MAX_TIED_KEYS => self.hold(Held::Keys(keys), aside, cause, &add_counter()).await,
            _ => self.hold_all_keys(aside, cause, &add_counter()).await,
        }
    }

    async fn disorder_of(&self, column: &Option<String>) -> Result<Option<(String, String)>> {
        let Facts { mapping, types, .. } = &*self.facts().await?;
        let may_have_sequence = |it: &&String| {
            mapping.table.dialect == Dialect::Postgres
                && types.get(&it.to_lowercase()).is_some_and(|kind| is_number(kind))
        };
        let Some(column) = column.as_ref().filter(may_have_sequence) else { return Ok(None) };
        let question = Sequence::question(&mapping.table, column, &mapping.pending);
        Ok(self.query(question).await?.pop().and_then(|it| it.disorder()))
    }

    async fn hold_all_keys(
        &self,
        aside: &[SourceKey],
        cause: &str,
        remedy: &str,
    ) -> Result<Option<OrderHold>> {
        self.hold(Held::AllKeys, aside, cause, remedy).await
    }

    async fn hold(
        &self,
        held: Held,
        aside: &[SourceKey],
        cause: &str,
        remedy: &str,
    ) -> Result<Option<OrderHold>> {
        let rows = self
            .query(self.facts().await?.mapping.count_held(aside, &held))
            .await?
            .pop()
            .unwrap_or(0);
        let cause =
            format!("source {}: {cause}, so rows with an ordering_key wait", self.settings.table);
        Ok((rows > 0).then(|| OrderHold {
            held,
            rows: rows as usize,
            cause,
            remedy: remedy.into(),
        }))
    }
}
