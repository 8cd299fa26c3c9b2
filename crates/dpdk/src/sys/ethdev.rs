//! A started device with its pool of buffers. DPDK lets one thread at a time use a queue, so each has a lock.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::net::SocketAddrV4;
use std::ptr;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tenon_dispatch::BURST_DATAGRAMS;

use super::*;
use crate::{Config, Error};

/// The frames that each ring holds, unless the driver wants another number.
const RING_FRAMES: u16 = 1024;

/// The buffers that a thread keeps to itself. DPDK lets that grow to twice as many.
const CACHED: u32 = 256;

pub struct Ethdev {
    device: Description,
    pub driver: String,
    pool: RawPool,
    receiving: Box<[CachePadded<Mutex<()>>]>,
    transmitting: Box<[CachePadded<Mutex<()>>]>,
    reading_stats: Mutex<()>,
}

// SAFETY: nothing in DPDK belongs to the thread that made it.
unsafe impl Send for Ethdev {}
// SAFETY: a pool is for many threads, and all else that `&self` reaches is under a lock.
unsafe impl Sync for Ethdev {}

impl Ethdev {
    /// Starts EAL and the one device that it finds, with two queues for each worker.
    pub fn open(config: &Config) -> Result<Self, Error> {
        match eal::start(config)? {
            0 => return Err(Error::NoDevice),
            1 => {}
            devices => return Err(Error::ManyDevices(devices)),
        }
        let mut device = MaybeUninit::uninit();
        // SAFETY: EAL has started, and only this call has got past that.
        check(unsafe { tenon_describe(device.as_mut_ptr()) }).map_err(Error::Device)?;
        // SAFETY: the shim has filled it in.
        let device = unsafe { device.assume_init() };
        // SAFETY: a driver's name is a static C string.
        let driver = unsafe { CStr::from_ptr(device.driver) }.to_string_lossy().into_owned();

        let locks = || (0..config.workers.get()).map(|_| CachePadded::default()).collect();
        let mut ethdev = Self {
            device,
            driver,
            pool: ptr::null_mut(),
            receiving: locks(),
            transmitting: locks(),
            reading_stats: Mutex::new(()),
        };
        ethdev.start(config.queues_on(&ethdev.driver, ethdev.device.most_queues)?)?;
        Ok(ethdev)
    }

    fn start(&mut self, queues: u16) -> Result<(), Error> {
        let (port, mut rx_len, mut tx_len) = (self.device.port, RING_FRAMES, RING_FRAMES);
        // SAFETY: here and below, the device is ours alone, and is set up in the order that DPDK asks.
        check(unsafe { tenon_configure(&self.device, queues, &mut rx_len, &mut tx_len) })
            .map_err(Error::Device)?;
        // Enough for full rings, full caches, and a burst in and out in each worker's hands.
        let each = u32::from(rx_len) + u32::from(tx_len) + 2 * CACHED + 2 * BURST_DATAGRAMS as u32;
        let buffers = each * u32::from(queues) + 2 * CACHED;
        // SAFETY: as above.
        check(unsafe { tenon_make_pool(port, buffers, CACHED, &mut self.pool) })
            .map_err(|cause| Error::Buffers(buffers, cause))?;
        for queue in 0..queues {
            // SAFETY: as above. The pool is freed only after the device is closed.
            check(unsafe { tenon_make_queues(port, queue, rx_len, tx_len, self.pool) })
                .map_err(Error::Device)?;
        }
        // SAFETY: as above.
        check(unsafe { rte_eth_dev_start(port) }).map(drop).map_err(Error::Device)
    }

    /// Steers the Nth port from `first` on to queue N. If the device refuses a rule, none stays.
    pub fn steer(&mut self, first: SocketAddrV4) -> Result<(), String> {
        let port = self.device.port;
        for queue in 0..self.receiving.len() as u16 {
            // SAFETY: `&mut self` keeps other threads from the device. A refusal is a C string.
            unsafe {
                let refusal = tenon_steer(port, first.ip().to_bits(), first.port() + queue, queue);
                if !refusal.is_null() {
                    let reason = CStr::from_ptr(refusal).to_string_lossy().into_owned();
                    rte_flow_flush(port, ptr::null_mut());
                    return Err(reason);
                }
            }
        }
        Ok(())
    }

    pub fn mac(&self) -> [u8; 6] {
        self.device.mac
    }

    pub fn has_rss(&self) -> bool {
        self.device.has_rss
    }

    pub fn computes_checksums(&self) -> bool {
        self.device.computes_checksums
    }

    /// Takes what has arrived on `queue`, unless another thread is doing the same.
    pub fn receive(&self, queue: usize) -> Option<Mbufs<'_>> {
        eal::enlist_thread();
        let (_alone, mut burst) = (self.receiving[queue].try_lock()?, Mbufs::new());
        let (mbufs, most) = (burst.as_mut_ptr().cast(), BURST_DATAGRAMS as u16);
        // SAFETY: the queue exists and is locked. An `Mbuf` is a pointer, and the driver gives up
        // as many as it reports, for which there is room.
        unsafe { burst.set_len(tenon_receive(self.device.port, queue as u16, mbufs, most).into()) };
        Some(burst)
    }

    /// A buffer of `len` bytes, which hold what an earlier frame left there.
    pub fn buffer(&self, len: usize) -> Option<Mbuf<'_>> {
        eal::enlist_thread();
        // SAFETY: the pool lives as long as `self`.
        let mbuf = unsafe { tenon_mbuf_new(self.pool, len.try_into().ok()?) };
        Some(Mbuf(mbuf?, PhantomData))
    }

    /// Returns how many frames the ring had room for. The rest are dropped.
    pub fn transmit(&self, queue: usize, mut burst: Mbufs<'_>) -> usize {
        let _alone = self.transmitting[queue].lock();
        let (mbufs, count) = (burst.as_mut_ptr().cast(), burst.len() as u16);
        // SAFETY: the queue exists and is locked. The driver owns those that it takes, which are
        // the first, so they are forgotten here.
        let taken = unsafe { tenon_transmit(self.device.port, queue as u16, mbufs, count) }.into();
        burst.drain(..taken).for_each(std::mem::forget);
        taken
    }

    pub fn missed_frames(&self) -> u64 {
        let _alone = self.reading_stats.lock();
        // SAFETY: the device is open, and no other thread reads its counters.
        unsafe { tenon_missed(self.device.port) }
    }

    pub fn buffers_in_use(&self) -> u32 {
        // SAFETY: the pool lives as long as `self`.
        unsafe { rte_mempool_in_use_count(self.pool) }
    }
}

impl Drop for Ethdev {
    // EAL stays until the process ends: its interrupt thread cannot be stopped, and it has no files.
    fn drop(&mut self) {
        // SAFETY: no thread uses the device, and no `Mbuf` is left. The pool may be null, and is
        // freed only once the device can no longer write to it.
        unsafe {
            rte_eth_dev_stop(self.device.port);
            if rte_eth_dev_close(self.device.port) == 0 {
                rte_mempool_free(self.pool);
            }
        }
    }
}
