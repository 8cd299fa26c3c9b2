//! What a process holds.

use procfs::process::Process;

#[derive(Debug)]
pub struct Footprint {
    pub threads: usize,
    pub descriptors: usize,
    pub mappings: usize,
    pub resident_bytes: u64,
}

pub fn footprint(pid: u32) -> Footprint {
    let process = Process::new(pid as i32).unwrap();
    let tasks = process.tasks().unwrap().filter_map(|task| task.ok()?.stat().ok());
    Footprint {
        // The kernel lends threads of its own to io_uring.
        threads: tasks.filter(|stat| !stat.comm.starts_with("iou-")).count(),
        descriptors: process.fd_count().unwrap(),
        mappings: process.maps().unwrap().len(),
        resident_bytes: process.statm().unwrap().resident * procfs::page_size(),
    }
}
