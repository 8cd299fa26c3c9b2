//! A sign-in's way to the nodes: which one takes a request, and under which view.
//!
//! [`exchange`] sends a request until it has a result, and [`runs`] a pipeline. When a node refuses
//! or is in trouble, they wait for [`news`] of a later [`map`]. A get tries the owner's [rack](racks) first.

mod exchange;
mod map;
mod news;
mod nodes;
mod racks;
mod runs;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tenon_protocol::Operation;
use tenon_protocol::control::Command;
use tenon_protocol::frame::View;
use tokio::runtime::Handle;
use tokio::sync::{Notify, SetOnce};

use self::map::{Map, Owner};
use self::news::Asking;
use self::nodes::Nodes;
use crate::connection::{Channel, Connection, Endpoint, Site};
use crate::message::{Body, Message, requests_of};
use crate::{Error, ErrorKind, Options, Result, Url};

pub(crate) struct Router {
    sign_in: Command,
    nodes: Arc<Nodes>,
    /// Where it signed in. That node gets all that needs no certain one, while it is up.
    home: Arc<Channel>,
    /// Its sessions on other nodes, by address.
    others: Mutex<HashMap<String, Arc<Channel>>>,
    map: RwLock<Arc<Map>>,
    map_changed: Notify,
    /// Whether any owner in the map is in a rack.
    has_racks: AtomicBool,
    asking: Mutex<Asking>,
    /// When the routes are asked for again in any case, in seconds since `made`.
    renewal_s: AtomicU64,
    made: Instant,
}

/// Where one attempt at a message goes.
struct Target<'a> {
    channel: Cow<'a, Arc<Channel>>,
    view: View,
    /// That of the map which chose it.
    revision: u64,
    /// Whether the map names this node for the message, which otherwise goes to any.
    is_owner: bool,
}

impl Router {
    /// Connects to the node that `url` names.
    pub async fn connect(url: &Url, options: Options) -> Result<Arc<Self>> {
        let (sign_in, endpoint) = (sign_in_command(url)?, Endpoint::new(url, &options)?);
        let is_cluster = SetOnce::new();
        let site = Arc::new(Site { options, runtime: Handle::current(), is_cluster });
        let (home, routes) =
            Connection::first(endpoint.clone(), site.clone(), sign_in.clone()).await?;
        let nodes = Arc::new(Nodes::new(endpoint, site, &home.connection));
        let router = Self::new(sign_in, nodes, home);
        routes.inspect(|routes| router.learn(routes));
        Ok(router)
    }

    /// Signs `url` in on the same connections.
    pub async fn sign_in(&self, url: &Url, timeout: Duration) -> Result<Arc<Self>> {
        if url.is_tls && !self.endpoint().is_tls() {
            let message =
                "the URL asks for TLS, which this connection lacks; connect with it instead";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let sign_in = sign_in_command(url)?;
        let home = self.any_channel(None).connection.join(sign_in.clone())?;
        let router = Self::new(sign_in, self.nodes.clone(), home);
        router.exchange(&Message::control(&router.sign_in)?, timeout).await?;
        if self.nodes.is_cluster() {
            // Without them, the first refusal asks again.
            _ = router.fetch_routes(timeout).await;
        }
        Ok(router)
    }

    fn new(sign_in: Command, nodes: Arc<Nodes>, home: Channel) -> Arc<Self> {
        Arc::new(Self {
            sign_in,
            nodes,
            home: Arc::new(home),
            others: Mutex::default(),
            map: RwLock::default(),
            map_changed: Notify::new(),
            has_racks: AtomicBool::new(false),
            asking: Mutex::new(Asking::new()),
            renewal_s: AtomicU64::new(news::RENEWAL_S),
            made: Instant::now(),
        })
    }

    /// The one in the URL.
    pub fn endpoint(&self) -> &Endpoint {
        &self.nodes.first
    }

    #[inline]
    pub fn options(&self) -> &Options {
        &self.nodes.site.options
    }

    pub fn map(&self) -> Arc<Map> {
        self.map.read().clone()
    }

    /// Where a message goes now; a pipeline goes where its first request does. If any node will do,
    /// it is not the one that has just refused it.
    #[inline]
    fn target(&self, message: &Message, refuser: Option<&Channel>) -> Result<Target<'_>> {
        if !self.nodes.is_cluster() {
            return Ok(self.any_target(0, refuser));
        }
        self.target_by(&self.map.read(), message, refuser)
    }

    fn target_by(
        &self,
        map: &Map,
        message: &Message,
        refuser: Option<&Channel>,
    ) -> Result<Target<'_>> {
        let owner = match message.body {
            Body::Operation(Operation::Scan { slots, .. }) => map.owner_of_all(slots)?,
            Body::Operation(operation) => map.owner(operation)?,
            Body::Pipeline(run) => map.owner(requests_of(run).next().expect("a run").operation)?,
            Body::Control(_) => None,
        };
        let Some(Owner { route, channel, .. }) = owner else {
            return Ok(self.any_target(map.edition.revision, refuser));
        };
        let channel = Cow::Owned(match channel.get() {
            Some(known) => known.clone(),
            None => self.channel_to(&route.address).inspect(|new| _ = channel.set(new.clone()))?,
        });
        Ok(Target { channel, view: route.view, revision: map.edition.revision, is_owner: true })
    }

    #[inline]
    fn any_target(&self, revision: u64, refuser: Option<&Channel>) -> Target<'_> {
        Target { channel: self.any_channel(refuser), view: View::ANY, revision, is_owner: false }
    }

    #[inline]
    fn any_channel(&self, except: Option<&Channel>) -> Cow<'_, Arc<Channel>> {
        let is_fit = |channel: &&Arc<Channel>| {
            except.is_none_or(|it| !std::ptr::eq(it, &***channel)) && channel.connection.is_up()
        };
        if !self.nodes.is_cluster() || is_fit(&&self.home) {
            return Cow::Borrowed(&self.home);
        }
        let other = self.others.lock().values().find(is_fit).cloned();
        other.map_or(Cow::Borrowed(&self.home), Cow::Owned)
    }

    fn channel_to(&self, address: &str) -> Result<Arc<Channel>> {
        if address == self.home.connection.address() {
            return Ok(self.home.clone());
        }
        let mut others = self.others.lock();
        if !others.contains_key(address) {
            others.insert(address.into(), self.nodes.join(address, self.sign_in.clone())?.into());
        }
        Ok(others[address].clone())
    }
}

fn sign_in_command(url: &Url) -> Result<Command> {
    let command = Command::SignIn { name: url.name.clone(), token: url.token.clone() };
    Message::control(&command)?;
    Ok(command)
}
