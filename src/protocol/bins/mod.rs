//! `bins`: Wu and Yuen's polynomial links, evaluated under homomorphic encryption.
//!
//! The client places each tag in one of its three bins and encrypts powers of its first
//! slice. The server evaluates each bundle's polynomials there. A key matches where the
//! vanishing polynomial gives 0 and each link gives the key's own other slices; the
//! further polynomials then give its payloads, which are encrypted under its tag.
//!
//! The server learns the number of keys. The client learns its answer, and may learn the
//! index under pseudonyms: replies are not masked, because all they hold is keyed by tags.
//! Since the client checks the links, a server cannot make a key match without its tag.
//!
//! The paper's two other encodings repeat this in each of several layers. `vbf` has no links
//! to check, so a server can claim a match in any bin; spies in the empty ones may catch it.

mod ask;
mod evaluate;
mod join;
mod matches;
mod payloads;
#[cfg(test)]
mod tests;

pub(super) use ask::{Asker, Batch, fetch_tags};
pub(super) use evaluate::{Evaluation, ServerShares};

use std::ops::Range;

use super::parts::long::OwnPayloads;
use super::parts::placement::capacity;
use super::parts::role::{
    Asks, ClientSide, Cost, DeferredError, Finish, Serve, Spec, Tags, counted, each_key,
};
use super::parts::tags::{self, Order, TagServer};
use crate::codec::{Reader, Writer};
use crate::crypto::bgv::{SLOTS, Scheme};
use crate::crypto::tag::Tag;
use crate::error::{Error, ErrorKind, Result};
use crate::query::{FoundRows, IndexInfo, QueryKind, Task, Terms};
use crate::store::bins::BinsShape;
use crate::store::payload::ROW_COUNT;
use crate::store::{IndexView, Store};
use matches::Matches;
use payloads::Payloads;

pub(crate) const SPEC: Spec = Spec {
    name: "bins",
    asks: Asks {
        intersect: Some(intersect),
        join: Some(join),
        count: Some(|client| intersect(client).map(counted)),
        ..Asks::NONE
    },
    serve,
    reads: Some(Store::Bins),
    check,
    estimate,
    charge: each_key,
    download: None,
    shuffles: true,
    tags: Tags::OfIndex,
    enforces_min_count: false,
    only_named: None,
    granted_by_default: true,
};

pub(super) const BATCH_KEYS: usize = capacity(SLOTS);
/// The stored bytes that the server holds at once, unless the slices alone take more.
const PASS_BYTES: usize = 48 << 20;
const MOST_PASS_POLYNOMIALS: usize = 32;
/// The largest index that `vbf` and `vbf_links` answer for, which is the paper's largest.
const MOST_LAYERED_KEYS: u64 = 1 << 28;

/// What follows from the shape and the task. The server chooses the scheme, and sends it.
#[derive(Clone)]
pub(super) struct Params {
    pub shape: BinsShape,
    pub scheme: Scheme,
    /// The polynomials that are evaluated: the slices, and then what the query asks for.
    pub positions: Vec<usize>,
    pub batches: usize,
}

impl Params {
    /// Only `masked` replies are masked, re-randomised and flooded.
    pub fn new(
        shape: BinsShape,
        asked: impl Iterator<Item = usize>,
        keys: u64,
        masked: bool,
    ) -> Self {
        let positions: Vec<usize> = (0..shape.slices).chain(asked).collect();
        let batches = (keys as usize).div_ceil(BATCH_KEYS);
        let most_replies = (batches * shape.most_bundles() * positions.len()) as u64;
        let scheme = Scheme::choose(
            shape.degree,
            shape.bundles * positions.len(),
            masked.then_some(most_replies),
        );
        Self { shape, scheme, positions, batches }
    }

    /// With the scheme that the server chose, in place of this side's own guess.
    pub fn with_scheme_from(self, greeting: &mut Reader) -> Result<Self> {
        let is_flooded = self.scheme.flood_bits.is_some();
        Ok(Self { scheme: Scheme::decode(greeting, self.shape.degree, is_flooded)?, ..self })
    }

    fn for_task(shape: BinsShape, task: &Task) -> Self {
        let pieces = pieces(&shape, task.payloads());
        Self::new(shape, pieces.into_iter(), task.keys, false)
    }

    /// The parts of `positions` that make one reply each. The first holds all the slices.
    fn passes(&self) -> Vec<Range<usize>> {
        let (slices, end) = (self.shape.slices, self.positions.len());
        let held = PASS_BYTES / (3 * SLOTS * (self.shape.degree + 1));
        let step = held.saturating_sub(slices).clamp(1, MOST_PASS_POLYNOMIALS);
        let later = (slices + step..end).step_by(step).map(|first| first..end.min(first + step));
        std::iter::once(0..end.min(slices + step)).chain(later).collect()
    }

    /// The bytes that come back for one layer of a batch.
    fn reply_bytes(&self) -> usize {
        self.shape.bundles * self.positions.len() * self.scheme.reply_bytes()
    }

    /// How many batches, or layers of them, may be on their way at once.
    pub fn window(&self) -> usize {
        ((32 << 20) / (self.reply_bytes() + self.scheme.query_bytes())).clamp(1, 8)
    }

    pub fn cost(&self) -> Cost {
        let (polynomials, batches) =
            (self.positions.len(), (self.batches * self.shape.layers) as f64);
        let seconds = self
            .scheme
            .seconds(self.shape.coefficients() * polynomials, self.shape.bundles * polynomials);
        let bytes = (self.scheme.query_bytes() + self.reply_bytes()) as f64;
        Cost { bytes: batches * bytes, seconds: 0.02 + batches * seconds }
    }
}

/// The polynomials that hold these payloads.
fn pieces(shape: &BinsShape, payloads: impl Iterator<Item = usize>) -> Vec<usize> {
    let of_payload =
        |column| if column == ROW_COUNT { shape.limbs(None) } else { shape.pieces(column) };
    payloads.flat_map(of_payload).collect()
}

/// Refuses a task that the encoding of the bins cannot answer.
fn check(index: &IndexInfo, task: &Task) -> Result<()> {
    let keys = index.sizes.keys;
    let (error, reason) = match task.kind() {
        _ if index.layout.bin_encoding.holds_values() => return Ok(()),
        QueryKind::Join => (
            ErrorKind::Unsupported,
            "Its bins hold only sub-items, which are too short to tell whose row is whose.".into(),
        ),
        _ if keys > MOST_LAYERED_KEYS => (
            ErrorKind::Limit,
            format!("The index has {keys} keys, and the limit is {MOST_LAYERED_KEYS}."),
        ),
        _ => return Ok(()),
    };
    Err(wrong_encoding(error, SPEC.name, index, task).with_detail(reason))
}

pub(super) fn wrong_encoding(
    error: ErrorKind,
    protocol: &str,
    index: &IndexInfo,
    task: &Task,
) -> Error {
    let (kind, name, encoding) = (task.kind(), &index.name, index.layout.bin_encoding);
    let message = format!(
        "protocol {protocol} cannot answer {kind} on index {name}, whose bin_encoding is {encoding}"
    );
    Error::new(error, message)
        .with_hint("The table's owner can set bin_encoding to links, then REINDEX.")
}

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let evaluation = index.sizes.shapes.bins.clone().map_or(Cost::default(), |shape| {
        let long = task.columns().map(|column| shape.long_bytes(column) as f64).sum();
        Params::for_task(shape, task).cost() + Cost { bytes: long, seconds: 0.0 }
    });
    evaluation + tags::cost(index.layout.curve, task.keys)
}

/// What the client has once it has sent its last message.
struct Evaluated {
    shape: BinsShape,
    tags: Vec<Tag>,
    /// For each key that matches, the pieces of its payloads.
    found: Vec<Option<Vec<u32>>>,
    long: OwnPayloads,
    deferred: DeferredError,
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let Evaluated { found, deferred, .. } = evaluate(&mut client)?;
    Ok(deferred.before(move || Ok(found.iter().map(Option::is_some).collect())))
}

fn join(mut client: ClientSide) -> Result<Finish<FoundRows>> {
    let Evaluated { shape, tags, found, long, deferred } = evaluate(&mut client)?;
    let (task, names) = (client.task.clone(), client.column_names());
    Ok(deferred.before(move || join::rows(&task, names, &shape, &tags, found, &long)))
}

/// Learns the present shape of the bins, and the server's choice of scheme.
fn greet(client: &mut ClientSide) -> Result<Params> {
    let (layout, task) = (&client.index.layout, client.task);
    client.link.exchange(&[], |reply| {
        let shape = BinsShape::decode(reply, layout)?;
        reply.require(
            !shape.has_spare_roots(layout),
            "the bins have too few layers for their size",
        )?;
        Params::for_task(shape, task).with_scheme_from(reply)
    })
}

fn evaluate(client: &mut ClientSide) -> Result<Evaluated> {
    let (params, order) = (greet(client)?, Order::shuffled_for_count(client.task));
    let tags = fetch_tags(client, order)?;
    let long = join::download(client, &params.shape, &tags)?;
    let (mut matches, mut deferred) =
        (Matches::new(&params.shape, tags.len()), DeferredError::default());
    let mut read =
        |batch: &Batch, _bundle, position, slots: Vec<u32>| matches.read(batch, position, &slots);
    let mut asker = Asker::new(&params)?;
    asker.run(client, &tags, 0..tags.len(), &mut deferred, &mut read)?;
    let found = deferred.defer(matches.finish()).unwrap_or_default();
    Ok(Evaluated { shape: params.shape.clone(), tags, found, long, deferred })
}

struct BinsServer {
    tags: TagServer,
    payloads: Payloads,
    evaluation: Evaluation,
}

fn serve(task: &Task, _terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let shape = view.bins_shape()?;
    let mut payloads = Payloads::new(task, &shape, view)?;
    let mut greeting = Writer::new();
    payloads.announced.encode(&mut greeting);
    let is_announced = |column: &usize| {
        *column == ROW_COUNT || payloads.announced.columns[*column].width.is_some()
    };
    let pieces = pieces(&shape, task.payloads().filter(is_announced));
    let params = Params::new(shape, pieces.into_iter(), task.keys, false);
    params.scheme.encode(&mut greeting);
    let evaluation = Evaluation::new(params).replacing(std::mem::take(&mut payloads.replacements));
    Ok(Box::new(BinsServer {
        tags: TagServer::new(task, Order::shuffled_for_count(task), Some(greeting)),
        payloads,
        evaluation,
    }))
}

impl Serve for BinsServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        if !self.tags.is_done() {
            self.tags.respond(message, reply, view)
        } else if self.evaluation.has_read_ahead() && self.payloads.respond(reply, view)? {
            Ok(())
        } else {
            self.evaluation.respond(message, reply, view).map(drop)
        }
    }
}
