//! `tenon ext new`: makes a cargo project for one extension.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tenon_runtime::check_name;

use crate::output::{self, escape};

/// Each file's name and text, with `{name}`, `{tenon-sdk}` and `{tenon-test}` to be filled in.
const FILES: [(&str, &str); 4] = [
    ("Cargo.toml", include_str!("../../template/manifest.toml")),
    ("src/{name}.rs", include_str!("../../template/extension.rs.in")),
    ("tests/calls.rs", include_str!("../../template/calls.rs.in")),
    (".gitignore", "/target\n/tenon-data\n"),
];

/// The crates that the project itself uses.
const RESERVED: [&str; 8] =
    ["alloc", "core", "serde", "std", "tenon_sdk", "tenon_test", "test", "zerocopy"];

#[derive(clap::Args)]
pub struct New {
    /// The extension's name, and that of the folder to make
    name: String,
    /// Tenon's source, as a folder or a git URL [default: the folder that this program was built from]
    #[arg(long, value_name = "PLACE")]
    tenon: Option<String>,
}

impl New {
    pub fn run(self) -> Result<()> {
        let Self { name, .. } = &self;
        check_name("an extension", name)?;
        ensure!(
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && !RESERVED.contains(&name.replace('-', "_").as_str()),
            "cargo cannot have a package named {name:?}; choose another name"
        );
        let (sdk, test) = (self.dependency("sdk")?, self.dependency("test")?);
        let fill = |text: &str| {
            text.replace("{name}", name).replace("{tenon-sdk}", &sdk).replace("{tenon-test}", &test)
        };
        fs::create_dir(name).with_context(|| format!("cannot make the folder {name}"))?;
        for (file, text) in FILES {
            let path = Path::new(name).join(fill(file));
            fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| fs::write(&path, fill(text)))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let steps =
            format!("  (cd {name} && cargo test)\n  tenon ext push --watch {name}/src/{name}.rs");
        output::note(format_args!(
            "made {name}/; to test it, or to push it on each save:\n{steps}"
        ));
        Ok(())
    }

    /// Where cargo finds one of Tenon's crates, as the inside of a TOML table.
    fn dependency(&self, folder: &str) -> Result<String> {
        // A JSON string is a TOML string too.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let root = match &self.tenon {
            Some(url) if url.contains("://") => return Ok(format!("git = {}", quoted(url))),
            Some(root) => PathBuf::from(root),
            None => Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."),
        };
        let path = root.join("crates").join(folder).canonicalize().ok();
        let path = path.as_deref().and_then(Path::to_str).with_context(|| {
            let root = escape::line(&root.to_string_lossy());
            format!("Tenon's source is not in {root}; give its folder or git URL with --tenon")
        })?;
        Ok(format!("path = {}", quoted(path)))
    }
}
