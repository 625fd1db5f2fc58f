//! Dates as people write them.

use super::number::is_digits;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The date with its year first: if the day comes before the month, and if it comes after.
///
/// A time of day is dropped, as by a cast to `date`. Whether a month has the day is not checked.
pub fn readings(text: &str) -> [Option<String>; 2] {
    let text = text.trim().to_ascii_lowercase();
    let date = without_time(&text);
    let mut words: Vec<_> =
        date.split([' ', '/', '-', '.', ',']).filter(|w| !w.is_empty()).collect();
    if words.first().is_some_and(|word| position(word, &WEEKDAYS).is_some()) {
        words.remove(0);
    }
    let is_year = |word: &str| word.len() == 4 && is_digits(word);
    let month = |word| position(word, &MONTHS).map(|at| at + 1);
    let written = |year: &str, month: Option<usize>, day: &str| {
        let day =
            ["st", "nd", "rd", "th"].iter().find_map(|end| day.strip_suffix(end)).unwrap_or(day);
        let day = day.parse::<u8>().ok().filter(|day| (1..=31).contains(day))?;
        month.filter(|month| (1..=12).contains(month)).map(|month| format!("{year}-{month}-{day}"))
    };
    let only = match words[..] {
        [a, b, year] if is_year(year) && month(a).is_some() => written(year, month(a), b),
        [a, b, year] if is_year(year) && month(b).is_some() => written(year, month(b), a),
        [a, b, year] if is_year(year) => {
            return [written(year, b.parse().ok(), a), written(year, a.parse().ok(), b)];
        }
        [year, b, day] if is_year(year) => written(year, month(b).or(b.parse().ok()), day),
        // The index's own type reads the rest, or refuses it.
        _ => Some(date.into()),
    };
    [only.clone(), only]
}

fn without_time(text: &str) -> &str {
    let Some((before, _)) = text.split_once(':').filter(|_| !text.ends_with("bc")) else {
        return text;
    };
    before.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix([' ', 't']).unwrap_or(text)
}

/// Of the name that starts with `word`, which has at least three letters.
fn position(word: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|name| word.len() >= 3 && name.starts_with(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_for_both_day_and_month_can_be_read_two_ways() {
        let both = |text| readings(text).map(Option::unwrap_or_default);
        for text in [
            "2025-04-03",
            "2025/4/3 00:00",
            "2025-04-03T23:59:59+02:00",
            "3 Apr 2025",
            "03-APR-2025",
            "Thursday, April 3rd, 2025 1:30 PM",
            "2025-Apr-03",
        ] {
            assert_eq!(both(text), ["2025-4-3"; 2], "{text}");
        }
        assert_eq!(both("03/04/2025"), ["2025-4-3", "2025-3-4"]);
        assert_eq!(both("13.04.2025"), ["2025-4-13", ""]);
        assert_eq!(both("4/13/2025 0:00"), ["", "2025-4-13"]);
        assert_eq!(both("13/13/2025"), ["", ""]);
    }
}
