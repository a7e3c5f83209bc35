//! The tour that `scripts/demo` gives: a shop on SQLite, the real relay and a real broker.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Consumer, ExchangeKind};
use testkit::broker::{Broker, body, message_id, text_header};
use testkit::database::Connection;
use testkit::guardian::temporary_folder;
use testkit::relay::program;
use testkit::rig::succeed;
use testkit::{DEADLINE, Relay, await_that};

const OUTBOX: &str = "rabbitmq_send_record";

#[tokio::main]
async fn main() -> ExitCode {
    let broker_url = std::env::var("OUTBOX_BROKER__URL").expect("scripts/demo names a broker");
    let is_private = std::env::args().any(|argument| argument == "--private-broker");
    match tour(&broker_url, is_private).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: the demo cannot use this broker: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn tour(broker_url: &str, is_private: bool) -> lapin::Result<()> {
    // Someone's own broker may have these names in use, now or at any moment.
    let prefix =
        if is_private { String::new() } else { format!("demo-{:08x}.", fastrand::u32(..)) };
    let exchange = format!("{prefix}orders");
    let queue = format!("{prefix}billing");
    let mut billing = Billing::open(broker_url, &exchange, &queue).await?;
    let folder = temporary_folder();
    let mut shop = Shop::open(folder.path().to_owned(), broker_url, &exchange).await;

    println!("\nA shop keeps its orders in SQLite, and must tell the billing service of each one.");
    println!("It sends to the exchange `{exchange}`. Billing reads the queue `{queue}`.");
    if !is_private {
        println!("The prefix keeps both apart from anything that your broker already has.");
    }

    println!("\n1. The shop has its own table. The relay adds the outbox table, and starts.");
    shop.sql("CREATE TABLE orders (id integer PRIMARY KEY, customer text, state text)").await;
    shop.run("migrate").await;
    println!("$ outbox-relay run &");
    let relay = Relay::spawn(&mut shop.command("run"), &folder.path().join("relay.log")).await;
    billing.bind("order.*").await?;

    println!("\n2. Ada orders. The order and its message are committed in one transaction.");
    shop.place_order(1, "Ada", "COMMIT").await;
    billing.receive().await?;

    println!("\n3. Bob's card is declined. The rollback undoes the order and its message alike.");
    shop.place_order(2, "Bob", "ROLLBACK").await;
    shop.show("SELECT id, customer, state FROM orders").await;
    shop.show(&format!("SELECT id, routing_key, content FROM {OUTBOX}")).await;

    println!("\n4. Ada gets a refund, but no queue is bound to refunds yet.");
    shop.sql("BEGIN").await;
    shop.sql("UPDATE orders SET state = 'refunded' WHERE id = 1").await;
    shop.send("refund.issued", r#"{"order":1}"#).await;
    shop.sql("COMMIT").await;
    shop.await_rows("return_message = 0", 1).await;
    println!("\n   The broker returns the message. It stays in the outbox, which says why.");
    shop.show(&format!("SELECT id, last_error FROM {OUTBOX} WHERE last_error IS NOT NULL")).await;
    shop.run("status").await;

    println!("\n5. Billing asks for refunds too. The relay's next try gets through by itself.");
    billing.bind("refund.*").await?;
    billing.receive().await?;
    shop.await_rows("ack = 1 AND return_message = 1", 2).await;
    shop.run("list --state delivered").await;

    relay.stop().await;

    println!(
        "\n6. The shop asks billing for receipts, so that not even the broker can lose a message."
    );
    shop.configure(&format!(
        "relay.receipt_timeout = \"1s\"\n[[routes]]\nexchange = \"{exchange}\"\nreceivers = [\"{queue}\"]"
    ));
    billing.go_away().await?;
    println!("$ outbox-relay run &");
    let relay = Relay::spawn(&mut shop.command("run"), &folder.path().join("second.log")).await;
    shop.place_order(3, "Cy", "COMMIT").await;
    shop.await_rows("ack = 1 AND return_message = 1", 3).await;
    println!("\n   The broker has confirmed Cy's order. Then someone purges the queue.");
    billing.purge().await?;

    println!(
        "\n7. The queue is empty and no receipt has come, so the relay sends the order again."
    );
    billing.come_back().await?;
    let message = billing.receive().await?;
    let receipt_queue = billing.send_receipt(&message).await?;
    shop.await_rows(
        &format!("id IN (SELECT id FROM {OUTBOX}_receipts WHERE state = 'received')"),
        1,
    )
    .await;
    shop.run("show 3").await;

    relay.stop().await;
    billing.close(&receipt_queue).await?;
    println!("\nBilling heard of all that was committed, and of nothing else.");
    println!("The demo's database, exchange and queues are removed.");
    Ok(())
}

struct Shop<'a> {
    folder: PathBuf,
    database_url: String,
    database: Connection,
    broker_url: &'a str,
    exchange: &'a str,
    settings_file: Option<PathBuf>,
}

impl<'a> Shop<'a> {
    async fn open(folder: PathBuf, broker_url: &'a str, exchange: &'a str) -> Self {
        let database_url = format!("sqlite://{}/shop.db", folder.display());
        let database = Connection::open(&database_url).await;
        Self { folder, database_url, database, broker_url, exchange, settings_file: None }
    }

    fn configure(&mut self, settings: &str) {
        println!("$ cat relay.toml\n{settings}");
        let file = self.settings_file.insert(self.folder.join("relay.toml"));
        std::fs::write(file, settings).expect("the demo's folder is writable");
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = program();
        command.args(
            self.settings_file.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]),
        );
        command.args(arguments.split(' ')).current_dir(&self.folder).envs([
            ("OUTBOX_DATABASE__URL", self.database_url.as_str()),
            ("OUTBOX_BROKER__URL", self.broker_url),
            ("OUTBOX_HTTP__LISTEN", "127.0.0.1:0"),
        ]);
        command
    }

    async fn run(&self, arguments: &str) {
        print!("$ outbox-relay {arguments}\n{}", succeed(self.command(arguments)).await);
    }

    async fn sql(&mut self, statement: &str) {
        println!("shop> {statement};");
        self.database.run(statement).await;
    }

    async fn show(&mut self, query: &str) {
        println!("shop> {query};");
        for row in self.database.run(query).await {
            let cells: Vec<_> = row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect();
            println!("      {}", cells.join(" | "));
        }
    }

    async fn send(&mut self, routing_key: &str, content: &str) {
        let columns = "(exchange, routing_key, content)";
        let values = format!("('{}', '{routing_key}', '{content}')", self.exchange);
        self.sql(&format!("INSERT INTO {OUTBOX} {columns}\n      VALUES {values}")).await;
    }

    async fn place_order(&mut self, id: u32, customer: &str, ending: &str) {
        self.sql("BEGIN").await;
        self.sql(&format!("INSERT INTO orders VALUES ({id}, '{customer}', 'placed')")).await;
        self.send("order.placed", &format!(r#"{{"order":{id},"customer":"{customer}"}}"#)).await;
        self.sql(ending).await;
    }

    async fn await_rows(&mut self, condition: &str, count: usize) {
        let query = format!("SELECT id FROM {OUTBOX} WHERE {condition}");
        await_that(condition, async || self.database.run(&query).await.len() == count).await;
    }
}

/// However the demo ends, the broker deletes the queue once it has gone unused for a while, and the
/// exchange with its last binding.
struct Billing<'a> {
    channel: Channel,
    consumer: Consumer,
    exchange: &'a str,
    queue: &'a str,
}

impl<'a> Billing<'a> {
    async fn open(url: &str, exchange: &'a str, queue: &'a str) -> lapin::Result<Self> {
        let channel = Broker::new(url).try_channel().await?;
        // It is not exclusive, since the relay must be able to ask for its length.
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        let mut arguments = FieldTable::default();
        arguments.insert("x-expires".into(), AMQPValue::LongInt(60_000));
        channel.queue_declare(queue.into(), durable, arguments).await?;
        Ok(Self { consumer: consume(&channel, queue).await?, channel, exchange, queue })
    }

    async fn go_away(&self) -> lapin::Result<()> {
        println!("billing is down for a while");
        self.channel.basic_cancel(self.consumer.tag(), Default::default()).await
    }

    async fn purge(&self) -> lapin::Result<()> {
        let lost = self.channel.queue_purge(self.queue.into(), Default::default()).await?;
        println!("the queue loses {lost} message");
        Ok(())
    }

    async fn come_back(&mut self) -> lapin::Result<()> {
        println!("billing is back");
        self.consumer = consume(&self.channel, self.queue).await?;
        Ok(())
    }

    /// Gives the queue that it went to.
    async fn send_receipt(&self, message: &Delivery) -> lapin::Result<String> {
        let receipt_to = text_header(message, "x-outbox-receipt-to");
        let token = text_header(message, "x-outbox-receipt");
        let receipt = serde_json::json!({ "queue": self.queue, "received": [token] }).to_string();
        println!("billing sends {receipt}");
        let queue = receipt_to.as_str().into();
        self.channel
            .basic_publish(
                "".into(),
                queue,
                Default::default(),
                receipt.as_bytes(),
                Default::default(),
            )
            .await?;
        Ok(receipt_to)
    }

    /// Declares the exchange only now, since one that was never bound is never deleted.
    async fn bind(&self, pattern: &str) -> lapin::Result<()> {
        let Self { channel, exchange, queue, .. } = self;
        println!("billing binds its queue to {pattern}");
        let options = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
        let exchange = *exchange;
        let queue = *queue;
        channel
            .exchange_declare(exchange.into(), ExchangeKind::Topic, options, Default::default())
            .await?;
        let (options, arguments) = Default::default();
        channel.queue_bind(queue.into(), exchange.into(), pattern.into(), options, arguments).await
    }

    async fn receive(&mut self) -> lapin::Result<Delivery> {
        let next = tokio::time::timeout(DEADLINE, self.consumer.next()).await;
        let message = next.map_err(std::io::Error::from)?.expect("the queue is there")?;
        let routing_key = match message.exchange.as_str() {
            "" => text_header(&message, "x-outbox-routing-key"),
            _ => message.routing_key.to_string(),
        };
        println!("billing receives {routing_key} {}", body(&message));
        println!("      with message_id {}", message_id(&message));
        Ok(message)
    }

    async fn close(self, receipt_queue: &str) -> lapin::Result<()> {
        self.channel.queue_delete(receipt_queue.into(), Default::default()).await?;
        self.channel.queue_delete(self.queue.into(), Default::default()).await.map(drop)
    }
}

async fn consume(channel: &Channel, queue: &str) -> lapin::Result<Consumer> {
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    channel.basic_consume(queue.into(), "".into(), no_ack, Default::default()).await
}
