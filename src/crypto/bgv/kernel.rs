//! The server's inner loop: plaintexts to the NTT domain, and lazy dot products.
//!
//! The loops are written over short arrays so that the compiler vectorises them, and
//! `pulp` picks the widest instructions that the processor has when they run.

use bytemuck::cast;
use pulp::{Arch, Simd, WithSimd};
use tfhe_ntt::prime32::Plan;

use super::scheme::{MODULUS, SLOTS, Scheme};
use crate::codec::Reader;
use crate::crypto::ring::{Ring, Slots};
use crate::error::Result;
use crate::host::{Host, parallel};

/// A different polynomial in every slot.
pub(crate) trait Coefficients: Sync {
    /// How many of the lowest coefficients may differ from zero.
    fn count(&self) -> usize;

    /// Writes every slot's coefficient of `x^exponent`.
    fn read(&self, exponent: usize, slots: &mut [u32]);
}

/// A ciphertext's polynomials modulo one prime, in the NTT domain. A plaintext has one.
pub(super) type Residues = Vec<Vec<u32>>;

/// Holds a batch's encrypted powers, and evaluates polynomials at them.
pub(crate) struct Evaluator {
    pub(super) scheme: Scheme,
    pub(super) ring: Ring,
    pub(super) slots: Slots,
    pub(super) primes: Vec<Prime>,
    /// By prime, and then as [`Scheme::exponents`] lists them; in Montgomery form.
    powers: Vec<Vec<Residues>>,
}

pub(super) struct Prime {
    pub plan: Plan,
    pub modulus: u32,
    /// `-1 / modulus` modulo 2^32.
    montgomery: u32,
    pub arch: Arch,
}

impl Evaluator {
    pub fn new(scheme: &Scheme) -> Self {
        let ring = scheme.ring();
        let primes =
            ring.primes[..scheme.primes].iter().map(|prime| Prime::new(*prime as u32)).collect();
        Self { scheme: scheme.clone(), slots: ring.slots(), ring, primes, powers: Vec::new() }
    }

    /// Takes a batch's powers in place of the last batch's.
    pub fn read_powers(&mut self, message: &mut Reader, host: &dyn Host) -> Result<()> {
        let encoded =
            self.scheme.exponents().into_iter().map(|_| message.take(self.scheme.fresh_bytes()));
        let encoded = encoded.collect::<Result<Vec<_>>>()?;
        let powers =
            parallel(host, encoded, |bytes| self.read_factor(&mut Reader::message(bytes)))?;
        self.powers = vec![Vec::new(); self.primes.len()];
        for power in powers {
            self.powers.iter_mut().zip(power).for_each(|(powers, residues)| powers.push(residues));
        }
        Ok(())
    }

    /// A fresh ciphertext, by prime, ready to multiply by.
    pub(super) fn read_factor(&self, message: &mut Reader) -> Result<Vec<Residues>> {
        let polynomials = self.ring.read_fresh(message, self.primes.len())?;
        let residues = self.primes.iter().enumerate().map(|(position, prime)| {
            let halves = polynomials.chunks(SLOTS).skip(position).step_by(self.primes.len());
            halves.map(|half| prime.factor(half)).collect()
        });
        Ok(residues.collect())
    }

    /// Each polynomial's value, by prime.
    pub(crate) fn evaluate(
        &self,
        polynomials: &[impl Coefficients],
        host: &dyn Host,
    ) -> Result<Vec<Value>> {
        const COEFFICIENTS_PER_ROUND: usize = 2048;
        let (top_radix, below) = self.scheme.radices.split_last().expect("a digit");
        let stride: usize = below.iter().product();
        let mut values = Vec::new();
        for round in polynomials
            .chunks((COEFFICIENTS_PER_ROUND * host.threads()).div_ceil(top_radix * stride))
        {
            let counts: Vec<_> =
                round.iter().map(|polynomial| polynomial.count().div_ceil(stride)).collect();
            let jobs = round
                .iter()
                .zip(&counts)
                .flat_map(|(p, count)| (0..*count).map(move |top| (p, top)));
            let parts = parallel(host, jobs, |(polynomial, top)| {
                Ok(self.part(polynomial, top * stride, stride))
            })?;
            let mut parts = parts.into_iter();
            let grouped =
                counts.iter().map(|count| parts.by_ref().take(*count).collect::<Vec<_>>());
            values.extend(parallel(host, grouped, |mut parts| {
                let by_prime = (0..self.primes.len()).map(|prime| {
                    let terms = parts.iter_mut().map(|part| std::mem::take(&mut part[prime]));
                    self.combine(prime, below.len(), terms.collect())
                });
                Ok(Value(by_prime.collect()))
            })?);
        }
        Ok(values)
    }

    /// The polynomial of the `count` coefficients from `first`, by all digits but the top one.
    fn part(&self, polynomial: &impl Coefficients, first: usize, count: usize) -> Vec<Residues> {
        let plaintext = |exponent: usize| {
            let mut slots = vec![0; SLOTS];
            polynomial.read(exponent, &mut slots);
            self.slots.encode(slots)
        };
        let plaintexts: Vec<_> =
            (first..polynomial.count().min(first + count)).map(plaintext).collect();
        let digits = self.scheme.radices.len() - 1;
        (0..self.primes.len()).map(|prime| self.nested(prime, digits, &plaintexts)).collect()
    }

    /// `Σ plaintexts[i] · x^i`, by the lowest `digits` digits.
    fn nested(&self, prime: usize, digits: usize, plaintexts: &[Vec<u32>]) -> Residues {
        let Some(digit) = digits.checked_sub(1) else {
            return vec![self.primes[prime].lift(&plaintexts[0])];
        };
        let stride = self.scheme.radices[..digit].iter().product();
        let terms = plaintexts.chunks(stride).map(|chunk| self.nested(prime, digit, chunk));
        self.combine(prime, digit, terms.collect())
    }

    /// `Σ terms[v] · x^(v · weight of the digit)`, where each term has `digit + 1` polynomials.
    fn combine(&self, prime: usize, digit: usize, mut terms: Vec<Residues>) -> Residues {
        let first: usize = self.scheme.radices[..digit].iter().map(|radix| radix - 1).sum();
        let powers = &self.powers[prime][first..][..terms.len().saturating_sub(1)];
        let mut sum = terms.first_mut().map(std::mem::take).unwrap_or_default();
        sum.resize(digit + 2, vec![0; SLOTS]);
        for (position, polynomial) in sum.iter_mut().enumerate() {
            let mut pairs = Vec::new();
            for (term, power) in terms.iter().skip(1).zip(powers) {
                let halves = (0..2).filter_map(|half| {
                    Some((term.get(position.checked_sub(half)?)?, &power[half]))
                });
                pairs.extend(halves.map(|(left, right)| (&left[..], &right[..])));
            }
            self.primes[prime].add_products(polynomial, &pairs);
        }
        sum
    }
}

/// An encrypted result, by prime.
pub(crate) struct Value(pub(super) Vec<Residues>);

impl Prime {
    pub fn new(modulus: u32) -> Self {
        let inverse =
            (0..5).fold(1u32, |x, _| x.wrapping_mul(2u32.wrapping_sub(modulus.wrapping_mul(x))));
        let plan = Plan::try_new(SLOTS, modulus).expect("a prime that splits");
        Self { plan, modulus, montgomery: inverse.wrapping_neg(), arch: Arch::new() }
    }

    /// Coefficients, as the right-hand side of [`Self::add_products`].
    fn factor(&self, coefficients: &[u64]) -> Vec<u32> {
        let mut plain: Vec<u32> =
            coefficients.iter().map(|coefficient| *coefficient as u32).collect();
        self.plan.fwd(&mut plain);
        self.scaled(&plain, (1 << 32) % u64::from(self.modulus))
    }

    /// Every value times `factor`.
    pub fn scaled(&self, values: &[u32], factor: u64) -> Vec<u32> {
        let (factor, mut scaled) =
            (((factor << 32) % u64::from(self.modulus)) as u32, vec![0; SLOTS]);
        self.add_products(&mut scaled, &[(values, &[factor; SLOTS])]);
        scaled
    }

    /// A plaintext's centred coefficients, in the NTT domain.
    pub fn lift(&self, plaintext: &[u32]) -> Vec<u32> {
        let shift = self.modulus - MODULUS;
        let mut lifted: Vec<u32> = plaintext
            .iter()
            .map(|value| if *value > MODULUS / 2 { value + shift } else { *value })
            .collect();
        self.plan.fwd(&mut lifted);
        lifted
    }

    /// `sum += Σ left · right / 2^32`, point by point.
    pub fn add_products(&self, sum: &mut [u32], pairs: &[(&[u32], &[u32])]) {
        // Twelve products of 30-bit numbers, and the reduction's own, fit in 64 bits.
        for pairs in pairs.chunks(12) {
            self.arch.dispatch(Products { sum, pairs, prime: self });
        }
    }
}

struct Products<'a> {
    sum: &'a mut [u32],
    pairs: &'a [(&'a [u32], &'a [u32])],
    prime: &'a Prime,
}

/// So many sums stay in registers. They are read two to a word, which takes no shuffling.
const TILE: usize = 32;
type Words = [u64; TILE / 2];

impl WithSimd for Products<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        const LOW: u64 = u32::MAX as u64;
        let Prime { modulus, montgomery, .. } = *self.prime;
        let reduced = |wide: u64| {
            let multiple = ((wide & LOW) * u64::from(montgomery)) & LOW;
            (wide + multiple * u64::from(modulus)) >> 32
        };
        let below = |value: u32, bound: u32| value.min(value.wrapping_sub(bound));
        for (tile, sum) in self.sum.as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
            let [mut low, mut high] = [Words::default(); 2];
            for (a, b) in self.pairs {
                let a: Words = cast(a.as_chunks::<TILE>().0[tile]);
                let b: Words = cast(b.as_chunks::<TILE>().0[tile]);
                for i in 0..TILE / 2 {
                    low[i] += (a[i] & LOW) * (b[i] & LOW);
                    high[i] += (a[i] >> 32) * (b[i] >> 32);
                }
            }
            for i in 0..TILE / 2 {
                low[i] = reduced(low[i]) | reduced(high[i]) << 32;
            }
            for (sum, value) in sum.iter_mut().zip(cast::<_, [u32; TILE]>(low)) {
                *sum = below(below(below(value, 2 * modulus) + *sum, 2 * modulus), modulus);
            }
        }
    }
}
