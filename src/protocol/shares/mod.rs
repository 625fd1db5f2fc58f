//! `shares`: count, sum and sample at close to the price of `bins`, revealing only the result.
//!
//! The client runs the evaluation of `bins`, but the server masks each reply: it adds a
//! uniform mask to every slot, re-randomises and floods. With its own slices and pads taken
//! off, the client then holds one additive share of each value, and the server the other.
//! A circuit over oblivious transfer finds the matches, adds up their values over all
//! batches, compares the count with `min_count`, and opens the result to the client alone.
//! For a [`sample`] it draws some of the matches instead.
//!
//! The server learns the number of keys, and not even whether the answer was withheld. A
//! client that follows the protocol learns the result only: a sum does not show the count.
//! One that cheats gets no further than in `bins`, where all is keyed by tags.

mod circuit;
mod sample;
#[cfg(test)]
mod tests;

use ethnum::I256;

use super::bins::{
    Asker, BATCH_KEYS, Batch, Evaluation, Params, ServerShares, fetch_tags, wrong_encoding,
};
use super::parts::draw;
use super::parts::role::{
    Asks, ClientSide, Cost, DeferredError, Finish, Serve, Spec, Tags, each_key,
};
use super::parts::tags::{self, Order, TagServer};
use super::parts::tally::{Tally, withheld};
use super::parts::turns::{converse, take_turn};
use crate::codec::{Reader, Writer};
use crate::crypto::bgv::SLOTS;
use crate::crypto::mpc::{Conversation, Ring, Role, Session, Slot};
use crate::crypto::tag::Tag;
use crate::error::{Error, ErrorKind, Result};
use crate::query::{IndexInfo, QueryKind, Task, Terms, Wanted};
use crate::store::bins::BinsShape;
use crate::store::bins::item::{Place, pads};
use crate::store::{IndexView, Layout, Store};
use crate::wire::unexpected;
use circuit::{Goal, Inputs, SumCircuit, Totals};
use sample::Sample;

pub(crate) const SPEC: Spec = Spec {
    name: "shares",
    asks: Asks {
        count: Some(ask),
        sum: Some(ask),
        weighted_sum: Some(ask),
        count_and_sum: Some(ask),
        sample: Some(sample::ask),
        ..Asks::NONE
    },
    serve,
    reads: Some(Store::Bins),
    check,
    estimate,
    charge: each_key,
    download: None,
    shuffles: false,
    tags: Tags::OfIndex,
    enforces_min_count: true,
    only_named: None,
    granted_by_default: true,
};

fn derive(shape: BinsShape, layout: &Layout, task: &Task) -> (Params, SumCircuit) {
    let limbs: Vec<_> = task.sums().map(|field| shape.limbs(field.position())).collect();
    let circuit =
        SumCircuit::new(&shape, layout, task, limbs.iter().map(|limbs| limbs.len()).collect());
    (Params::new(shape, limbs.into_iter().flatten(), task.keys, true), circuit)
}

fn check(index: &IndexInfo, task: &Task) -> Result<()> {
    if index.layout.bin_encoding.holds_values() {
        return sample::check_size(task);
    }
    Err(wrong_encoding(ErrorKind::Unsupported, SPEC.name, index, task).with_detail(
        "A key's two sub-items lie in unrelated bins, and the circuit judges each bin alone.",
    ))
}

/// Each side holds its shares of a whole batch.
fn check_size(params: &Params) -> Result<()> {
    const MOST_BYTES: usize = 256 << 20;
    if params.shape.most_bundles() * params.positions.len() * SLOTS * 4 <= MOST_BYTES {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Limit, "the sum is too wide for an index of this size")
        .with_hint("Ask for fewer columns at a time."))
}

fn estimate(index: &IndexInfo, task: &Task, _cached: bool) -> Cost {
    let rest = index.sizes.shapes.bins.clone().map_or(Cost::default(), |shape| {
        let (params, circuit) = derive(shape, &index.layout, task);
        let bins = params.batches * SLOTS;
        let drawing = if task.kind() == QueryKind::Sample { draw::bytes(bins) } else { 0 };
        let bytes = (bins * circuit.bytes_per_bin(params.shape.bundles) + drawing) as f64;
        params.cost() + Cost { bytes, seconds: 0.03 + bytes * 10e-9 }
    });
    rest + tags::cost(index.layout.curve, task.keys)
}

/// What a matching key's polynomials give, apart from its limbs: 0, its other slices, its pads.
fn own_values(task: &Task, shape: &BinsShape, tag: &Tag, place: &Place) -> Vec<u32> {
    let mut values = [&[0], &place.slices[1..shape.slices]].concat();
    for column in task.sums().map(|field| field.position()) {
        values.extend(pads(tag, column, shape.limbs(column).len()));
    }
    values
}

/// The client's shares for a group of batches: its slots, less its own slices and pads.
fn gather(
    client: &mut ClientSide,
    asker: &mut Asker,
    params: &Params,
    tags: &[Tag],
    keys: std::ops::Range<usize>,
    deferred: &mut DeferredError,
) -> Result<Vec<Inputs>> {
    let (task, weights) = (client.task, client.weights);
    let (mut group, mut expected): (Vec<Inputs>, Vec<Option<Vec<u32>>>) = Default::default();
    let mut read = |batch: &Batch, bundle: usize, position: usize, mut slots: Vec<u32>| {
        if batch.number == group.len() {
            let weight = |(key, _): (usize, Place)| weights.get(key);
            let weights =
                batch.owners.iter().map(|owner| owner.and_then(weight).unwrap_or_default());
            let keys = batch.owners.iter().map(|owner| owner.map(|(key, _)| key as u32)).collect();
            group.push(Inputs { slots: Vec::new(), weights: weights.collect(), keys });
            let own =
                |(key, place): (usize, Place)| own_values(task, &params.shape, &tags[key], &place);
            expected = batch.owners.iter().map(|owner| owner.map(own)).collect();
        }
        for (slot, own) in slots.iter_mut().zip(&expected) {
            *slot = match own {
                Some(own) => Slot.subtract(*slot, own[position]),
                None if position == 0 => circuit::NO_KEY,
                None => 0,
            };
        }
        let inputs = &mut group[batch.number].slots;
        inputs.resize(bundle + 1, Vec::new());
        inputs[bundle].push(slots);
    };
    asker.run(client, tags, keys, deferred, &mut read)?;
    Ok(group)
}

/// Learns the present shape, and the `min_count` that the server will apply.
fn greet(client: &mut ClientSide) -> Result<(Params, SumCircuit, u32)> {
    let layout = &client.index.layout;
    let (params, circuit, min_count) = client.link.exchange(&[], |reply| {
        let (params, circuit) = derive(BinsShape::decode(reply, layout)?, layout, client.task);
        Ok((params.with_scheme_from(reply)?, circuit, reply.u32()?))
    })?;
    check_size(&params)?;
    Ok((params, circuit, min_count))
}

fn ask(mut client: ClientSide) -> Result<Finish<Vec<I256>>> {
    let (params, circuit, min_count) = greet(&mut client)?;
    let tally = Tally::new(Role::Client, client.task, circuit.ring, &Conversation::default());
    let (totals, deferred) = pursue(&mut client, &params, &circuit, Totals { tally, min_count })?;
    Ok(deferred.before(move || totals.ok_or_else(|| withheld(min_count))))
}

/// The client's role after the greeting.
fn pursue<G: Goal>(
    client: &mut ClientSide,
    params: &Params,
    circuit: &SumCircuit,
    mut goal: G,
) -> Result<(G::Answer, DeferredError)> {
    let tags = fetch_tags(client, Order::OfKeys)?;
    let (mut asker, mut deferred) = (Asker::new(params)?, DeferredError::default());
    let group_keys = circuit.group_batches(params) * BATCH_KEYS;
    for first in (0..tags.len()).step_by(group_keys) {
        let keys = first..tags.len().min(first + group_keys);
        let group = gather(client, &mut asker, params, &tags, keys, &mut deferred)?;
        goal = converse(client, circuit.add(goal, group))?;
    }
    Ok((converse(client, goal.opening())?, deferred))
}

struct SharesServer<G: Goal> {
    tags: TagServer,
    evaluation: Evaluation,
    circuit: SumCircuit,
    group: Vec<Inputs>,
    batches_left: usize,
    stage: Stage<G>,
}

enum Stage<G: Goal> {
    /// Before a group's batches are all in, or before the result is opened.
    Gathering(G),
    Adding(Session<G>),
    Opening(Session<G::Answer>),
    Done,
}

fn serve(task: &Task, terms: &Terms, view: &mut IndexView) -> Result<Box<dyn Serve>> {
    let min_count = terms.min_count;
    let (params, circuit) = derive(view.bins_shape()?, &view.index.layout, task);
    check_size(&params)?;
    let mut greeting = Writer::new();
    params.shape.showing(view.granted).encode(&mut greeting);
    params.scheme.encode(&mut greeting);
    greeting.u32(min_count);
    let tags = TagServer::new(task, Order::OfKeys, Some(greeting));
    if let Wanted::Sample(size) = task.wanted {
        return Ok(SharesServer::start(tags, params, circuit, Sample::new(Role::Server, size)));
    }
    let tally = Tally::new(Role::Server, task, circuit.ring, &Conversation::default());
    Ok(SharesServer::start(tags, params, circuit, Totals { tally, min_count }))
}

impl<G: Goal> Serve for SharesServer<G> {
    fn respond(
        &mut self,
        message: &mut Reader,
        reply: &mut Writer,
        view: &mut IndexView,
    ) -> Result<()> {
        if !self.tags.is_done() {
            return self.tags.respond(message, reply, view);
        }
        view.host.poll()?;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Gathering(goal) if self.batches_left > 0 => {
                let masks = self.evaluation.respond(message, reply, view)?;
                self.after_masks(goal, masks)
            }
            Stage::Gathering(goal) => open(goal.opening(), message, reply)?,
            Stage::Opening(session) => open(session, message, reply)?,
            Stage::Adding(mut session) => match take_turn(&mut session, message, reply)? {
                Some(goal) => Stage::Gathering(goal),
                None => Stage::Adding(session),
            },
            Stage::Done => return Err(unexpected()),
        };
        Ok(())
    }
}

impl<G: Goal> SharesServer<G> {
    fn start(tags: TagServer, params: Params, circuit: SumCircuit, goal: G) -> Box<Self> {
        Box::new(Self {
            tags,
            group: Vec::new(),
            batches_left: params.batches,
            evaluation: Evaluation::new(params),
            circuit,
            stage: Stage::Gathering(goal),
        })
    }

    fn after_masks(&mut self, goal: G, masks: Option<ServerShares>) -> Stage<G> {
        if let Some(slots) = masks {
            self.group.push(Inputs { slots, weights: Vec::new(), keys: Vec::new() });
            self.batches_left -= 1;
            if self.batches_left == 0
                || self.group.len() == self.circuit.group_batches(&self.evaluation.params)
            {
                return Stage::Adding(self.circuit.add(goal, std::mem::take(&mut self.group)));
            }
        }
        Stage::Gathering(goal)
    }
}

fn open<G: Goal>(
    mut session: Session<G::Answer>,
    message: &mut Reader,
    reply: &mut Writer,
) -> Result<Stage<G>> {
    Ok(if take_turn(&mut session, message, reply)?.is_some() {
        Stage::Done
    } else {
        Stage::Opening(session)
    })
}
