//! The tour that `scripts/demo` gives: the real relay, a SQLite outbox and a real broker.

use testkit::broker::{body, message_id};
use testkit::{Flavor, Rig};

#[tokio::main]
async fn main() {
    let rig = Rig::unmigrated(Flavor::Sqlite).await;
    println!(
        "\n1. An exchange, a queue bound to ok.#, and an outbox. All are called {}.",
        rig.name
    );
    run(&rig, "migrate").await;
    println!("$ outbox-relay run &");
    let relay = rig.start().await;

    println!("\n2. The application commits three rows, and they arrive.");
    for id in 1..=3 {
        insert(&rig, "ok.paid", id).await;
    }
    receive(&rig, 3).await;

    println!("\n3. No queue is bound for the next row. The broker returns it, and it waits.");
    insert(&rig, "refund.issued", 4).await;
    rig.await_count("return_message = 0", 1).await;
    show_table(&rig).await;
    run(&rig, "status").await;

    println!("\n4. Once the binding exists, the row goes out by itself.");
    rig.broker.bind(&rig.name, &rig.name, "refund.*").await;
    receive(&rig, 1).await;
    rig.await_delivered(4).await;
    show_table(&rig).await;

    relay.stop().await;
    println!("\nDone. Cleaning up.");
}

async fn run(rig: &Rig, command: &str) {
    print!("$ outbox-relay {command}\n{}", rig.succeed(&[command]).await);
}

async fn insert(rig: &Rig, routing_key: &str, id: u32) {
    let statement = rig.fill(&format!(r#"INSERT INTO {{t}} (exchange, routing_key, content) VALUES ('{{t}}', '{routing_key}', '{{"id":{id}}}');"#));
    println!("sql> {statement}");
    rig.sql(&statement).await;
}

async fn receive(rig: &Rig, count: usize) {
    let show = |message| {
        println!("  received {} with message_id {}", body(&message), message_id(&message))
    };
    rig.broker.consume(&rig.name, count, show).await;
}

async fn show_table(rig: &Rig) {
    let header = ["id", "ack", "return_message", "last_error"];
    let rows = rig.sql(&format!("SELECT {} FROM {{t}}", header.join(", "))).await;
    let cells = rows
        .iter()
        .map(|row| std::array::from_fn(|column| row[column].as_deref().unwrap_or_default()));
    for [id, ack, return_message, last_error] in std::iter::once(header).chain(cells) {
        println!("  {id:<4}{ack:<5}{return_message:<16}{last_error}");
    }
}
