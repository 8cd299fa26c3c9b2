//! The commands that find, remove and rename records, whatever their values.

use tenon_protocol::List;
use tenon_resp::{Glob, Refusal, Writer};
use tenon_store::Cursor;
use tenon_store::engine::Key;

use super::records::{Outcome, Records, integer, is_word, refusal};

/// What `SCAN` may be asked for besides strings, and never finds.
const OTHER_TYPES: [&str; 5] = ["list", "set", "zset", "hash", "stream"];

impl Records<'_> {
    pub fn count_present(&mut self, keys: List, deletes: bool) -> Outcome {
        let mut count = 0;
        self.each_key(keys, |records, key| {
            let is_present = records.contains(key)?;
            if is_present && deletes {
                records.delete(key);
            }
            count += i64::from(is_present);
            Ok(())
        })?;
        self.reply.integer(count);
        Ok(())
    }

    pub fn rename(&mut self, from: &Key, to: &[u8], replaces: bool) -> Outcome {
        let to = &self.key(to)?;
        let found =
            self.read(from, |found, _| found.map(|(value, at_ms)| (value.to_vec(), at_ms)))?;
        let (value, expires_at_ms) = found.ok_or("ERR no such key")?;
        let moves = from != to && (replaces || !self.contains(to)?);
        if moves {
            self.delete(from);
            self.put(to, &value, expires_at_ms)?;
        }
        if replaces {
            self.reply.ok()
        } else {
            self.reply.integer(moves)
        }
        Ok(())
    }

    pub fn scan(&mut self, cursor: &[u8], mut options: List) -> Outcome {
        let cursor =
            str::from_utf8(cursor.trim_ascii_start()).ok().and_then(|it| it.parse::<u64>().ok());
        let (cursor, mut limit) = (cursor.ok_or("ERR invalid cursor")?, 10);
        let (mut pattern, mut wants_strings) = (None, true);
        while let Some(word) = options.next() {
            match options.next() {
                Some(arg) if is_word(word, "match") => pattern = Some(arg),
                Some(arg) if is_word(word, "count") => {
                    limit = Some(integer(arg)?).filter(|it| *it > 0).ok_or_else(Refusal::syntax)?
                        as usize
                }
                Some(arg) if is_word(word, "type") => {
                    wants_strings = is_word(arg, "string");
                    if !wants_strings && !OTHER_TYPES.iter().any(|other| is_word(arg, other)) {
                        return Err(Refusal::quoting("ERR unknown type name '", arg, "'"));
                    }
                }
                _ if is_word(word, "novalues") => {
                    return Err("ERR NOVALUES option can only be used in HSCAN".into());
                }
                _ if is_word(word, "noscores") => {
                    return Err("ERR NOSCORES option can only be used in ZSCAN".into());
                }
                _ => return Err(Refusal::syntax()),
            }
        }
        let mut matches = Matches::new(pattern.unwrap_or(b"*"))?;
        let next = match u32::try_from(cursor).ok().filter(|_| wants_strings) {
            Some(cursor) => {
                let page = (self.table, Cursor(cursor), limit);
                self.txn
                    .scan_keys(self.tenant, page, self.turn, |key| matches.offer(key))
                    .map_err(refusal)?
            }
            None => None,
        };
        self.reply.array(2);
        self.reply.bytes(itoa::Buffer::new().format(next.map_or(0, |next| next.0)));
        matches.reply(&mut self.reply);
        Ok(())
    }
}

/// The keys that have fitted a pattern so far.
pub struct Matches {
    glob: Option<Glob>,
    count: usize,
    pub encoded: Vec<u8>,
}

impl Matches {
    pub fn new(pattern: &[u8]) -> Outcome<Self> {
        let glob = (pattern != b"*").then(|| Glob::new(pattern)).transpose()?;
        Ok(Self { glob, count: 0, encoded: Vec::new() })
    }

    pub fn offer(&mut self, key: &[u8]) {
        if self.glob.as_ref().is_none_or(|glob| glob.matches(key)) {
            self.count += 1;
            tenon_resp::Protocol::Two.writer(&mut self.encoded).bytes(key);
        }
    }

    pub fn reply(&self, reply: &mut Writer) {
        reply.array(self.count);
        reply.out.extend_from_slice(&self.encoded);
    }
}
