//! The `headers` and `properties` of a message: JSON, checked against what AMQP and RabbitMQ take.

use serde_json::{Map, Value};

pub type Headers = Map<String, Value>;

/// The longest AMQP short string: names, ids and most properties.
const MAX_NAME_BYTES: usize = 255;
const MAX_NESTING: usize = 32;
/// Ten years, RabbitMQ's limit.
pub const MAX_EXPIRATION_MS: u64 = 315_360_000_000;
/// Usable only on the channel that consumes the replies, which is never the relay's.
const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    pub texts: Vec<(TextProperty, String)>,
    pub priority: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum TextProperty {
    ContentType,
    ContentEncoding,
    CorrelationId,
    ReplyTo,
    Type,
    AppId,
    Expiration,
}

/// Reads a JSON object. Blank text and `null` are an empty one, as is `[]`, PHP's empty map.
pub fn parse_object(column: &str, text: &str) -> Result<Map<String, Value>, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(Map::new());
    }
    match serde_json::from_str(text) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(Value::Array(items)) if items.is_empty() => Ok(Map::new()),
        Ok(_) => Err(format!("{column} is not a JSON object")),
        Err(error) => Err(format!("{column} is not valid JSON: {error}")),
    }
}

pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES {
        return Err(format!("{what} is {} bytes long; the limit is {MAX_NAME_BYTES}", name.len()));
    }
    if name.contains('\0') {
        return Err(format!("{what} contains a NUL character, which AMQP does not allow"));
    }
    Ok(())
}

/// Checks headers, and gives the size of their entries on the wire.
pub fn check_headers(headers: &Headers) -> Result<usize, String> {
    for name in ["CC", "BCC"] {
        let is_routing_keys =
            |value: &Value| value.as_array().is_some_and(|keys| keys.iter().all(Value::is_string));
        if headers.get(name).is_some_and(|value| !is_routing_keys(value)) {
            return Err(format!("headers: {name} must be an array of routing keys"));
        }
    }
    table_size(headers, 1).map_err(|cause| format!("headers: {cause}"))
}

fn table_size(table: &Headers, depth: usize) -> Result<usize, String> {
    let entry_size = |(name, value): (&String, &Value)| {
        check_name("a name", name)?;
        Ok(1 + name.len() + value_size(value, depth)?)
    };
    table.iter().map(entry_size).sum()
}

/// A value is a type tag, then fixed bytes or a four-byte length and its content.
fn value_size(value: &Value, depth: usize) -> Result<usize, String> {
    Ok(1 + match value {
        Value::Null => 0,
        Value::Bool(_) => 1,
        Value::Number(n) if n.is_u64() && !n.is_i64() => {
            return Err("an integer does not fit in int64; send it as a string".into());
        }
        Value::Number(_) => 8,
        Value::String(text) => 4 + text.len(),
        _ if depth >= MAX_NESTING => {
            return Err(format!("nested deeper than {MAX_NESTING} levels"));
        }
        Value::Array(items) => {
            4 + items.iter().map(|item| value_size(item, depth + 1)).sum::<Result<usize, _>>()?
        }
        Value::Object(table) => 4 + table_size(table, depth + 1)?,
    })
}

impl Properties {
    pub fn from_json(object: &Map<String, Value>) -> Result<Self, String> {
        let mut properties = Self::default();
        for (name, value) in object {
            properties.set(name, value).map_err(|cause| format!("properties: {cause}"))?;
        }
        Ok(properties)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let property = match name.parse::<TextProperty>() {
            Ok(property) => Some(property),
            Err(_) if name == "priority" => None,
            Err(_) if name == "delivery_mode" => return check_delivery_mode(value),
            Err(_) => {
                let known = <TextProperty as strum::VariantNames>::VARIANTS.join(", ");
                // Escaped, since JSON can spell characters that the database cannot store.
                let name: String = name.escape_default().take(64).collect();
                return Err(format!(
                    "unknown property \"{name}\"; known are {known}, priority, delivery_mode"
                ));
            }
        };
        let mut text = match value {
            Value::Null => return Ok(()),
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => return Err(format!("{name} must be a string or a number")),
        };
        let Some(property) = property else {
            let priority = whole_number(&text).and_then(|n| u8::try_from(n).ok());
            self.priority = Some(priority.ok_or("priority must be a whole number from 0 to 255")?);
            return Ok(());
        };
        if property == TextProperty::Expiration {
            let milliseconds = whole_number(&text).filter(|n| *n <= MAX_EXPIRATION_MS);
            let fault = || {
                format!(
                    "expiration must be a whole number of milliseconds from 0 to {MAX_EXPIRATION_MS}"
                )
            };
            text = milliseconds.ok_or_else(fault)?.to_string();
        }
        if property == TextProperty::ReplyTo && text == DIRECT_REPLY_TO {
            return Err(format!(
                "reply_to {DIRECT_REPLY_TO} cannot work through an outbox; name a queue"
            ));
        }
        check_name(name, &text)?;
        self.texts.push((property, text));
        Ok(())
    }

    pub fn get(&self, property: TextProperty) -> Option<&str> {
        Some(&self.texts.iter().find(|it| it.0 == property)?.1)
    }

    pub fn put(&mut self, property: TextProperty, text: Option<&str>) {
        self.texts.retain(|it| it.0 != property);
        self.texts.extend(text.map(|text| (property, text.to_owned())));
    }

    /// Fills in what is not set here.
    pub fn inherit(&mut self, defaults: &Self) {
        self.priority = self.priority.or(defaults.priority);
        for default in &defaults.texts {
            if self.get(default.0).is_none() {
                self.texts.push(default.clone());
            }
        }
    }

    pub fn wire_size(&self) -> usize {
        let texts: usize = self.texts.iter().map(|(_, text)| 1 + text.len()).sum();
        texts + usize::from(self.priority.is_some())
    }
}

/// Every message is persistent, so the property can only agree.
fn check_delivery_mode(value: &Value) -> Result<(), String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    match (whole_number(&text), text.trim()) {
        (Some(2), _) | (_, "persistent" | "true" | "null") => Ok(()),
        (Some(1), _) | (_, "transient" | "non_persistent" | "false") => Err(
            "delivery_mode 1 is transient, and a restart of the broker would lose a message that \
             the relay has marked delivered; write 2, for persistent, or leave it out"
                .into(),
        ),
        _ => Err("delivery_mode must be 2, for persistent, or be left out".into()),
    }
}

/// Languages with one number type write 60000 as `60000.0`.
fn whole_number(text: &str) -> Option<u64> {
    let text = text.trim();
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(json: &str) -> Result<Properties, String> {
        Properties::from_json(&parse_object("properties", json)?)
    }

    #[test]
    fn expiration_is_read_however_the_number_is_written() {
        for written in ["60000", "\"60000\"", "60000.0", "6e4", "\" 60000 \""] {
            let read = properties(&format!(r#"{{"expiration":{written}}}"#)).unwrap();
            assert_eq!(read.texts, [(TextProperty::Expiration, "60000".into())]);
        }
        for written in ["-1", "1.5", "\"soon\"", "315360000001", "[1]"] {
            let error = properties(&format!(r#"{{"expiration":{written}}}"#)).unwrap_err();
            assert!(error.contains("expiration"), "{error}");
        }
    }

    #[test]
    fn the_persistent_delivery_mode_is_accepted_and_the_other_explained() {
        let with = |mode: &str| properties(&format!(r#"{{"delivery_mode":{mode}}}"#));
        for persistent in ["2", "2.0", "\"2\"", "\"PERSISTENT\"", "true", "null"] {
            assert_eq!(with(persistent), Ok(Properties::default()));
        }
        for transient in ["1", "\"1\"", "\"Transient\"", "false"] {
            assert!(with(transient).unwrap_err().contains("would lose a message"));
        }
        for other in ["0", "3", "-2", "[2]", "\"\""] {
            assert!(with(other).unwrap_err().contains("must be 2"));
        }
    }

    #[test]
    fn blank_and_null_mean_absent() {
        for json in ["", " \r\n", "null", "[]", "\u{feff}{}", r#"{"priority":null,"type":null}"#] {
            assert_eq!(properties(json), Ok(Properties::default()));
        }
    }

    #[test]
    fn headers_nest_32_levels_and_no_further() {
        let nested = |levels: usize| {
            let json = format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
            parse_object("headers", &json).and_then(|headers| check_headers(&headers))
        };
        assert!(nested(32).is_ok());
        assert!(nested(33).unwrap_err().contains("deeper than 32"));
        assert!(nested(100_000).is_err());
    }

    #[test]
    fn an_integer_beyond_int64_is_refused_rather_than_rounded() {
        let check =
            |n: u64| check_headers(&parse_object("headers", &format!(r#"{{"n":{n}}}"#)).unwrap());
        assert!(check(i64::MAX as u64).is_ok());
        assert!(check(i64::MAX as u64 + 1).unwrap_err().contains("int64"));
    }
}
