//! Times the relay on a backlog.

use std::time::{Duration, Instant};

use itertools::Itertools;
use lapin::options::QueueDeclareOptions;
use testkit::broker::{QUORUM, body};
use testkit::faults::Arrival;
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Relay, Rig};

pub const BODY_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub enum Keying {
    None,
    Interleaved,
    Runs,
}

pub struct Drained {
    pub rate: f64,
    pub megabytes: f64,
    /// The relay's, for each message.
    pub processor_micros: f64,
}

pub struct Backlog {
    pub rig: Rig,
    body_bytes: usize,
    /// Where the rows are inserted.
    table: &'static str,
    has_traceparents: bool,
}

/// A quorum queue, default settings, and no table yet.
pub async fn bare_rig(flavor: Flavor) -> Rig {
    let mut rig = Rig::on(flavor, None, None, QUORUM).await;
    for key in ["retry.initial", "retry.max", "retry.max_attempts", "relay.sweep_interval"] {
        rig.set(key, "");
    }
    rig
}

/// So that the server's own catching up is not timed.
pub async fn tidy(rig: &Rig) {
    tidy_table(rig, "{t}").await;
}

async fn tidy_table(rig: &Rig, table: &str) {
    rig.sql(&format!("{} {table}", rig.flavor.pick("VACUUM ANALYZE", "ANALYZE TABLE", ""))).await;
}

pub fn body_expression(bytes: usize) -> String {
    format!("rpad(concat(n), {bytes}, ' ')")
}

/// Messages per second, from the first in the queue until the last is there and `is_done`.
/// Then checks that each one arrived, once.
pub async fn time_arrivals(rig: &Rig, count: usize, mut is_done: impl AsyncFnMut() -> bool) -> f64 {
    let channel = rig.broker.channel().await;
    let depth = async || {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        channel
            .queue_declare(rig.name.as_str().into(), passive, Default::default())
            .await
            .unwrap()
            .message_count() as usize
    };
    let timing = async {
        while depth().await == 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let started = Instant::now();
        while depth().await < count || !is_done().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        count as f64 / started.elapsed().as_secs_f64()
    };
    let rate =
        tokio::time::timeout(Duration::from_secs(900), timing).await.expect("the drain ends");
    assert_eq!(depth().await, count);
    let mut seen = vec![false; count];
    let note = |message: lapin::message::Delivery| {
        seen[Arrival::of(&body(&message), String::new()).body as usize] = true
    };
    rig.broker.consume(&rig.name, count, note).await;
    assert!(!seen.contains(&false), "a message is missing");
    rate
}

impl Backlog {
    fn in_the_outbox(rig: Rig) -> Self {
        Self { rig, body_bytes: BODY_BYTES, table: "{t}", has_traceparents: false }
    }

    pub async fn new(flavor: Flavor) -> Self {
        let rig = bare_rig(flavor).await;
        rig.succeed(&["migrate"]).await;
        Self::in_the_outbox(rig)
    }

    pub async fn wrapping(flavor: Flavor) -> Self {
        let mut backlog = Self::new(flavor).await;
        backlog
            .rig
            .configure("[[routes]]\nexchange = '{t}'\nformat = 'cloudevents'\nsource = '/bench'");
        backlog
    }

    /// Every row has one, and one in a hundred is sampled.
    pub async fn with_traceparents(flavor: Flavor) -> Self {
        Self { has_traceparents: true, ..Self::new(flavor).await }
    }

    pub async fn deleting(flavor: Flavor) -> Self {
        let mut backlog = Self::new(flavor).await;
        backlog.rig.set("relay.on_confirm", "delete");
        backlog
    }

    /// With the index that `doctor` advises, if rows are marked rather than deleted.
    pub async fn in_a_source(flavor: Flavor, marks: bool) -> Self {
        let mut rig = Self::new(flavor).await.rig;
        let id = flavor.pick("bigserial", "bigint AUTO_INCREMENT", "");
        rig.sql(&format!(
            "CREATE TABLE {{t}}_source (id {id} PRIMARY KEY, exchange text, routing_key text, content text, ordering_key text, published_at timestamp NULL)"
        ))
        .await;
        if marks {
            let index = flavor.pick("(id) WHERE published_at IS NULL", "(published_at)", "");
            rig.sql(&format!("CREATE INDEX {{t}}_pending ON {{t}}_source {index}")).await;
        }
        let done = if marks {
            "pending = 'published_at IS NULL'\ndone = 'published_at = CURRENT_TIMESTAMP'"
        } else {
            "done = 'delete'"
        };
        let columns = ["exchange", "routing_key", "content", "ordering_key"]
            .map(|it| format!("{it} = '{it}'"))
            .join("\n");
        rig.configure(&format!(
            "[[sources]]\ntable = '{{t}}_source'\n{done}\n[sources.columns]\n{columns}"
        ));
        Self { table: "{t}_source", ..Self::in_the_outbox(rig) }
    }

    /// With a partition for each of so many past days, and 100 delivered rows in each.
    pub async fn partitioned(flavor: Flavor, days: usize) -> Self {
        let rig = bare_rig(flavor).await;
        rig.sql(&rig.succeed(&["migrate", "--print", "--partitioned"]).await).await;
        let postgres = |day| {
            format!(
                "CREATE TABLE {{t}}_{day} PARTITION OF {{t}} FOR VALUES FROM (to_timestamp(1e9 + {day} * 86400)) TO (to_timestamp(1e9 + ({day} + 1) * 86400))"
            )
        };
        let mysql = (1..=days)
            .map(|day| {
                format!("PARTITION d{day} VALUES LESS THAN ({})", 1_000_000_000 + day * 86_400)
            })
            .join(", ");
        let mysql = format!(
            "ALTER TABLE {{t}} REORGANIZE PARTITION future INTO ({mysql}, PARTITION future VALUES LESS THAN MAXVALUE)"
        );
        let today =
            "CREATE TABLE {t}_today PARTITION OF {t} FOR VALUES FROM ('2020-01-01') TO (MAXVALUE)"
                .to_owned();
        rig.sql(&flavor.pick(
            (0..days).map(postgres).chain([today]).join("; "),
            mysql,
            String::new(),
        ))
        .await;
        let time = flavor.pick("to_timestamp", "FROM_UNIXTIME", "");
        rig.generate(100 * days, "ack, create_time", &format!("1, {time}(1000000000 + n * 864)"))
            .await;
        Self::in_the_outbox(rig)
    }

    pub fn bodies_of(self, body_bytes: usize) -> Self {
        Self { body_bytes, ..self }
    }

    pub async fn with_delivered_rows(flavor: Flavor, rows: usize) -> Self {
        let backlog = Self::new(flavor).await;
        backlog
            .rig
            .generate(rows, "content, ack", &format!("{}, 1", body_expression(BODY_BYTES)))
            .await;
        backlog
    }

    /// That many each of dead, scheduled, backing-off and held rows, which the relay has parked.
    pub async fn with_parked_rows(flavor: Flavor, rows: usize) -> Self {
        let backlog = Self::new(flavor).await;
        let body = body_expression(BODY_BYTES);
        let now = flavor.in_seconds(0);
        let tomorrow = flavor.in_seconds(86_400);
        for (columns, values) in [
            ("dead_at, ordering_key", format!("{now}, concat('dead ', n % 1000)")),
            ("deliver_at", tomorrow.clone()),
            ("ack, return_message, attempts, next_attempt_at", format!("1, 0, 9, {tomorrow}")),
            ("ordering_key", "concat('dead ', n % 1000)".to_owned()),
        ] {
            backlog
                .rig
                .generate(rows, &format!("content, {columns}"), &format!("{body}, {values}"))
                .await;
        }
        // This can take longer than the deadline for a test.
        assert!(backlog.rig.command(&["run", "--drain"]).output().unwrap().status.success());
        assert_eq!(backlog.rig.count("wake_at <> 0").await, 4 * rows);
        backlog
    }

    pub async fn at_a_distance(flavor: Flavor) -> (Self, [Proxy; 2]) {
        let mut backlog = Self::new(flavor).await;
        let proxies =
            [Proxy::to(&backlog.rig.database_url).await, Proxy::to(&backlog.rig.broker.url).await];
        for (key, proxy) in ["database.url", "broker.url"].into_iter().zip(&proxies) {
            // The proxy's timer rounds up to the millisecond, which makes this 2.5 ms on average.
            proxy.set(Mode::Delay(Duration::from_millis(2)));
            backlog.rig.set(key, &proxy.url);
        }
        (backlog, proxies)
    }

    pub async fn drain(&self, rows: usize, keying: Keying) -> Drained {
        self.drain_beside(rows, keying, async |_| {}).await
    }

    pub async fn fill(&self, rows: usize, keying: Keying) {
        let key = match keying {
            Keying::None => "NULL",
            Keying::Interleaved => "concat('order-', n % 1000)",
            Keying::Runs => "concat('order-', n - n % 100)",
        };
        let mut columns = "exchange, routing_key, content, ordering_key".to_owned();
        let mut values = format!("'{{t}}', 'ok', {}, {key}", body_expression(self.body_bytes));
        if self.has_traceparents {
            columns += ", headers";
            values += r#", concat('{"traceparent":"00-', lpad(concat(n + 1), 32, '0'), '-00f067aa0ba902b7-0', CASE WHEN n % 100 = 0 THEN 1 ELSE 0 END, '"}')"#;
        }
        self.rig.generate_into(self.table, rows, &columns, &values).await;
        tidy_table(&self.rig, self.table).await;
    }

    pub async fn drain_beside(
        &self,
        rows: usize,
        keying: Keying,
        beside: impl AsyncFnOnce(&Relay),
    ) -> Drained {
        self.fill(rows, keying).await;
        let relay = self.rig.start().await;
        let is_written = async || {
            relay.metric("publishes_total:delivered").await >= Some(rows as f64)
                && relay.metric("in_flight").await == Some(0.0)
        };
        let (rate, ()) = tokio::join!(time_arrivals(&self.rig, rows, is_written), beside(&relay));
        let drained = Drained::by(&relay, rows, rate);
        relay.stop().await;
        assert_eq!(self.rig.count("wake_at = 0 AND ack = 0").await, 0);
        drained
    }
}

impl Drained {
    pub fn by(Relay { process, .. }: &Relay, messages: usize, rate: f64) -> Self {
        let processor_micros = process.processor_time().as_secs_f64() * 1e6 / messages as f64;
        Self { rate, megabytes: process.megabytes("VmHWM"), processor_micros }
    }
}

pub async fn idle_percent(rig: &Rig) -> f64 {
    let relay = rig.start().await;
    relay.await_metric("leader", 1).await;
    let cpu_seconds = || relay.process.processor_time().as_secs_f64();
    // Polling takes a second to ease off.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let before = cpu_seconds();
    let started = Instant::now();
    tokio::time::sleep(Duration::from_secs(4)).await;
    100.0 * (cpu_seconds() - before) / started.elapsed().as_secs_f64()
}
