//! What breakers let through to an exchange whose queue lies behind many routing keys.

use std::collections::BTreeSet;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const RETRY: RetryPolicy = RetryPolicy { initial: SECOND, max: Duration::MAX, max_attempts: 0 };
const ROWS: usize = 2000;

/// Rows, of which each has its own routing key, and a broker that answers at once.
struct Exchange {
    breakers: Breakers,
    routing_key: fn(usize) -> String,
    parked: FxHashMap<DestinationMark, BTreeSet<usize>>,
    is_full: fn(usize) -> bool,
    publishes: usize,
    delivered: usize,
    now: Instant,
}

impl Exchange {
    /// Every row has had its first try, and was nacked.
    fn full(routing_key: fn(usize) -> String) -> Self {
        let mut exchange = Self {
            breakers: Breakers::new(RETRY),
            routing_key,
            parked: FxHashMap::default(),
            is_full: |_| true,
            publishes: 0,
            delivered: 0,
            now: Instant::now(),
        };
        (0..ROWS).for_each(|row| exchange.send(row, None));
        exchange
    }

    fn send(&mut self, row: usize, last_failure: Option<FailureKind>) {
        let destination = Arc::new(Destination {
            exchange: "users".into(),
            routing_key: (self.routing_key)(row),
        });
        let change = match self.breakers.permission(&destination, last_failure, 1000, self.now) {
            Permission::Go(ticket) => {
                self.publishes += 1;
                self.breakers.published(&destination, ticket, self.now);
                let outcome =
                    if (self.is_full)(row) { Outcome::Nacked } else { Outcome::Delivered };
                self.breakers.answered(&destination, ticket, &outcome, self.now)
            }
            Permission::Park(change) => Some(change),
            Permission::Wait => panic!("nothing is unconfirmed"),
        };
        match change {
            Some(Change::Waiting { until: Until::Woken(mark), .. }) => {
                self.parked.entry(mark).or_default().insert(row);
                self.breakers.note_parked_rows(mark);
            }
            None => self.delivered += 1,
            Some(other) => panic!("{other:?}"),
        }
    }

    /// With ten wakes a second.
    fn run(&mut self, seconds: u32) {
        for _ in 0..10 * seconds {
            self.now += SECOND / 10;
            self.breakers.review(self.now);
            for (mark, asked) in self.breakers.take_wakes(1000, self.now) {
                let parked = self.parked.entry(mark).or_default();
                let woken = std::iter::from_fn(|| parked.pop_first()).take(asked).collect_vec();
                if woken.len() == asked {
                    self.breakers.note_parked_rows(mark);
                }
                woken.into_iter().for_each(|row| self.send(row, Some(FailureKind::Nacked)));
            }
        }
    }
}

fn with_id(row: usize) -> String {
    format!("user.{row}")
}

fn with_name(row: usize) -> String {
    row.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
}

#[test]
fn many_routing_keys_back_off_together_and_recover_together() {
    for routing_key in [with_id, with_name] {
        let mut exchange = Exchange::full(routing_key);
        exchange.run(60);
        let before = exchange.publishes;
        exchange.run(60);
        assert!(exchange.publishes - before <= 4 * 50, "{}", exchange.publishes - before);
        exchange.is_full = |_| false;
        exchange.run(15 + 2);
        assert_eq!(exchange.delivered, ROWS);
    }
}

#[test]
fn a_new_row_is_tried_whatever_has_become_of_its_like() {
    let mut exchange = Exchange::full(with_id);
    exchange.is_full = |row| row < ROWS;
    exchange.send(ROWS, None);
    assert_eq!(exchange.delivered, 1);
}

#[test]
fn a_pattern_recovers_while_another_stays_full() {
    let mut exchange = Exchange::full(|row| format!("{}.{row}", ["user", "order"][row % 2]));
    exchange.run(60);
    exchange.is_full = |row| row % 2 == 0;
    exchange.run(15 + 2);
    assert_eq!(exchange.delivered, ROWS / 2);
}

#[test]
fn rows_whose_queue_has_room_get_past_those_of_the_same_pattern_whose_queue_has_none() {
    let mut exchange = Exchange::full(with_id);
    exchange.is_full = |row| row % 4 == 0;
    exchange.run(60);
    assert_eq!(exchange.delivered, ROWS * 3 / 4);
}

#[test]
fn a_new_leader_takes_over_parked_rows_without_sending_them_all() {
    let mut exchange = Exchange::full(with_id);
    exchange.breakers = Breakers::new(RETRY);
    exchange.parked.keys().for_each(|mark| exchange.breakers.note_parked_rows(*mark));
    exchange.run(1);
    assert!(exchange.publishes - ROWS <= 100, "{}", exchange.publishes - ROWS);
    exchange.is_full = |_| false;
    exchange.run(15 + 2);
    assert_eq!(exchange.delivered, ROWS);
}

#[test]
fn no_row_waits_for_a_probe_once_a_late_confirm_has_ended_the_silence() {
    let destination = Arc::new(Destination { exchange: "users".into(), routing_key: "a".into() });
    let mut breakers = Breakers::new(RETRY);
    let publish = |breakers: &mut Breakers, now| {
        let permission = breakers.permission(&destination, None, 1000, now);
        let Permission::Go(ticket) = permission else { panic!("{permission:?}") };
        breakers.published(&destination, ticket, now);
        ticket
    };
    let start = Instant::now();
    let mut late = publish(&mut breakers, start);
    assert!(breakers.review(start + SILENCE).contains(&destination));
    breakers.declare_overdue(&destination, &mut late, start + SILENCE);
    let now = start + SILENCE + 5 * SECOND;
    assert_eq!(publish(&mut breakers, now).kind, TicketKind::Probe);
    breakers.answered(&destination, late, &Outcome::Delivered, now);
    assert_eq!(publish(&mut breakers, now).kind, TicketKind::Normal);
}
