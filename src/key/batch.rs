//! BLAKE2b-256 (RFC 7693) of several short keys at once, each in a lane of the vector registers.
//!
//! Nearly every key fits one block, so its digest is one compression. That is written for one lane,
//! in a loop that the compiler turns into vector instructions: the widest that `pulp` finds.

use pulp::{Arch, Simd, WithSimd};

use super::Digest;

const LANES: usize = 32;
const BLOCK_BYTES: usize = 128;

const INITIAL: [u64; 8] = [
    0x6a09_e667_f3bc_c908,
    0xbb67_ae85_84ca_a73b,
    0x3c6e_f372_fe94_f82b,
    0xa54f_f53a_5f1d_36f1,
    0x510e_527f_ade6_82d1,
    0x9b05_688c_2b3e_6c1f,
    0x1f83_d9ab_fb41_bd6b,
    0x5be0_cd19_137e_2179,
];

/// Sequential hashing, with no key and 32 bytes of output.
const PARAMETERS: u64 = 0x0101_0020;

/// The order in which each round takes the block's words. The last two rounds repeat the first.
const SCHEDULE: [[usize; 16]; 10] = [
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    [14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3],
    [11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4],
    [7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8],
    [9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13],
    [2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9],
    [12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11],
    [13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10],
    [6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5],
    [10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0],
];

/// Keys that wait to be hashed, each with its position in a list.
pub(super) struct KeyBatch {
    /// Each word of the blocks, lane by lane.
    message: [[u64; LANES]; 16],
    lengths: [u64; LANES],
    positions: [u32; LANES],
    count: usize,
    arch: Arch,
}

impl KeyBatch {
    pub const LONGEST_KEY: usize = BLOCK_BYTES;

    pub fn new() -> Self {
        let (lengths, positions) = ([0; _], [0; _]);
        Self { message: [[0; _]; _], lengths, positions, count: 0, arch: Arch::new() }
    }

    pub fn is_full(&self) -> bool {
        self.count == LANES
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], position: u32) {
        let (whole, rest) = key.as_chunks();
        for (word, bytes) in self.message.iter_mut().zip(whole) {
            word[self.count] = u64::from_le_bytes(*bytes);
        }
        if !rest.is_empty() {
            self.message[whole.len()][self.count] = match key.last_chunk() {
                Some(last) => u64::from_le_bytes(*last) >> (64 - 8 * rest.len()),
                None => rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
            };
        }
        (self.lengths[self.count], self.positions[self.count]) = (key.len() as u64, position);
        self.count += 1;
    }

    /// Hashes its keys, and is empty again.
    pub fn take(&mut self) -> impl Iterator<Item = (Digest, u32)> {
        let words = self.arch.dispatch(Compression(self));
        self.message = [[0; _]; _];
        let digest = move |lane: usize| {
            let mut digest = [0; 32];
            for (bytes, word) in digest.as_chunks_mut().0.iter_mut().zip(&words) {
                *bytes = word[lane].to_le_bytes();
            }
            Digest(digest)
        };
        (0..std::mem::take(&mut self.count)).map(digest).zip(self.positions)
    }
}

struct Compression<'a>(&'a KeyBatch);

impl WithSimd for Compression<'_> {
    /// Each word of the digests, lane by lane.
    type Output = [[u64; LANES]; 4];

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Self::Output {
        let KeyBatch { message, lengths, .. } = self.0;
        let mut start = INITIAL;
        start[0] ^= PARAMETERS;
        let mut digests = [[0; LANES]; 4];
        for lane in 0..LANES {
            let mut state = [0; 16];
            state[..8].copy_from_slice(&start);
            state[8..].copy_from_slice(&INITIAL);
            state[12] ^= lengths[lane];
            // This block is the last.
            state[14] = !state[14];
            // A loop over the rounds would keep the compiler from vectorising the one over lanes.
            macro_rules! rounds {
                ($($number:literal)*) => {
                    $(round(&mut state, message, lane, &SCHEDULE[$number]);)*
                };
            }
            rounds!(0 1 2 3 4 5 6 7 8 9 0 1);
            for word in 0..4 {
                digests[word][lane] = start[word] ^ state[word] ^ state[word + 8];
            }
        }
        digests
    }
}

#[inline(always)]
fn round(state: &mut [u64; 16], message: &[[u64; LANES]; 16], lane: usize, order: &[usize; 16]) {
    let words = |step: usize| [message[order[2 * step]][lane], message[order[2 * step + 1]][lane]];
    mix(state, [0, 4, 8, 12], words(0));
    mix(state, [1, 5, 9, 13], words(1));
    mix(state, [2, 6, 10, 14], words(2));
    mix(state, [3, 7, 11, 15], words(3));
    mix(state, [0, 5, 10, 15], words(4));
    mix(state, [1, 6, 11, 12], words(5));
    mix(state, [2, 7, 8, 13], words(6));
    mix(state, [3, 4, 9, 14], words(7));
}

#[inline(always)]
fn mix(state: &mut [u64; 16], [a, b, c, d]: [usize; 4], words: [u64; 2]) {
    for (word, first, second) in [(words[0], 32, 24), (words[1], 16, 63)] {
        state[a] = state[a].wrapping_add(word).wrapping_add(state[b]);
        state[d] = (state[d] ^ state[a]).rotate_right(first);
        state[c] = state[c].wrapping_add(state[d]);
        state[b] = (state[b] ^ state[c]).rotate_right(second);
    }
}

#[cfg(test)]
mod tests {
    use libsodium_rs::crypto_generichash::generichash;

    use super::*;

    #[test]
    fn every_length_in_every_lane_has_libsodiums_digest() {
        // Long and short ones take turns in a lane, so that what one leaves behind would show.
        let key = |at: usize| Vec::from_iter((0..at * 67 % 129).map(|byte| (at + 7 * byte) as u8));
        let keys: Vec<_> = (0..129 * LANES + 5).map(key).collect();
        for arch in [Arch::new(), Arch::Scalar] {
            let (mut batch, mut hashed) = (KeyBatch { arch, ..KeyBatch::new() }, Vec::new());
            for (position, key) in (0..).zip(&keys) {
                batch.push(key, position);
                if batch.is_full() {
                    hashed.extend(batch.take());
                }
            }
            hashed.extend(batch.take());
            let alone = |key: &Vec<u8>| generichash(key, None, 32).unwrap().try_into().unwrap();
            assert!(hashed.into_iter().eq(keys.iter().map(alone).map(Digest).zip(0..)));
        }
    }
}
