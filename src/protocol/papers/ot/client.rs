//! The client's role.

use super::{CHUNK_BINS, Hashing, WORDS, mask_bytes, pad_words, payload_key};
use crate::codec::{Reader, Writer};
use crate::crypto::ot::{Receiver, ReceiverSetup};
use crate::crypto::random::random;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::protocol::parts::kept::{Keeper, Kept};
use crate::protocol::parts::masks;
use crate::protocol::parts::placement::place;
use crate::protocol::parts::role::{ClientSide, DeferredError, Finish};
use crate::query::FoundRows;
use crate::store::payload;

/// Messages sent before their replies are read.
const WINDOW: usize = 32;

/// The client's masks in order, each with its key's position, and for a join each key's
/// payload key.
struct Own {
    masks: Vec<(u128, usize)>,
    payload_keys: Vec<Tag>,
}

/// What the client has once it has sent its last message.
struct Compared {
    /// For each key that matches, its payloads as they came.
    found: Vec<Option<Kept>>,
    payload_keys: Vec<Tag>,
    keeper: Keeper,
    deferred: DeferredError,
}

pub(super) fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let Compared { found, deferred, .. } = compare(&mut client)?;
    Ok(deferred.before(move || Ok(found.iter().map(Option::is_some).collect())))
}

pub(super) fn join(mut client: ClientSide) -> Result<Finish<FoundRows>> {
    let Compared { found, payload_keys, mut keeper, deferred } = compare(&mut client)?;
    let (task, names) = (client.task.clone(), client.column_names());
    Ok(deferred.before(move || {
        let mut rows = FoundRows::new(names);
        for (position, (kept, key)) in found.iter().zip(&payload_keys).enumerate() {
            let Some(kept) = kept else { continue };
            let sealed = keeper.read(kept)?;
            let mut sealed = Reader::message(&sealed);
            let columns = task
                .payloads()
                .map(|column| payload::open(key, column, payload::read(&mut sealed)?));
            rows.push(position, &columns.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(rows)
    }))
}

fn compare(client: &mut ClientSide) -> Result<Compared> {
    let (task, seed, mut greeting) = (client.task, random(), Writer::new());
    let setup = ReceiverSetup::start(WORDS, greeting.raw(&seed));
    client.link.send(&greeting.0)?;

    // Meanwhile the server sorts its keys into bins.
    let (hashing, mut deferred) = (Hashing::new(seed, task.keys), DeferredError::default());
    let items = hashing.items(&client.keys.read(0..client.keys.len())?);
    let choices: Vec<_> = items.chunks(CHUNK_BINS).flat_map(|items| hashing.bins(items)).collect();
    client.host.poll()?;
    let owners =
        deferred.defer(place(&choices, hashing.bins)).unwrap_or_else(|| vec![None; hashing.bins]);
    drop(choices);
    let (server_keys, receiver) =
        client.link.receive(|reply| Ok((reply.count(1 << 40)?, setup.finish(reply)?)))?;
    let length = mask_bytes(client.index.layout.false_match_bits, server_keys as u64, task.keys);
    let own = transfer(client, receiver, &hashing, &items, &owners, length)?;
    drop((items, owners));

    let mut found: Vec<Option<Kept>> = vec![None; client.keys.len()];
    let keeper = masks::compare(client, &own.masks, 3 * server_keys, length, |key, payloads| {
        found[key] = payloads;
    })?;
    Ok(Compared { found, payload_keys: own.payload_keys, keeper, deferred })
}

/// Makes one transfer for each bin. An empty bin's looks like any other.
fn transfer(
    client: &mut ClientSide,
    mut receiver: Receiver,
    hashing: &Hashing,
    items: &[u128],
    owners: &[Option<usize>],
    mask_bytes: usize,
) -> Result<Own> {
    let words = pad_words(client.task);
    let payload_keys = vec![Tag::default(); if words > 1 { items.len() } else { 0 }];
    let mut own = Own { masks: Vec::with_capacity(items.len()), payload_keys };
    for (number, owners) in owners.chunks(CHUNK_BINS).enumerate() {
        client.host.poll()?;
        if number % WINDOW == 0 {
            client.link.drain()?;
        }
        let codewords =
            hashing.codewords(owners.iter().map(|owner| owner.map_or(0, |key| items[key])));
        let mut message = Writer::new();
        let rows = receiver.extend(&codewords, &mut message);
        client.link.send_only(&message.0)?;
        for (owner, pads) in owners.iter().zip(rows.pads(&[[0; WORDS]], words).chunks(words)) {
            let Some(key) = owner else { continue };
            own.masks.push((masks::shortened(pads[0], mask_bytes), *key));
            if let Some(own) = own.payload_keys.get_mut(*key) {
                *own = payload_key(pads);
            }
        }
    }
    own.masks.sort_unstable_by_key(|(mask, _)| *mask);
    client.link.drain()?;
    Ok(own)
}
