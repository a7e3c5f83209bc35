//! Which tables can be adopted: the nine columns, and the types that they may have. Each is tested.

use crate::config::Dialect;
use crate::store::schema::Schema;
use crate::store::{ErrorKind, Result, StoreError};

const ORIGINAL_COLUMNS: [&str; 9] = [
    "id",
    "content",
    "exchange",
    "queue",
    "routing_key",
    "ack",
    "return_message",
    "update_time",
    "create_time",
];

/// Lists of names, as the catalogue has them. `None` if any type will do.
fn known_types(dialect: Dialect, column: &str) -> Option<[&'static str; 2]> {
    const POSTGRES_INTEGERS: &str = "bigint, integer, smallint";
    // Not char(n), which comes back padded.
    const POSTGRES_TEXTS: &str = "text, character varying, citext";
    const MYSQL_INTEGERS: &str = "bigint, int, mediumint, smallint, tinyint";
    const MYSQL_TEXTS: &str = "varchar, char, tinytext, text, mediumtext, longtext, varbinary";
    Some(match (dialect, column) {
        (Dialect::Postgres, "id") => [POSTGRES_INTEGERS, ""],
        (Dialect::Postgres, "content") => [POSTGRES_TEXTS, "json, jsonb, xml"],
        (Dialect::Postgres, "ack" | "return_message") => [POSTGRES_INTEGERS, "boolean, numeric"],
        (Dialect::Postgres, "update_time" | "create_time") => {
            ["timestamp with time zone, timestamp without time zone, date", ""]
        }
        (Dialect::Postgres, _) => [POSTGRES_TEXTS, ""],
        (Dialect::Mysql, "id") => [MYSQL_INTEGERS, ""],
        (Dialect::Mysql, "content") => [MYSQL_TEXTS, "json, tinyblob, blob, mediumblob, longblob"],
        (Dialect::Mysql, "ack" | "return_message") => [MYSQL_INTEGERS, "bit"],
        (Dialect::Mysql, "update_time" | "create_time") => ["timestamp, datetime, date", ""],
        (Dialect::Mysql, _) => [MYSQL_TEXTS, "enum"],
        (Dialect::Sqlite, "id") => ["integer, bigint, int", ""],
        // SQLite keeps any value in any column, and compares the flags as numbers.
        (Dialect::Sqlite, _) => return None,
    })
}

/// Describes the first of the nine columns whose type is not known to work, with the remedy.
pub fn unsupported_type(schema: &Schema) -> Option<String> {
    ORIGINAL_COLUMNS.into_iter().find_map(|column| {
        let kind = schema.columns.get(column)?;
        let lists = known_types(schema.table.dialect, column)?;
        let known: Vec<&str> = lists.iter().flat_map(|list| list.split_terminator(", ")).collect();
        // With these, the relay would send wrong messages and meet no error.
        let harm = match kind.as_str() {
            "oid" if column == "content" => {
                ", which holds a large object's number and not its text"
            }
            "bytea" => ", which would be sent as hexadecimal digits",
            "character" | "binary" => ", which would be sent with its padding",
            _ => "",
        };
        let describe =
            || format!("column {column} is {kind}{harm}; make it one of {}", known.join(", "));
        (!known.contains(&kind.as_str())).then(describe)
    })
}

pub fn check(schema: &Schema) -> Result<()> {
    let Schema { table, columns, .. } = schema;
    let refuse = |problem: String| {
        Err(StoreError::new(ErrorKind::Setup, problem)
            .about(format!("cannot adopt table {}", table.name)))
    };
    let missing =
        itertools::join(ORIGINAL_COLUMNS.iter().filter(|it| !columns.contains_key(**it)), ", ");
    if !missing.is_empty() {
        let lacking = refuse(format!("it lacks the columns {missing}"));
        return lacking.map_err(|error| error.with_remedy("add them, or correct database.table"));
    }
    if let Some(problem) = unsupported_type(schema) {
        return refuse(problem);
    }
    let is_adopted = schema.first_missing_step().is_none_or(|step| step.version > 1);
    // Its rows would be discarded by times that may mean something else.
    if is_adopted
        && !schema.has_had_step(5)
        && columns.contains_key("expires_at")
        && !columns.contains_key("fired_at")
    {
        let cause = format!(
            "table {} has a column expires_at of its own, which this release would take for each row's deadline",
            table.name
        );
        return Err(StoreError::setup(
            cause,
            "rename it, migrate, and copy its values if they are deadlines",
        ));
    }
    let instant = match table.dialect {
        Dialect::Postgres => "timestamp with time zone",
        Dialect::Mysql => "timestamp",
        Dialect::Sqlite => return Ok(()),
    };
    for name in [
        "deliver_at",
        "expires_at",
        "inserted_at",
        "fired_at",
        "next_attempt_at",
        "dead_at",
        "discarded_at",
    ] {
        // Whoever widens one of these after adoption has read that it then holds UTC.
        let is_widened =
            |kind| is_adopted && matches!((name, kind), ("deliver_at" | "expires_at", "datetime"));
        if let Some(kind) =
            columns.get(name).filter(|kind| *kind != instant && !is_widened(kind.as_str()))
        {
            return refuse(format!("column {name} is {kind}; make it {instant}"));
        }
    }
    Ok(())
}
