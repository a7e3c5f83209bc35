//! Sees that the process may open the files and sockets that its outboxes and inboxes need.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::admin::Target;
use crate::config::{Dialect, Settings};

/// For the standard streams, the threads' runtimes, the topology's keeper and a few HTTP clients.
const OF_THE_PROCESS: u64 = 64;

/// For one outbox or inbox: while all is quiet, and while every pool is full. A connection to the broker
/// takes two, and so does one to a SQLite file, which has two more beside.
fn needed_by(target: &Target) -> [u64; 2] {
    match target.database().url.dialect() {
        Dialect::Sqlite => [12, 32],
        Dialect::Postgres | Dialect::Mysql => [6, 20],
    }
}

/// Raises the soft limit if it is too low. Fails if the hard limit would not do even for a quiet relay.
pub fn provide_for(settings: &Settings) -> Result<(), String> {
    let targets = Target::all(settings);
    let [quiet, busy] = [0, 1]
        .map(|load| OF_THE_PROCESS + targets.iter().map(|it| needed_by(it)[load]).sum::<u64>());
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let mut allowed = current.unwrap_or(u64::MAX);
    if allowed < busy {
        let raised = maximum.unwrap_or(u64::MAX).min(busy);
        match setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }) {
            Ok(()) => allowed = raised,
            Err(error) => tracing::warn!(%error, "cannot raise the limit on open files"),
        }
    }
    let shortage = format!(
        "{} outbox(es) and inbox(es) need {quiet} open files, and up to {busy} under load, but this process may \
         have {allowed}; raise that limit, as with `ulimit -n` or LimitNOFILE",
        targets.len()
    );
    if allowed < quiet {
        return Err(shortage);
    }
    if allowed < busy {
        tracing::warn!("{shortage}");
    }
    Ok(())
}
