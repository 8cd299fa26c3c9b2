//! Runs a call to its end on the caller's own thread.

use std::cell::Cell;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use tenon_protocol::{Error, FromValue, IntoArgs, List, Manner};
use tenon_store::engine::{Turn, block_on_for, with_turn};

use crate::frame::KEPT_BYTES;
use crate::{Call, Extensions, Invocation, Pace, Progress, Runner, store_error};

/// A call that waits for a time looks at the store's clock this often, since a test may move that.
const CLOCK_LOOK: Duration = Duration::from_millis(10);

impl Extensions {
    /// Runs `extension.function` on this thread as one transaction, and returns its result. If the
    /// function waits, so does the thread.
    pub fn call<T: FromValue>(&self, function: &str, args: impl IntoArgs) -> Result<T, Error> {
        self.call_with(function, &args, None)
    }

    /// The same, but a call that has succeeded with this `key` in the last 24 hours is not run again:
    /// its result is returned.
    pub fn call_once<T: FromValue>(
        &self,
        key: impl AsRef<[u8]>,
        function: &str,
        args: impl IntoArgs,
    ) -> Result<T, Error> {
        self.call_with(function, &args, Some(key.as_ref()))
    }

    fn call_with<T: FromValue>(
        &self,
        function: &str,
        args: &impl IntoArgs,
        once: Option<&[u8]>,
    ) -> Result<T, Error> {
        thread_local! {
            static SPARE: Cell<Option<(Runner, [Vec<u8>; 2])>> = const { Cell::new(None) };
        }
        let (mut runner, [mut encoded, mut out]) = match SPARE.try_with(Cell::take) {
            Ok(Some(spare)) => spare,
            _ => (Runner::new(Pace::Own)?, Default::default()),
        };
        args.encode(&mut encoded);
        let manner = Manner { is_typed: T::IS_TYPED, once, waited_ms: 0 };
        let invocation = Invocation {
            args: List::checked(&encoded),
            routing_key: None,
            is_read_only: false,
            manner,
        };
        let mut step = |suspended: Option<Call>, turn: &Turn, waker: &Waker| {
            Poll::Ready(match suspended {
                Some(call) => runner.resume(call, (turn, waker), &mut out),
                None => match ready!(self.poll_find(function.as_bytes(), turn, waker)) {
                    Ok(found) => {
                        runner.start((found, self.tenant()), invocation, (turn, waker), &mut out)
                    }
                    Err(error) => Progress::Ended(Err(error)),
                },
            })
        };
        let (mut suspended, mut seen_epoch) = (None, 0);
        let outcome = block_on_for(|waker, timeout| {
            loop {
                let progress;
                (progress, seen_epoch) =
                    with_turn(|turn| (step(suspended.take(), turn, waker), turn.take_seen_epoch()));
                match ready!(progress) {
                    Progress::Ended(outcome) => break Poll::Ready(outcome),
                    Progress::Yielded(call) | Progress::SetAside(call) => suspended = Some(call),
                    Progress::Waiting(call) | Progress::Asleep(call) => {
                        *timeout =
                            suspended.insert(call).time_left().map(|left| left.min(CLOCK_LOOK));
                        break Poll::Pending;
                    }
                }
            }
        });
        let outcome = self.tenant().wait_for_release(seen_epoch).and(outcome);
        let result = outcome.map_err(store_error).flatten().and_then(|()| T::decode(&out));
        let buffers = [encoded, out].map(|mut buffer| {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES);
            buffer
        });
        _ = SPARE.try_with(|spare| spare.set(Some((runner, buffers))));
        result
    }
}
