//! Tries an outbox's or inbox's new settings against the servers, while the old ones are still in use.
//!
//! A mistyped password or column passes every check that needs no server. It must not stop a part that works.

use super::Outcome;
use crate::admin::Target;
use crate::broker::Client;
use crate::config::{InboxSettings, OutboxSettings};
use crate::http::Served;
use crate::relay::check_tables;
use crate::store::{Database, ErrorKind, INBOX, InboxWriter, OUTBOX, SourceTable, StoreError};

pub async fn try_change(running: &Served, new: &Target, migrate: bool) -> Outcome {
    let old = &running.target;
    // A part that cannot connect has nothing to lose, and the new settings may be its remedy.
    if old == new || running.monitor.is_failing() {
        return Ok(());
    }
    if old.broker() != new.broker() {
        Client::connect(new.broker()).await?.close().await;
    }
    let try_tables = async |database: &Database, migrate| match (old, new) {
        (Target::Outbox(old), Target::Outbox(new)) => try_outbox(old, new, database, migrate).await,
        (_, Target::Inbox(new)) => try_inbox(new, database, migrate).await,
        _ => Ok(()),
    };
    let is_same_database = old.database() == new.database();
    let result = match is_same_database {
        true => try_tables(&running.database, false).await,
        false => Database::visit(new.database(), async |it| try_tables(it, migrate).await).await,
    };
    match result {
        // The part's own connections may be the ones that fill the server's limit.
        Err(error) if error.kind == ErrorKind::Crowded => Ok(()),
        // An outage that has just begun would meet the old settings too.
        Err(error) if is_same_database && error.kind != ErrorKind::Setup => Ok(()),
        result => Ok(result?),
    }
}

async fn try_outbox(
    old: &OutboxSettings,
    new: &OutboxSettings,
    database: &Database,
    migrate: bool,
) -> Result<(), StoreError> {
    if migrate {
        OUTBOX.migrate(&new.database).await?;
    }
    check_tables(new, database).await?;
    // A source that fails already must not stand in the way of other changes.
    for source in new.sources.iter().filter(|source| !old.sources.contains(source)) {
        SourceTable::new(database, source).check().await?;
    }
    Ok(())
}

async fn try_inbox(
    new: &InboxSettings,
    database: &Database,
    migrate: bool,
) -> Result<(), StoreError> {
    if migrate {
        INBOX.migrate(&new.database).await?;
    }
    let writer = InboxWriter::new(database, new);
    writer.check_access().await?;
    writer.check_storage().await
}
