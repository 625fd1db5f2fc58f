//! The list of an index's runs, and how many of them each store has taken in.
//!
//! A *run* holds the new entries of the keys that some merges changed. The runs lie over the
//! *base*, which holds the entries as of their last rewrite; a key's newest record counts.

use super::block::Part;
use crate::codec::{Reader, Writer};
use crate::error::Result;

/// A run's part must fit a byte. Merges keep far fewer, so a query finds a slot for its own.
const SLOTS: u8 = 248;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub slot: u8,
    /// The keys that it has a record of.
    pub keys: u64,
    /// Those of them that came or went. The others only have new values.
    pub turnover: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Runs {
    /// Oldest first.
    pub(super) list: Vec<Run>,
    /// So many of the first are in the stored filter.
    pub(super) in_filter: usize,
    /// So many of the first are in the stored bins.
    pub(super) in_bins: usize,
}

/// Some runs in their order, over the base or by themselves.
#[derive(Clone)]
pub(crate) struct Layers {
    pub(super) has_base: bool,
    pub(super) runs: Vec<Run>,
}

impl Run {
    pub fn part(self) -> Part {
        Part::Run(self.slot)
    }
}

impl Runs {
    /// The present entries.
    pub fn entries(&self) -> Layers {
        self.entries_after(self.list.len())
    }

    pub fn missing_from_filter(&self) -> Layers {
        self.changes_after(self.in_filter).turnover_only()
    }

    pub fn missing_from_bins(&self) -> Layers {
        self.changes_after(self.in_bins)
    }

    /// The entries as the first `count` runs left them.
    pub(super) fn entries_after(&self, count: usize) -> Layers {
        Layers { has_base: true, runs: self.list[..count].to_vec() }
    }

    /// What has changed since then.
    pub(super) fn changes_after(&self, count: usize) -> Layers {
        Layers { has_base: false, runs: self.list[count..].to_vec() }
    }

    /// An empty run, in a slot that none of these has.
    pub(super) fn new_run(&self) -> Run {
        let slot = (0..SLOTS).find(|slot| self.list.iter().all(|run| run.slot != *slot));
        Run { slot: slot.expect("fewer runs than slots"), keys: 0, turnover: 0 }
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        writer.list(&self.list, |writer, run| {
            writer.varint(run.slot.into()).varint(run.keys).varint(run.turnover);
        });
        writer.count(self.in_filter).count(self.in_bins);
    }

    pub(super) fn decode(reader: &mut Reader) -> Result<Self> {
        let list = reader.list(usize::from(SLOTS) - 2, |reader| {
            let slot = reader.count(usize::from(SLOTS) - 1)? as u8;
            let keys = reader.count(1 << 48)?;
            Ok(Run { slot, keys: keys as u64, turnover: reader.count(keys)? as u64 })
        })?;
        let in_filter = reader.count(list.len())?;
        Ok(Self { list, in_filter, in_bins: reader.count(in_filter)? })
    }
}

impl Layers {
    pub(super) const NONE: Self = Self { has_base: false, runs: Vec::new() };

    /// The records in the runs. A key that changed in several counts in each.
    pub(super) fn keys(&self) -> u64 {
        self.runs.iter().map(|run| run.keys).sum()
    }

    /// Likewise, of keys that came or went.
    pub(super) fn turnover(&self) -> u64 {
        self.runs.iter().map(|run| run.turnover).sum()
    }

    /// What patching them in costs, in keys with new values. Such a key leaves the bins and enters
    /// them again, so one that only came or went costs less.
    pub(super) fn weight(&self) -> u64 {
        self.keys() - self.turnover() / 3
    }

    /// Without the runs that change only values, for a reader that needs none.
    pub(super) fn turnover_only(mut self) -> Self {
        self.runs.retain(|run| run.turnover > 0);
        self
    }
}
