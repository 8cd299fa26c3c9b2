#![debugger_visualizer(natvis_file = "other.xml")]
#![doc = include_str!("README.md")]

mod other;

#[path = "elsewhere.rs"]
mod inline {}

include!("other.rs");

const HOME: &str = concat!(r#env!("HOME"), "/");

macro_rules! declare {
    ($name:ident $body:tt) => { mod $name $body };
}

global_asm!("nop");

spliced! #[cfg(test)] mod tests {} { mod inner {} }
