//! A result on its way back: masked if the client may not see it, and rounded to few bits.
//!
//! BGV keeps the plaintext in the low bits, which rounding would destroy. So the server
//! divides by the plaintext modulus `t` first, and the client multiplies by it again:
//! the rounding error comes out as a multiple of `t`, like any other noise.

use super::kernel::{Evaluator, Residues, Value};
use super::scheme::{MODULUS, SLOTS};
use crate::codec::{Reader, Writer};
use crate::crypto::random::Generator;
use crate::crypto::ring::inverse;
use crate::error::Result;

/// The client's public key, with which a reply is made to tell nothing but its plaintext.
pub(crate) struct PublicKey(pub(super) Vec<Residues>);

impl Evaluator {
    /// The key is an encryption of zero, sent like a power.
    pub fn read_public_key(&self, message: &mut Reader) -> Result<PublicKey> {
        self.read_factor(message).map(PublicKey)
    }

    pub fn reply(&self, value: Value) -> Vec<u8> {
        self.round(&self.coefficients(value))
    }

    /// The reply for `value` plus a uniform mask in every slot, and that mask.
    pub fn masked_reply(&self, value: Value, public_key: &PublicKey) -> (Vec<u8>, Vec<u32>) {
        let (polynomials, mask) = self.masked(value, public_key);
        (self.round(&polynomials), mask)
    }

    pub(super) fn masked(&self, mut value: Value, public_key: &PublicKey) -> (Vec<u64>, Vec<u32>) {
        let mut generator = Generator::fresh();
        // Every polynomial but the first would show how the result was computed. Each gets
        // the second half of an encryption of zero, whose first half goes to the one before.
        for shift in 0..self.scheme.radices.len() {
            let ternary: Vec<i64> = (0..SLOTS).map(|_| generator.below(3) as i64 - 1).collect();
            let errors =
                [(); 2].map(|()| (0..SLOTS).map(|_| error(&mut generator)).collect::<Vec<_>>());
            for ((prime, residues), key) in self.primes.iter().zip(&mut value.0).zip(&public_key.0)
            {
                let transformed = |small: &[i64]| {
                    let modulus = i64::from(prime.modulus);
                    let mut lifted: Vec<_> =
                        small.iter().map(|x| (x + (modulus & (x >> 63))) as u32).collect();
                    prime.plan.fwd(&mut lifted);
                    lifted
                };
                let (ternary, one) =
                    (transformed(&ternary), [((1 << 32) % u64::from(prime.modulus)) as u32; SLOTS]);
                for half in 0..2 {
                    let pairs =
                        [(&ternary[..], &key[half][..]), (&transformed(&errors[half]), &one)];
                    prime.add_products(&mut residues[shift + half], &pairs);
                }
            }
        }
        let mut polynomials = self.coefficients(value);
        let body = &mut polynomials[..self.primes.len() * SLOTS];
        let mask: Vec<u32> = (0..SLOTS).map(|_| generator.below(MODULUS.into()) as u32).collect();
        self.ring.add_centred(body, &self.slots.encode(mask.clone()));
        self.ring.flood(
            body,
            self.scheme.flood_bits.expect("a scheme with room to flood"),
            &mut generator,
        );
        (polynomials, mask)
    }

    /// One polynomial after another, each by prime.
    pub(super) fn coefficients(&self, mut value: Value) -> Vec<u64> {
        let size = self.scheme.reply_bits().len();
        let mut polynomials = Vec::with_capacity(size * self.primes.len() * SLOTS);
        for position in 0..size {
            for (prime, residues) in self.primes.iter().zip(&mut value.0) {
                let residues = &mut residues[position];
                prime.plan.inv(residues);
                prime.plan.normalize(residues);
                polynomials.extend(residues.iter().map(|residue| u64::from(*residue)));
            }
        }
        polynomials
    }

    /// Each coefficient over `t`, as a fraction of the modulus `q`, to the bits that are kept.
    fn round(&self, polynomials: &[u64]) -> Vec<u8> {
        let (primes, mut writer) = (&self.ring.primes[..self.primes.len()], Writer::new());
        for (polynomial, bits) in
            polynomials.chunks(primes.len() * SLOTS).zip(self.scheme.reply_bits())
        {
            // By the Chinese remainder theorem, x / q = Σ x_i · (p_i / q mod p_i) / p_i modulo 1.
            let mut fractions = vec![1u64 << (63 - bits); SLOTS];
            for (residues, prime) in polynomial.chunks(SLOTS).zip(primes) {
                let others = primes.iter().filter(|other| *other != prime);
                let weight = inverse(
                    others.fold(MODULUS.into(), |product, other| product * other % prime),
                    *prime,
                );
                let unit = (u128::from(weight) << 96) / u128::from(*prime);
                for (fraction, residue) in fractions.iter_mut().zip(residues) {
                    *fraction = fraction.wrapping_add(((u128::from(*residue) * unit) >> 32) as u64);
                }
            }
            writer.packed(fractions.into_iter().map(|fraction| fraction >> (64 - bits)), *bits);
        }
        writer.finish()
    }
}

/// `t` times an error like SEAL's.
fn error(generator: &mut Generator) -> i64 {
    let (bits, pairs) = (generator.u64(), (1 << 21) - 1);
    (i64::from((bits & pairs).count_ones()) - i64::from((bits >> 21 & pairs).count_ones()))
        * i64::from(MODULUS)
}
