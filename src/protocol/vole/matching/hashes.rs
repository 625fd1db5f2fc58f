//! The query's hash functions, under a salt that the server draws.
//!
//! A client that knew `H` beforehand could spend any time looking for keys that fit a table
//! together.

use crate::crypto::ot::Cipher;
use crate::crypto::random::random;
use crate::crypto::tag::Tag;
use crate::key::Digest;

/// Keys that are hashed together.
const STEP: usize = 256;
/// The numbers of a key's outputs.
const MASK: u128 = 0;
const TAG: [u128; 2] = [1, 2];
const FIRST_PAD: u128 = 3;

/// The word that stands for a key: the half of its digest that says nothing of its slice.
#[inline]
pub(super) fn item(key: &Digest) -> u128 {
    u128::from_le_bytes(*key.0.last_chunk().expect("32 bytes"))
}

/// Adds random words, until there are at least `length`.
pub(super) fn pad(words: &mut Vec<u128>, length: usize) {
    let start = words.len();
    words.resize(length.max(start), 0);
    Cipher::new(random()).stream(0, &mut words[start..]);
}

pub(super) struct Hashes {
    targets: Cipher,
    outputs_key: u128,
}

/// All that can be derived for some keys, which is useless without `Δ` or their encoding.
///
/// Output `i` of a key with the value `v` is `π(π(v) ⊕ item ⊕ i) ⊕ π(v)`, the tweakable
/// correlation-robust hash of Guo, Katz, Wang and Yu (2020).
pub(super) struct Outputs {
    cipher: Cipher,
    items: Vec<u128>,
    /// `π(v)` for each.
    inner: Vec<u128>,
}

impl Hashes {
    pub fn new(salt: [[u8; 16]; 2]) -> Self {
        Self { targets: Cipher::new(salt[0]), outputs_key: u128::from_le_bytes(salt[1]) }
    }

    /// `H` of each item: what it must decode to.
    pub fn targets(&self, items: &[u128]) -> Vec<u128> {
        let mut words = items.to_vec();
        self.targets.encrypt(&mut words);
        words
    }

    /// Each piece has a cipher of its own, so that an attack on many at once gains nothing.
    pub fn outputs(&self, piece: usize, items: Vec<u128>, mut values: Vec<u128>) -> Outputs {
        assert_eq!(items.len(), values.len(), "a value for each item");
        let cipher = Cipher::new((self.outputs_key ^ piece as u128).to_le_bytes());
        cipher.encrypt(&mut values);
        Outputs { cipher, items, inner: values }
    }
}

impl Outputs {
    /// Those of the keys at these positions.
    pub fn select(self, keys: impl Iterator<Item = usize>) -> Self {
        let (items, inner) = keys.map(|key| (self.items[key], self.inner[key])).unzip();
        Self { cipher: self.cipher, items, inner }
    }

    pub fn masks(&self) -> Vec<u128> {
        self.all(MASK)
    }

    /// What each key's records in the long table are filed and encrypted under.
    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        let [first, second] = TAG.map(|number| self.all(number));
        first
            .into_iter()
            .zip(second)
            .map(|(first, second)| Tag(bytemuck::cast([first.to_le_bytes(), second.to_le_bytes()])))
    }

    /// Encrypts or decrypts `payloads`, which has `width` bytes for each key in turn.
    pub fn add_pads(&self, payloads: &mut [u8], width: usize) {
        assert_eq!(payloads.len(), self.items.len() * width, "a payload for each key");
        let mut pads = [0; STEP];
        for first in (0..self.items.len()).step_by(STEP) {
            let pads = &mut pads[..STEP.min(self.items.len() - first)];
            for (number, offset) in (FIRST_PAD..).zip((0..width).step_by(16)) {
                self.fill(number, first, pads);
                for (payload, pad) in payloads[first * width..].chunks_mut(width).zip(&*pads) {
                    add_pad(&mut payload[offset..], *pad);
                }
            }
        }
    }

    fn all(&self, number: u128) -> Vec<u128> {
        let mut words = vec![0; self.items.len()];
        for (first, words) in (0..).step_by(STEP).zip(words.chunks_mut(STEP)) {
            self.fill(number, first, words);
        }
        words
    }

    /// One output of each key from `first` on.
    #[inline]
    fn fill(&self, number: u128, first: usize, words: &mut [u128]) {
        let (items, inner) = (&self.items[first..], &self.inner[first..]);
        for ((word, item), inner) in words.iter_mut().zip(items).zip(inner) {
            *word = inner ^ item ^ number;
        }
        self.cipher.encrypt(words);
        words.iter_mut().zip(inner).for_each(|(word, inner)| *word ^= inner);
    }
}

/// To the first 16 bytes, or as many as there are.
#[inline]
fn add_pad(bytes: &mut [u8], pad: u128) {
    match bytes.first_chunk_mut() {
        Some(block) => *block = (u128::from_le_bytes(*block) ^ pad).to_le_bytes(),
        None => bytes.iter_mut().zip(pad.to_le_bytes()).for_each(|(byte, pad)| *byte ^= pad),
    }
}
