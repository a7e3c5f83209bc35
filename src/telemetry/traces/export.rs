//! Sends spans to the collector, and accounts for those that do not get there.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fmt, iter};

use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use itertools::Itertools;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use prometheus_client::metrics::counter::Counter;
use tokio::runtime::Handle;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::config::OtlpSettings;
use crate::sync::locked;
use crate::telemetry::{Condition, LastError};

#[derive(Default)]
pub struct SpanCounts {
    pub exported: Counter,
    pub dropped: Counter,
    pub(super) queued: AtomicUsize,
}

pub struct Collector {
    otlp: opentelemetry_otlp::SpanExporter,
    last_error: LastError,
}

impl Collector {
    pub fn new(settings: &OtlpSettings) -> Result<Self, String> {
        let tls = tls(settings).map_err(|error| format!("TLS to the collector: {error}"))?;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        let last_error = LastError::default();
        let client =
            Client(HyperClient::new(connector, settings.timeout, None), last_error.clone());
        let otlp = opentelemetry_otlp::SpanExporter::builder().with_http();
        let otlp = otlp.with_http_client(client).with_timeout(settings.timeout).build();
        // The library's message may quote the endpoint.
        let refusal =
            "the endpoint has a character that needs escaping, or the compression is not gzip";
        Ok(Self { otlp: otlp.map_err(|_| refusal)?, last_error })
    }

    pub async fn send(&self, spans: Vec<SpanData>) -> Result<(), String> {
        let started = Instant::now();
        let result = self.otlp.export(spans).await;
        result.map_err(|error| {
            self.last_error
                .get()
                .filter(|error| error.at >= started)
                .map(|error| error.cause)
                .unwrap_or(error.to_string())
        })
    }
}

fn tls(settings: &OtlpSettings) -> Result<ClientConfig, HttpError> {
    let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
    let certificates = |path: &Path| {
        let all =
            CertificateDer::pem_file_iter(path).and_then(|all| all.collect::<Result<Vec<_>, _>>());
        all.map_err(|error| unreadable(path, error))
    };
    #[expect(deprecated, reason = "the drivers use ring, and one program has one provider")]
    let builder = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    if !settings.is_encrypted {
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    }
    let builder = match &settings.ca_file {
        Some(path) => {
            roots.add_parsable_certificates(certificates(path)?);
            builder.with_root_certificates(roots)
        }
        None => builder.with_native_roots()?,
    };
    Ok(match &settings.identity_files {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
            builder.with_client_auth_cert(certificates(chain)?, key)?
        }
        None => builder.with_no_client_auth(),
    })
}

/// Keeps the cause of a failure, of which the exporter tells only "network error".
struct Client(HyperClient<HttpsConnector<HttpConnector>>, LastError);

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let result = self.0.send_bytes(request).await;
        match &result {
            Ok(response) => self.1.set(&format!("the collector answered {}", response.status())),
            Err(error) => {
                let first: &dyn std::error::Error = error.as_ref();
                let causes = iter::successors(Some(first), |error| error.source()).join(": ");
                self.1.set(&format!("the collector cannot be reached: {causes}"));
            }
        }
        result
    }
}

/// Runs on the SDK's own thread, and borrows the main thread's runtime for its sockets and timers.
pub(super) struct Exporter {
    collector: Collector,
    runtime: Handle,
    counts: Arc<SpanCounts>,
    condition: Mutex<Condition>,
}

impl Exporter {
    pub fn new(collector: Collector, counts: Arc<SpanCounts>) -> Self {
        let condition = Condition::new("export spans, which are dropped meanwhile").into();
        Self { collector, runtime: Handle::current(), counts, condition }
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let SpanCounts { exported, dropped, queued } = &*self.counts;
        let count = spans.len();
        let result = self.runtime.block_on(self.collector.send(spans));
        if result.is_ok() { exported } else { dropped }.inc_by(count as u64);
        queued.fetch_sub(count, Ordering::Relaxed);
        locked(&self.condition).observe(result.as_ref());
        result.map_err(OTelSdkError::InternalFailure)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.collector.otlp.set_resource(resource);
    }
}

/// The traits ask for it. A derived one would show the exporter's headers.
macro_rules! opaque_debug {
    ($($name:ident),+) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )+};
}
opaque_debug!(Client, Exporter);
