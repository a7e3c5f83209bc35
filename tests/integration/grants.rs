//! The grants on the operations page are enough for an outbox, an inbox and their retention.

use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, on_databases};

on_databases!(the_listed_grants_are_enough: private_postgres = Postgres, private_mysql = Mysql);

async fn the_listed_grants_are_enough(flavor: Flavor) {
    let _turn = turn().await;
    let server = Server::database(flavor, &[]).await;
    let mut rig = Rig::on(flavor, Some(server.url()), None, &[]).await;
    rig.configure("[[inboxes]]\nqueue = '{t}'\ntable = '{t}_in'").succeed(&["migrate"]).await;
    rig.sql(flavor.pick(
        "CREATE USER relay PASSWORD 'relay'",
        "CREATE USER relay IDENTIFIED BY 'relay'",
        "",
    ))
    .await;
    let page = include_str!("../../docs/operations.md");
    let grants = page
        .lines()
        .filter(|line| line.starts_with("GRANT"))
        .map(|line| line.split(';').next().unwrap());
    for grant in grants {
        rig.sql(
            &grant
                .replace("rabbitmq_send_record", "{t}")
                .replace("rabbitmq_receive_record", "{t}_in"),
        )
        .await;
    }
    rig.set("database.url", server.url().replace("outbox:outbox", "relay:relay"));
    let relay = rig.set("retention.delivered", "1s").set("retention.processed", "1s").start().await;

    rig.insert([Row::new("through")]).await;
    relay.await_metric("inbox_messages_total:stored", 1).await;
    rig.sql("UPDATE {t}_in SET processed_at = CURRENT_TIMESTAMP").await;
    rig.await_count("1 = 1", 0).await;
    testkit::await_that("the inbox to be emptied", async || {
        rig.sql("SELECT id FROM {t}_in").await.is_empty()
    })
    .await;
}
