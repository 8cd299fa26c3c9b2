//! The stack that extension code runs on, and the switches to and from it. All in this crate that
//! is particular to x86-64 Linux is here.
//!
//! Calls are stackless, so one stack serves all calls of a thread. It exists so that the host can
//! abandon a call wherever it stands, and so that a dylib finds its call from the stack pointer.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};

use memmap2::{MmapOptions, MmapRaw};
use tenon_sdk::abi::{CONTEXT_OFFSET, Context, Function, STACK_BYTES, Status};

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("Tenon runs extensions on x86-64 Linux only");

/// The inaccessible end of a stack. `rustc` probes each page of a frame, so none can jump it.
const GUARD_BYTES: usize = 64 << 10;

/// What `enter` returns in place of a [`Status`] for an abandoned call.
const ABANDONED: u32 = u32::MAX;

/// Where the host's own stack stood when it entered extension code.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct HostStack(usize);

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

    /// Runs `function` on this stack until it returns, or gives `None` if it was abandoned.
    ///
    /// # Safety
    /// `function` is of a loaded library, `context` is ready for it, and `host` is writable.
    #[inline]
    pub unsafe fn run(
        &mut self,
        function: Function,
        context: *mut Context,
        host: *mut HostStack,
    ) -> Option<Status> {
        // SAFETY: the caller's promise; `top` is 16-aligned, in the mapping, and unused otherwise.
        let status = unsafe {
            let top = self.map.as_mut_ptr().add(self.skipped + CONTEXT_OFFSET);
            top.cast::<*mut Context>().write(context);
            enter(context, function, top, host)
        };
        [Status::Returned, Status::Yielded, Status::Failed, Status::BadArguments]
            .into_iter()
            .find(|known| *known as u32 == status)
    }
}

impl HostStack {
    /// Runs `work` on the host's stack, so that it needs none of the extension's.
    ///
    /// # Safety
    /// The extension code entered from `self` is the caller. `work` does not unwind.
    #[inline]
    pub unsafe fn run<F: FnOnce() -> T, T>(self, work: F) -> T {
        struct Job<F, T>(ManuallyDrop<F>, MaybeUninit<T>);
        unsafe extern "C" fn perform<F: FnOnce() -> T, T>(job: *mut u8) {
            // SAFETY: it is the job below, and is performed once.
            unsafe {
                let job = &mut *job.cast::<Job<F, T>>();
                job.1.write(ManuallyDrop::take(&mut job.0)());
            }
        }
        let mut job = Job(ManuallyDrop::new(work), MaybeUninit::uninit());
        // SAFETY: the host's stack is unused below where `enter` left it; `perform` sets the result.
        unsafe {
            call_on((&raw mut job).cast(), perform::<F, T>, self);
            job.1.assume_init()
        }
    }

    /// Returns from [`Stack::run`] at once, leaving every frame on the extension's stack as it is.
    ///
    /// # Safety
    /// The extension code entered from `self` is the caller, and none of our frames needs dropping.
    #[unsafe(naked)]
    pub unsafe extern "C" fn abandon(self) -> ! {
        naked_asm!("mov rsp, rdi", "mov eax, {abandoned}", "jmp {leave}", abandoned = const ABANDONED, leave = sym leave)
    }
}

/// Saves the registers that a callee must keep, notes the stack pointer in `host`, and calls
/// `function(context)` with the stack pointer at `top`.
#[unsafe(naked)]
unsafe extern "C" fn enter(
    context: *mut Context,
    function: Function,
    top: *mut u8,
    host: *mut HostStack,
) -> u32 {
    naked_asm!(
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15", "push rax",
        "mov [rcx], rsp",
        "mov rbx, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbx",
        "jmp {leave}",
        leave = sym leave,
    )
}

/// The end of `enter`. The first pop undoes the push that aligned the stack.
#[unsafe(naked)]
unsafe extern "C" fn leave() {
    naked_asm!("pop rcx", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret")
}

/// Calls `perform(job)` with the stack pointer at `stack`.
#[unsafe(naked)]
unsafe extern "C" fn call_on(
    job: *mut u8,
    perform: unsafe extern "C" fn(*mut u8),
    stack: HostStack,
) {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        "ret"
    )
}
