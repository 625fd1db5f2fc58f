//! An oblivious key-value store (Raghuraman and Rindal, 2022): a table of about 1.3 cells a
//! key, in which the XOR of a key's cells is its value. If the values are random, so is the whole
//! table, whatever the keys.
//!
//! A key has three *sparse* cells in one *cluster*, which fits the cache, and a random subset of
//! 48 *dense* cells that all clusters share. Every coefficient is a bit, so decoding is linear
//! over any field of characteristic 2, and each bit of a cell stands alone. A narrow value is
//! the low bits of a word, and a wide one takes several tables from one [`Encoder`].

mod encoder;
mod size;
#[cfg(test)]
mod tests;

pub(crate) use self::encoder::Encoder;
use self::size::Size;
pub(crate) use self::size::most_in_a_part;
use super::gf128::Register;
use super::hash::{hash, scale};
use super::ot::Cipher;
use crate::codec::{Reader, Writer};
use crate::error::Result;

const DENSE_BYTES: usize = 6;
const DENSE_CELLS: usize = 8 * DENSE_BYTES;

/// The public shape of a table: its size, and which cells a key has.
pub(crate) struct Okvs {
    size: Size,
    cipher: Cipher,
}

/// The cells of one key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    sparse: [u32; 3],
    dense: [u8; DENSE_BYTES],
    cluster: u16,
}

impl Okvs {
    /// The cells of a table for up to `capacity` keys.
    pub fn cells_for(capacity: usize) -> usize {
        Size::new(capacity).cells()
    }

    /// Whoever encodes draws the seed, so that the other side cannot grind out a failure.
    ///
    /// The seed is hashed. A cheater who could pick the cipher's key would pick that of the hash
    /// that gives the keys their values. A key's cells would then spell out most of its value, and
    /// leave so few bits to fit that a cell could serve several keys.
    pub fn new(capacity: usize, seed: [u8; 16]) -> Self {
        let size = Size::new(capacity);
        assert!(size.clusters <= 1 << 16, "a table has at most 2^31 keys");
        Self { size, cipher: Cipher::new(hash("psi/v2/okvs-seed", &[&seed])) }
    }

    pub fn cells(&self) -> usize {
        self.size.cells()
    }

    /// An item is any word that stands for one key.
    pub fn footprints(&self, items: &[u128]) -> Vec<Footprint> {
        const STEP: usize = 256;
        let (mut footprints, mut words) = (Vec::with_capacity(items.len()), [0; STEP]);
        for items in items.chunks(STEP) {
            let words = &mut words[..items.len()];
            words.copy_from_slice(items);
            self.cipher.encrypt(words);
            footprints.extend(words.iter().map(|word| self.footprint(*word)));
        }
        footprints
    }

    #[inline(always)]
    fn footprint(&self, word: u128) -> Footprint {
        let (mut low, high, third) = (word as u64, (word >> 64) as u64, self.size.third as u64);
        let cluster = scale(high, self.size.clusters as u64);
        let sparse = [0, 1, 2].map(|part| {
            let within = scale(low, third);
            low = low.wrapping_mul(third);
            ((3 * cluster + part) * third + within) as u32
        });
        let dense = *high.to_le_bytes().first_chunk().expect("fewer than 8 bytes");
        Footprint { sparse, dense, cluster: cluster as u16 }
    }

    /// For at most `capacity` footprints of distinct items it fails with probability below 2^-40.
    pub fn encoder(&self, footprints: &[Footprint]) -> Result<Encoder> {
        Encoder::new(self.size, footprints)
    }
}

/// For each eight dense cells, the sums of all their subsets.
struct DenseSums(Box<[[u128; 256]; DENSE_BYTES]>);

impl DenseSums {
    fn new(cells: &[u128]) -> Self {
        let mut sums = Box::new([[0; 256]; DENSE_BYTES]);
        for (sums, cells) in sums.iter_mut().zip(cells[cells.len() - DENSE_CELLS..].chunks(8)) {
            for subset in 1..256usize {
                sums[subset] =
                    sums[subset & (subset - 1)] ^ cells[subset.trailing_zeros() as usize];
            }
        }
        Self(sums)
    }

    #[inline(always)]
    fn sum(&self, footprint: &Footprint) -> Register {
        let mut sum = Register::new(0);
        for byte in 0..DENSE_BYTES {
            sum = sum ^ Register::new(self.0[byte][usize::from(footprint.dense[byte])]);
        }
        sum
    }

    #[inline(always)]
    fn decode(&self, cells: &[u128], footprint: &Footprint) -> Register {
        self.sum(footprint) ^ sparse_sum(cells, footprint)
    }
}

#[inline(always)]
fn sparse_sum(cells: &[u128], footprint: &Footprint) -> Register {
    let cell = |part: usize| Register::new(cells[footprint.sparse[part] as usize]);
    cell(0) ^ cell(1) ^ cell(2)
}

/// Reads values from a table.
pub(crate) struct Decoder<'a> {
    cells: &'a [u128],
    dense: DenseSums,
}

impl<'a> Decoder<'a> {
    pub fn new(cells: &'a [u128]) -> Self {
        Self { cells, dense: DenseSums::new(cells) }
    }

    #[inline(always)]
    pub fn get(&self, footprint: &Footprint) -> u128 {
        self.dense.decode(self.cells, footprint).word()
    }

    /// Adds each footprint's value to `values`.
    #[inline(never)]
    pub fn get_all(&self, footprints: &[Footprint], values: &mut Vec<u128>) {
        let start = values.len();
        values.resize(start + footprints.len(), 0);
        // Each run's sparse cells are read in a loop of their own, which is short enough for the
        // processor to wait on many misses of the cache at once.
        for (values, footprints) in values[start..].chunks_mut(256).zip(footprints.chunks(256)) {
            for (value, footprint) in values.iter_mut().zip(footprints) {
                *value = sparse_sum(self.cells, footprint).word();
            }
            for (value, footprint) in values.iter_mut().zip(footprints) {
                *value = (Register::new(*value) ^ self.dense.sum(footprint)).word();
            }
        }
    }
}

/// Writes the low `bits` of each cell, 1 to 128.
pub(crate) fn write_cells(cells: &[u128], bits: u32, out: &mut Writer) {
    let kept = u128::MAX >> (128 - bits);
    out.packed(cells.iter().map(|cell| (cell & kept) as u64), bits.min(64));
    if bits > 64 {
        out.packed(cells.iter().map(|cell| ((cell & kept) >> 64) as u64), bits - 64);
    }
}

/// Reads what [`write_cells`] wrote. The other bits are zero.
pub(crate) fn read_cells(count: usize, bits: u32, from: &mut Reader) -> Result<Vec<u128>> {
    let mut cells: Vec<_> = from.packed(count, bits.min(64))?.map(u128::from).collect();
    if bits > 64 {
        let high = from.packed(count, bits - 64)?;
        cells.iter_mut().zip(high).for_each(|(cell, high)| *cell |= u128::from(high) << 64);
    }
    Ok(cells)
}
