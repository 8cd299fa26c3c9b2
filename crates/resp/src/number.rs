//! Numbers as Redis reads and writes them.

use rustc_apfloat::ieee::X87DoubleExtended as Extended;
use rustc_apfloat::{Float, Round, Status};

use crate::Refusal;

/// Redis takes a longer text for no float.
const FLOAT_BYTES: usize = 5 << 10;

/// It writes a sum with this many places, less the zeros at the end.
const PLACES: u32 = 17;

/// Reads an integer that is written in the one way that it would be printed.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if !matches!(digits, [b'1'..=b'9', ..]) {
        return (text == b"0").then_some(0);
    }
    // Fewer digits than an `i64` has cannot overflow.
    if digits.len() < 19 {
        let sum = digits
            .iter()
            .fold(0, |sum: i64, digit| sum.wrapping_mul(10).wrapping_add((digit & 15).into()));
        return digits.iter().all(u8::is_ascii_digit).then(|| sign * sum);
    }
    digits.iter().try_fold(0i64, |sum, digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        sum.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// Adds two decimal texts as Redis does on x86-64, in 80 bits, so that 0.1 and 0.2 make 0.3.
pub fn add_floats(a: &[u8], b: &[u8]) -> Result<String, Refusal> {
    let [a, b] = [a, b].map(|text| parse_float(text).ok_or("ERR value is not a valid float"));
    let sum = (a? + b?).value;
    if !sum.is_finite() {
        return Err("ERR increment would produce NaN or Infinity".into());
    }
    let digits = print_magnitude(sum.abs());
    Ok(if sum.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
}

fn parse_float(text: &[u8]) -> Option<Extended> {
    let mut text =
        str::from_utf8(text).ok().filter(|it| it.len() < FLOAT_BYTES)?.to_ascii_lowercase();
    match text.strip_prefix(['+', '-']).unwrap_or(&text) {
        "inf" | "infinity" => {
            return Some(if text.starts_with('-') {
                -Extended::INFINITY
            } else {
                Extended::INFINITY
            });
        }
        hex if hex.starts_with("0x") => text += if hex.contains('p') { "" } else { "p0" },
        // The library takes more than C does.
        _ => _ = text.parse::<f64>().ok().filter(|it| !it.is_nan())?,
    }
    let parsed = Extended::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let is_lost = parsed.status.intersects(Status::OVERFLOW | Status::UNDERFLOW);
    Some(parsed.value).filter(|value| !is_lost || value.is_finite_non_zero())
}

fn print_magnitude(number: Extended) -> String {
    // The number is `significand` halved `shift` times.
    let (significand, shift) = (number.to_bits() as u64, 16446 - (number.to_bits() >> 64) as i32);
    if shift <= 0 {
        return format!("{number:5000.5000}");
    }
    let (unit, shift) = (10u128.pow(PLACES), shift.min(127));
    let scaled = u128::from(significand) * unit;
    let odd = scaled >> shift & 1;
    let rounded = (scaled + (1 << (shift - 1)) - 1 + odd) >> shift;
    let text = format!("{}.{:017}", rounded / unit, rounded % unit);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
