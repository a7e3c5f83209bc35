//! A piece of SQL from the settings.

use std::fmt;

use itertools::Itertools;

use super::Dialect;

/// It cannot end, or hide the rest of, the statement that it is put into.
#[derive(Clone, PartialEq)]
pub struct Expression(String);

impl Expression {
    pub(super) fn parse(setting: &str, text: &str, dialect: Dialect) -> Result<Self, String> {
        let text = text.trim().trim_end_matches(';').trim_end();
        let (code, is_closed) = outside(text, &['\'', '"', '`']);
        let depths = code.chars().scan(0, |depth, c| {
            *depth += i32::from(c == '(') - i32::from(c == ')');
            Some(*depth)
        });
        let (lowest, last) = depths.fold((0, 0), |(lowest, _), depth| (lowest.min(depth), depth));
        let problem = match () {
            () if text.is_empty() => "is empty; write '' in the quotes for an empty text",
            () if !is_closed => "has a quote that is not closed; within text, write it twice",
            () if lowest < 0 || last != 0 => "has a parenthesis without its partner",
            // A MySQL comment starts with #, and a PostgreSQL operator with #> or #-.
            () if [";", "--", "/*", "\0"].iter().any(|it| code.contains(it))
                || code.replace("#>", "").replace("#-", "").contains('#') =>
            {
                "must be one piece of SQL, with no semicolon and no comment"
            }
            () if dialect == Dialect::Sqlite => return Ok(Self(with_backticks(text))),
            () => return Ok(Self(text.to_owned())),
        };
        Err(format!("{setting} {problem}"))
    }

    /// A JSON object, which the database builds and escapes.
    pub(super) fn object(
        setting: &str,
        fields: Vec<(&str, Self)>,
        dialect: Dialect,
    ) -> Result<Self, String> {
        if fields.iter().any(|(name, _)| name.contains(['\'', '\\', '\0'])) {
            return Err(format!("{setting} has a name with a quote or a backslash"));
        }
        let function =
            if dialect == Dialect::Postgres { "json_build_object" } else { "json_object" };
        let arguments =
            fields.iter().map(|(name, value)| format!("'{name}', ({value})")).join(", ");
        Ok(Self(format!("{function}({arguments})")))
    }

    pub(super) fn is_word(&self, word: &str) -> bool {
        self.0.eq_ignore_ascii_case(word)
    }

    /// Whether one of its texts starts like `2027-01-31`.
    pub fn has_date_literal(&self) -> bool {
        let mut texts = self.0.split('\'').skip(1).step_by(2);
        texts.any(|text| chrono::NaiveDate::parse_and_remainder(text, "%Y-%m-%d").is_ok())
    }

    /// Of an `ORDER BY` list, the same list without its directions, as `GROUP BY` takes it.
    pub fn without_directions(&self) -> Self {
        let is_direction = |word: &str| {
            ["asc", "desc", "nulls", "first", "last"].contains(&word.to_lowercase().as_str())
        };
        let term = |term: &str| {
            let mut term = term.trim_end();
            while let Some((rest, _)) = term
                .rsplit_once(char::is_whitespace)
                .filter(|(rest, last)| is_direction(last) && !rest.trim().is_empty())
            {
                term = rest.trim_end();
            }
            term.to_owned()
        };
        Self(self.0.split(',').map(term).join(","))
    }

    /// The names in it, and its keywords, in order and in lower case.
    pub fn words(&self) -> Vec<String> {
        let code = outside(&self.0, &['\'']).0.to_lowercase();
        code.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|it| !it.is_empty())
            .map(Into::into)
            .collect()
    }

    /// Of an `ORDER BY` list, its first term if that is just a name.
    pub fn first_name(&self) -> Option<Self> {
        let mut term = self.0.split(',').next()?.split_whitespace();
        let name = term
            .next()
            .filter(|it| it.chars().all(|c| c.is_alphanumeric() || "_\"`".contains(c)))?;
        term.all(|word| word.chars().all(char::is_alphabetic)).then(|| Self(name.into()))
    }
}

/// SQLite takes a misspelt name in double quotes for a text, and would send that.
fn with_backticks(text: &str) -> String {
    let mut open = None;
    let respell = |c| {
        let is_name = open.is_none_or(|quote| quote == '"');
        if open.take_if(|quote| *quote == c).is_none() && "'\"`".contains(c) {
            open.get_or_insert(c);
        }
        if c == '"' && is_name { '`' } else { c }
    };
    text.chars().map(respell).collect()
}

/// The text with a space for each quoted part, and whether the last of those ends.
fn outside(text: &str, quotes: &[char]) -> (String, bool) {
    let mut open = None;
    let code = text.chars().filter_map(|c| match open {
        Some(_) => open.take_if(|quote| *quote == c).map(|_| ' '),
        None if quotes.contains(&c) => open.replace(c),
        None => Some(c),
    });
    (code.collect(), open.is_none())
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
