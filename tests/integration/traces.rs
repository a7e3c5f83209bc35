//! A row's trace goes on through the outbox and the inbox, and the collector can do no harm.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;
use testkit::broker::{header, message, message_id};
use testkit::collector::{Collector, ENDPOINT, Received, traceparent};
use testkit::proxy::{Mode, Proxy};
use testkit::rig::output;
use testkit::{Flavor, Rig, Row, on_databases};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::ServerConfig;

on_databases!(
    a_sampled_row_gets_one_span_from_its_insert_to_its_end,
    the_inbox_tells_what_became_of_a_message
);

const PRODUCER: i32 = 4;
const CONSUMER: i32 = 5;
const ERROR: i32 = 2;

async fn traced_rig(flavor: Flavor) -> (Rig, Collector) {
    let mut rig = Rig::unmigrated(flavor).await;
    let collector = Collector::start().await;
    // So that only the last flush can send them.
    rig.export(ENDPOINT, &collector.url).export("OTEL_BSP_SCHEDULE_DELAY", 3_600_000);
    (rig, collector)
}

/// Each span's trace, and the values of these attributes.
fn summary(spans: &[Received], names: &[&str]) -> Vec<String> {
    let line = |it: &Received| {
        assert_eq!(it.span.parent_span_id, it.span.trace_id[8..]);
        assert_eq!(
            it.span.status.as_ref().unwrap().code == ERROR,
            it.attributes.contains_key("error.type")
        );
        format!(
            "{} {}",
            it.span.trace_id[15],
            names.iter().filter_map(|name| it.attributes.get(*name)).join(" ")
        )
    };
    spans.iter().map(line).collect()
}

fn assert_no_secret(collector: &Collector) {
    for (_, body) in collector.requests() {
        let text = String::from_utf8_lossy(&body);
        assert!(!text.contains("secret") && !text.contains("guest"), "{text}");
    }
}

async fn a_sampled_row_gets_one_span_from_its_insert_to_its_end(flavor: Flavor) {
    let (mut rig, collector) = traced_rig(flavor).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nrouting_key = 'optional'\nunroutable = 'discard'")
        .set("retry.max_attempts", 3)
        .succeed(&["migrate"])
        .await;
    let first =
        json!({ "traceparent": traceparent(1, true), "tracestate": "a=b", "token": "secret" });
    let malformed = traceparent(3, true).replace("-01", "-1");
    rig.insert([
        Row::new("secret").headers(first).key("secret").properties(r#"{"correlation_id":"c"}"#),
        Row::new(2).traced(2, false),
        Row::new(3).headers(json!({ "traceparent": malformed })),
        Row::new(4).traced(4, true).to("nowhere"),
        Row::new(5).traced(5, true).to("optional"),
        Row::new(6).traced(6, true).properties(r#"{"secret":1}"#),
    ])
    .await;
    let now = || UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let started = now();
    let relay = rig.start().await;
    rig.await_count(
        "ack = 1 AND return_message = 1 OR dead_at IS NOT NULL OR discarded_at IS NOT NULL",
        6,
    )
    .await;
    let ended = now();
    relay.stop().await;

    let spans = collector.spans();
    let sent = rig.messages().await;
    assert_eq!(
        summary(&spans, &["outbox.outcome", "outbox.attempts", "error.type"]),
        ["1 delivered 1", "4 dead 3 returned", "5 discarded 1", "6 dead 0 invalid"]
    );
    let Received { span, attributes } = &spans[0];
    assert_eq!(
        (&span.name, span.kind, &*span.trace_state),
        (&rig.fill("publish {t}"), PRODUCER, "a=b")
    );
    assert_eq!(Some(span.start_time_unix_nano / 1_000_000_000), *sent[0].properties.timestamp());
    assert!(
        span.start_time_unix_nano < started && (started..ended).contains(&span.end_time_unix_nano)
    );
    let broker = url::Url::parse(&rig.broker.url).unwrap();
    for (name, value) in [
        ("service.name", "outbox-relay"),
        ("messaging.system", "rabbitmq"),
        ("messaging.operation.type", "send"),
        ("messaging.destination.name", &rig.fill("{t}:ok")),
        ("server.address", broker.host_str().unwrap()),
        ("server.port", &broker.port().unwrap_or(5672).to_string()),
        ("messaging.rabbitmq.destination.routing_key", "ok"),
        ("messaging.message.id", &message_id(&sent[0])),
        ("messaging.message.conversation_id", "c"),
        ("messaging.message.body.size", "6"),
        ("outbox.row.id", "1"),
    ] {
        assert_eq!(attributes[name], value);
    }
    assert_no_secret(&collector);
    let passed_on = sent
        .iter()
        .map(|it| header(it, "traceparent").unwrap().as_long_string().unwrap().to_string());
    assert_eq!(passed_on.collect_vec(), [traceparent(1, true), traceparent(2, false), malformed]);
}

async fn the_inbox_tells_what_became_of_a_message(flavor: Flavor) {
    let (mut rig, collector) = traced_rig(flavor).await;
    rig.as_inbox("", "").succeed(&["migrate"]).await;
    rig.succeed(&["topology", "apply"]).await;
    rig.sql("INSERT INTO {t} (queue, message_id, content) VALUES ('{t}.in', 'old', 'secret'), ('other', 'new', 'secret')").await;
    rig.sql(flavor.pick(
        "ALTER TABLE {t} ADD CHECK (message_id <> 'bad')",
        "CREATE TRIGGER {t}_no BEFORE INSERT ON {t} FOR EACH ROW SET NEW.queue = NULLIF(NEW.queue, IF(NEW.message_id = 'bad', NEW.queue, ''))",
        "CREATE TRIGGER no BEFORE INSERT ON {t} WHEN NEW.message_id = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END",
    ))
    .await;
    let messages =
        ["new", "old", "new", "unsampled", "bad", ""].into_iter().zip(1..).map(|(id, n)| {
            let mut headers = FieldTable::default();
            headers
                .insert("traceparent".into(), AMQPValue::LongString(traceparent(n, n != 4).into()));
            (b"secret".to_vec(), message(id).1.with_headers(headers))
        });
    rig.broker.publish(&rig.fill("{t}.in"), messages).await;
    rig.export("OTEL_SERVICE_NAME", "billing").drain().await;

    let spans = collector.spans();
    assert_eq!(
        summary(&spans, &["messaging.message.id", "outbox.outcome"]),
        ["1 new stored", "2 old duplicate", "3 new duplicate", "5 bad dead_lettered", "6 stored"]
    );
    let Received { span, attributes } = &spans[0];
    assert_eq!((&span.name, span.kind), (&rig.fill("process {t}.in"), CONSUMER));
    assert_eq!(attributes["service.name"], "billing");
    assert_eq!(attributes["messaging.destination.name"], rig.fill("{t}.in"));
    assert!(rig.broker.url.contains(&attributes["server.address"]));
    assert_no_secret(&collector);
}

#[tokio::test]
async fn a_silent_collector_holds_up_no_message_and_shows() {
    let (mut rig, collector) = traced_rig(Flavor::Sqlite).await;
    let proxy = Proxy::to(&collector.url).await;
    proxy.set(Mode::HoldAnswers);
    rig.export(ENDPOINT, &proxy.url).export("OTEL_BSP_MAX_QUEUE_SIZE", 100);
    rig.export("OTEL_EXPORTER_OTLP_TIMEOUT", 3_600_000).succeed(&["migrate"]).await;
    rig.insert((1..=1000).map(|n| Row::new(n).traced(n, true))).await;
    let relay = rig.start().await;
    rig.await_delivered(1000).await;
    relay.await_metric("spans_dropped_total", 900).await;
    proxy.set(Mode::Pass);
    relay.await_metric("spans_exported_total", 100).await;

    proxy.set(Mode::Refuse);
    rig.insert((1..=100).map(|n| Row::new(n).traced(n, true))).await;
    relay.await_metric("spans_dropped_total", 1000).await;
    relay.await_log("cannot export spans").await;
    assert_eq!(relay.get("/readyz").await.0, 200);
    assert!(rig.finding("collector").await.contains("cannot be reached"));
}

#[tokio::test]
async fn wrong_variables_turn_off_tracing_and_nothing_else() {
    let (mut rig, collector) = traced_rig(Flavor::Sqlite).await;
    rig.export("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").succeed(&["migrate"]).await;
    rig.insert([Row::new(1).traced(1, true)]).await;
    let run = output(rig.command(&["run", "--drain", "--strict"])).await;
    assert!(
        run.status.success() && String::from_utf8_lossy(&run.stderr).contains("tracing is off")
    );
    assert!(rig.finding("collector").await.contains("must be http/protobuf"));
    assert!(collector.requests().is_empty());

    rig.export("OTEL_EXPORTER_OTLP_PROTOCOL", "");
    assert_eq!(rig.finding("collector").await, "");
    rig.export(ENDPOINT, format!("{}/secret", collector.url));
    assert_eq!(rig.finding("collector").await, "the collector answered 404 Not Found");
}

#[tokio::test]
async fn spans_go_over_tls_with_the_given_headers() {
    let (mut rig, collector) = traced_rig(Flavor::Sqlite).await;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[expect(deprecated, reason = "the relay's provider")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config =
        config.with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let plain = collector.url.replace("http://", "");
    rig.export(ENDPOINT, format!("https://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut outer) = acceptor.accept(socket).await {
                let mut inner = TcpStream::connect(&plain).await.unwrap();
                drop(tokio::io::copy_bidirectional(&mut outer, &mut inner).await);
            }
        }
    });
    rig.export("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc")
        .succeed(&["migrate"])
        .await;
    assert!(rig.finding("collector").await.contains("certificate"));

    let authority = rig.write("ca.pem", identity.cert.pem());
    rig.insert([Row::new(1).traced(1, true)]).await;
    rig.export("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.display()).drain().await;
    assert_eq!(summary(&collector.spans(), &["outbox.outcome"]), ["1 delivered"]);
    assert_eq!(collector.requests()[0].0["authorization"], "Bearer abc");
}
