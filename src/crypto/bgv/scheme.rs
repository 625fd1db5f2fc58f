//! The parameters for a degree: the radices, the primes, and how far a reply is rounded.
//!
//! Noise is a sum of very many independent products, so it is treated as Gaussian: a
//! product of two polynomials has `√SLOTS` times the product of their deviations.

use crate::codec::{Reader, Writer, packed_bytes};
use crate::crypto::ring::Ring;
use crate::error::Result;

pub(crate) const SLOTS: usize = 8192;
/// The plaintext modulus: the largest prime below 2^21 that gives a slot to each coefficient.
pub(crate) const MODULUS: u32 = 1_785_857;
pub(crate) const MOST_DEGREE: usize = 1099;

const PRIME_BITS: u32 = 30;
/// With the prime that SEAL keeps for keys, this is all that 128 bits of security allow.
const MOST_PRIMES: usize = 6;
const MOST_DIGITS: usize = 3;
const MOST_RADIX: usize = 64;
/// The variance of SEAL's errors, a centred binomial over 21 pairs of bits.
const ERROR_VARIANCE: f64 = 10.5;
/// So many deviations are passed with probability 2^-70: 2^-40 over 2^17 replies.
const TAIL: f64 = 9.7;
/// Flooding hides the noise up to this statistical distance, over a whole query.
const HIDING_BITS: f64 = 40.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scheme {
    /// Lowest digit first. Their product exceeds the degree.
    pub radices: Vec<usize>,
    pub primes: usize,
    /// The range of the noise that floods a reply, in bits beside the plaintext modulus.
    pub flood_bits: Option<u32>,
}

impl Scheme {
    /// The cheapest scheme for about `replies` polynomials of `degree` in each batch. To be
    /// flooded, it needs a bound on the replies in the whole query.
    pub fn choose(degree: usize, replies: usize, flooded: Option<u64>) -> Self {
        let schemes =
            (1..=MOST_DIGITS).filter_map(|digits| Self::with_digits(degree, digits, flooded));
        let cost = |scheme: &Self| {
            (scheme.query_bytes() + replies * scheme.reply_bytes()) as f64 / 12.5e6
                + scheme.seconds(replies * (degree + 1), replies)
        };
        schemes
            .min_by(|a, b| cost(a).total_cmp(&cost(b)))
            .expect("two digits leave room for any query")
    }

    pub(super) fn with_digits(degree: usize, digits: usize, flooded: Option<u64>) -> Option<Self> {
        let mut radices = vec![2; digits];
        for digit in (0..digits).cycle() {
            if radices.iter().product::<usize>() > degree {
                break;
            }
            radices[digit] += 1;
        }
        let mut scheme = Self { radices, primes: 0, flood_bits: None };
        if let Some(replies) = flooded {
            let coefficients = SLOTS as f64 * replies.max(1) as f64;
            let range = scheme.noise_bits() + HIDING_BITS + coefficients.log2();
            scheme.flood_bits = Some((range - f64::from(MODULUS).log2()).ceil() as u32);
        }
        scheme.primes = scheme.least_primes();
        (scheme.primes <= MOST_PRIMES && scheme.radices[0] <= MOST_RADIX).then_some(scheme)
    }

    /// The fewest primes with which a reply decrypts.
    fn least_primes(&self) -> usize {
        let flooded = self.flood_bits.map(|bits| f64::from(bits) - 1.0 + f64::from(MODULUS).log2());
        let bits = self.noise_bits().max(flooded.unwrap_or(0.0));
        // A sixteenth of the modulus is for this noise; rounding takes the rest of a quarter.
        ((bits + 4.0 + 0.01) / f64::from(PRIME_BITS)).ceil() as usize
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.count(SLOTS).u32(MODULUS).u8(PRIME_BITS as u8).count(self.primes);
        writer.list(&self.radices, |writer, radix| _ = writer.count(*radix));
        writer.option(self.flood_bits, |writer, bits| _ = writer.u8(bits as u8));
    }

    /// The server's choice. Whatever that is, the client encrypts only in a ring that is secure,
    /// only if polynomials of `degree` will decrypt, and not far more powers than those need.
    pub fn decode(reader: &mut Reader, degree: usize, is_flooded: bool) -> Result<Self> {
        let ring = (reader.count(usize::MAX)?, reader.u32()?, u32::from(reader.u8()?));
        reader.require(ring == (SLOTS, MODULUS, PRIME_BITS), "unknown ring")?;
        let primes = reader.count(MOST_PRIMES)?;
        let radices = reader.list(MOST_DIGITS, |reader| reader.count(MOST_RADIX))?;
        let flood_bits = reader.option(Reader::u8)?.map(u32::from);
        let scheme = Self { radices, primes, flood_bits };
        let has_digits =
            !scheme.radices.is_empty() && scheme.radices.iter().all(|radix| *radix > 1);
        let suits = has_digits
            && (degree..=2 * degree + 8).contains(&scheme.degree())
            && flood_bits.is_some() == is_flooded
            && primes >= scheme.least_primes();
        reader.require(suits, "the encryption's parameters do not suit the query").map(|()| scheme)
    }

    /// The highest degree that it evaluates.
    pub fn degree(&self) -> usize {
        self.radices.iter().product::<usize>() - 1
    }

    /// A bound on the bits of a result's phase, before flooding and rounding.
    pub(super) fn noise_bits(&self) -> f64 {
        let modulus = f64::from(MODULUS);
        let plain = modulus / 12f64.sqrt();
        let factor = (SLOTS as f64).sqrt() * modulus * (ERROR_VARIANCE + 1.0 / 12.0).sqrt();
        let deviation =
            plain * factor.powi(self.radices.len() as i32) * (self.degree() as f64).sqrt();
        // Twice, for errors whose norms are themselves unusually large.
        (2.0 * TAIL * deviation).log2()
    }

    /// The exponents that the client encrypts, digit by digit.
    pub fn exponents(&self) -> Vec<u64> {
        let mut weight = 1;
        let digit = |radix: &usize| {
            let unit = weight;
            weight *= *radix as u64;
            (1..*radix as u64).map(move |value| value * unit)
        };
        self.radices.iter().flat_map(digit).collect()
    }

    /// The bits that a reply keeps of each coefficient, for each of its polynomials.
    ///
    /// Polynomial `i` is multiplied by the `i`-th power of the secret key, and its rounding
    /// error with it. The first adds at most a sixteenth of the modulus, the others about an eighth.
    pub(super) fn reply_bits(&self) -> &'static [u32] {
        &[24, 32, 39, 46][..=self.radices.len()]
    }

    pub fn ring(&self) -> Ring {
        Ring::new(SLOTS, MODULUS, &[PRIME_BITS; MOST_PRIMES + 1][..=self.primes], 1)
    }

    pub fn fresh_bytes(&self) -> usize {
        32 + self.primes * packed_bytes(SLOTS, PRIME_BITS)
    }

    pub fn query_bytes(&self) -> usize {
        self.exponents().len() * self.fresh_bytes()
    }

    pub fn reply_bytes(&self) -> usize {
        self.reply_bits().iter().map(|bits| packed_bytes(SLOTS, *bits)).sum()
    }

    /// Both sides' time for one batch that evaluates so many coefficients into so many replies.
    pub fn seconds(&self, coefficients: usize, replies: usize) -> f64 {
        let per_prime = 20e-6 * coefficients as f64
            + 0.7e-3 * self.exponents().len() as f64
            + 0.3e-3 * (replies * self.reply_bits().len()) as f64;
        per_prime * self.primes as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(scheme: &Scheme, degree: usize, is_flooded: bool) -> Result<Scheme> {
        let mut writer = Writer::new();
        scheme.encode(&mut writer);
        Scheme::decode(&mut Reader::message(&writer.0), degree, is_flooded)
    }

    #[test]
    fn a_client_takes_any_sound_scheme_and_not_only_the_cheapest() {
        for degree in 0..=MOST_DEGREE {
            for scheme in (1..=MOST_DIGITS).filter_map(|n| Scheme::with_digits(degree, n, None)) {
                assert_eq!(sent(&scheme, degree, false).unwrap(), scheme);
            }
        }
        for flooded in [None, Some(1000)] {
            for digits in 1..=2 {
                let scheme = Scheme::with_digits(60, digits, flooded).unwrap();
                assert_eq!(sent(&scheme, 60, flooded.is_some()).unwrap(), scheme);
            }
        }
    }

    #[test]
    fn a_scheme_that_is_insecure_or_would_not_decrypt_is_refused() {
        let sound = Scheme::choose(200, 10, Some(1000));
        assert!(sent(&sound, sound.degree() + 1, true).is_err());
        for unsound in [
            Scheme { primes: MOST_PRIMES + 1, ..sound.clone() },
            Scheme { primes: sound.primes - 1, ..sound.clone() },
            Scheme { flood_bits: None, ..sound.clone() },
            Scheme { flood_bits: Some(255), ..sound.clone() },
            Scheme { radices: vec![], ..sound.clone() },
            Scheme { radices: vec![64, 64, 0], ..sound.clone() },
            Scheme { radices: vec![201], ..sound.clone() },
        ] {
            assert!(sent(&unsound, 200, true).is_err(), "{unsound:?}");
        }
        let wasteful = Scheme { radices: vec![64; 3], primes: MOST_PRIMES, flood_bits: None };
        assert!(sent(&wasteful, 200, false).is_err());
    }
}
