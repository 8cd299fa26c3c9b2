//! Nodes that keep the protocol's rules on views and slots, while a test moves slots and stops nodes.
//!
//! They share one set of records, so a migration is only a change of the map.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_client::{Client, Error, ErrorKind, Route, Routes, Slot, Slots, Url};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{Kind, View};
use tenon_protocol::{Operation, RackShare, Request, Sink, reply, tag};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use crate::peer::{Frame, Listener, Peer};

pub struct Cluster {
    state: Arc<watch::Sender<State>>,
    urls: Vec<Url>,
    nodes: Vec<AbortHandle>,
}

#[derive(Default)]
pub struct State {
    pub routes: Routes,
    pub records: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The nodes that read and do nothing, and those that refuse all with the routes that they had.
    pub paused: Vec<usize>,
    pub cut_off: BTreeMap<usize, Routes>,
    /// Each put that ran, with its node.
    pub puts: Vec<(usize, String)>,
    /// The `waited_ms` of each call that ran.
    pub calls: Vec<u32>,
    /// Each batch and pipeline that came, as its node and view.
    pub frames: Vec<(usize, View)>,
    /// The node of each connection.
    pub connections: Vec<usize>,
    /// Each node's share of its rack's gets, and whether all leave those to their owners.
    pub shares: Vec<u32>,
    pub declines: bool,
    pub questions: usize,
    pub refusals: usize,
    /// Moves these slots to that node when a put of this key has run.
    pub trap: Option<(&'static str, &'static str, usize)>,
}

/// A key in the slot with this number.
pub fn key_in(slot: u64, name: &str) -> String {
    Slot::from_low_bits(slot).tag() + name
}

impl Cluster {
    /// Starts a node for each set of slots. The tenant is spread if several have any.
    pub async fn start(slots: &[&str]) -> Self {
        let state = Arc::new(watch::Sender::new(State::default()));
        let (mut urls, mut nodes, mut routes) = (Vec::new(), Vec::new(), Vec::new());
        for (node, slots) in slots.iter().enumerate() {
            let (listener, state) = (Listener::new().await, state.clone());
            let (name, address) = (node.to_string(), listener.url.address.clone());
            let (view, slots) = (View(100 * node as u32 + 1), slots.parse().unwrap_or_default());
            routes.push(Route { name, address, view, slots, rack: None });
            urls.push(listener.url.clone());
            let accept = async move {
                let mut connections = JoinSet::new();
                loop {
                    connections.spawn(serve(node, listener.accept().await, state.clone()));
                }
            };
            nodes.push(tokio::spawn(accept).abort_handle());
        }
        let is_spread = !routes.iter().any(|route| route.slots.is_all());
        state.send_modify(|it| {
            it.routes = Routes { cluster: "first".into(), revision: 1, is_spread, nodes: routes }
        });
        Self { state, urls, nodes }
    }

    pub fn url(&self, node: usize) -> &Url {
        &self.urls[node]
    }

    pub async fn connect(&self, node: usize) -> Client {
        Client::connect(&self.urls[node].to_string()).await.unwrap()
    }

    pub fn state(&self) -> watch::Ref<'_, State> {
        self.state.borrow()
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(change);
    }

    pub async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.state.subscribe().wait_for(condition).await.unwrap();
    }

    /// Closes a node's port and its connections.
    pub async fn kill(&self, node: usize) {
        self.nodes[node].abort();
        while !self.nodes[node].is_finished() {
            tokio::task::yield_now().await;
        }
    }
}

impl State {
    pub fn migrate(&mut self, slots: &str, to: usize) {
        let slots: Slots = slots.parse().unwrap();
        self.routes.revision += 1;
        for route in &mut self.routes.nodes {
            let is_target = route.name == to.to_string();
            let owned = if is_target { &route.slots | &slots } else { &route.slots - &slots };
            route.view.0 += u32::from(owned != route.slots);
            route.slots = owned;
        }
    }

    /// Gives all that a node owns to another, and takes it off the list.
    pub fn fail_over(&mut self, from: usize, to: usize) {
        self.migrate(&self.route(from).unwrap().slots.to_string(), to);
        self.routes.nodes.retain(|route| route.name != from.to_string());
    }

    fn route(&self, node: usize) -> Option<&Route> {
        self.routes.nodes.iter().find(|route| route.name == node.to_string())
    }

    fn answer(&mut self, node: usize, frame: &Frame, out: &mut Vec<u8>) {
        if frame.kind == Kind::Control {
            let control::Request { id, command, .. } =
                control::Request::decode(&frame.body).unwrap();
            self.questions += usize::from(command == Command::ShowRoutes);
            return match command {
                Command::ShowRoutes => {
                    control::encode_answer(
                        out,
                        id,
                        self.cut_off.get(&node).unwrap_or(&self.routes),
                    );
                }
                Command::ShowRack => {
                    let share = |(route, &per_mille): (&Route, _)| RackShare {
                        address: route.address.clone(),
                        per_mille,
                    };
                    let shares = self.routes.nodes.iter().zip(&self.shares).map(share);
                    control::encode_answer(out, id, &Vec::from_iter(shares));
                }
                Command::Cancel { .. } => {}
                _ => control::encode_answer(out, id, &()),
            };
        }
        let is_present = |route: &Route| [View::ANY, View::RACK, route.view].contains(&frame.view);
        let mut is_stale =
            !self.route(node).is_some_and(is_present) || self.cut_off.contains_key(&node);
        for request in frame.requests() {
            let slots = slots_of(request.operation);
            let is_pooled = frame.view == View::RACK && !self.declines;
            if is_stale || !(is_pooled || (&slots - &self.route(node).unwrap().slots).is_empty()) {
                is_stale |= frame.kind == Kind::Pipeline;
                self.refusals += 1;
                reply::encode_error(out, request.id, &Error::new(ErrorKind::StaleView, "stale"));
            } else {
                self.run(node, request, &slots, out);
            }
        }
    }

    fn run(&mut self, node: usize, request: Request, slots: &Slots, out: &mut Vec<u8>) {
        let reply = reply::begin(out, request.id);
        match request.operation {
            Operation::Get { key, .. } => optional(out, self.records.get(key)),
            Operation::Put { key, value, .. } => {
                self.records.insert(key.into(), value.into());
                let name = String::from_utf8_lossy(key).rsplit('}').next().unwrap().to_owned();
                if let Some((_, slots, to)) = self.trap.take_if(|(key, ..)| *key == name) {
                    self.migrate(slots, to);
                }
                self.puts.push((node, name));
                out.scalar(tag::UINT, (self.puts.len() as u64).to_le_bytes());
            }
            Operation::Call { manner, .. } => {
                self.calls.push(manner.waited_ms);
                out.scalar(tag::UNIT, []);
            }
            Operation::Commit { .. } => out.scalar(tag::UNIT, []),
            Operation::Scan { cursor, limit, with_values, .. } => {
                let position = |key: &[u8]| str::from_utf8(key).unwrap().parse::<u64>().unwrap();
                let mut found: Vec<_> = (self.records.iter())
                    .filter(|(key, _)| slots.contains(Slot::of(key)) && position(key) >= cursor)
                    .collect();
                found.sort_by_key(|(key, _)| position(key));
                let rest = found.split_off(found.len().min(limit as usize));
                out.scalar(tag::LIST, 2u32.to_le_bytes());
                match rest.first() {
                    Some((key, _)) => out.scalar(tag::UINT, position(key).to_le_bytes()),
                    None => out.scalar(tag::NONE, []),
                }
                out.scalar(tag::LIST, (found.len() as u32).to_le_bytes());
                for (key, value) in found {
                    out.scalar(tag::LIST, 2u32.to_le_bytes());
                    out.string(tag::BYTES, key);
                    optional(out, with_values.then_some(value));
                }
            }
            other => panic!("no test sends {other:?}"),
        }
        reply.finish(out);
    }
}

fn optional(out: &mut Vec<u8>, bytes: Option<&Vec<u8>>) {
    match bytes {
        Some(bytes) => out.string(tag::BYTES, bytes),
        None => out.scalar(tag::NONE, []),
    }
}

fn slots_of(operation: Operation) -> Slots {
    match operation {
        Operation::Scan { slots: [], .. } => Slots::all(),
        Operation::Scan { slots, .. } => Slots::from_bytes(slots).unwrap(),
        other => [other.slot().unwrap()].into_iter().collect(),
    }
}

async fn serve(node: usize, mut peer: Peer, state: Arc<watch::Sender<State>>) {
    peer.0.set_nodelay(true).unwrap();
    state.send_modify(|it| it.connections.push(node));
    while let Some(frame) = peer.next_frame().await {
        if frame.kind != Kind::Control {
            state.send_modify(|it| it.frames.push((node, frame.view)));
        }
        state.subscribe().wait_for(|it| !it.paused.contains(&node)).await.unwrap();
        peer.send(|out| state.send_modify(|it| it.answer(node, &frame, out))).await;
    }
}
