//! librdmacm, which finds devices and routes and sets connections up, behind safe types.
#![allow(unsafe_code)]

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, slice};

use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use socket2::SockAddr;

use super::check;

/// How long the kernel looks for an address or a route. The caller may give up sooner.
const RESOLVE_MS: i32 = 5_000;
const BACKLOG: i32 = 128;

/// Where the events of some endpoints come. It is readable while one waits.
pub(super) struct Channel(NonNull<rdma_event_channel>);

// SAFETY: librdmacm may be called from any thread.
unsafe impl Send for Channel {}
// SAFETY: And from several at once.
unsafe impl Sync for Channel {}

pub(super) struct Event {
    /// The [`Endpoint::id`] of whom it is about.
    pub about: usize,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// An address or a route has been found.
    Resolved,
    /// Someone calls a listener, with these words. Dropping the endpoint hangs up.
    Called(Endpoint, Vec<u8>),
    /// The connection stands. The caller is told the listener's words.
    Established(Vec<u8>),
    /// The listener itself said no.
    Refused,
    /// Anything else, after which the endpoint is of no use.
    Ended,
}

impl Channel {
    pub fn new() -> io::Result<Arc<Self>> {
        // SAFETY: It takes no arguments.
        let channel = NonNull::new(unsafe { rdma_create_event_channel() });
        let channel = Self(channel.ok_or_else(io::Error::last_os_error)?);
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(Arc::new(channel))
    }

    /// The next event, if one waits.
    pub fn next(self: &Arc<Self>) -> Option<Event> {
        /// InfiniBand's reason for a rejection that the listening program asked for.
        const BY_CONSUMER: i32 = 28;
        let mut raw = ptr::null_mut();
        // SAFETY: The event and its private data are valid until they are acknowledged, by when
        // they have been copied. A request's endpoint is new, and ours to destroy.
        unsafe {
            check(rdma_get_cm_event(self.0.as_ptr(), &mut raw)).ok()?;
            let event = &*raw;
            let rdma_conn_param { private_data, private_data_len, .. } = event.param.conn;
            let words = || match private_data.is_null() {
                true => Vec::new(),
                false => {
                    slice::from_raw_parts(private_data.cast(), private_data_len.into()).to_vec()
                }
            };
            let kind = match event.event {
                RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_ROUTE_RESOLVED => Kind::Resolved,
                RDMA_CM_EVENT_CONNECT_REQUEST => {
                    Kind::Called(Endpoint { raw: event.id, channel: Arc::clone(self) }, words())
                }
                RDMA_CM_EVENT_ESTABLISHED => Kind::Established(words()),
                RDMA_CM_EVENT_REJECTED if event.status == BY_CONSUMER => Kind::Refused,
                _ => Kind::Ended,
            };
            let about = event.id.addr();
            rdma_ack_cm_event(raw);
            Some(Event { about, kind })
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: The descriptor is open until `drop`.
        unsafe { BorrowedFd::borrow_raw(self.0.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: Each of its endpoints holds an `Arc` of it, so none is left.
        unsafe { rdma_destroy_event_channel(self.0.as_ptr()) };
    }
}

/// Like a socket: a listener, or one end of a connection. What it starts ends in an [`Event`].
pub(super) struct Endpoint {
    raw: *mut rdma_cm_id,
    pub channel: Arc<Channel>,
}

// SAFETY: librdmacm may be called from any thread.
unsafe impl Send for Endpoint {}
// SAFETY: All who share an endpoint belong to one listener or reader, and so to one thread at a time.
unsafe impl Sync for Endpoint {}

impl Endpoint {
    /// One with a channel of its own.
    pub fn new() -> io::Result<Self> {
        let (channel, mut raw) = (Channel::new()?, ptr::null_mut());
        let reliable = rdma_port_space::RDMA_PS_TCP;
        // SAFETY: The channel is valid, and the endpoint keeps it so.
        check(unsafe { rdma_create_id(channel.0.as_ptr(), &mut raw, ptr::null_mut(), reliable) })?;
        Ok(Self { raw, channel })
    }

    pub fn as_ptr(&self) -> *mut rdma_cm_id {
        self.raw
    }

    pub fn id(&self) -> usize {
        self.raw.addr()
    }

    /// It has one once it is bound to a device's address, or has resolved one.
    pub fn device(&self) -> Option<NonNull<ibv_context>> {
        // SAFETY: The endpoint is valid until `drop`.
        NonNull::new(unsafe { (*self.raw).verbs })
    }

    /// Returns the port.
    pub fn listen(&self, address: SocketAddr) -> io::Result<u16> {
        let address = SockAddr::from(address);
        // SAFETY: The endpoint is valid, and the address is only read, during the call.
        unsafe {
            check(rdma_bind_addr(self.raw, address.as_ptr().cast_mut().cast()))?;
            check(rdma_listen(self.raw, BACKLOG))?;
            Ok(u16::from_be(rdma_get_src_port(self.raw)))
        }
    }

    pub fn resolve_address(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        let (from, to) = (ptr::null_mut(), address.as_ptr().cast_mut().cast());
        // SAFETY: The endpoint is valid, and the address is only read, during the call.
        check(unsafe { rdma_resolve_addr(self.raw, from, to, RESOLVE_MS) })
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: The endpoint is valid.
        check(unsafe { rdma_resolve_route(self.raw, RESOLVE_MS) })
    }

    /// Calls the listener, as the side that reads.
    pub fn connect(&self, words: &[u8]) -> io::Result<()> {
        // `RDMA_OPTION_ID` and `RDMA_OPTION_ID_ACK_TIMEOUT`.
        let (level, option) = (0, 3);
        // A packet is sent again after 4.096 us times 2^15, so a silent host is lost in about 1 s.
        // Linux before 5.1 lacks the option, and takes longer.
        let mut exponent = 15u8;
        let mut terms = rdma_conn_param { initiator_depth: DEVICES_MOST, ..terms(words) };
        // SAFETY: The endpoint is valid, and the rest is only read, during the calls.
        unsafe {
            rdma_set_option(self.raw, level, option, (&raw mut exponent).cast(), 1);
            check(rdma_connect(self.raw, &mut terms))
        }
    }

    /// Answers a call, as the side that is read.
    pub fn accept(&self, words: &[u8]) -> io::Result<()> {
        let mut terms = rdma_conn_param { responder_resources: DEVICES_MOST, ..terms(words) };
        // SAFETY: The endpoint is valid, and the terms are only read, during the call.
        check(unsafe { rdma_accept(self.raw, &mut terms) })
    }

    pub fn refuse(self) {
        // SAFETY: The endpoint is valid.
        unsafe { rdma_reject(self.raw, ptr::null(), 0) };
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: Its events have been acknowledged, and its queue pair, which held it, is gone.
        unsafe { rdma_destroy_id(self.raw) };
    }
}

/// Asks for as many reads at once as the device can have.
const DEVICES_MOST: u8 = 0xff;

/// Terms on which nobody reads.
fn terms(words: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: words.as_ptr().cast(),
        private_data_len: words.len().try_into().expect("a handshake is short"),
        responder_resources: 0,
        initiator_depth: 0,
        flow_control: 0,
        // To Soft-RoCE, 7 means for ever.
        retry_count: 6,
        rnr_retry_count: 0,
        srq: 0,
        qp_num: 0,
    }
}
