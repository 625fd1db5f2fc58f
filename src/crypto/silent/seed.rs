//! Growing a VOLE from a few positions, which are its noise, and a transfer for each level of
//! each tree. This is nearly all of the work, and it needs nothing more of the generator.

use zeroize::Zeroizing;

use super::batch::{Batch, Forest};
use super::code::Over;
use super::tree;
use crate::codec::{Reader, Writer};

/// So few positions are packed from transfers at once, since a batch has as many noise values.
const MOST_PACKED: usize = 256;

/// The client's side of a VOLE.
pub(crate) struct ClientVole {
    pub a: Vec<u128>,
    pub c: Vec<u128>,
}

pub(crate) struct ServerSeed {
    pub(super) positions: usize,
    pub(super) delta: Zeroizing<u128>,
    pub(super) forest: Forest,
    /// A position for each tree; without trees, the VOLE itself.
    pub(super) noise: Vec<u128>,
    pub(super) levels: Vec<u128>,
}

pub(crate) struct ClientSeed {
    pub(super) positions: usize,
    pub(super) forest: Forest,
    pub(super) noise: ClientVole,
    pub(super) levels: Vec<u128>,
    /// What [`ServerSeed::grow`] wrote: a word for each of `levels`.
    pub(super) trees: Vec<u8>,
}

/// The batches of a VOLE. A small one has none.
pub(super) fn batches(positions: usize) -> impl Iterator<Item = Batch> {
    Batch::series(if positions <= MOST_PACKED { 0 } else { positions })
}

/// How many positions a VOLE packs from transfers.
pub(super) fn packed_for(positions: usize) -> usize {
    match positions {
        ..=MOST_PACKED => positions,
        _ => batches(positions).map(|batch| batch.trees).sum(),
    }
}

/// The levels of all of a VOLE's trees.
pub(super) fn levels_for(positions: usize) -> usize {
    batches(positions).map(Batch::transfers).sum()
}

impl ServerSeed {
    /// The `b` of the VOLE. The client must read `reply` right after what came with the seed.
    pub fn grow(mut self, reply: &mut Writer) -> Vec<u128> {
        if self.levels.is_empty() {
            return self.noise;
        }
        let mut b = vec![0; batches(self.positions).map(Batch::words).sum()];
        let (mut rest, mut levels, mut noise) = (&mut b[..], &self.levels[..], self.noise.iter());
        for batch in batches(self.positions) {
            let b = rest.split_off_mut(..batch.words()).expect("room for every batch");
            let planted = self.forest.run(batch, Over::Field, b, |_, cipher, leaves| {
                let levels = levels.split_off(..batch.levels).expect("levels for every tree");
                let noise = noise.next().expect("noise for every tree");
                tree::plant(&cipher(0), *self.delta, levels, leaves, reply);
                reply.raw(&(tree::scramble(&cipher(1), leaves) ^ noise).to_le_bytes());
                Ok(())
            });
            planted.expect("planting cannot fail");
        }
        b.truncate(self.positions);
        b
    }
}

impl ClientSeed {
    pub fn grow(mut self) -> ClientVole {
        if self.levels.is_empty() {
            return self.noise;
        }
        let words = batches(self.positions).map(Batch::words).sum();
        let (mut a, mut c, mut start) = (vec![0; words], vec![0; words], 0);
        let (mut levels, mut trees) = (&self.levels[..], Reader::message(&self.trees));
        let mut noise = self.noise.a.iter().zip(&self.noise.c);
        for batch in batches(self.positions) {
            let (own, mut noisy) = (start..start + batch.words(), Vec::new());
            let copied =
                self.forest.run(batch, Over::Field, &mut c[own.clone()], |_, cipher, leaves| {
                    let levels = levels.split_off(..batch.levels).expect("levels for every tree");
                    let (a, c) = noise.next().expect("noise for every tree");
                    let leaf = tree::copy(&cipher(0), levels, leaves, &mut trees)?;
                    let sum = tree::scramble(&cipher(1), leaves);
                    leaves[leaf] ^= sum ^ u128::from_le_bytes(trees.array()?) ^ c;
                    noisy.push((leaf, *a));
                    Ok(())
                });
            copied.expect("the seed has a word for each level");
            self.forest.compress_noise(batch, noisy.into_iter(), &mut a[own]);
            start += batch.words();
        }
        a.truncate(self.positions);
        c.truncate(self.positions);
        ClientVole { a, c }
    }
}
