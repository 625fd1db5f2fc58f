//! The server's homomorphic arithmetic, all of it in SEAL.

use super::params::{FLOOD_BITS, LIMB_PRIMES, MODULUS, Params};
use crate::codec::Writer;
use crate::crypto::random::Generator;
use crate::crypto::ring::Slots;
use crate::crypto::seal::Operation::{Add, Multiply, Subtract};
use crate::crypto::seal::{Ciphertext, Context, PublicKeys};
use crate::error::Result;

pub(super) struct EqualityCircuit {
    pub context: Context,
    pub keys: PublicKeys,
    pub slots: Slots,
}

/// A sum of ciphertexts in the form for products. SEAL has no ciphertext for an empty one.
#[derive(Default)]
pub(super) struct Sum(Option<Ciphertext>);

impl Sum {
    pub fn add(&mut self, term: Ciphertext) -> Result<()> {
        self.0 = Some(match self.0.take() {
            Some(sum) => sum.with(Add, &term)?,
            None => term,
        });
        Ok(())
    }

    pub fn add_product(
        &mut self,
        factor: &Ciphertext,
        slots: Vec<u32>,
        encoder: &Slots,
    ) -> Result<()> {
        if slots.iter().all(|slot| *slot == 0) {
            return Ok(());
        }
        self.add(factor.try_clone()?.with_plain(Multiply, &encoder.encode(slots))?)
    }

    pub fn finish(self) -> Result<Option<Ciphertext>> {
        self.0.map(|sum| sum.for_products(false)).transpose()
    }
}

impl EqualityCircuit {
    fn product(&self, left: &Ciphertext, right: &Ciphertext) -> Result<Ciphertext> {
        left.try_clone()?.with(Multiply, right)?.relinearize(&self.keys)
    }

    /// `weight!` in each bin where the client's word equals the row's, and 0 elsewhere.
    /// The row must hold at least one word.
    pub fn equality(
        &self,
        params: &Params,
        words: &[Ciphertext],
        row: Vec<Vec<u32>>,
    ) -> Result<Ciphertext> {
        let mut inner = Sum::default();
        for (encrypted, bit) in words.iter().zip(row) {
            inner.add_product(encrypted, bit, &self.slots)?;
        }
        let x = inner.finish()?.expect("a word has ones").drop_prime()?;

        // (x - i)(x - top + i) = y + i(top - i) for y = x(x - top), and two such factors make
        // a quadratic in y. So all of them share two products.
        let top = params.code.weight as u32 - 1;
        let y = self.product(&x, &x.try_clone()?.with_plain(Subtract, &[top])?)?.drop_prime()?;
        let square = self.product(&y, &y)?;
        let quadratic = |i: u32| {
            let (a, b) = (i * (top - i), (i + 1) * (top - i - 1));
            let linear = y.try_clone()?.with_plain(Multiply, &[a + b])?;
            linear.with(Add, &square)?.with_plain(Add, &[a * b % MODULUS])?.drop_prime()
        };
        let mut factors = (0..top / 2).step_by(2).map(quadratic).collect::<Result<Vec<_>>>()?;
        while factors.len() > 1 {
            let products =
                factors.chunks(2).map(|pair| self.product(&pair[0], &pair[1])?.drop_prime());
            factors = products.collect::<Result<_>>()?;
        }
        factors.pop().expect("one factor is left").for_products(true)
    }

    /// Takes the client's `pad` off the limb in each bin that has a match.
    pub fn unpad(&self, limb: Sum, matches: &Ciphertext, pad: &Ciphertext) -> Result<Sum> {
        let pads = self.product(matches, pad)?.for_products(true)?;
        let limb = match limb.0 {
            Some(limb) => limb,
            None => self.keys.encrypt_zero(LIMB_PRIMES)?.for_products(true)?,
        };
        Ok(Sum(Some(limb.with(Subtract, &pads)?)))
    }

    /// The reply for `limb + mask`, made to look like a fresh encryption of just that.
    pub fn reply(&self, limb: Sum, mask: Vec<u32>) -> Result<Vec<u8>> {
        const PRIMES: usize = LIMB_PRIMES - 1;
        let ring = self.context.ring();
        let mut reply = self.keys.encrypt_zero(PRIMES)?;
        if let Some(limb) = limb.finish()? {
            reply = reply.with(Add, &limb.drop_prime()?)?;
        }
        let mut reply = reply.export()?;
        let body = &mut reply[..PRIMES * ring.degree];
        ring.add_centred(body, &self.slots.encode(mask));
        ring.flood(body, FLOOD_BITS, &mut Generator::fresh());
        let mut writer = Writer::new();
        ring.write(&self.context.import(PRIMES, &reply)?.drop_prime()?.export()?, 1, &mut writer);
        Ok(writer.finish())
    }
}
