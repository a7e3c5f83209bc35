//! However a migration is run, repeated or interrupted, it ends in the same schema.

use futures_util::future::join_all;
use testkit::rig::output;
use testkit::{Flavor, Rig, Row, on_databases};

on_databases!(a_table_that_a_tool_is_rebuilding_is_left_alone: mysql = Mysql, mariadb = Mariadb);
on_databases!(
    concurrent_and_repeated_migrations_agree,
    the_printed_sql_gives_the_same_schema,
    a_migration_resumes_after_any_step,
    a_newer_schema_is_refused,
    run_alters_no_table_unless_asked,
    a_table_that_is_no_outbox_is_left_alone,
);

/// Columns, indexes and the relay's own rows, without the table's name.
async fn schema(rig: &Rig) -> String {
    let catalogue = rig.flavor.pick(
        "SELECT concat_ws(' ', column_name, data_type, character_maximum_length, is_nullable, column_default)
         FROM information_schema.columns WHERE table_name LIKE '{t}%'
         UNION ALL SELECT concat(pg_get_indexdef(indexrelid), indisvalid) FROM pg_index WHERE indrelid = '{t}'::regclass ORDER BY 1",
        "SELECT CONVERT(concat_ws(' ', column_name, column_type, is_nullable, column_default, collation_name) USING utf8mb4)
         FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name LIKE '{t}%'
         UNION ALL SELECT CONVERT(concat_ws(' ', index_name, seq_in_index, column_name) USING utf8mb4)
         FROM information_schema.statistics WHERE table_schema = DATABASE() AND table_name = '{t}'",
        "SELECT sql FROM sqlite_schema",
    );
    let mut lines: Vec<String> =
        rig.column(catalogue).await.iter().map(|line| line.replace(&rig.name, "T")).collect();
    lines.sort();
    lines.extend(
        rig.column("SELECT version FROM {t}_migrations UNION ALL SELECT id FROM {t}_lease").await,
    );
    assert!(lines.concat().contains("T_parked"));
    lines.join("\n")
}

async fn prepared(flavor: Flavor, has_old_table: bool) -> Rig {
    let rig = Rig::unmigrated(flavor).await;
    rig.sql("SELECT 1").await;
    if has_old_table {
        rig.create_old_table(false).await;
    }
    rig
}

async fn migrated_schema(flavor: Flavor, has_old_table: bool) -> String {
    let rig = prepared(flavor, has_old_table).await;
    rig.succeed(&["migrate"]).await;
    schema(&rig).await
}

/// One statement at a time, as a client program would send them.
async fn run_by_hand(rig: &Rig, script: &str) {
    let mut connection = rig.connect().await;
    for statement in script.split(";\n").filter(|statement| !statement.trim().is_empty()) {
        connection.run(statement).await;
    }
}

async fn concurrent_and_repeated_migrations_agree(flavor: Flavor) {
    for has_old_table in [false, true] {
        let rig = prepared(flavor, has_old_table).await;
        let reports = join_all([(); 3].map(|()| rig.succeed(&["migrate"]))).await;
        assert_eq!(
            reports.iter().filter(|report| report.contains("up to date")).count(),
            2,
            "{reports:?}"
        );
        let outbox_id = rig.column("SELECT outbox_id FROM {t}_lease").await;
        rig.insert([Row::new(1)]).await;
        assert!(rig.succeed(&["migrate"]).await.contains("is up to date. Rows waiting: 1."));
        assert_eq!(rig.succeed(&["migrate", "--print"]).await, "-- Nothing to do.\n");
        assert_eq!(rig.column("SELECT outbox_id FROM {t}_lease").await, outbox_id);
        assert_eq!(schema(&rig).await, migrated_schema(flavor, has_old_table).await);
    }
}

async fn the_printed_sql_gives_the_same_schema(flavor: Flavor) {
    let offline = [
        "migrate",
        "--print",
        "--dialect",
        flavor.name(),
        "--database-url",
        "sqlite://no/such/folder",
    ];
    for (has_old_table, arguments) in
        [(false, &offline[..]), (false, &offline[..2]), (true, &offline[..2])]
    {
        let rig = prepared(flavor, has_old_table).await;
        let script = rig.succeed(arguments).await;
        if flavor != Flavor::Sqlite {
            let alters =
                script.lines().filter(|it| it.starts_with("ALTER TABLE") && !it.contains("_lease"));
            assert_eq!(alters.count(), usize::from(has_old_table));
        }
        run_by_hand(&rig, &script).await;
        assert_eq!(schema(&rig).await, migrated_schema(flavor, has_old_table).await);
        rig.insert([Row::new(1)]).await;
        rig.drain().await;
        assert_eq!(rig.numbers().await, [1]);
    }
}

async fn a_migration_resumes_after_any_step(flavor: Flavor) {
    for has_old_table in [false, true] {
        let expected = migrated_schema(flavor, has_old_table).await;
        for done in 1.. {
            let rig = prepared(flavor, has_old_table).await;
            let script = rig.succeed(&["migrate", "--print"]).await;
            let Some((end, _)) = script.match_indices(";\n").nth(done - 1) else { break };
            run_by_hand(&rig, &script[..end]).await;
            rig.succeed(&["migrate"]).await;
            assert_eq!(schema(&rig).await, expected, "after {done} statements");
        }
    }
}

#[tokio::test]
async fn an_index_left_invalid_by_a_broken_build_is_rebuilt_on_postgres() {
    let rig = prepared(Flavor::Postgres, true).await;
    rig.sql("INSERT INTO {t} (ack) VALUES (0), (0)").await;
    assert!(
        rig.connect()
            .await
            .try_run(&rig.fill("CREATE UNIQUE INDEX CONCURRENTLY {t}_due ON {t} (ack)"))
            .await
            .is_err()
    );
    rig.succeed(&["migrate"]).await;
    assert_eq!(schema(&rig).await, migrated_schema(Flavor::Postgres, true).await);
}

async fn expect_failure(rig: &Rig, command: &str, cause: &str) {
    let result = output(rig.command(&[command])).await;
    let stderr = String::from_utf8_lossy(&result.stderr);
    assert!(result.status.code() == Some(1) && stderr.contains(cause), "{command}: {stderr}");
}

async fn a_newer_schema_is_refused(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    rig.sql("INSERT INTO {t}_migrations (version) VALUES (99)").await;
    for command in ["migrate", "run", "status"] {
        expect_failure(&rig, command, "schema version 99").await;
    }
}

async fn run_alters_no_table_unless_asked(flavor: Flavor) {
    let rig = prepared(flavor, true).await;
    expect_failure(&rig, "run", "run `outbox-relay migrate`").await;
    assert!(rig.connect().await.try_run(&rig.fill("SELECT attempts FROM {t}")).await.is_err());
    rig.succeed(&["run", "--migrate", "--drain"]).await;
    assert_eq!(rig.count("attempts = 0").await, 0);
}

async fn a_table_that_is_no_outbox_is_left_alone(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    rig.sql("CREATE TABLE {t} (id integer, content text)").await;
    expect_failure(&rig, "migrate", "lacks the columns exchange, queue").await;
}

async fn a_table_that_a_tool_is_rebuilding_is_left_alone(flavor: Flavor) {
    let rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(false).await;
    for copy in ["_{t}_new", "__{t}_new", "_{t}_gho"] {
        rig.sql(&format!("CREATE TABLE {copy} LIKE {{t}}")).await;
        rig.fail(&["migrate"], 1, &format!("is being rebuilt as {copy}")).await;
        assert!(rig.connect().await.try_run(&rig.fill("SELECT wake_at FROM {t}")).await.is_err());
        rig.sql(&format!("DROP TABLE {copy}")).await;
    }
    rig.succeed(&["migrate"]).await;
    rig.sql("CREATE TABLE _{t}_new LIKE {t}").await;
    // There is nothing left to change.
    rig.succeed(&["migrate"]).await;
    rig.sql("DROP TABLE _{t}_new").await;
}
