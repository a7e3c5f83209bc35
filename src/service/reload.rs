//! Reads the settings again at SIGHUP, and applies all that can change, or nothing.

use std::convert::Infallible;

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::signal::unix::Signal;

use super::parts::Parts;
use super::{RunOptions, open_files, systemd, trial};
use crate::admin::Target;
use crate::config::{Overrides, Settings, scrub};
use crate::http::{SignIn, Site};
use crate::sync::locked;
use crate::telemetry::set_log_level;

/// An empty file is valid, and means the defaults. It is also what a reload finds while the file is being written.
const BLANK_FILE: &str = "the settings file is empty, as it is while it is being written; reload again, \
    or put a comment into it if you mean the defaults";
const NO_DATABASE: &str = "the settings name no database, and a reload does not switch to the default, the SQLite file outbox.db";

pub struct Reloader<'a> {
    at_start: &'a Settings,
    overrides: &'a Overrides,
    options: RunOptions,
    parts: &'a Parts,
    site: &'a Site,
    sign_in: SignIn,
    /// Of the settings in use.
    is_file_blank: bool,
}

impl<'a> Reloader<'a> {
    pub fn new(
        at_start: &'a Settings,
        overrides: &'a Overrides,
        options: RunOptions,
        parts: &'a Parts,
        site: &'a Site,
        sign_in: SignIn,
    ) -> Self {
        Self {
            at_start,
            overrides,
            options,
            parts,
            site,
            sign_in,
            is_file_blank: at_start.is_file_blank,
        }
    }

    /// Signals that come during a reload cause one more.
    pub async fn run(mut self, mut hangups: Signal) -> Infallible {
        loop {
            hangups.recv().await;
            systemd::reloading();
            match self.read().await {
                Ok(settings) => self.apply(&settings).await,
                Err(cause) => self.refuse(scrub(&cause)),
            }
            systemd::ready();
        }
    }

    /// Gives the new settings, if they pass every check.
    async fn read(&self) -> Result<Settings, String> {
        let overrides = self.overrides.clone();
        // A slow disk or name lookup must not hold up the probes, which share this thread.
        let loading = tokio::task::spawn_blocking(move || Settings::load(&overrides));
        let settings = loading.await.map_err(|it| it.to_string())?.map_err(|it| it.to_string())?;
        if settings.is_file_blank && !self.is_file_blank {
            return Err(BLANK_FILE.to_owned());
        }
        if self.at_start.names_a_database && !settings.names_a_database {
            return Err(NO_DATABASE.to_owned());
        }
        open_files::provide_for(&settings)?;
        let trials = Target::all(&settings).into_iter().map(async |target| {
            let running = self.parts.predecessor_of(&target)?;
            let error = trial::try_change(&running, &target, self.options.migrate).await.err()?;
            Some(format!("{target} would stop working: {error}"))
        });
        let failure = join_all(trials).await.into_iter().flatten().next();
        failure.map_or(Ok(settings), Err)
    }

    async fn apply(&mut self, settings: &Settings) {
        self.is_file_blank = settings.is_file_blank;
        set_log_level(settings.log.level);
        self.sign_in.admit(settings).await;
        let changes = describe_changes(&self.parts.wanted(), &Target::all(settings));
        self.parts.change_to(settings).await;
        let needing_restart = settings.needing_restart(self.at_start);
        for key in &needing_restart {
            tracing::warn!("{key} has changed, and keeps its old value until a restart");
        }
        settings.doubt.iter().for_each(|(cause, remedy)| tracing::warn!("{cause}; {remedy}"));
        let mut reloads = locked(&self.site.health().reloads);
        reloads.applied += 1;
        reloads.error = None;
        reloads.needing_restart = needing_restart;
        tracing::info!("reloaded the settings; {changes}");
    }

    fn refuse(&self, cause: String) {
        let mut reloads = locked(&self.site.health().reloads);
        tracing::error!(cause, "cannot reload the settings; the old ones stay in use");
        reloads.refused += 1;
        reloads.error = Some(cause);
    }
}

/// A drain ends by itself, so the next one can have the new settings.
pub async fn decline(mut hangups: Signal) -> Infallible {
    loop {
        hangups.recv().await;
        tracing::warn!("a drain does not reload its settings");
    }
}

fn describe_changes(old: &[Target], new: &[Target]) -> String {
    let has_namesake = |all: &[Target], target| all.iter().any(|it| it.is_namesake_of(target));
    let differing = new.iter().filter(|target| !old.contains(target));
    let (changed, added): (Vec<_>, _) = differing.partition(|target| has_namesake(old, target));
    let removed = old.iter().filter(|target| !has_namesake(new, target)).collect();
    let kinds = [("starting", added), ("restarting", changed), ("stopping", removed)];
    let text = (kinds.iter().filter(|(_, targets)| !targets.is_empty()))
        .map(|(verb, targets)| format!("{verb} {}", targets.iter().join(", ")))
        .join("; ");
    if text.is_empty() { "no outbox or inbox has changed".to_owned() } else { text }
}
