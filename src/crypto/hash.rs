//! Labelled BLAKE2b. Every use has its own versioned label.

use libsodium_rs::crypto_generichash::generichash;
use zeroize::Zeroizing;

/// BLAKE2b with `N` bytes of output (16 to 64) over the label, a zero byte and the parts.
///
/// Under one label, only the last part may vary in length.
pub(crate) fn hash<const N: usize>(label: &str, parts: &[&[u8]]) -> [u8; N] {
    let length = label.len() + 1 + parts.iter().map(|part| part.len()).sum::<usize>();
    let mut input = Zeroizing::new(Vec::with_capacity(length));
    input.extend_from_slice(label.as_bytes());
    input.push(0);
    parts.iter().for_each(|part| input.extend_from_slice(part));
    let output = generichash(&input, None, N).expect("a valid output length");
    output.try_into().expect("N bytes")
}

/// The little-endian 64-bit word at `position`.
#[inline]
pub(crate) fn word(bytes: &[u8], position: usize) -> u64 {
    u64::from_le_bytes(bytes[8 * position..][..8].try_into().expect("8 bytes"))
}

/// Maps a uniform word to `0..bound`.
#[inline]
pub(crate) fn scale(word: u64, bound: u64) -> u64 {
    ((u128::from(word) * u128::from(bound)) >> 64) as u64
}

/// A fast bijection that scatters bits. It is for tables, and hides nothing.
#[inline]
pub(crate) fn mix(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
