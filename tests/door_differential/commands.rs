//! The grammar of the commands that the door shares with Valkey, and random sentences in it.

use crate::words::{Unit, Word, Words, as_c_text, word};

/// Each command's form, and its options after `|`. A word in capitals stands for itself, and one in
/// small letters is drawn by [`argument`]. A form that is here twice comes twice as often.
const FORMS: [&str; 61] = [
    "GET key",
    "GET key",
    "SET key value",
    "SET key value",
    "SET key value | NX | XX | GET | KEEPTTL | IFEQ value | EX s | PX ms | EXAT at | PXAT at-ms",
    "SET key value | NX | XX | GET | KEEPTTL | IFEQ value | EX s | PX ms | EXAT at | PXAT at-ms",
    "SET key value | GET | EX s | PXAT at-ms",
    "SETNX key value",
    "SETEX key s value",
    "PSETEX key ms value",
    "GETSET key value",
    "GETDEL key",
    "GETEX key | PERSIST | EX s | PX ms | EXAT at | PXAT at-ms",
    "GETEX key | PERSIST | EX s | KEEPTTL | NX | GET",
    "MGET key | key",
    "MSET key value | key value",
    "MSETNX key value | key value",
    "INCR key",
    "DECR key",
    "INCRBY key integer",
    "DECRBY key integer",
    "INCRBYFLOAT key float",
    "INCRBYFLOAT key float",
    "APPEND key value",
    "STRLEN key",
    "GETRANGE key integer integer",
    "SUBSTR key integer integer",
    "SETRANGE key integer value",
    "DEL key | key",
    "UNLINK key | key",
    "EXISTS key | key",
    "TOUCH key | key",
    "TYPE key",
    "RENAME key key",
    "RENAMENX key key",
    "EXPIRE key s | NX | XX | GT | LT",
    "PEXPIRE key ms | NX | XX | GT | LT",
    "EXPIREAT key at | NX | XX | GT | LT",
    "PEXPIREAT key at-ms | NX | XX | GT | LT",
    "TTL key",
    "PTTL key",
    "EXPIRETIME key",
    "PEXPIRETIME key",
    "PERSIST key",
    "KEYS pattern",
    "KEYS pattern",
    "KEYS *",
    "SCAN cursor | MATCH pattern | COUNT integer | COUNT 1000 | TYPE type",
    "DBSIZE",
    "flush | SYNC | ASYNC",
    "SELECT table",
    "PING | value",
    "ECHO value",
    "CLIENT SETNAME name",
    "CLIENT GETNAME",
    "CLIENT SETINFO attribute name",
    "family unknown | value",
    "WATCH key | key",
    "UNWATCH",
    "transaction",
    "unknown | value",
];

/// Those that the door, unlike Valkey, refuses inside `MULTI`. No password here is the right one.
pub const LONE_FORMS: [&str; 6] = [
    "HELLO protocol | SETNAME name | AUTH user key | NOSUCH",
    "AUTH key | key",
    "AUTH user key",
    "FUNCTION LIST | WITHCODE | LIBRARYNAME pattern | NOSUCH",
    "FUNCTION DELETE key | key",
    "FUNCTION FLUSH | SYNC | ASYNC | key",
];

impl Words {
    /// Any command. One in twelve has too few arguments, or one too many.
    pub fn command(&mut self) -> Vec<Word> {
        let form = self.pick(&FORMS);
        let mut words = self.sentence(form);
        match self.rng.u32(..24) {
            0 => words.truncate(self.rng.usize(1..=words.len())),
            1 => words.push(self.key()),
            _ => {}
        }
        words
    }

    /// A command of this form, with options that may repeat, conflict or lack their value.
    pub fn sentence(&mut self, form: &str) -> Vec<Word> {
        let parts: Vec<_> = form.split(" | ").collect();
        let mut names: Vec<_> = parts[0].split(' ').collect();
        if let options @ [_, ..] = &parts[1..] {
            for _ in 0..self.pick(&[0, 0, 1, 1, 1, 2, 2, 3, 4]) {
                let most = if self.one_in(30) { 1 } else { usize::MAX };
                names.extend(self.pick(options).split(' ').take(most));
            }
        }
        names.into_iter().map(|name| argument(self, name)).collect()
    }
}

fn argument(words: &mut Words, name: &str) -> Word {
    let mut one_of = |names: &[&str]| {
        let name = words.pick(names);
        words.name(name)
    };
    match name {
        "flush" => one_of(&["FLUSHDB", "FLUSHALL"]),
        "transaction" => one_of(&["MULTI", "EXEC", "EXEC", "DISCARD"]),
        "unknown" => one_of(&["NOSUCH", "GE", "GETT", "", "GET ", "G\r\nT", "GET\0", "\u{e9}"]),
        "family" => one_of(&["CLIENT", "FUNCTION"]),
        "attribute" => one_of(&["LIB-NAME", "LIB-VER", "NOSUCH"]),
        "protocol" => one_of(&["2", "3", "3", "1", "4", "03", "X"]),
        "user" => one_of(&["default", "NOSUCH"]),
        "type" => one_of(&["STRING", "STRING", "HASH", "ZSET", "NOSUCH"]),
        // What a cursor means is each server's own affair, so it is the first or none at all.
        "cursor" => word(words.pick(&["0", "0", "0", "0", "0", "x", "-1", "1.5", "0 "])),
        "key" => words.key(),
        "value" => words.value(),
        "integer" => words.integer(),
        "float" => words.float(),
        "name" => as_c_text(words.value()),
        "table" => words.table(),
        "pattern" => words.pattern(),
        "s" => words.time_to_live(Unit::Seconds),
        "ms" => words.time_to_live(Unit::Milliseconds),
        "at" => words.moment(Unit::Seconds),
        "at-ms" => words.moment(Unit::Milliseconds),
        _ => words.name(name),
    }
}
