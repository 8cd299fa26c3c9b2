#![debugger_visualizer(natvis_file = "other.xml")]
#![doc = include_str!("README.md")]

mod other;

#[path = "elsewhere.rs"]
mod inline {}

include!("other.rs");

const HOME: &str = concat!(r#env!("HOME"), "/");

global_asm!("nop");
