//! `outbox-relay doctor`

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use super::failure::Failure;
use super::output::{Format, printable};
use crate::admin::doctor::{Finding, Severity, examine};
use crate::config::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// Report transactions that have been open this long
    #[arg(long, value_name = "AGE", default_value = "1m", value_parser = humantime::parse_duration)]
    long_transaction: Duration,
    #[command(flatten)]
    format: Format,
}

pub async fn execute(arguments: &Arguments, settings: &Settings) -> Result<(), Failure> {
    let findings = examine(settings, arguments.long_transaction).await;
    let problems = findings.iter().filter(|finding| finding.severity == Severity::Problem).count();
    let describe = |Finding { severity, subject, cause, remedy, .. }: &Finding| {
        format!(
            "{severity}: {}: {}\n  remedy: {}\n",
            printable(subject),
            printable(cause),
            printable(remedy)
        )
    };
    let text = findings
        .iter()
        .map(describe)
        .chain((problems == 0).then(|| "No problems found.".to_owned()))
        .join("\n");
    arguments.format.print(&json!({ "healthy": problems == 0, "findings": findings }), &text)?;
    if problems == 0 { Ok(()) } else { Err(Failure::Other(format!("found {problems} problem(s)"))) }
}
