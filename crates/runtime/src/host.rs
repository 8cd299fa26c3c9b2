//! The table of functions that extension code calls.
//!
//! Each switches to the host's stack, has [`Running`] do the work, and switches back. If the work
//! cannot be done, the attempt is abandoned from there.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use tenon_protocol::Error;
use tenon_sdk::abi::{Context, Found, Host, Slice};
use tenon_store::Table;

use crate::frame::Inner;
use crate::running::Running;
use crate::stack::{Left, Switch};
use crate::watchdog;

/// Does `work` for the extension code that called, or abandons that if it fails.
///
/// # Safety
/// Extension code that [`Frame::run`](crate::frame::Frame::run) entered with `context` is the caller.
#[inline]
unsafe fn serve<T: Copy>(
    context: *mut Context,
    work: impl FnOnce(&mut Running) -> Result<T, Error>,
) -> T {
    let inner = context.cast::<Inner>();
    // SAFETY: the frame and its scope are alive, and its extension code is waiting for us. A panic
    // cannot unwind through `extern "C"`, and nothing here needs dropping when we abandon.
    unsafe {
        let switch = &raw mut (*inner).switch;
        let served = Switch::on_host_stack(switch, || {
            let (context, state) = (&mut (*inner).context, &mut (*inner).state);
            let (scope, output) = (&*(*inner).scope, &mut *(*inner).output.cast());
            let outcome = work(&mut Running { context, state, scope, output });
            outcome.map_err(|error| state.stop = Some(error))
        });
        let Ok(result) = served else { Switch::leave(switch, Left::Abandoned) };
        if (*switch).is_overdue.load(Relaxed) {
            watchdog::summon(switch);
        }
        result
    }
}

/// Defines the host's table from the body of each function, in which the ABI's promises hold.
macro_rules! host_table {
    ($(fn $name:ident($call:pat_param $(, $arg:ident: $kind:ty)*) $(-> $result:ty)? $body:block)*) => {
        pub static HOST: Host = Host { $($name: {
            unsafe extern "C" fn $name(context: *mut Context $(, $arg: $kind)*) $(-> $result)? {
                // SAFETY: only the SDK calls these, with its call's context and with pointers that
                // are valid as the ABI describes them.
                unsafe { serve(context, |$call| $body) }
            }
            $name
        },)* panic, wait };
    };
}

host_table! {
    fn get(call, table: u32, key: Slice, found: *mut Found) -> bool {
        call.get(Table::new(table), key.get(), &mut *found)
    }
    fn get_many(call, table: u32, keys: *const Slice, count: usize, found: *mut Found) -> bool {
        let keys = std::slice::from_raw_parts(keys, count).iter().map(|key| key.get());
        call.get_many(Table::new(table), keys, std::slice::from_raw_parts_mut(found, count))
    }
    fn put(call, table: u32, key: &Slice, value: Slice, expires_at_ms: u64) {
        call.write(Table::new(table), key.get(), Some((value.get(), expires_at_ms)))
    }
    fn delete(call, table: u32, key: Slice) { call.write(Table::new(table), key.get(), None) }
    fn now_ms(call) -> u64 { Ok(call.state.txn.now_ms(call.scope.tenant)) }
    fn started_ms(call) -> u64 {
        Ok(call.state.started_ms.unwrap_or_else(|| call.state.txn.now_ms(call.scope.tenant)))
    }
    fn random(call) -> u64 { call.random() }
    fn log(call, text: Slice) { call.log(text.get()) }
    fn refuel(call) -> bool { call.refuel() }
    fn grow_heap(call) { call.grow_heap() }
    fn grow_output(call, additional: usize) { call.grow_output(additional) }
    fn resize_block(call, block: *mut u8, size: usize, align: usize) -> *mut u8 {
        call.resize_block(block, size, align)
    }
}

unsafe extern "C" fn panic(context: *mut Context, text: Slice) -> ! {
    // SAFETY: as for the other host functions.
    match unsafe { serve(context, |call| call.panic(text.get())) } {}
}

unsafe extern "C" fn wait(context: *mut Context, until_ms: u64) -> ! {
    // SAFETY: as for the other host functions. This needs nothing of the host's stack.
    unsafe {
        let inner = context.cast::<Inner>();
        (*inner).state.waits_until_ms = Some(until_ms);
        Switch::leave(&raw mut (*inner).switch, Left::Abandoned)
    }
}
