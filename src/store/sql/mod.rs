//! How SQL is written: a type for it, the words in which the dialects differ, and a table's names.

#[macro_use]
mod fragment;
mod mysql;
pub mod postgres;
mod sqlite;
mod syntax;

use std::fmt;
use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
pub use fragment::{Form, Part, Sql, indicator, unindexed};
pub use syntax::{Alter, NewIndex, Syntax};

use crate::config::{Dialect, TableName};
use crate::domain::row::Micros;

/// Stands in for rows, and matches none.
pub const NO_ID: i64 = -i64::MAX;
pub const OR_EMPTY: Form = Form("COALESCE(?, '')");

/// A table in its dialect. In SQL, it stands for its quoted name.
#[derive(Clone)]
pub struct Table {
    pub name: TableName,
    pub now_micros: Sql,
    syntax: &'static Syntax,
}

impl Table {
    pub fn new(dialect: Dialect, name: &TableName) -> Self {
        let syntax = match dialect {
            Dialect::Postgres => &postgres::SYNTAX,
            Dialect::Mysql => &mysql::SYNTAX,
            Dialect::Sqlite => &sqlite::SYNTAX,
        };
        Self {
            name: name.clone(),
            now_micros: syntax.once.of(syntax.micros.of(syntax.now)),
            syntax,
        }
    }

    /// Any other table in the same database.
    pub fn beside(&self, name: &TableName) -> Self {
        Self { name: name.clone(), ..self.clone() }
    }

    /// Another table or an index of the relay's own.
    pub fn sibling(&self, suffix: &str) -> Self {
        self.beside(&self.name.sibling(suffix))
    }

    /// Records the schema steps that the table has had.
    pub fn history(&self) -> Self {
        self.sibling("migrations")
    }

    /// Puts the names into a migration or a question to the catalogue. No name needs escaping.
    pub fn fill(&self, template: &'static str) -> Sql {
        let schema = self.name.schema.as_ref().map(|schema| format!("'{schema}'"));
        Sql((template.trim_end().replace("{table}", &self.to_string()))
            .replace("{lease}", &self.sibling("lease").to_string())
            .replace("{tally}", &self.sibling("tally").to_string())
            .replace("{audit}", &self.sibling("relay_log").to_string())
            .replace("{receipts}", &self.sibling("receipts").to_string())
            .replace("{replays}", &self.sibling("replays").to_string())
            .replace("{resends}", &self.sibling("resends").to_string())
            .replace("{causes}", &self.sibling("causes").to_string())
            .replace("{take}", &self.sibling("take").to_string())
            .replace("{finish}", &self.sibling("finish").to_string())
            .replace("{fail}", &self.sibling("fail").to_string())
            .replace("{history}", &self.history().to_string())
            .replace("{default}", &self.sibling("default").to_string())
            .replace("{schema}", schema.as_deref().unwrap_or("DATABASE()"))
            .replace("{name}", &self.name.name))
    }

    /// Follows the table's name or alias, and keeps the planner to that index.
    pub fn by_index(&self, suffix: &str) -> Sql {
        self.index_hint.of(Sql(self.name.sibling(suffix).name))
    }

    pub fn text(&self, text: impl AsRef<[u8]>) -> Sql {
        match self.compactly(text.as_ref()) {
            Some(bytes) => self.in_utf8.of(bytes),
            None => self.text_from_hex.of(Sql(hex::encode(text))),
        }
    }

    /// A text for a column that the relay has made itself, and so knows to be UTF-8. MySQL reads this form
    /// faster than that of `text`, but could not compare it with a column in another character set.
    pub fn own_text(&self, text: &str) -> Sql {
        match self.dialect == Dialect::Mysql && text.len() <= fragment::LONG_BYTES {
            true => Form("_utf8mb4 X'?'").of(Sql(hex::encode(text))),
            false => self.text(text),
        }
    }

    /// Byte for byte, and by no index. NULL is the empty text.
    pub fn equals(&self, column: impl Part, value: &str) -> Sql {
        let sides = [self.in_utf8.of(OR_EMPTY.of(column)), self.text(value)];
        Sql::join(sides.map(|side| self.exact.of(side)), " = ")
    }

    /// A text of more than `max_chars`, cut in the middle, since a traceback names its exception at the end.
    pub fn abridged(&self, text: impl Part, max_chars: usize) -> Sql {
        const MARK: &str = " [...] ";
        let head = max_chars / 4;
        sql!(
            "CASE WHEN {length}({text}) > {max_chars} \
             THEN concat(substr({text}, 1, {head}), '{MARK}', substr({text}, {length}({text}) - {tail} + 1)) ELSE {text} END",
            length = self.char_length,
            text,
            max_chars,
            head,
            MARK,
            tail = max_chars - head - MARK.len()
        )
    }

    /// A name from the server's catalogue, which may hold any character.
    pub fn identifier(&self, name: &str) -> Sql {
        let quote = self.quote;
        Sql(format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}"))))
    }

    /// A value, from its text, that takes the type and collation of the column that it is compared with.
    pub fn value(&self, text: &[u8]) -> Sql {
        match self.dialect {
            Dialect::Postgres => postgres::quoted(&String::from_utf8_lossy(text)),
            Dialect::Mysql => Form("_utf8mb4 X'?'").of(Sql(hex::encode(text))),
            Dialect::Sqlite => self.text(text),
        }
    }

    /// From its digits, of any length. Anything else is NULL.
    pub fn number(&self, digits: &[u8]) -> Sql {
        let digits = str::from_utf8(digits).ok().filter(|it| it.parse().is_ok_and(f64::is_finite));
        Sql(digits.unwrap_or("NULL").to_owned())
    }

    pub fn blob(&self, bytes: &[u8]) -> Sql {
        self.compactly(bytes).unwrap_or_else(|| self.blob_from_hex.of(Sql(hex::encode(bytes))))
    }

    /// In hex, a 10 MB body would not fit MariaDB's default packet.
    fn compactly(&self, bytes: &[u8]) -> Option<Sql> {
        let is_worth_it = self.dialect == Dialect::Mysql && bytes.len() > fragment::LONG_BYTES;
        is_worth_it.then(|| Form("FROM_BASE64('?')").of(Sql(BASE64_STANDARD.encode(bytes))))
    }

    /// Matches the rows with these ids.
    pub fn ids(&self, ids: impl IntoIterator<Item = i64>) -> Sql {
        let ids = Vec::from_iter(ids);
        // A probe has no rows, and must still be planned like any other statement.
        (self.id_in)(if ids.is_empty() { &[NO_ID] } else { &ids })
    }

    /// A time for one of the relay's columns. One that is too far ahead for those is NULL.
    pub fn time(&self, at: Option<Micros>) -> Sql {
        at.filter(|at| *at < self.end_of_time)
            .map_or(Sql::of("NULL"), |at| self.time_from_micros.of(at))
    }

    /// A text for each of some rows, sorted by id.
    pub fn text_by_id(&self, texts: &[(i64, impl AsRef<[u8]> + PartialEq)]) -> Sql {
        by_id(texts, &|text| self.text(text))
    }
}

/// A value for each of some rows, sorted by id. The database finds it by a binary search.
pub fn by_id<T: PartialEq>(values: &[(i64, T)], spell: &impl Fn(&T) -> Sql) -> Sql {
    let (low, high) = values.split_at(values.len() / 2);
    match values {
        [] => Sql::of("NULL"),
        [(_, first), rest @ ..] if rest.iter().all(|(_, it)| it == first) => spell(first),
        _ => {
            let middle = high[0].0;
            let low = by_id(low, spell);
            let high = by_id(high, spell);
            sql!("CASE WHEN id < {middle} THEN {low} ELSE {high} END", middle, low, high)
        }
    }
}

impl Deref for Table {
    type Target = Syntax;

    fn deref(&self) -> &Syntax {
        self.syntax
    }
}

impl Part for Table {}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.name.schema.iter().chain([&self.name.name]);
        let quote = self.quote;
        itertools::join(parts.map(|part| format!("{quote}{part}{quote}")), ".").fmt(f)
    }
}
