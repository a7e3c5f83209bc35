//! Finds a database's primary, and keeps connections to it.
//!
//! A URL with one address is simply used, for as long as that server is fit. With several hosts, or a
//! name with several addresses, a *survey* keeps asking each of them, on a connection of its own.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::Instrument;
use url::Position::{AfterPort, BeforeHost};
use url::Url;

use super::connection::{Attachment, Connection};
use super::dial::Dialling;
use super::role::Examination;
use crate::config::{DatabaseSettings, Servers};
use crate::domain::primary::{Answer, Election, NoPrimary, Objection, ServerReport};
use crate::store::{ErrorKind, Result, StoreError};
use crate::sync::locked;
use crate::telemetry::Condition;

/// For each of several hosts, so that a silent one does not keep the relay long from the others.
const HOST_TIMEOUT: Duration = Duration::from_secs(3);
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// For a lone server, which can be made a replica while its connections stay open.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 16;

pub const STALE_PRIMARY_REMEDY: &str =
    "stop it or make it a standby, and see that the application has not written to it";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Host {
    /// Its place in the URL.
    index: usize,
    name: String,
    /// Only if the name has several.
    address: Option<IpAddr>,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address}"))
    }
}

#[derive(Clone)]
struct Outcome {
    primary: Result<Host>,
    /// Old primaries that still take writes.
    stale: Vec<String>,
}

pub struct Hosts {
    settings: DatabaseSettings,
    servers: Servers,
    election: Mutex<Election<Host>>,
    /// Set once the survey runs. It holds `None` until the first round has ended.
    survey: OnceLock<watch::Receiver<Option<Outcome>>>,
}

impl Hosts {
    pub fn new(settings: &DatabaseSettings, servers: &Servers) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            servers: servers.clone(),
            election: Mutex::default(),
            survey: OnceLock::new(),
        })
    }

    fn election(&self) -> MutexGuard<'_, Election<Host>> {
        locked(&self.election)
    }

    /// `deadline` is for a lone server.
    pub async fn connect(self: &Arc<Self>, deadline: Duration) -> Result<Connection> {
        let host = self.primary().await?;
        match self.survey.get() {
            None => self.open(&host, deadline).await,
            Some(_) => self.open(&host, HOST_TIMEOUT).await.map_err(|error| error.about(host)),
        }
    }

    /// For PostgreSQL, and for no pool.
    pub async fn connect_in_server_zone(
        self: &Arc<Self>,
        deadline: Duration,
    ) -> Result<Connection> {
        let host = self.primary().await?;
        Dialling { keeps_server_zone: true, ..self.dialling(&host) }.connect(deadline).await
    }

    async fn primary(self: &Arc<Self>) -> Result<Host> {
        if self.survey.get().is_none()
            && let [host] = &self.resolve().await[..]
        {
            return Ok(host.clone());
        }
        let mut survey = self.survey.get_or_init(|| self.start_survey()).clone();
        let outcome = survey.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let ended = || StoreError::new(ErrorKind::Outage, "database: the relay is stopping");
        outcome.ok_or_else(ended)?.primary
    }

    async fn open(&self, host: &Host, deadline: Duration) -> Result<Connection> {
        let mut connection = self.dialling(host).connect(deadline).await?;
        self.require_fit(&mut connection, deadline).await?;
        connection.attachment =
            Attachment::Server { host: host.clone(), checked_at: Instant::now() };
        Ok(connection)
    }

    fn dialling(&self, host: &Host) -> Dialling<'_> {
        Dialling {
            settings: &self.settings,
            servers: &self.servers,
            url: &self.servers.urls[host.index],
            address: host.address,
            keeps_server_zone: false,
        }
    }

    async fn require_fit(&self, connection: &mut Connection, deadline: Duration) -> Result<()> {
        let examination = Examination { connection, settings: &self.settings, deadline };
        let report = examination.report(false).await?;
        match self.election().objection_to(&report) {
            // A lone server refuses writes by itself, and commands can still read from it.
            Some(Objection::ReadOnly) if self.survey.get().is_none() => Ok(()),
            Some(objection) => Err(describe(objection).about("database")),
            None => Ok(()),
        }
    }

    /// Whether connections to this host may go on.
    pub fn is_current(&self, host: &Host) -> bool {
        self.survey.get().is_none() || self.election().incumbent() == Some(host)
    }

    /// Goes before each statement. Now and then it fails if a lone server is no longer fit.
    pub async fn recheck(&self, connection: &mut Connection, deadline: Duration) -> Result<()> {
        match &mut connection.attachment {
            Attachment::Server { checked_at, .. }
                if self.survey.get().is_none() && checked_at.elapsed() > RECHECK_INTERVAL =>
            {
                *checked_at = Instant::now();
                Box::pin(self.require_fit(connection, deadline)).await
            }
            _ => Ok(()),
        }
    }

    pub fn stale_primaries(&self) -> Vec<String> {
        let outcome = self.survey.get().and_then(|survey| survey.borrow().clone());
        outcome.map(|it| it.stale).unwrap_or_default()
    }

    async fn resolve(&self) -> Vec<Host> {
        let found = join_all(self.servers.urls.iter().map(addresses)).await;
        let hosts = found.into_iter().enumerate().flat_map(|(index, addresses)| {
            let name = self.servers.urls[index][BeforeHost..AfterPort].to_owned();
            let addresses = match addresses.len() {
                0 | 1 => vec![None],
                _ => addresses.into_iter().map(Some).collect(),
            };
            addresses.into_iter().map(move |address| Host { index, name: name.clone(), address })
        });
        hosts.collect()
    }

    fn start_survey(self: &Arc<Self>) -> watch::Receiver<Option<Outcome>> {
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(survey(Arc::downgrade(self), sender).in_current_span());
        receiver
    }

    /// Gives the connection back if it is still of use.
    async fn ask(
        &self,
        host: &Host,
        kept: Option<Connection>,
    ) -> Result<(ServerReport, Connection)> {
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.dialling(host).connect(HOST_TIMEOUT).await?,
        };
        let examination = Examination {
            connection: &mut connection,
            settings: &self.settings,
            deadline: HOST_TIMEOUT,
        };
        Ok((examination.report(true).await?, connection))
    }

    fn judge(&self, results: Vec<(Host, Result<ServerReport>)>) -> Outcome {
        let answer = |(host, report): &(Host, Result<ServerReport>)| Answer {
            host: host.clone(),
            listed_as: host.index,
            report: report.clone().ok(),
        };
        let mut election = self.election();
        let previous = election.incumbent().cloned();
        let decision = election.decide(&results.iter().map(answer).collect_vec());
        let mut errors = Vec::new();
        let mut stale = Vec::new();
        for (host, report) in results {
            match report.map(|report| election.objection_to(&report)) {
                Ok(None) => {}
                Ok(Some(objection)) => {
                    if matches!(objection, Objection::Superseded { .. }) {
                        stale.push(host.to_string());
                    }
                    errors.push(describe(objection).about(host));
                }
                Err(error) => errors.push(error.about(host)),
            }
        }
        if let Some(host) = decision.as_ref().ok().filter(|it| Some(*it) != previous.as_ref()) {
            tracing::info!("the writable database is at {host}");
        }
        Outcome { primary: decision.map_err(|why| explain(why, errors)), stale }
    }
}

/// Runs for as long as the database is in use.
async fn survey(hosts: Weak<Hosts>, outcomes: watch::Sender<Option<Outcome>>) {
    let mut connections = HashMap::new();
    let mut condition = Condition::new("rule out writes to an old primary");
    while let Some(hosts) = hosts.upgrade() {
        let all = hosts.resolve().await;
        let replies =
            join_all(all.iter().map(|host| hosts.ask(host, connections.remove(host)))).await;
        connections.clear();
        let mut results = Vec::new();
        for (host, reply) in all.into_iter().zip(replies) {
            let report = reply.map(|(report, connection)| {
                connections.insert(host.clone(), connection);
                report
            });
            results.push((host, report));
        }
        let outcome = hosts.judge(results);
        drop(hosts);
        match &outcome.stale[..] {
            [] => condition.succeeded(),
            stale => condition.failed(&format!(
                "{} still takes writes; {STALE_PRIMARY_REMEDY}",
                stale.join(", ")
            )),
        }
        let has_primary = outcome.primary.is_ok();
        outcomes.send_replace(Some(outcome));
        // The remedy may be a grant, which MySQL gives to new connections only.
        if !has_primary {
            join_all(connections.drain().map(|(_, connection)| connection.close())).await;
        }
        sleep(SURVEY_INTERVAL).await;
    }
}

/// Empty if there is nothing to look up, or that fails. Connecting by the name then gives the error.
async fn addresses(url: &Url) -> Vec<IpAddr> {
    let name = url.host_str().unwrap_or_default();
    let is_socket = name.starts_with('%') || url.query_pairs().any(|it| it.0 == "socket");
    let has_address = url.query_pairs().any(|it| it.0 == "hostaddr");
    if name.is_empty() || name == "localhost" || is_socket || has_address {
        return Vec::new();
    }
    let lookup = tokio::net::lookup_host((name.trim_matches(['[', ']']), 0));
    let found = timeout(HOST_TIMEOUT, lookup).await.into_iter().flatten().flatten();
    found.map(|it| it.ip()).unique().take(MAX_ADDRESSES).collect()
}

fn describe(objection: Objection) -> StoreError {
    let (cause, remedy) = match objection {
        Objection::ReadOnly => {
            ("it is read-only".to_owned(), "the relay needs the writable primary")
        }
        Objection::Replica => (
            "it is a replica".to_owned(),
            "use the primary, or promote this one by removing its source; \
             for a primary that also copies another server, add allow_replica=true to the URL",
        ),
        Objection::Superseded { own, newest } => (
            format!(
                "it is an old primary on timeline {own}, and a promotion has begun timeline {newest}"
            ),
            "bring the promoted server back; to give up what that one holds, stop it and restart the relay",
        ),
    };
    StoreError::new(ErrorKind::Outage, cause).with_remedy(remedy)
}

/// `errors` has one for each host that is silent or unfit.
fn explain(why: NoPrimary<Host>, errors: Vec<StoreError>) -> StoreError {
    const GRANT: &str = "grant this user REPLICATION CLIENT, or on MariaDB SLAVE MONITOR";
    let causes = errors.iter().map(|error| &error.cause).join(", and ");
    match why {
        NoPrimary::Several(hosts) => {
            let hosts = hosts.iter().join(" and ");
            let cause =
                format!("several hosts take writes, and nothing shows which is current: {hosts}");
            StoreError::new(ErrorKind::Outage, cause).with_remedy(format!(
                "stop all but the primary, or make them read-only; if they are MySQL replicas, {GRANT}"
            ))
        }
        NoPrimary::Unproven(host) => {
            let cause = format!("{host} takes writes, but may be a replica; {causes}");
            StoreError::new(ErrorKind::Outage, cause)
                .with_remedy(format!("{GRANT}, so that the relay can tell"))
        }
        NoPrimary::NoneIsFit => {
            // Waiting is pointless only if it is so for every host.
            let kind = match () {
                () if errors.iter().all(|it| it.kind == ErrorKind::Setup) => ErrorKind::Setup,
                () if errors.iter().any(|it| it.kind == ErrorKind::Crowded) => ErrorKind::Crowded,
                () => ErrorKind::Outage,
            };
            let remedies = errors.iter().filter_map(|it| it.remedy.as_ref()).unique().join("; or ");
            let remedy = if remedies.is_empty() { "check database.url" } else { &remedies };
            StoreError::new(kind, format!("no host takes writes: {causes}")).with_remedy(remedy)
        }
    }
}
