//! Additive shares, and their products with bits, from correlated transfers.

use ethnum::{I256, U256};

use super::party::{Offers, Party};
use crate::codec::{Reader, Writer, packed_bytes};
use crate::crypto::bgv::MODULUS;
use crate::crypto::ot::Rows;
use crate::error::Result;

/// A ring in which numbers are shared.
pub(crate) trait Ring: Copy {
    type Number: Copy + Default;
    /// Words of pad that make one uniform number.
    const PAD_WORDS: usize;

    fn uniform(self, pad: &[u128]) -> Self::Number;
    fn add(self, a: Self::Number, b: Self::Number) -> Self::Number;
    fn subtract(self, a: Self::Number, b: Self::Number) -> Self::Number;
    /// `number` if `bit`, and else zero; without a branch.
    fn when(self, bit: bool, number: Self::Number) -> Self::Number;
    fn bytes(self, count: usize) -> usize;
    fn write(self, numbers: &[Self::Number], writer: &mut Writer);
    fn read(self, count: usize, reader: &mut Reader) -> Result<Vec<Self::Number>>;
}

/// The numbers in a plaintext's slots.
#[derive(Clone, Copy)]
pub(crate) struct Slot;

/// The integers modulo `2^(8 · bytes)`. Numbers carry junk above that.
#[derive(Clone, Copy)]
pub(crate) struct Wide {
    pub bytes: usize,
}

impl Wide {
    /// A number read as two's complement.
    pub fn signed(self, number: U256) -> I256 {
        let junk = 256 - 8 * self.bytes as u32;
        (number << junk).as_i256() >> junk
    }
}

const SLOT_BITS: u32 = MODULUS.ilog2() + 1;

impl Ring for Slot {
    type Number = u32;
    const PAD_WORDS: usize = 1;

    fn uniform(self, pad: &[u128]) -> u32 {
        (((pad[0] >> SLOT_BITS) * u128::from(MODULUS)) >> (128 - SLOT_BITS)) as u32
    }

    fn add(self, a: u32, b: u32) -> u32 {
        (a + b) % MODULUS
    }

    fn subtract(self, a: u32, b: u32) -> u32 {
        (a + MODULUS - b) % MODULUS
    }

    fn when(self, bit: bool, number: u32) -> u32 {
        number & u32::from(bit).wrapping_neg()
    }

    fn bytes(self, count: usize) -> usize {
        packed_bytes(count, SLOT_BITS)
    }

    fn write(self, numbers: &[u32], writer: &mut Writer) {
        writer.packed(numbers.iter().map(|number| u64::from(*number)), SLOT_BITS);
    }

    fn read(self, count: usize, reader: &mut Reader) -> Result<Vec<u32>> {
        Ok(reader.packed(count, SLOT_BITS)?.map(|number| number as u32 % MODULUS).collect())
    }
}

impl Ring for Wide {
    type Number = U256;
    const PAD_WORDS: usize = 2;

    fn uniform(self, pad: &[u128]) -> U256 {
        U256::from_words(pad[1], pad[0])
    }

    fn add(self, a: U256, b: U256) -> U256 {
        a.wrapping_add(b)
    }

    fn subtract(self, a: U256, b: U256) -> U256 {
        a.wrapping_sub(b)
    }

    fn when(self, bit: bool, number: U256) -> U256 {
        number & U256::from(bit).wrapping_neg()
    }

    fn bytes(self, count: usize) -> usize {
        count * self.bytes
    }

    fn write(self, numbers: &[U256], writer: &mut Writer) {
        numbers.iter().for_each(|number| _ = writer.raw(&number.to_le_bytes()[..self.bytes]));
    }

    fn read(self, count: usize, reader: &mut Reader) -> Result<Vec<U256>> {
        let number = |low: &[u8]| {
            let mut bytes = [0; 32];
            bytes[..low.len()].copy_from_slice(low);
            U256::from_le_bytes(bytes)
        };
        Ok(reader.take(self.bytes(count))?.chunks(self.bytes).map(number).collect())
    }
}

impl Party {
    /// The sender's shares of `choice · vector`, for vectors of `length` numbers one after
    /// another. It sends what turns the pad for choice 1 into that for 0 plus the vector.
    fn send_products<R: Ring>(
        &self,
        ring: R,
        offers: &Offers,
        vectors: &[R::Number],
        length: usize,
    ) -> Vec<R::Number> {
        let pads = offers.pads(length * R::PAD_WORDS);
        let (mut shares, mut corrections) = (Vec::new(), Vec::new());
        for (vector, pads) in vectors.chunks(length).zip(pads.chunks(2 * length * R::PAD_WORDS)) {
            let mut pads = pads.chunks(R::PAD_WORDS).map(|pad| ring.uniform(pad));
            let ones = pads.clone().skip(length);
            for ((number, zero), one) in vector.iter().zip(pads.by_ref()).zip(ones) {
                shares.push(ring.subtract(Default::default(), zero));
                corrections.push(ring.subtract(ring.add(zero, *number), one));
            }
        }
        self.conversation.write(|message| ring.write(&corrections, message));
        shares
    }

    /// The receiver's shares of the same.
    async fn receive_products<R: Ring>(
        &self,
        ring: R,
        rows: Rows<1>,
        choices: &[bool],
        length: usize,
    ) -> Result<Vec<R::Number>> {
        let count = choices.len() * length;
        let pads = rows.pads(&[[0]], length * R::PAD_WORDS);
        let mut shares =
            self.conversation.read(ring.bytes(count), |message| ring.read(count, message)).await?;
        for (at, (share, pad)) in shares.iter_mut().zip(pads.chunks(R::PAD_WORDS)).enumerate() {
            *share = ring.add(ring.uniform(pad), ring.when(choices[at / length], *share));
        }
        Ok(shares)
    }

    /// Shares of each of the client's `bits` times the server's vector of `length` numbers.
    /// Each party leaves the other's input empty.
    pub async fn client_bits_times<R: Ring>(
        &mut self,
        ring: R,
        bits: &[bool],
        vectors: &[R::Number],
        length: usize,
    ) -> Result<Vec<R::Number>> {
        if self.is_client() {
            let rows = self.choose(bits);
            self.receive_products(ring, rows, bits, length).await
        } else {
            let offers = self.offer(vectors.len() / length).await?;
            Ok(self.send_products(ring, &offers, vectors, length))
        }
    }

    /// What turns `own bit · vector` into `(own bit ⊕ other bit) · vector` if the other is 1.
    fn flips<R: Ring>(ring: R, bits: &[bool], vectors: &[R::Number]) -> Vec<R::Number> {
        let length = vectors.len() / bits.len().max(1);
        let flip = |(at, number): (usize, &R::Number)| {
            ring.subtract(
                ring.when(!bits[at / length], *number),
                ring.when(bits[at / length], *number),
            )
        };
        vectors.iter().enumerate().map(flip).collect()
    }

    /// The vector multiplexer: from XOR shares of bits and additive shares of one vector
    /// for each, additive shares of their products. It takes one transfer each way.
    pub async fn select<R: Ring>(
        &mut self,
        ring: R,
        bits: &[bool],
        vectors: &[R::Number],
    ) -> Result<Vec<R::Number>> {
        let length = vectors.len() / bits.len();
        let rows = self.choose(bits);
        let offers = self.offer(bits.len()).await?;
        let sent = self.send_products(ring, &offers, &Self::flips(ring, bits, vectors), length);
        let mut shares = self.receive_products(ring, rows, bits, length).await?;
        for (at, share) in shares.iter_mut().enumerate() {
            *share =
                ring.add(ring.add(*share, sent[at]), ring.when(bits[at / length], vectors[at]));
        }
        Ok(shares)
    }

    /// From shares modulo `t` of numbers below `t / 2`, shares of them in a wide ring.
    /// Two such shares add up to `t` or more just when either is above `t / 2`.
    pub async fn lift(&mut self, ring: Wide, shares: &[u32]) -> Result<Vec<U256>> {
        let high: Vec<bool> = shares.iter().map(|share| *share > MODULUS / 2).collect();
        let modulus_when = |bit: bool| ring.when(bit, MODULUS.into());
        // client's OR server's = server's + client's · (NOT server's)
        let wraps = if self.is_client() {
            self.client_bits_times(ring, &high, &[], 1).await?
        } else {
            let unless: Vec<_> = high.iter().map(|high| modulus_when(!high)).collect();
            let products = self.client_bits_times(ring, &[], &unless, 1).await?;
            products
                .into_iter()
                .zip(high)
                .map(|(product, high)| ring.add(product, modulus_when(high)))
                .collect()
        };
        Ok(shares
            .iter()
            .zip(wraps)
            .map(|(share, wrap)| ring.subtract((*share).into(), wrap))
            .collect())
    }

    /// For each of the shared `gates`, shows the client a shared vector if it is 1, and nothing
    /// if it is 0. The server learns neither, and gets an empty list.
    pub async fn reveal_if(
        &mut self,
        ring: Wide,
        gates: &[bool],
        shares: &[U256],
    ) -> Result<Vec<Option<Vec<U256>>>> {
        let (open, mut numbers) = self.gated_shares(ring, gates, shares).await?;
        numbers.iter_mut().zip(shares).for_each(|(theirs, own)| *theirs = ring.add(*theirs, *own));
        let vectors = open.into_iter().zip(numbers.chunks(shares.len() / gates.len()));
        Ok(vectors.map(|(open, vector)| open.then(|| vector.into())).collect())
    }

    /// All that the client gets: the gates, and the server's shares times them.
    pub(super) async fn gated_shares(
        &mut self,
        ring: Wide,
        gates: &[bool],
        shares: &[U256],
    ) -> Result<(Vec<bool>, Vec<U256>)> {
        let length = shares.len() / gates.len();
        if !self.is_client() {
            let flips = Self::flips(ring, gates, shares);
            let mut gated = self.client_bits_times(ring, &[], &flips, length).await?;
            for (at, (product, share)) in gated.iter_mut().zip(shares).enumerate() {
                *product = ring.add(*product, ring.when(gates[at / length], *share));
            }
            self.conversation.write(|message| {
                gates.iter().for_each(|gate| _ = message.bool(*gate));
                ring.write(&gated, message);
            });
            return Ok((Vec::new(), Vec::new()));
        }
        let products = self.client_bits_times(ring, gates, &[], length).await?;
        let reading = self.conversation.read(gates.len() + ring.bytes(shares.len()), |message| {
            let open = gates.iter().map(|own| Ok(own ^ message.bool()?)).collect::<Result<_>>()?;
            let gated = products.iter().zip(ring.read(shares.len(), message)?);
            Ok((open, gated.map(|(a, b)| ring.add(*a, b)).collect()))
        });
        reading.await
    }
}
