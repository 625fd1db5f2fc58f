//! Gates in which the client only ever receives, so that it cannot cheat except by choosing
//! other inputs. They run on silent transfers, and work on whole columns of bits at a time.
//!
//! Every gate takes one round trip. The server's part of some random transfers comes first. The
//! client then sends its inputs under the transfers' random choices, which hide them. The server
//! answers with a table, of which the client can open just one entry.
//!
//! Whatever the client sends, it ends with a uniform share, and the two shares add up to the
//! gate's value at some input. A cheating server learns nothing, but can make that value wrong.

mod client;
mod server;

pub(crate) use self::client::ClientGates;
pub(crate) use self::server::ServerGates;
use super::party::Role;
use crate::crypto::defence::Defence;
use crate::crypto::ot::Cipher;
use crate::error::Result;

/// An AND gate has up to so many inputs, which makes a table of 16 bits.
const MOST_INPUTS: u32 = 4;
/// Transfers that are hashed together, under a key of their own.
const STEP: usize = 1024;

/// One party's end of the gates.
pub(crate) trait Gates {
    const ROLE: Role;

    /// XOR shares of each gate's output.
    ///
    /// This is the 1-of-N transfer of Naor and Pinkas (1999), with a transfer for each input.
    /// Entry `e` of the table is under bit `e` of the pads that `e` selects, so each entry but the
    /// client's is under some bit that it does not know, and that nothing else is under.
    async fn and(&mut self, columns: &[AndInputs]) -> Result<Vec<Vec<u8>>>;

    /// For each column, an additive share of how many of its bits are 1.
    ///
    /// Each bit adds 0 or 1 whatever the client does, since the server alone makes the numbers.
    async fn count(&mut self, columns: &[CountedBits]) -> Result<Vec<u64>>;

    /// From XOR shares of numbers, XOR shares of whether the lowest `bits` of each are all 1.
    async fn all_set(&mut self, mut shares: Vec<u64>, mut bits: u32) -> Result<Vec<u8>> {
        loop {
            let inputs =
                (0..).step_by(MOST_INPUTS as usize).zip(widths(bits)).map(|(at, width)| {
                    let own = shares.iter().map(|share| (share >> at) as u8 & ((1 << width) - 1));
                    AndInputs { width, shares: own.collect() }
                });
            let mut outputs = self.and(&inputs.collect::<Vec<_>>()).await?;
            if outputs.len() == 1 {
                return Ok(outputs.remove(0));
            }
            shares.fill(0);
            for (at, outputs) in outputs.iter().enumerate() {
                shares.iter_mut().zip(outputs).for_each(|(all, one)| *all |= u64::from(*one) << at);
            }
            bits = outputs.len() as u32;
        }
    }
}

/// One party's XOR shares of the inputs of many AND gates.
pub(crate) struct AndInputs {
    /// How many inputs each gate has, from 1 to 4.
    pub width: u32,
    /// A byte for each gate, with its inputs in the lowest bits.
    pub shares: Vec<u8>,
}

/// One party's XOR shares of some bits that are to be counted.
pub(crate) struct CountedBits {
    /// The count is wanted modulo `2^ring_bits`, from 1 to 64.
    pub ring_bits: u32,
    /// A byte for each bit.
    pub shares: Vec<u8>,
}

/// What one gate takes.
#[derive(Clone, Copy, Default)]
pub(crate) struct GateCost {
    pub transfers: usize,
    /// Traffic, apart from that of making the transfers.
    pub bits: usize,
}

impl GateCost {
    pub fn of_and(width: u32) -> Self {
        Self { transfers: width as usize, bits: width as usize + (1 << width) }
    }

    pub fn of_counting(ring_bits: u32) -> Self {
        Self { transfers: 1, bits: 1 + ring_bits as usize }
    }

    pub fn of_all_set(bits: u32) -> Self {
        let level = widths(bits).map(Self::of_and).fold(Self::default(), std::ops::Add::add);
        if bits > MOST_INPUTS {
            level + Self::of_all_set(bits.div_ceil(MOST_INPUTS))
        } else {
            level
        }
    }
}

impl std::ops::Add for GateCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { transfers: self.transfers + other.transfers, bits: self.bits + other.bits }
    }
}

/// The widths of the gates that take in so many bits.
fn widths(bits: u32) -> impl Iterator<Item = u32> {
    (0..bits).step_by(MOST_INPUTS as usize).map(move |first| (bits - first).min(MOST_INPUTS))
}

/// The server draws the first `hash_key`, since the hash protects it.
fn next_cipher(hash_key: &mut u128) -> Cipher {
    *hash_key = hash_key.wrapping_add(1);
    Cipher::new(hash_key.to_le_bytes())
}

/// The bits of a transfer's pad that go into a table.
fn table_pad(pad: u64) -> u16 {
    if Defence::OwnBitOfPad.is_up() { pad as u16 } else { (pad as u16 & 1).wrapping_neg() }
}
