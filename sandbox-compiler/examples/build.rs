//! Builds the extensions named on the command line, and prints what each offers and how long it took.

use std::time::Instant;
use std::{env, fs};

use tenon_sandbox_compiler::{Compiler, default_cache_dir};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let compiler = Compiler::new(default_cache_dir()?);
    let start = Instant::now();
    compiler.prepare()?;
    println!("prepared in {:.0?}", start.elapsed());
    for file in env::args().skip(1) {
        let start = Instant::now();
        match compiler.build(&file, &fs::read_to_string(&file)?) {
            Ok(artifact) => {
                println!("{file}: {} bytes in {:.0?}", artifact.dylib.len(), start.elapsed());
                for function in artifact.functions {
                    println!("  {}{}", function.name, function.signature);
                }
                artifact.warnings.lines().for_each(|line| eprintln!("{line}"));
            }
            Err(error) => eprintln!("{error}\n{file}: failed in {:.0?}", start.elapsed()),
        }
    }
    Ok(())
}
