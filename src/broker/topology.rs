//! Declares exchanges, queues and bindings, or compares them with what exists. Deletes nothing.

use std::collections::HashMap;

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use serde::Serialize;

use super::client::{Client, answer, short};
use super::encode::table;
use super::error::{BrokerError, BrokerErrorKind, NOT_FOUND, PRECONDITION_FAILED};
use crate::domain::topology::{Declaration, Object, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Ok,
    /// A binding between things that exist. AMQP has no way to ask for more.
    Unverified,
    Missing,
    Conflict,
    Refused,
}

#[derive(Serialize)]
pub struct Declared {
    pub object: String,
    pub result: Standing,
    /// The broker's words.
    pub cause: Option<String>,
}

impl Declared {
    pub fn is_problem(&self) -> bool {
        !matches!(self.result, Standing::Ok | Standing::Unverified)
    }

    /// Fails if the broker gave no verdict.
    pub(super) fn of(
        object: &Object,
        result: Result<Standing, BrokerError>,
    ) -> Result<Self, BrokerError> {
        let (result, cause) = match result {
            Ok(standing) => (standing, None),
            Err(error) => {
                let standing = match error.kind {
                    BrokerErrorKind::Refused(NOT_FOUND) => Standing::Missing,
                    BrokerErrorKind::Refused(PRECONDITION_FAILED) => Standing::Conflict,
                    BrokerErrorKind::Refused(_) => Standing::Refused,
                    _ => return Err(error.about(object)),
                };
                (standing, Some(error.to_string()))
            }
        };
        Ok(Self { object: object.to_string(), result, cause })
    }
}

impl Client {
    /// A queue that conflicts is still bound.
    pub async fn apply(&mut self, topology: &Topology) -> Result<Vec<Declared>, BrokerError> {
        let mut verdicts = Vec::new();
        for declaration in topology {
            verdicts.push(Declared::of(&declaration.object, self.declare(declaration).await)?);
        }
        Ok(verdicts)
    }

    pub async fn check(&mut self, topology: &Topology) -> Result<Vec<Declared>, BrokerError> {
        let mut verdicts = Vec::new();
        let mut lookups = HashMap::new();
        for declaration in topology {
            let (needed, is_binding) = match &declaration.object {
                Object::Binding { queue, exchange, .. } => (
                    vec![Object::any_exchange(exchange), Object::Queue { name: queue.clone() }],
                    true,
                ),
                other => (vec![other.clone()], false),
            };
            let mut result = Ok(Standing::Unverified);
            for object in needed {
                let name = object.to_string();
                if !lookups.contains_key(&name) {
                    lookups.insert(name.clone(), self.declare(&Declaration::foreign(object)).await);
                }
                result = lookups[&name].clone().and(result);
            }
            // Declaring what exists changes nothing, and is the one way to compare arguments.
            if result.is_ok() && !is_binding {
                result = self.declare(declaration).await;
            }
            verdicts.push(Declared::of(&declaration.object, result)?);
        }
        Ok(verdicts)
    }

    pub(super) async fn declare(
        &mut self,
        declaration: &Declaration,
    ) -> Result<Standing, BrokerError> {
        let channel = self.channel().await?;
        let Declaration { durable, is_foreign: passive, .. } = *declaration;
        let arguments = table(declaration.arguments.clone()).unwrap_or_default();
        match &declaration.object {
            Object::Exchange { name, kind } => {
                let options = ExchangeDeclareOptions { durable, passive, ..Default::default() };
                let kind = ExchangeKind::Custom(kind.clone());
                answer(channel.exchange_declare(short(name)?, kind, options, arguments)).await?;
            }
            Object::Queue { name } => {
                let options = QueueDeclareOptions { durable, passive, ..Default::default() };
                answer(channel.queue_declare(short(name)?, options, arguments)).await?;
            }
            Object::Binding { queue, exchange, routing_key } => {
                let queue = short(queue)?;
                let exchange = short(exchange)?;
                let routing_key = short(routing_key)?;
                answer(channel.queue_bind(
                    queue,
                    exchange,
                    routing_key,
                    Default::default(),
                    arguments,
                ))
                .await?;
            }
        }
        Ok(Standing::Ok)
    }
}
