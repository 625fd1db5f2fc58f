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
use crate::store::bins::{BinTable, Patch, Remaining, Replacements, read_tables};
use crate::wire::unexpected;

/// What was added to a batch's replies: by bundle, polynomial and bin.
pub(crate) type ServerShares = Vec<Vec<Vec<u32>>>;

pub(crate) struct Evaluation {
    pub params: Params,
    /// Until it is ready: what to patch in besides the pending changes.
    replacements: Replacements,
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
    ahead: Option<(Vec<Stored>, Vec<Remaining>)>,
}

struct Progress {
    layer: usize,
    bundle: usize,
    pass: usize,
    /// For each range of the layer, what the bundles so far have not taken.
    edits: Vec<Remaining>,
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
        Self {
            params,
            replacements: Replacements::default(),
            ready: None,
            layers_begun: 0,
            batch: None,
        }
    }

    pub fn replacing(self, replacements: Replacements) -> Self {
        Self { replacements, ..self }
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
        let polynomials = match ready.ahead.take() {
            Some((polynomials, edits)) => {
                batch.edits = edits;
                polynomials
            }
            None => load(&self.params, &mut ready.patch, batch, view)?,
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
        (batch.bundle, batch.pass) = (batch.bundle + 1, 0);
        if batch.bundle >= shape.bundles {
            batch.edits.iter().try_for_each(Remaining::check_deleted)?;
        }
        let more = batch.bundle < shape.bundles || !batch.edits.iter().all(Remaining::is_empty);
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
        let (changes, replacements) =
            (view.manifest.runs.missing_from_bins(), std::mem::take(&mut self.replacements));
        // A later pass needs the vanishing polynomial too.
        let passes = params.passes().into_iter().map(|pass| {
            (pass.start > 0)
                .then_some(0)
                .into_iter()
                .chain(params.positions[pass].to_vec())
                .collect()
        });
        let (shape, passes) = (&params.shape, passes.collect::<Vec<_>>());
        let IndexView { index, source, host, .. } = view;
        let mut patch = Patch::new(index, source, shape, &passes, changes, &replacements, *host)?;
        let mut first = Progress::new(params, &patch, 0);
        let ahead = Some((load(params, &mut patch, &mut first, view)?, first.edits));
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
        let edits = params.shape.ranges_of(layer).map(|range| patch.all_of(range)).collect();
        Self { layer, bundle: 0, pass: 0, edits, masks: Vec::new() }
    }
}

/// The present pass's polynomials, with the pending changes patched in.
fn load(
    params: &Params,
    patch: &mut Patch,
    batch: &mut Progress,
    view: &mut IndexView,
) -> Result<Vec<Stored>> {
    let (shape, bundle, pass) = (&params.shape, batch.bundle, batch.pass);
    let evaluated = &params.positions[params.passes()[pass].clone()];
    let mut polynomials: Vec<_> = evaluated.iter().map(|_| Stored(Vec::new())).collect();
    let mut ranges: Vec<_> = shape.ranges_of(batch.layer).zip(&mut batch.edits).collect();
    for round in ranges.chunks_mut(2 * view.host.threads()) {
        let mut loaded = Vec::new();
        for (range, remaining) in round {
            let edits = remaining.concerns(bundle, pass).then(|| patch.read(*range, pass));
            let positions = if edits.is_none() { evaluated } else { patch.positions(pass) };
            let tables =
                read_tables(view.index, &mut view.source, shape, bundle, positions, *range)?;
            loaded.push((edits.transpose()?, remaining, tables));
        }
        let unpatched = loaded
            .iter_mut()
            .filter_map(|(edits, remaining, tables)| Some((edits.take()?, remaining, tables)));
        parallel(view.host, unpatched, |(edits, remaining, tables)| {
            edits.apply(shape, bundle, remaining, tables)
        })?;
        for (_, _, tables) in loaded {
            let wanted = tables.into_iter().rev().zip(polynomials.iter_mut().rev());
            wanted.for_each(|(table, polynomial)| polynomial.0.push(table));
        }
    }
    Ok(polynomials)
}
