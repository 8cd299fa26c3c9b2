//! The server's certificate and key.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::StartError;

/// Two PEM files, which may be the same.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, and then any that lead from it to a root.
    pub certificates: PathBuf,
    /// Its private key, not encrypted.
    pub key: PathBuf,
}

impl TlsFiles {
    pub(crate) fn load(&self) -> Result<Arc<ServerConfig>, StartError> {
        let certificates = parse(&self.certificates, |pem| {
            let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
            if all.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(all) }
        });
        let (certificates, key) = (certificates?, parse(&self.key, PrivateKeyDer::from_pem_slice)?);
        #[expect(
            deprecated,
            reason = "it lacks only post-quantum key exchange; see docs/security.md"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key));
        config.map(Arc::new).map_err(|cause| {
            let cause =
                format!("it does not fit the certificate in {:?} ({cause})", self.certificates);
            StartError::Tls(self.key.clone(), cause)
        })
    }
}

fn parse<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, rustls::pki_types::pem::Error>,
) -> Result<T, StartError> {
    let failed = |cause| StartError::Tls(path.to_owned(), cause);
    let pem = std::fs::read(path).map_err(|cause| failed(cause.to_string()))?;
    // The parser's own errors may quote a line of the key.
    parse(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)).map_err(|_| {
        failed(
            "it lacks the certificate or the unencrypted key that is expected of it, as PEM"
                .to_owned(),
        )
    })
}
