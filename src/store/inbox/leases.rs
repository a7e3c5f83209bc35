//! The instances that serve a queue. Each keeps a row of its own alive, which also tells of its stall.

use std::time::Duration;

use super::layout::INBOX;
use crate::config::InboxSettings;
use crate::domain::stall::Stall;
use crate::store::Result;
use crate::store::schema::CheckedSession;
use crate::store::session::{Database, Priority, Query};
use crate::store::sql::{Sql, Table};

const MAX_CAUSE_CHARS: usize = 1000;

pub struct InboxLeases {
    session: CheckedSession,
    table: Table,
    queue: String,
    lasts: Duration,
}

pub struct Presence {
    pub instance: String,
    pub stall: Option<Stall>,
}

impl InboxLeases {
    pub fn new(database: &Database, inbox: &InboxSettings) -> Self {
        let session = CheckedSession::new(database, Priority::Side, &INBOX);
        let table = session.unchecked.table.sibling("lease");
        Self { session, table, queue: inbox.queue.clone(), lasts: inbox.lease }
    }

    /// The live instances, the one that has been there longest first.
    pub async fn read(&self) -> Result<Vec<Presence>> {
        self.run(Sql::default()).await
    }

    /// Answers as `read` does. An instance whose row has run out goes to the back.
    pub async fn renew(&self, own: Presence) -> Result<Vec<Presence>> {
        let t = &self.table;
        let stall = own
            .stall
            .map(|it| Stall { cause: it.cause.chars().take(MAX_CAUSE_CHARS).collect(), ..it });
        self.run(sql!(
            "DELETE FROM {t} WHERE NOT {is_live} AND {is_ours}; \
             UPDATE {t} SET expires_at = {now} + {lasts}, stall = {stall} WHERE instance = {instance}; \
             INSERT INTO {t} (instance, queue, since, expires_at, stall) SELECT {instance}, {queue}, {now}, {now} + {lasts}, {stall} \
             FROM (SELECT 1 AS one) one WHERE NOT EXISTS (SELECT 1 FROM {t} WHERE instance = {instance}); ",
            t,
            now = t.now_micros,
            is_ours = t.equals("queue", &self.queue),
            is_live = self.is_live(),
lasts = self.lasts.as_micros(),
            stall = t.text(serde_json::json!(stall).to_string()),
            instance = t.text(own.instance),
            queue = t.text(&self.queue),
        ))
        .await
    }

    pub async fn release(&self, instance: &str) -> Result<()> {
        let t = &self.table;
        let delete =
            sql!("DELETE FROM {t} WHERE instance = {instance}; ", t, instance = t.text(instance));
        self.run(delete).await.map(drop)
    }

    /// Fails unless this user could keep a row alive.
    pub async fn check_access(&self) -> Result<()> {
        let nothing = "DELETE FROM {table} WHERE 1 = 0; UPDATE {table} SET since = 0 WHERE 1 = 0; \
            INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0;";
        self.run(self.table.fill(nothing)).await.map(drop)
    }

    async fn run(&self, writes: Sql) -> Result<Vec<Presence>> {
        self.session.query(self.live().within(|read| sql!("{writes}{read}", writes, read))).await
    }

    /// A row that would outlast any renewal was written before the clock went back. The second lease
    /// is slack for a renewal that commits during the statement.
    fn is_live(&self) -> Sql {
        let now = &self.table.now_micros;
        sql!(
            "(expires_at BETWEEN {now} AND {now} + 2 * {lasts})",
            now,
            lasts = self.lasts.as_micros()
        )
    }

    fn live(&self) -> Query<Presence> {
        let t = &self.table;
        let rest = sql!(
            "{t} WHERE {is_ours} AND {is_live} ORDER BY since, instance",
            t,
            is_ours = t.equals("queue", &self.queue),
            is_live = self.is_live()
        );
        // A later release may report a stage that this one does not know.
        let presence = columns! { instance: String, stall: String }.map(|it| Presence {
            instance: it.instance,
            stall: serde_json::from_str(&it.stall).unwrap_or_default(),
        });
        presence.from(rest)
    }
}
