//! The Redis door: a second codec in front of the same workers and request path.
//!
//! `gate.rs` turns a connection's bytes into batches, which run one after another. `codec.rs` sends
//! `GET`, `SET` and `FCALL` down the paths that native requests take. Any other command on records is a
//! transaction over `records.rs`, and `sequence.rs` has those that outlast a slice, such as `EXEC`.

mod about;
mod call;
mod client;
mod cluster;
mod codec;
mod counters;
mod expiry;
mod gate;
mod keys;
mod library;
mod ongoing;
mod options;
mod records;
mod sequence;
mod settings;
mod strings;
mod tables;
mod watched;

pub use client::{Client, Door};
pub use cluster::redirect;
pub use codec::Resp;
pub use gate::{Gate, end_stream};
pub use ongoing::Ongoing;

use tenon_resp::{Refusal, Writer};

/// Takes back what a command has replied from offset `start` on, and replies with its error.
#[cold]
fn refuse(reply: &mut Writer, start: usize, refusal: &Refusal) {
    crate::meter::count_error(refusal.kind());
    reply.out.truncate(start);
    reply.refusal(refusal);
}
