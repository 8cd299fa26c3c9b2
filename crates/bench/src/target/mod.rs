//! The server under load, and what a run has made there.

mod resp;
mod tenon;

use anyhow::{Context, Result};
pub use resp::RespServer;
pub use tenon::Tenants;
use tenon_protocol::Url;
use tenon_store::{Store, Tenant};

use crate::Options;
use crate::socket::Socket;

/// A connection that is ready for the requests of these tenants.
pub struct Opened<C> {
    pub tenants: Vec<u32>,
    pub socket: Socket,
    pub codec: C,
}

impl<C> Opened<C> {
    /// For a server that has all the tenants.
    pub fn alone(tenants: Vec<u32>, (socket, codec): (Socket, C)) -> Vec<Self> {
        vec![Self { tenants, socket, codec }]
    }
}

/// A server of one of the three kinds, or the tenants of an embedded store.
pub enum Target {
    Tenon(Tenants),
    Resp(RespServer),
    Echo { address: String },
    Embedded(Vec<Tenant>),
}

impl Target {
    /// Reaches the server that `options` name, and changes nothing there.
    pub fn new(options: &Options, operator: Option<&Url>) -> Result<Self> {
        Ok(match (&options.resp, &options.echo) {
            (Some(address), _) => Self::Resp(RespServer::new(address, options)?),
            (_, Some(address)) => Self::Echo { address: address.clone() },
            _ if options.embedded => {
                let store = Store::open(Default::default())?;
                let tenants = (0..options.tenants).map(|_| store.create_tenant());
                Self::Embedded(tenants.collect::<Result<_, _>>()?)
            }
            (None, None) => {
                let operator = operator.context("a run against Tenon needs the operator's URL")?;
                Self::Tenon(Tenants::new(operator, options)?)
            }
        })
    }
}
