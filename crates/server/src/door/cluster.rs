//! What Redis Cluster's clients ask and are told: where their own tenant's slots are.

use std::fmt::Write as _;

use sha2::{Digest, Sha256};
use tenon_cluster::{Map, Member, Node};
use tenon_protocol::{Slot, Slots};
use tenon_resp::{Command, Protocol, Refusal, Verb, Writer};
use tenon_store::TenantId;

use super::records::{Outcome, leading};

/// A node with a door, and what it owns of the tenant.
struct Shard<'m> {
    member: &'m Member,
    host: &'m str,
    port: i64,
    slots: Slots,
    is_own: bool,
}

impl Shard<'_> {
    /// Clients expect 40 hexadecimal digits.
    fn id(&self) -> String {
        hex::encode(&Sha256::digest(&self.member.card.name)[..20])
    }
}

fn shards<'m>(map: &'m Map, node: &Node, tenant: TenantId) -> Vec<Shard<'m>> {
    let shards = map.nodes().filter_map(|(store, member)| {
        let (host, port) = member.card.door_address.as_ref()?.rsplit_once(':')?;
        let slots = map.tenants.get(&tenant).map(|it| it.slots_of(store)).unwrap_or_default();
        Some(Shard {
            member,
            host: host.trim_matches(['[', ']']),
            port: port.parse().ok()?,
            slots,
            is_own: store == node.id(),
        })
    });
    shards.collect()
}

pub fn apply(
    Command { verb, args, .. }: Command,
    (node, tenant): (Option<&Node>, TenantId),
    reply: &mut Writer,
) -> Outcome {
    let node = node.ok_or("ERR This instance has cluster support disabled")?;
    let map = node.latest_map();
    let shards = shards(&map, node, tenant);
    match verb {
        Verb::ClusterKeySlot => reply.integer(Slot::of(leading::<2>(args)[1]).number()),
        Verb::ClusterMyId => reply.optional(
            shards.iter().find(|it| it.is_own).map(Shard::id).as_ref().map(String::as_bytes),
        ),
        Verb::ClusterInfo => reply.text(&info(&shards, &map, node)),
        Verb::ClusterNodes => reply.text(&shards.iter().map(node_line).collect::<String>()),
        Verb::ClusterSlots => slots(&shards, reply),
        _ => {
            reply.array(shards.len());
            shards.iter().for_each(|shard| describe(shard, reply));
        }
    }
    Ok(())
}

/// Turns the refusal at `start` of `out`, for a slot that this node does not serve, into a redirection.
/// It stays if the slot is about to be served here, or its owner has no door.
#[cold]
pub fn redirect(node: &Node, (tenant, slot): (TenantId, Slot), out: &mut Vec<u8>, start: usize) {
    let map = node.latest_map();
    let owner =
        shards(&map, node, tenant).into_iter().find(|it| !it.is_own && it.slots.contains(slot));
    if let Some(Shard { host, port, .. }) = owner.filter(|_| out[start..].starts_with(b"-TRYAGAIN"))
    {
        out.truncate(start);
        Protocol::Two.writer(out).refusal(&Refusal::from(&*format!("MOVED {slot} {host}:{port}")));
    }
}

fn info(shards: &[Shard], map: &Map, node: &Node) -> String {
    let assigned: usize = shards.iter().map(|it| it.slots.len()).sum();
    let failed: usize =
        shards.iter().filter(|it| it.member.is_lapsed).map(|it| it.slots.len()).sum();
    let is_ok = node.view().is_some() && assigned == usize::from(Slot::COUNT);
    let fields = [
        ("slots_assigned", assigned),
        ("slots_ok", assigned - failed),
        ("slots_pfail", 0),
        ("slots_fail", failed),
        ("known_nodes", shards.len()),
        ("size", shards.iter().filter(|it| !it.slots.is_empty()).count()),
        ("current_epoch", map.revision as usize),
    ];
    let mut text = format!("cluster_state:{}\r\n", if is_ok { "ok" } else { "fail" });
    fields.iter().for_each(|(name, value)| _ = write!(text, "cluster_{name}:{value}\r\n"));
    text
}

fn node_line(shard @ Shard { member, host, port, slots, is_own }: &Shard) -> String {
    let (flags, link) = match (is_own, member.is_lapsed) {
        (true, _) => ("myself,master", "connected"),
        (false, false) => ("master", "connected"),
        (false, true) => ("master,fail", "disconnected"),
    };
    let slots = slots.to_string().replace(',', " ");
    let line =
        format!("{} {host}:{port}@0 {flags} - 0 0 {} {link} {slots}", shard.id(), member.view);
    line.trim_end().to_owned() + "\n"
}

fn slots(shards: &[Shard], reply: &mut Writer) {
    let mut ranges: Vec<_> = shards
        .iter()
        .flat_map(|shard| shard.slots.ranges().map(move |range| (range, shard)))
        .collect();
    ranges.sort_by_key(|(range, _)| *range.start());
    reply.array(ranges.len());
    for (range, shard) in ranges {
        reply.array(3);
        [range.start(), range.end()].into_iter().for_each(|slot| reply.integer(*slot));
        reply.array(4);
        reply.bytes(shard.host);
        reply.integer(shard.port);
        reply.bytes(shard.id());
        reply.map(0);
    }
}

fn describe(shard: &Shard, reply: &mut Writer) {
    reply.map(2);
    reply.bytes("slots");
    reply.array(2 * shard.slots.ranges().count());
    shard
        .slots
        .ranges()
        .flat_map(|it| [*it.start(), *it.end()])
        .for_each(|slot| reply.integer(slot));
    reply.bytes("nodes");
    reply.array(1);
    let health = if shard.member.is_lapsed { "failed" } else { "online" };
    let texts = [
        ["id", &shard.id()],
        ["ip", shard.host],
        ["endpoint", shard.host],
        ["role", "master"],
        ["health", health],
    ];
    let numbers = [("port", shard.port), ("replication-offset", 0)];
    reply.map(texts.len() + numbers.len());
    texts.as_flattened().iter().for_each(|text| reply.bytes(text));
    for (name, number) in numbers {
        reply.bytes(name);
        reply.integer(number);
    }
}
