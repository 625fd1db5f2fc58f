//! One polynomial of one bundle over a range of bins, and the arithmetic on a single bin.
//!
//! A block is one row for each coefficient, lowest first, with no rows of zeros at the
//! end. A row is the low 16 bits of that coefficient in each bin, then the high 8 bits.

use crate::crypto::bgv::MODULUS;
use crate::error::{Error, Result};

const WIDE_MODULUS: u64 = MODULUS as u64;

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
        let used = self.bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        self.bytes.truncate(used.next_multiple_of(3 * self.bins));
        self.bytes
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

    #[inline]
    fn set(&mut self, exponent: usize, bin: usize, value: u32) {
        let (start, end) = (3 * self.bins * exponent, 3 * self.bins * (exponent + 1));
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        let (row, value) = (&mut self.bytes[start..end], value.to_le_bytes());
        row[2 * bin..][..2].copy_from_slice(&value[..2]);
        row[2 * self.bins + bin] = value[2];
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

    pub(super) fn set_polynomial(&mut self, bin: usize, polynomial: &Polynomial) {
        for exponent in 0..self.rows().max(polynomial.0.len()) {
            self.set(exponent, bin, polynomial.0.get(exponent).copied().unwrap_or(0));
        }
    }
}

/// Coefficients modulo the plaintext modulus, lowest first; the last is not zero.
pub(super) struct Polynomial(pub Vec<u32>);

fn multiply_add(a: u32, b: u32, c: u32) -> u32 {
    ((u64::from(a) * u64::from(b) + u64::from(c)) % WIDE_MODULUS) as u32
}

/// The powers of `x` below `count`.
pub(super) fn powers(x: u32, count: usize) -> Vec<u32> {
    let mut powers = vec![1];
    // Doubling keeps the multiplications independent of each other.
    while powers.len() < count {
        let (known, step) = (powers.len(), multiply_add(powers[powers.len() - 1], x, 0));
        powers.extend_from_within(..known.min(count - known));
        powers[known..].iter_mut().for_each(|power| *power = multiply_add(*power, step, 0));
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

    /// `self += factor · other`.
    pub fn add_multiple(&mut self, factor: u32, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(own, other)| *own = multiply_add(factor, *other, *own));
        self.trim();
    }

    /// `self *= x - root`.
    pub fn add_root(&mut self, root: u32) {
        let mut below = 0;
        self.0.push(0);
        for coefficient in &mut self.0 {
            let product = multiply_add(*coefficient, MODULUS - root, below);
            below = std::mem::replace(coefficient, product);
        }
    }

    /// `self /= x - root`, which must divide it.
    pub fn remove_root(&mut self, root: u32) {
        let mut carry = 0;
        for coefficient in self.0.iter_mut().rev() {
            let next = multiply_add(carry, root, *coefficient);
            *coefficient = std::mem::replace(&mut carry, next);
        }
        self.trim();
    }
}
