//! The fields of a request, from its query or its body.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::domain::filter::Filter;
use crate::http::error::ApiError;

pub struct Fields(pub Map<String, Value>);

/// A number, or its digits as text: in a query, or from a client whose numbers end at 53 bits.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a whole number")]
enum Integer {
    Number(i64),
    Text(String),
}

impl Integer {
    fn value(self) -> Result<i64, ApiError> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Text(text) => text
                .trim()
                .parse()
                .map_err(|_| bad_request(format!("{text:?} is not a whole number"))),
        }
    }
}

impl Fields {
    pub fn take<T: Default + for<'a> Deserialize<'a>>(
        &mut self,
        name: &str,
    ) -> Result<T, ApiError> {
        let value = self.0.remove(name).map_or_else(|| Ok(T::default()), serde_json::from_value);
        value.map_err(|error| bad_request(format!("{name}: {error}")))
    }

    pub fn integer(&mut self, name: &str) -> Result<Option<i64>, ApiError> {
        self.take::<Option<Integer>>(name)?.map(Integer::value).transpose()
    }

    pub fn count(&mut self, name: &str) -> Result<Option<u64>, ApiError> {
        let negative = |_| bad_request(format!("{name} must not be negative"));
        self.integer(name)?.map(u64::try_from).transpose().map_err(negative)
    }

    pub fn integers(&mut self, name: &str) -> Result<Vec<i64>, ApiError> {
        self.take::<Vec<Integer>>(name)?.into_iter().map(Integer::value).collect()
    }

    /// In a query.
    pub fn flag(&mut self, name: &str) -> Result<bool, ApiError> {
        match self.take::<Option<String>>(name)?.map(|it| it.to_lowercase()).as_deref() {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1" | "") => Ok(true),
            Some(_) => Err(bad_request(format!("{name} must be true or false"))),
        }
    }

    /// Refuses any field that has not been taken.
    pub fn finish(self) -> Result<(), ApiError> {
        match self.0.keys().next() {
            Some(name) => Err(bad_request(format!("unknown field {name:?}"))),
            None => Ok(()),
        }
    }

    /// Whatever is left. A misspelt field is refused, since ignoring it would widen the choice.
    pub fn into_filter(self) -> Result<Filter, ApiError> {
        serde_path_to_error::deserialize(Value::Object(self.0))
            .map_err(|error| bad_request(error.to_string()))
    }
}

pub fn bad_request(cause: String) -> ApiError {
    ApiError(StatusCode::BAD_REQUEST, cause)
}
