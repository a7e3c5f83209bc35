//! The ordering keys of a source whose rows are not taken for now.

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
