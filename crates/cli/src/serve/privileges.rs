//! Gives up what a server never needs, so that an extension which escapes finds less to use.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use libc::*;
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::process::{getrlimit, set_dumpable_behavior, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// The calls that neither the server nor a build makes.
#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    // Other processes.
    SYS_kcmp, SYS_pidfd_getfd, SYS_process_madvise, SYS_process_vm_readv, SYS_process_vm_writev,
    SYS_ptrace,
    // Mounts and namespaces. A filter cannot read the flags of `clone3`.
    SYS_chroot, SYS_clone3, SYS_fsconfig, SYS_fsmount, SYS_fsopen, SYS_fspick, SYS_mount,
    SYS_mount_setattr, SYS_move_mount, SYS_open_by_handle_at, SYS_open_tree, SYS_pivot_root,
    SYS_setns, SYS_umount2, SYS_unshare,
    // Code in the kernel, and the usual ways to attack it.
    SYS_add_key, SYS_bpf, SYS_delete_module, SYS_finit_module, SYS_init_module,
    SYS_kexec_file_load, SYS_kexec_load, SYS_keyctl, SYS_modify_ldt, SYS_perf_event_open,
    SYS_personality, SYS_request_key, SYS_uselib, SYS_userfaultfd,
    // The machine.
    SYS_acct, SYS_adjtimex, SYS_clock_adjtime, SYS_clock_settime, SYS_fanotify_init, SYS_ioperm,
    SYS_iopl, SYS_quotactl, SYS_reboot, SYS_setdomainname, SYS_sethostname, SYS_settimeofday,
    SYS_swapoff, SYS_swapon, SYS_syslog, SYS_vhangup,
];

/// The C library takes this to mean an older kernel, and falls back from `clone3` to `clone`.
const REFUSAL: SeccompAction = SeccompAction::Errno(ENOSYS as u32);

/// Drops every capability for good, closes the process to debuggers, and filters its system calls.
///
/// Capabilities belong to a thread, so this must come before a second one starts. Whatever needs a
/// privilege, such as binding a low port, comes before this. DPDK's threads are the exception: they
/// have dropped their capabilities already, and get the filter and `no_new_privs` here.
pub fn drop_all(has_dpdk: bool) -> Result<()> {
    let threads = fs::read_dir("/proc/self/task").map_or(1, Iterator::count);
    ensure!(threads == 1 || has_dpdk, "cannot drop privileges once other threads run");
    drop_capabilities().context("cannot drop capabilities")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("cannot shut out debuggers")?;
    seccompiler::apply_filter_all_threads(&filter()?)
        .context("cannot filter system calls; the kernel must have seccomp")
}

/// Lets the process open as many descriptors as its hard limit allows.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // A server with fewer descriptors still serves.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn drop_capabilities() -> rustix::io::Result<()> {
    thread::set_no_new_privs(true)?;
    // Others may not shrink the bounding set, and `no_new_privs` keeps them from drawing on it.
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        for bit in 0..u64::BITS {
            match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(
                1 << bit,
            )) {
                Err(Errno::INVAL) => break, // Past the last that this kernel has.
                outcome => outcome?,
            }
        }
    }
    // The ambient set empties with these.
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
}

fn filter() -> Result<BpfProgram> {
    let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|&call| (call, Vec::new())).collect();
    // With no capabilities, every other kind of namespace needs a new user namespace first.
    let new_user = CLONE_NEWUSER as u64;
    let flags = SeccompCondition::new(
        0,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::MaskedEq(new_user),
        new_user,
    )?;
    rules.insert(SYS_clone, vec![SeccompRule::new(vec![flags])?]);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, REFUSAL, TargetArch::x86_64)?;
    Ok([refuse_x32(), BpfProgram::try_from(filter)?].concat())
}

/// The x32 ABI has every call under a second number, which a list of refusals would miss.
fn refuse_x32() -> BpfProgram {
    const FIRST_X32_CALL: u32 = 1 << 30;
    let step = |code: u32, k, jf| seccompiler::sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, FIRST_X32_CALL, 1),
        step(BPF_RET | BPF_K, REFUSAL.into(), 0),
    ]
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn privileges_are_not_dropped_for_one_thread_of_many() {
        let refusal = std::thread::spawn(|| drop_all(false)).join().unwrap().unwrap_err();
        assert!(refusal.to_string().contains("other threads"));
    }

    #[test]
    fn the_filter_refuses_its_calls_and_lets_threads_and_programs_start() {
        let filtered = std::thread::spawn(|| {
            seccompiler::apply_filter(&filter().unwrap()).unwrap();
            let same_personality = || Command::new("setarch").args(["x86_64", "true"]).output();
            std::thread::spawn(same_personality).join().unwrap().unwrap()
        });
        let said = String::from_utf8(filtered.join().unwrap().stderr).unwrap();
        assert!(said.contains("Function not implemented"), "{said}");
    }
}
