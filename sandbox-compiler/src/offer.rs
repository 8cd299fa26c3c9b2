//! All that an extension may import. The list is enforced twice.
//!
//! The gate checks the paths that it can see, so as to explain a refusal. And the file is compiled
//! against *facades*: crates named `core`, `alloc` and `tenon_sdk` that re-export only these names.
//! So no glob, rename or macro can reach another: to `rustc`, there is none.

/// A crate, as far as an extension sees it.
pub(crate) struct Offer {
    pub name: &'static str,
    /// Items, and modules with all that is in them. Spaces part the names.
    whole: &'static [&'static str],
    /// Modules with only some of their items.
    partial: &'static [(&'static str, &'static str)],
}

/// How much of the offer a kit holds. The whole takes half a minute to build, so that waits for the
/// first file that needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Extent {
    #[default]
    Plain,
    /// With serde, zerocopy and what the SDK builds on them.
    Typed,
}

/// What the SDK has only then.
const TYPED_SDK: &str = "AsKey Key OrderedMap Prefix Scan View decode encode";

/// A file needs [`Extent::Typed`] if it has one of these words, or imports from [`TYPED_SDK`].
const TYPED_WORDS: &str = "Deserialize FromBytes IntoBytes OrderedMap Serialize load save \
    save_until serde view view_mut zerocopy";

/// The crates that have no facade, since their derives name what is hidden in them. In its place
/// the gate lets a file name them only in a path to one of these items.
pub(crate) const DIRECT: [(&str, &str); 2] = [
    ("serde", "Deserialize Serialize de::DeserializeOwned"),
    ("zerocopy", "FromBytes FromZeros Immutable IntoBytes KnownLayout Unaligned"),
];

impl Extent {
    /// What a file needs for having `word` in it.
    pub fn is_needed_for(word: &str) -> bool {
        TYPED_WORDS.split_whitespace().any(|it| it == word)
    }

    pub fn is_needed_to_import(item: &str) -> bool {
        TYPED_SDK.split(' ').any(|it| it == item)
    }

    /// Those of [`DIRECT`] that it has.
    pub fn crates(self) -> &'static [&'static str] {
        if self == Self::Typed { &["serde", "zerocopy"] } else { &[] }
    }
}

/// The macros that need no import. Those that read files or the environment are left out.
const MACROS: &str = "assert assert_eq assert_ne cfg column compile_error concat debug_assert \
    debug_assert_eq debug_assert_ne file format_args line matches module_path panic stringify \
    todo unimplemented unreachable write writeln";

/// The other names that need no import.
const PRELUDE: &str = "AsMut AsRef Clone Copy Debug Default \
    DoubleEndedIterator Drop Eq Err ExactSizeIterator Extend Fn FnMut FnOnce From FromIterator \
    Future Hash Into IntoFuture IntoIterator Iterator None Ok Option Ord PartialEq PartialOrd \
    Result Send Sized Some Sync TryFrom TryInto Unpin align_of align_of_val derive drop size_of \
    size_of_val test";

/// Of `fmt`, all but `Pointer`, which prints an address, and the functions, one of which takes `dyn`.
const FMT: &str = "Alignment Arguments Binary Debug DebugList DebugMap DebugSet DebugStruct \
    DebugTuple Display Error Formatter LowerExp LowerHex Octal Result UpperExp UpperHex Write";

/// The crates that an extension may name.
pub(crate) const OFFERS: [Offer; 3] = [
    Offer {
        name: "core",
        whole: &[
            "array ascii borrow char clone cmp convert default error hash iter marker net num \
             option primitive result slice str time",
            "f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize",
            MACROS,
        ],
        partial: &[
            // `LazyCell` names a function pointer by default.
            ("cell", "BorrowError BorrowMutError Cell OnceCell Ref RefCell RefMut"),
            ("fmt", FMT),
            ("future", "Future IntoFuture Ready ready"),
            ("hint", "black_box"),
            (
                "mem",
                "Discriminant align_of align_of_val discriminant drop replace size_of size_of_val \
                 swap take",
            ),
            // All but the `AsyncFn` traits, which have generic associated types.
            (
                "ops",
                "Add AddAssign BitAnd BitAndAssign BitOr BitOrAssign BitXor BitXorAssign Bound \
                 ControlFlow Deref DerefMut Div DivAssign Drop Fn FnMut FnOnce Index IndexMut Mul \
                 MulAssign Neg Not Range RangeBounds RangeFrom RangeFull RangeInclusive RangeTo \
                 RangeToInclusive Rem RemAssign Shl ShlAssign Shr ShrAssign Sub SubAssign",
            ),
        ],
    },
    Offer {
        name: "alloc",
        whole: &["borrow boxed collections format rc slice str string vec"],
        partial: &[("fmt", FMT)],
    },
    Offer {
        name: "tenon_sdk",
        whole: &["prelude Args Db Error ReadBuf Reply Result Table WriteBuf", TYPED_SDK],
        partial: &[],
    },
];

/// Stands in for `std`, from which `rustc` takes the prelude of a file with no `#![no_std]`. With
/// it, a file is compiled as written, and its lines and columns stay true.
pub(crate) const STD: Offer = Offer { name: "std", whole: &[MACROS], partial: &[] };

impl Offer {
    pub fn named(name: &str) -> Option<&'static Self> {
        OFFERS.iter().find(|offer| offer.name == name)
    }

    /// Whether `path`, taken from this crate's root, is on offer or leads to something that is.
    pub fn has(&self, path: &[String]) -> bool {
        let Some((first, rest)) = path.split_first() else { return true };
        match self.items_of(first) {
            Some(items) => rest.first().is_none_or(|item| items.split(' ').any(|it| it == item)),
            None => self.whole_names().any(|name| name == first),
        }
    }

    /// Says what is on offer where `path` is not.
    pub fn alternatives(&self, path: &[String]) -> String {
        if let Some((module, items)) = path.first().and_then(|it| Some((it, self.items_of(it)?))) {
            return format!("`{}::{module}` offers {}", self.name, items.replace(' ', ", "));
        }
        let mut names: Vec<_> = self.whole[0].split(' ').collect();
        names.extend(self.partial.iter().map(|(module, _)| module));
        names.sort_unstable();
        format!("`{}` offers {}", self.name, names.join(", "))
    }

    /// The source of this crate's facade.
    pub fn facade(&self, extent: Extent) -> String {
        let is_root = matches!(self.name, "core" | "std");
        let real = if is_root { "core" } else { self.name };
        let is_there = |name: &&str| extent == Extent::Typed || !Extent::is_needed_to_import(name);
        let names = self.whole_names().filter(is_there).collect::<Vec<_>>().join(", ");
        let mut text = format!("#![no_std]\nextern crate alloc;\npub use {real}::{{{names}}};\n");
        for (module, items) in self.partial {
            let items = items.replace(' ', ", ");
            text += &format!("pub mod {module} {{ pub use {real}::{module}::{{{items}}}; }}\n");
        }
        if is_root {
            let (prelude, macros) = (PRELUDE.replace(' ', ", "), MACROS.replace(' ', ", "));
            text += &format!(
                "#[doc(hidden)] pub mod prelude {{ pub mod rust_2024 {{
                    pub use core::prelude::rust_2024::{{{prelude}}};
                    pub use core::{{{macros}}};
                }} }}\n"
            );
        }
        text
    }

    fn whole_names(&self) -> impl Iterator<Item = &'static str> {
        self.whole.iter().flat_map(|names| names.split(' '))
    }

    fn items_of(&self, module: &str) -> Option<&'static str> {
        self.partial.iter().find(|(name, _)| *name == module).map(|(_, items)| *items)
    }
}
