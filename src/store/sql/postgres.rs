//! PostgreSQL.

use itertools::Itertools;
use uuid::Uuid;

use super::syntax::{Catalogue, SAME};
use super::{Form, NewIndex, Sql, Syntax, Table, sqlite};
use crate::config::Dialect;

const MICROS: Form = Form("(LEAST(GREATEST(date_part('epoch', ?), 0), 9e12) * 1e6)::bigint");
/// One array literal parses far faster than as many constants.
const NUMBERS: Form = Form("'{?}'::bigint[]");
/// Before PostgreSQL 15, each row of a range is compared with every gap.
const MAX_GAPS: usize = 100;

/// Fails an insert whose ids are not above the stored ones, as `ErrorKind::SequenceBehind`.
pub const FAIL_IF_IDS_FALL: Form = Form("SELECT concat('outbox_relay_ids_fall')::int WHERE ?");

pub const SYNTAX: Syntax = Syntax {
    dialect: Dialect::Postgres,
    text_from_hex: Form("convert_from(decode('?', 'hex'), 'UTF8')"),
    blob_from_hex: Form("decode('?', 'hex')"),
    // The server reads these as a smallint or a boolean, as needed.
    yes: "'1'",
    no: "'0'",
    greatest: "GREATEST",
    utc_suffix: "+00",
    now: "statement_timestamp()",
    after: |delay| {
        Sql(format!("statement_timestamp() + interval '{:.6} seconds'", delay.as_secs_f64()))
    },
    micros: MICROS,
    checked_micros: MICROS,
    time_from_micros: Form("(timestamptz 'epoch' + (?) * interval '1 microsecond')"),
    a_moment_before: Form("? - interval '1 millisecond'"),
    update_times: ["statement_timestamp()"; 2],
    exact: SAME,
    as_text: Form("(?)::text"),
    utf8_bytes: Form("convert_to((?)::text, 'UTF8')"),
    stored_bytes: Form("convert_to((?)::text, 'SQL_ASCII')"),
    spelled_out: Form("encode(convert_to((?)::text, 'SQL_ASCII'), 'escape')"),
    hash: Form("hashtextextended(?, 0)"),
    join_key: SAME,
    position: "strpos",
    by_id: "",
    index_hint: Form(""),
    once: Form("(SELECT ?)"),
    no_nested_loops: "SET LOCAL enable_nestloop = off; ",
    id_in,
    // A binary search in constants leaves the planner no join to get wrong.
    stamp_in: |rows, stamp| {
        let ids = NUMBERS.of(Sql::join(rows.iter().map(|row| row.id), ","));
        let stamps = NUMBERS.of(Sql::join(rows.iter().map(|row| row.inserted_at), ","));
        sql!("({stamps})[width_bucket(id::bigint, {ids})] = {stamp}", stamps, ids, stamp)
    },
    numbers: |numbers| Form("(SELECT unnest(?) AS number)").of(NUMBERS.of(Sql::join(numbers, ","))),
    // Under SERIALIZABLE our reads could abort the application's transactions. An outbox's
    // statistics are always stale, so the planner is left no choice but the indexes.
    prelude: Form(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 1000; SET LOCAL jit = off; \
         SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; \
         SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL bytea_output = hex; SET LOCAL statement_timeout = ?; ",
    ),
    // Statements that are sent together are one transaction.
    transaction: SAME,
    locking: SAME,
    abort_if: Form("SELECT concat('outbox_relay_aborts')::int WHERE ?"),
    reject_if: Form("SELECT concat('outbox_relay_rejects')::int WHERE ?"),
    counting: Form("WITH written AS (? RETURNING 1) SELECT COUNT(*) FROM written"),
    delete_by_id: Form("DELETE FROM ?"),
    // "on" waits for the local disk and for a synchronous standby's. Only remote_apply waits for more.
    durably: "SELECT 0 WHERE CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') \
              THEN set_config('synchronous_commit', 'on', true) = '' END; ",
    for_update: "FOR UPDATE",
    skipping_locks: "FOR NO KEY UPDATE SKIP LOCKED",
    alter,
    alter_lease: alter,
    catalogue: CATALOGUE,
    ..sqlite::SYNTAX
};

const CATALOGUE: Catalogue = Catalogue {
    // A domain goes by the type beneath it, and an extension's type without its schema.
    columns: "SELECT attname AS name, \
        regexp_replace(format_type(CASE WHEN typtype = 'd' THEN typbasetype ELSE atttypid END, NULL), '.*[.]', '') AS kind \
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = to_regclass('{table}') AND attnum > 0 AND NOT attisdropped",
    indexes: "SELECT relname AS name, indisvalid AS is_valid FROM pg_index JOIN pg_class c ON c.oid = indexrelid \
        WHERE indrelid = to_regclass('{table}')",
    routines: "SELECT proname FROM pg_proc JOIN pg_class c ON relnamespace = pronamespace \
        WHERE c.oid = to_regclass('{table}') AND starts_with(proname, '{name}_')",
    counters: "SELECT attname FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) \
               WHERE attrelid = to_regclass('{table}') AND NOT attisdropped \
               AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%') ORDER BY attnum",
    self_updating: "",
    time_zone: "SELECT current_setting('TimeZone') AS name, \
                date_part('timezone', now()) = 0 AND date_part('timezone', now() + interval '6 months') = 0 AS is_utc",
    // Held by a transaction, which a pooler keeps on one server connection. It holds no snapshot,
    // so a concurrent index build does not wait for it.
    migration_lock: "ROLLBACK; BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0; \
        SELECT pg_try_advisory_xact_lock(hashtext('outbox-relay {name}'))",
    rebuilt_copy: "",
    index_heads: "SELECT relname AS name, attname AS head, \
        (SELECT string_agg(btrim(pg_get_indexdef(indexrelid, n, true), '\"'), ',') FROM generate_series(2, indnkeyatts) n) AS tail, \
        indisunique AS is_unique, pg_get_expr(indpred, indrelid) AS only_where \
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] \
        WHERE indrelid = to_regclass('{table}') AND indisvalid",
    partitioning: "SELECT pg_get_partkeydef(oid) FROM pg_class WHERE oid = to_regclass('{table}') AND relkind = 'p'",
    partitions: "SELECT nspname AS namespace, relname AS name, split_part(pg_get_expr(relpartbound, c.oid), ') TO (', 2) AS bound \
        FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = relnamespace \
        WHERE inhparent = to_regclass('{table}') ORDER BY 3",
    leaves: "SELECT nspname AS namespace, relname AS name, c.oid::bigint AS number, \
        (SELECT string_agg(concat(' ', i.relname, ' ', indisvalid), '') FROM pg_index JOIN pg_class i ON i.oid = indexrelid \
        WHERE indrelid = c.oid) AS indexes FROM pg_partition_tree(to_regclass('{table}')) JOIN pg_class c ON c.oid = relid \
        JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r' ORDER BY 1, 2",
    storage: "SELECT CASE WHEN relpersistence <> 'p' THEN 'UNLOGGED' END AS unsafe_storage, false AS logs_statements, \
        false AS truncates FROM pg_class WHERE oid = to_regclass('{table}')",
    widths: "SELECT attname AS name, atttypmod - 4 AS chars FROM pg_attribute WHERE attrelid = to_regclass('{table}') \
        AND atttypmod > 0 AND atttypid IN ('varchar'::regtype, 'bpchar'::regtype)",
    row_security: "WITH mine AS (SELECT polcmd IN ('*', 'r') AS reads, polcmd IN ('*', 'w') AS writes, polpermissive AS permits, \
        pg_get_expr(polqual, polrelid) AS test FROM pg_policy WHERE polrelid = to_regclass('{table}') \
        AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END)) \
        SELECT NOT EXISTS (SELECT FROM mine WHERE reads AND permits AND test <> 'false') AS hides_all, \
        NOT EXISTS (SELECT FROM mine WHERE writes AND permits AND test <> 'false') AS forbids_updates, \
        NOT EXISTS (SELECT FROM mine WHERE reads AND permits AND test = 'true') \
        OR EXISTS (SELECT FROM mine WHERE reads AND NOT permits) AS may_hide_some WHERE row_security_active(to_regclass('{table}'))",
    may_lock: "SELECT has_any_column_privilege(to_regclass('{table}'), 'UPDATE')",
    connection_limit: "SELECT LEAST(NULLIF(rolconnlimit, -1), NULLIF(datconnlimit, -1)) FROM pg_roles, pg_database \
        WHERE rolname = session_user AND NOT rolsuper AND datname = current_database()",
    statement_limit: "",
    durability_risks: "SELECT 'fsync is off' WHERE current_setting('fsync') = 'off'",
    oldest_transaction: "SELECT pid AS backend, date_part('epoch', now() - xact_start)::bigint AS seconds FROM pg_stat_activity \
        WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start IS NOT NULL \
        AND COALESCE(backend_xmin, backend_xid) IS NOT NULL ORDER BY xact_start LIMIT 1",
};

/// A range takes half the time of a list. Its gaps are left out by name, since one may be a row that
/// commits late.
fn id_in(ids: &[i64]) -> Sql {
    if let [first, _, .., last] = ids
        && ids.is_sorted_by(|id, next| id < next)
        && last.abs_diff(*first) < (ids.len() + ids.len().min(MAX_GAPS)) as u64
    {
        let range = sql!("id BETWEEN {first} AND {last}", first, last);
        let gaps = Sql::join(ids.iter().tuple_windows().flat_map(|(id, next)| id + 1..*next), ",");
        return match gaps.as_str() {
            "" => sql!("({range})", range),
            _ => sql!("({range} AND id <> ALL({gaps}))", range, gaps = NUMBERS.of(gaps)),
        };
    }
    Form("id = ANY(?)").of(NUMBERS.of(Sql::join(ids, ",")))
}

fn alter(table: &Table, columns: &[&'static str], indexes: &[NewIndex]) -> Vec<Sql> {
    let add = |column: &&'static str| match column.strip_suffix("clock_timestamp()") {
        // A volatile default would rewrite the table, so existing rows get a constant one.
        Some(start) => sql!(
            "ADD COLUMN {start}now(),\n    ALTER COLUMN {name} SET DEFAULT clock_timestamp()",
            start,
            name = start.split(' ').next().unwrap_or(start),
        ),
        None => sql!("ADD COLUMN {column}", column),
    };
    let clauses = Sql::join(columns.iter().map(add), ",\n    ");
    // Inserts queue behind an ALTER that waits, so it must not wait long.
    let alter = sql!(
        "BEGIN;\nSET LOCAL lock_timeout = '500ms';\nALTER TABLE {table}\n    {clauses};\nCOMMIT;",
        table,
        clauses
    );
    let mut statements = Vec::from_iter((!columns.is_empty()).then_some(alter));
    for NewIndex { definition, remains } in indexes {
        statements
            .extend(remains.iter().map(|it| Form("DROP INDEX CONCURRENTLY IF EXISTS ?;").of(it)));
        statements.push(sql!("CREATE INDEX CONCURRENTLY {definition};", definition));
    }
    statements
}

/// For a statement whose planning takes ten times as long as its run. It is prepared wherever it is
/// missing, so a pooler may still give each transaction another session.
pub fn with_kept_plan(statement: &Sql, arguments: &Sql) -> Sql {
    let name =
        format!("outbox_relay_{}", Uuid::new_v5(&Uuid::nil(), statement.0.as_bytes()).simple());
    Sql(format!(
        "DO $do$ BEGIN IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}') \
         THEN EXECUTE $text$PREPARE {name} AS {statement}$text$; END IF; END $do$; \
         SET LOCAL plan_cache_mode = force_generic_plan; EXECUTE {name}({arguments})"
    ))
}

/// This form means the same whatever `standard_conforming_strings` and `backslash_quote` say.
pub(super) fn quoted(text: &str) -> Sql {
    Form("E'?'").of(Sql(text.replace('\\', "\\\\").replace('\'', "''")))
}

/// For a select list, where it gives these values in order.
pub fn number_column(numbers: impl Iterator<Item = Option<i64>>) -> Sql {
    let numbers = numbers.map(|number| number.map_or(Sql::of("NULL"), Sql::of));
    Form("unnest(?)").of(NUMBERS.of(Sql::join(numbers, ",")))
}

/// For a select list, where it gives these values in order, or the one value that all rows share.
/// Hex would take the server a third of its time for a batch. No text may hold a NUL.
pub fn text_column(texts: &[Option<&str>]) -> Sql {
    if let Ok(text) = texts.iter().all_equal_value() {
        return Form("?::text").of(text.map_or(Sql::of("NULL"), quoted));
    }
    let null = loop {
        let word = format!("{:x}", fastrand::u64(..) | 1 << 63);
        if !texts.iter().flatten().any(|text| text.contains(&word)) {
            break word;
        }
    };
    // The word has no comma, so no match can lie across the edge of a separator.
    let separator = format!(",{null}");
    let joined = texts.iter().map(|text| text.unwrap_or(&null)).collect_vec().join(&separator);
    let joined = quoted(&joined);
    let separator = Sql(separator);
    let null = Sql(null);
    sql!("unnest(string_to_array({joined}, '{separator}', '{null}'))", joined, separator, null)
}
