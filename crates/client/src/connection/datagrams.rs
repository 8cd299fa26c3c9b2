//! A connection's datagram channel: the socket and the timer around the protocol's state machine.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tenon_protocol::datagram::{ClientEnd, MOST_BYTES, Offer, Output};
use tenon_protocol::frame::{self, Kind};
use tokio::io::{Interest, ReadBuf};
use tokio::net::UdpSocket;
use tokio::time::{Sleep, sleep};

use super::Shared;
use crate::Result;

pub(super) struct Datagrams {
    socket: UdpSocket,
    /// Only the driver's task locks it.
    state: Mutex<State>,
}

struct State {
    end: ClientEnd,
    out: Output,
    input: [u8; MOST_BYTES],
}

/// A timer that may ring early. Nearly every request moves the channel's alarm later, and setting a
/// timer costs more than ringing now and then for nothing.
pub(super) struct Alarm(Pin<Box<Sleep>>);

impl Alarm {
    pub fn new() -> Self {
        Self(Box::pin(sleep(Duration::ZERO)))
    }

    fn has_reached(&mut self, time: Instant, context: &mut Context) -> bool {
        let time = time.into();
        if time < self.0.deadline() || (self.0.is_elapsed() && time > self.0.deadline()) {
            self.0.as_mut().reset(time);
        }
        self.0.as_mut().poll(context).is_ready()
    }
}

impl Datagrams {
    /// `server` is where the connection goes.
    pub async fn open(offer: &Offer, server: SocketAddr, round_trip: Duration) -> io::Result<Self> {
        let (own, address) = offer.addresses(server);
        let socket = UdpSocket::bind(own).await?;
        socket.connect(address).await?;
        socket.writable().await?;
        let end = ClientEnd::new(offer, round_trip);
        let state = State { end, out: Output::default(), input: [0; MOST_BYTES] };
        Ok(Self { socket, state: Mutex::new(state) })
    }

    /// Sends what it can of `frames`, and leaves there what the connection must carry.
    pub fn send(&self, frames: &mut Vec<u8>) {
        let State { end, out, .. } = &mut *self.state.lock();
        end.send(frames, Instant::now(), out);
        out.send_burst(|datagram| self.socket.try_send(datagram));
        std::mem::swap(frames, &mut out.stream);
    }

    /// The new replies in the body of a channel frame, which may be none.
    pub fn unwrap(&self, body: &Bytes) -> Result<Bytes> {
        let message = self.state.lock().end.receive_carried(body)?;
        Ok(body.slice_ref(message.map_or(Ok(&[][..]), replies_in)?))
    }

    /// Waits for new replies, and meanwhile does all else that the channel needs.
    pub async fn next(&self, alarm: &mut Alarm, shared: &Shared) -> Result<Bytes> {
        std::future::poll_fn(|context| {
            let state = &mut *self.state.lock();
            let replies = self.poll_replies(state, context);
            let State { end, out, .. } = state;
            while replies.is_pending()
                && end.alarm().is_some_and(|time| alarm.has_reached(time, context))
            {
                // With tokio's clock paused, its time is ahead of the system's.
                let now = Instant::now().max(alarm.0.deadline().into_std());
                end.wake(now, shared.state.lock().ledger.is_owed(), out);
            }
            out.send_burst(|datagram| self.socket.try_send(datagram));
            if !out.stream.is_empty() {
                shared.queued.notify_one();
            }
            replies
        })
        .await
    }

    /// Spares the read that would find the socket empty, when no other reply is owed. Anything that is
    /// there after all is read with the next datagram.
    pub fn expect_no_more(&self) {
        let empty = || Err::<(), _>(io::ErrorKind::WouldBlock.into());
        _ = self.socket.try_io(Interest::READABLE, empty);
    }

    /// The task's budget bounds the loop.
    fn poll_replies(&self, state: &mut State, context: &mut Context) -> Poll<Result<Bytes>> {
        loop {
            let mut input = ReadBuf::new(&mut state.input);
            // An error is the network's word that an earlier datagram was lost.
            if std::task::ready!(self.socket.poll_recv(context, &mut input)).is_ok()
                && let Ok(Some(message)) =
                    state.end.receive(input.filled(), Instant::now(), &mut state.out)
            {
                return Poll::Ready(replies_in(message).map(Bytes::copy_from_slice));
            }
        }
    }
}

fn replies_in(message: &[u8]) -> Result<&[u8]> {
    Ok(frame::whole(message, &[Kind::Replies])?.1)
}
