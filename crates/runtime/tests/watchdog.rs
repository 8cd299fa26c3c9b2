//! Calls that do not yield, over an embedded store.

use std::sync::LazyLock;
use std::task::Waker;
use std::thread;
use std::time::Duration;

use tenon_protocol::List;
use tenon_runtime::{
    Call, Error, ErrorKind, Extensions, FromValue, IntoArgs, Limits, Pace, Progress, Runner,
    Runtime,
};
use tenon_store::engine::with_turn;
use tenon_store::{Options, Store, Table};

const T: Table = Table::DEFAULT;
const PATIENT: Limits = Limits { cpu_time: Duration::from_secs(60), ..Limits::DEFAULT };
const STRICT: Limits =
    Limits { cpu_time: Duration::from_millis(10), memory_bytes: 8 << 20, ..Limits::DEFAULT };

/// Tenants of one store share the library, so that it is built once.
fn tenant(limits: Limits) -> Extensions {
    fn open(runtime: &Runtime, store: &Store) -> Extensions {
        let extensions = Extensions::open(runtime, store, &store.create_tenant().unwrap()).unwrap();
        extensions.push("runaway", "runaway.rs", include_str!("fixtures/runaway.rs")).unwrap();
        extensions
    }
    static SHARED: LazyLock<(Runtime, Store)> = LazyLock::new(|| {
        let runtime = Runtime::in_folder(concat!(env!("CARGO_TARGET_TMPDIR"), "/runtime"));
        let store = Store::open(Options::default()).unwrap();
        open(&runtime, &store);
        (runtime, store)
    });
    open(&SHARED.0.clone().with_limits(limits), &SHARED.1)
}

/// Runs a call as a scheduler does, each slice on a new thread and behind other replies. Returns its
/// result, and how often it was set aside. `between` runs between its slices.
fn hop<T: FromValue>(
    extensions: &Extensions,
    (function, args): (&str, impl IntoArgs),
    mut between: impl FnMut(&mut Call),
) -> (Result<T, Error>, usize) {
    let (mut encoded, mut call, mut set_aside) = (Vec::new(), None, 0);
    args.encode(&mut encoded);
    loop {
        let earlier = vec![9; set_aside % 50];
        let slice = || {
            let (mut runner, mut out) = (Runner::new(Pace::Shared).unwrap(), earlier.clone());
            let progress = with_turn(|turn| match call.take() {
                Some(call) => runner.resume(call, (turn, Waker::noop()), &mut out),
                None => {
                    let found = extensions.find(function.as_bytes(), turn).unwrap();
                    let args = (List::checked(&encoded), None);
                    runner.start(
                        (found, extensions.tenant()),
                        args,
                        (turn, Waker::noop()),
                        &mut out,
                    )
                }
            });
            (progress, out)
        };
        let (progress, out) = thread::scope(|scope| scope.spawn(slice).join().unwrap());
        let result = out.strip_prefix(&earlier[..]).expect("earlier replies stay");
        set_aside += usize::from(matches!(progress, Progress::SetAside(_)));
        match progress {
            Progress::Ended(outcome) => {
                return (outcome.and_then(|()| T::decode(result)), set_aside);
            }
            Progress::SetAside(rest) | Progress::Yielded(rest) | Progress::Waiting(rest) => {
                assert!(result.is_empty());
                between(call.insert(rest));
            }
        }
    }
}

type Computed = (u64, f64, Option<Vec<u8>>);

#[test]
fn every_kind_of_runaway_is_ended_with_its_writes_undone() {
    let extensions = tenant(STRICT);
    let causes = [
        ("spin", "10ms"),
        ("copy", "10ms"),
        ("write", "10ms"),
        ("log", "10ms"),
        ("overflow", "overflowed its stack"),
        ("hoard", "8 MiB"),
    ];
    for (how, cause) in causes {
        let limits =
            if cause == "10ms" { STRICT } else { Limits { cpu_time: PATIENT.cpu_time, ..STRICT } };
        extensions.set_limits(limits);
        let embedded = extensions.call::<()>("runaway.misbehave", (how,));
        for outcome in [embedded, hop(&extensions, ("runaway.misbehave", (how,)), |_| {}).0] {
            let error = outcome.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Limit && error.message().contains(cause),
                "{how}: {error}"
            );
        }
        assert_eq!(extensions.tenant().get(T, "key"), Ok(None));
        assert_eq!(extensions.call("runaway.count", (2,)), Ok(vec![0u64, 1]));
    }
    assert_eq!((extensions.kills().count(), extensions.kills().is_any_recent()), (12, true));
}

#[test]
fn a_tick_that_finds_no_room_on_the_stack_ends_only_the_call() {
    let extensions = tenant(Limits { cpu_time: Duration::from_millis(1), ..STRICT });
    let overflows = |depth: &u64| {
        let error = extensions.call::<()>("runaway.spin_at_depth", (*depth,)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        error.message().contains("overflowed")
    };
    // The search ends where the signal fits and its handler does not. The thread is still watched.
    let deepest = Vec::from_iter(0..200_000).partition_point(|depth| !overflows(depth)) as u64;
    assert!((10_000..199_000).contains(&deepest), "{deepest}");
    for depth in deepest..deepest + 40 {
        assert!(overflows(&depth) && !overflows(&0));
    }
}

#[test]
fn an_honest_computation_gives_the_same_result_however_often_it_moves() {
    let extensions = tenant(PATIENT);
    extensions.tenant().put(T, "input", "some bytes").unwrap();
    let expected: Computed = extensions.call("runaway.compute", (300_000,)).unwrap();
    let (result, set_aside) = hop(&extensions, ("runaway.compute", (300_000,)), |_| {});
    assert_eq!((result, set_aside > 10), (Ok(expected), true));
    assert_eq!(extensions.tenant().get(T, "progress").unwrap().unwrap(), "299000");
    assert_eq!(extensions.kills().count(), 0);
}

#[test]
fn a_reply_is_whole_though_its_call_is_set_aside_while_writing_it() {
    let (result, set_aside) = hop(&tenant(PATIENT), ("runaway.count", (2_000_000,)), |_| {});
    assert!(result == Ok(Vec::from_iter(0..2_000_000u64)) && set_aside > 0);
}

#[test]
fn a_call_that_is_rewound_lets_go_of_its_stack_and_starts_over() {
    let extensions = tenant(PATIENT);
    let expected: Computed = extensions.call("runaway.compute", (100_000,)).unwrap();
    let mut rewinds = 0;
    let rewind = |call: &mut Call| {
        if rewinds < 3 && call.memory_bytes() > 2 << 20 {
            call.rewind();
            assert!(call.memory_bytes() < 16 << 10);
            rewinds += 1;
        }
    };
    assert_eq!(hop(&extensions, ("runaway.compute", (100_000,)), rewind).0, Ok(expected));
    assert_eq!(rewinds, 3);
}

#[test]
fn a_log_keeps_to_its_rate_and_says_what_it_dropped() {
    let extensions = tenant(Limits { log_bytes_per_sec: 1000, ..PATIENT });
    extensions.call::<()>("runaway.chatter", (500,)).unwrap();
    let lines = extensions.logs("runaway").unwrap();
    assert!((10..100).contains(&lines.len()), "{}", lines.len());
    assert!(lines.last().unwrap().text.starts_with("[lines dropped"));
}

#[test]
fn a_push_past_the_quota_on_extensions_or_bytes_is_refused() {
    let extensions = tenant(Limits { extensions: 1, ..PATIENT });
    let push = |name| extensions.push(name, "runaway.rs", include_str!("fixtures/runaway.rs"));
    assert!(push("second").unwrap_err().message().contains("quota on extensions"));
    let usage = extensions.tenant().usage();
    extensions.set_limits(PATIENT);
    extensions.tenant().set_quota(tenon_store::Quota::Bytes(usage.stored_bytes + 100));
    assert!(push("second").unwrap_err().message().contains("stored bytes"));
    assert_eq!(push("runaway").unwrap().extension.version, 2);
    assert_eq!((extensions.count(), extensions.tenant().usage()), (1, usage));
}
