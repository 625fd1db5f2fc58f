//! The canonical bytes of a key, from which its digest is made.
//!
//! They are a label and then each part as a kind, a 64-bit length and its contents. A finite
//! number's kind is its sign, its contents are its significant digits, and a 64-bit exponent follows.

use libsodium_rs::crypto_generichash::generichash;

use super::Digest;
use super::decimal::Number;

const KEY_LABEL: &[u8] = b"psi/v1/key";

/// A key that has been normalised, but not yet hashed. Equal keys have equal bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct CanonicalKey(Vec<u8>);

impl CanonicalKey {
    /// Without parts so far.
    pub(super) fn new() -> Self {
        let mut bytes = Vec::with_capacity(128);
        bytes.extend_from_slice(KEY_LABEL);
        Self(bytes)
    }

    /// For many keys, a [`KeyList`](super::KeyList) is several times as quick.
    pub fn digest(&self) -> Digest {
        let digest = generichash(&self.0, None, size_of::<Digest>());
        Digest(digest.expect("a valid BLAKE2b length").try_into().expect("the length asked for"))
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Takes out all parts.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.0.truncate(KEY_LABEL.len());
    }

    /// Adds a part whose contents are the `runs` in a row.
    #[inline]
    pub(super) fn field(&mut self, kind: u8, runs: &[&[u8]]) {
        let length: usize = runs.iter().map(|run| run.len()).sum();
        self.0.push(kind);
        self.0.extend_from_slice(&(length as u64).to_le_bytes());
        runs.iter().for_each(|run| self.0.extend_from_slice(run));
    }

    pub(super) fn number(&mut self, number: Number) {
        match number {
            Number::Finite(finite) => {
                let sign = if finite.negative { b'-' } else { b'+' };
                self.field(sign, &finite.runs.map(str::as_bytes));
                self.0.extend_from_slice(&finite.exponent.to_le_bytes());
            }
            Number::Infinite { negative } => self.field(if negative { b'<' } else { b'>' }, &[]),
            Number::NaN => self.field(b'?', &[]),
        }
    }
}
