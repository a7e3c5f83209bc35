//! Results, for people or for scripts.

use std::io::{self, Write};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn print(self, json: &serde_json::Value, text: &str) -> io::Result<()> {
        let mut output = io::stdout().lock();
        let written = if self.json {
            writeln!(output, "{json}")
        } else {
            writeln!(output, "{}", text.trim_end())
        };
        match written {
            // A reader such as `head` may leave once it has enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }
}

/// Spells out control characters, so that text from outside cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() })
        .collect()
}
