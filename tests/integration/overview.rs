//! One answer tells how every outbox stands, whoever leads it and whichever database is silent.

use serde_json::{Value, json};
use testkit::proxy::{Mode, Proxy};
use testkit::{Flavor, Relay, Rig, Row, await_value};

async fn lines(relay: &Relay) -> Value {
    let line = |it: &Value| {
        let status = &it["status"];
        json!([
            status["dead"],
            status["paused"],
            it["failure"]["error"].is_string(),
            it["error"].is_string()
        ])
    };
    relay.read("overview").await["outboxes"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn a_leader_and_a_standby_show_each_outbox_beside_a_silent_one() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    let paused = Rig::new(Flavor::Sqlite).await;
    let silent = Rig::new(Flavor::Postgres).await;
    rig.insert([Row::new(1).headers("[")]).await;
    paused.succeed(&["pause"]).await;
    let proxy = Proxy::to(&silent.database_url).await;
    let outboxes =
        [(&rig, &rig.database_url), (&paused, &paused.database_url), (&silent, &proxy.url)].map(
            |(it, url)| {
                format!("[[outboxes]]\nname = '{0}'\ntable = '{0}'\nurl = '{url}'\n", it.name)
            },
        );
    let leader = rig.set("database.url", "").configure(&outboxes.concat()).start().await;
    leader.await_metric("leader", 3).await;
    let standby = rig.start().await;

    let dead = json!([1, false, true, false]);
    let paused = json!([0, true, false, false]);
    for relay in [&leader, &standby] {
        await_value("the lines", json!([dead, paused, [0, false, false, false]]), async || {
            lines(relay).await
        })
        .await;
    }
    proxy.set(Mode::BlackHole);
    for relay in [&leader, &standby] {
        await_value("the silence", json!([dead, paused, [null, null, false, true]]), async || {
            lines(relay).await
        })
        .await;
    }
}
