//! The W3C trace context in a message's headers, and what a row's span tells.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde_json::Value;

use super::Destination;
use super::attributes::Headers;
use crate::domain::row::RowRef;

pub const PARENT_HEADER: &str = "traceparent";
pub const STATE_HEADER: &str = "tracestate";
/// The standard lets a longer one be dropped.
const MAX_STATE_BYTES: usize = 512;
/// Version, trace id, span id and flags, in hex digits.
const FIELD_LENGTHS: [usize; 4] = [2, 32, 16, 2];

/// The span that a message was written under.
#[derive(Clone, Debug, PartialEq)]
pub struct Parent(pub SpanContext);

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
        let parent = header(PARENT_HEADER)?.trim();
        // The propagator pads a field that is too short, and would name a span that never existed.
        if !parent.split('-').map(str::len).take(FIELD_LENGTHS.len()).eq(FIELD_LENGTHS) {
            return None;
        }
        let state = header(STATE_HEADER).filter(|it| it.len() <= MAX_STATE_BYTES);
        let carrier = HashMap::from([
            (PARENT_HEADER.to_owned(), parent.to_owned()),
            (STATE_HEADER.to_owned(), state.unwrap_or_default().to_owned()),
        ]);
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let span = context.span().span_context().clone();
        span.is_sampled().then_some(Self(span))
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
            let Parent(span) = parent(sound).unwrap();
            assert_eq!((span.trace_id(), span.span_id()), (10.into(), 11.into()));
        }
        let others = "00-T-S-00 00-T-S-02 ff-T-S-01 00-T-S-01-more 00-T-S 00-a-b-01 00-S-T-01 \
            00-T-S-1 00-T-S-0B 00-T-0000000000000000-01 é -";
        for other in others.split(' ') {
            assert_eq!(parent(other), None, "{other}");
        }
    }
}
