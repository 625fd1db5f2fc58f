//! Changing a few keys in the bins, at a cost linear in the degree for each.
//!
//! To insert at `x0`, each interpolant gains the multiple of the vanishing polynomial `Z`
//! that gives it the right value there, and then `Z *= x - x0`. To delete, `Z /= x - x0`
//! and each interpolant is reduced modulo `Z`. Bundles are patched in turn: a deletion
//! happens where all slices agree, and an insertion in the first that has room. A key whose
//! values change stays in its bundle, so the polynomials of its other columns stay the same.

use super::item::Item;
use super::shape::BinsShape;
use super::table::{BinTable, Polynomial, powers};
use crate::crypto::bgv::MODULUS;
use crate::crypto::ring::inverse;
use crate::error::{Error, Result};
use crate::host::{Host, parallel_chunks};
use crate::store::entry::{Entry, Update};
use crate::store::layout::StoredIndex;

/// The items that leave and enter, and for each range of bins the edits that they need.
pub(crate) struct Patch {
    items: Vec<Item>,
    pub edits: Vec<Edits>,
}

/// The edits of one range that no bundle has taken yet, by bin and with deletions first.
#[derive(Clone, Default)]
pub(crate) struct Edits(Vec<Edit>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edit {
    /// Within the range.
    bin: usize,
    action: Action,
    item: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Delete,
    Replace,
    Insert,
}

/// Collects a [`Patch`] after which the bins have only some columns of each key of several rows.
pub(crate) struct Replacements<'a> {
    index: &'a StoredIndex,
    shape: &'a BinsShape,
    columns: &'a [usize],
    pending: &'a [Update],
    items: Vec<(Action, Item)>,
}

impl<'a> Replacements<'a> {
    pub fn new(
        index: &'a StoredIndex,
        shape: &'a BinsShape,
        columns: &'a [usize],
        pending: &'a [Update],
    ) -> Self {
        Self { index, shape, columns, pending, items: Vec::new() }
    }

    /// Takes each current entry.
    pub fn add(&mut self, entry: &Entry) {
        let Self { index, shape, columns, pending, items } = self;
        let is_pending = || pending.binary_search_by_key(&entry.digest, Update::digest).is_ok();
        if entry.values.rows > 1 && !is_pending() {
            let shown = entry.padded_part(&index.layout, columns);
            items.extend(Item::all_of(index, shape, &shown).map(|item| (Action::Replace, item)));
        }
    }

    pub fn finish(self, host: &dyn Host) -> Result<Patch> {
        let Self { index, shape, columns, pending, mut items } = self;
        items.extend(items_of(index, shape, pending, Some(columns), host)?);
        Ok(Patch::of_items(shape, items))
    }
}

/// What `updates` do to the bins: to all columns, or to only some.
fn items_of(
    index: &StoredIndex,
    shape: &BinsShape,
    updates: &[Update],
    columns: Option<&[usize]>,
    host: &dyn Host,
) -> Result<Vec<(Action, Item)>> {
    parallel_chunks(host, updates, 256, |updates| {
        let mut items = Vec::new();
        for update in updates {
            let (action, entry) = match (&update.old, &update.new) {
                (Some(old), None) => (Action::Delete, old),
                (None, Some(new)) => (Action::Insert, new),
                (_, Some(new)) if shape.encoding.holds_values() => (Action::Replace, new),
                _ => continue,
            };
            let part = columns.map(|columns| entry.padded_part(&index.layout, columns));
            let shown = Item::all_of(index, shape, part.as_deref().unwrap_or(entry));
            items.extend(shown.map(|item| (action, item)));
        }
        Ok(items)
    })
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// After the last stored bundle, only insertions may be left.
    pub fn check_deleted(&self) -> Result<()> {
        if self.0.iter().all(|edit| edit.action == Action::Insert) {
            Ok(())
        } else {
            Err(super::disagrees())
        }
    }
}

impl Patch {
    pub fn new(
        index: &StoredIndex,
        shape: &BinsShape,
        updates: &[Update],
        host: &dyn Host,
    ) -> Result<Self> {
        Ok(Self::of_items(shape, items_of(index, shape, updates, None, host)?))
    }

    pub(super) fn of_items(shape: &BinsShape, items: Vec<(Action, Item)>) -> Self {
        let mut edits = vec![Edits::default(); shape.ranges()];
        for (item, (action, Item { bins, .. })) in items.iter().enumerate() {
            for bin in bins {
                edits[bin / shape.range_bins].0.push(Edit {
                    bin: bin % shape.range_bins,
                    action: *action,
                    item,
                });
            }
        }
        edits.iter_mut().for_each(|edits| edits.0.sort_unstable());
        Self { items: items.into_iter().map(|(_, item)| item).collect(), edits }
    }

    /// Makes the `edits` that one bundle can take, and returns the others. `tables` are the
    /// polynomials at `positions`, which start with all the slices; only those decide.
    pub fn apply(
        &self,
        shape: &BinsShape,
        edits: &Edits,
        positions: &[usize],
        tables: &mut [BinTable],
    ) -> Result<Edits> {
        let mut left = Vec::new();
        for edits in edits.0.chunk_by(|a, b| a.bin == b.bin) {
            let mut bin = Bin { tables, number: edits[0].bin, polynomials: Vec::new() };
            let before = left.len();
            for edit in edits {
                let values = &self.items[edit.item].values;
                let value = |table: usize| values[positions[table]];
                let done = match edit.action {
                    Action::Delete => bin.delete(shape, value)?,
                    Action::Replace => bin.delete(shape, value)? && bin.insert(shape, value)?,
                    Action::Insert => bin.insert(shape, value)?,
                };
                left.extend(Some(*edit).filter(|_| !done));
            }
            if left.len() - before < edits.len() {
                bin.store();
            }
        }
        Ok(Edits(left))
    }
}

/// One bin's polynomials, taken out of their tables only as far as they are needed.
struct Bin<'a> {
    tables: &'a mut [BinTable],
    number: usize,
    polynomials: Vec<Polynomial>,
}

impl Bin<'_> {
    fn load(&mut self, count: usize) -> Result<(&mut Polynomial, &mut [Polynomial])> {
        let missing = self.tables.iter().take(count).skip(self.polynomials.len());
        self.polynomials.extend(missing.map(|table| table.polynomial(self.number)));
        let (vanishing, others) = self.polynomials.split_first_mut().expect("at least one");
        if vanishing.0.last() != Some(&1)
            || others.iter().any(|other| other.0.len() >= vanishing.0.len())
        {
            return Err(Error::damaged("a bin's polynomials do not belong together"));
        }
        Ok((vanishing, others))
    }

    fn store(self) {
        for (table, polynomial) in self.tables.iter_mut().zip(&self.polynomials) {
            table.set_polynomial(self.number, polynomial);
        }
    }

    fn insert(&mut self, shape: &BinsShape, value: impl Fn(usize) -> u32) -> Result<bool> {
        let vanishing = self.load(1)?.0;
        let powers = powers(value(0), vanishing.0.len());
        let at_point = vanishing.at(&powers);
        if vanishing.0.len() > shape.degree || at_point == 0 {
            return Ok(false);
        }
        let (modulus, (vanishing, others)) = (u64::from(MODULUS), self.load(usize::MAX)?);
        let scale = inverse(at_point.into(), modulus);
        for (position, other) in others.iter_mut().enumerate() {
            let gap = u64::from(value(position + 1) + MODULUS - other.at(&powers));
            other.add_multiple((gap * scale % modulus) as u32, vanishing);
        }
        vanishing.add_root(value(0));
        Ok(true)
    }

    fn delete(&mut self, shape: &BinsShape, value: impl Fn(usize) -> u32) -> Result<bool> {
        let vanishing = self.load(1)?.0;
        let powers = powers(value(0), vanishing.0.len());
        if vanishing.at(&powers) != 0 {
            return Ok(false);
        }
        let others = self.load(shape.slices)?.1;
        if (1..shape.slices).any(|slice| others[slice - 1].at(&powers) != value(slice)) {
            return Ok(false);
        }
        let (vanishing, others) = self.load(usize::MAX)?;
        vanishing.remove_root(value(0));
        for other in others {
            let top = other.0.get(vanishing.0.len() - 1).copied().unwrap_or(0);
            other.add_multiple(MODULUS - top % MODULUS, vanishing);
        }
        Ok(true)
    }
}
