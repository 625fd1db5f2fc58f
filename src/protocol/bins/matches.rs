//! What the client makes of the decrypted slots: which keys match, and whether it was deceived.

use super::Batch;
use crate::crypto::bgv::SLOTS;
use crate::error::{Error, Result};
use crate::store::BinEncoding;
use crate::store::bins::BinsShape;

pub(super) struct Matches<'a> {
    shape: &'a BinsShape,
    /// For each key, how many of the first layers hold it.
    layers_passed: Vec<u16>,
    /// For each key that matches, the values of the polynomials after the slices.
    found: Vec<Option<Vec<u32>>>,
    /// For each bin, whether the present bundle holds its key, as far as it has been read.
    agrees: Vec<bool>,
    spy_matched: bool,
}

impl<'a> Matches<'a> {
    pub fn new(shape: &'a BinsShape, keys: usize) -> Self {
        let (layers_passed, found) = (vec![0; keys], vec![None; keys]);
        Self { shape, layers_passed, found, agrees: vec![false; SLOTS], spy_matched: false }
    }

    /// Takes one polynomial's slots, in the order in which [`super::Asker::run`] gives them.
    pub fn read(&mut self, batch: &Batch, position: usize, slots: &[u32]) {
        let (slices, has_spies) = (self.shape.slices, self.shape.encoding == BinEncoding::Vbf);
        for ((owner, slot), agrees) in batch.owners.iter().zip(slots).zip(&mut self.agrees) {
            let Some((key, place)) = owner else {
                self.spy_matched |= has_spies && *slot == 0;
                continue;
            };
            let (passed, found) = (&mut self.layers_passed[*key], &mut self.found[*key]);
            match position {
                0 => *agrees = *slot == 0 && usize::from(*passed) == batch.layer,
                _ if position < slices => *agrees &= *slot == place.slices[position],
                _ => found.iter_mut().filter(|_| *agrees).for_each(|values| values.push(*slot)),
            }
            if *agrees && position + 1 == slices {
                *passed += 1;
                *found = (usize::from(*passed) == self.shape.layers).then(Vec::new);
            }
        }
    }

    /// Its error comes of decrypting, so the server must not see the client react to it.
    pub fn finish(self) -> Result<Vec<Option<Vec<u32>>>> {
        if self.spy_matched {
            return Err(Error::malformed("the server claims a match where no key was asked")
                .with_detail("It has falsified its answer, or its index is damaged."));
        }
        Ok(self.found)
    }
}
