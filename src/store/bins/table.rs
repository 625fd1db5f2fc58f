//! One polynomial of one bundle over a range of bins, and its value in a single bin.
//!
//! A block is one row for each coefficient, lowest first, with no rows of zeros at the
//! end. A row is the low 16 bits of that coefficient in each bin, then the high 8 bits.

use bytemuck::{cast_slice, cast_slice_mut};

use super::field::residue;
use crate::crypto::bgv::MODULUS;
use crate::error::{Error, Result};

/// The most bins that are read or written at once. With a fixed number, that is vector work.
const MOST_LANES: usize = 8;
const WIDE_MODULUS: u64 = MODULUS as u64;

#[derive(Clone, PartialEq)]
pub(crate) struct BinTable {
    bytes: Vec<u8>,
    bins: usize,
}

impl BinTable {
    pub fn zero(bins: usize) -> Self {
        Self { bytes: Vec::new(), bins }
    }

    /// The polynomial at `position` of a bundle that holds nothing.
    pub fn empty(bins: usize, position: usize) -> Self {
        let mut table = Self::zero(bins);
        if position == 0 {
            table.push_row(&vec![1; bins]);
        }
        table
    }

    /// Tables of adjacent bins, as one.
    pub fn join<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let (bins, rows) =
            (parts.clone().map(|part| part.bins).sum(), parts.clone().map(Self::rows).max());
        let (mut bytes, mut first) = (vec![0; 3 * bins * rows.unwrap_or(0)], 0);
        for part in parts {
            for (row, own) in bytes.chunks_mut(3 * bins).zip(part.bytes.chunks(3 * part.bins)) {
                row[2 * first..][..2 * part.bins].copy_from_slice(&own[..2 * part.bins]);
                row[2 * bins + first..][..part.bins].copy_from_slice(&own[2 * part.bins..]);
            }
            first += part.bins;
        }
        Self { bytes, bins }
    }

    pub fn push_row(&mut self, coefficients: &[u32]) {
        self.bytes.extend(coefficients.iter().flat_map(|value| (*value as u16).to_le_bytes()));
        self.bytes.extend(coefficients.iter().map(|value| (value >> 16) as u8));
    }

    pub fn from_bytes(bytes: Vec<u8>, bins: usize, degree: usize) -> Result<Self> {
        if !bytes.len().is_multiple_of(3 * bins) || bytes.len() > 3 * bins * (degree + 1) {
            return Err(Error::damaged("a block of its bins has the wrong size"));
        }
        Ok(Self { bytes, bins })
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.trim();
        self.bytes
    }

    /// Drops the rows of zeros at the end.
    pub fn trim(&mut self) {
        let used = self.bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        self.bytes.truncate(used.next_multiple_of(3 * self.bins));
    }

    pub fn rows(&self) -> usize {
        self.bytes.len() / (3 * self.bins)
    }

    /// Writes each bin's coefficient of `x^exponent`, unless all are zero.
    pub fn read_row(&self, exponent: usize, slots: &mut [u32]) {
        let Some(row) = self.bytes.chunks(3 * self.bins).nth(exponent) else { return };
        let (low, high) = row.split_at(2 * self.bins);
        for ((slot, low), high) in slots.iter_mut().zip(low.as_chunks().0).zip(high) {
            *slot = (u32::from(u16::from_le_bytes(*low)) | u32::from(*high) << 16).min(MODULUS - 1);
        }
    }

    /// Fills `numbers` with the coefficients of `count` adjacent bins, row after row.
    #[inline(always)]
    pub(super) fn read_bins(&self, first: usize, count: usize, numbers: &mut [f64]) {
        let rows = self.bytes.chunks_exact(3 * self.bins);
        for (row, numbers) in rows.zip(numbers.chunks_exact_mut(count)) {
            let (mut low, mut high) = ([0u16; MOST_LANES], [0u8; MOST_LANES]);
            cast_slice_mut(&mut low[..count]).copy_from_slice(&row[2 * first..][..2 * count]);
            high[..count].copy_from_slice(&row[2 * self.bins + first..][..count]);
            let mut values = [0.0; MOST_LANES];
            for lane in 0..MOST_LANES {
                values[lane] =
                    f64::from(i32::from(u16::from_le(low[lane])) | i32::from(high[lane]) << 16);
            }
            numbers.copy_from_slice(&values[..count]);
        }
    }

    /// The reverse of [`Self::read_bins`], for reduced numbers. Any further rows become zero.
    #[inline(always)]
    pub(super) fn write_bins(&mut self, first: usize, count: usize, numbers: &[f64]) {
        let used = numbers.iter().rposition(|number| *number != 0.0).map_or(0, |at| at / count + 1);
        self.bytes.resize(self.bytes.len().max(3 * self.bins * used), 0);
        let mut given = numbers.chunks_exact(count);
        for row in self.bytes.chunks_exact_mut(3 * self.bins) {
            let mut values = [0.0; MOST_LANES];
            if let Some(numbers) = given.next() {
                values[..count].copy_from_slice(numbers);
            }
            let (mut low, mut high) = ([0u16; MOST_LANES], [0u8; MOST_LANES]);
            for lane in 0..MOST_LANES {
                let value = residue(values[lane]);
                (low[lane], high[lane]) = ((value as u16).to_le(), (value >> 16) as u8);
            }
            row[2 * first..][..2 * count].copy_from_slice(cast_slice(&low[..count]));
            row[2 * self.bins + first..][..count].copy_from_slice(&high[..count]);
        }
    }

    pub(super) fn polynomial(&self, bin: usize) -> Polynomial {
        let rows = self.bytes.chunks_exact(3 * self.bins);
        let coefficient = |row: &[u8]| {
            u32::from_le_bytes([row[2 * bin], row[2 * bin + 1], row[2 * self.bins + bin], 0])
        };
        let mut polynomial = Polynomial(rows.map(coefficient).collect());
        polynomial.trim();
        polynomial
    }
}

/// Coefficients modulo the plaintext modulus, lowest first; the last is not zero.
pub(super) struct Polynomial(pub Vec<u32>);

fn multiply(a: u32, b: u32) -> u32 {
    (u64::from(a) * u64::from(b) % WIDE_MODULUS) as u32
}

/// The powers of `x` below `count`.
pub(super) fn powers(x: u32, count: usize) -> Vec<u32> {
    let mut powers = vec![1];
    // Doubling keeps the multiplications independent of each other.
    while powers.len() < count {
        let (known, step) = (powers.len(), multiply(powers[powers.len() - 1], x));
        powers.extend_from_within(..known.min(count - known));
        powers[known..].iter_mut().for_each(|power| *power = multiply(*power, step));
    }
    powers
}

impl Polynomial {
    fn trim(&mut self) {
        self.0.truncate(
            self.0.iter().rposition(|coefficient| *coefficient != 0).map_or(0, |last| last + 1),
        );
    }

    pub fn at(&self, powers: &[u32]) -> u32 {
        let products = self.0.iter().zip(powers).map(|(a, b)| u64::from(*a) * u64::from(*b));
        (products.sum::<u64>() % WIDE_MODULUS) as u32
    }
}
