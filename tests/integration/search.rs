//! "Was it sent, and when?", by message id or ordering key, in every state.

use serde_json::{Value, json};
use testkit::broker::message_id;
use testkit::{Flavor, Rig, Row, on_databases};

on_databases!(
    a_message_id_or_a_key_finds_its_rows_with_their_times,
    a_search_goes_back_in_slices_and_can_go_on,
    the_optional_index_finds_a_row_at_once,
);

fn ids(page: &Value) -> Vec<i64> {
    page["rows"].as_array().unwrap().iter().map(|it| it["id"].as_i64().unwrap()).collect()
}

async fn list(rig: &Rig, flags: &str) -> Value {
    rig.json(&Vec::from_iter(["list"].into_iter().chain(flags.split(' ')))).await
}

/// Rows 1 to 3 are delivered, 4 is dead and holds 5. All but 2 share a key. Gives the first's derived id.
async fn history(rig: &Rig) -> String {
    let keyed = |n| Row::new(n).key("order-42");
    rig.insert([keyed(1), Row::new(2).key("Order-42 "), keyed(3), keyed(4).headers("["), keyed(5)])
        .await;
    rig.sql("UPDATE {t} SET message_id = 'own' WHERE id IN (2, 5); UPDATE {t} SET message_id = 'Own' WHERE id = 3").await;
    rig.drain().await;
    message_id(&rig.messages().await[0])
}

async fn expect_history(rig: &Rig, derived: &str) {
    for (flags, expected) in [
        (format!("--message-id {derived}").as_str(), &[1][..]),
        (&format!("--message-id {}", derived.to_uppercase()), &[1]),
        ("--message-id own", &[5, 2]),
        ("--message-id own --state held", &[5]),
        ("--message-id own --state unsent", &[]),
        ("--message-id own --after 5", &[2]),
        ("--message-id b25de190-ab01-5e8c-b39c-968fc960528e", &[]),
        ("--ordering-key order-42", &[4, 5]),
        ("--ordering-key order-42 --newest-first", &[5, 4]),
        ("--ordering-key order-42 --state any", &[1, 3, 4, 5]),
        ("--ordering-key order-42 --state ANY --newest-first --limit 2 --after 5", &[4, 3]),
        ("--ordering-key order-42 --state delivered --newest-first", &[3, 1]),
    ] {
        assert_eq!(ids(&list(rig, flags).await), expected, "{flags}");
    }
}

async fn a_message_id_or_a_key_finds_its_rows_with_their_times(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let now = || {
        chrono::DateTime::<chrono::Utc>::from(std::time::SystemTime::now())
            .format("%FT%TZ")
            .to_string()
    };
    let before = now();
    let derived = history(&rig).await;
    expect_history(&rig, &derived).await;

    rig.succeed(&["discard", "5"]).await;
    let rows = list(&rig, "--state any --after 2").await["rows"].take();
    let after = now();
    for (row, own) in
        rows.as_array().unwrap().iter().zip(["delivered_at", "dead_at", "discarded_at"])
    {
        for field in ["delivered_at", "dead_at", "discarded_at"] {
            let is_recent = row[field].as_str().map(|it| (&*before..=&*after).contains(&it));
            assert_eq!(is_recent, (field == own).then_some(true), "{field} of {row}");
        }
    }

    let relay = rig.set("retention.delivered", "30d").start().await;
    for (text, expected) in [
        (&*derived, &[1][..]),
        ("order-42", &[5, 4, 3, 1]),
        ("own", &[5, 2]),
        ("3", &[3]),
        ("'", &[]),
    ] {
        assert_eq!(
            ids(&relay.read(&format!("outboxes/default/rows?search={text}")).await),
            expected,
            "{text}"
        );
    }
    assert!(
        rig.succeed(&["list", "--message-id", "gone"])
            .await
            .contains("may have been delivered and removed")
    );
    rig.fail(&["show", "9"], 1, "may have been delivered and removed").await;
    rig.fail(&["discard", "--state", "any", "--yes"], 2, "by a state").await;
}

async fn a_search_goes_back_in_slices_and_can_go_on(flavor: Flavor) {
    let rig = Rig::new(flavor).await;
    let derived = history(&rig).await;
    rig.generate(20_000, "id, ack", "(n + 1) * 1000, 1").await;
    for id in [&*derived, "Own"] {
        let mut flags = format!("--message-id {id} --search-time 0s");
        let mut pages = Vec::new();
        loop {
            let page = list(&rig, &flags).await;
            assert!(
                page["searched"]["back_to"].is_string()
                    && page["has_more"] != page["searched"]["complete"]
            );
            pages.push(json!([page["searched"]["rows"], ids(&page).len()]));
            let Some(after) = page["next_after"].as_str() else { break };
            flags = format!("--message-id {id} --search-time 0s --after {after}");
        }
        assert_eq!(json!(pages), json!([[10_000, 0], [10_000, 0], [5, 1]]));
        assert_eq!(ids(&list(&rig, &format!("--message-id {id}")).await).len(), 1);
    }
    let text = rig.succeed(&["list", "--message-id", "Own", "--search-time", "0s"]).await;
    assert!(
        text.contains("Searched 10000 row(s), back to") && text.contains("--after 10001000"),
        "{text}"
    );
}

async fn the_optional_index_finds_a_row_at_once(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let unstored = history(&rig).await;
    assert!(rig.succeed(&["migrate", "--search-index", "--print"]).await.contains("_by_message"));
    for result in ["upgraded", "unchanged"] {
        assert_eq!(rig.json(&["migrate", "--search-index"]).await["tables"][0]["result"], result);
    }
    expect_history(&rig, &unstored).await;

    rig.insert([Row::new(6), Row::new(7)]).await;
    rig.sql("UPDATE {t} SET message_id = 'kept' WHERE id = 7").await;
    rig.set("relay.store_message_id", true).drain().await;
    let sent = Vec::from_iter(rig.messages().await.iter().map(message_id));
    assert_eq!(rig.column("SELECT message_id FROM {t} WHERE id > 5 ORDER BY id").await, sent);
    for flags in [
        &*format!("--message-id {}", sent[0]),
        "--message-id none",
        "--ordering-key order-42 --state any",
    ] {
        let searched = list(&rig, flags).await["searched"].take();
        assert_eq!(
            searched,
            json!({ "rows": 0, "back_to": null, "complete": true, "indexed": true })
        );
    }
}

#[tokio::test]
async fn an_adopted_mysql_table_tells_the_time_of_delivery_too() {
    let rig = Rig::unmigrated(Flavor::Mysql).await;
    rig.create_old_table(false).await;
    rig.succeed(&["migrate"]).await;
    let local = "CONVERT_TZ('2026-03-04 05:06:07', '+00:00', @@global.time_zone)";
    rig.sql(&format!("INSERT INTO {{t}} (ack, update_time) VALUES (1, {local})")).await;
    assert_eq!(rig.json(&["show", "1"]).await["delivered_at"], "2026-03-04T05:06:07Z");
}
