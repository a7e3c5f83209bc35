//! Tests of the store's insides. They are compiled into the library, since it exports none of those.

mod identity;
mod inbox;
mod outbox;
mod plans;
mod session;
mod statements;
mod steps;

use testkit::Rig;

use super::session::{Priority, Session};
use super::{Database, OUTBOX};
use crate::config::DatabaseSettings;
use crate::domain::isolator::Attempt;
use crate::domain::window::{Batch, Changes};

fn settings(rig: &Rig) -> DatabaseSettings {
    let url = rig.database_url.parse().unwrap();
    let table = rig.name.parse().unwrap();
    DatabaseSettings { url, table, password: None, timeout: testkit::DEADLINE }
}

async fn migrated(rig: &Rig) -> Database {
    OUTBOX.migrate(&settings(rig)).await.unwrap();
    Database::new(&settings(rig))
}

/// A write that reads every row back.
fn batch(changes: Changes) -> Batch {
    Batch {
        attempt: Attempt::new(changes),
        reads_all_back: true,
        awaited: Default::default(),
        deadlines: Default::default(),
    }
}

fn session(database: &Database) -> Session {
    Session::new(database, Priority::Side)
}
