//! `tenon check`: verifies a stopped server's data folder, and salvages what is whole.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tenon_server::STORE_FOLDER;
use tenon_store::Checked;

use crate::new_folder;
use crate::output::{self, Format, escape, progress};

#[derive(clap::Args)]
pub struct Check {
    /// The data folder, in which nothing is changed
    #[arg(value_name = "DIR")]
    data: PathBuf,
    /// The shared tier that the server was run with
    #[arg(long, value_name = "URL")]
    shared_tier: Option<String>,
    /// Copy all that is whole into a new data folder
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let (store, data) = (self.data.join(STORE_FOLDER), self.data.display());
        ensure!(store.is_dir(), "{data} holds no store; name the folder given to `serve --data`");
        let tier = self.shared_tier.as_deref().map(tenon_tier::open).transpose()?;
        let check = |salvage_into: Option<&Path>| {
            Ok(tenon_store::check(&store, tier, salvage_into, &mut progress::follower("checking"))?)
        };
        let checked = match &self.salvage {
            Some(new) => new_folder::make(new, |salvage_into| check(Some(salvage_into)))?,
            None => check(None)?,
        };

        // A reader that closes the pipe early must not turn damage into success.
        let printed = self.print(&checked);
        if let Some(new) = &self.salvage {
            output::note(format_args!("salvaged into {}", new.display()));
        }
        match (checked.damage.is_empty(), &self.salvage) {
            (true, _) => printed,
            (false, Some(_)) => bail!("{data} is damaged"),
            (false, None) => {
                bail!("{data} is damaged; restore a backup, or keep what is whole with --salvage")
            }
        }
    }

    fn print(&self, checked: &Checked) -> Result<()> {
        let Checked { segments, records, lost_records, torn_tail, damage, .. } = checked;
        if self.format.json {
            return output::print_json(&json!({
                "segments": segments,
                "records": records,
                "lost_records": lost_records,
                "torn_tail": torn_tail,
                "damage": damage,
            }));
        }
        let torn = torn_tail.iter().map(|finding| ("torn tail", finding));
        for (kind, finding) in torn.chain(damage.iter().map(|finding| ("damage", finding))) {
            output::print(format_args!("{kind}: {}", escape::line(finding)))?;
        }
        let verdict = match damage.is_empty() {
            true => "no damage".to_owned(),
            false => format!("{lost_records} known to be lost"),
        };
        output::print(format_args!("{segments} segments, {records} records, {verdict}"))
    }
}
