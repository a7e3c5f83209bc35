//! The W3C trace context in a message's headers, and what a row's span tells.

use std::sync::Arc;

use serde_json::Value;

use super::Destination;
use super::attributes::Headers;
use crate::domain::row::RowRef;

pub const PARENT_HEADER: &str = "traceparent";
pub const STATE_HEADER: &str = "tracestate";
/// The standard lets a longer one be dropped.
const MAX_STATE_BYTES: usize = 512;
const SAMPLED: u128 = 1;

/// The span that a message was written under.
#[derive(Clone, Debug, PartialEq)]
pub struct Parent {
    pub trace_id: u128,
    pub span_id: u64,
    pub state: String,
}

/// A row that is to get a span. It holds nothing of the body or of the other headers.
#[derive(Debug)]
pub struct TracedRow {
    pub parent: Parent,
    pub row: RowRef,
    /// Returns and refusals so far.
    pub attempts: u32,
    /// `None` if the row is invalid.
    pub message: Option<TracedMessage>,
}

#[derive(Debug)]
pub struct TracedMessage {
    pub destination: Arc<Destination>,
    pub message_id: String,
    pub correlation_id: Option<String>,
    pub body_bytes: usize,
}

impl Parent {
    /// `None` unless the header is well formed and its trace is sampled.
    pub fn sampled<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let mut fields = header(PARENT_HEADER)?.trim().split('-');
        let mut hex = |digits: usize| {
            let is_hex = |it: &&str| it.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|it| it.len() == digits).filter(is_hex)?, 16)
                .ok()
        };
        let version = hex(2)?;
        let trace_id = hex(32)?;
        let span_id = hex(16)? as u64;
        let flags = hex(2)?;
        // Later versions may add fields.
        let is_valid = version != 0xff
            && (version > 0 || fields.next().is_none())
            && trace_id != 0
            && span_id != 0;
        (is_valid && flags & SAMPLED != 0).then(|| {
            let state = header(STATE_HEADER).filter(|it| it.len() <= MAX_STATE_BYTES);
            Self { trace_id, span_id, state: state.unwrap_or_default().to_owned() }
        })
    }
}

/// In any case, since carriers made for HTTP write `Traceparent`.
pub fn text_header<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    let in_any_case = || Some(headers.iter().find(|it| it.0.eq_ignore_ascii_case(name))?.1);
    headers.get(name).or_else(in_any_case).and_then(Value::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_and_sampled_parent_counts() {
        let parent = |text: &str| {
            let trace = "0000000000000000000000000000000a";
            let span = "000000000000000b";
            let text = text.replace('T', trace).replace('S', span);
            Parent::sampled(|name| (name == PARENT_HEADER).then_some(&text))
        };
        for sound in ["00-T-S-01", " 00-T-S-03 ", "01-T-S-01-more"] {
            assert_eq!(parent(sound), Some(Parent { trace_id: 10, span_id: 11, state: "".into() }));
        }
        let others = "00-T-S-00 00-T-S-02 ff-T-S-01 00-T-S-01-more 00-T-S 00-a-b-01 00-S-T-01 \
            00-T-S-1 00-T-S-+1 00-T-S-0B 00-T-0000000000000000-01 é -";
        for other in others.split(' ') {
            assert_eq!(parent(other), None, "{other}");
        }
    }
}
