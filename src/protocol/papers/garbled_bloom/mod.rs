//! `garbled_bloom`: Pinkas, Schneider and Zohner's random garbled Bloom filter (2014, §4.3).
//!
//! The client makes a Bloom filter of its keys, and one random oblivious transfer for each
//! position, with that bit as its choice. So the server has a pad for every position, and the
//! client has those at its ones. A key's mask comes from the XOR of the pads at its positions.
//!
//! The paper sends that XOR itself, and so needs a filter large enough to keep the server's
//! keys linearly independent. We send a hash of it and the key. Then it is enough that the
//! client lacks one pad of each other key, and the filter's size follows from the client's
//! keys alone.
//!
//! The server learns the number of keys, even if it cheats. A client that follows the
//! protocol learns its answer and the number of keys. One that cheats can choose every pad,
//! and test any number of guesses offline, so no budget binds it.

mod segments;
#[cfg(test)]
mod tests;

use crate::codec::{Reader, Writer};
use crate::crypto::ot::{Receiver, ReceiverSetup, Sender, SenderSetup};
use crate::crypto::random::random;
use crate::error::Result;
use crate::protocol::parts::masks::{self, MaskStream, mask_bytes};
use crate::protocol::parts::role::{
    Asks, ClientSide, Cost, Finish, Limit, Serve, Spec, Tags, each_key, refuses_nothing,
};
use crate::query::{IndexInfo, Task, Terms};
use crate::store::IndexView;
use crate::store::bloom::segment_length;
use crate::wire::unexpected;
use segments::{Garbler, HASHES};

pub(crate) const SPEC: Spec = Spec {
    name: "garbled_bloom",
    asks: Asks { intersect: Some(intersect), ..Asks::NONE },
    serve,
    reads: None,
    check: refuses_nothing,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::None,
    enforces_min_count: false,
    only_named: Some(LIMIT),
    granted_by_default: false,
};

/// The server holds 32 bytes for each of its keys, and 23 for each of the client's.
const LIMIT: Limit = Limit { index_keys: 1 << 22, query_keys: 1 << 20 };
/// Transfers in one message.
const CHUNK: usize = 1 << 14;
/// Messages sent before their replies are read.
const WINDOW: usize = 256;

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let keys = index.sizes.keys;
    let transfers = (HASHES * segment_length(task.keys)) as f64;
    let mask = mask_bytes(index.layout.false_match_bits, keys, task.keys);
    Cost {
        bytes: 64.0 * 128.0 + 16.0 * transfers + keys as f64 * mask as f64,
        seconds: 0.005 + transfers * 50e-9 + keys as f64 * 1e-6,
    }
}

fn intersect(mut client: ClientSide) -> Result<Finish<Vec<bool>>> {
    let (mut garbler, receiver, server_keys) = greet(&mut client)?;
    transfer(&mut client, &mut garbler, receiver)?;
    let words = garbler.words(client.host)?;
    let found = masks::matches(&mut client, &words, server_keys)?;
    Ok(Box::new(move || Ok(found)))
}

/// Sends the seed of the hash functions, runs the base transfers, and learns the server's size.
fn greet(client: &mut ClientSide) -> Result<(Garbler, Receiver, usize)> {
    let (seed, mut greeting) = (random(), Writer::new());
    let setup = ReceiverSetup::start(1, greeting.raw(&seed));
    client.link.send(&greeting.0)?;
    let mut garbler = Garbler::new(seed, client.task.keys);
    garbler.add_keys(client.keys.all()?);
    let (server_keys, receiver) = client
        .link
        .receive(|reply| Ok((reply.count(LIMIT.index_keys as usize)?, setup.finish(reply)?)))?;
    Ok((garbler, receiver, server_keys))
}

fn transfer(client: &mut ClientSide, garbler: &mut Garbler, mut receiver: Receiver) -> Result<()> {
    let (mut bits, mut next_segment, mut sent) = (Vec::new(), 0, 0usize);
    while garbler.positions_left() > 0 {
        client.host.poll()?;
        let count = CHUNK.min(garbler.positions_left());
        while bits.len() < count {
            bits.extend(garbler.bits(next_segment));
            next_segment += 1;
        }
        if sent.is_multiple_of(WINDOW) {
            client.link.drain()?;
        }
        let mut message = Writer::new();
        let rows = receiver.choose(&bits[..count], &mut message);
        client.link.send_only(&message.0)?;
        sent += 1;
        bits.drain(..count);
        garbler.take_pads(&rows.pads(&[[0]], 1), client.host)?;
    }
    client.link.drain()
}

struct GarbledServer {
    client_keys: u64,
    stage: Stage,
}

enum Stage {
    Greeting,
    Transferring(Box<(Garbler, Sender)>),
    Sending(MaskStream),
    Failed,
}

fn serve(task: &Task, _terms: &Terms, _view: &mut IndexView) -> Result<Box<dyn Serve>> {
    Ok(Box::new(GarbledServer { client_keys: task.keys, stage: Stage::Greeting }))
}

impl Serve for GarbledServer {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        let (host, keys) = (view.host, view.manifest.summary.keys);
        host.poll()?;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Greeting => {
                let mut garbler = Garbler::new(message.array()?, self.client_keys);
                let sender = SenderSetup::start(1, reply.varint(keys)).finish(message)?;
                view.for_each_digests(4096, &mut |digests| {
                    garbler.add_keys(digests);
                    Ok(())
                })?;
                Stage::Transferring(Box::new((garbler, sender)))
            }
            Stage::Transferring(mut both) => {
                let (garbler, sender) = &mut *both;
                let rows = sender.extend::<1>(CHUNK.min(garbler.positions_left()), message)?;
                garbler.take_pads(&rows.pads(&[sender.delta()], 1), host)?;
                if garbler.positions_left() > 0 {
                    Stage::Transferring(both)
                } else {
                    let bits = view.index.layout.false_match_bits;
                    let (words, mut masks) = (both.0.words(host)?, MaskStream::default());
                    masks.extend(&words, mask_bytes(bits, keys, self.client_keys), host)?;
                    Stage::Sending(masks)
                }
            }
            Stage::Sending(mut masks) => {
                masks.respond(reply, host)?;
                Stage::Sending(masks)
            }
            Stage::Failed => return Err(unexpected()),
        };
        Ok(())
    }
}
