//! Questions and progress, on standard error, when a person is there.

use std::io::{IsTerminal, stderr, stdin};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::failure::Failure;

pub fn is_attended() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

pub fn confirm(question: &str) -> Result<(), Failure> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::Other("not confirmed; nothing was changed".to_owned())),
    }
}

/// A bar, or a running count if the total is unknown. Hidden off a terminal.
pub fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {human_pos}/{human_len}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {human_pos} so far, {elapsed}"),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
