//! What two connections send in one case, and how they send it.

use std::fmt;

use crate::commands::LONE_FORMS;
use crate::framing;
use crate::wire::{array, shown};
use crate::words::{KEYS, Word, Words, word};

/// A script goes on until it has this many steps.
const STEPS: usize = 100;

#[derive(Clone)]
pub struct Step {
    /// Which of the two connections sends it.
    pub sender: usize,
    pub words: Vec<Word>,
    /// The words as an inline command, if they go as one.
    inline: Option<Vec<u8>>,
    /// Whether the sender's next command follows before this one's reply is read.
    pub is_pipelined: bool,
}

impl Step {
    pub fn bytes(&self) -> Vec<u8> {
        self.inline.clone().unwrap_or_else(|| array(&self.words))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.sender, if self.is_pipelined { '|' } else { '>' })?;
        match &self.inline {
            Some(line) => write!(f, " inline: {}", shown(line)),
            None => self.words.iter().try_for_each(|word| write!(f, " \"{}\"", shown(word))),
        }
    }
}

struct Writer<'a> {
    words: Words,
    password: &'a str,
    steps: Vec<Step>,
    sender: usize,
    pipelined_percent: u32,
}

/// The script that `seed` stands for. It ends by reading all that it may have left.
pub fn script(seed: u64, password: &str) -> Vec<Step> {
    let mut words = Words::new(seed);
    let pipelined_percent = words.pick(&[0, 70, 100]);
    let mut writer = Writer { words, password, steps: Vec::new(), sender: 0, pipelined_percent };
    for sender in [1, 0] {
        writer.sender = sender;
        writer.greet();
    }
    while writer.steps.len() < STEPS {
        match writer.words.rng.u32(..100) {
            0..8 => writer.transaction(),
            8..14 => writer.watched_transaction(),
            14..19 => writer.sender ^= 1,
            19 => writer.reset(),
            _ => writer.commands(1),
        }
    }
    writer.read_all();
    writer.steps
}

impl Writer<'_> {
    fn push(&mut self, words: Vec<Word>) {
        let inline = self.words.one_in(8).then(|| framing::inline(&words, &mut self.words));
        let is_pipelined = self.words.rng.u32(..100) < self.pipelined_percent;
        let inline = inline.filter(|line| line.len() < framing::INLINE_BYTES);
        self.steps.push(Step { sender: self.sender, words, inline, is_pipelined });
    }

    fn say(&mut self, form: &str) {
        let words = self.words.sentence(form);
        self.push(words);
    }

    fn commands(&mut self, count: u32) {
        for _ in 0..count {
            let words = self.words.command();
            self.push(words);
        }
    }

    fn greet(&mut self) {
        if self.words.rng.bool() {
            self.say("HELLO 3");
        }
    }

    /// It leaves any transaction, so this is the place for what may not be in one.
    fn reset(&mut self) {
        self.say("RESET");
        let [before, after] = [(); 2].map(|()| self.words.pick(&LONE_FORMS));
        for mut words in [self.words.command(), self.words.sentence(before)] {
            // Each server has its own limits for a connection that has not signed in.
            words.truncate(10);
            words.iter_mut().for_each(|word| word.truncate(20));
            self.push(words);
        }
        self.push(vec![word("AUTH"), word(self.password)]);
        self.say(after);
        self.say("CLIENT GETNAME");
        self.greet();
    }

    fn transaction(&mut self) {
        self.say("MULTI");
        let count = self.words.rng.u32(..6);
        self.commands(count);
        let end = if self.words.one_in(8) { "DISCARD" } else { "EXEC" };
        self.say(end);
    }

    /// A key is watched, and then something may or may not happen to it, mostly by the other's hand.
    fn watched_transaction(&mut self) {
        let (key, watcher) = (self.words.key(), self.sender);
        self.push(vec![word("WATCH"), key.clone()]);
        self.sender ^= usize::from(!self.words.one_in(5));
        let on_key = |name: &str, rest: &[&str]| {
            [word(name), key.clone()].into_iter().chain(rest.iter().map(word)).collect()
        };
        match self.words.rng.u32(..8) {
            0 => self.push(on_key("SET", &["x"])),
            1 => self.push(on_key("DEL", &[])),
            2 => {
                self.push(on_key("SET", &["x"]));
                self.push(on_key("DEL", &[]));
            }
            3 => self.say("flush"),
            4 => self.push(on_key("GET", &[])),
            _ => self.commands(2),
        }
        self.sender = watcher;
        self.transaction();
    }

    fn read_all(&mut self) {
        self.say("DISCARD");
        for table in ["0", "1", "15"] {
            self.push(vec![word("SELECT"), word(table)]);
            self.say("KEYS *");
            for key in KEYS {
                for name in ["GET", "PEXPIRETIME"] {
                    let words = vec![word(name), key.to_vec()];
                    self.steps.push(Step {
                        sender: self.sender,
                        words,
                        inline: None,
                        is_pipelined: true,
                    });
                }
            }
        }
    }
}
