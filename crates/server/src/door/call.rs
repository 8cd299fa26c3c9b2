//! The arguments of `FCALL`, `FCALL_RO` and `FCALL_ONCE`.

use tenon_protocol::Manner;
use tenon_resp::{Command, Verb, parse_integer};

use super::records::Outcome;
use crate::codec::Calling;

/// The function's parameters are the keys and then the other arguments, as they lie.
#[inline(always)]
pub fn calling(Command { verb, mut args, .. }: Command<'_>) -> Outcome<Calling<'_>> {
    let once = if verb == Verb::FcallOnce { args.next() } else { None };
    let function = args.next().unwrap_or_default();
    match args.next().and_then(parse_integer) {
        None => Err("ERR Bad number of keys provided".into()),
        Some(keys) if keys < 0 => Err("ERR Number of keys can't be negative".into()),
        Some(keys @ 1..) if { args }.nth(keys as usize - 1).is_none() => {
            Err("ERR Number of keys can't be greater than number of args".into())
        }
        Some(_) => {
            let manner = Manner { is_typed: false, once, waited_ms: 0 };
            Ok(Calling { function, args, manner, is_read_only: verb == Verb::FcallRo })
        }
    }
}
