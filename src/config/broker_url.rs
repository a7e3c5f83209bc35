//! The broker's URL, which may list several nodes of a cluster.

use std::fmt;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

use super::secret::{check_parameters, parse_server_url};

/// A dead peer is noticed after two heartbeats.
const DEFAULT_HEARTBEAT_SECONDS: u16 = 5;

#[derive(Clone, Debug)]
pub struct BrokerNode {
    pub tls: bool,
    pub host: String,
    pub port: u16,
    pub vhost: String,
    pub user: String,
    pub password: SecretString,
    pub heartbeat_seconds: u16,
    /// Log in with the client certificate instead of the password.
    pub external_auth: bool,
}

/// By hand, since a secret cannot be compared as it is.
impl PartialEq for BrokerNode {
    fn eq(&self, other: &Self) -> bool {
        let Self { tls, host, port, vhost, user, password, heartbeat_seconds, external_auth } =
            self;
        (tls, host, port, vhost) == (&other.tls, &other.host, &other.port, &other.vhost)
            && (user, external_auth) == (&other.user, &other.external_auth)
            && password.expose_secret() == other.password.expose_secret()
            && *heartbeat_seconds == other.heartbeat_seconds
    }
}

impl fmt::Display for BrokerNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}, vhost {:?}", self.host, self.port, self.vhost)
    }
}

/// Takes whole URLs separated by commas, and hosts separated by commas within one URL.
pub fn parse_nodes(text: &str) -> Result<Vec<BrokerNode>, String> {
    let mut urls: Vec<String> = Vec::new();
    for piece in text.trim().trim_end_matches(',').split(',') {
        match urls.last_mut() {
            Some(url) if !piece.contains("://") => *url = format!("{url},{piece}"),
            _ => urls.push(piece.trim().to_owned()),
        }
    }
    let mut nodes = Vec::new();
    for url in &urls {
        let scheme_end = url.find("://").ok_or("it must start with amqp:// or amqps://")? + 3;
        let hosts_start = url.rfind('@').map_or(scheme_end, |at| scheme_end.max(at + 1));
        let (head, rest) = url.split_at(hosts_start);
        let (hosts, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        for host in hosts.split(',') {
            nodes.push(parse_node(&format!("{head}{}{tail}", host.trim()))?);
        }
    }
    // A failover would otherwise publish to other queues, or send the password in the clear.
    if nodes.iter().any(|node| node.vhost != nodes[0].vhost || node.tls != nodes[0].tls) {
        return Err(
            "its nodes differ in their vhost or scheme; write them as amqp://user@a,b,c/vhost"
                .into(),
        );
    }
    Ok(nodes)
}

fn parse_node(text: &str) -> Result<BrokerNode, String> {
    let url = parse_server_url(text)?;
    let tls = match url.scheme() {
        "amqp" => false,
        "amqps" => true,
        _ => return Err("it must start with amqp:// or amqps://".into()),
    };
    check_parameters(&url, &["heartbeat", "auth_mechanism"])?;
    let parameter = |wanted: &str| {
        url.query_pairs().find(|(name, _)| name == wanted).map(|(_, value)| value.to_lowercase())
    };
    let decode = |part: &str, default: &str| {
        let decoded = percent_decode_str(part)
            .decode_utf8()
            .map_err(|_| "a percent sign starts no valid escape; write it as %25")?;
        Ok::<_, String>(if decoded.is_empty() { default.to_owned() } else { decoded.into_owned() })
    };
    let host = url.host_str().filter(|host| !host.is_empty()).ok_or("it names no host")?;
    let vhost = decode(url.path().strip_prefix('/').unwrap_or_default(), "/")?;
    crate::domain::message::attributes::check_name("the vhost", &vhost)?;
    Ok(BrokerNode {
        tls,
        host: host.trim_matches(['[', ']']).to_owned(),
        port: url.port().unwrap_or(if tls { 5671 } else { 5672 }),
        vhost,
        user: decode(url.username(), "guest")?,
        password: decode(url.password().unwrap_or_default(), "guest")?.into(),
        heartbeat_seconds: match parameter("heartbeat") {
            None => DEFAULT_HEARTBEAT_SECONDS,
            Some(text) => text
                .parse()
                .ok()
                .filter(|seconds| *seconds > 0)
                .ok_or("heartbeat must be a number of seconds from 1 to 65535")?,
        },
        external_auth: match parameter("auth_mechanism").as_deref() {
            None | Some("plain") => false,
            Some("external") => true,
            Some(_) => return Err("auth_mechanism must be plain or external".into()),
        },
    })
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn read(text: &str) -> Vec<String> {
        let describe =
            |node: &BrokerNode| format!("{} {} {node}", node.user, node.password.expose_secret());
        parse_nodes(text).unwrap().iter().map(describe).collect()
    }

    #[test]
    fn an_empty_vhost_means_the_default_one() {
        for text in ["amqp://h", "amqp://h/", "amqp://h/%2f", "amqp://h//", " amqp://h, "] {
            assert_eq!(read(text), [r#"guest guest h:5672, vhost "/""#]);
        }
    }

    #[test]
    fn nodes_are_whole_urls_or_hosts_of_one_url() {
        let expected = [r#"u p,@1 a:5671, vhost "v""#, r#"u p,@1 ::1:9, vhost "v""#];
        assert_eq!(read("amqps://u:p,@1@a,[::1]:9/v"), expected);
        assert_eq!(read("amqps://u:p,@1@a/v, amqps://u:p,%401@[::1]:9/v"), expected);
    }

    #[test]
    fn nodes_must_agree_on_vhost_and_tls() {
        for text in ["amqp://a,amqp://b/shop", "amqps://a,amqp://b"] {
            assert!(parse_nodes(text).unwrap_err().contains("differ"), "{text}");
        }
    }

    #[test]
    fn a_password_that_cuts_the_url_short_is_refused_unquoted() {
        for text in [
            "amqp://u:12#sesame@h",
            "amqp://u:12/sesame@h",
            "amqp://u:12?sesame@h",
            "amqp://u:a#sesame@h",
        ] {
            let error = parse_nodes(text).unwrap_err();
            assert!(error.contains("%23") && !error.contains("sesame"), "{error}");
        }
    }
}
