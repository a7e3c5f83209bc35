//! The routes that only read a table.

use std::time::Duration;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Answer;
use super::fields::{Count, Filtered, Flag, InQuery, Integer};
use super::served::{Id, Named};
use crate::admin::{
    self, AdminError, AuditPage, Detail, FailureGroup, InboxStatus, Page, Preview, Request, Status,
};
use crate::http::error::ApiError;
use crate::store::AuditRequest;

const DEFAULT_PAGE_ROWS: u64 = 50;
const SEARCH_TIME: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub struct PageQuery {
    /// The last page's `next_after`.
    after: Option<Integer>,
    /// The default is 50.
    #[schemars(with = "Option<u32>", range(min = 1, max = 1000))]
    limit: Option<Integer>,
    #[schemars(with = "Option<bool>")]
    newest_first: Option<Flag>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// An entry's `id`.
    before: Option<Integer>,
    /// The default is 50.
    #[schemars(with = "Option<u32>", range(min = 1, max = 1000))]
    limit: Option<Count>,
}

#[derive(Serialize, JsonSchema)]
pub struct Failures {
    failures: Vec<FailureGroup>,
}

/// A row's body, as a file of no particular type, so that no browser runs it.
pub struct Download {
    id: i64,
    body: Vec<u8>,
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let Self { id, body } = self;
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_DISPOSITION, format!("attachment; filename=\"row-{id}.bin\"")),
        ];
        (headers, body).into_response()
    }
}

pub async fn outbox_status(Named(it): Named) -> Answer<Status> {
    let _turn = it.turn().await?;
    it.outbox_status().await.map(Json)
}

pub async fn inbox_status(Named(it): Named) -> Answer<InboxStatus> {
    let _turn = it.turn().await?;
    it.inbox_status().await.map(Json)
}

pub async fn failures(Named(it): Named) -> Answer<Failures> {
    let _turn = it.turn().await?;
    Ok(Json(Failures { failures: admin::failures(&it.target, &it.database).await? }))
}

pub async fn page(Named(it): Named, query: InQuery<Filtered<PageQuery>>) -> Answer<Page> {
    let InQuery(Filtered(PageQuery { after, limit, newest_first }, filter)) = query;
    let request = Request {
        after: after.map(|it| it.0),
        limit: limit.map_or(DEFAULT_PAGE_ROWS, |it| it.0.try_into().unwrap_or(0)),
        newest_first: newest_first.unwrap_or_default().0,
        filter,
        search_time: SEARCH_TIME,
    };
    let _turn = it.turn().await?;
    Ok(Json(admin::page(&it.target, &it.database, &it.observer(), &request, drop).await?))
}

pub async fn row(Named(it): Named, Id(id): Id) -> Answer<Detail> {
    let _turn = it.turn().await?;
    Ok(Json(admin::row(&it.target, &it.database, &it.observer(), id).await?))
}

pub async fn content(Named(it): Named, Id(id): Id) -> Result<Download, ApiError> {
    let _turn = it.turn().await?;
    Ok(Download { id, body: admin::body(&it.target, &it.database, id).await? })
}

pub async fn audit(Named(it): Named, InQuery(query): InQuery<AuditQuery>) -> Answer<AuditPage> {
    let request = AuditRequest {
        before: query.before.map(|it| it.0),
        older_than: None,
        limit: query.limit.map_or(DEFAULT_PAGE_ROWS, |it| it.0),
    };
    let _turn = it.turn().await?;
    Ok(Json(admin::audit(&it.target, &it.database, request).await?))
}

pub async fn preview(Named(it): Named, Id(id): Id) -> Answer<Preview> {
    let _turn = it.turn().await?;
    let mut found = None;
    let keep = |preview| {
        found = Some(preview);
        Ok::<_, AdminError>(())
    };
    admin::preview(it.outbox()?, &it.database, &[id], keep).await?;
    Ok(Json(found.ok_or_else(|| it.target.no_such_row(id))?))
}
