//! TLS to one server: setting it up, and saying why a handshake failed.

mod roots;

use std::io;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ClientConnection};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::roots::{GivenRoots, is_untrusted};
use crate::{Error, ErrorKind, Options, Result, Url};

/// The name that a server must prove, and whom to trust for that. It is public for the load
/// generator, which has sockets of its own.
#[derive(Clone, Debug)]
pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// `None` unless `url` asks for TLS.
    pub fn for_url(url: &Url, options: &Options) -> Result<Option<Self>> {
        if !url.is_tls {
            return Ok(None);
        }
        let invalid = |message| Error::new(ErrorKind::Invalid, message);
        let name = name_of(&url.address)?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, which we do without")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier: Arc<dyn ServerCertVerifier> = match &options.tls_ca {
            Some(path) => Arc::new(GivenRoots::read(path, provider.clone()).map_err(|cause| {
                invalid(format!("cannot use {} as the CA file: {cause}", path.display()))
            })?),
            None => Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(
                |cause| invalid(format!("cannot load this system's roots ({cause}); {GIVE_CA}")),
            )?),
        };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has ciphers for the default versions")
            // The only way to name a verifier. Both of these verify.
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        Ok(Some(Self { config: Arc::new(config), name }))
    }

    /// The same trust in another node, which must prove the host of `address`.
    pub fn for_node(&self, address: &str) -> Result<Self> {
        Ok(Self { config: self.config.clone(), name: name_of(address)? })
    }

    /// Shakes hands over a socket that blocks.
    pub fn connect_blocking(&self, stream: &mut std::net::TcpStream) -> Result<ClientConnection> {
        let mut connection = ClientConnection::new(self.config.clone(), self.name.clone())
            .map_err(|cause| explain(io::Error::other(cause)))?;
        while connection.is_handshaking() {
            connection.complete_io(stream).map_err(explain)?;
        }
        Ok(connection)
    }

    pub(crate) async fn connect(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(self.config.clone());
        connector.connect(self.name.clone(), stream).await.map_err(explain)
    }
}

fn name_of(address: &str) -> Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _port)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| {
        Error::new(ErrorKind::Invalid, format!("no certificate can be valid for the host {host:?}"))
    })
}

const GIVE_CA: &str = "give the server's certificate, or its issuer's, as the CA file \
                       (--tls-ca, or Options::tls_ca)";

fn explain(cause: io::Error) -> Error {
    const PLAIN: &str = "start the URL with tenon://";
    let Some(refusal) = cause.get_ref().and_then(|inner| inner.downcast_ref()) else {
        let message =
            format!("the TLS handshake broke off ({cause}); if the server has no TLS, {PLAIN}");
        return Error::new(ErrorKind::Unavailable, message);
    };
    let message = match refusal {
        rustls::Error::InvalidMessage(_) => format!("the server does not speak TLS; {PLAIN}"),
        rustls::Error::InvalidCertificate(flaw) if is_untrusted(flaw) => {
            format!("the server's certificate has an unknown issuer; {GIVE_CA}")
        }
        rustls::Error::InvalidCertificate(
            flaw @ CertificateError::NotValidForNameContext { .. },
        ) => {
            format!("the server's {flaw}; put one of its names in the URL, or add this one to it")
        }
        rustls::Error::InvalidCertificate(CertificateError::BadSignature) => {
            format!(
                "the server's certificate has an unknown issuer with a known name, or is forged; {GIVE_CA}"
            )
        }
        rustls::Error::InvalidCertificate(flaw) => {
            format!("the server's certificate is refused: {flaw}")
        }
        other => format!("the TLS handshake failed: {other}"),
    };
    Error::new(ErrorKind::Protocol, message)
}
