//! Splinter's TAO mix: gets of objects, and ranges of their edges.
//!
//! A tenant's objects come first in its numbering, then the edges, then the lists. An object's id is
//! its number. Calls keep edges as the extension does. A client keeps each as a record of its target,
//! time and data, and a list as the keys of its edges, newest first.

use anyhow::{Context, Result, ensure};
use tenon_protocol::Table;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Function, Request};
use crate::records::{self, NUMBER_BYTES};
use crate::sampler::{Rng, Sampler, below};
use crate::{Options, Via};

const TAO: &str = include_str!("../../shipped/tao.rs");

static OBJECT_GET: Function = Function { name: "tao.object_get", rust: TAO, lua: "" };
static ASSOC_ADD: Function = Function { name: "tao.assoc_add", rust: TAO, lua: "" };
static ASSOC_RANGE: Function = Function { name: "tao.assoc_range", rust: TAO, lua: "" };
static FUNCTIONS: [&Function; 3] = [&OBJECT_GET, &ASSOC_ADD, &ASSOC_RANGE];

/// Where the extension keeps objects.
const OBJECTS: Table = Table::new(60);

const OBJECT_PERCENT: u32 = 60;
const OBJECT_TYPE: u32 = 7;
const EDGE_TYPE: &[u8] = b"1";
const LIST_EDGES: u32 = 10;
const LIST_EDGES_TEXT: &[u8] = b"10";

/// An edge is loaded by a call of its own, so a list for every object would take ten times as long.
const OBJECTS_PER_LIST: u32 = 10;

pub struct Tao {
    via: Via,
    objects: u32,
    lists: u32,
    key_bytes: usize,
    /// What follows the letters of its number in each object's data.
    filler: String,
    object_sampler: Sampler,
    list_sampler: Sampler,
}

pub enum Operation {
    Object {
        id: u32,
    },
    /// The client has asked for a list's keys.
    Keys(List),
    Edges(List),
}

#[derive(Clone, Copy)]
pub struct List {
    /// The tenant's first number.
    base: u32,
    index: u32,
}

impl List {
    fn owner(self) -> u32 {
        self.base + self.index * OBJECTS_PER_LIST
    }
}

/// An edge's target, time and data.
#[inline(always)]
fn edge(number: u32) -> (u64, u64, [u8; NUMBER_BYTES]) {
    (number.reverse_bits().into(), 1_700_000_000 + u64::from(number), records::letters(number))
}

#[inline(always)]
fn edge_record(number: u32) -> [[u8; 8]; 3] {
    let (target, time, data) = edge(number);
    [target.to_le_bytes(), time.to_le_bytes(), data]
}

impl Tao {
    pub fn new(options: &Options) -> Self {
        let objects = options.records_per_tenant();
        let lists = objects.div_ceil(OBJECTS_PER_LIST);
        Self {
            via: options.via,
            objects,
            lists,
            key_bytes: options.key_size as usize,
            filler: ('a'..='z').cycle().take(options.value_size as usize - NUMBER_BYTES).collect(),
            object_sampler: Sampler::new(options.distribution, objects),
            list_sampler: Sampler::new(options.distribution, lists),
        }
    }

    /// The numbers of a list's edges, newest first.
    #[inline(always)]
    fn edges(&self, list: List) -> impl Iterator<Item = u32> {
        let first = list.base + self.objects + list.index * LIST_EDGES;
        (first..first + LIST_EDGES).rev()
    }

    fn first_list(&self) -> u32 {
        self.objects + self.lists * LIST_EDGES
    }

    #[inline(always)]
    fn check_object(&self, id: u32, answer: &Answer) -> Result<()> {
        let (otype, data): (u64, &[u8]) = if self.via == Via::Call {
            let fields = answer.list(2)?;
            (fields[0].number()?, fields[1].bytes()?)
        } else {
            postcard::from_bytes(answer.bytes()?).context("wrong reply: it is not an object")?
        };
        ensure!(
            otype == u64::from(OBJECT_TYPE)
                && data.strip_prefix(&records::letters(id)) == Some(self.filler.as_bytes()),
            "wrong reply: object {id} is not as it was stored"
        );
        Ok(())
    }

    #[inline(always)]
    fn check_edges(&self, list: List, answer: &Answer) -> Result<()> {
        let fields = if self.via == Via::Plain { 1 } else { 3 };
        let found = answer.list(fields * LIST_EDGES as usize)?.chunks_exact(fields);
        let is_right = found.zip(self.edges(list)).all(|(found, number)| match found {
            [Answer::Bytes(record)] => *record == edge_record(number).as_flattened(),
            [Answer::Number(target), Answer::Number(time), Answer::Bytes(data)] => {
                (*data).try_into().is_ok_and(|data| (*target, *time, data) == edge(number))
            }
            _ => false,
        });
        ensure!(is_right, "wrong reply: object {} has other edges than were stored", list.owner());
        Ok(())
    }
}

impl Dataset for Tao {
    fn functions(&self) -> &[&'static Function] {
        if self.via == Via::Plain { &[] } else { &FUNCTIONS }
    }

    fn records_per_tenant(&self) -> u32 {
        self.first_list() + if self.via == Via::Plain { self.lists } else { 0 }
    }

    fn load<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        let index = number % self.records_per_tenant();
        let base = number - index;
        if index < self.objects {
            let data = [&records::letters(number), self.filler.as_bytes()].concat();
            // Postcard gives bytes the same form as text.
            let object = postcard::to_stdvec(&(OBJECT_TYPE, data)).expect("a tuple has a form");
            return composer.put_at(OBJECTS, number.to_string().as_bytes(), &object);
        }
        if self.via != Via::Plain {
            let owner = List { base, index: (index - self.objects) / LIST_EDGES }.owner();
            let (target, time, data) = edge(number);
            let [owner, target, time] = [owner.into(), target, time].map(|it: u64| it.to_string());
            let args = [owner.as_bytes(), EDGE_TYPE, target.as_bytes(), time.as_bytes(), &data];
            return composer.call_with(&ASSOC_ADD, &args);
        }
        let value = match index.checked_sub(self.first_list()) {
            Some(index) => composer.keys(self.edges(List { base, index })),
            None => edge_record(number).concat(),
        };
        composer.value(value.len()).copy_from_slice(&value);
        composer.put(number, None)
    }
}

impl Workload for Tao {
    type Operation = Operation;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Operation, Request<'c>)> {
        let (base, mut text) = (tenant * self.records_per_tenant(), itoa::Buffer::new());
        if below(100, rng) < OBJECT_PERCENT {
            let id = base + self.object_sampler.sample(rng);
            let key = text.format(id).as_bytes();
            let request = match self.via {
                Via::Call => composer.call_with(&OBJECT_GET, &[key]),
                Via::Plain | Via::Combined => composer.get_at(OBJECTS, key),
            };
            return Some((Operation::Object { id }, request));
        }
        let list = List { base, index: self.list_sampler.sample(rng) };
        Some(if self.via == Via::Plain {
            (Operation::Keys(list), composer.get(base + self.first_list() + list.index))
        } else {
            let args = [text.format(list.owner()).as_bytes(), EDGE_TYPE, b"0", LIST_EDGES_TEXT];
            (Operation::Edges(list), composer.call_with(&ASSOC_RANGE, &args))
        })
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        operation: &mut Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        match *operation {
            Operation::Object { id } => self.check_object(id, answer).map(|()| None),
            Operation::Edges(list) => self.check_edges(list, answer).map(|()| None),
            // A wrong key shows as a wrong edge.
            Operation::Keys(list) => {
                *operation = Operation::Edges(list);
                Ok(Some(composer.get_many(answer.bytes()?.chunks(self.key_bytes))))
            }
        }
    }
}
