//! A run's own tenants on a Tenon server: making them, signing in as them and removing them.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tenon_client::Tls;
use tenon_client::blocking::Client;
use tenon_protocol::control::{self, Command, OPERATOR};
use tenon_protocol::frame::View;
use tenon_protocol::{ErrorKind, RequestId, Routes, Session, Url};

use super::{Opened, resp};
use crate::codec::{RespCodec, TenonCodec};
use crate::exchange::Function;
use crate::socket::Socket;
use crate::{Interrupt, Options, progress};

/// Few enough that the server never has to hold their replies back.
const SIGN_INS_AT_ONCE: usize = 64;

pub struct Tenants {
    /// The operator's, unless the tenants were given.
    client: Client,
    client_options: tenon_client::Options,
    tls: Option<Tls>,
    is_cluster: bool,
    /// Every tenant that may exist, which includes one whose making was not answered.
    names: Vec<String>,
    urls: Vec<Url>,
}

impl Tenants {
    pub fn new(operator: &Url, options: &Options) -> Result<Self> {
        ensure!(
            operator.name == OPERATOR,
            "a benchmark makes its own tenants, which \"{}\" may not; use the URL in admin.url",
            operator.name
        );
        Self::reach(operator, options)
    }

    /// Takes tenants that exist, and that will not be removed.
    pub fn given(urls: &[Url], options: &Options) -> Result<Self> {
        ensure!(urls.len() == options.tenants as usize, "--tenants must count the URLs given");
        Ok(Self { urls: urls.to_vec(), ..Self::reach(&urls[0], options)? })
    }

    fn reach(url: &Url, options: &Options) -> Result<Self> {
        let client_options = options.for_client();
        let client = Client::connect_with(url, client_options.clone())?;
        let tls = Tls::for_url(url, &client_options)?;
        let is_cluster = !client.routes()?.nodes.is_empty();
        Ok(Self { client, client_options, tls, is_cluster, names: Vec::new(), urls: Vec::new() })
    }

    /// Makes the tenants that were not given, and gives each the extensions that hold `functions`,
    /// unless it has some of those names.
    pub fn create(
        &mut self,
        options: &Options,
        run_name: &str,
        functions: &[&Function],
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut extensions: Vec<_> = functions.iter().map(|f| (f.extension(), f.rust)).collect();
        extensions.dedup();
        let bar = progress::bar(options, "making tenants", options.tenants.into());
        for tenant in bar.wrap_iter(0..options.tenants) {
            interrupt.check()?;
            if self.urls.len() == tenant as usize {
                self.make(format!("bench-{run_name}-{tenant}"))?;
            }
            let client = self.client.sign_in(&self.urls[tenant as usize])?;
            let present = client.list_extensions()?;
            for (name, source) in &extensions {
                if present.iter().all(|extension| extension.name != *name) {
                    (client.push(name, &format!("{name}.rs"), source))
                        .with_context(|| format!("cannot push the extension \"{name}\""))?;
                }
            }
        }
        Ok(())
    }

    fn make(&mut self, name: String) -> Result<()> {
        let made = self.client.create_tenant(&name);
        if made.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::OutcomeUnknown) {
            self.names.push(name);
        }
        self.urls.push(made.context("cannot make a tenant")?);
        Ok(())
    }

    /// Opens a connection to each node that owns any of `tenants`, and gives each with its tenants.
    pub fn connect(&self, tenants: Vec<u32>) -> Result<Vec<Opened<TenonCodec>>> {
        self.connect_by(tenants, |tenant| self.address_of(tenant))
    }

    /// The same to another node in the rack of each owner.
    pub fn connect_to_peers(&self, tenants: Vec<u32>) -> Result<Vec<Opened<TenonCodec>>> {
        let peer_of = |tenant| {
            let (address, nodes) = (self.address_of(tenant)?, self.routes(tenant)?.nodes);
            let rack =
                nodes.iter().find(|it| it.address == address).and_then(|it| it.rack.as_ref());
            let peer = nodes
                .iter()
                .find(|it| it.address != address && rack.is_some() && it.rack.as_ref() == rack);
            let missing =
                || format!("the node at {address} has no peer; start two with one --rack");
            peer.map(|peer| peer.address.clone()).with_context(missing)
        };
        let mut opened = self.connect_by(tenants, peer_of)?;
        opened.iter_mut().for_each(|it| it.codec.view = View::RACK);
        Ok(opened)
    }

    fn connect_by(
        &self,
        tenants: Vec<u32>,
        address_of: impl Fn(u32) -> Result<String>,
    ) -> Result<Vec<Opened<TenonCodec>>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for tenant in tenants {
            by_node.entry(address_of(tenant)?).or_default().push(tenant);
        }
        by_node.into_iter().map(|(address, tenants)| self.connect_to(&address, tenants)).collect()
    }

    /// Opens a connection of all the tenants to each node, or to the one server, and gives each with its address.
    pub fn connect_everywhere(&self) -> Result<Vec<(String, Opened<TenonCodec>)>> {
        let nodes = self.client.routes()?.nodes.into_iter().map(|node| node.address);
        let addresses = nodes.chain((!self.is_cluster).then(|| self.urls[0].address.clone()));
        let open = |address: String| {
            Ok((address.clone(), self.connect_to(&address, (0..self.urls.len() as u32).collect())?))
        };
        addresses.map(open).collect()
    }

    pub fn routes(&self, tenant: u32) -> Result<Routes> {
        Ok(self.client.sign_in(&self.urls[tenant as usize])?.routes()?)
    }

    /// Where a tenant's records are now.
    fn address_of(&self, tenant: u32) -> Result<String> {
        if !self.is_cluster {
            return Ok(self.urls[0].address.clone());
        }
        let url = &self.urls[tenant as usize];
        let client = self.client.sign_in(url)?;
        // The client waits until a new tenant's node has heard of it, which a raw connection would not.
        client.get("").with_context(|| format!("no node serves \"{}\"", url.name))?;
        let owner = client.routes()?.nodes.into_iter().find(|node| node.slots.is_all());
        owner.map(|owner| owner.address).with_context(|| {
            format!(
                "\"{}\" is on several nodes; load it while it is on one, and measure with --follow or --client",
                url.name
            )
        })
    }

    /// Opens a connection on which session `n` is `tenants[n]`.
    fn connect_to(&self, address: &str, tenants: Vec<u32>) -> Result<Opened<TenonCodec>> {
        let timeout = self.client_options.timeout;
        let tls = self.tls.as_ref().map(|tls| tls.for_node(address)).transpose()?;
        let mut socket = Socket::connect(address, tls.as_ref(), timeout)?;
        let (mut codec, mut sessions) = (TenonCodec::default(), 0..u16::MAX);
        for some in tenants.chunks(SIGN_INS_AT_ONCE) {
            for (tenant, session) in some.iter().zip(&mut sessions) {
                let Url { name, token, .. } = self.urls[*tenant as usize].clone();
                let (id, session) = (RequestId(session.into()), Session(session));
                control::Request { id, session, command: Command::SignIn { name, token } }
                    .encode_frame(&mut socket.output);
            }
            let mut unanswered = some.len();
            socket.exchange(timeout, |input| {
                while let (1.., Some(reply)) = (unanswered, codec.reply(input)?) {
                    reply.result().context("cannot sign in")?;
                    unanswered -= 1;
                }
                Ok((unanswered == 0).then_some(()))
            })?;
        }
        if self.urls[0].is_udp {
            let (command, began) = (Command::OpenChannel, Instant::now());
            control::Request { id: RequestId(0), session: Session(0), command }
                .encode_frame(&mut socket.output);
            let offer = socket.exchange(timeout, |input| {
                let reply = codec.reply(input)?;
                Ok(reply.map(|it| it.result().and_then(control::decode_answer)).transpose()?)
            })?;
            socket.use_datagrams(&offer, began.elapsed())?;
        }
        Ok(Opened { tenants, socket, codec })
    }

    /// Opens a connection of `tenant`'s to the Redis door at `address`.
    pub fn connect_door(&self, address: &str, tenant: u32) -> Result<(Socket, RespCodec)> {
        let (timeout, Url { name, token, .. }) =
            (self.client_options.timeout, &self.urls[tenant as usize]);
        let mut socket = Socket::connect(address, self.tls.as_ref(), timeout)?;
        resp::ask(&mut socket, timeout, &[b"AUTH", name.as_bytes(), token.0.as_bytes()]).context(
            "cannot sign in; --door must be the --resp address of the server in the URL",
        )?;
        Ok((socket, RespCodec::default()))
    }

    /// Opens a connection through the async client, with a handle for each of `tenants`.
    pub async fn connect_async(&self, tenants: &[u32]) -> Result<Vec<tenon_client::Client>> {
        let url = |tenant: u32| &self.urls[tenant as usize];
        let first =
            tenon_client::Client::connect_with(url(tenants[0]), self.client_options.clone());
        let mut clients = vec![first.await?];
        for tenant in &tenants[1..] {
            clients.push(clients[0].sign_in(url(*tenant)).await?);
        }
        Ok(clients)
    }

    /// Removes every tenant that was made.
    pub fn remove(&mut self, options: &Options) -> Result<()> {
        let names = std::mem::take(&mut self.names);
        let bar = progress::bar(options, "removing tenants", names.len() as u64);
        for (name, left) in bar.wrap_iter(names.iter().zip((1..=names.len()).rev())) {
            (self.client.delete_tenant(name))
                .or_else(
                    |error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) },
                )
                .with_context(|| {
                    format!(
                        "{left} left of its tenants, from \"{name}\" on; use tenon tenant delete"
                    )
                })?;
        }
        Ok(())
    }
}
