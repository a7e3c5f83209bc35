//! A route's deadline for a row that has no `inserted_at`.
//!
//! The relay stamps such a row when it first reads it, which an outage puts off. A deadline that counted from
//! that stamp would be late by the whole outage.

use super::Destination;
use super::routes::{Route, first_match};
use super::timing::{DELAY_HEADER, micros, time_left};
use crate::domain::row::Micros;

pub const UNKNOWN_AGE: &str = "it may be past its route's expires_after: it has no inserted_at, and its create_time \
    does not show that it is in time; have the application write expires_at; to send this row after all, give it a later one and replay it";

pub struct Unstamped {
    /// `create_time`, if that holds a time of day. It may be in another zone than the relay takes it for.
    pub created_at: Option<Micros>,
    /// 0 if it has none.
    pub deliver_at: Micros,
    /// Its headers may have an `x-delay`.
    pub names_a_delay: bool,
    /// It has one of its own, or is not to be sent.
    pub needs_no_deadline: bool,
    pub read_at: Micros,
}

/// What to write along with the stamp. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dating {
    /// For a row of unknown age this is the latest that it can be, so that the row frees its key in the end.
    pub expires_at: Option<Micros>,
    /// Such a row is made dead, and not discarded, since its `create_time` may only be in another zone.
    pub is_age_unknown: bool,
}

/// MySQL rounds a time to its column's precision, which may be a second.
const ROUNDING: Micros = 1_000_000;

impl Unstamped {
    pub fn dating(&self, destination: &Destination, routes: &[Route]) -> Dating {
        let Some(route @ Route { expires_after: Some(expires_after), .. }) =
            first_match(routes, destination)
        else {
            return Dating::default();
        };
        if self.needs_no_deadline || self.deliver_at > self.read_at {
            return Dating::default();
        }
        let may_be_delayed = self.names_a_delay || route.headers.contains_key(DELAY_HEADER);
        if may_be_delayed && self.deliver_at == 0 {
            return Dating { expires_at: None, is_age_unknown: true };
        }
        let created_at = self.created_at.filter(|at| *at <= self.read_at + ROUNDING).unwrap_or(0);
        let due_at = created_at.max(self.deliver_at).min(self.read_at);
        let deadline_from = |start: Micros| start.saturating_add(micros(*expires_after));
        let is_age_unknown = time_left(deadline_from(due_at), self.read_at).is_none();
        let start = if is_age_unknown { self.read_at } else { due_at };
        Dating { expires_at: Some(deadline_from(start)), is_age_unknown }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const MINUTE: Micros = 60_000_000;
    const NOW: Micros = 1000 * MINUTE;

    #[test]
    fn a_row_without_a_stamp_is_sent_only_if_it_is_known_to_be_in_time() {
        let routes = [Route { expires_after: Some(Duration::from_secs(300)), ..Route::default() }];
        let here = Destination { exchange: String::new(), routing_key: "codes".into() };
        let row = |created_at, deliver_at| Unstamped {
            created_at,
            deliver_at,
            names_a_delay: false,
            needs_no_deadline: false,
            read_at: NOW,
        };
        let left =
            |minutes| Dating { expires_at: Some(NOW + minutes * MINUTE), is_age_unknown: false };
        let unknown = Dating { is_age_unknown: true, ..left(5) };
        for (row, expected) in [
            (row(Some(NOW - MINUTE), 0), left(4)),
            (row(Some(NOW + 400_000), 0), left(5)),
            (row(None, NOW - MINUTE), left(4)),
            (row(None, NOW + MINUTE), Dating::default()),
            (Unstamped { needs_no_deadline: true, ..row(None, 0) }, Dating::default()),
            (row(None, 0), unknown),
            (row(Some(NOW - 6 * MINUTE), 0), unknown),
            (row(Some(NOW + 60 * MINUTE), 0), unknown),
            (
                Unstamped { names_a_delay: true, ..row(Some(NOW), 0) },
                Dating { expires_at: None, ..unknown },
            ),
        ] {
            assert_eq!(row.dating(&here, &routes), expected);
        }
        let elsewhere = Destination { exchange: "other".into(), ..here };
        assert_eq!(row(None, 0).dating(&elsewhere, &routes), Dating::default());
    }
}
