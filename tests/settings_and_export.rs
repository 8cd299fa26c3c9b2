//! Settings from files and variables, logs, completions, and export and import, through the binary.

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "support/shell.rs"]
mod shell;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shell::{Shell, succeed};
use tenon_client::blocking::Client;
use tenon_client::{Entry, Expiry, Table};

/// In the year 2096.
const LATER_MS: u64 = 4_000_000_000_000;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The same text as Windows saves it, in UTF-8 and in UTF-16.
fn as_saved(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"));
    [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()]
}

fn write_certificate(shell: &Shell) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    shell.write("cert.pem", made.cert.pem());
    shell.write("key.pem", made.signing_key.serialize_pem());
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let mut shell = Shell::new();
    shell.write("t.toml", "workers = 1\nmemory = \"1g\"\nslow-call = \"1s\"\n");
    shell.env = [("TENON_CONFIG", "t.toml"), ("TENON_WORKERS", "2"), ("TENON_MEMORY", "2g")]
        .map(|(name, value)| (name, value.into()))
        .into();
    let expected = json!({
        "workers": { "value": "3", "from": "--workers" },
        "memory": { "value": "2g", "from": "TENON_MEMORY" },
        "slow-call": { "value": "1s", "from": "t.toml, line 3" },
    });
    assert_eq!(shell.json("serve --check --workers 3"), expected);
    assert!(!shell.path("tenon-data").exists());
}

#[test]
fn a_server_runs_by_its_file_whose_paths_start_at_its_own_folder() {
    let mut shell = Shell::new();
    fs::create_dir(shell.path("etc")).unwrap();
    shell.write("etc/t.toml", "data = 'data'\nshared-tier = 'tier'\nlisten = '127.0.0.1:0'");
    shell.env.push(("TENON_WORKERS", "3".into()));
    shell.start(&mut shell.command("serve --config etc/t.toml"));
    let operator = Client::connect(&fs::read_to_string(shell.path("etc/data/admin.url")).unwrap());
    assert_eq!(operator.unwrap().server_info().unwrap().workers.len(), 3);
    // The running server has the folder, and a check does not need it.
    assert_eq!(shell.json("serve --config etc/t.toml --check")["shared-tier"]["value"], "etc/tier");
}

#[test]
fn a_config_file_means_the_same_however_it_is_saved() {
    let shell = Shell::new();
    for file in as_saved("Slow_Call = '5ms'\nMEMORY = 1_000_000_000\ndurability = 'Off'\n") {
        shell.write("t.toml", file);
        let given = shell.json("serve --config t.toml --check");
        assert_eq!(given["slow-call"]["value"], "5ms");
        assert_eq!(given["memory"], json!({ "value": "1000000000", "from": "t.toml, line 3" }));
    }
}

#[test]
fn a_mistake_in_a_config_file_names_its_line_and_the_remedy() {
    let shell = Shell::new();
    for (line, remedy) in [
        (&b"memroy = '1g'"[..], r#"did you mean "memory"?"#),
        (b"appendonly = true", "--help"),
        (b"memory = 512MiB", "the file is TOML"),
        (b"memory = 'lots'", "write a size"),
        (b"durability = 'always'", "write one of sync, periodic, off"),
        (b"no-stealing = 'perhaps'", "true, false"),
        (b"listen = 7411", "HOST:PORT"),
        (b"listen = ['a', 'b']", "no array"),
        (b"slow-call = 10", "a unit"),
        (b"data = ''", "is empty"),
        (b"data = '~/tenon'", "whole path"),
        (b"data = 'caf\xe9'", "not UTF-8"),
        (b"[tls]\ncert = 'a'", "is a section"),
        (b"Workers = 2", "t.toml, line 1 too"),
        (b"disk-cache = '1g'", "needs shared-tier"),
        (b"disk-cache = 16\nshared-tier = 'tier'", "with its unit"),
        (b"memory = 8", "too low"),
        (b"advertise = 'a/b'", "cannot stand in a URL"),
        (b"shared-tier = 'ftp://a/b'", "unknown scheme"),
        (b"shared-tier = 's3:/b/x'", "lacks ://"),
        (b"listen = '0.0.0.0:7411'", "unencrypted"),
        (b"resp = '0.0.0.0:6379'", "unencrypted"),
        (b"resp = '127.0.0.1:7411'", "resp and listen cannot both"),
        (b"metrics = '0.0.0.0:7411'", "metrics and listen cannot both"),
        (b"durability = 'off'\nshared-tier = 'tier'", "nothing reaches"),
    ] {
        shell.write("t.toml", [b"workers = 1\n", line].concat());
        let said = shell.fails(2, "serve --config ./t.toml --check");
        assert_has(&said, "t.toml, line 2: ");
        assert_has(&said, remedy);
    }
    assert_has(&shell.fails(2, "serve --check --config /dev/zero"), "over the limit");
    assert_has(&shell.fails(2, "serve --check --config none.toml"), "cannot read none.toml");
}

#[test]
fn a_mistake_in_a_variable_names_it() {
    let mut shell = Shell::new();
    shell.env = vec![("TENON_WORKERS", "many".into())];
    assert_has(&shell.fails(2, "serve --check"), r#"TENON_WORKERS: workers cannot be "many""#);
    shell.env = vec![("TENON_MEMROY", "1g".into()), ("TENON_TLS_CA", "ca.pem".into())];
    let said = String::from_utf8(succeed(&mut shell.command("serve --check")).stderr).unwrap();
    assert_has(&said, "TENON_MEMROY is not used; did you mean TENON_MEMORY?");
    assert_eq!(said.lines().count(), 1);
    shell.env = vec![("TENON_WORKERS", "5000".into())];
    assert_has(
        &shell.fails(2, "serve --listen 127.0.0.1:0"),
        "TENON_WORKERS: a server has at most",
    );
    shell.env = vec![("TENON_DATA", "~/x".into())];
    assert_has(&shell.fails(2, "serve --check"), "TENON_DATA: only a shell expands");
}

#[test]
fn every_variable_that_tenon_does_not_read_gets_a_warning() {
    let shell = Shell::new();
    let warning = |name| {
        let said = succeed(shell.command("serve --check").env(name, "x")).stderr;
        let said = String::from_utf8(said).unwrap();
        said.split_once(&format!("{name} is not used; ")).map(|(_, remedy)| remedy.to_owned())
    };
    for (name, remedy) in [
        ("TENON_DATA_DIR", "TENON_DATA?"),
        ("TENON_MAX_MEMORY", "TENON_MEMORY?"),
        ("TENON_CONFG", "TENON_CONFIG?"),
        ("tenon_workers", "TENON_WORKERS?"),
        ("TENON_ZZZ", "--help"),
    ] {
        assert_has(&warning(name).expect(name), remedy);
    }
    assert_eq!(["TENON_URL", "TENON_RESP_AUTH"].map(warning), [None, None]);
}

#[test]
fn the_rules_between_settings_hold_across_sources() {
    let mut shell = Shell::new();
    write_certificate(&shell);
    shell.write("t.toml", "allow-plaintext = true");
    assert_has(&shell.fails(2, "serve --check --tls-cert cert.pem"), "needs tls-key");
    shell.env.push(("TENON_TLS_KEY", "key.pem".into()));
    assert_has(&shell.fails(2, "serve --check"), "TENON_TLS_KEY: tls-key needs tls-cert");
    let both = "serve --check --tls-cert cert.pem --config t.toml";
    assert_has(&shell.fails(2, both), "t.toml, line 1: allow-plaintext cannot be used with");
    shell.ok(&format!("{both} --allow-plaintext=false"));
}

#[test]
fn a_check_finds_what_would_stop_the_server_at_its_start() {
    let shell = Shell::new();
    assert_has(
        &shell.fails(2, "serve --check --memory 512"),
        "--memory: the memory limit is too low",
    );
    let no_files = "serve --check --tls-cert none.pem --tls-key key.pem";
    assert_has(&shell.fails(1, no_files), r#"--tls-cert: cannot use "none.pem""#);
}

#[test]
fn the_sample_file_loads_with_and_without_its_optional_lines() {
    let (shell, sample) = (Shell::new(), include_str!("../deploy/tenon.toml"));
    shell.write("t.toml", sample);
    assert_eq!(shell.json("serve --config t.toml --check")["data"]["value"], "/var/lib/tenon");
    write_certificate(&shell);
    shell.write("t.toml", sample.replace("\n# ", "\n## ").replace("\n#", "\n"));
    assert_eq!(shell.json("serve --config t.toml --check")["disk-cache"]["value"], "16GiB");
}

#[test]
fn the_manual_has_every_flag_of_serve() {
    let help = Shell::new().ok("serve -h");
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--"));
    let names: Vec<_> = flags.filter_map(|flag| flag.split([' ', '[']).next()).collect();
    assert!(names.contains(&"log-level"));
    for name in names.into_iter().filter(|name| !["url", "tls-ca"].contains(name)) {
        assert_has(include_str!("../docs/configuration.md"), &format!("--{name}"));
    }
}

#[test]
fn a_json_log_has_one_object_a_line_down_to_its_level_and_a_fatal_error_too() {
    let mut shell = Shell::new();
    let events = |log: &str| -> Vec<Value> {
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    shell.serve("--log-format json");
    shell.ok("tenant create shop");
    let refused = events(&shell.fails(1, "serve --listen 127.0.0.1:0 --log-format json"));
    assert_eq!(refused[0]["level"], "ERROR");
    assert_has(refused[0]["message"].as_str().unwrap(), "another server");
    let logged = events(&shell.stop("TERM").1);
    let created = logged.iter().find(|event| event["tenant"] == "shop").unwrap();
    assert_eq!(created["message"], "created a tenant");

    shell.serve("--log-format json --log-level warn --data other --durability off");
    let logged = events(&shell.stop("TERM").1);
    assert!(!logged.is_empty() && logged.iter().all(|event| event["level"] == "WARN"));
}

#[test]
fn sighup_brings_in_a_new_certificate_and_a_bad_one_changes_nothing() {
    let mut shell = Shell::new();
    write_certificate(&shell);
    shell.serve("--tls-cert cert.pem --tls-key key.pem");
    write_certificate(&shell);
    shell.fails(1, "put a b --tls-ca cert.pem");
    shell.signal("HUP");
    assert_has(&shell.await_log("reloaded the certificate"), "file=cert.pem");
    shell.ok("put a b --tls-ca cert.pem");

    shell.write("key.pem", "half written");
    shell.signal("HUP");
    assert_has(&shell.await_log("the old certificate stays"), "key.pem");
    assert_eq!(shell.ok("get a --tls-ca cert.pem"), "b");
}

#[test]
fn the_ready_line_names_each_address_and_sighup_without_tls_stops_nothing() {
    let mut shell = Shell::new();
    let line = shell.serve("--resp 127.0.0.1:0 --metrics 127.0.0.1:0");
    let start = format!("ready on {}, resp on ", shell.url("default").address);
    let rest = line.trim().strip_prefix(&start).and_then(|rest| rest.split_once(", metrics on "));
    let (resp, metrics) = rest.expect(&line);
    assert!(TcpStream::connect(resp).is_ok() && TcpStream::connect(metrics).is_ok());
    shell.signal("HUP");
    shell.await_log("no certificate to reload");
    assert_eq!(shell.stop("TERM").0, Some(0));
}

#[test]
fn bash_completes_commands_and_flags() {
    let shell = Shell::new();
    shell.write("tenon.bash", shell.ok("completions bash"));
    let script = "source tenon.bash; COMP_WORDS=(tenon serve --log-f); COMP_CWORD=2
        _tenon tenon --log-f serve; echo ${COMPREPLY[@]}";
    let completed = succeed(Command::new("bash").args(["-c", script]).current_dir(shell.path("")));
    assert_eq!(completed.stdout, b"--log-format\n");
    assert_has(&shell.ok("completions zsh"), "#compdef tenon");
}

fn connect(shell: &Shell) -> Client {
    Client::connect(&shell.url("default").to_string()).unwrap()
}

fn contents(client: &Client) -> Vec<Entry> {
    let mut entries: Vec<_> = client.scan_all().map(Result::unwrap).collect();
    entries.sort_by_key(|entry| (entry.table.number(), entry.key.clone()));
    entries
}

/// Lines of records whose keys are the numbers from 1 to `count`.
fn numbered(count: usize) -> String {
    (1..=count).map(|key| format!("{{\"key\":{key},\"value\":\"{key:0100}\"}}\n")).collect()
}

/// The number that follows `words` in `text`.
#[track_caller]
fn number_after(words: &str, text: &str) -> usize {
    let (_, rest) = text.split_once(words).expect(text);
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// Starts an import of standard input, and waits until it has stored the `count` records that it has got.
fn import_under_way(shell: &Shell, count: usize) -> Child {
    let mut command = shell.command("import -");
    let mut import = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    import.stdin.as_mut().unwrap().write_all(numbered(count).as_bytes()).unwrap();
    let (client, deadline) = (connect(shell), Instant::now() + Duration::from_secs(60));
    while client.get(count.to_string()).unwrap().is_none() {
        assert!(Instant::now() < deadline, "nothing is stored before the input ends");
    }
    import
}

#[test]
fn every_table_byte_and_expiry_survives_an_export_piped_into_another_tenant() {
    let shell = Shell::serving();
    let client = connect(&shell);
    let entry = |table, key: &[u8], value: &[u8], expires_at_ms| {
        let (table, key, value) = (Table::new(table), key.into(), value.into());
        Entry { table, key, value, expires_at_ms }
    };
    let all_bytes: Vec<_> = (0..=255).cycle().take(3 << 20).collect();
    let expected = [
        entry(0, b"", b"", None),
        entry(0, b"greeting", "héllo \"you\"\n".as_bytes(), Some(LATER_MS)),
        entry(7, b"greeting", br#"{"hex":"00"}"#, None),
        entry(7, b"\xff\x00\x1b", &all_bytes, None),
        entry(u32::MAX, b"bank.open\0once", b"\x01", Some(LATER_MS + 1)),
    ];
    for Entry { table, key, value, expires_at_ms } in &expected {
        let expiry = expires_at_ms.map_or(Expiry::Never, Expiry::AtMs);
        client.table(*table).put_expiring(key, value, expiry).unwrap();
    }
    assert_has(
        &shell.ok("export"),
        r#"{"key":"greeting","value":"héllo \"you\"\n","expires_at_ms":4"#,
    );

    let copy = shell.ok("tenant create copy");
    assert_eq!(shell.ok(&format!("export --url {copy}")).lines().count(), 2);
    let mut export = shell.command("export").stdout(Stdio::piped()).spawn().unwrap();
    succeed(shell.command(&format!("import - --url {copy}")).stdin(export.stdout.take().unwrap()));
    assert!(export.wait().unwrap().success());
    assert!(contents(&Client::connect(&copy).unwrap()) == expected);
}

#[test]
fn typed_lines_import_however_they_are_saved_and_the_last_of_a_key_wins() {
    let shell = Shell::serving();
    let lines = r#"{"key":"a","value":"first"}
        {"key":"a","value":"é"}
        {"key":"a","value":"gone","expires_at_ms":1000000000000}"#;
    for file in as_saved(lines) {
        shell.ok("put a old");
        shell.write("in.jsonl", file);
        let said =
            String::from_utf8(succeed(&mut shell.command("import in.jsonl")).stderr).unwrap();
        assert_has(&said, "imported 2 records, leaving out 1 that had expired");
        assert_eq!(shell.ok("get a"), "é");
    }
}

#[test]
fn a_bad_line_stops_a_file_before_it_starts_and_a_stream_at_that_line() {
    let shell = Shell::serving();
    shell.write("in.jsonl", numbered(5000) + "{\"key\":\"a\"}\n{\"key\":\"b\",\"value\":1}");
    let said = shell.fails(1, "import in.jsonl");
    assert_has(&said, "in.jsonl, line 5001: \"value\" is missing");
    assert_has(&said, "nothing was imported");
    assert_eq!(shell.ok("scan"), "");

    let file = File::open(shell.path("in.jsonl")).unwrap();
    let output = shell.command("import -").stdin(file).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(&said, "standard input, line 5001");
    assert_has(&said, "lines 1 to 5000 were imported (5000 records), and no later line");
    assert_eq!(shell.ok("export").lines().count(), 5002);
}

#[test]
fn an_export_that_is_cut_short_is_refused_with_no_server() {
    let mut shell = Shell::serving();
    shell.ok("put a b");
    let whole = shell.ok("export");
    let full_disk = shell.command("export").stdout(File::create("/dev/full").unwrap()).output();
    assert_has(&String::from_utf8(full_disk.unwrap().stderr).unwrap(), "cut short");
    shell.stop("TERM");
    shell.write("whole.jsonl", &whole);
    assert_eq!(shell.ok("import --check whole.jsonl"), "1 record can be imported\n");
    shell.write("cut.jsonl", whole.split_inclusive('\n').take(2).collect::<String>());
    assert_has(&shell.fails(1, "import --check cut.jsonl"), "cut short");
}

#[test]
fn an_import_that_meets_the_quota_has_stored_just_the_lines_that_it_names() {
    let shell = Shell::serving();
    shell.ok("tenant update default --quota 1MiB");
    shell.write("in.jsonl", numbered(20_000));
    let said = shell.fails(1, "import in.jsonl");
    assert_has(&said, "quota");
    let mut keys: Vec<usize> = shell.ok("scan").lines().map(|key| key.parse().unwrap()).collect();
    keys.sort_unstable();
    assert!(keys.into_iter().eq(1..=number_after("lines 1 to ", &said)), "{said}");
}

#[test]
fn an_import_that_is_interrupted_while_its_input_is_silent_says_how_far_it_came() {
    let shell = Shell::serving();
    let mut import = import_under_way(&shell, 5000);
    let _still_open = import.stdin.take();
    succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", import.id())]));
    let said = String::from_utf8(import.wait_with_output().unwrap().stderr).unwrap();
    assert_has(&said, "interrupted");
    assert_eq!(number_after("lines 1 to ", &said), shell.ok("scan").lines().count());
}

#[test]
fn an_import_that_loses_a_reply_names_the_lines_that_are_in_doubt() {
    let shell = Shell::serving();
    let (mut url, relay) = (shell.url("default"), TcpListener::bind("127.0.0.1:0").unwrap());
    let server = TcpStream::connect(&url.address).unwrap();
    url.address = relay.local_addr().unwrap().to_string();
    // The first batch has under 640 kB, so the connection ends within the second.
    let relaying = thread::spawn(move || {
        let (client, _) = relay.accept().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            io::copy(&mut (&client).take(640_000), &mut &server).unwrap();
            server.shutdown(Shutdown::Both).unwrap();
        });
    });
    shell.write("in.jsonl", numbered(10_000));
    let said = shell.fails(1, &format!("import in.jsonl --url {url}"));
    relaying.join().unwrap();
    assert_has(
        &said,
        "(4096 records), either all or none of lines 4097 to 8192 were, and no later",
    );
    assert_eq!(shell.ok("scan").lines().count(), 4096);
}

#[test]
fn a_tenant_with_a_rate_is_imported_exported_and_scanned_whole() {
    let shell = Shell::serving();
    shell.ok("tenant update default --rate 3");
    shell.write(
        "in.jsonl",
        numbered(5) + &format!("{{\"key\":0,\"value\":\"{}\"}}\n", "x".repeat(1 << 20)).repeat(6),
    );
    let client = connect(&shell);
    let use_up_rate = || while client.get("none").is_ok() {};
    use_up_rate();
    shell.ok("import in.jsonl");
    use_up_rate();
    assert_eq!(shell.ok("export").lines().count(), 8);
    use_up_rate();
    assert_eq!(shell.ok("scan").lines().count(), 6);
}

#[test]
fn half_of_a_surrogate_pair_in_utf_16_is_refused_at_its_line() {
    let shell = Shell::new();
    let text = "\u{feff}{\"key\":1,\"value\":\"\u{fffd}😀\"}\n{\"key\":2,\"value\":\"?\"}\n";
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let save = |unit| {
            let units = text.encode_utf16().map(|it| if it == u16::from(b'?') { unit } else { it });
            shell.write("in.jsonl", units.flat_map(to_bytes).collect::<Vec<_>>());
        };
        save(0x41);
        assert_has(&shell.ok("import --check in.jsonl"), "2 records");
        save(0xd800);
        let said = shell.fails(1, "import --check in.jsonl");
        assert_has(&said, "line 2: this is not UTF-8, or it is broken UTF-16");
    }
}

#[test]
fn an_expiry_in_microseconds_is_refused_unless_an_export_has_it() {
    let shell = Shell::serving();
    connect(&shell).put_expiring("a", "b", Expiry::AtMs(100_000_000_000_000)).unwrap();
    let export = shell.ok("export");
    shell.write("in.jsonl", &export);
    shell.ok("import --check in.jsonl");
    shell.write("in.jsonl", export.lines().nth(1).unwrap());
    assert_has(&shell.fails(1, "import --check in.jsonl"), "not microseconds");
}

#[test]
fn files_that_each_have_a_byte_order_mark_import_when_they_are_joined() {
    let shell = Shell::new();
    for file in as_saved(&numbered(2)) {
        shell.write("in.jsonl", file.repeat(2));
        assert_has(&shell.ok("import --check in.jsonl"), "4 records");
    }
}

#[test]
fn a_slow_pipe_is_stored_as_it_comes() {
    let shell = Shell::serving();
    let said = import_under_way(&shell, 2).wait_with_output().unwrap().stderr;
    assert_has(str::from_utf8(&said).unwrap(), "imported 2 records");
}
