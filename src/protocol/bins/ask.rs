//! The client's part in the evaluation: placing tags, encrypting powers, decrypting replies.

use std::ops::Range;

use super::{BATCH_KEYS, Params};
use crate::crypto::bgv::{MODULUS, Opener, SLOTS};
use crate::crypto::random::Generator;
use crate::crypto::ring::{Slots, encrypt};
use crate::crypto::seal::{Context, SecretKey};
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::host::parallel;
use crate::protocol::parts::placement::place;
use crate::protocol::parts::role::{ClientSide, DeferredError};
use crate::protocol::parts::tags;
use crate::store::BinEncoding;
use crate::store::bins::item::{Place, SPY};

/// Holds the query's secret key.
pub(crate) struct Asker<'a> {
    params: &'a Params,
    /// `None` in a query without keys.
    secret: Option<SecretKey>,
    /// Made while the server evaluates the first batch.
    opener: Option<Opener>,
    slots: Slots,
    /// For each layer. Known once the first batch is over, and the same for all batches.
    bundles: Vec<Option<usize>>,
}

/// One layer of a batch.
pub(crate) struct Batch {
    /// For each bin, the position of its key among all tags, and that key's place.
    pub owners: Vec<Option<(usize, Place)>>,
    /// Its number among the batches of one [`Asker::run`].
    pub number: usize,
    pub layer: usize,
}

/// Takes the decrypted slots of one polynomial: with its batch, its bundle, and its
/// place in [`Params::positions`]. They come in that order.
pub(crate) type Read<'a> = &'a mut dyn FnMut(&Batch, usize, usize, Vec<u32>);

/// The client's tags. While it takes the blinds off and encrypts, the server reads ahead.
pub(crate) fn fetch_tags(client: &mut ClientSide, order: tags::Order) -> Result<Vec<Tag>> {
    tags::fetch_beside(client, order, |link| link.send_only(&[]))
}

impl<'a> Asker<'a> {
    pub fn new(params: &'a Params) -> Result<Self> {
        let ring = params.scheme.ring();
        let secret =
            (params.batches > 0).then(|| SecretKey::generate(&Context::new(&ring, false)?));
        let bundles = vec![None; params.shape.layers];
        Ok(Self { params, secret: secret.transpose()?, opener: None, slots: ring.slots(), bundles })
    }

    /// Runs the batches of `tags[keys]`. Where it can, it sends several before it reads any.
    pub fn run(
        &mut self,
        client: &mut ClientSide,
        tags: &[Tag],
        keys: Range<usize>,
        deferred: &mut DeferredError,
        read: Read,
    ) -> Result<()> {
        let (shape, mut sent) = (&self.params.shape, Vec::new());
        let batches = keys.clone().step_by(BATCH_KEYS).enumerate();
        let layers = batches.flat_map(|batch| (0..shape.layers).map(move |layer| (batch, layer)));
        for ((number, first), layer) in layers {
            let own = tags[first..keys.end.min(first + BATCH_KEYS)].iter();
            let places: Vec<_> = own.map(|tag| Place::of(tag, shape.encoding, layer)).collect();
            let choices: Vec<_> = places.iter().map(|place| place.bins).collect();
            let owners =
                deferred.defer(place(&choices, SLOTS)).unwrap_or_else(|| vec![None; SLOTS]);
            let owners =
                owners.into_iter().map(|owner| owner.map(|key| (first + key, places[key])));
            let batch = Batch { owners: owners.collect(), number, layer };
            self.send(client, &batch)?;
            sent.push(batch);
            let passes = self.bundles[layer].map(|known| known * self.params.passes().len());
            if passes != Some(self.asked_ahead(layer)) || sent.len() == self.params.window() {
                sent.drain(..)
                    .try_for_each(|batch| self.receive(client, &batch, deferred, read))?;
            }
        }
        sent.iter().try_for_each(|batch| self.receive(client, batch, deferred, read))
    }

    /// The passes that are asked for along with a batch's powers.
    fn asked_ahead(&self, layer: usize) -> usize {
        let most = (32 << 20) / self.params.scheme.reply_bytes() / self.params.passes()[0].len();
        (self.bundles[layer].unwrap_or(self.params.shape.bundles) * self.params.passes().len())
            .min(most)
    }

    fn send(&self, client: &mut ClientSide, batch: &Batch) -> Result<()> {
        let (scheme, secret) =
            (&self.params.scheme, self.secret.as_ref().expect("there is a batch"));
        let mut generator = Generator::fresh();
        let point = |owner: &Option<(usize, Place)>| match owner {
            Some((_, place)) => place.slices[0],
            None if self.params.shape.encoding == BinEncoding::Vbf => SPY,
            None => generator.below(MODULUS.into()) as u32,
        };
        // The first power of each digit is the last of the digit before, times its first.
        let product = |a: &[u32], b: &[u32]| -> Vec<u32> {
            a.iter()
                .zip(b)
                .map(|(a, b)| (u64::from(*a) * u64::from(*b) % u64::from(MODULUS)) as u32)
                .collect()
        };
        let (mut next, mut plains): (Vec<u32>, _) =
            (batch.owners.iter().map(point).collect(), Vec::new());
        if scheme.flood_bits.is_some() && self.bundles[0].is_none() {
            // The public key is an encryption of zero.
            plains.push(vec![0; SLOTS]);
        }
        for radix in &scheme.radices {
            let unit = next.clone();
            for _ in 1..*radix {
                let following = product(&next, &unit);
                plains.push(std::mem::replace(&mut next, following));
            }
        }
        let encrypted = parallel(client.host, plains, |plain| {
            encrypt(secret, scheme.primes, &self.slots.encode(plain))
        })?;
        client.link.send_only(&encrypted.concat())?;
        (0..self.asked_ahead(batch.layer)).try_for_each(|_| client.link.send(&[]))
    }

    fn receive(
        &mut self,
        client: &mut ClientSide,
        batch: &Batch,
        deferred: &mut DeferredError,
        read: Read,
    ) -> Result<()> {
        let (params, passes) = (self.params, self.params.passes());
        let mut asked = self.asked_ahead(batch.layer);
        let settled = self.bundles[batch.layer];
        let mut known = settled.unwrap_or(params.shape.bundles);
        let secret = self.secret.as_ref().expect("there is a batch");
        let opener = match &mut self.opener {
            Some(opener) => opener,
            none => none.insert(Opener::new(&params.scheme, secret)?),
        };
        let mut bundle = 0;
        while bundle < known {
            for (number, pass) in passes.iter().enumerate() {
                client.host.poll()?;
                if asked < known * passes.len() {
                    client.link.send(&[])?;
                    asked += 1;
                }
                client.link.receive(|reply| {
                    for position in pass.clone() {
                        let ciphertext = opener.read(reply)?;
                        let (slots, decrypted) = opener.open(&ciphertext);
                        deferred.defer(decrypted);
                        read(batch, bundle, position, slots);
                    }
                    if number + 1 == passes.len() {
                        let more = reply.bool()?;
                        let may_grow = settled.is_none() && known < params.shape.most_bundles();
                        known += usize::from(more && bundle + 1 == known && may_grow);
                        reply
                            .require(more == (bundle + 1 < known), "the wrong number of bundles")?;
                    }
                    Ok(())
                })?;
            }
            bundle += 1;
        }
        self.bundles[batch.layer] = Some(known);
        Ok(())
    }
}
