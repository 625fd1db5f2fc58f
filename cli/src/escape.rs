//! Keeping the other party's values text, wherever they are shown.

use std::borrow::Cow;
use std::fmt::Write;

use crate::marks::has_any;

/// It steers a terminal, or reorders or breaks the line that it is on.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_controls(
    text: &str,
    write: impl Fn(&mut String, char) -> std::fmt::Result,
) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_control(c) {
            write(&mut safe, c).expect("a string takes any text");
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// Control characters written as psql writes them.
pub fn for_terminal(text: &str) -> Cow<'_, str> {
    replace_controls(text, |safe, c| match c {
        '\n' | '\r' | '\t' => write!(safe, "{}", c.escape_default()),
        '\0'..='\x7f' => write!(safe, "\\x{:02X}", u32::from(c)),
        _ => write!(safe, "\\u{:04X}", u32::from(c)),
    })
}

/// Valid JSON with the same meaning, on one line and without control characters.
pub fn for_json(json: &str) -> Cow<'_, str> {
    replace_controls(json, |safe, c| match c {
        // In valid JSON these can only stand between values.
        '\n' | '\r' | '\t' => safe.write_char(' '),
        _ => write!(safe, "\\u{:04x}", u32::from(c)),
    })
}

/// An apostrophe wherever a formula could start: at the start of the value, and after any mark
/// at which a spreadsheet that does not split at the file's delimiter would start a cell.
pub fn for_spreadsheet(text: &str, delimiter: u8) -> Cow<'_, str> {
    let is_formula_mark = |c| matches!(c, '=' | '+' | '-' | '@' | '＝' | '＋' | '－' | '＠');
    // The wide marks all start with the last of these bytes.
    let may_have_mark = has_any(text, *b"=+-@\xef");
    if !may_have_mark || text.starts_with('-') && text.parse().is_ok_and(f64::is_finite) {
        return text.into();
    }
    let (mut safe, mut may_start_cell) = (String::new(), true);
    for c in text.chars() {
        if may_start_cell && is_formula_mark(c) {
            safe.push('\'');
        }
        safe.push(c);
        let is_passed_over = c.is_whitespace() || c.is_control() || c == '"';
        let is_break = matches!(c, ';' | '\t' | '\r' | '\n') || c == ',' && delimiter != b',';
        may_start_cell = is_break || may_start_cell && is_passed_over;
    }
    safe.into()
}
