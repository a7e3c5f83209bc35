//! Judges a run against the promises.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use itertools::Itertools;

/// Every body is a number of its own.
pub type Body = u64;

/// Of one message. A row that takes no write is sent up to twice by each leader.
pub const MAX_COPIES: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub written: Written,
    pub table: Vec<TableRow>,
    /// In the queue's order.
    pub arrivals: Vec<Arrival>,
    pub episodes: Vec<Episode>,
    pub observations: Vec<Observation>,
    /// Never to be sent: `discard` returned before they were published.
    pub discarded: Vec<Body>,
}

/// How things stood while some trouble lasted.
#[derive(Clone, Debug)]
pub struct Observation {
    pub trouble: String,
    /// It concerns some rows only, and not the whole table.
    pub is_contained: bool,
    pub healthy_rows_arrived: bool,
    pub was_stalled: bool,
    /// In a queue beside one that nacks, beyond first tries and probes.
    pub unexplained_copies: usize,
}

/// A transaction whose commit was not answered is in neither list.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// Bodies with their keys; those of one key in the order of their commits.
    pub committed: Vec<(Body, Option<u32>)>,
    /// Also timers that were cancelled.
    pub rolled_back: Vec<Body>,
    pub lock_errors: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct TableRow {
    pub id: i64,
    pub body: Body,
    pub is_delivered: bool,
    pub is_dead: bool,
    pub attempts: u32,
    /// Lasting trouble was put on it, which may cost attempts and copies.
    pub is_troubled: bool,
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub body: Body,
    pub message_id: String,
    /// Of its bytes.
    pub hash: u64,
}

impl Arrival {
    /// The content is a number, or an envelope with that as its `data`.
    pub fn of(content: &str, message_id: String) -> Self {
        // With leading zeros, a number is not JSON.
        let body = content.parse().unwrap_or_else(|_| {
            let json: serde_json::Value = serde_json::from_str(content).unwrap();
            json.get("data").unwrap_or(&json).as_u64().unwrap()
        });
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(content);
        Self { body, message_id, hash }
    }
}

/// One fault, and the rows written from the end of the one before until its own end.
#[derive(Clone, Debug)]
pub struct Episode {
    pub name: String,
    pub last_id: i64,
    pub allowed_repeats: usize,
    pub may_cost_attempts: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    Lost(Body),
    DeliveredButNotQueued(Body),
    Undelivered(Body),
    SentWithoutCommit(Body),
    OutOfOrder(Body),
    RepeatWithOtherId(Body),
    RepeatWithOtherBytes(Body),
    SharedId(Body),
    TooManyRepeats { fault: String, repeats: usize },
    Died(Body),
    ChargedForOutage { fault: String, body: Body },
    WriterWaited(String),
    SentAfterDiscard(Body),
    HealthyRowsHeldUp(String),
    TooManyCopies { body: Body, copies: usize },
    StuckInSilence(String),
    StalledWhileMoving(String),
    SiblingFlooded(String),
}

#[derive(Debug)]
pub struct Summary {
    pub messages: usize,
    pub faults: usize,
    pub repeats: usize,
    pub most_repeats_in_one_fault: usize,
}

pub fn check(record: &Record) -> Result<Summary, Vec<Violation>> {
    let mut violations: Vec<Violation> =
        record.written.lock_errors.iter().cloned().map(Violation::WriterWaited).collect();
    let rolled_back: HashSet<&Body> = record.written.rolled_back.iter().collect();
    let in_table: HashSet<Body> = record.table.iter().map(|row| row.body).collect();
    let mut first_arrivals: HashMap<Body, usize> = HashMap::new();
    let mut message_ids = HashSet::new();
    for (position, Arrival { body, message_id, hash }) in record.arrivals.iter().enumerate() {
        let first = *first_arrivals.entry(*body).or_insert(position);
        if rolled_back.contains(body) || !in_table.contains(body) {
            violations.push(Violation::SentWithoutCommit(*body));
        } else if record.arrivals[first].message_id != *message_id {
            violations.push(Violation::RepeatWithOtherId(*body));
        } else if record.arrivals[first].hash != *hash {
            violations.push(Violation::RepeatWithOtherBytes(*body));
        } else if first == position && !message_ids.insert(message_id) {
            violations.push(Violation::SharedId(*body));
        }
    }

    for Observation {
        trouble,
        is_contained,
        healthy_rows_arrived,
        was_stalled,
        unexplained_copies,
    } in &record.observations
    {
        violations
            .extend((*unexplained_copies > 0).then(|| Violation::SiblingFlooded(trouble.clone())));
        violations.extend(
            (*is_contained && !healthy_rows_arrived)
                .then(|| Violation::HealthyRowsHeldUp(trouble.clone())),
        );
        match (healthy_rows_arrived, was_stalled) {
            (false, false) => violations.push(Violation::StuckInSilence(trouble.clone())),
            (true, true) => violations.push(Violation::StalledWhileMoving(trouble.clone())),
            _ => {}
        }
    }

    let mut latest_of_key = HashMap::new();
    for (body, key) in &record.written.committed {
        match (first_arrivals.get(body), key) {
            (None, _) => violations.push(Violation::Lost(*body)),
            (Some(position), Some(key)) if latest_of_key.insert(key, position) > Some(position) => {
                violations.push(Violation::OutOfOrder(*body))
            }
            _ => {}
        }
    }

    let copies = record.arrivals.iter().counts_by(|arrival| arrival.body);
    let mut repeats = vec![0; record.episodes.len()];
    for row in &record.table {
        let episode = record
            .episodes
            .partition_point(|episode| episode.last_id < row.id)
            .min(record.episodes.len() - 1);
        let own_copies = copies.get(&row.body).copied().unwrap_or(0);
        if own_copies > MAX_COPIES {
            violations.push(Violation::TooManyCopies { body: row.body, copies: own_copies });
        }
        repeats[episode] += if row.is_troubled { 0 } else { own_copies.saturating_sub(1) };
        if record.discarded.contains(&row.body) {
            violations.extend((own_copies > 0).then_some(Violation::SentAfterDiscard(row.body)));
        } else if row.is_dead {
            violations.push(Violation::Died(row.body));
        } else if !row.is_delivered {
            violations.push(Violation::Undelivered(row.body));
        } else if !copies.contains_key(&row.body) {
            violations.push(Violation::DeliveredButNotQueued(row.body));
        } else if row.attempts > 0
            && !row.is_troubled
            && !record.episodes[episode].may_cost_attempts
        {
            violations.push(Violation::ChargedForOutage {
                fault: record.episodes[episode].name.clone(),
                body: row.body,
            });
        }
    }
    for (episode, repeats) in record
        .episodes
        .iter()
        .zip(&repeats)
        .filter(|(episode, repeats)| **repeats > episode.allowed_repeats)
    {
        violations
            .push(Violation::TooManyRepeats { fault: episode.name.clone(), repeats: *repeats });
    }

    let summary = Summary {
        messages: first_arrivals.len(),
        // The last episode is the quiet end of the run.
        faults: record.episodes.len() - 1,
        repeats: repeats.iter().sum(),
        most_repeats_in_one_fault: repeats.into_iter().max().unwrap_or(0),
    };
    if violations.is_empty() { Ok(summary) } else { Err(violations) }
}

#[cfg(test)]
mod tests {
    use super::Violation::*;
    use super::*;

    /// Rows 1 and 2 share a key, row 3 has none, 4 was rolled back, and one repeat is allowed.
    fn judge(arrivals: &[Body], edit: impl FnOnce(&mut Record)) -> Vec<Violation> {
        let mut record = Record {
            written: Written {
                committed: vec![(1, Some(7)), (2, Some(7)), (3, None)],
                rolled_back: vec![4],
                lock_errors: vec![],
            },
            table: (1..=3)
                .map(|body| TableRow {
                    id: body as i64,
                    body,
                    is_delivered: true,
                    is_dead: false,
                    attempts: 0,
                    is_troubled: false,
                })
                .collect(),
            arrivals: arrivals
                .iter()
                .map(|body| Arrival::of(&body.to_string(), body.to_string()))
                .collect(),
            episodes: vec![Episode {
                name: "cut".into(),
                last_id: 3,
                allowed_repeats: 1,
                may_cost_attempts: false,
            }],
            ..Record::default()
        };
        edit(&mut record);
        check(&record).err().unwrap_or_default()
    }

    #[test]
    fn a_late_repeat_and_a_moved_unkeyed_row_pass() {
        assert_eq!(judge(&[3, 1, 2, 1], |_| {}), []);
    }

    #[test]
    fn a_loss_is_caught() {
        assert_eq!(judge(&[1, 3], |_| {}), [Lost(2), DeliveredButNotQueued(2)]);
    }

    #[test]
    fn a_reordering_is_caught_even_if_a_repeat_follows() {
        assert_eq!(judge(&[2, 1, 2, 3], |_| {}), [OutOfOrder(2)]);
    }

    #[test]
    fn lasting_trouble_must_hold_up_only_itself_or_else_show() {
        let observe = |is_contained, healthy_rows_arrived, was_stalled| {
            let observation = Observation {
                trouble: "t".into(),
                is_contained,
                healthy_rows_arrived,
                was_stalled,
                unexplained_copies: 0,
            };
            judge(&[1, 2, 3], |record| record.observations.push(observation))
        };
        assert_eq!(observe(true, true, false), []);
        assert_eq!(observe(false, false, true), []);
        assert_eq!(observe(true, false, true), [HealthyRowsHeldUp("t".into())]);
        assert_eq!(observe(false, false, false), [StuckInSilence("t".into())]);
        assert_eq!(observe(true, true, true), [StalledWhileMoving("t".into())]);
    }

    #[test]
    fn a_flood_beside_a_full_queue_is_caught() {
        let flood = Observation {
            trouble: "t".into(),
            is_contained: true,
            healthy_rows_arrived: true,
            was_stalled: false,
            unexplained_copies: 1,
        };
        assert_eq!(
            judge(&[1, 2, 3], |record| record.observations.push(flood)),
            [SiblingFlooded("t".into())]
        );
    }

    #[test]
    fn a_troubled_row_may_repeat_but_not_without_end() {
        let with_copies = |copies| {
            judge(&[vec![1, 2], vec![3; copies]].concat(), |record| {
                record.table[2].is_troubled = true
            })
        };
        assert_eq!(with_copies(MAX_COPIES), []);
        assert_eq!(with_copies(11), [TooManyCopies { body: 3, copies: 11 }]);
    }

    #[test]
    fn every_other_broken_promise_is_caught() {
        assert_eq!(judge(&[1, 2, 3], |record| record.discarded.push(3)), [SentAfterDiscard(3)]);
        assert_eq!(judge(&[1, 2, 3, 4], |_| {}), [SentWithoutCommit(4)]);
        assert_eq!(
            judge(&[1, 2, 3, 1, 2], |_| {}),
            [TooManyRepeats { fault: "cut".into(), repeats: 2 }]
        );
        assert_eq!(
            judge(&[1, 2, 3, 1], |record| record.arrivals[3].message_id = "x".into()),
            [RepeatWithOtherId(1)]
        );
        assert_eq!(
            judge(&[1, 2, 3], |record| record.arrivals[2].message_id = "1".into()),
            [SharedId(3)]
        );
        assert_eq!(judge(&[1, 2, 3], |record| record.table[0].is_dead = true), [Died(1)]);
        assert_eq!(
            judge(&[1, 2, 3], |record| record.table[0].is_delivered = false),
            [Undelivered(1)]
        );
        assert_eq!(
            judge(&[1, 2, 3], |record| record.table[0].attempts = 1),
            [ChargedForOutage { fault: "cut".into(), body: 1 }]
        );
        assert_eq!(
            judge(&[1, 2, 3], |record| record.written.lock_errors.push("deadlock".into())),
            [WriterWaited("deadlock".into())]
        );
    }
}
