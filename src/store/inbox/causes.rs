//! The table `<inbox>_causes`, which says why the inbox moved its latest dead letters.
//!
//! The dead letters carry their causes too. But reading those takes them off their queue for a moment and
//! counts as a delivery, so nothing that polls may do it.

use itertools::Itertools;

use super::layout::INBOX;
use crate::domain::dead_letters::CauseCount;
use crate::store::Result;
use crate::store::schema::CheckedSession;
use crate::store::session::{Database, Priority, one};
use crate::store::sql::{Sql, Table};

/// For each queue.
const MAX_KEPT: usize = 1000;
const MAX_CAUSE_CHARS: usize = 500;

pub struct DeadLetterCauses {
    session: CheckedSession,
    table: Table,
    queue: String,
}

impl DeadLetterCauses {
    pub fn new(database: &Database, queue: &str) -> Self {
        let session = CheckedSession::new(database, Priority::Side, &INBOX);
        let table = session.unchecked.table.sibling("causes");
        Self { session, table, queue: queue.to_owned() }
    }

    /// Fails unless this user could add causes.
    pub async fn check_access(&self) -> Result<()> {
        let nothing = "DELETE FROM {table} WHERE 1 = 0; INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0";
        self.session.query::<()>(self.table.fill(nothing)).await.map(drop)
    }

    /// One for each message, and at least one.
    pub async fn add(&self, causes: &[String]) -> Result<()> {
        let t = &self.table;
        let values = causes.iter().tail(MAX_KEPT).map(|cause| {
            let cause = String::from_iter(cause.chars().take(MAX_CAUSE_CHARS));
            sql!("({queue}, {cause})", queue = t.text(&self.queue), cause = t.text(cause))
        });
        let insert = sql!(
            "INSERT INTO {t} (queue, cause) VALUES {values}",
            t,
            values = Sql::join(values, ", ")
        );
        self.session
            .query::<()>(Sql::join([insert, self.trimming(MAX_KEPT, i64::MAX)], "; "))
            .await
            .map(drop)
    }

    /// Forgets the causes of messages that have left the queue, or they would pass for those of later ones.
    /// Keeps so many of those up to the id `last`, and all that came after.
    pub async fn keep_newest(&self, messages: u32, last: i64) -> Result<()> {
        self.session.query::<()>(self.trimming(messages as usize, last)).await.map(drop)
    }

    pub async fn last_id(&self) -> Result<i64> {
        one(self.session.query(self.table.fill("SELECT COALESCE(MAX(id), 0) FROM {table}")).await?)
    }

    fn trimming(&self, kept: usize, last: i64) -> Sql {
        // MySQL deletes by a subquery on the same table only if that is wrapped in another.
        sql!(
            "DELETE FROM {t} WHERE {is_ours} AND id <= \
             (SELECT id FROM (SELECT id FROM {t} WHERE {is_ours} AND id <= {last} ORDER BY id DESC LIMIT 1 OFFSET {kept}) oldest)",
            last,
            t = self.table,
            is_ours = self.table.equals("queue", &self.queue),
            kept
        )
    }

    /// Of the newest so many. Messages leave a queue oldest first, so those are the ones that are still there.
    pub async fn of_newest(&self, messages: u32) -> Result<Vec<CauseCount>> {
        let newest = sql!(
            "SELECT cause FROM {t} WHERE {is_ours} ORDER BY id DESC LIMIT {messages}",
            t = self.table,
            is_ours = self.table.equals("queue", &self.queue),
            messages = u64::from(messages)
        );
        Ok(CauseCount::commonest(self.session.query(newest).await?))
    }
}
