//! What the bins hold of one key: its slices, padded limbs and encrypted pieces.

use ethnum::I256;

use super::shape::{BinsShape, ColumnShape, LIMB_BITS, PIECE_BITS};
use crate::codec::unpack;
use crate::crypto::bgv::{MODULUS, SLOTS};
use crate::crypto::hash::{hash, word};
use crate::crypto::tag::{Tag, three_bins};
use crate::error::Result;
use crate::host::Host;
use crate::key::Digest;
use crate::store::bin_encoding::{BinEncoding, SUB_ITEMS};
use crate::store::entry::Entry;
use crate::store::layout::StoredIndex;
use crate::store::payload::{self, Width};

/// No sub-item has this first slice, so an honest server never finds a spy that does.
pub(crate) const SPY: u32 = 0;

/// Where a tag goes in one layer, and the numbers that stand for it there.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub bins: [usize; 3],
    /// A shape uses as many of the first as it needs.
    pub slices: [u32; 5],
}

/// A key in one layer: a value for each polynomial, the first being the point itself.
pub(super) struct Item {
    /// Numbered through all layers.
    pub bins: [usize; 3],
    pub values: Vec<u32>,
}

fn slot(word: u64) -> u32 {
    (word % u64::from(MODULUS)) as u32
}

impl Place {
    pub fn of(tag: &Tag, encoding: BinEncoding, layer: usize) -> Self {
        match encoding {
            BinEncoding::Links => Self::of_whole(tag),
            BinEncoding::Vbf | BinEncoding::VbfLinks => Self::of_sub_item(tag, layer),
        }
    }

    /// The layers belong to each sub-item in turn, and those of one have the same bins.
    fn of_sub_item(tag: &Tag, layer: usize) -> Self {
        let bins = hash::<24>("psi/v1/vbf-bins", &[&tag.0, &[(layer % SUB_ITEMS) as u8]]);
        let uniform = hash::<40>("psi/v1/vbf-slices", &[&tag.0, &(layer as u16).to_le_bytes()]);
        let mut slices = std::array::from_fn(|i| slot(word(&uniform, i)));
        slices[0] = SPY + 1 + (word(&uniform, 0) % u64::from(MODULUS - 1)) as u32;
        Self { bins: three_bins(&bins, SLOTS), slices }
    }

    fn of_whole(tag: &Tag) -> Self {
        let uniform = tag.expand::<64>("psi/v1/bins-place");
        Self {
            bins: three_bins(&uniform, SLOTS),
            slices: std::array::from_fn(|i| slot(word(&uniform, 3 + i))),
        }
    }
}

impl StoredIndex {
    /// Each key's bins and first slice in the first layer, with which a test can crowd it.
    pub fn places(&self, digests: &[Digest], host: &dyn Host) -> Result<Vec<([usize; 3], u32)>> {
        let tags = self.tags(digests, host)?;
        let places = tags.iter().map(|tag| Place::of(tag, self.layout.bin_encoding, 0));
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
    /// One for each layer.
    pub fn all_of(
        index: &StoredIndex,
        shape: &BinsShape,
        entry: &Entry,
    ) -> impl Iterator<Item = Self> {
        (0..shape.layers).map(move |layer| {
            let mut item = Self::of_tag(shape, &entry.tag, layer);
            if shape.encoding.holds_values() {
                item.add_values(index, shape, entry, |_| true);
            }
            item
        })
    }

    /// With its slices, and zeros for all other values.
    pub fn of_tag(shape: &BinsShape, tag: &Tag, layer: usize) -> Self {
        let (place, mut values) =
            (Place::of(tag, shape.encoding, layer), vec![0; shape.polynomials()]);
        values[..shape.slices].copy_from_slice(&place.slices[..shape.slices]);
        Self { bins: place.bins.map(|bin| layer * SLOTS + bin), values }
    }

    /// Fills in each total and each payload of which a polynomial `is_wanted`.
    pub fn add_values(
        &mut self,
        index: &StoredIndex,
        shape: &BinsShape,
        entry: &Entry,
        is_wanted: impl Fn(usize) -> bool,
    ) {
        let totals = entry.values.totals.iter().enumerate();
        let totals = totals.map(|(column, total)| (Some(column), total.units));
        for (column, total) in totals.chain([(None, entry.values.rows.into())]) {
            let limbs = shape.limbs(column);
            if limbs.clone().any(&is_wanted) {
                for (at, pad) in pads(&entry.tag, column, limbs.len()).enumerate() {
                    let limb = biased_limb(total, at, limbs.len());
                    self.values[limbs.start + at] = (limb + pad) % MODULUS;
                }
            }
        }
        for (column, ColumnShape { width, .. }) in shape.columns.iter().enumerate() {
            let pieces = shape.pieces(column);
            let fits = |width: &Width| {
                Width::of(&index.layout, &entry.values, column).is_some_and(|own| own <= *width)
            };
            if let Some(width) = width.filter(|_| pieces.clone().any(&is_wanted)).filter(fits) {
                let sealed = payload::seal(index, entry, column, width);
                for (piece, value) in self.values[pieces].iter_mut().enumerate() {
                    *value = unpack(&sealed, PIECE_BITS, piece) as u32;
                }
            }
        }
    }
}
