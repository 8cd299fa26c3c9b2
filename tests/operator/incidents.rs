//! Suspending, disabling, killing, replacing secrets and rebuilding, against the real binary.

use std::fmt::Debug;
use std::process::{Command, Stdio};
use std::task::{Context, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tenon_client::blocking::Client;
use tenon_client::monitor::{CallInfo, CallState};
use tenon_client::{ErrorKind, Options, Quota, Result, Url};
use tenon_store::{Store, Table};

use crate::shell::succeed;
use crate::{CHORES, Shell, assert_has, connect, crash, find, options, until, with_chores};

/// A server, its operator, and the URL of its tenant `shop`.
pub fn with_shop() -> (Shell, Client, Url) {
    let shell = Shell::serving();
    let operator = connect(&shell.url("admin"));
    let url = operator.create_tenant("shop").unwrap();
    (shell, operator, url)
}

/// Starts a call that waits for the record `job`, and returns once the server lists it.
pub fn start_waiting(url: &Url) -> (JoinHandle<Result<String>>, CallInfo) {
    let (client, watcher) = (connect(url), connect(url));
    let caller = thread::spawn(move || client.call("chores.take", ("job",)));
    let calls = || watcher.list_calls(None).unwrap().calls.into_iter();
    (caller, find(|| calls().find(|call| call.state == CallState::Waiting)))
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.message().contains(cause), "{error:?}");
}

fn sign_in(url: &Url) -> Result<Client> {
    Client::connect_with(url, options())
}

#[test]
fn a_suspended_tenant_is_shut_out_across_a_restart_until_it_is_resumed() {
    let (mut shell, operator, url) = with_shop();
    let shop = with_chores(&url);
    shop.put("kept", "yes").unwrap();
    let (waiter, _) = start_waiting(&url);
    assert_fails(shop.suspend_tenant("default"), ErrorKind::Unauthorized, "only the operator");

    shell.ok("tenant suspend shop");
    assert_fails(waiter.join().unwrap(), ErrorKind::Suspended, "tenon tenant resume");
    until(|| operator.tenant_info("shop").unwrap().connections == 0);
    assert_fails(shop.get("kept"), ErrorKind::Suspended, "suspended");
    shell.ok("put others go-on");

    crash(&mut shell);
    assert_fails(sign_in(&url), ErrorKind::Suspended, "suspended");
    assert_has(shell.ok("tenant list").lines().last().unwrap(), "suspended");
    assert_has(&shell.ok("tenant show shop"), "It is suspended");
    shell.ok("tenant resume shop");
    assert_eq!(shop.get("kept").unwrap().unwrap(), b"yes");
}

#[test]
fn a_suspension_on_a_shared_connection_leaves_the_others_and_ends_without_a_new_sign_in() {
    let (shell, operator, url) = with_shop();
    let (shop, other) = (operator.sign_in(&url).unwrap(), operator.sign_in(&shell.url("default")));
    operator.suspend_tenant("shop").unwrap();
    assert_fails(shop.put("key", ""), ErrorKind::Suspended, "suspended");
    other.unwrap().put("key", "").unwrap();
    operator.resume_tenant("shop").unwrap();
    assert_eq!(shop.get("key"), Ok(None));
}

#[test]
fn a_tenant_can_undo_its_own_disable_and_not_the_operators() {
    let (mut shell, _, url) = with_shop();
    let shop = with_chores(&url);
    let call = || connect(&url).call::<u64>("chores.spin", (1,));
    shell.ok(&format!("ext disable chores --url {url}"));
    assert_fails(call(), ErrorKind::Unavailable, "until the tenant runs");
    shell.ok(&format!("ext enable chores --url {url}"));
    call().unwrap();
    assert_has(&shell.fails(1, "ext disable chorse --tenant shop"), "no extension");
    assert_fails(shop.disable_extension(Some("default"), "x"), ErrorKind::Unauthorized, "operator");

    let (waiter, _) = start_waiting(&url);
    shell.ok("ext disable chores --tenant shop");
    assert_fails(waiter.join().unwrap(), ErrorKind::Unavailable, "until the operator runs");
    let assert_disabled = || assert_fails(call(), ErrorKind::Unavailable, "the operator");
    shop.disable_extension(None, "chores").unwrap();
    assert_fails(shop.enable_extension(None, "chores"), ErrorKind::Unauthorized, "the operator");
    shop.push("chores", "chores.rs", CHORES).unwrap();
    assert_disabled();
    shop.roll_back_extension("chores", None).unwrap();
    assert_disabled();
    shop.remove_extension("chores").unwrap();
    shop.push("chores", "chores.rs", CHORES).unwrap();
    assert_disabled();
    crash(&mut shell);
    assert_disabled();
    assert_has(&shell.ok(&format!("ext list --url {url}")), "disabled by the operator");

    shell.ok("ext enable chores --tenant shop");
    call().unwrap();
}

#[test]
fn a_backup_keeps_suspensions_and_disabled_extensions() {
    let (shell, operator, url) = with_shop();
    with_chores(&url);
    operator.disable_extension(Some("shop"), "chores").unwrap();
    operator.suspend_tenant("shop").unwrap();
    shell.ok("backup copy");
    let restore = format!("restore {}", shell.path("copy").display());

    let (running, mut stopped) = (Shell::serving(), Shell::new());
    running.ok(&restore);
    stopped.ok(&format!("{restore} --data tenon-data"));
    stopped.serve("");
    for restored in [running, stopped] {
        let url = Url { address: restored.url("admin").address, ..url.clone() };
        assert_fails(sign_in(&url), ErrorKind::Suspended, "suspended");
        restored.ok("tenant resume shop");
        let refused = connect(&url).call::<u64>("chores.spin", (1,));
        assert_fails(refused, ErrorKind::Unavailable, "the operator");
    }
}

#[test]
fn a_killed_call_writes_nothing_and_a_tenant_sees_and_kills_only_its_own() {
    let (shell, operator, url) = with_shop();
    let (shop, other) = (with_chores(&url), with_chores(&shell.url("default")));
    operator.update_tenant("shop", [(Quota::CallTimeMs, Some(3_600_000))].into()).unwrap();
    let (waiter, waiting) = start_waiting(&shell.url("default"));
    let spinning = connect(&url);
    let spinner = thread::spawn(move || spinning.call::<u64>("chores.spin", (u64::MAX,)));
    let running =
        find(|| shop.list_calls(None).unwrap().calls.pop().filter(|it| it.cpu_time_us > 20_000));
    assert_eq!((&*running.function, running.state), ("chores.spin", CallState::Running));

    let listed = shell.json("calls list");
    let tenants = listed.as_array().unwrap().iter().map(|call| call["tenant"].as_str().unwrap());
    assert!(tenants.eq(["shop", "default"]), "{listed}");
    assert_has(&shell.ok("calls list --tenant default"), "chores.take");
    assert_eq!(shop.list_calls(None).unwrap().total, 1);
    assert_fails(shop.list_calls(Some("default")), ErrorKind::Unauthorized, "only the operator");
    assert_fails(shop.kill_call(waiting.id), ErrorKind::NotFound, "no call");

    shell.ok(&format!("calls kill {}", running.id));
    assert_fails(spinner.join().unwrap(), ErrorKind::Killed, "the operator killed");
    assert_eq!(shop.get("spun"), Ok(None));
    other.kill_call(waiting.id).unwrap();
    other.put("job", "left").unwrap();
    assert_fails(waiter.join().unwrap(), ErrorKind::Killed, "the tenant killed");
    assert!(other.get("job").unwrap().is_some());
    assert_has(&shell.fails(1, &format!("calls kill {}", running.id)), "has ended");

    let slow = shop.slow_calls(None).unwrap();
    assert_eq!((slow.len(), &*slow[0].function, &*slow[0].outcome), (1, "chores.spin", "killed"));
    assert_has(&shell.ok("calls slow"), "chores.spin");
    assert!(other.slow_calls(None).unwrap().iter().all(|call| call.tenant == "default"));
}

#[test]
fn a_waiting_call_that_times_out_is_ended_and_known_to_have_changed_nothing() {
    let shell = Shell::serving();
    let client = with_chores(&shell.url("default"));
    let hasty = client.with_timeout(Duration::from_millis(50));
    // On a busy machine the server's word may come too late for the caller.
    let error = find(|| {
        let error = hasty.call::<String>("chores.take", ("job",)).unwrap_err();
        (error.kind() != ErrorKind::OutcomeUnknown).then_some(error)
    });
    assert_fails(Err::<(), _>(error), ErrorKind::Unavailable, "has changed nothing");
    client.put("job", "left").unwrap();
    assert_eq!(client.call("chores.take", ("job",)), Ok("left".to_owned()));
}

#[tokio::test]
async fn a_dropped_call_stops_waiting_though_the_cancel_overtakes_it() {
    let shell = Shell::serving();
    let client =
        tenon_client::Client::connect_with(&shell.url("default"), options()).await.unwrap();
    client.push("chores", "chores.rs", CHORES).await.unwrap();
    for is_asleep_first in [true, false] {
        let mut call = Box::pin(client.call::<String>("chores.take", ("job",)));
        assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        while is_asleep_first && client.list_calls(None).await.unwrap().total == 0 {}
        drop(call);
        // The call has begun by the time that a later request is answered.
        client.get("job").await.unwrap();
        let ended = async { while client.list_calls(None).await.unwrap().total > 0 {} };
        tokio::time::timeout(crate::PATIENCE, ended).await.unwrap();
    }
    // This one has the id that was cancelled, and must wait all the same.
    let supply = async {
        while client.list_calls(None).await.unwrap().total == 0 {}
        client.put("job", "done").await.unwrap();
    };
    let (taken, ()) = tokio::join!(client.call::<String>("chores.take", ("job",)), supply);
    assert_eq!(taken.unwrap(), "done");
}

#[test]
fn an_old_token_holds_for_its_grace_period_and_across_a_restart() {
    let (mut shell, _, oldest) = with_shop();
    let old: Url = shell.ok("tenant rotate shop --grace 1h").parse().unwrap();
    crash(&mut shell);
    let lingering = with_chores(&oldest);
    assert_has(&shell.ok("tenant show shop"), "old token works until");
    let operator = connect(&shell.url("admin"));
    operator.suspend_tenant("shop").unwrap();
    assert_fails(sign_in(&oldest), ErrorKind::Suspended, "suspended");
    operator.resume_tenant("shop").unwrap();

    let (waiter, _) = start_waiting(&old);
    let new = operator.rotate_token_with_grace("shop", Duration::from_secs(1)).unwrap();
    assert_fails(lingering.get("key"), ErrorKind::Unauthorized, "URL");
    assert_fails(waiter.join().unwrap(), ErrorKind::Unauthorized, "rotated");
    until(|| operator.tenant_info("shop").unwrap().connections == 0);
    assert_fails(sign_in(&old), ErrorKind::Unauthorized, "wrong");
    until(|| operator.tenant_info("shop").unwrap().old_token_until_ms.is_none());
    connect(&new).put("key", "").unwrap();
}

#[test]
fn the_operators_token_is_replaced_on_a_running_server_whether_leaked_or_lost() {
    let mut shell = Shell::serving();
    let leaked = shell.url("admin");
    let (thief, tenant) = (connect(&leaked), connect(&shell.url("default")));
    assert_fails(tenant.rotate_operator_token(), ErrorKind::Unauthorized, "only the operator");
    let lost: Url = shell.ok("operator rotate").parse().unwrap();
    assert!(lost == shell.url("admin") && lost != leaked);
    assert_fails(thief.list_tenants(), ErrorKind::Unauthorized, "URL");

    std::fs::remove_file(shell.path("tenon-data/admin.url")).unwrap();
    let found: Url = shell.ok("operator rotate --data tenon-data").parse().unwrap();
    assert_fails(sign_in(&lost), ErrorKind::Unauthorized, "wrong");
    crash(&mut shell);
    connect(&found).list_tenants().unwrap();

    shell.stop("TERM");
    assert_has(&shell.fails(1, "operator rotate --data tenon-data"), "no server is running");
    assert!(!shell.path("tenon-data/replace-admin-token").exists());
}

#[test]
fn a_request_for_an_operators_token_that_was_given_up_replaces_nothing() {
    let mut shell = Shell::serving();
    let (url, wish) = (shell.url("admin"), shell.path("tenon-data/replace-admin-token"));
    let said = shell.fails(1, "operator rotate --data .");
    assert!(said.contains("is no data folder") && !said.contains("delete"), "{said}");

    shell.signal("STOP");
    let asking = shell.command("operator rotate --data tenon-data").stderr(Stdio::piped()).spawn();
    let asking = asking.unwrap();
    until(|| wish.exists());
    succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", asking.id())]));
    assert_has(str::from_utf8(&asking.wait_with_output().unwrap().stderr).unwrap(), "interrupted");
    assert!(!wish.exists());

    // As a command that was killed leaves it.
    std::fs::write(&wish, "").unwrap();
    crash(&mut shell);
    assert!(!wish.exists());
    connect(&url).list_tenants().unwrap();
}

#[test]
fn a_reload_changes_the_certificate_for_new_connections_and_a_bad_file_changes_nothing() {
    let mut shell = Shell::new();
    let install = |shell: &Shell, ca: &str| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        [ca, "cert.pem"].into_iter().for_each(|name| shell.write(name, made.cert.pem()));
        shell.write("key.pem", made.signing_key.serialize_pem());
    };
    install(&shell, "old.pem");
    shell.serve("--tls-cert cert.pem --tls-key key.pem");
    let trusting = |ca: &str| {
        let options = Options { tls_ca: Some(shell.path(ca)), ..options() };
        Client::connect_with(&shell.url("default"), options)
    };
    let open = trusting("old.pem").unwrap();

    shell.write("key.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    let refusal = shell.fails(1, "reload --tls-ca old.pem");
    ["key.pem", "does not fit", "the old certificate stays"]
        .iter()
        .for_each(|it| assert_has(&refusal, it));
    install(&shell, "new.pem");
    assert_fails(open.reload_certificates(), ErrorKind::Unauthorized, "only the operator");
    shell.ok("reload --tls-ca old.pem");
    assert!(trusting("new.pem").is_ok() && trusting("old.pem").is_err());
    open.put("still", "open").unwrap();
    assert_has(&Shell::serving().fails(1, "reload"), "no certificate");
}

#[test]
fn a_rebuild_lists_what_this_version_refuses_and_changes_nothing() {
    let (mut shell, _, url) = with_shop();
    let aged = format!("{CHORES}\n// static OLD: u8 = 0;\n");
    with_chores(&shell.url("default"));
    with_chores(&url).push("aged", "aged.rs", &aged).unwrap();
    assert_eq!(shell.ok("ext rebuild"), "");
    assert_has(&shell.fails(1, &format!("ext rebuild --url {url}")), "only the operator");

    // Makes it a source that only an older gate would have let in.
    shell.stop("TERM");
    let options = tenon_store::Options::default().folder(shell.path("tenon-data/store"));
    let (store, sources) = (Store::open(options).unwrap(), Table::new(3));
    for (key, value) in store.reserved().iter(sources).map(Result::unwrap) {
        let mut value = value.to_vec();
        if let Some(at) = value.windows(13).position(|it| it == b"// static OLD") {
            value[at..at + 2].fill(b' ');
            store.reserved().put(sources, key, value).unwrap();
        }
    }
    store.close().unwrap();
    shell.serve("");

    let output = shell.command("ext rebuild").output().unwrap();
    let [listed, verdict] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(1));
    assert!(listed.starts_with("shop/aged, version 1\n") && listed.contains("static"), "{listed}");
    assert_has(&verdict, "1 of 3 extensions");
    let shop = connect(&Url { address: shell.url("admin").address, ..url });
    shop.call::<u64>("aged.spin", (1,)).unwrap();
}

#[test]
fn a_function_name_of_over_64_bytes_is_refused() {
    let shell = Shell::serving();
    let client = connect(&shell.url("default"));
    let push = |name: &str| client.push("long", "long.rs", &CHORES.replace("fail", name));
    assert_fails(push(&"é".repeat(33)), ErrorKind::Build, "over 64 bytes");
    assert_fails(push(&"f".repeat(65)), ErrorKind::Build, "over 64 bytes");
    push(&"f".repeat(64)).unwrap();
}

#[tokio::test]
async fn more_dropped_calls_than_the_server_remembers_cancels_for_all_stop_waiting() {
    const CALLS: u64 = 5000;
    let shell = Shell::serving();
    let client =
        tenon_client::Client::connect_with(&shell.url("default"), options()).await.unwrap();
    client.push("chores", "chores.rs", CHORES).await.unwrap();
    // Nothing leaves until this task yields, so the cancels travel right behind their calls.
    let mut context = Context::from_waker(Waker::noop());
    let start = |_| {
        let call = tokio::task::unconstrained(client.call::<String>("chores.take", ("job",)));
        let mut call = Box::pin(call);
        assert!(call.as_mut().poll(&mut context).is_pending());
        call
    };
    drop((0..CALLS).map(start).collect::<Vec<_>>());
    let all_ended = async {
        while client.tenant_info("default").await.unwrap().requests < CALLS {}
        while client.list_calls(None).await.unwrap().total > 0 {}
    };
    tokio::time::timeout(crate::PATIENCE / 2, all_ended).await.unwrap();
}

#[test]
fn a_push_under_way_installs_nothing_once_a_suspension_or_a_rotation_is_answered() {
    let (shell, operator, url) = with_shop();
    let builds = || operator.sample(&[]).unwrap().builds.running;
    for (name, command) in [("first", "suspend"), ("second", "rotate")] {
        let shop = connect(&url);
        let pusher = thread::spawn(move || shop.push(name, &format!("{name}.rs"), CHORES));
        until(|| builds() > 0 || pusher.is_finished());
        shell.ok(&format!("tenant {command} shop"));
        let answered = operator.list_extensions_of("shop").unwrap();
        until(|| builds() == 0);
        assert_eq!(operator.list_extensions_of("shop").unwrap(), answered);
        operator.resume_tenant("shop").unwrap();
    }
}

#[test]
fn the_operator_lists_any_tenants_extensions_and_a_tenant_only_its_own() {
    let (shell, operator, url) = with_shop();
    with_chores(&url);
    let other = connect(&shell.url("default"));
    assert_fails(other.list_extensions_of("shop"), ErrorKind::Unauthorized, "only the operator");
    assert_fails(operator.list_extensions(), ErrorKind::Invalid, "--tenant");
    operator.suspend_tenant("shop").unwrap();
    assert_eq!(shell.json("ext list --tenant shop")[0]["name"], "chores");
}

#[test]
fn a_restore_into_a_suspended_default_leaves_its_quotas_as_they_were() {
    let origin = Shell::serving();
    with_chores(&origin.url("default")).put("key", "").unwrap();
    origin.ok("backup copy");
    let restore = format!("restore {} --tenant default", origin.path("copy").display());
    let shell = Shell::serving();
    let (operator, url) = (connect(&shell.url("admin")), shell.url("default"));
    let quotas = || operator.tenant_info("default").unwrap().quotas;
    shell.ok("tenant update default --weight 3");
    let before = quotas();

    operator.suspend_tenant("default").unwrap();
    assert_has(&shell.fails(1, &restore), "tenon tenant resume default");
    assert!(shell.url("default") == url && quotas() == before);

    // Suspended half way, it can be neither filled nor emptied.
    operator.resume_tenant("default").unwrap();
    let mut restoring = shell.command(&restore).stderr(Stdio::null()).spawn().unwrap();
    until(|| quotas() != before || restoring.try_wait().unwrap().is_some());
    operator.suspend_tenant("default").unwrap();
    restoring.wait().unwrap();
    assert_eq!(quotas(), before);
}
