//! The rings of BGV: their primes, their slots, and their polynomials on the wire.
//!
//! A polynomial is its coefficients modulo one prime after another. A fresh ciphertext
//! travels as a seed, which stands for its random second half, and its first half.

use tfhe_ntt::prime::is_prime64;
use tfhe_ntt::prime32::Plan;

use super::random::{Generator, random};
use super::seal::SecretKey;
use crate::codec::{Reader, Writer, packed_bytes};
use crate::error::Result;

/// Polynomials modulo `x^degree + 1`.
#[derive(Clone, Debug)]
pub(crate) struct Ring {
    pub degree: usize,
    pub plain_modulus: u32,
    /// Ciphertexts use some leading primes; only keys use the last.
    pub primes: Vec<u64>,
}

/// Turns a plaintext's slots into its coefficients and back. Sums and products act slot by slot.
pub(crate) struct Slots(Plan);

impl Ring {
    /// Takes the largest primes of the given sizes that are 1 modulo `2 · degree · also`.
    pub fn new(degree: usize, plain_modulus: u32, prime_bits: &[u32], also: u64) -> Self {
        let step = 2 * degree as u64 * also;
        let mut primes = Vec::new();
        for bits in prime_bits {
            let mut candidates = (1..=((1 << bits) - 2) / step).rev().map(|k| k * step + 1);
            let prime = candidates.find(|prime| !primes.contains(prime) && is_prime64(*prime));
            primes.push(prime.expect("enough primes"));
        }
        Self { degree, plain_modulus, primes }
    }

    pub fn slots(&self) -> Slots {
        Slots(Plan::try_new(self.degree, self.plain_modulus).expect("a prime that splits"))
    }

    /// The bytes of one polynomial modulo the first `primes` primes.
    pub fn polynomial_bytes(&self, primes: usize) -> usize {
        self.primes[..primes].iter().map(|prime| packed_bytes(self.degree, bits(*prime))).sum()
    }

    /// Writes polynomials modulo the first `primes` primes.
    pub fn write(&self, polynomials: &[u64], primes: usize, writer: &mut Writer) {
        for (residues, prime) in
            polynomials.chunks(self.degree).zip(self.primes[..primes].iter().cycle())
        {
            writer.packed(residues.iter().copied(), bits(*prime));
        }
    }

    /// Reads `count` polynomials modulo the first `primes` primes.
    pub fn read(&self, reader: &mut Reader, count: usize, primes: usize) -> Result<Vec<u64>> {
        let mut polynomials = Vec::new();
        for prime in self.primes[..primes].iter().cycle().take(count * primes) {
            let start = polynomials.len();
            polynomials.extend(reader.packed(self.degree, bits(*prime))?);
            let largest = polynomials[start..].iter().max();
            reader.require(largest < Some(prime), "a coefficient is out of range")?;
        }
        Ok(polynomials)
    }

    fn expand(&self, seed: [u8; 32], primes: usize) -> Vec<u64> {
        let mut generator = Generator::from_seed(seed);
        let mut mask = Vec::with_capacity(primes * self.degree);
        for prime in &self.primes[..primes] {
            mask.extend((0..self.degree).map(|_| generator.below(*prime)));
        }
        mask
    }

    /// Writes a seed, and the first half that `body` makes for the seed's second half.
    pub fn write_fresh(
        &self,
        primes: usize,
        writer: &mut Writer,
        body: impl FnOnce(&[u64]) -> Result<Vec<u64>>,
    ) -> Result<()> {
        let seed = random();
        self.write(&body(&self.expand(seed, primes))?, primes, writer.raw(&seed));
        Ok(())
    }

    /// Both halves of what [`Self::write_fresh`] wrote.
    pub fn read_fresh(&self, reader: &mut Reader, primes: usize) -> Result<Vec<u64>> {
        let seed = reader.array()?;
        let mut polynomials = self.read(reader, 1, primes)?;
        polynomials.extend(self.expand(seed, primes));
        Ok(polynomials)
    }

    pub fn fresh_bytes(&self, primes: usize) -> usize {
        32 + self.polynomial_bytes(primes)
    }

    /// Adds a plaintext to a ciphertext's first half. Centring it halves the noise that it causes.
    pub fn add_centred(&self, body: &mut [u64], plain: &[u32]) {
        let modulus = u64::from(self.plain_modulus);
        for (residues, prime) in body.chunks_mut(self.degree).zip(&self.primes) {
            for (residue, coefficient) in residues.iter_mut().zip(plain) {
                let coefficient = u64::from(*coefficient);
                let sum = *residue
                    + coefficient
                    + u64::from(coefficient > modulus / 2) * (prime - modulus);
                *residue = sum.min(sum.wrapping_sub(*prime));
            }
        }
    }

    /// Adds `plain_modulus` times uniform noise of `noise_bits` bits to a ciphertext's first
    /// half, which drowns whatever the noise there told of the computation.
    pub fn flood(&self, body: &mut [u64], noise_bits: u32, generator: &mut Generator) {
        const DIGIT_BITS: u32 = 56;
        // The noise is drawn in digits, lowest first, and then half its range is taken off.
        let widths = (0..noise_bits)
            .step_by(DIGIT_BITS as usize)
            .map(|low| (noise_bits - low).min(DIGIT_BITS));
        let draw = |bits: u32| (0..self.degree).map(|_| generator.u64() >> (64 - bits)).collect();
        let digits: Vec<Vec<u64>> = widths.map(draw).collect();
        for (residues, prime) in body.chunks_mut(self.degree).zip(&self.primes) {
            let prime = u128::from(*prime);
            let weight =
                |bit: u32| (0..bit).fold(self.plain_modulus.into(), |w: u128, _| w * 2 % prime);
            let weights: Vec<_> =
                (0..digits.len() as u32).map(|digit| weight(digit * DIGIT_BITS)).collect();
            let less_half = prime - weight(noise_bits - 1);
            for (position, residue) in residues.iter_mut().enumerate() {
                let terms = digits
                    .iter()
                    .zip(&weights)
                    .map(|(digit, weight)| u128::from(digit[position]) * weight);
                *residue =
                    ((u128::from(*residue) + less_half + terms.sum::<u128>()) % prime) as u64;
            }
        }
    }
}

fn bits(prime: u64) -> u32 {
    prime.ilog2() + 1
}

impl Slots {
    pub fn encode(&self, mut slots: Vec<u32>) -> Vec<u32> {
        self.0.inv(&mut slots);
        self.0.normalize(&mut slots);
        slots
    }

    pub fn decode(&self, mut coefficients: Vec<u32>) -> Vec<u32> {
        self.0.fwd(&mut coefficients);
        coefficients
    }
}

/// A plaintext's encryption modulo the first `primes` primes, for [`Ring::read_fresh`].
pub(crate) fn encrypt(secret: &SecretKey, primes: usize, plain: &[u32]) -> Result<Vec<u8>> {
    let (ring, mut writer) = (secret.context().ring(), Writer::new());
    ring.write_fresh(primes, &mut writer, |mask| {
        let mut body = secret.encrypt_zero(mask)?;
        ring.add_centred(&mut body, plain);
        Ok(body)
    })?;
    Ok(writer.finish())
}

/// `base` to the power `exponent`, modulo a number below 2^32.
pub(crate) fn power(base: u64, exponent: u64, modulus: u64) -> u64 {
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(1, |result, bit| {
        let squared = result * result % modulus;
        if exponent >> bit & 1 == 1 { squared * (base % modulus) % modulus } else { squared }
    })
}

/// The inverse modulo a prime below 2^32.
pub(crate) fn inverse(value: u64, prime: u64) -> u64 {
    power(value, prime - 2, prime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flooding_is_uniform_in_every_bit_and_leaves_the_plaintext_alone() {
        let ring = Ring::new(8192, 3, &[62], 1);
        let mut body = vec![0; 8192];
        ring.flood(&mut body, 58, &mut Generator::fresh());
        let prime = ring.primes[0] as i64;
        let centred = body
            .iter()
            .map(|value| *value as i64)
            .map(|value| if value > prime / 2 { value - prime } else { value });
        assert!(centred.clone().all(|value| value % 3 == 0 && (value / 3).abs() <= 1 << 57));
        for bit in 0..58 {
            let ones = centred.clone().filter(|value| (value / 3) >> bit & 1 == 1).count();
            assert!((3780..4412).contains(&ones), "bit {bit} is 1 in {ones} of 8192");
        }
    }
}
