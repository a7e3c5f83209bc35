//! What an instance checks before it stands for the lease.

use tokio::time::timeout;

use super::{Instance, MAX_RENEWAL_INTERVAL};
use crate::broker::BrokerState;
use crate::config::OutboxSettings;
use crate::store::{
    CONNECTIONS_NEEDED, Database, ErrorKind, Inspector, Lease, OUTBOX, Receipts, SourceTable,
    StoreError,
};

/// Fails unless the outbox's tables are fit for these settings, and the user has the grants that they need.
pub async fn check_tables(
    settings: &OutboxSettings,
    database: &Database,
) -> Result<(), StoreError> {
    let inspector = Inspector::new(database);
    inspector.check_storage().await?;
    inspector.check_column_types().await?;
    inspector.check_access(settings.deletes_rows()).await?;
    if !settings.receivers.is_empty() {
        Receipts::new(database).check_access().await?;
    }
    Ok(())
}

impl Instance<'_> {
    /// Waits out an outage until the table is usable, and for the first word from the broker.
    pub(super) async fn prepare(&mut self) -> Result<(), StoreError> {
        let outbox = self.outbox;
        let preparing = async {
            loop {
                match self.check_setup().await {
                    Err(error) if error.kind == ErrorKind::Setup && outbox.is_strict => {
                        return Err(error);
                    }
                    result => match self.observe(result).await {
                        Some(_) => break,
                        None => continue,
                    },
                }
            }
            let _ = outbox
                .broker
                .clone()
                .wait_for(|state| !matches!(state, BrokerState::Unknown))
                .await;
            Ok(())
        };
        // A migration can take hours, and the process must not be taken for hung meanwhile.
        let mut preparing = std::pin::pin!(preparing);
        loop {
            match timeout(MAX_RENEWAL_INTERVAL, &mut preparing).await {
                Ok(result) => return result,
                Err(_) => outbox.health.beat(),
            }
        }
    }

    async fn check_setup(&mut self) -> Result<Lease, StoreError> {
        if self.outbox.migrate {
            OUTBOX.migrate(&self.outbox.settings.database).await?;
        }
        check_tables(self.outbox.settings, &self.database).await?;
        if self.inspector.check_visible().await?.forbids_updates {
            tracing::warn!(
                "row security lets this user change no row, so no result can be written; add a policy for UPDATE"
            );
        }
        for source in &self.outbox.settings.sources {
            match SourceTable::new(&self.database, source).check().await {
                Ok(advice) => {
                    advice.iter().for_each(|(cause, remedy)| tracing::warn!("{cause}; {remedy}"))
                }
                Err(error) if error.kind == ErrorKind::Setup && self.outbox.is_strict => {
                    return Err(error);
                }
                // The outbox's other rows need not wait. The leader checks again, and reports a stall.
                Err(error) => tracing::warn!("{error}"),
            }
        }
        let limit = self.inspector.connection_limit().await?;
        if let Some(limit @ ..CONNECTIONS_NEEDED) = limit {
            tracing::warn!(
                "delivery needs {CONNECTIONS_NEEDED} connections to the database, and this user may have {limit}"
            );
        }
        self.outbox.database.keep_within(limit);
        self.leases.read().await
    }
}
