//! E-mail addresses.
//!
//! A value is one if it has a mailbox, one `@` and a domain with a dot. Whatever else a column
//! holds, such as `n/a` or a masked `a***@example.org`, many people have in common.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::case::lowercase;
use super::text;

/// Where a mailbox is the same without its dots and its `+suffix`.
#[derive(Clone, Copy)]
pub(super) enum Aliases {
    Nowhere,
    AtGmail,
    /// gmail.com and googlemail.com.
    AtBothDomains,
}

/// What is to be known of a byte, so that one pass over an address tells all of it.
const CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => 0,
            b'.' => DOT,
            b'A'..=b'Z' | 0x80.. => NEEDS_LOWERING,
            b'!' | b'#'..=b'\'' | b'+' | b'/' | b'=' | b'?' | b'^' | b'`' | b'{'..=b'~' => {
                NOT_IN_DOMAIN
            }
            _ => NOT_IN_DOMAIN | NOT_IN_MAILBOX,
        };
        byte += 1;
    }
    classes
};
const DOT: u8 = 1;
const NEEDS_LOWERING: u8 = 2;
const NOT_IN_DOMAIN: u8 = 4;
const NOT_IN_MAILBOX: u8 = 8;

#[inline]
pub(super) fn address(value: &str, aliases: Aliases) -> Option<Cow<'_, str>> {
    let mut address = Cow::from(value.trim());
    let (mut at, mut in_mailbox, mut in_domain) = parts(&address)?;
    if (in_mailbox | in_domain) & NEEDS_LOWERING != 0 {
        if address.is_ascii() {
            address.to_mut().make_ascii_lowercase();
        } else if address.contains(char::REPLACEMENT_CHARACTER) {
            return None;
        } else {
            address = lowercase(&text::as_seen(value).nfc().collect::<Vec<_>>()).nfc().collect();
            (at, in_mailbox, in_domain) = parts(&address)?;
        }
    }
    let (mailbox, domain) = (&address[..at], &address[at + 1..]);
    let is_mailbox = !mailbox.is_empty() && in_mailbox & NOT_IN_MAILBOX == 0;
    let is_domain = in_domain & (DOT | NOT_IN_DOMAIN) == DOT
        && !domain.starts_with('.')
        && !domain.ends_with('.');
    if !is_mailbox || !is_domain {
        return None;
    }
    let has_aliases = match aliases {
        Aliases::Nowhere => false,
        Aliases::AtGmail => domain == "gmail.com",
        Aliases::AtBothDomains => matches!(domain, "gmail.com" | "googlemail.com"),
    };
    if !has_aliases || !mailbox.contains(['.', '+']) {
        return Some(address);
    }
    let mailbox = mailbox.split_once('+').map_or(mailbox, |(bare, _)| bare).replace('.', "");
    (!mailbox.is_empty()).then(|| format!("{mailbox}@{domain}").into())
}

/// The place of the last `@`, and the classes of the bytes before and after it.
#[inline]
fn parts(address: &str) -> Option<(usize, u8, u8)> {
    let (bytes, mut in_domain) = (address.as_bytes(), 0);
    for (at, &byte) in bytes.iter().enumerate().rev() {
        if byte == b'@' {
            let in_mailbox = bytes[..at].iter().fold(0, |all, &b| all | CLASSES[usize::from(b)]);
            return Some((at, in_mailbox, in_domain));
        }
        in_domain |= CLASSES[usize::from(byte)];
    }
    None
}
