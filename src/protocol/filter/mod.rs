//! `filter`: Resende and Aranha's unbalanced PSI, over a cuckoo filter of tags.
//!
//! The client keeps a copy of the filter, gets the tags of its keys, and looks them up.
//! The server learns how many keys there are, and roughly how stale the copy was. The
//! client learns its answer and the index under pseudonyms; even if it cheats, it can
//! tie a pseudonym only to a key whose tag it paid for.
//!
//! The copy is brought up to date before any tag is known, so nothing that the
//! client sends depends on its answer. What travels is the present filter or its net
//! difference from the copy, never a history.

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod local;
mod saved;

use std::any::Any;

use local::{FilterDigest, LocalFilter, WholeFilter};

use super::parts::cache::Cache;
use super::parts::role::{
    Asks, ClientSide, Cost, Download, Finish, Serve, Spec, Tags, counted, each_key, refuses_nothing,
};
use super::parts::tags::{self, Order, TagServer};
use crate::codec::{Reader, Writer};
use crate::crypto::tag::Tag;
use crate::error::{Error, ErrorKind, Result};
use crate::key;
use crate::query::{IndexInfo, Task, Terms};
use crate::store::filter::sketch::{self, Cell, Sketch};
use crate::store::filter::{FilterShape, Fingerprint, Patch, Shard};
use crate::store::{BuildId, IndexView, Store};
use crate::wire::unexpected;

pub(crate) const SPEC: Spec = Spec {
    name: "filter",
    asks: Asks {
        intersect: Some(intersect),
        count: Some(|client| intersect(client).map(counted)),
        ..Asks::NONE
    },
    serve,
    reads: Some(Store::Filter),
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: Some(Download { bytes: download_bytes, load }),
    shuffles: true,
    tags: Tags::OfIndex,
    enforces_min_count: false,
    only_named: None,
    granted_by_default: true,
};

// Until the first blinded points, a message is one of these bytes and its arguments.
/// Asks for the build id, the shape and the sketch's first cell.
const HELLO: u8 = 0;
/// Asks for a number of further cells.
const CELLS: u8 = 1;
/// Asks for the next [`SHARDS_PER_REPLY`] shards.
const SHARDS: u8 = 2;
/// Asks for the filter's [`FilterDigest`], once.
const DIGEST: u8 = 3;

const SHARDS_PER_REPLY: usize = 16;
const FIRST_CELLS: usize = 256;
/// The largest filter that a client takes: some 350 million keys.
const MOST_FILTER_BYTES: usize = 2 << 30;

fn estimate(index: &IndexInfo, task: &Task, cached: bool) -> Cost {
    let bytes = index.sizes.shapes.filter.map_or(0, FilterShape::bytes) as f64;
    let filter = if cached {
        Cost { bytes: 0.0, seconds: bytes * 0.3e-9 }
    } else {
        Cost { bytes, seconds: bytes * 20e-9 }
    };
    filter + tags::cost(index.layout.curve, task.keys)
}

fn download_bytes(index: &IndexInfo) -> Option<usize> {
    index.sizes.shapes.filter.map(FilterShape::bytes)
}

fn load(cache: &dyn Cache, index: &IndexInfo) -> Option<Box<dyn Any>> {
    Some(Box::new(LocalFilter::load(cache, index)?))
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let ((_, lookup), order) = (sync(&mut client)?, Order::shuffled_for_count(client.task));
    let tags = tags::fetch(&mut client, order)?;
    Ok(Box::new(move || lookup(&tags)))
}

/// Says which tags are in a filter.
type Lookup = Box<dyn FnOnce(&[Tag]) -> Result<Vec<bool>>>;

/// An intersection that stops short of the look-up, so that earlier tags can join in.
pub(crate) struct Tagged {
    /// The build in which the tags hold, and whose filter `lookup` has.
    pub build: BuildId,
    /// In the order of the digests.
    pub tags: Vec<(key::Digest, Tag)>,
    pub lookup: Lookup,
}

pub(crate) fn ask_for_tags(mut client: ClientSide) -> Result<Tagged> {
    let (build, lookup) = sync(&mut client)?;
    let tags = tags::fetch(&mut client, Order::OfKeys)?;
    let tags = client.keys.all()?.iter().copied().zip(tags).collect();
    Ok(Tagged { build, tags, lookup })
}

/// The server's present build and its filter, by the cheapest way to it.
fn sync(client: &mut ClientSide) -> Result<(BuildId, Lookup)> {
    let (build, shape, first) = client.link.exchange(&[HELLO], |reply| {
        let (build, shape) = (BuildId(reply.array()?), FilterShape::decode(reply)?);
        Ok((build, shape, sketch::decode_cells(reply, shape, 1)?))
    })?;
    let cached = client.cached.take().and_then(|cached| cached.downcast::<LocalFilter>().ok());
    let cached = cached.map(|boxed| *boxed).filter(|cached| cached.is_of(build, shape));
    let mut adopted = None;
    if let (Some(mut filter), Some(cache)) = (cached, client.cache)
        && let Some(difference) = difference(client, &filter, shape, first)?
    {
        filter.toggle(&difference);
        if !filter.is_borrowed {
            if !difference.is_empty() {
                filter.save(cache, client.index)?;
            }
            return Ok((build, Box::new(move |tags| filter.contains(tags))));
        }
        adopted = confirm(client, filter)?;
    }
    let filter = adopted.map_or_else(|| download(client, build, shape), Ok)?;
    if let Some(cache) = client.cache {
        filter.save(cache, client.index, client.host)?;
    }
    Ok((build, Box::new(move |tags| Ok(filter.contains(tags)))))
}

/// A borrowed filter, if it is the server's to the last fingerprint.
fn confirm(client: &mut ClientSide, mut borrowed: LocalFilter) -> Result<Option<WholeFilter>> {
    client.link.send(&[DIGEST])?;
    let (filter, mut ours) = (borrowed.whole()?, FilterDigest::default());
    for shard in &filter.shards {
        client.host.poll()?;
        ours.add(shard);
    }
    let theirs = client.link.receive(|reply| reply.array().map(FilterDigest))?;
    Ok((ours == theirs).then_some(filter))
}

/// Asks for twice as many cells each time, until the difference peels or they run out.
fn difference(
    client: &mut ClientSide,
    cached: &LocalFilter,
    shape: FilterShape,
    mut cells: Vec<Cell>,
) -> Result<Option<Vec<Fingerprint>>> {
    loop {
        if let Some(difference) = cached.difference(&cells) {
            return Ok(Some(difference));
        }
        let count = (2 * cells.len()).max(FIRST_CELLS).min(Sketch::cell_count(shape)) - cells.len();
        if count == 0 {
            return Ok(None);
        }
        let mut message = Writer::new();
        message.u8(CELLS).count(count);
        cells.extend(
            client.link.exchange(&message.0, |reply| sketch::decode_cells(reply, shape, count))?,
        );
    }
}

fn download(client: &mut ClientSide, build: BuildId, shape: FilterShape) -> Result<WholeFilter> {
    const WINDOW: usize = 16;
    if shape.bytes() > MOST_FILTER_BYTES {
        return Err(Error::new(ErrorKind::Limit, "the index's filter is too large to download")
            .with_hint("Use another protocol."));
    }
    let (mut shards, replies) = (Vec::new(), shape.shards.div_ceil(SHARDS_PER_REPLY));
    client.link.fetch_all(&[SHARDS], replies, WINDOW, client.host, |_, reply| {
        for number in shards.len()..shape.shards.min(shards.len() + SHARDS_PER_REPLY) {
            shards.push(Shard::decode(reply, shape, number)?);
        }
        Ok(())
    })?;
    Ok(WholeFilter { build, shape, shards })
}

struct FilterServer {
    patch: Patch,
    /// The cells not sent yet; `None` before the greeting.
    cells: Option<std::vec::IntoIter<Cell>>,
    next_shard: usize,
    has_sent_digest: bool,
    tags: TagServer,
}

fn serve(task: &Task, _terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let shape = view.manifest.shapes.filter.ok_or_else(|| Error::damaged("it has no filter"))?;
    let changes = view.manifest.runs.missing_from_filter();
    let patch = Patch::new(view.index, &mut view.source, shape, &changes, view.host)?;
    Ok(Box::new(FilterServer {
        patch,
        cells: None,
        next_shard: 0,
        has_sent_digest: false,
        tags: TagServer::new(task, Order::shuffled_for_count(task), None),
    }))
}

impl Serve for FilterServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        // Messages about tags are empty or whole points; the others are a few bytes.
        if message.peek().len().is_multiple_of(32) {
            return self.tags.respond(message, reply, view);
        }
        let shape = self.patch.shape;
        match (message.u8()?, &mut self.cells) {
            (HELLO, None) => {
                let mut cells =
                    self.patch.sketch(view.index, &mut view.source, view.host)?.cells.into_iter();
                shape.encode(reply.raw(&view.index.build.0));
                sketch::encode_cells(cells.next().as_slice(), shape, reply);
                self.cells = Some(cells);
            }
            (CELLS, Some(cells)) if cells.len() > 0 => {
                let count = message.count(cells.len())?;
                sketch::encode_cells(&cells.take(count).collect::<Vec<_>>(), shape, reply);
            }
            (SHARDS, Some(_)) if self.next_shard < shape.shards => {
                for number in (self.next_shard..shape.shards).take(SHARDS_PER_REPLY) {
                    view.host.poll()?;
                    self.patch.shard(view.index, &mut view.source, number)?.encode(reply);
                }
                self.next_shard += SHARDS_PER_REPLY;
            }
            (DIGEST, Some(_)) if !self.has_sent_digest => {
                let mut digest = FilterDigest::default();
                for number in 0..shape.shards {
                    view.host.poll()?;
                    digest.add(&self.patch.shard(view.index, &mut view.source, number)?);
                }
                reply.raw(&digest.0);
                self.has_sent_digest = true;
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }
}
