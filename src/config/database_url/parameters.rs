//! What each parameter of a URL means. It is honoured, or known to be harmless, or refused by name.
//!
//! Drivers spell a name as `sslMode`, `ssl-mode` or `ssl_mode`, so these lists have only its letters.

use std::time::Duration;

use super::tls::{Mode, Tls};
use crate::config::Dialect::{self, Mysql, Postgres};

/// They tune another program's pool, timeouts, logging, statement cache, or reading of types, character
/// sets and time zones. The relay has its own for each of those.
const HARMLESS: &str = "\
    connectionlimit pool poolsize pooltimeout poolname maxpoolsize minpoolsize maxidletime initialsize maxsize \
    poolmaxconns poolminconns poolmaxconnlifetime poolmaxconnidletime poolhealthcheckperiod connmaxage connhealthchecks \
    maxconnectionlifetime maxidleconnectionlifetime checkouttimeout reapingfrequency idletimeout waitforconnections queuelimit \
    sockettimeout readtimeout writetimeout querytimeout statementtimeout commandtimeout cancelsignaltimeout \
    keepalives keepalivesidle keepalivesinterval keepalivescount tcpkeepalive tcpusertimeout tcpnodelay enablekeepalive \
    autoreconnect autoreconnectforpools reconnect maxreconnects failoverreadonly loadbalancehosts hostrecheckseconds \
    charset characterencoding charactersetresults useunicode encoding clientencoding collation connectioncollation \
    serverversion timezone servertimezone connectiontimezone loc parsetime uselegacydatetimecode usetimezone \
    usejdbccomplianttimezoneshift forceconnectiontimezonetosession preserveinstants zerodatetimebehavior datestrings \
    tinyint1isbit supportbignumbers bignumberstrings decimalnumbers stringtype binarytransfer binaryparameters binaryprefix \
    pgbouncer supa preparethreshold preparedstatements preparedstatementcachequeries preparedstatementcachesize \
    preparedstatementcachesizemib statementcachesize statementcachecapacity preferquerymode defaultqueryexecmode \
    cacheprepstmts prepstmtcachesize prepstmtcachesqllimit useserverprepstmts interpolateparams cacheresultsetmetadata \
    cacheserverconfiguration uselocalsessionstate elidesetautocommits maintaintimestats autocommit autosave \
    rewritebatchedinserts rewritebatchedstatements allowmultiqueries multiplestatements multistatements \
    defaultrowfetchsize usecursorfetch useaffectedrows clientfoundrows nullcatalogmeanscurrent nulldatabasemeanscurrent \
    useinformationschema assumeminserverversion createdatabaseifnotexist allowpublickeyretrieval allownativepasswords \
    permitmysqlscheme usecompression compress maxallowedpacket localinfile allowloadlocalinfile sqlmode \
    loggerlevel logunclosedconnections programname fallbackapplicationname asyncfallback uselibpqcompat wrapperplugins \
    advisorylocks strict workaround xmigrationstable";

const HONOURED: [&str; 2] = [
    "sslmode, sslrootcert, sslcert, sslkey, host, port, dbname, user, password, application_name, options, schema, connect_timeout, target_session_attrs, allow_replica",
    "ssl-mode, ssl-ca, ssl-cert, ssl-key, socket, user, password, connect_timeout, allow_replica",
];

#[derive(Default)]
pub struct Parameters {
    /// For our driver, under its names.
    pub passed_on: Vec<(&'static str, String)>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub hosts: Vec<String>,
    pub ports: Vec<String>,
    pub tls: Tls,
    pub root_certificate: Option<String>,
    pub schema: Option<String>,
    pub connect_timeout: Option<Duration>,
    /// Only Prisma has `sslaccept`.
    pub is_prisma: bool,
    pub allows_replica: bool,
    /// The letters of each name that was taken.
    names: Vec<String>,
}

fn letters(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], "")
}

impl Parameters {
    pub fn has(&self, name: &str) -> bool {
        self.names.contains(&letters(name))
    }

    /// No error quotes a value, which may be a misplaced password.
    pub fn take(
        &mut self,
        dialect: Dialect,
        scheme: &str,
        name: &str,
        value: &str,
    ) -> Result<(), String> {
        self.names.push(letters(name));
        let refuse = |why: &str| format!("parameter {name:?} {why}");
        let word = value.to_lowercase();
        let is_on = || match word.as_str() {
            "true" | "1" | "yes" | "on" | "" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(refuse("must be true or false")),
        };
        let mode = || {
            Mode::parse(value)
                .ok_or_else(|| refuse("must be disable, prefer, require, verify-ca or verify-full"))
        };
        let duration = |unit: &str| {
            let parsed = humantime::parse_duration(value)
                .or_else(|_| humantime::parse_duration(&format!("{value}{unit}")));
            parsed
                .map(|it| Some(it).filter(|it| !it.is_zero()))
                .map_err(|_| refuse("must be a number"))
        };
        let list = || value.split(',').map(|it| it.trim().to_owned());
        let tls = &mut self.tls;
        let mut pass_on = |name, value: &str| self.passed_on.push((name, value.to_owned()));
        match (dialect, letters(name).as_str()) {
            (_, "user" | "username") => self.user = Some(value.into()),
            (_, "password") => self.password = Some(value.into()),
            (_, "host") => self.hosts.extend(list()),
            (_, "port") => self.ports.extend(list()),
            (Postgres, "dbname") => pass_on("dbname", value),
            (Postgres, "hostaddr") => pass_on("hostaddr", value),
            (Postgres, "options") => pass_on("options", value),
            (Postgres, "applicationname") => pass_on("application_name", value),
            (Mysql, "socket" | "unixsocket" | "socketpath" | "localsocket") => {
                pass_on("socket", value)
            }
            (Postgres, "schema" | "currentschema" | "searchpath" | "schemasearchpath") => {
                match list().collect::<Vec<_>>().as_slice() {
                    // PgBouncer would refuse a search path at connect, so one schema goes into the tables' names.
                    // Only Prisma's parameter is a name as it stands; the others are SQL.
                    [one] if name == "schema" || one.starts_with('"') => {
                        self.schema = Some(one.trim_matches('"').into())
                    }
                    [one] => self.schema = Some(one.to_lowercase()),
                    several => pass_on("options", &format!("-c search_path={}", several.join(","))),
                }
            }
            (Mysql, "connecttimeout") if name == "connectTimeout" => {
                self.connect_timeout = duration("ms")?
            }
            (_, "connecttimeout" | "logintimeout" | "timeout") => {
                self.connect_timeout = duration("s")?
            }
            (Postgres, "targetsessionattrs" | "targetservertype") => {
                let allows_primary = "any readwrite primary master preferprimary preferstandby prefersecondary preferslave";
                if !allows_primary.split(' ').any(|it| it == letters(value)) {
                    return Err(refuse(
                        "must be read-write, primary or any; the relay needs the writable primary",
                    ));
                }
            }
            (_, "readonly") if is_on()? => {
                return Err(refuse("forbids the writes that the relay needs"));
            }

            (_, "allowreplica") => self.allows_replica = is_on()?,
            (_, "sslmode") => tls.name(mode()?),
            (_, "ssl" | "tls") => match (mode(), is_on()) {
                (Ok(mode), _) => tls.name(mode),
                (_, Ok(false)) => tls.imply(Mode::Off),
                _ if word.replace(' ', "") == r#"{"rejectunauthorized":false}"# => {
                    tls.name(Mode::Required)
                }
                (_, Err(_)) if word.replace(' ', "") != r#"{"rejectunauthorized":true}"# => {
                    return Err(refuse("must be true, false or a TLS mode"));
                }
                _ => {
                    tls.demand(Mode::Required);
                    tls.imply(Mode::VerifyFull);
                }
            },
            (Mysql, "usessl") if is_on()? => {
                tls.demand(Mode::Required);
                // MariaDB's driver verifies unless it is told not to.
                tls.imply(if scheme == "mariadb" { Mode::VerifyFull } else { Mode::Required });
            }
            (Mysql, "usessl") => tls.imply(Mode::Off),
            (Mysql, "ssldisabled") if is_on()? => tls.imply(Mode::Off),
            (Mysql, "trustservercertificate") if is_on()? => tls.name(Mode::Required),
            (
                _,
                "requiressl" | "sslrequire" | "allowcleartextpasswords" | "enablecleartextplugin",
            ) if is_on()? => tls.demand(Mode::Required),
            (Mysql, "authplugin") if word == "mysql_clear_password" => tls.demand(Mode::Required),
            (Mysql, "verifyservercertificate" | "sslverifycert") if is_on()? => {
                tls.demand(Mode::VerifyCa)
            }
            (Mysql, "sslverifyidentity" | "sslcheckhostname" | "sslverify") if is_on()? => {
                tls.demand(Mode::VerifyFull)
            }
            (Postgres, "sslfactory") if word.ends_with(".nonvalidatingfactory") => {
                tls.name(Mode::Required)
            }
            (_, "sslaccept") if word == "strict" || word == "accept_invalid_certs" => {
                self.is_prisma = true;
                match (word.as_str(), dialect) {
                    ("strict", _) => tls.demand(Mode::VerifyFull),
                    (_, Mysql) => tls.demand(Mode::Required),
                    _ => {}
                }
            }
            // Our driver cannot bind a login to its channel. A verified host keeps out the same attacker.
            (Postgres, "channelbinding") if word == "require" => tls.demand(Mode::VerifyFull),
            (Postgres, "channelbinding" | "gssencmode")
                if word == "prefer" || word == "disable" => {}
            (Postgres, "sslnegotiation") if word == "postgres" => {}
            (Postgres, "sslnegotiation") if word == "direct" => tls.demand(Mode::Required),
            // The relay speaks TLS 1.2 and 1.3.
            (Postgres, "sslminprotocolversion")
                if ["tlsv1", "tlsv1.1", "tlsv1.2"].contains(&word.as_str()) => {}
            (Postgres, "sslmaxprotocolversion") if word == "tlsv1.3" => {}
            (Postgres, "sslcertmode") if word == "allow" => {}
            (_, "sslrootcert" | "sslca" | "serversslcert") => {
                self.root_certificate = Some(value.into())
            }
            (_, "sslcert") => pass_on("sslcert", value),
            (_, "sslkey") => pass_on("sslkey", value),
            // Each of these is switched off here, and asks for nothing.
            (
                _,
                "readonly" | "ssldisabled" | "trustservercertificate" | "requiressl" | "sslrequire",
            )
            | (_, "allowcleartextpasswords" | "enablecleartextplugin")
            | (
                Mysql,
                "verifyservercertificate"
                | "sslverifycert"
                | "sslverifyidentity"
                | "sslcheckhostname"
                | "sslverify",
            ) => {}
            (
                _,
                "authplugin"
                | "sslfactory"
                | "sslaccept"
                | "channelbinding"
                | "gssencmode"
                | "sslnegotiation"
                | "sslminprotocolversion"
                | "sslmaxprotocolversion"
                | "sslcertmode",
            ) => {
                return Err(refuse("has a value that the relay cannot honour"));
            }
            (_, known) if HARMLESS.split(' ').any(|it| it == known) => {}
            _ => {
                let known = HONOURED[usize::from(dialect == Mysql)];
                return Err(format!("unknown parameter {name:?}; the relay acts on {known}"));
            }
        }
        Ok(())
    }
}

pub fn check_for_sqlite(name: &str, value: &str) -> Result<(), String> {
    match (letters(name).as_str(), value) {
        ("mode", "rw" | "rwc") => Ok(()),
        (
            "cache" | "timeout" | "busytimeout" | "journalmode" | "foreignkeys" | "fk" | "txlock",
            _,
        ) => Ok(()),
        ("checksamethread" | "connectionlimit" | "sockettimeout" | "pool", _) => Ok(()),
        _ => Err(format!(
            "the relay cannot honour the parameter {name:?}; give the file's path alone"
        )),
    }
}
