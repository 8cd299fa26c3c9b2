//! Searches of full binary trees, each down to a leaf, so that it reads one node of every level.
//!
//! A node's id is its place in level order. Keys count from 1 in the tree's order, so those of the
//! leaves are odd. A node's value is the number of its record.

use anyhow::{Context, Result, ensure};
use tenon_protocol::Table;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::{Rng, Sampler, below};
use crate::{Options, Via, records};

static FIND: Function =
    Function { name: "tree.find", rust: include_str!("../../shipped/tree.rs"), lua: "" };
static FUNCTIONS: [&Function; 1] = [&FIND];

pub struct Trees {
    via: Via,
    depth: u32,
    /// In each tree.
    nodes: u32,
    trees_per_tenant: u32,
    sampler: Sampler,
}

pub struct Search {
    tree: u32,
    key: u64,
    expected: u64,
    levels_left: u32,
}

impl Trees {
    pub fn new(options: &Options) -> Self {
        let nodes = options.tree_nodes();
        let trees_per_tenant = options.records_per_tenant() / nodes;
        let sampler = Sampler::new(options.distribution, trees_per_tenant);
        Self { via: options.via, depth: options.tree_depth, nodes, trees_per_tenant, sampler }
    }

    #[inline(always)]
    fn key_of(&self, id: u32) -> u64 {
        let level = (id + 1).ilog2();
        u64::from(2 * (id + 1 - (1 << level)) + 1) << (self.depth - 1 - level)
    }
}

#[inline(always)]
fn record_key(tree: u32, id: u64) -> [[u8; 8]; 2] {
    [records::letters(tree), id.to_le_bytes()]
}

impl Dataset for Trees {
    fn functions(&self) -> &[&'static Function] {
        if self.via == Via::Call { &FUNCTIONS } else { &[] }
    }

    fn records_per_tenant(&self) -> u32 {
        self.trees_per_tenant * self.nodes
    }

    fn load<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        let (tree, id) = num_integer::div_rem(number, self.nodes);
        let [low, high] = if id < self.nodes / 2 { [2 * id + 1, 2 * id + 2] } else { [0, 0] };
        let node = [self.key_of(id), number.into(), low.into(), high.into()].map(u64::to_le_bytes);
        let key = record_key(tree, id.into());
        composer.put_at(Table::DEFAULT, key.as_flattened(), node.as_flattened())
    }
}

impl Workload for Trees {
    type Operation = Search;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Search, Request<'c>)> {
        let tree = tenant * self.trees_per_tenant + self.sampler.sample(rng);
        let leaf = self.nodes / 2 + below(self.nodes.div_ceil(2), rng);
        let (key, expected) = (self.key_of(leaf), (tree * self.nodes + leaf).into());
        let request = if self.via == Via::Call {
            let mut text = itoa::Buffer::new();
            composer.call_with(&FIND, &[&records::letters(tree), text.format(key).as_bytes()])
        } else {
            composer.get_at(Table::DEFAULT, record_key(tree, 0).as_flattened())
        };
        Some((Search { tree, key, expected, levels_left: self.depth - 1 }, request))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        search: &mut Search,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        let Search { tree, key, expected, levels_left } = *search;
        let value = if self.via == Via::Call {
            answer.number()?
        } else {
            let words: Option<[[u8; 8]; 4]> = answer.bytes()?.as_chunks().0.try_into().ok();
            let [node_key, value, low, high] =
                words.context("wrong reply: it is not a node")?.map(u64::from_le_bytes);
            if node_key != key {
                ensure!(levels_left > 0, "wrong reply: tree {tree} does not hold {key}");
                search.levels_left -= 1;
                let child = record_key(tree, if key > node_key { high } else { low });
                return Ok(Some(composer.get_at(Table::DEFAULT, child.as_flattened())));
            }
            value
        };
        ensure!(value == expected, "wrong reply: {key} in tree {tree} is {expected}, not {value}");
        Ok(None)
    }
}
