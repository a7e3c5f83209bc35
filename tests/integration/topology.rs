//! What the settings declare exists, a conflict is named, and nothing is deleted.

use itertools::Itertools;
use serde_json::Value;
use testkit::broker::{body, message};
use testkit::rig::output;
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, await_that};

const BILLING: &str = "
    [[topology.exchanges]]
    name = '{t}.q'
    [[topology.queues]]
    name = '{t}.q'
    bindings = [{ exchange = '{t}.q', routing_key = 'order.*' }]
";

async fn rig_with(topology: &str) -> Rig {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.configure(topology);
    for name in ["{t}.q", "{t}.other"] {
        rig.broker.own(&rig.fill(name));
    }
    rig
}

fn results(output: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(output).unwrap();
    let objects = report["brokers"][0]["objects"].as_array().unwrap();
    objects.iter().map(|it| it["result"].as_str().unwrap().to_owned()).sorted().dedup().collect()
}

fn order(content: usize) -> Row {
    Row::new(content).exchange("{t}.q").to("order.paid")
}

#[tokio::test]
async fn check_declares_nothing_and_apply_can_be_repeated() {
    let rig = rig_with(BILLING).await;
    for _ in 0..2 {
        let output = rig.fail(&["topology", "check", "--json"], 1, "6 object(s)").await;
        assert_eq!(results(&output), ["missing"]);
    }
    for _ in 0..2 {
        assert_eq!(results(&rig.succeed(&["topology", "apply", "--json"]).await), ["ok"]);
    }
    assert_eq!(results(&rig.succeed(&["topology", "check", "--json"]).await), ["ok", "unverified"]);
}

#[tokio::test]
async fn a_conflict_is_named_and_stops_nothing() {
    let rig = rig_with(BILLING).await;
    let queue = rig.fill("{t}.q");
    rig.broker.declare_queue(&queue, &[("x-queue-type", "quorum")]).await;
    rig.broker.publish(&queue, [message("kept")]).await;
    for command in ["apply", "check"] {
        let report = rig.fail(&["topology", command], 1, "1 object(s)").await;
        let line = report.lines().find(|line| line.starts_with("conflict")).expect(&report);
        assert!(line.contains(&format!("queue \"{queue}\"")) && line.contains("arg 'x-"), "{line}");
    }
    rig.insert([order(1)]).await;
    let relay = rig.start().await;
    rig.await_delivered(1).await;
    assert!(relay.stop().await.contains("inequivalent arg 'x-"));
    assert_eq!(rig.broker.depth(&queue).await, 2);
}

#[tokio::test]
async fn run_applies_it_before_publishing_and_at_every_connect() {
    let mut rig = rig_with(BILLING).await;
    let queue = rig.fill("{t}.q");
    let proxy = testkit::proxy::Proxy::to(&rig.broker.url).await;
    rig.set("broker.url", &proxy.url).insert([order(1)]).await;
    let _relay = rig.start().await;
    rig.await_count("ack = 1 AND return_message = 1 AND attempts = 0", 1).await;
    rig.broker.delete_queue(&queue).await;
    rig.broker.delete_exchange(&queue).await;
    proxy.cut();
    rig.insert([order(2)]).await;
    rig.await_delivered(2).await;
    assert_eq!(rig.broker.depth(&queue).await, 1);
}

#[tokio::test]
async fn what_is_deleted_is_put_back_and_the_gap_is_reported() {
    let rig = rig_with(BILLING).await;
    let name = rig.fill("{t}.q");
    rig.insert([order(1)]).await;
    let relay = rig.start().await;
    rig.await_delivered(1).await;
    // With another queue bound, the broker returns nothing.
    rig.broker.bind(&rig.name, &name, "#").await;
    let arrives = async || {
        await_that("a row to reach the queue", async || {
            let before = rig.count("ack = 1 AND return_message = 1").await;
            rig.insert([order(2)]).await;
            rig.await_delivered(before + 1).await;
            !rig.broker.take_all(&name).await.is_empty()
        })
        .await;
    };
    rig.broker.delete_queue(&name).await;
    relay.await_metric("topology_gaps_total", 1).await;
    await_that("the queue", async || {
        output(rig.command(&["topology", "check"])).await.status.success()
    })
    .await;
    arrives().await;
    relay.await_log(&format!("queue \"{name}\" of the topology was deleted between")).await;
    assert_eq!(
        relay.read("overview").await["topology_gaps"][0]["object"],
        format!("queue \"{name}\"")
    );

    await_that("doctor to tell", async || {
        rig.finding("topology_gap").await.contains("was deleted between")
    })
    .await;

    rig.broker.unbind(&name, &name, "order.*").await;
    arrives().await;
    rig.broker.delete_exchange(&name).await;
    relay.await_metric("topology_gaps_total", 2).await;
    arrives().await;
}

#[tokio::test]
async fn rows_wait_for_a_queue_that_the_relay_cannot_put_back() {
    let rig = rig_with(
"[[topology.queues]]\nname = '{t}.q'\ndeclare = false\nbindings = [{ exchange = '{t}', routing_key = 'ok.billing' }]",
).await;
    rig.insert([Row::new(1).to("ok.billing").key("k"), Row::new(2).key("k"), Row::new(3)]).await;
    let relay = rig.start().await;
    rig.await_count("last_error LIKE 'queue missing: %' AND attempts = 0", 1).await;
    rig.await_delivered(1).await;
    relay.await_metric("topology_missing", 1).await;
    assert!(rig.finding("missing_queue").await.contains("would miss the message"));
    rig.broker.declare_queue(&rig.fill("{t}.q"), &[]).await;
    rig.await_delivered(3).await;
    assert_eq!(rig.numbers_as_arrived().await, [3, 1, 2]);
    assert_eq!(rig.broker.depth(&rig.fill("{t}.q")).await, 1);
}

#[tokio::test]
async fn any_of_a_broker_s_users_may_be_the_one_that_can_declare() {
    let _turn = testkit::server::turn().await;
    let broker = testkit::server::Server::rabbitmq("").await;
    broker.rabbitmqctl(&["add_user", "writer", "writer"]).await;
    broker.rabbitmqctl(&["set_permissions", "writer", "^$", ".*", "^$"]).await;
    let mut rig = Rig::on(Flavor::Sqlite, None, Some(broker.url()), &[]).await;
    let writer = broker.url().replace("guest:guest", "writer:writer");
    rig.configure(&format!(
        "[[outboxes]]\nname = 'a'\nbroker_url = '{writer}'\n\
         [[inboxes]]\nqueue = '{{t}}.in'\ntable = '{{t}}_in'\n[[topology.queues]]\nname = '{{t}}.in'"
    ));
    rig.succeed(&["migrate"]).await;
    rig.start().await.await_metric("inbox_subscribed", 1).await;
}

#[tokio::test]
async fn a_raw_length_limit_drops_no_confirmed_message() {
    let rig =
        rig_with(&format!("{BILLING}dead_letter = false\narguments = {{ x-max-length = 2 }}"))
            .await;
    let relay = rig.start().await;
    rig.insert((0..10).map(|n| order(n).key("k"))).await;
    rig.await_count("last_error LIKE 'nacked%'", 1).await;
    let mut arrived = Vec::new();
    rig.broker.consume(&rig.fill("{t}.q"), 10, |message| arrived.push(body(&message))).await;
    assert_eq!(arrived, (0..10).map(|n| n.to_string()).collect_vec());
    relay.stop().await;
}

#[tokio::test]
async fn a_full_queue_rejects_and_an_alternate_exchange_catches() {
    let rig = rig_with(
        "[[topology.exchanges]]
         name = '{t}.q'
         alternate_exchange = '{t}.other'
         [[topology.exchanges]]
         name = '{t}.other'
         type = 'fanout'
         [[topology.queues]]
         name = '{t}.q'
         type = 'classic'
         max_length = 2
         bindings = [{ exchange = '{t}.q', routing_key = 'order.*' }]
         [[topology.queues]]
         name = '{t}'
         declare = false
         bindings = [{ exchange = '{t}.other' }]",
    )
    .await;
    rig.insert((1..=3).map(order).chain([order(4).to("unbound")])).await;
    let _relay = rig.start().await;
    rig.await_count("last_error LIKE 'nacked%'", 1).await;
    rig.await_delivered(3).await;
    assert_eq!(rig.numbers().await, [4]);
    rig.broker.consume(&rig.fill("{t}.q"), 3, drop).await;
    rig.await_delivered(4).await;
    assert_eq!(rig.broker.depth(&rig.fill("{t}.q.dlq")).await, 0);
}

#[tokio::test]
async fn a_queue_is_durable_and_quorum_unless_said_otherwise() {
    let _turn = turn().await;
    let server = Server::rabbitmq("").await;
    let mut rig = Rig::on(Flavor::Sqlite, None, Some(server.url()), &[]).await;
    rig.configure(&format!(
        "{BILLING}single_active_consumer = true\narguments = {{ x-expires = 3600000 }}"
    ));
    rig.succeed(&["topology", "apply"]).await;
    let listing =
        server.rabbitmqctl(&["list_queues", "name", "durable", "type", "arguments"]).await;
    let line =
        |name| listing.lines().find(|line| line.starts_with(&rig.fill(name))).expect(&listing);
    assert!(line("{t}.q.dlq\t").contains("\ttrue\tquorum\t"), "{listing}");
    for part in ["\ttrue\tquorum\t", "at-least-once", "x-single-active-consumer", "x-expires"] {
        assert!(line("{t}.q\t").contains(part), "{listing}");
    }
}
