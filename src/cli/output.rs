//! Results, for people or for scripts.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print(self, value: &serde_json::Value, text: &str) -> io::Result<()> {
        if self.json { print_line(&json(value)) } else { print_line(text) }
    }
}

/// JSON leaves some control characters as they are, and it is read on terminals too.
pub fn json(value: &serde_json::Value) -> String {
    let escaped =
        |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    replace_steering(&value.to_string(), escaped)
}

pub fn print_line(text: &str) -> io::Result<()> {
    match text.trim_end() {
        "" => Ok(()),
        text => print(format!("{text}\n")),
    }
}

pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        // A reader such as `head` may leave once it has enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// So that no line of a body can pass for a field.
pub fn indented(body: &str) -> String {
    itertools::join(body.split('\n').map(|line| format!("    {}", printable(line))), "\n")
}

/// Spells out control characters, so that text from outside cannot steer a terminal.
pub fn printable(text: &str) -> String {
    replace_steering(text, |c| c.escape_default().to_string())
}

fn replace_steering(text: &str, replacement: impl Fn(char) -> String) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut result = String::with_capacity(text.len());
    text.chars().for_each(|c| if steers(c) { result += &replacement(c) } else { result.push(c) });
    result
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

pub fn shortened(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// In its two largest units.
pub fn age(seconds: f64) -> String {
    let whole = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    itertools::join(whole.split(' ').take(2), " ")
}
