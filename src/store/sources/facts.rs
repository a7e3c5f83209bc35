//! What the catalogue says about a source's table. Refuses one whose rows could not be taken safely.

use std::collections::BTreeMap;

use super::SourceTable;
use super::context::{first_to_need_a_zone, in_utc};
use super::mapping::{CatalogueFacts, KeyColumn, Mapping};
use super::order::OrderBasis;
use crate::config::{Dialect, Expression, SourceSettings};
use crate::store::schema::{
    IndexHead, columns, counters, index_heads, is_time, partitioning, require_safe_storage,
};
use crate::store::sequence::Sequence;
use crate::store::session::Session;
use crate::store::sql::{Form, Sql, Table};
use crate::store::{Result, StoreError};

const KEYS: &str =
    "set key to one column that is unique by itself, or add one that the database fills";

pub struct Facts {
    pub mapping: Mapping,
    pub order_basis: OrderBasis,
    pub types: BTreeMap<String, String>,
    pub indexes: Vec<IndexHead>,
    pub is_partitioned: bool,
}

async fn has_generator_table(session: &Session, table: &Table) -> Result<bool> {
    for suffix in ["seq", "SEQ"] {
        if columns(session, &table.sibling(suffix)).await?.contains_key("next_val") {
            return Ok(true);
        }
    }
    Ok(false)
}

impl SourceTable {
    pub(super) async fn look_up(&self) -> Result<Facts> {
        let settings = &self.settings;
        let session = &self.outbox.session.unchecked;
        let outbox = self.outbox.session.schema().await?;
        let table = session.table.beside(&settings.table);
        let types = columns(session, &table).await?;
        if types.is_empty() {
            return Err(StoreError::setup(
                "the table does not exist, or this user may not see it",
                "correct its name, or grant SELECT on it",
            ));
        }
        let indexes = index_heads(session, &table).await?;
        let is_partitioned = partitioning(session, &table).await?.is_some();
        let key = key_column(settings, &types, &indexes, is_partitioned)?;
        require_safe_storage(session, &table).await?;
        self.outbox.row_security(&table).await?;
        self.require_time_zone(&types).await?;
        let counters = counters(session, &table).await?;
        // MySQL has no sequences, so Hibernate hands out its blocks of ids from such a table.
        let has_blocks = table.dialect == Dialect::Mysql
            && settings.ordering_key().is_some()
            && has_generator_table(session, &table).await?;
        let order_basis =
            OrderBasis::choose(settings, table.dialect, key.name, &types, &counters, has_blocks)?;
        let first_of_order = settings.order_by.as_ref().and_then(Expression::first_name);
        let catalogue = CatalogueFacts {
            key,
            may_lock: !session
                .query::<bool>(table.fill(table.catalogue.may_lock))
                .await?
                .contains(&false),
            tie_breaker: order_basis.tie_breaker.as_deref(),
            made_at: first_of_order.and_then(|name| made_at(&table, settings, &name, &types)),
            // The highest id of a partitioned outbox takes long to find, and its reader keeps the order anyway.
            checks_ids: Sequence::of_ids(session).await?.is_some_and(|it| it.rises())
                && partitioning(session, &session.table).await?.is_none(),
        };
        let mapping = Mapping::new(settings, &outbox, catalogue);
        Ok(Facts { mapping, order_basis, types, indexes, is_partitioned })
    }

    /// Applications differ in whether they write the server's time or UTC, so the relay does not guess.
    async fn require_time_zone(&self, types: &BTreeMap<String, String>) -> Result<()> {
        let session = &self.outbox.session.unchecked;
        let setting = first_to_need_a_zone(&self.settings, session.table.dialect, types);
        let Some(setting) = setting.filter(|_| self.settings.time_zone.is_none()) else {
            return Ok(());
        };
        let ask = async || match session.server_time_zone().await? {
            None => Ok(()),
            Some(zone) => Err(StoreError::setup(
                format!("{setting} depends on a time zone, and the server's is {zone}, not UTC"),
                "set the source's time_zone to the zone in which the application writes its times",
            )),
        };
        self.server_is_on_utc.get_or_try_init(ask).await.copied()
    }
}

fn key_column<'a>(
    settings: &SourceSettings,
    types: &'a BTreeMap<String, String>,
    indexes: &'a [IndexHead],
    is_partitioned: bool,
) -> Result<KeyColumn<'a>> {
    let key = settings.key.to_lowercase();
    // A table that is partitioned by time must have that time in each unique index.
    let is_its_time =
        |name: &str| is_partitioned && types.get(name).is_some_and(|kind| is_time(kind));
    let identifies = |it: &&IndexHead| {
        it.head.to_lowercase() == key
            && it.is_unique
            && it.only_where.is_empty()
            && it.tail.to_lowercase().split_terminator(',').all(is_its_time)
    };
    let Some(index) = indexes.iter().filter(identifies).min_by_key(|it| it.name != "PRIMARY")
    else {
        let problem = if types.contains_key(&key) {
            "no index shows that rows differ in the column"
        } else {
            "there is no column"
        };
        return Err(StoreError::setup(format!("key: {problem} {}", settings.key), KEYS));
    };
    Ok(KeyColumn {
        name: &index.head,
        kind: types.get(&key).map_or("", String::as_str),
        index: &index.name,
    })
}

/// When a row was made, if this column is a time.
fn made_at(
    table: &Table,
    source: &SourceSettings,
    column: &Expression,
    types: &BTreeMap<String, String>,
) -> Option<Sql> {
    let micros = match (table.dialect, types.get(column.words().first()?)?.as_str()) {
        // A number in this range is Unix seconds or milliseconds, from 2001 on, and hardly a counter.
        (Dialect::Sqlite, _) => sql!(
            "CASE WHEN {column} LIKE '____-__-__%' OR {column} + 0 BETWEEN 1e9 AND 4e9 OR {column} + 0 BETWEEN 1e12 AND 4e12 THEN {micros} END",
            column,
            micros = table.micros.of(in_utc(table, source, Sql::of(column)))
        ),
        (Dialect::Mysql, "datetime") if source.time_zone.is_none() => {
            table.micros.of(table.zoneless_in_utc.of(column))
        }
        (Dialect::Mysql, "datetime" | "timestamp") => table.micros.of(column),
        (_, kind) if kind.starts_with("timestamp") => {
            table.micros.of(in_utc(table, source, Sql::of(column)))
        }
        _ => return None,
    };
    Some(Form("NULLIF(?, 0)").of(micros))
}
