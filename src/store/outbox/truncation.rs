//! Finds the rows that a MySQL server without strict mode may have cut to fit a narrow column. It
//! reports no error to the application, and the relay would send half a message.

use std::time::{Duration, Instant};

use super::OutboxTable;
use crate::config::Dialect;
use crate::domain::row::{Columns, Unreadable};
use crate::store::Result;

const LIFETIME: Duration = Duration::from_secs(10);
/// What a new table has room for: any name, and MySQL's `mediumtext`, about the default size limit.
const FULL_NAME_CHARS: i64 = 255;
const FULL_CONTENT_CHARS: i64 = 4_000_000;

/// The columns that cut values, with their widths.
#[derive(Default)]
pub(super) struct Memory(Option<(Instant, Vec<(String, i64)>)>);

impl OutboxTable {
    /// Names and widths.
    pub(in crate::store) async fn narrow_columns(&self) -> Result<Vec<(String, i64)>> {
        let columns =
            columns! { name: String, chars: i64 }.map(|it| (it.name.to_lowercase(), it.chars));
        let mut widths = self.session.unchecked.ask(columns, self.table.catalogue.widths).await?;
        widths.retain(|(name, chars)| match name.as_str() {
            "content" => *chars < FULL_CONTENT_CHARS,
            "exchange" | "queue" | "routing_key" | "ordering_key" | "message_id" => {
                *chars < FULL_NAME_CHARS
            }
            _ => false,
        });
        Ok(widths)
    }

    /// Makes each row invalid that fills such a column to its end.
    pub(super) async fn mark_cut_rows(&self, rows: Vec<&mut Columns>) -> Result<()> {
        if self.table.dialect != Dialect::Mysql || rows.is_empty() {
            return Ok(());
        }
        let widths = self.cutting_columns().await?;
        let schema = self.session.schema().await?;
        for row in rows.into_iter().filter(|row| row.unreadable.is_none()) {
            let is_cut = |(name, width): &&(String, i64)| {
                let Some(kind) = schema.columns.get(name) else { return false };
                let value = match name.as_str() {
                    "content" => &row.body,
                    "exchange" => &row.exchange,
                    "routing_key" => &row.routing_key,
                    // An id of fixed length fills the column that was made for it.
                    "message_id" if kind == "char" || is_uuid(&row.message_id) => return false,
                    "message_id" => &row.message_id,
                    "queue" if row.exchange.is_empty() && row.routing_key.is_empty() => &row.queue,
                    _ => return false,
                };
                is_full(value, kind, *width as usize)
            };
            row.unreadable = widths.iter().find(is_cut).map(|(name, width)| Unreadable {
                cause: format!(
                    "{name} fills its column ({width}), and without a strict sql_mode the server may have cut it; \
                     widen the column, and correct or replay the row"
                ),
                is_invalid: true,
            });
        }
        Ok(())
    }

    async fn cutting_columns(&self) -> Result<Vec<(String, i64)>> {
        let Memory(known) = &mut *self.truncation.lock().await;
        if let Some((_, widths)) = known.as_ref().filter(|(at, _)| at.elapsed() < LIFETIME) {
            return Ok(widths.clone());
        }
        let storage = self
            .session
            .unchecked
            .ask(columns! { truncates: bool }, self.table.catalogue.storage)
            .await?;
        let truncates = storage.iter().any(|it| it.truncates);
        let widths = if truncates { self.narrow_columns().await? } else { Vec::new() };
        Ok(known.insert((Instant::now(), widths)).1.clone())
    }
}

fn is_uuid(value: &[u8]) -> bool {
    uuid::Uuid::try_parse_ascii(value).is_ok()
}

fn is_full(value: &[u8], kind: &str, width: usize) -> bool {
    match kind {
        "enum" => false,
        "varchar" | "char" => {
            value.len() >= width && String::from_utf8_lossy(value).chars().count() == width
        }
        // The others count bytes, and end before a character that does not fit whole.
        _ => (width.saturating_sub(3)..=width).contains(&value.len()),
    }
}
