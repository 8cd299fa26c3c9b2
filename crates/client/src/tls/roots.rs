//! Verifies a server by the certificates in a file: its issuer's, or its own.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// The web's rules, with one addition. `openssl req -x509` marks a certificate as a CA's and gives
/// it no host names, and those rules refuse both in a server. So a server that shows one of the
/// given certificates itself, and proves that it has the key, needs no issuer and no names. Its
/// dates still count, and so do the names that it has.
#[derive(Debug)]
pub(super) struct GivenRoots {
    certificates: Vec<CertificateDer<'static>>,
    web: Arc<WebPkiServerVerifier>,
}

impl GivenRoots {
    pub fn read(
        path: &Path,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let certificates = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err("it holds no certificate in PEM".into());
        }
        let web = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
        Ok(Self { certificates, web })
    }
}

/// Whether a certificate's flaw is that nobody trusted vouches for it as a server's.
pub(super) fn is_untrusted(flaw: &CertificateError) -> bool {
    match flaw {
        CertificateError::Other(other) => {
            other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
        }
        flaw => *flaw == CertificateError::UnknownIssuer,
    }
}

impl ServerCertVerifier for GivenRoots {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut verdict = self.web.verify_server_cert(own, intermediates, name, ocsp_response, now);
        if !self.certificates.contains(own) {
            return verdict;
        }
        // Dates are checked before the issuer, and names after it.
        if matches!(&verdict, Err(Error::InvalidCertificate(flaw)) if is_untrusted(flaw)) {
            verdict = verify_server_name(&ParsedCertificate::try_from(own)?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        match verdict {
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.web.supported_verify_schemes()
    }
}
