//! Settings that take a whole number. The library would round a fraction, and 0.4 attempts would become 0, which is no limit.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A variable gives its number as text, and Helm gives every number as a float.
pub fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(from: D) -> Result<T, D::Error> {
    let value = Value::deserialize(from)?;
    let number = match &value {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64),
    };
    let number = number.ok_or_else(|| {
        D::Error::custom(format!("expected an integer of 0 or more, found {value}"))
    })?;
    T::try_from(number).map_err(|_| D::Error::custom(format!("{number} is too large")))
}

pub fn optional_whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(bound = "T: TryFrom<u64>")]
    struct Whole<T>(#[serde(deserialize_with = "whole")] T);
    Ok(Option::<Whole<T>>::deserialize(from)?.map(|it| it.0))
}
