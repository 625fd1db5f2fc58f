//! Writing entries: changes as a new run, several runs as one, and all runs into the base.

use super::apart;
use super::bins::long;
use super::block::{Part, Sink, clear};
use super::change::SortedChanges;
use super::effect::{Effect, Presence};
use super::entries::{Finder, Scan};
use super::entry::{Entry, Values};
use super::layer::{BLOCK_BYTES, BlockWriter, Cursor, END, Record, prefix};
use super::layout::StoredIndex;
use super::manifest::Manifest;
use super::runs::{Layers, Run, Runs};
use crate::codec::Writer;
use crate::crypto::tag::{TAGS_PER_JOB, Tag};
use crate::error::Result;
use crate::host::{Host, Phase, parallel_beside};
use crate::key::Digest;

/// How much memory the entries take that are tagged at a time, for each thread.
const BATCH_BYTES: usize = 512 << 10;

/// Why changes are applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The index is empty, and they become its base.
    Build,
    Merge,
    /// Without `needs_tags`, new keys get none.
    Query {
        needs_tags: bool,
    },
}

/// A key after its changes. If it is gone, only the entry's digest and tag count.
struct Outcome {
    effect: Effect,
    entry: Entry,
}

/// Works out what changes do to each key, and keeps the counts.
struct Resolver<'a> {
    index: &'a StoredIndex,
    manifest: &'a mut Manifest,
    changes: SortedChanges,
    finder: Finder<'a>,
    purpose: Purpose,
    host: &'a dyn Host,
}

/// Writes a run, and counts what it holds.
struct RunWriter {
    run: Run,
    blocks: BlockWriter,
}

/// Writes the new entry of every key that `changes` alter, and notes that in the manifest.
///
/// While the other threads compute one batch's tags, this one writes the batch before and
/// works out the next.
pub(super) fn apply(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &mut Manifest,
    changes: SortedChanges,
    purpose: Purpose,
    host: &dyn Host,
) -> Result<()> {
    let run = manifest.runs.new_run();
    let (layers, part) = match purpose {
        Purpose::Build => (Layers::NONE, Part::Entries),
        _ => (manifest.runs.entries(), run.part()),
    };
    let mut writer = RunWriter { run, blocks: BlockWriter::new(part, 0) };
    let finder = Finder::new(index, &layers, manifest.summary.keys, changes.total);
    manifest.summary.skip(changes.skipped);
    let mut resolver = Resolver { index, manifest, changes, finder, purpose, host };
    let needs_tags = purpose != Purpose::Query { needs_tags: false };

    let (mut tagged, mut next) = (Vec::new(), resolver.next_batch(sink)?);
    while !next.is_empty() {
        let mut batch = std::mem::take(&mut next);
        let is_new =
            |outcome: &&mut Outcome| needs_tags && outcome.effect.before() == Presence::Absent;
        let mut new: Vec<_> = batch.iter_mut().filter(is_new).collect();
        let tag = |outcomes: &mut [&mut Outcome]| {
            let digests: Vec<_> = outcomes.iter().map(|outcome| outcome.entry.digest).collect();
            let tags = Tag::of_some(index.layout.curve, index.secret(), &digests)?;
            outcomes.iter_mut().zip(tags).for_each(|(outcome, tag)| outcome.entry.tag = tag);
            Ok(())
        };
        parallel_beside(host, new.chunks_mut(TAGS_PER_JOB), tag, || {
            writer.push_all(index, sink, &tagged)?;
            host.progress(Phase::Entries, resolver.changes.done, resolver.changes.total);
            next = resolver.next_batch(sink)?;
            Ok(())
        })?;
        tagged = batch;
    }
    writer.push_all(index, sink, &tagged)?;
    match purpose {
        Purpose::Build => writer.blocks.finish(index, sink, END),
        _ => writer.finish(index, sink, &mut manifest.runs),
    }
}

impl Resolver<'_> {
    /// Empty after the last change. New keys have no tags yet.
    fn next_batch(&mut self, sink: &mut dyn Sink) -> Result<Vec<Outcome>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES * self.host.threads()
            && let Some(digest) = self.changes.next_digest()
        {
            if let Some(outcome) = self.resolve(sink, digest)? {
                bytes += outcome.entry.memory_bytes();
                batch.push(outcome);
            }
        }
        Ok(batch)
    }

    /// Takes one key's changes; `None` if they cancel.
    fn resolve(&mut self, sink: &mut dyn Sink, digest: Digest) -> Result<Option<Outcome>> {
        let (index, layout, host) = (self.index, &self.index.layout, self.host);
        let old = self.finder.find(sink, digest)?;
        let (tag, mut values) = match &old {
            Some(old) => (old.tag, old.values.clone()),
            None => (Tag::default(), Values::new(layout)),
        };
        self.changes.apply(&mut values, index, sink, host)?;
        let mut new = values.settle()?.map(|values| Entry { digest, tag, values });
        if let Some(new) = new.as_mut().filter(|_| self.purpose == Purpose::Merge) {
            apart::compact(&mut new.values, index, sink, host)?;
        }
        if old == new {
            return Ok(None);
        }
        let Manifest { summary, shapes, .. } = &mut *self.manifest;
        let [before, after] = [(&old, -1), (&new, 1)].map(|(entry, sign)| {
            let Some(entry) = entry else { return Presence::Absent };
            summary.account(layout, entry, sign);
            let is_long = |shape| long::widths(layout, shape, entry).next().is_some();
            if shapes.bins.as_ref().is_some_and(is_long) {
                Presence::Long
            } else {
                Presence::Present
            }
        });
        let mut effect = Effect::new(before, after);
        if let (Some(old), Some(new)) = (&old, &new) {
            effect = effect.narrowed(layout, &old.values, &new.values);
        }
        Ok(new.or(old).map(|entry| Outcome { effect, entry }))
    }
}

impl RunWriter {
    fn push(&mut self, index: &StoredIndex, sink: &mut dyn Sink, record: Record) -> Result<()> {
        self.run.keys += 1;
        self.run.turnover += u64::from(record.effect.is_turnover());
        self.blocks.push(index, sink, record)
    }

    fn push_all(
        &mut self,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        outcomes: &[Outcome],
    ) -> Result<()> {
        let mut bytes = Writer::new();
        for Outcome { effect, entry } in outcomes {
            bytes.0.clear();
            match effect.after() {
                Presence::Absent => _ = bytes.raw(&entry.digest.0).raw(&entry.tag.0),
                _ => entry.encode(&index.layout, &mut bytes),
            }
            self.push(index, sink, Record { effect: *effect, bytes: &bytes.0 })?;
        }
        Ok(())
    }

    /// Makes it the newest of `runs`, unless it is empty.
    fn finish(self, index: &StoredIndex, sink: &mut dyn Sink, runs: &mut Runs) -> Result<()> {
        if self.run.keys == 0 {
            return Ok(());
        }
        runs.list.push(self.run);
        self.blocks.finish(index, sink, END)
    }
}

/// Makes one run of those that the filter lacks.
pub(super) fn combine_newest(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    runs: &mut Runs,
    host: &dyn Host,
) -> Result<()> {
    let (newest, run) = (runs.changes_after(runs.in_filter), runs.new_run());
    if newest.runs.len() < 2 {
        return Ok(());
    }
    let mut writer = RunWriter { run, blocks: BlockWriter::new(run.part(), 0) };
    let mut scan = Scan::new(index, sink, &newest, 0..END, host)?;
    while let Some(record) = scan.next(sink)? {
        writer.push(index, sink, record)?;
    }
    runs.list.drain(runs.in_filter..).try_for_each(|run| clear(sink, run.part(), host))?;
    writer.finish(index, sink, runs)
}

/// Moves all runs into the base, of which it rewrites only the blocks that change. Those split
/// and join like the leaves of a B-tree. The stores must have taken the runs in.
pub(super) fn absorb(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    runs: &mut Runs,
    host: &dyn Host,
) -> Result<()> {
    let mut scan = Scan::new(index, sink, &runs.changes_after(0), 0..END, host)?;
    let mut span = Span { block: Cursor::new(Part::Entries, END), first: 0, writer: None };
    while let Some(change) = scan.next(sink)? {
        while span.block.covered.end <= prefix(change.bytes) {
            span.advance(index, sink, Some(prefix(change.bytes)))?;
        }
        span.copy_before(index, sink, Some(change.digest()))?;
        span.writer.as_mut().expect("a block was entered").push(index, sink, change)?;
    }
    while span.writer.is_some() {
        span.advance(index, sink, None)?;
    }
    std::mem::take(runs).list.iter().try_for_each(|run| clear(sink, run.part(), host))
}

/// Adjacent blocks of the base that are being rewritten together.
struct Span {
    /// In the last of them.
    block: Cursor,
    /// Where the first starts.
    first: u64,
    writer: Option<BlockWriter>,
}

impl Span {
    /// Keeps the block's entries before that of `replaced`, and drops that one; or keeps all.
    fn copy_before(
        &mut self,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        replaced: Option<Digest>,
    ) -> Result<()> {
        while let (Some(record), Some(writer)) = (self.block.record(), &mut self.writer) {
            match replaced {
                Some(digest) if record.digest() > digest => break,
                Some(digest) if record.digest() == digest => {}
                _ => writer.push(index, sink, record)?,
            }
            self.block.step(&index.layout)?;
        }
        Ok(())
    }

    /// Leaves the block for that of the next change, or for its neighbour if too little is left.
    fn advance(&mut self, index: &StoredIndex, sink: &mut dyn Sink, to: Option<u64>) -> Result<()> {
        self.copy_before(index, sink, None)?;
        let end = self.block.covered.end;
        let is_small = self.writer.as_ref().is_some_and(|writer| {
            writer.start == self.first && writer.unwritten_bytes() < BLOCK_BYTES / 4
        });
        let to = if is_small && end < END { Some(end) } else { to };
        if let Some(prefix) = to {
            self.block.jump(index, sink, prefix)?;
            if self.writer.is_some() && self.block.covered.start == end {
                return sink.delete(Part::Entries.code(), end as i64);
            }
        }
        if let Some(writer) = self.writer.take() {
            writer.finish(index, sink, end)?;
        }
        self.first = self.block.covered.start;
        self.writer = to.map(|_| BlockWriter::new(Part::Entries, self.first));
        Ok(())
    }
}
