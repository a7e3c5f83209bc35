//! Nothing committed is lost, nothing rolled back is sent, and a message is what its row says.

use itertools::Itertools;
use lapin::types::{AMQPValue, FieldTable};
use testkit::broker::{body, header, message_id};
use testkit::{Flavor, Rig, Row, on_databases, on_servers};

on_databases!(
    bodies_arrive_once_and_byte_for_byte,
    rolled_back_rows_are_never_sent,
    headers_and_properties_arrive_typed,
    the_default_exchange_routes_by_routing_key_or_else_queue,
    routes_supply_what_a_row_leaves_out,
    explicit_nulls_read_as_defaults,
    resetting_a_flag_resends_with_the_same_id,
    large_bodies_among_small_ones_arrive_whole_and_in_order,
);
on_servers!(a_low_id_that_commits_late_still_arrives);

async fn bodies_arrive_once_and_byte_for_byte(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let binary: Vec<u8> = (0..=255).collect();
    let cases: [(&str, &str, &[u8]); 7] = [
        ("'订单已支付'", "NULL", "订单已支付".as_bytes()),
        ("'🎉 é\r\n '", "NULL", "🎉 é\r\n ".as_bytes()),
        ("''", "NULL", b""),
        ("NULL", "NULL", b""),
        ("NULL", &flavor.bytes(&binary), &binary),
        ("'loses'", &flavor.bytes(b"wins"), b"wins"),
        ("'loses to an empty body'", &flavor.bytes(b""), b""),
    ];
    let relay = rig.start().await;
    let values =
        cases.iter().map(|(text, bytes, _)| format!("('{{t}}', 'ok', {text}, {bytes})")).join(",");
    rig.sql(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, content, content_bytes) VALUES {values}"
    ))
    .await;
    rig.await_delivered(cases.len()).await;
    let log = relay.stop().await;
    rig.drain().await;

    let arrived = rig.messages().await;
    assert_eq!(
        arrived.iter().map(|message| message.data.as_slice()).collect_vec(),
        cases.map(|case| case.2)
    );
    assert!(arrived.iter().all(|message| *message.properties.delivery_mode() == Some(2)));
    assert!(arrived.iter().map(message_id).all_unique());
    assert!(!log.contains("订单"), "{log}");
}

async fn rolled_back_rows_are_never_sent(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.insert([Row::new("before")]).await;
    let relay = rig.start().await;
    relay.await_metric("leader", 1).await;
    let mut application = rig.connect().await;
    application
        .run(&rig.fill(&format!("BEGIN; {}", Row::insert_statement([Row::new("rolled back")]))))
        .await;
    relay.await_metric("publishes_total:delivered", 1).await;
    application.run("ROLLBACK").await;
    rig.insert([Row::new("after")]).await;
    rig.await_delivered(2).await;
    assert_eq!(rig.bodies().await, ["before", "after"]);
}

async fn a_low_id_that_commits_late_still_arrives(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let _relay = rig.start().await;
    let mut slow = rig.connect().await;
    slow.run(&rig.fill(&format!("BEGIN; {}", Row::insert_statement([Row::new(0)])))).await;
    rig.insert((1..=100).map(|n| Row::new(n).key("k"))).await;
    rig.await_delivered(100).await;
    slow.run("COMMIT").await;
    rig.await_delivered(101).await;
    assert_eq!(rig.numbers_as_arrived().await, (1..=100).chain([0]).collect_vec());
}

async fn headers_and_properties_arrive_typed(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let headers = r#"{"n":9007199254740993,"f":1.5,"s":"值","b":true,"z":null,"a":[1,"x"],"o":{"k":-1},"x-outbox-id":"forged"}"#;
    let properties = r#"{"content_type":"application/json","content_encoding":"identity","correlation_id":"c","reply_to":"r",
        "type":"t","app_id":"a","priority":5,"expiration":600000}"#;
    rig.sql(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, message_id, ordering_key, headers, properties)
         VALUES ('{{t}}', 'ok', 'my-id', 'order 7', '{headers}', '{properties}')"
    ))
    .await;
    rig.drain().await;

    let message = rig.broker.take_all(&rig.name).await.pop().unwrap();
    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut object = FieldTable::default();
    object.insert("k".into(), AMQPValue::LongLongInt(-1));
    for (name, expected) in [
        ("n", AMQPValue::LongLongInt(9_007_199_254_740_993)),
        ("f", AMQPValue::Double(1.5)),
        ("s", text("值")),
        ("b", AMQPValue::Boolean(true)),
        ("z", AMQPValue::Void),
        ("a", AMQPValue::FieldArray(vec![AMQPValue::LongLongInt(1), text("x")].into())),
        ("o", AMQPValue::FieldTable(object)),
        ("x-outbox-id", AMQPValue::LongLongInt(1)),
        ("x-outbox-key", text("order 7")),
    ] {
        assert_eq!(header(&message, name), Some(&expected), "{name}");
    }
    let p = &message.properties;
    let texts = [
        p.message_id(),
        p.content_type(),
        p.content_encoding(),
        p.correlation_id(),
        p.reply_to(),
        p.kind(),
        p.app_id(),
        p.expiration(),
    ];
    assert_eq!(
        texts.map(|text| text.as_ref().unwrap().as_str()),
        ["my-id", "application/json", "identity", "c", "r", "t", "a", "600000"]
    );
    assert_eq!(*p.priority(), None, "the row has a key");
}

async fn the_default_exchange_routes_by_routing_key_or_else_queue(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.sql(
        "INSERT INTO {t} (content, exchange, routing_key, queue) VALUES
         ('1', NULL, NULL, '{t}'), ('2', '', '', '{t}'), ('3', NULL, '{t}', 'only a record'), ('4', '{t}', NULL, 'ok')",
    )
    .await;
    rig.drain().await;
    assert_eq!(rig.numbers().await, [1, 2, 3]);
    assert_eq!(rig.count("content = '4' AND return_message = 0").await, 1);
}

async fn routes_supply_what_a_row_leaves_out(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let routes = r#"
        [[routes]]
        exchange = "{t}"
        routing_key = "ok.user.*"
        properties = { content_type = "application/json" }
        headers = { __TypeId__ = "com.example.User", "a.b" = 1 }
        [[routes]]
        exchange = "{t}"
        routing_key = "optional.#"
        unroutable = "discard"
        [[routes]]
        exchange = "{t}"
        unroutable = "dead"
    "#;
    rig.write("routes.toml", rig.fill(routes));
    rig.sql(
        r#"INSERT INTO {t} (exchange, routing_key, ordering_key, headers, properties) VALUES
        ('{t}', 'optional.x', 'k', NULL, NULL),
        ('{t}', 'ok.user.new', 'k', NULL, '{"content_type":null}'),
        ('{t}', 'ok.user.new', 'k', '{"__TypeId__":"own"}', '{"content_type":"text/plain"}'),
        ('{t}', 'ok', 'k', NULL, NULL),
        ('{t}', 'nobody', 'k', NULL, NULL)"#,
    )
    .await;
    rig.succeed(&["run", "--drain", "--config", "routes.toml"]).await;

    let arrived = rig.broker.take_all(&rig.name).await;
    let types = arrived
        .iter()
        .map(|message| message.properties.content_type().as_ref().map(|text| text.as_str()))
        .collect_vec();
    assert_eq!(types, [Some("application/json"), Some("text/plain"), None]);
    let type_ids = arrived
        .iter()
        .map(|message| Some(header(message, "__TypeId__")?.as_long_string()?.to_string()))
        .collect_vec();
    assert_eq!(type_ids, [Some("com.example.User".into()), Some("own".into()), None]);
    assert_eq!(header(&arrived[0], "a.b"), Some(&AMQPValue::LongLongInt(1)));
    assert_eq!(
        rig.column("SELECT routing_key FROM {t} WHERE discarded_at IS NOT NULL").await,
        ["optional.x"]
    );
    assert_eq!(
        rig.column("SELECT routing_key FROM {t} WHERE dead_at IS NOT NULL").await,
        ["nobody"]
    );
}

async fn explicit_nulls_read_as_defaults(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let flags = [
        "NULL, NULL",
        "0, NULL",
        "NULL, 1",
        "NULL, 0",
        "0, 0",
        "1, 0",
        "0, 2",
        "2, 0",
        "1, NULL",
        "1, 1",
    ];
    let values = flags
        .iter()
        .enumerate()
        .map(|(n, flags)| format!("('{n}', '{{t}}', 'ok', 'k', {flags}, NULL, NULL, NULL, NULL)"))
        .join(",");
    rig.sql(&format!(
        "INSERT INTO {{t}} (content, exchange, routing_key, ordering_key, ack, return_message, inserted_at, attempts, create_time, update_time)
         VALUES {values}"
    ))
    .await;
    rig.drain().await;
    assert_eq!(rig.numbers_as_arrived().await, (0..8).collect_vec());
    assert_eq!(rig.count("ack = 1 AND return_message = 1 AND inserted_at IS NOT NULL").await, 8);
}

async fn resetting_a_flag_resends_with_the_same_id(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let _relay = rig.start().await;
    rig.insert([Row::new("again")]).await;
    rig.await_delivered(1).await;
    for flag in ["ack", "return_message"] {
        rig.sql(&format!("UPDATE {{t}} SET {flag} = 0")).await;
        rig.await_delivered(1).await;
    }
    let ids = rig.broker.take_all(&rig.name).await.iter().map(message_id).collect_vec();
    assert_eq!(ids, vec![ids[0].clone(); 3]);
}

async fn large_bodies_among_small_ones_arrive_whole_and_in_order(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let sizes = (1..300).map(|n| if n % 60 == 59 { (9 << 20) + n } else { n }).collect_vec();
    let inserts = sizes.iter().map(|size| format!("INSERT INTO {{t}} (exchange, routing_key, ordering_key, content) VALUES ('{{t}}', 'ok', 'k', {})", flavor.filler(*size)));
    rig.sql(&format!("BEGIN; {}; COMMIT", inserts.format(";"))).await;
    rig.drain().await;
    let arrived = rig.broker.take_all(&rig.name).await;
    assert_eq!(arrived.iter().map(|message| body(message).len()).collect_vec(), sizes);
}
