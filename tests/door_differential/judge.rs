//! Whether two replies are the same: byte for byte, but for what no two servers could agree on.

use std::time::Instant;

use crate::wire::Reply;
use crate::words::{MOMENTS_MS, Word};

/// Follows one connection.
pub struct Judge {
    /// No time to live was set before this, so the servers' expiries differ by less than has passed.
    start: Instant,
    /// The names of the commands whose replies the next `EXEC` holds.
    queued: Vec<Word>,
}

impl Judge {
    pub fn new() -> Self {
        Self { start: Instant::now(), queued: Vec::new() }
    }

    /// Takes the replies to the connection's next command.
    pub fn agree(&mut self, command: &[Word], valkey: &Reply, tenon: &Reply) -> bool {
        let name = command[0].to_ascii_uppercase();
        let is_same = self.is_same(&name, valkey, tenon);
        if name == b"MULTI" && valkey.is("+OK\r\n") {
            self.queued.clear();
        } else if valkey.is("+QUEUED\r\n") {
            self.queued.push(name);
        }
        is_same
    }

    fn is_same(&self, name: &[u8], valkey: &Reply, tenon: &Reply) -> bool {
        let pairs = || valkey.items.iter().zip(&tenon.items);
        match name {
            _ if valkey == tenon => true,
            b"TTL" => self.is_close(valkey, tenon, 1000),
            b"PTTL" => self.is_close(valkey, tenon, 1),
            b"EXPIRETIME" => !was_named(valkey, 1000) && self.is_close(valkey, tenon, 1000),
            b"PEXPIRETIME" => !was_named(valkey, 1) && self.is_close(valkey, tenon, 1),
            _ if valkey.head != tenon.head => false,
            // Each describes its own server, under the same names.
            b"HELLO" => pairs().step_by(2).all(|(a, b)| a == b),
            b"KEYS" => sorted(valkey) == sorted(tenon),
            // Only pages that are the whole scan hold the same keys.
            b"SCAN" => match (&valkey.items[..], &tenon.items[..]) {
                ([cursor, keys], [other_cursor, other_keys]) => {
                    let is_whole = [cursor, other_cursor].iter().all(|it| it.bulk() == Some(b"0"));
                    other_cursor.bulk().is_some()
                        && (!is_whole || self.is_same(b"KEYS", keys, other_keys))
                }
                _ => false,
            },
            b"EXEC" => {
                self.queued.len() == valkey.items.len()
                    && pairs().zip(&self.queued).all(|((a, b), name)| self.is_same(name, a, b))
            }
            _ => false,
        }
    }

    fn is_close(&self, valkey: &Reply, tenon: &Reply, unit_ms: u64) -> bool {
        // Each server rounds twice, and may read a clock that is a tick behind.
        let slack = (self.start.elapsed().as_millis() as u64 + 20) / unit_ms + 1;
        let both = valkey.integer().zip(tenon.integer());
        both.is_some_and(|(a, b)| a > 0 && b > 0 && a.abs_diff(b) <= slack)
    }
}

/// Whether an expiry is a moment that a command named, and so owes nothing to the clock.
fn was_named(expiry: &Reply, unit_ms: i64) -> bool {
    let is_near = |time: i64| MOMENTS_MS.iter().any(|ms| (ms / unit_ms).abs_diff(time) <= 1);
    expiry.integer().is_some_and(is_near)
}

fn sorted(array: &Reply) -> Vec<&Reply> {
    let mut items = Vec::from_iter(&array.items);
    items.sort();
    items
}

#[test]
fn only_order_and_the_clock_are_forgiven() {
    let reply = |lines: &str| {
        let leaf = |line| Reply { head: format!("{line}\r\n").into_bytes(), items: Vec::new() };
        let mut lines = lines.split(' ').map(leaf);
        Reply { head: lines.next().unwrap().head, items: lines.collect() }
    };
    for (name, valkey, tenon, is_same) in [
        ("keys", "*2 +a +b", "*2 +b +a", true),
        ("KEYS", "*2 +a +b", "*2 +a +a", false),
        ("MGET", "*2 +a +b", "*2 +b +a", false),
        ("GET", "$-1", "_", false),
        ("TTL", ":86400", ":86399", true),
        ("TTL", ":86400", ":172800", false),
        ("TTL", ":-1", ":-2", false),
        ("INCR", ":86400", ":86399", false),
        ("EXPIRETIME", ":2000000000", ":2000000001", true),
        ("EXPIRETIME", ":7258118401", ":7258118400", false),
    ] {
        let verdict = Judge::new().agree(&[name.into()], &reply(valkey), &reply(tenon));
        assert_eq!(verdict, is_same, "{name}: {valkey} and {tenon}");
    }
}
