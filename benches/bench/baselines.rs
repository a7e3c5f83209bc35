//! What the relay is compared with. Each gives messages per second.

use std::process::Command;

use futures_util::{StreamExt, stream};
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, PublisherConfirm};
use serde_json::json;
use testkit::process::{Process, Signal};
use testkit::{Flavor, Rig};

use crate::drain::{BODY_BYTES, bare_rig, body_expression, tidy, time_arrivals};

/// As many as the relay's default allows.
const PIPELINE: usize = 2000;

#[derive(Clone, Copy)]
pub enum Confirming {
    Pipelined,
    Batches(usize),
    Transactions,
}

pub type Properties = fn(usize) -> BasicProperties;

/// Persistent, and nothing else.
pub fn bare(_: usize) -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// With what the relay adds to every message, which the broker has to parse and store.
pub fn as_relayed(n: usize) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert("x-outbox-id".into(), AMQPValue::LongLongInt(n as i64));
    let id = uuid::Uuid::from_u128(n as u128).to_string();
    bare(n).with_message_id(id.into()).with_timestamp(1_800_000_000).with_headers(headers)
}

pub async fn publish_one(
    channel: &Channel,
    rig: &Rig,
    n: usize,
    properties: Properties,
) -> PublisherConfirm {
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let body = format!("{n:<BODY_BYTES$}");
    let properties = properties(n);
    channel
        .basic_publish(rig.name.as_str().into(), "ok".into(), options, body.as_bytes(), properties)
        .await
        .unwrap()
}

/// Publishes from memory, with no database.
pub async fn publish(count: usize, confirming: Confirming, properties: Properties) -> f64 {
    let rig = bare_rig(Flavor::Sqlite).await;
    let channel = rig.broker.channel().await;
    let confirmed =
        async |n| assert!(publish_one(&channel, &rig, n, properties).await.await.unwrap().is_ack());
    let publishing = async {
        if let Confirming::Transactions = confirming {
            channel.tx_select().await.unwrap();
        } else {
            channel.confirm_select(Default::default()).await.unwrap();
        }
        match confirming {
            Confirming::Pipelined => {
                stream::iter(0..count).for_each_concurrent(PIPELINE, confirmed).await
            }
            Confirming::Batches(size) => {
                for first in (0..count).step_by(size) {
                    stream::iter(first..first + size).for_each_concurrent(size, confirmed).await;
                }
            }
            Confirming::Transactions => {
                for n in 0..count {
                    publish_one(&channel, &rig, n, properties).await;
                    channel.tx_commit().await.unwrap();
                }
            }
        }
    };
    tokio::join!(time_arrivals(&rig, count, async || true), publishing).0
}

/// mq-bridge on a table of its own design, which it drains by deleting. `None` if not installed.
pub async fn peer(flavor: Flavor, rows: usize) -> Option<f64> {
    let packages = std::env::var("BENCH_PEER_PATH").ok()?;
    let rig = bare_rig(flavor).await;
    let (id, bytes, time) = flavor.pick(
        ("bigserial", "bytea", "timestamptz"),
        ("bigint AUTO_INCREMENT", "blob", "datetime"),
        Default::default(),
    );
    rig.sql(&format!("CREATE TABLE {{t}} (id {id} PRIMARY KEY, payload {bytes} NOT NULL, locked_until {time}, created_at {time} DEFAULT CURRENT_TIMESTAMP)")).await;
    rig.generate(rows, "payload", &(body_expression(BODY_BYTES) + flavor.pick("::bytea", "", "")))
        .await;
    tidy(&rig).await;

    let route = json!({
        "input": { "sqlx": { "url": rig.database_url, "table": rig.name, "delete_after_read": true } },
        "output": { "amqp": { "url": rig.broker.url, "queue": rig.name, "no_declare_queue": true } },
        // Its fastest settings on two cores.
        "batch_size": 5000,
        "concurrency": 4,
    });
    let program = "import json, signal, sys, mq_bridge\nwith mq_bridge.Route.from_config(json.loads(sys.argv[1]), 'peer'): signal.pause()";
    let mut command = Command::new("python3");
    command.args(["-c", program, &route.to_string()]).env("PYTHONPATH", packages);
    let _peer = Process::spawn(&mut command, &rig.folder.path().join("peer.log"), Signal::SIGKILL);
    let mut connection = rig.connect().await;
    let any_row = rig.fill("SELECT id FROM {t} LIMIT 1");
    Some(time_arrivals(&rig, rows, async || connection.run(&any_row).await.is_empty()).await)
}
