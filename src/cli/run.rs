//! `outbox-relay run`

use std::time::Instant;

use super::failure::{Errors, Failure};
use crate::admin;
use crate::config::{Overrides, Settings};
use crate::service::{self, RunOptions};
use crate::store::Database;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: RunOptions,
    /// With --drain: fail if a row is left dead, returned, refused or held
    #[arg(long, requires = "drain")]
    strict: bool,
}

pub async fn execute(
    arguments: &Arguments,
    settings: &Settings,
    overrides: &Overrides,
) -> Result<(), Failure> {
    let started = Instant::now();
    service::serve(settings, overrides, arguments.options).await?;
    let mut errors = Errors::new(settings);
    for outbox in settings.outboxes.iter().filter(|_| arguments.strict) {
        let status = Database::visit(&outbox.database, async |it| admin::status(outbox, it).await);
        let left = errors.note(&outbox.name, status.await).and_then(|status| {
            let of_rows = status.backlog.left_by_drain(started.elapsed(), status.paused);
            let left = of_rows.or(status.receipts.backlog.left_by_drain())?;
            Some(format!("rows are left undelivered ({left}); `outbox-relay list` says why"))
        });
        errors.note(&outbox.name, left.map_or(Ok(()), Err));
    }
    errors.finish()
}
