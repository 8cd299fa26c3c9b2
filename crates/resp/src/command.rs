//! Parsed commands, as they lie one after another in a batch. They never leave the process.
//!
//! ```text
//! 0      1            5
//! | verb | list bytes | a list of the command's name and its arguments
//! ```

use tenon_protocol::{List, Sink};

use crate::{Refusal, Verb};

pub(crate) const HEADER_BYTES: usize = 5;

/// Redis quotes this much of a command that it does not know.
const QUOTED_BYTES: usize = 128;

/// The commonest commands of Lua, collections and pub/sub, whose error says what replaces them.
const REPLACED: &str = "eval evalsha script hset hget hgetall hmset lpush rpush lrange blpop brpop sadd smembers zadd zrange xadd xread publish subscribe";

/// One command, with as many arguments as its verb takes unless that is [`Verb::Refused`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    /// What it asks for.
    pub verb: Verb,
    /// Its name, as it was sent.
    pub name: &'a [u8],
    /// All that follows the name, a subcommand's too.
    pub args: List<'a>,
}

impl<'a> Command<'a> {
    /// Takes the next command off the front of what a [`Parser`](crate::Parser), or
    /// [`encode`](Self::encode), has made.
    #[inline(always)]
    pub fn decode(batch: &mut &'a [u8]) -> Self {
        let (verb, rest) = batch.split_first().expect("a batch has whole commands");
        let mut rest = List::checked(rest);
        let mut args = List::checked(rest.next().unwrap_or_default());
        *batch = rest.as_bytes();
        Self { verb: Verb::ALL[usize::from(*verb)], name: args.next().unwrap_or_default(), args }
    }

    /// Appends a command of the door's own making.
    pub fn encode(out: &mut Vec<u8>, verb: Verb, args: &[&[u8]]) {
        out.start(verb as u8, 4 + args.iter().map(|arg| 4 + arg.len()).sum::<usize>());
        out.item(&[]);
        args.iter().for_each(|arg| out.item(arg));
    }

    /// Fills in the header of `encoded`, which has `count` items, and `verb` if that is known.
    #[inline(always)]
    pub(crate) fn finish(encoded: &mut [u8], count: usize, verb: Option<Verb>) -> Verb {
        let (header, list) = encoded.split_at_mut(HEADER_BYTES);
        let verb = verb
            .or_else(|| Verb::find(List::checked(list)))
            .filter(|verb| verb.spec().takes(count));
        let verb = verb.unwrap_or(Verb::Refused);
        header[0] = verb as u8;
        header[1..].copy_from_slice(&(list.len() as u32).to_le_bytes());
        verb
    }

    /// For [`Verb::Refused`]: why, and the verb if only the number of its arguments is wrong.
    pub fn refusal(&self) -> (Refusal, Option<Verb>) {
        let mut list = Vec::new();
        let cut = |text: &'a [u8]| until_zero(&text[..text.len().min(QUOTED_BYTES)]);
        [self.name]
            .into_iter()
            .chain(self.args.take(1))
            .for_each(|it| list.item(&it[..it.len().min(QUOTED_BYTES)]));
        let (verb, subcommand) = (Verb::find(List::checked(&list)), { self.args }.next());
        let is_family = Verb::has_subcommands(self.name);
        let refusal = match (verb, subcommand) {
            (Some(verb), _) => Refusal::arity(verb.spec().name),
            (None, None) if is_family => {
                Refusal::arity(&String::from_utf8_lossy(self.name).to_ascii_lowercase())
            }
            (None, Some(subcommand)) if is_family => Refusal::of(&[
                b"ERR unknown subcommand '",
                cut(subcommand),
                b"'. Try ",
                &self.name.to_ascii_uppercase(),
                b" HELP.",
            ]),
            (None, _) => {
                let mut args = Vec::new();
                for arg in self.args.map(cut) {
                    let Some(room) = QUOTED_BYTES.checked_sub(args.len()).filter(|it| *it > 0)
                    else {
                        break;
                    };
                    args.extend([b"'", &arg[..arg.len().min(room)], b"' "].concat());
                }
                let name = cut(self.name);
                if REPLACED.split(' ').any(|it| it.as_bytes().eq_ignore_ascii_case(name)) {
                    args.extend(b"(Tenon has functions in Rust for that: see FUNCTION LOAD in docs/redis.md)");
                }
                Refusal::of(&[
                    b"ERR unknown command '",
                    name,
                    b"', with args beginning with: ",
                    &args,
                ])
            }
        };
        (refusal, verb)
    }
}

/// Redis's messages quote text as C does.
pub(crate) fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|byte| *byte == 0).next().unwrap_or_default()
}
