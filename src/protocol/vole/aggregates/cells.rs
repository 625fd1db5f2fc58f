//! Reading the table: what each key adds to each of its cells.

use std::collections::BTreeMap;

use ethnum::I256;

use super::scatter::Cell;
use crate::crypto::defence::Defence;
use crate::crypto::random::Generator;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Digest;
use crate::query::layers::{Census, Layers, MOST_LAYERS};
use crate::query::{Measure, Sieve, Task, Terms};
use crate::store::IndexView;
use crate::store::encoded::EncodedEntry;
use crate::store::entry::row_value;

/// The owner's groups for a task.
pub(super) fn find_layers(sieve: &Sieve, terms: &Terms, view: &mut IndexView) -> Result<Layers> {
    if let Some(noise) = &terms.noise {
        return Layers::public(sieve, noise);
    }
    if sieve.groupings.is_empty() {
        return Ok(Layers::default());
    }
    let (index, host, mut census) =
        (view.index, view.host, Census::new(sieve, terms.min_count > 1));
    view.for_each_in(0..=u64::MAX, |entry, source| {
        let count = |row: &[u8], copies| census.add(sieve, &|at| row_value(row, at), copies);
        entry.for_each_row(index, source, host, count).map(drop)
    })?;
    census.finish()
}

/// Gives `each` every cell of every key, with its total for each of the task's sums. Under
/// `epsilon` a key keeps no more cells than the grant says, no more keys are taken than the task's
/// part is padded to, and no row makes this fail.
///
/// It returns how many keys that part has.
pub(super) fn for_each_cell(
    task: &Task,
    terms: &Terms,
    (sieve, layers): (&Sieve, &mut Layers),
    view: &mut IndexView,
    mut each: impl FnMut(Digest, Cell, &[I256]) -> Result<()>,
) -> Result<u64> {
    let (index, host, keys) = (view.index, view.host, view.manifest.summary.keys);
    let (sums, reads_rows) = (Vec::from_iter(task.sums()), task.wanted.reads_rows());
    let limits = terms.noise.as_ref().map(|noise| task.cells_per_key(noise, layers.count()));
    let (mut key, mut generator) = (KeyCells::default(), Generator::fresh());
    let (mut totals, mut seen, mut has_lost_rows) = (vec![I256::ZERO; sums.len()], 0, false);
    let most_keys =
        terms.noise.as_ref().map_or(u64::MAX, |noise| task.part.capacity(noise.capacity));
    let mut has_new_group = false;
    view.for_each_in(task.part.prefixes(), |entry, source| {
        seen += 1;
        if seen > most_keys && Defence::PartsStayPadded.is_up() {
            return Ok(());
        }
        if !reads_rows {
            totals.iter_mut().zip(&sums).for_each(|(total, sum)| *total = whole(entry, *sum));
            return each(entry.digest(), Cell::default(), &totals);
        }
        let is_single = entry.single_row().is_some();
        key.clear();
        let has_rows = entry.for_each_row(index, source, host, |row, copies| {
            let row = &|at| row_value(row, at);
            if let Some(day) = sieve.day(row).filter(|_| sieve.passes(row)) {
                // Rows that have gone may have had any labels, so theirs is a layer that none has.
                let layer = layers.of_row(sieve, row).unwrap_or(MOST_LAYERS);
                // The entry has a single row's amounts ready.
                let amount = |sum: &Measure<usize>| match sum {
                    Measure::Sum(column) if is_single => entry.total(*column),
                    _ => sieve.amount(row, *sum).wrapping_mul(copies.into()),
                };
                key.add(
                    Cell { layer: layer as u16, day: day.into() },
                    copies,
                    sums.iter().map(amount),
                );
            }
            sieve.end_row(copies);
            Ok(())
        })?;
        has_lost_rows |= !has_rows || key.cells.iter().any(|cell| cell.rows < 0);
        key.cells.retain(|found| {
            let has_layer = usize::from(found.cell.layer) < MOST_LAYERS;
            has_new_group |= found.rows > 0 && !has_layer;
            found.rows > 0 && has_layer
        });
        if let Some((layers, days)) = limits.filter(|_| Defence::CellsPerKey.is_up()) {
            key.keep_some(layers, |cell| cell.layer.into(), &mut generator);
            key.keep_some(days, |cell| cell.day, &mut generator);
        }
        let totals_of = |found: &FoundCell| &key.totals[found.first..][..sums.len()];
        key.cells.iter().try_for_each(|found| each(entry.digest(), found.cell, totals_of(found)))
    })?;
    // It is the summary's count that was held against the capacity.
    if task.part.count == 1 && seen != keys {
        return Err(Error::damaged("its counts do not agree with its entries"));
    }
    match terms.noise {
        Some(_) => Ok(seen),
        None if has_new_group => {
            Err(Error::new(ErrorKind::Changed, "the table has got a new group during the query")
                .with_detail("Or this server has yet to replay that one has gone.")
                .with_hint("Run the query again."))
        }
        None if has_lost_rows => Err(Error::damaged("it has lost the rows of a key")),
        None => sieve.require_readable().map(|()| seen),
    }
}

fn whole(entry: EncodedEntry, sum: Measure<usize>) -> I256 {
    sum.position().map_or_else(|| entry.rows().into(), |column| entry.total(column))
}

/// The cells of one key.
#[derive(Default)]
struct KeyCells {
    cells: Vec<FoundCell>,
    /// The places of all but the first, since most keys have but one.
    places: BTreeMap<Cell, usize>,
    totals: Vec<I256>,
}

struct FoundCell {
    cell: Cell,
    rows: i64,
    /// Where its totals start.
    first: usize,
}

impl KeyCells {
    fn clear(&mut self) {
        self.cells.clear();
        self.places.clear();
        self.totals.clear();
    }

    fn add(&mut self, cell: Cell, rows: i64, amounts: impl Iterator<Item = I256>) {
        let place = match self.cells.first() {
            Some(first) if first.cell != cell => {
                *self.places.entry(cell).or_insert(self.cells.len())
            }
            _ => 0,
        };
        let Some(found) = self.cells.get_mut(place) else {
            self.cells.push(FoundCell { cell, rows, first: self.totals.len() });
            return self.totals.extend(amounts);
        };
        found.rows = found.rows.saturating_add(rows);
        for (total, amount) in self.totals[found.first..].iter_mut().zip(amounts) {
            *total = total.wrapping_add(amount);
        }
    }

    /// Keeps the cells of so many different layers or days, drawn at random.
    fn keep_some(&mut self, most: usize, part: impl Fn(Cell) -> i64, generator: &mut Generator) {
        if self.cells.len() <= most {
            return;
        }
        let mut parts = Vec::from_iter(self.cells.iter().map(|found| part(found.cell)));
        parts.sort_unstable();
        parts.dedup();
        let kept = generator.choose(&mut parts, most);
        self.cells.retain(|found| kept.contains(&part(found.cell)));
    }
}
