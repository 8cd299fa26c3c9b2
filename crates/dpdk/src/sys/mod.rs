//! DPDK behind safe types. All of the crate's `unsafe` is in this folder.
#![allow(unsafe_code)]

mod eal;
mod ethdev;
mod mbuf;
mod traces;

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::ptr::NonNull;

pub use self::ethdev::Ethdev;
pub use self::mbuf::{Mbuf, Mbufs};
pub use self::traces::Inventory;

type RawMbuf = NonNull<c_void>;
type RawPool = *mut c_void;
type Logger = unsafe extern "C" fn(is_warning: bool, text: *const u8, len: usize);

/// The shim's `struct tenon_description`.
#[repr(C)]
struct Description {
    driver: *const c_char,
    port: u16,
    most_queues: u16,
    mac: [u8; 6],
    has_rss: bool,
    verifies_checksums: bool,
    computes_checksums: bool,
}

#[rustfmt::skip]
unsafe extern "C" {
    fn rte_eth_dev_close(port: u16) -> c_int;
    fn rte_eth_dev_start(port: u16) -> c_int;
    fn rte_eth_dev_stop(port: u16) -> c_int;
    fn rte_flow_flush(port: u16, error: *mut c_void) -> c_int;
    fn rte_mempool_free(pool: RawPool);
    fn rte_mempool_in_use_count(pool: RawPool) -> u32;
    safe fn rte_thread_register() -> c_int;
    safe fn rte_thread_unregister();

    safe fn tenon_block_driver_signals();
    fn tenon_configure(device: &Description, queues: u16, rx_len: &mut u16, tx_len: &mut u16) -> c_int;
    fn tenon_describe(device: *mut Description) -> c_int;
    fn tenon_eal_start(argc: c_int, argv: *mut *mut c_char, logger: Logger) -> c_int;
    fn tenon_make_pool(port: u16, buffers: u32, cached: u32, pool: &mut RawPool) -> c_int;
    fn tenon_make_queues(port: u16, queue: u16, rx_len: u16, tx_len: u16, pool: RawPool) -> c_int;
    fn tenon_mbuf_bytes(mbuf: RawMbuf, len: &mut u16) -> *mut u8;
    fn tenon_mbuf_free(mbuf: RawMbuf);
    fn tenon_mbuf_is_verified(mbuf: RawMbuf) -> bool;
    fn tenon_mbuf_new(pool: RawPool, len: u16) -> Option<RawMbuf>;
    fn tenon_mbuf_offload(mbuf: RawMbuf);
    fn tenon_missed(port: u16) -> u64;
    fn tenon_receive(port: u16, queue: u16, mbufs: *mut RawMbuf, most: u16) -> u16;
    fn tenon_steer(port: u16, ip: u32, udp_port: u16, queue: u16) -> *const c_char;
    fn tenon_transmit(port: u16, queue: u16, mbufs: *mut RawMbuf, count: u16) -> u16;
}

/// DPDK fails with a negated `errno`.
fn check(outcome: c_int) -> io::Result<u32> {
    outcome.try_into().map_err(|_| io::Error::from_raw_os_error(-outcome))
}
