//! A route's deadline holds for rows that got their `inserted_at` only after their insert.

use itertools::Itertools;
use serde_json::Value;
use testkit::broker::body;
use testkit::{Flavor, Rig, on_databases};

use crate::deadlines::{IS_EXPIRED, expiration};
use crate::receipts::take;

on_databases!(
    a_row_without_a_stamp_goes_by_its_create_time,
    rows_that_wait_at_adoption_go_by_their_create_time,
    a_stamp_from_before_stamps_were_marked_may_be_late,
    a_lease_that_is_made_again_doubts_the_stamps_before_it,
    a_time_without_a_zone_decides_where_no_zone_could_matter,
    neither_another_writer_nor_a_single_wrong_time_misleads_it,
    a_create_time_in_another_zone_is_not_believed,
    a_source_s_row_without_a_deadline_does_not_count_from_its_takeover,
    a_route_that_gets_its_deadline_after_the_stamp_knows_that_it_was_late,
    a_delay_counts_from_the_create_time_too,
    a_row_of_unknown_age_frees_its_key_at_the_latest_deadline,
);

const CODES: &str = "[[routes]]\nexchange = '{t}'\nrouting_key = 'ok.code'\nexpires_after = '10m'";
const DIED_OF_DOUBT: &str = "dead_at IS NOT NULL AND last_error LIKE 'unknown age: %'";
const HOUR: i64 = 3600;

/// Each row has a content, and a `create_time` that many seconds from now.
async fn insert_codes(rig: &Rig, rows: &[(&str, i64)]) {
    let row = |(content, seconds): &(&str, i64)| {
        format!("('{{t}}', 'ok.code', '{content}', {})", rig.flavor.in_seconds(*seconds))
    };
    let values = rows.iter().map(row).join(", ");
    rig.sql(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, content, create_time) VALUES {values}"
    ))
    .await;
}

/// A table whose `create_time` has no zone, adopted with these rows.
async fn adopted_with(flavor: Flavor, rows: &[(&str, i64)]) -> Rig {
    let mut rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(false).await;
    insert_codes(&rig, rows).await;
    rig.configure(CODES).succeed(&["migrate"]).await;
    rig
}

/// The `error` of each row that `preview` finds invalid, of which there must be that many.
async fn previewed_errors(rig: &Rig, invalid: usize) -> Vec<String> {
    let cause = format!("{invalid} row(s) are invalid");
    let printed = rig.fail(&["preview", "--json"], 1, &cause).await;
    let shown = serde_json::from_str::<Value>(&printed).unwrap();
    let rows = shown["messages"].as_array().unwrap();
    rows.iter().filter_map(|row| Some(row["error"].as_str()?.to_owned())).collect()
}

async fn a_row_without_a_stamp_goes_by_its_create_time(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure(CODES);
    let [hour_ago, minutes_ago, tomorrow] =
        [-HOUR, -240, 24 * HOUR].map(|it| flavor.in_seconds(it));
    let columns = "exchange, routing_key, content, inserted_at, create_time, expires_at";
    // Where it can, the column holds a value that is no deadline, and no NULL either.
    let none = flavor.pick("'-infinity'::timestamptz", "NULL", "''");
    for (content, created) in [("old", hour_ago.as_str()), ("undated", "NULL")] {
        let created =
            flavor.pick(format!("({created})::timestamptz"), created.into(), created.into());
        let values = format!("'{{t}}', 'ok.code', '{content}', NULL, {created}, {none}");
        rig.generate(1250, columns, &values).await;
    }
    rig.sql(&format!(
        "INSERT INTO {{t}} ({columns}) VALUES ('{{t}}', 'ok.code', 'in time', NULL, {minutes_ago}, NULL),
         ('{{t}}', 'ok.code', 'own', NULL, NULL, {tomorrow}), ('{{t}}', 'ok', 'other route', NULL, NULL, NULL)"
    ))
    .await;
    let errors = previewed_errors(&rig, 1250).await;
    assert!(errors.iter().all(|it| it.ends_with("have the application write expires_at")));

    let relay = rig.start().await;
    relay.await_metric("expired_total", 1250).await;
    relay.await_metric("dead_total:invalid", 1250).await;
    rig.await_delivered(3).await;
    assert_eq!(rig.count(&format!("content = 'old' AND {IS_EXPIRED}")).await, 1250);
    assert_eq!(rig.count(&format!("{DIED_OF_DOUBT} AND expires_at > {minutes_ago}")).await, 1250);
    let messages = rig.messages().await;
    assert_eq!(messages.iter().map(body).collect_vec(), ["in time", "own", "other route"]);
    assert!((1..=361_000).contains(&expiration(&messages[0]).unwrap()));
    assert_eq!(expiration(&messages[2]), None);
    assert!(
        rig.finding("dead_rows")
            .await
            .contains("unknown age: it may be past its route's expires_after")
    );

    let replayed = rig.json(&["replay", "--state", "dead", "--yes"]).await;
    assert_eq!(replayed["changed"], 0);
    assert!(replayed["note"].as_str().unwrap().starts_with("Left 1250 rows of unknown age"));
    let one = rig.column("SELECT MAX(id) FROM {t} WHERE content = 'undated'").await.remove(0);
    rig.sql(&format!("UPDATE {{t}} SET last_error = NULL WHERE id = {one}")).await;
    rig.succeed(&["replay", &one]).await;
    rig.await_delivered(4).await;
}

async fn rows_that_wait_at_adoption_go_by_their_create_time(flavor: Flavor) {
    let mut rig = Rig::unmigrated(flavor).await;
    rig.create_old_table(false).await;
    rig.configure(CODES);
    insert_codes(&rig, &[("sent long ago", -HOUR); 2]).await;
    insert_codes(&rig, &[("old", -HOUR); 300]).await;
    insert_codes(&rig, &[("sent lately", -240), ("undated", 0), ("in time", -240)]).await;
    rig.sql("UPDATE {t} SET ack = '1' WHERE content LIKE 'sent%'").await;
    rig.sql("UPDATE {t} SET create_time = NULL WHERE content = 'undated'").await;
    rig.succeed(&["migrate"]).await;
    rig.succeed(&["replay", "1"]).await;

    let relay = rig.start().await;
    relay.await_metric("expired_total", 301).await;
    rig.await_count(DIED_OF_DOUBT, 1).await;
    let messages = take(&rig, "{t}", 1).await;
    assert_eq!(body(&messages[0]), "in time");
    assert!((1..=361_000).contains(&expiration(&messages[0]).unwrap()));

    rig.succeed(&["replay", "2", "303", "--to-queue", "{t}"]).await;
    assert_eq!(body(&take(&rig, "{t}", 1).await[0]), "sent lately");

    // A row from after the adoption needs no create_time, where the table can stamp it.
    if flavor != Flavor::Sqlite {
        rig.sql("INSERT INTO {t} (exchange, routing_key, content, create_time) VALUES ('{t}', 'ok.code', 'new', NULL)").await;
        assert_eq!(body(&take(&rig, "{t}", 1).await[0]), "new");
    }
}

async fn a_stamp_from_before_stamps_were_marked_may_be_late(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.sql(
        "ALTER TABLE {t} DROP COLUMN late_stamp; ALTER TABLE {t}_lease DROP COLUMN stamps_marked_since;
         DELETE FROM {t}_migrations WHERE version = -6",
    )
    .await;
    insert_codes(&rig, &[("stamped late", -HOUR), ("stamped at its insert", 0)]).await;
    rig.configure(CODES).succeed(&["migrate"]).await;
    insert_codes(&rig, &[("marked as on time", -HOUR)]).await;
    // Nothing is missing now, so this moves no mark.
    rig.succeed(&["migrate"]).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["stamped at its insert", "marked as on time"]);
    assert_eq!(rig.count(IS_EXPIRED).await, 1);
}

async fn a_create_time_in_another_zone_is_not_believed(flavor: Flavor) {
    // Two hours east, a row that has waited that long looks new. Five hours west, a new one looks old.
    let east = vec![("waited for two hours", -60), ("new", 2 * HOUR)];
    let west = vec![("new", -5 * HOUR)];
    for rows in [east, west] {
        let rig = adopted_with(flavor, &rows).await;
        let _relay = rig.start().await;
        rig.await_count(DIED_OF_DOUBT, rows.len()).await;
        assert!(rig.messages().await.is_empty());
    }
}

async fn a_lease_that_is_made_again_doubts_the_stamps_before_it(flavor: Flavor) {
    let rig = adopted_with(flavor, &[("old", -HOUR), ("new", 0)]).await;
    rig.sql("DROP TABLE {t}_lease").await;
    rig.succeed(&["migrate"]).await;
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["new"]);
}

async fn a_time_without_a_zone_decides_where_no_zone_could_matter(flavor: Flavor) {
    let day = 24 * HOUR;
    let mut rig =
        adopted_with(flavor, &[("expired", -5 * day), ("either", -3 * day), ("in time", -HOUR)])
            .await;
    let _relay = rig.configure(&CODES.replace("10m", "3d")).start().await;
    rig.await_count(&format!("content = 'expired' AND {IS_EXPIRED}"), 1).await;
    rig.await_count(&format!("content = 'either' AND {DIED_OF_DOUBT}"), 1).await;
    assert_eq!(body(&take(&rig, "{t}", 1).await[0]), "in time");
}

async fn neither_another_writer_nor_a_single_wrong_time_misleads_it(flavor: Flavor) {
    let odd = [("ahead by itself", 300), ("on UTC", 0), ("five hours west", -5 * HOUR)];
    let rig = adopted_with(flavor, &[&odd[..], &[("on UTC", 0); 300]].concat()).await;
    let _relay = rig.start().await;
    rig.await_count(DIED_OF_DOUBT, 2).await;
    rig.await_delivered(301).await;
}

#[tokio::test]
async fn mysql_s_create_time_that_moves_with_each_update_is_not_believed() {
    for flavor in [Flavor::Mysql, Flavor::Mariadb] {
        let mut rig = Rig::new(flavor).await;
        rig.sql("ALTER TABLE {t} MODIFY create_time timestamp NULL ON UPDATE CURRENT_TIMESTAMP")
            .await;
        insert_codes(&rig, &[("old", -HOUR)]).await;
        rig.sql("UPDATE {t} SET inserted_at = NULL, create_time = create_time").await;
        let _relay = rig.configure(CODES).start().await;
        rig.await_count(DIED_OF_DOUBT, 1).await;
    }
}

#[tokio::test]
async fn on_postgres_in_another_zone_only_a_row_that_was_stamped_at_its_insert_shows_the_clock() {
    let mut rig = adopted_with(Flavor::Postgres, &[("waited for nine hours", -60)]).await;
    rig.use_own_user().await.sql("ALTER ROLE {t} SET timezone = 'Asia/Tokyo'").await;
    let _relay = rig.start().await;
    rig.await_count(DIED_OF_DOUBT, 1).await;
    rig.sql(
        "INSERT INTO {t} (exchange, routing_key, inserted_at, create_time)
         VALUES ('{t}', 'ok.code', now(), now()), ('{t}', 'ok.code', NULL, now())",
    )
    .await;
    rig.await_delivered(2).await;
}

#[tokio::test]
async fn a_zone_that_earlier_rows_have_shown_counts_behind_a_backlog_that_does_not_show_it() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.create_old_table(false).await;
    rig.succeed(&["migrate"]).await;
    insert_codes(&rig, &[("read at once", -HOUR)]).await;
    rig.sql("UPDATE {t} SET ack = 1, inserted_at = datetime('now', '-3 hours')").await;
    insert_codes(&rig, &[("waited for two hours", -60); 3000]).await;
    let _relay = rig.configure(CODES).start().await;
    rig.await_count("ack = 1 OR dead_at IS NOT NULL", 3001).await;
    assert_eq!(rig.count(DIED_OF_DOUBT).await, 3000);
}

#[tokio::test]
async fn sqlite_s_times_that_name_an_instant_need_no_other_row_to_be_believed() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.configure("[[routes]]\nexchange = '{t}'\nexpires_after = '1h'");
    let forms = [
        "unixepoch('now', '-30 minutes')",
        "unixepoch('now', '-30 minutes') * 1000",
        "strftime('%Y-%m-%dT%H:%M:%fZ', 'now', '-30 minutes')",
        "datetime('now', '+90 minutes') || '+02:00'",
        "datetime('now', '-30 minutes')",
        "date('now')",
        "time('now')",
        "20270102",
    ];
    let values = forms.map(|time| format!("('{{t}}', 'ok', NULL, {time})")).join(", ");
    rig.sql(&format!(
        "INSERT INTO {{t}} (exchange, routing_key, inserted_at, create_time) VALUES {values}"
    ))
    .await;
    let _relay = rig.start().await;
    rig.await_delivered(4).await;
    rig.await_count(&format!("id >= 5 AND {DIED_OF_DOUBT}"), 4).await;
    assert!(rig.messages().await.iter().all(|it| expiration(it).unwrap() <= 1_800_000));
}

async fn a_source_s_row_without_a_deadline_does_not_count_from_its_takeover(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let time = flavor.pick("timestamptz", "timestamp(6) NULL", "text");
    let [hour_ago, minutes_ago, tomorrow] =
        [-HOUR, -240, 24 * HOUR].map(|it| flavor.in_seconds(it));
    rig.sql(&format!(
        "CREATE TABLE {{t}}_source (id integer PRIMARY KEY, topic text, due {time}, valid_until {time});
         INSERT INTO {{t}}_source VALUES (1, 'ok.code', NULL, {tomorrow}), (2, 'ok', NULL, NULL),
         (3, 'ok.code', {minutes_ago}, NULL), (4, 'ok.code', {hour_ago}, NULL)"
    ))
    .await;
    rig.generate_into("{t}_source", 1200, "id, topic", "n + 5, 'ok.code'").await;
    rig.configure(&format!(
        "{CODES}\n[[sources]]\ntable = '{{t}}_source'\ndone = 'delete'\ntime_zone = 'UTC'\n[sources.columns]\n\
         exchange = \"'{{t}}'\"\nrouting_key = 'topic'\ncontent = 'id'\ndeliver_at = 'due'\nexpires_at = 'valid_until'"
    ));
    let errors = previewed_errors(&rig, 1201).await;
    assert!(errors.iter().all(|it| it.contains("its source gave it no expires_at")));

    let _relay = rig.start().await;
    rig.await_count(DIED_OF_DOUBT, 1201).await;
    rig.await_delivered(3).await;
    let messages = rig.messages().await;
    assert_eq!(messages.iter().map(body).collect_vec(), ["1", "2", "3"]);
    assert!(expiration(&messages[2]).unwrap() <= 361_000);
    // The application must not be told that it has moved a timer which will never fire.
    assert_eq!(rig.count("content = '4' AND fired_at IS NOT NULL").await, 1);
}

async fn a_route_that_gets_its_deadline_after_the_stamp_knows_that_it_was_late(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    // The relay then stamps the rows, and leaves them alone.
    rig.set("relay.compensate_after", "1h");
    insert_codes(&rig, &[("old", -HOUR), ("new", 0)]).await;
    rig.sql("UPDATE {t} SET inserted_at = NULL").await;
    let relay = rig.start().await;
    rig.await_count("inserted_at IS NOT NULL", 2).await;
    relay.stop().await;

    rig.set("relay.compensate_after", "0s").configure(CODES);
    rig.drain().await;
    assert_eq!(rig.bodies().await, ["new"]);
    assert_eq!(rig.count(IS_EXPIRED).await, 1);
}

#[tokio::test]
async fn a_stamp_within_the_second_of_its_create_time_counts_as_the_more_exact() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.sql(
        "INSERT INTO {t} (exchange, routing_key, late_stamp, create_time, inserted_at)
         VALUES ('{t}', 'ok.code', 1, datetime('now', '-1 second'), datetime('now', '-1 second') || '.900')",
    )
    .await;
    rig.configure(CODES).drain().await;
    assert_eq!(rig.count("expires_at LIKE '%.900Z'").await, 1);
}

async fn a_delay_counts_from_the_create_time_too(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure(CODES);
    let rows = [("expired", -HOUR), ("due", -1900), ("not due", -240), ("undated", 0)];
    insert_codes(&rig, &rows).await;
    rig.sql(r#"UPDATE {t} SET inserted_at = NULL, headers = '{"x-delay":1800000}'"#).await;
    rig.sql("UPDATE {t} SET create_time = NULL WHERE content = 'undated'").await;
    let _relay = rig.start().await;
    rig.await_count(&format!("content = 'expired' AND {IS_EXPIRED}"), 1).await;
    rig.await_count(&format!("content = 'undated' AND {DIED_OF_DOUBT}"), 1).await;
    let at_the_latest = flavor.in_seconds(1800 - 240 + 2);
    let is_scheduled = format!("deliver_at < {at_the_latest} AND expires_at IS NULL");
    rig.await_count(&format!("content = 'not due' AND {is_scheduled}"), 1).await;
    rig.await_delivered(1).await;
    assert_eq!(rig.bodies().await, ["due"]);
}

const UNDATED: &str = "INSERT INTO {t} (exchange, routing_key, ordering_key, inserted_at, create_time) \
                       VALUES ('{t}', 'ok.code', 'k', NULL, NULL)";

async fn a_row_of_unknown_age_frees_its_key_at_the_latest_deadline(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    rig.configure(&CODES.replace("10m", "5s")).set("relay.sweep_interval", "100ms");
    rig.sql(&format!("{UNDATED}; UPDATE {{t}} SET headers = '{{'; {UNDATED}")).await;
    rig.insert([testkit::Row::new("next").key("k")]).await;
    let _relay = rig.start().await;
    rig.await_delivered(1).await;
    assert_eq!(rig.bodies().await, ["next"]);
    assert_eq!(rig.count(IS_EXPIRED).await, 2);
}

#[tokio::test]
async fn a_row_of_unknown_age_stays_in_doubt_if_its_death_cannot_be_written() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.configure(CODES).set("retry.initial", "100ms").set("retry.max", "100ms");
    rig.sql(UNDATED).await;
    rig.sql("CREATE TRIGGER {t}_no_deaths BEFORE UPDATE ON {t} WHEN NEW.dead_at IS NOT NULL BEGIN SELECT RAISE(ABORT, 'no'); END").await;
    let _relay = rig.start().await;
    rig.await_count("last_error LIKE 'unrecorded: %'", 1).await;
    rig.sql("DROP TRIGGER {t}_no_deaths").await;
    rig.await_count(DIED_OF_DOUBT, 1).await;
    assert!(rig.messages().await.is_empty());
}
