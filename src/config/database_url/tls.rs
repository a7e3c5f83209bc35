//! The one TLS mode that a URL's parameters come to. Where drivers differ, the strictest reading counts.

use crate::config::Dialect;

/// From the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Off,
    Preferred,
    Required,
    VerifyCa,
    VerifyFull,
}

#[derive(Default)]
pub struct Tls {
    /// What a parameter names outright.
    named: Option<Mode>,
    /// What other parameters mean if none does.
    implied: Option<Mode>,
    at_least: Option<Mode>,
    /// PostgreSQL's variable, which counts if no parameter names a mode.
    of_variable: Option<Mode>,
}

impl Mode {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word.to_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Self::Off,
            "allow" | "prefer" | "preferred" => Self::Preferred,
            "require" | "required" | "no-verify" | "skip-verify" | "trust" => Self::Required,
            "verify-ca" => Self::VerifyCa,
            "verify-full" | "verify-identity" => Self::VerifyFull,
            _ => return None,
        })
    }

    /// As our driver's parameter.
    pub fn parameter(self, dialect: Dialect) -> (&'static str, &'static str) {
        let (name, words) = match dialect {
            Dialect::Postgres => {
                ("sslmode", ["disable", "prefer", "require", "verify-ca", "verify-full"])
            }
            _ => {
                ("ssl-mode", ["disabled", "preferred", "required", "verify_ca", "verify_identity"])
            }
        };
        (name, words[self as usize])
    }
}

impl Tls {
    pub fn name(&mut self, mode: Mode) {
        self.named = self.named.max(Some(mode));
    }

    pub fn imply(&mut self, mode: Mode) {
        self.implied = self.implied.max(Some(mode));
    }

    pub fn demand(&mut self, mode: Mode) {
        self.at_least = self.at_least.max(Some(mode));
    }

    pub fn respect(&mut self, variable: Mode) {
        self.of_variable = Some(variable);
    }

    pub fn is_named(&self) -> bool {
        self.named.is_some()
    }

    /// A mode that verifies was asked for by name, and not by another driver's word for TLS.
    pub fn names_verification(&self) -> bool {
        self.named.or(self.of_variable) >= Some(Mode::VerifyCa)
    }

    /// `None` leaves it to the driver.
    pub fn mode(&self) -> Option<Mode> {
        self.named.or(self.implied).max(self.at_least).max(self.of_variable)
    }
}
