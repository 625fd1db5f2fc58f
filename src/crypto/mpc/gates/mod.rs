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
mod groups;
mod server;

use ethnum::U256;

pub(crate) use self::client::ClientGates;
pub(crate) use self::groups::GroupShares;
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

    /// From XOR shares of bits, additive shares of the same bits.
    ///
    /// Each is 0 or 1 whatever the client does, since the server alone makes the numbers.
    async fn lift(&mut self, columns: &[LiftedBits]) -> Result<Vec<Vec<u64>>>;

    /// One round trip of [`Self::add_to_groups`], with a tree for each row.
    async fn route(
        &mut self,
        rows: &[U256],
        groups: &[u32],
        totals: &mut GroupShares,
    ) -> Result<()>;

    /// Adds each row of shares, which has one for each column, to the totals of its group. The
    /// server leaves `groups` empty.
    async fn add_to_groups(
        &mut self,
        rows: &[U256],
        groups: &[u32],
        totals: &mut GroupShares,
    ) -> Result<()> {
        if totals.depth == 0 {
            for row in rows.chunks(totals.columns()) {
                row.iter().enumerate().for_each(|(column, share)| totals.add(0, column, *share));
            }
            return Ok(());
        }
        let mut groups = groups.chunks(totals.round_rows());
        for rows in rows.chunks(totals.round_rows() * totals.columns()) {
            self.route(rows, groups.next().unwrap_or_default(), totals).await?;
        }
        Ok(())
    }

    /// From XOR shares of bits, XOR shares of whether any is 1 in each `run` of them.
    async fn any_set(&mut self, mut shares: Vec<u8>, mut run: usize) -> Result<Vec<u8>> {
        // Some bit is 1 unless all their complements are, and the server alone complements.
        let one = u8::from(Self::ROLE == Role::Server);
        while run > 1 {
            let width = run.min(MOST_INPUTS as usize);
            let inputs = shares.chunks(run).flat_map(|run| run.chunks(width)).map(|bits| {
                bits.iter().rfold(0, |high, bit| high << 1 | bit) ^ (one * ((1 << width) - 1))
            });
            let inputs = AndInputs { width: width as u32, shares: inputs.collect() };
            shares = self.and(&[inputs]).await?.remove(0);
            shares.iter_mut().for_each(|share| *share ^= one);
            run = run.div_ceil(width);
        }
        Ok(shares)
    }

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

/// One party's XOR shares of some bits that are to be added up.
pub(crate) struct LiftedBits {
    /// The additive shares are wanted modulo `2^ring_bits`, from 1 to 64, and carry junk above.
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

    pub fn of_lifting(ring_bits: u32) -> Self {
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

    pub fn of_any_set(run: usize) -> Self {
        if run == 1 {
            return Self::default();
        }
        let width = run.min(MOST_INPUTS as usize);
        Self::of_and(width as u32) * run.div_ceil(width) + Self::of_any_set(run.div_ceil(width))
    }
}

impl std::ops::Mul<usize> for GateCost {
    type Output = Self;

    fn mul(self, gates: usize) -> Self {
        Self { transfers: self.transfers * gates, bits: self.bits * gates }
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

/// Where the keys of a second lane's ciphers start, far from any of the first's.
fn second_hash_key(hash_key: u128) -> u128 {
    hash_key.wrapping_add(1 << 127)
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
