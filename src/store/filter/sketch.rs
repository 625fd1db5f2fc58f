//! A rateless invertible Bloom lookup table of the filter's distinct fingerprints
//! (Yang, Gilad and Alizadeh, 2024).
//!
//! Each cell is the XOR of some fingerprints: the first of all, cell `i` of about
//! `2 / (i + 2)` of them. So any prefix of two sketches' XOR is a sketch of the
//! difference, and about 1.4 cells for each differing fingerprint recover it. A sketch
//! depends only on the present set, and so carries no history.

use super::{FilterShape, Fingerprint};
use crate::codec::{Reader, Writer};
use crate::crypto::hash::mix;
use crate::error::Result;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Cell {
    sum: Fingerprint,
    check: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Sketch {
    shape: FilterShape,
    pub cells: Vec<Cell>,
}

impl Cell {
    fn of(fingerprint: Fingerprint) -> Self {
        let check = mix(mix(fingerprint.bits).wrapping_add(mix(!u64::from(fingerprint.bucket))));
        Self { sum: fingerprint, check }
    }

    #[inline]
    fn toggle(&mut self, other: Self) {
        self.sum.bucket ^= other.sum.bucket;
        self.sum.bits ^= other.sum.bits;
        self.check ^= other.check;
    }

    /// The cells below `end` that a lone fingerprint is in.
    fn positions(self, end: usize) -> impl Iterator<Item = usize> {
        let mut state = self.check;
        std::iter::successors(Some(0), move |position| Some(next_position(*position, &mut state)))
            .take_while(move |position| *position < end)
    }
}

/// IEEE 754 fixes the result of each operation here, so all machines agree.
#[inline]
fn next_position(position: usize, state: &mut u64) -> usize {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let uniform = f64::from((mix(*state) >> 32) as u32) + 1.0;
    let gap = (position as u32 as f64 + 1.5) * (65536.0 / uniform.sqrt() - 1.0);
    position + 1 + gap as u32 as usize
}

impl Sketch {
    /// Past a difference of this many cells, a fresh download costs about as much.
    pub fn cell_count(shape: FilterShape) -> usize {
        (shape.buckets() / 4).min(1 << 17)
    }

    pub fn new(shape: FilterShape) -> Self {
        Self { shape, cells: vec![Cell::default(); Self::cell_count(shape)] }
    }

    /// Adds the fingerprints that are out, and takes out those that are in.
    pub fn toggle_all(&mut self, fingerprints: &[Fingerprint]) {
        // One step of many walks at a time, since each step waits for the one before.
        for chunk in fingerprints.chunks(256) {
            let cells = chunk.iter().map(|fingerprint| Cell::of(*fingerprint));
            let mut walks: Vec<_> = cells.map(|cell| (cell, 0, cell.check)).collect();
            while !walks.is_empty() {
                walks.retain_mut(|(cell, position, state)| {
                    self.cells[*position].toggle(*cell);
                    *position = next_position(*position, state);
                    *position < self.cells.len()
                });
            }
        }
    }

    pub fn combine(&mut self, other: &Self) {
        self.cells.iter_mut().zip(&other.cells).for_each(|(cell, other)| cell.toggle(*other));
    }

    /// The fingerprints in just one of this sketch and the one that starts with `theirs`,
    /// if so few cells tell.
    pub fn difference(&self, theirs: &[Cell]) -> Option<Vec<Fingerprint>> {
        let mut cells = theirs.to_vec();
        cells.iter_mut().zip(&self.cells).for_each(|(cell, ours)| cell.toggle(*ours));
        let mut found = Vec::new();
        let mut candidates: Vec<usize> = (0..cells.len()).collect();
        while let Some(position) = candidates.pop() {
            let cell = cells[position];
            if cell.sum.is_valid(self.shape) && cell == Cell::of(cell.sum) {
                // Honest cells give one fingerprint each; others might go round for ever.
                if found.len() == cells.len() {
                    return None;
                }
                found.push(cell.sum);
                for position in cell.positions(cells.len()) {
                    cells[position].toggle(cell);
                    candidates.push(position);
                }
            }
        }
        cells.iter().all(|cell| *cell == Cell::default()).then_some(found)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        encode_cells(&self.cells, self.shape, &mut writer);
        writer.finish()
    }

    pub fn decode(reader: &mut Reader, shape: FilterShape) -> Result<Self> {
        Ok(Self { shape, cells: decode_cells(reader, shape, Self::cell_count(shape))? })
    }
}

fn bucket_bits(shape: FilterShape) -> u32 {
    shape.buckets().ilog2() + 1
}

pub(crate) fn encode_cells(cells: &[Cell], shape: FilterShape, writer: &mut Writer) {
    writer.packed(cells.iter().map(|cell| cell.sum.bucket.into()), bucket_bits(shape));
    writer.packed(cells.iter().map(|cell| cell.sum.bits), shape.fingerprint_bits);
    writer.packed(cells.iter().map(|cell| cell.check), 64);
}

pub(crate) fn decode_cells(
    reader: &mut Reader,
    shape: FilterShape,
    count: usize,
) -> Result<Vec<Cell>> {
    let buckets = reader.packed(count, bucket_bits(shape))?;
    let sums = buckets.zip(reader.packed(count, shape.fingerprint_bits)?);
    let sums = sums.map(|(bucket, bits)| Fingerprint { bucket: bucket as u32, bits });
    Ok(sums.zip(reader.packed(count, 64)?).map(|(sum, check)| Cell { sum, check }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;
    use crate::crypto::tag::Tag;

    #[test]
    fn a_difference_peels_from_one_and_a_half_cells_each() {
        let shape = FilterShape::for_keys(50_000, 40);
        let mut generator = Generator::from_seed([5; 32]);
        let all: Vec<_> =
            (0..50_000).map(|_| Fingerprint::of(&Tag(generator.array()), shape)).collect();
        let (mut ours, mut theirs) = (Sketch::new(shape), Sketch::new(shape));
        ours.toggle_all(&all[..49_500]);
        theirs.toggle_all(&all[500..]);
        assert_eq!(ours.difference(&ours.cells[..1]), Some(Vec::new()));
        assert_eq!(ours.difference(&theirs.cells[..1000]), None);
        let mut found = ours.difference(&theirs.cells[..1500]).unwrap();
        let mut expected = [&all[..500], &all[49_500..]].concat();
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}
