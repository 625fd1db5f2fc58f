//! `bloom`: Ruan, Ai and Yan's unbalanced PSI, over an ElGamal-encrypted Bloom filter.
//!
//! The client keeps a copy of the filter. For each key it adds up the pairs at the key's
//! positions, which makes an encryption of zero just if all are set, and adds a fresh
//! encryption of a fresh mask. The server decrypts, and returns a hash of the result; the key
//! matches if that is the hash of the mask. The paper returns the result itself, which would
//! show the client sums of the filter's secret entries.
//!
//! The server learns the number of keys, even if it cheats, and whether the copy was current.
//! A client that follows the protocol learns its answer, the number of keys, and whether the
//! set has changed. One that cheats can read one bit of the filter for each key that it
//! declares. Each segment that it reads halves the guesses that pass offline.

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod local;
#[cfg(test)]
mod tests;

use crate::codec::{Reader, Writer};
use crate::crypto::elgamal::{self, Ciphertext};
use crate::crypto::group::{Point, Scalar};
use crate::crypto::hash::hash;
use crate::crypto::random::random;
use crate::error::Result;
use crate::host::parallel_chunks;
use crate::protocol::parts::role::{
    Asks, ClientSide, Cost, DeferredError, Finish, Limit, Serve, Spec, Tags, each_key,
    refuses_nothing,
};
use crate::protocol::parts::tags;
use crate::query::{IndexInfo, Task, Terms};
use crate::store::bloom::{BloomShape, KeySet, MOST_KEYS};
use crate::store::{IndexView, Store};
use crate::wire::unexpected;
use local::LocalBloom;

pub(crate) const SPEC: Spec = Spec {
    name: "bloom",
    asks: Asks { intersect: Some(intersect), ..Asks::NONE },
    serve,
    reads: Some(Store::Bloom),
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::None,
    enforces_min_count: false,
    only_named: Some(Limit { index_keys: MOST_KEYS, query_keys: 1 << 20 }),
    granted_by_default: false,
};

// A message is one of these bytes and its arguments.
/// Asks for the [`Greeting`].
const HELLO: u8 = 0;
/// Asks for the filter's next block.
const BLOCK: u8 = 1;
/// Has the next [`CHUNK_KEYS`] sums decrypted.
const SUMS: u8 = 2;

const CHUNK_KEYS: usize = 256;
const KEYS_PER_JOB: usize = 16;
/// Messages sent before their replies are read.
const WINDOW: usize = 128;

type Answer = [u8; 16];

struct Greeting {
    shape: BloomShape,
    public: Point,
    nonce: [u8; 16],
}

/// With the download, since only the query can tell whether a copy is current.
fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let layout = &index.layout;
    let filter = BloomShape::new([0; 24], index.sizes.keys, layout.false_match_bits).bytes();
    let additions = task.keys * u64::from(layout.false_match_bits);
    Cost {
        bytes: filter as f64 + 80.0 * task.keys as f64,
        seconds: filter as f64 * 2e-9 + 0.25 * tags::cost(layout.curve, additions).seconds,
    }
}

/// No two answers are hashed alike, so a client cannot compare one with another.
fn answer(nonce: &[u8; 16], key: usize, decrypted: &Point) -> Answer {
    hash("psi/v1/bloom-answer", &[nonce, &(key as u64).to_le_bytes(), decrypted])
}

fn greet(client: &mut ClientSide) -> Result<Greeting> {
    let bits = client.index.layout.false_match_bits;
    client.link.exchange(&[HELLO], |reply| {
        let shape = BloomShape::new(reply.array()?, reply.count(MOST_KEYS as usize)? as u64, bits);
        Ok(Greeting { shape, public: reply.array()?, nonce: reply.array()? })
    })
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let Greeting { shape, public, nonce } = greet(&mut client)?;
    let mut filter = LocalBloom::get(&mut client, shape)?;
    let (curve, mut deferred) = (client.index.layout.curve, DeferredError::default());
    let (mut expected, mut answers) = (Vec::new(), Vec::<Answer>::new());
    for window in client.keys.all()?.chunks(WINDOW * CHUNK_KEYS) {
        for keys in window.chunks(CHUNK_KEYS) {
            // Where the copy is read depends on the key, so a failure must not show.
            let mut pair =
                |at| (shape.name(at), deferred.defer(filter.pair(at)).unwrap_or_default());
            let lists: Vec<Vec<_>> =
                keys.iter().map(|key| shape.positions(&key.0).map(&mut pair).collect()).collect();
            let masked = parallel_chunks(client.host, &lists, KEYS_PER_JOB, |lists| {
                elgamal::masked_sums(curve, &public, lists)
            })?;
            let mut message = Writer::new();
            message.u8(SUMS);
            for sum in &masked {
                message.raw(sum.ciphertext.as_flattened());
                expected.push(answer(&nonce, expected.len(), &sum.mask));
            }
            client.link.send(&message.0)?;
        }
        for keys in window.chunks(CHUNK_KEYS) {
            client.link.receive(|reply| {
                answers.extend(reply.take(size_of::<Answer>() * keys.len())?.as_chunks().0);
                Ok(())
            })?;
        }
    }
    Ok(deferred.before(move || Ok(expected.iter().zip(&answers).map(|(a, b)| a == b).collect())))
}

struct BloomServer {
    shape: BloomShape,
    secret: Scalar,
    /// Drawn at the greeting.
    nonce: Option<[u8; 16]>,
    /// The present keys, if their filter is yet to be made.
    unmade: Option<KeySet>,
    next_block: usize,
    /// The keys that the request declared and that have had no answer.
    unanswered: std::ops::Range<usize>,
}

fn serve(task: &Task, _terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let (index, keys) = (view.index, view.manifest.summary.keys);
    let (shape, unmade) = if view.has_stored_keys() {
        (BloomShape::read(index, &mut view.source, keys)?, None)
    } else {
        let mut digests = Vec::new();
        view.for_each_entry(&mut |entry| {
            digests.push(entry.digest.0);
            Ok(())
        })?;
        let set = KeySet::new(index, digests);
        (set.shape, Some(set).filter(|set| !set.is_stored(index, &mut view.source)))
    };
    let (secret, unanswered) = (shape.secret(index), 0..task.keys as usize);
    Ok(Box::new(BloomServer { shape, secret, nonce: None, unmade, next_block: 0, unanswered }))
}

impl Serve for BloomServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        let (index, host, curve) = (view.index, view.host, view.index.layout.curve);
        host.poll()?;
        match (message.u8()?, self.nonce) {
            (HELLO, None) => {
                reply.raw(&self.shape.id).varint(view.manifest.summary.keys);
                reply
                    .raw(&elgamal::public_key(curve, &self.secret))
                    .raw(self.nonce.insert(random()));
            }
            (BLOCK, Some(_)) if self.next_block < self.shape.blocks() => {
                // All at once, into the query's own file: a block's time shows how many are set.
                if let Some(set) = self.unmade.take() {
                    set.write(index, &mut view.source, host)?;
                }
                reply.raw(&self.shape.read_block(index, &mut view.source, self.next_block)?);
                self.next_block += 1;
            }
            (SUMS, Some(nonce)) if !self.unanswered.is_empty() => {
                let bytes = size_of::<Ciphertext>() * CHUNK_KEYS.min(self.unanswered.len());
                let sums: &[Ciphertext] = message.take(bytes)?.as_chunks().0.as_chunks().0;
                let secret = &self.secret;
                let decrypted = parallel_chunks(host, sums, 2 * KEYS_PER_JOB, |sums| {
                    elgamal::decrypt(curve, secret, sums)
                })?;
                for (point, key) in decrypted.iter().zip(&mut self.unanswered) {
                    reply.raw(&answer(&nonce, key, point));
                }
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }
}
