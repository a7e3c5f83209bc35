//! Results, for people or for scripts.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn print(self, json: &serde_json::Value, text: &str) -> io::Result<()> {
        // JSON leaves some control characters as they are, and it is read on terminals too.
        let escaped = |c: char| {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        };
        if self.json {
            print_line(&replace_steering(&json.to_string(), escaped))
        } else {
            print_line(text)
        }
    }
}

pub fn print_line(text: &str) -> io::Result<()> {
    match text.trim_end() {
        "" => Ok(()),
        text => match writeln!(io::stdout().lock(), "{text}") {
            // A reader such as `head` may leave once it has enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        },
    }
}

/// Spells out control characters, so that text from outside cannot steer a terminal.
pub fn printable(text: &str) -> String {
    replace_steering(text, |c| c.escape_default().to_string())
}

fn replace_steering(text: &str, replacement: impl Fn(char) -> String) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { replacement(c) } else { c.to_string() }).collect()
}

/// Aligned columns of printable text. Empty if there are no rows.
pub fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    if let Some(header) = header.filter(|_| !table.is_empty()) {
        table.set_header(header);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// In its two largest units.
pub fn age(seconds: f64) -> String {
    let whole = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    itertools::join(whole.split(' ').take(2), " ")
}
