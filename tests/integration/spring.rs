//! The steps of the Spring guide, with an application that publishes and sets the flags itself.

use itertools::Itertools;
use lapin::types::AMQPValue;
use testkit::broker::{body, header, message};
use testkit::{Flavor, Rig, Row, on_servers};

on_servers!(the_relay_first_compensates_and_then_takes_over);

/// As the application's confirm and return callbacks do.
async fn publish(rig: &Rig, content: &str, flags: Option<&str>) {
    rig.sql(&format!("INSERT INTO {{t}} (content, exchange, queue, routing_key) VALUES ('{content}', '{{t}}', 'q', 'ok.user')")).await;
    if flags == Some("ack = 1") {
        rig.broker.publish(&rig.name, [message(content)]).await;
    }
    if let Some(flags) = flags {
        rig.sql(&format!("UPDATE {{t}} SET {flags} WHERE content = '{content}'")).await;
    }
}

async fn the_relay_first_compensates_and_then_takes_over(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(false).await;
    publish(&rig, "before", Some("ack = 1")).await;
    rig.succeed(&["migrate"]).await;

    let guide = include_str!("../../docs/adopting.md");
    let settings = guide.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    rig.configure(&settings.replace("\"users\"", "\"{t}\"").replace("user.*", "ok.*"));
    let relay = rig.start().await;
    publish(&rig, "confirmed", Some("ack = 1")).await;
    publish(&rig, "returned", Some("ack = 1, return_message = 0")).await;
    publish(&rig, "crashed", None).await;
    relay.await_metric("backlog_rows:unsent", 1).await;
    assert_eq!(rig.bodies_as_arrived().await, ["before", "confirmed"]);
    rig.sql(&format!("UPDATE {{t}} SET inserted_at = {}", flavor.in_seconds(-3600))).await;
    rig.await_delivered(4).await;
    relay.stop().await;

    let _relay = rig.set("relay.compensate_after", "0s").start().await;
    rig.insert([Row::new("only inserted").to("ok.user")]).await;
    rig.await_delivered(5).await;
    let messages = rig.broker.take_all(&rig.name).await;
    assert_eq!(
        messages.iter().map(body).sorted().collect_vec(),
        ["crashed", "only inserted", "returned"]
    );
    for message in &messages {
        assert_eq!(message.properties.content_type(), &Some("application/json".into()));
        assert_eq!(
            header(message, "__TypeId__"),
            Some(&AMQPValue::LongString("com.example.UserEvent".into()))
        );
    }
}
