//! What a right answer does not show: masks, pads, flooding and the margin of the noise.

use super::circuit::{EqualityCircuit, Sum};
use super::client::{Asker, Placed};
use super::params::{BINS, LIMB_PRIMES, MODULUS, Params};
use crate::codec::{Reader, Writer};
use crate::crypto::random::Generator;
use crate::crypto::ring::encrypt;
use crate::crypto::seal::{Ciphertext, Context, PublicKeys, SecretKey};
use crate::crypto::tag::Tag;
use crate::protocol::Protocol;
use crate::protocol::parts::role::DeferredError;
use crate::query::QueryKind;
use crate::run::testing::{Fixture, digests};

/// Short fingerprints make for a small circuit.
fn fixture() -> Fixture {
    Fixture::with_layout(0..20, |layout| layout.false_match_bits = 12)
}

/// The decrypted limbs of a sum over keys 10 to 29, after `cheat` has changed the client's bins.
fn sum_limbs(cheat: impl FnOnce(&mut Placed)) -> Vec<Vec<u32>> {
    let keys = digests(10..30);
    let (limbs, _) =
        fixture().with_client(Protocol::Pepsi, QueryKind::Sum, &["value"], &keys, |client| {
            let (mut asker, tags) = Asker::start(client)?;
            let mut placed = asker.send_words(&tags, &mut DeferredError::default())?;
            cheat(&mut placed);
            let replies = asker.pass(&placed, 0, &asker.params.passes().next().unwrap())?;
            replies
                .iter()
                .map(|reply| Ok(asker.slots.decode(asker.secret.decrypt(reply)?)))
                .collect()
        });
    limbs.unwrap()
}

fn low_total(limbs: &[Vec<u32>]) -> u32 {
    let sum = |limb: &Vec<u32>| limb.iter().fold(0u32, |sum, slot| sum.wrapping_add(*slot));
    sum(&limbs[0]).wrapping_add(sum(&limbs[1]) << 16)
}

#[test]
fn every_bin_of_a_sum_is_masked() {
    let limbs = sum_limbs(|_| {});
    assert_eq!(low_total(&limbs), (10..20).sum::<u32>());
    assert!(limbs[0] != sum_limbs(|_| {})[0], "two queries have the same masks");
    for limb in &limbs {
        let high = limb.iter().filter(|slot| **slot >= 1 << 15).count();
        assert!((BINS * 47 / 100..BINS * 53 / 100).contains(&high), "{high} slots are high");
    }
}

#[test]
fn a_match_without_its_tag_shows_no_value() {
    let limbs =
        sum_limbs(|placed| placed.iter_mut().flatten().for_each(|(_, tag)| *tag = Tag([9; 32])));
    assert_ne!(low_total(&limbs), (10..20).sum::<u32>());
}

#[test]
fn no_batch_shows_its_own_count() {
    let keys = digests(0..super::params::BATCH_KEYS as i64 + 1);
    let mut fixture = Fixture::with_layout(0..1, |layout| layout.false_match_bits = 24);
    let (counts, _) =
        fixture.with_client(Protocol::Pepsi, QueryKind::Count, &[], &keys, |client| {
            let (mut asker, tags) = Asker::start(client)?;
            let batches =
                tags.chunks(super::params::BATCH_KEYS).enumerate().map(|(batch, tags)| {
                    let placed = asker.send_words(tags, &mut DeferredError::default())?;
                    let replies = asker.pass(&placed, batch, &(0..2))?;
                    let limbs = replies
                        .iter()
                        .map(|reply| asker.slots.decode(asker.secret.decrypt(reply).unwrap()));
                    Ok(low_total(&limbs.collect::<Vec<_>>()))
                });
            batches.collect::<crate::Result<Vec<u32>>>()
        });
    let counts = counts.unwrap();
    assert_eq!(counts[0].wrapping_add(counts[1]), 1);
    assert!(counts.iter().all(|count| *count > 1));
}

#[test]
fn no_pad_is_used_twice() {
    let (pads, _) = fixture().with_client(Protocol::Pepsi, QueryKind::Count, &[], &[], |client| {
        let pads = |nonce: u8, batch: usize, bin: usize, first: usize| {
            let params = Params::new(&client.index.layout, client.task, 0, Vec::new(), [nonce; 32]);
            params.pads(&Tag::default(), batch, bin, &(first..first + 4))
        };
        Ok([
            pads(0, 0, 0, 0),
            pads(1, 0, 0, 0),
            pads(0, 1, 0, 0),
            pads(0, 0, 1, 0),
            pads(0, 0, 0, 32),
        ])
    });
    assert_eq!(std::collections::BTreeSet::from(pads.unwrap()).len(), 5);
}

/// Both parties' halves of the encryption, at one Hamming weight.
struct Bench {
    params: Params,
    secret: SecretKey,
    circuit: EqualityCircuit,
}

impl Bench {
    fn new(false_match_bits: u8) -> Self {
        let mut fixture =
            Fixture::with_layout(0..0, |layout| layout.false_match_bits = false_match_bits);
        let (params, _) =
            fixture.with_client(Protocol::Pepsi, QueryKind::Count, &[], &[], |client| {
                Ok(Params::new(&client.index.layout, client.task, 0, Vec::new(), [0; 32]))
            });
        let params = params.unwrap();
        let (ring, mut keys) = (&params.ring, Writer::new());
        let context = Context::new(ring, true).unwrap();
        let (mut secret, primes) = (SecretKey::generate(&context).unwrap(), ring.primes.len());
        ring.write_fresh(primes, &mut keys, |mask| secret.encrypt_zero(mask)).unwrap();
        for prime in 0..primes - 1 {
            ring.write_fresh(primes, &mut keys, |mask| secret.relin_key(prime, mask)).unwrap();
        }
        let mut reader = Reader::message(&keys.0);
        let keys: Vec<_> =
            (0..primes).flat_map(|_| ring.read_fresh(&mut reader, primes).unwrap()).collect();
        let circuit = EqualityCircuit {
            keys: PublicKeys::import(&context, &keys).unwrap(),
            slots: ring.slots(),
            context,
        };
        Self { params, secret, circuit }
    }

    fn encrypted(&self, slots: Vec<u32>, primes: usize) -> Ciphertext {
        let bytes = encrypt(&self.secret, primes, &self.circuit.slots.encode(slots)).unwrap();
        let polynomials =
            self.params.ring.read_fresh(&mut Reader::message(&bytes), primes).unwrap();
        self.circuit.context.import(primes, &polynomials).unwrap()
    }
}

#[test]
fn the_noise_stays_below_what_flooding_assumes() {
    for (false_match_bits, weight) in [(8, 4), (20, 8), (60, 16)] {
        let mut bench = Bench::new(false_match_bits);
        let (params, mut generator) = (&bench.params, Generator::from_seed([7; 32]));
        assert_eq!(params.code.weight, weight);
        let fingerprints: Vec<_> =
            (0..BINS).map(|bin| (bin, generator.below(1 << false_match_bits).into())).collect();
        let row = params.code.spread(fingerprints.into_iter());
        let word = |bit: &Vec<u32>| {
            bench.encrypted(bit.clone(), params.word_primes()).for_products(true).unwrap()
        };
        let equal =
            bench.circuit.equality(params, &row.iter().map(word).collect::<Vec<_>>(), row).unwrap();

        let mut uniform =
            || (0..BINS).map(|_| generator.below(MODULUS.into()) as u32).collect::<Vec<_>>();
        let mut limb = Sum::default();
        limb.add_product(&equal, uniform(), &bench.circuit.slots).unwrap();
        let pad = bench.encrypted(uniform(), LIMB_PRIMES);
        let limb = bench.circuit.unpad(limb, &equal.for_products(false).unwrap(), &pad).unwrap();
        let limb = limb.finish().unwrap().unwrap();
        // Of 160 bits, 2^16 such rows may take 84 and the sign one; after the drop, 38 of 110.
        assert!(bench.secret.decrypt_unchecked(&limb).unwrap().1 >= 160 - 1 - (84 - 16));
        assert!(
            bench.secret.decrypt_unchecked(&limb.drop_prime().unwrap()).unwrap().1 >= 110 - 1 - 38
        );
    }
}

#[test]
fn replies_are_flooded_and_re_randomised() {
    let mut bench = Bench::new(8);
    let factor = bench.encrypted(vec![1; BINS], LIMB_PRIMES).for_products(true).unwrap();
    let replies = [(); 2].map(|()| {
        let mut limb = Sum::default();
        limb.add_product(&factor, vec![5; BINS], &bench.circuit.slots).unwrap();
        let bytes = bench.circuit.reply(limb, vec![2; BINS]).unwrap();
        bench.params.ring.read(&mut Reader::message(&bytes), 2, 1).unwrap()
    });
    assert_ne!(
        replies[0][BINS..],
        replies[1][BINS..],
        "the second half is a function of the inputs"
    );
    let reply = bench.circuit.context.import(1, &replies[0]).unwrap();
    let (plain, spare_bits) = bench.secret.decrypt_unchecked(&reply).unwrap();
    assert_eq!(bench.circuit.slots.decode(plain), vec![7; BINS]);
    assert!((2..=4).contains(&spare_bits), "{spare_bits} bits to spare");
}
