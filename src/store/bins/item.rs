//! What the bins hold of one key: its slices, padded limbs and encrypted pieces.

use ethnum::I256;

use super::shape::{BinsShape, LIMB_BITS, PIECE_BITS};
use crate::codec::unpack;
use crate::crypto::bgv::{MODULUS, SLOTS};
use crate::crypto::hash::{hash, word};
use crate::crypto::tag::{Tag, three_bins};
use crate::error::Result;
use crate::host::Host;
use crate::key::Digest;
use crate::store::entry::Entry;
use crate::store::layout::Index;
use crate::store::payload::{self, Width};

/// Where a tag goes, and the numbers that stand for it there.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub bins: [usize; 3],
    /// A shape uses the first three or more.
    pub slices: [u32; 5],
}

/// A key in the bins: a value for each polynomial, the first being the point itself.
pub(super) struct Item {
    pub bins: [usize; 3],
    pub values: Vec<u32>,
}

fn slot(word: u64) -> u32 {
    (word % u64::from(MODULUS)) as u32
}

impl Place {
    pub fn of(tag: &Tag) -> Self {
        let uniform = tag.expand::<64>("psi/v1/bins-place");
        Self {
            bins: three_bins(&uniform, SLOTS),
            slices: std::array::from_fn(|i| slot(word(&uniform, 3 + i))),
        }
    }
}

impl Index {
    /// Each key's bins and first slice, with which a test can crowd the tables on purpose.
    pub fn places(&self, digests: &[Digest], host: &dyn Host) -> Result<Vec<([usize; 3], u32)>> {
        let places = self.tags(digests, host)?.into_iter().map(|tag| Place::of(&tag));
        Ok(places.map(|place| (place.bins, place.slices[0])).collect())
    }
}

/// The pads of the `count` limbs of a column's total, or with `None` of the row count. They
/// change with the count, or the bias's move to another limb would show each total's sign.
pub(crate) fn pads(tag: &Tag, column: Option<usize>, count: usize) -> impl Iterator<Item = u32> {
    let field = column.map_or(0, |column| column as u16 + 1).to_le_bytes();
    let groups = (0..=u8::MAX).flat_map(move |group| {
        let uniform = hash::<64>("psi/v1/bins-pad", &[&tag.0, &field, &[count as u8, group]]);
        (0..8).map(move |i| slot(word(&uniform, i)))
    });
    groups.take(count)
}

/// Limb `position` of `count`, of `total + 2^(19·count - 1)`, which is never negative.
fn biased_limb(total: I256, position: usize, count: usize) -> u32 {
    let limb = (total >> (LIMB_BITS * position as u32)).as_u32() & ((1 << LIMB_BITS) - 1);
    limb ^ (u32::from(position + 1 == count) << (LIMB_BITS - 1))
}

/// The number of a key's rows, from the padded limbs of it.
pub(crate) fn row_count(tag: &Tag, slots: &[u32]) -> u64 {
    let limbs =
        slots.iter().zip(pads(tag, None, slots.len())).enumerate().map(|(at, (slot, pad))| {
            let bias = biased_limb(I256::ZERO, at, slots.len());
            u64::from(((slot + MODULUS - pad) % MODULUS) ^ bias)
                .unbounded_shl(LIMB_BITS * at as u32)
        });
    limbs.fold(0, u64::saturating_add)
}

impl Item {
    pub fn of(index: &Index, shape: &BinsShape, entry: &Entry) -> Self {
        let place = Place::of(&entry.tag);
        let mut values = Vec::with_capacity(shape.polynomials());
        values.extend(&place.slices[..shape.slices]);
        let add_limbs = |values: &mut Vec<u32>, column: Option<usize>, total: I256| {
            let count = shape.limbs(column).len();
            let limbs = pads(&entry.tag, column, count).enumerate();
            values.extend(limbs.map(|(at, pad)| (biased_limb(total, at, count) + pad) % MODULUS));
        };
        add_limbs(&mut values, None, entry.values.rows.into());
        for (column, total) in entry.values.totals.iter().enumerate() {
            add_limbs(&mut values, Some(column), total.units);
            let (pieces, width) = (shape.pieces(column), shape.columns[column].width);
            let fits = |width: &Width| {
                Width::of(&index.layout, &entry.values, column).is_some_and(|own| own <= *width)
            };
            if let Some(width) = width.filter(fits) {
                let sealed = payload::seal(index, entry, column, width);
                values.extend(
                    (0..pieces.len()).map(|piece| unpack(&sealed, PIECE_BITS, piece) as u32),
                );
            }
            values.resize(pieces.end, 0);
        }
        Self { bins: place.bins, values }
    }
}
