//! Builds the router and its OpenAPI document together, from the types that each handler takes and returns.
//!
//! A route cannot be added without its description, and the description cannot differ from the handler.

use std::sync::Arc;

use axum::extract::State;
use axum::handler::Handler;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Json, Router};
use schemars::generate::{Contract, SchemaSettings};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::BASE_PATH;
use super::fields::{Fields, InBody, InQuery};
use super::rows::Download;
use super::served::{Id, Named};
use crate::config::User;
use crate::http::Site;
use crate::http::error::{ApiError, ErrorBody};

const PATH_PARAMETERS: [(&str, &str, &str); 4] = [
    ("name", "string", "The outbox's name, which is `default` unless the settings name it"),
    ("queue", "string", "The inbox's queue"),
    ("id", "integer", "The row's id"),
    ("replay", "integer", "The replay's id"),
];

pub struct Routes {
    router: Router<Arc<Site>>,
    paths: Value,
    /// In a request an optional field may be left out, and in an answer it is `null`. So each has its own schemas.
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

/// The description of one route, while it is being written.
pub struct Operation<'a> {
    fields: Value,
    routes: &'a mut Routes,
}

/// Something that a handler takes or returns.
pub trait Describe {
    fn describe(_: &mut Operation) {}
}

/// A function whose arguments and result all describe themselves.
pub trait DescribedHandler<Arguments> {
    fn describe(operation: &mut Operation);
}

impl Routes {
    pub fn new() -> Self {
        let generator = |contract| {
            let mut settings = SchemaSettings::draft2020_12();
            settings.definitions_path = "/components/schemas".into();
            settings.contract = contract;
            settings.into_generator()
        };
        Self {
            router: Router::new(),
            paths: json!({}),
            requests: generator(Contract::Deserialize),
            answers: generator(Contract::Serialize),
        }
    }

    /// `id` becomes the name of a generated client's method.
    pub fn get<H, T: 'static, A>(&mut self, path: &str, id: &str, summary: &str, handler: H)
    where
        H: Handler<T, Arc<Site>> + DescribedHandler<A>,
    {
        self.add(MethodFilter::GET, path, id, summary, handler);
    }

    pub fn post<H, T: 'static, A>(&mut self, path: &str, id: &str, summary: &str, handler: H)
    where
        H: Handler<T, Arc<Site>> + DescribedHandler<A>,
    {
        self.add(MethodFilter::POST, path, id, summary, handler);
    }

    fn add<H, T: 'static, A>(
        &mut self,
        method: MethodFilter,
        path: &str,
        id: &str,
        summary: &str,
        handler: H,
    ) where
        H: Handler<T, Arc<Site>> + DescribedHandler<A>,
    {
        let is_action = method == MethodFilter::POST;
        let in_path = PATH_PARAMETERS.iter().filter(|it| path.contains(&format!("{{{}}}", it.0)));
        let parameters = Value::from_iter(in_path.map(|(name, kind, meaning)| {
            let format = (*kind == "integer").then_some("int64");
            let schema = format.map_or(json!({ "type": kind }), |it| json!({ "type": kind, "format": it }));
            json!({ "name": name, "in": "path", "required": true, "description": meaning, "schema": schema })
        }));
        let fields = json!({ "operationId": id, "summary": summary, "parameters": parameters });
        let mut operation = Operation { fields, routes: self };
        operation.may_fail(401, "The token is missing or wrong.");
        if is_action {
            operation
                .may_fail(403, "The user may not act, or a browser sent this from another site.");
        }
        H::describe(&mut operation);
        let fields = operation.fields;
        self.paths[format!("{BASE_PATH}{path}")][if is_action { "post" } else { "get" }] = fields;
        self.router = std::mem::take(&mut self.router).route(path, on(method, handler));
    }

    /// Gives the router, and its document.
    pub fn finish(mut self) -> (Router<Arc<Site>>, Value) {
        let mut schemas = self.answers.take_definitions(true);
        schemas.extend(self.requests.take_definitions(true));
        let document = json!({
            "openapi": "3.1.0",
            "info": {
                "title": env!("CARGO_PKG_NAME"),
                "version": env!("CARGO_PKG_VERSION"),
                "description": "Reads and changes the rows of a relay's outboxes and inboxes. Any instance answers, leader or standby.",
            },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "schemas": schemas,
            },
        });
        (self.router, document)
    }
}

impl Operation<'_> {
    fn answers(&mut self, status: u16, meaning: &str, content: Value) {
        self.fields["responses"][status.to_string()] =
            json!({ "description": meaning, "content": content });
    }

    fn answers_with<T: JsonSchema>(&mut self, status: u16, meaning: &str) {
        let schema = self.routes.answers.subschema_for::<T>();
        self.answers(status, meaning, json!({ "application/json": { "schema": schema } }));
    }

    fn may_fail(&mut self, status: u16, meaning: &str) {
        self.answers_with::<ErrorBody>(status, meaning);
    }
}

impl Describe for State<Arc<Site>> {}
impl Describe for Extension<User> {}
impl Describe for Id {}

impl Describe for Named {
    fn describe(operation: &mut Operation) {
        operation.may_fail(400, "The request is wrong, or every row rejects the action.");
        operation.may_fail(404, "There is no such outbox, inbox, row or replay.");
    }
}

impl<T: Fields> Describe for InQuery<T> {
    fn describe(operation: &mut Operation) {
        let fields = T::describe(&mut operation.routes.requests);
        let parameters = fields.into_iter().map(
            |(name, schema)| json!({ "name": name, "in": "query", "schema": without_null(schema) }),
        );
        operation.fields["parameters"]
            .as_array_mut()
            .expect("it begins as a list")
            .extend(parameters);
    }
}

/// A query has no way to write `null`.
fn without_null(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else { return schema };
    keywords.remove("default");
    if let Some(Value::Array(types)) = keywords.get("type") {
        keywords.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(mut choices)) = keywords.remove("anyOf") {
        keywords.append(choices[0].as_object_mut().unwrap_or(&mut Map::new()));
    }
    schema
}

impl<T: Fields> Describe for InBody<T> {
    fn describe(operation: &mut Operation) {
        let properties = T::describe(&mut operation.routes.requests);
        let schema =
            json!({ "type": "object", "properties": properties, "additionalProperties": false });
        operation.fields["requestBody"] =
            json!({ "required": true, "content": { "application/json": { "schema": schema } } });
        operation.may_fail(409, "The rows have changed since they were shown or counted.");
        operation.may_fail(413, "The body is too large.");
        operation.may_fail(415, "The body is not sent as JSON.");
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers_with::<T>(200, "Success");
    }
}

impl Describe for Download {
    fn describe(operation: &mut Operation) {
        let bytes = json!({ "schema": { "type": "string", "format": "binary" } });
        operation.answers(200, "Success", json!({ "application/octet-stream": bytes }));
    }
}

impl<T: Describe> Describe for Result<T, ApiError> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        operation.may_fail(503, "The database or the broker cannot answer.");
    }
}

macro_rules! describe_handlers_of {
    ($($argument:ident),+) => {
        impl<F, Answer, $($argument: Describe),+> DescribedHandler<($($argument,)+)> for F
        where
            F: Fn($($argument),+) -> Answer,
            Answer: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)+
                Answer::Output::describe(operation);
            }
        }
    };
}

describe_handlers_of!(A);
describe_handlers_of!(A, B);
describe_handlers_of!(A, B, C);
