//! The server's certificate and key, which can be read again while it runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tenon_protocol::{Error, ErrorKind};

use crate::StartError;

/// Two PEM files, which may be the same.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, and then any that lead from it to a root.
    pub certificates: PathBuf,
    /// Its private key, not encrypted.
    pub key: PathBuf,
}

/// What the files held when they were last read with success.
#[derive(Debug)]
pub struct Certificates {
    files: TlsFiles,
    present: RwLock<Arc<CertifiedKey>>,
}

impl Certificates {
    pub fn load(files: &TlsFiles) -> Result<Arc<Self>, StartError> {
        Ok(Arc::new(Self { files: files.clone(), present: RwLock::new(files.read()?) }))
    }

    /// [Reloads](Self::reload) them, and fails on a server that has none.
    pub fn reload_any(certificates: Option<&Self>) -> Result<(), Error> {
        let refuse = |message| Error::new(ErrorKind::Invalid, message);
        let none =
            "the server has no certificate to reload; start it with --tls-cert and --tls-key";
        let certificates = certificates.ok_or_else(|| refuse(none.to_owned()))?;
        certificates.reload().map_err(|cause| refuse(format!("{cause}; the old certificate stays")))
    }

    /// Handshakes from now on use what the files hold now. After an error, nothing has changed.
    pub fn reload(&self) -> Result<(), StartError> {
        let read = self.files.read()?;
        *self.present.write() = read;
        tracing::info!(file = %self.files.certificates.display(), "reloaded the certificate");
        Ok(())
    }

    pub fn server_config(self: &Arc<Self>) -> Arc<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions");
        Arc::new(builder.with_no_client_auth().with_cert_resolver(self.clone()))
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.present.read().clone())
    }
}

impl TlsFiles {
    pub(crate) fn read(&self) -> Result<Arc<CertifiedKey>, StartError> {
        let certificates = parse(&self.certificates, |pem| {
            let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
            if all.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(all) }
        });
        let (certificates, key) = (certificates?, parse(&self.key, PrivateKeyDer::from_pem_slice)?);
        CertifiedKey::from_der(certificates, key, &provider()).map(Arc::new).map_err(|cause| {
            let cause =
                format!("it does not fit the certificate in {:?} ({cause})", self.certificates);
            StartError::Tls(self.key.clone(), cause)
        })
    }
}

#[expect(deprecated, reason = "it lacks only post-quantum key exchange; see docs/security.md")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn parse<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, rustls::pki_types::pem::Error>,
) -> Result<T, StartError> {
    let failed = |cause: std::io::Error| StartError::Tls(path.to_owned(), cause.to_string());
    let pem = std::fs::read(path).map_err(failed)?;
    parse(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem)).map_err(|_| not_pem(path))
}

/// A parser's own errors may quote a line of the key.
pub fn not_pem(path: &Path) -> StartError {
    let cause = "it lacks the certificate or the unencrypted key that is expected of it, as PEM";
    StartError::Tls(path.to_owned(), cause.to_owned())
}
