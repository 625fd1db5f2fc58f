//! Decimal numbers: the canonical form of numeric keys, and exact sums.

use std::fmt;
use std::str::FromStr;

use ethnum::I256;

use crate::error::{Error, ErrorKind, Result};

/// Leaves room in 256 bits to add a million of the largest values.
const MAX_DIGITS: i64 = 70;

/// An exact decimal number: a sum, or a weight.
///
/// It prints as PostgreSQL prints a `numeric`. Two are equal if their values are.
///
/// ```
/// # use pgpsi_core as pgpsi;
/// use pgpsi::Decimal;
///
/// let price: Decimal = "19.90".parse()?;
/// assert_eq!(price.to_string(), "19.90");
/// assert_eq!(price.to_f64(), 19.9);
/// assert_eq!(price, "19.9".parse()?);
/// assert_eq!(format!("{:>4}", Decimal::from(-7)), "  -7");
/// assert!("NaN".parse::<Decimal>().is_err());
/// # Ok::<(), pgpsi::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Eq)]
pub struct Decimal {
    /// The number's digits, as an integer.
    #[doc(hidden)]
    pub units: I256,
    /// How many of them follow the decimal point; may be negative.
    #[doc(hidden)]
    pub scale: i16,
}

impl Decimal {
    /// The nearest floating-point number.
    pub fn to_f64(self) -> f64 {
        self.to_string().parse().expect("decimal digits are a number")
    }

    /// Reads decimal text, rounding half away from zero as `round()` does.
    ///
    /// Gives `None` for NaN, infinities, other text, and past 70 digits.
    #[doc(hidden)]
    pub fn parse_rounded(text: &str, scale: i16) -> Option<Self> {
        let number = Finite::parse(text)?;
        let mut units = I256::ZERO;
        let kept = number.digit_count() as i64 + number.exponent + i64::from(scale);
        if number.digit_count() > 0 && kept >= 0 {
            if kept > MAX_DIGITS {
                return None;
            }
            let mut digits = number.digits();
            for _ in 0..kept {
                units = units * 10 + I256::from(digits.next().unwrap_or(0));
            }
            if digits.next().is_some_and(|digit| digit >= 5) {
                units += 1;
            }
        }
        let units = if number.negative { -units } else { units };
        Some(Self { units, scale })
    }
}

impl FromStr for Decimal {
    type Err = Error;

    /// Reads a finite number exactly, at the scale that it is written in.
    fn from_str(text: &str) -> Result<Self> {
        let (mantissa, exponent) =
            text.trim_ascii().split_once(['e', 'E']).unwrap_or((text.trim_ascii(), "0"));
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let scale = exponent
            .parse::<i16>()
            .ok()
            .and_then(|exponent| i16::try_from(places).ok()?.checked_sub(exponent));
        scale.and_then(|scale| Self::parse_rounded(text, scale.max(0))).ok_or_else(|| {
            Error::new(ErrorKind::InvalidArgument, "not a finite number of at most 70 digits")
        })
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        let shortest = |&Self { mut units, scale }: &Self| {
            let mut scale = if units == 0 { 0 } else { i32::from(scale) };
            while units != 0 && units % 10 == 0 {
                (units, scale) = (units / 10, scale - 1);
            }
            (units, scale)
        };
        shortest(self) == shortest(other)
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self { units: number.into(), scale: 0 }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.units.unsigned_abs().to_string();
        let places = usize::from(self.scale.unsigned_abs());
        let size = if self.scale > 0 {
            let padded = "0".repeat((places + 1).saturating_sub(digits.len())) + &digits;
            let (whole, fraction) = padded.split_at(padded.len() - places);
            format!("{whole}.{fraction}")
        } else if self.units == 0 {
            digits
        } else {
            digits + &"0".repeat(places)
        };
        f.pad_integral(self.units >= 0, "", &size)
    }
}

/// Any value of `numeric`, in a form that equal values share.
pub(super) enum Number<'a> {
    Finite(Finite<'a>),
    Infinite { negative: bool },
    NaN,
}

impl<'a> Number<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        if let Some(finite) = Finite::parse(text) {
            return Some(Self::Finite(finite));
        }
        let text = text.trim_ascii();
        let (negative, word) = split_sign(text);
        if word.eq_ignore_ascii_case("infinity") || word.eq_ignore_ascii_case("inf") {
            return Some(Self::Infinite { negative });
        }
        text.eq_ignore_ascii_case("nan").then_some(Self::NaN)
    }
}

/// Bytes that are equal and ordered as values of `numeric` are.
pub(crate) fn ordered_number(text: &str) -> Option<Vec<u8>> {
    let number = match Number::parse(text)? {
        Number::Infinite { negative } => return Some(vec![if negative { 0 } else { 4 }]),
        Number::NaN => return Some(vec![5]),
        Number::Finite(number) if number.digit_count() == 0 => return Some(vec![2]),
        Number::Finite(number) => number,
    };
    // Its number of whole digits, its digits, and an end that is below any digit.
    let size = ((number.exponent + number.digit_count() as i64) ^ i64::MIN).to_be_bytes();
    let bytes = size.into_iter().chain(number.digits().map(|digit| digit + 1)).chain([0]);
    let (sign, flips) = if number.negative { (1, 0xff) } else { (3, 0) };
    Some([sign].into_iter().chain(bytes.map(|byte| byte ^ flips)).collect())
}

/// Significant digits times ten to the power of `exponent`.
///
/// The digits have no zero at either end; zero has no digits and no sign.
pub(super) struct Finite<'a> {
    pub(super) negative: bool,
    /// The digits, in the two runs that a decimal point may have left.
    pub(super) runs: [&'a str; 2],
    pub(super) exponent: i64,
}

impl<'a> Finite<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (negative, text) = split_sign(text.trim_ascii());
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = |run: &str| run.bytes().all(|byte| byte.is_ascii_digit());
        if whole.len() + fraction.len() == 0 || !all_digits(whole) || !all_digits(fraction) {
            return None;
        }

        let mut head = whole.trim_start_matches('0');
        let mut tail = fraction.trim_end_matches('0');
        let mut exponent = i64::from(exponent) - tail.len() as i64;
        if tail.is_empty() {
            let significant = head.trim_end_matches('0');
            exponent += (head.len() - significant.len()) as i64;
            head = significant;
        } else if head.is_empty() {
            tail = tail.trim_start_matches('0');
        }
        let is_zero = head.is_empty() && tail.is_empty();
        Some(Self {
            negative: negative && !is_zero,
            runs: [head, tail],
            exponent: if is_zero { 0 } else { exponent },
        })
    }

    pub(super) fn digit_count(&self) -> usize {
        self.runs[0].len() + self.runs[1].len()
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        let runs = self.runs.into_iter();
        runs.flat_map(str::bytes).map(|digit| digit - b'0')
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}
