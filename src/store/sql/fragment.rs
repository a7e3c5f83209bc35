//! SQL as a type. Only the program's own words and numbers can be written into it, so users' text
//! has no way in but the escaping functions of this module.

use std::fmt::{self, Display, Write};

use itertools::Itertools;

/// Pieces longer than this are bodies, and leave this much room after them.
pub(super) const LONG_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sql(pub(super) String);

/// What may be written into SQL as it is. `String` and borrowed text are left out on purpose.
pub trait Part: Display {
    fn checked(&self) -> &Self {
        self
    }
}

impl Part for Sql {}
/// Whoever writes the settings may run any SQL.
impl Part for crate::config::Expression {}
impl Part for crate::config::TimeZone {}
impl Part for &'static str {}
impl Part for i64 {}
impl Part for u64 {}
impl Part for u128 {}
impl Part for usize {}
impl<T: Part> Part for &T {}

/// Like `format!` with named arguments, each of which must be a `Part`: `sql!("{a} < {b}", a, b = 2)`.
macro_rules! sql {
    (@part $name:ident) => { $crate::store::sql::Part::checked(&$name) };
    (@part $name:ident $value:expr) => { $crate::store::sql::Part::checked(&$value) };
    // Going through `concat!` keeps the template from capturing unchecked variables. The block drops
    // the arguments before any `await`.
    ($template:expr $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        $crate::store::sql::Sql::from_macro(format_args!(concat!($template) $(, $name = sql!(@part $name $($value)?))*))
    }};
}

impl Sql {
    /// For `sql!` alone.
    pub fn from_macro(text: fmt::Arguments) -> Self {
        Self::of_any(text)
    }

    fn of_any(text: impl Display) -> Self {
        let mut buffer = Buffer(String::with_capacity(64));
        write!(buffer, "{text}").expect("writing to memory does not fail");
        Self(buffer.0)
    }

    pub fn of(part: impl Part) -> Self {
        Self(part.to_string())
    }

    pub fn join(parts: impl IntoIterator<Item = impl Part>, separator: &'static str) -> Self {
        Self::of_any(parts.into_iter().format(separator))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

/// A statement is copied at each level of its making. If a long one doubled its room each time, the
/// allocator could reuse none of the copies.
struct Buffer(String);

impl Write for Buffer {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        if piece.len() > LONG_BYTES {
            self.0.reserve_exact(piece.len() + LONG_BYTES);
        }
        self.0.write_str(piece)
    }
}

impl Display for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// SQL with a `?` wherever its one argument goes.
#[derive(Clone, Copy)]
pub struct Form(pub &'static str);

impl Form {
    pub fn of(self, argument: impl Part) -> Sql {
        Sql::of_any(fmt::from_fn(|f| {
            let mut pieces = self.0.split('?');
            f.write_str(pieces.next().unwrap_or_default())?;
            pieces.try_for_each(|piece| write!(f, "{argument}{piece}"))
        }))
    }
}

/// The same condition, in a form that selects no partial index, and is never NULL.
pub fn unindexed(condition: impl Part) -> Sql {
    sql!("COALESCE({condition}, false)", condition)
}

/// 1 or 0.
pub fn indicator(condition: impl Part) -> Sql {
    sql!("CASE WHEN {condition} THEN 1 ELSE 0 END", condition)
}
