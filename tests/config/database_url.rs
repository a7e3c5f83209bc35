//! URLs as frameworks and drivers write them, and what they become.

use super::*;

fn read(text: &str) -> String {
    let url: DatabaseUrl = text.parse().unwrap_or_else(|error| panic!("{text}: {error}"));
    url.servers().map_or(url.to_string(), |it| {
        it.urls.iter().map(|url| url.as_str().trim_end_matches('?')).join(" ")
    })
}

#[test]
fn each_framework_s_form_reaches_the_same_database() {
    for (texts, expected) in [
        (
            &[
                "postgres://u:p@h/db?schema=public&pgbouncer=true&connection_limit=1",
                "postgresql+psycopg://u:p@h/db",
                "\"postgres://u:p@h/db?connect_timeout=10\"",
                "pdo-pgsql://u:p@h/db?serverVersion=16&charset=utf8",
                "postgis://u:p@h/db?pool=5&encoding=unicode",
                "r2dbc:pool:postgres://u:p@h/db?maxSize=3",
                "JDBC:postgres://h/db?user=u&password=p&reWriteBatchedInserts=true&targetServerType=primary",
            ][..],
            "postgres://u:p@h/db",
        ),
        (
            &[
                "mysql+pymysql://u:p@h/db?charset=utf8mb4",
                "u:p@tcp(h)/db?parseTime=true",
                "mysql://u:p@tcp(h)/db?x-migrations-table=m",
                "mysql2://u:p@h/db?reconnect=true&encoding=latin1",
                "jdbc:mysql://h/db?user=u&password=p&useUnicode=true&characterEncoding=utf-8&serverTimezone=Asia/Shanghai",
            ],
            "mysql://u:p@h/db",
        ),
        (
            &[
                "postgres://u@a:1,b:2/db?target_session_attrs=read-write",
                "postgres://u@/db?host=a,b&port=1,2",
                "postgres+psycopg2://u@/db?host=a:1&host=b:2",
            ],
            "postgres://u@a:1/db postgres://u@b:2/db",
        ),
        (&["jdbc:mysql:replication://a,[::1]:2/db"], "mysql://a/db mysql://[::1]:2/db"),
        (&["jdbc:mysql://h/db?user=u&password=a@b%25,c/d"], "mysql://u:a%40b%25%2Cc%2Fd@h/db"),
        (&["postgres://u:a,b@/db?host=/run/pg"], "postgres://u:a,b@%2Frun%2Fpg/db"),
        (&["jdbc:mysql:///db?socket=s&user=u"], "mysql://u@localhost/db?socket=s"),
        (&["postgres:///db?user=u"], "postgres:///db?user=u"),
        (
            &[
                r"host=h port = 1 dbname=my_db user=u password='a+b \'c' connect_timeout=5",
                r" user=x password=a+b\ \'c host='h' user=u port=1 dbname=my_db sslmode=''",
                "postgres://h:1/my_db?user=u&password=a+b%20'c",
                "jdbc:postgres://h:1/my_db?user=u&password=a%2Bb+'c",
            ],
            "postgres://u:a%2Bb%20%27c@h:1/my_db",
        ),
        (&["host=a,b dbname=db"], "postgres://a/db postgres://b/db"),
        (&["sqlite:////a.db", "sqlite+pysqlite:////a.db", "sqlite:/a.db"], "sqlite:///a.db"),
        (
            &["sqlite+aiosqlite:///a.db", "jdbc:sqlite:a.db", "sqlite://a.db?mode=rwc"],
            "sqlite://a.db",
        ),
    ] {
        texts.iter().for_each(|text| assert_eq!(read(text), expected, "{text}"));
    }
}

#[test]
fn no_translation_weakens_tls() {
    for (text, mode) in [
        ("postgres://h/d?ssl=true", "verify-full"),
        ("postgres://h/d?ssl=true&sslmode=disable", "require"),
        ("postgres://h/d?ssl=false&sslmode=verify-ca", "verify-ca"),
        ("postgres://h/d?sslmode=verify-full&sslMode=disable", "verify-full"),
        ("postgres://h/d?ssl=require", "require"),
        ("postgres://h/d?sslmode=no-verify", "require"),
        ("postgres://h/d?ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory", "require"),
        ("postgres://h/d?sslmode=require&sslaccept=strict", "verify-full"),
        ("postgres://h/d?sslmode=require&channel_binding=require", "verify-full"),
        ("postgres://h/d?sslrootcert=system", "verify-full"),
        ("mysql://h/d?useSSL=false", "disabled"),
        ("mysql://h/d?useSSL=false&requireSSL=true", "required"),
        ("mysql://h/d?useSSL=true&verifyServerCertificate=true", "verify_identity"),
        ("mysql://h/d?sslMode=VERIFY_IDENTITY", "verify_identity"),
        ("mysql://h/d?ssl={\"rejectUnauthorized\":true}", "verify_identity"),
        ("mysql://h/d?sslaccept=accept_invalid_certs", "required"),
        ("mysql://h/d?tls=skip-verify", "required"),
        ("mysql://h/d?allowCleartextPasswords=1", "required"),
        ("mysql://h/d?ssl-ca=ca.pem", "verify_ca"),
        ("mysql+pymysql://h/d?ssl_ca=ca.pem", "verify_identity"),
        ("jdbc:mariadb://h/d?useSsl=true", "verify_identity"),
        ("jdbc:mariadb://h/d?useSsl=true&trustServerCertificate=true", "required"),
    ] {
        assert!(read(text).ends_with(&format!("mode={mode}")), "{text}: {}", read(text));
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (query, name) in [
        ("sslmod=require", "sslmod"),
        ("sslmode=requrie", "sslmode"),
        ("ssl=sesame", "ssl"),
        ("sslcrl=revoked.pem", "sslcrl"),
        ("sslpassword=sesame", "sslpassword"),
        ("gssencmode=require", "gssencmode"),
        ("sslfactory=com.example.Pinning", "sslfactory"),
        ("sslrootcert=system&sslmode=require", "sslrootcert"),
        ("target_session_attrs=standby", "target_session_attrs"),
        ("target_session_attrs=read-wirte", "target_session_attrs"),
        ("readOnly=true", "readOnly"),
        ("connect_timeout=soon", "connect_timeout"),
        ("host=a,b,c&port=1,2", "port"),
        ("useSSL=true", "useSSL"),
    ] {
        let error =
            format!("postgres://u:sesame@h/d?{query}").parse::<DatabaseUrl>().err().expect(query);
        assert!(error.contains(name) && !error.contains("sesame"), "{query}: {error}");
    }
}

#[test]
fn prisma_s_sslcert_is_the_authority_and_a_client_s_comes_with_its_key() {
    let root = |text: &str| {
        text.parse::<DatabaseUrl>().unwrap().servers().unwrap().root_certificate.clone()
    };
    assert_eq!(root("postgres://h/d?sslmode=require&sslcert=ca.pem").unwrap(), "ca.pem");
    assert_eq!(
        root("postgres://h/d?sslrootcert=r.pem&sslcert=c.pem&sslkey=c.key").unwrap(),
        "r.pem"
    );
    assert_eq!(read("mysql://h/d?sslcert=ca.pem"), "mysql://h/d?ssl-ca=ca.pem&ssl-mode=verify_ca");
}

#[test]
fn a_broken_keyword_form_and_a_public_authority_without_a_name_are_refused() {
    for (text, cause) in [
        ("host=h password='sesame", "single quotes"),
        ("host=h password=open sesame", "single quotes"),
        ("host=h password=sesame sslmod=require", "sslmod"),
        ("mysql://u:sesame@h/d?ssl-mode=verify_ca", "needs ssl-ca"),
    ] {
        let error = text.parse::<DatabaseUrl>().err().expect(text);
        assert!(error.contains(cause) && !error.contains("sesame"), "{text}: {error}");
    }
}

#[test]
fn no_text_causes_a_panic_or_shows_its_password() {
    const PIECES: [&str; 16] =
        ["@", ",", ":", "/", "?", "#", "%", "[", "]", "é", "h", "1", "&", "=", "host=", "\""];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let tail = (0..random.usize(..8)).map(|_| PIECES[random.usize(..PIECES.len())]).join("");
        let text =
            format!("{}://u:sesame@{tail}", random.choice(["postgres", "jdbc:mysql"]).unwrap());
        let shown = text.parse::<DatabaseUrl>().map_or_else(|error| error, |url| url.to_string());
        assert!(!shown.contains("sesame"), "{text}: {shown}");
    }
}
