//! Takes the thread back from extension code that does not yield, overflows its stack, or faults.
//!
//! Each thread that runs calls has a timer of its own, so the watchdog never waits for a core. It
//! ticks while calls come, and stops when they do. A call that two ticks in a row find running is
//! set aside: the kernel has saved its registers on its stack, and the handler jumps to the host
//! in place of returning. Nothing is interrupted inside a host function.
//!
//! Under a hypervisor a tick can cost 30 µs, so they come quickly only after one has found slow calls.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, compiler_fence};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use tenon_sdk::abi::STACK_BYTES;

use crate::signals::{self, AlternateStack};
use crate::stack::{GUARD_BYTES, Left, Switch, stack_pointer};

/// It is ignored by default and by debuggers, and whoever handles it expects spurious ones.
const TICK: c_int = libc::SIGURG;

const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// How closely a thread's calls are watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// For a thread that others wait for. A call is set aside within 5 ms, or within one if any has
    /// lately been slow, and then runs in short slices. A system call of the thread's may be interrupted.
    Shared,
    /// For the caller's own thread. Ticks go by its CPU time, so none comes while it waits.
    Own,
}

/// The time between ticks: usually, and on alert.
const CALM: Duration = Duration::from_millis(4);
pub const ALERT: Duration = Duration::from_micros(500);

/// A tick that finds a call running, and fewer than this many begun in a calm period, starts an alert
/// of this many ticks.
const FEW_CALLS: u32 = 20;
const ALERT_TICKS: u32 = 20_000;

/// How long a call that has been set aside runs at a time. That doubles up to the longest while
/// its slices follow one another this closely, so that the thread has done nothing else.
const SHORTEST_SLICE: Duration = Duration::from_micros(50);
const LONGEST_SLICE: Duration = Duration::from_micros(400);
const CLOSELY: Duration = Duration::from_micros(8);

/// What a thread shares with its signal handlers.
struct Watch {
    /// That of the call that is running, or null.
    switch: AtomicPtr<Switch>,
    /// How many calls have begun since the last tick.
    entered: AtomicU32,
    alert_ticks: AtomicU32,
    /// Whether a tick has come since this was last asked.
    has_ticked: AtomicBool,
    is_ticking: AtomicBool,
    timer: AtomicPtr<c_void>,
}

impl Watch {
    fn period(&self) -> Duration {
        if self.alert_ticks.load(Relaxed) > 0 { ALERT } else { CALM }
    }

    /// Returns the switch of a call that the tick before found running too.
    fn tick(&self) -> Option<*mut Switch> {
        let (switch, period) = (self.switch.load(Relaxed), self.period());
        let entered = self.entered.swap(0, Relaxed);
        self.has_ticked.store(true, Relaxed);
        let few = if period == CALM { FEW_CALLS } else { FEW_CALLS / 8 };
        let ticks_left = self.alert_ticks.load(Relaxed).saturating_sub(1);
        self.alert_ticks.store(
            if !switch.is_null() && entered < few { ALERT_TICKS } else { ticks_left },
            Relaxed,
        );
        if entered == 0 && switch.is_null() {
            if self.is_ticking.swap(false, Relaxed) {
                set_timer(self.timer.load(Relaxed), Duration::ZERO, Duration::ZERO);
            }
        } else if self.period() != period && self.is_ticking.load(Relaxed) {
            set_timer(self.timer.load(Relaxed), self.period(), self.period());
        }
        Some(switch).filter(|switch| entered == 0 && !switch.is_null())
    }
}

thread_local! {
    static WATCH: Watch = const {
        Watch {
            switch: AtomicPtr::new(ptr::null_mut()),
            entered: AtomicU32::new(0), alert_ticks: AtomicU32::new(0), has_ticked: AtomicBool::new(false),
            is_ticking: AtomicBool::new(false),
            timer: AtomicPtr::new(ptr::null_mut()),
        }
    };
    static ALTERNATE_STACK: OnceCell<AlternateStack> = const { OnceCell::new() };
}

/// Watches the calls of the thread that made it.
pub struct Watchdog {
    timer: libc::timer_t,
    /// The length of the last slice of a call that was set aside, and when that ended.
    last_slice: (Duration, Instant),
}

impl Watchdog {
    pub fn new(pace: Pace) -> io::Result<Self> {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            signals::install(TICK, on_tick, 0, TICK);
            FAULTS
                .into_iter()
                .for_each(|it| signals::install(it, on_fault, libc::SA_ONSTACK, TICK));
        });
        let install = |stack: &OnceCell<_>| match stack.get() {
            Some(_) => Ok(()),
            None => AlternateStack::install().map(|installed| _ = stack.set(installed)),
        };
        ALTERNATE_STACK.try_with(install).map_err(io::Error::other)??;
        signals::mask(libc::SIG_UNBLOCK, &FAULTS);
        signals::mask(libc::SIG_UNBLOCK, &[TICK]);

        let clock = match pace {
            Pace::Shared => libc::CLOCK_MONOTONIC,
            Pace::Own => libc::CLOCK_THREAD_CPUTIME_ID,
        };
        let (mut timer, last_slice) = (ptr::null_mut(), (SHORTEST_SLICE, Instant::now()));
        // SAFETY: the event is valid, and names this thread.
        let outcome = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, TICK);
            event.sigev_notify_thread_id = libc::gettid();
            libc::timer_create(clock, &mut event, &mut timer)
        };
        if outcome == 0 { Ok(Self { timer, last_slice }) } else { Err(io::Error::last_os_error()) }
    }

    /// Watches the extension code that `enter` runs with `switch`.
    #[inline(always)]
    pub fn watch(&self, switch: *mut Switch, enter: impl FnOnce() -> Left) -> Left {
        WATCH.with(|watch| {
            // A tick between the load and the store makes the count too high, which is harmless.
            watch.entered.store(watch.entered.load(Relaxed).saturating_add(1), Relaxed);
            watch.switch.store(switch, Relaxed);
            // From here on, no tick stops the timer.
            compiler_fence(SeqCst);
            if !watch.is_ticking.load(Relaxed) {
                self.start(watch, watch.period());
            }
        });
        Self::after(enter())
    }

    /// Whether a tick has come since this was last asked.
    #[inline(always)]
    pub fn take_tick(&self) -> bool {
        WATCH.with(|watch| watch.has_ticked.load(Relaxed) && watch.has_ticked.swap(false, Relaxed))
    }

    /// Runs the next slice of a call that was set aside, on any thread.
    ///
    /// # Safety
    /// `switch` is of such a call, whose stack, memory and library are as they were.
    pub unsafe fn resume(&mut self, switch: *mut Switch) -> Left {
        let (last, ended) = self.last_slice;
        let slice =
            if ended.elapsed() < CLOSELY { (last * 2).min(LONGEST_SLICE) } else { SHORTEST_SLICE };
        // The return from the signal unblocks it, as it leaves the last of this thread behind.
        let blocked = signals::mask(libc::SIG_BLOCK, &[TICK]);
        WATCH.with(|watch| {
            watch.entered.store(0, Relaxed);
            watch.switch.store(switch, Relaxed);
            self.start(watch, slice);
        });
        // SAFETY: the caller's promise. That return also sets the thread's alternate stack and its
        // mask, of which the kernel's context holds only the first word.
        let left = Self::after(unsafe {
            let registers = mem::replace(&mut (*switch).registers, ptr::null_mut());
            (*registers).uc_stack = AlternateStack::current();
            let first_word = (&raw const blocked).cast::<u64>().read();
            (&raw mut (*registers).uc_sigmask).cast::<u64>().write(first_word);
            Switch::resume(switch, registers)
        });
        self.last_slice = (slice, Instant::now());
        left
    }

    #[inline(always)]
    fn after(left: Left) -> Left {
        WATCH.with(|watch| watch.switch.store(ptr::null_mut(), Relaxed));
        compiler_fence(SeqCst);
        if matches!(left, Left::SetAside | Left::Overflowed | Left::Faulted) {
            // The tick's handler has not returned, or may be what overflowed, so its signal is still blocked.
            signals::mask(libc::SIG_UNBLOCK, &[TICK]);
        }
        left
    }

    #[cold]
    fn start(&self, watch: &Watch, first: Duration) {
        let earlier = watch.timer.swap(self.timer, Relaxed);
        if watch.is_ticking.swap(true, Relaxed) && earlier != self.timer {
            set_timer(earlier, Duration::ZERO, Duration::ZERO);
        }
        set_timer(self.timer, first, watch.period());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        WATCH.with(|watch| {
            if watch.timer.load(Relaxed) == self.timer {
                watch.is_ticking.store(false, Relaxed);
            }
        });
        // SAFETY: it is ours, and no handler will use it again.
        unsafe { libc::timer_delete(self.timer) };
    }
}

/// Has the watchdog come again now, for a call that it found inside a host function.
///
/// # Safety
/// The extension code entered with `switch` is the caller.
#[cold]
pub unsafe fn summon(switch: *mut Switch) {
    // SAFETY: the caller's promise. Should the call move to another thread between these, the one
    // that it has left gets a tick early. The C library's `raise` may block signals meanwhile.
    unsafe {
        (*switch).is_overdue.store(false, Relaxed);
        libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::gettid(), TICK);
    }
}

/// A first time of zero stops the timer.
fn set_timer(timer: libc::timer_t, first: Duration, period: Duration) {
    let [it_value, it_interval] = [first, period].map(|time| libc::timespec {
        tv_sec: time.as_secs() as i64,
        tv_nsec: time.subsec_nanos().into(),
    });
    // SAFETY: the timer exists, and the times are valid.
    unsafe {
        libc::timer_settime(timer, 0, &libc::itimerspec { it_interval, it_value }, ptr::null_mut())
    };
}

/// Runs on whatever stack the thread was on. If that has no room, the kernel makes it a fault.
unsafe extern "C" fn on_tick(signal: c_int, info: *mut libc::siginfo_t, registers: *mut c_void) {
    // SAFETY: the kernel's arguments are valid, and so is a switch while its call is running.
    unsafe {
        if ![libc::SI_TIMER, libc::SI_TKILL].contains(&(*info).si_code) {
            signals::pass_on(signal, info, registers);
            return;
        }
        match WATCH.with(Watch::tick) {
            Some(switch) if room_left(switch, registers).is_some() => {
                (*switch).registers = registers.cast();
                Switch::leave(switch, Left::SetAside)
            }
            Some(switch) => (*switch).is_overdue.store(true, Relaxed),
            None if (*info).si_code == libc::SI_TKILL => {
                _ = signals::pass_on(signal, info, registers)
            }
            None => {}
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, registers: *mut c_void) {
    let switch = WATCH.with(|watch| watch.switch.load(Relaxed));
    // SAFETY: the kernel's arguments are valid, and so is a switch while its call is running.
    unsafe {
        let is_from_kernel = (*info).si_code > 0;
        match (is_from_kernel && !switch.is_null()).then(|| room_left(switch, registers)).flatten()
        {
            Some(room) => {
                // The registers of a tick may be what did not fit.
                let left = if room < 2 * GUARD_BYTES { Left::Overflowed } else { Left::Faulted };
                (*switch).leave_on_return(&mut *registers.cast(), left);
            }
            None if signals::pass_on(signal, info, registers) => {}
            None => signals::raise_unhandled(signal),
        }
    }
}

/// How far the interrupted code was from the end of the extension's stack, if it was on that.
///
/// # Safety
/// Both are valid.
unsafe fn room_left(switch: *const Switch, registers: *const c_void) -> Option<usize> {
    // SAFETY: the caller's promise.
    let (pointer, base) = unsafe { (stack_pointer(&*registers.cast()), (*switch).base) };
    pointer.checked_sub(base).filter(|room| *room < STACK_BYTES)
}
