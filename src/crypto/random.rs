//! Randomness: the system's, and ChaCha20 streams from a seed.

use libsodium_rs::crypto_stream::{Key, chacha20};
use zeroize::Zeroizing;

/// Fresh bytes from the operating system.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    libsodium_rs::random::fill_bytes(&mut bytes);
    bytes
}

/// The first `length` bytes of the ChaCha20 stream for a key and a nonce.
pub(crate) fn stream(key: &[u8; 32], nonce: u64, length: usize) -> Vec<u8> {
    let key = Key::from_slice(key).expect("32 bytes");
    let nonce = chacha20::Nonce::from_bytes(nonce.to_le_bytes());
    chacha20::stream(length, &nonce, &key).expect("a valid length")
}

/// A generator: 4,096 bytes of the seed's stream under each nonce in turn.
///
/// Both parties expand seeds with it, so its output is part of the wire format.
pub(crate) struct Generator {
    seed: Zeroizing<[u8; 32]>,
    nonce: u64,
    buffer: Vec<u8>,
    used: usize,
}

impl Generator {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self { seed: Zeroizing::new(seed), nonce: 0, buffer: Vec::new(), used: 0 }
    }

    pub fn fresh() -> Self {
        Self::from_seed(random())
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        if self.used + N > self.buffer.len() {
            self.refill();
        }
        self.used += N;
        self.buffer[self.used - N..self.used].try_into().expect("N bytes")
    }

    #[cold]
    fn refill(&mut self) {
        self.buffer = stream(&self.seed, self.nonce, 4096);
        self.nonce += 1;
        self.used = 0;
    }

    #[inline]
    pub fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    /// So many of the items, each choice as likely as any other, or all if there are no more.
    pub fn choose<'a, T>(&mut self, items: &'a mut [T], count: usize) -> &'a mut [T] {
        if items.len() <= count {
            return items;
        }
        for next in 0..count {
            items.swap(next, next + self.below((items.len() - next) as u64) as usize);
        }
        &mut items[..count]
    }

    /// Uniform in `0..bound`, by rejection.
    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        let mask = u64::MAX >> (bound - 1).max(1).leading_zeros();
        loop {
            let candidate = if mask >> 32 == 0 {
                u64::from(u32::from_le_bytes(self.array()))
            } else {
                self.u64()
            } & mask;
            if candidate < bound {
                return candidate;
            }
        }
    }
}
