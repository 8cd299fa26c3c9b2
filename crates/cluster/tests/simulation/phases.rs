//! Tells from outside what part a machine is playing, so that faults can be aimed and counted.

use tenon_cluster::{Map, Phase, StoreId};

use crate::cluster::Cluster;
use crate::machine::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Target(Phase),
    Source(Phase),
    /// Slots are coming back to it, or going back from it.
    Cancelling,
    DroppingLeftovers,
    TakingOver,
    /// Its backup is not whole yet.
    Seeding,
    BeingSeeded,
    Streaming,
}

impl Part {
    pub const ALL: [Self; 12] = [
        Self::Target(Phase::Opening),
        Self::Target(Phase::Pulling),
        Self::Target(Phase::Saving),
        Self::Source(Phase::Opening),
        Self::Source(Phase::Pulling),
        Self::Source(Phase::Saving),
        Self::Cancelling,
        Self::DroppingLeftovers,
        Self::TakingOver,
        Self::Seeding,
        Self::BeingSeeded,
        Self::Streaming,
    ];
}

/// A machine's part, with its number and that of the machine that it deals with.
pub struct Role {
    pub part: Part,
    pub at: usize,
    pub partner: usize,
}

impl Machine {
    /// The roles in what this machine drives.
    pub fn roles(&self, map: &Map) -> Vec<Role> {
        let (mut roles, own) = (Vec::new(), self.at);
        let Some((node, member)) = self
            .node()
            .and_then(|it| Some((map.members.get(&it.id())?, it)))
            .map(|it| (it.1, it.0))
        else {
            return roles;
        };
        let keeper = |store: &StoreId| Some(Cluster::number_of(&map.keeper_of(*store)?.card.name));
        let mut add = |part, at, partner| roles.push(Role { part, at, partner });
        for (order, progress) in node.progress() {
            for source in order.sources.iter().filter(|it| **it != node.id()).filter_map(keeper) {
                add(Part::Target(progress.phase), own, source);
                add(Part::Source(progress.phase), source, own);
                if order.sources.contains(&node.id()) {
                    add(Part::Cancelling, own, source);
                    add(Part::Cancelling, source, own);
                }
            }
        }
        let left = map.holdings().find(|(_, it)| it.leftovers.contains_key(&node.id()));
        if let Some(owner) = left.and_then(|(_, it)| keeper(&it.owner)) {
            add(Part::DroppingLeftovers, own, owner);
        }
        for taken in map.members.values().filter(|it| it.host.as_ref() == Some(&member.card.name)) {
            add(Part::TakingOver, own, Cluster::number_of(&taken.card.name));
        }
        match member.backup.as_ref().map(|it| (it.is_whole, Cluster::number_of(&it.node))) {
            Some((true, backup)) => add(Part::Streaming, own, backup),
            Some((false, backup)) => {
                add(Part::Seeding, own, backup);
                add(Part::BeingSeeded, backup, own);
            }
            None => {}
        }
        roles
    }
}
