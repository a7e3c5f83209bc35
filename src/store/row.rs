//! One row of a result, from any of the databases.

use sqlx::mysql::MySqlRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row as _, ValueRef};

use super::Result;

/// A result row. Values are read whatever their declared type, so no row can fail to decode.
pub enum Row {
    Postgres(PgRow),
    Mysql(MySqlRow),
    Sqlite(SqliteRow),
}

impl Row {
    /// A column's text, unchecked. NULL is empty.
    pub fn raw(&self, column: usize) -> &[u8] {
        match self {
            Self::Postgres(row) => row
                .try_get_raw(column)
                .ok()
                .filter(|value| !value.is_null())
                .and_then(|value| value.as_bytes().ok()),
            Self::Mysql(row) => row.try_get_unchecked(column).ok().flatten(),
            Self::Sqlite(row) => row.try_get_unchecked(column).ok().flatten(),
        }
        .unwrap_or_default()
    }

    pub fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.raw(column)).into_owned()
    }

    /// A binary column. NULL is empty.
    pub fn blob(&self, column: usize) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Postgres(row) => {
                row.try_get_unchecked::<Option<Vec<u8>>, _>(column)?.unwrap_or_default()
            }
            Self::Mysql(_) | Self::Sqlite(_) => self.raw(column).to_vec(),
        })
    }

    pub fn optional_int(&self, column: usize) -> Option<i64> {
        match self {
            Self::Sqlite(row) => row.try_get_unchecked(column).ok().flatten(),
            Self::Postgres(_) | Self::Mysql(_) => {
                str::from_utf8(self.raw(column)).ok()?.parse().ok()
            }
        }
    }

    /// NULL is 0.
    pub fn int(&self, column: usize) -> i64 {
        self.optional_int(column).unwrap_or(0)
    }

    pub fn flag(&self, column: usize) -> bool {
        self.int(column) != 0
    }
}
