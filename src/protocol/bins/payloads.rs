//! The server's payloads in a join: which are sent as they are stored, and which it makes anew.
//!
//! The order of a key's stored rows follows from all included columns. So for a partner who may
//! not see them all, the payloads of every key with several rows are made from the asked columns
//! alone. While those keys are few, they are patched into the bins like pending changes.
//! Otherwise the bins' payloads are left out, and the long table holds every key's.

use crate::codec::Writer;
use crate::error::Result;
use crate::protocol::parts::long::LongTable;
use crate::protocol::parts::stream::Stream;
use crate::query::Task;
use crate::store::IndexView;
use crate::store::bins::long::{LongPatch, block_number};
use crate::store::bins::{BinsShape, Replacements};
use crate::store::payload::Width;

/// The most keys that are patched in. Each takes some microseconds and a few hundred bytes.
const MOST_REPLACED_KEYS: u64 = 1 << 17;

pub(super) struct Payloads {
    /// The shape as the client is to see it: where each payload is, and how much to download.
    pub announced: BinsShape,
    /// What the bins need besides the pending changes.
    pub replacements: Replacements,
    /// The stored long blocks that are still to be sent.
    stored: Option<(LongPatch, std::vec::IntoIter<u64>)>,
    made: Stream,
}

impl Payloads {
    pub fn new(task: &Task, shape: &BinsShape, view: &mut IndexView) -> Result<Self> {
        let columns: Vec<_> = task.columns().filter(|_| task.keys > 0).collect();
        let summary = &view.manifest.summary;
        let hides_order = view.granted.contains(&false) && summary.rows > summary.keys;
        let mut payloads = match hides_order && !columns.is_empty() {
            true => Self::reordered(task, &columns, shape, view)?,
            false => Self::as_stored(task, &columns, shape, view)?,
        };
        if let Some(first) = columns.first() {
            payloads.announced.columns[*first].long_blocks += payloads.made.replies;
        }
        if payloads.stored.is_none() {
            // No column may be announced without a block, so each gets an empty one.
            columns.iter().for_each(|_| payloads.made.replies += 1);
        }
        Ok(payloads)
    }

    fn as_stored(
        task: &Task,
        columns: &[usize],
        shape: &BinsShape,
        view: &mut IndexView,
    ) -> Result<Self> {
        let blocks = columns.iter().flat_map(|at| {
            (0..shape.columns[*at].long_blocks).map(move |block| block_number(*at, block))
        });
        let changes = view.manifest.runs.missing_from_bins();
        let patch = match columns {
            [] => LongPatch::default(),
            _ => LongPatch::new(view.index, &mut view.source, shape, &changes, view.host)?,
        };
        Ok(Self {
            announced: shape.showing(view.granted),
            replacements: Replacements::default(),
            stored: Some((patch, blocks.collect::<Vec<_>>().into_iter())),
            made: LongTable::of_busy_keys(task, view)?,
        })
    }

    fn reordered(
        task: &Task,
        columns: &[usize],
        shape: &BinsShape,
        view: &mut IndexView,
    ) -> Result<Self> {
        let mut announced = shape.showing(view.granted);
        columns.iter().for_each(|column| announced.columns[*column].long_blocks = 1);
        if columns.iter().any(|column| shape.columns[*column].width.is_some())
            && let Some((replacements, made)) = replace_few(task, columns, shape, view)?
        {
            return Ok(Self { announced, replacements, stored: None, made });
        }
        columns.iter().for_each(|column| announced.columns[*column].width = None);
        let mut table = LongTable::new(task, view);
        view.for_each_entry_with_source(&mut |entry, source| {
            table.add(entry, source, |_, _| true)
        })?;
        Ok(Self {
            announced,
            replacements: Replacements::default(),
            stored: None,
            made: table.finish()?,
        })
    }

    /// Replies with the next block of the long tables. Returns whether there was one.
    pub fn respond(&mut self, reply: &mut Writer, view: &mut IndexView) -> Result<bool> {
        if let Some((patch, blocks)) = &mut self.stored
            && let Some(number) = blocks.next()
        {
            reply.raw(&patch.block(view.index, &mut view.source, number)?);
        } else if self.made.replies > 0 {
            self.made.respond(reply)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

/// The replacements for the keys of several rows, and the long table; `None` if those keys are many.
fn replace_few(
    task: &Task,
    columns: &[usize],
    shape: &BinsShape,
    view: &mut IndexView,
) -> Result<Option<(Replacements, Stream)>> {
    let layout = &view.index.layout;
    let most = (view.manifest.summary.keys / 8).min(MOST_REPLACED_KEYS);
    let (mut table, mut repeated) = (LongTable::new(task, view), 0);
    let mut replacements = Replacements::default();
    let is_wide = |column: usize, width| Some(width) > shape.columns[column].width;
    view.for_each_entry_with_source(&mut |entry, source| {
        repeated += u64::from(entry.values.rows > 1);
        if repeated > most {
            return Ok(());
        }
        replacements.add(layout, entry, columns);
        let fits = |column: &usize| {
            Width::of(layout, &entry.values, *column).is_some_and(|own| !is_wide(*column, own))
        };
        if columns.iter().all(fits) {
            return Ok(());
        }
        let is_busy = entry.is_busy(layout, columns);
        table.add(entry, source, |column, width| is_busy || is_wide(column, width))
    })?;
    if repeated > most {
        return Ok(None);
    }
    Ok(Some((replacements, table.finish()?)))
}
