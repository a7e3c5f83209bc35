//! URLs as people paste them, against real servers.

use testkit::proxy::{Mode, Proxy};
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, await_that, on_private_servers, on_servers};

on_servers!(a_framework_s_url_works, a_password_of_its_own_needs_no_escaping);
on_private_servers!(the_writable_one_of_several_hosts_is_found_and_followed);

fn address(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}

async fn a_framework_s_url_works(flavor: Flavor) {
    let mut rig = Rig::new(flavor).await;
    let url = url::Url::parse(&rig.database_url).unwrap();
    let user = url.username();
    let password = url.password().unwrap();
    let place = &url[url::Position::BeforeHost..];
    let forms = flavor.pick(
        [
            format!("postgresql+psycopg://{user}:{password}@{place}?schema=public&pgbouncer=true&connection_limit=1"),
            format!("jdbc:postgresql://{place}?user={user}&password={password}&connectTimeout=10&ApplicationName=shop"),
        ],
        [
            format!("mysql+pymysql://{user}:{password}@{place}?charset=latin1"),
            format!("jdbc:mysql://{place}?user={user}&password={password}&useUnicode=true&useSSL=false&serverTimezone=Asia/Shanghai"),
        ],
        Default::default(),
    );
    for form in forms {
        rig.insert([Row::new("订单")]).await;
        rig.set("database.url", form).drain().await;
        assert_eq!(rig.bodies().await, ["订单"]);
    }
}

#[tokio::test]
async fn libpq_s_keyword_form_and_a_plus_in_a_password_work_on_postgres() {
    let mut rig = Rig::new(Flavor::Postgres).await;
    rig.use_own_user().await.sql("ALTER USER {t} PASSWORD 'a+b c'").await;
    let url = url::Url::parse(&rig.database_url).unwrap();
    let host = url.host_str().unwrap();
    let port = url.port().unwrap();
    let database = &url.path()[1..];
    for form in [
        format!("host={host} port={port} dbname={database} user={{t}} password='a+b c'"),
        format!("postgres://{host}:{port}/{database}?user={{t}}&password=a+b%20c"),
    ] {
        rig.insert([Row::new(1)]).await;
        rig.set("database.url", rig.fill(&form)).drain().await;
        assert_eq!(rig.numbers().await, [1]);
    }
}

#[tokio::test]
async fn three_slashes_mean_the_sqlite_file_that_exists_and_make_none_by_guessing() {
    let mut rig = Rig::new(Flavor::Sqlite).await;
    rig.insert([Row::new(1)]).await;
    rig.set("database.url", "sqlite:///outbox.db").succeed(&["run", "--migrate", "--drain"]).await;
    assert_eq!(rig.numbers().await, [1]);
    rig.set("database.url", rig.fill("sqlite:///{t}.db"))
        .fail(&["migrate"], 2, "write sqlite://{t}.db for")
        .await;
    assert!(!std::path::Path::new(&rig.fill("/{t}.db")).exists());
}

#[tokio::test]
async fn the_url_s_schema_holds_the_table_on_postgres() {
    let mut rig = Rig::unmigrated(Flavor::Postgres).await;
    rig.sql("CREATE SCHEMA {t}").await;
    rig.set("database.url", rig.fill(&format!("{}?schema={{t}}", rig.database_url)));
    rig.succeed(&["migrate"]).await;
    assert_eq!(rig.column("SELECT COUNT(*) FROM {t}.{t}_lease").await, ["1"]);
    rig.sql("DROP SCHEMA {t} CASCADE").await;
}

async fn a_password_of_its_own_needs_no_escaping(flavor: Flavor) {
    const PASSWORD: &str = " 007#@/?%41 ";
    let mut rig = Rig::new(flavor).await;
    rig.use_own_user().await;
    rig.sql(&format!(
        "ALTER USER {{t}} {} '{PASSWORD}'",
        flavor.pick("PASSWORD", "IDENTIFIED BY", "")
    ))
    .await;
    let mut broker = url::Url::parse(&rig.broker.url).unwrap();
    let broker_password = broker.password().unwrap().to_owned();
    broker.set_password(Some("wrong")).unwrap();
    rig.set("database.password", PASSWORD)
        .set("broker.url", broker)
        .set("broker.password", broker_password);
    rig.insert([Row::new(1)]).await;
    rig.drain().await;
    assert_eq!(rig.numbers().await, [1]);
}

async fn set_read_only(rig: &Rig, is_read_only: bool) {
    let mut connection = rig.connect().await;
    if rig.flavor == Flavor::Postgres {
        connection
            .run(&format!("ALTER SYSTEM SET default_transaction_read_only = {is_read_only}"))
            .await;
        connection.run("SELECT pg_reload_conf()").await;
        let expected = if is_read_only { "on" } else { "off" };
        await_that("the reload", async || {
            rig.column("SHOW transaction_read_only").await == [expected]
        })
        .await;
    } else {
        // The tests' user may write all the same, as many an application's may.
        connection.run(&format!("SET GLOBAL read_only = {is_read_only}")).await;
    }
}

async fn the_writable_one_of_several_hosts_is_found_and_followed(flavor: Flavor) {
    let _turn = turn().await;
    let (mut first, second) =
        tokio::join!(Server::database(flavor, &[]), Server::database(flavor, &[]));
    let mut old = Rig::on(flavor, Some(first.url()), None, &[]).await;
    // The same table and queue on the other server, as on a replica.
    let mut new = Rig::on(flavor, Some(second.url()), None, &[]).await;
    new.name = old.name.clone();
    new.set("database.table", &old.name).succeed(&["migrate"]).await;
    old.succeed(&["migrate"]).await;
    set_read_only(&new, true).await;
    let silent = Proxy::to(&first.url()).await;
    silent.set(Mode::BlackHole);
    let hosts =
        [&silent.url, &second.url(), &first.url()].map(|url| address(url).to_owned()).join(",");
    let relay =
        old.set("database.url", first.url().replace(address(&first.url()), &hosts)).start().await;
    old.insert([Row::new(1)]).await;
    old.await_delivered(1).await;

    set_read_only(&old, true).await;
    relay.await_log("no host takes writes").await;
    set_read_only(&new, false).await;
    new.insert([Row::new(2)]).await;
    new.await_delivered(1).await;
    first.kill().await;
    new.insert([Row::new(3)]).await;
    new.await_delivered(2).await;
    assert_eq!(old.numbers_as_arrived().await, [1, 2, 3]);
}
