//! Picks the moves that even out a measured load.
//!
//! Again and again, the node that is most above its share gives the one that is most below it
//! whatever comes closest to closing the smaller gap: all that it has of a tenant, or a run of the
//! slots of a spread one. Nothing moves twice.

use serde::Serialize;
use tenon_client::cluster::{NodeLoad, TenantLoad};
use tenon_client::{Slot, Slots};

pub const MOST_MOVES: usize = 256;

/// A node within this part of its share is left alone.
const TOLERANCE: f64 = 0.15;
/// A node's moves are made only if together they take this part off it, and each some of that.
const LEAST_RELIEF: f64 = 0.05;
const LEAST_STEP: f64 = 1e-5;

/// With less on the busiest node, there is no load to go by; and with fewer bytes, nothing to move.
const LEAST_CPU_PERCENT: f64 = 5.0;
const LEAST_BYTES: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Of one core. A node's share goes by its workers.
    CpuPercent,
    /// Every node has the same share.
    StoredBytes,
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub measure: Measure,
    pub moves: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    pub tenant: String,
    pub slots: Slots,
    pub from: String,
    pub to: String,
    /// In the plan's measure.
    pub load: f64,
}

struct Node<'a> {
    name: &'a str,
    share: f64,
    load: f64,
    /// What it may still give away.
    pieces: Vec<Piece<'a>>,
}

/// What one node has of one tenant.
struct Piece<'a> {
    tenant: &'a str,
    slots: Slots,
    load: f64,
    /// If it can be split: the slots that have some of the load, rising, and how much each.
    by_slot: Vec<(u16, f64)>,
}

pub fn plan(loads: &[NodeLoad]) -> Plan {
    let busiest = |measure: Measure| loads.iter().map(|it| measure.of_node(it)).fold(0.0, f64::max);
    let measure = match busiest(Measure::CpuPercent) >= LEAST_CPU_PERCENT {
        true => Measure::CpuPercent,
        false if busiest(Measure::StoredBytes) >= LEAST_BYTES => Measure::StoredBytes,
        false => return Plan { measure: Measure::StoredBytes, moves: Vec::new() },
    };
    let total: f64 = loads.iter().map(|it| measure.of_node(it)).sum();
    let room: f64 = loads.iter().map(|it| measure.room(it)).sum();
    let nodes = loads.iter().map(|node| Node {
        name: &node.name,
        share: total * measure.room(node) / room,
        load: measure.of_node(node),
        pieces: node.tenants.iter().map(|tenant| Piece::new(measure, node, tenant)).collect(),
    });
    let mut nodes: Vec<_> = nodes.collect();
    let mut moves: Vec<_> = std::iter::from_fn(|| next_step(&mut nodes)).take(MOST_MOVES).collect();
    if moves.len() < MOST_MOVES {
        for node in loads {
            let relief: f64 =
                moves.iter().filter(|it| it.from == node.name).map(|it| it.load).sum();
            moves.retain(|it| {
                it.from != node.name || relief >= LEAST_RELIEF * measure.of_node(node)
            });
        }
    }
    Plan { measure, moves }
}

fn next_step(nodes: &mut [Node]) -> Option<Step> {
    loop {
        let by_excess = |a: &usize, b: &usize| nodes[*a].excess().total_cmp(&nodes[*b].excess());
        let can_give = |at: &usize| !nodes[*at].pieces.is_empty() && nodes[*at].excess() > 0.0;
        let from = (0..nodes.len()).filter(can_give).max_by(by_excess)?;
        let to = (0..nodes.len()).min_by(by_excess)?;
        let [from, to] = nodes.get_disjoint_mut([from, to]).ok()?;
        let is_even = from.is_even() && to.is_even();
        let Some(step) = from.give(to).filter(|_| !is_even) else {
            from.pieces.clear();
            continue;
        };
        (from.load, to.load) = (from.load - step.load, to.load + step.load);
        return Some(step);
    }
}

impl Node<'_> {
    fn excess(&self) -> f64 {
        self.load - self.share
    }

    fn is_even(&self) -> bool {
        self.excess().abs() <= TOLERANCE * self.share
    }

    fn give(&mut self, to: &Self) -> Option<Step> {
        let wanted = self.excess().min(-to.excess());
        // The other must end up well below where this one is now.
        let most = (self.load / self.share - LEAST_RELIEF) * to.share - to.load;
        let helps = |load: f64| (LEAST_STEP * self.share..most).contains(&load);
        let offers = self.pieces.iter().enumerate().flat_map(|(at, piece)| {
            let split = piece.closest_run(wanted).map(|(count, load)| (at, Some(count), load));
            [(at, None, piece.load)].into_iter().chain(split)
        });
        // A split makes a tenant's map longer, so it has to be clearly better.
        let miss = |&(_, split, load): &(usize, Option<usize>, f64)| {
            (load - wanted).abs() + split.map_or(0.0, |_| LEAST_RELIEF * wanted)
        };
        let (at, split, load) =
            offers.filter(|it| helps(it.2)).min_by(|a, b| miss(a).total_cmp(&miss(b)))?;
        let tenant = self.pieces[at].tenant.to_owned();
        let slots = match split {
            Some(count) => self.pieces[at].split_off(count, load),
            None => self.pieces.swap_remove(at).slots,
        };
        Some(Step { tenant, slots, from: self.name.into(), to: to.name.into(), load })
    }
}

impl<'a> Piece<'a> {
    fn new(measure: Measure, node: &NodeLoad, tenant: &'a TenantLoad) -> Self {
        let load = measure.of_tenant(node, tenant);
        let is_owned = |number: u16| tenant.slots.contains(Slot::from_low_bits(number.into()));
        let mut by_slot: Vec<_> = match measure {
            _ if !tenant.is_spread || load == 0.0 => Vec::new(),
            Measure::CpuPercent if !tenant.uses.is_empty() => tenant
                .uses
                .iter()
                .filter(|it| is_owned(it.0))
                .map(|&(slot, uses)| (slot, uses.into()))
                .collect(),
            _ => tenant.slots.iter().map(|slot| (slot.number(), 1.0)).collect(),
        };
        let weights: f64 = by_slot.iter().map(|it| it.1).sum();
        by_slot.iter_mut().for_each(|it| it.1 *= load / weights);
        Self { tenant: &tenant.name, slots: tenant.slots.clone(), load, by_slot }
    }

    /// How many of its last loaded slots come closest to `wanted`, short of all, and their load.
    fn closest_run(&self, wanted: f64) -> Option<(usize, f64)> {
        let sums = self.by_slot.iter().skip(1).rev().scan(0.0, |sum, (_, load)| {
            *sum += load;
            Some(*sum)
        });
        (1..).zip(sums).min_by(|a, b| (a.1 - wanted).abs().total_cmp(&(b.1 - wanted).abs()))
    }

    fn split_off(&mut self, count: usize, load: f64) -> Slots {
        let given = self.by_slot.split_off(self.by_slot.len() - count);
        let upper = Slots::from_ranges([given[0].0..=Slot::COUNT - 1]).expect("it is a slot");
        let slots = &self.slots & &upper;
        (self.slots, self.load) = (&self.slots - &upper, self.load - load);
        slots
    }
}

impl Measure {
    fn of_tenant(self, node: &NodeLoad, tenant: &TenantLoad) -> f64 {
        match self {
            Self::CpuPercent => 100.0 * tenant.cpu_time_us as f64 / node.time_us.max(1) as f64,
            Self::StoredBytes => tenant.stored_bytes as f64,
        }
    }

    fn of_node(self, node: &NodeLoad) -> f64 {
        node.tenants.iter().map(|tenant| self.of_tenant(node, tenant)).sum()
    }

    fn room(self, node: &NodeLoad) -> f64 {
        if self == Self::CpuPercent { node.workers.max(1) as f64 } else { 1.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(name: &str, cpu_percent: u64) -> TenantLoad {
        TenantLoad {
            name: name.into(),
            slots: Slots::all(),
            cpu_time_us: cpu_percent * 10_000,
            ..TenantLoad::default()
        }
    }

    fn nodes(tenants: impl IntoIterator<Item = Vec<TenantLoad>>) -> Vec<NodeLoad> {
        let node = |(name, tenants): (char, _)| NodeLoad {
            name: name.into(),
            workers: 1,
            time_us: 1_000_000,
            tenants,
        };
        ('a'..).zip(tenants).map(node).collect()
    }

    fn moves(loads: &[NodeLoad]) -> Vec<String> {
        let show = |it: &Step| format!("{} {} {}>{}", it.tenant, it.slots, it.from, it.to);
        plan(loads).moves.iter().map(show).collect()
    }

    #[test]
    fn nothing_moves_when_it_is_about_even_or_idle_or_alone() {
        let even = nodes([vec![whole("x", 50), whole("y", 4)], vec![whole("z", 45)]]);
        let idle = nodes([vec![whole("x", 1), whole("y", 1)], vec![]]);
        for loads in [even, idle, nodes([vec![whole("x", 50), whole("y", 50)]]), Vec::new()] {
            assert_eq!(moves(&loads), [""; 0]);
        }
    }

    #[test]
    fn one_move_is_preferred_to_many() {
        let small = (0..10).map(|number| whole(&format!("small{number}"), 4));
        let loads = nodes([small.chain([whole("big", 40)]).collect(), vec![]]);
        assert_eq!(moves(&loads), ["big 0-16383 a>b"]);
    }

    #[test]
    fn a_tenant_that_is_all_the_load_stays_and_so_do_its_small_neighbours() {
        assert_eq!(moves(&nodes([vec![whole("giant", 90), whole("tiny", 1)], vec![]])), [""; 0]);
    }

    #[test]
    fn a_node_that_cannot_be_helped_does_not_keep_the_next_from_it() {
        let loads = nodes([vec![whole("giant", 90)], vec![whole("x", 40), whole("y", 39)], vec![]]);
        assert_eq!(moves(&loads), ["y 0-16383 b>c"]);
    }

    #[test]
    fn a_spread_tenant_is_split_where_its_load_is() {
        let uses = vec![(5, 10), (6, 10), (7, 10), (9000, 10)];
        let loads = nodes([vec![TenantLoad { is_spread: true, uses, ..whole("x", 80) }], vec![]]);
        assert_eq!(moves(&loads), ["x 7-16383 a>b"]);
    }

    #[test]
    fn one_hot_slot_is_not_passed_around() {
        let hot = TenantLoad { is_spread: true, uses: vec![(5, 1000)], ..whole("x", 80) };
        assert_eq!(moves(&nodes([vec![hot], vec![]])), [""; 0]);
    }

    #[test]
    fn with_no_load_stored_bytes_are_evened_out() {
        let tenant = TenantLoad { is_spread: true, stored_bytes: 1 << 30, ..whole("x", 0) };
        let loads = nodes([vec![tenant], vec![], vec![], vec![]]);
        assert_eq!(plan(&loads).measure, Measure::StoredBytes);
        assert_eq!(moves(&loads), ["x 12288-16383 a>b", "x 8192-12287 a>c", "x 4096-8191 a>d"]);
    }

    #[test]
    fn shares_go_by_workers() {
        let mut loads = nodes([(0..4).map(|at| whole(&format!("t{at}"), 20)).collect(), vec![]]);
        loads[1].workers = 3;
        assert_eq!(moves(&loads).len(), 3);
    }

    #[test]
    fn many_small_tenants_move_a_bounded_number_at_a_time() {
        let small = (0..10_000)
            .map(|at| TenantLoad { stored_bytes: 1 << 20, ..whole(&format!("t{at}"), 0) });
        assert_eq!(moves(&nodes([small.collect(), vec![]])).len(), MOST_MOVES);
    }
}
