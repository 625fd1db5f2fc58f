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

use super::description::Description;
use super::masks::{self, Masks, mask_bytes};
use super::query::{Outcome, QueryKind};
use super::request::Request;
use super::table::{Client, Cost, Finish, Limit, Serve, Spec, Tags};
use super::tags::{self, TagServer};
use crate::codec::{Reader, Writer};
use crate::crypto::group::Scalar;
use crate::crypto::random::Generator;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::store::Snapshot;

pub(super) const SPEC: Spec = Spec {
    name: "dh",
    answers: &[QueryKind::Intersect, QueryKind::Count],
    reads: None,
    shuffles: true,
    tags: Tags::OfQuery,
    only_named: Some(LIMIT),
    estimate,
    ask,
    serve,
};

const LIMIT: Limit = Limit { index_keys: 1 << 24, query_keys: 1 << 24 };
/// Keys of the server's that are masked together.
const STEP: usize = 1 << 14;

fn estimate(description: &Description, request: &Request, _cached: bool) -> Cost {
    let (layout, keys) = (&description.layout, description.sizes.keys);
    let bytes = keys as f64 * mask_bytes(layout.false_match_bits, keys, request.keys) as f64;
    // A key of the server's takes one of an exchange's three multiplications, and its hashing.
    let own = Cost { bytes, seconds: 0.4 * tags::cost(layout.curve, keys).seconds };
    own + tags::cost(layout.curve, request.keys)
}

fn word(tag: &Tag) -> u128 {
    u128::from_be_bytes(*tag.0.first_chunk().expect("32 bytes"))
}

fn greet(client: &mut Client) -> Result<usize> {
    client.link.exchange(&[], |reply| reply.count(LIMIT.index_keys as usize))
}

fn ask(mut client: Client) -> Result<Finish> {
    let server_keys = greet(&mut client)?;
    let words: Vec<_> = tags::fetch(&mut client)?.iter().map(word).collect();
    let (found, kind) = (masks::matches(&mut client, &words, server_keys)?, client.request.kind);
    Ok(Box::new(move || Ok(Outcome::of_matches(kind, found))))
}

struct DhServer {
    secret: Scalar,
    mask_bytes: usize,
    exchange: TagServer,
    /// Made when the exchange is over.
    masks: Option<Masks>,
}

fn serve(request: &Request, _min_count: u32, store: &mut Snapshot) -> Result<Box<dyn Serve>> {
    let (layout, keys) = (&store.index.layout, store.manifest.summary.keys);
    let (secret, mut greeting) =
        (layout.curve.random_scalar(&mut Generator::fresh()), Writer::new());
    greeting.varint(keys);
    Ok(Box::new(DhServer {
        exchange: TagServer::new(request, Some(greeting)).under(secret.clone()),
        secret,
        mask_bytes: mask_bytes(layout.false_match_bits, keys, request.keys),
        masks: None,
    }))
}

impl Serve for DhServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        store: &mut Snapshot,
    ) -> Result<()> {
        if !self.exchange.is_done() {
            return self.exchange.respond(message, reply, store);
        }
        let masks = match self.masks.take() {
            Some(masks) => masks,
            None => self.mask_keys(store)?,
        };
        self.masks.insert(masks).respond(reply, store.host)
    }
}

impl DhServer {
    fn mask_keys(&self, store: &mut Snapshot) -> Result<Masks> {
        let (curve, host, secret) = (store.index.layout.curve, store.host, &self.secret);
        let mut masks = Masks::default();
        store.for_each_digests(STEP, &mut |digests| {
            let words: Vec<_> =
                Tag::of_all(curve, secret, digests, host)?.iter().map(word).collect();
            masks.extend(&words, self.mask_bytes, host)
        })?;
        Ok(masks)
    }
}
