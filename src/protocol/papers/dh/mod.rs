//! `dh`: Diffie-Hellman PSI (Meadows; Huberman, Franklin and Hogg), as Pinkas, Schneider and
//! Zohner compare it, with fresh keys on both sides.
//!
//! The server draws a secret `k` for this query alone. The client gets `k · H(key)` for its
//! keys by the blinded exchange that gives tags elsewhere, and the server sends a short hash
//! of `k · H(key)` for each of its own. For a count, the exchange shuffles; since `k` is
//! never used again, nothing links one query to another.
//!
//! The server learns the number of keys, even if it cheats. A client that follows the
//! protocol learns its answer and the number of keys. One that cheats can learn the matches
//! behind a count, but nothing of a key that it did not declare.

#[cfg(test)]
mod tests;

use crate::codec::{Reader, Writer};
use crate::crypto::group::Scalar;
use crate::crypto::random::Generator;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::protocol::parts::masks::{self, MaskStream, mask_bytes};
use crate::protocol::parts::role::{
    Asks, ClientSide, Cost, Finish, Limit, Serve, Spec, Tags, counted, each_key, refuses_nothing,
};
use crate::protocol::parts::tags::{self, Order, TagServer};
use crate::query::{IndexInfo, Task, Terms};
use crate::store::IndexView;

pub(crate) const SPEC: Spec = Spec {
    name: "dh",
    asks: Asks {
        intersect: Some(intersect),
        count: Some(|client| intersect(client).map(counted)),
        ..Asks::NONE
    },
    serve,
    reads: None,
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: true,
    tags: Tags::OfQuery,
    enforces_min_count: false,
    only_named: Some(LIMIT),
    granted_by_default: false,
};

const LIMIT: Limit = Limit { index_keys: 1 << 24, query_keys: 1 << 24 };
/// Keys of the server's that are masked together.
const STEP: usize = 1 << 14;

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let (layout, keys) = (&index.layout, index.sizes.keys);
    let bytes = keys as f64 * mask_bytes(layout.false_match_bits, keys, task.keys) as f64;
    // A key of the server's takes one of an exchange's three multiplications, and its hashing.
    let own = Cost { bytes, seconds: 0.4 * tags::cost(layout.curve, keys).seconds };
    own + tags::cost(layout.curve, task.keys)
}

fn word(tag: &Tag) -> u128 {
    u128::from_be_bytes(*tag.0.first_chunk().expect("32 bytes"))
}

fn greet(client: &mut ClientSide) -> Result<usize> {
    client.link.exchange(&[], |reply| reply.count(LIMIT.index_keys as usize))
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let (server_keys, order) = (greet(&mut client)?, Order::shuffled_for_count(client.task));
    let words: Vec<_> = tags::fetch(&mut client, order)?.iter().map(word).collect();
    let found = masks::matches(&mut client, &words, server_keys)?;
    Ok(Box::new(move || Ok(found)))
}

struct DhServer {
    secret: Scalar,
    mask_bytes: usize,
    exchange: TagServer,
    /// Made when the exchange is over.
    masks: Option<MaskStream>,
}

fn serve(task: &Task, _terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let (layout, keys) = (&view.index.layout, view.manifest.summary.keys);
    let (secret, mut greeting) =
        (layout.curve.random_scalar(&mut Generator::fresh()), Writer::new());
    greeting.varint(keys);
    Ok(Box::new(DhServer {
        exchange: TagServer::new(task, Order::shuffled_for_count(task), Some(greeting))
            .under(secret.clone()),
        secret,
        mask_bytes: mask_bytes(layout.false_match_bits, keys, task.keys),
        masks: None,
    }))
}

impl Serve for DhServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        if !self.exchange.is_done() {
            return self.exchange.respond(message, reply, view);
        }
        let masks = match self.masks.take() {
            Some(masks) => masks,
            None => self.mask_keys(view)?,
        };
        self.masks.insert(masks).respond(reply, view.host)
    }
}

impl DhServer {
    fn mask_keys(&self, view: &mut IndexView) -> Result<MaskStream> {
        let (curve, host, secret) = (view.index.layout.curve, view.host, &self.secret);
        let mut masks = MaskStream::default();
        view.for_each_digests(STEP, &mut |digests| {
            let words: Vec<_> =
                Tag::of_all(curve, secret, digests, host)?.iter().map(word).collect();
            masks.extend(&words, self.mask_bytes, host)
        })?;
        Ok(masks)
    }
}
