//! The kernel against plain arithmetic and against SEAL, and its noise against the bounds.

use super::kernel::{Prime, Value};
use super::*;
use crate::codec::Reader;
use crate::crypto::hash::hash;
use crate::crypto::random::Generator;
use crate::crypto::ring::{encrypt, power};
use crate::crypto::seal::Operation::{Add, Multiply};
use crate::crypto::seal::{Ciphertext, Context, SecretKey};
use crate::host::ProcessHost;

/// Random coefficients, made on demand.
struct Random(usize);

impl Coefficients for Random {
    fn count(&self) -> usize {
        self.0
    }

    fn read(&self, exponent: usize, slots: &mut [u32]) {
        let mut generator = Generator::from_seed(hash("test", &[&exponent.to_le_bytes()]));
        slots.fill_with(|| generator.below(MODULUS.into()) as u32);
    }
}

/// One batch of random points, encrypted and handed to an evaluator.
struct Batch {
    scheme: Scheme,
    secret: SecretKey,
    evaluator: Evaluator,
    points: Vec<u32>,
    powers: Vec<Vec<u8>>,
}

impl Batch {
    fn new(scheme: Scheme) -> Self {
        let secret = SecretKey::generate(&Context::new(&scheme.ring(), false).unwrap()).unwrap();
        let (mut evaluator, mut points) = (Evaluator::new(&scheme), vec![0; SLOTS]);
        Random(0).read(usize::MAX, &mut points);
        let encrypted = |exponent: u64| {
            let slots = points.iter().map(|x| power((*x).into(), exponent, MODULUS.into()) as u32);
            encrypt(&secret, scheme.primes, &evaluator.slots.encode(slots.collect())).unwrap()
        };
        let powers: Vec<_> = scheme.exponents().into_iter().map(encrypted).collect();
        evaluator
            .read_powers(&mut Reader::message(&powers.concat()), &ProcessHost::new(1))
            .unwrap();
        Self { scheme, secret, evaluator, points, powers }
    }

    fn evaluate(&self, count: usize) -> Value {
        self.evaluator.evaluate(&[Random(count)], &ProcessHost::new(2)).unwrap().pop().unwrap()
    }

    fn horner(&self, count: usize) -> Vec<u32> {
        let (mut values, mut slots) = (vec![0; SLOTS], vec![0; SLOTS]);
        for exponent in (0..count).rev() {
            Random(count).read(exponent, &mut slots);
            for ((value, x), slot) in values.iter_mut().zip(&self.points).zip(&slots) {
                *value = ((u64::from(*value) * u64::from(*x) + u64::from(*slot))
                    % u64::from(MODULUS)) as u32;
            }
        }
        values
    }

    fn public_key(&self) -> PublicKey {
        let key = encrypt(&self.secret, self.scheme.primes, &[]).unwrap();
        self.evaluator.read_public_key(&mut Reader::message(&key)).unwrap()
    }

    /// The slots, and the bits of the phase.
    fn open(&mut self, polynomials: &[u64]) -> (Vec<u32>, u32) {
        let ciphertext = self.secret.context().import(self.scheme.primes, polynomials).unwrap();
        let (plain, spare_bits) = self.secret.decrypt_unchecked(&ciphertext).unwrap();
        (self.evaluator.slots.decode(plain), 30 * self.scheme.primes as u32 - 1 - spare_bits)
    }

    /// The slots of a rounded reply, which must leave a bit more to spare than the client asks.
    fn receive(&mut self, reply: &[u8]) -> Vec<u32> {
        assert_eq!(reply.len(), self.scheme.reply_bytes());
        let opener = Opener::new(&self.scheme, &self.secret).unwrap();
        let ciphertext = opener.read(&mut Reader::message(reply)).unwrap();
        let phase = opener.decryptor.phase(&ciphertext);
        let largest = phase.iter().map(|residue| *residue.min(&(opener.prime - residue))).max();
        assert!(largest < Some(1 << (60 - 3)), "{:?} has a phase of {largest:?}", self.scheme);
        opener.open(&ciphertext).0
    }
}

/// For each number of digits and of primes, the schemes of lowest and highest degree. Noise
/// grows with the degree, so these stand for all that the code can choose.
fn extreme_schemes(flooded: Option<u64>) -> Vec<Scheme> {
    let mut extremes = Vec::new();
    for digits in 1..=3 {
        let all: Vec<_> = (1..=MOST_DEGREE)
            .filter_map(|degree| Scheme::with_digits(degree, digits, flooded))
            .collect();
        for same in all.chunk_by(|a, b| a.primes == b.primes) {
            extremes.extend([same[0].clone(), same[same.len() - 1].clone()]);
        }
    }
    extremes.dedup();
    extremes
}

#[test]
fn every_scheme_evaluates_within_its_noise_bound() {
    for scheme in extreme_schemes(None) {
        let (mut batch, count) = (Batch::new(scheme.clone()), scheme.degree() + 1);
        let (slots, bits) = batch.open(&batch.evaluator.coefficients(batch.evaluate(count)));
        assert!(slots == batch.horner(count), "{scheme:?}");
        let margin = scheme.noise_bits() - f64::from(bits);
        assert!((0.0..5.0).contains(&margin), "{scheme:?} is {margin} bits below its bound");
        assert!(batch.receive(&batch.evaluator.reply(batch.evaluate(count))) == slots);
    }
}

#[test]
fn polynomials_of_any_lower_degree_are_evaluated() {
    let mut batch = Batch::new(Scheme::with_digits(26, 3, None).unwrap());
    for count in [0, 1, 2, 3, 4, 9, 10, 19, 26] {
        assert!(
            batch.receive(&batch.evaluator.reply(batch.evaluate(count))) == batch.horner(count),
            "{count}"
        );
    }
}

#[test]
fn a_reply_whose_noise_has_overflowed_is_refused() {
    let batch = Batch::new(Scheme::with_digits(26, 3, None).unwrap());
    let opener = Opener::new(&batch.scheme, &batch.secret).unwrap();
    let mut reply = batch.evaluator.reply(batch.evaluate(27));
    // The lowest bits of the last polynomial, which the key's cube magnifies.
    let last = reply.len() - 46 * SLOTS / 8;
    reply[last + 1] ^= 0x80;
    let ciphertext = opener.read(&mut Reader::message(&reply)).unwrap();
    assert!(opener.open(&ciphertext).1.unwrap_err().message().contains("does not decrypt"));
}

#[test]
fn masked_replies_are_masked_flooded_and_still_decrypt() {
    for scheme in [1, 1 << 30].into_iter().flat_map(|replies| extreme_schemes(Some(replies))) {
        let (mut batch, count) = (Batch::new(scheme.clone()), (scheme.degree() + 1).min(30));
        let (polynomials, mask) =
            batch.evaluator.masked(batch.evaluate(count), &batch.public_key());
        let (slots, bits) = batch.open(&polynomials);
        assert!(f64::from(bits) > scheme.noise_bits() + 40.0 + 12.0, "{scheme:?} is not flooded");
        let unmasked = |slots: &[u32], mask: &[u32]| -> Vec<u32> {
            slots.iter().zip(mask).map(|(slot, mask)| (slot + MODULUS - mask) % MODULUS).collect()
        };
        let expected = batch.horner(count);
        assert!(unmasked(&slots, &mask) == expected);
        assert!(
            slots.iter().zip(&expected).filter(|(slot, plain)| slot == plain).count() < 5,
            "no mask"
        );
        let (reply, mask) =
            batch.evaluator.masked_reply(batch.evaluate(count), &batch.public_key());
        assert!(unmasked(&batch.receive(&reply), &mask) == expected);
    }
}

#[test]
fn every_polynomial_of_a_masked_reply_is_re_randomised_afresh() {
    let mut batch = Batch::new(Scheme::with_digits(26, 3, Some(1)).unwrap());
    let (public_key, length) = (batch.public_key(), batch.scheme.primes * SLOTS);
    // The value is zero, so all that is left is what hides it.
    let [(masked, mask), (again, other_mask)] =
        [(); 2].map(|()| batch.evaluator.masked(batch.evaluate(0), &public_key));
    assert!(mask != other_mask && masked[3 * length..] != again[3 * length..]);
    // If one shift were left out, the polynomials after it would decrypt by themselves.
    for first in [1, 2] {
        assert!(batch.open(&masked[first * length..]).1 >= 30 * batch.scheme.primes as u32 - 1);
    }

    let prime = &batch.evaluator.primes[0];
    let modulus = u64::from(prime.modulus);
    let is_large = |values: &[u32], unit: u64| {
        let scale = crate::crypto::ring::inverse(unit, modulus);
        values
            .iter()
            .filter(|value| {
                (1000..modulus - 1000).contains(&(u64::from(**value) * scale % modulus))
            })
            .count()
            > SLOTS / 2
    };
    // With one randomiser for all shifts, the middle two would differ by small errors only.
    let difference: Vec<u32> = (0..SLOTS)
        .map(|i| ((masked[length + i] + modulus - masked[2 * length + i]) % modulus) as u32)
        .collect();
    assert!(is_large(&difference, MODULUS.into()));
    // Without an error, the last would be the public key times the randomiser.
    let mut last: Vec<u32> =
        masked[3 * length..][..SLOTS].iter().map(|value| *value as u32).collect();
    prime.plan.fwd(&mut last);
    for (value, key) in last.iter_mut().zip(&public_key.0[0][1]) {
        *value = (u64::from(*value) * crate::crypto::ring::inverse((*key).into(), modulus)
            % modulus) as u32;
    }
    prime.plan.inv(&mut last);
    prime.plan.normalize(&mut last);
    assert!(is_large(&last, crate::crypto::ring::inverse(1 << 32, modulus)));
}

#[test]
fn the_kernel_gives_the_very_ciphertext_that_seal_gives() {
    let batch = Batch::new(Scheme::with_digits(17, 3, None).unwrap());
    assert_eq!(batch.scheme.radices, [3, 3, 2]);
    let (context, primes) = (batch.secret.context(), batch.scheme.primes);
    let import = |bytes: &Vec<u8>| {
        context
            .import(
                primes,
                &context.ring().read_fresh(&mut Reader::message(bytes), primes).unwrap(),
            )
            .unwrap()
    };
    let powers: Vec<Ciphertext> = batch.powers.iter().map(import).collect();
    let plaintext = |exponent: usize| {
        let mut slots = vec![0; SLOTS];
        Random(18).read(exponent, &mut slots);
        batch.evaluator.slots.encode(slots)
    };
    let terms = (1..18).map(|exponent: usize| {
        let digits = [(exponent % 3, 0), (exponent / 3 % 3, 2), (exponent / 9, 4)];
        let mut factors = digits
            .into_iter()
            .filter(|(digit, _)| *digit > 0)
            .map(|(digit, at)| &powers[at + digit - 1]);
        let first = factors.next().unwrap().try_clone().unwrap().for_products(true).unwrap();
        let first =
            first.with_plain(Multiply, &plaintext(exponent)).unwrap().for_products(false).unwrap();
        factors.fold(first, |term, factor| term.with(Multiply, factor).unwrap())
    });
    let mut expected =
        terms.reduce(|sum, term| sum.with(Add, &term).unwrap()).unwrap().export().unwrap();
    context.ring().add_centred(&mut expected[..primes * SLOTS], &plaintext(0));
    assert!(batch.evaluator.coefficients(batch.evaluate(18)) == expected);
}

#[test]
fn the_vector_kernel_agrees_with_the_portable_one() {
    let modulus = Scheme::choose(1, 1, None).ring().primes[0];
    let mut generator = Generator::from_seed([8; 32]);
    // The first points of each polynomial are the largest, where a lazy sum would overflow.
    let mut polynomial = || -> Vec<u32> {
        (0..SLOTS)
            .map(|i| if i < 64 { modulus - 1 } else { generator.below(modulus) } as u32)
            .collect()
    };
    let (start, factors) = (polynomial(), (0..50).map(|_| polynomial()).collect::<Vec<_>>());
    let pairs: Vec<_> = factors.chunks(2).map(|pair| (&pair[0][..], &pair[1][..])).collect();
    let unit = crate::crypto::ring::inverse((1 << 32) % modulus, modulus);
    let expected = (0..SLOTS).map(|i| {
        let products =
            pairs.iter().map(|(a, b)| u64::from(a[i]) * u64::from(b[i]) % modulus * unit % modulus);
        ((u64::from(start[i]) + products.sum::<u64>()) % modulus) as u32
    });
    let expected: Vec<u32> = expected.collect();
    for arch in [pulp::Arch::new(), pulp::Arch::Scalar] {
        let (mut prime, mut sum) = (Prime::new(modulus as u32), start.clone());
        prime.arch = arch;
        prime.add_products(&mut sum, &pairs);
        assert!(sum == expected);
    }
}

#[test]
fn the_primes_the_slot_order_and_the_seeds_are_pinned() {
    let ring = Scheme::choose(251, 6, None).ring();
    let slots = ring.slots().decode((0..SLOTS).map(|i| u32::from(i == 1)).collect());
    let fresh = ring.read_fresh(&mut Reader::message(&vec![0; ring.fresh_bytes(1)]), 1).unwrap();
    let pinned = format!("{:?} {:?} {:?}", ring.primes, &slots[..4], &fresh[SLOTS..][..2]);
    assert_eq!(
        pinned,
        "[1073692673, 1073643521, 1073479681, 1073430529, 1073299457] \
         [1143200, 642657, 1395743, 390114] [769702006, 272495008]"
    );
}

#[test]
fn the_choice_of_a_scheme_is_pinned() {
    let mut choices = crc32fast::Hasher::new();
    for degree in 1..=MOST_DEGREE {
        for replies in [1, 3, 6, 16, 100, 10_000] {
            for flooded in [None, Some(replies as u64), Some(1 << 30)] {
                let Scheme { radices, primes, flood_bits } =
                    Scheme::choose(degree, replies, flooded);
                choices.update(format!("{radices:?} {primes} {flood_bits:?}").as_bytes());
            }
        }
    }
    assert_eq!(choices.finalize(), 4_283_450_076);
}
