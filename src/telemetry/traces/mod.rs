//! OpenTelemetry spans for the time that a message spends in an outbox, and on its way into an inbox.
//!
//! A span is made whole when its message is finished, and only queued: nothing here waits. It has
//! names, ids, sizes and kinds, and no text of an error, since that may quote a body.

mod export;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{Span, SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider,
};

use self::export::Exporter;
pub use self::export::{Collector, SpanCounts};
use crate::config::{BrokerNode, OtlpSettings};
use crate::domain::change::Change;
use crate::domain::message::Destination;
use crate::domain::message::trace::{Parent, TracedMessage, TracedRow};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const NAME: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    pub counts: Arc<SpanCounts>,
    max_queued: usize,
}

/// What an inbox has made of a message.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reception {
    Stored,
    Duplicate,
    DeadLettered,
}

struct Ended {
    parent: Parent,
    builder: SpanBuilder,
    started: SystemTime,
    attributes: Vec<KeyValue>,
    error: Option<&'static str>,
}

impl Traces {
    /// Call on a runtime that keeps running until `flush` has returned.
    pub fn start(settings: &OtlpSettings) -> Result<Self, String> {
        let counts = Arc::<SpanCounts>::default();
        let max_queued = settings.max_queued_spans;
        let processor =
            BatchSpanProcessor::builder(Exporter::new(Collector::new(settings)?, counts.clone()))
                .with_batch_config(
                    BatchConfigBuilder::default().with_max_queue_size(max_queued).build(),
                );
        let provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_span_processor(processor.build())
            .build();
        let tracer = provider
            .tracer_with_scope(InstrumentationScope::builder(NAME).with_version(VERSION).build());
        Ok(Self { provider, tracer, counts, max_queued })
    }

    /// The row has come to its end with this change.
    pub fn sent(
        &self,
        outbox: &str,
        node: Option<&BrokerNode>,
        TracedRow { parent, row, attempts, message }: TracedRow,
        end: &Change,
    ) {
        let outcome = match end {
            Change::Delivered => "delivered",
            Change::Expired => "expired",
            end if end.discards() => "discarded",
            _ => "dead",
        };
        let mut attributes = vec![
            KeyValue::new("messaging.operation.name", "publish"),
            KeyValue::new("messaging.operation.type", "send"),
            KeyValue::new("outbox.name", outbox.to_owned()),
            KeyValue::new("outbox.row.id", row.id),
            KeyValue::new("outbox.attempts", i64::from(attempts) + i64::from(message.is_some())),
            KeyValue::new("outbox.outcome", outcome),
        ];
        let mut name = "publish".to_owned();
        if let Some(message) = message {
            let to = &message.destination;
            // A span's name leaves out the routing key, which can have any number of values. The default
            // exchange has no name, and its routing key is a queue's.
            let destination = if to.exchange.is_empty() { &to.routing_key } else { &to.exchange };
            name = format!("publish {destination}");
            attributes.extend(describe(message, None, node));
        }
        self.record(Ended {
            parent,
            builder: SpanBuilder::from_name(name).with_kind(SpanKind::Producer),
            started: UNIX_EPOCH + Duration::from_micros(row.inserted_at.try_into().unwrap_or(0)),
            attributes,
            error: end.failure().filter(|_| !end.discards()).map(|failure| failure.kind.into()),
        });
    }

    pub fn received(
        &self,
        queue: &str,
        node: Option<&BrokerNode>,
        (parent, message): (Parent, TracedMessage),
        started: SystemTime,
        reception: Reception,
    ) {
        let mut attributes = vec![
            KeyValue::new("messaging.operation.name", "process"),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("outbox.outcome", <&str>::from(reception)),
        ];
        attributes.extend(describe(message, Some(queue), node));
        let builder =
            SpanBuilder::from_name(format!("process {queue}")).with_kind(SpanKind::Consumer);
        let error = (reception == Reception::DeadLettered).then_some("rejected");
        self.record(Ended { parent, builder, started, attributes, error });
    }

    fn record(&self, Ended { parent, builder, started, mut attributes, error }: Ended) {
        // The SDK would drop it too, but count it nowhere.
        if self.counts.queued.fetch_add(1, Ordering::Relaxed) >= self.max_queued {
            self.counts.queued.fetch_sub(1, Ordering::Relaxed);
            self.counts.dropped.inc();
            return;
        }
        attributes.push(KeyValue::new("messaging.system", "rabbitmq"));
        attributes.extend(error.map(|kind| KeyValue::new("error.type", kind)));
        let Parent(parent) = parent;
        // The start of a row's span is by the database's clock, which may be ahead.
        let now = SystemTime::now();
        let mut span = (builder.with_start_time(started.min(now)).with_attributes(attributes))
            .start_with_context(&self.tracer, &Context::new().with_remote_span_context(parent));
        if error.is_some() {
            span.set_status(Status::error(""));
        }
        // A sampler may have turned it down.
        if !span.is_recording() {
            self.counts.queued.fetch_sub(1, Ordering::Relaxed);
        }
        span.end_with_timestamp(now);
    }

    /// Gives the queued spans a last chance.
    pub async fn flush(self) {
        let Self { provider, counts, .. } = self;
        let flushing =
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT));
        if !matches!(flushing.await, Ok(Ok(()))) {
            let spans = counts.queued.load(Ordering::Relaxed);
            tracing::warn!(spans, "stopping with spans that the collector has not taken");
        }
    }
}

/// `EXCHANGE:ROUTING_KEY:QUEUE`, as OpenTelemetry's conventions for RabbitMQ have it. Empty parts are
/// left out, and so is a queue that the routing key names already.
fn destination_name(to: &Destination, queue: Option<&str>) -> String {
    let queue = queue.filter(|queue| *queue != to.routing_key);
    let parts = [to.exchange.as_str(), to.routing_key.as_str()].into_iter().chain(queue);
    let name = itertools::join(parts.filter(|part| !part.is_empty()), ":");
    if name.is_empty() { "amq.default".to_owned() } else { name }
}

fn describe(
    message: TracedMessage,
    queue: Option<&str>,
    node: Option<&BrokerNode>,
) -> impl Iterator<Item = KeyValue> {
    let TracedMessage { destination: to, message_id, correlation_id, body_bytes } = message;
    let text = |text: String| (!text.is_empty()).then(|| Value::from(text));
    let all = [
        ("messaging.destination.name", text(destination_name(&to, queue))),
        ("server.address", node.and_then(|node| text(node.host.clone()))),
        ("server.port", node.map(|node| i64::from(node.port).into())),
        ("messaging.rabbitmq.destination.routing_key", text(to.routing_key.clone())),
        ("messaging.message.id", text(message_id)),
        ("messaging.message.conversation_id", correlation_id.and_then(text)),
        ("messaging.message.body.size", Some((body_bytes as i64).into())),
    ];
    all.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?)))
}

fn resource() -> Resource {
    let given = Resource::builder().build();
    let name = given.get(&"service.name".into());
    match name.filter(|it| !it.as_str().starts_with("unknown_service")) {
        Some(_) => given,
        None => Resource::builder().with_service_name(NAME).build(),
    }
}
