//! The exchanges, queues and bindings that should exist.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::SystemTime;

use super::message::Destination;
use super::message::attributes::Headers;
use super::message::routes::topic_matches;

/// Listed so that each comes after what it refers to.
pub type Topology = [Declaration];

#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub object: Object,
    pub durable: bool,
    pub arguments: Headers,
    /// Someone else declares it. It only has to exist.
    pub is_foreign: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Exchange { name: String, kind: String },
    Queue { name: String },
    Binding { queue: String, exchange: String, routing_key: String },
}

impl Declaration {
    pub fn durable(object: Object, arguments: Headers) -> Self {
        Self { object, durable: true, arguments, is_foreign: false }
    }

    pub fn foreign(object: Object) -> Self {
        Self { is_foreign: true, ..Self::durable(object, Headers::new()) }
    }
}

impl Object {
    /// An exchange whose type does not matter, since it is only looked for.
    pub fn any_exchange(name: &str) -> Self {
        Self::Exchange { name: name.to_owned(), kind: "direct".to_owned() }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange { name, .. } => write!(f, "exchange {name:?}"),
            Self::Queue { name } => write!(f, "queue {name:?}"),
            Self::Binding { queue, exchange, routing_key } => {
                write!(f, "binding {routing_key:?} from {exchange:?} to {queue:?}")
            }
        }
    }
}

/// An exchange or a queue was deleted at some time between these two.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub object: Object,
    pub last_seen: SystemTime,
    pub noticed: SystemTime,
}

/// A binding whose queue is missing. If another queue takes a message for it, the broker confirms that.
#[derive(Clone, Debug, PartialEq)]
pub struct DeadEnd {
    pub queue: String,
    exchange: String,
    /// `None` where the exchange does not go by the routing key alone.
    pattern: Option<String>,
}

impl DeadEnd {
    pub fn is_on_the_way_of(&self, destination: &Destination) -> bool {
        self.exchange == destination.exchange
            && self.pattern.as_ref().is_none_or(|it| topic_matches(it, &destination.routing_key))
    }
}

/// What lookups have shown of the exchanges and queues.
#[derive(Default)]
pub struct Sightings {
    last_seen: HashMap<Object, SystemTime>,
    missing: HashSet<Object>,
}

impl Sightings {
    /// Gives the gap when something that has been there is first found missing.
    pub fn note(&mut self, object: &Object, exists: bool, now: SystemTime) -> Option<Gap> {
        if exists {
            self.missing.remove(object);
            self.last_seen.insert(object.clone(), now);
            return None;
        }
        self.missing.insert(object.clone());
        let (object, last_seen) = self.last_seen.remove_entry(object)?;
        Some(Gap { object, last_seen, noticed: now })
    }

    /// Forgets what is no longer declared, so that it counts neither as missing nor as a gap.
    pub fn keep_only(&mut self, topology: &Topology) {
        let declared: HashSet<&Object> = topology.iter().map(|it| &it.object).collect();
        self.last_seen.retain(|object, _| declared.contains(object));
        self.missing.retain(|object| declared.contains(object));
    }

    pub fn missing(&self) -> usize {
        self.missing.len()
    }

    pub fn dead_ends(&self, topology: &Topology) -> Vec<DeadEnd> {
        let kind_of = |exchange: &str| {
            topology.iter().find_map(|it| match &it.object {
                Object::Exchange { name, kind } if name == exchange => Some(kind.as_str()),
                _ => None,
            })
        };
        let dead_end = |declaration: &Declaration| {
            let Object::Binding { queue, exchange, routing_key } = &declaration.object else {
                return None;
            };
            self.missing.get(&Object::Queue { name: queue.clone() })?;
            // Of someone else's exchange, only the binding hints at the type.
            let goes_by_key = kind_of(exchange)
                .map_or(!routing_key.is_empty(), |it| ["topic", "direct"].contains(&it));
            let pattern = goes_by_key.then(|| routing_key.clone());
            Some(DeadEnd { queue: queue.clone(), exchange: exchange.clone(), pattern })
        };
        topology.iter().filter_map(dead_end).collect()
    }
}

pub fn dead_letter_queue(queue: &str) -> String {
    format!("{queue}.dlq")
}

pub fn dead_letter_exchange(queue: &str) -> String {
    format!("{queue}.dlx")
}
