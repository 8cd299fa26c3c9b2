//! The verbs back end: RDMA reads on reliable connections, over RoCE or InfiniBand.
//!
//! Registering memory allocates and pins it, and few devices can page on demand. So the host
//! registers a region chunk by chunk as it fills, and lists the chunks' keys in a directory. Peers
//! read the directory as they read everything else, without the owner's CPU.
//!
//! Nothing is encrypted: whoever can see the network's packets can read the regions.

mod connection;
mod directory;
mod domain;
mod endpoint;
mod listener;
mod reader;
mod registrar;
mod wire;

use std::io;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

pub(crate) use self::listener::listen;
pub(crate) use self::reader::Reader;
use crate::Error;

/// For the calls that return 0, or else set `errno`.
fn check(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// For the calls that make something in a device, which may take locked memory, or else set `errno`.
fn made<T>(what: &'static str, pointer: *mut T) -> Result<NonNull<T>, Error> {
    NonNull::new(pointer).ok_or_else(|| not_made(what, io::Error::last_os_error()))
}

fn not_made(what: &'static str, cause: io::Error) -> Error {
    match (Errno::from_io_error(&cause), getrlimit(Resource::Memlock).current) {
        (Some(Errno::NOMEM | Errno::PERM), Some(limit_bytes)) => {
            Error::LockedMemory { limit_bytes }
        }
        _ => Error::System(what, cause),
    }
}
