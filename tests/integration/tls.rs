//! TLS with a private CA and client certificates, and passwords from files.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use testkit::rig::{output, succeed};
use testkit::server::{Server, turn};
use testkit::{Flavor, Rig, Row, on_private_servers};

use crate::replication::with_addresses;

on_private_servers!(the_database_is_reached_with_a_private_ca_and_a_client_certificate);

const PASSWORD: &str = "007 #@/?%";

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

/// Writes ca.pem, other-ca.pem, and a .pem and .key for server and relay. Gives the folder.
fn write_certificates(server: &Server) -> String {
    let issuer = authority("test CA");
    for name in ["server", "relay"] {
        let key = KeyPair::generate().unwrap();
        let mut parameters =
            CertificateParams::new(["127.0.0.1", "database.test"].map(String::from)).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        server.write(&format!("{name}.pem"), &parameters.signed_by(&key, &issuer).unwrap().pem());
        server.write(&format!("{name}.key"), &key.serialize_pem());
    }
    server.write("other-ca.pem", &authority("another CA").pem());
    server.write("ca.pem", &issuer.pem()).parent().unwrap().display().to_string()
}

async fn expect_delivery(rig: &Rig) {
    rig.insert([Row::new(1)]).await;
    rig.drain().await;
    assert_eq!(rig.numbers().await, [1]);
}

async fn expect_refusal(rig: &Rig, cause: &str) {
    let result = output(rig.command(&["run", "--drain"])).await;
    let stderr = String::from_utf8_lossy(&result.stderr);
    assert!(
        result.status.code() == Some(1) && stderr.contains(cause) && !stderr.contains(PASSWORD),
        "{stderr}"
    );
}

async fn the_database_is_reached_with_a_private_ca_and_a_client_certificate(flavor: Flavor) {
    let _turn = turn().await;
    let mut server = Server::new(flavor.name());
    let folder = write_certificates(&server);
    server.write("hba", "host all outbox all scram-sha-256\nhostssl all relay all scram-sha-256 clientcert=verify-full\n");
    let options = flavor.pick(
        "--ssl=on --ssl_ca_file=@/ca.pem --ssl_cert_file=@/server.pem --ssl_key_file=@/server.key --hba_file=@/hba",
        "--ssl-ca=@/ca.pem --ssl-cert=@/server.pem --ssl-key=@/server.key",
        "",
    );
    server.options = options.split(' ').map(|option| option.replace('@', &folder)).collect();
    server.start().await;
    let mut rig = Rig::on(flavor, Some(server.url()), None, &[]).await;
    rig.succeed(&["migrate"]).await;
    let login = flavor.pick(
        format!("PASSWORD '{PASSWORD}' SUPERUSER"),
        format!("IDENTIFIED BY '{PASSWORD}' REQUIRE X509; GRANT ALL ON outbox.* TO relay"),
        String::new(),
    );
    rig.sql(&format!("CREATE USER relay {login}")).await;
    rig.write("password", format!("{PASSWORD}\r\n"));

    let trust = flavor
        .pick(
            "sslmode=verify-full&sslrootcert=@/ca.pem",
            "ssl-mode=verify_identity&ssl-ca=@/ca.pem",
            "",
        )
        .replace('@', &folder);
    let identity = flavor
        .pick(
            "sslcert=@/relay.pem&sslkey=@/relay.key",
            "ssl-cert=@/relay.pem&ssl-key=@/relay.key",
            "",
        )
        .replace('@', &folder);
    let anonymous = format!("{}?{trust}", server.url().replace("outbox:outbox", "relay"));
    let url = format!("{anonymous}&{identity}");
    expect_delivery(rig.set("database.password_file", "password").set("database.url", &url)).await;
    expect_refusal(
        rig.set("database.url", url.replace("ca.pem", "other-ca.pem")),
        "invalid peer certificate",
    )
    .await;
    // A certificate is checked against the name, whichever of its addresses answers.
    let by_name =
        rig.set("database.url", url.replace("127.0.0.1", "database.test")).command(&["status"]);
    succeed(with_addresses(&rig, by_name, &["127.0.0.2", "127.0.0.1"]).await).await;
    if flavor == Flavor::Postgres {
        expect_the_root_file_to_mean_what_it_does_to_libpq(&mut rig, &url, &folder).await;
        expect_the_environment_to_mean_what_it_does_to_libpq(&mut rig, &server.url(), &folder)
            .await;
    }
    expect_refusal(
        rig.set("database.url", anonymous),
        flavor.pick("client certificate", "Access denied", ""),
    )
    .await;
}

async fn expect_the_root_file_to_mean_what_it_does_to_libpq(
    rig: &mut Rig,
    url: &str,
    folder: &str,
) {
    let in_folder = |file| format!("{folder}/{file}");
    for (mode, root, host, works) in [
        ("verify-ca", in_folder("other-ca.pem"), "127.0.0.1", false),
        ("require", in_folder("other-ca.pem"), "127.0.0.1", false),
        ("require", in_folder("missing.pem"), "127.0.0.1", false),
        ("verify-full", in_folder("ca.pem"), "localhost", false),
        ("verify-ca", in_folder("ca.pem"), "localhost", true),
        ("require", in_folder("server.pem"), "127.0.0.1", true),
        ("verify-full", "system".into(), "127.0.0.1", true),
    ] {
        let url = url
            .replace("verify-full", mode)
            .replace(&in_folder("ca.pem"), &root)
            .replace("127.0.0.1", host);
        let mut command = rig.set("database.url", &url).command(&["status"]);
        // The server's authority stands for a public one here.
        command.env("SSL_CERT_FILE", in_folder("ca.pem"));
        let result = output(command).await;
        let is_refused = String::from_utf8_lossy(&result.stderr).contains("TLS parameters");
        assert_eq!((result.status.success(), is_refused), (works, !works), "{url}: {result:?}");
    }

    // The variables may hold the PEM itself, and a parameter that only asks for TLS does not lower their mode.
    for (host, works) in [("127.0.0.1", true), ("localhost", false)] {
        let plain = url.split('?').next().unwrap().replace("127.0.0.1", host);
        let mut command =
            rig.set("database.url", format!("{plain}?requiressl=1")).command(&["status"]);
        for (variable, file) in
            [("PGSSLROOTCERT", "ca.pem"), ("PGSSLCERT", "relay.pem"), ("PGSSLKEY", "relay.key")]
        {
            command.env(variable, std::fs::read_to_string(in_folder(file)).unwrap());
        }
        command.env("PGSSLMODE", "verify-full");
        let result = output(command).await;
        assert_eq!(result.status.success(), works, "{result:?}");
    }
}

/// The server takes this login with or without TLS, and `psql` is the judge of each case.
async fn expect_the_environment_to_mean_what_it_does_to_libpq(
    rig: &mut Rig,
    url: &str,
    folder: &str,
) {
    let home = rig.folder.path().to_owned();
    let default_root = home.join(".postgresql/root.crt");
    std::fs::create_dir(home.join(".postgresql")).unwrap();
    rig.set("database.password_file", "");
    for (query, variable, root, works) in [
        ("", ("PGSSLMODE", "verify_full"), None, false),
        ("", ("PGSSLMODE", "REQUIRE"), None, false),
        ("", ("PGSSLMODE", "verify-ca"), None, false),
        ("", ("PGSSLMODE", "verify-full"), None, false),
        ("", ("PGSSLMODE", "verify-full"), Some("ca.pem"), true),
        ("?sslmode=require", ("PGSSLMODE", "nonsense"), None, true),
        ("?sslmode=verify-ca", ("PGAPPNAME", "a"), None, false),
        ("?sslmode=require", ("PGAPPNAME", "a"), Some("other-ca.pem"), false),
        ("", ("PGREQUIRESSL", "1"), Some("other-ca.pem"), false),
        ("", ("PGCHANNELBINDING", "always"), None, false),
        ("", ("PGGSSENCMODE", "require"), None, false),
        ("", ("PGSERVICE", "shop"), None, false),
        ("", ("PGTARGETSESSIONATTRS", "standby"), None, false),
        ("", ("PGSSLMINPROTOCOLVERSION", "TLSv1.2"), None, true),
    ] {
        let _ = std::fs::remove_file(&default_root);
        if let Some(file) = root {
            std::fs::copy(format!("{folder}/{file}"), &default_root).unwrap();
        }
        let url = format!("{url}{query}");
        let mut psql = testkit::server::tool("postgres", "env");
        psql.args([&format!("HOME={}", home.display()), "psql", &url, "-c", "SELECT 1"]);
        let mut relay = rig.set("database.url", &url).command(&["status"]);
        // The server's authority stands for a public one here.
        relay.env("HOME", &home).env("SSL_CERT_FILE", format!("{folder}/ca.pem"));
        for mut command in [psql, relay] {
            command.env(variable.0, variable.1);
            let result = output(command).await;
            assert_eq!(result.status.success(), works, "{query} {variable:?} {root:?}: {result:?}");
        }
    }
    // Prisma's name for the authority's file.
    for (file, works) in [("ca.pem", true), ("other-ca.pem", false)] {
        let command =
            rig.set("database.url", format!("{url}?sslcert={folder}/{file}")).command(&["status"]);
        assert_eq!(output(command).await.status.success(), works, "{file}");
    }
    rig.set("database.password_file", "password");
}

#[tokio::test]
async fn an_expired_certificate_is_refused_though_sslrootcert_lists_it_on_postgres() {
    let _turn = turn().await;
    let mut server = Server::new("postgres");
    let key = KeyPair::generate().unwrap();
    let mut parameters = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    parameters.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = parameters.self_signed(&key).unwrap().pem();
    let certificate = server.write("server.pem", &expired);
    let key = server.write("server.key", &key.serialize_pem());
    server.options = vec![
        "--ssl=on".into(),
        format!("--ssl_cert_file={}", certificate.display()),
        format!("--ssl_key_file={}", key.display()),
    ];
    server.start().await;
    let mut rig = Rig::on(Flavor::Postgres, Some(server.url()), None, &[]).await;
    for (others, cause) in
        [(String::new(), "is expired"), (authority("valid").pem(), "invalid peer certificate")]
    {
        let roots = rig.write("roots.pem", format!("{expired}{others}"));
        let url = format!("{}?sslmode=verify-full&sslrootcert={}", server.url(), roots.display());
        rig.set("database.url", url).fail(&["migrate"], 1, cause).await;
    }
}

#[tokio::test]
async fn the_broker_is_reached_with_a_private_ca_and_a_client_certificate() {
    let _turn = turn().await;
    let mut server = Server::new("rabbitmq");
    let folder = write_certificates(&server);
    let tls_port = server.port + 3;
    server.write("plugins", "[rabbitmq_auth_mechanism_ssl].");
    let settings = format!(
        "listeners.ssl.1 = 127.0.0.1:{tls_port}\nssl_options.cacertfile = {folder}/ca.pem\nssl_options.certfile = {folder}/server.pem\n\
         ssl_options.keyfile = {folder}/server.key\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n\
         auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL\nssl_cert_login_from = common_name\n"
    );
    server.write("extra.conf", &settings);
    server.start().await;
    server.rabbitmqctl(&["add_user", "relay", PASSWORD]).await;
    server.rabbitmqctl(&["set_permissions", "relay", "^$", ".*", "^$"]).await;
    let mut rig = Rig::on(Flavor::Sqlite, None, Some(server.url()), &[]).await;
    rig.succeed(&["migrate"]).await;
    rig.write("password", format!("{PASSWORD}\n"));

    let file = |name: &str| format!("{folder}/{name}");
    rig.set("broker.ca_file", file("ca.pem"))
        .set("broker.cert_file", file("relay.pem"))
        .set("broker.key_file", file("relay.key"));
    expect_delivery(
        rig.set("broker.url", format!("amqps://127.0.0.1:{tls_port}?auth_mechanism=external")),
    )
    .await;
    expect_delivery(
        rig.set("broker.url", format!("amqps://relay@127.0.0.1:{tls_port}"))
            .set("broker.password_file", "password"),
    )
    .await;
    expect_refusal(rig.set("broker.ca_file", file("other-ca.pem")), "invalid peer certificate")
        .await;
}
