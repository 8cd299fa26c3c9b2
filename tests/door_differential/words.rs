//! Arguments, ordinary and odd.
//!
//! No outcome may depend on the clock. So a record expires at once or not for days, and no two
//! times to live are close, since `GT` and `LT` would then compare when their commands had run.

use fastrand::Rng;

pub type Word = Vec<u8>;

/// Few, so that commands meet. None is a number, so none can pass for a time to live.
pub const KEYS: [&[u8]; 12] =
    [b"a", b"b", b"c", b"ab", b"A", b"", b"a*", b"[a]", b"a-\\", b"^]", b"k \r\n", b"\0\xff"];

const TEXTS: [&[u8]; 9] =
    [b"", b"x", b"two words", b"\r\n", b"\0", b"\xff\xfe\0a", b"\"'\\", b"NX", b"$-1\r\n"];

/// What is nearly a 64-bit integer.
const MALFORMED: [&str; 17] = [
    "",
    "+1",
    " 1",
    "1 ",
    "007",
    "00",
    "-0",
    "-",
    "--1",
    "1.0",
    "1e3",
    "0x10",
    "1\0",
    "one",
    "9223372036854775808",
    "-9223372036854775809",
    "18446744073709551617",
];

const ODD_FLOATS: [&str; 14] = [
    ".5", "5.", ".", "25e-2", "5.0E3", "1e", "1e30", "-1e-30", "1e4932", "1e5000", "0x.8", "1,5",
    "nan", "-inf",
];

const EXTREMES: [i64; 6] = [i64::MAX, i64::MAX - 1, i64::MIN, i64::MIN + 1, 1 << 32, -(1 << 32)];

/// Every moment in the future that a command names: from the year 2200, on each side of a rounding.
pub const MOMENTS_MS: [i64; 6] = [
    7_258_118_400_000,
    7_258_118_400_499,
    7_258_118_400_500,
    7_258_118_401_000,
    i64::MAX / 1000 * 1000,
    i64::MAX,
];

const PATTERN_PARTS: [&[u8]; 24] = [
    b"*",
    b"*",
    b"?",
    b"a",
    b"b",
    b"A",
    b"[",
    b"]",
    b"^",
    b"-",
    b"\\",
    b"[ab]",
    b"[^a]",
    b"[a-c]",
    b"[c-a]",
    b"[]",
    b"[^]",
    b"[\\]]",
    b"[a-]",
    b"\\*",
    b"\\[",
    b"\0",
    b"\xff",
    b"[\0-\x7f]",
];

/// The units of a time, in one second.
#[derive(Clone, Copy)]
pub enum Unit {
    Seconds = 1,
    Milliseconds = 1000,
}

pub struct Words {
    pub rng: Rng,
    /// The days that no time to live has had yet.
    days: Vec<i64>,
}

pub fn word(text: impl ToString) -> Word {
    text.to_string().into_bytes()
}

/// For where Valkey takes a zero for the end of a word or 0xFF for a space, and the door does not.
pub fn as_c_text(mut word: Word) -> Word {
    word.retain(|byte| !matches!(byte, 0 | 0xFF));
    word
}

impl Words {
    pub fn new(seed: u64) -> Self {
        let (mut rng, mut days) = (Rng::with_seed(seed), Vec::from_iter(1..2000));
        rng.shuffle(&mut days);
        Self { rng, days }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    pub fn key(&mut self) -> Word {
        let among = if self.one_in(3) { KEYS.len() } else { 3 };
        self.pick(&KEYS[..among]).to_vec()
    }

    pub fn value(&mut self) -> Word {
        match self.rng.u32(..40) {
            0 => (0..self.pick(&[129, 5000, 20_000])).map(|_| self.rng.u8(..)).collect(),
            1..20 => self.integer(),
            _ => self.pick(&TEXTS).to_vec(),
        }
    }

    pub fn integer(&mut self) -> Word {
        match self.rng.u32(..6) {
            0 => self.malformed(),
            1 => word(self.pick(&EXTREMES)),
            _ => word(self.rng.i64(-12..=12)),
        }
    }

    pub fn float(&mut self) -> Word {
        match self.rng.u32(..6) {
            0 => self.integer(),
            1 => word(self.pick(&ODD_FLOATS)),
            _ => {
                let most = self.pick(&[2, 10, 10_000, 1 << 40]);
                word(format!("{}.{}", self.rng.i64(-most..most), self.rng.u32(..1000)))
            }
        }
    }

    pub fn malformed(&mut self) -> Word {
        word(self.pick(&MALFORMED))
    }

    /// Valkey has 16 tables and Tenon 2^31, so it is none of those between.
    pub fn table(&mut self) -> Word {
        match self.rng.u32(..8) {
            0 => self.malformed(),
            1 => word(self.pick(&[-1, 1 << 31, -(1 << 31), i64::MAX, i64::MIN])),
            _ => word(self.pick(&[0, 0, 0, 1, 1, 15])),
        }
    }

    pub fn time_to_live(&mut self, unit: Unit) -> Word {
        let days = self.days.pop().expect("a script has fewer times to live than there are days");
        let time = days * 86_400 * unit as i64;
        match self.rng.u32(..12) {
            0 => self.malformed(),
            1 => word(self.pick(&[0, -1, -time, i64::MIN, i64::MIN / 1000, i64::MIN / 1000 - 1])),
            // These overflow, as milliseconds or once the present is added.
            2 => word(self.pick(&[i64::MAX, i64::MAX / 1000 * unit as i64])),
            3 => word((1 << 52) * unit as i64 + time),
            _ => word(time),
        }
    }

    pub fn moment(&mut self, unit: Unit) -> Word {
        match self.rng.u32(..12) {
            0 => self.malformed(),
            1 => word(self.pick(&[0, -1, i64::MIN, i64::MIN / 1000 - 1, i64::MAX])),
            2 => word(self.pick(&[1, 1_000_000_000 * unit as i64])),
            _ => word(self.pick(&MOMENTS_MS) / (1000 / unit as i64)),
        }
    }

    pub fn pattern(&mut self) -> Word {
        (0..self.rng.u32(..5)).flat_map(|_| self.pick(&PATTERN_PARTS)).copied().collect()
    }

    /// A command's or an option's name, now and then in letters of both cases.
    pub fn name(&mut self, name: &str) -> Word {
        let is_mixed = self.one_in(4);
        let recase = |letter: u8| match is_mixed && self.rng.bool() {
            true => letter.to_ascii_lowercase(),
            false => letter,
        };
        name.bytes().map(recase).collect()
    }
}
