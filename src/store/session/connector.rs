//! Gives a pool its connections, and sees that each still reaches the right server or file.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};

use super::connection::{Attachment, Connection, within};
use super::hosts::Hosts;
use super::{Query, file};
use crate::config::{DatabaseSettings, DatabaseUrl};
use crate::store::{ErrorKind, Result, StoreError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Connector {
    pub settings: DatabaseSettings,
    /// For one statement. Connecting always has the settings' own timeout.
    pub deadline: Duration,
    /// Whether a missing SQLite file may be made.
    pub may_create: bool,
    pub place: Place,
}

#[derive(Clone)]
pub enum Place {
    Servers(Arc<Hosts>),
    File(std::path::PathBuf),
}

impl Manager for Connector {
    type Type = Connection;
    type Error = StoreError;

    async fn create(&self) -> Result<Connection> {
        let timeout = CONNECT_TIMEOUT.min(self.settings.timeout);
        match &self.place {
            Place::Servers(hosts) => Box::pin(hosts.connect(timeout)).await,
            Place::File(path) => {
                let opening = Box::pin(file::open(path, self.may_create, self.deadline));
                within(timeout, ErrorKind::Outage, opening).await
            }
        }
    }

    /// Only sound connections go back to the pool, and a ping would double the round trips.
    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<StoreError> {
        match (&self.place, &connection.attachment) {
            (Place::Servers(hosts), Attachment::Server { host, .. }) if !hosts.is_current(host) => {
                Err(RecycleError::message("its host is no longer the primary"))
            }
            _ => Ok(()),
        }
    }
}

impl Connector {
    pub fn new(settings: &DatabaseSettings) -> Self {
        let place = match &settings.url {
            DatabaseUrl::Sqlite(path) => Place::File(path.clone()),
            DatabaseUrl::Postgres(servers) | DatabaseUrl::Mysql(servers) => {
                Place::Servers(Hosts::new(settings, servers))
            }
        };
        Self { settings: settings.clone(), deadline: settings.timeout, may_create: false, place }
    }

    /// Runs statements, unless the connection turns out to lead to the wrong place.
    pub async fn run<T>(
        &self,
        connection: &mut Connection,
        query: Query<T>,
        deadline: Duration,
    ) -> Result<Vec<T>> {
        match &self.place {
            Place::Servers(hosts) => {
                hosts.recheck(connection, deadline).await?;
                connection.run(query, deadline).await
            }
            Place::File(_) => {
                file::require_in_place(connection, deadline).await?;
                let result = connection.run(query, deadline).await;
                file::require_in_place(connection, deadline).await?;
                result
            }
        }
    }
}
