//! How a source's row is named.

use std::fmt;

use crate::domain::isolator::Identified;

/// A row's key, of any type, in a form that finds the row again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SourceKey {
    Null,
    Number(Vec<u8>),
    Text(Vec<u8>),
    Bytes(Vec<u8>),
}

/// A pending row, with its place in the list that gave it.
#[derive(Clone, Debug)]
pub struct SourceRow {
    pub key: SourceKey,
    pub place: usize,
}

impl SourceRow {
    pub fn listed(keys: Vec<SourceKey>) -> Vec<Self> {
        keys.into_iter().enumerate().map(|(place, key)| Self { key, place }).collect()
    }

    pub fn keys(rows: &[Self]) -> Vec<SourceKey> {
        rows.iter().map(Self::id).collect()
    }
}

impl Identified for SourceRow {
    type Id = SourceKey;

    fn id(&self) -> SourceKey {
        self.key.clone()
    }
}

impl fmt::Display for SourceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Number(text) | Self::Text(text) => {
                write!(f, "{:.64}", String::from_utf8_lossy(text))
            }
            Self::Bytes(bytes) => write!(f, "0x{:.64}", hex::encode(bytes)),
        }
    }
}
