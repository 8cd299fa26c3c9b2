//! A server whose data outgrows its memory and its disk cache, over a folder and over real S3.

mod support {
    pub mod disk;
    pub mod s3;
    #[allow(dead_code, reason = "each test binary uses a part")]
    pub mod shell;
}

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use support::disk::size;
use support::s3::S3;
use support::shell::Shell;
use tenon_client::ErrorKind;
use tenon_client::blocking::Client;
use tenon_server::STORE_FOLDER;

const MIB: u64 = 1 << 20;
const BOUNDS: &str = "--memory 64MiB --disk-cache 16MiB";
const VALUE_BYTES: usize = 32 << 10;

/// 128 MiB of them.
const RECORDS: u64 = 4096;
const DATA_BYTES: u64 = RECORDS * VALUE_BYTES as u64;

/// The cache, the space that the store reserves ahead, and the segments still being written.
const LOCAL_BYTES: u64 = (16 + 32 + 8) * MIB;

fn value(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(VALUE_BYTES / 8)
}

fn connect(shell: &Shell) -> Client {
    let url = fs::read_to_string(shell.path("tenon-data/default.url")).unwrap();
    Client::connect(&url).unwrap().with_timeout(Duration::from_secs(120))
}

fn write(shell: &Shell, numbers: Range<u64>) {
    let client = connect(shell);
    for chunk in Vec::from_iter(numbers).chunks(32) {
        let mut pipeline = client.pipeline();
        chunk.iter().for_each(|&number| _ = pipeline.put(number.to_string(), value(number)));
        pipeline.run().unwrap().check().unwrap();
    }
}

fn verify(shell: &Shell, numbers: impl IntoIterator<Item = u64>) {
    let client = connect(shell);
    for chunk in Vec::from_iter(numbers).chunks(32) {
        let values = client.get_many(chunk.iter().map(u64::to_string)).unwrap();
        assert!(values.into_iter().eq(chunk.iter().map(|&it| Some(value(it)))), "{chunk:?}");
    }
}

#[track_caller]
fn wait_until_under(folder: &Path, limit_bytes: u64) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while size(folder) > limit_bytes {
        assert!(Instant::now() < deadline, "{folder:?} stays at {} MiB", size(folder) / MIB);
        thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
fn wait_until_the_disk_is_a_cache(shell: &Shell) {
    wait_until_under(&shell.path("tenon-data").join(STORE_FOLDER), LOCAL_BYTES);
}

/// Deletes all but every eighth record, and sees the tier shrink to a third.
fn thin_out(shell: &Shell, tier_folder: &Path) {
    assert!(size(tier_folder) >= DATA_BYTES - LOCAL_BYTES);
    let mut pipeline = connect(shell).pipeline();
    (0..RECORDS).filter(|it| it % 8 != 0).for_each(|it| _ = pipeline.delete(it.to_string()));
    pipeline.run().unwrap().check().unwrap();
    wait_until_under(tier_folder, DATA_BYTES / 3);
}

fn verify_thinned(shell: &Shell) {
    verify(shell, (0..RECORDS).step_by(8));
    assert_eq!(connect(shell).scan_keys().map(Result::unwrap).count() as u64, RECORDS / 8);
}

#[test]
fn a_folder_tier_holds_what_memory_and_disk_do_not_and_shrinks_after_deletes() {
    let (mut shell, flags) = (Shell::new(), format!("--shared-tier tier {BOUNDS}"));
    shell.serve(&flags);
    write(&shell, 0..RECORDS);
    wait_until_the_disk_is_a_cache(&shell);
    verify(&shell, 0..RECORDS);

    shell.stop("KILL");
    assert!(shell.ok("check tenon-data --shared-tier tier").contains("no damage"));
    shell.serve(&flags);
    verify(&shell, 0..RECORDS);
    wait_until_the_disk_is_a_cache(&shell);
    shell.ok("backup copy");

    thin_out(&shell, &shell.path("tier"));
    shell.stop("KILL");
    shell.serve(&flags);
    verify_thinned(&shell);

    let mut restored = Shell::new();
    restored.ok(&format!("restore {} --data tenon-data", shell.path("copy").display()));
    drop(shell);
    restored.serve("");
    verify(&restored, 0..RECORDS);
}

#[test]
#[ignore = "needs minio; run scripts/test-with-peers"]
fn an_s3_tier_that_stops_and_starts_loses_nothing() {
    let mut s3 = S3::new();
    s3.start();
    let (mut shell, flags) = (Shell::new(), format!("--shared-tier {} {BOUNDS}", s3.url("tier")));
    shell.env = s3.env();
    shell.serve(&flags);
    let before_outage = RECORDS * 7 / 8;
    write(&shell, 0..before_outage);
    wait_until_the_disk_is_a_cache(&shell);

    s3.stop();
    write(&shell, before_outage..RECORDS);
    let client = connect(&shell);
    let mut refusals = (0..before_outage).filter_map(|number| {
        let found = client.get(number.to_string());
        found.map(|found| assert!(found == Some(value(number)), "{number}")).err()
    });
    let refusal = refusals.next().expect("some records are only in the tier");
    assert_eq!(refusal.kind(), ErrorKind::Unavailable, "{refusal}");

    s3.start();
    verify(&shell, 0..RECORDS);
    wait_until_the_disk_is_a_cache(&shell);
    let log = shell.stop("KILL").1;
    assert!(!format!("{refusal} {log}").contains(S3::SECRET));
    shell.serve(&flags);
    verify(&shell, 0..RECORDS);

    thin_out(&shell, &s3.folder("tier"));
    verify_thinned(&shell);
}

#[test]
#[ignore = "needs minio; run scripts/test-with-peers"]
fn a_backup_goes_to_s3_and_comes_back() {
    let mut s3 = S3::new();
    let (mut origin, mut restored, url) = (Shell::serving(), Shell::new(), s3.url("copy"));
    (origin.env, restored.env) = (s3.env(), s3.env());
    write(&origin, 0..256);
    s3.start();
    origin.ok(&format!("backup {url}"));
    assert!(origin.fails(1, &format!("backup {url}")).contains("holds a backup already"));

    restored.ok(&format!("restore {url} --data tenon-data"));
    restored.serve("");
    verify(&restored, 0..256);

    origin.env.push(("AWS_SECRET_ACCESS_KEY", "mistaken-secret".into()));
    let refusal = origin.fails(1, &format!("backup {}", s3.url("other")));
    assert!(refusal.contains("403") && !refusal.contains("mistaken-secret"), "{refusal}");
    s3.stop();
    assert!(restored.fails(1, &format!("restore {url} --data new")).contains("cannot read"));
}
