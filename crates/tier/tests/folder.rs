//! The contract of a tier, on a folder, and the URLs that are refused.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

#[test]
fn objects_are_stored_replaced_read_in_part_and_removed() {
    let root = tempfile::tempdir().unwrap();
    let tier = tenon_tier::open(&format!("file://{}", root.path().display())).unwrap();
    tier.put("a", b"first".to_vec()).unwrap();
    tier.put("a", b"second".to_vec()).unwrap();
    assert_eq!(tier.get("a", None).unwrap(), b"second");
    assert_eq!(tier.get("a", Some(1..4)).unwrap(), b"eco");
    assert_eq!(fs::read(tier.describe("a")).unwrap(), b"second");
    tier.delete("a").unwrap();
    tier.delete("a").unwrap();
    assert_eq!(tier.get("a", None).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_missing_folder_is_made_by_the_first_write_for_its_user_alone() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("aside")).unwrap();
    let tier = tenon_tier::open(&format!("{}/aside/../né 100%/#1/", root.path().display()));
    let (tier, folder) = (tier.unwrap(), root.path().join("né 100%/#1"));
    assert_eq!(tier.get("a", None).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!folder.exists());
    tier.put("a", vec![1]).unwrap();
    assert_eq!(fs::read(folder.join("a")).unwrap(), [1]);
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_tier_is_opened_used_and_dropped_inside_another_runtime() {
    let root = tempfile::tempdir().unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let tier = tenon_tier::open(root.path().to_str().unwrap()).unwrap();
        tier.put("a", vec![1]).unwrap();
        assert_eq!(tier.get("a", None).unwrap(), [1]);
    });
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (url, cause) in [
        ("", "is empty"),
        ("s3:///secret", "lacks a bucket"),
        ("s3://key:secret/more@bucket", "is malformed"),
        ("s3://key:secret@bucket/prefix", "in the environment"),
        ("az://container?sig=secret", "in the environment"),
        ("tenon://admin:secret@127.0.0.1", "unknown scheme"),
        ("file://secret/folder", "names a host"),
        (file.path().to_str().unwrap(), "not a directory"),
    ] {
        let message = tenon_tier::open(url).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{url}: {message}");
    }
}
