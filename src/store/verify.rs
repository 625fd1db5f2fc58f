//! Comparing an index with its table, and its stores with its entries.

use super::block::{Layered, Overlay, Source};
use super::change::{Changes, SortedChanges};
use super::entry::{Entry, Values};
use super::layout::{Store, StoredIndex};
use super::manifest::Manifest;
use super::summary::Summary;
use super::{bins, bloom, entries, filter};
use crate::error::{ErrorKind, Result};
use crate::host::Host;
use crate::key::Digest;

/// The search stops recording after this many faults.
const MOST_FAULTS: usize = 10_000;

/// One way in which an index is wrong. It names no key or value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// `missing rows`, `extra rows`, `wrong values`, `wrong tag`, `wrong counts` or `damaged block`.
    pub kind: &'static str,
    pub detail: String,
}

/// Takes a change for each row of the table, as [`super::Builder`] does.
pub struct Verifier<'a> {
    index: &'a StoredIndex,
    host: &'a dyn Host,
    /// The table's rows count against the index's, so that all should cancel.
    balance: Changes,
    faults: Vec<Fault>,
}

impl<'a> Verifier<'a> {
    pub fn new(index: &'a StoredIndex, host: &'a dyn Host) -> Self {
        Self { index, host, balance: Changes::default(), faults: Vec::new() }
    }

    pub fn push(&mut self, changes: &[u8]) -> Result<()> {
        self.balance.push(changes, -1, self.host)
    }

    /// `source` must show the snapshot at which the table was read.
    pub fn finish(mut self, source: &mut dyn Source) -> Result<Vec<Fault>> {
        let (index, host) = (self.index, self.host);
        let Some(manifest) = self.unless_damaged(Manifest::read(index, source))? else {
            return Ok(self.faults);
        };
        let checked = self.check_entries(source, &manifest);
        if self.unless_damaged(checked)?.is_none() {
            return Ok(self.faults);
        }
        // Each store must hold the entries as they were after the runs that it has taken in.
        let runs = &manifest.runs;
        if let Some(shape) = manifest.shapes.filter {
            let entries = runs.entries_after(runs.in_filter);
            self.unless_damaged(filter::check(index, source, shape, &entries, host))?;
        }
        if let Some(shape) = &manifest.shapes.bins {
            let entries = runs.entries_after(runs.in_bins);
            self.unless_damaged(bins::check(index, source, shape, &entries, host))?;
        }
        if index.layout.stores.contains(Store::Bloom) {
            self.unless_damaged(bloom::check(index, source, &manifest, host))?;
        }
        Ok(self.faults)
    }

    fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.report("damaged block", error.message().into());
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn report(&mut self, kind: &'static str, detail: String) {
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(Fault { kind, detail });
        }
    }

    fn check_entries(&mut self, source: &mut dyn Source, manifest: &Manifest) -> Result<()> {
        let (index, host, stored) = (self.index, self.host, &manifest.summary);
        let mut balance = std::mem::take(&mut self.balance);
        balance.push_log(source, host)?;
        let mut balance = balance.sort(host)?;
        let mut counted = Summary { skipped: stored.skipped, ..Summary::new(&index.layout) };
        entries::scan(index, source, &manifest.runs.entries(), host, |batch, source| {
            let digests: Vec<Digest> = batch.iter().map(|entry| entry.digest).collect();
            for (entry, tag) in batch.into_iter().zip(index.tags(&digests, host)?) {
                counted.account(&index.layout, &entry, 1);
                if entry.tag != tag {
                    self.report("wrong tag", "an entry's tag is not that of its key".into());
                }
                while balance.next_digest().is_some_and(|next| next < entry.digest) {
                    self.check_key(&mut balance, source, None)?;
                }
                self.check_key(&mut balance, source, Some(entry))?;
            }
            Ok(())
        })?;
        while balance.next_digest().is_some() {
            self.check_key(&mut balance, source, None)?;
        }
        // An index need not list its busy keys.
        counted.busy.take_if(|_| stored.busy.is_none());
        if counted != *stored {
            self.report("wrong counts", "the stored counts are not those of the entries".into());
        }
        let surplus = stored.skipped as i64 + balance.skipped;
        if surplus != 0 {
            self.report("wrong counts", format!("the count of skipped rows is off by {surplus}"));
        }
        Ok(())
    }

    /// Checks one entry, or without one the next key of `balance`.
    fn check_key(
        &mut self,
        balance: &mut SortedChanges,
        source: &mut dyn Source,
        entry: Option<Entry>,
    ) -> Result<()> {
        let (layout, host) = (&self.index.layout, self.host);
        let changed =
            entry.as_ref().is_none_or(|entry| balance.next_digest() == Some(entry.digest));
        let mut left = entry.map_or_else(|| Values::new(layout), |entry| entry.values);
        if changed {
            let mut scratch = Layered { overlay: &mut Overlay::default(), base: source, host };
            balance.apply(&mut left, self.index, &mut scratch, host)?;
        }
        let values_differ = left.totals != Values::new(layout).totals
            || left.kept_rows().is_none_or(|rows| rows.len() > 0);
        match left.rows {
            ..0 => self
                .report("missing rows", format!("the index lacks {} of a key's rows", -left.rows)),
            1.. => {
                self.report("extra rows", format!("the table lacks {} of a key's rows", left.rows))
            }
            0 if values_differ => {
                self.report("wrong values", "a key's INCLUDE values differ".into())
            }
            0 => {}
        }
        Ok(())
    }
}
