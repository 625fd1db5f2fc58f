//! Numbers as people write them.

const CURRENCIES: &str = "$€£¥₹";

/// The number as SQL spells it, if it is one with this decimal mark.
pub fn read(text: &str, mark: char) -> Option<String> {
    let text: String = text.chars().map(plain).collect();
    let is_edge = |c: char| c.is_whitespace() || CURRENCIES.contains(c);
    let text = text.trim_matches(is_edge);
    let bracketed = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let negative = bracketed.or(text.strip_prefix('-')).or(text.strip_suffix('-'));
    let unsigned = negative.or(text.strip_prefix('+')).unwrap_or(text).trim_matches(is_edge);
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let is_whole = is_digits(whole) || exponent.is_empty() && is_grouped(whole);
    let has_exponent = exponent.is_empty() || exponent[1..].parse::<i32>().is_ok();
    if !is_whole || !is_digits(fraction) || !has_exponent || whole.len() + fraction.len() == 0 {
        return None;
    }
    let mut number = String::from(if negative.is_some() { "-" } else { "" });
    number.extend(whole.chars().filter(char::is_ascii_digit));
    if !fraction.is_empty() {
        number.extend([".", fraction]);
    }
    Some(number + exponent)
}

/// Of what [`read`] gave: the exponent, if it stands for zeros that may have been other digits.
pub fn lossy_exponent(number: &str) -> Option<usize> {
    let (mantissa, exponent) = number.split_once(['e', 'E'])?;
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    exponent.parse().ok().filter(|exponent| *exponent > places)
}

/// Of what [`read`] gave: the same written out in full, if it is a whole number.
pub fn whole(number: String) -> Option<String> {
    let has_exponent = number.contains(['e', 'E']);
    let full =
        if has_exponent { number.parse::<pgpsi_core::Decimal>().ok()?.to_string() } else { number };
    match full.split_once('.') {
        None => Some(full),
        Some((whole, fraction)) => fraction
            .bytes()
            .all(|digit| digit == b'0')
            .then(|| if whole.ends_with(char::is_numeric) { whole.into() } else { "0".into() }),
    }
}

pub fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Thousands set apart by one kind of mark. With commas, also as in India: 12,34,567.
fn is_grouped(whole: &str) -> bool {
    let Some(mark) = whole.chars().find(|c| matches!(c, ',' | '.' | ' ' | '\'')) else {
        return false;
    };
    let groups: Vec<_> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let all_are = |length| middle.iter().all(|group| group.len() == length);
    groups.iter().all(|group| is_digits(group))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && (all_are(3) || mark == ',' && all_are(2))
        && last.len() == 3
}

/// The ASCII character for a typographer's or a full-width one.
fn plain(c: char) -> char {
    match c {
        '\u{a0}' | '\u{2009}' | '\u{202f}' => ' ',
        '\u{2212}' | '\u{2013}' => '-',
        '\u{2019}' => '\'',
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(c) - 0xfee0) as u8),
        _ => c,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_reads_only_what_is_well_formed_with_it() {
        for (text, with_point, with_comma) in [
            ("1,234.50", Some("1234.50"), None),
            ("1.234,50", None, Some("1234.50")),
            ("1,234", Some("1234"), Some("1.234")),
            ("0,234", None, Some("0.234")),
            ("1234.567", Some("1234.567"), None),
            ("1.234.567", None, Some("1234567")),
            ("12,34,567", Some("1234567"), None),
            ("1\u{202f}234,5 €", None, Some("1234.5")),
            ("1’234.5", Some("1234.5"), None),
            ("($7.25)", Some("-7.25"), None),
            ("-$7", Some("-7"), Some("-7")),
            ("7-", Some("-7"), Some("-7")),
            ("\u{2212}１２", Some("-12"), Some("-12")),
            ("1.234E+11", Some("1.234E+11"), None),
            (".5", Some(".5"), None),
        ] {
            assert_eq!(read(text, '.').as_deref(), with_point, "{text}");
            assert_eq!(read(text, ',').as_deref(), with_comma, "{text}");
        }
        for text in
            ["", "-", ".", "$", "1e", "e5", "1,2,3", "12 34", "1.2.3", "--1", "(-1)", "5%", "10²"]
        {
            assert_eq!((read(text, '.'), read(text, ',')), (None, None), "{text}");
        }
    }
}
