//! Keys in canonical form, and the digests that every protocol runs on.
//!
//! The server and the client run this same code, so two keys have one digest
//! exactly when SQL's `=` holds between them after the index's rules. No
//! setting, locale or database encoding takes part.

mod batch;
mod canonical;
mod case;
mod decimal;
mod distinct;
mod email;
mod flaw;
mod hash;
mod list;
mod numbering;
mod phone;
mod pile;
mod rule;
mod schema;
mod survey;
mod text;
mod typed;

use std::borrow::Cow;
use std::fmt;

use libsodium_rs::utils::bin2hex;

pub use canonical::CanonicalKey;
pub use decimal::Decimal;
pub(crate) use decimal::ordered_number;
pub(crate) use distinct::DistinctKeys;
pub use hash::Hash;
pub use list::{GivenKeys, KeyList, SortedKeys};
pub use rule::Rule;
pub use schema::{KeyColumn, KeySchema, KeyType};
pub use survey::Survey;
pub use typed::is_serial_date;
pub(crate) use typed::{date as parse_date, uuid as parse_uuid};

use crate::error::Result;
use phone::Dialling;

/// The key that `value` becomes under `rule`, or `None` if it has none.
pub fn normalize(value: &str, rule: Rule, region: Option<&str>) -> Result<Option<String>> {
    Ok(rule.apply(value, Dialling::within(region)?).map(Cow::into_owned))
}

/// The same under `hash = 'sha256'`, in hex.
pub fn normalize_to_sha256(
    value: &str,
    rule: Rule,
    region: Option<&str>,
) -> Result<Option<String>> {
    Ok(hash::of_text(value, rule, Dialling::within(region)?).map(|digest| bin2hex(&digest)))
}

/// BLAKE2b-256 of a key's canonical bytes.
///
/// Whoever can guess the key can compute it, so it is as private as the key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Digest(..)")
    }
}

/// The value of one key column.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// Any text type.
    Text(&'a str),
    /// Has the same canonical form as the [`Part::Numeric`] that equals it.
    Integer(i64),
    /// Any decimal text, `NaN`, `Infinity` or `-Infinity`.
    Numeric(&'a str),
    /// A `uuid`.
    Uuid([u8; 16]),
    /// Days from 2000-01-01; `i32::MIN` and `i32::MAX` are the infinities.
    Date(i32),
    /// A `bytea`.
    Bytes(&'a [u8]),
}

#[cfg(test)]
mod tests;
