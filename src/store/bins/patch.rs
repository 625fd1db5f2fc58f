//! What changed keys do to the bins: an edit in each of their bins, filed by range.
//!
//! Bundles are patched in turn. A deletion happens where all slices agree, and an insertion in
//! the first bundle that has room. A key whose values change stays in its bundle, so the
//! polynomials of its other columns stay the same.

use std::collections::BTreeMap;

use super::edit::{Action, Choice, Edit, edit_bundle};
use super::item::Item;
use super::shape::BinsShape;
use super::table::BinTable;
use crate::codec::Writer;
use crate::error::Result;
use crate::host::Host;
use crate::key::Digest;
use crate::store::block::Source;
use crate::store::effect::{Effect, Presence};
use crate::store::entries::{Batch, map_batches};
use crate::store::entry::Entry;
use crate::store::layer::Record;
use crate::store::layout::{Layout, StoredIndex};
use crate::store::runs::Layers;
use crate::store::spool::Buckets;

/// An edit starts with its bin within the range, in two bytes, and its action. Three bytes for
/// each value follow.
const HEADER_BYTES: usize = 3;

/// Marks an edit that no bundle has taken.
const UNTAKEN: u16 = u16::MAX;

/// The edits of every range, for some of the polynomials.
///
/// Those are patched in *passes*, a few at a time. The first pass starts with all the slices, and
/// decides which edits a bundle takes. Each other starts with the first slice.
pub(crate) struct Patch {
    passes: Vec<Vec<usize>>,
    /// For each range, and in that for each pass.
    edits: Buckets,
}

/// The edits of one range for one pass, in memory.
pub(crate) struct Edits {
    bytes: Vec<u8>,
    is_first_pass: bool,
}

/// Which of one range's edits no bundle has taken yet.
#[derive(Clone)]
pub(crate) struct Remaining {
    /// For each edit, the bundle that took it.
    takers: Vec<u16>,
    /// Whether one that is left is known to be of a key that should be stored.
    has_stored_key: bool,
}

/// Entries to put in the bins in place of the whole ones, which have columns that must not show.
#[derive(Default)]
pub(crate) struct Replacements(BTreeMap<Digest, Vec<u8>>);

impl Replacements {
    /// Takes each current entry, of which only these columns may show.
    pub fn add(&mut self, layout: &Layout, entry: &Entry, columns: &[usize]) {
        if entry.values.rows > 1 {
            let mut bytes = Writer::new();
            entry.padded_part(layout, columns).encode(layout, &mut bytes);
            self.0.insert(entry.digest, bytes.finish());
        }
    }
}

impl Patch {
    /// The edits that bring the polynomials of these passes up to date with `changes`.
    pub fn new(
        index: &StoredIndex,
        source: &mut dyn Source,
        shape: &BinsShape,
        passes: &[Vec<usize>],
        changes: Layers,
        Replacements(replacements): &Replacements,
        host: &dyn Host,
    ) -> Result<Self> {
        let mut patch = Self::empty(passes);
        let has_values = passes.iter().flatten().any(|position| *position >= shape.slices);
        let changes = if has_values { changes } else { changes.turnover_only() };
        let mut unchanged: BTreeMap<_, _> = replacements.iter().collect();
        let work = |batch: &Batch| {
            let mut replaced = Vec::new();
            let records = batch.iter().map(|record| match replacements.get(&record.digest()) {
                Some(bytes) => {
                    replaced.push(record.digest());
                    Record { effect: record.effect.then(Effect::ANY_VALUES), bytes }
                }
                None => record,
            });
            Ok((edits_of(index, shape, passes, records)?, replaced))
        };
        map_batches(index, source, &changes, host, work, |(buckets, replaced), _| {
            replaced.iter().for_each(|digest| _ = unchanged.remove(digest));
            patch.append(&buckets, host)
        })?;
        for entries in Vec::from_iter(unchanged.into_values()).chunks(4096) {
            host.poll()?;
            let records = entries.iter().map(|bytes| Record { effect: Effect::ANY_VALUES, bytes });
            patch.append(&edits_of(index, shape, passes, records)?, host)?;
        }
        Ok(patch)
    }

    pub(super) fn empty(passes: &[Vec<usize>]) -> Self {
        Self { passes: passes.to_vec(), edits: Buckets::default() }
    }

    /// Takes more edits for each range and pass.
    pub(super) fn append(&mut self, buckets: &[Vec<u8>], host: &dyn Host) -> Result<()> {
        (0..).zip(buckets).try_for_each(|(number, edits)| self.edits.append(number, edits, host))
    }

    /// A range's edits before the first bundle.
    pub fn all_of(&self, range: usize) -> Remaining {
        let bytes = self.edits.length((range * self.passes.len()) as u64);
        let count = bytes / (HEADER_BYTES + 3 * self.passes[0].len());
        Remaining { takers: vec![UNTAKEN; count], has_stored_key: false }
    }

    /// The polynomials that a pass needs.
    pub fn positions(&self, pass: usize) -> &[usize] {
        &self.passes[pass]
    }

    pub fn read(&mut self, range: usize, pass: usize) -> Result<Edits> {
        let bytes = self.edits.read((range * self.passes.len() + pass) as u64)?;
        Ok(Edits { bytes, is_first_pass: pass == 0 })
    }
}

/// What an effect on a key needs: an action in each pass, and the values of some polynomials.
struct Needs {
    actions: Vec<Action>,
    has_value: Vec<bool>,
}

impl Needs {
    fn of(effect: Effect, shape: &BinsShape, passes: &[Vec<usize>]) -> Self {
        let is_value = |position: &&usize| **position >= shape.slices;
        let (mut actions, mut has_value) = (Vec::new(), vec![false; shape.polynomials()]);
        for pass in passes {
            let is_altered = |position: &usize| effect.alters(shape.column_at(*position));
            let action = match (effect.before(), effect.after()) {
                (_, Presence::Absent) => Action::Delete,
                (Presence::Absent, _) => Action::Insert,
                _ if pass.iter().filter(is_value).any(is_altered) => Action::Replace,
                _ => Action::Keep,
            };
            if matches!(action, Action::Insert | Action::Replace) {
                pass.iter().filter(is_value).for_each(|position| has_value[*position] = true);
            }
            actions.push(action);
        }
        Self { actions, has_value }
    }
}

/// For each range and pass, the edits that these records need.
fn edits_of<'a>(
    index: &'a StoredIndex,
    shape: &BinsShape,
    passes: &[Vec<usize>],
    records: impl Iterator<Item = Record<'a>>,
) -> Result<Vec<Vec<u8>>> {
    let (mut buckets, mut known) =
        (vec![Vec::new(); shape.ranges() * passes.len()], BTreeMap::new());
    for record in records {
        let needs = || Needs::of(record.effect, shape, passes);
        let Needs { actions, has_value } = &*known.entry(record.effect.0).or_insert_with(needs);
        if actions.iter().all(|action| *action == Action::Keep) {
            continue;
        }
        let entry = record.entry(&index.layout).filter(|_| has_value.contains(&true));
        let entry = entry.map(|entry| entry.decode()).transpose()?;
        for layer in 0..shape.layers {
            let mut item = Item::of_tag(shape, &record.tag(), layer);
            if let Some(entry) = &entry {
                item.add_values(index, shape, entry, |position| has_value[position]);
            }
            file(&mut buckets, shape, passes, actions, &item);
        }
    }
    Ok(buckets)
}

/// Appends an item's edits to those of their ranges, for each pass.
pub(super) fn file(
    buckets: &mut [Vec<u8>],
    shape: &BinsShape,
    passes: &[Vec<usize>],
    actions: &[Action],
    item: &Item,
) {
    let mut edit = Vec::with_capacity(HEADER_BYTES + 3 * item.values.len());
    for (pass, positions) in passes.iter().enumerate() {
        edit.clear();
        edit.extend_from_slice(&[0, 0, actions[pass] as u8]);
        for position in positions {
            edit.extend_from_slice(&item.values[*position].to_le_bytes()[..3]);
        }
        for bin in item.bins {
            edit[..2].copy_from_slice(&((bin % shape.range_bins) as u16).to_le_bytes());
            buckets[bin / shape.range_bins * passes.len() + pass].extend_from_slice(&edit);
        }
    }
}

impl Remaining {
    pub fn is_empty(&self) -> bool {
        !self.takers.contains(&UNTAKEN)
    }

    /// Whether a pass over that bundle may have edits to make.
    pub fn concerns(&self, bundle: usize, pass: usize) -> bool {
        if pass == 0 { !self.is_empty() } else { self.takers.contains(&(bundle as u16)) }
    }

    /// After the last stored bundle, only insertions may be left.
    pub fn check_deleted(&self) -> Result<()> {
        if self.has_stored_key { Err(super::disagrees()) } else { Ok(()) }
    }
}

impl Edits {
    /// Patches the polynomials of this pass in one bundle, whose first pass must come first.
    pub fn apply(
        &self,
        shape: &BinsShape,
        bundle: usize,
        remaining: &mut Remaining,
        tables: &mut [BinTable],
    ) -> Result<()> {
        let Remaining { takers, has_stored_key } = remaining;
        let (choice, taker) = match self.is_first_pass {
            true => (Choice::Possible, UNTAKEN),
            false => (Choice::All, bundle as u16),
        };
        let room = takers.len() * 5 / 4 / shape.range_bins;
        let mut bins: Vec<_> = (0..shape.range_bins).map(|_| Vec::with_capacity(room)).collect();
        let all = self.bytes.chunks(HEADER_BYTES + 3 * tables.len());
        for (number, bytes) in all.enumerate().filter(|(number, _)| takers[*number] == taker) {
            let (&[low, high, action], values) = bytes.split_first_chunk().expect("a header");
            let (action, values) = (Action::ALL[usize::from(action)], values.as_chunks().0);
            let bin = usize::from(u16::from_le_bytes([low, high]));
            if self.is_first_pass || action != Action::Keep {
                bins[bin].push(Edit { number, action, values });
            }
        }
        for number in edit_bundle(shape, &bins, choice, tables)? {
            takers[number] = bundle as u16;
        }
        if self.is_first_pass {
            let mut left = bins.iter().flatten().filter(|edit| takers[edit.number] == UNTAKEN);
            *has_stored_key = left.any(|edit| edit.action != Action::Insert);
        }
        Ok(())
    }
}
