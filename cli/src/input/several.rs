//! Several addresses or telephone numbers in one field.

use pgpsi_core::key::Rule;

use crate::marks::has_any;

/// What Google Contacts puts between them.
pub const CONTACTS_MARK: &str = " ::: ";

const MARKS: [u8; 5] = *b":;,|\n";
/// Fewer after a mark are an extension, and no number of their own.
const LEAST_PHONE_DIGITS: usize = 7;

/// The values, if the field has several and nothing else, so that `Lee, Ann` stays whole.
#[inline]
pub fn split(field: &str, rule: Rule) -> Option<impl Iterator<Item = &str>> {
    if !has_any(field, MARKS) {
        return None;
    }
    let is_value: fn(&str) -> bool = match rule {
        _ if rule.is_email() => |value| value.matches('@').count() == 1,
        _ if rule.is_phone() => {
            |value| value.bytes().filter(u8::is_ascii_digit).count() >= LEAST_PHONE_DIGITS
        }
        _ => return None,
    };
    let values = field.split(MARKS.map(char::from)).map(str::trim);
    let values = values.filter(|value| !value.is_empty());
    (values.clone().nth(1).is_some() && values.clone().all(is_value)).then_some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_field_of_nothing_but_identifiers_is_split() {
        let count = |field, rule| split(field, rule).map(Iterator::count);
        assert_eq!(count("a@x.org ::: b@x.org", Rule::Email), Some(2));
        assert_eq!(count("a@x.org; b@x.org,c@x.org;", Rule::Email), Some(3));
        assert_eq!(count("+1 202 555 0101 | 202-555-0102", Rule::Phone), Some(2));
        assert_eq!(count("Lee, Ann <a@x.org>", Rule::Email), None);
        assert_eq!(count("mailto:a@x.org", Rule::Email), None);
        assert_eq!(count("tel:+12025550101;ext=12", Rule::Phone), None);
        assert_eq!(count("a@x.org ::: b@x.org", Rule::None), None);
    }
}
