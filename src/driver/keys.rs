//! The Rust values that can be asked about.

use std::borrow::Cow;

use crate::error::Result;
use crate::key::{Digest, KeySchema};

/// A key: a [`KeyPart`], or for a composite key a tuple, array or `Vec` of them.
pub trait Key {
    /// `None` if the key matches nothing.
    #[doc(hidden)]
    fn digest(&self, schema: &KeySchema) -> Result<Option<Digest>>;
}

/// The value of one key column: text, an integer, or an `Option` of either.
///
/// Text is read as the column's type, so `"2025-04-03"` can be a `date`.
/// `None` is NULL, which matches nothing.
pub trait KeyPart {
    /// The value as SQL text, or `None` for NULL.
    fn text(&self) -> Option<Cow<'_, str>>;
}

impl KeyPart for str {
    fn text(&self) -> Option<Cow<'_, str>> {
        Some(self.into())
    }
}

impl KeyPart for String {
    fn text(&self) -> Option<Cow<'_, str>> {
        Some(self.into())
    }
}

impl<T: KeyPart + ?Sized> KeyPart for &T {
    fn text(&self) -> Option<Cow<'_, str>> {
        T::text(self)
    }
}

impl<T: KeyPart> KeyPart for Option<T> {
    fn text(&self) -> Option<Cow<'_, str>> {
        self.as_ref()?.text()
    }
}

macro_rules! integer_parts {
    ($($integer:ty),*) => {$(
        impl KeyPart for $integer {
            fn text(&self) -> Option<Cow<'_, str>> {
                Some(self.to_string().into())
            }
        }
    )*};
}
integer_parts!(i16, i32, i64, u16, u32, u64);

fn digest_of(parts: &[Option<Cow<str>>], schema: &KeySchema) -> Result<Option<Digest>> {
    schema.digest_text(&parts.iter().map(Option::as_deref).collect::<Vec<_>>())
}

impl<T: KeyPart> Key for T {
    fn digest(&self, schema: &KeySchema) -> Result<Option<Digest>> {
        schema.digest_text(&[self.text().as_deref()])
    }
}

impl<A: KeyPart, B: KeyPart> Key for (A, B) {
    fn digest(&self, schema: &KeySchema) -> Result<Option<Digest>> {
        digest_of(&[self.0.text(), self.1.text()], schema)
    }
}

impl<A: KeyPart, B: KeyPart, C: KeyPart> Key for (A, B, C) {
    fn digest(&self, schema: &KeySchema) -> Result<Option<Digest>> {
        digest_of(&[self.0.text(), self.1.text(), self.2.text()], schema)
    }
}

impl<T: KeyPart, const N: usize> Key for [T; N] {
    fn digest(&self, schema: &KeySchema) -> Result<Option<Digest>> {
        digest_of(&self.each_ref().map(T::text), schema)
    }
}

impl<T: KeyPart> Key for Vec<T> {
    fn digest(&self, schema: &KeySchema) -> Result<Option<Digest>> {
        digest_of(&self.iter().map(T::text).collect::<Vec<_>>(), schema)
    }
}
