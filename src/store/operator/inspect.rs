//! What the server says about the conditions that an outbox works in, and lets this user do.

use std::time::Duration;

use crate::config::Dialect;
use crate::store::outbox::{RowSecurity, adopt};
use crate::store::schema::{index_heads, require_safe_storage};
use crate::store::sql::Sql;
use crate::store::{ErrorKind, OUTBOX, Result, StoreError};

#[derive(Default)]
pub struct ServerFacts {
    pub logs_statements: bool,
    /// Names and widths.
    pub narrow_columns: Vec<(String, i64)>,
    /// The server cuts a value that is too long, and reports no error.
    pub truncates: bool,
}

handle! {
    /// Checks the set-up, and changes nothing.
    Inspector, Side
}

impl Inspector {
    /// Fails unless the table has every schema step.
    pub async fn check_schema(&self) -> Result<()> {
        self.session.schema().await.map(drop)
    }

    /// Fails unless this user may do what a relay does.
    pub async fn check_access(&self, deletes: bool) -> Result<()> {
        let t = &self.table;
        let update = t.update("wake_at = wake_at, ack = ack", "id IS NULL");
        let delete =
            deletes.then(|| outbox_sql!(t, "DELETE FROM {table} WHERE id IS NULL AND 1 = 0"));
        let all = [update, crate::store::lease::change_nothing(t)].into_iter().chain(delete);
        self.query::<()>(Sql::join(all, "; ")).await.map(drop)
    }

    /// What makes statements scan the table, each with its remedy.
    pub async fn check_indexes(&self) -> Result<Vec<(String, &'static str)>> {
        let indexes = index_heads(&self.session.unchecked, &self.table).await?;
        let names = ["due", "parked"].map(|suffix| self.table.name.sibling(suffix).name);
        let missing = names.into_iter().filter(|name| indexes.iter().all(|it| it.name != *name));
        let missing = missing.map(|name| {
            (
                format!("index {name} is missing"),
                "keep your migration tool off it, and run `outbox-relay migrate`",
            )
        });
        let is_usable = |name: &str| self.table.dialect != Dialect::Mysql || name == "PRIMARY";
        let finds_ids =
            indexes.iter().any(|it| it.head.eq_ignore_ascii_case("id") && is_usable(&it.name));
        let scan = (
            "finding a row by its id scans the table".to_owned(),
            "give it a primary key that starts with id",
        );
        Ok(missing.chain((!finds_ids).then_some(scan)).collect())
    }

    /// Fails if the table would give rows that were rolled back, or lose committed ones in a crash.
    pub async fn check_storage(&self) -> Result<()> {
        require_safe_storage(&self.session.unchecked, &self.table).await
    }

    /// Why ids do not rise with inserts, if the catalogue shows that, and the remedy.
    pub async fn check_id_order(&self) -> Result<Option<(String, String)>> {
        self.id_disorder().await
    }

    /// Fails if the table only looks empty.
    pub async fn check_visible(&self) -> Result<RowSecurity> {
        self.row_security(&self.table).await
    }

    /// Fails if a column has been given a type that could not be adopted.
    pub async fn check_column_types(&self) -> Result<()> {
        let schema = OUTBOX.inspect(&self.session.unchecked).await?;
        match adopt::unsupported_type(&schema) {
            Some(problem) => Err(StoreError::new(ErrorKind::Setup, problem)
                .about(format!("table {}", self.table.name))),
            None => Ok(()),
        }
    }

    /// How many connections this user may have, if the server sets a limit for it or its database.
    pub async fn connection_limit(&self) -> Result<Option<usize>> {
        let question = Sql::of(self.table.catalogue.connection_limit);
        let limit = self.session.unchecked.query::<Option<i64>>(question).await?.pop();
        Ok(limit.flatten().and_then(|limit| limit.try_into().ok()))
    }

    /// Works on a table that is not migrated, too.
    pub async fn server_facts(&self) -> Result<ServerFacts> {
        let session = &self.session.unchecked;
        let catalogue = &self.table.catalogue;
        let narrow_columns = self.narrow_columns().await?;
        let facts =
            columns!(ServerFacts { logs_statements, truncates; narrow_columns: Vec::new() });
        Ok(ServerFacts {
            narrow_columns,
            ..session.ask(facts, catalogue.storage).await?.pop().unwrap_or_default()
        })
    }

    /// The connection with the oldest open transaction that this user may see, and its age.
    pub async fn oldest_transaction(&self) -> Result<Option<(i64, Duration)>> {
        let columns = columns! { backend: i64, seconds: i64 };
        let question = self.table.catalogue.oldest_transaction;
        let oldest = self.session.unchecked.ask(columns, question).await?.pop();
        Ok(oldest.map(|it| (it.backend, Duration::from_secs(it.seconds.try_into().unwrap_or(0)))))
    }
}
