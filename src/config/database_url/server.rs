//! Turns a server's URL into one for each of its hosts, in the words of our driver.

use std::time::Duration;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::parameters::Parameters;
use super::tls::Mode;
use super::{Dialect, FORMS, libpq};
use crate::config::secret::parse_server_url;

const MAX_HOSTS: usize = 16;
/// What JDBC drivers put between the scheme and several hosts.
const FAILOVER_MODES: [&str; 5] =
    ["replication:", "sequential:", "loadbalance:", "failover:", "aurora:"];

#[derive(Clone, PartialEq)]
pub struct Servers {
    /// At least one.
    pub urls: Vec<Url>,
    /// The primary may copy another server too, as each of two primaries in a ring does.
    pub allows_replica: bool,
    pub connect_timeout: Option<Duration>,
    /// PostgreSQL only: for tables that name none.
    pub schema: Option<String>,
    /// PostgreSQL only: the authorities to trust in place of the system's, as a file's name or as PEM.
    pub root_certificate: Option<String>,
}

impl Servers {
    /// `rest` follows the scheme's colon.
    pub(super) fn parse(
        dialect: Dialect,
        scheme: &str,
        rest: &str,
        is_java: bool,
    ) -> Result<Self, String> {
        let rest = FAILOVER_MODES.iter().find_map(|mode| rest.strip_prefix(mode)).unwrap_or(rest);
        let rest = rest
            .strip_prefix("//")
            .ok_or(format!("the scheme is not followed by two slashes; {FORMS}"))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        // As Go's driver writes it.
        let hosts = hosts.strip_prefix("tcp(").and_then(|it| it.strip_suffix(')')).unwrap_or(hosts);
        let own_scheme = match (dialect, scheme) {
            (_, "postgresql" | "mariadb") => scheme,
            (Dialect::Postgres, _) => "postgres",
            _ => "mysql",
        };
        let url_for = |host: &str| {
            // A login needs a host, even where a parameter names a socket.
            let host = if host.is_empty() && (!login.is_empty() || dialect == Dialect::Mysql) {
                "localhost"
            } else {
                host
            };
            parse_server_url(&format!("{own_scheme}://{login}{host}{tail}"))
        };
        let mut urls: Vec<Url> = hosts.split(',').map(|host| url_for(host.trim())).try_collect()?;
        if dialect == Dialect::Mysql && urls[0].path().trim_matches('/').is_empty() {
            return Err("it names no database; add /NAME after the host".into());
        }
        let mut given = Parameters::default();
        for (name, value) in query_pairs(&urls[0], is_java) {
            given.take(dialect, scheme, &name, &value)?;
        }
        if dialect == Dialect::Postgres {
            libpq::add_variables(&mut given, !hosts.is_empty())?;
        }
        let root_certificate = settle_tls(&mut given, dialect, scheme)?;
        if !given.hosts.is_empty() {
            let mut with_host = |host: &String| match dialect {
                Dialect::Mysql if host.starts_with('/') => {
                    given.passed_on.push(("socket", host.clone()));
                    Ok(urls[0].clone())
                }
                _ => url_for(&as_authority(host, &urls[0])),
            };
            urls = given.hosts.iter().map(&mut with_host).try_collect()?;
        }
        if urls.len() > MAX_HOSTS || ![0, 1, urls.len()].contains(&given.ports.len()) {
            return Err(format!(
                "give at most {MAX_HOSTS} hosts, with one port for all or one for each"
            ));
        }
        for (n, url) in urls.iter_mut().enumerate() {
            complete(url, &given, given.ports.get(n).or(given.ports.first()))?;
        }
        let Parameters { allows_replica, connect_timeout, schema, .. } = given;
        Ok(Self { urls, allows_replica, connect_timeout, schema, root_certificate })
    }
}

/// A plus sign stands for itself, as in libpq. Java's drivers read it as a space, and in `options`
/// it can mean nothing else.
fn query_pairs(url: &Url, is_java: bool) -> Vec<(String, String)> {
    let pairs = url.query().unwrap_or_default().split('&').map(|pair| {
        match is_java || pair.starts_with("options=") {
            true => pair.to_owned(),
            false => pair.replace('+', "%2B"),
        }
    });
    url::form_urlencoded::parse({ pairs }.join("&").as_bytes()).into_owned().collect()
}

/// A `host` parameter: a name, an address or a socket's folder, with its own port or else the URL's.
fn as_authority(host: &str, url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    match host {
        _ if host.starts_with('/') => {
            format!("{}{port}", utf8_percent_encode(host, NON_ALPHANUMERIC))
        }
        _ if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]{port}"),
        _ if host.contains(':') => host.to_owned(),
        _ => format!("{host}{port}"),
    }
}

/// Passes the mode on to the driver, and gives the authorities that the relay must check by itself.
fn settle_tls(
    given: &mut Parameters,
    dialect: Dialect,
    scheme: &str,
) -> Result<Option<String>, String> {
    // Prisma calls the authority's file `sslcert`. A client's certificate would come with its key.
    let has_key = given.has("sslkey")
        || (dialect == Dialect::Postgres && std::env::var_os("PGSSLKEY").is_some());
    if (given.is_prisma || !(has_key || given.root_certificate.is_some()))
        && let Some(at) = given.passed_on.iter().position(|it| it.0 == "sslcert")
    {
        given.root_certificate = Some(given.passed_on.remove(at).1);
        given.tls.imply(Mode::VerifyCa);
    }
    let mut own_root = None;
    match (given.root_certificate.take(), dialect) {
        (None, Dialect::Postgres) => {
            let file = libpq::default_file("root.crt");
            let is_used = file.exists() || given.tls.names_verification();
            own_root = is_used.then(|| file.to_string_lossy().into_owned());
        }
        (None, _) if given.tls.mode() != Some(Mode::VerifyCa) => {}
        (None, _) if given.tls.names_verification() => {
            return Err("ssl-mode=verify_ca needs ssl-ca, since anyone can get a certificate from a public authority; or use verify_identity".into());
        }
        // Only the host's name makes a public authority's certificate worth anything.
        (None, _) => given.tls.demand(Mode::VerifyFull),
        (Some(root), Dialect::Postgres) if root == "system" => {
            given.tls.imply(Mode::VerifyFull);
            if given.tls.mode() != Some(Mode::VerifyFull) {
                return Err("sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate from a public authority".into());
            }
        }
        (Some(root), Dialect::Postgres) => own_root = Some(root),
        (Some(root), _) => {
            // Python's drivers check the host's name too.
            given.tls.imply(if scheme.contains('+') { Mode::VerifyFull } else { Mode::VerifyCa });
            given.passed_on.push(("ssl-ca", root));
        }
    }
    let revocations = libpq::default_file("root.crl");
    if own_root.is_some() && given.tls.mode() >= Some(Mode::Required) && revocations.exists() {
        return Err(format!(
            "the relay cannot check the revocations in {}; run it as a user without that file",
            revocations.display()
        ));
    }
    given.passed_on.extend(
        given
            .tls
            .mode()
            .map(|mode| mode.parameter(dialect))
            .map(|(name, mode)| (name, mode.into())),
    );
    Ok(own_root)
}

fn complete(url: &mut Url, given: &Parameters, port: Option<&String>) -> Result<(), String> {
    url.set_query(None);
    url.query_pairs_mut().extend_pairs(&given.passed_on);
    let port = port
        .map(|it| it.parse::<u16>())
        .transpose()
        .map_err(|_| "parameter \"port\" must be a number")?;
    let has_host = url.has_host();
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let parts = [
        ("user", given.user.clone()),
        ("password", given.password.clone()),
        ("port", port.map(|it| it.to_string())),
    ];
    for (name, value) in parts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        let is_set = has_host
            && match name {
                "user" => url.set_username(&encoded(&value)),
                "password" => url.set_password(Some(&encoded(&value))),
                _ => url.set_port(port),
            }
            .is_ok();
        // With no host, PostgreSQL's driver goes by its variables and these parameters.
        if !is_set {
            url.query_pairs_mut().append_pair(name, &value);
        }
    }
    let is_readable = |part| percent_decode_str(part).decode_utf8().is_ok();
    let is_readable = is_readable(url.username()) && url.password().is_none_or(is_readable);
    is_readable.then_some(()).ok_or("a percent sign starts no valid escape; write it as %25".into())
}
