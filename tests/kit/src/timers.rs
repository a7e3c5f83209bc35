//! The application's two statements for timers, as the manual has them.

use crate::database::Connection;
use crate::{Flavor, sql_blocks};

pub struct TimerStatements {
    flavor: Flavor,
    cancel: String,
    moving: String,
    /// The guide's examples: a timer, an index for finding one by its message id, and a row with `x-delay`.
    pub insert: String,
    pub index: String,
    pub delayed_insert: String,
}

impl TimerStatements {
    pub fn new(flavor: Flavor, table: &str) -> Self {
        let page = include_str!("../../../docs/timers.md").replace("rabbitmq_send_record", table);
        let [insert, cancel, moving, index, delayed_insert] = sql_blocks(&page);
        Self { flavor, cancel, moving, insert, index, delayed_insert }
    }

    /// Says whether it changed the row. `row` is a condition on its id or its message id.
    pub async fn cancel(&self, connection: &mut Connection, row: &str) -> sqlx::Result<bool> {
        self.changes(connection, &self.cancel.replace("id = :id", row)).await
    }

    pub async fn move_to(
        &self,
        connection: &mut Connection,
        row: &str,
        time: &str,
    ) -> sqlx::Result<bool> {
        self.changes(connection, &self.moving.replace("id = :id", row).replace(":time", time)).await
    }

    /// Says whether the statement changed exactly one row.
    pub async fn changes(
        &self,
        connection: &mut Connection,
        statement: &str,
    ) -> sqlx::Result<bool> {
        let counting =
            self.flavor.pick(" RETURNING 1", "; SELECT ROW_COUNT()", "; SELECT changes()");
        let rows = connection.try_run(&format!("{statement}{counting}")).await?;
        Ok(rows.concat() == [Some("1".to_owned())])
    }
}
