//! Takes the place of the verbs back end in a build without it: nothing opens, and nothing attaches.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use crate::host::Serve;
use crate::ticket::{Place, Secret};
use crate::{Completion, Error, Read};

pub(crate) fn listen(_: IpAddr, _: Vec<File>, _: Secret) -> Result<(Place, Serve), Error> {
    Err(Error::NoVerbs)
}

pub(crate) enum Reader {}

impl Reader {
    pub fn connect(_: SocketAddr, _: &Secret, _: usize, _: Instant) -> Result<Self, Error> {
        Err(Error::NoVerbs)
    }

    pub fn post(&mut self, _: Read) {
        match *self {}
    }

    pub fn poll(&mut self, _: impl FnMut(Completion)) {
        match *self {}
    }

    pub fn in_flight(&self) -> usize {
        match *self {}
    }

    pub fn landed(&self) -> &[u8] {
        match *self {}
    }

    pub fn is_lost(&self) -> bool {
        match *self {}
    }
}
