//! The fields of a request, from its query or its body.

use std::borrow::Cow;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::domain::filter::Filter;
use crate::http::error::ApiError;

pub struct InQuery<T>(pub T);
pub struct InBody<T>(pub T);

/// A request's own fields, and beside them those of a filter.
pub struct Filtered<T>(pub T, pub Filter);

pub trait Fields: Sized {
    fn parse(fields: Map<String, Value>) -> Result<Self, ApiError>;

    /// The schema of each field, by its name. No field is required.
    fn describe(generator: &mut SchemaGenerator) -> Map<String, Value>;

    /// Parses its own fields, and leaves the others.
    fn take_from(fields: &mut Map<String, Value>) -> Result<Self, ApiError> {
        let own = Self::describe(&mut SchemaGenerator::default());
        Self::parse(own.keys().filter_map(|name| fields.remove_entry(name)).collect())
    }
}

impl<T: DeserializeOwned + JsonSchema> Fields for T {
    fn parse(fields: Map<String, Value>) -> Result<Self, ApiError> {
        serde_path_to_error::deserialize(Value::Object(fields))
            .map_err(|error| bad_request(error.to_string()))
    }

    fn describe(generator: &mut SchemaGenerator) -> Map<String, Value> {
        match T::json_schema(generator).remove("properties") {
            Some(Value::Object(properties)) => properties,
            _ => Map::new(),
        }
    }
}

impl<T: Fields> Fields for Filtered<T> {
    /// The filter gets whatever is left. It refuses a misspelt field, since ignoring one would widen the choice.
    fn parse(mut fields: Map<String, Value>) -> Result<Self, ApiError> {
        Ok(Self(T::take_from(&mut fields)?, Filter::parse(fields)?))
    }

    fn describe(generator: &mut SchemaGenerator) -> Map<String, Value> {
        T::describe(generator).into_iter().chain(Filter::describe(generator)).collect()
    }
}

impl<T: Fields, S: Send + Sync> FromRequestParts<S> for InQuery<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        T::parse(Query::from_request_parts(parts, state).await?.0).map(Self)
    }
}

impl<T: Fields, S: Send + Sync> FromRequest<S> for InBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        T::parse(Json::from_request(request, state).await?.0).map(Self)
    }
}

/// A number, or its digits as text: in a query, or from a client whose numbers end at 53 bits.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Integer(pub i64);

/// An `Integer` that is not negative.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Integer")]
pub struct Count(pub u64);

/// A switch in a query.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Flag(pub bool);

impl TryFrom<Value> for Integer {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let number = value.as_str().map_or(value.as_i64(), |text| text.trim().parse().ok());
        number.map(Self).ok_or_else(|| format!("{value} is not a whole number"))
    }
}

impl JsonSchema for Integer {
    fn schema_name() -> Cow<'static, str> {
        "Id".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number, or its digits as text, for a language whose integers are exact only to 53 bits.",
            "anyOf": [
                { "type": "integer", "format": "int64" },
                { "type": "string", "pattern": "^-?[0-9]{1,19}$" },
            ],
        })
    }
}

impl TryFrom<Integer> for Count {
    type Error = &'static str;

    fn try_from(Integer(number): Integer) -> Result<Self, Self::Error> {
        number.try_into().map(Self).map_err(|_| "must not be negative")
    }
}

impl TryFrom<String> for Flag {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        match word.to_lowercase().as_str() {
            "false" | "0" => Ok(Self(false)),
            "true" | "1" | "" => Ok(Self(true)),
            _ => Err("must be true or false"),
        }
    }
}

pub fn bad_request(cause: String) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, cause)
}
