//! Every outbox and inbox at a glance. The answers come from memory, so no database can delay them.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::{Extension, Json};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::Served;
use super::glance::{self, Figures};
use crate::config::{User, scrub};
use crate::domain::stall::Stall;
use crate::domain::trouble::BrokerTrouble;
use crate::http::Site;
use crate::sync::locked;
use crate::telemetry::{InboxHealth, InboxMetrics, Monitor, OutboxHealth};

/// For readings that have just begun, so that a first look is rarely empty.
const GRACE: Duration = Duration::from_millis(300);

/// `Extra` is what each outbox and inbox has beyond this instance's own view of it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Instance{Extra}", description = "One running relay.")]
pub struct Instance<Extra> {
    version: &'static str,
    /// Whose token the request has.
    user: User,
    outboxes: Vec<OutboxView<Extra>>,
    inboxes: Vec<InboxView<Extra>>,
    /// The last 20, newest first.
    topology_gaps: Vec<TopologyGap>,
    /// Why the last reload was refused, if it was.
    reload_error: Option<String>,
    /// The settings that have changed, and that only a restart applies.
    restart_needed: Vec<&'static str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Outbox{Extra}")]
struct OutboxView<Extra> {
    name: String,
    leads: bool,
    broker_up: bool,
    broker_blocked: bool,
    #[serde(flatten)]
    shared: SharedView,
    #[serde(flatten)]
    extra: Extra,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Inbox{Extra}")]
struct InboxView<Extra> {
    queue: String,
    subscribed: bool,
    stored: u64,
    duplicate: u64,
    dead_lettered: u64,
    /// Messages that can be neither stored nor dead-lettered.
    held: usize,
    #[serde(flatten)]
    shared: SharedView,
    #[serde(flatten)]
    extra: Extra,
}

#[derive(Default, Serialize, JsonSchema)]
struct SharedView {
    database_up: bool,
    database_error: Option<String>,
    broker_error: Option<String>,
    /// The broker refuses the login, so waiting will not help.
    broker_refused: bool,
    /// Hosts that still take writes, though another has been promoted.
    stale_primaries: Vec<String>,
    stalled: Option<Stall>,
    retention_seconds: Option<f64>,
}

/// A declared exchange or queue was deleted between these two times.
#[derive(Serialize, JsonSchema)]
struct TopologyGap {
    object: String,
    from: String,
    until: String,
}

/// Nothing beyond the instance's own view.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "View", description = "")]
pub struct NoFigures {}

pub async fn instance(
    State(site): State<Arc<Site>>,
    Extension(user): Extension<User>,
) -> Json<Instance<NoFigures>> {
    Json(describe(&site, user, |_| NoFigures {}))
}

pub async fn overview(
    State(site): State<Arc<Site>>,
    Extension(user): Extension<User>,
) -> Json<Instance<Figures>> {
    let readings: Vec<_> = site.served().iter().filter_map(glance::start_reading).collect();
    drop(timeout(GRACE, join_all(readings)).await);
    Json(describe(&site, user, glance::figures))
}

fn describe<Extra>(site: &Site, user: User, extra: impl Fn(&Served) -> Extra) -> Instance<Extra> {
    let mut outboxes = Vec::new();
    let mut inboxes = Vec::new();
    for served in site.served().iter() {
        match &served.monitor {
            Monitor::Outbox(health, _) => outboxes.push(outbox_view(served, health, extra(served))),
            Monitor::Inbox(health, counts) => {
                inboxes.push(inbox_view(served, health, counts, extra(served)))
            }
        }
    }
    let gaps = site.health().topology.get().gaps.into_iter().map(|gap| TopologyGap {
        object: gap.object.to_string(),
        from: humantime::format_rfc3339_seconds(gap.last_seen).to_string(),
        until: humantime::format_rfc3339_seconds(gap.noticed).to_string(),
    });
    let reloads = locked(&site.health().reloads).clone();
    Instance {
        version: env!("CARGO_PKG_VERSION"),
        user,
        outboxes,
        inboxes,
        topology_gaps: gaps.collect(),
        reload_error: reloads.error,
        restart_needed: reloads.needing_restart,
    }
}

fn outbox_view<Extra>(served: &Served, health: &OutboxHealth, extra: Extra) -> OutboxView<Extra> {
    let state = health.get();
    OutboxView {
        name: health.name.clone(),
        leads: state.term.leads,
        broker_up: state.broker_up,
        broker_blocked: state.broker_blocked,
        shared: SharedView {
            database_up: state.is_database_up(),
            stale_primaries: state.stale_primaries,
            stalled: state.trouble.stall,
            ..SharedView::new(served, state.database_error, state.broker_trouble)
        },
        extra,
    }
}

fn inbox_view<Extra>(
    served: &Served,
    health: &InboxHealth,
    counts: &InboxMetrics,
    extra: Extra,
) -> InboxView<Extra> {
    let state = health.get();
    InboxView {
        queue: health.name.clone(),
        subscribed: state.subscribed,
        stored: counts.stored.get(),
        duplicate: counts.duplicate.get(),
        dead_lettered: counts.dead_lettered.get(),
        held: state.held,
        shared: SharedView {
            database_up: state.database_up,
            stalled: state.stall(),
            stale_primaries: state.stale_primaries,
            ..SharedView::new(served, state.database_error, state.broker_trouble)
        },
        extra,
    }
}

impl SharedView {
    /// With the causes, which may quote a URL, made safe to show.
    fn new(served: &Served, database_error: Option<String>, broker: Option<BrokerTrouble>) -> Self {
        Self {
            database_error: database_error.as_deref().map(scrub),
            broker_error: broker.as_ref().map(|it| scrub(&it.cause)),
            broker_refused: broker.is_some_and(|it| it.is_refusal),
            retention_seconds: served.target.retention().map(|it| it.as_secs_f64()),
            ..Self::default()
        }
    }
}
