//! What the first node leaves in the map for the others: the key by which they know each other, and
//! whether they have a shared tier.

use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tenon_store::Tier;

use super::JoinError;
use super::link::{Keys, PEER_NAME};
use crate::lifecycle::tls;

#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    /// It signs itself, and is the only root that nodes trust.
    certificate: Vec<u8>,
    /// As PKCS #8.
    key: Vec<u8>,
    has_tier: bool,
}

impl Charter {
    pub fn new(has_tier: bool) -> Self {
        let made = rcgen::generate_simple_self_signed([PEER_NAME.to_owned()]);
        let made = made.expect("the name is valid, and the system has randomness");
        Self {
            certificate: made.cert.der().to_vec(),
            key: made.signing_key.serialize_der(),
            has_tier,
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, JoinError> {
        postcard::from_bytes(bytes).map_err(|cause| JoinError::Charter(cause.to_string()))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a charter has known lengths")
    }

    /// Names the cluster, and is no secret.
    pub fn cluster_id(&self) -> String {
        hex::encode(&Sha256::digest(&self.certificate)[..8])
    }

    pub fn keys(&self) -> Result<Keys, JoinError> {
        self.configs().map_err(|cause| JoinError::Charter(cause.to_string()))
    }

    fn configs(&self) -> Result<Keys, Box<dyn std::error::Error>> {
        let provider = Arc::new(tls::provider());
        let certificate = CertificateDer::from(self.certificate.clone());
        let key = PrivateKeyDer::Pkcs8(self.key.clone().into());
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;
        let roots = Arc::new(roots);

        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(vec![certificate.clone()], key.clone_key())?;
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)?;
        client.resumption = Resumption::disabled();
        Ok(Keys { client: Arc::new(client), server: Arc::new(server) })
    }

    /// Leaves the object by which other nodes know the cluster's tier.
    pub fn mark_tier(&self, tier: &dyn Tier) -> Result<(), JoinError> {
        let text =
            b"tenon-cluster 1\nA Tenon cluster uses this tier. Its nodes look for this object.\n";
        tier.put(&self.mark(), text.to_vec()).map_err(JoinError::TierFails)
    }

    /// Records move as names of objects, so a node with another tier would lose them.
    pub fn check_tier(&self, tier: Option<&dyn Tier>) -> Result<(), JoinError> {
        match (tier, self.has_tier) {
            (None, false) => Ok(()),
            (None, true) => Err(JoinError::TierMissing),
            (Some(_), false) => Err(JoinError::TierUnwanted),
            (Some(tier), true) => match tier.get(&self.mark(), None) {
                Ok(_) => Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    Err(JoinError::OtherTier(tier.describe(&self.mark())))
                }
                Err(cause) => Err(JoinError::TierFails(cause)),
            },
        }
    }

    fn mark(&self) -> String {
        format!("cluster-{}", self.cluster_id())
    }
}
