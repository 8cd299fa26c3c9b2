//! Requests and answers in no server's protocol: what workloads and codecs say to each other.

use anyhow::{Result, anyhow};
use tenon_protocol::{List, Sink, Table};

use crate::{Options, records};

/// A function, written once for each kind of server.
#[derive(Debug)]
pub struct Function {
    /// `extension.function`.
    pub name: &'static str,
    /// The source of the whole extension.
    pub rust: &'static str,
    /// A script that does the same, with the first argument as its key. Empty if there is none.
    pub lua: &'static str,
}

impl Function {
    /// The name of its extension.
    pub fn extension(&self) -> &'static str {
        self.name.split_once('.').expect("a function is named `extension.function`").0
    }
}

/// One request. A Redis-protocol server has only the default table.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Get { table: Table, key: &'a [u8] },
    GetMany { keys: List<'a> },
    Put { table: Table, key: &'a [u8], value: &'a [u8], ttl_ms: Option<u64> },
    Delete { key: &'a [u8] },
    Increment { key: &'a [u8] },
    Call { function: &'static Function, args: List<'a> },
}

impl<'a> Request<'a> {
    /// The key whose slot it goes by.
    pub fn routing_key(self) -> &'a [u8] {
        match self {
            Self::Get { key, .. }
            | Self::Put { key, .. }
            | Self::Delete { key }
            | Self::Increment { key } => key,
            Self::GetMany { keys: mut list } | Self::Call { args: mut list, .. } => {
                list.next().unwrap_or_default()
            }
        }
    }
}

/// A reply that is not an error. As in a script's, a `bool` is 0 or 1, and a list of tuples is flat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    Done,
    Absent,
    Number(u64),
    Bytes(&'a [u8]),
    List(Vec<Answer<'a>>),
}

impl<'a> Answer<'a> {
    #[inline(always)]
    pub fn bytes(&self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(self.is_not("a value")) }
    }

    #[inline(always)]
    pub fn number(&self) -> Result<u64> {
        if let Self::Number(number) = self { Ok(*number) } else { Err(self.is_not("a number")) }
    }

    /// A number, or its digits, which is how the Redis protocol gives a score.
    #[inline(always)]
    pub fn decimal(&self) -> Result<u64> {
        let Self::Bytes(digits) = self else { return self.number() };
        let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        number.ok_or_else(|| self.is_not("a number"))
    }

    #[inline(always)]
    pub fn list(&self, len: usize) -> Result<&[Self]> {
        match self {
            Self::List(items) if items.len() == len => Ok(items),
            _ => Err(self.is_not(&format!("a list of {len}"))),
        }
    }

    /// Checks the answer to a write, which may be a version or a count.
    #[inline(always)]
    pub fn written(&self) -> Result<()> {
        if let Self::Done | Self::Number(_) = self { Ok(()) } else { Err(self.is_not("a receipt")) }
    }

    #[cold]
    fn is_not(&self, expected: &str) -> anyhow::Error {
        let found = match self {
            Self::Done => "a receipt".to_owned(),
            Self::Absent => "no record".to_owned(),
            Self::Number(number) => format!("the number {number}"),
            Self::Bytes(bytes) => format!("{} bytes", bytes.len()),
            Self::List(items) => format!("a list of {}", items.len()),
        };
        anyhow!("wrong reply: expected {expected}, but got {found}")
    }
}

/// Builds requests about numbered records, in buffers that it uses again and again.
#[derive(Clone)]
pub struct Composer {
    key: Vec<u8>,
    /// A key that is shorter than a number leaves out this many of its first letters.
    skipped: usize,
    value: Vec<u8>,
    list: Vec<u8>,
}

impl Composer {
    pub fn new(options: &Options, run_name: &str) -> Self {
        let key_bytes = options.key_size as usize;
        let key = records::blank_key(run_name, key_bytes.max(records::NUMBER_BYTES));
        Self { skipped: key.len() - key_bytes, key, value: Vec::new(), list: Vec::new() }
    }

    #[inline(always)]
    pub fn key(&mut self, number: u32) -> &[u8] {
        records::write_number(&mut self.key, number);
        &self.key[self.skipped..]
    }

    /// The keys of these records, one after another.
    pub fn keys(&mut self, numbers: impl Iterator<Item = u32>) -> Vec<u8> {
        let mut keys = Vec::new();
        numbers.for_each(|number| keys.extend_from_slice(self.key(number)));
        keys
    }

    /// The value that the next put or call sends, cut or grown to `len` bytes.
    #[inline(always)]
    pub fn value(&mut self, len: usize) -> &mut [u8] {
        self.value.resize(len, 0);
        &mut self.value
    }

    #[inline(always)]
    pub fn get(&mut self, number: u32) -> Request<'_> {
        Request::Get { table: Table::DEFAULT, key: self.key(number) }
    }

    #[inline(always)]
    pub fn get_many<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>) -> Request<'_> {
        self.list.clear();
        keys.for_each(|key| self.list.item(key));
        Request::GetMany { keys: List::checked(&self.list) }
    }

    /// Gets these records at once.
    #[inline(always)]
    pub fn get_numbered(&mut self, numbers: impl Iterator<Item = u32>) -> Request<'_> {
        self.list.clear();
        numbers.for_each(|number| self.list_key(number));
        Request::GetMany { keys: List::checked(&self.list) }
    }

    /// Stores what was last written to [`value`](Self::value).
    #[inline(always)]
    pub fn put(&mut self, number: u32, ttl_ms: Option<u64>) -> Request<'_> {
        self.key(number);
        let key = &self.key[self.skipped..];
        Request::Put { table: Table::DEFAULT, key, value: &self.value, ttl_ms }
    }

    /// Gets a record whose key an extension has chosen.
    #[inline(always)]
    pub fn get_at(&mut self, table: Table, key: &[u8]) -> Request<'_> {
        key.clone_into(&mut self.list);
        Request::Get { table, key: &self.list }
    }

    /// Stores such a record.
    pub fn put_at(&mut self, table: Table, key: &[u8], value: &[u8]) -> Request<'_> {
        key.clone_into(&mut self.list);
        value.clone_into(&mut self.value);
        Request::Put { table, key: &self.list, value: &self.value, ttl_ms: None }
    }

    /// Calls `function` with only `args`.
    #[inline(always)]
    pub fn call_with(&mut self, function: &'static Function, args: &[&[u8]]) -> Request<'_> {
        self.list.clear();
        args.iter().for_each(|arg| self.list.item(arg));
        Request::Call { function, args: List::checked(&self.list) }
    }

    /// Calls `function` with a record's key, and then `more`.
    #[inline(always)]
    pub fn call(
        &mut self,
        function: &'static Function,
        number: u32,
        more: &[&[u8]],
    ) -> Request<'_> {
        self.start_args(number);
        more.iter().for_each(|arg| self.list.item(arg));
        Request::Call { function, args: List::checked(&self.list) }
    }

    /// Calls `function` with a record's key, what was last written to [`value`](Self::value), and `more`.
    #[inline(always)]
    pub fn call_with_value(
        &mut self,
        function: &'static Function,
        number: u32,
        more: &[&[u8]],
    ) -> Request<'_> {
        self.start_args(number);
        self.list.item(&self.value);
        more.iter().for_each(|arg| self.list.item(arg));
        Request::Call { function, args: List::checked(&self.list) }
    }

    #[inline(always)]
    fn start_args(&mut self, number: u32) {
        self.list.clear();
        self.list_key(number);
    }

    #[inline(always)]
    fn list_key(&mut self, number: u32) {
        self.list.item(&self.key);
        records::write_number(&mut self.list, number);
    }
}
