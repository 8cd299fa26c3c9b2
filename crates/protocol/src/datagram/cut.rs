//! Cuts a frame's body into pieces that fit datagrams.

use crate::Request;
use crate::frame::Kind;
use crate::reply::Reply;

/// Takes as many whole requests or replies off the front of `body` as fit in `room_bytes`, or gives
/// `None` if not even one does. A pipeline stays whole, since frames may overtake each other.
pub fn piece<'a>(kind: Kind, body: &mut &'a [u8], room_bytes: usize) -> Option<&'a [u8]> {
    if body.len() <= room_bytes {
        return Some(std::mem::take(body));
    }
    let mut rest = &body[..room_bytes];
    match kind {
        Kind::Batch => while Request::skip(&mut rest) {},
        Kind::Replies => while Reply::skip(&mut rest) {},
        _ => {}
    }
    body.split_off(..room_bytes - rest.len()).filter(|piece| !piece.is_empty())
}

/// How many pieces `body` makes, if it can be cut. An empty one is one piece.
pub fn count(kind: Kind, mut body: &[u8], room_bytes: usize) -> Option<usize> {
    for count in 1.. {
        piece(kind, &mut body, room_bytes)?;
        if body.is_empty() {
            return Some(count);
        }
    }
    None
}
