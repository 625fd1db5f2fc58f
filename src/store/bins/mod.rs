//! The bin tables: every tag in three of 8,192 bins, as polynomials (Wu and Yuen's links).
//!
//! A bin is split into *bundles* whose tags differ in their first slices. A bundle
//! is the polynomial that vanishes on those, and an interpolant from them to each other
//! thing that the bins hold of a key. A block is one such polynomial over a range of bins.
//! The other encodings keep several such layers of bins, each with a part of every tag.

mod edit;
mod field;
mod interpolate;
pub(crate) mod item;
pub(crate) mod long;
mod patch;
pub(crate) mod shape;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use patch::{Patch, Remaining, Replacements};
pub(crate) use shape::BinsShape;
pub(crate) use table::BinTable;

use super::block::{Part, Sink, Source, clear};
use super::entries::route_entries;
use super::layout::StoredIndex;
use super::runs::Layers;
use super::sorter::{Records, Sorted};
use crate::crypto::bgv::SLOTS;
use crate::error::{Error, Result};
use crate::host::{Host, Phase, parallel};
use interpolate::{LANES, Points, interpolate};
use item::Item;
use long::LongPatch;

/// In the sort of a build, the long tables' records come after all bins.
const LONG_KEYS: u64 = 1 << 63;

fn disagrees() -> Error {
    Error::damaged("its bins do not agree with its entries")
}

fn block_number(shape: &BinsShape, bundle: usize, position: usize, range: usize) -> i64 {
    ((bundle * shape.polynomials() + position) * shape.ranges() + range) as i64
}

/// The polynomials at `positions` of one range. A bundle that is not stored is empty.
pub(crate) fn read_tables(
    index: &StoredIndex,
    source: &mut dyn Source,
    shape: &BinsShape,
    bundle: usize,
    positions: &[usize],
    range: usize,
) -> Result<Vec<BinTable>> {
    let table = |position: &usize| {
        if bundle >= shape.bundles {
            return Ok(BinTable::empty(shape.range_bins, *position));
        }
        let bytes =
            index.build.read(source, Part::Bins, block_number(shape, bundle, *position, range))?;
        BinTable::from_bytes(bytes, shape.range_bins, shape.degree)
    };
    positions.iter().map(table).collect()
}

/// Writes polynomials of one range, each at its position.
pub(crate) fn write_tables(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: &BinsShape,
    bundle: usize,
    range: usize,
    tables: impl IntoIterator<Item = (usize, BinTable)>,
) -> Result<()> {
    tables.into_iter().try_for_each(|(position, table)| {
        index.build.write(
            sink,
            Part::Bins,
            block_number(shape, bundle, position, range),
            table.into_bytes(),
        )
    })
}

/// Gives every range as many bundles as the fullest, given how many each has.
fn level(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: &mut BinsShape,
    counts: &[usize],
) -> Result<()> {
    shape.bundles = counts.iter().copied().max().expect("a range");
    for (range, count) in counts.iter().enumerate() {
        for bundle in *count..shape.bundles {
            let tables = (0..shape.polynomials())
                .map(|position| (position, BinTable::empty(shape.range_bins, position)));
            write_tables(index, sink, shape, bundle, range, tables)?;
        }
    }
    Ok(())
}

/// Every entry's items, by bin and first slice, and then its long payloads.
fn sorted_items(
    index: &StoredIndex,
    source: &mut dyn Source,
    shape: &BinsShape,
    entries: &Layers,
    host: &dyn Host,
) -> Result<Sorted> {
    route_entries(index, source, entries, host, |entry, records| {
        Item::all_of(index, shape, entry).for_each(|item| route(&item, records));
        for (block, record) in long::records(index, shape, entry) {
            records.push(LONG_KEYS | block, &record);
        }
    })
}

fn route(Item { bins, values }: &Item, records: &mut Records) {
    let mut record = Vec::with_capacity(3 * values.len());
    values[1..].iter().for_each(|value| record.extend_from_slice(&value.to_le_bytes()[..3]));
    bins.iter().for_each(|bin| records.push((*bin as u64) << 32 | u64::from(values[0]), &record));
}

/// The items of some adjacent bins.
struct Bins {
    /// The values of one item after another.
    values: Vec<u32>,
    /// How many items each bin has.
    loads: Vec<usize>,
}

impl Bins {
    fn new(records: &Records, first: usize, count: usize) -> Self {
        let mut bins = Self { values: Vec::new(), loads: vec![0; count] };
        for (key, record) in records.iter() {
            bins.loads[(key >> 32) as usize - first] += 1;
            bins.values.push(key as u32);
            bins.values.extend(
                record.as_chunks().0.iter().map(|[a, b, c]| u32::from_le_bytes([*a, *b, *c, 0])),
            );
        }
        bins
    }

    /// Each bin's items, in the order of their first slices.
    fn points(&self, shape: &BinsShape) -> Vec<Points<'_>> {
        let mut items = self.values.chunks(shape.polynomials());
        self.loads.iter().map(|load| items.by_ref().take(*load).collect()).collect()
    }
}

/// Deals a bin's items out in turn, so that neighbours with one first slice are parted.
fn bundle<'a>(items: &Points<'a>, shape: &BinsShape) -> Vec<Points<'a>> {
    let longest_tie = items.chunk_by(|a, b| a[0] == b[0]).map(<[_]>::len).max().unwrap_or(0);
    let count = shape.bundles.max(items.len().div_ceil(shape.degree)).max(longest_tie);
    (0..count).map(|first| items.iter().skip(first).step_by(count).copied().collect()).collect()
}

/// One range's tables, by bundle and position.
fn build_range(bins: &Bins, shape: &BinsShape, host: &dyn Host) -> Result<Vec<Vec<BinTable>>> {
    let dealt: Vec<_> = bins.points(shape).iter().map(|items| bundle(items, shape)).collect();
    let bundles = dealt.iter().map(Vec::len).max().expect("a bin");
    let jobs: Vec<_> =
        (0..bundles).flat_map(|at| dealt.chunks(LANES).map(move |bins| (at, bins))).collect();
    // A cancel is noticed between rounds, each some 10^9 multiplications for a thread.
    let per_round =
        (100_000_000 / (shape.degree.pow(2) * shape.polynomials())).max(1) * host.threads();
    let mut solved = Vec::new();
    for round in jobs.chunks(per_round) {
        solved.extend(parallel(host, round, |(at, bins)| {
            let points: Vec<_> =
                bins.iter().map(|bin| bin.get(*at).cloned().unwrap_or_default()).collect();
            Ok(interpolate(&points, shape.polynomials()))
        })?);
    }
    let joined = solved.chunks(shape.range_bins / LANES).map(|groups| {
        (0..shape.polynomials())
            .map(|position| BinTable::join(groups.iter().map(|group| &group[position])))
            .collect()
    });
    Ok(joined.collect())
}

fn long_numbers(shape: &BinsShape) -> impl Iterator<Item = u64> {
    let columns = shape.columns.iter().enumerate();
    columns.flat_map(|(at, column)| {
        (0..column.long_blocks).map(move |block| long::block_number(at, block))
    })
}

fn take_long_block(sorted: &mut Sorted, number: u64) -> Result<Vec<u8>> {
    let records = sorted.take_below((LONG_KEYS | number) + 1)?;
    Ok(records.iter().map(|(_, record)| record).collect::<Vec<_>>().concat())
}

fn take_range(sorted: &mut Sorted, shape: &BinsShape, range: usize) -> Result<Bins> {
    let records = sorted.take_below((((range + 1) * shape.range_bins) as u64) << 32)?;
    Ok(Bins::new(&records, range * shape.range_bins, shape.range_bins))
}

/// Builds the tables from `entries`. The shape may gain bundles.
pub(super) fn build(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: &mut BinsShape,
    entries: &Layers,
    host: &dyn Host,
) -> Result<()> {
    clear(sink, Part::Bins, host)?;
    clear(sink, Part::Long, host)?;
    let mut sorted = sorted_items(index, sink, shape, entries, host)?;
    write_all(index, sink, shape, &mut sorted, host)
}

fn write_all(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: &mut BinsShape,
    sorted: &mut Sorted,
    host: &dyn Host,
) -> Result<()> {
    let mut counts = Vec::new();
    for range in 0..shape.ranges() {
        let bundles = build_range(&take_range(sorted, shape, range)?, shape, host)?;
        counts.push(bundles.len());
        for (bundle, tables) in bundles.into_iter().enumerate() {
            write_tables(index, sink, shape, bundle, range, tables.into_iter().enumerate())?;
        }
        let done = (range + 1) * shape.range_bins / shape.layers;
        host.progress(Phase::Bins, done as u64, SLOTS as u64);
    }
    level(index, sink, shape, &counts)?;
    long_numbers(shape).try_for_each(|number| {
        host.poll()?;
        index.build.write(sink, Part::Long, number as i64, take_long_block(sorted, number)?)
    })
}

/// Applies `changes` to the stored tables. The shape may gain bundles.
pub(super) fn patch(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: &mut BinsShape,
    changes: &Layers,
    host: &dyn Host,
) -> Result<()> {
    let mut long = LongPatch::new(index, sink, shape, changes, host)?;
    for number in long.numbers() {
        host.poll()?;
        let block = long.block(index, sink, number)?;
        if block != index.build.read(sink, Part::Long, number as i64)? {
            index.build.write(sink, Part::Long, number as i64, block)?;
        }
    }
    drop(long);
    let (one_pass, none) = ([Vec::from_iter(0..shape.polynomials())], Replacements::default());
    let mut patch = Patch::new(index, sink, shape, &one_pass, changes.clone(), &none, host)?;
    write_patch(index, sink, shape, &mut patch, host)
}

/// Writes only the polynomials that change: after updates of one column, those of that column.
fn write_patch(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: &mut BinsShape,
    patch: &mut Patch,
    host: &dyn Host,
) -> Result<()> {
    let positions: Vec<usize> = (0..shape.polynomials()).collect();
    let mut counts = vec![shape.bundles; shape.ranges()];
    for round in Vec::from_iter(0..shape.ranges()).chunks(host.threads()) {
        let mut ranges: Vec<_> = round.iter().map(|range| (*range, patch.all_of(*range))).collect();
        for bundle in 0.. {
            ranges.retain(|(_, remaining)| !remaining.is_empty());
            if ranges.is_empty() {
                break;
            }
            let mut jobs = Vec::new();
            for (range, remaining) in &mut ranges {
                if bundle >= shape.bundles {
                    remaining.check_deleted()?;
                }
                counts[*range] = shape.bundles.max(bundle + 1);
                let stored = read_tables(index, sink, shape, bundle, &positions, *range)?;
                jobs.push((patch.read(*range, 0)?, remaining, stored));
            }
            let changed = parallel(host, jobs, |(edits, remaining, stored)| {
                let mut tables = stored.clone();
                edits.apply(shape, bundle, remaining, &mut tables)?;
                let is_new =
                    |(at, table): &(usize, _)| bundle >= shape.bundles || *table != stored[*at];
                Ok(tables.into_iter().enumerate().filter(is_new).collect::<Vec<_>>())
            })?;
            for ((range, _), tables) in ranges.iter().zip(changed) {
                write_tables(index, sink, shape, bundle, *range, tables)?;
            }
        }
    }
    level(index, sink, shape, &counts)
}

/// Fails unless the stored tables hold exactly these entries.
pub(super) fn check(
    index: &StoredIndex,
    source: &mut dyn Source,
    shape: &BinsShape,
    entries: &Layers,
    host: &dyn Host,
) -> Result<()> {
    let mut sorted = sorted_items(index, source, shape, entries, host)?;
    check_all(index, source, shape, &mut sorted, host)
}

fn check_all(
    index: &StoredIndex,
    source: &mut dyn Source,
    shape: &BinsShape,
    sorted: &mut Sorted,
    host: &dyn Host,
) -> Result<()> {
    let positions: Vec<usize> = (0..shape.polynomials()).collect();
    for range in 0..shape.ranges() {
        let bundles =
            (0..shape.bundles).map(|at| read_tables(index, source, shape, at, &positions, range));
        let (bundles, bins) =
            (bundles.collect::<Result<Vec<_>>>()?, take_range(sorted, shape, range)?);
        let bins: Vec<_> = bins.points(shape).into_iter().enumerate().collect();
        for round in bins.chunks(LANES * host.threads()) {
            parallel(host, round, |(bin, items)| check_bin(&bundles, *bin, items, shape))?;
        }
    }
    long_numbers(shape).try_for_each(|number| {
        let same = index.build.read(source, Part::Long, number as i64)?
            == take_long_block(sorted, number)?;
        if same { host.poll() } else { Err(disagrees()) }
    })
}

/// Each item is in some bundle, and each bundle has as many roots as items in it.
fn check_bin(
    bundles: &[Vec<BinTable>],
    bin: usize,
    items: &Points,
    shape: &BinsShape,
) -> Result<()> {
    let of_bin = |tables: &Vec<BinTable>| {
        tables.iter().map(|table| table.polynomial(bin)).collect::<Vec<_>>()
    };
    let mut bundles: Vec<_> = bundles.iter().map(|tables| (of_bin(tables), 0)).collect();
    // Two keys may have the same sub-item, which is then in a bundle for each.
    for copies in items.chunk_by(|a, b| a == b) {
        let item = copies[0];
        let powers = table::powers(item[0], shape.degree + 1);
        let expected = || std::iter::once(0).chain(item[1..].iter().copied());
        let mut homes =
            bundles.iter_mut().filter(|(own, _)| own.iter().map(|p| p.at(&powers)).eq(expected()));
        for _ in copies {
            homes.next().ok_or_else(disagrees)?.1 += 1;
        }
    }
    let exact = bundles.iter().all(|(own, held)| {
        own[0].0.get(*held..) == Some(&[1]) && own[1..].iter().all(|other| other.0.len() <= *held)
    });
    if exact { Ok(()) } else { Err(disagrees()) }
}
