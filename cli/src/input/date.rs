//! Dates as people write them.

use chrono::{Month, NaiveDate, Weekday};

use super::number::is_digits;

/// The date with its year first: if the day comes before the month, and if it comes after.
///
/// A time of day is dropped, as by a cast to `date`.
pub fn readings(text: &str) -> [Option<String>; 2] {
    let text = text.trim().to_ascii_lowercase();
    let date = without_time(&text);
    let words = date.split([' ', '/', '-', '.', ',']).filter(|word| !word.is_empty());
    let words: Vec<_> = words.skip_while(|word| short(word).parse::<Weekday>().is_ok()).collect();
    let is_year = |word: &str| word.len() == 4 && is_digits(word) && !date.starts_with('-');
    let only = match words[..] {
        [year, month, day] if is_year(year) => written(year, month, day),
        [a, b, year] if is_year(year) && is_digits(a) && is_digits(b) => {
            return [written(year, b, a), written(year, a, b)];
        }
        [a, b, year] if is_year(year) => written(year, b, a).or_else(|| written(year, a, b)),
        // The index's own type reads the rest, or refuses it.
        _ => Some(date.into()),
    };
    [only.clone(), only]
}

fn written(year: &str, month: &str, day: &str) -> Option<String> {
    let named = || Some(short(month).parse::<Month>().ok()?.number_from_month());
    let day = ["st", "nd", "rd", "th"].iter().find_map(|end| day.strip_suffix(end)).unwrap_or(day);
    let month = month.parse().ok().or_else(named)?;
    Some(NaiveDate::from_ymd_opt(year.parse().ok()?, month, day.parse().ok()?)?.to_string())
}

/// The library knows names in full and by three letters.
fn short(word: &str) -> &str {
    if matches!(word, "sept" | "tues" | "thur" | "thurs") { &word[..3] } else { word }
}

pub fn without_time(text: &str) -> &str {
    let has_no_era = |_: &_| !text.ends_with("bc") && !text.ends_with("BC");
    let Some((before, _)) = text.split_once(':').filter(has_no_era) else {
        return text;
    };
    let before = before.trim_end_matches(|c: char| c.is_ascii_digit());
    before.strip_suffix([' ', 't', 'T']).unwrap_or(text)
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
            assert_eq!(both(text), ["2025-04-03"; 2], "{text}");
        }
        assert_eq!(both("03/04/2025"), ["2025-04-03", "2025-03-04"]);
        assert_eq!(both("13.04.2025"), ["2025-04-13", ""]);
        assert_eq!(both("4/13/2025 0:00"), ["", "2025-04-13"]);
        assert_eq!(both("3 Sept 2025"), ["2025-09-03"; 2]);
        assert_eq!(both("13/13/2025"), ["", ""]);
    }
}
