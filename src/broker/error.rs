//! Broker errors, sorted by what can be done about them.

use lapin::ErrorKind;

use crate::domain::trouble::BrokerTrouble;
use crate::error::Error;

pub(super) const CONNECTION_FORCED: u16 = 320;
pub(super) const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub(super) const RESOURCE_LOCKED: u16 = 405;
pub(super) const PRECONDITION_FAILED: u16 = 406;
const FRAME_ERROR: u16 = 501;
pub(super) const NOT_ALLOWED: u16 = 530;

pub type BrokerError = Error<BrokerErrorKind>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerErrorKind {
    /// Waiting will not help: a wrong password, vhost or certificate.
    Setup,
    /// The broker turned a request down, with this reply code.
    Refused(u16),
    /// The client library could not parse what the broker sent.
    Unreadable,
    Outage,
}

impl BrokerError {
    pub fn as_trouble(&self) -> BrokerTrouble {
        BrokerTrouble { cause: self.to_string(), is_refusal: self.kind == BrokerErrorKind::Setup }
    }
}

pub(super) fn outage(cause: impl Into<String>) -> BrokerError {
    BrokerError::new(BrokerErrorKind::Outage, cause).about("broker")
}

impl From<lapin::Error> for BrokerError {
    fn from(error: lapin::Error) -> Self {
        let kind = match (reply_code(&error), error.kind()) {
            (Some(FRAME_ERROR), _) | (_, ErrorKind::ParsingError(_)) => BrokerErrorKind::Unreadable,
            (Some(CONNECTION_FORCED) | None, _) => BrokerErrorKind::Outage,
            (Some(code), _) => BrokerErrorKind::Refused(code),
        };
        Self::new(kind, describe(&error)).about("broker").with_source(error)
    }
}

pub(super) fn reply_code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(reply) => Some(reply.get_id()),
        _ => None,
    }
}

/// The broker's own words where there are any.
pub(super) fn describe(error: &lapin::Error) -> String {
    match error.kind() {
        ErrorKind::ProtocolError(reply) => format!("{} {}", reply.get_id(), reply.get_message()),
        ErrorKind::IOError(cause) => cause.to_string(),
        // The parser's own message would quote the bytes, and a returned body may be among them.
        ErrorKind::ParsingError(_) => {
            "the broker's reply is unreadable, as when it refuses a very long non-ASCII name"
                .to_owned()
        }
        _ => error.to_string(),
    }
}
