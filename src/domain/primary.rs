//! Decides which of a database's hosts is the primary, from what each says about itself.
//!
//! Taking writes is not enough: a MySQL replica does so by default, and so does an old primary that
//! returns after a failover. Where no host can be shown to be current, none is used.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use itertools::Itertools;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// It takes writes, and does not tell this user whether it is a replica.
    Unproven,
    ReadOnly,
    /// It copies another server, whether or not it would take writes.
    Replica,
}

/// Each promotion of a PostgreSQL standby starts a timeline with a higher number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeline {
    /// Shared by a primary and all its physical copies.
    pub system: i64,
    pub number: i64,
}

#[derive(Clone, Debug)]
pub struct ServerReport {
    pub role: Role,
    /// Equal for two addresses of one server, and for the nodes of one Galera cluster.
    pub identity: String,
    pub timeline: Option<Timeline>,
}

/// Why a server must not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    ReadOnly,
    Replica,
    Superseded { own: i64, newest: i64 },
}

pub struct Answer<Host> {
    pub host: Host,
    /// Its place in the URL, which the addresses of one name share.
    pub listed_as: usize,
    /// `None` if it gave no answer.
    pub report: Option<ServerReport>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoPrimary<Host> {
    NoneIsFit,
    /// These take writes, and each could be the current one.
    Several(Vec<Host>),
    /// This could be a replica of a host that does not answer.
    Unproven(Host),
}

pub struct Election<Host> {
    incumbent: Option<Host>,
    /// The highest timeline that each system has been seen on. It outlasts that host's outage.
    newest: HashMap<i64, i64>,
    /// Someone has promoted such a host on purpose if it takes writes later.
    were_read_only: HashSet<Host>,
}

impl<Host> Default for Election<Host> {
    fn default() -> Self {
        Self { incumbent: None, newest: HashMap::new(), were_read_only: HashSet::new() }
    }
}

impl<Host: Clone + Eq + Hash> Election<Host> {
    /// The last winner, unless an answer has told against it since. Mere silence does not.
    pub fn incumbent(&self) -> Option<&Host> {
        self.incumbent.as_ref()
    }

    /// Judges one server by itself, and remembers its timeline.
    pub fn objection_to(&mut self, report: &ServerReport) -> Option<Objection> {
        let superseded = report.timeline.and_then(|Timeline { system, number }| {
            let newest = self.newest.entry(system).or_insert(number);
            *newest = number.max(*newest);
            (number < *newest).then_some(Objection::Superseded { own: number, newest: *newest })
        });
        match report.role {
            Role::ReadOnly => Some(Objection::ReadOnly),
            Role::Replica => Some(Objection::Replica),
            Role::Primary | Role::Unproven => superseded,
        }
    }

    pub fn decide(&mut self, answers: &[Answer<Host>]) -> Result<Host, NoPrimary<Host>> {
        let reports = answers.iter().filter_map(|it| Some((it, it.report.as_ref()?)));
        // Every timeline must be known before any host is judged.
        for (answer, report) in reports.clone() {
            if self.objection_to(report) == Some(Objection::ReadOnly) {
                self.were_read_only.insert(answer.host.clone());
            }
        }
        let fit = reports.clone().filter(|(_, it)| self.objection_to(it).is_none()).collect_vec();
        let outcome = self.choose(&fit, answers);
        let has_answered = |host: &Host| reports.clone().any(|(answer, _)| answer.host == *host);
        match &outcome {
            Ok(winner) => self.incumbent = Some(winner.clone()),
            Err(NoPrimary::Several(_)) => self.incumbent = None,
            Err(_) => drop(self.incumbent.take_if(|host| has_answered(host))),
        }
        outcome
    }

    fn choose(
        &self,
        fit: &[(&Answer<Host>, &ServerReport)],
        all: &[Answer<Host>],
    ) -> Result<Host, NoPrimary<Host>> {
        if !fit.iter().map(|(_, report)| &report.identity).all_equal() {
            return Err(NoPrimary::Several(fit.iter().map(|it| it.0.host.clone()).collect()));
        }
        let incumbent = fit.iter().find(|(answer, _)| Some(&answer.host) == self.incumbent());
        let (answer, report) = incumbent.or(fit.first()).ok_or(NoPrimary::NoneIsFit)?;
        let has_answered =
            |place| all.iter().any(|it| it.listed_as == place && it.report.is_some());
        let is_proven = report.role == Role::Primary
            || incumbent.is_some()
            || self.were_read_only.contains(&answer.host)
            || all.iter().all(|it| has_answered(it.listed_as));
        let host = answer.host.clone();
        if is_proven { Ok(host) } else { Err(NoPrimary::Unproven(host)) }
    }
}

#[cfg(test)]
mod tests {
    use super::NoPrimary::*;
    use super::*;

    /// A word for each host: `-` for silence, or the first letter of its role (`O` for read-only),
    /// then a timeline, or a letter for its cluster.
    fn decide(election: &mut Election<usize>, hosts: &str) -> Result<usize, NoPrimary<usize>> {
        let answer = |(host, word): (usize, &str)| {
            let (role, rest) = word.split_at(1);
            let role = match role {
                "P" => Some(Role::Primary),
                "U" => Some(Role::Unproven),
                "O" => Some(Role::ReadOnly),
                "R" => Some(Role::Replica),
                _ => None,
            };
            let timeline = rest.parse().ok().map(|number| Timeline { system: 1, number });
            let is_cluster = !rest.is_empty() && timeline.is_none();
            let identity = if is_cluster { rest.to_owned() } else { host.to_string() };
            let report = role.map(|role| ServerReport { role, identity, timeline });
            Answer { host, listed_as: host, report }
        };
        election.decide(&hosts.split(' ').enumerate().map(answer).collect_vec())
    }

    fn expect(rounds: &[(&str, Result<usize, NoPrimary<usize>>)]) {
        let mut election = Election::default();
        for (hosts, expected) in rounds {
            assert_eq!(&decide(&mut election, hosts), expected, "{hosts}");
        }
    }

    #[test]
    fn a_replica_is_never_chosen_until_it_is_promoted() {
        expect(&[("P R", Ok(0)), ("- R", Err(NoneIsFit)), ("P R", Ok(0)), ("- P", Ok(1))]);
    }

    #[test]
    fn the_newest_timeline_wins_even_while_its_host_is_down() {
        expect(&[("P1 O1", Ok(0)), ("P1 P2", Ok(1)), ("P1 -", Err(NoneIsFit)), ("P1 P2", Ok(1))]);
        expect(&[("P1 - O2", Err(NoneIsFit))]);
        expect(&[("P2 P2 P1", Err(Several(vec![0, 1])))]);
    }

    #[test]
    fn several_that_take_writes_must_be_one_cluster() {
        expect(&[("P P", Err(Several(vec![0, 1]))), ("O P", Ok(1))]);
        expect(&[("- Pg", Ok(1)), ("Pg Pg", Ok(1)), ("Pg Ph", Err(Several(vec![0, 1])))]);
    }

    #[test]
    fn a_host_that_may_be_a_replica_needs_other_evidence() {
        expect(&[
            ("- U", Err(Unproven(1))),
            ("U R", Ok(0)),
            ("U -", Ok(0)),
            ("- U", Err(Unproven(1))),
        ]);
        expect(&[("U O", Ok(0)), ("- U", Ok(1))]);
    }

    #[test]
    fn whatever_the_history_the_winner_is_fit_and_has_no_rival() {
        const WORDS: [&str; 10] = ["-", "-", "P", "U", "O", "R", "P1", "P2", "P3", "O3"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut election = Election::default();
            let mut newest = None;
            for _ in 0..5 {
                let words = [(); 3].map(|()| random.choice(WORDS).unwrap());
                let timeline = |word: &str| word[1..].parse::<i64>().ok();
                newest = newest.max(words.iter().filter_map(|it| timeline(it)).max());
                let is_fit = |word: &&str| {
                    word.starts_with(['P', 'U'])
                        && timeline(word).is_none_or(|it| Some(it) == newest)
                };
                if let Ok(winner) = decide(&mut election, &words.join(" ")) {
                    assert_eq!(words.iter().positions(is_fit).collect_vec(), [winner], "{words:?}");
                }
            }
        }
    }
}
