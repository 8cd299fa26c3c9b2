//! A connection's datagram channel, which lives under the same lock and within the same bounds.

use tenon_protocol::datagram::{Output, Rejected, ServerEnd};
use tenon_protocol::{Error, ErrorKind};

use super::{Connection, Duty, Flow, Phase};
use crate::channels::Knock;
use crate::{Path, Service};

impl<S: Service> Connection<S> {
    pub fn set_channel(&self, channel: ServerEnd<Path>) {
        self.flow.lock().channel = Some(Box::new(channel));
    }

    /// Gives the datagram's frame if that is new, welcome, and one that the connection would read now.
    pub fn receive_datagram<'a>(
        &self,
        datagram: (Path, &'a [u8]),
        knock: &Knock,
        out: &mut Output<Path>,
    ) -> Result<Option<&'a [u8]>, Rejected> {
        let Some(mut flow) = knock.lock(&self.flow)? else { return Ok(None) };
        let has_room = knock.is_welcome
            && flow.phase == Phase::Open
            && matches!(flow.appetite(self.wire), Duty::Read | Duty::ReadLittle);
        let receive =
            |channel: &mut ServerEnd<_>, out: &mut _| channel.receive(datagram, has_room, out);
        let message = self.with_channel(&mut flow, out, receive).unwrap_or(Err(Rejected));
        if flow.phase == Phase::Broken {
            Self::notify(flow);
        }
        message
    }

    /// Gives the frame in the body of a channel frame, if that is new.
    pub fn receive_carried<'a>(&self, body: &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
        let receive = |channel: &mut ServerEnd<_>, out: &mut _| channel.receive_carried(body, out);
        self.with_channel(&mut self.flow.lock(), &mut Output::default(), receive).unwrap_or_else(
            || Err(Error::new(ErrorKind::Protocol, "the connection has no datagram channel")),
        )
    }

    /// Like [`send`](Self::send) for one frame, which goes as datagrams if it can.
    pub fn send_either_way(&self, frame: &mut Vec<u8>, out: &mut Output<Path>) {
        let mut flow = self.flow.lock();
        // The last word follows all replies only if they take the same way.
        if flow.phase == Phase::Open
            && self.with_channel(&mut flow, out, |it, out| it.send(frame, out)) == Some(true)
        {
            return frame.clear();
        }
        drop(flow);
        self.send(frame);
    }

    /// Has the channel do something that sends no datagram.
    pub fn tend_channel(&self, act: fn(&mut ServerEnd<Path>, &mut Output<Path>)) {
        let mut flow = self.flow.lock();
        self.with_channel(&mut flow, &mut Output::default(), act);
        if flow.phase == Phase::Broken {
            Self::notify(flow);
        }
    }

    /// Acts on the channel if there is one, and sends what that has for the connection.
    pub(super) fn with_channel<T>(
        &self,
        flow: &mut Flow<S>,
        out: &mut Output<Path>,
        act: impl FnOnce(&mut ServerEnd<Path>, &mut Output<Path>) -> T,
    ) -> Option<T> {
        let result = act(flow.channel.as_mut()?, out);
        if !out.stream.is_empty() {
            self.send_now(&mut out.stream, flow);
        }
        flow.tell_account();
        Some(result)
    }
}
