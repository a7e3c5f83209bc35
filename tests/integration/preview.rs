//! `preview` shows what `run` sends, and touches nothing.

use itertools::Itertools;
use serde_json::{Value, json};
use testkit::broker::message_id;
use testkit::server::free_port;
use testkit::{Flavor, Rig, Row, on_databases};

use crate::formats::ROUTES;

on_databases!(it_shows_exactly_what_is_then_sent, it_shows_the_rows_of_a_source);

async fn previews(rig: &Rig, ids: &[&str], invalid: usize) -> Vec<Value> {
    let arguments = [&["preview", "--json"], ids].concat();
    let printed = match invalid {
        0 => rig.succeed(&arguments).await,
        _ => rig.fail(&arguments, 1, &format!("{invalid} row(s) are invalid")).await,
    };
    serde_json::from_value(serde_json::from_str::<Value>(&printed).unwrap()["messages"].take())
        .unwrap()
}

async fn it_shows_exactly_what_is_then_sent(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure(ROUTES).set("broker.url", format!("amqp://127.0.0.1:{}", free_port()));
    assert!(previews(&rig, &[], 0).await.is_empty());
    rig.insert([
        Row::new("[1]").to("ok.celery").properties(r#"{"type":"bill","priority":3}"#),
        Row::new(format!("[{}1]", "1,".repeat(50_000))).to("ok.event").key("k"),
        Row::new("").headers(r#"{"n":[1.5,null]}"#),
        Row::new("not JSON").to("ok.nest"),
        Row::new("later"),
        Row::new("never"),
    ])
    .await;
    let bytes = flavor.bytes(&[0xff, 0]);
    let tomorrow = flavor.in_seconds(86_400);
    rig.sql(&format!("UPDATE {{t}} SET content_bytes = {bytes} WHERE id = 3; UPDATE {{t}} SET deliver_at = {tomorrow} WHERE id = 5")).await;
    rig.sql(&format!("UPDATE {{t}} SET discarded_at = {tomorrow} WHERE id = 6")).await;

    let state = async |rig: &Rig| {
        [
            rig.sql("SELECT ack, wake_at, dead_at, last_error, update_time FROM {t} ORDER BY id")
                .await,
            rig.sql("SELECT * FROM {t}_lease").await,
        ]
    };
    let before = state(&rig).await;
    let shown = previews(&rig, &[], 1).await;
    assert_eq!(state(&rig).await, before);
    assert_eq!(shown.iter().map(|it| &it["id"]).collect_vec(), [1, 2, 3, 4, 5]);
    assert_eq!(shown[2]["headers"], json!({ "n": [1.5, null], "x-outbox-id": 3 }));
    assert_eq!(shown[2]["content_hex"], "ff00");

    let broker = rig.broker.url.clone();
    rig.set("broker.url", broker).drain().await;
    for (shown, sent) in shown[..3].iter().zip_eq(rig.messages().await) {
        let body = shown["content"].as_str().map_or(vec![0xff, 0], |it| it.as_bytes().into());
        assert!(body == sent.data);
        assert_eq!(
            [&shown["message_id"], &shown["routing_key"]],
            [&message_id(&sent), sent.routing_key.as_str()]
        );
        let names =
            sent.properties.headers().as_ref().unwrap().inner().keys().map(|it| it.as_str());
        assert!(names.eq(shown["headers"].as_object().unwrap().keys()));
        assert_eq!(shown["properties"]["timestamp"], json!(sent.properties.timestamp()));
        assert_eq!(shown["properties"]["priority"], json!(sent.properties.priority()));
    }
    let cause = &rig.column("SELECT last_error FROM {t} WHERE id = 4").await[0];
    assert_eq!(shown[3]["error"], cause.strip_prefix("invalid: ").unwrap());
    assert_eq!(previews(&rig, &[], 1).await, shown[3..]);
    assert_eq!(previews(&rig, &["2", "1"], 0).await, shown[..2]);
    rig.fail(&["preview", "1", "9"], 1, "there is no row 9").await;
}

async fn it_shows_the_rows_of_a_source(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.sql("CREATE TABLE {t}_source (id integer PRIMARY KEY, content text, k text); INSERT INTO {t}_source VALUES (2, 'x', ''), (1, '7', 'k')").await;
    rig.configure(&format!(
        "{ROUTES}\n[[sources]]\ntable = '{{t}}_source'\ndone = 'delete'
        columns = {{ exchange = \"'{{t}}'\", routing_key = \"'ok.nest'\", content = 'content', message_id = 'id', ordering_key = 'k' }}"
    ));
    let shown = previews(&rig, &[], 1).await;
    let fields = ["id", "source", "provisional", "message_id", "content"].map(|it| &shown[0][it]);
    assert_eq!(
        json!(fields),
        json!([null, rig.fill("{t}_source"), true, "1", r#"{"pattern":"ok.nest","data":7}"#])
    );
    assert!(shown[1]["error"].as_str().unwrap().contains("not JSON"));
    rig.sql(&format!("UPDATE {{t}}_source SET k = '{}'", "k".repeat(256))).await;
    previews(&rig, &[], flavor.pick(2, 2, 1)).await;
    assert_eq!(rig.count("1 = 1").await, 0);
}

#[tokio::test]
async fn it_pages_through_a_backlog_keeps_text_harmless_and_is_in_the_api() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.insert((0..1200).map(|n| Row::new(format!("{n}\u{1b}[2J\nid  0")).to("\u{9b}"))).await;
    let shown = previews(&rig, &[], 0).await;
    assert!(shown.iter().map(|it| it["id"].as_i64().unwrap()).eq(1..=1200));
    let text = rig.succeed(&["preview", "7"]).await;
    assert!(
        text.contains("    6\\u{1b}[2J\n    id  0") && !text.contains(['\u{1b}', '\u{9b}']),
        "{text}"
    );

    rig.succeed(&["pause"]).await;
    let relay = rig.start().await;
    let (status, body) = relay.get("/api/v1/outboxes/default/rows/7/preview").await;
    assert_eq!((status, &serde_json::from_str(&body).unwrap()), (200, &shown[6]));
    assert_eq!(relay.get("/api/v1/outboxes/default/rows/0/preview").await.0, 404);
}
