//! TLS settings for PostgreSQL that trust one file of authorities and no other, as libpq does.

use std::sync::Arc;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use url::Url;
use x509_parser::parse_x509_certificate;

const ROOTS: &str = "name the authority's file in sslrootcert, which is otherwise ~/.postgresql/root.crt, \
    or write sslrootcert=system with verify-full";

pub fn parameter(url: &Url, name: &str) -> Option<String> {
    let given = url.query_pairs().find(|(it, _)| it == name).map(|(_, value)| value.into_owned());
    given.or_else(|| std::env::var(format!("PG{}", name.to_uppercase())).ok())
}

/// The driver's variables may hold the PEM itself, so no error quotes the value.
fn pem(setting: &str, value: &str) -> Result<Vec<u8>, String> {
    match value.contains("-----BEGIN") {
        true => Ok(value.into()),
        false => std::fs::read(value)
            .map_err(|error| format!("cannot read the file of {setting}: {error}")),
    }
}

fn certificates(setting: &str, value: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem(setting, value)?).collect();
    all.map_err(|_| format!("{setting} is not valid PEM"))
}

/// The general rules do not look at an authority's own dates, but libpq does.
fn valid_roots(roots: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let mut listed =
        certificates("sslrootcert", roots).map_err(|cause| format!("{cause}; {ROOTS}"))?;
    if listed.is_empty() {
        return Err("sslrootcert holds no certificate in PEM".into());
    }
    listed.retain(|it| parse_x509_certificate(it).is_ok_and(|(_, it)| it.validity().is_valid()));
    if listed.is_empty() {
        return Err(
            "every certificate in sslrootcert is expired, not valid yet, or malformed".into()
        );
    }
    Ok(listed)
}

/// Without `roots`, a name is checked against the system's authorities, and otherwise nothing is.
pub fn client_config(
    url: &Url,
    roots: Option<&str>,
    checks_name: bool,
) -> Result<ClientConfig, sqlx::error::BoxDynError> {
    #[expect(deprecated, reason = "the drivers use ring, and one program has one provider")]
    let provider = Arc::new(crypto::ring::default_provider());
    let listed = match roots {
        Some(roots) => Some(valid_roots(roots)?),
        None => checks_name.then(|| rustls_native_certs::load_native_certs().certs),
    };
    let verifier =
        Verifier { listed, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match [parameter(url, "sslcert"), parameter(url, "sslkey")] {
        [Some(chain), Some(key)] => {
            let key = PrivateKeyDer::from_pem_slice(&pem("sslkey", &key)?)
                .map_err(|_| "sslkey holds no key in PEM")?;
            builder.with_client_auth_cert(certificates("sslcert", &chain)?, key)?
        }
        [None, None] => builder.with_no_client_auth(),
        _ => return Err("a client certificate needs both sslcert and sslkey".into()),
    })
}

#[derive(Debug)]
struct Verifier {
    /// The authorities. With none, any certificate will do.
    listed: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(listed) = &self.listed else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(own)?;
        // A self-signed certificate is its own authority, which the general rules do not allow.
        if !listed.contains(own) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(listed.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
