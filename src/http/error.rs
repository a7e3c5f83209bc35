//! Every failure of the API is a status and `{"error": "cause"}`.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::admin::AdminError;
use crate::config::scrub;
use crate::store::{ErrorKind, StoreError};

pub struct ApiError(pub StatusCode, pub String);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    /// The cause, for people.
    error: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(status, cause) = self;
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(ErrorBody { error: scrub(&cause) })).into_response()
    }
}

impl From<AdminError> for ApiError {
    fn from(error: AdminError) -> Self {
        let status = match &error {
            AdminError::Usage(_) | AdminError::Rejected(_) => StatusCode::BAD_REQUEST,
            AdminError::NoSuchRow { .. } => StatusCode::NOT_FOUND,
            AdminError::Changed(_) => StatusCode::CONFLICT,
            AdminError::Store(error) if error.kind == ErrorKind::Rejected => {
                StatusCode::BAD_REQUEST
            }
            AdminError::Store(_) | AdminError::Broker(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        AdminError::from(error).into()
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),+) => {$(
        impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                let status = match rejection.status() {
    // JSON of the wrong shape is a bad request like any other.
    StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
    other => other,
};
Self(status, rejection.body_text())
            }
        }
    )+};
}

from_rejections!(JsonRejection, PathRejection, QueryRejection);
