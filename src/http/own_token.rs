//! The token that a relay makes when the settings have none, and the way that its user learns it.
//!
//! It stays in memory. A local socket hands it out, and the kernel says who is asking, so it needs no
//! writable folder and reaches no file or log.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use uuid::Uuid;

use super::Site;
use crate::config::Settings;

const PATIENCE: Duration = Duration::from_secs(5);
const ROOT: u32 = 0;

/// Keeps the site's users as the settings have them.
pub struct SignIn {
    site: Arc<Site>,
    /// Where the relay listens.
    address: SocketAddr,
    /// It lasts as long as the process, so that a reload signs nobody out.
    own_token: SecretString,
    offers: JoinSet<Infallible>,
}

impl SignIn {
    pub fn new(site: Arc<Site>, address: SocketAddr) -> Self {
        let own_token = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into();
        Self { site, address, own_token, offers: JoinSet::new() }
    }

    /// Admits the users of these settings, and no others. Says whether `dashboard` gives a token.
    pub async fn admit(&mut self, settings: &Settings) -> bool {
        let token = settings.http.token.as_ref().unwrap_or(&self.own_token);
        self.site.set_users(settings.http.users_with(token.clone()));
        self.offers.shutdown().await;
        if settings.http.token.is_some() {
            return false;
        }
        let offered = self.offer_token(settings);
        if let Err(error) = &offered {
            tracing::warn!(%error, "cannot hand out the dashboard's token; set http.token to sign in");
        }
        offered.is_ok()
    }

    fn offer_token(&mut self, settings: &Settings) -> io::Result<()> {
        let user = own_user()?;
        let address = self.address;
        let mut offer = |name: &str| {
            let path = socket_path(name);
            // What an earlier relay has left there, if sockets have files.
            let _ = std::fs::remove_file(&path);
            let listener = UnixListener::bind(path)?;
            self.offers.spawn(hand_out(listener, user, address.port(), self.own_token.clone()));
            Ok(())
        };
        if settings.http.listen.port() == 0 && offer(&name_in(settings)).is_err() {
            tracing::debug!("another relay with these settings answers `dashboard`");
        }
        offer(&address.to_string())
    }
}

/// Linux has sockets with no file. Elsewhere each user has a temporary folder.
fn socket_path(name: &str) -> PathBuf {
    let file = format!("outbox-relay-{}", Uuid::new_v5(&Uuid::nil(), name.as_bytes()).simple());
    if cfg!(target_os = "linux") {
        format!("\0{file}").into()
    } else {
        std::env::temp_dir().join(file)
    }
}

/// Port 0 stands for any, so such a relay is known by its tables.
fn name_in(settings: &Settings) -> String {
    let listen = settings.http.listen;
    let outboxes = settings.outboxes.iter().map(|it| &it.database);
    let databases = outboxes.chain(settings.inboxes.iter().map(|it| &it.database));
    let tables = databases.filter(|_| listen.port() == 0).map(|it| it.place());
    [listen.to_string()].into_iter().chain(tables).collect()
}

fn own_user() -> io::Result<u32> {
    Ok(UnixStream::pair()?.0.peer_cred()?.uid())
}

async fn hand_out(
    mut listener: UnixListener,
    user: u32,
    port: u16,
    token: SecretString,
) -> Infallible {
    loop {
        let (mut stream, _) = axum::serve::Listener::accept(&mut listener).await;
        // Root could read it from this process's memory anyway.
        if stream.peer_cred().is_ok_and(|peer| [user, ROOT].contains(&peer.uid())) {
            let answer = format!("{port} {}", token.expose_secret());
            if !matches!(timeout(PATIENCE, stream.write_all(answer.as_bytes())).await, Ok(Ok(()))) {
                tracing::debug!("a `dashboard` command did not wait for its answer");
            }
        }
    }
}

/// Asks the relay that runs on this host with these settings. Gives its port and its token.
pub async fn ask_for_token(settings: &Settings) -> Result<(u16, String), String> {
    let listen = settings.http.listen;
    let absent = |_| {
        format!(
            "no relay with a token of its own listens at {listen} on this host; \
             start `outbox-relay run`, or give this command that relay's settings"
        )
    };
    let mut stream = UnixStream::connect(socket_path(&name_in(settings))).await.map_err(absent)?;
    let peer = stream.peer_cred().map_err(absent)?.uid();
    if ![peer, ROOT].contains(&own_user().map_err(absent)?) {
        return Err(format!(
            "the relay at {listen} runs as user {peer}; run this command as that user, or as root"
        ));
    }
    let mut answer = String::new();
    let read = timeout(PATIENCE, (&mut stream).take(100).read_to_string(&mut answer)).await;
    let parts = answer.split_once(' ').filter(|_| matches!(read, Ok(Ok(_))));
    let parts = parts.filter(|(_, token)| token.bytes().all(|it| it.is_ascii_hexdigit()));
    parts
        .and_then(|(port, token)| Some((port.parse().ok()?, token.to_owned())))
        .ok_or_else(|| format!("the relay at {listen} does not answer"))
}
