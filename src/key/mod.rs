//! Keys in canonical form, and the digests that every protocol runs on.
//!
//! The server and the client run this same code, so two keys have one digest
//! exactly when SQL's `=` holds between them after the index's rules. No
//! setting, locale or database encoding takes part.

mod decimal;
mod lowercase;
mod phone;
mod rule;
mod schema;
mod typed;

use std::fmt;

pub use decimal::Decimal;
pub use rule::{Rule, normalize};
pub use schema::{KeyColumn, KeySchema, KeyType};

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
