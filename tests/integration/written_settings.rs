//! Settings as people write and save them work, or are refused with the cause, in TOML and YAML.

use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row};

/// As Windows editors save them.
fn files(rig: &Rig, database: &str, broker: &str) -> [&'static str; 2] {
    let toml = format!("# 设置\n[database]\nurl = \"{database}\"\n[broker]\nurl = \"{broker}\"\n");
    let yaml = format!("# 设置\ndatabase:\n  url: {database}\nbroker:\n  url: {broker}\n");
    [("a.toml", toml), ("a.yaml", yaml)].map(|(name, text)| {
        rig.write(name, format!("\u{feff}{}", text.replace('\n', "\r\n")));
        name
    })
}

#[tokio::test]
async fn passwords_and_urls_work_or_are_refused_with_the_cause() {
    let _turn = turn().await;
    let (database, broker) =
        tokio::join!(Server::database(Flavor::Postgres, &[]), Server::rabbitmq(""));
    let mut rig = Rig::on(Flavor::Postgres, Some(database.url()), Some(broker.url()), &[]).await;
    rig.succeed(&["migrate"]).await;
    rig.set("database.url", "").set("broker.url", "");
    let urls = |user: &str, password: &str| {
        let login = format!("{user}:{password}");
        (
            database.url().replace("outbox:outbox", &login),
            broker.url().replace("guest:guest", &login) + "/",
        )
    };
    let mut delivered = 0;
    for (user, password, written) in
        [("at", "p@ss", "p@ss"), ("digits", "007", "007"), ("hash", "p#ss", "p%23ss")]
    {
        rig.sql(&format!("CREATE USER \"{user}\" SUPERUSER PASSWORD '{password}'")).await;
        let grant = format!(
            r#"U = <<"{user}">>, All = <<".*">>, rabbit_auth_backend_internal:add_user(U, <<"{password}">>, U),
               rabbit_auth_backend_internal:set_permissions(U, <<"/">>, All, All, All, U)."#
        );
        broker.rabbitmqctl(&["eval", &grant]).await;
        let (database_url, broker_url) = urls(user, written);
        for file in files(&rig, &database_url, &broker_url) {
            rig.insert([Row::new(user)]).await;
            rig.succeed(&["run", "--drain", "--config", file]).await;
            delivered += 1;
            assert_eq!(rig.count("ack = 1").await, delivered, "{password} in {file}");
        }
    }

    let good = urls("digits", "007");
    let cut_short = urls("hash", "p#ss");
    for (database_url, broker_url, cause) in
        [(&cut_short.0, &good.1, "%23"), (&good.0, &cut_short.1, "%23")]
    {
        for file in files(&rig, database_url, broker_url) {
            rig.fail(&["status", "--config", file], 2, cause).await;
        }
    }
}

#[tokio::test]
async fn yaml_aliases_work_but_cannot_take_all_memory() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.write(
        "a.yaml",
        "routes:\n- {exchange: a, headers: &h {x: 1}}\n- {exchange: b, headers: *h}",
    );
    rig.succeed(&["status", "--config", "a.yaml"]).await;
    let levels = |count: usize, width: usize| {
        let level =
            |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(width));
        format!("a0: &a0 x\n{}", String::from_iter((0..count).map(level)))
    };
    for (text, cause) in [
        (levels(12, 9), "larger than 32 MiB"),
        (levels(500, 1), "deeper than 64"),
        ("- ".repeat(100_000) + "x", "deeper than 64"),
    ] {
        rig.write("a.yaml", text);
        rig.fail(&["status", "--config", "a.yaml"], 2, cause).await;
    }
}

#[tokio::test]
async fn an_inbox_does_not_fall_back_on_a_sqlite_file_beside_database_url() {
    let mut rig = Rig::unmigrated(Flavor::Sqlite).await;
    rig.as_inbox("", "").set("database.url", "").export("DATABASE_URL", "postgres://db/shop");
    rig.fail(&["run", "--migrate"], 2, "set OUTBOX_DATABASE__URL").await;
}

#[tokio::test]
async fn a_token_of_digits_keeps_its_zeros_or_is_refused() {
    let rig = Rig::new(Flavor::Sqlite).await;
    rig.write("a.yaml", "http:\n  token: 007");
    rig.write("a.toml", "[http]\ntoken = 700");
    for file in ["a.yaml", "a.toml"] {
        rig.fail(&["status", "--config", file], 2, "http.token: write it in quotes").await;
    }
    rig.write("a.yaml", "http:\n  token: '007'");
    let relay = rig.spawn(rig.command(&["run", "--config", "a.yaml"])).await;
    for (token, status) in [("007", 200), ("7", 401)] {
        let header = format!("Authorization: Bearer {token}");
        assert_eq!(relay.request("GET /api/v1/outboxes", &[&header], "").await.0, status);
    }
}
