//! The system calls that a build may make, enforced by seccomp. None makes a socket, traces or
//! signals another program, or changes a file's owner, mode or times, which Landlock would allow.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// Calls, each with the arguments that it is listed for. No rule stands for any arguments.
type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

/// The calls that may take any arguments.
#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Memory.
    SYS_brk, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_msync, SYS_munmap,
    // Open descriptors.
    SYS_close, SYS_close_range, SYS_copy_file_range, SYS_dup, SYS_dup2, SYS_dup3, SYS_fallocate,
    SYS_fdatasync, SYS_fstat, SYS_fstatfs, SYS_fsync, SYS_ftruncate, SYS_getdents64, SYS_lseek,
    SYS_pipe, SYS_pipe2, SYS_poll, SYS_ppoll, SYS_pread64, SYS_pwrite64, SYS_read, SYS_readv,
    SYS_write, SYS_writev,
    // Paths.
    SYS_access, SYS_chdir, SYS_faccessat, SYS_faccessat2, SYS_getcwd, SYS_link, SYS_linkat,
    SYS_lstat, SYS_mkdir, SYS_mkdirat, SYS_newfstatat, SYS_readlink, SYS_readlinkat, SYS_rename,
    SYS_renameat, SYS_renameat2, SYS_rmdir, SYS_stat, SYS_statx, SYS_umask, SYS_unlink,
    SYS_unlinkat,
    // Threads and children.
    SYS_arch_prctl, SYS_execve, SYS_exit, SYS_exit_group, SYS_futex, SYS_rseq, SYS_sched_yield,
    SYS_set_robust_list, SYS_set_tid_address, SYS_setpgid, SYS_vfork, SYS_wait4, SYS_waitid,
    // Its own signals. A handler of the server's may run on the thread that starts the build, and
    // wake the server through a socket; the build has none.
    SYS_restart_syscall, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend,
    SYS_sendto, SYS_sigaltstack,
    // Facts about itself, and the time.
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getpid,
    SYS_getppid, SYS_getrandom, SYS_getrlimit, SYS_getrusage, SYS_gettid, SYS_gettimeofday,
    SYS_getuid, SYS_nanosleep, SYS_sched_getaffinity, SYS_sysinfo,
];

const NAMESPACES: c_int = CLONE_NEWCGROUP
    | CLONE_NEWIPC
    | CLONE_NEWNET
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWUSER
    | CLONE_NEWUTS;

/// Holds this thread to the list. Any other call fails as one that the kernel lacks, so the C
/// library falls back from `clone3`, whose flags a filter cannot read, to `clone`.
pub(super) fn restrict() -> Result<(), seccompiler::Error> {
    // Copying a file sets the copy's mode. The call must succeed, but it is skipped, or it could
    // change any file that the build may read.
    let skipped = (SYS_fchmod, Vec::new());
    apply([skipped.clone()].into(), SeccompAction::Errno(0), SeccompAction::Allow)?;

    let mut rules: Rules = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    rules.extend(allowed_in_part()?.into_iter().chain([skipped]));
    apply(rules, SeccompAction::Allow, SeccompAction::Errno(ENOSYS as u32))
}

fn apply(
    rules: Rules,
    listed: SeccompAction,
    other: SeccompAction,
) -> Result<(), seccompiler::Error> {
    let filter = SeccompFilter::new(rules, other, listed, TargetArch::x86_64)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

fn allowed_in_part() -> Result<[(c_long, Vec<SeccompRule>); 8], BackendError> {
    // Before Linux 6.2, Landlock lets a file that is opened for reading be truncated.
    let open = |flags| {
        let truncating = when(flags, MaskedEq(O_ACCMODE as u64), &[O_WRONLY, O_RDWR])?;
        Ok([when(flags, MaskedEq(O_TRUNC as u64), &[0])?, truncating].concat())
    };
    let descriptor_flags = [F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL];
    Ok([
        (SYS_open, open(1)?),
        (SYS_openat, open(2)?),
        // A child that made itself the server's would never be reaped.
        (SYS_clone, when(0, MaskedEq((NAMESPACES | CLONE_PARENT) as u64), &[0])?),
        // Other requests of these two can have a signal sent to any process.
        (SYS_fcntl, when(1, Eq, &descriptor_flags)?),
        (SYS_ioctl, when(1, Eq, &[FIONBIO as c_int, FIOCLEX as c_int])?),
        (SYS_prctl, when(0, Eq, &[PR_SET_NAME, PR_GET_NAME])?),
        (SYS_prlimit64, when(0, Eq, &[0])?),
        // `rustc` signals its own threads. From Linux 6.12, Landlock holds it to those.
        (SYS_tgkill, when(0, Ne, &[std::process::id() as c_int])?),
    ])
}

/// Rules that allow a call if its `argument` passes `test` against any of `values`.
fn when(
    argument: u8,
    test: SeccompCmpOp,
    values: &[c_int],
) -> Result<Vec<SeccompRule>, BackendError> {
    let rule = |&value: &c_int| {
        let width = SeccompCmpArgLen::Dword;
        SeccompRule::new(vec![SeccompCondition::new(argument, width, test.clone(), value as u64)?])
    };
    values.iter().map(rule).collect()
}
