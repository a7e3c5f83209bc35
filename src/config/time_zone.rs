//! A source's `time_zone`. It is checked here so that SQL can quote it without escaping.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub enum TimeZone {
    /// As `-05:00`.
    Offset(String),
    /// For the server to look up.
    Name(String),
}

impl FromStr for TimeZone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let upper = text.to_uppercase();
        let offset = ["ETC/UTC", "UTC", "GMT", "Z"].iter().find_map(|it| upper.strip_prefix(it));
        // PostgreSQL would read "UTC+8" as eight hours to the west, and "EST" in a way of its own.
        let is_name = text.contains('/')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "/_+-".contains(c));
        match parse_offset(offset.unwrap_or(text)) {
            _ if offset == Some("") => Ok(Self::Offset("+00:00".into())),
            Some(offset) => Ok(Self::Offset(offset)),
            None if is_name => Ok(Self::Name(text.into())),
            None => Err(format!(
                "{text:?} is neither a name like America/New_York nor an offset like -05:00"
            )),
        }
    }
}

fn parse_offset(text: &str) -> Option<String> {
    let (sign, digits) = text.split_at_checked(1).filter(|it| ["+", "-"].contains(&it.0))?;
    let (hours, minutes) = match digits.split_once(':') {
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        parts => parts.unwrap_or((digits, "0")),
    };
    let hours = hours.parse::<u8>().ok().filter(|it| *it <= 14)?;
    let minutes = minutes.parse::<u8>().ok().filter(|it| *it < 60)?;
    Some(format!("{sign}{hours:02}:{minutes:02}"))
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Offset(text) | Self::Name(text)) = self;
        f.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_are_read_as_people_write_them() {
        for (text, expected) in [
            ("utc", "+00:00"),
            ("Etc/UTC", "+00:00"),
            ("-5", "-05:00"),
            ("+0530", "+05:30"),
            (" GMT+8 ", "+08:00"),
            ("UTC-05:00", "-05:00"),
        ] {
            assert_eq!(text.parse(), Ok(TimeZone::Offset(expected.into())));
        }
        assert_eq!("Etc/GMT+5".parse(), Ok(TimeZone::Name("Etc/GMT+5".into())));
        for text in ["", "EST", "+25:00", "5", "a/b'; --", "é"] {
            assert!(text.parse::<TimeZone>().is_err(), "{text}");
        }
    }
}
