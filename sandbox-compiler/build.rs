//! Embeds the source of the crates in `offered/`, with how to build them. A server builds them with
//! its own `rustc`, and has neither cargo nor a network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

fn main() {
    println!("cargo::rerun-if-changed=offered");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let metadata = metadata(&out.join("offered"));
    let by_id = |list: &Value| -> BTreeMap<String, Value> {
        items(list).map(|it| (text(&it["id"]).to_owned(), it.clone())).collect()
    };
    let graph = Graph {
        packages: by_id(&metadata["packages"]),
        nodes: by_id(&metadata["resolve"]["nodes"]),
    };
    let (mut ids, mut crates) = (Vec::new(), String::new());
    for (_, id) in graph.dependencies(text(&metadata["resolve"]["root"])) {
        graph.add(id, false, &mut ids, &mut crates);
    }
    fs::write(out.join("offered.rs"), format!("&[{crates}]")).unwrap();
}

/// Has cargo resolve the manifest, in a folder of its own. It fetches only what the workspace lacks.
fn metadata(folder: &Path) -> Value {
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("src/lib.rs"), "").unwrap();
    fs::copy("offered/manifest.toml", folder.join("Cargo.toml")).unwrap();
    fs::copy("offered/lock.toml", folder.join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env::var_os("CARGO").unwrap());
    cargo.args([
        "metadata",
        "--locked",
        "--format-version=1",
        "--filter-platform=x86_64-unknown-linux-gnu",
    ]);
    let output = cargo.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

struct Graph {
    packages: BTreeMap<String, Value>,
    nodes: BTreeMap<String, Value>,
}

impl Graph {
    /// The name and id of each. Cargo also lists optional ones that only a feature's name mentions.
    fn dependencies(&self, id: &str) -> impl Iterator<Item = (&str, &str)> {
        let is_used = |it: &&Value| {
            items(&it["dep_kinds"]).any(|kind| kind["kind"].is_null())
                && !text(&it["name"]).starts_with("embedded_io")
        };
        items(&self.nodes[id]["deps"])
            .filter(is_used)
            .map(|it| (text(&it["name"]), text(&it["pkg"])))
    }

    /// Appends a `Crate` after those that it needs, unless `ids` has it, and returns its position.
    fn add(
        &self,
        id: &str,
        is_for_host: bool,
        ids: &mut Vec<String>,
        crates: &mut String,
    ) -> usize {
        if let Some(position) = ids.iter().position(|known| known == id) {
            return position;
        }
        let package = &self.packages[id];
        let is_library = |it: &&Value| ["lib", "proc-macro"].contains(&text(&it["kind"][0]));
        let library = items(&package["targets"]).find(is_library).unwrap();
        let is_macro = library["kind"][0] == "proc-macro";
        let is_for_host = is_for_host || is_macro;
        let needs: Vec<_> = self
            .dependencies(id)
            .map(|(name, id)| (name, self.add(id, is_for_host, ids, crates)))
            .collect();
        let features: Vec<_> = items(&self.nodes[id]["features"]).map(text).collect();
        let [name, version, edition] =
            [&library["name"], &package["version"], &library["edition"]].map(text);
        let folder = Path::new(text(&package["manifest_path"])).parent().unwrap();
        let mut files = BTreeMap::new();
        match name {
            "memchr" => {
                _ = files
                    .insert("src/lib.rs".into(), fs::canonicalize("offered/memchr.rs").unwrap())
            }
            _ => collect(folder, &folder.join("src"), &mut files),
        }
        // A crate may have that as its documentation.
        files.extend(
            Some(("README.md".into(), folder.join("README.md"))).filter(|(_, it)| it.exists()),
        );
        let files: String = files
            .iter()
            .map(|(name, path)| format!("({name:?}, include_str!({path:?})),"))
            .collect();
        *crates += &format!(
            "Crate {{ name: {name:?}, version: {version:?}, edition: {edition:?}, is_macro: {is_macro}, \
             is_for_host: {is_for_host}, features: &{features:?}, needs: &{needs:?}, files: &[{files}] }},\n"
        );
        ids.push(id.to_owned());
        ids.len() - 1
    }
}

fn collect(root: &Path, folder: &Path, files: &mut BTreeMap<PathBuf, PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.to_string_lossy().ends_with("tests") {
            collect(root, &path, files);
        } else if path.extension().is_some_and(|it| it == "rs") {
            files.insert(path.strip_prefix(root).unwrap().to_owned(), path);
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
