//! Turning 128 long columns of bits into rows of 128 bits.

use pulp::{Arch, Simd, WithSimd};

pub(super) const TILE_ROWS: usize = 2048;
const WORDS: usize = TILE_ROWS / 64;

/// Bit `r` of column `c` is bit `r % 128` of `tile[c][r / 128]`.
pub(super) type Tile = [[u128; TILE_ROWS / 128]; 128];

/// Transposes the tile in place, for [`row`] to read.
pub(super) fn transpose(tile: &mut Tile) {
    Arch::new().dispatch(Transpose(tile));
}

/// A closure in its place may be compiled without the instructions that `S` stands for.
struct Transpose<'a>(&'a mut Tile);

impl WithSimd for Transpose<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        swap_quadrants(bytemuck::cast_slice_mut(self.0));
    }
}

/// Eklundh's method on every 64 × 64 square at once: the squares along a column lie side
/// by side in memory, so each step is one run of vector instructions.
#[inline(always)]
fn swap_quadrants(columns: &mut [[u64; WORDS]]) {
    let mut mask = u64::MAX;
    for width in [32, 16, 8, 4, 2, 1] {
        mask ^= mask << width;
        for group in columns.chunks_exact_mut(2 * width) {
            let (left, right) = group.split_at_mut(width);
            for (left, right) in left.iter_mut().zip(right) {
                for word in 0..WORDS {
                    let swapped = ((left[word] >> width) ^ right[word]) & mask;
                    right[word] ^= swapped;
                    left[word] ^= swapped << width;
                }
            }
        }
    }
}

/// Row `number` of a transposed tile: bit `c` is from column `c`.
#[inline(always)]
pub(super) fn row(tile: &Tile, number: usize) -> u128 {
    let half = |column: usize| (tile[column][number / 128] >> (number & 64)) as u64;
    u128::from(half(number % 64)) | u128::from(half(64 + number % 64)) << 64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;

    #[test]
    fn every_bit_lands_where_a_plain_transpose_puts_it() {
        let mut generator = Generator::from_seed([10; 32]);
        let columns: Tile =
            [(); 128].map(|()| std::array::from_fn(|_| u128::from_le_bytes(generator.array())));
        let mut tile = columns;
        transpose(&mut tile);
        for number in 0..TILE_ROWS {
            let bits = columns.iter().map(|column| column[number / 128] >> (number % 128) & 1);
            assert_eq!(row(&tile, number), bits.rfold(0, |high, bit| high << 1 | bit));
        }
    }
}
