//! MySQL and MariaDB.

use super::syntax::Catalogue;
use super::{Form, NewIndex, Sql, Syntax, Table, sqlite};
use crate::config::Dialect;
use crate::domain::row::RowRef;

pub const SYNTAX: Syntax = Syntax {
    dialect: Dialect::Mysql,
    quote: '`',
    text_from_hex: Form("CONVERT(X'?' USING utf8mb4)"),
    greatest: "GREATEST",
    divided_by: "DIV",
    now: "NOW(6)",
    after: |delay| Form("NOW(6) + INTERVAL ? MICROSECOND").of(delay.as_micros()),
    micros: Form("COALESCE(CAST(UNIX_TIMESTAMP(?) * 1000000 AS SIGNED), 0)"),
    // This goes on past 2038, in a `DATETIME`. A `TIMESTAMP` turns such a date into the zero date.
    checked_micros: Form(
        "CASE WHEN ? > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', ?) WHEN COALESCE(YEAR(?), 1) > 0 THEN 0 END",
    ),
    time_from_micros: Form("TIMESTAMPADD(MICROSECOND, ?, '1970-01-01 00:00:00')"),
    end_of_time: i32::MAX as i64 * 1_000_000,
    a_moment_before: Form("? - INTERVAL 1000 MICROSECOND"),
    // Applications read a `DATETIME` in the server's zone.
    update_times: ["NOW()", "CONVERT_TZ(NOW(), '+00:00', @@global.time_zone)"],
    zoneless_in_utc: Form("CONVERT_TZ(?, @@global.time_zone, '+00:00')"),
    exact: Form("CAST(? AS BINARY)"),
    in_utf8: Form("CONVERT(? USING utf8mb4)"),
    utf8_bytes: Form("CAST(CONVERT(? USING utf8mb4) AS BINARY)"),
    hash: Form("CRC32(?)"),
    char_length: "char_length",
    // MySQL cannot index a subquery's column as wide as a key, and would compare every pair. A long key
    // goes by its hash, which at 64 digits equals no short key.
    join_key: Form(
        "LEFT(IF(octet_length(?) < 64, CAST(? AS BINARY), CAST(SHA2(?, 256) AS BINARY)), 64)",
    ),
    by_id: "FORCE INDEX (`PRIMARY`)",
    index_hint: Form("FORCE INDEX (`?`)"),
    id_in,
    stamp_in,
    numbers: |numbers| {
        let selects = numbers.iter().map(|number| Form("SELECT ? AS number").of(number));
        Form("(?)").of(Sql::join(selects, " UNION ALL "))
    },
    // `INSERT IGNORE` would hide every other error too.
    unless_present: "ON DUPLICATE KEY UPDATE id = id",
    // After an error the server skips the rest, and would wait for hours with the locks held. A source's
    // statements run in the server's own `sql_mode`, where BEGIN may start a block.
    transaction: Form(
        "SET wait_timeout = 1; START TRANSACTION; ?; COMMIT; SET wait_timeout = DEFAULT",
    ),
    locking: Form("SET wait_timeout = 1; ?; SET wait_timeout = DEFAULT"),
    abort_if: Form(
        "SET @aborts = (?); SET sql_mode = IF(@aborts, 'outbox_relay_aborts', @@sql_mode)",
    ),
    reject_if: Form(
        "SET @rejects = (?); SET sql_mode = IF(@rejects, 'outbox_relay_rejects', @@sql_mode)",
    ),
    strictly: Form("SET sql_mode = 'STRICT_ALL_TABLES'; ?; SET sql_mode = ''"),
    counting: Form("?; SELECT ROW_COUNT()"),
    giving_id: Form("?; SELECT LAST_INSERT_ID()"),
    // Only this form of DELETE takes an index hint.
    delete_by_id: Form("DELETE ? FROM ? FORCE INDEX (`PRIMARY`)"),
    for_update: "FOR UPDATE",
    // MySQL 5.7 skips both comments, and waits.
    skipping_locks: "FOR UPDATE /*!80001 SKIP LOCKED */ /*M!100600 SKIP LOCKED */",
    alter,
    alter_new: alter,
    // On one line, since the manual's recipe for pt-online-schema-change takes each line that starts with ADD.
    alter_lease: |table, columns, indexes| alter_with(" ", table, columns, indexes),
    catalogue: Catalogue {
        columns: "SELECT column_name AS name, data_type AS kind FROM information_schema.columns \
            WHERE table_schema = {schema} AND table_name = '{name}'",
        indexes: "SELECT index_name AS name, 1 AS is_valid FROM information_schema.statistics \
            WHERE table_schema = {schema} AND table_name = '{name}'",
        routines: "SELECT routine_name FROM information_schema.routines \
            WHERE routine_schema = {schema} AND routine_name LIKE '{name}%'",
        counters: "SELECT column_name FROM information_schema.columns WHERE table_schema = {schema} AND table_name = '{name}' \
                   AND (extra LIKE '%auto_increment%' OR column_default LIKE 'nextval(%')",
        self_updating: "SELECT column_name FROM information_schema.columns WHERE table_schema = {schema} AND table_name = '{name}' \
            AND LOWER(extra) LIKE '%on update%'",
        time_zone: "SELECT IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone) AS name, \
                    CONVERT_TZ(NOW(), '+00:00', @@global.time_zone) = NOW() \
                    AND CONVERT_TZ(NOW() + INTERVAL 6 MONTH, '+00:00', @@global.time_zone) = NOW() + INTERVAL 6 MONTH AS is_utc",
        migration_lock: "SELECT GET_LOCK(CONCAT('outbox-relay ', CRC32(CONCAT(DATABASE(), 'outbox-relay {name}'))), 0)",
        // Percona's tool adds underscores until it finds a free name.
        rebuilt_copy: "SELECT table_name FROM information_schema.tables WHERE table_schema = {schema} \
            AND LEFT(table_name, 1) = '_' AND TRIM(LEADING '_' FROM table_name) IN (TRIM(LEADING '_' FROM '{name}_new'), TRIM(LEADING '_' FROM '{name}_gho'))",
        index_heads: "SELECT index_name AS name, MAX(IF(seq_in_index = 1, column_name, NULL)) AS head, \
            GROUP_CONCAT(IF(seq_in_index > 1, COALESCE(column_name, '?'), NULL)) AS tail, MAX(non_unique) = 0 AS is_unique, NULL AS only_where \
            FROM information_schema.statistics WHERE table_schema = {schema} AND table_name = '{name}' GROUP BY index_name",
        partitioning: "SELECT lower(partition_expression) FROM information_schema.partitions \
            WHERE table_schema = {schema} AND table_name = '{name}' AND partition_expression IS NOT NULL LIMIT 1",
        partitions: "SELECT DISTINCT NULL AS namespace, partition_name AS name, partition_ordinal_position, \
            IF(partition_method LIKE 'RANGE%', partition_description, NULL) AS bound FROM information_schema.partitions \
            WHERE table_schema = {schema} AND table_name = '{name}' ORDER BY partition_ordinal_position",
        leaves: "",
        storage: "SELECT CASE WHEN transactions <> 'YES' THEN t.engine END AS unsafe_storage, \
            @@log_bin AND @@binlog_format = 'STATEMENT' AS logs_statements, @@global.sql_mode NOT LIKE '%STRICT%' AS truncates \
            FROM information_schema.tables t JOIN information_schema.engines e ON e.engine = t.engine \
            WHERE table_schema = {schema} AND table_name = '{name}'",
        widths: "SELECT column_name AS name, character_maximum_length AS chars FROM information_schema.columns \
            WHERE table_schema = {schema} AND table_name = '{name}' AND character_maximum_length IS NOT NULL",
        row_security: "",
        may_lock: "",
        connection_limit: "SELECT NULLIF(@@max_user_connections, 0)",
        statement_limit: "SELECT @@max_allowed_packet",
        durability_risks: "SELECT 'innodb_flush_log_at_trx_commit is not 1' FROM DUAL WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)",
        // InnoDB gives this time in the zone of the server's system.
        oldest_transaction: "SET time_zone = 'SYSTEM'; SELECT trx_mysql_thread_id AS backend, \
            TIMESTAMPDIFF(SECOND, trx_started, NOW()) AS seconds FROM information_schema.innodb_trx \
            WHERE trx_mysql_thread_id > 0 ORDER BY trx_started LIMIT 1; SET time_zone = '+00:00'",
    },
    ..sqlite::SYNTAX
};

/// Ranges spare InnoDB a descent of the tree for each row. A range also locks the row after it, so
/// each stops one short of its run.
fn id_in(ids: &[i64]) -> Sql {
    let mut ranges = Vec::new();
    let mut single = Vec::new();
    for run in ids.chunk_by(|id, next| id.checked_add(1) == Some(*next)) {
        if let [first, _, _, .., before_last, last] = run {
            ranges.push(sql!("id BETWEEN {first} AND {before_last} OR ", first, before_last));
            single.push(last);
        } else {
            single.extend(run);
        }
    }
    sql!(
        "({ranges}id IN ({single}))",
        ranges = Sql::join(ranges, ""),
        single = Sql::join(single, ",")
    )
}

/// `INTERVAL` is a binary search. The rows of one `INSERT` share a stamp, and need one entry.
fn stamp_in(rows: &[RowRef], stamp: &Sql) -> Sql {
    if let Some(by_offset) = stamps_by_offset(rows) {
        return sql!("{stamp} = {by_offset}", stamp, by_offset);
    }
    let firsts = || rows.chunk_by(|row, next| row.inserted_at == next.inserted_at).map(|it| it[0]);
    sql!(
        "{stamp} = CAST(ELT(INTERVAL(id, {ids}), {stamps}) AS SIGNED)",
        stamp,
        ids = Sql::join(firsts().map(|row| row.id), ","),
        stamps = Sql::join(firsts().map(|row| row.inserted_at), ","),
    )
}

/// For ids that lie close together: their stamps as one text, with a field of fixed width for each id. MySQL
/// looks a stamp up in that five times as fast as it parses and searches two lists.
fn stamps_by_offset(rows: &[RowRef]) -> Option<Sql> {
    let (first, last) = rows.first().zip(rows.last())?;
    if rows.iter().all(|row| row.inserted_at == first.inserted_at) {
        return Some(Sql::of(first.inserted_at));
    }
    let span =
        usize::try_from(last.id.checked_sub(first.id)?).ok().filter(|it| *it < 2 * rows.len())?;
    let mut stamps = vec![0; span + 1];
    rows.iter().for_each(|row| stamps[row.id.abs_diff(first.id) as usize] = row.inserted_at);
    let width = stamps.iter().map(|stamp| stamp.to_string().len()).max()?;
    let fields: String = stamps.iter().map(|stamp| format!("{stamp:0width$}")).collect();
    Some(sql!(
        "CAST(SUBSTR(_binary'{fields}', (CAST(id AS SIGNED) - {first}) * {width} + 1, {width}) AS SIGNED)",
        fields = Sql(fields),
        first = first.id,
        width
    ))
}

fn alter(table: &Table, columns: &[&'static str], indexes: &[NewIndex]) -> Vec<Sql> {
    alter_with("\n    ", table, columns, indexes)
}

fn alter_with(
    gap: &'static str,
    table: &Table,
    columns: &[&'static str],
    indexes: &[NewIndex],
) -> Vec<Sql> {
    let clauses = (columns.iter().map(|column| Form("ADD COLUMN ?").of(column)))
        .chain(indexes.iter().map(|index| Form("ADD INDEX ?").of(&index.definition)));
    vec![sql!(
        "SET SESSION lock_wait_timeout = 1;\nALTER TABLE {table}{clauses}{gap}ALGORITHM = INPLACE, LOCK = NONE;",
        table,
        clauses = Sql::join(clauses.map(|clause| sql!("{gap}{clause},", gap, clause)), ""),
        gap,
    )]
}
