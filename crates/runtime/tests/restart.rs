//! Extensions over a store that is closed and opened again.

use tempfile::TempDir;
use tenon_runtime::{
    ErrorKind, Extensions, Runtime, SavedExtension, saved_extensions, sweep_extensions,
};
use tenon_sdk::abi;
use tenon_store::{Options, Store, Table};

const CODE: Table = Table::new(3);

/// A record of [`CODE`]: format, file name, source, ABI version, functions, warnings and dylib.
type Code = (u8, String, String, u32, Vec<[String; 3]>, String, Vec<u8>);

fn answering(number: u32) -> String {
    format!("use tenon_sdk::prelude::*;\n\npub async fn ask(_db: &Db) -> u32 {{ {number} }}\n")
}

fn runtime() -> Runtime {
    Runtime::in_folder(concat!(env!("CARGO_TARGET_TMPDIR"), "/runtime"))
}

/// Opens the store in `folder` for the length of `work`.
fn with_store<T>(folder: &TempDir, work: impl FnOnce(&Store) -> T) -> T {
    let options = Options::default().memory_bytes(64 << 20).folder(folder.path().join("store"));
    let store = Store::open(options).unwrap();
    let result = work(&store);
    store.close().unwrap();
    result
}

fn stored_code(store: &Store) -> Vec<(Vec<u8>, Code)> {
    let records = store.reserved().iter(CODE).map(Result::unwrap);
    records.map(|(key, value)| (key, postcard::from_bytes(&value).unwrap())).collect()
}

#[test]
fn extensions_come_back_with_their_versions_and_nothing_is_built() {
    let folder = tempfile::tempdir().unwrap();
    let (before, other) = with_store(&folder, |store| {
        let (runtime, other) = (runtime(), store.create_tenant().unwrap());
        let extensions = Extensions::open(&runtime, store, store).unwrap();
        extensions.push("gone", "a.rs", &answering(1)).unwrap();
        extensions.push("kept", "a.rs", &answering(1)).unwrap();
        extensions.push("kept", "a.rs", &answering(2)).unwrap();
        extensions.remove("gone").unwrap();
        let others = Extensions::open(&runtime, store, &other).unwrap();
        others.push("same", "a.rs", &answering(2)).unwrap();
        (extensions.list().unwrap(), other.id())
    });
    with_store(&folder, |store| {
        let builds = folder.path().join("builds");
        let runtime = Runtime::in_folder(&builds);
        let extensions = Extensions::open(&runtime, store, store).unwrap();
        let others = Extensions::open(&runtime, store, &store.tenant(other).unwrap()).unwrap();
        assert_eq!(extensions.list().unwrap(), before);
        assert_eq!((before.len(), before[0].version), (1, 2));
        assert_eq!((extensions.call("kept.ask", ()), others.call("same.ask", ())), (Ok(2), Ok(2)));
        assert_eq!((runtime.loaded_libraries(), stored_code(store).len()), (1, 2));
        assert_eq!(builds.read_dir().unwrap().count(), 0, "the compiler has made its cache");

        let (name, file_name) = ("same".to_owned(), "a.rs".to_owned());
        let saved = SavedExtension { name, file_name, source: answering(2) };
        assert_eq!(saved_extensions(store, other), Ok(vec![saved]));
        assert_eq!(extensions.push("kept", "a.rs", &answering(2)).unwrap().extension.version, 3);
    });
}

#[test]
fn a_shared_source_stays_until_its_last_tenant_has_gone() {
    with_store(&tempfile::tempdir().unwrap(), |store| {
        let (runtime, tenants) = (runtime(), [(); 2].map(|()| store.create_tenant().unwrap()));
        let both = tenants.each_ref().map(|it| Extensions::open(&runtime, store, it).unwrap());
        for extensions in &both {
            extensions.push("same", "a.rs", &answering(1)).unwrap();
        }
        both[0].clear().unwrap();
        sweep_extensions(store).unwrap();
        assert_eq!(stored_code(store).len(), 1);

        store.remove_tenant(tenants[1].id()).unwrap();
        let refusal = both[1].push("late", "a.rs", &answering(1)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unauthorized);
        sweep_extensions(store).unwrap();
        let left = (2..=4).flat_map(|table| store.reserved().iter(Table::new(table)));
        assert_eq!(left.count(), 0);
    });
}

#[test]
fn another_abi_is_rebuilt_and_a_failure_disables_that_extension_alone() {
    let folder = tempfile::tempdir().unwrap();
    with_store(&folder, |store| {
        let extensions = Extensions::open(&runtime(), store, store).unwrap();
        extensions.push("good", "good.rs", &answering(1)).unwrap();
        extensions.push("bad", "bad.rs", &answering(2)).unwrap();
        for (key, mut code) in stored_code(store) {
            code.3 = abi::VERSION + 1;
            code.2 = code.2.replace("{ 2 }", "{ no_longer_offered() }");
            store.reserved().put(CODE, key, postcard::to_stdvec(&code).unwrap()).unwrap();
        }
    });
    with_store(&folder, |store| {
        let extensions = Extensions::open(&runtime(), store, store).unwrap();
        assert_eq!(extensions.call("good.ask", ()), Ok(1));
        let current = stored_code(store).into_iter().filter(|(_, code)| code.3 == abi::VERSION);
        assert_eq!(current.map(|(_, code)| code.1).collect::<Vec<_>>(), ["good.rs"]);

        let refusal = extensions.call::<u32>("bad.ask", ()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        assert!(refusal.message().contains("no_longer_offered"), "{refusal}");
        assert_eq!(extensions.push("bad", "bad.rs", &answering(3)).unwrap().extension.version, 2);
        assert_eq!(extensions.call("bad.ask", ()), Ok(3));
    });
}

#[test]
fn a_record_of_a_later_format_is_refused() {
    with_store(&tempfile::tempdir().unwrap(), |store| {
        store.reserved().put(Table::new(2), store.id().0.to_be_bytes(), [200, 0]).unwrap();
        let refusal = Extensions::open(&runtime(), store, store).err().unwrap();
        assert!(refusal.message().contains("format 200"), "{refusal}");
    });
}
