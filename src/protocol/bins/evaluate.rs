//! The server's evaluation of the bins, one bundle and pass to a message.
//!
//! A first, empty message has the server read ahead while the client is busy. Each layer of a
//! batch then starts with its encrypted powers; the very first, with a public key before them if
//! replies are masked. Each further message is empty and gets the next pass. The last reply of a
//! bundle ends with a flag that says whether another follows, since pending changes may add some.

use super::Params;
use crate::codec::{Reader, Writer};
use crate::crypto::bgv::{Coefficients, Evaluator, PublicKey, SLOTS};
use crate::error::{Error, ErrorKind, Result};
use crate::host::parallel;
use crate::store::IndexView;
use crate::store::bins::{BinTable, Edits, Patch, read_tables};
use crate::wire::unexpected;

/// What was added to a batch's replies: by bundle, polynomial and bin.
pub(crate) type ServerShares = Vec<Vec<Vec<u32>>>;

pub(crate) struct Evaluation {
    pub params: Params,
    /// Until it is ready: what to patch in, if not the pending changes.
    patch: Option<Patch>,
    /// Made at the first message, so that the tags need not wait for it.
    ready: Option<Ready>,
    /// Over all batches.
    layers_begun: usize,
    batch: Option<Progress>,
}

struct Ready {
    evaluator: Evaluator,
    public_key: Option<PublicKey>,
    patch: Patch,
    /// The first pass of the first batch.
    ahead: Option<Loaded>,
}

/// A pass's polynomials with the pending changes patched in, and the edits that are left.
type Loaded = (Vec<Stored>, Vec<Edits>);

struct Progress {
    layer: usize,
    bundle: usize,
    pass: usize,
    /// For each range of the layer, what the bundles so far have not taken.
    edits: Vec<Edits>,
    masks: ServerShares,
}

/// One polynomial of one bundle, range by range.
struct Stored(Vec<BinTable>);

impl Coefficients for Stored {
    fn count(&self) -> usize {
        self.0.iter().map(BinTable::rows).max().unwrap_or(0)
    }

    fn read(&self, exponent: usize, slots: &mut [u32]) {
        let ranges = slots.chunks_mut(SLOTS / self.0.len());
        self.0.iter().zip(ranges).for_each(|(table, slots)| table.read_row(exponent, slots));
    }
}

impl Evaluation {
    pub fn new(params: Params) -> Self {
        Self { params, patch: None, ready: None, layers_begun: 0, batch: None }
    }

    pub fn patched_by(self, patch: Option<Patch>) -> Self {
        Self { patch, ..self }
    }

    pub fn has_read_ahead(&self) -> bool {
        self.ready.is_some()
    }

    /// Returns the batch's masks with its last reply.
    pub fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<Option<ServerShares>> {
        let Some(ready) = &mut self.ready else { return self.prepare(view).map(|()| None) };
        let Some(batch) = &mut self.batch else { return self.begin(message, view).map(|()| None) };
        let (shape, passes) = (&self.params.shape, self.params.passes());
        let (polynomials, left) = match ready.ahead.take() {
            Some(loaded) => loaded,
            None => load(&self.params, &ready.patch, batch, view)?,
        };
        let values = ready.evaluator.evaluate(&polynomials, view.host)?;
        drop(polynomials);
        let replies = parallel(view.host, values, |value| {
            Ok(match &ready.public_key {
                Some(public_key) => ready.evaluator.masked_reply(value, public_key),
                None => (ready.evaluator.reply(value), Vec::new()),
            })
        })?;
        batch.masks.resize(batch.bundle + 1, Vec::new());
        for (bytes, mask) in replies {
            reply.raw(&bytes);
            batch.masks[batch.bundle].push(mask);
        }
        batch.pass += 1;
        if batch.pass < passes.len() {
            return Ok(None);
        }
        (batch.bundle, batch.pass, batch.edits) = (batch.bundle + 1, 0, left);
        if batch.bundle >= shape.bundles {
            batch.edits.iter().try_for_each(Edits::check_deleted)?;
        }
        let more = batch.bundle < shape.bundles || !batch.edits.iter().all(Edits::is_empty);
        if more && batch.bundle == shape.most_bundles() {
            return Err(Error::new(
                ErrorKind::Limit,
                "the pending changes crowd one bin of the index",
            )
            .with_hint("The table's owner can fold them in with psi.merge."));
        }
        reply.bool(more);
        Ok(self.batch.take_if(|_| !more).map(|batch| batch.masks))
    }

    fn prepare(&mut self, view: &mut IndexView) -> Result<()> {
        let params = &self.params;
        if params.batches == 0 {
            return Err(unexpected());
        }
        let pending = || Patch::new(view.index, &params.shape, view.updates, view.host);
        let patch = self.patch.take().map_or_else(pending, Ok)?;
        let ahead = Some(load(params, &patch, &Progress::new(params, &patch, 0), view)?);
        self.ready = Some(Ready {
            evaluator: Evaluator::new(&params.scheme),
            public_key: None,
            patch,
            ahead,
        });
        Ok(())
    }

    fn begin(&mut self, message: &mut Reader, view: &mut IndexView) -> Result<()> {
        let (params, layers) = (&self.params, self.params.shape.layers);
        let is_due = self.layers_begun < params.batches * layers;
        let ready = self.ready.as_mut().filter(|_| is_due).ok_or_else(unexpected)?;
        if self.layers_begun == 0 && params.scheme.flood_bits.is_some() {
            ready.public_key = Some(ready.evaluator.read_public_key(message)?);
        }
        ready.evaluator.read_powers(message, view.host)?;
        self.batch = Some(Progress::new(params, &ready.patch, self.layers_begun % layers));
        self.layers_begun += 1;
        Ok(())
    }
}

impl Progress {
    fn new(params: &Params, patch: &Patch, layer: usize) -> Self {
        let edits = patch.edits[params.shape.ranges_of(layer)].to_vec();
        Self { layer, bundle: 0, pass: 0, edits, masks: Vec::new() }
    }
}

fn load(params: &Params, patch: &Patch, batch: &Progress, view: &mut IndexView) -> Result<Loaded> {
    let (shape, pass) = (&params.shape, &params.positions[params.passes()[batch.pass].clone()]);
    // The slices decide where each edit goes, so a later pass patches them again.
    let with_slices: Vec<usize> =
        (0..shape.slices).filter(|_| batch.pass > 0).chain(pass.iter().copied()).collect();
    let mut polynomials: Vec<_> = pass.iter().map(|_| Stored(Vec::new())).collect();
    let ranges: Vec<_> = shape.ranges_of(batch.layer).zip(&batch.edits).collect();
    let mut left = Vec::new();
    for round in ranges.chunks(2 * view.host.threads()) {
        let mut loaded = Vec::new();
        for (range, edits) in round {
            let positions = if edits.is_empty() { pass } else { &with_slices };
            loaded.push((
                *edits,
                read_tables(view.index, &mut view.source, shape, batch.bundle, positions, *range)?,
            ));
        }
        let patched = loaded.iter_mut().filter(|(edits, _)| !edits.is_empty());
        let patched = parallel(view.host, patched, |(edits, tables)| {
            patch.apply(shape, edits, &with_slices, tables)
        })?;
        let mut patched = patched.into_iter();
        for (edits, tables) in loaded {
            left.extend(if edits.is_empty() { Some(Edits::default()) } else { patched.next() });
            let wanted = tables.into_iter().rev().zip(polynomials.iter_mut().rev());
            wanted.for_each(|(table, polynomial)| polynomial.0.push(table));
        }
    }
    Ok((polynomials, left))
}
