//! The stack that extension code runs on, and the switches to and from it. With `watchdog`, it is
//! all in this crate that is particular to x86-64 Linux.
//!
//! Calls are stackless, so one stack serves all calls of a thread. It exists so that the host can
//! abandon a call or set it aside wherever it stands, and so that a dylib finds its call from the
//! stack pointer. A call that is set aside takes the stack with it.
//!
//! Such a call may go on from another host stack, after any of its instructions. So no register
//! ever holds the host's stack pointer: each switch loads it from the [`Switch`] in one step.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;
use std::sync::atomic::AtomicBool;

use memmap2::{MmapOptions, MmapRaw};
use tenon_sdk::abi::{CONTEXT_OFFSET, Context, Function, STACK_BYTES, Status};

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("Tenon runs extensions on x86-64 Linux only");

/// The inaccessible end of a stack. `rustc` probes each page of a frame, so none can jump it.
pub const GUARD_BYTES: usize = 64 << 10;

/// Why the thread is back on the host's stack. The first four are a function's [`Status`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[expect(dead_code, reason = "extension code makes the first four")]
pub enum Left {
    Returned = Status::Returned as u32,
    Failed = Status::Failed as u32,
    BadArguments = Status::BadArguments as u32,
    Yielded = Status::Yielded as u32,
    /// A host function has ended the call.
    Abandoned,
    /// The watchdog has stopped it, and it can go on.
    SetAside,
    Overflowed,
    /// It ran an illegal instruction, or touched memory that is not there.
    Faulted,
}

/// What a call's two stacks know of each other.
#[repr(C)]
pub struct Switch {
    /// Where the host's stack stood when it entered extension code. It comes first.
    pub host_top: usize,
    /// The lowest address of the extension's stack.
    pub base: usize,
    /// Whether the watchdog came during a host function, and should be fetched again after it.
    pub is_overdue: AtomicBool,
    /// The registers of a call that is set aside, as the kernel has left them on its stack.
    pub registers: *mut libc::ucontext_t,
}

pub struct Stack {
    map: MmapRaw,
    /// The bytes skipped to reach alignment.
    skipped: usize,
}

impl Stack {
    pub fn new() -> io::Result<Self> {
        let map = MmapOptions::new().len(2 * STACK_BYTES).stack().no_reserve_swap().map_anon()?;
        let map = MmapRaw::from(map);
        let skipped = map.as_ptr().align_offset(STACK_BYTES);
        // SAFETY: the range is the unused start of our own mapping.
        match unsafe {
            libc::mprotect(map.as_mut_ptr().cast(), skipped + GUARD_BYTES, libc::PROT_NONE)
        } {
            0 => Ok(Self { map, skipped }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    #[inline]
    pub fn base(&self) -> usize {
        self.map.as_ptr().addr() + self.skipped
    }

    /// Runs `function` on this stack.
    ///
    /// # Safety
    /// `function` is of a loaded library, `context` is ready for it, and `switch` is its call's.
    #[inline]
    pub unsafe fn run(
        &mut self,
        function: Function,
        context: *mut Context,
        switch: *mut Switch,
    ) -> Left {
        // SAFETY: the caller's promise; `top` is 16-aligned, in the mapping, and unused otherwise.
        unsafe {
            let top = self.map.as_mut_ptr().add(self.skipped + CONTEXT_OFFSET);
            top.cast::<*mut Context>().write(context);
            enter(context, function, top, switch)
        }
    }
}

impl Switch {
    pub fn new() -> Self {
        Self {
            host_top: 0,
            base: 0,
            is_overdue: AtomicBool::new(false),
            registers: ptr::null_mut(),
        }
    }

    /// Runs `work` on the host's stack, so that it needs none of the extension's.
    ///
    /// # Safety
    /// The extension code entered with `switch` is the caller. `work` does not unwind.
    #[inline]
    pub unsafe fn on_host_stack<F: FnOnce() -> T, T>(switch: *mut Self, work: F) -> T {
        struct Job<F, T>(ManuallyDrop<F>, MaybeUninit<T>);
        unsafe extern "C" fn perform<F: FnOnce() -> T, T>(job: *mut u8) {
            // SAFETY: it is the job below, and is performed once.
            unsafe {
                let job = &mut *job.cast::<Job<F, T>>();
                job.1.write(ManuallyDrop::take(&mut job.0)());
            }
        }
        let mut job = Job(ManuallyDrop::new(work), MaybeUninit::uninit());
        // SAFETY: the host's stack is unused below where it was left; `perform` sets the result.
        unsafe {
            call_on((&raw mut job).cast(), perform::<F, T>, switch);
            job.1.assume_init()
        }
    }

    /// Returns `left` to the host at once, leaving every frame on the extension's stack as it is.
    ///
    /// # Safety
    /// The extension code entered with `switch` is the caller, and none of our frames needs dropping.
    #[unsafe(naked)]
    pub unsafe extern "C" fn leave(switch: *mut Self, left: Left) -> ! {
        naked_asm!("mov eax, esi", "mov rsp, [rdi]", "jmp {restore}", restore = sym restore_host)
    }

    /// Makes the signal handler that was given `registers` return as [`leave`](Self::leave) does.
    pub fn leave_on_return(&self, registers: &mut libc::ucontext_t, left: Left) {
        /// Set, it makes string instructions run backward, which no Rust code expects.
        const DIRECTION_FLAG: i64 = 1 << 10;
        let registers = &mut registers.uc_mcontext.gregs;
        registers[libc::REG_RAX as usize] = left as i64;
        registers[libc::REG_RSP as usize] = self.host_top as i64;
        registers[libc::REG_RIP as usize] = restore_host as *const () as i64;
        registers[libc::REG_EFL as usize] &= !DIRECTION_FLAG;
    }

    /// Goes on with a call that was set aside, by the return from its signal that it never made.
    ///
    /// # Safety
    /// `registers` are those of the call of `switch`, fit this thread, and are used once.
    #[unsafe(naked)]
    pub unsafe extern "C" fn resume(switch: *mut Self, registers: *mut libc::ucontext_t) -> Left {
        naked_asm!(
            "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15", "push rax",
            "mov [rdi], rsp",
            "mov rsp, rsi",
            "mov eax, {sigreturn}",
            "syscall",
            sigreturn = const libc::SYS_rt_sigreturn,
        )
    }
}

/// Where the stack pointer stood when a signal came.
pub fn stack_pointer(registers: &libc::ucontext_t) -> usize {
    registers.uc_mcontext.gregs[libc::REG_RSP as usize] as usize
}

/// Saves the registers that a callee must keep, notes the stack pointer in `switch`, and calls
/// `function(context)` with the stack pointer at `top`.
#[unsafe(naked)]
unsafe extern "C" fn enter(
    context: *mut Context,
    function: Function,
    top: *mut u8,
    switch: *mut Switch,
) -> Left {
    naked_asm!(
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15", "push rax",
        "mov [rcx], rsp",
        "mov rbx, rcx",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, [rbx]",
        "jmp {restore}",
        restore = sym restore_host,
    )
}

/// The end of `enter` and `resume`. The first pop undoes the push that aligned the stack.
#[unsafe(naked)]
unsafe extern "C" fn restore_host() {
    naked_asm!("pop rcx", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret")
}

/// Calls `perform(job)` on the host's stack.
#[unsafe(naked)]
unsafe extern "C" fn call_on(
    job: *mut u8,
    perform: unsafe extern "C" fn(*mut u8),
    switch: *mut Switch,
) {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "mov rsp, [rdx]",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        "ret"
    )
}
