//! The statements that take a table from what it is to what it should be.
//!
//! A plan holds only what is missing, and records each step last. So an interrupted migration
//! resumes by planning again.

use std::collections::BTreeMap;

use super::leaves::{self, Leaf};
use super::{Schema, Shape, Step};
use crate::config::{Dialect, TableName};
use crate::store::sql::{Alter, Form, NewIndex, Sql, Table};

/// What planning needs to know besides the columns and the history.
#[derive(Default)]
pub struct Survey {
    pub indexes: BTreeMap<String, bool>,
    /// In place of the usual statement for a new table.
    pub base: Option<&'static str>,
    pub was_adopted: bool,
    pub lacks_lease: bool,
    /// The suffixes of the side tables and routines that are gone, though their steps are recorded.
    pub lost_parts: Vec<&'static str>,
    /// If the table is partitioned, on PostgreSQL.
    pub leaves: Option<Vec<Leaf>>,
}

impl Shape {
    /// The SQL for a new table.
    pub fn script(&'static self, dialect: Dialect, name: &TableName) -> String {
        self.script_on(None, dialect, name)
    }

    pub(in crate::store) fn script_on(
        &'static self,
        base: Option<&'static str>,
        dialect: Dialect,
        name: &TableName,
    ) -> String {
        let nothing = Schema {
            table: Table::new(dialect, name),
            columns: BTreeMap::new(),
            lease_columns: BTreeMap::new(),
            recorded: Vec::new(),
            shape: self,
        };
        script(&plan(&nothing, &Survey { base, ..Survey::default() }))
    }
}

pub fn script(statements: &[Sql]) -> String {
    itertools::join(statements.iter().map(|statement| format!("{statement}\n")), "\n")
}

/// Each of them is sent by itself.
pub fn plan(schema: &Schema, survey: &Survey) -> Vec<Sql> {
    let table = &schema.table;
    let is_new = schema.columns.is_empty();
    let mut statements = Vec::new();
    // On MySQL each `ALTER` may rebuild the table, so the first that adds columns adds those of all steps.
    let all_columns = schema.shape.steps.iter().flat_map(|step| parts(step, table.dialect).columns);
    let mut missing_columns = Vec::from_iter(
        all_columns.filter(|column| !schema.columns.contains_key(first_word(column))),
    );
    for step in schema.shape.steps {
        let base = schema.shape.base.as_ref().filter(|_| step.version == 1);
        let StepParts { columns, mut lease_columns, indexes, if_existing, finish } =
            parts(step, table.dialect);
        let adds_columns = columns.iter().any(|column| missing_columns.contains(column));
        let columns = if adds_columns { std::mem::take(&mut missing_columns) } else { Vec::new() };
        // What history says of an earlier table must not make this one look finished too soon.
        if schema.is_recorded(step) && !schema.has(step) && !(is_new && step.version == 1) {
            let history = table.history();
            let version = step.version;
            statements.push(sql!(
                "DELETE FROM {history} WHERE ABS(version) = {version};",
                history,
                version
            ));
        }
        if let Some(base) = base.filter(|_| is_new) {
            statements.push(create(
                table,
                survey.base.unwrap_or((base.create)(table.dialect)),
                &columns,
                &indexes,
            ));
        } else {
            statements.extend(add(schema, &columns, &indexes, survey));
            let adopted = base.filter(|_| !schema.has(step) && !survey.was_adopted);
            statements.extend(adopted.map(|base| table.fill((base.adopt)(table.dialect))));
        }
        lease_columns.retain(|column| !schema.lease_columns.contains_key(first_word(column)));
        if !lease_columns.is_empty() {
            let alter = if is_new { table.alter_new } else { table.alter_lease };
            statements.extend(alter(&table.sibling("lease"), &lease_columns, &[]));
        }
        if !is_new && (!schema.has(step) || survey.lacks_lease) {
            statements.extend(if_existing.iter().map(|statement| table.fill(statement)));
        }
        // With nothing to do, `run --migrate` needs no right to create tables.
        let has_lost_part =
            step.side_tables.iter().chain(step.routines).any(|it| survey.lost_parts.contains(it));
        if !schema.has(step) || has_lost_part || (base.is_some() && survey.lacks_lease) {
            statements.push(table.fill(finish));
        }
    }
    if let Some(script) = schema.shape.extra_indexes {
        statements.extend(add(schema, &[], &definitions(script(table.dialect), "INDEX "), survey));
    }
    statements
}

/// Adds these columns, and those of the indexes that are missing.
fn add(
    schema: &Schema,
    columns: &[&'static str],
    indexes: &[&'static str],
    survey: &Survey,
) -> Vec<Sql> {
    let table = &schema.table;
    let unbuilt = indexes.iter().filter_map(|it| Some((*it, unbuilt(table, it, survey)?)));
    let (by_leaf, whole): (Vec<_>, Vec<_>) = unbuilt.partition(|_| survey.leaves.is_some());
    let mut statements = Vec::new();
    if !columns.is_empty() || !whole.is_empty() {
        let whole = Vec::from_iter(whole.into_iter().map(|(_, index)| index));
        statements.extend(alter_for(schema)(table, columns, &whole));
    }
    for (definition, index) in by_leaf {
        statements.extend(leaves::build(table, survey.leaves.iter().flatten(), definition, index));
    }
    statements
}

fn alter_for(schema: &Schema) -> Alter {
    if schema.columns.is_empty() { schema.table.alter_new } else { schema.table.alter }
}

fn definitions(lines: &'static str, kind: &str) -> Vec<&'static str> {
    lines.lines().filter_map(|line| line.strip_prefix(kind)).collect()
}

struct StepParts {
    columns: Vec<&'static str>,
    lease_columns: Vec<&'static str>,
    indexes: Vec<&'static str>,
    /// Statements for a table that may have rows from before the step.
    if_existing: Vec<&'static str>,
    /// The statements that finish the step.
    finish: &'static str,
}

fn parts(step: &Step, dialect: Dialect) -> StepParts {
    let script = (step.script)(dialect);
    let (additions, finish) = script.split_once("\n\n").unwrap_or(("", script));
    StepParts {
        columns: definitions(additions, "COLUMN "),
        lease_columns: definitions(additions, "LEASE COLUMN "),
        indexes: definitions(additions, "INDEX "),
        if_existing: definitions(additions, "IF EXISTING "),
        finish,
    }
}

fn unbuilt(table: &Table, definition: &'static str, survey: &Survey) -> Option<NewIndex> {
    let name = table.sibling(first_word(definition).trim_start_matches("{name}_"));
    let is_valid = survey.indexes.get(&name.name.name).copied();
    let remains = is_valid.map(|_| name);
    (is_valid != Some(true)).then(|| NewIndex { definition: table.fill(definition), remains })
}

fn create(
    table: &Table,
    base: &'static str,
    columns: &[&'static str],
    indexes: &[&'static str],
) -> Sql {
    let mut additions = Vec::from_iter(columns.iter().map(Sql::of));
    let mut later = Vec::new();
    for index in indexes.iter().map(|index| table.fill(index)) {
        match table.dialect {
            Dialect::Mysql => additions.push(Form("INDEX ?").of(index)),
            Dialect::Postgres | Dialect::Sqlite => later.push(Form("\nCREATE INDEX ?;").of(index)),
        }
    }
    let (start, end) = base.split_once("{additions}").unwrap_or((base, ""));
    let additions = sql!("\n    {all}", all = Sql::join(additions, ",\n    "));
    Sql::join([table.fill(start), additions, table.fill(end), Sql::join(later, "")], "")
}

fn first_word(definition: &str) -> &str {
    definition.split(' ').next().unwrap_or(definition).trim_matches(['"', '`'])
}
