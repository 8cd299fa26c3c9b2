//! Cuts the bytes of a connection into frames.

use std::mem;

use tenon_protocol::Error;
use tenon_protocol::frame::{HEADER_BYTES, Header};

#[derive(Default)]
pub struct Frames {
    /// The header of a frame whose body is still coming.
    header: Option<Header>,
    /// What has come of that body or, with no header, of the next header.
    pub partial: Vec<u8>,
}

impl Frames {
    /// The size of the body that is still coming, if one is.
    pub fn awaited_bytes(&self) -> usize {
        self.header.map_or(0, |header| header.body_bytes)
    }

    /// Takes bytes off the front of `bytes` until a frame is whole.
    #[inline]
    pub fn next(
        &mut self,
        bytes: &mut &[u8],
        limit_bytes: usize,
    ) -> Result<Option<(Header, Vec<u8>)>, Error> {
        let mut take =
            |wanted: usize| bytes.split_off(..wanted.min(bytes.len())).unwrap_or_default();
        if self.header.is_none() {
            let taken = take(HEADER_BYTES - self.partial.len());
            if self.partial.is_empty() && taken.len() == HEADER_BYTES {
                self.header = Header::decode(taken, limit_bytes)?;
            } else {
                self.partial.extend_from_slice(taken);
                self.header = Header::decode(&self.partial, limit_bytes)?;
                self.header.inspect(|_| self.partial.clear());
            }
        }
        let Some(header) = self.header else { return Ok(None) };
        self.partial.extend_from_slice(take(header.body_bytes - self.partial.len()));
        let whole = self.header.take_if(|header| self.partial.len() == header.body_bytes);
        Ok(whole.map(|header| (header, mem::take(&mut self.partial))))
    }
}
