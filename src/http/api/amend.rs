//! The routes that change rows: replay, discard, retry and skip.

use std::sync::Arc;

use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Answer;
use super::actions::{Counted, Running, actor, to_its_end};
use super::fields::{Count, Fields, Filtered, InBody, Integer};
use super::served::{Named, Served};
use crate::admin::{self, Change, ChangeReport};
use crate::config::User;
use crate::domain::audit::Actor;
use crate::http::error::ApiError;
use crate::store::{Amendment, ReplayPlan};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Choice {
    /// The rows to change, in place of a state and filters.
    #[schemars(length(max = 1000))]
    ids: Vec<Integer>,
    /// Only count, and answer with a `selection`.
    dry_run: bool,
    /// Change only the rows that this dry run counted.
    selection: Option<String>,
    /// With one id: change the row only if it still has this `version`.
    if_version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ReplayOptions {
    /// Redirects the rows.
    set_exchange: Option<String>,
    /// Redirects the rows.
    set_routing_key: Option<String>,
    /// Sends delivered rows again to this queue alone.
    to_queue: Option<String>,
    /// At most so many a second, in the background.
    #[schemars(with = "Option<u32>", range(min = 1))]
    rate: Option<Count>,
}

pub struct ReplayRequest(ReplayOptions, Filtered<Choice>);

#[derive(Serialize, JsonSchema)]
pub struct Changed {
    #[serde(flatten)]
    report: ChangeReport,
    /// Of a dry run: the name of the rows that it counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    selection: Option<String>,
}

impl Fields for ReplayRequest {
    fn parse(mut fields: Map<String, Value>) -> Result<Self, ApiError> {
        Ok(Self(ReplayOptions::take_from(&mut fields)?, Fields::parse(fields)?))
    }

    fn describe(generator: &mut schemars::SchemaGenerator) -> Map<String, Value> {
        let options = ReplayOptions::describe(generator);
        options.into_iter().chain(Filtered::<Choice>::describe(generator)).collect()
    }
}

pub async fn replay(
    Named(served): Named,
    Extension(user): Extension<User>,
    InBody(ReplayRequest(options, mut rows)): InBody<ReplayRequest>,
) -> Answer<Changed> {
    let ReplayOptions { set_exchange, set_routing_key, to_queue, rate } = options;
    let amendment = Amendment::Replay { exchange: set_exchange, routing_key: set_routing_key };
    let plan = admin::plan_replay(to_queue, rate.map(|it| it.0), &amendment, &mut rows.1)?;
    to_its_end(amend(served, actor(user), rows, amendment, plan)).await
}

pub async fn retry(
    Named(served): Named,
    Extension(user): Extension<User>,
    InBody(rows): InBody<Filtered<Choice>>,
) -> Answer<Changed> {
    let amendment = Amendment::Replay { exchange: None, routing_key: None };
    to_its_end(amend(served, actor(user), rows, amendment, None)).await
}

pub async fn give_up(
    Named(served): Named,
    Extension(user): Extension<User>,
    InBody(rows): InBody<Filtered<Choice>>,
) -> Answer<Changed> {
    to_its_end(amend(served, actor(user), rows, Amendment::Discard, None)).await
}

async fn amend(
    served: Arc<Served>,
    actor: Actor,
    Filtered(Choice { ids, dry_run, selection: name, if_version }, filter): Filtered<Choice>,
    amendment: Amendment,
    plan: Option<ReplayPlan>,
) -> Answer<Changed> {
    let choice = (Vec::from_iter(ids.iter().map(|id| id.0)), filter);
    let _turn = served.turn().await?;
    let Served { target, database, actions, .. } = &*served;
    admin::check_choice(target, &choice.0, &choice.1, &amendment)?;
    let selection = match name.as_ref().and_then(|name| actions.kept(name, &choice)) {
        Some(kept) => kept,
        None => {
            let fresh = admin::select(target, database, &choice.0, &choice.1).await?;
            Arc::new(match &name {
                Some(name) => fresh.restore(name)?,
                None => fresh,
            })
        }
    };
    if let Some(version) = if_version {
        selection.require_version(target, database, &version).await?;
    }
    let matched = selection.rows();
    if let Some((outbox, plan)) = target.outbox().zip(plan.as_ref()) {
        admin::check_replay(outbox, plan, &selection).await?;
    }
    let change = Change {
        target,
        database,
        selection: &selection,
        amendment: &amendment,
        plan: plan.as_ref(),
    };
    if dry_run {
        let report = change.dry_run();
        let name = selection.name();
        actions.keep(Counted { name: name.clone(), choice, selection });
        return Ok(Json(Changed { report, selection: Some(name) }));
    }
    let outbox = target.outbox().map(|_| target.name());
    let queue = outbox.is_none().then(|| target.name());
    let running = actions.begin(Running::new(change.action(), name, matched));
    tracing::info!(
        outbox,
        queue,
        user = actor.name,
        rows = matched,
        "{} through the API",
        running.action
    );
    let report = change.apply(&actor, |rows| running.advance(rows)).await?;
    Ok(Json(Changed { report, selection: None }))
}
