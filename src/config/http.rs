//! The `[http]` settings.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use itertools::Itertools;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::choice::choice;
use super::schema::Words;
use super::secret::{quoted, read_password};

const MAX_NAME_CHARS: usize = 100;
/// What the audit calls whoever has `http.token`, and whoever has the token that a relay makes without it.
const TOKEN_USER: &str = "http.token";
const LINK_USER: &str = "dashboard link";

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    /// The address and port.
    listen: String,
    /// The bearer token that may act. Without one, the relay makes its own.
    #[serde(deserialize_with = "quoted")]
    token: Option<String>,
    /// A file with that token.
    token_file: Option<PathBuf>,
    /// Named tokens, which the audit tells apart.
    #[serde(skip_serializing)]
    users: Vec<UserEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UserEntry {
    /// The name in the audit.
    name: String,
    /// The user's bearer token.
    #[serde(default, deserialize_with = "quoted")]
    token: Option<String>,
    /// A file with that token.
    token_file: Option<PathBuf>,
    /// Whether the user may only read, or act too.
    #[serde(default, deserialize_with = "choice")]
    #[schemars(with = "Words<Access>")]
    access: Access,
}

impl Default for Section {
    fn default() -> Self {
        Self { listen: "127.0.0.1:9672".into(), token: None, token_file: None, users: Vec::new() }
    }
}

#[derive(Clone)]
pub struct HttpSettings {
    pub listen: SocketAddr,
    pub token: Option<SecretString>,
    users: Vec<User>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct User {
    pub name: String,
    #[serde(skip)]
    pub token: SecretString,
    pub access: Access,
}

#[derive(
    Clone, Copy, Default, PartialEq, Serialize, strum::EnumString, strum::VariantNames, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    #[default]
    Read,
    Act,
}

impl HttpSettings {
    /// The named users, and one who may act with `token`: that of the settings, or else the relay's own.
    pub fn users_with(&self, token: SecretString) -> Vec<User> {
        let name = if self.token.is_some() { TOKEN_USER } else { LINK_USER };
        let unnamed = User { name: name.to_owned(), token, access: Access::Act };
        self.users.iter().cloned().chain([unnamed]).collect()
    }
}

impl Section {
    pub fn check(self) -> Result<HttpSettings, String> {
        // IPv4 sorts first, which is what `localhost` means to most clients.
        let listen =
            self.listen.to_socket_addrs().ok().and_then(Iterator::min).ok_or_else(|| {
                format!(
                    "http.listen: {:?} is not an address and port; write it like 127.0.0.1:9672",
                    self.listen
                )
            })?;
        let token =
            read_token(self.token, self.token_file).map_err(|cause| format!("http.{cause}"))?;
        let users: Vec<User> = self.users.into_iter().map(UserEntry::check).try_collect()?;
        check_distinct(&users, token.as_ref())?;
        Ok(HttpSettings { listen, token, users })
    }
}

impl UserEntry {
    fn check(self) -> Result<User, String> {
        let name = self.name.trim().to_owned();
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control)
        {
            return Err(format!(
                "http.users: a name must be 1 to {MAX_NAME_CHARS} printable characters"
            ));
        }
        let token = read_token(self.token, self.token_file)
            .and_then(|token| token.ok_or("give it a token or a token_file".to_owned()))
            .map_err(|cause| format!("http.users: user {name:?}: {cause}"))?;
        Ok(User { name, token, access: self.access })
    }
}

/// The audit has to tell the users apart.
fn check_distinct(users: &[User], token: Option<&SecretString>) -> Result<(), String> {
    let names = users.iter().map(|user| user.name.as_str()).chain([TOKEN_USER, LINK_USER]);
    if let Some(name) = names.duplicates().next() {
        return Err(format!("http.users: the name {name:?} is taken; give each user another"));
    }
    let owners = users.iter().map(|user| (user.name.as_str(), &user.token));
    let owners = owners.chain(token.map(|token| (TOKEN_USER, token)));
    match owners.duplicates_by(|(_, token)| token.expose_secret()).next() {
        Some((name, _)) => {
            Err(format!("http.users: {name:?} has another user's token; give each its own"))
        }
        None => Ok(()),
    }
}

/// The file comes first. An error starts with the key at fault.
fn read_token(
    given: Option<String>,
    file: Option<PathBuf>,
) -> Result<Option<SecretString>, String> {
    let token = match file {
        Some(path) => Some(read_password(&path).map_err(|cause| format!("token_file: {cause}"))?),
        None => given.map(Into::into),
    };
    let fits_a_header =
        |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    if token.as_ref().is_some_and(|token| !fits_a_header(token.expose_secret())) {
        return Err("token must be one or more ASCII characters, without spaces".into());
    }
    Ok(token)
}
