//! `outbox-relay migrate`

use serde_json::{Value, json};

use super::failure::{Errors, Failure};
use super::output::{Format, printable};
use crate::config::{DatabaseSettings, Dialect, Settings, SettingsError};
use crate::store::{
    BacklogCounter, Database, INBOX, Migrated, OUTBOX, SEARCHABLE_OUTBOX, Shape, StoreError,
    partitioned_script,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the SQL instead of running it
    #[arg(long)]
    print: bool,
    /// With --print: the SQL for new tables, without connecting
    #[arg(long, requires = "print", ignore_case = true)]
    dialect: Option<Dialect>,
    /// With --print: the SQL for new tables, with outboxes partitioned by time
    #[arg(long, requires = "print")]
    partitioned: bool,
    /// Also index message ids and ordering keys, for quick searches at a cost to every insert
    #[arg(long, conflicts_with = "partitioned")]
    search_index: bool,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    fn outbox_shape(&self) -> &'static Shape {
        if self.search_index { &SEARCHABLE_OUTBOX } else { &OUTBOX }
    }

    pub fn is_offline(&self) -> bool {
        self.dialect.is_some() || self.partitioned
    }
}

pub async fn execute(arguments: &Arguments, settings: &Settings) -> Result<(), Failure> {
    if arguments.print {
        let sql = script(arguments, settings).await?;
        return Ok(arguments.format.print(
            &json!({ "sql": sql }),
            if sql.is_empty() { "-- Nothing to do." } else { &sql },
        )?);
    }
    let mut errors = Errors::new(settings);
    let mut reports = Vec::new();
    for outbox in &settings.outboxes {
        reports.extend(errors.note(
            &outbox.name,
            migrate_outbox(arguments.outbox_shape(), &outbox.name, &outbox.database).await,
        ));
    }
    for inbox in settings.inbox_tables() {
        let result = errors.note(&inbox.queue, INBOX.migrate(&inbox.database).await);
        reports.extend(result.map(|result| report(&inbox.database, result)));
    }
    let (tables, lines): (Vec<Value>, Vec<String>) = reports.into_iter().unzip();
    arguments.format.print(&json!({ "tables": tables }), &lines.join("\n"))?;
    errors.finish()
}

async fn migrate_outbox(
    shape: &'static Shape,
    name: &str,
    database: &DatabaseSettings,
) -> Result<(Value, String), StoreError> {
    let (mut json, sentence) = report(database, shape.migrate(database).await?);
    let backlog =
        Database::visit(database, async |it| BacklogCounter::new(it).count().await).await?;
    let waiting = backlog.waiting();
    let dead = backlog.dead;
    json["outbox"] = name.into();
    json["waiting"] = waiting.into();
    json["dead"] = dead.into();
    Ok((json, format!("{sentence} Rows waiting: {waiting}. Dead: {dead}.")))
}

fn report(DatabaseSettings { table, .. }: &DatabaseSettings, result: Migrated) -> (Value, String) {
    let sentence = match result {
        Migrated::Created => format!("Created {table}."),
        Migrated::Adopted => format!("Adopted {table}."),
        Migrated::Upgraded => format!("Upgraded {table}."),
        Migrated::Unchanged => format!("{table} is up to date."),
    };
    (json!({ "table": table.to_string(), "result": result.to_string() }), sentence)
}

async fn script(arguments: &Arguments, settings: &Settings) -> Result<String, Failure> {
    let mut scripts = Vec::new();
    let outboxes =
        settings.outboxes.iter().map(|outbox| (arguments.outbox_shape(), &outbox.database));
    for (shape, database) in
        outboxes.chain(settings.inbox_tables().map(|inbox| (&INBOX, &inbox.database)))
    {
        let dialect = arguments.dialect.unwrap_or(database.url.dialect());
        let sql = if arguments.partitioned && std::ptr::eq(shape, &OUTBOX) {
            let refusal = || {
                SettingsError(
                    "SQLite has no partitions; add --dialect postgres or --dialect mysql".into(),
                )
            };
            partitioned_script(dialect, &database.table).ok_or_else(refusal)?
        } else if arguments.is_offline() {
            shape.script(dialect, &database.table)
        } else {
            Database::visit(database, async |it| shape.missing_script(it).await).await?
        };
        scripts.push((database, sql));
    }
    let has_headings = scripts.len() > 1;
    let part = |(database, sql): (&DatabaseSettings, String)| match arguments.is_offline() {
        _ if !has_headings => sql,
        true => format!("-- For table {}\n{sql}", database.table),
        false => format!("-- For {}\n{sql}", printable(&database.place())),
    };
    Ok(itertools::join(scripts.into_iter().filter(|(_, sql)| !sql.is_empty()).map(part), "\n"))
}
