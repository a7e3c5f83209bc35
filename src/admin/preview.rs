//! The messages that rows will become, made by the code that sends them. It writes nothing.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::selection::by_ids;
use super::{AdminError, Target};
use crate::broker::on_the_wire;
use crate::config::OutboxSettings;
use crate::domain::filter::{Filter, Order};
use crate::domain::message::builder::MessageBuilder;
use crate::domain::row::{Columns, Fetched, RowRef};
use crate::domain::source::Held;
use crate::store::{AnyRows, Browser, Database, Leases, SourceTable};

/// Only their ids are held in memory.
const MAX_ROWS: usize = 10_000_000;
const PAGE_ROWS: usize = 500;
/// Larger rows are read one at a time.
const PAGE_ROW_BYTES: u64 = 16 << 10;
/// A source's rows are read before their sizes are known.
const SOURCE_PAGE_ROWS: usize = 16;

/// An invalid row has only what tells which it is, and the `error`.
#[derive(Default, Serialize, JsonSchema)]
pub struct Preview {
    pub id: Option<i64>,
    /// The table of a row that has yet to be taken from a source.
    pub source: Option<String>,
    /// The row has no identity yet, so what is derived from that will differ: its ids and its time.
    pub provisional: bool,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub message_id: Option<String>,
    pub headers: Option<Map<String, Value>>,
    pub properties: Option<Map<String, Value>>,
    pub content: Option<String>,
    pub content_hex: Option<String>,
    pub error: Option<String>,
}

/// Shows the rows named, or else all that are waiting or dead, in the order of their sending.
pub async fn preview<E: From<AdminError>>(
    outbox: &OutboxSettings,
    database: &Database,
    ids: &[i64],
    mut show: impl FnMut(Preview) -> Result<(), E>,
) -> Result<(), E> {
    let of_store = |error| AdminError::Store(error);
    let browser = Browser::of_outbox(database).await.map_err(of_store)?;
    let rows = AnyRows::new(database);
    let matches = match ids {
        [] => browser
            .find(&Filter::default(), Order::OldestFirst, None, MAX_ROWS as u64 + 1)
            .await
            .map_err(of_store)?,
        ids => by_ids(&Target::Outbox(outbox.clone()), &browser, ids).await?,
    };
    check_count(matches.len())?;
    let builder =
        outbox.message_builder(Leases::new(database).read().await.map_err(of_store)?.outbox_id);
    for page in matches.chunks(PAGE_ROWS) {
        let ids = page.iter().map(|found| found.row.id).collect();
        for fetched in rows.fetch(ids, PAGE_ROW_BYTES, &builder.routes).await.map_err(of_store)? {
            let whole = rows.whole(fetched, PAGE_ROW_BYTES, &builder).await.map_err(of_store)?;
            if let Some(Fetched { row, columns }) = whole {
                show(Preview { id: Some(row.id), ..describe(&builder, row, columns) })?;
            }
        }
    }
    for source in outbox.sources.iter().filter(|_| ids.is_empty()) {
        let table = SourceTable::new(database, source);
        let of_source = |error| of_store(table.named(error));
        let keys = table.list(&[], &Held::default(), MAX_ROWS + 1).await.map_err(of_source)?;
        check_count(keys.len())?;
        for page in keys.chunks(SOURCE_PAGE_ROWS) {
            for columns in table.preview(page.to_vec()).await.map_err(of_source)? {
                let preview = describe(&builder, RowRef { id: 0, inserted_at: 0 }, columns);
                show(Preview { source: Some(source.table.to_string()), ..preview })?;
            }
        }
    }
    Ok(())
}

fn check_count(rows: usize) -> Result<(), AdminError> {
    let refusal = || AdminError::Usage(format!("more than {MAX_ROWS} rows wait; name some by id"));
    if rows > MAX_ROWS { Err(refusal()) } else { Ok(()) }
}

fn describe(builder: &MessageBuilder, mut row: RowRef, columns: Columns) -> Preview {
    let provisional = row.inserted_at == 0;
    if provisional {
        row.inserted_at = columns.read_at;
    }
    let [exchange, routing_key] = [&columns.exchange, &columns.routing_key]
        .map(|it| Some(String::from_utf8_lossy(it).into_owned()));
    let message = builder.preview(row, columns);
    match message.and_then(|it| on_the_wire(it).ok_or("a name is too long".into())) {
        Err(error) => {
            Preview { provisional, exchange, routing_key, error: Some(error), ..Preview::default() }
        }
        Ok(wire) => {
            let content = String::from_utf8(wire.body);
            Preview {
                provisional,
                exchange: Some(wire.exchange),
                routing_key: Some(wire.routing_key),
                message_id: wire.message_id,
                headers: Some(wire.headers),
                properties: Some(wire.properties),
                content_hex: content.as_ref().err().map(|it| hex::encode(it.as_bytes())),
                content: content.ok(),
                ..Preview::default()
            }
        }
    }
}
