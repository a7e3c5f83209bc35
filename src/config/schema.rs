//! The JSON Schema of a settings file, for editors and for the Helm chart.
//!
//! It is derived from the types that the file is read into, and their doc comments are its descriptions.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;
use strum::VariantNames;

use super::file::SettingsFile;

/// In draft 7 and with no references, which every editor reads, and which the chart can embed.
pub fn settings_schema() -> Value {
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tidy));
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<SettingsFile>().to_value();
    // YAML reads a section whose keys are all commented out as null, and the relay takes that.
    let sections = schema["properties"].as_object_mut().into_iter().flat_map(|it| it.values_mut());
    for section in sections {
        section["type"] = Value::from([section["type"].take(), "null".into()]);
        if let Some(section) = section.as_object_mut() {
            // Each key shows its own.
            section.remove("default");
        }
    }
    schema
}

/// Removes what comes from Rust and says nothing to a user.
fn tidy(schema: &mut Schema) {
    schema.remove("writeOnly");
    schema.remove("format");
    if schema.get("default") == Some(&Value::Null) {
        schema.remove("default");
    }
}

/// Stands for a duration, such as `50ms` or `1h 30m`.
#[derive(JsonSchema)]
#[schemars(description = "")]
#[expect(dead_code, reason = "it is only described")]
pub struct DurationText(#[schemars(pattern(r"^\s*(0|([0-9][0-9 .]*[a-zA-Zµ]+\s*)+)$"))] String);

/// Stands for a size: a number of bytes, or a text such as `16MiB`.
#[derive(JsonSchema)]
#[schemars(untagged, description = "")]
#[expect(dead_code, reason = "it is only described")]
pub enum SizeText {
    Bytes(u64),
    WithUnit(#[schemars(pattern(r"^[0-9][0-9.]*\s*[a-zA-Z]*$"))] String),
}

/// Stands for a setting that `choice` reads.
pub struct Words<T>(PhantomData<T>);

impl<T: VariantNames> JsonSchema for Words<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    /// An editor offers the list. The pattern allows any case, as the relay does.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let in_any_case = |word: &&str| -> String {
            word.chars()
                .map(|letter| format!("[{letter}{}]", letter.to_ascii_uppercase()))
                .collect()
        };
        let pattern = itertools::join(T::VARIANTS.iter().map(in_any_case), "|");
        json_schema!({
            "type": "string",
            "anyOf": [{ "enum": T::VARIANTS }, { "pattern": format!("^({pattern})$") }],
        })
    }
}
