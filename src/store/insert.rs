//! Inserts a row, as an application would.

use std::time::Duration;

use super::{Result, Store};

pub struct NewRow {
    /// Text columns by name.
    pub texts: Vec<(&'static str, String)>,
    pub content_bytes: Option<Vec<u8>>,
    pub delay: Option<Duration>,
}

impl Store {
    /// Gives the new row's id.
    pub async fn insert(&mut self, row: &NewRow) -> Result<i64> {
        let rows = self
            .query(|sql| {
                let (columns, values): (Vec<&str>, Vec<String>) = (row.texts.iter())
                    .map(|(column, text)| (*column, sql.text_literal(text)))
                    .chain(
                        row.content_bytes
                            .iter()
                            .map(|bytes| ("content_bytes", sql.blob_literal(bytes))),
                    )
                    .chain(row.delay.map(|delay| ("deliver_at", sql.after(delay))))
                    .chain([("ack", sql.flag(false).to_owned())])
                    .unzip();
                format!(
                    "{}INSERT INTO {} ({}) VALUES ({}){}",
                    // Without strict mode, MySQL would cut a value to fit a narrow column.
                    sql.pick("", "SET sql_mode = 'STRICT_ALL_TABLES'; ", ""),
                    sql.table,
                    columns.join(", "),
                    values.join(", "),
                    sql.pick(" RETURNING id", "; SELECT LAST_INSERT_ID()", " RETURNING id"),
                )
            })
            .await?;
        Ok(rows.first().map_or(0, |row| row.int(0)))
    }
}
