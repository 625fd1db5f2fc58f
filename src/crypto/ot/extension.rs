//! The one OT extension (Ishai, Kilian, Nissim and Petrank; with any code, Kolesnikov and
//! Kumaresan). For each codeword `c` that the receiver puts in, it gets a random row `t`,
//! and the sender gets `t ⊕ (c ∧ Δ)` for its secret `Δ`. So the sender can hash its row for
//! any codeword, and the receiver only for its own.
//!
//! The code decides what it is: all zeros or all ones gives 1-of-2, Walsh-Hadamard 1-of-N,
//! and a pseudorandom code an oblivious PRF.
//!
//! A cheating sender learns nothing. A cheating receiver can learn `Δ`, and with it all that
//! is sent; the `_checked` forms stop that for 1-of-2.

use zeroize::Zeroizing;

use super::base::{Chooser, Offerer};
use super::cipher::{Cipher, RowHash};
use super::transpose::{TILE_ROWS, Tile, row, transpose};
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::hash::hash;
use crate::crypto::random::{Generator, random};
use crate::error::{Error, Result};

/// A row of `128 · W` columns.
pub(crate) type Row<const W: usize> = [u128; W];

/// One side's rows from one extension, and what it takes to hash them.
pub(crate) struct Rows<const W: usize> {
    pub rows: Vec<Row<W>>,
    /// The number of the first transfer.
    pub first: u64,
    pub hash: RowHash,
}

/// A set of columns, each the stream of one key.
struct Columns(Vec<Cipher>);

pub(crate) struct Receiver {
    columns: [Columns; 2],
    next: u64,
    hash: RowHash,
}

pub(crate) struct Sender {
    columns: Columns,
    delta: Zeroizing<Vec<u128>>,
    next: u64,
    hash: RowHash,
}

/// A [`Receiver`] that waits for the sender's first message.
pub(crate) struct ReceiverSetup(Offerer, usize);

/// A [`Sender`] that waits for the receiver's first message.
pub(crate) struct SenderSetup(Chooser, Zeroizing<Vec<u128>>, RowHash);

impl ReceiverSetup {
    /// For rows of up to `words` words.
    pub fn start(words: usize, message: &mut Writer) -> Self {
        Self(Offerer::start(message), words)
    }

    /// The length of the message that [`Self::finish`] reads.
    pub fn awaited_bytes(&self) -> usize {
        16 + 64 * 128 * self.1
    }

    pub fn finish(self, message: &mut Reader) -> Result<Receiver> {
        let hash = RowHash(u128::from_le_bytes(message.array()?));
        let keys = self.0.finish(message, 128 * self.1)?;
        let columns =
            [0, 1].map(|side| Columns(keys.iter().map(|pair| Cipher::new(pair[side])).collect()));
        Ok(Receiver { columns, next: 0, hash })
    }
}

impl SenderSetup {
    /// The length of the message that [`Self::finish`] reads.
    pub const AWAITED_BYTES: usize = 32;

    /// For rows of up to `words` words.
    pub fn start(words: usize, message: &mut Writer) -> Self {
        Self::with_delta((0..words).map(|_| u128::from_le_bytes(random())).collect(), message)
    }

    /// `delta` must be fresh and secret.
    pub fn with_delta(delta: Vec<u128>, message: &mut Writer) -> Self {
        // The hash protects the sender, so it draws the key.
        let key = random();
        let choices = delta.iter().flat_map(|word| (0..128).map(move |bit| word >> bit & 1 == 1));
        Self(
            Chooser::start(choices, message.raw(&key)),
            Zeroizing::new(delta),
            RowHash(u128::from_le_bytes(key)),
        )
    }

    pub fn finish(self, message: &mut Reader) -> Result<Sender> {
        let columns =
            Columns(self.0.finish(message)?.iter().map(|key| Cipher::new(*key)).collect());
        Ok(Sender { columns, delta: self.1, next: 0, hash: self.2 })
    }
}

impl Columns {
    /// Rows `first..first + count` of the first `128 · W` columns. `first` starts a tile.
    fn rows<const W: usize>(&self, first: u64, count: usize) -> Vec<Row<W>> {
        let mut tile: Box<Tile> = Box::new([[0; TILE_ROWS / 128]; 128]);
        let mut rows = vec![[0; W]; count];
        for (number, rows) in rows.chunks_mut(TILE_ROWS).enumerate() {
            let block = (first + (number * TILE_ROWS) as u64) / 128;
            for word in 0..W {
                let ciphers = &self.0[128 * word..][..128];
                ciphers
                    .iter()
                    .zip(tile.iter_mut())
                    .for_each(|(cipher, column)| cipher.stream(block, column));
                transpose(&mut tile);
                rows.iter_mut().enumerate().for_each(|(at, own)| own[word] = row(&tile, at));
            }
        }
        rows
    }
}

/// Takes whole tiles, so that no part of a stream is used twice.
fn advance(next: &mut u64, count: usize) -> u64 {
    std::mem::replace(next, *next + count.next_multiple_of(TILE_ROWS) as u64)
}

fn bit_codeword(bit: bool) -> Row<1> {
    [u128::from(bit).wrapping_neg()]
}

impl Receiver {
    pub fn extend<const W: usize>(
        &mut self,
        codewords: &[Row<W>],
        message: &mut Writer,
    ) -> Rows<W> {
        let first = advance(&mut self.next, codewords.len());
        let [rows, mut sent] =
            self.columns.each_ref().map(|columns| columns.rows::<W>(first, codewords.len()));
        let known = rows.as_flattened().iter().zip(codewords.as_flattened());
        sent.as_flattened_mut()
            .iter_mut()
            .zip(known)
            .for_each(|(sent, (own, code))| *sent = (*sent ^ own ^ code).to_le());
        message.raw(bytemuck::cast_slice(sent.as_flattened()));
        Rows { rows, first, hash: self.hash }
    }

    /// 1-of-2 transfers.
    pub fn choose(&mut self, choices: &[bool], message: &mut Writer) -> Rows<1> {
        self.extend(&choices.iter().copied().map(bit_codeword).collect::<Vec<_>>(), message)
    }

    /// 1-of-2 transfers, with a proof that each row is all zeros or all ones.
    pub fn choose_checked(&mut self, choices: &[bool], message: &mut Writer) -> Rows<1> {
        self.prove(choices.iter().copied().map(bit_codeword).collect(), message)
    }

    fn prove(&mut self, mut codewords: Vec<Row<1>>, message: &mut Writer) -> Rows<1> {
        let (count, start, mut generator) = (codewords.len(), message.0.len(), Generator::fresh());
        codewords.extend((0..CHECKS).map(|_| bit_codeword(generator.u64() & 1 == 1)));
        let mut rows = self.extend(&codewords, message);
        let subsets = subsets(&rows, &message.0[start..]);
        for (choice, sum) in
            subset_sums(&codewords, &subsets).iter().zip(subset_sums(&rows.rows, &subsets))
        {
            message.bool(choice & 1 == 1).raw(&sum.to_le_bytes());
        }
        rows.rows.truncate(count);
        rows
    }
}

impl Sender {
    /// The length of the message for `count` checked transfers.
    pub fn checked_bytes(count: usize) -> usize {
        16 * (count + CHECKS) + 17 * CHECKS
    }

    pub fn delta<const W: usize>(&self) -> Row<W> {
        *self.delta.first_chunk().expect("as many words as were set up")
    }

    pub fn extend<const W: usize>(
        &mut self,
        count: usize,
        message: &mut Reader,
    ) -> Result<Rows<W>> {
        let (received, delta) = (message.take(16 * W * count)?, self.delta::<W>());
        let first = advance(&mut self.next, count);
        let mut rows = self.columns.rows::<W>(first, count);
        for (row, received) in rows.iter_mut().zip(received.as_chunks::<16>().0.as_chunks::<W>().0)
        {
            (0..W).for_each(|word| row[word] ^= u128::from_le_bytes(received[word]) & delta[word]);
        }
        Ok(Rows { rows, first, hash: self.hash })
    }

    /// The other side of [`Receiver::choose_checked`].
    pub fn extend_checked(&mut self, count: usize, message: &mut Reader) -> Result<Rows<1>> {
        let matrix = message.clone().take(16 * (count + CHECKS))?;
        let mut rows = self.extend::<1>(count + CHECKS, message)?;
        let mut difference = 0;
        for own in subset_sums(&rows.rows, &subsets(&rows, matrix)) {
            let ([choice], theirs) =
                (bit_codeword(message.bool()?), u128::from_le_bytes(message.array()?));
            difference |= own ^ theirs ^ (choice & self.delta[0]);
        }
        if difference != 0 && Defence::ConsistentTransfers.is_up() {
            return Err(Error::malformed("the oblivious transfers are not consistent"));
        }
        rows.rows.truncate(count);
        Ok(rows)
    }
}

/// The consistency check opens the sum of so many random subsets of the rows (Orrù, Orsini
/// and Scholl, 2017). To pass with a mixed row, a receiver must guess the bits of `Δ` that
/// the row would reveal. One further row for each subset masks what is opened.
const CHECKS: usize = 128;

/// For each row, the subsets that it is in. They follow from the matrix, once that is fixed.
fn subsets(rows: &Rows<1>, matrix: &[u8]) -> Vec<u128> {
    let key =
        hash("psi/v1/ot-check", &[&rows.hash.0.to_le_bytes(), &rows.first.to_le_bytes(), matrix]);
    let mut generator = Generator::from_seed(key);
    let drawn = (CHECKS..rows.rows.len()).map(|_| u128::from_le_bytes(generator.array()));
    drawn.chain((0..CHECKS).map(|subset| 1 << subset)).collect()
}

fn subset_sums(rows: &[Row<1>], subsets: &[u128]) -> Vec<u128> {
    // First by each byte of the membership, which takes 16 additions a row and not 128.
    let mut by_byte = vec![[0u128; 256]; CHECKS / 8];
    for ([row], subsets) in rows.iter().zip(subsets) {
        by_byte
            .iter_mut()
            .zip(subsets.to_le_bytes())
            .for_each(|(sums, byte)| sums[usize::from(byte)] ^= row);
    }
    let sum = |subset: usize| {
        let members = (0..256).filter(|byte| byte >> (subset % 8) & 1 == 1);
        members.fold(0, |sum, byte| sum ^ by_byte[subset / 8][byte])
    };
    (0..CHECKS).map(sum).collect()
}

impl<const W: usize> Rows<W> {
    /// `words` pads for each row and each of `offsets` in turn. A sender's offset for a
    /// codeword is that codeword `∧ Δ`; a receiver's only offset is zero.
    pub fn pads(&self, offsets: &[Row<W>], words: usize) -> Vec<u128> {
        self.hash.pads((self.first..).zip(self.rows.iter().copied()), offsets, words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(words: usize) -> (Receiver, Sender) {
        let (mut to_sender, mut to_receiver) = (Writer::new(), Writer::new());
        let (receiver, sender) = (
            ReceiverSetup::start(words, &mut to_sender),
            SenderSetup::start(words, &mut to_receiver),
        );
        assert_eq!(
            (to_sender.0.len(), to_receiver.0.len()),
            (SenderSetup::AWAITED_BYTES, receiver.awaited_bytes())
        );
        let receiver = receiver.finish(&mut Reader::message(&to_receiver.0)).unwrap();
        (receiver, sender.finish(&mut Reader::message(&to_sender.0)).unwrap())
    }

    #[test]
    fn rows_differ_by_the_codeword_under_delta_and_the_message_hides_it() {
        let (mut receiver, mut sender) = pair(2);
        let mut seen = std::collections::BTreeSet::new();
        for count in [1, TILE_ROWS + 5, 3] {
            let codewords: Vec<_> = (0..count as u128).map(|i| [i % 2, !(i % 3)]).collect();
            let mut message = Writer::new();
            let ours = receiver.extend(&codewords, &mut message);
            let (theirs, delta) = (
                sender.extend::<2>(count, &mut Reader::message(&message.0)).unwrap(),
                sender.delta::<2>(),
            );
            for ((ours, theirs), code) in ours.rows.iter().zip(&theirs.rows).zip(&codewords) {
                assert_eq!(
                    [0, 1].map(|word| ours[word] ^ theirs[word]),
                    [0, 1].map(|word| code[word] & delta[word])
                );
            }
            assert!(
                message.0.chunks(16).all(|word| seen.insert(word.to_vec())),
                "a word was sent twice"
            );
        }
    }

    #[test]
    fn an_honest_receiver_passes_the_check_and_gets_one_pad_of_two() {
        let ((mut receiver, mut sender), mut message) = (pair(1), Writer::new());
        let choices: Vec<bool> = (0..300).map(|i| i % 3 == 0).collect();
        let ours = receiver.choose_checked(&choices, &mut message).pads(&[[0]], 1);
        assert_eq!(message.0.len(), Sender::checked_bytes(300));
        let rows = sender.extend_checked(300, &mut Reader::message(&message.0)).unwrap();
        for ((both, ours), choice) in
            rows.pads(&[[0], sender.delta()], 1).chunks(2).zip(ours).zip(choices)
        {
            assert_eq!([both[0] == ours, both[1] == ours], [!choice, choice]);
        }
    }

    #[test]
    fn the_proof_does_not_show_the_choices() {
        let ((mut receiver, _), mut message) = (pair(1), Writer::new());
        receiver.choose_checked(&[false; 50], &mut message);
        let opened =
            message.0[16 * (50 + CHECKS)..].chunks(17).filter(|check| check[0] == 1).count();
        assert!((24..=104).contains(&opened));
    }

    #[test]
    fn a_receiver_that_probes_delta_is_caught() {
        let ((mut receiver, mut sender), mut message) = (pair(1), Writer::new());
        receiver.prove((1..128).map(|bit| [1 << bit]).collect(), &mut message);
        let error =
            sender.extend_checked(127, &mut Reader::message(&message.0)).map(drop).unwrap_err();
        assert!(error.message().contains("not consistent"));
    }
}
