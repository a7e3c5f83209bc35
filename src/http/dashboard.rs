//! The dashboard's files, which are part of the binary. They hold no data, so they are open.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../dashboard/", $name)))),+]
    };
}

pub fn router() -> Router {
    let files = files!(
        "index.html",
        "style.css",
        "icon.svg",
        "actions.js",
        "address.js",
        "api.js",
        "app.js",
        "as-sent.js",
        "audit.js",
        "backlog.js",
        "body.js",
        "chart.js",
        "counting.js",
        "dead-letters.js",
        "delivery-filters.js",
        "destination.js",
        "dialog.js",
        "draft.js",
        "drawer.js",
        "entries.js",
        "failures.js",
        "feed.js",
        "filter-facts.js",
        "filter.js",
        "findings.js",
        "focus.js",
        "format.js",
        "frame.js",
        "freshness.js",
        "home.js",
        "html.js",
        "inbox-actions.js",
        "inbox-findings.js",
        "inbox.js",
        "input.js",
        "links.js",
        "listing.js",
        "main.js",
        "moment.js",
        "notices.js",
        "outbox-actions.js",
        "outbox-findings.js",
        "outbox.js",
        "parts.js",
        "payload.js",
        "question.js",
        "receipt-actions.js",
        "receipt-findings.js",
        "receipts.js",
        "receivers.js",
        "redirect.js",
        "replay-options.js",
        "replays.js",
        "request.js",
        "rows-table.js",
        "rows.js",
        "sign-in.js",
        "states.js",
        "status.js",
        "table-page.js",
        "table.js",
        "verdict.js",
        "view.js",
        "why.js",
        "vendor/htm.LICENSE",
        "vendor/htm.mjs",
        "vendor/preact.LICENSE",
        "vendor/preact.mjs"
    );
    files.into_iter().fold(Router::new(), |router, (name, content)| {
        let (path, kind) = match name.rsplit_once('.') {
            Some((_, "html")) => ("", "text/html; charset=utf-8"),
            Some((_, "css")) => (name, "text/css"),
            Some((_, "svg")) => (name, "image/svg+xml"),
            _ => (name, "text/javascript"),
        };
        router.route(
            &format!("/{path}"),
            get(async move || ([(header::CONTENT_TYPE, kind)], content)),
        )
    })
}
