//! Checks the MIR of the tenant's crate for what syntax hides: coercions, and the types of values
//! that come out of the standard library.
//!
//! The MIR must be unoptimized. Optimizing inlines the library's own pointers into it, where
//! they look like the tenant's, and may delete a coercion that has misled the borrow checker.
//!
//! Its text is no stable format. What [`text`] does not recognize is refused, and the canaries
//! show on each toolchain that [`rules`] still sees what it should.

mod rules;
mod text;

use std::collections::HashSet;

pub(crate) use self::rules::Finding;
use super::{Interface, Outline};
use crate::diagnostic::{Diagnostic, SHOWN_LIMIT};

/// Checks `mir`, in which the tenant's file goes by `file_name`.
pub(crate) fn check(
    mir: &str,
    file_name: &str,
    outline: &Outline,
    interface: &Interface,
) -> Result<(), Vec<Diagnostic>> {
    let unreadable = || vec![Finding::Unreadable.diagnostic(None)];
    let mut unseen: HashSet<_> = interface.callables.iter().map(|it| &it.function.name).collect();
    let mut found = Vec::new();
    for body in text::bodies(mir, file_name) {
        let body = body.ok_or_else(unreadable)?;
        if let Some(outermost) = body.path.first() {
            unseen.remove(outermost);
        }
        if found.len() <= SHOWN_LIMIT && !outline.is_derived(&body.path) {
            found.extend(rules::check(&body).err().map(|it| (outline.locate(&body.path), it)));
        }
    }
    if found.is_empty() {
        // `rustc` may spell a name outside ASCII in another way.
        return if unseen.iter().any(|name| name.is_ascii()) { Err(unreadable()) } else { Ok(()) };
    }
    // A function's closures and constants have bodies of their own.
    found.sort_by_key(|(item, _)| item.as_ref().map(|(_, place)| place.start));
    found.dedup();
    Err(found.into_iter().map(|(item, finding)| finding.diagnostic(item)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate;
    use crate::source::Source;

    fn finding(mir: &str) -> Option<String> {
        let admitted = gate::check(Source::new("a.rs", "pub async fn run(_: &Db) {}").unwrap());
        let gate::Admitted { interface: Ok(interface), outline, .. } = admitted.unwrap() else {
            panic!("the file parses")
        };
        check(mir, "a.rs", &outline, &interface).err().map(|errors| errors[0].title.clone())
    }

    fn run(line: &str) -> String {
        format!("fn run(_1: &Db) -> () {{\n    {line}\n}}\n")
    }

    #[test]
    fn text_of_an_unknown_form_is_refused() {
        assert_eq!(finding(&run("_2 = copy _3 as u8 (IntToInt);")), None);
        for mir in [
            String::new(),
            run("return;").replace("fn run", "fn other"),
            run("return;").replace("\n}", ""),
            run("return;").replace("    ", "\t"),
            run("return;") + "static COUNT: u8 = {\n}\n",
            run("return;") + "alloc1 (fn: run)\n",
            run("_2 = const \"never ends;"),
            run("_2 = copy _3 as u8 (NewKindOfCast);"),
        ] {
            assert_eq!(finding(&mir).as_deref(), Some(Finding::Unreadable.title()), "{mir}");
        }
    }

    /// The rules on the source refuse `{:p}` first, so no file can show this.
    #[test]
    fn formatting_an_address_is_refused_a_second_time() {
        let call = "_2 = core::fmt::rt::Argument::<'_>::new_pointer::<&u8>(copy _3) -> bb1;";
        assert_eq!(finding(&run(call)).as_deref(), Some(Finding::Address.title()));
    }
}
