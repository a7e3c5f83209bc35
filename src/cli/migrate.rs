//! `outbox-relay migrate`

use serde_json::json;

use super::Failure;
use super::output::Format;
use crate::config::{Dialect, Settings};
use crate::store::{Migrated, Store, script_for_new_table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the SQL instead of running it
    #[arg(long)]
    print: bool,
    /// With --print: the SQL for a new table, without connecting
    #[arg(long, requires = "print")]
    dialect: Option<Dialect>,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    pub fn is_offline(&self) -> bool {
        self.dialect.is_some()
    }
}

pub async fn execute(arguments: &Arguments, settings: &Settings) -> Result<(), Failure> {
    let table = &settings.database.table;
    let mut store = Store::new(&settings.database);
    if arguments.print {
        let sql = match arguments.dialect {
            Some(dialect) => script_for_new_table(dialect, table),
            None => store.migration_script().await?,
        };
        arguments.format.print(
            &json!({ "sql": sql }),
            if sql.is_empty() { "-- Nothing to do." } else { &sql },
        )?;
    } else {
        let (result, sentence) = match store.migrate().await? {
            Migrated::Created => ("created", format!("Created {table}.")),
            Migrated::Adopted => ("adopted", format!("Adopted {table}.")),
            Migrated::Unchanged => ("unchanged", format!("{table} is up to date.")),
        };
        let backlog = store.backlog().await?;
        let (waiting, dead) = (backlog.waiting(), backlog.dead);
        let json = json!({ "table": table.to_string(), "result": result, "waiting": waiting, "dead": dead });
        arguments
            .format
            .print(&json, &format!("{sentence} Rows waiting: {waiting}. Dead: {dead}."))?;
    }
    store.close().await;
    Ok(())
}
