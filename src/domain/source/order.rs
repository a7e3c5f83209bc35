//! The ordering keys of a source whose rows are not taken for now.

use std::collections::HashSet;

#[derive(Clone, Debug, PartialEq)]
pub enum Held {
    Keys(Vec<Vec<u8>>),
    /// Only rows without an ordering key go.
    AllKeys,
}

impl Default for Held {
    fn default() -> Self {
        Self::Keys(Vec::new())
    }
}

impl Held {
    pub fn and(self, more: impl Iterator<Item = Vec<u8>>) -> Self {
        match self {
            Self::Keys(keys) => Self::Keys(keys.into_iter().chain(more).collect()),
            Self::AllKeys => Self::AllKeys,
        }
    }

    /// A test of ordering keys, of which the empty one stands for none.
    pub fn matcher(&self) -> impl Fn(&[u8]) -> bool {
        let keys = match self {
            Self::Keys(keys) => Some(HashSet::<&[u8]>::from_iter(keys.iter().map(Vec::as_slice))),
            Self::AllKeys => None,
        };
        move |key| !key.is_empty() && keys.as_ref().is_none_or(|keys| keys.contains(key))
    }
}

/// Rows that wait because nothing tells their order.
#[derive(Clone, Debug)]
pub struct OrderHold {
    pub held: Held,
    pub rows: usize,
    pub cause: String,
    pub remedy: String,
}

impl OrderHold {
    pub fn describe(&self) -> String {
        format!("{}; {}", self.cause, self.remedy)
    }
}
