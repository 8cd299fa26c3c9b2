//! Redis's protocol as Tenon's door speaks it: commands and replies, with no I/O.
//!
//! A [`Parser`] turns RESP into [`Command`]s, whose arguments lie as those of a native request do.
//! So a call's arguments reach its function with no second translation.
//!
//! ```
//! use tenon_resp::{Command, Parser, Protocol, Verb};
//!
//! let (mut input, mut parsed) = (&b"*2\r\n$3\r\nget\r\n$5\r\nalice\r\n"[..], Vec::new());
//! Parser::default().parse(&mut input, &mut parsed, 1024)?;
//! let mut command = Command::decode(&mut &parsed[..]);
//! assert_eq!((command.verb, command.args.next()), (Verb::Get, Some(&b"alice"[..])));
//!
//! let mut out = Vec::new();
//! Protocol::Two.writer(&mut out).optional(Some(b"100"));
//! assert_eq!(out, b"$3\r\n100\r\n");
//! # Ok::<(), tenon_protocol::Error>(())
//! ```
#![forbid(unsafe_code)]

mod command;
mod glob;
mod inline;
mod number;
mod parser;
mod refusal;
mod verb;
mod writer;

pub use command::Command;
pub use glob::Glob;
pub use number::{add_floats, parse_integer};
pub use parser::Parser;
pub use refusal::Refusal;
pub use verb::{Class, Spec, Verb};
pub use writer::{Protocol, Writer};
