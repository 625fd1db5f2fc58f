//! The client's decryption of rounded replies.
//!
//! A reply is fractions of the modulus `q`, to 46 bits at most. So they are taken as fractions of
//! one prime `p` of 60 bits, where SEAL has a quarter of the work or less. That is a modulus
//! switch: the noise keeps its share of the modulus, and the plaintext is scaled by `p / q`.

use super::scheme::{MODULUS, SLOTS, Scheme};
use crate::codec::Reader;
use crate::crypto::ring::{Ring, Slots, inverse};
use crate::crypto::seal::{Ciphertext, Context, SecretKey};
use crate::error::Result;

const PRIME_BITS: u32 = 60;

pub(crate) struct Opener {
    pub(super) secret: SecretKey,
    reply_bits: &'static [u32],
    /// `q / p` modulo the plaintext modulus.
    correction: u64,
    slots: Slots,
}

impl Opener {
    /// `secret` is the key of the query.
    pub fn new(scheme: &Scheme, secret: &SecretKey) -> Result<Self> {
        let (ring, modulus) = (Ring::new(SLOTS, MODULUS, &[PRIME_BITS], 1), u64::from(MODULUS));
        let primes = secret.context().ring().primes[..scheme.primes].iter();
        let correction = primes
            .fold(inverse(ring.primes[0], modulus), |product, prime| product * prime % modulus);
        let secret = secret.under(&Context::new(&ring, false)?)?;
        Ok(Self { secret, reply_bits: scheme.reply_bits(), correction, slots: ring.slots() })
    }

    /// Any bytes of the right length make a ciphertext.
    pub fn read(&self, reply: &mut Reader) -> Result<Ciphertext> {
        let context = self.secret.context();
        let prime = u128::from(context.ring().primes[0]);
        let mut polynomials = Vec::with_capacity(self.reply_bits.len() * SLOTS);
        for bits in self.reply_bits {
            polynomials.extend(reply.packed(SLOTS, *bits)?.map(|kept| {
                let scaled = (u128::from(kept) * prime + (1 << (bits - 1))) >> bits;
                (scaled * u128::from(MODULUS) % prime) as u64
            }));
        }
        context.import(1, &polynomials)
    }

    /// The slots, and whether they can be trusted. That depends on the key, so the server must not
    /// learn it: both cases take as long.
    pub fn open(&mut self, ciphertext: &Ciphertext) -> (Vec<u32>, Result<()>) {
        let (mut plain, verdict) = match self.secret.decrypt(ciphertext) {
            Ok(plain) => (plain, Ok(())),
            Err(error) => (vec![0; SLOTS], Err(error)),
        };
        for coefficient in &mut plain {
            *coefficient = (u64::from(*coefficient) * self.correction % u64::from(MODULUS)) as u32;
        }
        (self.slots.decode(plain), verdict)
    }
}
