//! Queries that name their columns, and read them back by those names.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use sqlx::mysql::MySqlRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Column, ColumnIndex, Row as _, TypeInfo, ValueRef};

use crate::store::sql::{NO_ID, Part, Sql};
use crate::store::{ErrorKind, Result, StoreError};

/// A select list, and the record that it fills. A field with no expression is the column of its name.
///
/// `columns!(Summary { id, size = "COUNT(*)"; other: 0 })` fills a struct, and
/// `columns! { id: i64, size: u64 = "COUNT(*)" }` declares one on the spot.
macro_rules! columns {
    (@item $name:ident) => { columns!(@item $name stringify!($name)) };
    (@item $name:ident $value:expr) => { sql!("{value} AS \"{name}\"", value = $value, name = stringify!($name)) };
    ($record:ident { $($name:ident $(= $value:expr)?),+ $(,)? $(; $($others:tt)+)? }) => {
        $crate::store::session::Query::new(
            $crate::store::sql::Sql::join([$(columns!(@item $name $($value)?)),+], ", "),
            |row| Ok($record { $($name: row.get(stringify!($name))?,)+ $($($others)+)? }),
        )
    };
    ($($name:ident: $kind:ty $(= $value:expr)?),+ $(,)?) => {{
        struct Record { $($name: $kind),+ }
        columns!(Record { $($name $(= $value)?),+ })
    }};
}

type Decoder<T> = Arc<dyn Fn(&Row) -> Result<T> + Send + Sync>;

/// SQL, and how to read each row that it gives.
pub struct Query<T> {
    pub text: Sql,
    pub decode: Decoder<T>,
}

impl<T: 'static> Query<T> {
    pub fn new(text: Sql, decode: impl Fn(&Row) -> Result<T> + Send + Sync + 'static) -> Self {
        Self { text, decode: Arc::new(decode) }
    }

    /// Puts the select list into a statement of any form.
    pub fn within(&self, statement: impl FnOnce(&Sql) -> Sql) -> Self {
        Self { text: statement(&self.text), decode: self.decode.clone() }
    }

    pub fn from(&self, rest: impl Part) -> Self {
        self.within(|columns| sql!("SELECT {columns} FROM {rest}", columns, rest))
    }

    /// One select list of two.
    pub fn and<U: 'static>(self, other: Query<U>) -> Query<(T, U)> {
        let text = Sql::join([&self.text, &other.text], ", ");
        Query::new(text, move |row| Ok(((self.decode)(row)?, (other.decode)(row)?)))
    }

    /// For a transaction whose other statements give rows too. Those have one column, and read as `None`.
    pub fn among_other_rows(self) -> Query<Option<T>> {
        Query::new(self.text, move |row| (row.width() > 1).then(|| (self.decode)(row)).transpose())
    }

    pub fn map<U: 'static>(self, map: impl Fn(T) -> U + Send + Sync + 'static) -> Query<U> {
        Query::new(self.text, move |row| (self.decode)(row).map(&map))
    }
}

/// Statements that give a single column need not name it.
impl<T: Decode + 'static> From<Sql> for Query<T> {
    fn from(text: Sql) -> Self {
        Self::new(text, |row| row.decode(0, "1"))
    }
}

pub enum DriverRow {
    Postgres(PgRow),
    Mysql(MySqlRow),
    Sqlite(SqliteRow),
}

pub struct Row {
    row: DriverRow,
    /// Columns are mostly read in their order, and one comparison costs less than a lookup.
    next: Cell<usize>,
}

impl Row {
    pub fn new(row: DriverRow) -> Self {
        Self { row, next: Cell::new(0) }
    }

    fn width(&self) -> usize {
        match &self.row {
            DriverRow::Postgres(row) => row.len(),
            DriverRow::Mysql(row) => row.len(),
            DriverRow::Sqlite(row) => row.len(),
        }
    }

    pub fn get<T: Decode>(&self, name: &str) -> Result<T> {
        let index = match &self.row {
            DriverRow::Postgres(row) => self.find(row, name),
            DriverRow::Mysql(row) => self.find(row, name),
            DriverRow::Sqlite(row) => self.find(row, name),
        }?;
        self.next.set(index + 1);
        self.decode(index, name)
    }

    fn find<R: sqlx::Row>(&self, row: &R, name: &str) -> sqlx::Result<usize>
    where
        for<'a> &'a str: ColumnIndex<R>,
    {
        match row.columns().get(self.next.get()) {
            Some(column) if column.name() == name => Ok(self.next.get()),
            _ => name.index(row),
        }
    }

    fn decode<T: Decode>(&self, index: usize, column: &str) -> Result<T> {
        // Every server sends text, whatever the declared type.
        let bytes: Option<Cow<[u8]>> = match &self.row {
            DriverRow::Postgres(row) => match row.try_get_raw(index)? {
                value if value.is_null() => None,
                _ if row.column(index).type_info().name() == "BYTEA" => {
                    Some(row.try_get_unchecked::<Vec<u8>, _>(index)?.into())
                }
                value => Some(value.as_bytes().map_err(sqlx::Error::Decode)?.into()),
            },
            DriverRow::Mysql(row) => {
                row.try_get_unchecked::<Option<&[u8]>, _>(index)?.map(Cow::from)
            }
            DriverRow::Sqlite(row) => {
                row.try_get_unchecked::<Option<&[u8]>, _>(index)?.map(Cow::from)
            }
        };
        T::decode(bytes).ok_or_else(|| {
            let cause = format!("database: column {column:?} is no {}", std::any::type_name::<T>());
            StoreError::new(ErrorKind::Outage, cause)
        })
    }
}

/// An adopted table may hold a row whose id is NULL or too large. It reads as `NO_ID`, so that it
/// fails no other row's statement. Nothing can be done to it, and it stays in the backlog.
pub struct Id(pub i64);

pub trait Decode: Sized {
    fn decode(value: Option<Cow<[u8]>>) -> Option<Self>;
}

macro_rules! decode {
    ($($(#[$doc:meta])* |$value:pat_param| -> $kind:ty $body:block)+) => {$(
        $(#[$doc])*
        impl Decode for $kind {
            fn decode($value: Option<Cow<[u8]>>) -> Option<Self> $body
        }
    )+};
}

decode! {
    |_| -> () { Some(()) }
    |value| -> i64 { str::from_utf8(&value?).ok()?.parse().ok() }
    |value| -> Id { Some(Id(i64::decode(value).unwrap_or(NO_ID))) }
    |value| -> u64 { i64::decode(value)?.try_into().ok() }
    /// A count that applications may have set to anything. What is not a count is 0.
    |value| -> u32 { Some(i64::decode(value).and_then(|it| it.try_into().ok()).unwrap_or(0)) }
    /// NULL is false, as in a condition.
    |value| -> bool {
        match value.as_deref() {
            None | Some(b"f") => Some(false),
            Some(b"t") => Some(true),
            Some(_) => Some(i64::decode(value)? != 0),
        }
    }
    /// NULL is empty.
    |value| -> Vec<u8> { Some(value.unwrap_or_default().into_owned()) }
    |value| -> String { Some(String::from_utf8_lossy(&value.unwrap_or_default()).into_owned()) }
    |value| -> crate::domain::filter::State { String::decode(value)?.parse().ok() }
    |value| -> crate::domain::receipts::EntryState { String::decode(value)?.parse().ok() }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(value: Option<Cow<[u8]>>) -> Option<Self> {
        if value.is_none() { Some(None) } else { T::decode(value).map(Some) }
    }
}
