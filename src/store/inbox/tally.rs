//! The table `<inbox>_tally`, where each instance counts what it has stored, and notes what was lost.

use super::layout::INBOX;
use crate::domain::row::Micros;
use crate::domain::tally::{Loss, Reading};
use crate::domain::trouble::REPORTING_TIME;
use crate::store::Result;
use crate::store::schema::CheckedSession;
use crate::store::session::{Database, Priority, Query};
use crate::store::sql::{Sql, Table};

pub struct Tallies {
    session: CheckedSession,
    table: Table,
    queue: String,
    /// This instance's row.
    instance: Sql,
}

impl Tallies {
    pub fn new(database: &Database, queue: &str) -> Self {
        let session = CheckedSession::new(database, Priority::Delivery, &INBOX);
        let table = session.unchecked.table.sibling("tally");
        let instance = table.text(uuid::Uuid::new_v4().to_string());
        Self { session, table, queue: queue.to_owned(), instance }
    }

    /// This instance's count. Fails unless this user could also change it.
    pub async fn read(&self) -> Result<Reading> {
        let nothing = self.table.fill(
            "UPDATE {table} SET stored_count = 0 WHERE 1 = 0; INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0",
        );
        let query = self.reading().within(|read| Sql::join([&nothing, read], "; "));
        Ok(self.session.query(query).await?.pop().unwrap_or_default().0)
    }

    /// With the present time.
    fn reading(&self) -> Query<(Reading, Micros)> {
        let Self { table, instance, .. } = self;
        let now = columns! { now: Micros = table.now_micros }.map(|it| it.now);
        let columns = columns!(Reading { stored = "stored_count", stored_at }).and(now);
        columns.from(sql!("{table} WHERE instance = {instance}", table, instance))
    }

    fn make_row(&self) -> Sql {
        let Self { table, instance, .. } = self;
        sql!(
            "INSERT INTO {table} (instance, queue) SELECT {instance}, {queue} FROM (SELECT 1 AS one) one \
             WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE instance = {instance})",
            table,
            instance,
            queue = table.text(&self.queue)
        )
    }

    /// For the end of a batch's transaction. Gives the count as it was before, and the time.
    pub(super) fn addition(&self, messages: usize) -> Query<(Reading, Micros)> {
        let Self { table, instance, .. } = self;
        self.reading().within(|read| {
            sql!(
                "{make_row}; {read}; UPDATE {table} SET stored_count = stored_count + {messages}, stored_at = {now} WHERE instance = {instance}",
                make_row = self.make_row(),
                read,
                table,
                messages,
                now = table.now_micros,
                instance
            )
        })
    }

    /// A row of its own, so that the instance's row can go when it stops.
    pub async fn record(&self, Loss { messages, from, until }: Loss) -> Result<()> {
        let table = &self.table;
        let insert = sql!(
            "INSERT INTO {table} (instance, queue, lost_count, lost_from, lost_until, noticed_at) \
             VALUES ({name}, {queue}, {messages}, {from}, {until}, {now})",
            table,
            name = table.text(uuid::Uuid::new_v4().to_string()),
            queue = table.text(&self.queue),
            messages,
            from,
            until,
            now = table.now_micros
        );
        self.session.query::<()>(insert).await.map(drop)
    }

    /// Removes this instance's row, and with it the losses that are no longer reported.
    pub async fn leave(&self) -> Result<()> {
        let Self { table, instance, .. } = self;
        let delete = sql!(
            "DELETE FROM {table} WHERE instance = {instance} OR noticed_at < {now} - {reporting_time}",
            table,
            instance,
            now = table.now_micros,
            reporting_time = REPORTING_TIME.as_micros()
        );
        self.session.query::<()>(delete).await.map(drop)
    }

    /// All that the queue's instances have noticed lately, as one.
    pub async fn recent_loss(&self) -> Result<Option<Loss>> {
        let table = &self.table;
        let columns = columns!(Loss { messages = "SUM(lost_count)", from = "MIN(lost_from)", until = "MAX(lost_until)" });
        let rest = sql!(
            "{table} WHERE {is_ours} AND noticed_at > {now} - {lately} HAVING COUNT(*) > 0",
            table,
            is_ours = table.equals("queue", &self.queue),
            now = table.now_micros,
            lately = REPORTING_TIME.as_micros()
        );
        Ok(self.session.query(columns.from(rest)).await?.pop())
    }
}
