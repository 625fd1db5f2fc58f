//! Silent correlated transfers and VOLE (Boyle, Couteau, Gilboa, Ishai, Kohl, Rindal and
//! Scholl, 2019): millions of correlations from a hundred kilobytes.
//!
//! The server holds `Δ` and words `b`; the client holds random `a`, and `c = b + Δ·a`. In a
//! *transfer* `a` is a bit, and in a *VOLE* an element of GF(2^128). Trees give the two sides
//! long vectors that differ by `Δ` times a sparse secret noise, and a linear code compresses the
//! noise to `a`, which looks random if learning parity with noise is hard for that code.
//!
//! A cheating client does not learn `Δ`. It sends one message, which the extension checks, and
//! all else grows from those transfers: the trees, and each noise value of a VOLE from 128.
//!
//! A cheating server learns nothing of `a`, which depends on the client's own coins alone. Faulty
//! trees spoil `c` in a way that depends on the noise, and a check would tell the server whether
//! they did. So there is none, and a caller must let nothing that the server can see depend on `c`.
//!
//! The lowest bit of `Δ` is 1, and that of a transfer's `b` is 0, so `a` is the lowest bit of `c`.

mod batch;
mod code;
mod seed;
#[cfg(test)]
mod tests;
mod tree;

use zeroize::Zeroizing;

use self::batch::{Forest, Pool};
pub(crate) use self::seed::{ClientSeed, ClientVole, ServerSeed};
use self::seed::{batches, levels_for, packed_for};
pub(crate) use self::tree::{copy_together, plant_together};
use super::gf128::double;
use super::ot::{ReceiverSetup, Sender, SenderSetup};
use super::random::{Generator, random};
use crate::codec::{Reader, Writer};
use crate::error::Result;

/// A [`SilentClient`] that waits for the server's first message.
pub(crate) struct SilentClientSetup {
    extension: ReceiverSetup,
}

/// A [`SilentServer`] that waits for the client's second message.
pub(crate) struct SilentServerSetup {
    extension: Sender,
    transfers: usize,
    key: [u8; 16],
}

/// The client's generator. It must make the calls that the [`SilentServer`] makes, in their order.
pub(crate) struct SilentClient {
    pool: Pool,
    forest: Forest,
}

pub(crate) struct SilentServer {
    delta: Zeroizing<u128>,
    pool: Pool,
    forest: Forest,
}

/// Transfers in one position of a VOLE that is packed from them.
const BITS: usize = 128;

/// How many transfers a VOLE of `positions` draws.
pub(crate) fn transfers_for_vole(positions: usize) -> usize {
    BITS * packed_for(positions) + levels_for(positions)
}

/// About how many bytes the two sides exchange for so many transfers and one VOLE.
pub(crate) fn traffic(transfers: usize, positions: usize) -> usize {
    let total = transfers + transfers_for_vole(positions);
    let setup = 64 * (BITS + 1) + Sender::checked_bytes(Pool::first_transfers(total));
    setup + Pool::tree_bytes(total) + vole_tree_bytes(positions)
}

/// What a VOLE sends besides what its transfers do.
pub(crate) fn vole_tree_bytes(positions: usize) -> usize {
    16 * levels_for(positions)
}

impl SilentClientSetup {
    pub fn start(message: &mut Writer) -> Self {
        Self { extension: ReceiverSetup::start(1, message) }
    }

    /// For at most so many transfers, those of every VOLE included.
    pub fn finish(
        self,
        transfers: usize,
        reply: &mut Reader,
        message: &mut Writer,
    ) -> Result<SilentClient> {
        let (forest, mut extension) = (Forest::new(reply.array()?), self.extension.finish(reply)?);
        let (count, mut coins) = (Pool::first_transfers(transfers), Generator::fresh());
        let choices: Vec<_> = (0..count).map(|_| coins.array::<1>()[0] & 1 == 1).collect();
        let rows = extension.choose_checked(&choices, message).rows;
        let first = rows.iter().zip(choices).map(|([row], choice)| row & !1 | u128::from(choice));
        Ok(SilentClient { pool: Pool::new(transfers, first.collect()), forest })
    }
}

impl SilentServerSetup {
    pub fn start(transfers: usize, message: &mut Reader, reply: &mut Writer) -> Result<Self> {
        // The trees' hash protects the server, so it draws the key.
        let (key, delta) = (random(), u128::from_le_bytes(random()) | 1);
        let extension = SenderSetup::with_delta(vec![delta], reply.raw(&key)).finish(message)?;
        Ok(Self { extension, transfers, key })
    }

    /// Fails if the client's transfers are not consistent.
    pub fn finish(mut self, message: &mut Reader) -> Result<SilentServer> {
        let count = Pool::first_transfers(self.transfers);
        let rows = self.extension.extend_checked(count, message)?.rows;
        Ok(SilentServer {
            delta: Zeroizing::new(self.extension.delta::<1>()[0]),
            pool: Pool::new(self.transfers, rows.iter().map(|[row]| row & !1).collect()),
            forest: Forest::new(self.key),
        })
    }
}

/// The sum of `x^i` times the `i`-th word. Of 128 transfers that makes one position of a VOLE.
fn pack(words: impl DoubleEndedIterator<Item = u128>) -> u128 {
    words.rfold(0, |sum, word| double(sum) ^ word)
}

impl SilentServer {
    pub fn delta(&self) -> u128 {
        *self.delta
    }

    /// The `b` of the next transfers. It writes a batch's trees whenever the pool runs dry.
    pub fn transfers(&mut self, count: usize, reply: &mut Writer) -> &mut [u128] {
        let drawn = self.pool.draw(count, &mut self.forest, |cipher, levels, leaves| {
            tree::plant(cipher, *self.delta, levels, leaves, reply);
            Ok(())
        });
        drawn.expect("planting cannot fail")
    }

    /// The `b` of a VOLE.
    pub fn vole(&mut self, positions: usize, reply: &mut Writer) -> Vec<u128> {
        self.seed(positions, reply).grow(reply)
    }

    /// The quick start of [`Self::vole`]. The rest may then run on any thread.
    pub fn seed(&mut self, positions: usize, reply: &mut Writer) -> ServerSeed {
        let noise = self.packed(packed_for(positions), reply);
        let levels = self.transfers(levels_for(positions), reply).to_vec();
        let (delta, forest) = (self.delta.clone(), self.forest.fork(batches(positions)));
        ServerSeed { positions, delta, forest, noise, levels }
    }

    fn packed(&mut self, positions: usize, reply: &mut Writer) -> Vec<u128> {
        let transfers = self.transfers(BITS * positions, reply);
        transfers.chunks(BITS).map(|b| pack(b.iter().copied())).collect()
    }
}

impl SilentClient {
    /// The `c` of the next transfers. It fails only if the reply is cut off.
    pub fn transfers(&mut self, count: usize, reply: &mut Reader) -> Result<&mut [u128]> {
        self.pool.draw(count, &mut self.forest, |cipher, levels, leaves| {
            tree::copy(cipher, levels, leaves, reply).map(drop)
        })
    }

    /// It fails only if the reply is cut off.
    pub fn vole(&mut self, positions: usize, reply: &mut Reader) -> Result<ClientVole> {
        self.seed(positions, reply).map(ClientSeed::grow)
    }

    /// The quick start of [`Self::vole`]. The rest may then run on any thread.
    pub fn seed(&mut self, positions: usize, reply: &mut Reader) -> Result<ClientSeed> {
        let noise = self.packed(packed_for(positions), reply)?;
        let levels = self.transfers(levels_for(positions), reply)?.to_vec();
        let trees = reply.take(vole_tree_bytes(positions))?.to_vec();
        let forest = self.forest.fork(batches(positions));
        Ok(ClientSeed { positions, forest, noise, levels, trees })
    }

    fn packed(&mut self, positions: usize, reply: &mut Reader) -> Result<ClientVole> {
        let transfers = self.transfers(BITS * positions, reply)?.chunks(BITS);
        let packed = transfers.map(|c| (pack(c.iter().map(|c| c & 1)), pack(c.iter().copied())));
        let (a, c) = packed.unzip();
        Ok(ClientVole { a, c })
    }
}

/// Makes the client's `wanted` bits the choices of the transfers `c`, once the server has
/// done [`follow`]. The lowest bit of `c` then no longer tells the choice.
pub(crate) fn choose(c: &[u128], wanted: impl Iterator<Item = bool>, message: &mut Writer) {
    message.packed(c.iter().zip(wanted).map(|(c, wanted)| *c as u64 & 1 ^ u64::from(wanted)), 1);
}

/// The server's side of [`choose`].
pub(crate) fn follow(b: &mut [u128], delta: u128, message: &mut Reader) -> Result<()> {
    let flips = message.take(b.len().div_ceil(8))?;
    for (b, flips) in b.chunks_mut(8).zip(flips) {
        for (bit, b) in b.iter_mut().enumerate() {
            *b ^= delta & u128::from(flips >> bit & 1).wrapping_neg();
        }
    }
    Ok(())
}
