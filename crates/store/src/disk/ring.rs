//! Reads through io_uring: one thread keeps many in flight.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::thread;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use io_uring::types::Fd;
use io_uring::{IoUring, Probe, opcode};
use rustix::event::{EventfdFlags, eventfd};

use super::Completion;
use super::file::Blocks;

const DEPTH: usize = 128;

/// Stands for the read of the bell among the completions.
const BELL: u64 = u64::MAX;

type Job = (Blocks, Completion);

/// Wakes the thread while it waits for completions.
#[derive(Debug)]
struct Bell {
    event: OwnedFd,
    is_listening: AtomicBool,
}

impl Bell {
    fn ring(&self) {
        fence(SeqCst);
        if self.is_listening.swap(false, SeqCst) {
            rustix::io::write(&self.event, &1u64.to_ne_bytes()).expect("an eventfd takes a write");
        }
    }
}

/// Its thread ends when it is dropped and the reads have.
#[derive(Debug)]
pub struct Ring {
    jobs: Option<Sender<Job>>,
    bell: Arc<Bell>,
}

impl Ring {
    pub fn start(file: Arc<File>) -> io::Result<Self> {
        let (ring, mut probe) = (IoUring::new(2 * DEPTH as u32)?, Probe::new());
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Read::CODE) {
            return Err(ErrorKind::Unsupported.into());
        }
        let event = eventfd(0, EventfdFlags::CLOEXEC)?;
        let bell = Arc::new(Bell { event, is_listening: AtomicBool::new(false) });
        let ((jobs, queued), own_bell) = (crossbeam_channel::unbounded(), bell.clone());
        thread::Builder::new()
            .name("disk-reader".into())
            .spawn(move || serve(ring, &file, &queued, &own_bell))?;
        Ok(Self { jobs: Some(jobs), bell })
    }

    pub fn read(&self, blocks: Blocks, done: Completion) {
        let jobs = self.jobs.as_ref().expect("it is taken only by `drop`");
        jobs.send((blocks, done)).expect("the thread outlives the sender");
        self.bell.ring();
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.jobs = None;
        self.bell.ring();
    }
}

fn serve(mut ring: IoUring, file: &File, jobs: &Receiver<Job>, bell: &Bell) {
    work_in_batches();
    let mut slots: Vec<Option<Job>> = (0..DEPTH).map(|_| None).collect();
    let (mut free, mut is_armed): (Vec<usize>, _) = ((0..DEPTH).collect(), false);
    loop {
        bell.is_listening.store(true, SeqCst);
        fence(SeqCst);
        while let Some(&slot) = free.last() {
            let (blocks, _) = match jobs.try_recv() {
                Ok(job) => slots[slot].insert(job),
                Err(TryRecvError::Disconnected) if free.len() == DEPTH => return,
                Err(_) => break,
            };
            let (offset, memory) = (blocks.offset, blocks.memory());
            let read =
                opcode::Read::new(Fd(file.as_raw_fd()), memory.as_mut_ptr(), memory.len() as u32);
            // SAFETY: the memory stays in its slot, and the file open, until the read has completed.
            unsafe { ring.submission().push(&read.offset(offset).build().user_data(slot as u64)) }
                .expect("the queue has room for every slot");
            free.pop();
        }
        if !std::mem::replace(&mut is_armed, true) {
            let poll = opcode::PollAdd::new(
                Fd(bell.event.as_raw_fd()),
                rustix::event::PollFlags::IN.bits().into(),
            );
            // SAFETY: it refers to no memory.
            unsafe { ring.submission().push(&poll.build().user_data(BELL)) }
                .expect("the queue has room");
        }
        // An error is a signal or a lack of kernel memory, and leaves the queue to be sent again.
        _ = ring.submit_and_wait(1);
        bell.is_listening.store(false, SeqCst);
        for completion in ring.completion() {
            if completion.user_data() == BELL {
                is_armed = false;
                if completion.result() > 0 {
                    _ = rustix::io::read(&bell.event, &mut [0; 8]);
                }
                continue;
            }
            let slot = completion.user_data() as usize;
            let (blocks, done) = slots[slot].take().expect("each read completes once");
            free.push(slot);
            // A short or failed read is finished, or fails again, the plain way.
            done(blocks.finish(file, completion.result().max(0) as usize));
        }
    }
}

/// Keeps this thread from taking the core whenever it is woken, so that it finds its work in batches.
pub fn work_in_batches() {
    // SAFETY: the parameter outlives the call. If it is refused, the thread is only less efficient.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}
