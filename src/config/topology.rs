//! The `[topology]` settings, and the declarations that they stand for.

use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::choice::optional_choice;
use super::schema::{DurationText, SizeText, Words};
use super::whole::optional_whole;
use crate::domain::message::attributes::{Headers, check_headers, check_name};
use crate::domain::topology::{Declaration, Object, dead_letter_exchange, dead_letter_queue};

/// RabbitMQ 3.10 has no word for "unlimited", and from 4.0 saying nothing means 20.
const NO_DELIVERY_LIMIT: u32 = i32::MAX as u32;
/// Ten years, RabbitMQ's limit.
const MAX_TTL: Duration = Duration::from_secs(315_360_000);
const EXCHANGE_TYPES: [&str; 4] = ["direct", "fanout", "topic", "headers"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    /// The exchanges to declare.
    exchanges: Vec<Exchange>,
    /// The queues to declare and bind.
    queues: Vec<Queue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exchange {
    /// The exchange's name.
    name: String,
    /// One of topic (the default), direct, fanout and headers, or a plugin's x-NAME.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Whether it survives a restart of the broker. The default is true.
    durable: Option<bool>,
    /// Takes the messages that no queue is bound for, which then count as delivered.
    alternate_exchange: Option<String>,
    /// Raw AMQP arguments.
    #[serde(default)]
    arguments: Headers,
}

#[derive(Default, Deserialize, PartialEq, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Queue {
    /// The queue's name.
    name: String,
    /// The exchanges that it takes messages from.
    #[serde(default)]
    bindings: Vec<Binding>,
    /// With false, someone else declares the queue, and it is only bound.
    declare: Option<bool>,
    /// The default is quorum.
    #[serde(rename = "type", default, deserialize_with = "optional_choice")]
    #[schemars(with = "Option<Words<QueueType>>")]
    kind: Option<QueueType>,
    /// Only a classic queue can be non-durable.
    durable: Option<bool>,
    /// Also declare QUEUE.dlx and QUEUE.dlq. The default is true.
    dead_letter: Option<bool>,
    /// Failed deliveries of one message before it is dead-lettered. 0 is no limit.
    #[serde(default, deserialize_with = "optional_whole")]
    delivery_limit: Option<u32>,
    /// How long a message may stay.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<DurationText>")]
    message_ttl: Option<Duration>,
    /// With this many messages the queue refuses new ones, and their rows wait.
    #[serde(default, deserialize_with = "optional_whole")]
    max_length: Option<u64>,
    /// The same for the size of their bodies.
    #[schemars(with = "Option<SizeText>")]
    max_length_bytes: Option<ByteSize>,
    /// Deliver to one consumer at a time. The default is true for an inbox's queue.
    single_active_consumer: Option<bool>,
    /// Raw AMQP arguments.
    #[serde(default)]
    arguments: Headers,
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum QueueType {
    Quorum,
    Classic,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Binding {
    /// The exchange's name.
    exchange: String,
    /// A routing key, or for a topic exchange a pattern.
    #[serde(default)]
    routing_key: String,
    /// Raw AMQP arguments.
    #[serde(default)]
    arguments: Headers,
}

impl Section {
    pub fn declarations(self, inbox_queues: &[&str]) -> Result<Vec<Declaration>, String> {
        let mut all = Vec::new();
        let mut bindings = Vec::new();
        for (n, exchange) in self.exchanges.into_iter().enumerate() {
            all.push(
                exchange
                    .declaration()
                    .map_err(|cause| format!("topology.exchanges[{n}]: {cause}"))?,
            );
        }
        for (n, mut queue) in self.queues.into_iter().enumerate() {
            let in_queue = |cause| format!("topology.queues[{n}]: {cause}");
            for binding in std::mem::take(&mut queue.bindings) {
                bindings.push(binding.declaration(&queue.name).map_err(in_queue)?);
            }
            let is_inbox = inbox_queues.contains(&queue.name.as_str());
            all.extend(queue.declarations(is_inbox).map_err(in_queue)?);
        }
        if let Some(twice) = all.iter().map(|it| it.object.to_string()).duplicates().next() {
            return Err(format!(
                "topology: {twice} is declared twice, perhaps once by dead_letter"
            ));
        }
        // Last and together, so that a message reaches all of its queues almost as soon as any.
        all.extend(bindings);
        Ok(all)
    }
}

impl Exchange {
    fn declaration(self) -> Result<Declaration, String> {
        check_own_name(&self.name)?;
        let kind = self.kind.map_or("topic".to_owned(), |kind| kind.trim().to_lowercase());
        check_name("type", &kind)?;
        if !EXCHANGE_TYPES.contains(&kind.as_str()) && !kind.starts_with("x-") {
            let known = EXCHANGE_TYPES.join(", ");
            return Err(format!("unknown type {kind:?}; known are {known}, and a plugin's x-NAME"));
        }
        let derived =
            self.alternate_exchange.map(|name| ("alternate-exchange".to_owned(), json!(name)));
        let arguments = merge(derived.into_iter().collect(), self.arguments)?;
        let object = Object::Exchange { name: self.name, kind };
        Ok(Declaration {
            durable: self.durable != Some(false),
            ..Declaration::durable(object, arguments)
        })
    }
}

impl Binding {
    fn declaration(self, queue: &str) -> Result<Declaration, String> {
        let Self { exchange, routing_key, arguments } = self;
        if exchange.is_empty() {
            return Err(
                "the default exchange takes no bindings; it reaches every queue by name".into()
            );
        }
        check_name("a binding's exchange", &exchange)?;
        check_name("a binding's routing_key", &routing_key)?;
        let object = Object::Binding { queue: queue.to_owned(), exchange, routing_key };
        Ok(Declaration::durable(object, merge(Headers::new(), arguments)?))
    }
}

impl Queue {
    fn declarations(self, is_inbox: bool) -> Result<Vec<Declaration>, String> {
        check_own_name(&self.name)?;
        let object = Object::Queue { name: self.name.clone() };
        if self.declare == Some(false) {
            if self != (Self { name: self.name.clone(), declare: Some(false), ..Self::default() }) {
                return Err(
                    "with declare = false the queue is only bound, so remove its other keys".into(),
                );
            }
            return Ok(vec![Declaration::foreign(object)]);
        }
        let mut all = Vec::new();
        if self.has_dead_letters() {
            let exchange = dead_letter_exchange(&self.name);
            let queue = dead_letter_queue(&self.name);
            check_name("the name with .dlq", &queue)?;
            // Looking at dead letters, and putting them back, must not use up their deliveries.
            let keeper = Self { name: queue.clone(), dead_letter: Some(false), ..Self::default() };
            all.extend(keeper.declarations(false)?);
            let objects = [
                Object::Exchange { name: exchange.clone(), kind: "fanout".to_owned() },
                Object::Binding { queue, exchange, routing_key: String::new() },
            ];
            all.extend(objects.map(|object| Declaration::durable(object, Headers::new())));
        }
        self.check(is_inbox)?;
        let durable = self.durable != Some(false);
        all.push(Declaration {
            durable,
            ..Declaration::durable(object, self.all_arguments(is_inbox)?)
        });
        Ok(all)
    }

    fn is_quorum(&self) -> bool {
        self.kind != Some(QueueType::Classic)
    }

    fn has_dead_letters(&self) -> bool {
        self.dead_letter != Some(false)
    }

    fn check(&self, is_inbox: bool) -> Result<(), &'static str> {
        let is_limited = self.delivery_limit > Some(0);
        let faults = [
            (
                is_inbox && (is_limited || self.arguments.contains_key("x-delivery-limit")),
                "an inbox's queue takes no delivery_limit, since every crash and outage would count toward it",
            ),
            (is_limited && !self.is_quorum(), "only a quorum queue has a delivery_limit"),
            (
                is_limited && !self.has_dead_letters(),
                "a delivery_limit without dead_letter would drop messages",
            ),
            (
                self.delivery_limit > Some(NO_DELIVERY_LIMIT),
                "delivery_limit is too large; 0 means none",
            ),
            (
                self.is_quorum() && self.durable == Some(false),
                "a quorum queue is always durable; set type = \"classic\" too",
            ),
            (self.message_ttl > Some(MAX_TTL), "message_ttl is longer than ten years"),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, fault)| Err(fault))
    }

    fn all_arguments(self, is_inbox: bool) -> Result<Headers, String> {
        let is_quorum = self.is_quorum();
        let has_dead_letters = self.has_dead_letters();
        let is_at_least_once = is_quorum && has_dead_letters;
        // The broker's limit counts the deliveries after the first.
        let redeliveries = match self.delivery_limit {
            None if !is_inbox => None,
            None | Some(0) => Some(NO_DELIVERY_LIMIT),
            Some(deliveries) => Some(deliveries - 1),
        };
        let derived = [
            ("x-queue-type", json!(if is_quorum { "quorum" } else { "classic" })),
            (
                "x-dead-letter-exchange",
                json!(has_dead_letters.then(|| dead_letter_exchange(&self.name))),
            ),
            ("x-dead-letter-strategy", json!(is_at_least_once.then_some("at-least-once"))),
            ("x-overflow", json!(is_at_least_once.then_some("reject-publish"))),
            ("x-delivery-limit", json!(redeliveries.filter(|_| is_quorum))),
            ("x-message-ttl", json!(self.message_ttl.map(|ttl| ttl.as_millis() as u64))),
            ("x-max-length", json!(self.max_length)),
            ("x-max-length-bytes", json!(self.max_length_bytes.map(|size| size.0))),
            (
                "x-single-active-consumer",
                json!(self.single_active_consumer.unwrap_or(is_inbox).then_some(true)),
            ),
        ];
        let derived = derived.into_iter().filter(|(_, value)| !value.is_null());
        let mut all =
            merge(derived.map(|(name, value)| (name.to_owned(), value)).collect(), self.arguments)?;
        rule_out_drops(&mut all, is_quorum)?;
        Ok(all)
    }
}

/// The broker's defaults drop confirmed messages from a full queue, and after 20 deliveries. This
/// judges the finished arguments, so that raw ones are as safe as the keys that stand for them.
fn rule_out_drops(arguments: &mut Headers, is_quorum: bool) -> Result<(), String> {
    if arguments.contains_key("x-max-length") || arguments.contains_key("x-max-length-bytes") {
        let overflow = arguments.entry("x-overflow").or_insert(json!("reject-publish"));
        // A quorum queue takes this word too, but drops its oldest message all the same.
        let also_dead_letters = !is_quorum && overflow == "reject-publish-dlx";
        if overflow != "reject-publish" && !also_dead_letters {
            return Err(format!(
                "arguments: with x-overflow {overflow}, a full queue would drop confirmed messages; leave it out"
            ));
        }
    }
    if is_quorum && !arguments.contains_key("x-dead-letter-exchange") {
        let limit = arguments.entry("x-delivery-limit").or_insert(json!(NO_DELIVERY_LIMIT));
        // From RabbitMQ 4.0, -1 is no limit too.
        if *limit != NO_DELIVERY_LIMIT && *limit != -1 {
            return Err(
                "arguments: x-delivery-limit without dead_letter would drop messages".into()
            );
        }
    }
    Ok(())
}

fn merge(mut derived: Headers, raw: Headers) -> Result<Headers, String> {
    for (name, value) in raw {
        match derived.insert(name.clone(), value.clone()) {
            Some(own) if own != value => {
                return Err(format!(
                    "arguments: {name} is {value}, but the other keys make it {own}"
                ));
            }
            _ => {}
        }
    }
    check_headers(&derived).map_err(|cause| cause.replacen("headers", "arguments", 1))?;
    Ok(derived)
}

fn check_own_name(name: &str) -> Result<(), String> {
    if name.is_empty() {
        return Err("name is empty".into());
    }
    check_name("name", name)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn arguments(queue: Value, inboxes: &[&str]) -> Result<Value, String> {
        let section: Section = serde_json::from_value(json!({ "queues": [queue] })).unwrap();
        Ok(section.declarations(inboxes)?.pop().unwrap().arguments.into())
    }

    #[test]
    fn a_queue_drops_nothing_by_default() {
        let expected = json!({
            "x-queue-type": "quorum", "x-overflow": "reject-publish",
            "x-dead-letter-exchange": "q.dlx", "x-dead-letter-strategy": "at-least-once",
        });
        assert_eq!(arguments(json!({ "name": "q" }), &[]), Ok(expected));
        let expected = json!({
            "x-queue-type": "quorum", "x-overflow": "reject-publish", "x-max-length": 5,
            "x-delivery-limit": NO_DELIVERY_LIMIT,
        });
        assert_eq!(
            arguments(json!({ "name": "q", "dead_letter": false, "max_length": 5 }), &[]),
            Ok(expected)
        );
    }

    #[test]
    fn a_raw_limit_drops_nothing_either() {
        for limit in ["x-max-length", "x-max-length-bytes"] {
            for (kind, dead_letter) in [("quorum", false), ("classic", false), ("classic", true)] {
                let mut queue = json!({ "name": "q", "type": kind, "dead_letter": dead_letter });
                queue["arguments"] = json!({ limit: 5 });
                assert_eq!(arguments(queue.clone(), &[]).unwrap()["x-overflow"], "reject-publish");
                queue["arguments"]["x-overflow"] = "drop-head".into();
                assert!(arguments(queue, &[]).unwrap_err().contains("would drop confirmed"));
            }
        }
        let queue =
            json!({ "name": "q", "dead_letter": false, "arguments": { "x-delivery-limit": 3 } });
        assert!(arguments(queue, &[]).unwrap_err().contains("would drop"));
    }

    #[test]
    fn a_producer_can_declare_an_inbox_queue_alike() {
        let spelt_out = json!({ "name": "q", "delivery_limit": 0, "single_active_consumer": true });
        assert_eq!(
            arguments(json!({ "name": "q" }), &["q"]).unwrap(),
            arguments(spelt_out, &[]).unwrap()
        );
    }

    #[test]
    fn contradictions_are_refused() {
        for (queue, cause) in [
            (json!({ "name": "in", "delivery_limit": 3 }), "an inbox's queue"),
            (json!({ "name": "in", "arguments": { "x-delivery-limit": 3 } }), "an inbox's queue"),
            (json!({ "name": "q", "delivery_limit": 3, "dead_letter": false }), "would drop"),
            (json!({ "name": "q", "delivery_limit": 3, "type": "classic" }), "only a quorum queue"),
            (json!({ "name": "q", "durable": false }), "always durable"),
            (json!({ "name": "q", "declare": false, "max_length": 1 }), "only bound"),
            (json!({ "name": "q", "arguments": { "x-overflow": "drop-head" } }), "x-overflow"),
            (json!({ "name": "q", "bindings": [{ "exchange": "" }] }), "default exchange"),
            (json!({ "name": "q".repeat(252) }), "with .dlq is 256 bytes"),
        ] {
            let error = arguments(queue, &["in"]).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
