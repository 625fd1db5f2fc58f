//! The client's role.

use std::ops::Range;

use ethnum::U256;

use super::params::{
    BATCH_KEYS, BINS, BITS_PER_MESSAGE, Contents, LIMB_BITS, LIMB_PRIMES, Params, payload_limbs,
};
use crate::codec::Writer;
use crate::crypto::ring::{Slots, encrypt};
use crate::crypto::seal::{Ciphertext, Context, SecretKey};
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::host::parallel;
use crate::protocol::parts::long::OwnPayloads;
use crate::protocol::parts::placement::place;
use crate::protocol::parts::role::{ClientSide, DeferredError, Finish};
use crate::protocol::parts::tags;
use crate::query::{FoundRows, QueryKind};
use crate::store::payload::Width;

/// A client that has its tags and has sent its keys.
pub(super) struct Asker<'a> {
    client: ClientSide<'a>,
    pub params: Params,
    pub secret: SecretKey,
    pub slots: Slots,
    long: OwnPayloads,
}

/// The tag that each bin holds, and its position in the batch.
pub(super) type Placed = Vec<Option<(usize, Tag)>>;

/// What the client has once it has sent its last message.
struct Decrypted {
    params: Params,
    tags: Vec<Tag>,
    /// For each key, its limbs; all but the first only if that shows a match.
    found: Vec<Vec<u32>>,
    /// For each limb, its sum over all bins.
    limb_sums: Vec<u64>,
    long: OwnPayloads,
    deferred: DeferredError,
}

pub(super) fn intersect(client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let Decrypted { found, deferred, .. } = evaluate(client)?;
    Ok(deferred.before(move || Ok(found.iter().map(|limbs| limbs == &[1]).collect())))
}

pub(super) fn join(client: ClientSide) -> Result<Finish<FoundRows>> {
    let names = client.column_names();
    let Decrypted { params, tags, found, long, deferred, .. } = evaluate(client)?;
    Ok(deferred.before(move || {
        let mut rows = FoundRows::new(names);
        for (key, (tag, limbs)) in tags.iter().zip(&found).enumerate() {
            if let Some(contents) = contents(&params, &long, tag, limbs) {
                rows.push(key, &contents?)?;
            }
        }
        Ok(rows)
    }))
}

pub(super) fn total(client: ClientSide) -> Result<Finish<Vec<ethnum::I256>>> {
    let Decrypted { params, limb_sums, deferred, .. } = evaluate(client)?;
    Ok(deferred.before(move || Ok(totals(&params, &limb_sums))))
}

fn evaluate(client: ClientSide) -> Result<Decrypted> {
    let kind = client.task.kind();
    let (mut asker, tags) = Asker::start(client)?;
    let mut found = Vec::new();
    let mut limb_sums = vec![0u64; asker.params.limbs()];
    let mut deferred = DeferredError::default();
    for (batch, tags) in tags.chunks(BATCH_KEYS).enumerate() {
        let placed = asker.send_words(tags, &mut deferred)?;
        // For each key of the batch, its limbs; all but the first only if that shows a match.
        let mut limbs = vec![Vec::new(); tags.len()];
        for pass in asker.params.passes() {
            for (limb, reply) in pass.clone().zip(asker.pass(&placed, batch, &pass)?) {
                // A reply that does not decrypt takes as long as any other.
                let slots =
                    deferred.defer(asker.secret.decrypt(&reply)).unwrap_or_else(|| vec![0; BINS]);
                for (slot, owner) in asker.slots.decode(slots).into_iter().zip(&placed) {
                    limb_sums[limb] += u64::from(slot);
                    if let Some((key, _)) = owner.filter(|_| kind.shows_matches())
                        && limbs[key].first().is_none_or(|matched| *matched == 1)
                    {
                        limbs[key].push(slot);
                    }
                }
            }
        }
        found.extend(limbs);
    }
    Ok(Decrypted { params: asker.params, tags, found, limb_sums, long: asker.long, deferred })
}

/// Each total, from the sums of its limbs over all bins, in which the masks cancel.
fn totals(params: &Params, limb_sums: &[u64]) -> Vec<ethnum::I256> {
    let Contents::Totals(totals) = &params.contents else { return Vec::new() };
    let mut rest = limb_sums;
    let total = |(_, count): &(_, usize)| {
        let limbs = rest.split_off(..*count).expect("a sum for each limb").iter();
        let total =
            limbs.rfold(U256::ZERO, |high, limb| (high << LIMB_BITS).wrapping_add((*limb).into()));
        let unused = 256 - LIMB_BITS * *count as u32;
        (total << unused).as_i256() >> unused
    };
    totals.iter().map(total).collect()
}

/// A key's decrypted payloads, if it matched.
fn contents(
    params: &Params,
    long: &OwnPayloads,
    tag: &Tag,
    limbs: &[u32],
) -> Option<Result<Vec<Vec<u8>>>> {
    let (Contents::Matches(columns), [1, rest @ ..]) = (&params.contents, limbs) else {
        return None;
    };
    let mut rest = rest;
    let column = |(column, width): &(usize, Width)| {
        let limbs = rest.split_off(..payload_limbs(*width)).unwrap_or_default();
        let bytes = limbs.iter().flat_map(|limb| (*limb as u16).to_le_bytes());
        long.open(tag, *column, &bytes.take(width.sealed_bytes()).collect::<Vec<_>>())
    };
    Some(columns.iter().map(column).collect())
}

impl<'a> Asker<'a> {
    pub fn start(mut client: ClientSide<'a>) -> Result<(Self, Vec<Tag>)> {
        let (layout, task) = (&client.index.layout, client.task);
        let (params, long_replies) = client.link.exchange(&[], |reply| {
            let (keys, nonce) = (reply.count(1 << 40)? as u64, reply.array()?);
            let widths: Vec<_> =
                task.payloads().map(|_| Width::decode(reply)).collect::<Result<_>>()?;
            reply.require(
                widths.iter().all(|width| width.is_possible(layout)),
                "a width is out of range",
            )?;
            let has_long_table = task.kind() == QueryKind::Join && !reply.is_empty();
            let long_replies = if has_long_table { reply.count(1 << 24)? } else { 0 };
            Ok((Params::new(layout, task, keys, widths, nonce), long_replies))
        })?;
        let tags = tags::fetch(&mut client, tags::Order::OfKeys)?;
        let long = OwnPayloads::download(&mut client, &tags, long_replies)?;
        let ring = &params.ring;
        let mut secret = SecretKey::generate(&Context::new(ring, true)?)?;
        if params.batches > 0 {
            let (primes, mut keys) = (ring.primes.len(), Writer::new());
            ring.write_fresh(primes, &mut keys, |mask| secret.encrypt_zero(mask))?;
            for prime in 0..primes - 1 {
                ring.write_fresh(primes, &mut keys, |mask| secret.relin_key(prime, mask))?;
            }
            client.link.send_only(&keys.0)?;
        }
        Ok((Self { client, slots: ring.slots(), params, secret, long }, tags))
    }

    /// The next message, once the server has taken the one before.
    fn encrypted(&mut self, plains: Vec<Vec<u32>>, primes: usize) -> Result<Vec<u8>> {
        let (secret, slots) = (&self.secret, &self.slots);
        let encrypted = parallel(self.client.host, plains, |plain| {
            encrypt(secret, primes, &slots.encode(plain))
        })?;
        self.client.link.drain().map(|()| encrypted.concat())
    }

    /// Places a batch's tags, and sends their words.
    pub fn send_words(&mut self, tags: &[Tag], deferred: &mut DeferredError) -> Result<Placed> {
        let (choices, fingerprints): (Vec<_>, Vec<_>) =
            tags.iter().map(|tag| self.params.locate(tag)).unzip();
        let owners = deferred.defer(place(&choices, BINS)).unwrap_or_else(|| vec![None; BINS]);
        let words =
            owners.iter().enumerate().filter_map(|(bin, key)| Some((bin, fingerprints[(*key)?])));
        for bits in self.params.code.spread(words).chunks(BITS_PER_MESSAGE) {
            let message = self.encrypted(bits.to_vec(), self.params.word_primes())?;
            self.client.link.send_only(&message)?;
        }
        Ok(owners.into_iter().map(|owner| owner.map(|key| (key, tags[key]))).collect())
    }

    /// Sends a pass's pads, if the query has any, and returns its encrypted limbs.
    pub fn pass(
        &mut self,
        placed: &Placed,
        batch: usize,
        pass: &Range<usize>,
    ) -> Result<Vec<Ciphertext>> {
        let mut pads = Vec::new();
        if self.params.is_aggregate() {
            pads.resize(pass.len(), vec![0; BINS]);
            for (bin, owner) in placed.iter().enumerate() {
                let own = owner.iter().flat_map(|(_, tag)| self.params.pads(tag, batch, bin, pass));
                pads.iter_mut().zip(own).for_each(|(slots, pad)| slots[bin] = pad);
            }
        }
        let pads = pads.into_iter().map(|slots| self.params.divide_by_factorial(slots)).collect();
        let message = self.encrypted(pads, LIMB_PRIMES)?;
        let context = self.secret.context();
        self.client.link.exchange(&message, |reply| {
            pass.clone().map(|_| context.import(1, &context.ring().read(reply, 2, 1)?)).collect()
        })
    }
}
