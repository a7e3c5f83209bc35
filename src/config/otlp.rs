//! Whether tracing is on, and those of the `OTEL_*` variables that the exporter leaves to its user.

use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_TIMEOUT_MS: u64 = 10_000;
/// The standard's 2,048 would lose spans in a drain, where as many confirms can come at once.
const DEFAULT_QUEUE: u64 = 16_384;
const MAX_QUEUE: u64 = 1 << 20;

#[derive(Clone)]
pub struct OtlpSettings {
    pub is_encrypted: bool,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    pub timeout: Duration,
    pub max_queued_spans: usize,
}

impl OtlpSettings {
    /// `None` if tracing is off. No error quotes a value, since an endpoint may hold a token.
    pub(super) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let general = |name: &str| {
            let value = variable(name)?.trim().to_owned();
            (!value.is_empty()).then(|| (name.to_owned(), value))
        };
        let otlp = |name| {
            general(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| general(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let lists =
            |value: &str, word| value.split(',').any(|it| it.trim().eq_ignore_ascii_case(word));
        let is_off = general("OTEL_SDK_DISABLED").is_some_and(|it| lists(&it.1, "true"))
            || general("OTEL_TRACES_EXPORTER").is_some_and(|it| !lists(&it.1, "otlp"));
        let Some((name, endpoint)) = otlp("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };

        let url =
            url::Url::parse(&endpoint).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let url =
            url.ok_or_else(|| format!("{name} is not a URL such as http://collector:4318"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(format!(
                "{name} holds a login, which belongs in OTEL_EXPORTER_OTLP_HEADERS"
            ));
        }
        if url.query().is_some() && !name.contains("TRACES") {
            return Err(format!(
                "{name} has a query, so give the whole URL in OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
            ));
        }
        if let Some((name, _)) = otlp("PROTOCOL").filter(|it| !lists(&it.1, "http/protobuf")) {
            return Err(format!(
                "{name} must be http/protobuf, which collectors take on port 4318"
            ));
        }
        let number = |given: Option<(String, String)>, default, max| match given {
            None => Ok(default),
            Some((name, text)) => (text.parse().ok().filter(|it| (1..=max).contains(it)))
                .ok_or_else(|| format!("{name} must be a whole number from 1 to {max}")),
        };
        // The SDK reads these itself, and with 0 its thread would spin.
        for name in ["OTEL_BSP_SCHEDULE_DELAY", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"] {
            number(general(name), 1, u32::MAX.into())?;
        }
        let file = |name| otlp(name).map(|it| PathBuf::from(it.1));
        let certificate = file("CLIENT_CERTIFICATE");
        let key = file("CLIENT_KEY");
        if certificate.is_some() != key.is_some() {
            return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together".into());
        }
        Ok(Some(Self {
            is_encrypted: url.scheme() == "https",
            ca_file: file("CERTIFICATE"),
            identity_files: certificate.zip(key),
            timeout: Duration::from_millis(number(otlp("TIMEOUT"), DEFAULT_TIMEOUT_MS, 3_600_000)?),
            max_queued_spans: number(general("OTEL_BSP_MAX_QUEUE_SIZE"), DEFAULT_QUEUE, MAX_QUEUE)?
                as usize,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `~` stands for `OTEL_EXPORTER_OTLP_`.
    fn is_on(variables: &str) -> Result<bool, String> {
        let variables = variables.replace('~', "OTEL_EXPORTER_OTLP_");
        let value = |name: &str| {
            variables.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
        };
        Ok(OtlpSettings::read(|name| value(name).map(Into::into))?.is_some())
    }

    #[test]
    fn tracing_needs_an_endpoint_and_can_be_turned_off() {
        for on in [
            "~ENDPOINT=http://c",
            "~TRACES_ENDPOINT=https://c ~PROTOCOL=grpc ~TRACES_PROTOCOL=HTTP/protobuf",
        ] {
            assert_eq!(is_on(on), Ok(true), "{on}");
        }
        for off in [
            "OTEL_SERVICE_NAME=shop ~PROTOCOL=grpc",
            "~ENDPOINT= ~METRICS_ENDPOINT=http://c",
            "~ENDPOINT=http://c OTEL_SDK_DISABLED=TRUE",
            "~ENDPOINT=http://c OTEL_TRACES_EXPORTER=none",
        ] {
            assert_eq!(is_on(off), Ok(false), "{off}");
        }
    }

    #[test]
    fn a_wrong_variable_is_named_and_its_value_is_not() {
        for (wrong, cause) in [
            ("~TRACES_ENDPOINT=hidden:4318", "TRACES_ENDPOINT is not a URL"),
            ("~TRACES_ENDPOINT=http://user:hidden@c", "holds a login"),
            ("OTEL_BSP_SCHEDULE_DELAY=0", "DELAY must be"),
            ("~PROTOCOL=grpc", "PROTOCOL must be http/protobuf"),
            ("~TIMEOUT=10s", "TIMEOUT must be a whole number"),
            ("~CLIENT_KEY=hidden", "go together"),
            ("OTEL_BSP_MAX_QUEUE_SIZE=99999999999", "QUEUE_SIZE must be"),
        ] {
            let error = is_on(&format!("~ENDPOINT=http://c {wrong}")).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hidden"), "{error}");
        }
    }
}
