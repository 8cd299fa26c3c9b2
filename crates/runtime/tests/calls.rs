//! Real extensions, built from source and called over an embedded store.

use std::sync::LazyLock;
use std::task::Waker;
use std::time::Duration;

use tenon_protocol::List;
use tenon_runtime::{
    Call, Error, ErrorKind, Extensions, FromValue, IntoArgs, Invocation, Limits, Pace, Progress,
    Runner, Runtime, Value,
};
use tenon_store::engine::with_turn;
use tenon_store::{Options, Store, Table};

const PROBE: &str = include_str!("fixtures/probe.rs");
const T: Table = Table::DEFAULT;

/// So that a busy machine ends no call.
const PATIENT: Limits =
    Limits { cpu_time: Duration::from_secs(60), memory_bytes: 8 << 20, ..Limits::DEFAULT };

fn runtime() -> Runtime {
    Runtime::in_folder(concat!(env!("CARGO_TARGET_TMPDIR"), "/runtime")).with_limits(PATIENT)
}

fn probe_in(runtime: &Runtime) -> (Store, Extensions) {
    let store = Store::open(Options::default()).unwrap();
    let extensions = Extensions::open(runtime, &store, &store).unwrap();
    extensions.push("probe", "probe.rs", PROBE).unwrap();
    (store, extensions)
}

/// One tenant keeps the library loaded, so that it is built once.
static SHARED: LazyLock<(Runtime, (Store, Extensions))> = LazyLock::new(|| {
    let runtime = runtime();
    (runtime.clone(), probe_in(&runtime))
});

fn probe() -> (Store, Extensions) {
    probe_in(&SHARED.0)
}

#[track_caller]
fn failure(
    extensions: &Extensions,
    function: &str,
    args: impl IntoArgs,
    kind: ErrorKind,
) -> String {
    let error = extensions.call::<Value>(function, args).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.message().to_owned()
}

/// Runs the first slice of a call that needs more.
fn begin(store: &Store, extensions: &Extensions, function: &str, args: impl IntoArgs) -> Call {
    let (mut runner, mut encoded) = (Runner::new(Pace::Own).unwrap(), Vec::new());
    args.encode(&mut encoded);
    let progress = with_turn(|turn| {
        let function = extensions.find(function.as_bytes(), turn).unwrap();
        runner.start(
            (function, store),
            Invocation { args: List::checked(&encoded), ..Invocation::default() },
            (turn, Waker::noop()),
            &mut Vec::new(),
        )
    });
    match progress {
        Progress::Yielded(call) | Progress::SetAside(call) => call,
        _ => panic!("the call did not yield"),
    }
}

/// Runs the rest on another thread.
fn finish<T: FromValue + Send>(mut call: Call) -> Result<T, Error> {
    let run = move || {
        let (mut runner, mut out) = (Runner::new(Pace::Own).unwrap(), Vec::new());
        loop {
            match with_turn(|turn| runner.resume(call, (turn, Waker::noop()), &mut out)) {
                Progress::Ended(outcome) => return outcome.and_then(|()| T::decode(&out)),
                Progress::Yielded(rest)
                | Progress::SetAside(rest)
                | Progress::Waiting(rest)
                | Progress::Asleep(rest) => call = rest,
            }
        }
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[test]
fn arguments_and_results_keep_their_types() {
    let args = ("héllo", true, -128, u128::MAX, 0.1, b"\xff\0", "");
    let expected = ("héllo".to_owned(), true, -128, u128::MAX, 0.1, vec![Some(vec![255, 0]), None]);
    assert_eq!(
        probe().1.call::<(_, _, i8, _, f64, Vec<Option<Vec<u8>>>)>("probe.echo", args),
        Ok(expected)
    );
}

#[test]
fn wrong_arguments_and_names_are_explained() {
    let (_store, probe) = probe();
    let invalid = |function, args: &[&str]| failure(&probe, function, args, ErrorKind::Invalid);
    assert_eq!(invalid("probe.echo", &["a"]), "argument `flag` is missing");
    assert_eq!(
        invalid("probe.echo", &["a", "1", "300"]),
        r#"argument `small` must be a decimal i8, not "300""#
    );
    assert!(invalid("probe.randoms", &["a"]).starts_with("too many arguments"));
    let missing = |function| failure(&probe, function, (), ErrorKind::NotFound);
    assert!(missing("probe.ecko").contains("it has churn, echo, "));
    assert!(missing("other.echo").contains(r#"no extension "other""#));
    assert!(missing("probe").contains("EXTENSION.FUNCTION"));
    assert_eq!(probe.push("../up", "probe.rs", PROBE).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_panic_is_an_error_with_its_line_and_leaves_no_write() {
    let (store, probe) = probe();
    let message = failure(&probe, "probe.write_and_panic", (1,), ErrorKind::Panic);
    assert_eq!(
        message,
        "panicked at probe.rs:9:5: index out of bounds: the len is 1 but the index is 1"
    );
    assert_eq!(store.get(T, "key"), Ok(None));
    assert_eq!(probe.logs("probe", 0).unwrap()[0].text, message);
    assert_eq!(probe.call("probe.write_and_panic", (0,)), Ok(true));
    assert_eq!(store.get(T, "key").unwrap().unwrap(), "value");
}

#[test]
fn an_error_at_any_depth_undoes_the_writes_and_keeps_the_log() {
    let (store, probe) = probe();
    assert_eq!(failure(&probe, "probe.write_and_fail", (), ErrorKind::Function), "on purpose");
    assert_eq!(store.get(T, "key"), Ok(None));
    let line = &probe.logs("probe", 0).unwrap()[0];
    assert_eq!((&*line.function, &*line.text), ("write_and_fail", "about to fail"));
}

#[test]
fn a_call_is_ended_at_its_time_limit() {
    let limits = Limits { cpu_time: Duration::from_millis(20), ..PATIENT };
    let (store, probe) = probe_in(&SHARED.0.clone().with_limits(limits));
    assert!(failure(&probe, "probe.write_and_loop", (), ErrorKind::Limit).contains("20ms"));
    assert_eq!(store.get(T, "key"), Ok(None));
}

#[test]
fn a_call_is_ended_at_its_memory_limit_however_it_gets_there() {
    let (store, probe) = probe();
    store.put(T, "large", vec![0; 1 << 20]).unwrap();
    for how in ["blocks", "boxes", "writes", "reads", "reply"] {
        assert!(
            failure(&probe, "probe.hoard", (how,), ErrorKind::Limit).contains("8 MiB"),
            "{how}"
        );
    }
    assert_eq!(store.usage().records, 1);
}

#[test]
fn memory_that_a_call_frees_or_overwrites_does_not_count() {
    assert_eq!(probe().1.call("probe.churn", (5000,)), Ok(50_000));
}

#[test]
fn a_call_reads_its_own_writes_and_each_view_stays_stable() {
    let seen = probe().1.call("probe.own_writes", ());
    assert_eq!(seen, Ok((b"<\0x\0|new>".to_vec(), Some(5u64), None::<Vec<u8>>)));
}

#[test]
fn get_many_keeps_the_order_of_any_number_of_keys() {
    let (store, probe) = probe();
    (0..50)
        .step_by(2)
        .for_each(|key: u32| _ = store.put(T, key.to_string(), key.to_string()).unwrap());
    for count in [0, 15, 16, 17, 50] {
        let expected: Vec<_> =
            (0..count).map(|key| (key % 2 == 0).then(|| key.to_string())).collect();
        assert_eq!(probe.call("probe.get_many", (0..count).collect::<Vec<u32>>()), Ok(expected));
    }
}

#[test]
fn random_numbers_differ() {
    assert_eq!(probe().1.call("probe.randoms", ()), Ok(100));
}

#[test]
fn a_held_record_survives_cleaning_and_the_stale_attempt_leaves_no_trace() {
    let (store, probe) = probe();
    store.put(T, "key", [1; 1000]).unwrap();
    let call = begin(&store, &probe, "probe.slow_copy", ("key", "copy"));
    for _ in 0..50_000 {
        store.put(T, "key", [2; 1000]).unwrap();
    }
    store.clean();
    assert_eq!(finish(call), Ok(vec![2u8; 1000]));
    assert_eq!(store.get(T, "copy").unwrap().unwrap(), [2; 1000]);
    assert_eq!(probe.logs("probe", 0).unwrap().len(), 1);
}

#[test]
fn a_dropped_call_leaves_no_write() {
    let (store, probe) = probe();
    drop(begin(&store, &probe, "probe.write_and_loop", ()));
    assert_eq!(store.get(T, "key"), Ok(None));
}

#[test]
fn a_call_under_way_finishes_on_the_old_version_which_is_then_unloaded() {
    let runtime = runtime();
    let (store, probe) = probe_in(&runtime);
    let call = begin(&store, &probe, "probe.version", ());
    // Another test's turn may hold the old table of functions for a moment.
    let await_loaded = |count| {
        let is_unloaded =
            |_| (store.clean(), std::thread::yield_now(), runtime.loaded_libraries() == count).2;
        assert!((0..1_000_000).any(is_unloaded));
    };

    assert_eq!(probe.push("probe", "probe.rs", "fn").unwrap_err().kind(), ErrorKind::Build);
    let pushed = probe.push("probe", "probe.rs", &PROBE.replace("1 // VERSION", "2")).unwrap();
    assert_eq!((pushed.extension.version, runtime.loaded_libraries()), (2, 2));
    assert_eq!(probe.call("probe.version", ()), Ok(2));
    assert_eq!(finish(call), Ok(1));
    await_loaded(1);

    probe.remove("probe").unwrap();
    assert_eq!(probe.count(), 0);
    await_loaded(0);
}

#[test]
fn tenants_share_a_library_but_neither_records_nor_logs() {
    let runtime = runtime();
    let (store, first) = probe_in(&runtime);
    let second = Extensions::open(&runtime, &store, &store.create_tenant().unwrap()).unwrap();
    second.push("other-name", "probe.rs", PROBE).unwrap();
    assert_eq!(runtime.loaded_libraries(), 1);
    first.call::<bool>("probe.write_and_panic", (0,)).unwrap();
    failure(&first, "probe.write_and_fail", (), ErrorKind::Function);
    assert_eq!(second.call("other-name.get_many", ("key",)), Ok(vec![None::<String>]));
    assert_eq!(second.logs("other-name", 0), Ok(Vec::new()));
}
